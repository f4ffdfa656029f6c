"""An isolated home directory for a real scheduler."""

import os
import socket

import pytest


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("loopback must be the only network interface: use make test-real")
    for name in [name for name in os.environ if name.startswith(("HERMES", "OPENCLAW", "XDG"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path

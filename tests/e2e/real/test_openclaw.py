"""Applies and undoes a plan on a real OpenClaw, with only command jobs, so no model is called."""

import json
import os
import signal
import socket
import subprocess
import time

import pytest

from tests.helpers.files import write_file
from tests.helpers.real_schedulers import apply_and_undo_plan, require_program, run_shell

pytestmark = require_program("openclaw")
GATEWAY_PORT = 18999
JOBS = {
    "poll": "--every 30m --command 'sleep 3'",
    "broken": "--every 30m --command 'sleep 3; exit 1'",
    "first": "--cron '0 3,9 * * *' --tz Asia/Tokyo --command 'sleep 3'",
    "second": "--cron '0 3,9 * * *' --tz Asia/Tokyo --command 'sleep 3'",
}


@pytest.fixture
def state_directory(home):
    """A custom state directory, with its gateway running."""
    directory = home / "custom-state"
    gateway_config = {
        "mode": "local",
        "bind": "loopback",
        "port": GATEWAY_PORT,
        "auth": {"mode": "token", "token": "for-this-test"},
    }
    write_file(
        directory / "openclaw.json",
        {"gateway": gateway_config, "agents": {"defaults": {"heartbeat": {"every": "0m"}}}},
    )
    environment = os.environ | {"OPENCLAW_STATE_DIR": str(directory)}
    with subprocess.Popen(
        ["openclaw", "gateway", "run"], env=environment, start_new_session=True
    ) as server:
        try:
            while socket.socket().connect_ex(("127.0.0.1", GATEWAY_PORT)):
                assert server.poll() is None
                time.sleep(1)
            yield directory
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def test_plan_is_applied_and_undone(state_directory):
    cron_command = f"OPENCLAW_STATE_DIR={state_directory} openclaw cron"
    run_shell(f"until {cron_command} status; do sleep 2; done")
    for name, options in JOBS.items():
        added_job = json.loads(
            run_shell(f"{cron_command} add --name {name} {options} --no-deliver --json")
        )
        for _ in range(3 if name == "broken" else 1):
            run_shell(f"{cron_command} run {added_job['id']} --wait || true")
    assert apply_and_undo_plan(state_directory, ceilings={"exec": 5}) == [
        "disable",
        "stretch",
        "spread",
    ]

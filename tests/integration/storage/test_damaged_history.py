"""A damaged history, an interrupted collect, and an export that was cut off."""

import signal
import subprocess
import sys

import numpy as np
import pytest

from cronloop import Audit
from cronloop.storage import history
from tests.helpers.cli import run_cli
from tests.helpers.csv_tables import build_hourly_csv
from tests.helpers.files import write_file


@pytest.fixture
def source(tmp_path):
    return write_file(
        tmp_path / "runs.csv", build_hourly_csv("job,start,seconds", "a,{start},125.5")
    )


def collect_history_path(source):
    run_cli("collect", source)
    return next(source.parent.rglob("*.sqlite"))


def test_empty_history_is_reported_and_kept(source):
    history_path = collect_history_path(source)
    history_path.write_bytes(b"")
    result = run_cli("collect", source)
    assert (result.exit_code, result.stderr.count("\n"), history_path.read_bytes()) == (2, 1, b"")


def test_changed_byte_gives_result_or_one_line_error(source):
    history_path = collect_history_path(source)
    content = np.frombuffer(history_path.read_bytes(), np.uint8)
    rng = np.random.default_rng(0)
    exit_codes = set()
    for position in rng.choice(np.flatnonzero(content), 40):
        damaged_content = content.copy()
        damaged_content[position] ^= rng.integers(1, 256, dtype=np.uint8)
        history_path.write_bytes(damaged_content.tobytes())
        result = run_cli("status", source)
        assert (result.exit_code, result.stderr.count("\n")) in {(0, 0), (2, 1)}
        exit_codes.add(result.exit_code)
    assert 2 in exit_codes


def test_interrupted_first_collect_leaves_no_history(source, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(history, "_build_history_run_rows", interrupt)
    assert run_cli("collect", source).exit_code == 130
    assert not list(source.parent.rglob("*.sqlite"))


@pytest.mark.parametrize("cut_length", [1, 2, 3, 4, 5])
def test_export_cut_in_last_number_stores_that_run_once(source, cut_length):
    text = source.read_text()
    for content in (text[:-cut_length], text):
        run_cli("collect", write_file(source, content))
    assert Audit.open(source).mesh.runs.seconds.tolist() == [125.5] * 72


def test_interrupt_during_imports_prints_no_traceback():
    script = (
        "import os, signal, sys;"
        "sys.addaudithook(lambda event, arguments: event == 'import' and arguments[0] == 'numpy'"
        " and os.kill(os.getpid(), signal.SIGINT));"
        "from cronloop.__main__ import main; main()"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (process.returncode, process.stderr) == (-signal.SIGINT, b"")

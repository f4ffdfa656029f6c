import subprocess
import sys
from pathlib import Path

import pytest

from cronloop import Audit
from tests.helpers.cli import run_cli
from tests.helpers.files import write_file

# A state file in format 1. Every later release must be able to read it.
FORMAT_1_STATE = """{"format": 1, "state": {"day": "2026-08-01", "cycles": 4, "guards_before": {},
  "guards": {"exec": {"integral": 100.0, "sign": 1, "sign_changes": [false, true],
                      "steady_cycles": 0, "kp_cuts": 1, "calm_cycles": 0}},
  "jobs": {"sensor-poll": {"seen": {"period": 1800.0, "expr": null}, "earlier": [],
    "changed_on": null,
    "advice": {"pace": {"period": 3600.0, "expr": null}, "day": "2026-08-01", "budget": "exec"}}}}}
"""


def get_state_path(root):
    return root / "workspace" / "cron" / "cronloop-state.json"


def test_state_format_1_is_fully_loaded(aug2):
    write_file(get_state_path(aug2), FORMAT_1_STATE)
    plan = Audit.open(aug2).cycle.plans["exec"]
    assert (plan.anti_windup.state.integral, plan.kp) == (pytest.approx(143.7, abs=0.01), 0.25)
    assert [load.job.id for load in plan.cooling] == ["sensor-poll"]


@pytest.mark.parametrize(
    "text", ["", FORMAT_1_STATE[:150], "[]", '{"format": 1, "state": {}}', '{"format": 2}']
)
def test_corrupt_or_newer_state_file_is_reported_and_preserved(aug2, text):
    write_file(get_state_path(aug2), text)
    result = run_cli("tune", aug2, "--record")
    assert (
        result.exit_code,
        "cronloop-state.json" in result.stderr,
        get_state_path(aug2).read_text(),
    ) == (
        2,
        True,
        text,
    )


def test_state_is_not_written_without_record_option(aug2):
    for command in ("status", "tune", "drift", "retire"):
        assert run_cli(command, aug2).exit_code == 0
    assert not get_state_path(aug2).parent.exists()


def test_record_rejects_earlier_day_and_bundled_example(aug2):
    run_cli("tune", aug2, "--record", "--as-of", "2026-08-05")
    assert (run_cli("tune", aug2, "--record").exit_code, run_cli("tune", "--record").exit_code) == (
        2,
        2,
    )


def test_state_is_preserved_when_killed_before_rename(aug2, monkeypatch):
    write_file(get_state_path(aug2), FORMAT_1_STATE)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", lambda *_: sys.exit(137))
        assert run_cli("tune", aug2, "--record").exit_code == 137
    assert get_state_path(aug2).read_text() == FORMAT_1_STATE
    assert (run_cli("tune", aug2, "--record").exit_code, Audit.open(aug2).tuning.state.cycles) == (
        0,
        5,
    )


def test_concurrent_processes_record_cycle_and_decisions_once(aug2):
    commands = [
        [sys.executable, "-m", "cronloop", subcommand, aug2, "--record"]
        for subcommand in ("tune", "retire") * 2
    ]
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
    assert [process.wait() for process in processes] == [0] * 4
    assert Audit.open(aug2).tuning.state.cycles == 1
    assert get_state_path(aug2).with_name("retirement-log.md").read_text().count("\n## ") == 36

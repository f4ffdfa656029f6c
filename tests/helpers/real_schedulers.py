"""Helpers that apply and undo a plan on a real scheduler."""

import shutil
import subprocess
from dataclasses import replace

import pytest

from cronloop import Audit
from cronloop.planning.tuning_actions import build_stagger_actions


def require_program(program):
    """Return the pytest marks for a test that needs `program` on the PATH."""
    return [
        pytest.mark.real,
        pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on the PATH"),
    ]


def run_shell(command):
    result = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=180)
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout


def apply_and_undo_plan(source, **policy_overrides):
    """Run each action's commands in a shell, check the predicted effect, then undo all actions.

    Return the kinds of the actions.
    """

    def reopen_audit():
        return Audit.open(source).with_policy(**policy_overrides)

    def read_job_states():
        return {
            job.id: (job.enabled, str(job.schedule), job.timezone)
            for job in reopen_audit().mesh.current_jobs
        }

    initial_audit = reopen_audit()
    initial_jobs = read_job_states()
    actions = [action for action in initial_audit.agenda.actions if action.undo_commands]
    # These offsets are too small for the action plan to include.
    initial_audit.tuning.stagger_plan = replace(initial_audit.tuning.stagger_plan, why_not=None)
    actions += build_stagger_actions(initial_audit.tuning)
    for action in actions:
        for command in action.commands:
            run_shell(command)
        if action.kind == "spread":
            assert reopen_audit().agenda.spread.overlap_before == pytest.approx(
                initial_audit.agenda.spread.overlap_after, abs=1
            )
        else:
            assert reopen_audit().status["exec"].occupancy == pytest.approx(
                action.occupancies_after["exec"], rel=0.02
            )
    assert read_job_states() != initial_jobs
    for action in actions:
        for command in action.undo_commands:
            run_shell(command)
    assert read_job_states() == initial_jobs
    return [action.kind for action in actions]

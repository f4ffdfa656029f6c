"""The published August 2 values, reproduced through the standard loader."""

import subprocess
import sys
from collections import Counter

import pytest

from cronloop import Audit
from cronloop.resources import EXAMPLE_DIRECTORIES
from tests.helpers.files import PROJECT_ROOT


@pytest.fixture(scope="module")
def audit():
    return Audit.open()


def test_mesh_has_published_counts(audit):
    mesh = audit.mesh
    assert (
        str(audit.context.day),
        len(mesh.jobs),
        sum(~mesh.jobs.enabled),
        len(mesh.records),
    ) == (
        "2026-08-02",
        83,
        36,
        19_015,
    )
    assert "synthetic" in mesh.notes[0]


def test_first_cycle_matches_published_values(audit):
    plan = audit.cycle.plans["exec"]
    assert (plan.occupancy, plan.error, plan.adjustment) == pytest.approx(
        (298.7, 43.7, 21.85), abs=0.001
    )
    assert (plan.zone, [change.clamped for change in plan.changes], round(plan.predicted)) == (
        "amber",
        [False] * 5,
        277,
    )


@pytest.mark.parametrize("false_alarm_rate", [0.001, 0.01, 0.2])
def test_twelve_jobs_drift_at_any_false_alarm_rate(audit, false_alarm_rate):
    drifting = [
        drift
        for drift in audit.with_policy(false_alarm_rate=false_alarm_rate).drift
        if drift.drifting
    ]
    assert len(drifting) == 12
    assert [(drift.job.name, round(drift.change_pct)) for drift in drifting[:3]] == [
        ("hum-drift-watch", 3664),
        ("pi-card-flip-scanner", 3020),
        ("ticker-home23-evening-research", 1665),
    ]


def test_retirement_outcomes_match_published_counts(audit):
    assert Counter(decision.outcome for decision in audit.retirement) == {
        "retire": 14,
        "keep-disabled": 8,
        "keep-disabled-investigate": 9,
        "revive-candidate": 5,
    }


@pytest.mark.parametrize("name", EXAMPLE_DIRECTORIES)
def test_generator_reproduces_stored_data(tmp_path, name):
    subprocess.run(
        [sys.executable, PROJECT_ROOT / "data" / f"make_{name}.py", tmp_path], check=True
    )
    generated_files, stored_files = (
        {
            path.relative_to(directory): path.read_bytes()
            for path in directory.rglob("*")
            if path.is_file()
        }
        for directory in (tmp_path, EXAMPLE_DIRECTORIES[name])
    )
    assert generated_files == stored_files

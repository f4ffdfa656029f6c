"""Audits of seeded synthetic installations on several dates, checked against the generated runs."""

import json
from dataclasses import dataclass

import numpy as np
import pytest

from cronloop import Audit
from tests.helpers.files import write_file
from tests.helpers.sources import (
    build_constant_runs,
    build_job_entry,
    create_home23_source,
    create_openclaw_source,
)
from tests.helpers.times import DAY, END_TIME, HOUR, format_iso_time, generate_start_times

TIMEOUT_FIELDS = {"status": "error", "error": "cron: job execution timed out"}
AUDIT_DAYS_AGO = (0, 6, 13, 21)


@dataclass
class SyntheticInstallation:
    root_directory: object
    creation_times: dict
    runs: dict  # by job id: (start, seconds, extra fields) for each run

    def generate_audits(self):
        """Yield (audit, as-of time, runs until that time) for each of `AUDIT_DAYS_AGO`."""
        for days_ago in AUDIT_DAYS_AGO:
            as_of = END_TIME - days_ago * DAY
            runs = {
                name: [run for run in job_runs if run[0] <= as_of]
                for name, job_runs in self.runs.items()
            }
            yield Audit.open(self.root_directory, as_of=format_iso_time(as_of)), as_of, runs


def generate_job_history(name, rng):
    """Return a job definition and its runs. The run time and the timeout each change once.

    The definition has the later timeout.
    """
    created = END_TIME - rng.choice([3, 10, 30]) * DAY - HOUR
    interval_hours = int(rng.choice([1, 4, 12]))
    due_times = generate_start_times((END_TIME - created) // DAY, interval_hours * HOUR)
    median_run_times, timeouts = (
        rng.uniform(20, 200, 2),
        rng.choice([60, 120, 300, 600], 2).tolist(),
    )
    slowed_at, edited_at = rng.uniform(created, END_TIME, 2)
    runs = []
    for start in due_times:
        seconds, timeout = (
            median_run_times[int(start > slowed_at)] * rng.lognormal(0, 0.4),
            timeouts[int(start > edited_at)],
        )
        runs.append(
            (start, timeout + 0.2, TIMEOUT_FIELDS)
            if seconds > timeout
            else (start, round(seconds, 3), {})
        )
    schedule = {"kind": "cron", "expr": f"0 */{interval_hours} * * *", "tz": "UTC", "staggerMs": 0}
    entry = build_job_entry(
        name, kind="agentTurn", payload={"timeoutSeconds": timeouts[1]}, createdAtMs=created * 1000
    )
    return entry | {"schedule": schedule}, runs


def serialize_runs(runs):
    """Return `runs` as on a serial scheduler, where each run waits for the previous one to end."""
    queued_runs, free_at = {name: [] for name in runs}, 0
    for due_time, name, seconds, extra_fields in sorted(
        (due_time, job_id, duration, extra_fields)
        for job_id, job_runs in runs.items()
        for due_time, duration, extra_fields in job_runs
    ):
        queued_runs[name].append((max(due_time, free_at), seconds, extra_fields))
        free_at = max(due_time, free_at) + seconds + 0.1
    return queued_runs


@pytest.fixture(params=range(12))
def installation(request, tmp_path):
    rng = np.random.default_rng(request.param)
    job_histories = [generate_job_history(f"job-{index}", rng) for index in range(6)]
    job_histories.append(
        (
            build_job_entry("oldest", 12 * HOUR, "agentTurn"),
            [(start - 900, 1, {}) for start in generate_start_times(30, 12 * HOUR)],
        )
    )
    runs = {entry["id"]: job_runs for entry, job_runs in job_histories}
    runs = serialize_runs(runs) if request.param % 2 else runs
    creation_times = {entry["id"]: entry.get("createdAtMs", 0) / 1000 for entry, _ in job_histories}
    return SyntheticInstallation(
        create_openclaw_source(tmp_path, [entry for entry, _ in job_histories], runs),
        creation_times,
        runs,
    )


def test_reported_timeout_is_consistent_with_runs(installation):
    for audit, _, runs in installation.generate_audits():
        for finding in audit.findings:
            if finding.kind in ("near-timeout", "timing-out") and (
                timeout := finding.job.timeouts.effective
            ):
                latest_runs = runs[finding.job_id][-10:]
                ok_run_times = [
                    seconds for _, seconds, extra_fields in runs[finding.job_id] if not extra_fields
                ]
                assert sum(seconds >= 0.8 * timeout for _, seconds, _ in latest_runs) >= 2
                assert max(ok_run_times[-3:], default=0) <= 1.1 * timeout


def test_mesh_excludes_jobs_created_after_as_of(installation):
    for audit, as_of, _ in installation.generate_audits():
        assert set(audit.mesh.jobs_by_id) == {
            name for name, created in installation.creation_times.items() if created <= as_of
        }


def test_reported_overlap_is_bounded_by_actual_overlap(installation):
    for audit, as_of, runs in installation.generate_audits():
        last_week_runs = [
            (start, seconds)
            for job_runs in runs.values()
            for start, seconds, _ in job_runs
            if start > as_of - 7 * DAY
        ]
        busy_seconds = [
            second
            for start, seconds in last_week_runs
            for second in range(round(start), round(start + seconds))
        ]
        assert (
            audit.agenda.spread.overlap_before
            <= 3 * (len(busy_seconds) - len(set(busy_seconds))) / 7 + 60
        )


def test_editing_job_definitions_leaves_past_runs_unchanged(installation):
    original_runs = Audit.open(installation.root_directory).mesh.runs
    assert original_runs.seconds.tolist() == pytest.approx(
        [run[1] for job_runs in installation.runs.values() for run in job_runs]
    )
    definitions = json.loads(
        (path := installation.root_directory / "cron" / "jobs.json").read_text()
    )
    for entry in definitions["jobs"]:
        entry["payload"]["timeoutSeconds"] = 30
        entry["schedule"] = {"kind": "every", "everyMs": 1000}
    write_file(path, definitions)
    assert Audit.open(installation.root_directory).mesh.runs.equals(original_runs)


@pytest.mark.parametrize(("days_ago", "expected_occupancy"), [(10, 710), (3, 10)])
def test_job_disabled_later_counts_while_it_ran(tmp_path, days_ago, expected_occupancy):
    jobs = [build_job_entry("heavy", enabled=False), build_job_entry("light")]
    runs = {
        "heavy": build_constant_runs(700, 20, end=END_TIME - 5 * DAY),
        "light": build_constant_runs(10, 25),
    }
    audit = Audit.open(
        create_home23_source(tmp_path, jobs, runs), as_of=format_iso_time(END_TIME - days_ago * DAY)
    )
    assert audit.status["exec"].occupancy == expected_occupancy

"""Tests of the run log corrections that apply to every scheduler."""

import numpy as np
import pytest

from cronloop import Audit
from cronloop.model import IntervalSchedule, Outcome
from tests.helpers.audits import build_test_audit, get_finding_kinds
from tests.helpers.jobs import build_hourly_job
from tests.helpers.sources import (
    build_constant_runs,
    build_job_entry,
    create_hermes_source,
    create_home23_source,
    create_openclaw_source,
)
from tests.helpers.times import DAY, END_TIME, HOUR, format_iso_time, generate_start_times


def write_hermes_source(root, _, runs):
    rows = [
        (
            "a",
            "completed",
            format_iso_time(start_time),
            format_iso_time(start_time),
            format_iso_time(start_time + seconds),
        )
        for start_time, seconds, _ in runs["a"]
    ]
    return create_hermes_source(
        root, [{"id": "a", "prompt": "", "schedule": {"kind": "cron", "expr": "0 * * * *"}}], rows
    )


@pytest.mark.parametrize(
    "write_source", [create_home23_source, create_openclaw_source, write_hermes_source]
)
def test_future_record_is_excluded_with_note(tmp_path, write_source):
    runs = [*build_constant_runs(700, days=8), (END_TIME + 9000 * DAY, 1, {})]
    audit = Audit.open(
        write_source(tmp_path, [build_job_entry("a", kind="agentTurn")], {"a": runs})
    )
    assert (audit.status["agentTurn"].occupancy, str(audit.context.day)) == (700, "2026-08-02")
    assert "1 record dated in the future" in " ".join(audit.mesh.notes)


@pytest.mark.parametrize("timeout", [None, 120])
@pytest.mark.parametrize("outcome", [Outcome.OK, Outcome.ERROR])
def test_run_spanning_system_sleep_is_not_counted(timeout, outcome):
    start_times = np.delete(generate_start_times(9), range(-40, -30))
    spans_sleep = np.arange(len(start_times)) == len(start_times) - 31
    audit = build_test_audit(
        (
            build_hourly_job(timeout=timeout),
            start_times,
            np.where(spans_sleep, 10 * HOUR, 50),
            np.where(spans_sleep, outcome, 0),
        )
    )
    assert audit.status["exec"].occupancy == 50


@pytest.mark.parametrize(
    ("configured_timeout", "observed_timeout"), [(120, 600), (600, 180), (None, 600)]
)
def test_effective_timeout_is_inferred_from_timeout_cluster(configured_timeout, observed_timeout):
    audit = build_test_audit(
        (
            build_hourly_job(timeout=configured_timeout, default_timeout=3600),
            generate_start_times(3),
            observed_timeout,
            Outcome.TIMEOUT,
        )
    )
    assert (audit.mesh.find("job").timeouts.effective, audit.status["exec"].occupancy) == (
        observed_timeout,
        observed_timeout,
    )
    assert "3,600" not in " ".join(finding.text for finding in audit.findings)


def test_uncounted_run_keeps_logged_duration():
    start_times = np.delete(generate_start_times(9), range(-40, -30))
    seconds = np.where(np.arange(len(start_times)) == len(start_times) - 31, 10 * HOUR, 50)
    audit = build_test_audit((build_hourly_job(), start_times, seconds))
    sleep_run = audit.mesh.runs.iloc[-31]
    assert (sleep_run.seconds, np.isnan(sleep_run.counted)) == (10 * HOUR, True)
    assert "1 run lasted over an hour (up to 10 hours)" in " ".join(audit.mesh.notes)


def test_long_run_is_counted_when_other_jobs_started_during_it():
    seconds = np.where(generate_start_times(9) == END_TIME - DAY, 10 * HOUR, 50)
    audit = build_test_audit(
        (build_hourly_job(), generate_start_times(9), seconds),
        (build_hourly_job("other"), generate_start_times(9), 1),
    )
    assert (audit.mesh.runs.counted.max(), "sleeps" in " ".join(audit.mesh.notes)) == (
        10 * HOUR,
        False,
    )


@pytest.mark.parametrize(
    ("logged_seconds", "expected_counted_seconds"),
    [
        ([600, 601, 9000, 950, 600, 600], [600, 601, 600, 600, 600, 600]),
        ([600, 601, 3000, 950, 600, 600], [600, 601, 3000, 950, 600, 600]),
        ([60, 60, 7200, 7201], [60, 60, 7200, 7201]),
    ],
    ids=["stretched by sleep", "no sign of sleep", "a limit that was raised"],
)
def test_timed_out_run_is_capped_only_after_system_sleep(logged_seconds, expected_counted_seconds):
    start_times = generate_start_times(len(logged_seconds), DAY)
    runs = build_test_audit(
        (build_hourly_job(timeout=30), start_times, logged_seconds, Outcome.TIMEOUT)
    ).mesh.runs
    assert (runs.seconds.tolist(), runs.counted.tolist()) == (
        logged_seconds,
        expected_counted_seconds,
    )


@pytest.mark.parametrize("hang_indices", [[-50], [-90, -50, -20]])
def test_hang_until_long_timeout_is_not_treated_as_sleep(hang_indices):
    durations = np.full(200, 40.0)
    durations[hang_indices] = 3 * HOUR + 0.3
    start_times = END_TIME - np.cumsum(np.maximum(durations, HOUR)[::-1])[::-1]
    audit = build_test_audit(
        (
            build_hourly_job(),
            start_times,
            durations,
            np.where(durations > 40, Outcome.TIMEOUT, Outcome.OK),
        )
    )
    assert audit.mesh.runs.counted.tolist() == durations.tolist()


def build_audit_from_durations(durations, **fields):
    """Return an audit of one hourly job. A negative value in `durations` denotes a timeout."""
    durations = np.array(durations)
    outcomes = np.where(durations < 0, Outcome.TIMEOUT, Outcome.OK)
    return build_test_audit(
        (
            build_hourly_job(**fields),
            generate_start_times(len(durations) / 24),
            np.abs(durations),
            outcomes,
        )
    )


@pytest.mark.parametrize(
    ("durations", "fields", "expected_timeout"),
    [
        ([-61] * 9 + [9, -122, 9, -133], {"timeout": 120}, 120),
        ([-61] * 9 + [-120, -120], {"timeout": 300, "edited_at": END_TIME + 9000 * DAY}, 120),
        ([-61] * 9 + [-120, -120, 9], {"timeout": 300, "edited_at": END_TIME - 60}, 300),
        ([-61] * 9 + [-120, -120] + [9] * 5, {"timeout": 300}, 300),
        ([100, 192, 100, 110], {"timeout": 120}, None),
    ],
    ids=[
        "raised",
        "raised after as-of",
        "raised again",
        "raised again, undated",
        "ok runs pass it",
    ],
)
def test_effective_timeout_follows_latest_evidence(durations, fields, expected_timeout):
    assert (
        build_audit_from_durations(durations, **fields).mesh.find("job").timeouts.effective
        == expected_timeout
    )


@pytest.mark.parametrize(
    ("durations", "is_near_timeout"),
    [
        ([6] * 8 + [100, 110], True),
        ([6] * 9 + [110], False),
        ([6, -120, 6, 6, 6], False),
        ([100, 125, 110], False),
    ],
    ids=["two close runs", "one", "one hang", "one is past it"],
)
def test_near_timeout_requires_ok_runs_close_to_but_below_timeout(durations, is_near_timeout):
    assert (
        "near-timeout" in get_finding_kinds(build_audit_from_durations(durations, timeout=120))
    ) is is_near_timeout


@pytest.mark.parametrize(
    ("edit_time", "expected_occupancy"),
    [(None, 600), (END_TIME, 10)],
    ids=["runaway", "an edit explains it"],
)
def test_runaway_job_is_counted_at_observed_rate(edit_time, expected_occupancy):
    start_times = np.concatenate(
        [generate_start_times(9, end=END_TIME - 5 * HOUR), generate_start_times(5 / 24, 60)]
    )
    audit = build_test_audit((build_hourly_job(edited_at=edit_time), start_times, 10))
    assert (audit.status["exec"].occupancy, "runaway" in get_finding_kinds(audit)) == (
        pytest.approx(expected_occupancy),
        not edit_time,
    )


def test_burst_of_empty_records_does_not_lower_run_time():
    real_starts = generate_start_times(9)
    empty_starts = (real_starts[:, None] - np.linspace(1, 2, 30)).ravel()
    audit = build_test_audit(
        (
            build_hourly_job(),
            np.append(real_starts, empty_starts),
            np.append(np.full(len(real_starts), 80), np.full(len(empty_starts), 0.002)),
        )
    )
    assert audit.status["exec"].occupancy == 80


@pytest.mark.parametrize(
    ("interval", "expected_occupancy"),
    [(600, 3 * HOUR), (1800, HOUR)],
    ids=["they overlap", "they wait"],
)
def test_occupancy_is_capped_only_when_runs_cannot_overlap(tmp_path, interval, expected_occupancy):
    rows = "".join(
        f"a,{format_iso_time(start_time)},1800,10m\n"
        for start_time in generate_start_times(2, interval)
    )
    (tmp_path / "runs.csv").write_text("job,start,seconds,schedule\n" + rows)
    assert Audit.open(tmp_path / "runs.csv").status["exec"].occupancy == expected_occupancy


@pytest.mark.parametrize(("interval", "expected_zone"), [(30 * DAY, "green"), (HOUR, "unknown")])
def test_unmeasured_job_makes_zone_unknown_only_if_it_could_change_zone(interval, expected_zone):
    new_job = build_hourly_job(
        "new", "agentTurn", schedule=IntervalSchedule(interval), default_timeout=HOUR
    )
    assert (
        build_test_audit((new_job, [], []), (build_hourly_job(), generate_start_times(2), 5))
        .status["mesh"]
        .zone
        == expected_zone
    )


def test_unfinished_run_is_reported_as_stuck():
    hung_job = build_hourly_job("hung", open_run_starts=(END_TIME - DAY,))
    assert get_finding_kinds(
        build_test_audit(
            (hung_job, generate_start_times(5, end=END_TIME - DAY - HOUR), 20),
            (build_hourly_job(), generate_start_times(5), 1),
        ),
        "hung",
    ) == {"stuck"}


@pytest.mark.parametrize(
    "creation_fields", [{"createdAtMs": (END_TIME - 2 * DAY) * 1000}, {}], ids=["dated", "undated"]
)
def test_audit_excludes_jobs_created_after_as_of(tmp_path, creation_fields):
    source = create_home23_source(
        tmp_path,
        [build_job_entry("old"), build_job_entry("new", **creation_fields)],
        {"old": build_constant_runs(5, 9), "new": build_constant_runs(500, 2)},
    )
    earlier_audit = Audit.open(source, as_of=format_iso_time(END_TIME - 3 * DAY))
    assert (list(earlier_audit.mesh.jobs_by_id), earlier_audit.status["exec"].occupancy) == (
        ["old"],
        5,
    )
    assert "1 job from after as-of left out" in " ".join(earlier_audit.mesh.notes)

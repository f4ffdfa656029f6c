import numpy as np
import pandas as pd
import pytest

from cronloop.model import Outcome
from tests.helpers.audits import build_test_audit
from tests.helpers.jobs import build_hourly_job
from tests.helpers.times import DAY, END_TIME, HOUR, generate_start_times

MIDNIGHT = END_TIME // DAY * DAY
START_TIMES = generate_start_times(120)


def build_failing_job(
    name, start_days_ago, end_days_ago, start_times=START_TIMES, failure_fraction=1, **fields
):
    """Return a job that fails from `start_days_ago` to `end_days_ago` days before `MIDNIGHT`."""
    is_failed = (
        (start_times >= MIDNIGHT - start_days_ago * DAY)
        & (start_times < MIDNIGHT - end_days_ago * DAY)
        & (np.arange(len(start_times)) % 3 < 3 * failure_fraction)
    )
    return (
        build_hourly_job(name, **fields),
        start_times,
        5,
        np.where(is_failed, Outcome.ERROR, Outcome.OK),
    )


def build_healthy_jobs(job_count):
    return [(build_hourly_job(f"well{index}"), START_TIMES, 5) for index in range(job_count)]


def test_simultaneous_outage_of_few_jobs_is_incident():
    (row,) = build_test_audit(
        *(build_failing_job(name, 70, 67) for name in "abc"), *build_healthy_jobs(7)
    ).tables.incidents.itertuples()
    assert (row.start.timestamp(), row.end.timestamp()) == (
        MIDNIGHT - 70 * DAY,
        MIDNIGHT - 67 * DAY - HOUR,
    )
    assert (row.jobs, row.job_ids, row.runs, row.failed) == (3, "a; b; c", 10 * 72, 3 * 72)


def test_days_with_mostly_failed_runs_are_incident():
    (row,) = build_test_audit(
        *(build_failing_job(name, 30, 28, failure_fraction=2 / 3) for name in "abcd")
    ).tables.incidents.itertuples()
    assert (row.jobs, row.failed) == (4, 4 * 32)


def test_ongoing_incident_has_no_end_and_keeps_job_failures():
    audit = build_test_audit(
        *(build_failing_job(name, 2, -1) for name in "abc"), *build_healthy_jobs(4)
    )
    assert (pd.isna(audit.tables.incidents.end).tolist(), set(audit.health.failure_findings)) == (
        [True],
        set("abc"),
    )


def test_incident_includes_deleted_jobs():
    deleted_jobs = [
        build_failing_job(
            name, 42, 0, START_TIMES[START_TIMES < MIDNIGHT - 40 * DAY], state="deleted"
        )
        for name in "abc"
    ]
    (row,) = build_test_audit(*deleted_jobs, *build_healthy_jobs(4)).tables.incidents.itertuples()
    assert (row.jobs, row.end.timestamp()) == (3, MIDNIGHT - 40 * DAY - HOUR)


@pytest.mark.parametrize(
    "failure_periods",
    [[(9, 6), (9, 6)], [(110, 100)] * 3, [(60, -1), (40, -1), (20, -1)]],
    ids=["two jobs", "before the look-back", "each in its own time"],
)
def test_no_incident_when_failures_are_few_old_or_staggered(failure_periods):
    jobs = [build_failing_job(f"j{index}", *period) for index, period in enumerate(failure_periods)]
    assert build_test_audit(*jobs, *build_healthy_jobs(6)).tables.incidents.empty


def test_no_incident_for_sporadic_failures():
    rng = np.random.default_rng(0)
    flaky_jobs = [
        (
            build_hourly_job(f"j{index}"),
            START_TIMES,
            5,
            (rng.random(len(START_TIMES)) < 0.08).astype(int),
        )
        for index in range(30)
    ]
    assert build_test_audit(*flaky_jobs).tables.incidents.empty


def test_short_incident_does_not_end_long_incident():
    jobs = [build_failing_job(name, 40, -1) for name in "abc"] + [
        build_failing_job(name, 20, 17) for name in "wxyz"
    ]
    audit = build_test_audit(*jobs, *build_healthy_jobs(1))
    table = audit.tables.incidents
    assert (list(table.job_ids), list(table.end.isna())) == (
        ["a; b; c", "w; x; y; z"],
        [True, False],
    )
    assert set(audit.health.failure_findings) == set("abc")

import numpy as np
import pytest

from cronloop import Policy
from cronloop.control.zones import classify_zone
from cronloop.model import IntervalSchedule, OneShotSchedule, Outcome
from tests.helpers.audits import build_test_audit
from tests.helpers.jobs import build_hourly_job
from tests.helpers.times import DAY, END_TIME, generate_start_times


@pytest.mark.parametrize(
    ("load", "expected"),
    [(254.99, "green"), (255, "amber"), (298.7, "amber"), (300, "red"), (None, "unknown")],
)
def test_zone_boundaries_are_setpoint_and_ceiling(load, expected):
    assert classify_zone(load, Policy().budget("exec")) == expected


def test_status_counts_jobs_by_category_and_state():
    start_times = generate_start_times(8)
    status = build_test_audit(
        (build_hourly_job("script", schedule=IntervalSchedule(900)), start_times, 10),
        (build_hourly_job("turn", "agentTurn"), start_times, 100),
        (build_hourly_job("query", "other"), start_times, 7),
        (build_hourly_job("off", state="disabled"), start_times - 60 * DAY, 20),
        (build_hourly_job("once", schedule=OneShotSchedule()), start_times[:1], 999),
    ).status
    assert {name: (budget.occupancy, budget.if_revived) for name, budget in status.items()} == {
        "exec": (40, 60),
        "agentTurn": (100, 100),
        "mesh": (147, 167),
    }


def test_run_time_includes_failures_and_at_least_five_runs():
    weekly_job = build_hourly_job(schedule=IntervalSchedule(7 * DAY))
    outcomes = [Outcome.OK] * 5 + [Outcome.ERROR]
    (load,) = build_test_audit(
        (weekly_job, generate_start_times(42, 7 * DAY), [900, 10, 20, 30, 40, 5], outcomes)
    ).loads
    assert load.run_time == 21


def test_unknown_load_is_not_treated_as_zero():
    status = build_test_audit(
        (build_hourly_job("new"), [], []),
        (build_hourly_job("turn", "agentTurn"), generate_start_times(2), 5),
    ).status
    assert [budget.zone for budget in status.values()] == ["unknown", "green", "unknown"]
    audit = build_test_audit(
        (build_hourly_job("new"), [], []),
        *(
            (build_hourly_job(f"j{run_time}"), generate_start_times(2), run_time)
            for run_time in (1, 4, 100)
        ),
    )
    assert (
        audit.loads[0].run_time,
        audit.loads[0].is_estimated,
        audit.status["exec"].occupancy,
    ) == (
        4,
        True,
        109,
    )


@pytest.mark.parametrize(
    ("slow_start_days_ago", "slow_end_days_ago", "expected"),
    [(2, 0, 40), (0.5, 0, 10 + 30 * 0.5 / 7), (4, 3, 10 + 30 / 7)],
    ids=["a new level that has held", "too new to trust", "one bad day"],
)
def test_occupancy_follows_persistent_step_change(slow_start_days_ago, slow_end_days_ago, expected):
    start_times = generate_start_times(30)
    level = np.where(
        (start_times > END_TIME - slow_start_days_ago * DAY)
        & (start_times <= END_TIME - slow_end_days_ago * DAY),
        40,
        10,
    )
    seconds = level * np.random.default_rng(0).uniform(0.9, 1.1, len(start_times))
    assert build_test_audit((build_hourly_job(), start_times, seconds)).status[
        "exec"
    ].occupancy == pytest.approx(expected, rel=0.02)


def test_weekend_seasonality_is_not_new_segment():
    start_times = generate_start_times(35, end=END_TIME + 11 * 3600)  # to Sunday night
    seconds = np.where((start_times // DAY + 3) % 7 >= 5, 3, 10) * np.random.default_rng(0).uniform(
        0.9, 1.1, len(start_times)
    )
    assert build_test_audit((build_hourly_job(), start_times, seconds)).status[
        "exec"
    ].occupancy == pytest.approx(8, rel=0.02)

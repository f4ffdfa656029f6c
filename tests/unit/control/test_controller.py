from dataclasses import replace
from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cronloop import Policy
from cronloop.control.controller import run_cycle
from cronloop.control.state import ControllerState
from cronloop.control.zones import sum_known_occupancy
from cronloop.model import CronSchedule, IntervalSchedule, Load
from cronloop.model.cron import CLASSIC_DIALECT, parse_cron
from tests.helpers.jobs import build_cron_job, build_hourly_job, build_hourly_loads

FIRST_DAY = date(2026, 8, 2)


def run_first_cycle(jobs, **settings):
    return run_cycle(jobs, ControllerState(), FIRST_DAY, Policy(**settings))


def get_new_periods(cycle):
    return {change.load.job.id: change.new.period for change in cycle.changes}


def test_adjustment_is_split_proportionally_among_top_five_jobs():
    cycle = run_first_cycle(build_hourly_loads(80, 60, 40, 40, 30, 25, 20))
    # The error is 40 and the adjustment is 20, which is 8% of the top five jobs' 250,
    # so each interval becomes 60 / 0.92 minutes, or 66.
    assert (cycle.plans["exec"].error, cycle.plans["exec"].adjustment) == (40, 20)
    assert get_new_periods(cycle) == {f"exec-{index}": 3960 for index in range(5)}
    assert cycle.plans["exec"].predicted == pytest.approx(45 + 250 * 60 / 66)


def test_clamped_remainder_is_reported_and_not_reallocated():
    plan = run_first_cycle(build_hourly_loads(40, 355), pinned=("exec-1",)).plans["exec"]
    assert [(change.new.period, change.clamped) for change in plan.changes] == [(7200, True)]
    assert (plan.cut_off, plan.predicted, plan.out_of_reach) == (50, 375, True)


def test_final_step_removes_error_plus_landing_band():
    assert run_first_cycle(build_hourly_loads(258)).plans["exec"].adjustment == pytest.approx(
        3 + 5.1
    )


def test_mesh_corrects_error_left_by_categories():
    category_loads = [*build_hourly_loads(335), *build_hourly_loads(505, category="agentTurn")]
    assert (
        run_first_cycle(category_loads).plans["mesh"].changes == ()
    )  # with exec at its setpoint, the mesh is at 760 of 765
    plan = run_first_cycle([*category_loads, *build_hourly_loads(45, category="other")]).plans[
        "mesh"
    ]
    assert (plan.error, plan.adjustment) == (120, (255 + 505 + 45 - 765) / 2)


def test_job_under_noise_floor_is_not_stretched():
    assert list(get_new_periods(run_first_cycle(build_hourly_loads(400, 2.5, 2.6)))) == [
        "exec-0",
        "exec-2",
    ]


@pytest.mark.parametrize(
    ("target_seconds", "tick", "expected"), [(993, 0, "17m"), (95.2, 0, "96s"), (95.2, 30, "2m")]
)
def test_interval_rounds_up_to_readable_value(target_seconds, tick, expected):
    assert (
        str(IntervalSchedule(60, tick).with_period_rounded_up(target_seconds))
        == f"every {expected}"
    )


def test_interval_job_is_preferred_to_coarse_cron_step():
    assert list(
        get_new_periods(
            run_first_cycle(
                [Load(build_cron_job("big", "0 * * * *"), 200), *build_hourly_loads(62)]
            )
        )
    ) == ["exec-0"]


def test_unapplied_advice_starts_no_cooldown():
    first_cycle = run_first_cycle(build_hourly_loads(295))
    assert get_new_periods(
        run_cycle(build_hourly_loads(295), first_cycle.state, FIRST_DAY + timedelta(1), Policy())
    ) == get_new_periods(first_cycle)


def test_changed_job_leaves_cooldown_after_three_cycles():
    first_cycle = run_first_cycle(build_hourly_loads(400))
    later_cycles = [
        run_cycle(
            first_cycle.apply_changes(build_hourly_loads(400)),
            first_cycle.state,
            FIRST_DAY + timedelta(day_offset),
            Policy(),
        )
        for day_offset in range(4)
    ]
    assert [len(cycle.changes) for cycle in later_cycles] == [0, 0, 0, 1]


def test_cycle_is_idempotent_on_same_day():
    first_cycle = run_first_cycle(build_hourly_loads(295))
    assert run_cycle(build_hourly_loads(295), first_cycle.state, FIRST_DAY, Policy()) == first_cycle


@pytest.mark.parametrize(
    ("run_time", "period", "max_load"), [(100, 3600, 229.5), (240, 3600, 240), (252, 3953, 229.5)]
)
def test_interval_is_restored_within_limits_after_three_cycles_below_margin(
    run_time, period, max_load
):
    cycle = run_first_cycle(build_hourly_loads(700))
    jobs, change_days = (
        [replace(load, run_time=run_time) for load in cycle.apply_changes(build_hourly_loads(700))],
        [],
    )
    for day_offset in range(1, 30):
        cycle = run_cycle(jobs, cycle.state, FIRST_DAY + timedelta(day_offset), Policy())
        jobs, change_days = (
            cycle.apply_changes(jobs),
            change_days + [day_offset] * len(cycle.changes),
        )
    assert change_days[0] == 3
    assert jobs[0].job.schedule.period == pytest.approx(period, rel=0.012)
    assert sum_known_occupancy(jobs) <= max_load


SCHEDULES = st.one_of(
    st.integers(5, 90_000).map(IntervalSchedule),
    st.integers(1, 200).map(
        lambda minutes: IntervalSchedule(60 * minutes, tick_seconds=60, counts_from_end=True)
    ),
    st.sampled_from(
        ["* * * * *", "*/7 * * * *", "*/30 9-17 * * 1-5", "5 */3 * * *", "0 9 * * *"]
    ).map(lambda expr: parse_cron(expr, CLASSIC_DIALECT)),
)
JOB_SPECS = st.tuples(
    SCHEDULES, st.floats(0.01, 900), st.sampled_from(["exec", "agentTurn", "other"]), st.booleans()
)


@given(
    st.lists(JOB_SPECS, min_size=1, max_size=10),
    st.lists(st.sampled_from([0.05, 0.5, 1, 1, 2]), min_size=14, max_size=14),
    st.floats(0.1, 2),
)
def test_controller_invariants_hold_for_any_mesh(entries, load_factors, kp):
    jobs = [
        Load(
            build_hourly_job(
                f"j{index}",
                category,
                schedule=schedule,
                is_system_owned=is_system_owned and index % 2,
            ),
            run_time,
        )
        for index, (schedule, run_time, category, is_system_owned) in enumerate(entries)
    ]
    original_schedules, last_change_days, state = (
        {load.job.id: load.job.schedule for load in jobs},
        {},
        ControllerState(),
    )
    policy = Policy(kp=kp, pinned=("j2",))
    for index, load_factor in enumerate(load_factors):
        cycle = run_cycle(
            [replace(load, run_time=load.run_time * load_factor) for load in jobs],
            state,
            FIRST_DAY + timedelta(index),
            policy,
        )
        for change in cycle.changes:
            job = change.load.job
            assert (
                original_schedules[job.id].period
                <= change.new.period
                <= 2 * change.old.period + 1e-6
            )
            assert (
                job.id != "j2"
                and not job.is_system_owned
                and original_schedules[job.id] != CronSchedule("0 9 * * *", 86_400)
            )
            assert index - last_change_days.get(job.id, -3) >= 3
            last_change_days[job.id] = index
        assert all(
            plan.predicted <= plan.occupancy + 1e-6
            for plan in cycle.plans.values()
            if plan.error >= 0
        )
        jobs, state = cycle.apply_changes(jobs), cycle.state


def test_job_is_stretched_once_when_green_is_unreachable():
    jobs, state = build_hourly_loads(40, 355), ControllerState()
    for day_offset in range(12):
        cycle = run_cycle(
            jobs, state, FIRST_DAY + timedelta(day_offset), Policy(pinned=("exec-1",))
        )
        jobs, state = cycle.apply_changes(jobs), cycle.state
    assert jobs[0].job.schedule.period == 7200

import hashlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cronloop import Policy
from cronloop.messages.plan import describe_plan_summary
from cronloop.model.job import JobDefinition
from tests.helpers.audits import build_test_audit, get_finding_kinds, open_test_audit
from tests.helpers.cli import run_cli
from tests.helpers.jobs import build_cron_job, compute_job_due_times
from tests.helpers.sources import (
    build_constant_runs,
    build_job_entry,
    create_home23_source,
    create_openclaw_source,
)
from tests.helpers.times import HOUR, generate_start_times

HIGH_CEILING_POLICY = Policy(ceilings={"exec": 1e6, "mesh": 1e6})


def build_punctual_audit(*jobs, policy=HIGH_CEILING_POLICY):
    """Audit `jobs`, given as (Job, run time) pairs that ran at every scheduled time."""
    return build_test_audit(
        *((cron_job, compute_job_due_times(cron_job), seconds) for cron_job, seconds in jobs),
        policy=policy,
    )


def get_move_minutes(audit):
    return {move.job.id: move.minutes for move in audit.agenda.spread.moves}


def test_overlap_sums_time_concurrent_with_other_runs():
    audit = build_punctual_audit(
        (build_cron_job("a", "0 3 * * *"), 600),
        (build_cron_job("b", "5 3 * * *"), 600),
        (build_cron_job("c", "6 3 * * *"), 60),
    )
    assert audit.agenda.spread.overlap_before == 300 + 60


def test_single_move_is_used_when_sufficient():
    audit = build_punctual_audit(
        *(
            (build_cron_job(name, f"0 {hour} * * *"), 100)
            for name, hour in (("a", 3), ("b", 9), ("hourly", "*"))
        )
    )
    assert (list(get_move_minutes(audit)), audit.agenda.spread.overlap_after) == (["hourly"], 0)


def test_pinned_and_system_jobs_are_not_moved():
    jobs = (
        (build_cron_job("pinned", "0 3 * * *"), 100),
        (build_cron_job("system", "0 3 * * *", is_system_owned=True), 100),
    )
    assert (
        get_move_minutes(
            build_punctual_audit(*jobs, policy=HIGH_CEILING_POLICY.replace(pinned=["pinned"]))
        )
        == {}
    )


def test_infrequent_jobs_keep_start_order():
    fetch, report = (
        (build_cron_job("fetch", "0 3 * * *"), 120),
        (build_cron_job("report", "1 3 * * *", is_system_owned=True), 120),
    )
    assert get_move_minutes(build_punctual_audit(fetch, report)) == {}


def test_move_never_crosses_midnight():
    assert (
        get_move_minutes(
            build_punctual_audit(
                (build_cron_job("a", "59 23 * * 1"), 100), (build_cron_job("b", "59 23 * * 1"), 100)
            )
        )
        == {}
    )


def test_overlap_includes_openclaw_stagger_offset(tmp_path):
    offsets = [
        int.from_bytes(hashlib.sha256(name.encode()).digest()[:4]) % 300_000 / 1000 for name in "ab"
    ]
    jobs = [build_job_entry(name, kind="agentTurn", cron="0 * * * *") for name in "ab"]
    audit = open_test_audit(
        create_openclaw_source(tmp_path, jobs, dict.fromkeys("ab", build_constant_runs(250)))
    )
    assert audit.agenda.spread.overlap_before == pytest.approx(
        24 * (250 - abs(offsets[0] - offsets[1])), rel=1e-3
    )


def count_overlap_seconds(jobs):
    """Count one day's seconds of overlap by brute force."""
    busy_seconds = [
        3600 * hour + 60 * minute + second
        for minute, hours, seconds in jobs
        for hour in hours
        for second in range(seconds)
    ]
    return len(busy_seconds) - len(set(busy_seconds))


JOB_SPECS = st.tuples(
    st.sampled_from([0, 0, 5, 15]),
    st.sampled_from([(3,), (3, 9), range(1, 12)]),
    st.integers(20, 600),
)


@settings(max_examples=40)
@given(st.lists(JOB_SPECS, min_size=2, max_size=7))
def test_stagger_invariants_hold_for_any_mesh(jobs):
    exprs = [f"{minute} {','.join(map(str, hours))} * * *" for minute, hours, _ in jobs]
    audit = build_punctual_audit(
        *((build_cron_job(str(index), expr), jobs[index][2]) for index, expr in enumerate(exprs))
    )
    stagger_plan, shift_minutes = audit.agenda.spread, get_move_minutes(audit)
    moved_jobs = [
        (minute + shift_minutes.get(str(index), 0), hours, seconds)
        for index, (minute, hours, seconds) in enumerate(jobs)
    ]
    assert (stagger_plan.overlap_before, stagger_plan.overlap_after) == pytest.approx(
        (count_overlap_seconds(jobs), count_overlap_seconds(moved_jobs))
    )
    assert stagger_plan.overlap_after <= stagger_plan.overlap_before
    assert all(
        0 < move.minutes <= 30 and move.new.period == move.old.period for move in stagger_plan.moves
    )
    infrequent_job_minutes = [
        (original[0], shifted[0])
        for original, shifted in zip(jobs, moved_jobs, strict=True)
        if len(original[1]) <= 2
    ]
    assert all(
        first[1] < second[1]
        for first in infrequent_job_minutes
        for second in infrequent_job_minutes
        if first[0] < second[0]
    )


def test_move_uses_at_most_half_of_gap_to_next_infrequent_job():
    dumps = [
        (build_cron_job(name, "0 2 * * *"), seconds)
        for name, seconds in (("long", 1200), ("short", 600))
    ]
    # The backup starts 20 minutes after the short dump ends, and 10 after the long one.
    assert get_move_minutes(
        build_punctual_audit(*dumps, (build_cron_job("backup", "30 2 * * *"), 60))
    ) == {"long": 5}


def test_minute_dependent_command_is_not_moved():
    jobs = [
        (
            build_cron_job(
                name, "0 * * * *", definition=JobDefinition(f"radar --{name}=$(date +%H%M)")
            ),
            60,
        )
        for name in "ab"
    ]
    assert get_move_minutes(build_punctual_audit(*jobs)) == {}


@pytest.mark.parametrize(("seconds", "expected_kinds"), [(299, []), (301, ["spread"])])
def test_moves_are_planned_from_five_minutes_per_day(seconds, expected_kinds):
    audit = build_punctual_audit(*((build_cron_job(name, "0 3 * * *"), seconds) for name in "ab"))
    assert [action.kind for action in audit.agenda.actions] == expected_kinds


def build_serial_audit(seconds, job_count=3):
    """Audit jobs that are due on the hour and run serially, each starting as the previous ends."""
    batch_start_times = generate_start_times(9, max(HOUR, job_count * (seconds + 0.2)))
    return build_test_audit(
        *(
            (
                build_cron_job(f"j{index}", "0 * * * *"),
                batch_start_times + index * (seconds + 0.2),
                seconds,
            )
            for index in range(job_count)
        )
    )


def test_serial_runs_do_not_overlap():
    audit = build_serial_audit(100)
    stagger_plan = audit.agenda.spread
    assert (
        stagger_plan.overlap_before,
        stagger_plan.moves,
        "are serial" in stagger_plan.why_not,
    ) == (0, (), True)
    assert audit.check(category="exec", cron="0 * * * *", run_time="9s").lands_on == {}


@pytest.mark.parametrize(("seconds", "is_saturated"), [(1100, False), (1300, True)])
def test_serial_queue_is_saturated_above_one_hour_per_hour(seconds, is_saturated):
    audit = build_serial_audit(seconds)
    assert (
        "saturated" in get_finding_kinds(audit),
        "saturated" in describe_plan_summary(audit.agenda),
    ) == (
        is_saturated,
        is_saturated,
    )


def test_predicted_overlap_is_dropped_when_absent_from_log():
    audit = build_test_audit(
        *(
            (build_cron_job(f"j{index}", "0 * * * *"), generate_start_times(9) + 200 * index, 100)
            for index in range(3)
        )
    )
    assert (audit.agenda.spread.overlap_before, audit.agenda.spread.moves) == (0, ())


def test_plan_explains_why_overlapping_jobs_are_not_moved(tmp_path):
    source = create_home23_source(
        tmp_path,
        [build_job_entry("a"), build_job_entry("b")],
        dict.fromkeys("ab", build_constant_runs(50, 9)),
    )
    assert (
        "Runs overlapped for 20 minutes a day. None is moved, since no job "
        "is known to have fixed start" in " ".join(run_cli("plan", source).stdout.split())
    )


def test_dense_timetable_covers_fewer_days_with_same_overlap():
    audit = build_test_audit(
        *(
            (build_cron_job(str(index), "* * * * *"), generate_start_times(0.05, 60), 0.5)
            for index in range(200)
        ),
        policy=HIGH_CEILING_POLICY,
    )
    assert len(audit.tables.timetable) == 2 * 200 * 1440
    assert audit.agenda.spread.overlap_before == pytest.approx(199 * 0.5 * 1440)


def test_no_job_is_moved_when_start_times_are_unknown():
    colliding_jobs = [(build_cron_job(name, "0 * * * *"), 100) for name in "ab"]
    assert build_punctual_audit(*colliding_jobs).agenda.spread.advised
    stagger_plan = build_punctual_audit(
        *colliding_jobs, (build_cron_job("backup", "0 2 * * *", has_fixed_times=False), 900)
    ).agenda.spread
    assert stagger_plan.moves == ()
    assert stagger_plan.why_not.endswith("it is not known when backup will start.")

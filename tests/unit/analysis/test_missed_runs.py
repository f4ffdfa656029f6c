import numpy as np
import pytest

from cronloop.model import IntervalSchedule, ObservedSchedule
from tests.helpers.audits import build_test_audit, get_finding_kinds, open_test_audit
from tests.helpers.jobs import build_hourly_job
from tests.helpers.sources import (
    build_constant_runs,
    build_job_entry,
    create_home23_source,
    create_openclaw_source,
)
from tests.helpers.times import DAY, END_TIME, HOUR, generate_start_times

DAILY_START_TIMES = generate_start_times(30, DAY, END_TIME - 9 * HOUR)
UTC_SCHEDULE_FIELDS = {"schedule": {"kind": "cron", "expr": "0 3 * * *", "tz": "UTC"}}


def has_missed_runs_finding(directory, write_source, job_entry, start_times, poll_runs=None):
    runs = {
        "a": [(start, 5, {}) for start in start_times],
        "poll": build_constant_runs(1, 30, 1800) if poll_runs is None else poll_runs,
    }
    return "missed-fires" in get_finding_kinds(
        open_test_audit(
            write_source(directory, [job_entry, build_job_entry("poll", 1800, "command")], runs)
        ),
        "a",
    )


@pytest.mark.parametrize("write_source", [create_home23_source, create_openclaw_source])
@pytest.mark.parametrize(
    ("fields", "start_times", "expected"),
    [
        (UTC_SCHEDULE_FIELDS, DAILY_START_TIMES, False),
        (UTC_SCHEDULE_FIELDS, np.delete(DAILY_START_TIMES, -3), False),
        (UTC_SCHEDULE_FIELDS, np.append(DAILY_START_TIMES[:16], DAILY_START_TIMES[17::2]), True),
        (
            UTC_SCHEDULE_FIELDS,
            DAILY_START_TIMES[
                ((DAILY_START_TIMES // DAY + 3) % 7 < 5) | (DAILY_START_TIMES > END_TIME - 2 * DAY)
            ],
            False,
        ),
        (
            {"schedule": {"kind": "cron", "expr": "0 * * * *"}},
            np.delete(generate_start_times(9), slice(1, None, 3)),
            True,
        ),
        (
            {},
            np.append(
                generate_start_times(9, end=END_TIME - 3 * DAY), generate_start_times(3, 2 * HOUR)
            ),
            True,
        ),
        (UTC_SCHEDULE_FIELDS, DAILY_START_TIMES[1::2], True),
        ({}, generate_start_times(9, 2 * HOUR), True),
        (
            {},
            np.append(generate_start_times(9, 4 * HOUR, END_TIME - DAY), generate_start_times(1)),
            False,
        ),
    ],
    ids=[
        "all",
        "one dropped",
        "every other day",
        "it was on weekdays",
        "one in three",
        "every other hour",
        "always every other day",
        "always every other hour",
        "it was slower",
    ],
)
def test_missed_runs_are_detected_on_agent_scheduler(
    tmp_path, write_source, fields, start_times, expected
):
    assert (
        has_missed_runs_finding(
            tmp_path, write_source, build_job_entry("a", kind="agentTurn") | fields, start_times
        )
        is expected
    )


def test_nightly_host_sleep_is_not_missed_run(tmp_path):
    start_times = np.append(DAILY_START_TIMES[:16], DAILY_START_TIMES[17::2])
    daytime_runs = [run for run in build_constant_runs(1, 30, 1800) if run[0] % DAY > 8 * HOUR]
    assert not has_missed_runs_finding(
        tmp_path,
        create_openclaw_source,
        build_job_entry("a", kind="agentTurn") | UTC_SCHEDULE_FIELDS,
        start_times,
        daytime_runs,
    )


def list_action_titles(audit):
    return [action.title for action in audit.agenda.actions]


@pytest.mark.parametrize("schedule", [IntervalSchedule(HOUR), ObservedSchedule()])
def test_outage_is_found_with_stated_or_observed_schedule(schedule):
    start_times = np.append(
        generate_start_times(9, end=END_TIME - 6 * DAY), generate_start_times(4)
    )
    audit = build_test_audit(
        *((build_hourly_job(name, schedule=schedule), start_times, 5) for name in "abc")
    )
    assert (("outage" in get_finding_kinds(audit)), list_action_titles(audit)) == (True, [])


def test_late_start_is_not_outage():
    start_times = generate_start_times(20, DAY) + np.resize([0, 3 * HOUR], 20)
    assert "outage" not in get_finding_kinds(
        build_test_audit(
            *(
                (build_hourly_job(name, schedule=IntervalSchedule(DAY)), start_times, 1)
                for name in "abcde"
            )
        )
    )


def test_recurring_scheduler_outage_produces_action():
    start_times = np.append(
        generate_start_times(5, end=END_TIME - 4 * DAY), generate_start_times(4, 8 * HOUR)
    )
    audit = build_test_audit(*((build_hourly_job(name), start_times, 5) for name in "abc"))
    assert list_action_titles(audit) == ["Find out why the scheduler misses scheduled runs"]
    assert "57% of the last 7 days" in audit.agenda.actions[0].reason


@pytest.mark.parametrize(
    ("start_times", "edited", "runs_per_fire"),
    [
        ((generate_start_times(9)[:, None] + 2 * np.arange(5)).ravel(), None, 5),
        (generate_start_times(9, HOUR / 2), END_TIME - 30 * DAY, 2),
        (generate_start_times(9, HOUR / 2), None, 1),
        (
            np.sort(np.append(generate_start_times(9), END_TIME - HOUR + 20 * np.arange(1, 9))),
            END_TIME - 30 * DAY,
            1,
        ),
    ],
    ids=[
        "five a tick",
        "twice as often",
        "it may just have been stretched",
        "tried out by hand once",
    ],
)
def test_extra_runs_per_scheduled_run_raise_occupancy(start_times, edited, runs_per_fire):
    audit = build_test_audit((build_hourly_job(edited_at=edited), start_times, 1))
    assert (audit.status["exec"].occupancy, len(list_action_titles(audit))) == (
        runs_per_fire,
        runs_per_fire > 1,
    )


@pytest.mark.parametrize(
    ("interval_seconds", "start_times"),
    [
        (
            300,
            np.append(
                generate_start_times(9, end=END_TIME - 900),
                [END_TIME - 600, END_TIME - 300, END_TIME],
            ),
        ),
        (DAY, generate_start_times(91, 7 * DAY, END_TIME - 5 * DAY)),
    ],
    ids=["hourly to every 5 minutes", "weekly to daily"],
)
def test_undated_schedule_edit_marks_no_job_broken(interval_seconds, start_times):
    audit = build_test_audit(
        (build_hourly_job(schedule=IntervalSchedule(interval_seconds)), start_times, 1),
        (build_hourly_job("poll"), generate_start_times(9), 1),
    )
    assert (
        audit.health.broken_findings,
        "missed-fires" in get_finding_kinds(audit) and interval_seconds < DAY,
    ) == ([], False)

"""Tests of the five-line quarter summary and the weekly table."""

import numpy as np
import pytest

from cronloop import Audit, Policy
from cronloop.messages.quarter import render_quarter_summary
from cronloop.model import IntervalSchedule, Outcome
from tests.helpers.audits import build_test_audit, open_test_audit
from tests.helpers.files import write_file
from tests.helpers.jobs import build_cron_job, build_hourly_job, compute_job_due_times
from tests.helpers.sources import build_constant_runs, build_job_entry, create_home23_source
from tests.helpers.times import DAY, END_TIME, HOUR, generate_start_times

MIDNIGHT = END_TIME - 12 * HOUR  # the start of Sunday, August 2
START_TIMES = generate_start_times(
    20, end=MIDNIGHT - HOUR
)  # twenty whole days, from Monday, July 13


def parse_quarter_summary(audit):
    """Return the summary's title, and its lines keyed by their prefix."""
    (block,) = render_quarter_summary(audit.agenda)
    return block.title, dict(line.split(": ", 1) for line in block.lines)


def test_summary_reports_past_incident_when_currently_green():
    is_down = (START_TIMES >= MIDNIGHT - 10 * DAY) & (START_TIMES < MIDNIGHT - 8 * DAY)
    seconds = np.where(is_down, 110, 10)
    series = [
        (build_hourly_job(name), START_TIMES, seconds, is_down * Outcome.ERROR) for name in "abc"
    ]
    title, summary = parse_quarter_summary(build_test_audit(*series))
    assert title == "The quarter: July 13 to August 1, 2026 (UTC)"
    assert summary == {
        "Load": "work was 30 s/hr on the median day, and peaked at 330 on July 23, "
        "with 2 days over the ceiling.",
        "Failures": "144 of 1,440 runs (10%); a had the most, with 48 of 480.",
        "Incidents": "several jobs failed together from July 23 to 24 (144 of 144 runs).",
        "Changes": "no enabled job is found slower or faster.",
        "To do": "nothing.",
    }


def test_summary_names_slower_job_and_its_fix():
    run_times = np.where(START_TIMES >= MIDNIGHT - 5 * DAY, 90, 10)
    _, summary = parse_quarter_summary(
        build_test_audit((build_hourly_job("Mail"), START_TIMES, run_times))
    )
    assert (summary["Changes"], summary["To do"]) == (
        "Mail got slower.",
        "find out why Mail slowed.",
    )


def test_weekly_table_includes_week_without_runs():
    start_times = START_TIMES[
        (START_TIMES < MIDNIGHT - 13 * DAY) | (START_TIMES >= MIDNIGHT - 6 * DAY)
    ]
    weeks = build_test_audit(
        (build_hourly_job(), start_times, 10, (start_times == start_times[5]) * Outcome.ERROR)
    ).tables.weekly
    assert [f"{week:%b %d}" for week in weeks.index] == ["Jul 13", "Jul 20", "Jul 27"]
    assert (list(weeks.runs), list(weeks.failures)) == ([168, 0, 144], [1, 0, 0])
    assert list(weeks.measured) == pytest.approx([10, 0, 10], rel=0.01)


def test_summary_names_past_slow_period():
    start_times = generate_start_times(80, end=MIDNIGHT - HOUR)
    is_slow = (start_times >= MIDNIGHT - 50 * DAY) & (start_times < MIDNIGHT - 20 * DAY)
    _, summary = parse_quarter_summary(
        build_test_audit((build_hourly_job("etl"), start_times, np.where(is_slow, 60, 20)))
    )
    assert summary["Changes"] == "etl took 3 times as long from June 13 to July 12."


def test_summary_reports_incident_reason_and_all_failures(tmp_path):
    def build_run(start_time, should_fail):
        is_down = MIDNIGHT - 10 * DAY <= start_time < MIDNIGHT - 8 * DAY
        error = "insufficient quota" if is_down else should_fail and "boom"
        return start_time, 5, {"status": "error", "error": error} if error else {}

    runs = {
        "busy": [
            build_run(start_time, False)
            for start_time in generate_start_times(20, 600, end=MIDNIGHT - HOUR)
        ],
        "calm": [build_run(start_time, False) for start_time in START_TIMES],
        "flaky": [
            build_run(start_time, start_time in START_TIMES[:3]) for start_time in START_TIMES
        ],
    }
    _, summary = parse_quarter_summary(
        open_test_audit(
            create_home23_source(
                tmp_path,
                [build_job_entry("busy", 600), build_job_entry("calm"), build_job_entry("flaky")],
                runs,
            )
        )
    )
    assert summary["Failures"].endswith("busy had the most, with 288 of 2,880.")
    assert summary["Incidents"].endswith("(384 of 384 runs; most common reason: quota).")


def test_summary_computes_daily_load_from_few_daily_runs():
    _, summary = parse_quarter_summary(
        build_test_audit(
            (build_hourly_job(schedule=IntervalSchedule(DAY)), generate_start_times(6, DAY), 240)
        )
    )
    assert summary["Load"].startswith("work was 10 s/hr")


def test_summary_lists_long_outage_under_incidents():
    start_times = START_TIMES[
        (START_TIMES < MIDNIGHT - 10 * DAY) | (START_TIMES >= MIDNIGHT - 8 * DAY)
    ]
    _, summary = parse_quarter_summary(
        build_test_audit(*((build_hourly_job(name), start_times, 10) for name in "ab"))
    )
    assert summary["Incidents"].endswith("Nothing ran for 2 days from July 22 to 25.")


def test_summary_reports_started_and_stopped_jobs_unless_light_or_pruned():
    start_times = generate_start_times(60, end=MIDNIGHT - HOUR)
    early_starts = start_times[start_times < MIDNIGHT - 30 * DAY]
    late_starts = start_times[start_times >= MIDNIGHT - 10 * DAY]
    _, summary = parse_quarter_summary(
        build_test_audit(
            (build_hourly_job("steady"), start_times, 50),
            (build_hourly_job("news", state="disabled"), early_starts, 40),
            (build_hourly_job("ping", state="disabled"), early_starts[:-24], 1),
            (build_hourly_job("sweep"), late_starts, 40),
            (build_hourly_job("pruned", created_at=END_TIME - 99 * DAY), late_starts, 60),
        )
    )
    assert summary["Changes"] == (
        "no enabled job is found slower or faster; news last ran on July 2; sweep began on July 23."
    )


def test_summary_reports_silent_heavy_job_as_change():
    early_starts = START_TIMES[START_TIMES < MIDNIGHT - 10 * DAY]
    _, summary = parse_quarter_summary(
        build_test_audit(
            (build_hourly_job("steady"), START_TIMES, 50),
            (build_hourly_job("news"), early_starts, 40),
        )
    )
    assert summary["Changes"].endswith(
        "; news last ran on July 22; the measured load fell from 90 in the "
        "week of July 13 to 50 s/hr."
    )


def test_summary_names_failing_jobs_despite_low_failure_rate():
    daily_starts = START_TIMES[::24]
    failing_series = [
        (build_hourly_job(name, schedule=IntervalSchedule(DAY)), daily_starts, 5, Outcome.ERROR)
        for name in "abc"
    ]
    _, summary = parse_quarter_summary(
        build_test_audit((build_hourly_job("busy"), START_TIMES, 5), *failing_series)
    )
    assert summary["Failures"].startswith("60 of 540 runs")
    assert summary["Failures"].endswith(". Failing now: a, b and c.")


def test_summary_names_jobs_of_missing_data_action(tmp_path):
    write_file(tmp_path / "crontab", "0 * * * * /opt/backup.sh\n")
    (block,) = render_quarter_summary(open_test_audit(tmp_path).agenda)
    assert block.lines[-1] == "To do: enable the logging of run times (backup.sh (crontab:1))."


def test_summary_stretch_action_omits_restored_jobs(tmp_path):
    def build_audit(script_interval, script_run_time, turn_run_time, end):
        jobs = [
            build_job_entry("script", script_interval),
            build_job_entry("turn", kind="agentTurn"),
        ]
        runs = {
            "script": build_constant_runs(script_run_time, 9, script_interval, end),
            "turn": build_constant_runs(turn_run_time, 9, end=end),
        }
        return Audit.open(create_home23_source(tmp_path, jobs, runs))

    (change,) = build_audit(HOUR, 350, 100, END_TIME).record().cycle.changes
    for days in (10, 11, 12):  # the stretch is observed and its cooldown expires
        build_audit(change.new.period, 50, 100, END_TIME + days * DAY).record()
    later_audit = build_audit(change.new.period, 50, 550, END_TIME + 13 * DAY)
    assert {later_change.job.id for later_change in later_audit.cycle.changes} == {"script", "turn"}
    assert (
        "lengthen the interval of 1 job for agentTurn (turn)"
        in parse_quarter_summary(later_audit)[1]["To do"]
    )


def test_summary_names_jobs_of_move_and_ceiling_actions():
    colliding_jobs = [build_cron_job(name, "0 * * * *") for name in ("backup", "sync")]
    series = [
        (colliding_job, compute_job_due_times(colliding_job), 100)
        for colliding_job in colliding_jobs
    ]
    (move,) = build_test_audit(*series).agenda.spread.moves
    assert (
        parse_quarter_summary(build_test_audit(*series))[1]["To do"]
        == f"stagger 1 job ({move.job.id})."
    )

    heavy_series = [
        (build_hourly_job(name), START_TIMES, seconds)
        for name, seconds in (("light", 900), ("heavy", 3000))
    ]
    next_actions = parse_quarter_summary(
        build_test_audit(*heavy_series, policy=Policy(machine="server"))
    )[1]["To do"]
    assert next_actions == "choose a ceiling for exec (heavy and light)."


def test_median_day_counts_days_without_runs():
    weekly_starts = START_TIMES[START_TIMES // DAY % 7 == 0]
    _, summary = parse_quarter_summary(build_test_audit((build_hourly_job(), weekly_starts, 77)))
    assert "was 0 s/hr on the median day" in summary["Load"]


def test_to_do_names_every_repair_in_headline():
    job_ids = ["one", "two", "three", "four"]
    series = [
        (build_hourly_job(job_id), START_TIMES, np.where(onset < START_TIMES, 400, 10))
        for job_id, onset in zip(job_ids, MIDNIGHT - np.arange(5, 9) * DAY, strict=True)
    ]
    audit = build_test_audit(*series)
    assert len(audit.agenda.actions_sufficient_for_green) == 4
    assert all(job_id in parse_quarter_summary(audit)[1]["To do"] for job_id in job_ids)

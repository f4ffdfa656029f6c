"""Messages, plots and tables report the same values."""

import os
import re
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from cronloop import Audit, Policy
from cronloop.analysis.describe_drift import describe_drift_result
from cronloop.messages.plan import describe_plan_verdict
from cronloop.model import IntervalSchedule, Outcome
from cronloop.report.jobs import render_jobs_section
from cronloop.report.markup import build_job_anchor
from tests.helpers.audits import build_test_audit, get_finding_kinds, list_plan_items
from tests.helpers.cli import run_cli
from tests.helpers.files import write_file
from tests.helpers.jobs import build_hourly_job
from tests.helpers.sources import build_constant_runs, build_job_entry, create_openclaw_source
from tests.helpers.times import DAY, END_TIME, HOUR, format_iso_time, generate_start_times

SAMPLE_NAMES = ["hermes", "debian-cron", "home23"] + [
    f"openclaw-{name}"
    for name in [
        "daily",
        "drifting",
        "failing",
        "migrated",
        "overloaded",
        "queued",
        "repeats",
        "stale",
    ]
]
UNIT_MULTIPLIERS = {"minute": 60, "hour": HOUR, "day": DAY, "million": 1e6}
DATE_PATTERN = r"[A-Z][a-z]+ \d\d?(, \d{4})?( to \d\d?\b)?"
NUMBER_PATTERN = r"(?<![\w-])(\d[\d,.]*\d|\d)(?=(?: to [\d.]+)? (minute|hour|million)|)"


def extract_numbers(text):
    for number, unit in re.findall(NUMBER_PATTERN, re.sub(DATE_PATTERN, "", text)):
        yield float(number.replace(",", "")) * UNIT_MULTIPLIERS.get(unit, 1)


@pytest.mark.parametrize("sample_name", SAMPLE_NAMES)
def test_numbers_in_job_description_match_tables(samples, sample_name):
    audit = Audit.open(samples / sample_name)
    page = str(render_jobs_section(audit).html)
    levels = audit.tables.levels.set_index("job_id")
    tables = [audit.tables.drift, audit.tables.token_drift, levels]
    checked_count = 0
    for mesh_job in audit.mesh.jobs_by_id.values():
        row = re.search(rf'(?s)id="{build_job_anchor(mesh_job)}".*?(?=<tbody id=|$)', page)
        cells = pd.concat([table.loc[table.index == mesh_job.id] for table in tables])
        table_values = cells.select_dtypes("number").abs().to_numpy().ravel().tolist()
        table_values += [*extract_numbers(" ".join(cells.causes.dropna())), *range(len(cells))]
        for sentence in re.findall(r'<p(?: class="said")?>(.*?)</p>', row[0]) if row else ():
            for number in extract_numbers(sentence):
                assert np.isclose(number, table_values, rtol=0.05).any(), (
                    mesh_job.id,
                    number,
                    sentence,
                )
                checked_count += 1
    assert checked_count


def describe_first_drift(audit):
    return describe_drift_result(audit.drift[0], audit.context)


def test_recent_mean_far_from_segment_mean_is_described_and_plotted():
    start_times = generate_start_times(70, 6 * HOUR)
    seconds = (
        np.where(start_times > END_TIME - 30 * DAY, 40.0, 20) + np.arange(len(start_times)) % 2
    )
    seconds[[-3, -10, -18]] = 320
    audit = build_test_audit(
        (build_hourly_job(schedule=IntervalSchedule(6 * HOUR)), start_times, seconds)
    )
    segment_mean, last_week_mean = seconds[-120:].mean(), seconds[-28:].mean()
    assert (
        f"to {segment_mean:.0f} seconds a run on July 3, "
        f"and its latest runs average {last_week_mean:.0f} s" in describe_first_drift(audit)
    )
    plotted_means = [
        line.get_ydata()[0]
        for line in audit.plot("job").axes[0].lines
        if len(line.get_ydata()) == 2
    ]
    assert plotted_means[1:] == pytest.approx([segment_mean, last_week_mean])


def test_daily_tables_use_scheduler_timezone():
    audit = build_test_audit(
        (build_hourly_job(), generate_start_times(20), 10), policy=Policy(timezone="Asia/Tokyo")
    )
    midnight = pd.Timestamp("2026-08-02", tz=ZoneInfo("Asia/Tokyo"))
    today = audit.tables.daily.iloc[-1]
    assert (today.day, today.runs) == (midnight, 22)
    assert audit.tables.history.index[-1] == midnight
    assert audit.tables.weekly.index[-1] == midnight - pd.Timedelta(days=6)


def test_verdict_is_not_green_for_manual_runs_only(tmp_path):
    rows = "".join(
        f"a,{format_iso_time(start)},3000,manual\n" for start in generate_start_times(9, 900)
    )
    audit = Audit.open(write_file(tmp_path / "runs.csv", "job,start,seconds,trigger\n" + rows))
    assert audit.budgets == ["exec"]
    assert describe_plan_verdict(audit.agenda).startswith("exec ran 12,000 s/hr")
    assert "difference: manual runs" in run_cli("plan", tmp_path / "runs.csv").stdout


def test_comparison_explains_occupancy_above_measured_load():
    start_times = generate_start_times(40)
    audit = build_test_audit(
        (build_hourly_job(), start_times, np.where(start_times > END_TIME - 2 * DAY, 310, 200))
    )
    assert (
        "exec: 310 s/hr projected from the current schedules; 231 s/hr measured"
        in audit.explain(audit.compare(budget="exec"))
    )


def test_dispatch_runs_affect_neither_segments_nor_failure_rate():
    start_times = generate_start_times(30)
    is_work_run = (start_times > END_TIME - 5 * DAY) & (np.arange(len(start_times)) % 6 == 0)
    is_failed = is_work_run & (np.arange(len(start_times)) % 12 == 0)
    audit = build_test_audit(
        (
            build_hourly_job("job", "other"),
            start_times,
            np.where(is_work_run, 10, 0.002),
            is_failed * Outcome.ERROR,
        )
    )
    assert (audit.drift[0].verdict, "failing" in get_finding_kinds(audit)) == (
        "too-little-data",
        True,
    )


def test_change_from_zero_has_no_percentage():
    start_times = generate_start_times(40)
    audit = build_test_audit(
        (build_hourly_job(), start_times, np.where(start_times > END_TIME - 10 * DAY, 30, 0))
    )
    assert describe_first_drift(audit).startswith("It went from 0 to 30 seconds a run")
    assert audit.drift[0].label == "slower"


def build_audit_with_timeouts(ok_seconds):
    """Audit a job where two of every three runs took 300 s until a 120 s timeout was set."""
    start_times = generate_start_times(40)
    is_long = np.arange(len(start_times)) % 3 > 0
    is_timed_out = is_long & (start_times > END_TIME - 12 * DAY)
    seconds = np.select([is_timed_out, is_long], [120, 300], ok_seconds + np.sin(start_times))
    return build_test_audit(
        (build_hourly_job(timeout=120), start_times, seconds, is_timed_out * Outcome.TIMEOUT)
    )


def test_job_is_not_faster_when_slow_runs_time_out():
    assert build_audit_with_timeouts(90).drift[0].verdict == "too-little-data"


@pytest.mark.parametrize(
    ("ok_seconds", "expected_load_reduction", "expected_advice"),
    [(90, 0, "raise its timeout"), (9, 74, "waits for")],
)
def test_repair_reduces_load_only_without_timeout_increase(
    ok_seconds, expected_load_reduction, expected_advice
):
    audit = build_audit_with_timeouts(ok_seconds)
    assert audit.tables.actions.load[0] == pytest.approx(expected_load_reduction, abs=0.5)
    assert expected_advice in list_plan_items(audit)[0].text


def test_manually_raised_timeout_is_not_recommended_again(tmp_path):
    runs = build_constant_runs(100, 9, end=END_TIME - DAY) + build_constant_runs(
        120, 1, status="error", error="job execution timed out"
    )

    def run_audit_command(timeout):
        entry = build_job_entry("a", kind="agentTurn", payload={"timeoutSeconds": timeout})
        return run_cli(
            "audit", create_openclaw_source(tmp_path / "in", [entry], {"a": runs}), "--json"
        ).json

    assert "raise its timeout" in run_audit_command(120)["actions"][0]["reason"]
    second_audit = run_audit_command(600)
    assert (
        second_audit["since"]["advice"][0]["applied"],
        [action["kind"] for action in second_audit["actions"] if action["job_id"]],
    ) == ("applied", [])


def test_crontab_command_edit_is_reported_as_changed(tmp_path):
    starts_by_command = {
        "/opt/sync.sh --old": generate_start_times(0.5, end=END_TIME - 12 * HOUR),
        "/opt/b.sh": generate_start_times(1),
    }
    lines = [
        f"{format_iso_time(start + delay_seconds)} host "
        f"CRON[{pid}]: (root) {event_name} ({command})\n"
        for pid, (command, start) in enumerate(
            (command, start)
            for command in starts_by_command
            for start in starts_by_command[command]
        )
        for delay_seconds, event_name in ((0, "CMD"), (2, "END"))
    ]
    write_file(tmp_path / "in" / "syslog", "".join(sorted(lines)))

    def run_audit_command(option):
        crontab = write_file(
            tmp_path / "in" / "crontab", f"0 * * * * /opt/sync.sh {option}\n0 * * * * /opt/b.sh\n"
        )
        os.utime(crontab, (END_TIME - DAY, END_TIME - DAY))
        return run_cli("audit", tmp_path / "in", "--json").json

    run_audit_command("--old")
    audit_diff = run_audit_command("--new")["since"]
    assert ([advice["applied"] for advice in audit_diff["advice"]], audit_diff["open"]) == (
        ["changed otherwise"],
        [],
    )


def test_job_with_only_recent_dispatch_runs_is_not_slower():
    start_times = generate_start_times(60)
    seconds = np.select(
        [start_times > END_TIME - 9 * DAY, start_times > END_TIME - 25 * DAY], [0.002, 120], 40
    )
    audit = build_test_audit((build_hourly_job("job", "other"), start_times, seconds))
    assert (audit.drift[0].verdict, list_plan_items(audit)) == ("too-little-data", [])


def test_ok_runs_longer_than_earlier_timeouts_count_as_size_change():
    start_times = generate_start_times(30)
    is_timed_out = start_times < END_TIME - 9 * DAY
    row = (
        build_test_audit(
            (
                build_hourly_job(),
                start_times,
                np.where(is_timed_out, 60, 90),
                is_timed_out * Outcome.TIMEOUT,
            )
        )
        .compare()
        .iloc[0]
    )
    assert (row["size"], row.failures) == pytest.approx((30, 0), abs=0.01)


def test_measured_load_is_unchanged_on_25_hour_day():
    start_times = generate_start_times(20, 900, pd.Timestamp("2026-11-10", tz="UTC").timestamp())
    tables = build_test_audit(
        (build_hourly_job(), start_times, 60), policy=Policy(timezone="America/Los_Angeles")
    ).tables
    assert {*tables.daily.measured[1:-1], *tables.weekly.measured[1:-1]} == {240}


# Sockets left by earlier tests can be garbage-collected during this one.
@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
def test_drop_to_zero_is_plotted_without_warning():
    start_times = generate_start_times(40)
    assert (
        build_test_audit(
            (build_hourly_job(), start_times, np.where(start_times > END_TIME - 10 * DAY, 0, 30))
        )
        .plot()
        .axes
    )

"""The daily check's alerts for events since the last check, and lost work between runs."""

import numpy as np
import pytest

from tests.helpers.audits import get_finding_kinds, open_test_audit
from tests.helpers.cli import run_cli
from tests.helpers.csv_tables import open_csv_audit
from tests.helpers.files import write_file
from tests.helpers.sources import build_constant_runs, build_job_entry, create_openclaw_source
from tests.helpers.times import DAY, END_TIME, HOUR, format_iso_time, generate_start_times

FAILURE_FIELDS = {"status": "error", "error": "failed"}


def write_source(root, runs_by_job, interval=HOUR):
    entries = [build_job_entry(job_id, interval, "command") for job_id in runs_by_job]
    return create_openclaw_source(root, entries, runs_by_job)


def list_new_alerts(source, as_of):
    arguments = ["--fail-on", "new", "--record", "--json", "--as-of", format_iso_time(as_of)]
    return run_cli("status", source, *arguments).json["news"]["new"]


def get_only_event(source):
    """Return the one alert of a check a day after a clean one, which the next does not repeat."""
    first, second, third = (list_new_alerts(source, END_TIME - age) for age in (DAY, 0, 0))
    assert (first, len(second), third) == ([], 1, [])
    return second[0]


def is_between_checks(start):
    return END_TIME - 20 * HOUR < start < END_TIME - 8 * HOUR


def test_outage_between_checks_is_reported_once(tmp_path):
    runs = [run for run in build_constant_runs(5, days=8) if not is_between_checks(run[0])]
    assert "12 hours" in get_only_event(write_source(tmp_path, {"a": runs}))


def test_outage_is_not_reported_after_its_stopped_alert(tmp_path):
    runs = [run for run in build_constant_runs(5, days=8) if not is_between_checks(run[0])]
    source = write_source(tmp_path, {"a": runs})
    assert len(list_new_alerts(source, END_TIME - 9 * HOUR)) == 1
    assert list_new_alerts(source, END_TIME) == []


def test_ended_failure_streak_is_reported_once(tmp_path):
    runs = [
        (start, 5, FAILURE_FIELDS if is_between_checks(start) else {})
        for start in generate_start_times(8)
    ]
    source = write_source(tmp_path, {"a": runs, "b": build_constant_runs(5, days=8)})
    assert "a failed 11 times" in get_only_event(source)


def test_ended_streak_of_missed_runs_is_reported_once(tmp_path):
    runs = build_constant_runs(5, days=8)
    source = write_source(
        tmp_path, {"a": [run for run in runs if not is_between_checks(run[0])], "b": runs}
    )
    assert "a missed its run 11 times" in get_only_event(source)


@pytest.mark.parametrize("is_daily_pause", [False, True])
def test_gap_without_schedule_is_outage_unless_it_recurs(tmp_path, is_daily_pause):
    start_times = [
        start
        for start in generate_start_times(10)
        if not is_between_checks(END_TIME - (END_TIME - start) % DAY if is_daily_pause else start)
    ]
    rows = [f"a,{format_iso_time(start)},5" for start in start_times]
    audit = open_csv_audit(tmp_path, "\n".join(["job,start,duration_s", *rows]))
    assert ("outage" in get_finding_kinds(audit)) != is_daily_pause


def test_new_job_that_raises_load_is_reported_once(tmp_path):
    new_runs = build_constant_runs(20, days=0.5)
    source = write_source(tmp_path, {"a": build_constant_runs(10, days=8), "b": new_runs})
    assert "from 10 to 30 s/hr: b" in get_only_event(source)


def test_small_drifts_that_add_a_tenth_together_are_reported(tmp_path):
    rng = np.random.default_rng(0)
    runs_by_job = {
        f"j{index}": [
            (start, round(rng.normal(10, 0.3) * (1 + (start > END_TIME - 8 * DAY)), 1), {})
            for start in generate_start_times(30, 6 * HOUR)
        ]
        for index in range(8)
    }
    (alert,) = list_new_alerts(write_source(tmp_path, runs_by_job, 6 * HOUR), END_TIME)
    assert "8 jobs" in alert


def test_check_with_later_as_of_does_not_block_recording(tmp_path):
    runs = build_constant_runs(5, days=8, end=END_TIME - 6 * HOUR)
    list_new_alerts(write_source(tmp_path, {"a": runs}), END_TIME + 99 * DAY)
    source = write_source(tmp_path, {"a": runs + build_constant_runs(5, 0.25, **FAILURE_FIELDS)})
    assert [len(list_new_alerts(source, END_TIME)) for _ in range(2)] == [1, 0]


def test_released_check_file_repeats_no_alert(tmp_path):
    runs = build_constant_runs(5, days=8, **FAILURE_FIELDS)
    source = write_source(tmp_path, {"a": runs, "b": build_constant_runs(5, days=8)})
    check = {"as_of": format_iso_time(END_TIME - DAY), "troubles": {"job a": "a: failing"}}
    write_file(source / "workspace" / "cron" / "cronloop-check.json", check | {"format": 1})
    assert list_new_alerts(source, END_TIME) == []


def test_interval_start_that_slides_each_day_is_missed_runs(tmp_path):
    source = write_source(tmp_path, {"a": build_constant_runs(5, 40, 26.5 * HOUR)}, DAY)
    assert "missed-fires" in get_finding_kinds(open_test_audit(source))


def test_start_jitter_is_not_missed_runs(tmp_path):
    start_times = generate_start_times(9) - np.random.default_rng(0).uniform(0, 800, 216)
    source = write_source(tmp_path, {"a": [(start, 5, {}) for start in start_times]})
    assert not get_finding_kinds(open_test_audit(source)) & {"missed-fires", "often-down"}


def test_short_stalls_add_up_to_missed_runs(tmp_path):
    start_times = END_TIME - np.cumsum([300, 300, 300, 430] * 200)
    rows = [f"{job},{format_iso_time(start)},2,5m" for start in start_times for job in "abc"]
    audit = open_csv_audit(tmp_path, "\n".join(["job,start,duration_s,schedule", *rows]))
    assert "often-down" in get_finding_kinds(audit)


def test_gap_in_idle_heartbeat_is_not_missed_run(tmp_path):
    idle_fields = {"status": "skipped", "error": "heartbeat skipped: empty-heartbeat-file"}
    runs = build_constant_runs(1, days=3, **idle_fields)
    audit = open_test_audit(write_source(tmp_path, {"a": runs[:20] + runs[22:]}))
    assert not get_finding_kinds(audit) & {"silent", "missed-fires"}


def test_job_that_left_table_long_ago_is_deleted(tmp_path):
    rows = [f"new,{format_iso_time(start)},5,ok" for start in generate_start_times(84, DAY)]
    rows.append(f"old,{format_iso_time(END_TIME - 83 * DAY)},5,error")
    audit = open_csv_audit(tmp_path, "\n".join(["job,start,duration_s,status", *rows]))
    assert audit.mesh.jobs.job_id.tolist() == ["new"]


def test_last_run_date_ignores_running_marker(tmp_path):
    entries = [build_job_entry("a", kind="command", state={"runningAtMs": END_TIME * 1000})]
    runs = {"a": build_constant_runs(5, end=END_TIME - 5 * DAY)}
    source = create_openclaw_source(tmp_path, entries, runs)
    findings = run_cli("status", source, "--json").json["findings"]
    assert any("since July 28" in finding["text"] for finding in findings)


def test_two_common_failure_reasons_are_both_named(tmp_path):
    errors = ["No API key found", "No API key found", "usage limit exceeded"] * 16
    runs = [
        (start, 5, {"status": "error", "error": error})
        for start, error in zip(generate_start_times(2), errors, strict=True)
    ]
    (finding,) = open_test_audit(write_source(tmp_path, {"a": runs})).health.broken_findings
    assert (finding.reason, finding.second_reason) == ("auth", "quota")
    assert "quota" in finding.text


@pytest.mark.parametrize("error", ["⚠️ ✉️ Message failed", "⚠️ ✉️ Message: `a b` failed"])
def test_message_tool_failure_is_delivery_failure(tmp_path, error):
    runs = build_constant_runs(5, status="error", error=error, delivered=True)
    assert set(open_test_audit(write_source(tmp_path, {"a": runs})).runs().reason) == {"delivery"}

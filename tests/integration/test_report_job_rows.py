"""The content of a job's row in the report, which is the target of an action's link."""

from cronloop.report.jobs import render_jobs_section
from tests.helpers.audits import open_test_audit
from tests.helpers.sources import (
    build_constant_runs,
    build_job_entry,
    create_home23_source,
    create_openclaw_source,
)
from tests.helpers.times import DAY, END_TIME


def render_job_row_text(root_directory, *run_groups, **fields):
    runs = [run for run_group in run_groups for run in run_group]
    source = create_openclaw_source(
        root_directory, [build_job_entry("a", kind="agentTurn", **fields)], {"a": runs}
    )
    return render_jobs_section(open_test_audit(source)).html.striptags()


def test_row_shows_skip_count_and_reason(tmp_path):
    row_text = render_job_row_text(
        tmp_path, build_constant_runs(0, 9, status="skipped", error="No API key found")
    )
    assert "skipped 216 times in a row" in row_text
    assert "auth errors" in row_text


def test_row_shows_failure_reasons_and_new_timeout(tmp_path):
    timed_out_runs = build_constant_runs(
        60, 1, end=END_TIME - 9 * DAY, status="error", error="job execution timed out"
    )
    row_text = render_job_row_text(
        tmp_path,
        timed_out_runs,
        build_constant_runs(9, 9),
        payload={"message": "m", "timeoutSeconds": 300},
    )
    assert "(timeout 24)" in row_text
    assert "5-minute timeout is new" in row_text


def test_row_shows_cache_loss_and_recent_recovery(tmp_path):
    def build_runs(day_count, days_ago, fresh_tokens):
        usage = {
            "input_tokens": fresh_tokens,
            "output_tokens": 9,
            "cache_read_tokens": 10_000 - fresh_tokens,
        }
        return build_constant_runs(9, day_count, end=END_TIME - days_ago * DAY, usage=usage)

    row_text = render_job_row_text(
        tmp_path, build_runs(15, 10.25, 100), build_runs(10, 0.25, 9900), build_runs(0.25, 0, 100)
    )
    assert "cache was lost on July 23, and came back on August 2" in row_text


def test_row_omits_baseline_band_when_moving_average_did_not_fire(tmp_path):
    runs = build_constant_runs(10, 30, end=END_TIME - 40 * DAY) + build_constant_runs(20, 40)
    audit = open_test_audit(create_home23_source(tmp_path, [build_job_entry("a")], {"a": runs}))
    (drift,) = audit.drift
    assert (drift.verdict, drift.moving_average) == ("slower", False)
    assert "baseline" not in render_jobs_section(audit).html


def test_row_reports_steady_after_timeouts_stop(tmp_path):
    timed_out_runs = build_constant_runs(
        60, 5, end=END_TIME - 2 * DAY, status="error", error="job execution timed out"
    )
    row_text = render_job_row_text(
        tmp_path,
        build_constant_runs(9, 30, end=END_TIME - 7 * DAY),
        timed_out_runs,
        build_constant_runs(9, 2),
    )
    assert "Its run time is steady" in row_text

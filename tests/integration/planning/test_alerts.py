"""Alerts from `status --fail-on new`."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cronloop.planning.alerts import track_alerts
from tests.helpers.audits import open_test_audit
from tests.helpers.cli import run_cli
from tests.helpers.sources import build_constant_runs, build_job_entry, create_openclaw_source
from tests.helpers.times import DAY, END_TIME, format_iso_time


@pytest.fixture
def source(tmp_path):
    """An installation whose job fails 6 and 5 days before END, and again on the last day."""
    runs = [
        (
            start_time,
            seconds,
            {"status": "error"} if (END_TIME - start_time) // DAY in (6, 5, 0) else {},
        )
        for start_time, seconds, _ in build_constant_runs(9, 20)
    ]
    return create_openclaw_source(tmp_path, [build_job_entry("a", kind="agentTurn")], {"a": runs})


def run_alert_check(source, days_ago=0, record=("--record",)):
    as_of = format_iso_time(END_TIME - days_ago * DAY)
    return run_cli("status", source, "--as-of", as_of, "--fail-on", "new", *record)


def test_alert_is_reported_once_and_again_on_recurrence(source):
    assert [run_alert_check(source, days_ago).exit_code for days_ago in (8, 6, 5, 3, 0, 0)] == [
        0,
        1,
        0,
        0,
        1,
        0,
    ]


def test_alert_repeats_when_check_is_not_recorded(source):
    assert [run_alert_check(source, record=()).exit_code for _ in range(2)] == [1, 1]


def test_alert_output_fits_notification(source):
    assert len(run_alert_check(source).stdout) < 400


def test_alert_is_kept_when_reporting_is_interrupted(source):
    with (
        pytest.raises(KeyboardInterrupt),
        track_alerts(open_test_audit(source).agenda, record=True),
    ):
        raise KeyboardInterrupt
    assert run_alert_check(source).exit_code == 1


def test_only_one_concurrent_check_reports_new_alert(source):
    def count_new_alerts(action_plan):
        with track_alerts(action_plan, record=True) as alert_diff:
            return len(alert_diff.new)

    with ThreadPoolExecutor() as pool:
        assert sorted(
            pool.map(count_new_alerts, [open_test_audit(source).agenda for _ in range(2)])
        ) == [
            0,
            1,
        ]


def test_newer_check_file_format_is_rejected_and_preserved(source):
    run_alert_check(source)
    path = source / "workspace/cron/cronloop-check.json"
    stored_check = json.loads(path.read_text())
    assert stored_check["format"] == 1
    path.write_text(json.dumps(stored_check | {"format": 2}))
    assert (run_alert_check(source).exit_code, json.loads(path.read_text())["format"]) == (2, 2)


def test_flaky_job_alerts_once_at_constant_failure_rate(tmp_path):
    is_failed = np.random.default_rng(1).random(500) < 0.25
    runs = [
        (start_time, seconds, {"status": "error"} if has_failed else {})
        for (start_time, seconds, _), has_failed in zip(
            build_constant_runs(9, 20), is_failed, strict=False
        )
    ]
    source = create_openclaw_source(tmp_path, [build_job_entry("a", kind="agentTurn")], {"a": runs})
    assert sum(run_alert_check(source, days_ago).exit_code for days_ago in range(12, -1, -1)) == 1


def test_recovering_job_is_labelled_and_new_reason_alerts_again(tmp_path):
    runs = build_constant_runs(9, 9, end=END_TIME - 4.5 * DAY)
    runs += build_constant_runs(
        9, 1.5, end=END_TIME - 2.9 * DAY, status="error", error="HTTP 500 api_error"
    )
    runs += build_constant_runs(9, 1, end=END_TIME - 1.85 * DAY)
    runs += build_constant_runs(9, 1.8, status="error", error="401 Unauthorized: invalid API key")
    source = create_openclaw_source(tmp_path, [build_job_entry("a", kind="agentTurn")], {"a": runs})
    failing_result, recovering_result, new_reason_result, unchanged_result = (
        run_alert_check(source, days_ago) for days_ago in (3, 2, 1, 0)
    )
    assert [
        result.exit_code
        for result in (failing_result, recovering_result, new_reason_result, unchanged_result)
    ] == [1, 0, 1, 0]
    assert "Still open: a: recovering." in recovering_result.stdout
    assert "auth" in new_reason_result.stdout and "Still open" not in new_reason_result.stdout

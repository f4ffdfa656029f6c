"""The cause that titles a plan item with several jobs."""

from tests.helpers.cli import run_cli
from tests.helpers.sources import build_constant_runs, build_job_entry, create_home23_source
from tests.helpers.times import DAY, END_TIME


def test_group_is_titled_repair_when_slowed_jobs_now_fail(tmp_path):
    runs = build_constant_runs(9, 30, end=END_TIME - 12 * DAY) + build_constant_runs(
        30, 10, end=END_TIME - 2 * DAY
    )
    runs += build_constant_runs(1, 2, status="error", error="no")
    source = create_home23_source(
        tmp_path, list(map(build_job_entry, "abcd")), dict.fromkeys("abcd", runs)
    )
    assert "1. Repair 4 jobs" in run_cli("plan", source).stdout


def test_slowdown_group_is_not_split_by_few_failures(tmp_path):
    runs = build_constant_runs(9, 30, end=END_TIME - 12 * DAY) + build_constant_runs(
        30, 11.8, end=END_TIME - 0.2 * DAY
    )
    runs += build_constant_runs(1, 0.15, status="error", error="no")
    source = create_home23_source(
        tmp_path, list(map(build_job_entry, "abcd")), dict.fromkeys("abcd", runs)
    )
    output = run_cli("plan", source).stdout
    assert "1. Find out why 4 jobs slowed together" in output
    assert "failed" in output

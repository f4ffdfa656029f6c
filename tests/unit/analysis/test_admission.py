import numpy as np
import pytest

from cronloop.model import Outcome
from tests.helpers.audits import build_test_audit
from tests.helpers.cli import run_cli
from tests.helpers.jobs import build_cron_job, build_hourly_job
from tests.helpers.sources import build_constant_runs, build_job_entry, create_home23_source
from tests.helpers.times import DAY, END_TIME, generate_start_times


@pytest.fixture
def source_directory(tmp_path):
    """A Home23 installation where exec is green at 200 s/hr and agentTurn is amber at 520 s/hr."""
    jobs = [
        build_job_entry("poll"),
        build_job_entry("turn", kind="agentTurn"),
        build_job_entry("small", enabled=False),
        build_job_entry("large", enabled=False),
    ]
    last_run_time = END_TIME - 60 * DAY
    return create_home23_source(
        tmp_path,
        jobs,
        {
            "poll": build_constant_runs(200),
            "turn": build_constant_runs(520),
            "small": build_constant_runs(9, end=last_run_time),
            "large": build_constant_runs(90, end=last_run_time),
        },
    )


@pytest.mark.parametrize(
    ("options", "exit_code"),
    [
        ("--category exec --every 1h --run-time 44s", 0),
        ("--category exec --every 1h --run-time 45s", 1),  # the mesh would be at its setpoint
        ("--category agentTurn --every 1d --run-time 1s", 1),
        ("--job turn --every 61m", 0),  # still amber, but lower
        ("--job turn --every 59m", 1),
        ("--job poll --every 55m", 0),
        ("--job small", 0),
        ("--job large", 1),
        ("--job large --every 3h", 0),
        ("--job nobody", 2),
        ("--category exec --every 15 --run-time 1s", 2),
        ("--category exec --every 0s --run-time 1s", 2),
        ("--category exec --cron nonsense --run-time 1s", 2),
        ("--category exec --every 1h", 2),
    ],
)
def test_check_exit_code_reflects_decision(source_directory, options, exit_code):
    assert run_cli("check", source_directory, *options.split()).exit_code == exit_code


def test_refusal_reports_shortest_admissible_interval(source_directory):
    arguments = (
        "check",
        source_directory,
        "--category",
        "exec",
        "--run-time",
        "20s",
        "--json",
        "--every",
    )
    decision = run_cli(*arguments, "15m").json["check"]
    # The mesh has 45 s/hr of headroom, and 20 s every 26 min 40 s would use all of it.
    assert (decision["shortest_interval_s"], decision["must_free"]) == (
        1620,
        {"exec": 25, "mesh": 35},
    )
    assert (run_cli(*arguments, "27m").exit_code, run_cli(*arguments, "26m").exit_code) == (0, 1)


def test_check_refuses_when_load_is_unknown(tmp_path):
    result = run_cli(
        "check",
        create_home23_source(tmp_path, [build_job_entry("new", 60)], {}),
        "--category=exec",
        "--every=1d",
        "--run-time=1s",
    )
    assert (result.exit_code, "unknown" in result.stdout) == (1, True)


def test_check_rejects_empty_source_argument():
    assert (
        run_cli("check", "", "--category=agentTurn", "--every=1d", "--run-time=1s").exit_code == 2
    )


def build_fast_failing_series(job_id, ok_seconds):
    start_times = generate_start_times(30)
    is_failure = start_times > END_TIME - 10 * DAY
    return (
        build_hourly_job(job_id),
        start_times,
        np.where(is_failure, 0.2, ok_seconds),
        np.where(is_failure, Outcome.ERROR, Outcome.OK),
    )


def test_failing_job_is_evaluated_at_ok_run_time():
    decision = build_test_audit(build_fast_failing_series("etl", 50)).check(job="etl", every="10m")
    assert (decision.allowed, decision.proposed.occupancy, decision.findings[0].kind) == (
        False,
        300,
        "failing",
    )


def test_check_reserves_load_of_fast_failing_job():
    audit = build_test_audit(build_fast_failing_series("etl", 200))
    assert [
        audit.check(category="exec", every="1h", run_time=run_time).allowed
        for run_time in ("50s", "60s")
    ] == [True, False]


def test_check_refuses_zero_run_time_or_job_without_ok_runs():
    audit = build_test_audit(
        (build_hourly_job("broken"), generate_start_times(9), 0.2, Outcome.ERROR),
        (build_hourly_job("instant"), generate_start_times(9), 0),
    )
    requests = [{"job": "broken"}, {"job": "instant"}, {"category": "exec", "run_time": "0s"}]
    assert [audit.check(every="1m", **request).allowed for request in requests] == [False] * 3


def test_caveats_report_estimated_run_time_and_stale_logs(tmp_path):
    source = create_home23_source(
        tmp_path,
        [build_job_entry("known"), build_job_entry("new")],
        {"known": build_constant_runs(5)},
    )
    decision = run_cli("check", source, "--job=new", "--every=30m", "--json").json["check"]
    caveats = " ".join(decision["caveats"])
    assert (decision["estimated"], "median" in caveats, "old" in caveats) == (True, True, True)


def test_check_reports_overlap_with_existing_jobs():
    audit = build_test_audit(
        (build_cron_job("backup", "0 3 * * *"), generate_start_times(9, DAY), 300)
    )
    overlaps = [
        audit.check(category="exec", cron=f"{minute} 3 * * *", run_time="2m").lands_on
        for minute in (4, 5)
    ]
    assert overlaps == [{"backup": 60}, {}]


def test_check_refuses_change_from_amber_to_green():
    """A job that changes category is new load in that category, even if its run time drops."""
    start_times = generate_start_times(10)
    audit = build_test_audit(
        (build_hourly_job("a", "agentTurn"), start_times, 500),
        (build_hourly_job("b", "other"), start_times, 300),
    )
    decision = audit.check(job="b", category="exec", run_time="100s")
    mesh_effect = decision.effects["mesh"]
    assert (
        mesh_effect.before,
        mesh_effect.zone_before,
        mesh_effect.after,
        mesh_effect.zone_after,
    ) == (
        800,
        "amber",
        600,
        "green",
    )
    assert (decision.allowed, decision.must_free) == (False, {"mesh": 800 - 765})


def test_back_to_back_job_does_not_lower_load_on_longer_interval(tmp_path):
    source = create_home23_source(
        tmp_path, [build_job_entry("a", 300)], {"a": build_constant_runs(400, interval=400)}
    )
    decision = run_cli("check", source, "--job=a", "--every=6m", "--json").json["check"]
    assert (decision["allowed"], decision["lowers_load"]) == (True, False)
    assert decision["text"] == "Yes: it adds no load."

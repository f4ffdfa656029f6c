"""The execution history of scheduled runs, and the findings derived from it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cronloop.analysis.health.execution_history import ExecutionHistory
from cronloop.model import IntervalSchedule, Outcome
from tests.helpers.audits import build_test_audit, get_finding_kinds, open_test_audit
from tests.helpers.cli import run_cli
from tests.helpers.files import write_file
from tests.helpers.jobs import build_hourly_job
from tests.helpers.sources import build_constant_runs, build_job_entry, create_openclaw_source
from tests.helpers.times import DAY, END_TIME, format_iso_time, generate_start_times


def build_daily_job_audit(outcome_pattern):
    outcomes = np.array(
        [Outcome.ERROR if symbol == "x" else Outcome.OK for symbol in outcome_pattern]
    )
    return build_test_audit(
        (
            build_hourly_job(schedule=IntervalSchedule(DAY)),
            generate_start_times(len(outcome_pattern), DAY),
            5,
            outcomes,
        )
    )


def test_health_is_weighted_success_rate_with_half_run_prior():
    weights = [0.5, 0.5 ** (2 / 3), 0.5 ** (1 / 3), 1]
    expected = 1 - (weights[0] + weights[3]) / (sum(weights) + 0.5)
    assert build_daily_job_audit("x..x").tables.jobs.health["job"] == pytest.approx(
        expected, abs=1e-3
    )


@pytest.mark.parametrize(
    ("outcome_pattern", "is_failing"),
    [
        ("..........", False),
        (".........x", False),
        (".......x.x", True),
        (".x.x.x.xx.", True),
        ("xxxxxxx...", False),
    ],
)
def test_daily_job_is_failing_by_outcome_pattern(outcome_pattern, is_failing):
    assert (
        "failing" in get_finding_kinds(build_daily_job_audit(outcome_pattern), "job")
    ) is is_failing


@given(st.lists(st.booleans(), min_size=1, max_size=40), st.sampled_from([60, 3600, DAY]))
def test_ok_run_never_lowers_health(failure_flags, gap_seconds):
    def compute_health(flags):
        return ExecutionHistory(
            gap_seconds * np.arange(len(flags), dtype=float), np.array(flags, int)
        ).health_score

    assert 0 < compute_health(failure_flags) <= 1
    assert compute_health([*failure_flags, False]) >= compute_health([*failure_flags, True])


def test_lateness_is_measured_from_due_time(tmp_path):
    daily_job = build_job_entry(
        "a", kind="command", schedule={"kind": "cron", "expr": "0 12 * * *", "tz": "UTC"}
    )
    runs = [(start + 1200, 5, {}) for start in generate_start_times(9, DAY, END_TIME - DAY)]
    audit = open_test_audit(create_openclaw_source(tmp_path, [daily_job], {"a": runs}))
    assert set(audit.runs().late) == {1200}
    assert [finding.text for finding in audit.findings if finding.kind == "late"] == [
        "Runs usually start late: a by 20 minutes."
    ]


@pytest.fixture
def repeating_reply_source(tmp_path):
    varied_runs = [
        (start_time, run_time, {"summary": f"news {index}"})
        for index, (start_time, run_time, _) in enumerate(build_constant_runs(9, 3))
    ]
    repeated_runs = [
        (start_time, run_time, {"summary": f"No input PRIVATE {format_iso_time(start_time)}"})
        for start_time, run_time, _ in varied_runs[-24:]
    ]
    return create_openclaw_source(
        tmp_path / "oc",
        [build_job_entry("a", kind="agentTurn")],
        {"a": varied_runs[:-24] + repeated_runs},
    )


def test_repeated_reply_produces_finding(repeating_reply_source):
    audit = open_test_audit(repeating_reply_source)
    assert get_finding_kinds(audit, "a") == {"repeating"}
    assert audit.runs().message.iloc[-1].startswith("No input PRIVATE")


def test_reply_matching_failed_if_is_failure(repeating_reply_source):
    audit = open_test_audit(repeating_reply_source).with_policy(failed_if=["no input"])
    assert (get_finding_kinds(audit, "a"), audit.runs().reason.iloc[-1]) == ({"failing"}, "reply")


def test_reply_is_neither_printed_nor_stored(repeating_reply_source, tmp_path):
    config = write_file(tmp_path / "c.toml", 'failed_if = ["no input"]')
    options = ["--config", config, "--state", tmp_path / "state"]
    outputs = [
        run_cli(name, repeating_reply_source, *options, "--json").stdout
        for name in ("plan", "status", "drift")
    ]
    run_cli("collect", repeating_reply_source, *options)
    run_cli("status", repeating_reply_source, *options, "--fail-on", "new", "--record")
    stored_contents = [path.read_bytes() for path in (tmp_path / "state").iterdir()]
    assert len(stored_contents) >= 3
    assert ("PRIVATE" in "".join(outputs), b"PRIVATE" in b"".join(stored_contents)) == (
        False,
        False,
    )


def test_runs_before_first_scheduled_time_are_neither_late_nor_missed(tmp_path):
    leap_day_job = build_job_entry(
        "a", kind="command", schedule={"kind": "cron", "expr": "0 9 29 2 *", "tz": "UTC"}
    )
    audit = open_test_audit(
        create_openclaw_source(tmp_path, [leap_day_job], {"a": build_constant_runs(5, 3)})
    )
    assert (get_finding_kinds(audit, "a") & {"silent", "missed-fires"}, len(audit.runs())) == (
        set(),
        72,
    )


def test_run_before_stagger_offset_is_not_late(tmp_path):
    hourly_job = build_job_entry(
        "a", kind="command", schedule={"kind": "cron", "expr": "0 * * * *", "tz": "UTC"}
    )
    assert (
        open_test_audit(
            create_openclaw_source(tmp_path, [hourly_job], {"a": build_constant_runs(5, 3)})
        )
        .runs()
        .late.max()
        < 60
    )


def open_csv_audit(directory, **jobs):
    rows = [
        f"{name},{format_iso_time(start_time)},5,{cron}\n"
        for name, (cron, start_times) in jobs.items()
        for start_time in start_times
    ]
    return open_test_audit(
        write_file(directory / "runs.csv", "job,start,seconds,schedule\n" + "".join(rows))
    )


def test_csv_job_stays_silent_after_occupancy_drops_to_zero(tmp_path):
    audit = open_csv_audit(
        tmp_path,
        a=("1d", generate_start_times(20, DAY, END_TIME - 12 * DAY)),
        b=("1h", generate_start_times(40)),
    )
    assert (get_finding_kinds(audit, "a"), audit.tables.jobs.occupancy["a"]) == ({"silent"}, 0)


def test_runs_in_other_timezone_are_neither_late_nor_missed(tmp_path):
    utc_job = ("0 12 * * *", generate_start_times(20, DAY))
    audit = open_csv_audit(
        tmp_path, a=("0 7 * * *", generate_start_times(20, DAY)), b=utc_job, c=utc_job
    )
    assert (audit.findings, "Set timezone" in " ".join(audit.mesh.notes)) == ([], True)

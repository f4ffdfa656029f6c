import numpy as np
import pytest

from cronloop.model import IntervalSchedule, Outcome
from tests.helpers.audits import build_test_audit, get_finding_kinds, open_test_audit
from tests.helpers.cli import run_cli
from tests.helpers.files import write_file
from tests.helpers.jobs import build_hourly_job
from tests.helpers.sources import build_constant_runs, build_job_entry, create_openclaw_source
from tests.helpers.times import DAY, END_TIME, HOUR, format_iso_time, generate_start_times

START_TIMES = generate_start_times(20)


def get_findings_by_kind(*series):
    audit = build_test_audit((build_hourly_job("healthy"), START_TIMES, 10), *series)
    return {finding.kind: finding for finding in audit.findings if finding.kind != "measured-gap"}


@pytest.mark.parametrize(
    ("series", "expected_kinds"),
    [
        ((build_hourly_job(), START_TIMES, 10), set()),
        ((build_hourly_job(created_at=END_TIME - 9 * DAY), [], []), {"never-fires"}),
        ((build_hourly_job(created_at=END_TIME - 600), [], []), {"unmeasured"}),
        ((build_hourly_job(), START_TIMES[:-72], 10), {"silent"}),
        ((build_hourly_job(), START_TIMES, 0, Outcome.SKIPPED), {"always-skipped"}),
        ((build_hourly_job(), START_TIMES, 2, Outcome.ERROR), {"never-succeeds"}),
        ((build_hourly_job(timeout=60), START_TIMES, 55), {"near-timeout"}),
        (
            (build_hourly_job(schedule=IntervalSchedule(300)), START_TIMES, 2, Outcome.ERROR),
            {"never-succeeds", "backed-off"},
        ),
    ],
)
def test_finding_kinds_match_job_history(series, expected_kinds):
    assert set(get_findings_by_kind(series)) == expected_kinds


def test_skip_count_starts_after_last_run():
    outcomes = np.full(len(START_TIMES), Outcome.OK)
    outcomes[:30] = outcomes[-216:] = Outcome.SKIPPED
    finding = get_findings_by_kind((build_hourly_job(), START_TIMES, 1, outcomes))["always-skipped"]
    assert finding.text.startswith("job has been skipped 216 times in a row, since July 24.")


def test_two_days_of_skips_produce_finding():
    outcomes = np.where(START_TIMES > END_TIME - 2 * DAY, Outcome.SKIPPED, Outcome.OK)
    assert set(get_findings_by_kind((build_hourly_job(), START_TIMES, 1, outcomes))) == {
        "always-skipped"
    }


def test_withheld_job_after_failures_is_always_skipped():
    outcomes = np.select(
        [START_TIMES > END_TIME - 2 * DAY, START_TIMES > END_TIME - 3 * DAY],
        [Outcome.WITHHELD, Outcome.ERROR],
        Outcome.OK,
    )
    assert set(get_findings_by_kind((build_hourly_job(), START_TIMES, 1, outcomes))) == {
        "always-skipped"
    }


def test_failure_streak_is_reported_by_start_date():
    start_times = generate_start_times(20, interval=600)
    outcomes = np.where(start_times > END_TIME - 12 * HOUR, Outcome.ERROR, Outcome.OK)
    finding = get_findings_by_kind(
        (build_hourly_job(schedule=IntervalSchedule(600)), start_times, 1, outcomes)
    )["failing"]
    assert finding.text.startswith("job has failed in every run since August 2 at 00:10.")


def test_undelivered_run_is_not_failure(tmp_path):
    runs = build_constant_runs(9, 9, end=END_TIME - 12 * HOUR) + build_constant_runs(
        9, 0.5, deliveryError="no such chat"
    )
    audit = open_test_audit(
        create_openclaw_source(tmp_path, [build_job_entry("a", kind="agentTurn")], {"a": runs})
    )
    assert "does its work, but cannot deliver" in audit.findings[0].text


@pytest.mark.parametrize(("hosts", "expected"), [("abc", set()), ("aaa", {"extra-runs"})])
def test_one_run_per_host_is_not_extra_run(tmp_path, hosts, expected):
    rows = [
        f"a,{format_iso_time(start_time + index)},1,1h,{host}\n"
        for start_time in START_TIMES[:-1]
        for index, host in enumerate(hosts)
    ]
    audit = open_test_audit(
        write_file(tmp_path / "runs.csv", "job,start,seconds,schedule,host\n" + "".join(rows))
    )
    assert {finding.kind for finding in audit.findings if finding.job} == expected
    assert audit.status["mesh"].occupancy == 3


def test_never_succeeds_text_is_limited_to_recorded_runs():
    finding = get_findings_by_kind(
        (build_hourly_job(created_at=END_TIME - 90 * DAY), START_TIMES[-3:], 2, Outcome.ERROR)
    )["never-succeeds"]
    assert finding.text.startswith("job has failed in every run on record.")


def test_backed_off_finding_predicts_no_load():
    """Once fixed, the job's load may be above or below the 600 s/hr of its failures."""
    finding = get_findings_by_kind(
        (build_hourly_job(schedule=IntervalSchedule(300)), START_TIMES, 600, Outcome.TIMEOUT)
    )["backed-off"]
    assert finding.text == "job runs only every 50 minutes while it fails, and not every 5 minutes."


def test_outage_produces_single_finding():
    start_times = START_TIMES[
        (START_TIMES < END_TIME - 5 * DAY) | (START_TIMES > END_TIME - 3 * DAY)
    ]
    audit = build_test_audit(*((build_hourly_job(name), start_times, 10) for name in "abc"))
    (outage,) = (finding for finding in audit.findings if finding.kind != "measured-gap")
    assert (outage.kind, outage.job_id) == ("outage", None)
    assert "2.1 days" in outage.text


def test_failure_cost_and_repaired_load_with_timeouts():
    is_failure = np.arange(len(START_TIMES)) % 4 == 3
    audit = build_test_audit(
        (
            build_hourly_job(),
            START_TIMES,
            np.where(is_failure, 60, 4),
            np.where(is_failure, Outcome.TIMEOUT, Outcome.OK),
        )
    )
    cost = audit.bill().failed["job"] / len(START_TIMES)
    assert (cost, audit.status["exec"].occupancy, audit.tables.status.if_repaired["exec"]) == (
        15,
        18,
        4,
    )


def test_token_count_includes_whole_prompt_and_output(tmp_path):
    runs = build_constant_runs(
        9, days=8, usage={"input_tokens": 30, "output_tokens": 50, "total_tokens": 1000}
    )
    audit = open_test_audit(
        create_openclaw_source(tmp_path, [build_job_entry("a", kind="agentTurn")], {"a": runs})
    )
    assert audit.tables.jobs.tokens_per_day["a"] == 25_200


def test_recovered_job_is_not_failing():
    is_failure = (START_TIMES > END_TIME - 6 * DAY) & (START_TIMES < END_TIME - 2 * DAY)
    assert (
        set(
            get_findings_by_kind(
                (
                    build_hourly_job(),
                    START_TIMES,
                    5,
                    np.where(is_failure, Outcome.ERROR, Outcome.OK),
                )
            )
        )
        == set()
    )


def test_failing_job_reports_latest_reason_and_consecutive_errors(tmp_path):
    runs = build_constant_runs(9, 9, end=END_TIME - DAY) + build_constant_runs(
        1, 0.75, end=END_TIME - 6 * HOUR, status="error", error="HTTP 429 PRIVATE"
    )
    runs += build_constant_runs(1, 0.25, status="error", error="No API key found")
    source = create_openclaw_source(tmp_path, [build_job_entry("a", kind="agentTurn")], {"a": runs})
    plan = run_cli("plan", source, "--json")
    action = plan.json["actions"][0]
    assert (action["failure_reason"], action["consecutive_errors"], "PRIVATE" in plan.stdout) == (
        "auth",
        24,
        False,
    )
    assert "No API key found" in run_cli("drift", source, "--job=a").stdout


def test_simultaneous_recovered_failures_form_one_incident():
    outcomes = np.where(
        (START_TIMES > END_TIME - 9 * DAY) & (START_TIMES < END_TIME - 3 * DAY),
        Outcome.ERROR,
        Outcome.OK,
    )
    findings = get_findings_by_kind(
        *((build_hourly_job(name), START_TIMES, 5, outcomes) for name in "abcd")
    )
    assert (set(findings), "a, b, c and d" in findings["incident"].text) == (
        {"incident"},
        True,
    )


@pytest.mark.parametrize(
    ("run_options", "exit_code"),
    [({}, 0), ({"status": "error"}, 1), ({"end": END_TIME - 3 * DAY}, 1)],
    ids=["healthy", "never succeeds", "the scheduler has stopped"],
)
def test_status_fail_on_sets_exit_code(tmp_path, run_options, exit_code):
    names = list("abcdefghi")
    source = create_openclaw_source(
        tmp_path,
        [build_job_entry(name, kind="command") for name in names],
        dict.fromkeys(names, build_constant_runs(1, **run_options)),
    )
    result = run_cli(
        "status",
        source,
        "--as-of",
        format_iso_time(END_TIME),
        "--fail-on",
        "broken",
        "--fail-on",
        "red",
    )
    assert (result.exit_code, len(result.stdout.splitlines()) < 10) == (exit_code, True)


def test_peaks_split_runs_at_hour_and_list_colliding_jobs():
    noon_start_times = generate_start_times(28, DAY)
    peaks = build_test_audit(
        (build_hourly_job("a"), noon_start_times, 200),
        (build_hourly_job("b"), noon_start_times - 50, 200),
        (build_hourly_job("c"), generate_start_times(28), 1),
    ).peaks
    (collision,) = peaks.collisions
    assert (collision.budget, collision.hour, collision.times, collision.jobs) == (
        "exec",
        12,
        28,
        {"a": 200, "b": 150},
    )
    assert peaks.share_over == {"exec": pytest.approx(HOUR / DAY), "agentTurn": 0, "mesh": 0}


@pytest.mark.parametrize(("second_agent", "is_duplicate"), [("main", True), ("ops", False)])
def test_same_job_for_other_agent_is_not_duplicate(tmp_path, second_agent, is_duplicate):
    shared_fields = {"kind": "agentTurn", "name": "Brief", "payload": {"message": "Sum up the day"}}
    jobs = [
        build_job_entry("a", agentId="main", **shared_fields),
        build_job_entry("b", agentId=second_agent, **shared_fields),
    ]
    audit = open_test_audit(
        create_openclaw_source(tmp_path, jobs, dict.fromkeys("ab", build_constant_runs(5)))
    )
    assert any(finding.kind == "duplicate" for finding in audit.findings) is is_duplicate


def test_silent_job_is_detected_when_min_runs_is_one():
    audit = build_test_audit(
        (build_hourly_job("quiet"), START_TIMES[:-72], 10),
        (build_hourly_job("busy"), START_TIMES, 10),
    )
    audit = audit.with_policy(min_runs=1)
    assert get_finding_kinds(audit, "quiet") == {"silent"}
    assert get_finding_kinds(audit, "busy") == set()

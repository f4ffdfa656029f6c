"""Follow-up on recommendations by a second audit, three days after the first."""

import msgspec
import pytest

from cronloop import Audit
from cronloop.export import build_json_document, encode_json
from cronloop.messages.plan import describe_audit_diff
from cronloop.planning.follow_up import compute_audit_diff
from cronloop.report.header import render_report_header
from cronloop.storage.previous_audit import PreviousAudit
from tests.helpers.audits import get_finding_kinds
from tests.helpers.cli import run_cli
from tests.helpers.mock_schedulers import apply_home23_commands
from tests.helpers.sources import (
    build_constant_runs,
    build_job_entry,
    create_home23_source,
    create_openclaw_source,
)
from tests.helpers.times import DATE_FORMATTER, DAY, END_TIME, HOUR

SECOND_AUDIT_TIME = END_TIME + 3 * DAY
FAILED_RUN_FIELDS = {"status": "error", "error": "no"}


def run_two_audits(root, jobs, runs, later_jobs, later_runs):
    """Return the second audit and its diff from the first."""
    first_audit = Audit.open(create_home23_source(root, jobs, runs))
    previous_audit = msgspec.json.decode(
        encode_json(build_json_document(first_audit)), type=PreviousAudit
    )
    second_audit = Audit.open(
        create_home23_source(
            root, later_jobs, {name: runs[name] + later_runs.get(name, []) for name in runs}
        )
    )
    return second_audit.with_previous_audit(previous_audit), compute_audit_diff(
        previous_audit, second_audit.with_previous_audit(previous_audit).agenda
    )


def run_stretch_follow_up(root, interval_minutes, run_seconds):
    """Audit again after advice to stretch an interval from 60 to 70 minutes."""
    later_runs = (
        {"a": build_constant_runs(run_seconds, 2.9, 60 * interval_minutes, SECOND_AUDIT_TIME)}
        if run_seconds
        else {}
    )
    return run_two_audits(
        root,
        [build_job_entry("a")],
        {"a": build_constant_runs(350, 9)},
        [build_job_entry("a", 60 * interval_minutes)],
        later_runs,
    )


@pytest.mark.parametrize(
    ("interval_minutes", "run_seconds", "expected_applied", "expected_worked"),
    [
        (70, 350, "applied", True),
        (70, 420, "applied", False),
        (70, None, "applied", None),
        (60, 350, "not applied", None),
        (30, 350, "reversed", False),
        (120, 350, "changed otherwise", True),
    ],
)
def test_stretch_follow_up_reflects_new_interval_and_run_time(
    tmp_path, interval_minutes, run_seconds, expected_applied, expected_worked
):
    (follow_up,) = run_stretch_follow_up(tmp_path, interval_minutes, run_seconds)[1].advice
    assert (follow_up.kind, follow_up.applied, follow_up.worked) == (
        "stretch",
        expected_applied,
        expected_worked,
    )


def test_reversed_change_is_not_counted_as_applied(tmp_path):
    assert "0 can be seen" in describe_audit_diff(
        run_stretch_follow_up(tmp_path, 30, 350)[1], DATE_FORMATTER
    )


def test_applied_advice_starts_cooldown_without_recording(tmp_path):
    for directory_name, later_runs in (
        ("same data", []),
        ("next day", [(END_TIME + DAY, 350, {})]),
    ):
        audit, _ = run_two_audits(
            tmp_path / directory_name,
            [build_job_entry("a")],
            {"a": build_constant_runs(350, 9)},
            [build_job_entry("a", 4200)],
            {"a": later_runs},
        )
        assert (audit.cycle.plans["exec"].is_over, audit.cycle.changes) == (True, [])


@pytest.mark.parametrize(
    ("later_jobs", "later_runs", "expected_applied", "expected_worked"),
    [
        (
            [build_job_entry("a")],
            build_constant_runs(5, 3, end=SECOND_AUDIT_TIME),
            "recovered",
            None,
        ),
        (
            [build_job_entry("a")],
            build_constant_runs(5, 3, end=SECOND_AUDIT_TIME, **FAILED_RUN_FIELDS),
            "not applied",
            False,
        ),
        ([build_job_entry("a")], [], "unknown", None),
        ([build_job_entry("a", enabled=False)], [], "disabled", None),
        ([], [], "removed", None),
    ],
)
def test_repair_follow_up_reflects_job_state_and_new_runs(
    tmp_path, later_jobs, later_runs, expected_applied, expected_worked
):
    _, audit_diff = run_two_audits(
        tmp_path,
        [build_job_entry("a")],
        {"a": build_constant_runs(5, 9, **FAILED_RUN_FIELDS)},
        later_jobs,
        {"a": later_runs},
    )
    assert [
        (follow_up.kind, follow_up.applied, follow_up.worked) for follow_up in audit_diff.advice
    ] == [("repair", expected_applied, expected_worked)]


def test_raised_timeout_is_evaluated_as_working(tmp_path):
    short_timeout_jobs, long_timeout_jobs = (
        [build_job_entry("a", payload={"timeoutSeconds": timeout})] for timeout in (60, 120)
    )
    _, audit_diff = run_two_audits(
        tmp_path,
        short_timeout_jobs,
        {"a": build_constant_runs(55, 9)},
        long_timeout_jobs,
        {"a": build_constant_runs(55, 3, end=SECOND_AUDIT_TIME)},
    )
    assert [(follow_up.kind, follow_up.worked) for follow_up in audit_diff.advice] == [
        ("time-out", True)
    ]


def test_newly_revived_job_is_not_reported_silent(tmp_path):
    runs = {"a": build_constant_runs(5), "b": build_constant_runs(5, end=END_TIME - 50 * DAY)}
    later_runs = {"a": [(END_TIME + HOUR, 5, {})]}
    audit, _ = run_two_audits(
        tmp_path,
        [build_job_entry("a"), build_job_entry("b", enabled=False)],
        runs,
        [build_job_entry("a"), build_job_entry("b")],
        later_runs,
    )
    assert get_finding_kinds(audit, "b") == set()


def test_raised_timeout_is_detected_before_any_new_run(tmp_path):
    short_timeout_jobs, long_timeout_jobs = (
        [build_job_entry("a", payload={"timeoutSeconds": timeout})] for timeout in (60, 120)
    )
    _, audit_diff = run_two_audits(
        tmp_path, short_timeout_jobs, {"a": build_constant_runs(55, 9)}, long_timeout_jobs, {}
    )
    assert [(follow_up.applied, follow_up.worked) for follow_up in audit_diff.advice] == [
        ("applied", None)
    ]


def test_recommendation_stays_open_until_new_runs_exist(tmp_path):
    second_audit, audit_diff = run_stretch_follow_up(tmp_path, 70, None)
    previous_audit = msgspec.json.decode(
        encode_json(build_json_document(second_audit) | {"since": audit_diff}), type=PreviousAudit
    )
    third_audit = Audit.open(
        create_home23_source(
            tmp_path,
            [build_job_entry("a", 4200)],
            {
                "a": build_constant_runs(350, 9)
                + build_constant_runs(350, 2.9, 4200, SECOND_AUDIT_TIME)
            },
        )
    )
    assert [
        (follow_up.applied, follow_up.worked)
        for follow_up in compute_audit_diff(previous_audit, third_audit.agenda).advice
    ] == [("applied", True)]


def test_unneeded_fallback_is_not_reported_as_ignored(tmp_path):
    runs = {"a": build_constant_runs(10, 30, end=END_TIME - 9 * DAY) + build_constant_runs(350, 9)}
    _, audit_diff = run_two_audits(
        tmp_path,
        [build_job_entry("a")],
        runs,
        [build_job_entry("a")],
        {"a": build_constant_runs(10, 3, end=SECOND_AUDIT_TIME)},
    )
    assert [(follow_up.kind, follow_up.applied) for follow_up in audit_diff.advice] == [
        ("stretch", "not needed"),
        ("repair", "recovered"),
    ]
    assert (
        "Of its 2 advised changes, 0 can be seen in the jobs' definitions. "
        "1 turned out not to be needed. Recovered without that change: a."
        in describe_audit_diff(audit_diff, DATE_FORMATTER)
    )


def test_printed_stretch_matches_recorded_stretch_with_disabling(tmp_path):
    source = create_home23_source(
        tmp_path,
        [build_job_entry("bad"), build_job_entry("ok")],
        {
            "bad": build_constant_runs(200, 9, **FAILED_RUN_FIELDS),
            "ok": build_constant_runs(300, 9),
        },
    )
    commands = [
        line
        for action in run_cli("plan", source, "--json").json["actions"]
        for line in action["commands"]
    ]
    (change,) = run_cli("tune", source, "--record", "--json").json["tuning"]["exec"]["changes"]
    # The remaining error is 45 s/hr, so 300 s/hr becomes 277.5: a run every 64.9 minutes.
    assert (change["command"], change["new"]["everyMs"]) == (commands[1], 65 * 60_000)
    apply_home23_commands(source, commands)
    assert Audit.open(source).cycle.changes == []


def test_days_below_margin_count_without_recorded_cycles(tmp_path):
    run_cli(
        "tune",
        create_home23_source(tmp_path, [build_job_entry("a")], {"a": build_constant_runs(350, 9)}),
        "--record",
    )
    create_home23_source(
        tmp_path,
        [build_job_entry("a", 4200)],
        {"a": build_constant_runs(350, 9) + build_constant_runs(50, 9, 4200, END_TIME + 9 * DAY)},
    )
    (action,) = (action for action in Audit.open(tmp_path).agenda.actions if action.undo_commands)
    assert (action.kind, action.occupancies_after["exec"]) == ("give-back", pytest.approx(50))


def test_lowered_timeout_is_reported_as_reversed_with_job_label(tmp_path):
    previous_jobs, current_jobs = (
        [build_job_entry("a", name="Mail", payload={"timeoutSeconds": timeout})]
        for timeout in (60, 58)
    )
    _, audit_diff = run_two_audits(
        tmp_path, previous_jobs, {"a": build_constant_runs(55, 9)}, current_jobs, {}
    )
    assert (
        audit_diff.advice[0].applied,
        "against the advice: Mail (a)" in describe_audit_diff(audit_diff, DATE_FORMATTER),
    ) == (
        "reversed",
        True,
    )


def test_raised_timeout_is_not_credited_for_unrelated_failure(tmp_path):
    previous_jobs, current_jobs = (
        [build_job_entry("a", payload={"timeoutSeconds": timeout})] for timeout in (60, 120)
    )
    _, audit_diff = run_two_audits(
        tmp_path,
        previous_jobs,
        {"a": build_constant_runs(5, 9, **FAILED_RUN_FIELDS)},
        current_jobs,
        {"a": build_constant_runs(5, 3, end=SECOND_AUDIT_TIME)},
    )
    assert [follow_up.applied for follow_up in audit_diff.advice] == ["recovered"]


def test_auto_disabled_job_is_not_counted_as_applied(tmp_path):
    auto_disabled_jobs = [build_job_entry("a", enabled=False, agency={"retireReason": "errors"})]
    _, audit_diff = run_two_audits(
        tmp_path,
        [build_job_entry("a")],
        {"a": build_constant_runs(5, 9, **FAILED_RUN_FIELDS)},
        auto_disabled_jobs,
        {},
    )
    assert [follow_up.applied for follow_up in audit_diff.advice] == ["not applied"]


@pytest.mark.parametrize(
    ("write_source", "name"),
    [(create_openclaw_source, "a"), (create_home23_source, "b")],
    ids=["scheduler", "jobs"],
)
def test_previous_report_from_other_source_is_rejected(tmp_path, write_source, name):
    first_audit = Audit.open(
        create_home23_source(
            tmp_path / "first", [build_job_entry("a")], {"a": build_constant_runs(5)}
        )
    )
    (tmp_path / "audit.json").write_bytes(encode_json(build_json_document(first_audit)))
    other_source = write_source(
        tmp_path / "other",
        [build_job_entry(name, kind="agentTurn")],
        {name: build_constant_runs(5)},
    )
    result = run_cli("audit", other_source, "--previous", tmp_path / "audit.json")
    assert (result.exit_code, "the report of another source" in result.stderr) == (2, True)


@pytest.mark.parametrize(("later_run_seconds", "expected_job_ids"), [(30, ["a"]), (10, [])])
def test_slowdown_older_than_lookback_is_not_reported_as_fixed(
    tmp_path, later_run_seconds, expected_job_ids
):
    runs = {
        "a": build_constant_runs(10, 39.9, end=END_TIME - 20 * DAY) + build_constant_runs(30, 19.9)
    }
    later_runs = {"a": build_constant_runs(later_run_seconds, 94.9, end=END_TIME + 95 * DAY)}
    _, audit_diff = run_two_audits(
        tmp_path, [build_job_entry("a")], runs, [build_job_entry("a")], later_runs
    )
    assert [(transition.was, transition.now) for transition in audit_diff.drift] == [
        ("slower", "steady")
    ]
    assert [transition.job_id for transition in audit_diff.still_slower] == expected_job_ids
    assert ("Still slow" in describe_audit_diff(audit_diff, DATE_FORMATTER)) == bool(
        expected_job_ids
    )


def test_accepted_slowdown_is_not_reported_as_still_slower(tmp_path):
    runs = {
        "a": build_constant_runs(10, 39.9, end=END_TIME - 20 * DAY) + build_constant_runs(30, 19.9)
    }
    audit, _ = run_two_audits(
        tmp_path,
        [build_job_entry("a")],
        runs,
        [build_job_entry("a")],
        {"a": build_constant_runs(30, 2.9, end=SECOND_AUDIT_TIME)},
    )
    accepting_audit = audit.with_policy(events=[{"date": "2026-07-14", "accept": ["a"]}])
    audit_diff = compute_audit_diff(audit.previous_audit, accepting_audit.agenda)
    assert [(transition.was, transition.now) for transition in audit_diff.drift] == [
        ("slower", "steady")
    ]
    assert audit_diff.still_slower == []


def test_zone_transition_appears_in_report_header(tmp_path):
    audit, audit_diff = run_stretch_follow_up(tmp_path, 120, 350)
    assert "(red to green)" in render_report_header(audit, audit_diff)
    unchanged_header = render_report_header(*run_stretch_follow_up(tmp_path, 60, 350))
    assert "Since the audit of August 2: exec from 350 to 350 s/hr." in unchanged_header

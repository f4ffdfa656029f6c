import os
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cronloop import Audit, Policy
from cronloop.analysis.retirement import mentions
from cronloop.analysis.retirement.consumers import ConsumerSearchResult
from cronloop.analysis.retirement.decisions import (
    decide_retirements,
    find_disabled_expired_one_shots,
)
from cronloop.control.retirement_matrix import RetirementOutcome, classify_retirement
from cronloop.model import IntervalSchedule
from cronloop.storage.retirement_log import LoggedDecision
from tests.helpers.audits import build_test_audit, get_finding_kinds
from tests.helpers.cli import run_cli
from tests.helpers.files import write_file, write_json_lines
from tests.helpers.jobs import build_hourly_job
from tests.helpers.sources import (
    build_constant_runs,
    build_job_entry,
    create_home23_source,
    create_openclaw_source,
)
from tests.helpers.times import DAY, END_TIME, generate_start_times


def write_retirement_source(root, *other_jobs, seconds=1, idle_days=60, **fields):
    """Write a Home23 installation with a workspace, an enabled job and the disabled old-ping."""
    write_file(root / "workspace" / "notes.md", "old-ping-v2 and bold-ping are other jobs.")
    disabled_job = build_job_entry(
        "old-ping",
        enabled=False,
        **{"payload": {"command": "ping host > out/latency.txt"}} | fields,
    )
    runs = {
        "live": build_constant_runs(5),
        "old-ping": build_constant_runs(seconds, end=END_TIME - idle_days * DAY),
    }
    return create_home23_source(root, [build_job_entry("live"), disabled_job, *other_jobs], runs)


def get_old_ping_decision(root, **config):
    return next(
        decision
        for decision in Audit.open(root).with_policy(**config).retirement
        if decision.job.id == "old-ping"
    )


@pytest.mark.parametrize(
    ("seconds", "consumed", "outcome"),
    [
        (2.54, [], "retire"),
        (2.54, ["old-ping"], "keep-disabled"),
        (2.56, [], "keep-disabled-investigate"),
        (2.56, ["old-ping"], "revive-candidate"),
    ],
)
def test_outcome_follows_retirement_matrix(tmp_path, seconds, consumed, outcome):
    assert (
        get_old_ping_decision(
            write_retirement_source(tmp_path, seconds=seconds), consumed=consumed
        ).outcome
        == outcome
    )


@pytest.mark.parametrize(
    ("path", "text", "evidence"),
    [
        ("procedures/net.md", "First,\nread OLD-PING.", ("workspace/procedures/net.md:2",)),
        ("scripts/plot.py", "open('out/latency.txt')", ("workspace/scripts/plot.py:1",)),
        ("说明.md", "先看old-ping的结果", ("workspace/说明.md:1",)),
        ("memory/2026-05-01.md", "old-ping", ()),
        ("node_modules/x/index.js", "old-ping", ()),
        ("cron/retirement-log.md", "old-ping", ()),
        ("photo.bin", "\0 old-ping", ()),
    ],
)
def test_consumer_evidence_depends_on_file_path(tmp_path, path, text, evidence):
    write_file(write_retirement_source(tmp_path) / "workspace" / path, text)
    assert get_old_ping_decision(tmp_path).evidence == evidence


@pytest.mark.parametrize("padding", range(52, 68))
def test_mention_across_chunk_boundary_is_found(tmp_path, monkeypatch, padding):
    monkeypatch.setattr(mentions, "_CHUNK_CHARACTERS", 64)
    write_file(
        write_retirement_source(tmp_path) / "workspace" / "long.md",
        "\n" * padding + "old-ping" + " " * 200,
    )
    assert get_old_ping_decision(tmp_path).evidence == (f"workspace/long.md:{padding + 1}",)


@pytest.mark.parametrize(
    ("statuses", "consumed"), [(["closed", "watch"], True), (["active", "closed"], False)]
)
def test_last_pursuit_status_determines_consumption(tmp_path, statuses, consumed):
    lines = [{"pursuit": {"id": "p", "status": status}} for status in statuses]
    write_json_lines(
        write_retirement_source(tmp_path, agency={"pursuitId": "p"})
        / "brain"
        / "agency"
        / "pursuits.jsonl",
        lines,
    )
    assert get_old_ping_decision(tmp_path).consumed is consumed


@pytest.mark.parametrize("enabled", [True, False])
def test_only_enabled_job_is_consumer(tmp_path, enabled):
    consumer_job = build_job_entry(
        "reader", enabled=enabled, payload={"command": "cat latency.txt"}
    )
    assert (
        get_old_ping_decision(write_retirement_source(tmp_path, consumer_job)).consumed is enabled
    )


def test_job_with_unknown_consumption_is_not_retired(tmp_path):
    (write_retirement_source(tmp_path) / "workspace" / "notes.md").unlink()
    decision = get_old_ping_decision(tmp_path)
    assert (decision.outcome, decision.consumed) == ("keep-disabled-investigate", None)


def test_contribution_uses_ok_runs_after_fast_failures(tmp_path):
    runs = build_constant_runs(50, end=END_TIME - 80 * DAY) + build_constant_runs(
        0.1, days=10, end=END_TIME - 60 * DAY, status="error", error="no"
    )
    create_home23_source(
        write_retirement_source(tmp_path),
        [build_job_entry("live"), build_job_entry("old-ping", enabled=False)],
        {"old-ping": runs},
    )
    assert get_old_ping_decision(tmp_path).contribution == 50


def test_retirement_is_deferred_after_recent_run(tmp_path):
    source = write_retirement_source(tmp_path, idle_days=29, delivery={"mode": "full"})
    row = Audit.open(source).tables.retirement.iloc[0]
    assert (row.outcome, row.deferred, "deliver to a person" in row.rationale) == (
        "retire",
        True,
        True,
    )


def test_only_expired_one_shot_job_is_clutter(tmp_path):
    one_shot_jobs = [
        build_job_entry(due_time, enabled=False) | {"schedule": {"kind": "at", "at": due_time}}
        for due_time in ("2026-07-01T09:00Z", "2026-09-01T09:00Z")
    ]
    audit = Audit.open(write_retirement_source(tmp_path, *one_shot_jobs))
    assert (
        [clutter_job.id for clutter_job in find_disabled_expired_one_shots(audit.mesh)],
        len(audit.retirement),
    ) == (
        ["2026-07-01T09:00Z"],
        1,
    )


@given(
    st.lists(
        st.tuples(st.sampled_from([None, 0.5, 1, 50]), st.booleans(), st.integers(1, 200)),
        max_size=14,
    ),
    st.booleans(),
    st.integers(0, 7),
)
def test_retirement_excludes_consumed_or_unknown_jobs_and_caps_at_five(
    jobs, has_warning, logged_count
):
    series = [
        (
            build_hourly_job(f"j{index}", state="disabled"),
            generate_start_times(1, end=END_TIME - idle_days * DAY) if seconds else [],
            seconds or [],
        )
        for index, (seconds, _, idle_days) in enumerate(jobs)
    ]
    audit = build_test_audit((build_hourly_job("live"), generate_start_times(1), 1), *series)
    consumers = ConsumerSearchResult(
        {
            f"j{index}": ("somewhere",)
            for index, (_, is_consumed, _) in enumerate(jobs)
            if is_consumed
        },
        1,
        None,
    )
    log = [
        LoggedDecision(f"earlier-{index}", audit.context.day, RetirementOutcome.RETIRE, False)
        for index in range(logged_count)
    ]
    result = decide_retirements(
        audit.mesh,
        audit.loads,
        replace(consumers, search_warning="why" if has_warning else None),
        log,
        Policy(),
    )
    retired_idle_days = sorted(
        jobs[int(decision.job.id[1:])][2]
        for decision in result
        if decision.outcome == "retire" and not decision.is_deferred
    )
    eligible_idle_days = sorted(
        idle_days
        for seconds, is_consumed, idle_days in jobs
        if seconds in (0.5, 1) and not is_consumed and not has_warning and idle_days > 30
    )
    assert retired_idle_days == sorted(eligible_idle_days[::-1][: max(5 - logged_count, 0)])


def test_job_at_noise_floor_is_not_below_floor():
    assert [classify_retirement(2.5, 2.5, consumed) for consumed in (False, True)] == [
        RetirementOutcome.INVESTIGATE,
        RetirementOutcome.REVIVE,
    ]


@pytest.mark.parametrize(
    ("interval_days", "last_run_days_ago", "disabled_days", "is_retired"),
    [
        (1, 200, 29, False),
        (1, 200, 31, True),
        (91, 80, 1, False),
        (30, 100, 59, False),
        (30, 100, 61, True),
    ],
)
def test_job_retires_after_30_disabled_days_and_two_missed_runs(
    interval_days, last_run_days_ago, disabled_days, is_retired
):
    disabled_job = build_hourly_job(
        "off",
        state="disabled",
        schedule=IntervalSchedule(interval_days * DAY),
        edited_at=END_TIME - disabled_days * DAY,
    )
    audit = build_test_audit(
        (build_hourly_job(), generate_start_times(1), 1),
        (
            disabled_job,
            generate_start_times(
                5 * interval_days, interval_days * DAY, END_TIME - last_run_days_ago * DAY
            ),
            1,
        ),
    )
    assert audit.with_policy(unconsumed=["off"]).retirement[0].is_retiring_now is is_retired


def test_file_written_by_script_is_job_output(tmp_path):
    consumer_job = build_job_entry("reader", payload={"command": "wc -l data/hosts.csv"})
    root = write_retirement_source(
        tmp_path, consumer_job, payload={"command": "bash workspace/bin/scan.sh"}
    )
    write_file(root / "workspace" / "bin" / "scan.sh", "cat data/hosts.csv\n")
    assert get_old_ping_decision(root).consumed is False
    write_file(root / "workspace" / "bin" / "scan.sh", "scan --all | tee data/hosts.csv\n")
    assert get_old_ping_decision(root).consumed is True


def test_auto_disabled_job_is_investigated_not_retired(tmp_path):
    disabled_job = build_job_entry(
        "off",
        kind="command",
        enabled=False,
        state={"autoDisabled": {"reason": "consecutive-failures"}},
    )
    write_file(tmp_path / "workspace" / "notes.md", "nothing")
    runs = {"on": build_constant_runs(1), "off": build_constant_runs(1, end=END_TIME - 90 * DAY)}
    audit = Audit.open(
        create_openclaw_source(
            tmp_path, [build_job_entry("on", kind="command"), disabled_job], runs
        )
    )
    assert (audit.retirement[0].outcome, get_finding_kinds(audit, "off")) == (
        RetirementOutcome.INVESTIGATE,
        {"auto-disabled"},
    )


@pytest.mark.parametrize(
    "name", ["retirement-log.md.draft", ".retirement-log.md.swp", "old notes.md"]
)
def test_retirement_log_copy_is_not_consumer(tmp_path, name):
    source = write_retirement_source(tmp_path)
    run_cli("retire", source, "--record")
    write_file(
        source / "workspace" / name, (source / "workspace/cron/retirement-log.md").read_text()
    )
    assert get_old_ping_decision(source).outcome == "retire"


@pytest.mark.parametrize("directory", ["brain", "workspace/private"])
def test_unreadable_directory_makes_consumption_unknown(tmp_path, monkeypatch, directory):
    """Simulate a non-root user, for whom pathlib reports inaccessible files as missing."""
    source, original_stat = write_retirement_source(tmp_path), Path.stat
    write_file(source / "workspace/private/notes.md", "")

    def stat_with_permission_error(path, **options):
        if source / directory in path.parents:
            raise PermissionError(13, "Permission denied", str(path))
        return original_stat(path, **options)

    monkeypatch.setattr(Path, "stat", stat_with_permission_error)
    monkeypatch.setattr(Path, "is_file", os.path.isfile)
    assert (get_old_ping_decision(source).consumed, get_old_ping_decision(source).outcome) == (
        None,
        "keep-disabled-investigate",
    )

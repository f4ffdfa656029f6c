"""Tests of behaviour that is specific to the newest OpenClaw and Home23 releases."""

import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from cronloop import Audit, InputError
from cronloop.loaders import sqlite as sqlite_loader
from tests.helpers.audits import get_finding_kinds, open_test_audit
from tests.helpers.cli import run_cli
from tests.helpers.files import write_file
from tests.helpers.sources import (
    build_constant_runs,
    build_job_entry,
    create_hermes_source,
    create_home23_source,
    create_openclaw_database,
    create_openclaw_source,
)
from tests.helpers.times import DAY, END_TIME, HOUR, format_iso_time, generate_start_times

HEARTBEAT_JOB = build_job_entry("beat", 1800, "heartbeat", declarationKey="heartbeat:main")


def build_skip_fields(skip_reason):
    return {"status": "skipped", "error": f"heartbeat skipped: {skip_reason}"}


def test_consumer_search_includes_workspaces_in_agent_entries(tmp_path):
    runs = {
        "live": build_constant_runs(5),
        "tides": build_constant_runs(1, end=END_TIME - 60 * DAY),
    }
    source = create_openclaw_source(
        tmp_path / "claw",
        [
            build_job_entry("live", kind="command"),
            build_job_entry("tides", kind="command", enabled=False),
        ],
        runs,
    )
    write_file(tmp_path / "ops/AGENTS.md", "Read what tides wrote.")
    write_file(
        source / "openclaw.json",
        {"agents": {"entries": {"ops": {"workspace": str(tmp_path / "ops")}}}},
    )
    assert open_test_audit(source).retirement[0].consumed is True


@pytest.mark.parametrize(
    ("active_hour_count", "skip_reason"), [(8, "quiet-hours"), (0, "empty-heartbeat-file")]
)
def test_intentional_skip_adds_no_load_or_finding(tmp_path, active_hour_count, skip_reason):
    runs = [
        (start_time, 90, {})
        if start_time % DAY < active_hour_count * HOUR
        else (start_time, 0, build_skip_fields(skip_reason))
        for start_time in generate_start_times(7, 1800)
    ]
    run_cli("collect", create_openclaw_source(tmp_path, [HEARTBEAT_JOB], {"beat": runs}))
    audit = open_test_audit(tmp_path)
    assert (audit.status["mesh"].occupancy, get_finding_kinds(audit)) == (
        pytest.approx(180 * active_hour_count / 24),
        set(),
    )


def test_turn_shared_by_heartbeat_tasks_is_counted_once(tmp_path):
    fields = {"kind": "systemEvent", "wakeMode": "next-heartbeat"}
    jobs = [
        build_job_entry(name, declarationKey=f"heartbeat-task:{name}", **fields) for name in "ab"
    ]
    audit = open_test_audit(
        create_openclaw_source(tmp_path, jobs, dict.fromkeys("ab", build_constant_runs(90, 8)))
    )
    assert (audit.status["mesh"].occupancy, set(audit.mesh.runs.seconds)) == (90, {90})


def test_dreaming_job_is_never_rescheduled(tmp_path):
    dreaming_job = build_job_entry(
        "dream", 600, "agentTurn", declarationKey="memory-core:memory-dreaming-promotion"
    )
    assert (
        open_test_audit(
            create_openclaw_source(
                tmp_path, [dreaming_job], {"dream": build_constant_runs(100, 8, 600)}
            )
        ).cycle.changes
        == []
    )


def test_total_cache_loss_is_reported_as_drift_cause(tmp_path):
    uncached_usage = {"input_tokens": 49_500, "output_tokens": 500, "total_tokens": 50_000}
    cached_usage = uncached_usage | {"input_tokens": 2000, "cache_read_tokens": 47_500}
    runs = build_constant_runs(
        20, 20, end=END_TIME - 6 * DAY, usage=cached_usage
    ) + build_constant_runs(45, 6, usage=uncached_usage)
    (drift,) = open_test_audit(
        create_openclaw_source(tmp_path, [build_job_entry("a", kind="agentTurn")], {"a": runs})
    ).drift
    assert [cause.kind for cause in drift.causes] == ["cache lost"]


@pytest.mark.parametrize("command", ["plan", "tune"])
@pytest.mark.parametrize(("seconds", "expected_count"), [(95, 1), (5, 0)])
def test_edit_warns_once_about_revoked_grants(tmp_path, command, seconds, expected_count):
    jobs = [build_job_entry("a", 600, "agentTurn"), build_job_entry("b", 600, "command")]
    source = create_openclaw_source(
        tmp_path, jobs, dict.fromkeys("ab", build_constant_runs(seconds, 8, 600))
    )
    assert run_cli(command, source).stdout.count("Always allow") == expected_count


def test_outdated_sqlite_error_names_required_version(tmp_path, monkeypatch):
    def raise_schema_error(*_):
        raise sqlite3.DatabaseError(
            'malformed database schema (cron_jobs) - near "STRICT": syntax error'
        )

    create_openclaw_database(tmp_path, [], {}).close()
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    monkeypatch.setattr(sqlite_loader, "_execute_in_transaction", raise_schema_error)
    with pytest.raises(InputError, match=r"need SQLite 3\.37"):
        Audit.open(tmp_path)


def test_moved_instance_is_read_instead_of_stale_copy(tmp_path):
    instance = create_home23_source(
        tmp_path / "instances/jerry", [build_job_entry("old")], {"old": build_constant_runs(1)}
    )
    moved_instance = create_home23_source(
        tmp_path / "disk", [build_job_entry("new")], {"new": build_constant_runs(7)}
    )
    write_file(instance / "config.yaml", f"system:\n  instanceRoot: {moved_instance}\n")
    for source in (instance, instance / "conversations"):
        assert Audit.open(source).tables.jobs.occupancy.to_dict() == {"new": 7}
    write_file(instance / "config.yaml", "system:\n  instanceRoot: /not/mounted\n")
    with pytest.raises(InputError, match="not here"):
        Audit.open(instance)


def test_home23_job_without_enabled_field_is_disabled(tmp_path):
    entry = {key: value for key, value in build_job_entry("a").items() if key != "enabled"}
    assert (
        Audit.open(create_home23_source(tmp_path, [entry], {"a": build_constant_runs(5)}))
        .status["exec"]
        .occupancy
        == 0
    )


def test_inactivity_timeout_does_not_recommend_longer_timeout(tmp_path):
    runs = build_constant_runs(60, 9, end=END_TIME - DAY) + build_constant_runs(
        930, 1, status="error", error="turn ended: inactivity timeout"
    )
    (finding,) = open_test_audit(
        create_home23_source(tmp_path, [build_job_entry("a", kind="agentTurn")], {"a": runs})
    ).health.broken_findings
    assert ("raise its timeout" in finding.text, "what it waits for" in finding.text) == (
        False,
        True,
    )


INTENTIONAL_SKIP_FIELDS = {"status": "skipped", "summary": "nothing on the list"}
OFFICE_HOURS = {"start": "09:00", "end": "17:00", "timezone": "UTC"}


@pytest.mark.parametrize(
    ("skip_fields", "expected_kinds"),
    [(INTENTIONAL_SKIP_FIELDS, set()), (build_skip_fields("x"), {"always-skipped"})],
)
def test_skip_with_summary_and_no_error_is_intentional(tmp_path, skip_fields, expected_kinds):
    runs = {"a": build_constant_runs(0.01, 7, 1800, **skip_fields)}
    assert (
        get_finding_kinds(
            open_test_audit(
                create_openclaw_source(tmp_path, [build_job_entry("a", 1800, "agentTurn")], runs)
            )
        )
        == expected_kinds
    )


@pytest.mark.parametrize("days", [7, 0.1, 0.7])
@pytest.mark.parametrize("schedule", [{"interval": 1800}, {"cron": "*/30 * * * *"}])
@pytest.mark.parametrize(
    ("active_hours", "start_hour", "active_hour_count"),
    [
        (OFFICE_HOURS, 9, 8),
        ({"start": "20:00", "end": "02:00", "timezone": "Asia/Tokyo"}, 11, 6),
        ({"start": "08:00", "end": "24:00"}, 8, 16),
    ],
)
def test_active_hours_limit_load_regardless_of_log_length(
    tmp_path, days, schedule, active_hours, start_hour, active_hour_count
):
    runs = [
        (start_time, 90, {})
        if start_hour <= start_time % DAY / HOUR < start_hour + active_hour_count
        else (start_time, 0.01, INTENTIONAL_SKIP_FIELDS)
        for start_time in generate_start_times(days, 1800)
    ]
    restricted_job = build_job_entry("desk", kind="agentTurn", activeHours=active_hours, **schedule)
    audit = open_test_audit(create_openclaw_source(tmp_path, [restricted_job], {"desk": runs}))
    assert (audit.status["mesh"].occupancy, audit.health.broken_findings) == (
        pytest.approx(7.5 * active_hour_count),
        [],
    )


def test_staggering_keeps_job_within_active_hours(tmp_path):
    active_hours = {"start": "12:00", "end": "12:05", "timezone": "UTC"}
    move_counts = []
    for fields in ({}, {"activeHours": active_hours}):
        jobs = [build_job_entry(name, kind="command", cron="0 12 * * *", **fields) for name in "ab"]
        audit = open_test_audit(
            create_openclaw_source(
                tmp_path, jobs, dict.fromkeys("ab", build_constant_runs(500, 9, DAY))
            )
        )
        move_counts.append(len(audit.tables.moves))
    assert move_counts == [1, 0]


@pytest.mark.parametrize(
    ("field", "is_duplicate"),
    [("monitor_url", False), ("monitor_script", False), ("a_new_one", False), ("created_at", True)],
)
def test_hermes_jobs_differing_in_any_setting_are_not_duplicates(tmp_path, field, is_duplicate):
    shared_fields = {
        "name": "watch",
        "prompt": "Say what changed",
        "schedule": {"kind": "interval", "minutes": 60},
    }
    source = create_hermes_source(
        tmp_path, [shared_fields | {"id": name, field: name} for name in "ab"], []
    )
    assert ("duplicate" in get_finding_kinds(Audit.open(source))) == is_duplicate


def test_openclaw_on_postgresql_is_rejected_with_explanation(tmp_path):
    (tmp_path / "state").mkdir()
    with closing(sqlite3.connect(tmp_path / "state/openclaw.sqlite")) as connection:
        connection.execute("CREATE TABLE openclaw_engine_anchor (store_id, engine)")
    with pytest.raises(InputError, match="state in PostgreSQL"):
        Audit.open(tmp_path)


@pytest.mark.parametrize("file_format", ["csv", "json"])
def test_prefect_flow_runs_are_read_from_csv_and_json(tmp_path, file_format):
    run_specs = [
        (flow, start_time, seconds, True)
        for flow, seconds in (("f1", 60), ("f2", 30))
        for start_time in generate_start_times(8)
    ]
    run_specs += [("f1", END_TIME - 1800 - 2900 * index, 60, False) for index in range(50)]
    runs = [
        {
            "id": f"id-{index}",
            "name": f"shy-otter-{index}",
            "flow_id": flow,
            "state_type": "COMPLETED",
            "state_name": "Cached" if index % 9 else "Completed",
            "start_time": format_iso_time(start_time),
            "end_time": format_iso_time(start_time + seconds),
            "auto_scheduled": is_scheduled,
        }
        for index, (flow, start_time, seconds, is_scheduled) in enumerate(run_specs)
    ]
    nested_runs = [run | {"state": {"type": "COMPLETED"}, "tags": []} for run in runs]
    content = pd.DataFrame(runs).to_csv(index=False) if file_format == "csv" else nested_runs
    audit = Audit.open(write_file(tmp_path / f"flow_runs.{file_format}", content))
    assert audit.tables.jobs.occupancy.to_dict() == pytest.approx({"f1": 60, "f2": 30})


def test_failed_kubernetes_job_without_completion_time_is_read(tmp_path):
    rows = [
        f"a,{format_iso_time(start_time)},{format_iso_time(start_time + 45)},Complete\n"
        for start_time in generate_start_times(1)
    ]
    text = "".join(
        [
            "name,startTime,completionTime,status\n",
            *rows,
            f"a,{format_iso_time(END_TIME + 9)},<none>,Failed\n",
        ]
    )
    runs = Audit.open(write_file(tmp_path / "jobs.csv", text)).mesh.runs
    assert (runs.seconds.sum(), runs.status.iloc[-1]) == (24 * 45, "error")

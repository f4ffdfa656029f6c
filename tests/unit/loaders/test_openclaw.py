import contextlib
import sqlite3

import pytest

from cronloop import Audit, InputError
from cronloop.model import CronSchedule, IntervalSchedule
from tests.helpers.audits import get_finding_kinds
from tests.helpers.files import write_file, write_json_lines
from tests.helpers.sources import (
    build_constant_runs,
    build_job_entry,
    create_openclaw_database,
    create_openclaw_source,
)
from tests.helpers.times import DAY, END_TIME, HOUR

AGENT_TURN_JOB = build_job_entry("digest", kind="agentTurn")


def test_overrunning_job_is_capped_and_reported(tmp_path):
    jobs = [build_job_entry("busy", kind="command", cron="*/20 * * * * *")]
    audit = Audit.open(
        create_openclaw_source(
            tmp_path, jobs, {"busy": build_constant_runs(50, days=1, interval=60)}
        )
    )
    assert audit.status["exec"].measured == pytest.approx(3000, rel=1e-3)
    assert audit.status["exec"].occupancy == 3600
    assert "overrun" in get_finding_kinds(audit)


def test_heartbeat_event_has_unknown_occupancy(tmp_path):
    events = [
        build_job_entry(name, kind="systemEvent", wakeMode="next-heartbeat", enabled=name == "on")
        for name in ("on", "off")
    ]
    write_file(tmp_path / "workspace" / "notes.md", "nothing")
    runs = {
        "on": build_constant_runs(0.001),
        "off": build_constant_runs(0.001, end=END_TIME - 60 * DAY),
    }
    audit = Audit.open(create_openclaw_source(tmp_path, events, runs))
    assert [load.occupancy for load in audit.loads] == [None, None]
    assert "cost-not-measured" in get_finding_kinds(audit)
    assert (audit.retirement[0].outcome, audit.retirement[0].contribution) == (
        "keep-disabled-investigate",
        None,
    )


def test_duplicate_jobs_each_count_toward_occupancy(tmp_path):
    jobs = [
        build_job_entry(job_id, kind="agentTurn", name="Digest", payload={"message": "hi"})
        for job_id in "abc"
    ]
    audit = Audit.open(
        create_openclaw_source(
            tmp_path, jobs, {job_id: build_constant_runs(40) for job_id in "abc"}
        )
    )
    assert audit.status["agentTurn"].occupancy == 120
    assert [finding.job_id for finding in audit.findings if finding.kind == "duplicate"] == [
        "b",
        "c",
    ]


def test_job_id_alias_is_read_and_orphan_log_is_reported(tmp_path):
    entry = {"jobId": "digest"} | {
        key: value for key, value in AGENT_TURN_JOB.items() if key != "id"
    }
    write_json_lines(
        tmp_path / "cron" / "runs" / "undefined.jsonl",
        [{"ts": END_TIME * 1000, "action": "finished"}],
    )
    mesh = Audit.open(create_openclaw_source(tmp_path, [entry], {})).mesh
    assert list(mesh.jobs_by_id) == ["digest"]
    assert "undefined.jsonl" in " ".join(mesh.notes)


def test_invalid_cron_expression_has_zero_occupancy(tmp_path):
    audit = Audit.open(
        create_openclaw_source(
            tmp_path, [build_job_entry("market", kind="agentTurn", cron="0 9:30-15:00 * * 1-5")], {}
        )
    )
    assert (audit.status["agentTurn"].occupancy, audit.status["agentTurn"].zone) == (0, "green")
    assert "invalid-schedule" in get_finding_kinds(audit)


def test_isolated_turn_delivers_by_default(tmp_path):
    settings = [{}, {"delivery": {"mode": "none"}}, {"payload": {"deliver": False}}]
    jobs = [
        build_job_entry(f"j{index}", kind="agentTurn", sessionTarget="isolated", **fields)
        for index, fields in enumerate(settings)
    ]
    assert [
        loaded_job.delivers_output
        for loaded_job in Audit.open(create_openclaw_source(tmp_path, jobs, {})).mesh.current_jobs
    ] == [
        True,
        False,
        False,
    ]


def test_skipped_and_interrupted_records_do_not_affect_run_time(tmp_path):
    runs = build_constant_runs(60) + build_constant_runs(0, end=END_TIME - 60, status="skipped")
    runs += [
        (
            END_TIME - 120,
            90_000,
            {"status": "error", "error": "cron: job interrupted by gateway restart"},
        )
    ]
    assert (
        Audit.open(create_openclaw_source(tmp_path, [AGENT_TURN_JOB], {"digest": runs}))
        .loads[0]
        .run_time
        == 60
    )


def test_json5_jobs_file_is_read_and_state_file_gives_estimate(tmp_path):
    write_file(
        tmp_path / "cron" / "jobs.json",
        """{jobs: [ // by hand
        {id: 'a', schedule: {kind: 'every', everyMs: 1800000},
        payload: {kind: 'agentTurn'}, state: {},},]}""",
    )
    state = {"lastRunAtMs": END_TIME * 1000, "lastDurationMs": 45_000}
    write_file(tmp_path / "cron" / "jobs-state.json", {"jobs": {"a": {"state": state}}})
    (load,) = Audit.open(tmp_path).loads
    assert (load.occupancy, load.is_estimated) == (90, True)


@pytest.mark.parametrize("generation", [3, 4])
def test_open_database_is_read_with_wal_and_not_modified(tmp_path, generation):
    with contextlib.closing(
        create_openclaw_database(
            tmp_path, [AGENT_TURN_JOB], {"digest": build_constant_runs(70)}, generation
        )
    ):
        database_paths = [
            tmp_path / "state" / name for name in ("openclaw.sqlite", "openclaw.sqlite-wal")
        ]
        original_contents = [path.read_bytes() for path in database_paths]
        audit = Audit.open(tmp_path)
        assert [path.read_bytes() for path in database_paths] == original_contents
    assert (audit.status["agentTurn"].occupancy, list(audit.mesh.runs.status)) == (70, ["ok"] * 48)


def test_closed_database_gains_no_files_and_only_cron_tables_are_read(tmp_path, monkeypatch):
    create_openclaw_database(
        tmp_path, [AGENT_TURN_JOB], {"digest": build_constant_runs(70)}
    ).close()
    accessed_tables, connect = set(), sqlite3.connect

    def connect_with_read_tracking(*args, **kwargs):
        database = connect(*args, **kwargs)
        database.set_authorizer(
            lambda action, table, *_: (
                accessed_tables.add(table) or 0 if action == sqlite3.SQLITE_READ else 0
            )
        )
        return database

    monkeypatch.setattr(sqlite3, "connect", connect_with_read_tracking)
    Audit.open(tmp_path)
    assert [path.name for path in (tmp_path / "state").iterdir()] == ["openclaw.sqlite"]
    assert accessed_tables - {"pragma_table_info", "sqlite_master"} == {"cron_jobs", "task_runs"}


def test_database_overrides_jobs_file_and_includes_migrated_logs(tmp_path):
    create_openclaw_source(
        tmp_path, [], {"digest": build_constant_runs(70, days=10, end=END_TIME - DAY)}, ".migrated"
    )
    write_file(tmp_path / "cron" / "jobs.json", {"jobs": [build_job_entry("stale")]})
    create_openclaw_database(
        tmp_path, [AGENT_TURN_JOB], {"digest": build_constant_runs(70, days=2)}
    ).close()
    mesh = Audit.open(tmp_path / "cron" / "jobs.json").mesh
    assert (list(mesh.jobs_by_id), len(mesh.records)) == (["digest"], 11 * 24)
    assert "jobs.json is stale" in " ".join(mesh.notes)


def test_unknown_database_schema_is_rejected(tmp_path):
    with contextlib.closing(create_openclaw_database(tmp_path, [AGENT_TURN_JOB], {})) as database:
        database.execute("ALTER TABLE cron_jobs RENAME TO automations")
    with pytest.raises(InputError, match="unknown schema"):
        Audit.open(tmp_path)


def test_commands_preserve_timezone_and_profile(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    entry = build_job_entry("a b", kind="command") | {
        "schedule": {"kind": "cron", "expr": "0 * * * *", "tz": "Asia/Tokyo", "staggerMs": 0}
    }
    mesh = Audit.open(create_openclaw_source(tmp_path / ".openclaw-work", [entry], {})).mesh
    scheduler, (loaded_job,) = mesh.scheduler, mesh.current_jobs
    edit_prefix = "openclaw --profile work cron edit 'a b'"
    assert (
        scheduler.format_reschedule_command(loaded_job, CronSchedule("0 */2 * * *", 2 * HOUR))
        == f"{edit_prefix} --cron '0 */2 * * *' --tz Asia/Tokyo --exact"
    )
    assert (
        scheduler.format_reschedule_command(loaded_job, IntervalSchedule(95))
        == f"{edit_prefix} --every 95s"
    )
    assert (
        scheduler.format_job_command("remove", loaded_job)
        == "openclaw --profile work cron rm 'a b'"
    )


def test_commands_specify_custom_state_directory(tmp_path):
    mesh = Audit.open(create_openclaw_source(tmp_path, [AGENT_TURN_JOB], {})).mesh
    command = mesh.scheduler.format_job_command("disable", mesh.find("digest"))
    assert command == f"OPENCLAW_STATE_DIR={tmp_path} openclaw cron disable digest"


def test_daily_interval_is_not_edited_to_preserve_time_of_day(tmp_path):
    audit = Audit.open(
        create_openclaw_source(
            tmp_path,
            [build_job_entry("daily", DAY, "command")],
            {"daily": build_constant_runs(9000, 20, DAY)},
        )
    )
    assert (audit.status["exec"].zone, audit.cycle.changes) == ("red", [])


def test_default_installation_with_no_system_job_runs_is_green(tmp_path):
    heartbeat = build_job_entry(
        "heartbeat-main", 1800, "heartbeat", declarationKey="heartbeat:main"
    )
    create_openclaw_database(tmp_path, [heartbeat], {}).close()
    assert {budget.zone for budget in Audit.open(tmp_path).status.values()} == {"green"}


def test_jobs_file_of_other_scheduler_is_rejected(tmp_path):
    with pytest.raises(InputError, match="not from a supported scheduler"):
        Audit.open(create_openclaw_source(tmp_path, [build_job_entry("a", kind="agent_turn")], {}))

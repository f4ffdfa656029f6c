import json
import sqlite3
from contextlib import closing

from cronloop import Audit
from tests.helpers.audits import get_finding_kinds
from tests.helpers.sources import create_hermes_source
from tests.helpers.times import END_TIME, format_iso_time, generate_start_times


def build_hermes_job(job_id, **fields):
    schedule = {"kind": "interval", "minutes": 9, "display": "every 9m"}
    return {"id": job_id, "name": job_id, "prompt": "private", "schedule": schedule} | fields


def build_execution_rows(job_id, seconds, start_times):
    return [
        (
            job_id,
            "completed",
            format_iso_time(start),
            format_iso_time(start),
            format_iso_time(start + seconds),
        )
        for start in start_times
    ]


def test_run_duration_is_measured_from_start_not_claim(tmp_path):
    format_timestamp = "2026-08-02T{}:00+00:00".format
    unstarted_row = ("a", "failed", format_timestamp("04:00"), None, format_timestamp("04:30"))
    queued_row = (
        "a",
        "completed",
        format_timestamp("05:00"),
        format_timestamp("05:20"),
        format_timestamp("05:21"),
    )
    running_row = ("a", "running", format_timestamp("06:00"), format_timestamp("06:00"), None)
    mesh = Audit.open(
        create_hermes_source(
            tmp_path, [build_hermes_job("a")], [unstarted_row, queued_row, running_row]
        )
    ).mesh
    assert list(mesh.runs.status) == ["error", "ok"]
    assert list(mesh.runs.seconds.dropna()) == [60]
    assert "1 run still open" in " ".join(mesh.notes)


def test_bare_array_with_bom_and_invalid_job_is_read(tmp_path):
    text = "\ufeff" + json.dumps(
        [build_hermes_job("good"), build_hermes_job("bad", schedule="every 5m")]
    )
    audit = Audit.open(
        create_hermes_source(
            tmp_path, text, build_execution_rows("good", 60, generate_start_times(1, 600))
        )
    )
    assert (
        audit.status["agentTurn"].occupancy == 360
    )  # the interval starts when the run ends: 60 s in every 600 s
    assert get_finding_kinds(audit, "bad") == {"invalid-schedule"}


def test_weekly_job_with_pruned_rows_is_reported_as_unmeasured(tmp_path):
    weekly_job = build_hermes_job(
        "weekly",
        schedule={"kind": "cron", "expr": "0 9 * * 1"},
        last_run_at=format_iso_time(END_TIME - 6 * 86_400),
        created_at="2026-01-01T00:00:00Z",
    )
    audit = Audit.open(
        create_hermes_source(
            tmp_path,
            [build_hermes_job("a"), weekly_job],
            build_execution_rows("a", 60, generate_start_times(2, 600)),
        )
    )
    assert [finding.kind for finding in audit.findings if finding.job_id == "weekly"] == [
        "unmeasured"
    ]
    assert "-m cronloop collect" in " ".join(audit.mesh.notes)


def test_runs_across_dst_transition_produce_no_findings(tmp_path):
    timestamp_templates = [
        f"2025-10-{day}T09:{{}}:00+0{2 if day < 26 else 1}:00" for day in range(20, 32)
    ]
    execution_rows = [
        ("a", "completed", day.format("00"), day.format("00"), day.format("01"))
        for day in timestamp_templates
    ]
    audit = Audit.open(
        create_hermes_source(
            tmp_path,
            [build_hermes_job("a", schedule={"kind": "cron", "expr": "0 9 * * *"})],
            execution_rows,
        )
    )
    assert list(audit.mesh.runs.start.dt.hour) == [7] * 6 + [8] * 6
    assert get_finding_kinds(audit, "a") == set()


def test_reschedule_command_uses_every_and_whole_minutes(tmp_path):
    audit = Audit.open(
        create_hermes_source(
            tmp_path,
            [build_hermes_job("a", no_agent=True)],
            build_execution_rows("a", 60, generate_start_times(1, 600)),
        )
    )
    (change,) = audit.cycle.changes
    # 360 s/hr must fall by 52.5, so run time plus interval is 702.4 s: a 10.7-minute interval.
    command = audit.mesh.scheduler.format_reschedule_command(change.load.job, change.new)
    assert command == f"HERMES_HOME={tmp_path} hermes -p default cron edit a --schedule 'every 11m'"


def test_commands_specify_profile_regardless_of_active_profile(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    default_home, work_home = tmp_path / ".hermes", tmp_path / ".hermes" / "profiles" / "work"
    for home, expected_prefix in (
        (default_home, "hermes -p default"),
        (work_home, f"HERMES_HOME={work_home} hermes"),
    ):
        mesh = Audit.open(create_hermes_source(home, [build_hermes_job("a")], [])).mesh
        assert (
            mesh.scheduler.format_job_command("disable", mesh.find("a"))
            == f"{expected_prefix} cron pause a"
        )


def test_interval_rounds_up_to_whole_ticks(tmp_path):
    frequent_job = build_hermes_job("a", schedule={"kind": "interval", "minutes": 1})
    assert (
        Audit.open(
            create_hermes_source(
                tmp_path,
                [frequent_job],
                build_execution_rows("a", 2, generate_start_times(0.5, 120)),
            )
        )
        .loads[0]
        .fires_per_hour
        == 30
    )


def test_delivery_error_after_ok_run_is_reported_as_not_delivered(tmp_path):
    undelivered_job = build_hermes_job("a", deliver="telegram", last_delivery_error="refused")
    audit = Audit.open(
        create_hermes_source(
            tmp_path, [undelivered_job], build_execution_rows("a", 5, generate_start_times(1, 600))
        )
    )
    (finding,) = (finding for finding in audit.findings if finding.job_id)
    assert (finding.kind, finding.reason) == ("not-delivered", "delivery")


def test_newer_statuses_delivery_outcome_and_job_timezone_are_read(tmp_path):
    statuses = ["completed", "completed", "cancelled", "missed"]
    rows = [
        ("a", status, *map(format_iso_time, (start, start, start + 9)))
        for status, start in zip(statuses, generate_start_times(1), strict=False)
    ]
    create_hermes_source(tmp_path, [build_hermes_job("a") | {"timezone": "Asia/Tokyo"}], rows)
    with closing(sqlite3.connect(tmp_path / "cron" / "executions.db")) as database, database:
        database.execute("ALTER TABLE executions ADD COLUMN delivery_outcome")
        database.execute("UPDATE executions SET delivery_outcome = 'failed' WHERE rowid = 2")
    mesh = Audit.open(tmp_path).mesh
    assert mesh.runs.status.tolist() == ["ok", "ok", "cancelled"]
    assert mesh.records.is_undelivered.tolist() == [False, True, False, False]
    assert (mesh.records.is_skipped[-1], mesh.find("a").timezone) == (True, "Asia/Tokyo")

"""Builders of small Home23, OpenClaw and Hermes directories."""

import contextlib
import json
import sqlite3

from tests.helpers.files import write_file, write_json_lines
from tests.helpers.times import (
    END_TIME,
    HOUR,
    format_iso_time,
    generate_start_times,
)


def build_job_entry(job_id, interval=HOUR, kind="exec", *, cron=None, payload=None, **fields):
    """Build a jobs-file entry in the format of Home23 and OpenClaw."""
    schedule = (
        {"kind": "cron", "expr": cron} if cron else {"kind": "every", "everyMs": interval * 1000}
    )
    full_payload = {"kind": kind, **(payload or {})}
    return {
        "id": job_id,
        "name": job_id,
        "enabled": True,
        "schedule": schedule,
        "payload": full_payload,
    } | fields


def build_constant_runs(seconds, days=2, interval=HOUR, end=END_TIME, **fields):
    """Build `(start, seconds, fields)` runs of equal duration, for a Home23 or OpenClaw source."""
    return [(start, seconds, fields) for start in generate_start_times(days, interval, end)]


def create_home23_source(root, jobs, runs):
    write_file(root / "conversations" / "cron-jobs.json", jobs)
    for job_id, records in runs.items():
        lines = [
            {"timestamp": format_iso_time(start), "status": "ok", "durationMs": seconds * 1000}
            | extra_fields
            for start, seconds, extra_fields in records
        ]
        write_json_lines(root / "conversations" / "cron-runs" / f"{job_id}.jsonl", lines)
    return root


def build_openclaw_record(job_id, start, seconds, fields):
    timing = {
        "ts": round((start + seconds) * 1000),
        "runAtMs": round(start * 1000),
        "durationMs": seconds * 1000,
    }
    return {"jobId": job_id, "action": "finished", "status": "ok"} | timing | fields


def create_openclaw_source(root, jobs, runs, suffix=""):
    write_file(root / "cron" / f"jobs.json{suffix}", {"version": 1, "jobs": jobs})
    for index, (job_id, records) in enumerate(runs.items()):
        write_json_lines(
            root / "cron" / "runs" / f"log-{index}.jsonl{suffix}",
            [build_openclaw_record(job_id, *run) for run in records],
        )
    return root


def create_openclaw_database(root, jobs, runs, generation=4):
    """Return an open connection to a new database. Until it closes, rows are only in the WAL."""
    (root / "state").mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(root / "state" / "openclaw.sqlite", isolation_level=None)
    database.executescript("""
        PRAGMA journal_mode = WAL;
        CREATE TABLE secret_store_entries (value);
        CREATE TABLE cron_jobs (store_key, job_id, job_json, state_json);
        CREATE TABLE task_runs (
            runtime, source_id, run_id, status, detail_json, ended_at, last_event_at, created_at
        );
        BEGIN;
    """)
    database.executemany(
        "INSERT INTO cron_jobs VALUES ('store', ?, ?, '{}')",
        [(entry["id"], json.dumps(entry)) for entry in jobs],
    )
    records = [build_openclaw_record(job_id, *run) for job_id in runs for run in runs[job_id]]
    rows = [
        (record["jobId"], json.dumps(record | {"kind": "cron-run"}), record["ts"])
        for record in records
    ]
    if generation == 3:
        database.execute("CREATE TABLE cron_run_logs (store_key, job_id, entry_json, ts)")
        database.executemany("INSERT INTO cron_run_logs VALUES ('store', ?, ?, ?)", rows)
        rows = [(job_id, None, ended_at) for job_id, _, ended_at in rows]
    database.executemany(
        "INSERT INTO task_runs VALUES ('cron', ?, NULL, 'failed', ?, ?, NULL, NULL)", rows
    )
    database.execute("COMMIT")
    return database


def create_hermes_source(root, jobs, rows):
    """Write a Hermes directory. `rows` are `(job_id, status, claimed, started, finished)`."""
    write_file(root / "cron" / "jobs.json", jobs if isinstance(jobs, str) else {"jobs": jobs})
    with contextlib.closing(sqlite3.connect(root / "cron" / "executions.db")) as database, database:
        database.execute(
            "CREATE TABLE executions (job_id, status, claimed_at, started_at, finished_at, error)"
        )
        database.executemany("INSERT INTO executions VALUES (?, ?, ?, ?, ?, NULL)", rows)
    return root

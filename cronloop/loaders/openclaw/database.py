"""Reader for the cron tables of OpenClaw's SQLite store, in generations 3 and 4."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from cronloop.loaders import files
from cronloop.loaders.builder import MeshBuilder, RunRecord
from cronloop.loaders.fields import coerce_dict, convert_epoch_ms_to_seconds, parse_json_object
from cronloop.loaders.openclaw.jobs import OpenClawRunEntry, parse_openclaw_job
from cronloop.loaders.parse_stats import SkipReason
from cronloop.loaders.sqlite import (
    DatabaseRow,
    QueryResults,
    build_unknown_schema_error,
    run_queries,
)
from cronloop.model import InputError, ObservedSchedule, pluralize

type RunsWithStoreKeys = Iterator[tuple[RunRecord, str | None]]  # each record with its store key

# Generation 3 builds a job from these columns, so they take precedence over `job_json`.
_TOP_LEVEL_KEYS_BY_COLUMN = {
    "name": "name",
    "enabled": "enabled",
    "wake_mode": "wakeMode",
    "declaration_key": "declarationKey",
    "runtime_updated_at_ms": "updatedAtMs",
}
_NESTED_KEYS_BY_COLUMN = {
    "schedule": {
        "schedule_kind": "kind",
        "schedule_expr": "expr",
        "schedule_tz": "tz",
        "every_ms": "everyMs",
    },
    "payload": {"payload_kind": "kind", "payload_timeout_seconds": "timeoutSeconds"},
    "state": {
        "last_run_at_ms": "lastRunAtMs",
        "last_duration_ms": "lastDurationMs",
        "next_run_at_ms": "nextRunAtMs",
    },
}
_QUERIES = {
    "anchor": "SELECT 1 FROM openclaw_engine_anchor",
    "jobs": """
        SELECT * FROM cron_jobs
        WHERE coalesce(store_key, job_id, job_json) IS NOT NULL ORDER BY rowid""",
    "generation_3": """
        SELECT rowid AS number, job_id, ts, entry_json AS entry, store_key FROM cron_run_logs""",
    "generation_4": """
        SELECT rowid AS number, source_id AS job_id,
            coalesce(ended_at, last_event_at, created_at) AS ts, detail_json AS entry
        FROM task_runs WHERE runtime = 'cron' AND detail_json IS NOT NULL""",
    "run_ids": "SELECT run_id FROM task_runs WHERE runtime = 'cron' AND run_id IS NOT NULL",
    "receipts": """
        SELECT receipt_id, job_id, status, started_at_ms, finished_at_ms, error_text, store_key
        FROM cron_run_receipts WHERE status != 'running' AND finished_at_ms >= started_at_ms""",
}
_RETENTION_DAYS = 7  # in generation 4


def read_openclaw_database(builder: MeshBuilder, path: Path, jobs_file: Path) -> None:
    """Add the jobs and runs of the database at `path` to `builder`.

    `jobs_file` is the key of this installation's store. Only the cron tables are read, because the
    database also contains credentials.
    """
    results = run_queries(path, **_QUERIES)
    if "anchor" in results and "jobs" not in results:
        raise InputError(
            f"{path}: this OpenClaw keeps its state in PostgreSQL, which cronloop does not read. "
            "Export its runs as a CSV (docs/sources.md)."
        )
    if "jobs" not in results or not results.keys() & {"generation_3", "generation_4"}:
        raise build_unknown_schema_error(
            path, "OpenClaw's cron_jobs with cron_run_logs or task_runs.detail_json"
        )

    rows = results["jobs"]
    store_key = _select_active_store(rows, jobs_file)
    other_store_keys = [row["store_key"] for row in rows if row["store_key"] != store_key]
    if other_store_keys:
        job_count_text = pluralize(len(other_store_keys), "job")
        builder.notes.append(
            f"The database holds several stores. {store_key} is read; "
            f"{job_count_text} of others are not."
        )
    entries = [_convert_row_to_job_entry(row) for row in rows if row["store_key"] == store_key]
    files.add_job_entries(builder, path, entries, parse_openclaw_job)

    for read_runs in (_read_run_history, _read_receipt_only_runs):
        builder.start_layer()
        keyed_runs = list(read_runs(results, builder))
        store_runs = [
            run for run, key in keyed_runs if key not in other_store_keys or run.job in builder.jobs
        ]
        builder.add_records(store_runs)
        builder.stats.record_skipped_rows(
            SkipReason.OTHER_SOURCE, len(keyed_runs) - len(store_runs), path.name
        )


def _select_active_store(rows: list[DatabaseRow], jobs_file: Path) -> str | None:
    """Return the store keyed by `jobs_file` or, in a copied database, the last one updated."""

    def get_store_rank(row: DatabaseRow) -> tuple[bool, float]:
        return row["store_key"] == str(jobs_file), row.get("updated_at") or 0

    return max(rows, key=get_store_rank)["store_key"] if rows else None


def _convert_row_to_job_entry(row: DatabaseRow) -> dict[str, Any]:
    """Convert a `cron_jobs` row to the format of a `jobs.json` entry."""

    def get_non_null_fields(keys_by_column: dict[str, str]) -> dict[str, Any]:
        return {
            key: row[column]
            for column, key in keys_by_column.items()
            if row.get(column) is not None
        }

    entry = parse_json_object(row["job_json"]) | {"id": row["job_id"]}
    entry["state"] = parse_json_object(row.get("state_json"))
    entry |= get_non_null_fields(_TOP_LEVEL_KEYS_BY_COLUMN)
    for section, keys_by_column in _NESTED_KEYS_BY_COLUMN.items():
        entry[section] = coerce_dict(entry.get(section)) | get_non_null_fields(keys_by_column)
    entry["enabled"] = entry.get("enabled") not in (False, "false")
    return entry


def _read_run_history(results: QueryResults, builder: MeshBuilder) -> RunsWithStoreKeys:
    """Yield the runs of one history table only, because generation 3 writes both."""
    is_generation_3 = "generation_3" in results
    if not is_generation_3:
        builder.scheduler = replace(builder.scheduler, max_retention_days=_RETENTION_DAYS)
    rows = results["generation_3" if is_generation_3 else "generation_4"]
    decoder = msgspec.json.Decoder(OpenClawRunEntry, strict=False)
    malformed_row_ids = []
    check_row_ids = []
    for row in rows:
        try:
            entry = decoder.decode(row["entry"] or "")
        except files.DECODE_ERRORS:
            entry = None
        if not (entry and row["job_id"] and convert_epoch_ms_to_seconds(row["ts"])):
            malformed_row_ids.append(row["number"])
        elif is_generation_3 or entry.kind == "cron-run":
            yield entry.to_record(row["job_id"], row["ts"]), row.get("store_key") or entry.store_key
        else:
            check_row_ids.append(row["number"])
    table_name = "cron_run_logs" if is_generation_3 else "task_runs"
    builder.stats.read_count += len(rows)
    builder.stats.record_skipped_lines(SkipReason.UNREADABLE, table_name, malformed_row_ids, "row")
    builder.stats.record_skipped_lines(SkipReason.TRIGGER_CHECK, table_name, check_row_ids, "row")


def _read_receipt_only_runs(results: QueryResults, builder: MeshBuilder) -> RunsWithStoreKeys:
    """Yield the runs that have only a receipt.

    Receipts duplicate the history, but go further back for an infrequent job.
    """
    if "generation_3" in results:
        return
    history_run_ids = {
        part for row in results.get("run_ids", []) for part in row["run_id"].split(":")
    }

    for row in results.get("receipts", []):
        job = builder.jobs.get(row["job_id"])
        may_be_trigger_check = job is not None and isinstance(job.schedule, ObservedSchedule)
        started_at_ms = row["started_at_ms"]
        if (
            row["receipt_id"] in history_run_ids
            or not convert_epoch_ms_to_seconds(started_at_ms)
            or may_be_trigger_check
        ):
            continue
        builder.stats.read_count += 1
        entry = OpenClawRunEntry(
            status=row["status"], error=row["error_text"], run_at_ms=started_at_ms
        )
        yield entry.to_record(row["job_id"], row["finished_at_ms"]), row["store_key"]

"""Migrations of data from earlier releases. Data in the current formats bypasses them."""

import sqlite3
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from cronloop.loaders.cron.names import is_script_or_known_program
from cronloop.model import Scheduler

# A report of format 1 did not list its files.
FORMAT_1_FILES = (
    "index.html",
    "audit.json",
    "previous.json",
    "status.csv",
    "jobs.csv",
    "findings.csv",
    "tuning.csv",
    "00_aug2_worked_example.ipynb",
    "01_setpoints.ipynb",
    "02_proportional_tuning.ipynb",
    "03_anti_windup.ipynb",
    "04_drift.ipynb",
    "05_retirement.ipynb",
    "drift.csv",
    "retirement.csv",
)

# The SQL script that migrates a history from each format version to the next.
_HISTORY_MIGRATION_SCRIPTS = {
    # Format 1 counted only the tokens that did not come from the cache.
    1: """
        ALTER TABLE runs ADD COLUMN reason;
        ALTER TABLE runs ADD COLUMN fresh_tokens;
        ALTER TABLE runs ADD COLUMN token_basis;
    """,
    # Before format 3, the name of a cron job could be a word of its arguments.
    2: """
        UPDATE runs SET fresh_tokens = tokens, token_basis = 'uncached'
            WHERE token_basis IS NULL;
        ALTER TABLE runs ADD COLUMN scheduled DEFAULT 1;
        UPDATE OR REPLACE runs SET job_id = safe_id(job_id);
        UPDATE OR REPLACE jobs SET job_id = safe_id(job_id), name = safe_id(job_id)
            WHERE job_id != safe_id(job_id);
    """,
    # In format 3, a job's name could be the tail of an unquoted password.
    3: """
        ALTER TABLE jobs ADD COLUMN schedule;
        CREATE TABLE open_runs (job_id, start_ms);
        ALTER TABLE runs ADD COLUMN host DEFAULT 0;
        ALTER TABLE runs ADD COLUMN run_id DEFAULT 0;
        UPDATE OR REPLACE runs SET job_id = plain_id(job_id);
        UPDATE OR REPLACE jobs SET job_id = plain_id(job_id), name = plain_id(job_id)
            WHERE job_id != plain_id(job_id);
    """,
    4: """
        ALTER TABLE runs ADD COLUMN output_tokens;
        ALTER TABLE runs ADD COLUMN cost;
        ALTER TABLE runs ADD COLUMN quiet DEFAULT 0;
        ALTER TABLE runs ADD COLUMN late;
    """,
    # Format 5 had cache writes only as a part of the fresh tokens, and kept counts of 0. Release
    # 0.2.0 could store a total below the fresh tokens, and early releases the name of a Kubernetes
    # Job, which ends in its due minute.
    5: """
        ALTER TABLE runs ADD COLUMN cache_write_tokens;
        ALTER TABLE runs ADD COLUMN provider;
        ALTER TABLE runs ADD COLUMN failed_if;
        UPDATE runs SET tokens = fresh_tokens WHERE tokens < fresh_tokens;
        UPDATE runs SET tokens = NULL, fresh_tokens = NULL, output_tokens = NULL WHERE tokens = 0;
        UPDATE runs SET cache_write_tokens = 0 WHERE token_basis = 'whole' AND fresh_tokens >= 0;
        UPDATE OR REPLACE runs SET job_id = substr(job_id, 1, length(job_id) - 9)
            WHERE job_id GLOB '?*-[23][0-9][0-9][0-9][0-9][0-9][0-9][0-9]'
            AND start_ms / 60000 - substr(job_id, -8) BETWEEN -1 AND 1440;
    """,
}


def migrate_history(
    connection: sqlite3.Connection, version: int, scheduler: Scheduler
) -> sqlite3.Connection:
    """Return an in-memory copy of the history, migrated from `version` to the current format.

    Only `cronloop collect` modifies the file.
    """
    migrated_copy = sqlite3.connect(":memory:")
    connection.backup(migrated_copy)
    migrated_copy.create_function(
        "safe_id", 1, cache(partial(scheduler.normalize_job_id, is_trusted=False))
    )
    migrated_copy.create_function("plain_id", 1, cache(partial(_sanitize_stored_job_id, scheduler)))
    for script_version, script in _HISTORY_MIGRATION_SCRIPTS.items():
        if script_version >= version:
            migrated_copy.executescript(script)
    return migrated_copy


def _sanitize_stored_job_id(scheduler: Scheduler, stored_id: str) -> str:
    """Return the current id. A deleted cron job keeps its name only if it is clearly a program."""
    name, _, _ = stored_id.rpartition("-")
    return scheduler.normalize_job_id(stored_id, is_trusted=is_script_or_known_program(name))


def sanitize_audit_job_names(document: Any, normalize_id: Callable[[str], str]) -> Any:
    """Return an older `audit.json` `document` with its job ids normalized.

    If a job's id or name is unsafe, its name is replaced by the normalized id.
    """
    if isinstance(document, list):
        return [sanitize_audit_job_names(item, normalize_id) for item in document]
    if not isinstance(document, dict):
        return document
    row = {key: sanitize_audit_job_names(value, normalize_id) for key, value in document.items()}
    if row.get("job_id"):
        job_id = normalize_id(row["job_id"])
        name = row.get("name") or ""
        if job_id != row["job_id"] or normalize_id(name) != name:
            row["job_id"] = row["name"] = job_id
    return row

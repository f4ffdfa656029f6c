"""cronloop's run history, which retains the runs that a scheduler prunes.

It stores timings and counts, and none of the runs' text. Of an ok run's reply, it keeps only the
`failed_if` patterns that match, which then stand in for the reply.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cronloop.loaders.builder import MeshBuilder, OpenRunStarts, RunRecord
from cronloop.loaders.deduplication import (
    RecordArray,
    compute_sort_keys,
    find_indices_in_known_records,
    split_distinct_and_duplicate_records,
)
from cronloop.loaders.paths import exists
from cronloop.model import (
    CATEGORIES,
    DAY,
    FAILURE_REASONS,
    MISSING_CODE,
    InputError,
    IntArray,
    Job,
    JobTimeouts,
    Mesh,
    ObservedSchedule,
    OneShotSchedule,
    Outcome,
    Policy,
    RecurringSchedule,
    Schedule,
    Scheduler,
    TokenBasis,
    allocate_records,
    match_failure_patterns,
    pluralize,
)
from cronloop.storage import matching, migrations, open_runs
from cronloop.storage.files import validate_format_version, write_atomically
from cronloop.storage.state_directory import StateDirectory

HISTORY_FILE = "cronloop-history.sqlite"
HISTORY_FORMAT_VERSION = 6
_MISSING_DURATION = -1  # replaces NULL, because `seconds` is part of the primary key
_PRUNING_WARNING_DAYS = 14  # how far ahead pruning is reported
_DEFAULT_GAP_SECONDS = 31 * DAY
_MAX_OPEN_RUN_AGE_SECONDS = 30 * DAY
_MAX_STORED_VALUE = 1e15
_BATCH_ROW_COUNT = 20_000  # per read or insert
# The columns of `runs` that have the same name and values in a record array.
_UNCONVERTED_COLUMNS = (
    "tokens",
    "fresh_tokens",
    "scheduled",
    "host",
    "output_tokens",
    "cost",
    "quiet",
    "late",
    "cache_write_tokens",
)
# `run_id` is omitted: only earlier releases used it.
_RUN_COLUMNS_SQL = (
    "job_id, start_ms, seconds, outcome, model, reason, token_basis, provider, failed_if, "
    f"{', '.join(_UNCONVERTED_COLUMNS)}"
)
_OUTCOME_NAMES = [outcome.name.lower() for outcome in Outcome]
_TOKEN_BASIS_NAMES = [basis.name.lower() for basis in TokenBasis]
_TABLE_DEFINITIONS = (
    "source (scheduler TEXT NOT NULL)",
    # `schedule` is set only for an enabled job that is known solely from its runs.
    "jobs (job_id TEXT PRIMARY KEY, name TEXT, category TEXT, time_limit REAL,"
    " timed INTEGER, schedule TEXT)",
    "open_runs (job_id TEXT, start_ms INTEGER)",
    """runs (job_id TEXT, start_ms INTEGER, seconds REAL, outcome TEXT, model TEXT, tokens REAL,
        reason TEXT, fresh_tokens REAL, token_basis TEXT, scheduled INTEGER,
        host INTEGER DEFAULT 0, run_id INTEGER DEFAULT 0,
        output_tokens REAL, cost REAL, quiet INTEGER, late REAL,
        cache_write_tokens REAL, provider TEXT, failed_if TEXT,
        PRIMARY KEY (job_id, start_ms, seconds, outcome, host, run_id)) WITHOUT ROWID""",
)


@dataclass(frozen=True)
class StoredHistory:
    """The contents of a history file."""

    scheduler: str
    jobs: list[Job]
    records: RecordArray  # encoded with the codes of the builder that they were read for
    open_starts: OpenRunStarts
    run_count: int  # includes the runs that the source still has
    duplicate_count: int  # runs that are stored twice
    matches_source: bool  # no evidence of another source, or of different parsing settings


def is_run_pruning_active_or_imminent(mesh: Mesh, policy: Policy) -> bool:
    """Return whether the scheduler prunes runs that drift needs, now or within two weeks."""
    if not len(mesh.records) or mesh.log_lag_seconds:
        return False
    scheduler = mesh.scheduler
    span_days = max(mesh.span_seconds / DAY, 1)
    retention_days = [
        scheduler.max_retention_days,
        span_days * scheduler.max_retained_runs / len(mesh.records),
    ]
    for job_records in (mesh.get_all_runs(job) for job in mesh.current_jobs if job.enabled):
        if len(job_records) > 1:
            retention_days.append(
                max(np.ptp(job_records.start) / DAY, 1)
                * scheduler.pruning_record_threshold
                / len(job_records)
            )
    required_days = policy.window_days + policy.baseline_days
    return bool(min(retention_days) < min(required_days, span_days + _PRUNING_WARNING_DAYS))


def read_history(path: Path, builder: MeshBuilder) -> StoredHistory | None:
    """Read the history with the codes of `builder`, or return None if `path` is absent.

    The file is opened read-write, so that SQLite can roll back an interrupted transaction.
    """
    if not exists(path):
        return None
    try:
        with closing(sqlite3.connect(path, timeout=60)) as connection:
            connection.execute("BEGIN")
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            (integrity,) = connection.execute("PRAGMA quick_check(1)").fetchone()
            if not version or integrity != "ok":
                raise ValueError("failed integrity check" if version else "it is empty")
            validate_format_version(path, version, HISTORY_FORMAT_VERSION)
            if version == HISTORY_FORMAT_VERSION:
                return _read_history_tables(connection, builder)
            with closing(
                migrations.migrate_history(connection, version, builder.scheduler)
            ) as copy:
                return _read_history_tables(copy, builder)
    except InputError:
        raise
    except (sqlite3.Error, ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: cannot be used ({error!s:.80}), and is left as it is. "
            "If it is damaged, restore it or move it away."
        ) from None


def merge_stored_history(stored_history: StoredHistory, builder: MeshBuilder) -> None:
    """Add to `builder` the jobs and runs that the scheduler no longer has."""
    newest_start = builder.get_records()["start"].max(initial=0)
    job_ids_with_runs = builder.get_job_ids(stored_history.records)
    for job in stored_history.jobs:
        source_job = builder.jobs.get(job.id)
        if source_job is None:
            was_running = job.enabled and job.id in job_ids_with_runs
            if was_running and _has_run_within_three_intervals(
                job, stored_history.records, newest_start, builder
            ):
                builder.jobs[job.id] = job
            else:
                builder.jobs[job.id] = replace(job, state="deleted", schedule=ObservedSchedule())
        elif source_job.state == "deleted" and source_job.is_listed:
            # The history has more details of a deleted job than its log does.
            builder.jobs[job.id] = replace(job, state="deleted")

    builder.stored_run_count = stored_history.run_count
    builder.notes += _list_duplicate_run_notes(stored_history)
    _drop_already_stored_end_events(stored_history.records, builder)
    closed_runs = _merge_newly_closed_stored_runs(stored_history, builder)
    builder.add_stored_records(stored_history.records)
    if builder.pairs_events_by_order and len(closed_runs):
        builder.replace_records(open_runs.reassign_ends_fifo(builder.get_records(), closed_runs))


def _drop_already_stored_end_events(stored_records: RecordArray, builder: MeshBuilder) -> None:
    """Remove from `builder` the unmatched end events that belong to `stored_records`."""
    is_stored = open_runs.build_stored_end_event_mask(builder.unmatched_ends, stored_records)
    stored_ends = builder.unmatched_ends[is_stored]
    builder.unmatched_ends = builder.unmatched_ends[~is_stored]
    builder.stats.used_count += len(stored_ends)
    if builder.pairs_events_by_order and len(stored_ends):
        builder.replace_records(
            open_runs.clear_mispaired_ends(builder.get_records(), stored_ends, stored_records)
        )


def _merge_newly_closed_stored_runs(
    stored_history: StoredHistory, builder: MeshBuilder
) -> RecordArray:
    """Add to `builder` the stored open runs that its unmatched end events close, and return them.

    The others stay open until they expire.
    """
    source_records = builder.get_records()
    runs = builder.encode_records(
        RunRecord(job_id, start, None, Outcome.OK)
        for job_id, start in sorted(stored_history.open_starts - builder.open_starts)
    )
    unfinished_runs = runs[find_indices_in_known_records(source_records, runs) < 0]
    closed_runs, remaining_runs, builder.unmatched_ends = open_runs.close_open_runs(
        unfinished_runs, builder.unmatched_ends, stored_history.records, source_records
    )
    builder.add_encoded_records(closed_runs)

    expiry_time = source_records["start"].max(initial=0) - _MAX_OPEN_RUN_AGE_SECONDS
    job_ids = list(builder.job_codes)
    builder.open_starts |= {
        (job_ids[job_code], start)
        for job_code, start in remaining_runs[["job", "start"]].tolist()
        if start > expiry_time
    }
    return closed_runs


def _list_duplicate_run_notes(stored_history: StoredHistory) -> Iterator[str]:
    """Yield notes on runs that release 0.4.0 stored again under another id or host."""
    if stored_history.duplicate_count:
        yield (
            f"The history holds {pluralize(stored_history.duplicate_count, 'run')} twice, "
            "under different ids. "
            "Each counts once, and the next collect stores it once."
        )
    # Runs with equal starts in one export are offset, so equal keys come from two exports.
    records = stored_history.records
    is_same_run = (np.diff(compute_sort_keys(records)) == 0) & (np.diff(records["seconds"]) == 0)
    if cross_host_count := int(np.sum(is_same_run & (np.diff(records["host"]) != 0))):
        yield (
            f"The history holds {pluralize(cross_host_count, 'run')} twice, "
            "under different hosts, and both "
            "count. If a host was only renamed, move the history away and collect again."
        )


def _has_run_within_three_intervals(
    job: Job, stored_records: RecordArray, now: float, builder: MeshBuilder
) -> bool:
    """Return whether `job`, absent from this export, last ran within three intervals of `now`."""
    job_runs = open_runs.select_job_runs(stored_records, builder.encode_job_id(job.id))
    starts = np.sort(job_runs["start"])
    if isinstance(job.schedule, RecurringSchedule):
        max_gap = job.schedule.longest_gap
    else:
        max_gap = np.diff(starts).max() if len(starts) > 1 else _DEFAULT_GAP_SECONDS
    return bool(now - starts[-1] <= 3 * max_gap)


def write_history(
    state_directory: StateDirectory, builder: MeshBuilder, failed_if: Iterable[str]
) -> int:
    """Replace the history atomically, and return its run count.

    The existing history must already be merged into `builder`.
    """
    with closing(sqlite3.connect(":memory:")) as connection:
        for table_definition in _TABLE_DEFINITIONS:
            connection.execute(f"CREATE TABLE {table_definition}")
        connection.execute(f"PRAGMA user_version = {HISTORY_FORMAT_VERSION}")

        job_rows = map(_build_job_row, builder.jobs.values())
        open_run_rows = [(job_id, round(start * 1000)) for job_id, start in builder.open_starts]
        connection.execute("INSERT INTO source VALUES (?)", [builder.scheduler.name])
        connection.executemany("INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?)", job_rows)
        connection.executemany("INSERT INTO open_runs VALUES (?, ?)", open_run_rows)
        records = builder.get_records()
        patterns = sorted(builder.failure_patterns.union(failed_if))
        matched_patterns = [
            "\n".join(match_failure_patterns(message, patterns)) or None
            for message in builder.message_codes
        ]
        for offset in range(0, len(records), _BATCH_ROW_COUNT):
            connection.executemany(
                f"INSERT OR IGNORE INTO runs ({_RUN_COLUMNS_SQL}) "
                f"VALUES (?{', ?' * _RUN_COLUMNS_SQL.count(',')})",
                _build_history_run_rows(
                    records[offset : offset + _BATCH_ROW_COUNT], builder, matched_patterns
                ),
            )
        connection.commit()
        write_atomically(state_directory.path / HISTORY_FILE, connection.serialize())
    return len(records)


def _build_job_row(job: Job) -> tuple[object, ...]:
    schedule = str(job.schedule) if job.enabled and not job.is_listed else None
    return (
        job.id,
        job.name,
        job.category,
        job.timeouts.configured_or_default,
        job.is_timed,
        schedule,
    )


def _build_history_run_rows(
    records: RecordArray, builder: MeshBuilder, matched_patterns: list[str | None]
) -> Iterator[tuple[object, ...]]:
    """Return `records` as rows of `_RUN_COLUMNS_SQL`, with codes decoded to names.

    `matched_patterns` has the `failed_if` patterns that each message matches, by message code.
    """

    def decode_column(column: str, names: Iterable[str | None]) -> NDArray[np.object_]:
        # A missing model or reason has the code -1, which selects the appended None.
        codes: IntArray = records[column]
        values: NDArray[np.object_] = np.array([*names, None], object).take(codes)
        return values

    is_reply = (records["outcome"] == Outcome.OK) & (records["reason"] == MISSING_CODE)
    columns = [
        decode_column("job", builder.job_codes),
        (records["start"] * 1000).round().astype(np.int64),
        np.nan_to_num(records["seconds"], nan=_MISSING_DURATION),
        decode_column("outcome", _OUTCOME_NAMES),
        decode_column("model", builder.model_codes),
        decode_column("reason", FAILURE_REASONS),
        decode_column("token_basis", _TOKEN_BASIS_NAMES),
        decode_column("provider", builder.provider_codes),
        np.where(is_reply, decode_column("message", matched_patterns), np.array(None)),
        *(records[name] for name in _UNCONVERTED_COLUMNS),
    ]
    return zip(*(column.tolist() for column in columns), strict=True)


def _read_history_tables(connection: sqlite3.Connection, builder: MeshBuilder) -> StoredHistory:
    """Read all tables of a history that is in the current format."""
    normalize_id = builder.scheduler.normalize_job_id
    (scheduler_name,) = connection.execute("SELECT scheduler FROM source").fetchone()
    jobs = [
        _parse_job_row(row, builder.scheduler) for row in connection.execute("SELECT * FROM jobs")
    ]
    open_run_rows = connection.execute("SELECT * FROM open_runs")
    open_starts = {(normalize_id(job_id), start_ms / 1000) for job_id, start_ms in open_run_rows}

    run_cursor = connection.execute(f"SELECT {_RUN_COLUMNS_SQL} FROM runs")
    batches = [allocate_records(0)]
    while rows := run_cursor.fetchmany(_BATCH_ROW_COUNT):
        batches.append(_parse_run_rows(rows, builder))
    records = np.concatenate(batches)
    source_records = builder.get_records()
    if not builder.scheduler.has_job_list:  # its jobs are identified only by name
        renamed_codes = matching.find_renamed_jobs(records, source_records)
        records["job"] = pd.Series(records["job"]).replace(renamed_codes)
        jobs = [job for job in jobs if builder.encode_job_id(job.id) not in renamed_codes]

    distinct_records, duplicates = split_distinct_and_duplicate_records(records)
    return StoredHistory(
        scheduler=scheduler_name,
        jobs=jobs,
        records=split_distinct_and_duplicate_records(
            builder.reassign_stored_records(distinct_records)
        )[0],
        open_starts=open_starts,
        run_count=len(distinct_records),
        duplicate_count=len(duplicates),
        matches_source=scheduler_name == builder.scheduler.name
        and not matching.has_conflicting_runs(distinct_records, source_records),
    )


def _parse_job_row(row: tuple[Any, ...], scheduler: Scheduler) -> Job:
    """Convert a `jobs` row to a job, which is deleted unless the row has a schedule."""
    stored_id, name, category, timeout, timed, schedule_text = row
    if category not in CATEGORIES:
        raise ValueError("a job has an unknown category")
    job_id = scheduler.normalize_job_id(stored_id)
    if job_id != stored_id or scheduler.normalize_job_id(name) != name:
        name = job_id  # the stored name may no longer be considered safe
    job = Job(
        job_id,
        name,
        category,
        state="deleted",
        timeouts=JobTimeouts(default=timeout),
        is_timed=bool(timed),
    )
    if schedule_text is None:
        return job
    schedule: Schedule = scheduler.parse_schedule(schedule_text)
    if not isinstance(schedule, RecurringSchedule):
        schedule = (
            ObservedSchedule() if schedule_text == str(ObservedSchedule()) else OneShotSchedule()
        )
    return replace(job, state="enabled", schedule=schedule, is_listed=False)


def _parse_run_rows(rows: list[tuple[Any, ...]], builder: MeshBuilder) -> RecordArray:
    """Convert rows of `_RUN_COLUMNS_SQL` to a record array."""
    columns = zip(*rows, strict=True)
    job_ids, start_ms, seconds, outcomes, models, reasons, token_bases, *other_columns = columns
    providers, matched_patterns, *other_columns = other_columns

    def encode_column(names: tuple[str, ...], encode: Callable[[str], int]) -> list[int]:
        return list(map(cache(encode), names))

    records = allocate_records(len(rows))
    records["job"] = encode_column(
        job_ids, lambda name: builder.encode_job_id(builder.scheduler.normalize_job_id(name))
    )
    records["start"] = np.array(start_ms) / 1000
    records["seconds"] = seconds
    records["seconds"][records["seconds"] == _MISSING_DURATION] = np.nan
    records["outcome"] = encode_column(outcomes, _OUTCOME_NAMES.index)
    records["model"] = encode_column(models, builder.encode_model)
    records["reason"] = encode_column(
        reasons, lambda name: FAILURE_REASONS.index(name) if name else MISSING_CODE
    )
    records["token_basis"] = encode_column(token_bases, _TOKEN_BASIS_NAMES.index)
    records["provider"] = encode_column(providers, builder.encode_provider)
    records["message"] = encode_column(matched_patterns, builder.encode_message)
    builder.failure_patterns.update(*map(str.splitlines, filter(None, set(matched_patterns))))
    for name, values in zip(_UNCONVERTED_COLUMNS, other_columns, strict=True):
        records[name] = values
    for name in ("seconds", "tokens"):
        if ((records[name] < 0) | (records[name] > _MAX_STORED_VALUE)).any():
            raise ValueError(f"a run has an impossible value of {name}")
    return records

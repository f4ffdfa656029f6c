"""Conversion of a table's rows to run records."""

from compression import zlib
from datetime import UTC
from pathlib import Path

import numpy as np
import pandas as pd

from cronloop.loaders.builder import MeshBuilder
from cronloop.loaders.deduplication import (
    RecordArray,
)
from cronloop.loaders.failure_reasons import classify_failure
from cronloop.loaders.fields import parse_text
from cronloop.loaders.parse_stats import SkipReason
from cronloop.loaders.tabular.cells import (
    Column,
    map_categories,
    map_text_to_array,
    parse_text_column,
)
from cronloop.loaders.tabular.columns import ColumnResolver
from cronloop.loaders.tabular.headers import normalize_label
from cronloop.loaders.tabular.jobs import add_table_jobs
from cronloop.loaders.tabular.pairing import merge_start_rows_into_end_rows
from cronloop.loaders.tabular.parsing import UNFINISHED_STATUSES, has_naive_times, parse_table_rows
from cronloop.loaders.tabular.raw_table import RawTable
from cronloop.loaders.tabular.scheduler import TableMeshBuilder, TableScheduler
from cronloop.model import (
    FAILURE_REASONS,
    MIN_TIMESTAMP,
    InputError,
    Outcome,
    Policy,
    Scheduler,
    allocate_records,
    get_timezone,
    pluralize,
)

_RECORD_ROLES = (
    "start",
    "end",
    "duration",
    "status",
    "error",
    "tokens",
    "cost",
    "model",
    "provider",
)
_PASSTHROUGH_COLUMNS = [
    "start",
    "seconds",
    "tokens",
    "fresh_tokens",
    "cache_write_tokens",
    "output_tokens",
    "cost",
    "late",
    "scheduled",
    "row",
]
_RUN_KEY_COLUMNS = ["job", "start", "seconds"]


def read_run_table(
    raw_table: RawTable, path: Path, policy: Policy, format_name: str, default_job_name: str
) -> MeshBuilder:
    """Read the jobs and run records in `raw_table`, whose columns may be text or typed.

    `path` and `format_name` identify the table in messages. `default_job_name` names the job if
    there is no job column.
    """
    timezone = get_timezone(policy.csv.timezone or policy.timezone)
    try:
        table = _drop_empty_rows(raw_table.table)
        columns = ColumnResolver(table, policy.csv)
        columns.validate_required_columns()
        _validate_unix_start_time_magnitude(columns.get_column("start"))
        rows = parse_table_rows(
            columns,
            parse_text(default_job_name),
            timezone or UTC,
            raw_table.decimal_mark,
        )

        has_categories = bool(columns.find_category_column().name)
        scheduler = TableScheduler(
            is_server=not has_categories,
            logs_failures=bool(columns.find_columns("status")),
            logs_starts=not columns.adapter or columns.adapter.keeps_all_runs,
            has_unknown_timezone=not timezone and has_naive_times(columns),
            format_name=format_name,
            job_header=normalize_label(columns.job_header),
        )
        builder = TableMeshBuilder(scheduler, timezone=timezone, has_local_times=True)
        builder.extra_columns = _select_extra_columns(table, columns, scheduler)
        for column_name in ("job", "name"):
            rows[column_name] = map_categories(rows[column_name], scheduler.normalize_job_id)
        runs = _reduce_rows_to_runs(rows, columns, builder, path.name)
        add_table_jobs(builder, runs, policy)
    except InputError as error:
        raise InputError(f"{path} ({format_name}): {error}") from None

    _add_finished_runs_and_count_others(builder, runs, path.name)
    builder.stats.read_count += len(raw_table.malformed_lines)
    builder.stats.record_skipped_lines(SkipReason.UNREADABLE, path.name, raw_table.malformed_lines)
    builder.notes += raw_table.notes
    if not has_categories:
        builder.notes.append(
            f"There is no category column, so every job counts as {policy.csv.category}."
        )
    return builder


def _drop_empty_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the nonempty rows of `frame`, with a unique integer index."""
    has_named_index = any(frame.index.names)
    if has_named_index or not frame.index.is_unique or frame.index.dtype.kind != "i":
        frame = frame.reset_index(drop=not has_named_index)
    empty_index = frame.index
    for _, column in frame.items():
        cells = column if len(empty_index) == len(frame) else column[empty_index]
        empty_index = empty_index[
            cells.isna() if cells.dtype.kind in "iufmM" else parse_text_column(cells) == ""
        ]
    return frame.drop(empty_index) if len(empty_index) else frame


def _validate_unix_start_time_magnitude(start_column: Column) -> None:
    """Raise `InputError` if `start_column` holds numbers too small to be Unix times.

    In a DataFrame they are indices or offsets, although in a file they may be serial dates.
    """
    if start_column.dtype.kind in "iuf" and start_column.astype(float).median() < MIN_TIMESTAMP:
        raise InputError(
            f"column {start_column.name!r} holds small numbers, not times. "
            "Convert it with pd.to_datetime."
        )


def _reduce_rows_to_runs(
    rows: pd.DataFrame, columns: ColumnResolver, builder: MeshBuilder, file_name: str
) -> pd.DataFrame:
    """Deduplicate and pair `rows`, and return one row per run."""
    builder.stats.read_count += len(rows)
    candidates = _find_same_job_start_duration_rows(rows)
    instance_columns = columns.find_columns("instance")
    duplicate_index = _find_duplicate_rows(
        candidates, instance_columns + columns.find_columns("run")
    )
    builder.stats.record_skipped_lines(SkipReason.DUPLICATE, file_name, duplicate_index.tolist())
    if len(duplicate_index):
        rows = rows.drop(duplicate_index)
    if len(
        repeated_index := _find_duplicate_rows(candidates, instance_columns).difference(
            duplicate_index
        )
    ):
        builder.notes.append(
            f"{pluralize(len(repeated_index), 'row')} with the job, start, duration and status of "
            "another row but a different id, counted as separate runs: "
            f"from line {repeated_index[0]}."
        )

    runs, builder.pairs_events_by_order = merge_start_rows_into_end_rows(
        rows, columns.find_columns("run"), columns.has_durations
    )
    builder.stats.used_count += len(rows) - len(runs)

    # Instances with the same start and end, such as on several hosts, are offset by 1 ms each
    # so that they remain distinct.
    instance_ranks = (
        _find_same_job_start_duration_rows(runs).groupby(_RUN_KEY_COLUMNS, dropna=False).cumcount()
    )
    return runs.assign(
        start=runs["start"] + instance_ranks.reindex(runs.index, fill_value=0) / 1000
    )


def _find_same_job_start_duration_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that share their job, start and duration with another row."""
    starts = np.sort(rows["start"], kind="stable")  # fast if they are already sorted
    simultaneous_rows = rows[rows["start"].isin(starts[1:][np.diff(starts) == 0])]
    return simultaneous_rows[
        simultaneous_rows["readable"] & simultaneous_rows.duplicated(_RUN_KEY_COLUMNS, keep=False)
    ]


def _find_duplicate_rows(rows: pd.DataFrame, id_columns: list[Column]) -> pd.Index[int]:
    """Return the index of the rows that no status, id or host distinguishes from an earlier row."""
    candidates = rows[[*_RUN_KEY_COLUMNS, "status"]]
    for column_index, id_column in enumerate(id_columns):
        candidates[column_index] = parse_text_column(id_column[candidates.index])
    return candidates.index[candidates.duplicated()]


def _add_finished_runs_and_count_others(
    builder: MeshBuilder, rows: pd.DataFrame, file_name: str
) -> None:
    """Add the finished runs as records, and count the other rows in the parse statistics."""
    is_readable = rows["readable"]
    builder.stats.record_skipped_lines(
        SkipReason.UNREADABLE, file_name, rows.index[~is_readable].tolist()
    )

    is_waiting = is_readable & (rows["status"] == "waiting")
    builder.stats.used_count += int((is_waiting & rows["is_definition"]).sum())
    waiting_index = rows.index[is_waiting & ~rows["is_definition"]]
    builder.stats.record_skipped_lines(SkipReason.NOT_STARTED, file_name, waiting_index.tolist())
    running_rows = rows[is_readable & (rows["status"] == "running")]
    for job_id, starts in running_rows.groupby("job")["start"]:
        builder.add_open_runs(str(job_id), starts.tolist())

    is_finished = is_readable & ~rows["status"].isin(UNFINISHED_STATUSES)
    is_unmatched_end = is_finished & rows["unmatched_end_time"].notna()
    unmatched_ends = rows[is_unmatched_end]
    builder.add_unmatched_ends(
        unmatched_ends["unmatched_end_time"], _convert_rows_to_records(unmatched_ends, builder)
    )
    builder.add_encoded_records(
        _convert_rows_to_records(rows[is_finished & ~is_unmatched_end], builder)
    )


def _convert_rows_to_records(rows: pd.DataFrame, builder: MeshBuilder) -> RecordArray:
    records = allocate_records(len(rows))
    for name in rows.columns.intersection(_PASSTHROUGH_COLUMNS):
        records[name] = rows[name]
    records["job"] = map_text_to_array(rows["job"], builder.encode_job_id, int)
    records["model"] = map_text_to_array(rows["model"], builder.encode_model, int)
    records["provider"] = map_text_to_array(rows["provider"], builder.encode_provider, int)
    records["host"] = map_text_to_array(rows["instance"], _hash_hostname, int)
    records["outcome"] = map_text_to_array(
        rows["status"], lambda status: Outcome[status.upper()], int
    )

    is_ok = rows["status"] == "ok"
    records["message"][is_ok] = map_text_to_array(rows["reply"][is_ok], builder.encode_message, int)

    has_message = ~rows["status"].isin(["ok", "cancelled"]) & (rows["error"] != "")
    errors = rows["error"][has_message]
    agent_job_ids = [job.id for job in builder.jobs.values() if job.category == "agentTurn"]
    is_agent_run = rows["job"][has_message].isin(agent_job_ids)
    reasons = map(classify_failure, errors, ~is_agent_run, strict=True)
    records["reason"][has_message] = list(map(FAILURE_REASONS.index, reasons))
    records["message"][has_message] = map_text_to_array(errors, builder.encode_message, int)
    return records


def _hash_hostname(host: str) -> int:
    """Hash `host` to an integer, so that the hostname need not be stored. 0 means no host."""
    return 1 + zlib.crc32(host.encode()) % 65_535 if host else 0


def _select_extra_columns(
    table: pd.DataFrame, columns: ColumnResolver, scheduler: Scheduler
) -> pd.DataFrame:
    """Return the columns that have no field in a run record, including command lines."""
    used_headers = [columns.get_column(role).name for role in _RECORD_ROLES]
    jobs = [] if columns.job_column is None else columns.job_column.cat.categories.tolist()
    if all(scheduler.normalize_job_id(job) == job for job in jobs):
        used_headers.append(columns.job_header)
    is_extra = ~table.columns.isin(used_headers) & ~table.columns.duplicated()
    if columns.adapter:  # its nested fields hold parameters and environment variables
        is_extra &= ~table.columns.astype(str).str.contains(".", regex=False)
    return table.loc[:, is_extra].reset_index(drop=True).copy()

"""Conversion of a table's columns to one parsed column per role.

Times and durations become seconds.
"""

import re
from datetime import UTC, tzinfo

import numpy as np
import pandas as pd

from cronloop.loaders.tabular import cells
from cronloop.loaders.tabular.cells import Column
from cronloop.loaders.tabular.columns import SINGLE_JOB_HINT, ColumnResolver
from cronloop.loaders.tabular.statuses import parse_most_severe_statuses
from cronloop.loaders.tabular.timestamps import (
    lacks_utc_offset,
    parse_timestamp_columns,
    resolve_repeated_hour,
)
from cronloop.loaders.tabular.usage import parse_usage_columns
from cronloop.model import DAY, MINUTE, FloatArray, InputError, parse_duration

UNFINISHED_STATUSES = ("waiting", "running")
_SAMPLE_ROW_COUNT = 20
_TEXT_ROLES = ("schedule", "timezone", "enabled", "model", "provider", "error", "reply", "instance")


def parse_table_rows(
    columns: ColumnResolver, default_job_name: str, timezone: tzinfo, default_decimal_mark: str
) -> pd.DataFrame:
    """Parse every row of the table. The column "readable" is False for unusable rows."""
    if not len(columns.empty_column):
        raise InputError("it has no rows.")
    start_column, end_column = columns.get_start_and_end_columns()
    duration_column = columns.get_column("duration")
    start_times, end_times, due_times = parse_timestamp_columns(
        [start_column, end_column, columns.get_column("due")], timezone, columns.layout.day_first
    )
    job_column = columns.job_column
    if timezone is not UTC and has_naive_times(columns):
        job_keys = columns.get_text_column("") if job_column is None else job_column
        resolve_repeated_hour(
            start_times if start_column.name else end_times, end_times, job_keys, timezone
        )
    seconds = _compute_run_durations(columns, start_times, end_times, default_decimal_mark)
    has_start = cells.compute_nonempty_cell_mask(start_column, start_times)
    has_end = cells.compute_nonempty_cell_mask(end_column, end_times)
    lacks_duration = ~has_end & ~cells.compute_nonempty_cell_mask(duration_column, seconds)
    if not start_column.name:
        start_times = end_times - seconds

    if job_column is None:
        job_column = cells.build_text_column(
            ["", columns.layout.job or default_job_name],
            (has_start | has_end).astype(int),
            columns.empty_column,
        )
    names = _strip_due_minute_suffixes(columns.get_job_name_column(job_column), start_times)
    job_column = _prefix_namespaces(_strip_due_minute_suffixes(job_column, start_times), columns)
    is_scheduled = columns.compute_scheduled_row_mask()
    rows = pd.DataFrame(
        {role: columns.get_text_column(role) for role in _TEXT_ROLES}, copy=False
    ).assign(
        job=job_column,
        name=names,
        category=columns.find_category_column(),
        start=start_times,
        seconds=seconds,
        scheduled=is_scheduled,
        late=np.where(is_scheduled, np.maximum(start_times - due_times, 0), np.nan),
        has_end=has_end,
        row=np.arange(len(job_column)),
    )

    # A row without times may be a queued run, or a run that failed to start.
    # A row with text only in the job column, such as a footer, is neither.
    is_dated = np.isfinite(start_times)
    status_columns = list(map(cells.parse_text_column, columns.find_columns("status")))
    has_status_or_schedule = np.any(
        [column != "" for column in (*status_columns, rows["schedule"])], axis=0
    )
    rows["is_definition"] = (
        ~has_start & ~has_end & np.all([column == "" for column in status_columns], axis=0)
    )
    is_data_row = (job_column != "") & (is_dated | has_status_or_schedule)
    has_ended = np.isfinite(seconds) | np.isfinite(end_times) | (not columns.has_durations)
    rows["status"] = parse_most_severe_statuses(
        status_columns, has_ended & is_data_row, columns.layout
    )

    # A run that failed to start gets its due time, or else the start time of an adjacent row.
    is_unsuccessful = rows["status"].isin(["error", "timeout", "cancelled", "skipped"])
    failed_to_start = is_unsuccessful & ~has_start & ~is_dated
    if failed_to_start.any():
        fallback_times = np.where(np.isnan(due_times), rows["start"].ffill().bfill(), due_times)
        rows["start"] = rows["start"].mask(failed_to_start, fallback_times)
    is_dated = rows["start"].notna().to_numpy()

    is_possibly_queued = (lacks_duration & ~has_start) | rows["status"].isin(UNFINISHED_STATUSES)
    rows.loc[is_data_row & ~is_dated & is_possibly_queued, "status"] = "waiting"
    is_run = is_dated & ((seconds >= 0) | lacks_duration | failed_to_start)
    rows["readable"] = is_data_row & (is_run | rows["status"].isin(UNFINISHED_STATUSES))

    _validate_readable_fraction(
        rows,
        job_column=job_column,
        start_column=start_column if start_column.name else end_column,
        duration_column=duration_column if duration_column.name else end_column,
    )
    return rows.assign(**parse_usage_columns(columns, rows["readable"], default_decimal_mark))


def has_naive_times(columns: ColumnResolver) -> bool:
    """Return whether the table's times lack a UTC offset, judging by its first and last rows."""
    start_column, end_column = columns.get_start_and_end_columns()
    times = start_column if start_column.name else end_column
    return lacks_utc_offset(
        pd.concat([times.head(_SAMPLE_ROW_COUNT), times.tail(_SAMPLE_ROW_COUNT)])
    )


def _strip_due_minute_suffixes(names: Column, start_times: FloatArray) -> Column:
    """Remove the suffix that Kubernetes adds to a run's name: its due time in Unix minutes."""
    suffixes = pd.Series(names.cat.categories).str.extract(r".-(\d{8})$")[0].astype(float)
    if suffixes.isna().all():
        return names
    delays = start_times - MINUTE * suffixes.to_numpy()[names.cat.codes]
    other_names = set(names[(delays < -MINUTE) | (delays > DAY)].unique())
    return cells.map_categories(
        names, lambda name: name if name in other_names else re.sub(r"(?<=.)-\d{8}$", "", name)
    )


def _prefix_namespaces(job_column: Column, columns: ColumnResolver) -> Column:
    """Return the job ids as `namespace/name` in the rows that have a namespace."""
    if not columns.find_columns("namespace"):
        return job_column
    namespaces = columns.get_text_column("namespace").astype(str)
    names = job_column.astype(str)
    job_ids = (namespaces + "/" + names).where((namespaces != "") & (names != ""), names)
    return cells.parse_text_column(job_ids.rename(str(job_column.name)), "NFC")


def _validate_readable_fraction(
    rows: pd.DataFrame, job_column: Column, start_column: Column, duration_column: Column
) -> None:
    """Raise `InputError`, naming the main cause's column, if most `rows` are unreadable."""
    if rows["readable"].mean() >= 0.5:
        return
    unreadable_rows = rows[~rows["readable"]]
    has_no_job = unreadable_rows["job"] == ""
    has_no_start = unreadable_rows["start"].isna()
    remedy = "Write times as 2026-08-02T09:00:00Z, and durations as numbers."
    if has_no_job.mean() >= 0.5:
        invalid_cells = job_column[unreadable_rows.index[has_no_job]]
        remedy = f"Name the job on every row.{SINGLE_JOB_HINT}"
    elif has_no_start.mean() >= 0.5:
        invalid_cells = start_column[unreadable_rows.index[has_no_start]]
    else:
        invalid_cells = duration_column[unreadable_rows.index[~has_no_job]]
    cell = cells.parse_text_column(invalid_cells.head(1)).iloc[0]
    raise InputError(
        f"column {invalid_cells.name!r} cannot be read: line {invalid_cells.index[0]} has "
        f"{cell[:40]!r}, and {len(unreadable_rows) - 1:,} more lines are unreadable. {remedy}"
    )


def _compute_run_durations(
    columns: ColumnResolver,
    start_times: FloatArray,
    end_times: FloatArray,
    default_decimal_mark: str,
) -> FloatArray:
    """Return each run's seconds: its duration if the unit is known, or else end minus start."""
    elapsed = end_times - start_times
    if columns.has_time_only_ends():
        elapsed[elapsed < 0] += DAY
    seconds = _parse_duration_column(columns, elapsed, default_decimal_mark)

    uses_elapsed = np.isnan(seconds) & np.isfinite(elapsed)
    has_seconds = np.any(np.append(start_times[uses_elapsed], end_times[uses_elapsed]) % MINUTE)
    if uses_elapsed.any() and not has_seconds and np.mean(elapsed[uses_elapsed] == 0) > 0.1:
        raise InputError(
            "its times have no seconds, so runs that start and end in one minute have no "
            "duration. A spreadsheet may have dropped them: export it again with seconds, "
            "or add a column duration_s."
        )
    return np.where(uses_elapsed, elapsed, seconds).round(6)


def _parse_duration_column(
    columns: ColumnResolver, elapsed: FloatArray, default_decimal_mark: str
) -> FloatArray:
    """Return the duration column in seconds, with NaN if neither cell nor header has a unit."""
    column = columns.get_column("duration")
    seconds_per_unit = columns.get_seconds_per_duration_unit()
    if column.dtype.kind == "m":
        return cells.convert_to_floats(column.dt.total_seconds())
    if (columns.layout.decimal or default_decimal_mark) == ".":
        column = cells.try_convert_to_numeric(column)
    explicit_seconds = np.full(len(column), np.nan)
    if column.dtype.kind not in "iuf":
        column = cells.parse_text_column(column)
        explicit_seconds = cells.map_text_to_array(column, _parse_duration_cell, float)

    needs_number = np.isnan(explicit_seconds) & (np.isnan(elapsed) | (seconds_per_unit is not None))
    unitless_values = cells.parse_number_column(
        column.where(needs_number), columns.layout.decimal, default_decimal_mark
    )
    if (
        seconds_per_unit is None
        and np.isfinite(unitless_values).any()
        and not np.isfinite(elapsed).any()
    ):
        raise InputError(
            f"the unit of column {column.name!r} is ambiguous: seconds or milliseconds? Rename "
            "it duration_s or duration_ms, or set `duration_unit` under [csv] in the config."
        )
    return np.where(
        np.isnan(explicit_seconds), unitless_values * (seconds_per_unit or np.nan), explicit_seconds
    )


def _parse_duration_cell(cell: str) -> float | None:
    """Parse a duration. The comma is a decimal mark in `1,5s`, but not in `1 day, 0:00:00`."""
    cell = re.sub(r"^P(\d+D)?T", r"\1", cell)  # ISO 8601
    return parse_duration(cell if ":" in cell else cell.replace(",", ".", 1))

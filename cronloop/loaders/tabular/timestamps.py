"""Parsing of timestamp columns: datetimes, numbers, or text in spreadsheet formats."""

import re
import warnings
from contextlib import suppress
from datetime import UTC, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa

from cronloop.loaders.tabular.cells import (
    Column,
    convert_to_floats,
    convert_to_text,
    parse_text_column,
    try_convert_to_numeric,
)
from cronloop.model import DAY, MAX_TIMESTAMP, MIN_TIMESTAMP, MINUTE, FloatArray, InputError

_NUMERIC_DATE_PATTERN = r"^((\d{1,2})([./-])(\d{1,2})[./-](\d{4}|\d{2}))\b"
_UTC_OFFSET_PATTERN = (
    r":\d\d(?:[.,]\d+)?\s*(?:[AaPp][Mm]\s*)?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)\s*$|T\d{6}Z$"
)
_UNIX_EPOCH_SERIAL_DAYS = 25_569  # spreadsheets count days from 1900
# None makes pandas infer the format from the first cell. "mixed" accepts any, but is very slow.
_DATETIME_FORMATS = ("ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", None, "mixed")
_BATCH_CELL_COUNT = 50_000
_SAMPLE_CELL_COUNT = 100


def parse_timestamp_columns(
    columns: list[Column], timezone: tzinfo, day_first: bool | None
) -> list[FloatArray]:
    """Parse `columns` to Unix times in seconds, with NaN for each cell that is not a timestamp.

    `timezone` applies to cells without a UTC offset.
    """
    parsed_columns = [_parse_standard_timestamps(column, timezone) for column in columns]
    unparsed_columns = [
        column[np.isnan(unix_times)]
        for column, unix_times in zip(columns, parsed_columns, strict=True)
    ]
    text_columns = [convert_to_text(cells.dropna()) for cells in unparsed_columns]
    if day_first is None:
        day_first = _is_day_first(text_columns)

    for column, unix_times, cells in zip(columns, parsed_columns, text_columns, strict=True):
        indices = np.flatnonzero(np.isnan(unix_times) & column.notna())
        for batch_start in range(0, len(cells), _BATCH_CELL_COUNT):
            batch = slice(batch_start, batch_start + _BATCH_CELL_COUNT)
            unix_times[indices[batch]] = _parse_text_timestamps(
                cells.iloc[batch], timezone, day_first
            )
        unix_times[(unix_times <= MIN_TIMESTAMP) | (unix_times >= MAX_TIMESTAMP)] = np.nan
    return [unix_times.round(3) for unix_times in parsed_columns]


def lacks_utc_offset(cells: Column) -> bool:
    """Return whether the times in a few `cells` depend on the time zone in which they are read."""
    utc_times, shifted_times = (
        parse_timestamp_columns([cells], timezone, day_first=True)[0]
        for timezone in (UTC, ZoneInfo("Etc/GMT-1"))
    )
    return bool((utc_times > shifted_times).any())


def resolve_repeated_hour(
    start_times: FloatArray, end_times: FloatArray, jobs: Column, timezone: tzinfo
) -> None:
    """Move times that were read as the first pass of a repeated hour to the second, in place.

    A job's runs are in the second pass after its times step back once. In rows that are sorted by
    local time, the two passes alternate. An end follows its start.
    """

    def compute_shifts(times: FloatArray) -> FloatArray:
        index = pd.DatetimeIndex((times * 1000).astype("datetime64[ms]"), tz=UTC)
        naive_times = _convert_to_unix_times(index.tz_convert(timezone).tz_localize(None))
        return (_localize_naive_times(naive_times, timezone, is_dst=False) - times).round()

    start_shifts = compute_shifts(start_times)
    is_newest_first = np.nansum(np.sign(np.diff(start_times))) < 0
    indices = np.flatnonzero(start_shifts > 0)[:: -1 if is_newest_first else 1]
    repeated = pd.Series(start_times[indices], indices)
    for _, times in repeated.groupby(
        [jobs.to_numpy()[indices], (repeated - repeated.min()) // DAY]
    ):
        steps_back = times.diff() <= 0
        # Of two runs that span the change, the first seems an hour shorter.
        sort_keys = times + np.nan_to_num(end_times[times.index] - times) / MINUTE
        is_second = (
            steps_back.cummax()
            if steps_back.sum() == 1
            else sort_keys.rank(method="first") % 2 == 0
        )
        second_indices = times.index[is_second]
        start_times[second_indices] += start_shifts[second_indices]
    is_early = end_times < start_times
    end_times[is_early] += compute_shifts(end_times[is_early])


def _parse_standard_timestamps(column: Column, timezone: tzinfo) -> FloatArray:
    """Parse the cells that are datetimes, numbers or ISO 8601 text."""
    column = try_convert_to_numeric(column)
    if column.dtype.kind == "M":
        index = pd.DatetimeIndex(column)
        seconds = _convert_to_unix_times(index)
        return seconds if index.tz else _localize_naive_times(seconds, timezone)
    if column.dtype.kind in "iuf":
        return _convert_numeric_timestamps(convert_to_floats(column), timezone)
    cells = convert_to_text(column)
    # pyarrow is several times as fast, but requires ISO 8601 in all cells, with or without offset.
    for timestamp_type in (pa.timestamp("us", "UTC"), pa.timestamp("us")):
        with suppress(ValueError):
            texts = pa.array(cells.mask(cells == ""), pa.large_string(), from_pandas=True)
            texts[:_SAMPLE_CELL_COUNT].cast(timestamp_type)  # fails fast on another format
            return _parse_standard_timestamps(texts.cast(timestamp_type).to_pandas(), timezone)
    # pandas would also accept a bare year and the word "now".
    has_full_date = cells.str.len() >= len("2026-08-02")
    return _parse_with_format(cells.where(has_full_date), "ISO8601", timezone)


def _parse_text_timestamps(cells: Column, timezone: tzinfo, day_first: bool) -> FloatArray:
    cells = parse_text_column(cells).astype(str)
    cells = cells.str.replace(r"\s{2,}|\t", " ", regex=True)
    cells = cells.str.replace(r",(?<=:\d\d,)(?=\d)", ".", regex=True)
    cells = cells.str.replace(r"(?:UTC|GMT)(?=[+-]\d\d)", "", regex=True)
    cells = _convert_dates_to_iso(cells, day_first)

    is_numeric = cells.str.fullmatch(r"[\d.,eE+]+")
    unix_times = _convert_numeric_timestamps(
        convert_to_floats(cells.where(is_numeric, "").str.replace(",", ".")), timezone
    )
    is_date_text = np.isnan(unix_times) & cells.str.contains(r"\d{4}|-\d\d ").to_numpy()
    for datetime_format in _DATETIME_FORMATS:
        is_unparsed = is_date_text & np.isnan(unix_times)
        unix_times[is_unparsed] = _parse_with_format(cells[is_unparsed], datetime_format, timezone)
    return unix_times


def _convert_numeric_timestamps(values: FloatArray, timezone: tzinfo) -> FloatArray:
    """Convert `values` from spreadsheet serial days, seconds or milliseconds, by magnitude."""
    unix_times = np.select([values < 1e11, values < 1e13], [values, values / 1000], np.nan)
    is_serial_date = (values > 0) & (values < 1e5)
    unix_times[is_serial_date] = _localize_naive_times(
        (values[is_serial_date] - _UNIX_EPOCH_SERIAL_DAYS) * DAY, timezone
    )
    return unix_times


def _parse_with_format(cells: Column, datetime_format: str | None, timezone: tzinfo) -> FloatArray:
    """Parse `cells`. A failed parse is slow, so the format is first tried on every 1000th cell."""

    def parse_cells(subset: Column) -> FloatArray:
        with warnings.catch_warnings(action="ignore"):
            parsed = pd.to_datetime(
                subset, format=datetime_format, utc=True, errors="coerce", cache=False
            )
        return _convert_to_unix_times(pd.DatetimeIndex(parsed))

    if datetime_format != "mixed" and np.isnan(parse_cells(cells.iloc[::1000])).all():
        return np.full(len(cells), np.nan)
    unix_times = parse_cells(cells)
    if timezone is not UTC:
        is_local = np.isfinite(unix_times) & ~cells.str.contains(
            _UTC_OFFSET_PATTERN, na=True
        ).to_numpy(bool)
        unix_times[is_local] = _localize_naive_times(unix_times[is_local], timezone)
    return unix_times


def _localize_naive_times(
    naive_seconds: FloatArray, timezone: tzinfo, is_dst: bool = True
) -> FloatArray:
    """Convert `naive_seconds`, which are wall-clock times in `timezone`, to Unix times."""
    if timezone is UTC:
        return naive_seconds
    local_times = pd.DatetimeIndex((naive_seconds * 1000).round().astype("datetime64[ms]"))
    return _convert_to_unix_times(
        local_times.tz_localize(
            timezone, ambiguous=np.full(len(local_times), is_dst), nonexistent="shift_forward"
        )
    )


def _convert_to_unix_times(index: pd.DatetimeIndex) -> FloatArray:
    """Return `index` as seconds since the Unix epoch. Naive times are treated as UTC."""
    utc_index = index.tz_convert(None) if index.tz else index
    return np.asarray((utc_index.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s"))


def _convert_dates_to_iso(cells: Column, day_first: bool) -> Column:
    """Rewrite dates such as 02/08/2026 as 2026-08-02."""

    def format_iso_date(date_match: re.Match[str]) -> str:
        _, month, _, day, year = date_match.groups()
        if day_first:
            day, month = month, day
        century = "20" if len(year) == 2 else ""
        return f"{century}{year}-{month:0>2}-{day:0>2}"

    return cells.str.replace(_NUMERIC_DATE_PATTERN, format_iso_date, regex=True)


def _is_day_first(columns: list[Column]) -> bool:
    """Return whether the dates in `columns` are day-first. Raise `InputError` if ambiguous."""
    prefixes = [
        column.str.lstrip().str[: len("02/08/2026 ")].drop_duplicates() for column in columns
    ]
    dates = parse_text_column(pd.concat(prefixes, keys=[column.name for column in columns])).astype(
        str
    )
    parts = dates.str.extract(_NUMERIC_DATE_PATTERN).dropna()
    first_numbers = parts[1].astype(int)
    second_numbers = parts[3].astype(int)
    requires_day_first = any(first_numbers > 12)
    requires_month_first = any(second_numbers > 12)
    if requires_day_first != requires_month_first:
        return requires_day_first
    is_dotted = all(parts[2] == ".")
    if all(first_numbers == second_numbers) or (is_dotted and not requires_day_first):
        return True
    ambiguous_dates = parts[0][first_numbers != second_numbers]
    header, line_number = ambiguous_dates.index[0]
    raise InputError(
        f"column {header!r}, line {line_number}: "
        f"day and month are ambiguous in {ambiguous_dates.iloc[0]!r}. "
        "Write dates as 2026-08-02, or set `day_first` under [csv] in the config."
    )

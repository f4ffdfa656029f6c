"""Table cell formatting, shared by the terminal, the notebooks and the report page."""

from datetime import datetime
from typing import Any

import pandas as pd

from cronloop.model import escape_control_characters, format_table_number

_DATE_ONLY_COLUMNS = ("onset", "expected", "earliest", "latest")  # not accurate to the minute
_SETTING_COLUMNS = ("setpoint", "ceiling", "noise_floor", "kp")
_UNGROUPED_INTEGER_COLUMNS = ("year", "id")  # not counts, so no thousands separator
_MIN_FIXED_POINT_MAGNITUDE = 0.001


def format_table_columns(frame: pd.DataFrame) -> list[tuple[str, list[str]]]:
    """Return each column's heading and formatted cells, with a non-positional index first."""
    is_index_unnamed = frame.index.names == [None]
    is_index_positional = is_index_unnamed and frame.index.dtype.kind == "i"
    flat_frame = frame.reset_index(drop=is_index_positional, allow_duplicates=True)
    headings = [_format_column_heading(name) for name in flat_frame]
    if is_index_unnamed and not is_index_positional:
        headings[0] = ""
    return [
        (heading, _format_column_cells(heading, flat_frame.iloc[:, index]))
        for index, heading in enumerate(headings)
    ]


def _format_column_heading(name: object) -> str:
    parts = name if isinstance(name, tuple) else [name]
    return escape_control_characters(" ".join(map(str, parts)).strip())


def _format_column_cells(heading: str, column: pd.Series[Any]) -> list[str]:
    values = column.astype(object)
    timestamps = [value for value in values if isinstance(value, datetime)]
    include_time = heading not in _DATE_ONLY_COLUMNS and any(
        timestamp.hour > 0 or timestamp.minute > 0 for timestamp in timestamps
    )
    return [
        escape_control_characters(_format_cell(heading, value, include_time)) for value in values
    ]


def _format_cell(heading: str, value: Any, include_time: bool) -> str:
    if pd.isna(value) is True:
        return "–"
    match value:
        case bool():
            return "yes" if value else "no"
        case int() if heading.lower() in _UNGROUPED_INTEGER_COLUMNS or heading.endswith("_id"):
            return str(value)
        case int():
            return f"{value:,}"
        case float():
            return _format_float_cell(heading, value)
        case datetime():
            return f"{value:%Y-%m-%d %H:%M}" if include_time else f"{value:%Y-%m-%d}"
    return str(value)


def _format_float_cell(heading: str, value: float) -> str:
    if "tokens" in heading:
        return f"{value:,.0f}"
    if "cost" in heading and abs(value) >= 0.1:
        return f"{value:,.2f}"
    if heading.endswith("_pct"):
        return f"{value:+.0f}%"
    if 0 < abs(value) < _MIN_FIXED_POINT_MAGNITUDE or (
        heading in _SETTING_COLUMNS and value < 1000
    ):
        return f"{value:.4g}"
    return format_table_number(value)

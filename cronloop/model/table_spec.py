"""Table specifications, from which the DataFrames, the CSV, the JSON and the docstrings derive.

A column keeps its dtype when empty. The JSON may nest a value that the flat table joins into one
string, or splits into several columns such as `before`, `before_low` and `before_high`.
"""

from collections import ChainMap
from collections.abc import Callable, Container, Iterable
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Any

import pandas as pd

from cronloop.model.units import to_datetime

# A function of a row's item, or a dotted attribute path, whose value is None if any step is None.
type Getter[Item] = Callable[[Item], object] | str

UTC_DTYPE = pd.DatetimeTZDtype("us", "UTC")  # the dtype that pandas infers from aware datetimes
LOCAL_DATETIME = "datetimetz"  # in the scheduler's time zone, so the exact dtype varies


@dataclass(frozen=True)
class Column[Item]:
    """One column of a table that has a row for each `Item`.

    Attributes
    ----------
    dtype : str or DatetimeTZDtype
        A pandas dtype, or `LOCAL_DATETIME`. A `UTC_DTYPE` column also accepts Unix seconds.
    getter : Getter
        The source of the column's values. By default, the attribute `name`.
    json_getter : Getter
        The source of the nested values that replace the flat ones in the JSON, if any.
    in_json : bool
        False if the JSON has this column's values nested in another column.
    budget : str
        If set, the column exists only in an audit that has this budget.
    """

    name: str
    dtype: str | pd.DatetimeTZDtype
    description: str
    getter: Getter[Item] = ""
    _: KW_ONLY
    json_getter: Getter[Item] = ""
    in_json: bool = True
    budget: str = ""


class TableSpec[Item = Any]:
    """A table's columns in order, of which the one named `index`, if any, becomes the index."""

    def __init__(self, *columns: Column[Item], index: str | None = None) -> None:
        self.columns = columns
        self.index = index

    def drop_other_budget_columns(self, budgets: Container[str]) -> TableSpec[Item]:
        """Return this specification without the columns of any budget that is not in `budgets`."""
        columns = (
            column for column in self.columns if not column.budget or column.budget in budgets
        )
        return TableSpec(*columns, index=self.index)

    def build_frame(self, items: Iterable[Item], for_json: bool = False) -> pd.DataFrame:
        """Return a row for each of `items`: flat, or with nested values if `for_json`."""
        items = list(items)
        series_by_name = {}
        for column in self.columns:
            if for_json and column.json_getter:
                series_by_name[column.name] = _build_series(items, column.json_getter, "object")
            elif column.in_json or not for_json:
                getter = column.getter or column.name
                series_by_name[column.name] = _build_series(items, getter, column.dtype)
        frame = pd.DataFrame(series_by_name)
        return frame.set_index(self.index) if self.index else frame

    def assemble_frame(self, source: Any, **derived_columns: object) -> pd.DataFrame:
        """Return a frame of whole columns: those in `derived_columns`, or else `source[name]`."""
        columns = ChainMap(derived_columns, source)
        return self.conform_frame(
            pd.DataFrame({column.name: columns[column.name] for column in self.columns})
        )

    def conform_frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Select, order and cast the columns of an aggregated `frame`, keeping its index."""
        dtypes = {column.name: column.dtype for column in self.columns if column.name != self.index}
        # Selecting and casting are slow even if they change nothing, so both are conditional.
        if list(frame) != list(dtypes):
            frame = frame[list(dtypes)]
        casts = {
            name: dtypes[name]
            for name, dtype in zip(dtypes, frame.dtypes, strict=True)
            if dtypes[name] not in (LOCAL_DATETIME, dtype)
        }
        return frame.astype(casts) if casts else frame

    def document_columns[Method](self, method: Method) -> Method:
        """A decorator that appends each column's name, dtype and description to a docstring."""
        entries = [
            f"{column.name} : {column.dtype}\n    {column.description}" for column in self.columns
        ]
        method.__doc__ = "\n".join([f"{method.__doc__}\n", *entries])
        return method


def _build_series[Item](items: list[Item], getter: Getter[Item], dtype: Any) -> pd.Series[Any]:
    values: list[Any] = items
    if isinstance(getter, str):
        for name in getter.split("."):
            values = [None if value is None else getattr(value, name) for value in values]
    else:
        values = list(map(getter, items))
    if dtype == "str":
        return build_string_column(values)
    if dtype is UTC_DTYPE:
        values = [
            value if isinstance(value, datetime | None) else to_datetime(value) for value in values
        ]
    return pd.Series(values, dtype=dtype)


def build_string_column(values: Iterable[object]) -> pd.Series[str]:
    """Return a string column, with "?" for each lone surrogate, which pyarrow cannot store.

    Lone surrogates occur in paths that are not valid UTF-8.
    """
    strings = [
        None if value is None else str(value).encode(errors="replace").decode() for value in values
    ]
    return pd.Series(strings, dtype="str")

"""A table sorted by header clicks. All rows are sorted, but at most `_MAX_ROWS` are sent."""

from collections.abc import Callable, Sequence
from pathlib import Path

import anywidget
import pandas as pd
import traitlets

from cronloop.messages.cells import format_table_columns

_MAX_ROWS = 200


class TableWidget(anywidget.AnyWidget):
    _esm = Path(__file__).with_suffix(".js")
    view = traitlets.Dict().tag(sync=True)

    def __init__(self, on_sort: Callable[[], None], on_open: Callable[[str], None]) -> None:
        super().__init__()
        self._on_sort = on_sort
        self._on_open = on_open
        self._sort_column: str | None = None
        self._ascending = False
        self.on_msg(self._handle_click)

    def show_table(self, table: pd.DataFrame, title: str, job_ids: Sequence[str] = ()) -> None:
        """Show `table`. If `job_ids` are given, a click on a row opens its job."""
        self._table = table.reset_index(drop=True)
        self._job_ids = job_ids
        self._title = title
        self._send_rows()

    @property
    def sort_expression(self) -> str:
        """The source of the `sort_values` call that reproduces the displayed order, or ""."""
        if self._sort_column not in self._table:
            return ""
        return f".sort_values({self._sort_column!r}, ascending={self._ascending}, kind='stable')"

    def _handle_click(self, _: object, target: int | str, buffers: object) -> None:
        if isinstance(target, str):
            self._on_open(target)
        else:
            self._sort_by_column(target)

    def _sort_by_column(self, column_index: int) -> None:
        column = self._table.columns[column_index]
        self._ascending = column == self._sort_column and not self._ascending
        self._sort_column = column
        self._send_rows()
        self._on_sort()

    def _send_rows(self) -> None:
        table = self._table
        if self._sort_column in table:
            table = table.sort_values(
                str(self._sort_column), ascending=self._ascending, kind="stable"
            )
        truncation_note = f". These are the first {_MAX_ROWS}." if len(table) > _MAX_ROWS else ""
        self.view = {
            "title": self._title + truncation_note,
            "columns": format_table_columns(table.head(_MAX_ROWS)) if len(table) else [],
            "jobIds": [self._job_ids[index] for index in table.index[:_MAX_ROWS] if self._job_ids],
            "sortColumn": self._sort_column,
            "sortOrder": "ascending" if self._ascending else "descending",
        }

"""Columns that several tables share, and conversions of a table for JSON and for display."""

from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd

from cronloop.model import Column, Mesh

type Row = dict[str, Any]


def list_job_identity_columns(job_path: str) -> list[Column[Any]]:
    """Return the columns with which a table of jobs starts, for the job at `job_path`."""
    return [
        Column("job_id", "str", "The job's id.", f"{job_path}.id"),
        Column("name", "str", "The job's name in the scheduler.", f"{job_path}.name"),
    ]


def define_list_column[Item](
    name: str, description: str, getter: Callable[[Item], Iterable[str]], separator: str = "; "
) -> Column[Item]:
    """Return a column that is a list in the JSON, and joined by `separator` in the flat table."""
    return Column(
        name, "str", description, lambda item: separator.join(getter(item)), json_getter=getter
    )


def convert_to_json_rows(table: pd.DataFrame) -> list[Row]:
    """Return the rows of `table` as dicts, with None for a missing value."""
    table = table.reset_index(drop=not any(table.index.names))
    object_table = table.astype(object).where(table.notna(), None)
    return [dict(zip(object_table.columns, row, strict=True)) for row in object_table.to_numpy()]


def index_by_job_label(table: pd.DataFrame, mesh: Mesh) -> pd.DataFrame:
    """Index `table` by unique job label, and convert its times to the scheduler's time zone."""
    job_ids = table.get("job_id", table.index)
    labels = pd.Index(job_ids.map({job.id: job.label for job in mesh.all_jobs}), name="job")
    table = table.drop(columns=["job_id", "name"], errors="ignore").set_axis(labels)
    for column in table.select_dtypes("datetimetz"):
        table[column] = table[column].dt.tz_convert(mesh.timezone)
    return table


def select_nonempty_columns(table: pd.DataFrame, columns: str) -> pd.DataFrame:
    """Select the space-separated `columns` of `table`, omitting any that is entirely null."""
    return table[columns.split()].dropna(axis="columns", how="all")

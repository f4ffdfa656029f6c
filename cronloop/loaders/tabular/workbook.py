"""Reading of the runs in an Excel workbook."""

import warnings
from datetime import datetime, time
from typing import IO

import pandas as pd

from cronloop.loaders.tabular.columns import SINGLE_JOB_HINT
from cronloop.loaders.tabular.csv_file import parse_csv_text
from cronloop.loaders.tabular.headers import count_header_roles, list_role_headers, normalize_label
from cronloop.loaders.tabular.raw_table import RawTable
from cronloop.model import CsvLayout, InputError, format_list


def read_workbook_table(file: IO[bytes], layout: CsvLayout) -> RawTable:
    """Return the rows of the sheets whose headers match the most roles.

    A sheet is parsed as CSV, which handles title rows, repeated headers and blank rows.
    """
    with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
        sheets = pd.read_excel(
            file, sheet_name=None, header=None, dtype=object, engine="openpyxl", na_filter=False
        )
    tables = {
        name: parse_csv_text(
            sheet.map(_drop_midnight_time).to_csv(header=False, index=False), layout
        ).table
        for name, sheet in sheets.items()
    }
    role_counts = {
        name: count_header_roles(table.columns, layout) for name, table in tables.items()
    }
    other_names = [name for name, count in role_counts.items() if count < max(role_counts.values())]
    run_tables = [table for name, table in tables.items() if name not in other_names]
    has_job_column = layout.job or not set(map(normalize_label, run_tables[0])).isdisjoint(
        list_role_headers("job", layout)
    )
    if len(run_tables) > 1 and not has_job_column:
        raise InputError(
            f"several sheets have runs, but no column names their job.{SINGLE_JOB_HINT}"
        )
    note = f"Sheets without the columns of the runs are not read: {format_list(other_names)}."
    return RawTable(pd.concat(run_tables), notes=(note,) if other_names else ())


def _drop_midnight_time(cell: object) -> object:
    """Return a date cell as a date, which may have its time in another column."""
    return cell.date() if isinstance(cell, datetime) and cell.time() == time() else cell

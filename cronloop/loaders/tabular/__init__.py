"""Loader for any other scheduler: a table with one row per run, in a file or a DataFrame."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO
from zipfile import ZipExtFile

import pandas as pd
import pyarrow as pa

from cronloop.loaders import files
from cronloop.loaders.builder import MeshBuilder, SearchPaths, SourceLocation
from cronloop.loaders.paths import is_file
from cronloop.loaders.tabular.csv_file import read_csv_table
from cronloop.loaders.tabular.json_file import read_json_table
from cronloop.loaders.tabular.raw_table import RawTable
from cronloop.loaders.tabular.rows import read_run_table
from cronloop.loaders.tabular.workbook import read_workbook_table
from cronloop.model import CsvLayout, InputError, Policy


def _read_parquet_table(file: IO[bytes], layout: CsvLayout) -> RawTable:
    return RawTable(pd.read_parquet(pa.BufferReader(file.read())))


_READER_BY_FORMAT: dict[str, Callable[[IO[bytes], CsvLayout], RawTable]] = {
    "CSV": read_csv_table,
    "JSON": read_json_table,
    "JSON Lines": partial(read_json_table, is_line_delimited=True),
    "Parquet": _read_parquet_table,
    "Excel": read_workbook_table,
}
_FORMAT_BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".zip"], "CSV"),
    **dict.fromkeys([".jsonl", ".ndjson"], "JSON Lines"),
    ".json": "JSON",
    ".parquet": "Parquet",
    ".xlsx": "Excel",
}
# What the libraries raise for a damaged file. An XML parser's error is a SyntaxError.
_INVALID_FILE_ERRORS = (
    *files.CORRUPT_FILE_ERRORS,
    ValueError,
    LookupError,
    SyntaxError,
    RecursionError,
)


def find_tabular_source(path: Path) -> SourceLocation | None:
    """Return the source location for `path` if it is a file in a format of tables."""
    if not is_file(path):
        return None
    if path.suffix.lower() in (".xls", ".ods"):
        raise InputError(f"{path}: this kind of workbook is not read. Save it as .xlsx or CSV.")
    if _get_format_name(path) or _get_format_name(_strip_compression_suffix(path)):
        return SourceLocation(read_tabular, root=path.parent, entry_path=path, source=path)
    return None


def _get_format_name(path: Path) -> str | None:
    return _FORMAT_BY_SUFFIX.get(path.suffix.lower())


def _strip_compression_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in files.OPENERS_BY_SUFFIX else path


def read_tabular(location: SourceLocation, policy: Policy) -> MeshBuilder:
    """Read the jobs and runs from the table file at `location`."""
    path = location.entry_path
    content_path = _strip_compression_suffix(path)
    format_name = _get_format_name(content_path) or "CSV"
    try:
        with files.open_decompressed(path) as file:
            if isinstance(file, ZipExtFile):
                format_name = _get_format_name(Path(file.name)) or format_name
            raw_table = _READER_BY_FORMAT[format_name](file, policy.csv)
    except InputError as error:
        raise InputError(
            f"{path} ({format_name}): {str(error).removeprefix(f'{path}: ')}"
        ) from None
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: not {error.encoding.upper()} text. "
            f"Save it as {format_name} UTF-8, or set `encoding` under [csv]."
        ) from None
    except _INVALID_FILE_ERRORS as error:
        raise InputError(
            f"{path}: cannot be read as {format_name} ({error}). Export it again."
        ) from None

    builder = read_run_table(raw_table, path, policy, format_name, content_path.stem)
    builder.search_paths = SearchPaths(
        location.root, SearchPaths.from_root(location.root).workspaces
    )
    return builder

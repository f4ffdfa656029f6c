"""Read-only access to a scheduler's SQLite database, without side effects on its files."""

import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from cronloop.loaders.paths import exists
from cronloop.model import InputError

type DatabaseRow = dict[str, Any]
type QueryResults = dict[str, list[DatabaseRow]]  # by query name; unsupported queries are absent
_WAL_FORMAT_VERSION = b"\x02"  # byte 18 of the header
_MTIME_RESOLUTION_SECONDS = 0.02  # two writes closer than this may get the same mtime


def run_queries(path: Path, **queries: str) -> QueryResults:
    """Return the rows of each of `queries` by name, all from one transaction.

    A query whose table or columns do not exist is omitted from the result.
    """
    path = path.resolve()
    try:
        # Read-only mode would create a -wal file next to an idle database. Immutable mode does not,
        # but it takes no locks, so its results are valid only if there was no concurrent write.
        if signature := _get_mtime_and_size_if_idle_wal(path):
            time.sleep(_MTIME_RESOLUTION_SECONDS)
            with suppress(sqlite3.DatabaseError):
                results = _execute_in_transaction(path, "mode=ro&immutable=1", queries)
                if signature == _get_mtime_and_size_if_idle_wal(path):
                    return results
        return _execute_in_transaction(path, "mode=ro", queries)
    except sqlite3.Error as error:
        if "malformed database schema" in str(error) and sqlite3.sqlite_version_info < (3, 37):
            raise InputError(
                f"{path}: its STRICT tables need SQLite 3.37, and this Python has "
                f"SQLite {sqlite3.sqlite_version}. Use a Python built with a newer SQLite."
            ) from None
        raise InputError(
            f"{path}: cannot be read as a SQLite database ({error}). "
            "If it is a copy, copy it again with its -wal file."
        ) from None


def _get_mtime_and_size_if_idle_wal(path: Path) -> tuple[int, int] | None:
    """Return the mtime and size of a WAL database with no open connection, else None."""
    with path.open("rb") as file:
        is_idle = file.read(19)[18:] == _WAL_FORMAT_VERSION and not exists(Path(f"{path}-wal"))
    return (path.stat().st_mtime_ns, path.stat().st_size) if is_idle else None


def _execute_in_transaction(
    path: Path, uri_parameters: str, queries: dict[str, str]
) -> QueryResults:
    results = {}
    with closing(
        sqlite3.connect(f"{path.as_uri()}?{uri_parameters}", uri=True, timeout=10)
    ) as connection:
        connection.row_factory = sqlite3.Row
        connection.text_factory = lambda data: data.decode(errors="replace")
        connection.execute("BEGIN")
        for name, sql in queries.items():
            try:
                results[name] = [dict(row) for row in connection.execute(sql)]
            except sqlite3.OperationalError as error:
                if not str(error).startswith("no such"):
                    raise
    return results


def build_unknown_schema_error(path: Path, expected_schema: str) -> InputError:
    return InputError(
        f"{path}: unknown schema. Looked for {expected_schema}. "
        "If the scheduler is newer than cronloop, export its runs as a CSV (docs/sources.md)."
    )

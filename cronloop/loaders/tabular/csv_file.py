"""Reading of a CSV file into a table of strings."""

import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import chain, islice, product
from typing import IO, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cronloop.loaders import files
from cronloop.loaders.tabular.fast_csv import parse_well_formed_csv
from cronloop.loaders.tabular.headers import count_header_roles
from cronloop.loaders.tabular.raw_table import RawTable
from cronloop.model import CsvLayout, InputError, IntArray

type CsvDialect = dict[str, Any]  # arguments for `csv.reader`
type CsvRow = list[str]
type PackedBatch = tuple[IntArray, NDArray[np.object_]]  # line numbers, and their cells

_LINE_TERMINATORS = ("\n", "\r")
_MAX_PREAMBLE_LINES = 50
_SUFFICIENT_ROLE_COUNT = 3
_BATCH_ROW_COUNT = 2000
_SAMPLE_ROW_COUNT = 200
_BLOCK_CHARACTERS = 2**20
_MALFORMED_ROW = ["\0"]  # a sentinel; no real row contains NUL
_MIN_ROWS_PER_MALFORMED_ROW = 1000
# `gh run list` omits its header when redirected to a file.
_GH_HEADER = "status\tconclusion\ttitle\tworkflow\tbranch\tevent\tid\telapsed\tstarted"
_GH_LINE_PATTERN = re.compile(r"(completed|in_progress|queued|waiting|pending)(\t[^\t]*){8}")
_YEAR_PATTERN = re.compile(r"\b20\d\d\b")
_TIME_PATTERN = re.compile(r"\d:\d\d|\d{10}")


def read_csv_table(file: IO[bytes], layout: CsvLayout) -> RawTable:
    """Read the rows below the header, and report malformed rows separately."""
    # Detect the encoding from the byte order mark, with UTF-8 as the default.
    encoding = layout.encoding or json.detect_encoding(file.read(4))
    file.seek(0)
    blocks: list[str] = []
    with io.TextIOWrapper(file, encoding, newline="\n") as text_file:
        while block := text_file.read(_BLOCK_CHARACTERS) + text_file.readline(
            files.MAX_LINE_BYTES + 1
        ):
            # A crash leaves NUL bytes, and concatenated files leave byte order marks.
            blocks.append(block.replace("\0", "").replace("\ufeff", ""))
            if len(block) - block.rfind("\n", 0, _BLOCK_CHARACTERS) > files.MAX_LINE_BYTES:
                raise files.build_line_too_long_error(len("".join(blocks).splitlines()))
    return parse_csv_text("".join(blocks), layout)


def parse_csv_text(text: str, layout: CsvLayout) -> RawTable:
    """Parse `text` with pyarrow if it is well-formed, or else row by row."""
    csv.field_size_limit(files.MAX_LINE_BYTES)
    first_lines = list(
        islice(io.StringIO(text[:_BLOCK_CHARACTERS], newline=""), 2 * _MAX_PREAMBLE_LINES)
    )
    dialect, header, first_row_index = _detect_dialect_and_header(first_lines, layout)
    decimal_mark = "," if dialect["delimiter"] == ";" else "."
    if first_row_index == 1 and text.endswith("\n"):
        table = parse_well_formed_csv(text.encode(), header, dialect["delimiter"])
        if table is not None:
            return RawTable(table, decimal_mark)

    lines = list(io.StringIO(text, newline=""))
    column_count = len(header)

    # Lines above the header are a title, or the remainder of an older file.
    malformed_lines = [
        line_index + 1
        for line_index in range(first_row_index)
        if _is_data_row(lines[line_index], dialect, column_count)
    ]
    overlong_rows = {}
    last_line_number = len(lines)
    is_possibly_truncated = lines and not lines[-1].endswith(_LINE_TERMINATORS)
    batches = []
    for rows in _iter_row_batches(lines, first_row_index, dialect):
        for line_number, row in [pair for pair in rows.items() if len(pair[1]) != column_count]:
            if row == _MALFORMED_ROW or (
                0 < len(row) < column_count and _is_truncated_row(lines, line_number)
            ):
                malformed_lines.append(line_number)
                del rows[line_number]
            elif "".join(row[column_count:]).strip():
                overlong_rows[line_number] = rows.pop(line_number)
            else:
                rows[line_number] = (row + [""] * column_count)[:column_count]
        batches.append(_convert_rows_to_interned_arrays(rows, header))
    table = _concatenate_batches(batches, header)

    if overlong_rows and not _are_overlong_rows_from_truncation(
        list(overlong_rows.values()), table
    ):
        raise InputError(
            f"line {min(overlong_rows)} has more cells than the header. "
            f"Quote cells that hold a {dialect['delimiter']!r}."
        )
    malformed_lines += overlong_rows
    if (
        is_possibly_truncated
        and last_line_number in table.index[-1:]
        and _is_last_cell_truncated(table)
    ):
        table = table[:-1]
        malformed_lines.append(last_line_number)
    return RawTable(
        table,
        decimal_mark,
        malformed_lines=tuple(sorted(malformed_lines)),
    )


def _convert_rows_to_interned_arrays(rows: dict[int, CsvRow], header: CsvRow) -> PackedBatch:
    """Convert `rows` to arrays. Repeated strings are interned, which saves much memory."""
    flat_cells = np.fromiter(chain.from_iterable(rows.values()), object, len(rows) * len(header))
    cells = flat_cells.reshape(len(rows), len(header))
    for column in cells.T:
        if len(set(column[:_SAMPLE_ROW_COUNT])) < _SAMPLE_ROW_COUNT / 2:
            codes, texts = pd.factorize(column)
            column[:] = texts[codes]
    return np.fromiter(rows, int), cells


def _concatenate_batches(batches: list[PackedBatch], header: CsvRow) -> pd.DataFrame:
    """Join `batches` into a table, without the repeated headers of concatenated files."""
    line_numbers, cells = map(
        np.concatenate, zip(_convert_rows_to_interned_arrays({}, header), *batches, strict=True)
    )
    table = pd.DataFrame(cells, line_numbers, header, dtype=object, copy=False)
    candidate_indices = np.flatnonzero(cells[:, :1] == header[:1])
    header_line_numbers = line_numbers[
        candidate_indices[(cells[candidate_indices] == header).all(axis=1)]
    ]
    return table.drop(header_line_numbers) if len(header_line_numbers) else table


def _is_truncated_row(lines: list[str], line_number: int) -> bool:
    """Return whether a short row has no line terminator, or is rewritten on the next line."""
    line, *next_lines = (text.rstrip() for text in lines[line_number - 1 : line_number + 1])
    is_rewritten = any(text != line and text.startswith(line) for text in next_lines if line)
    return is_rewritten or not lines[line_number - 1].endswith(_LINE_TERMINATORS)


def _are_overlong_rows_from_truncation(overlong_rows: list[CsvRow], table: pd.DataFrame) -> bool:
    """Return whether `overlong_rows` are a few truncated rows, each joined to a complete row.

    Otherwise they contain cells with unquoted delimiters.
    """
    if table.empty or len(overlong_rows) > 1 + len(table) / _MIN_ROWS_PER_MALFORMED_ROW:
        return False
    reference_row = max(table.tail().to_numpy().tolist(), key=_find_time_cell_indices)
    time_indices = _find_time_cell_indices(reference_row)
    tails = [row[-len(reference_row) :] for row in overlong_rows]
    return bool(time_indices) and all(
        time_indices <= _find_time_cell_indices(tail) for tail in tails
    )


def _find_time_cell_indices(row: CsvRow) -> set[int]:
    return {index for index, cell in enumerate(row) if _TIME_PATTERN.search(cell)}


def _is_last_cell_truncated(table: pd.DataFrame) -> bool:
    """Return whether the last cell is only a prefix of another value in its column."""
    other_cells: list[str] = table.iloc[:, -1].tolist()
    last_cell = other_cells.pop()
    return (
        last_cell.isalpha()
        and last_cell not in other_cells
        and any(cell.startswith(last_cell) for cell in other_cells)
    )


def _detect_dialect_and_header(
    lines: list[str], layout: CsvLayout
) -> tuple[CsvDialect, CsvRow, int]:
    """Return the dialect, the header, and the index of the first data line.

    The header is the first line that matches enough roles with any delimiter, or else the line that
    matches the most.
    """
    dialects: list[CsvDialect] = [
        {"delimiter": delimiter, "skipinitialspace": True} for delimiter in ",;\t|"
    ]
    if not lines:
        return dialects[0], [], 0
    if _GH_LINE_PATTERN.fullmatch(lines[0]):
        return {"delimiter": "\t", "quoting": csv.QUOTE_NONE}, _GH_HEADER.split(), 0

    def score_header(candidate: tuple[int, CsvDialect]) -> int:
        line_index, dialect = candidate
        is_title = _YEAR_PATTERN.search(lines[line_index])
        max_score = _SUFFICIENT_ROLE_COUNT - 1 if is_title else _SUFFICIENT_ROLE_COUNT
        return min(
            count_header_roles(_parse_csv_line(lines[line_index], dialect), layout), max_score
        )

    line_indices = range(min(len(lines), _MAX_PREAMBLE_LINES))
    line_index, dialect = max(product(line_indices, dialects), key=score_header)
    reader = csv.reader(lines[line_index : line_index + _MAX_PREAMBLE_LINES], **dialect)
    return dialect, next(reader), line_index + reader.line_num


def _iter_row_batches(
    lines: list[str], line_index: int, dialect: CsvDialect
) -> Iterator[dict[int, CsvRow]]:
    """Yield batches of rows keyed by first line number, clearing `lines` as they are consumed.

    If strict parsing fails, the line is parsed alone. It is malformed if it has an unterminated
    quote.
    """
    while line_index < len(lines):
        offset = line_index
        remaining_lines = map(lines.__getitem__, range(line_index, len(lines)))
        reader = csv.reader(remaining_lines, strict=True, **dialect)
        rows = {}
        try:
            for row in islice(reader, _BATCH_ROW_COUNT):
                rows[line_index + 1] = row
                line_index = offset + reader.line_num
        except csv.Error:
            row = _parse_csv_line(lines[line_index].rstrip("\r\n") + "\n", dialect)
            line_index += 1
            rows[line_index] = _MALFORMED_ROW if row[-1].endswith("\n") else row
        yield rows
        lines[offset:line_index] = [""] * (line_index - offset)


def _is_data_row(line: str, dialect: CsvDialect, column_count: int) -> bool:
    return bool(_TIME_PATTERN.search(line)) and len(_parse_csv_line(line, dialect)) == column_count


def _parse_csv_line(line: str, dialect: CsvDialect) -> CsvRow:
    return next(csv.reader([line], **dialect), [])

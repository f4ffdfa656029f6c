"""Conversion of a table's token and cost columns to the fields of run records."""

import re

import numpy as np

from cronloop.loaders.tabular import cells
from cronloop.loaders.tabular.cells import Column
from cronloop.loaders.tabular.columns import ColumnResolver
from cronloop.loaders.tabular.headers import normalize_label
from cronloop.loaders.usage import LoggedUsage, normalize_usage
from cronloop.model import FloatArray, InputError, TokenBasis, format_list

# In the order of the fields of `LoggedUsage`.
_TOKEN_ROLES = ("input", "output", "tokens", "cached", "cache_write", "reasoning")
_CURRENCY_SYMBOLS = "$€£¥"


def parse_usage_columns(
    columns: ColumnResolver, is_readable: Column, default_decimal_mark: str
) -> dict[str, FloatArray]:
    """Return the token and cost fields for which the table has columns.

    In a row that `is_readable`, an unparsable cell or a contradictory total raises `InputError`.
    """

    def parse_role_column(role: str) -> FloatArray:
        column = columns.get_column(role).where(is_readable)
        numbers = column
        if role == "cost" and column.dtype.kind not in "iuf":
            numbers = _strip_currency(cells.parse_text_column(column))
        values = cells.parse_number_column(
            numbers, columns.layout.decimal, default_decimal_mark, is_count=role != "cost"
        )
        invalid_cells = column[cells.compute_nonempty_cell_mask(column, values) & np.isnan(values)]
        if len(invalid_cells):
            raise InputError(
                f"column {column.name!r}, line {invalid_cells.index[0]}: "
                f"{str(invalid_cells.iloc[0])[:40]!r} is not a number. "
                "Export exact values, and leave an unknown value empty."
            )
        return values

    fields = {"cost": parse_role_column("cost")} if columns.find_columns("cost") else {}
    headers = {role: columns.get_column(role).name for role in _TOKEN_ROLES}
    if not any(headers.values()):
        return fields
    counts = {role: parse_role_column(role) for role in _TOKEN_ROLES}
    if headers["cached"]:  # exports omit a count of 0
        counts["cached"] = np.nan_to_num(counts["cached"])
    # OpenAI's "prompt" and "cached" tokens overlap. Anthropic's "input" and "cache read" do not.
    includes_cache = "prompt" in normalize_label(headers["input"]) or (
        headers["cached"] and "read" not in normalize_label(headers["cached"])
    )
    usage_fields, is_contradictory = normalize_usage(
        LoggedUsage._make(
            [*counts.values(), np.array(bool(includes_cache)), np.array(TokenBasis.WHOLE)]
        )
    )
    if is_contradictory.any():
        total_header = headers.pop("tokens")
        part_headers = [repr(header) for header in headers.values() if header]
        raise InputError(
            f"line {is_readable.index[is_contradictory][0]}: column {total_header!r} is less "
            f"than the sum of {format_list(part_headers, len(part_headers))}. "
            "Correct the values, or remove the column of totals."
        )
    return fields | usage_fields


def _strip_currency(column: Column) -> Column:
    """Remove the one currency of `column` from its cells. An amount in parentheses is a credit."""
    symbols = sorted(set("".join(column.cat.categories)).intersection(_CURRENCY_SYMBOLS))
    if len(symbols) > 1:
        raise InputError(
            f"column {column.name!r} has amounts in {format_list(symbols)}. Convert them to one."
        )
    currency_pattern = re.compile(rf"[A-Z]{{0,2}}[{_CURRENCY_SYMBOLS}]|[A-Z]{{3}}")
    return cells.map_categories(
        column, lambda cell: re.sub(r"^\((.*)\)$", r"-\1", currency_pattern.sub("", cell).strip())
    )

"""Parsing of table cells as text and numbers, from typed values or spreadsheet formats.

One format applies to a whole column, and an ambiguous column raises `InputError`.
"""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from cronloop.model import BoolArray, FloatArray, InputError, IntArray

type Column = pd.Series[Any]  # named by its header

_PADDING_CHARACTERS = " \t\r\n\0\xa0\u200b\u3000\ufeff"
_NULL_VALUE_PATTERN = re.compile(r"(?i)|[-–—]|<?(none|null|nil)>?|nan|nat|n/a|\\n")

_DECIMAL_POINT_PATTERN = r"[+-]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d*)(?:\.\d*)?(?:[eE][+-]?\d+)?"
_DECIMAL_COMMA_PATTERN = r"[+-]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*)(?:,\d*)?(?:[eE][+-]?\d+)?"


def parse_text_column(column: Column, unicode_form: Literal["NFC", "NFKC"] = "NFKC") -> Column:
    """Return `column` as normalized categorical text, so each distinct value is processed once.

    The default `unicode_form` converts full-width characters to their ASCII equivalents.
    """
    if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
        column = convert_to_text(column)  # a cell may be a list, which is unhashable
    codes, unique_values = pd.factorize(column)
    strings = _convert_to_str(pd.Series(unique_values)).tolist()
    normalized = [
        unicodedata.normalize(unicode_form, text).strip(_PADDING_CHARACTERS) for text in strings
    ]
    # A missing cell has code -1, which selects the final empty string.
    return build_text_column([*normalized, ""], codes, column)


def build_text_column(texts: list[str], indices: IntArray, template: Column) -> Column:
    """Return a categorical column of `texts[indices]`, with the index and name of `template`."""
    codes, unique_values = pd.factorize(np.array(texts, object))
    cells = pd.Categorical.from_codes(codes[indices], pd.Index(unique_values))
    return pd.Series(cells, template.index, name=template.name)


def map_categories(column: Column, function: Callable[[str], str]) -> Column:
    """Return the categorical text `column` with `function` applied to each category."""
    texts = list(map(function, column.cat.categories))
    return build_text_column(texts, column.cat.codes.to_numpy(), column)


def map_text_to_array(column: Column, function: Callable[[str], Any], dtype: type) -> NDArray[Any]:
    """Return `function(cell)` for each cell of a categorical `column`, computed once per value."""
    codes = column.cat.codes.to_numpy()
    used_codes = np.flatnonzero(np.bincount(codes))
    values: NDArray[Any] = np.zeros(len(column.cat.categories), dtype)
    values[used_codes] = list(map(function, column.cat.categories[used_codes].tolist()))
    return values[codes]


def compute_nonempty_cell_mask(column: Column, values: FloatArray) -> BoolArray:
    """Return a mask of the cells that parsed to finite `values` or hold unparsable text."""
    is_nonempty = np.isfinite(values)
    if column.dtype.kind == "O":
        is_nonempty[~is_nonempty] = ~map_text_to_array(
            parse_text_column(column[~is_nonempty]), _NULL_VALUE_PATTERN.fullmatch, bool
        )
    return is_nonempty


def convert_to_text(column: Column) -> Column:
    if column.dtype == object and pd.api.types.infer_dtype(column, skipna=False) == "string":
        return column
    return _convert_to_str(column).where(column.notna(), "")


def _convert_to_str(column: Column) -> Column:
    """Cast to the str dtype. pyarrow cannot store a lone surrogate, so each becomes "?"."""
    try:
        return column.astype(str)
    except UnicodeEncodeError:
        return column.map(lambda cell: str(cell).encode(errors="replace").decode()).astype(str)


def try_convert_to_numeric(column: Column) -> Column:
    """Return `column` as floats if every cell is a plain number or empty, or else unchanged.

    This is much faster than parsing each cell.
    """
    if column.dtype.kind == "O":
        with suppress(ValueError, TypeError):
            # pyarrow's error is a ValueError or a TypeError, and a text column fails at once.
            texts = pa.array(column.mask(column == ""), pa.large_string(), from_pandas=True)
            numbers = texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
            return pd.Series(numbers, column.index, name=column.name).where(np.isfinite(numbers))
    return column


def convert_to_floats(cells: Column) -> FloatArray:
    """Return `cells` as floats, with NaN for each that is not a finite number."""
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    return np.where(np.isinf(numbers), np.nan, numbers)


def parse_number_column(
    column: Column, decimal_mark: str | None, default_mark: str, is_count: bool = False
) -> FloatArray:
    """Parse `column` as numbers, with NaN for each non-numeric cell.

    `decimal_mark` comes from the config, and `default_mark` is inferred from the delimiter. If
    `is_count`, a mark that gives only integers takes precedence over both.
    """
    if column.dtype.kind in "iuf":
        return convert_to_floats(column)
    column = parse_text_column(column)
    unique_cells = column.drop_duplicates()
    values = np.full(len(column.cat.categories), np.nan)
    values[unique_cells.cat.codes] = _parse_formatted_numbers(
        unique_cells.astype(str), decimal_mark, default_mark, is_count
    )
    return values[column.cat.codes.to_numpy()]


def _parse_formatted_numbers(
    column: Column, decimal_mark: str | None, default_mark: str, is_count: bool
) -> FloatArray:
    cells = column.str.replace(r"[\s'’]", "", regex=True).str.replace("−", "-")
    matches_point = cells.str.fullmatch(_DECIMAL_POINT_PATTERN)
    matches_comma = cells.str.fullmatch(_DECIMAL_COMMA_PATTERN)
    point_values = convert_to_floats(cells.where(matches_point, "").str.replace(",", ""))
    comma_values = convert_to_floats(
        cells.where(matches_comma, "").str.replace(".", "").str.replace(",", ".")
    )
    is_number = ~np.isnan(point_values) | ~np.isnan(comma_values)
    values_by_mark = {".": point_values, ",": comma_values}
    for mark in (decimal_mark or default_mark, *values_by_mark) if is_count else ():
        if (values_by_mark[mark][is_number] % 1 == 0).all():
            return values_by_mark[mark]
    if decimal_mark:
        return values_by_mark[decimal_mark]

    requires_point = any(matches_point & ~matches_comma)
    requires_comma = any(matches_comma & ~matches_point)
    if requires_point != requires_comma:
        return point_values if requires_point else comma_values

    # The column requires both marks or neither. If neither, `default_mark` decides.
    ambiguous_cells = cells[matches_point & matches_comma & cells.str.contains("[.,]")]
    if not requires_point:
        ambiguous_cells = ambiguous_cells[~ambiguous_cells.str.contains(default_mark, regex=False)]
    if len(ambiguous_cells):
        raise InputError(
            f"line {ambiguous_cells.index[0]}: {ambiguous_cells.iloc[0]!r} is ambiguous: "
            "is that a decimal mark or a thousands separator? "
            "Set `decimal` under [csv] in the config."
        )
    if requires_point:
        return np.where(matches_point, point_values, comma_values)
    return values_by_mark[default_mark]

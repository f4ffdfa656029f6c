"""A file's rows before their columns are resolved."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class RawTable:
    """A table, with the numbers of the lines that could not be read."""

    table: pd.DataFrame  # indexed by line or record number
    decimal_mark: str = "."  # inferred from the delimiter
    malformed_lines: tuple[int, ...] = ()  # line numbers excluded from `table`
    notes: tuple[str, ...] = ()

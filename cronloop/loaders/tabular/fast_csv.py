"""Fast parsing of a CSV file that needs no repair."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from cronloop.model import IntArray


def parse_well_formed_csv(data: bytes, header: list[str], delimiter: str) -> pd.DataFrame | None:
    """Return the rows below the first line as text, indexed by line number.

    Return None if a row is blank, repeats the header or has another cell count, or if a quote is
    not at the edge of a cell. pyarrow would merge the rows that follow an unterminated quote.
    """
    characters = np.frombuffer(data, np.uint8)
    quote_positions: IntArray = np.flatnonzero(characters == ord('"'))
    neighbors = characters[np.append(quote_positions[::2] - 1, quote_positions[1::2] + 1)]
    if len(quote_positions) % 2 or not np.isin(neighbors, list(f'{delimiter}"\r\n'.encode())).all():
        return None
    column_names = list(map(str, range(len(header))))
    try:
        arrow_table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(column_names=column_names, skip_rows_after_names=1),
            csv.ParseOptions(delimiter=delimiter, newlines_in_values=len(quote_positions) > 0),
            csv.ConvertOptions(column_types=dict.fromkeys(column_names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    line_ends: IntArray = np.flatnonzero(characters == ord("\n"))
    is_row_end = quote_positions.searchsorted(line_ends) % 2 == 0
    line_numbers = np.flatnonzero(is_row_end)[:-1] + 2
    table: pd.DataFrame = arrow_table.to_pandas()
    if len(table) != len(line_numbers) or (table["0"] == header[0]).any():
        return None
    return table.set_axis(header, axis="columns").set_axis(line_numbers)

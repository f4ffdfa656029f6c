"""Terminal rendering of output blocks.

Long lines are left for the terminal to wrap, so that a command can be copied whole.
"""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import filterfalse

import pandas as pd
import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from cronloop.messages.blocks import (
    Block,
    Bullets,
    Commands,
    Heading,
    Paragraph,
    Table,
    is_block_empty,
)
from cronloop.messages.cells import format_table_columns
from cronloop.model import escape_control_characters

_STYLE_BY_TONE = {"plain": "", "strong": "bold", "aside": "dim"}
_STYLE_BY_ZONE = {"green": "green", "amber": "yellow", "red": "bold red", "unknown": "dim"}
_PIPE_WIDTH_COLUMNS = 200
_NUMERIC_CELL_PATTERN = re.compile(r"[-+]?[\d,.]+%?|–")


def print_blocks(blocks: Iterable[Block], console: Console | None = None) -> None:
    console = console or Console()
    if not console.is_terminal:
        console.width = _PIPE_WIDTH_COLUMNS
    for block in filterfalse(is_block_empty, blocks):
        for line in _render_terminal_block(block):
            console.print(line, soft_wrap=isinstance(line, Text))


def render_plain_text(blocks: Iterable[Block]) -> str:
    buffer = io.StringIO()
    print_blocks(blocks, Console(file=buffer, force_jupyter=False, force_terminal=False))
    return buffer.getvalue().strip()


def _render_terminal_block(block: Block) -> Iterator[Text | rich.table.Table]:
    match block:
        case Heading(text):
            yield from _render_terminal_heading(text)
        case Paragraph(text, tone):
            yield _render_terminal_line(text or "", _STYLE_BY_TONE[tone])
        case Bullets(lines, title):
            yield from _render_terminal_heading(title)
            yield from (_render_terminal_line(f"- {line}") for line in lines)
        case Commands(lines, caption):
            if caption:
                yield _render_terminal_line(caption)
            yield from (_render_terminal_line(f"  {line}", "cyan") for line in lines)
        case Table(frame, title):
            yield from _render_terminal_heading(title)
            yield _render_terminal_table(frame)


def _render_terminal_heading(text: str) -> list[Text]:
    return [Text(), _render_terminal_line(text, "bold underline")] if text else []


def _render_terminal_line(text: str, style: str = "") -> Text:
    return Text(escape_control_characters(text), style)


def _render_terminal_table(frame: pd.DataFrame) -> rich.table.Table:
    table = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    columns = format_table_columns(frame)
    for heading, cells in columns:
        is_numeric = all(map(_NUMERIC_CELL_PATTERN.fullmatch, cells))
        display_heading = heading.replace("_", " ")
        table.add_column(
            display_heading, justify="right" if is_numeric else "left", overflow="fold"
        )
    for row in zip(*(cells for _, cells in columns), strict=True):
        table.add_row(*(Text(cell, _STYLE_BY_ZONE.get(cell, "")) for cell in row))
    return table

"""Output blocks. Their text is plain, never markup, and empty blocks are not rendered."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pandas as pd


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str | None
    tone: Literal["plain", "strong", "aside"] = "plain"


@dataclass(frozen=True)
class Bullets:
    lines: Sequence[str]
    title: str = ""


@dataclass(frozen=True)
class Commands:
    """Command lines for the user to copy."""

    lines: Sequence[str]
    caption: str = ""


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    title: str = ""


type Block = Heading | Paragraph | Bullets | Commands | Table


def is_block_empty(block: Block) -> bool:
    match block:
        case Heading(text) | Paragraph(text):
            return not text
        case Bullets(lines) | Commands(lines):
            return not lines
        case Table(frame):
            return not len(frame)

"""HTML rendering of output blocks, with all text escaped."""

from collections.abc import Iterable

import pandas as pd
from markupsafe import Markup, escape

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

MAX_HTML_ROW_COUNT = 1000
EMPTY_TABLE_HTML = '<p class="said">None.</p>'
_CSS_CLASS_BY_TONE = {"plain": "said", "strong": "said strong", "aside": "aside"}


def render_html(blocks: Iterable[Block]) -> Markup:
    return Markup("\n").join(
        _render_block_html(block) for block in blocks if not is_block_empty(block)
    )


def render_element(name: str, /, *content: str | None, **attributes: str) -> Markup:
    """Return an HTML element, or empty markup if `content` is empty. Pass `class_` for `class`."""
    inner_html = "".join(_escape_unless_markup(part) for part in content if part)
    attributes_html = "".join(
        f' {key.strip("_")}="{escape(text)}"' for key, text in attributes.items()
    )
    return Markup(inner_html and f"<{name}{attributes_html}>{inner_html}</{name}>")


def _escape_unless_markup(text: str) -> str:
    return text if isinstance(text, Markup) else escape(escape_control_characters(text))


def _render_block_html(block: Block) -> Markup:
    match block:
        case Heading(text):
            return render_element("h3", text)
        case Paragraph(text, tone):
            return render_element("p", text, class_=_CSS_CLASS_BY_TONE[tone])
        case Bullets(lines, title):
            return render_element("h3", title) + render_element(
                "ul", *(render_element("li", line) for line in lines)
            )
        case Commands(lines, caption):
            code = Markup("\n").join(map(escape_control_characters, lines))
            return render_element("p", caption, class_="caption") + render_element(
                "pre", render_element("code", code)
            )
        case Table(frame, title):
            return render_element("h3", title) + render_frame_html(frame, humanize_headings=True)


def render_frame_html(frame: pd.DataFrame, humanize_headings: bool = False) -> Markup:
    """Render `frame` as a table. With `humanize_headings`, "run_time" is shown as "run time"."""
    if not len(frame):
        return Markup(EMPTY_TABLE_HTML)
    columns = format_table_columns(frame.head(MAX_HTML_ROW_COUNT))
    rows = zip(*(cells for _, cells in columns), strict=True)
    headings = [
        heading.replace("_", " ") if humanize_headings else heading for heading, _ in columns
    ]
    table_markup = render_rows_html(headings, rows)
    if len(frame) > MAX_HTML_ROW_COUNT:
        table_markup += render_element(
            "p", f"The first {MAX_HTML_ROW_COUNT:,} of {len(frame):,} rows."
        )
    return table_markup


def render_rows_html(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> Markup:
    body = (_render_row_html("td", cells) for cells in rows)
    return render_element(
        "table",
        render_element("thead", _render_row_html("th", headings)),
        render_element("tbody", *body),
    )


def _render_row_html(cell_tag: str, texts: Iterable[str]) -> Markup:
    return render_element(
        "tr", Markup("".join(f"<{cell_tag}>{escape(text)}</{cell_tag}>" for text in texts))
    )


def disable_mathjax(html: str) -> str:
    """Wrap `html` so that Jupyter does not typeset a job name such as $x$ as a formula."""
    return f'<div class="mathjax_ignore tex2jax_ignore">{html}</div>'

"""Converts an executed notebook to static page sections: its Markdown and sanitized output."""

import base64
import re
from collections.abc import Iterator
from typing import Any

import mistune
import nh3
from markupsafe import Markup

from cronloop.messages.html import EMPTY_TABLE_HTML, render_element
from cronloop.model import escape_control_characters
from cronloop.report.markup import SVG_MIME_TYPE, ReportSection, render_image

type NotebookCell = dict[str, Any]
_render_markdown = mistune.create_markdown(escape=True, plugins=["table", "strikethrough"])
# Output may contain job names, so links, images and scripts are removed from it.
_ALLOWED_TAGS = nh3.ALLOWED_TAGS - {"a", "img", "area", "map"}
_ALLOWED_ATTRIBUTES = {"*": {"class", "id", "colspan", "rowspan"}}
_STYLER_RULE_PATTERN = re.compile(r"(?m)^#T_[\w#, ]+ \{[^<>{}]*\}")  # keeps a Styler's colors
_HEADING_PATTERN = re.compile(r"<h[1-3]>(.*?)</h[1-3]>")
_PARAGRAPH_PATTERN = re.compile(r"(?s)<p\b[^>]*>(.*?)</p>")


def has_tag(cell: NotebookCell, tag: str) -> bool:
    return tag in cell["metadata"].get("tags", [])


def render_lesson_section(filename: str, cells: list[NotebookCell]) -> Iterator[ReportSection]:
    if html := _render_notebook_cells([cell for cell in cells if has_tag(cell, "lesson")]):
        yield _build_titled_section(html, filename)


def render_notebook_sections(filename: str, cells: list[NotebookCell]) -> Iterator[ReportSection]:
    """Yield sections for all cells but the lesson. A `folded` tag starts a collapsed section."""
    cell_groups: list[list[NotebookCell]] = [[]]
    for cell in cells:
        if has_tag(cell, "folded"):
            cell_groups.append([])
        if not has_tag(cell, "lesson"):
            cell_groups[-1].append(cell)
    expanded_html, *collapsed_htmls = map(_render_notebook_cells, cell_groups)
    if expanded_html:
        yield _build_titled_section(expanded_html, filename)
    for html in collapsed_htmls:
        if section := _collapse_section(
            _build_titled_section(html.replace(EMPTY_TABLE_HTML, ""), filename)
        ):
            yield section


def _build_titled_section(html: str, filename: str) -> ReportSection:
    """Use the leading heading of `html` as the title, and demote the other headings to h3."""
    heading = _HEADING_PATTERN.match(html)
    title = Markup(heading[1]).striptags() if heading else filename.removesuffix(".ipynb")
    body = html[heading.end() :] if heading else html
    return ReportSection(title, Markup(re.sub(r"<(/?)h[12]>", r"<\1h3>", body)))


def _collapse_section(section: ReportSection) -> ReportSection | None:
    """Use the first paragraph of `section` as its summary line. Return None if there is none."""
    html = str(section.html)
    paragraph = _PARAGRAPH_PATTERN.search(html)
    if not paragraph:
        return None
    body = Markup(_PARAGRAPH_PATTERN.sub("", html, count=1))
    has_body = body.striptags() or "<img" in body
    return ReportSection(section.title, body if has_body else Markup(), Markup(paragraph[1]))


def _render_notebook_cells(cells: list[NotebookCell]) -> str:
    parts = []
    for cell in cells:
        if has_tag(cell, "notebook-only"):
            continue
        if cell["cell_type"] == "markdown":
            parts.append(str(_render_markdown(cell["source"])))
        parts += map(_render_cell_output, cell.get("outputs", []))
    return "\n".join(parts).strip()


def _render_cell_output(output: dict[str, Any]) -> str:
    data = output.get("data", {})
    text = output["text"] if output.get("name") == "stdout" else data.get("text/plain", "")
    if SVG_MIME_TYPE in data:
        return render_image(SVG_MIME_TYPE, data[SVG_MIME_TYPE].encode(), text)
    for mime_type in ("image/png", "image/jpeg"):
        if mime_type in data:
            return render_image(mime_type, base64.b64decode(data[mime_type]), text)
    if "text/html" in data:
        return _sanitize_html(data["text/html"])
    if "text/markdown" in data:
        return _sanitize_html(str(_render_markdown(data["text/markdown"])))
    lines = [escape_control_characters(line.expandtabs()) for line in text.rstrip().splitlines()]
    return render_element("pre", Markup("\n").join(lines), class_="text-output")


def _sanitize_html(html: str) -> str:
    rules = "".join(_STYLER_RULE_PATTERN.findall(html))
    style = f"<style>{rules}</style>" if rules else ""
    return nh3.clean(html, tags=_ALLOWED_TAGS, attributes=_ALLOWED_ATTRIBUTES) + style

import pandas as pd
import pytest

from cronloop.messages import Bullets, Commands, Heading, Paragraph, Table
from cronloop.messages.html import render_html
from cronloop.messages.terminal import print_blocks

TEXT_WITH_MARKUP = "<b>[red]x\n"
BLOCKS = [
    Heading(TEXT_WITH_MARKUP),
    Paragraph(TEXT_WITH_MARKUP),
    Bullets([TEXT_WITH_MARKUP]),
    Commands([TEXT_WITH_MARKUP]),
    Table(pd.DataFrame({"job": [TEXT_WITH_MARKUP]})),
]


@pytest.mark.parametrize("block", BLOCKS)
def test_both_renderers_escape_markup(block, capsys):
    print_blocks([block])
    assert r"<b>[red]x\n" in capsys.readouterr().out
    assert r"&lt;b&gt;[red]x\n" in render_html([block])


def test_empty_block_renders_no_title(capsys):
    empty_blocks = [
        Paragraph(None),
        Bullets([], "a"),
        Commands([], "b"),
        Table(pd.DataFrame(), "c"),
    ]
    print_blocks(empty_blocks)
    assert (capsys.readouterr().out, render_html(empty_blocks)) == ("", "")


def test_both_renderers_format_cells_identically(capsys):
    row = {"load": 1234.5, "change_pct": 12.4, "kp": 0.25, "ok": True, "gap": None, "tiny": 2e-5}
    table = Table(pd.DataFrame([row]))
    print_blocks([table])
    expected_cells = ["1,234", "+12%", "0.25", "yes", "–", "2e-05"]
    assert capsys.readouterr().out.split()[-6:] == expected_cells
    assert "".join(f"<td>{cell}</td>" for cell in expected_cells) in render_html([table])


def test_year_column_has_no_thousands_separator():
    html = render_html([Table(pd.DataFrame({"year": [2026], "runs": [2026]}))])
    assert "<td>2026</td><td>2,026</td>" in html

"""Displays text, tables and figures identically in JupyterLab and in the report."""

import warnings
from collections.abc import Iterable
from functools import cache
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from IPython.core.getipython import get_ipython
from IPython.display import display
from matplotlib.figure import Figure
from matplotlib_inline.backend_inline import set_matplotlib_formats

from cronloop.audit import Audit
from cronloop.messages import Block, Paragraph
from cronloop.messages.html import (
    MAX_HTML_ROW_COUNT,
    disable_mathjax,
    render_frame_html,
    render_html,
)
from cronloop.messages.terminal import render_plain_text
from cronloop.model import join_sentences, pluralize
from cronloop.plots.style import MISSING_GLYPH_WARNING_PATTERN, RC_PARAMS, build_alt_text
from cronloop.tables.columns import index_by_job_label


@cache
def configure_display() -> None:
    """Configure untruncated, escaped tables, and styled SVG figures with selectable text."""
    mpl.rcParams.update(RC_PARAMS)
    warnings.filterwarnings("ignore", MISSING_GLYPH_WARNING_PATTERN)
    pd.options.styler.format.escape = "html"
    pd.options.display.max_rows = MAX_HTML_ROW_COUNT
    pd.options.display.max_colwidth = 200
    shell = get_ipython()
    if shell and shell.display_formatter:
        set_matplotlib_formats("svg", bbox_inches=None)  # type: ignore[no-untyped-call]
        formatters = shell.display_formatter.formatters
        formatters["text/html"].for_type(
            pd.DataFrame, lambda frame: disable_mathjax(render_frame_html(frame))
        )
        formatters["text/plain"].for_type(Figure, _print_figure_alt_text)


def _print_figure_alt_text(figure: Figure, printer: Any, is_cycle: bool) -> None:
    printer.text(build_alt_text(figure))


def display_blocks(blocks: Iterable[Block]) -> None:
    blocks = list(blocks)
    if html := render_html(blocks):
        display(
            {"text/html": disable_mathjax(html), "text/plain": render_plain_text(blocks)}, raw=True
        )


def is_interactive() -> bool:
    """Return whether the notebook is running interactively.

    Returns
    -------
    bool
        True if the kernel's client allows standard input, which papermill does not.
    """
    kernel = getattr(get_ipython(), "kernel", None)
    return bool(kernel and kernel.get_parent().get("content", {}).get("allow_stdin"))


def say(*texts: str) -> None:
    """Display text as one paragraph, with all markup escaped.

    Parameters
    ----------
    *texts : str
        The sentences to join.
    """
    display_blocks([Paragraph(join_sentences(*texts))])


def agree(what: str, ours: Any, package: Any, tolerance: float = 1e-6) -> None:
    """Display whether a result matches the package's, and any rows that differ.

    Parameters
    ----------
    what : str
        The name of the result, for the message.
    ours, package : number or Series
        The notebook's result and the package's result.
    tolerance : float
        The relative tolerance for numbers.
    """
    table = pd.DataFrame({"yours": pd.Series(ours), "the package's": pd.Series(package)})
    cells = table.astype(object).fillna(np.nan)
    numbers = cells.apply(pd.to_numeric, errors="coerce").astype(float)
    is_equal = cells["yours"] == cells["the package's"]
    is_close = np.isclose(numbers["yours"], numbers["the package's"], tolerance)
    is_same = is_equal | is_close | cells.isna().all(axis=1)
    if is_same.all():
        say(f"✓ The package agrees on {what}.")
    else:
        differences = (numbers["yours"] - numbers["the package's"]).abs()
        differing = table.assign(difference=differences)[~is_same].sort_values(
            ["difference", "yours"], ascending=False
        )
        rows_text = pluralize(len(table), "row")
        say(f"✗ The package differs on {what}, in {len(differing)} of {rows_text}:")
        display(differing.drop(columns="difference"))


def by_name(frame: pd.DataFrame, audit: Audit) -> pd.DataFrame:
    """Index a table of jobs by display label.

    Parameters
    ----------
    frame : DataFrame
        Has `job_id` as a column or as its index.
    audit : Audit
        The audit that `frame` came from.

    Returns
    -------
    DataFrame
        `frame` with ids and names replaced by an index of labels, which distinguish jobs that share
        a name.
    """
    return index_by_job_label(frame, audit.mesh)

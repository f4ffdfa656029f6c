"""Invariants that hold for every notebook."""

import ast
import re
from datetime import date
from statistics import median

import matplotlib.pyplot as plt
import nbformat
import papermill
import pytest
from matplotlib import dates

from cronloop import Audit
from cronloop.plots.budgets import gauges
from cronloop.plots.drift import detail
from cronloop.resources import NOTEBOOKS_DIRECTORY
from tests.helpers.files import PROJECT_ROOT
from tests.helpers.notebooks import NOTEBOOK_PATHS, read_code_cells
from tests.helpers.sources import build_constant_runs, build_job_entry, create_home23_source
from tests.helpers.times import DAY, END_TIME

AUDIT_EXPRESSIONS = {
    f"{audit}{part}"
    for audit in ("audit", "lesson")
    for part in ("", ".tables", ".mesh", ".agenda")
}


@pytest.mark.parametrize("path", NOTEBOOK_PATHS, ids=lambda path: path.stem)
def test_notebook_is_stored_with_parameters_and_no_output(path):
    assert {"source", "as_of", "config", "ceilings"} <= set(papermill.inspect_notebook(path))
    assert not any(cell.get("outputs") for cell in nbformat.read(path, 4).cells)


def test_notebook_runs_standalone_under_papermill(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_PREFER_ENV_PATH", "1")
    source = create_home23_source(
        tmp_path / "mine",
        [build_job_entry("a")],
        {
            "a": build_constant_runs(10, days=30, end=END_TIME - 10 * DAY)
            + build_constant_runs(20, days=10)
        },
    )
    executed = papermill.execute_notebook(
        NOTEBOOKS_DIRECTORY / "04_drift.ipynb", None, {"source": str(source)}
    )
    assert "It went from 10 to 20 seconds a run" in nbformat.writes(executed)


@pytest.mark.parametrize("path", NOTEBOOK_PATHS, ids=lambda path: path.stem)
def test_cells_are_short_and_import_only_documented_names(path):
    lengths = [len(cell.source.splitlines()) for cell in read_code_cells(path)]
    assert (median(lengths) <= 7, max(lengths) <= 18) == (True, True)
    docs = " ".join(page.read_text() for page in (PROJECT_ROOT / "docs").glob("*.md"))
    nodes = [node for cell in read_code_cells(path) for node in ast.walk(ast.parse(cell.source))]
    cronloop_imports = [
        node
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module.startswith("cronloop")
    ]
    assert {node.module.removeprefix("cronloop") for node in cronloop_imports} <= {
        "",
        ".method",
        ".drift",
        ".plots",
        ".notebook",
    }
    names = {alias.name for node in cronloop_imports for alias in node.names}
    names |= {
        node.attr
        for node in nodes
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) in AUDIT_EXPRESSIONS
    }
    assert {name for name in names if not re.search(rf"[`.]{name}\b", docs)} == set()


def extract_sources_and_outputs(notebook):
    """Return the cell sources of `notebook`, and its text and table outputs."""
    outputs = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    output_texts = [data.get("text/html") or data.get("text/plain") for data in outputs if data]
    return [cell.source for cell in notebook.cells], output_texts


def test_executed_example_is_current_and_has_no_local_paths(monkeypatch):
    monkeypatch.setenv("JUPYTER_PREFER_ENV_PATH", "1")
    path = PROJECT_ROOT / "reports" / "example" / NOTEBOOK_PATHS[0].name
    assert extract_sources_and_outputs(nbformat.read(path, 4)) == extract_sources_and_outputs(
        papermill.execute_notebook(NOTEBOOK_PATHS[0], None)
    ), "run make example"
    assert not re.search(
        rf"{re.escape(str(PROJECT_ROOT))}|/home/|/tmp/|site-packages", path.read_text()
    )


def test_plots_draw_on_given_axes_and_mark_events():
    audit = Audit.open().with_policy(events=[{"date": date(2026, 7, 20), "note": "deploy"}])
    figure = plt.Figure()
    left, right = figure.subplots(1, 2)
    assert (
        gauges(audit.tables.status, ax=left)
        is detail(audit.drift[0], audit.policy, ax=right)
        is figure
    )
    (event_label,) = right.texts
    assert (event_label.get_text(), dates.num2date(event_label.get_position()[0]).day) == (
        "deploy",
        20,
    )

"""Tests of the Aug 2 notebook and the setpoints notebook."""

import re

import nbformat

from tests.helpers.notebooks import NOTEBOOK_PATHS, run_notebook_cells
from tests.helpers.sources import build_constant_runs, build_job_entry, create_home23_source
from tests.helpers.times import DAY, END_TIME


def test_worked_example_reproduces_published_values(shell):
    text = run_notebook_cells(shell, NOTEBOOK_PATHS[0])
    assert "✗" not in text
    assert re.search("the moving average alone finds 4, .* together they find 12", text)
    published, computed = zip(*shell.user_ns["value_pairs"].values(), strict=True)
    assert computed == published


def test_worked_example_ignores_mesh_ceiling(shell):
    text = run_notebook_cells(shell, NOTEBOOK_PATHS[0], kp=0.1, ceilings={"mesh": 100})
    assert ("✗" in text, "It is not green" in text) == (False, True)


def test_median_edit_lists_differing_jobs_and_changes_zone(shell, tmp_path):
    spiky_runs = build_constant_runs(10, days=20) + build_constant_runs(
        9000, days=20, interval=DAY, end=END_TIME - 1800
    )
    source = create_home23_source(
        tmp_path / "mine",
        [build_job_entry("spiky"), build_job_entry("even")],
        {"spiky": spiky_runs, "even": build_constant_runs(10, days=20)},
    )
    text = run_notebook_cells(shell, NOTEBOOK_PATHS[1], source=source)
    assert ("it is red" in text, "✗" in text) == (True, False)

    edited_path = tmp_path / "edited.ipynb"
    notebook = nbformat.read(NOTEBOOK_PATHS[1], 4)
    for cell in notebook.cells:
        cell.source = cell.source.replace(".counted.mean()", ".counted.median()")
    nbformat.write(notebook, edited_path)
    text = run_notebook_cells(shell, edited_path, source=source)
    diff_table = text.split("differs on each job&#39;s run time")[1].split("</table>")[0]
    assert ("spiky" in diff_table, "even" in diff_table, "the package&#39;s" in diff_table) == (
        True,
        False,
        True,
    )
    assert "At 20.0 s/hr it is green" in text

"""The notebooks run on edge-case sources, and with token and cost settings."""

import re

import pytest

from cronloop.resources import NOTEBOOKS_DIRECTORY
from tests.helpers.cli import run_cli
from tests.helpers.files import PROJECT_ROOT
from tests.helpers.notebooks import NOTEBOOK_PATHS, run_notebook_cells
from tests.helpers.sources import build_constant_runs, build_job_entry, create_home23_source
from tests.helpers.times import DAY, END_TIME

EDGE_CASE_SOURCES = {
    "no jobs": ([], {}),
    "no records": ([build_job_entry("a"), build_job_entry("b", enabled=False)], {}),
    "one record": ([build_job_entry("a")], {"a": build_constant_runs(5)[-1:]}),
    "instant runs": (
        [build_job_entry("a"), build_job_entry("b", enabled=False)],
        {
            "a": build_constant_runs(0, days=40),
            "b": build_constant_runs(0, end=END_TIME - 50 * DAY),
        },
    ),
    "only failures": (
        [build_job_entry("a")],
        {"a": build_constant_runs(900, days=40, status="error")},
    ),
    "only withheld": ([build_job_entry("a")], {"a": build_constant_runs(0, withheld=True)}),
    "pinned and red": (
        [build_job_entry(name, cron="0 9 * * *") for name in "ab"],
        {"a": build_constant_runs(9000, days=20, interval=DAY)},
    ),
}


@pytest.mark.parametrize("name", EDGE_CASE_SOURCES)
def test_notebooks_and_commands_handle_edge_case_source(shell, tmp_path, name):
    source = create_home23_source(tmp_path, *EDGE_CASE_SOURCES[name])
    for path in NOTEBOOK_PATHS[1:]:
        assert not re.search(r"\b(nan|inf)\b|✗", run_notebook_cells(shell, path, source=source)), (
            path.name
        )
        assert "agrees" not in run_notebook_cells(
            shell, path, include_lessons=False, source=source
        ), path.name
    for command in ("status", "plan", "tune", "drift", "retire"):
        assert (
            run_cli(command, source).exit_code,
            run_cli(command, source, "--json").exit_code,
        ) == (0, 0)


@pytest.mark.parametrize("path", NOTEBOOK_PATHS[1:], ids=lambda path: path.stem)
def test_notebook_accepts_token_and_cost_ceilings(shell, path):
    output_text = run_notebook_cells(
        shell,
        path,
        source="agents",
        config=PROJECT_ROOT / "data" / "agents.toml",
        ceilings={"cost": 1},
    )
    assert not re.search(r"\b(nan|inf)\b|✗", output_text)


def test_budget_lesson_meets_ceiling(shell):
    output_text = run_notebook_cells(
        shell, NOTEBOOKS_DIRECTORY / "08_budget.ipynb", tokens=900_000, source="agents"
    )
    assert "Under a ceiling of 900,000" in output_text and "under the setpoint" in output_text


def test_drift_notebook_supports_tokens(shell):
    assert "repo-review has 356 ok runs" in run_notebook_cells(
        shell, NOTEBOOKS_DIRECTORY / "04_drift.ipynb", measure="tokens"
    )

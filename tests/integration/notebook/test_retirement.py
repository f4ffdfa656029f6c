"""Tests of the retirement and what-if notebooks."""

import pytest

from tests.helpers.files import write_file
from tests.helpers.notebooks import NOTEBOOK_PATHS, run_notebook_cells
from tests.helpers.sources import (
    build_constant_runs,
    build_job_entry,
    create_home23_source,
    create_openclaw_source,
)
from tests.helpers.times import DAY, END_TIME


def test_retirement_matrix_matches_package_at_custom_noise_floor(shell):
    text = run_notebook_cells(shell, NOTEBOOK_PATHS[5], noise_floor_share=0.05)
    assert "The floor is 5% of the setpoint" in text
    assert ("✓" in text, "✗" in text) == (True, False)


def test_shared_remark_appears_once(shell, tmp_path):
    names = ["old-a", "old-b", "old-c", "old-d"]
    text = run_notebook_cells(
        shell,
        NOTEBOOK_PATHS[5],
        include_lessons=False,
        source=create_home23_source(
            tmp_path, [build_job_entry(name, enabled=False) for name in names], {}
        ),
    )
    assert text.partition("<table")[0].count("its load is unknown") == 1
    assert "<td>old-a</td>" not in text  # with no workspace, a row would add nothing


def test_what_if_lesson_matches_package_and_does_not_leak_hypothetical_job(shell):
    text = run_notebook_cells(shell, NOTEBOOK_PATHS[6])
    assert (text.count("✓"), "✗" in text) == (2, False)
    assert "new job" not in text.partition("make every repair")[2]


@pytest.mark.parametrize(("seconds", "is_advised"), [(5, False), (120, True)])
def test_offsets_are_shown_only_when_recommended(shell, tmp_path, seconds, is_advised):
    jobs = [build_job_entry(name, cron="5 * * * *") for name in "ab"]
    runs = {name: build_constant_runs(seconds, days=10, interval=DAY / 24) for name in "ab"}
    text = run_notebook_cells(
        shell,
        NOTEBOOK_PATHS[6],
        include_lessons=False,
        source=create_home23_source(tmp_path, jobs, runs),
        ceilings={"exec": 1000},
    )
    assert ("<th>minutes" in text, "None is moved, since" in text) == (is_advised, not is_advised)


def test_scenarios_include_budget_without_jobs(shell, tmp_path):
    jobs = [build_job_entry(name, kind="agentTurn", cron="5 * * * *") for name in "abc"]
    run_notebook_cells(
        shell,
        NOTEBOOK_PATHS[6],
        source=create_home23_source(
            tmp_path, jobs, dict.fromkeys("abc", build_constant_runs(20, days=10))
        ),
    )
    assert shell.user_ns["utilization_pct"].loc["exec", "with the new job"] == pytest.approx(
        100 * 80 / 300
    )


def test_plan_without_options_shows_message(shell, tmp_path):
    source = create_home23_source(
        tmp_path, [build_job_entry("a")], {"a": build_constant_runs(20, days=10)}
    )
    assert "The plan has no repair" in run_notebook_cells(
        shell, NOTEBOOK_PATHS[6], include_lessons=False, source=source
    )


def test_all_repairs_scenario_includes_token_repairs(shell, tmp_path):
    earlier_runs = build_constant_runs(5, 30, end=END_TIME - 10 * DAY, usage={"input_tokens": 1000})
    runs = {"a": earlier_runs + build_constant_runs(5, 10, usage={"input_tokens": 3000})}
    source = create_openclaw_source(tmp_path, [build_job_entry("a", kind="agentTurn")], runs)
    run_notebook_cells(
        shell, NOTEBOOK_PATHS[6], include_lessons=False, source=source, ceilings={"tokens": 50_000}
    )
    load_by_option = shell.user_ns["load_by_option"]
    assert load_by_option.tokens["make every repair in the plan"] == pytest.approx(24 * 1000)


def test_header_shows_notes_and_overridden_lab_source(shell, tmp_path, monkeypatch):
    monkeypatch.setenv("CRONLOOP_LAB_SOURCE", "agents")
    csv_path = write_file(tmp_path / "runs.csv", "job,start,seconds\na,2026-07-01,5\na,never,5\n")
    text = run_notebook_cells(shell, NOTEBOOK_PATHS[6], include_lessons=False, source=csv_path)
    assert "For agents, set source to None" in text
    assert "Notes on the data" in text

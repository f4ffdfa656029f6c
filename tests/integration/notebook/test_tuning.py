"""The tuning and anti-windup lessons hold at any setting."""

import inspect
import re
from types import SimpleNamespace

import pandas as pd
import pytest
from IPython.utils.capture import capture_output

from cronloop.resources import NOTEBOOKS_DIRECTORY
from tests.helpers.files import write_file
from tests.helpers.notebooks import NOTEBOOK_PATHS, read_code_cells, run_notebook_cells
from tests.helpers.sources import (
    build_constant_runs,
    build_job_entry,
    create_home23_source,
    create_openclaw_source,
)

TUNING_NOTEBOOK, ANTI_WINDUP_NOTEBOOK = NOTEBOOK_PATHS[2], NOTEBOOK_PATHS[3]
GAIN_AND_CEILING_CASES = [
    (0.1, {"exec": 5000}),
    (0.5, {"mesh": 100}),
    (1, {"exec": 60}),
    (1.8, {"exec": 400}),
]


def is_valid_lesson_output(text):
    return "✓" in text and not re.search(r"\b(nan|inf)\b|✗", text)


@pytest.mark.parametrize(("kp", "ceilings"), GAIN_AND_CEILING_CASES)
def test_tuning_lesson_holds_at_any_gain_and_ceiling(shell, kp, ceilings):
    text = run_notebook_cells(shell, TUNING_NOTEBOOK, kp=kp, ceilings=ceilings)
    namespace = shell.user_ns
    assert is_valid_lesson_output(text)
    assert namespace["step"].share.sum() == pytest.approx(kp * namespace["error"])
    # The first simulated cycle equals the lesson's computed step, so no other budget affects it.
    assert namespace["gain_sweep"][f"Kp {kp:g}"].savings[0] == pytest.approx(
        namespace["expected_step"].saving.to_dict()
    )
    cycles = namespace["results"]["cycles to green"].fillna(99)["100% to 130%"].unstack()
    assert (
        f"doubling is green first in {(cycles.doubling < cycles[f'Kp {kp:g}']).sum()} of 20" in text
    )


@pytest.mark.parametrize(("kp", "ceilings"), GAIN_AND_CEILING_CASES)
def test_anti_windup_lesson_holds_at_any_gain_and_ceiling(shell, kp, ceilings):
    text = run_notebook_cells(shell, ANTI_WINDUP_NOTEBOOK, kp=kp, ceilings=ceilings)
    assert is_valid_lesson_output(text)
    assert shell.user_ns["integral"][4] > 0 > shell.user_ns["integral"][5]
    assert "The alarm comes in cycle 7" in text
    assert "With the alarm off, Kp ends at 1," in text


@pytest.mark.parametrize(
    "path", [TUNING_NOTEBOOK, ANTI_WINDUP_NOTEBOOK], ids=lambda path: path.stem
)
def test_titles_do_not_promise_green(path):
    assert not any("reaches green" in cell.source for cell in read_code_cells(path))


def test_report_shows_user_mesh_step_without_lesson(shell, tmp_path):
    source = create_home23_source(tmp_path, [build_job_entry("a")], {"a": build_constant_runs(360)})
    tuning_output, anti_windup_output = (
        run_notebook_cells(shell, path, include_lessons=False, source=source)
        for path in (TUNING_NOTEBOOK, ANTI_WINDUP_NOTEBOOK)
    )
    assert ("<td>52.5</td>" in tuning_output, "To undo:" in tuning_output) == (True, True)
    assert "<td>105.0</td>" in anti_windup_output
    assert not re.search("lesson|agrees|doubling", tuning_output + anti_windup_output)


def test_gain_slider_reruns_simulation(shell, monkeypatch):
    monkeypatch.setattr("cronloop.notebook.is_interactive", lambda: True)
    run_notebook_cells(shell, TUNING_NOTEBOOK)
    with capture_output() as captured:
        shell.user_ns["sliders"].children[0].value = 1
    assert "Kp 1<" in " ".join(output.data.get("text/html", "") for output in captured.outputs)


def test_record_command_is_offered_only_with_cli_settings(shell):
    assert "tune aug2 --record" in run_notebook_cells(
        shell, NOTEBOOK_PATHS[2], include_lessons=False
    )
    assert "--record" not in run_notebook_cells(
        shell, NOTEBOOK_PATHS[2], include_lessons=False, kp=1.5
    )


def test_gain_gives_same_loads_in_comparison_and_sweep(shell):
    run_notebook_cells(shell, TUNING_NOTEBOOK, kp=0.1)
    namespace = shell.user_ns
    assert list(namespace["simulate_rules"](namespace["interval_jobs"])["Kp 0.1"].load) == list(
        namespace["gain_sweep"]["Kp 0.1"].load
    )
    assert "simulate_rules(interval_jobs" in inspect.getsource(namespace["compare_rules"])


def test_clamped_integral_without_alarm_is_explained(shell, tmp_path):
    source = create_home23_source(
        tmp_path, [build_job_entry("a")], {"a": build_constant_runs(2000)}
    )
    assert "This is its first cycle" in run_notebook_cells(
        shell, ANTI_WINDUP_NOTEBOOK, include_lessons=False, source=source
    )


def test_simulation_summary_counts_cycles_that_leave_green(shell):
    run_notebook_cells(shell, TUNING_NOTEBOOK)
    simulation = SimpleNamespace(load=pd.Series([300, 250, 240, 260, 280, 250]))
    assert list(shell.user_ns["summarize_simulation"](simulation)) == [1, 15, 2]


@pytest.mark.parametrize(
    ("notebook", "expected"),
    [
        (
            "02_proportional_tuning",
            r"With broken disabled, exec starts at 300 s/hr, and is at 2[45]\d ",
        ),
        (
            "08_budget",
            r"With broken disabled, the destination leaves 4[01]\d,\d+ tokens a day, under",
        ),
    ],
)
def test_curve_sentence_names_disabled_job(shell, tmp_path, notebook, expected):
    usage = {"usage": {"input_tokens": 5000, "output_tokens": 0}}
    runs = {name: build_constant_runs(60, 9, **usage) for name in "abcde"}
    runs["broken"] = build_constant_runs(200, 9, status="error", **usage)
    source = create_openclaw_source(
        tmp_path, [build_job_entry(name, kind="command") for name in runs], runs
    )
    config = write_file(tmp_path / "cronloop.toml", "ceilings.tokens = 490_000")
    text = run_notebook_cells(
        shell, NOTEBOOKS_DIRECTORY / f"{notebook}.ipynb", source=str(source), config=str(config)
    )
    assert re.search(expected, text)
    assert "differs" not in text

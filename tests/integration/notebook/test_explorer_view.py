"""Tests of the explorer's controls without a browser."""

import pandas as pd
import pytest

from cronloop import Audit, Mesh
from cronloop.messages.cells import format_table_columns
from cronloop.notebook import explore

LOST_ROW_ERRORS = ["lost 7 rows.", "lost 1,200 rows."]


@pytest.fixture
def explorer():
    starts = pd.date_range("2026-07-01", periods=48, freq="h")
    failure_fields = {
        "status": "error",
        "error": ["error 1045", "error 2002", *LOST_ROW_ERRORS] * 12,
    }
    jobs = [
        {
            "task": "digest",
            "duration_s": [index * 7 % 11 + 1 for index in range(48)],
            "tokens": 900,
        },
        {"task": "backup", "duration_s": 2} | failure_fields,
    ]
    runs = pd.concat(pd.DataFrame({"start": starts, "status": "ok"} | job) for job in jobs)
    return explore(Audit(Mesh.from_frame(runs)))


def run_generated_code(explorer):
    """Execute the explorer's generated code, and return the figure and tables that it displays."""
    displayed = []
    *lines, last_line = explorer.view.generate_code(
        explorer.runs_table.sort_expression, explorer.messages_table.sort_expression
    )
    exec(
        "\n".join([*lines, f"display({last_line})"]),
        {"audit": explorer.audit, "display": displayed.append},
    )
    return displayed


@pytest.mark.parametrize("job", ["", "backup"])
@pytest.mark.parametrize("clicks", [(), (0,), (1, 2, 2)])
def test_generated_code_reproduces_cells_in_order(explorer, job, clicks):
    explorer.job_dropdown.value = job
    for column_index in clicks:
        explorer.runs_table._handle_click(None, column_index, None)
    figure, messages, runs = run_generated_code(explorer)
    assert figure.to_svg() == explorer.figure_widget.view["svg"]
    assert format_table_columns(runs) == explorer.runs_table.view["columns"]
    assert format_table_columns(messages) == explorer.messages_table.view["columns"]
    assert ("sort_values" in explorer.code_panel.value) == bool(clicks)


def test_message_group_lists_merged_values(explorer):
    cells = dict(explorer.messages_table.view["columns"])
    assert cells["message"] == ["lost # rows.", "error 1045", "error 2002"]
    assert cells["merged"] == ["7 (12), 1,200 (12)", "–", "–"]
    assert cells["first"][1] == "2026-07-01 00:00"


def test_job_without_tokens_is_noted_and_opens_in_seconds(explorer):
    assert explorer.measure_dropdown.value == "tokens"
    assert "With no tokens on record, and so no row: backup." in explorer.figure_widget.view["svg"]
    explorer.job_dropdown.value = "backup"
    assert "seconds a run" in explorer.figure_widget.view["alt"]
    assert "backup has no tokens on record" in explorer.status_message.value


def test_controls_work_after_invalid_period(explorer):
    explorer.job_dropdown.value = "digest"
    for period in ("2026-07-02", "soon"):
        explorer.period_input.value = period
    explorer.job_dropdown.value = ""
    assert explorer.view.run_filters == {"job": None, "period": "2026-07-02"}
    assert "The view still shows 2026-07-02" in explorer.error_message.value


def test_sliders_apply_minimum_and_maximum(explorer):
    for slider in explorer.sliders_by_name.values():
        for index in (0, -1):
            slider.value = slider.options[index]
            assert getattr(explorer.audit.policy, slider.description) == slider.options[index]


def test_color_dropdown_offers_populated_columns(explorer):
    explorer.job_dropdown.value = "digest"
    explorer.color_dropdown.value = "tokens"
    explorer.job_dropdown.value = "backup"
    options = dict(explorer.color_dropdown.options)
    assert ("message" in options, "tokens" in options) == (True, False)
    assert explorer.view.plot_options["by"] is None


def test_costlier_model_is_cost_drift_with_constant_tokens():
    runs = pd.DataFrame({"start": pd.date_range("2026-06-01", periods=200, freq="6h")})
    runs = runs.assign(job="digest", seconds=5, input_tokens=1000, output_tokens=0)
    runs["model"] = ["small"] * 120 + ["large"] * 80
    prices = {"small": {"input": 1, "output": 1}, "large": {"input": 6, "output": 6}}
    explorer = explore(Audit(Mesh.from_frame(runs)).with_policy(prices=prices))
    explorer.measure_dropdown.value = "cost"
    assert (
        "of 1 enabled job with cost on record, 1 cost more a run" in explorer.status_message.value
    )
    explorer.job_dropdown.value = "digest"
    assert explorer.figure_widget.view["alt"].startswith("digest: more +500%. cost a run")
    assert explorer.runs_table.view["title"].startswith("200 runs in view cost 0.6")


def test_job_figure_uses_narrow_layout_in_narrow_window(explorer):
    explorer.job_dropdown.value = "digest"
    explorer.figure_widget.is_narrow = True
    figure = explorer.view.figure
    figure.draw_without_rendering()
    assert figure.get_figwidth() < 4.5
    assert figure.bbox.contains(*figure.axes[0].get_legend().get_window_extent().max)


def test_summary_table_follows_measure_and_period(explorer):
    explorer.measure_dropdown.value = "seconds"
    explorer.period_input.value = "2026-07-02"
    table = explorer.view.build_summary_table()
    assert table.loc["backup"].tolist() == [24, 1, 2, 2, 48, "too-little-data"]
    explorer.measure_dropdown.value = "tokens"
    assert explorer.view.build_summary_table().total["digest"] == 24 * 900
    assert "21,600 tokens" in explorer.status_message.value


def test_sorted_summary_row_opens_its_job(explorer):
    explorer.summary_table._handle_click(None, 2, None)  # failure_rate, largest first
    explorer.summary_table._handle_click(None, explorer.summary_table.view["jobIds"][0], None)
    assert explorer.job_dropdown.value == "backup"


@pytest.mark.parametrize(
    ("status", "text", "expected_count"), [("ok", "", 48), ("", "LOST", 24), ("error", "(", 0)]
)
def test_filters_select_runs_and_appear_in_code(explorer, status, text, expected_count):
    explorer.status_dropdown.value = status
    explorer.message_input.value = text
    assert len(explorer.view.runs) == len(run_generated_code(explorer)[-1]) == expected_count


@pytest.mark.parametrize("job", ["digest", "backup"])
@pytest.mark.parametrize("statistic", ["mean", "p95"])
def test_color_groups_add_up_to_job_runs(explorer, job, statistic):
    explorer.job_dropdown.value = job
    explorer.statistic_dropdown.value = statistic
    for _, column in explorer.color_dropdown.options:
        explorer.color_dropdown.value = column
        assert explorer.view.build_summary_table().runs.sum() == 48

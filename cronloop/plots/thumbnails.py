"""Thumbnail figures shown beside the items of the action plan."""

from collections.abc import Mapping
from datetime import tzinfo

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator

from cronloop.drift import Drift
from cronloop.model import Budget, get_load_unit
from cronloop.plots.drift import draw_runs
from cronloop.plots.style import (
    BLUE,
    GREY,
    ORANGE,
    SvgFigure,
    format_tick_label,
    short,
    time_axis,
    use_plot_style,
)

_FONT_POINTS = 8


@use_plot_style()
def plot_runs_thumbnail(drift: Drift, runs: pd.DataFrame, timezone: tzinfo) -> SvgFigure:
    figure, ax = _create_thumbnail(f"{short(drift.job.label, 26)}, {drift.measure} a run")
    draw_runs(ax, drift, runs, timezone=timezone)
    ax.set_ylabel("")
    is_log_scale = ax.get_yscale() == "log"
    ax.yaxis.set_major_locator(LogLocator(numticks=4) if is_log_scale else MaxNLocator(3))
    time_axis(ax, drift.policy, notes=False)
    return figure


@use_plot_style()
def plot_load_thumbnail(
    budget_name: str, loads_by_stage: Mapping[str, float], budget: Budget
) -> SvgFigure:
    figure, ax = _create_thumbnail(f"{budget_name}, {get_load_unit(budget_name)}")
    ax.yaxis.set_major_formatter(format_tick_label)
    ax.plot(
        list(loads_by_stage),
        list(loads_by_stage.values()),
        marker="o",
        markersize=3,
        label="load at each stage",
    )
    ax.axhline(budget.setpoint, color=ORANGE, linestyle="--", linewidth=1)
    ax.text(0, budget.setpoint, " setpoint", color=ORANGE, size=_FONT_POINTS, va="bottom")
    ax.margins(x=0.1)
    ax.locator_params("y", nbins=3)
    return figure


@use_plot_style()
def plot_overlap_thumbnail(overlap_before: float, overlap_after: float) -> SvgFigure:
    figure, ax = _create_thumbnail("Overlap, in seconds a day")
    ax.barh(["after", "now"], [overlap_after, overlap_before], 0.6, color=[BLUE, GREY])
    ax.locator_params("x", nbins=4)
    return figure


def _create_thumbnail(title: str) -> tuple[SvgFigure, Axes]:
    figure = SvgFigure.from_size(3.5, 1.35)
    ax = figure.add_panel(left=0.5, top=0.24, right=0.25, height=0.85)
    ax.set_title(title, size=_FONT_POINTS, weight="normal", pad=4)
    ax.tick_params(labelsize=_FONT_POINTS, length=2)
    return figure, ax

"""The overview figure: total daily load above a grid of every job's days."""

import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from cronloop.model import (
    BUDGET_MEASURES,
    Budget,
    Policy,
    format_list,
    format_load_with_unit,
    join_sentences,
    parse_measure,
    pluralize,
)
from cronloop.plots.overview_data import STEP_NAMES, OverviewData, build_overview_data
from cronloop.plots.style import (
    GREY,
    NARROW_WIDTH_INCHES,
    ORANGE,
    RED,
    TEXT_COLOR,
    WIDE_WIDTH_INCHES,
    DateRange,
    SvgFigure,
    format_tick_label,
    short,
    time_axis,
    to_day_numbers,
    use_plot_style,
)


class _OverviewLayout(NamedTuple):
    """Dimensions of the overview, in inches except for `legend_rows` and `max_label_width`."""

    width: float
    left_margin: float
    right_margin: float
    heading_height: float  # space for a panel's title and legend
    legend_rows: int
    max_label_width: int  # of a job name, in characters


_WIDE_LAYOUT = _OverviewLayout(WIDE_WIDTH_INCHES, 1.75, 0.75, 0.55, 1, 24)
_NARROW_LAYOUT = _OverviewLayout(NARROW_WIDTH_INCHES, 1.3, 0.6, 0.95, 3, 18)
_LOAD_PANEL_INCHES = 1.45
_ROW_INCHES = 0.17
_SMALL_FONT_POINTS = 8
# Alternately dark and light, so that adjacent bars are distinguishable without color.
_STACK_COLORS = ("#17406f", "#f0b35a", "#2e7d5b", "#a9cdee", "#7b4fa0")
_OTHERS_COLOR = "#d5dae0"
# Bins of a day's ratio to the job's median: lower bound, color and legend label.
_RATIO_BINS = (
    (0, "#7db4e6", "under ⅔"),
    (2 / 3, "#c5ccd4", "near median"),
    (1.5, "#f0a03c", "over 1.5×"),
    (3, "#c8502d", "over 3×"),
)
_INCIDENT_STYLE: dict[str, Any] = {"color": RED, "alpha": 0.09, "linewidth": 0, "zorder": 0}
_MAX_VISIBLE_LINE_RATIO = 1.7  # to the busiest day; a higher line would flatten the bars


@dataclass(frozen=True)
class LoadSelection:
    """The jobs that the upper panel sums, and the budget that their load is compared with."""

    budget_name: str = ""  # empty if the budget covers all jobs
    job_ids: Collection[str] | None = None  # None selects all jobs
    budget: Budget | None = None
    planned_job_ids: Sequence[str] = ()  # jobs that the action plan names
    categories: Mapping[str, str] = field(default_factory=dict)  # by job id, if categories differ


def overview(
    runs: pd.DataFrame,
    levels: pd.DataFrame,
    incidents: pd.DataFrame,
    *,
    load: LoadSelection = LoadSelection(),
    names: Mapping[str, str] | None = None,
    measure: str = "seconds",
    period: DateRange | None = None,
    zone: tzinfo = UTC,
    policy: Policy = Policy(),
    narrow: bool = False,
) -> SvgFigure:
    """Plot the overview from frames. `audit.plot()` builds these frames and calls this function.

    Parameters
    ----------
    runs, levels, incidents : DataFrame
        As returned by `audit.runs()` and `audit.tables`.
    load : LoadSelection
        The jobs that the upper panel sums, and their budget.
    names : mapping of str to str, optional
        Display names by job id.
    measure : {"seconds", "tokens", "cost"}
        The quantity to plot.
    period : tuple of date, optional
        The first and last date, inclusive. By default, the whole log.
    zone : tzinfo
        The time zone that defines day boundaries.
    policy : Policy
        Supplies the events to mark.
    narrow : bool
        Whether to use the layout for phones.

    Returns
    -------
    Figure
    """
    data = build_overview_data(
        runs,
        levels,
        parse_measure(measure, BUDGET_MEASURES),
        period,
        zone,
        load.job_ids,
        load.planned_job_ids,
    )
    labels = {job_id: (names or {}).get(job_id, job_id) for job_id in runs.job_id.unique()}
    draw_figure = partial(_draw_overview, data, incidents, load, labels, zone, policy)
    figure = draw_figure(_NARROW_LAYOUT if narrow else _WIDE_LAYOUT)
    figure.build_narrow_figure = partial(draw_figure, _NARROW_LAYOUT)
    return figure


@use_plot_style()
def _draw_overview(
    data: OverviewData,
    incidents: pd.DataFrame,
    selection: LoadSelection,
    names: Mapping[str, str],
    timezone: tzinfo,
    policy: Policy,
    layout: _OverviewLayout,
) -> SvgFigure:
    labels = {job_id: short(name, layout.max_label_width) for job_id, name in names.items()}
    note_lines = textwrap.wrap(_describe_missing_values(data, labels), int(16 * layout.width))
    grid_height = _ROW_INCHES * max(data.row_by_job.nunique(), 3)
    grid_top = (
        2 * layout.heading_height + _LOAD_PANEL_INCHES + (0.3 if data.step_days == 1 else 0.45)
    )
    figure = SvgFigure.from_size(
        layout.width, grid_top + grid_height + 0.45 + _ROW_INCHES * len(note_lines)
    )
    figure.text(0.01, 0.01, "\n".join(note_lines), size=_SMALL_FONT_POINTS)
    load_ax = figure.add_panel(
        layout.left_margin,
        layout.heading_height,
        layout.right_margin,
        _LOAD_PANEL_INCHES,
        xlim=data.span,
    )
    grid_ax = figure.add_panel(
        layout.left_margin, grid_top, layout.right_margin, grid_height, xlim=data.span
    )

    totals, legend_handles = _draw_stacked_load(load_ax, data, labels)
    load_title = _draw_budget_lines_and_get_title(load_ax, totals, selection, data)
    _draw_panel_heading(load_ax, load_title, legend_handles, layout)
    figure.marks = {"days": (load_ax, totals), "cells": (grid_ax, data.cells)}

    _draw_job_cells(grid_ax, data.cells)
    _draw_row_labels(grid_ax, data.row_by_job, labels, selection.categories)
    _draw_change_points(grid_ax, data)
    _draw_panel_heading(grid_ax, _format_grid_title(data, timezone), _build_grid_legend(), layout)
    for ax in (load_ax, grid_ax):
        _draw_incidents(ax, incidents, timezone)
        ax.tick_params(labelsize=_SMALL_FONT_POINTS + 0.5)
    time_axis(load_ax, policy)
    time_axis(grid_ax, policy, notes=False)
    return figure


def _describe_missing_values(data: OverviewData, labels: Mapping[str, str]) -> str:
    """Return a note on runs and jobs that have no value, so that they are not read as zero."""
    partial_jobs = format_list([labels[job_id] for job_id in data.missing_value_counts.index], 3)
    omitted_jobs = format_list(sorted(labels[job_id] for job_id in data.unmeasured_job_ids), 3)
    missing_text = f"no {data.measure} on record"
    runs_text = pluralize(data.missing_value_counts.sum(), "ok run")
    return join_sentences(
        len(data.missing_value_counts)
        and f"The bars lack {runs_text} with {missing_text}, of {partial_jobs}.",
        data.unmeasured_job_ids and f"With {missing_text}, and so no row: {omitted_jobs}.",
    )


def _assign_stack_colors(data: OverviewData) -> dict[str, str]:
    """Return colors by job id. In any period, a job keeps its color from the whole log."""
    job_ids = data.stacked_loads.columns
    default_colors = dict(zip(data.default_stack_order, _STACK_COLORS, strict=False))
    default_colors["others"] = _OTHERS_COLOR
    used_colors = [default_colors.get(job_id) for job_id in job_ids]
    unused_colors = [color for color in _STACK_COLORS if color not in used_colors]
    return {job_id: default_colors.get(job_id) or unused_colors.pop(0) for job_id in job_ids}


def _draw_stacked_load(
    ax: Axes, data: OverviewData, labels: Mapping[str, str]
) -> tuple[pd.DataFrame, list[Patch]]:
    """Draw the load bars, narrower for partial days. Return their totals and legend handles."""
    colors = _assign_stack_colors(data)
    left, right = data.coverage
    width = right - left
    top = np.zeros(len(width))
    for job_id, color in reversed(colors.items()):
        rate = data.stacked_loads[job_id].to_numpy()
        _draw_bars(ax, left + 0.08 * width, 0.84 * width, top, rate, color)
        top = top + rate
    legend_handles = [
        Patch(color=color, label=labels.get(job_id, job_id)) for job_id, color in colors.items()
    ]
    totals = {
        "x": left + width / 2,
        "y": top,
        "coverage": width / data.step_days,
        "step": data.step_days,
    }
    return pd.DataFrame(totals), legend_handles


def _draw_budget_lines_and_get_title(
    ax: Axes, totals: pd.DataFrame, selection: LoadSelection, data: OverviewData
) -> str:
    """Set the y scale, draw the setpoint and ceiling lines, and return the panel's title."""
    full_bars = totals[totals.coverage >= min(0.5, totals.coverage.max())]
    y_max = full_bars.y.to_numpy().max(initial=0) or 1
    max_line_y = _MAX_VISIBLE_LINE_RATIO * y_max
    scope = f" in {selection.budget_name}" if selection.budget_name else ""
    title = f"Measured load per {STEP_NAMES[data.step_days]}{scope}"
    if budget := selection.budget:
        if budget.setpoint < max_line_y:
            y_max = max(y_max, budget.setpoint)
            _draw_labelled_line(ax, budget.setpoint, "setpoint", ORANGE, "--", "top")
        else:
            setpoint_text = format_load_with_unit(budget.setpoint, data.measure)
            title += f", well under the setpoint of {setpoint_text}"
        if budget.ceiling < max_line_y:
            y_max = max(y_max, budget.ceiling)
            _draw_labelled_line(ax, budget.ceiling, "ceiling", RED, "-", "bottom")
    ax.set(ylim=(0, 1.06 * y_max), ylabel=data.measure.load_unit.removeprefix("in "))
    ax.yaxis.set_major_locator(MaxNLocator(4))
    ax.yaxis.set_major_formatter(format_tick_label)
    return title if len(totals) else f"No run{scope} is on record for these days"


def _draw_labelled_line(
    ax: Axes, y: float, label: str, color: str, line_style: str, alignment: str
) -> None:
    ax.axhline(y, color=color, linestyle=line_style, linewidth=1)
    ax.text(
        1.005,
        y,
        label,
        transform=ax.get_yaxis_transform(),
        color=color,
        size=_SMALL_FONT_POINTS,
        va=alignment,
    )


def _draw_job_cells(ax: Axes, cells: pd.DataFrame) -> None:
    """Draw a bar per cell with ok runs, taller if slower, and mark failures. Row n is at y = -n."""
    ok_cells = cells.dropna(subset="ratio")
    bin_numbers = np.digitize(ok_cells.ratio, [lower_bound for lower_bound, _, _ in _RATIO_BINS])
    for bin_number, (_, color, _) in enumerate(_RATIO_BINS, 1):
        bin_cells = ok_cells[bin_numbers == bin_number]
        left = bin_cells.x - 0.42 * bin_cells.width
        heights = 0.42 + 0.22 * np.log2(bin_cells.ratio.clip(1 / 3, 4))
        _draw_bars(ax, left, 0.84 * bin_cells.width, -bin_cells.row, heights, color)

    failed_cells = cells[cells.failed > 0]
    is_mostly_failed = failed_cells.failed >= failed_cells.runs / 2
    for mask, size, thickness in ((is_mostly_failed, 5, 1.2), (~is_mostly_failed, 2.6, 0.7)):
        ax.plot(
            failed_cells.x[mask],
            failed_cells.y[mask],
            "x",
            color=TEXT_COLOR,
            ms=size,
            mew=thickness,
        )


def _draw_row_labels(
    ax: Axes, row_by_job: pd.Series[int], labels: Mapping[str, str], categories: Mapping[str, str]
) -> None:
    """Label each row with its job on the left and the job's category on the right."""
    text_options: dict[str, Any] = {"transform": ax.get_yaxis_transform(), "va": "center"}
    for row, (job_id, *other_ids) in row_by_job.groupby(row_by_job).groups.items():
        y = 0.35 - int(str(row))
        label = f"most extreme of {len(other_ids) + 1:,} others" if other_ids else labels[job_id]
        ax.text(-0.008, y, label, ha="right", size=_SMALL_FONT_POINTS, **text_options)
        if job_id in categories and not other_ids:
            ax.text(
                1.008,
                y,
                categories[job_id],
                color="#59636e",
                size=_SMALL_FONT_POINTS - 1,
                **text_options,
            )
    ax.hlines(-row_by_job.unique(), *ax.get_xlim(), color="#e6e9ed", linewidth=0.5, zorder=0)
    ax.set(ylim=(0.9 - max(row_by_job.nunique(), 3), 1), yticks=[])
    ax.spines["left"].set_visible(False)


def _draw_change_points(ax: Axes, data: OverviewData) -> None:
    unshared_rows = data.row_by_job.drop_duplicates(keep=False)
    change_points = data.change_points[data.change_points.job_id.isin(unshared_rows.index)]
    for marker, mask in (("^", change_points.change_pct > 0), ("v", change_points.change_pct <= 0)):
        x = change_points.day[mask] // data.step_days * data.step_days
        y = 0.45 - unshared_rows.reindex(change_points.job_id[mask])
        ax.plot(x, y, marker, color="white", mec=TEXT_COLOR, mew=0.9, ms=5.5)


def _draw_incidents(ax: Axes, incidents: pd.DataFrame, timezone: tzinfo) -> None:
    starts = to_day_numbers(incidents.start, timezone)
    ends = np.nan_to_num(to_day_numbers(incidents.end, timezone), nan=ax.get_xlim()[1])
    for start, end in zip(starts, ends, strict=True):
        ax.axvspan(start, end, **_INCIDENT_STYLE)
        ax.plot([start, end], [1, 1], color=RED, linewidth=4, transform=ax.get_xaxis_transform())


def _format_grid_title(data: OverviewData, timezone: tzinfo) -> str:
    first_day, last_day = dates.num2date([data.span[0], data.span[1] - 1e-5])
    date_range = f"{first_day:%Y-%m-%d} to {last_day:%Y-%m-%d}, {timezone}"
    return f"Each job against its median {data.measure} a run ({date_range})"


def _build_grid_legend() -> list[Any]:
    """Return the legend handles of the job grid."""
    build_marker = partial(Line2D, [], [], linestyle="none", mec=TEXT_COLOR)
    return [
        *(Patch(color=color, label=label) for _, color, label in _RATIO_BINS),
        Patch(facecolor="white", edgecolor=GREY, linewidth=0.4, label="no run"),
        build_marker(marker="x", ms=2.6, mew=0.7, label="some failed"),
        build_marker(marker="x", ms=5, mew=1.2, label="half or more"),
        build_marker(marker="^", ms=5.5, color="white", label="change point"),
        Line2D([], [], color=RED, linewidth=2, label="incident"),
    ]


def _draw_panel_heading(
    ax: Axes, title: str, legend_handles: list[Any], layout: _OverviewLayout
) -> None:
    """Draw a panel's title and legend. In the narrow layout they wrap, from the left edge."""
    is_narrow = layout is _NARROW_LAYOUT
    x = (
        (0.05 - layout.left_margin) / (layout.width - layout.left_margin - layout.right_margin)
        if is_narrow
        else 0
    )
    title = textwrap.fill(title, 50) if is_narrow else title
    ax.set_title(title, x=x, pad=6 + 13 * layout.legend_rows, size=9 if is_narrow else 10)
    if legend_handles:
        column_count = -(-len(legend_handles) // layout.legend_rows)
        ax.legend(
            handles=legend_handles,
            loc=(x - 0.005, 1.0),
            ncols=column_count,
            fontsize=_SMALL_FONT_POINTS,
            handlelength=0.9,
            handletextpad=0.4,
            borderaxespad=0,
        )


def _draw_bars(ax: Axes, left: Any, width: Any, bottom: Any, height: Any, color: str) -> None:
    """Draw all bars as one compound path, because one artist per bar would take seconds."""
    x, y, dx, dy = np.broadcast_arrays(left, bottom, width, height)
    corners = [(x, y), (x + dx, y), (x + dx, y + dy), (x, y + dy)]
    polygons = np.array(corners, float).transpose(2, 0, 1)[dy > 0]
    ax.add_artist(PathPatch(Path.make_compound_path_from_polys(polygons), color=color, linewidth=0))

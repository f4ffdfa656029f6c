"""Scatter plot of one job's runs: downsampling, grouping and marker styles."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from cronloop.model import FAILED_STATUSES
from cronloop.plots.style import BLUE, GREY, ORANGE, RED, TEXT_COLOR, short

_DENSE_RUN_COUNT = 400  # above this count, markers are small and rasterized
_DOWNSAMPLING_GRID = (320, 90)  # columns and rows; downsampling keeps a run in each cell
_GROUP_COLORS = (BLUE, "#e08a00", "#2e7d5b", "#b0348b", "#4fb3d9", TEXT_COLOR, "#8a5a2b", GREY)
_GROUP_MARKERS = "os^Dvp<>"  # makes groups distinguishable without color
_HOURS_PER_GROUP = 4
_STYLE_BY_STATUS = {
    "ok": ("ok run", "o", GREY),
    "cancelled": ("cancelled", "s", BLUE),
    "error": ("failure", "+", ORANGE),
    "timeout": ("timed out", "x", RED),
}


def draw_run_markers(ax: Axes, runs: pd.DataFrame, color_by: str) -> pd.DataFrame:
    """Draw `runs` at their `x` and `y`, and return those drawn. The limits of `ax` must be set."""
    groups = runs.status if color_by == "status" else bin_column(runs[color_by])
    runs = downsample_runs(runs.assign(group=groups), ax)
    is_dense = len(runs) > _DENSE_RUN_COUNT
    base_style: dict[str, Any] = {"linestyle": "none", "rasterized": is_dense, "clip_on": False}
    dot_style: dict[str, Any] = base_style | {"ms": 2.2 if is_dense else 4, "mew": 0, "alpha": 0.85}
    cross_style: dict[str, Any] = base_style | {"ms": 5.5, "mew": 1.2, "zorder": 2.5}

    for status, status_runs in runs.groupby("status"):
        label, marker, color = _STYLE_BY_STATUS[str(status)]
        if color_by == "status":
            marker_style = cross_style if status in FAILED_STATUSES else dot_style
            ax.plot(
                status_runs.x,
                status_runs.y,
                marker=marker,
                color=color,
                label=label,
                **marker_style,
            )
        elif status in FAILED_STATUSES:
            ax.plot([], [], marker=marker, color=TEXT_COLOR, label=label, **cross_style)
    if color_by != "status":
        _draw_grouped_markers(ax, runs, dot_style, cross_style)
    return runs


def _draw_grouped_markers(
    ax: Axes, runs: pd.DataFrame, dot_style: dict[str, Any], cross_style: dict[str, Any]
) -> None:
    """Draw each group in its own color. Failed runs keep their cross marker."""
    for index, (group, group_runs) in enumerate(runs.groupby("group")):
        color = _GROUP_COLORS[index]
        label = f"\N{ZERO WIDTH SPACE}{short(str(group), 20)}"  # else a leading _ hides it
        has_failed = group_runs.status.isin(FAILED_STATUSES)
        other_runs = group_runs[~has_failed]
        marker_style = dot_style if len(other_runs) else cross_style  # style of the legend entry
        marker = (
            _GROUP_MARKERS[index]
            if len(other_runs)
            else _STYLE_BY_STATUS[group_runs.status.iloc[0]][1]
        )
        ax.plot(other_runs.x, other_runs.y, marker=marker, color=color, label=label, **marker_style)
        for status, failed_runs in group_runs[has_failed].groupby("status", sort=False):
            ax.plot(
                failed_runs.x,
                failed_runs.y,
                marker=_STYLE_BY_STATUS[str(status)][1],
                color=color,
                **cross_style,
            )


def downsample_runs(runs: pd.DataFrame, ax: Axes) -> pd.DataFrame:
    """Keep one run per status and group in each cell of a fine grid, so that outliers survive."""
    if len(runs) <= _DENSE_RUN_COUNT:
        return runs
    axes_coordinates = (ax.transData - ax.transAxes).transform(runs[["x", "y"]].to_numpy())
    grid_x, grid_y = (axes_coordinates * _DOWNSAMPLING_GRID).astype(int).T
    cells = runs[["status", "group"]].assign(grid_x=grid_x, grid_y=grid_y)
    return runs[~cells.duplicated()]


def bin_column(column: pd.Series[Any]) -> pd.Series[Any]:
    """Bin `column` into a few ordered groups: numeric ranges, or frequent values and "others"."""
    values = column.dropna()
    max_group_count = len(_GROUP_COLORS) - 1
    groups: pd.Series[Any]
    if column.name == "hour":
        groups = _bin_hours(values, use_ranges=values.nunique() > max_group_count)
    elif values.nunique() <= max_group_count:
        groups = values.astype("category")
    elif values.dtype.kind in "iuf":
        groups = pd.qcut(values, 5, duplicates="drop")
        lower_bounds = values.groupby(groups).min()
        groups = groups.map(lower_bounds.map("from {:,.6g}".format))
    else:
        top_values = values.value_counts().index[: max_group_count - 1]
        groups = values.astype(object).where(values.isin(top_values), "others")

    ordered_labels = [str(group) for group in groups.astype("category").cat.categories]
    labels = groups.astype(str).reindex(column.index, fill_value="none")
    return labels.astype(pd.CategoricalDtype(list(dict.fromkeys([*ordered_labels, "none"]))))


def _bin_hours(hours: pd.Series[int], use_ranges: bool) -> pd.Series[str]:
    step = _HOURS_PER_GROUP if use_ranges else 1
    start_hours = np.arange(24) // step * step
    labels = [
        f"{hour:02d}–{hour + step:02d} h" if use_ranges else f"{hour:02d}:00"
        for hour in start_hours
    ]
    return hours.map(dict(enumerate(labels)))

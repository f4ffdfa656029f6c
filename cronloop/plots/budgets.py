"""Plots of current and simulated budget loads against their zones."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cronloop.model import Budget, format_load_with_unit
from cronloop.plots.style import (
    DEFAULT_WIDTH_INCHES,
    TEXT_COLOR,
    SvgFigure,
    format_tick_label,
    get_root_figure,
    legend_below,
    short,
    use_plot_style,
    zone_lines,
)

_ZONE_STYLES: dict[str, dict[str, Any]] = {
    "green": {"color": "#dcefdc"},
    "amber": {"color": "#fdecc8", "edgecolor": "#d9a441", "hatch": "///"},
    "red": {"color": "#f9dedc", "edgecolor": "#d98880", "hatch": "xxx"},
}
_FIRST_LINE_STYLE: dict[str, Any] = {"markersize": 3.5, "zorder": 3}
_OTHER_LINE_STYLE: dict[str, Any] = {"markersize": 6, "markerfacecolor": "none"}


@use_plot_style()
def gauges(
    status: pd.DataFrame, title: str = "Load against each budget", ax: Axes | None = None
) -> Figure:
    """Plot each budget's load as a percentage of its ceiling.

    Parameters
    ----------
    status : DataFrame
        One row per budget, with `occupancy`, `setpoint` and `ceiling`, as `audit.tables.status`.
    title : str
        The figure's title.
    ax : Axes, optional
        Existing axes to draw on. By default a new figure is created.

    Returns
    -------
    Figure
    """
    is_new_figure = ax is None
    ax = ax or SvgFigure(figsize=(DEFAULT_WIDTH_INCHES, 1.4 + 0.45 * len(status))).subplots()
    row_positions = range(len(status))
    load_percent = 100 * status["occupancy"].fillna(0) / status["ceiling"]
    setpoint_percent = 100 * status["setpoint"] / status["ceiling"]
    x_max = max(120, 1.05 * load_percent.max())
    zone_bounds: dict[str, Any] = {
        "green": (0, setpoint_percent),
        "amber": (setpoint_percent, 100),
        "red": (100, x_max),
    }
    for zone, (low, high) in zone_bounds.items():
        ax.barh(row_positions, high - low, 0.8, low, linewidth=0, label=zone, **_ZONE_STYLES[zone])
    ax.barh(row_positions, load_percent, 0.3, color=TEXT_COLOR, label="occupancy")

    ax.set_yticks(
        row_positions,
        [_format_gauge_label(str(name), load) for name, load in status["occupancy"].items()],
    )
    ax.set(title=title, xlabel="% of the ceiling", xlim=(0, x_max), ylim=(len(status) - 0.5, -0.5))
    if is_new_figure:
        legend_below(ax, columns=4)
    return get_root_figure(ax)


def _format_gauge_label(budget_name: str, load: float) -> str:
    load_text = "unknown" if pd.isna(load) else format_load_with_unit(load, budget_name)
    return f"{short(budget_name)}\n{load_text}"


@use_plot_style()
def loops(
    runs: Mapping[str, pd.DataFrame],
    budget: Budget,
    title: str,
    column: str = "load",
    ax: Axes | None = None,
    unit: str = "s/hr",
) -> Figure:
    """Plot simulations by cycle, each with a different marker so that overlapping lines show.

    Parameters
    ----------
    runs : mapping of str to DataFrame
        Results of `cronloop.method.simulate`, keyed by legend label.
    budget : Budget
        The result of `policy.budget(name)`; supplies the setpoint and the ceiling.
    title : str
        The figure's title.
    column : str
        The column to plot.
    ax : Axes, optional
        Existing axes to draw on. By default a new figure is created.
    unit : str
        The y-axis unit, shown if `column` is "load" or "integral".

    Returns
    -------
    Figure
    """
    is_new_figure = ax is None
    ax = ax or SvgFigure().subplots()
    line_style = _FIRST_LINE_STYLE
    for (label, simulation), marker in zip(runs.items(), cycle("osD^v")):
        ax.plot(simulation[column], marker=marker, linewidth=1.2, label=label, **line_style)
        line_style = _OTHER_LINE_STYLE
    if column == "load":
        zone_lines(ax, budget)

    ax.set(
        title=title,
        xlabel="cycle (days)",
        ylabel=f"{column} ({unit})" if column in ("load", "integral") else column,
    )
    ax.yaxis.set_major_formatter(format_tick_label)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if is_new_figure:
        legend_below(ax)
    return get_root_figure(ax)

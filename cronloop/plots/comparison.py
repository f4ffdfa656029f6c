"""Waterfall plot of the load change between two periods."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cronloop.drift.comparison import COMPONENT_LABELS
from cronloop.model import Measure, format_number, format_signed_number
from cronloop.plots.style import (
    BLUE,
    GREY,
    ORANGE,
    WIDE_WIDTH_INCHES,
    SvgFigure,
    format_tick_label,
    short,
    use_plot_style,
)

_MIN_LOAD_FRACTION = 0.005  # smaller components get no bar


@use_plot_style()
def waterfall(*tables: pd.DataFrame) -> Figure:
    """Plot the components of a load change, each labelled with its largest contributing job.

    Parameters
    ----------
    *tables : DataFrame
        Results of `audit.compare`. Each is drawn in a separate panel.

    Returns
    -------
    Figure
    """
    figure = SvgFigure(figsize=(0.8 * WIDE_WIDTH_INCHES, 0.3 + 2.1 * len(tables)))
    for ax, table in zip(figure.subplots(len(tables), squeeze=False).flat, tables, strict=True):
        _draw_waterfall_panel(ax, table.dropna(subset="change"), Measure(table.attrs["measure"]))
    before_label = " to ".join(tables[0].attrs["before"] or [])
    after_label = " to ".join(tables[0].attrs["after"])
    figure.suptitle(f"{after_label}, against {before_label}", size=10)
    return figure


def _draw_waterfall_panel(ax: Axes, changes: pd.DataFrame, measure: Measure) -> None:
    running_total = changes.before.sum()
    ax.barh(f"before {format_number(running_total)}", running_total, 0.7, color=GREY)
    for component, component_label in COMPONENT_LABELS.items():
        load_change = changes[component].sum()
        if abs(load_change) > _MIN_LOAD_FRACTION * max(changes.before.sum(), changes.after.sum()):
            top_job_name = short(changes["name"][(changes[component] * load_change).idxmax()], 22)
            change_text = format_signed_number(load_change)
            label = f"{component_label} {change_text}, led by {top_job_name}"
            ax.barh(
                label, load_change, 0.7, running_total, color=ORANGE if load_change > 0 else BLUE
            )
            running_total += load_change
    ax.barh(f"after {format_number(running_total)}", running_total, 0.7, color=GREY)

    ax.invert_yaxis()
    ax.set_xlabel(measure.load_unit)
    ax.xaxis.set_major_formatter(format_tick_label)
    ax.tick_params("y", labelsize=8.5)
    ax.locator_params("x", nbins=4)

"""An interactive figure with tooltips. The browser renders its text, so any script is legible."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import pandas as pd
import traitlets
from matplotlib.axes import Axes

from cronloop.model import Measure, Mesh, escape_control_characters, format_table_number, pluralize
from cronloop.plots.style import SvgFigure, build_alt_text

_DATE_FORMAT = "%a %Y-%m-%d"


class FigureWidget(anywidget.AnyWidget):
    _esm = Path(__file__).with_suffix(".js")
    _css = Path(__file__).with_name("explorer.css")
    view = traitlets.Dict().tag(sync=True)
    is_narrow = traitlets.Bool().tag(sync=True)  # set by the browser

    def __init__(self, on_open: Callable[[str | None], None], on_zoom: Callable[[str], None]):
        super().__init__()
        self._handlers: dict[str, Callable[[Any], None]] = {"open": on_open, "zoom": on_zoom}
        self.on_msg(self._dispatch_message)

    def _dispatch_message(self, _: object, message: dict[str, Any], buffers: object) -> None:
        self._handlers[message["action"]](message["value"])

    def show_figure(
        self, figure: SvgFigure, mesh: Mesh, measure: Measure, job_id: str | None
    ) -> None:
        marks = []
        for kind, (ax, frame) in figure.marks.items():
            tooltips = _TOOLTIP_BUILDERS[kind](frame, mesh, measure)
            marks.append(_compute_mark_positions(frame, ax).assign(**tooltips))
        ax = figure.axes[0]
        self.view = {
            "job": job_id,
            "svg": figure.to_svg(),
            "alt": build_alt_text(figure),
            "axesBounds": list(ax.get_position().intervalx),  # as fractions of the figure width
            "dayRange": list(ax.get_xlim()),  # in days since 1970
            "marks": pd.concat(marks).to_dict("list"),
        }


def _compute_mark_positions(frame: pd.DataFrame, ax: Axes) -> pd.DataFrame:
    """Return each mark's position as fractions of the figure, measured from its top left."""
    data_to_figure = ax.transData - ax.figure.transSubfigure
    x, y = data_to_figure.transform(frame[["x", "y"]].to_numpy(float).reshape(-1, 2)).T
    return pd.DataFrame({"x": x, "y": 1 - y}).round(4)


def _build_day_tooltips(days: pd.DataFrame, mesh: Mesh, measure: Measure) -> dict[str, Any]:
    dates = _format_bin_dates(days.x, days.step)
    labels = dates.where(days.coverage > 0.99, dates + " (partial)")
    return {
        "text": [
            f"{day}: {format_table_number(load)} {measure.load_unit}"
            for day, load in zip(labels, days.y, strict=True)
        ],
        "row": -1,
        "job": "",
    }


def _build_cell_tooltips(cells: pd.DataFrame, mesh: Mesh, measure: Measure) -> dict[str, Any]:
    texts = []
    cell: Any
    for cell, day in zip(
        cells.itertuples(), _format_bin_dates(cells.day + cells.step / 2, cells.step), strict=True
    ):
        text = f"{escape_control_characters(mesh.jobs_by_id[cell.job_id].label)}, {day}"
        if pd.notna(cell.mean):
            mean_text = f"{format_table_number(cell.mean)} {measure.unit}"
            text += f": {mean_text} a run, {cell.ratio:.1f}× its median"
        prefix = "In this whole cell, " if cell.is_shared else ""
        texts.append(f"{text}. {prefix}{cell.failed:,} of {pluralize(cell.runs, 'run')} failed.")
    return {"text": texts, "row": cells.row.to_numpy(), "job": cells.job_id.to_numpy()}


def _build_run_tooltips(runs: pd.DataFrame, mesh: Mesh, measure: Measure) -> dict[str, Any]:
    starts = runs.start.dt.tz_convert(mesh.timezone).dt.tz_localize(None).dt.floor("s")
    texts = []
    run: Any
    for run, start in zip(runs.itertuples(), starts, strict=True):
        duration = (
            "no duration" if pd.isna(run.seconds) else f"{format_table_number(run.seconds)} s"
        )
        tokens = f", {run.tokens:,.0f} tokens" if run.tokens > 0 else ""
        texts.append(f"{run.weekday} {start}: {duration}{tokens}, {run.status}")
    return {"text": texts, "row": 0, "job": ""}


def _format_bin_dates(days: pd.Series[float], step_days: pd.Series[float]) -> pd.Series[str]:
    starts = pd.to_datetime(days // step_days * step_days, unit="D").dt.round("min")
    return starts.dt.strftime(
        _DATE_FORMAT if (step_days == 1).all() else f"{_DATE_FORMAT} %H:%M"
    ).astype(str)


_TOOLTIP_BUILDERS = {
    "days": _build_day_tooltips,
    "cells": _build_cell_tooltips,
    "runs": _build_run_tooltips,
}

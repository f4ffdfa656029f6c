"""Shared figure style, alt text, date axes, and reference lines for zones and events."""

import io
import unicodedata
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, tzinfo
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from cycler import cycler
from matplotlib import dates, font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cronloop.model import Budget, FloatArray, Policy, escape_control_characters

type DateRange = tuple[date, date]  # first and last day, inclusive
TEXT_COLOR = "#1f2933"
BLUE = "#1f5fa8"
GREY = "#8792a0"
ORANGE = "#c77700"
RED = "#b3261e"
WIDE_WIDTH_INCHES = 10.0  # a full-page figure
NARROW_WIDTH_INCHES = 4.2  # a full-page figure on a phone
DEFAULT_WIDTH_INCHES = 5.0  # keeps the text legible on a phone
# These warnings are harmless, because the browser renders the text.
MISSING_GLYPH_WARNING_PATTERN = r"Glyph \d+|Matplotlib currently does not support"
_CJK_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei")
_INSTALLED_CJK_FONTS = [font for font in _CJK_FONTS if font in font_manager.get_font_names()][:1]
_DATE_LABEL_INCHES = 0.85  # axis length needed by one date label
_TICK_INTERVAL_DAYS = (
    1 / 1440,
    5 / 1440,
    1 / 96,
    1 / 24,
    3 / 24,
    0.25,
    0.5,
    1,
    2,
    3,
    5,
    7,
    10,
    14,
    21,
    28,
)
RC_PARAMS: dict[Any, Any] = {
    "figure.figsize": (DEFAULT_WIDTH_INCHES, 2.9),
    "figure.constrained_layout.use": True,
    "font.family": ["DejaVu Sans", *_INSTALLED_CJK_FONTS, "sans-serif"],
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.formatter.useoffset": False,
    "axes.prop_cycle": cycler(color=[BLUE, "#2e7d5b", "#7b4fa0", GREY, TEXT_COLOR]),
    "axes.titley": 1.0,  # a fixed title position skips the slow automatic placement
    "legend.frameon": False,
    "legend.columnspacing": 1.0,
    "legend.handlelength": 1.6,
    "hatch.linewidth": 0.6,
    "savefig.dpi": 130,
    "text.parse_math": False,  # a job may be named $x$
    "svg.fonttype": "none",  # the browser renders the text, in any script that it supports
    "svg.hashsalt": "cronloop",
}


def build_alt_text(figure: Figure, *_: object) -> str:
    """Return alt text built from the titles, axis labels and legend of `figure`."""
    parts = [figure.get_suptitle()]
    for ax in figure.axes:
        axis_labels = " against ".join(filter(None, [ax.get_ylabel(), ax.get_xlabel()]))
        parts += [
            ax.get_title("left"),
            ax.get_title(),
            axis_labels,
            ", ".join(ax.get_legend_handles_labels()[1]),
        ]
    return (
        escape_control_characters(". ".join(filter(None, parts)).replace("\n", " ")) or "A figure"
    )


@contextmanager
def use_plot_style() -> Iterator[None]:
    """Apply cronloop's style temporarily, leaving the user's Matplotlib settings unchanged."""
    with mpl.rc_context(RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", MISSING_GLYPH_WARNING_PATTERN)
        yield


class SvgFigure(Figure):
    """A figure that renders itself as SVG in a notebook, without pyplot.

    `marks` maps each kind of hover target to its axes and a frame with `x` and `y` columns.
    """

    marks: dict[str, tuple[Axes, pd.DataFrame]]
    build_narrow_figure: Callable[[], SvgFigure]  # redraws an overview from the same frames

    @classmethod
    def from_size(cls, width: float, height: float) -> SvgFigure:
        """Create a figure, sized in inches, with no layout engine; it draws three times as fast."""
        return cls(figsize=(width, height), layout="none")  # type: ignore[arg-type]

    def add_panel(
        self, left: float, top: float, right: float, height: float, **axes_options: Any
    ) -> Axes:
        """Add axes with margins `left`, `top` and `right` and the given `height`, in inches."""
        figure_width, figure_height = self.get_size_inches()
        bounds = (
            left / figure_width,
            1 - (top + height) / figure_height,
            1 - (left + right) / figure_width,
            height / figure_height,
        )
        ax = self.add_axes(bounds, **axes_options)
        ax.xaxis.set_label_coords(0.5, -0.3 / height)  # skips automatic label placement
        return ax

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def to_svg(self) -> str:
        buffer = io.StringIO()
        # Otherwise savefig applies the style's layout engine to a figure that has none.
        with use_plot_style(), mpl.rc_context({"figure.constrained_layout.use": False}):
            self.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
        return buffer.getvalue()


def format_tick_label(value: float, _: object = None) -> str:
    """Format `value` as an axis tick label: `0.5`, `1,500`, `20k`."""
    return f"{value:,g}" if abs(value) < 10_000 else ticker.EngFormatter(sep="")(value)


def get_root_figure(ax: Axes) -> Figure:
    return ax.figure.figure


def legend_below(ax: Axes, columns: int = 3) -> None:
    """Replace the legends of a figure with a single legend below it.

    Parameters
    ----------
    ax : Axes
        Any axes of the figure.
    columns : int
        Number of legend columns.
    """
    figure = get_root_figure(ax)
    handles_by_label: dict[str, Any] = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        handles_by_label.update(zip(labels, handles, strict=True))
        panel.legend_ = None
    figure.legend(
        handles_by_label.values(),
        handles_by_label.keys(),
        loc="outside lower center",
        ncols=columns,
    )


def zone_lines(ax: Axes, budget: Budget) -> None:
    """Draw a budget's setpoint (dashed) and ceiling (solid), distinguishable without color.

    Parameters
    ----------
    ax : Axes
        Axes whose y values are in the budget's unit.
    budget : Budget
        The result of `policy.budget(name)`.
    """
    ax.axhline(budget.setpoint, color=ORANGE, linestyle="--", linewidth=1, label="setpoint")
    ax.axhline(budget.ceiling, color=RED, linewidth=1, label="ceiling")


def time_axis(ax: Axes, policy: Policy, notes: bool = True) -> None:
    """Set evenly spaced date ticks and draw a vertical line at each event. Call after plotting.

    Parameters
    ----------
    ax : Axes
        Axes whose x values are dates.
    policy : Policy
        Supplies the events.
    notes : bool
        Whether to label each line with the event's note.
    """
    x_min, x_max = ax.get_xlim()
    for event in policy.events:
        day = float(dates.date2num(event.date))
        if x_min - 1 <= day <= x_max:
            ax.axvline(day, color=GREY, linestyle=":", linewidth=1.5)
            note = short(event.note or "event", 20) if notes else ""
            ax.text(
                day,
                1,
                note,
                transform=ax.get_xaxis_transform(),
                rotation=90,
                va="top",
                ha="right",
                parse_math=False,
            )

    axis_inches = ax.bbox.width / get_root_figure(ax).dpi
    min_interval_days = (x_max - x_min) * _DATE_LABEL_INCHES / axis_inches
    tick_interval_days = next(
        (days for days in _TICK_INTERVAL_DAYS if days >= min_interval_days), min_interval_days
    )
    ax.xaxis.set_major_locator(ticker.MultipleLocator(tick_interval_days))
    ax.xaxis.set_major_formatter(
        dates.DateFormatter(_select_date_format(tick_interval_days, x_max - x_min))
    )


def _select_date_format(tick_interval_days: float, span_days: float) -> str:
    if tick_interval_days < 1:
        return "%b %d\n%H:%M"
    return "%b %d" if span_days < 300 else "%Y-%m-%d"


def to_day_numbers(times: Any, timezone: tzinfo) -> FloatArray:
    """Convert `times` to date-axis coordinates: days since 1970 in `timezone`."""
    local_times = pd.DatetimeIndex(times).tz_convert(timezone).tz_localize(None)
    return np.asarray((local_times.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "D"))


def compute_day_span(period: DateRange | None, days: FloatArray) -> tuple[int, int]:
    """Return the half-open range of day numbers that covers `period`, or `days` if it is None."""
    if period:
        first_day, last_day = dates.date2num(period)
    else:
        first_day, last_day = (days.min(), days.max()) if len(days) else (0, 0)
    return int(first_day), int(last_day) + 1


def short(name: str, width: int = 24) -> str:
    """Truncate a name in the middle, because names often differ only at the end.

    Parameters
    ----------
    name : str
        The text to truncate. Control characters are escaped.
    width : int
        Maximum width in columns. A wide (East Asian) character counts as two.

    Returns
    -------
    str
        The name, with an ellipsis in place of any removed characters.
    """
    name = escape_control_characters(name)
    char_widths = [2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in name]
    if sum(char_widths) <= width:
        return name
    half_width = (width - 1) // 2
    head_length = np.searchsorted(np.cumsum(char_widths), half_width, "right")
    tail_length = np.searchsorted(np.cumsum(char_widths[::-1]), half_width, "right")
    return f"{name[:head_length]}…{name[len(name) - tail_length :]}"

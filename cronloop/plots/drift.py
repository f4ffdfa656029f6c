"""The detail plot of one job: runs, segments, timeout, both drift tests and the forecast."""

import textwrap
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from cronloop.drift import Drift, detection
from cronloop.drift.change_test import ChangeTest
from cronloop.drift.cusum import THRESHOLD_SIGMAS
from cronloop.drift.samples import ChangePoint
from cronloop.drift.segments import Segment
from cronloop.model import (
    FAILED_STATUSES,
    MISSING_CODE,
    FloatArray,
    Measure,
    Policy,
    RunArray,
    build_runs_frame,
    is_at_timeout,
)
from cronloop.plots import scatter
from cronloop.plots.style import (
    BLUE,
    NARROW_WIDTH_INCHES,
    RED,
    TEXT_COLOR,
    WIDE_WIDTH_INCHES,
    DateRange,
    SvgFigure,
    compute_day_span,
    format_tick_label,
    get_root_figure,
    short,
    time_axis,
    to_day_numbers,
    use_plot_style,
)

_MIN_LOG_SCALE_RATIO = 30  # values that differ by more than this factor get a log axis
_MAX_VISIBLE_TIMEOUT_RATIO = 3  # relative to the longest run; a longer timeout is not drawn
_MAX_FORECAST_DAYS = 30
_MAX_LINE_POINTS = 600
_LEFT_MARGIN_INCHES = 0.85
_RUNS_PANEL_INCHES = 2.4
_SMALL_FONT_POINTS = 8.5


@use_plot_style()
def detail(drift: Drift, policy: Policy, ax: Axes | None = None) -> Figure:
    """Plot a drift verdict with the runs of its look-back window.

    Use `audit.plot(job)` for the job's full history.

    Parameters
    ----------
    drift : Drift
        An element of `audit.drift` or `audit.token_drift`.
    policy : Policy
        Supplies the events to mark.
    ax : Axes, optional
        Existing axes to draw on. If given, the CUSUM panel is omitted.

    Returns
    -------
    Figure
    """
    rows = drift.runs.rows.copy()
    rows["job"] = 0
    rows["model"] = MISSING_CODE
    runs = build_runs_frame(RunArray(rows), [drift.job.id], [])
    if ax is None:
        return plot_job_drift(drift, runs)
    draw_runs(ax, drift, runs)
    _draw_moving_average(ax, drift, UTC)
    ax.set_title(_format_drift_title(drift, ()))
    time_axis(ax, policy)
    return get_root_figure(ax)


@use_plot_style()
def plot_job_drift(
    drift: Drift,
    runs: pd.DataFrame,
    color_by: str = "status",
    period: DateRange | None = None,
    timezone: tzinfo = UTC,
    health_labels: Sequence[str] = (),
    end_time: float | None = None,
    with_tests: bool = True,
    is_narrow: bool = False,
) -> SvgFigure:
    """Plot `runs` above a CUSUM panel.

    The time axis extends to `end_time` (Unix seconds), so that a period without runs is visible. If
    `with_tests` is false, the CUSUM is omitted, and the moving average is drawn only if its test
    fired, that is, if the slow runs have left its band.
    """
    change_test = drift.scan if with_tests else None
    width, right_margin, legend_height = (
        (NARROW_WIDTH_INCHES, 0.2, 1.6) if is_narrow else (WIDE_WIDTH_INCHES, 1.75, 0)
    )
    panel_gap = 0.8 if is_narrow else 0.5  # space for the CUSUM title
    figure = SvgFigure.from_size(
        width, _RUNS_PANEL_INCHES + 0.95 + (panel_gap + 0.6 if change_test else 0) + legend_height
    )
    ax = figure.add_panel(_LEFT_MARGIN_INCHES, 0.45, right_margin, _RUNS_PANEL_INCHES)
    axes_per_inch = 1 / (width - _LEFT_MARGIN_INCHES - right_margin)
    ax.yaxis.set_label_coords(-0.68 * axes_per_inch, 0.5)  # skips automatic placement
    figure.marks = {"runs": (ax, draw_runs(ax, drift, runs, color_by, period, timezone, end_time))}
    if with_tests or drift.moving_average:
        _draw_moving_average(ax, drift, timezone)
    title = _format_drift_title(drift, health_labels)
    ax.set_title(textwrap.fill(title, int(10.5 / axes_per_inch)))
    if ax.get_legend_handles_labels()[0]:
        legend_options: dict[str, Any] = {"bbox_to_anchor": (1, 1.04)}
        if is_narrow:
            legend_anchor = (0, legend_height / figure.get_figheight())
            legend_options = {
                "bbox_to_anchor": legend_anchor,
                "bbox_transform": figure.transFigure,
                "ncols": 2,
            }
        ax.legend(loc="upper left", fontsize=_SMALL_FONT_POINTS, labelspacing=0.3, **legend_options)
    time_axis(ax, drift.policy)
    if change_test:
        ax.tick_params(labelbottom=False)
        ax = figure.add_panel(
            _LEFT_MARGIN_INCHES,
            _RUNS_PANEL_INCHES + 0.45 + panel_gap,
            right_margin,
            0.6,
            xlim=ax.get_xlim(),
        )
        _draw_cusum(
            ax,
            change_test,
            textwrap.fill(
                _describe_test_result(drift, change_test, timezone), int(13 / axes_per_inch)
            ),
        )
        ax.yaxis.set_label_coords(-0.45 * axes_per_inch, 0.5)
        time_axis(ax, drift.policy, notes=False)
    figure.text(0.99, 0.01, f"{timezone} time", ha="right", size=_SMALL_FONT_POINTS)
    return figure


def draw_runs(
    ax: Axes,
    drift: Drift,
    runs: pd.DataFrame,
    color_by: str = "status",
    period: DateRange | None = None,
    timezone: tzinfo = UTC,
    end_time: float | None = None,
) -> pd.DataFrame:
    """Draw `runs` with segments, timeout and forecast. Return the drawn runs, with `x` and `y`."""
    if color_by in ("x", "y"):  # a user column whose name collides with the plot coordinates
        runs = runs.assign(color_value=runs[color_by])
        color_by = "color_value"
    runs = runs.assign(x=to_day_numbers(runs.start, timezone), y=runs[drift.measure])
    timeout = np.inf if drift.measure.is_spending else drift.job.timeouts.effective or np.inf
    timeout_start_day = _find_timeout_start_day(runs, timeout)
    span = compute_day_span(
        period,
        np.append(runs.x, _convert_timestamps_to_days([end_time] if end_time else [], timezone)),
    )
    runs = runs[runs.x.between(*span, inclusive="left")]
    if not len(runs):
        ax.text(0.5, 0.5, "No run on these days", transform=ax.transAxes, ha="center")
    forecast_days = 0 if period else _compute_capped_days_to_timeout(drift, timeout)
    x_max = span[1] + forecast_days
    ax.set_xlim(span[0], x_max)
    _set_y_scale(ax, runs.y, timeout if timeout_start_day < span[1] else 0, drift.measure)

    # A failed run with no value is drawn at the bottom of the axes, not omitted.
    runs = runs[runs.y.notna() | runs.status.isin(FAILED_STATUSES)]
    drawn_runs = scatter.draw_run_markers(
        ax, runs.assign(y=runs.y.fillna(0).clip(lower=ax.get_ylim()[0])), color_by
    )
    if drift.measure == Measure.TOKENS and runs.fresh_tokens.any():
        uncached_runs = scatter.downsample_runs(
            runs.assign(y=runs.fresh_tokens, group=0).dropna(subset="y"), ax
        )
        ax.plot(
            uncached_runs.x,
            uncached_runs.y,
            "v",
            color="#2e7d5b",
            ms=4,
            mew=0,
            label="uncached input",
        )
    _draw_segments(ax, drift.segments, timezone)
    _draw_recent_mean(ax, drift.change_point, timezone)
    if timeout < ax.get_ylim()[1] and pd.notna(timeout_start_day):
        label = f"timeout, {timeout:,g} s"
        ax.plot([timeout_start_day, x_max], [timeout] * 2, color=RED, linewidth=1, label=label)
    if forecast_days and drift.trend:
        days = np.array([0, forecast_days])
        forecast = drift.trend.intercept + drift.trend.slope * days
        ax.plot(
            _convert_timestamps_to_days([drift.trend.end], timezone) + days,
            forecast,
            ":",
            color=BLUE,
            label="forecast",
        )
    return drawn_runs


def format_verdict(drift: Drift, health_labels: Sequence[str], job_state: str = "") -> str:
    """Join `job_state`, the change point's label and `health_labels`, or use `drift.verdict`."""
    labels = [job_state, drift.label if drift.change_point else "", *health_labels]
    return ", ".join(filter(None, labels)) or drift.verdict.replace("-", " ")


def _format_drift_title(drift: Drift, health_labels: Sequence[str]) -> str:
    return f"{short(drift.job.label, 50)}: {format_verdict(drift, health_labels)}"


def _convert_timestamps_to_days(timestamps: Any, timezone: tzinfo) -> FloatArray:
    return to_day_numbers(pd.DatetimeIndex(np.round(timestamps).astype("M8[s]"), tz=UTC), timezone)


def _find_timeout_start_day(runs: pd.DataFrame, timeout: float) -> float:
    """Return the day number since which `timeout` has applied, or NaN if `runs` is empty."""
    reached_timeout = is_at_timeout(runs.counted.to_numpy(), timeout)
    timed_out = runs.status == "timeout"
    exceeded_timeout = (runs.counted > timeout) & ~reached_timeout
    # Runs that timed out before the first run that reached the current timeout.
    had_earlier_timeout = timed_out & ~(timed_out & reached_timeout).cummax()
    earlier_days = runs.x[exceeded_timeout | had_earlier_timeout]
    return float(earlier_days.max() if len(earlier_days) else runs.x.min())


def _compute_capped_days_to_timeout(drift: Drift, timeout: float) -> float:
    """Return the days until the trend reaches `timeout`, capped, or 0 if there is no trend."""
    if not drift.trend:
        return 0
    headroom = timeout - drift.trend.intercept
    return float(np.clip(headroom / drift.trend.slope, 1, _MAX_FORECAST_DAYS))


def _set_y_scale(ax: Axes, values: pd.Series[float], timeout: float, measure: Measure) -> None:
    axis_label = f"{measure} a run"
    positive_values = values[values > 0]
    y_max = positive_values.max() if len(positive_values) else 1
    if timeout <= _MAX_VISIBLE_TIMEOUT_RATIO * y_max:
        y_max = max(y_max, timeout)
    if y_max > _MIN_LOG_SCALE_RATIO * positive_values.quantile(0.3):
        ax.set(
            yscale="log",
            ylim=(positive_values.min() / 2, y_max * 1.5),
            ylabel=f"{axis_label}, log scale",
        )
        ax.yaxis.set_major_locator(LogLocator(numticks=7))
        ax.yaxis.set_minor_locator(NullLocator())
    else:
        ax.set(ylim=(0, 1.08 * y_max), ylabel=axis_label)
        ax.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_formatter(format_tick_label)


def _draw_segments(ax: Axes, segments: Sequence[Segment], timezone: tzinfo) -> None:
    """Draw a step as a horizontal line at its mean, and a ramp through the means of its chunks."""
    for index, segment in enumerate(segments):
        samples = segment.samples
        times: Any = [segment.start, segment.end]
        means: Any = [samples.mean] * 2
        if segment.shape == "ramp":
            chunks = np.array_split(np.arange(len(samples)), min(4, len(samples)))
            times = [samples.times[chunk].mean() for chunk in chunks]
            means = [samples.values[chunk].mean() for chunk in chunks]
        label = "" if index else "segment mean"
        ax.plot(
            _convert_timestamps_to_days(times, timezone),
            means,
            color=TEXT_COLOR,
            linewidth=1.6,
            zorder=3,
            label=label,
        )


def _draw_recent_mean(ax: Axes, change_point: ChangePoint | None, timezone: tzinfo) -> None:
    """Draw the mean of the latest samples if that is the value that the description reports."""
    if change_point and change_point.after is change_point.recent_samples:
        days = _convert_timestamps_to_days(change_point.recent_samples.times[[0, -1]], timezone)
        ax.plot(
            days,
            [change_point.recent_samples.mean] * 2,
            "--",
            color=TEXT_COLOR,
            zorder=3,
            label="recent mean",
        )


def _draw_moving_average(ax: Axes, drift: Drift, timezone: tzinfo) -> None:
    policy = drift.policy
    trace = detection.build_moving_average_frame(drift, drift.alarm_windows)
    if not len(trace):
        return
    means = trace["mean"].iloc[:: len(trace) // _MAX_LINE_POINTS + 1]
    days = to_day_numbers(means.index, timezone)
    ax.plot(days, means, color=BLUE, linewidth=1.2, label=f"{policy.window_days}-day mean")
    band = trace.dropna()
    if len(band):
        span = to_day_numbers(band.index[[0, -1]], timezone)
        band_low = max(band.low.iloc[0], ax.get_ylim()[0])
        label = f"baseline ± {policy.sigmas:g} sigma"
        ax.fill_between(span, band_low, band.high.iloc[0], color=BLUE, alpha=0.1, lw=0, label=label)


def _describe_test_result(drift: Drift, change_test: ChangeTest, timezone: tzinfo) -> str:
    """Return which test fired, or why none did although the CUSUM exceeds its threshold."""
    odds_text = f"(log odds {change_test.log_odds:.1f}, of {change_test.needed:.1f} needed)"
    if drift.cusum:
        return f"{'Both tests' if drift.moving_average else 'The CUSUM'} fired {odds_text}"
    cusum_text = "The CUSUM does not fire on the current segment"
    if change_test.has_fired:
        min_change_text = f"{drift.policy.min_change:.0%}"
        cusum_text = f"The CUSUM is high, but no change of over {min_change_text} persists"
    elif change_test.cusum.max() > THRESHOLD_SIGMAS:
        cusum_text = f"The CUSUM is high, but chance could explain it {odds_text}"
    if not drift.moving_average:
        return cusum_text
    alarm_time = datetime.fromtimestamp(drift.alarm_windows.recent.times[-1], timezone)
    return f"The moving average was outside its band on {alarm_time:%b %d}. {cusum_text}"


def _draw_cusum(ax: Axes, change_test: ChangeTest, title: str) -> None:
    ax.plot(
        change_test.daily_series.day_numbers + 0.5,
        change_test.cusum,
        color=TEXT_COLOR,
        linewidth=1.2,
    )
    ax.axhline(THRESHOLD_SIGMAS, color=RED, linestyle="-.", linewidth=1, label="threshold")
    ax.set_title(title, weight="normal", size=_SMALL_FONT_POINTS + 0.5)
    ax.set(
        ylabel="CUSUM\n(sigmas)", ylim=(0, 1.15 * max(change_test.cusum.max(), THRESHOLD_SIGMAS))
    )
    ax.yaxis.set_major_locator(MaxNLocator(2))

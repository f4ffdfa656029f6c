"""Drift detection on any non-negative measure, by a moving average and the calibrated CUSUM.

Also builds the traces of both tests as DataFrames, for display and plotting.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from cronloop.drift.change_test import ChangeTest, run_change_test
from cronloop.drift.cusum import THRESHOLD_SIGMAS
from cronloop.drift.daily_aggregates import compute_weekday_adjusted_daily_logs
from cronloop.drift.moving_average import (
    WindowPair,
    build_window_pair,
    find_outlier_day,
    has_moving_average_alarm,
)
from cronloop.drift.samples import ChangePoint, Samples
from cronloop.drift.sawtooth import detect_sawtooth
from cronloop.drift.segments import SEGMENT_COLUMNS, Segment, build_segment_rows, find_segments
from cronloop.drift.tail import find_increase_in_daily_mean
from cronloop.drift.verdict import evaluate_with_hysteresis
from cronloop.model import (
    UTC_DTYPE,
    InputError,
    Policy,
    TableSpec,
    to_datetime,
    validate_argument_type,
)

_MIN_LARGE_DROP_RATIO = 4  # old mean over new mean


@dataclass(frozen=True, repr=False)
class Detection:
    """The result of the drift tests on one measure, as returned by `detect`.

    Times of type float are seconds since 1970.

    Attributes
    ----------
    verdict : str
        "more", "less", "steady" or "too-little-data".
    drifting : bool
        Whether an increase or a decrease is still in effect.
    change_pct, onset : float or None, datetime or None
        The size of that change in percent, and when it began.
    change_point : ChangePoint or None
        The same change, with its shape and the samples before and after it.
    moving_average, cusum : bool
        Whether each of the two tests fired.
    levels : DataFrame
        One row for each of `segments`.
    segments : tuple of Segment
        The segments of the whole series, oldest first.
    samples : Samples
        The samples in the look-back period.
    end, band : float, Series
        The end of the moving average's window, and its `mean` with the band's `low` and `high`.
    windows : WindowPair
        The moving average's recent window and baseline.
    window_change_pct : float or None
        The recent window's change from the baseline, in percent. None with too few samples.
    scan : ChangeTest or None
        The CUSUM test. None with too few days.
    outlier_day_start : float or None
        The start of a single anomalous day that does not count as drift.
    policy : Policy
        The windows and thresholds that the tests used.
    """

    verdict: str
    samples: Samples
    segments: tuple[Segment, ...]
    end: float
    windows: WindowPair
    change_point: ChangePoint | None
    moving_average: bool
    cusum: bool
    window_change_pct: float | None
    outlier_day_start: float | None
    policy: Policy

    def __repr__(self) -> str:
        onset_suffix = f" from {self.onset:%Y-%m-%d}" if self.change_point else ""
        return f"<{self._repr_prefix}: {self.label}{onset_suffix}>"

    @property
    def label(self) -> str:
        """The verdict, followed by the change in percent if there is one."""
        change_suffix = "" if self.change_pct is None else f" {self.change_pct:+,.0f}%"
        return self.verdict + change_suffix

    @property
    def _repr_prefix(self) -> str:
        return "Detection"

    @property
    def levels(self) -> pd.DataFrame:
        """The segments as a table.

        Returns
        -------
        DataFrame
            One row per segment, oldest first: `start`, `end`, `runs`, `mean`,
            `change_pct` from the previous segment, and `shape`.
        """
        rows = [SimpleNamespace(row) for row in build_segment_rows(self.segments)]
        return TableSpec(*SEGMENT_COLUMNS).build_frame(rows)

    @property
    def step_segments(self) -> list[Segment]:
        """The segments of a multi-step change, largest step in its direction first; else empty."""
        change_point = self.change_point
        if not change_point or change_point.shape != "step":
            return []
        direction = np.sign(change_point.relative_change)
        segment_pairs = [
            (old_segment, new_segment)
            for old_segment, new_segment in pairwise(self.segments)
            if new_segment.start >= change_point.onset
        ]
        segment_pairs.sort(
            key=lambda pair: direction * (pair[0].samples.mean - pair[1].samples.mean)
        )
        return [new_segment for _, new_segment in segment_pairs] if len(segment_pairs) > 1 else []

    @property
    def main_onset(self) -> float:
        """The onset of the largest step of the change, or NaN if there is no change."""
        if step_segments := self.step_segments:
            return step_segments[0].start
        return self.change_point.onset if self.change_point else np.nan

    @property
    def band(self) -> pd.Series[float]:
        """The recent window's `mean` and the baseline band's `low` and `high`; NaN if unknown."""
        if not self.windows.has_enough_samples(self.policy):
            return pd.Series(np.nan, ["mean", "low", "high"])
        low, high = self.windows.compute_band(self.policy.sigmas)
        return pd.Series({"mean": self.windows.recent.mean, "low": low, "high": high})

    @property
    def alarm_windows(self) -> WindowPair:
        """The windows in which the moving average fired, or else the current ones.

        They are earlier than `windows` if hysteresis retains the verdict.
        """
        segments = _list_segments_since_onset(self.change_point, self.segments)
        return next(filter(None, (segment.alarm_windows for segment in segments)), self.windows)

    @property
    def scan(self) -> ChangeTest | None:
        """The CUSUM test of the change that set the verdict, or else of the current segment."""
        supporting_segments = _list_segments_since_onset(self.change_point, self.segments)
        for segment in supporting_segments:
            if segment.change_test:
                return segment.change_test
        earlier_segments = self.segments[: len(self.segments) - len(supporting_segments)]
        start_time = earlier_segments[-1].start if earlier_segments else -np.inf
        return run_change_test(
            compute_weekday_adjusted_daily_logs(self.samples.select_between(start_time - 1)),
            self.policy,
        )

    @property
    def judged_from(self) -> float | None:
        """The time of the first sample that the verdict uses, which may precede the look-back."""
        first_sample_times: list[float] = self.samples.times[:1].tolist()
        if self.change_point:
            first_sample_times += self.change_point.before.times[:1].tolist()
        return min(first_sample_times, default=None)

    @property
    def has_large_drop(self) -> bool:
        """Whether the mean is far below every earlier segment's. A return to one is a repair."""
        if self.change_point is None:
            return False
        earlier_means = [
            segment.samples.mean
            for segment in self.segments
            if segment.end < self.change_point.onset
        ]
        return self.change_point.after.mean * _MIN_LARGE_DROP_RATIO <= min(
            [self.change_point.before.mean, *earlier_means]
        )

    @property
    def drifting(self) -> bool:
        return self.change_point is not None

    @property
    def change_pct(self) -> float | None:
        """The change in the mean, in percent. None without a change, or if the old mean is 0."""
        if not (self.change_point and self.change_point.before.mean):
            return None
        return 100 * (self.change_point.after.mean / self.change_point.before.mean - 1)

    @property
    def onset(self) -> datetime | None:
        return to_datetime(self.change_point.onset) if self.change_point else None


def detect(series: pd.Series[Any], policy: Policy | None = None, resets: bool = False) -> Detection:
    """Run the moving-average and CUSUM drift tests on a time series.

    Parameters
    ----------
    series : Series
        Non-negative numbers or durations, with a DatetimeIndex in any order. Times without
        a time zone are UTC. Missing values are ignored.
    policy : Policy, optional
        The windows and thresholds. Defaults to the doctrine's.
    resets : bool
        Set it for a measure that is reset periodically, such as the size of a context or
        a file that is compacted. Growth between resets then counts as drift.

    Returns
    -------
    Detection
        The verdict as of the last value.

    Raises
    ------
    InputError
        If `series` is not a Series with a time index, or a value is negative or not a number.

    Examples
    --------
    >>> days = pd.date_range("2026-06-01", periods=60)
    >>> detect(pd.Series([40] * 45 + [60] * 15, days))
    <Detection: more +50% from 2026-07-16>
    """
    is_series = isinstance(series, pd.Series)
    if not is_series or (len(series) and not isinstance(series.index, pd.DatetimeIndex)):
        raise InputError(
            'Give a Series with a time index, such as runs.set_index("start")["seconds"].'
        )
    validate_argument_type("policy", policy, Policy | None, "a Policy")
    samples = _convert_series_to_samples(series)
    end = samples.times.max(initial=0)
    return detect_drift_in_samples(samples, end, policy or Policy(), resets=resets)


def _convert_series_to_samples(series: pd.Series[Any]) -> Samples:
    series = series[series.index.notna()].dropna().sort_index(kind="stable")
    if series.dtype.kind == "m":
        series = series.dt.total_seconds()
    values = pd.to_numeric(series, errors="coerce").to_numpy(dtype=float)
    invalid_values = series[~np.isfinite(values) | (values < 0)]
    if len(invalid_values):
        raise InputError(
            "Every value of the Series must be a number from 0 up, "
            f"and {invalid_values.iloc[0]} is not."
        )
    epoch_offsets = pd.to_datetime(series.index, utc=True) - pd.Timestamp(0, tz="UTC")
    return Samples.from_non_negative(epoch_offsets.total_seconds().to_numpy(), values)


def detect_drift_in_samples(
    samples: Samples, end: float, policy: Policy, since: float = -np.inf, resets: bool = False
) -> Detection:
    """Segment the whole series, and derive a verdict for the look-back period.

    Parameters
    ----------
    samples : Samples
        The measure's whole series.
    end : float
        The end of the look-back period, in seconds since 1970.
    policy : Policy
        The windows and thresholds.
    since : float
        Only samples after this time, in seconds since 1970, count towards the verdict.
    resets : bool
        Whether a sawtooth pattern counts as growth.

    Returns
    -------
    Detection
        The verdict as of `end`.
    """
    lookback_samples = samples.select_between(end - policy.lookback_seconds)
    has_enough_days = len(np.unique(lookback_samples.day_numbers)) >= policy.min_drift_days
    evaluated_samples = samples.select_between(since)
    window_pair = build_window_pair(evaluated_samples, end, policy)

    segments, change_point = evaluate_with_hysteresis(evaluated_samples, end, policy)
    if segments and not change_point:
        result = find_increase_in_daily_mean(evaluated_samples, segments[-1].samples, end, policy)
        segments, change_point = result or (segments, None)
    all_segments = segments if since == -np.inf else find_segments(samples, policy)
    has_recent_change = (
        len(all_segments) > 1 and all_segments[-1].start > end - policy.window_seconds
    )
    if resets and has_enough_days and not (change_point and change_point.relative_change > 0):
        change_point = detect_sawtooth(lookback_samples.select_between(since)) or change_point

    # A sawtooth is detected by neither the moving average nor the CUSUM.
    supporting_segments = (
        []
        if change_point and change_point.shape == "sawtooth"
        else _list_segments_since_onset(change_point, segments)
    )
    has_cusum_fired = any(segment.change_test for segment in supporting_segments)
    has_matching_average_alarm = bool(
        change_point
        and has_moving_average_alarm(window_pair, policy)
        and window_pair.relative_change * change_point.relative_change > 0
    )
    return Detection(
        verdict=_classify_change(change_point, has_enough_days),
        samples=lookback_samples.select_between(since),
        segments=tuple(all_segments),
        end=end,
        windows=window_pair,
        change_point=change_point,
        moving_average=bool(supporting_segments)
        and (has_matching_average_alarm or not has_cusum_fired),
        cusum=has_cusum_fired,
        window_change_pct=100 * window_pair.relative_change
        if window_pair.has_enough_samples(policy) and window_pair.baseline.mean
        else None,
        outlier_day_start=None
        if change_point or has_recent_change
        else find_outlier_day(window_pair, policy),
        policy=policy,
    )


def _list_segments_since_onset(
    change_point: ChangePoint | None, segments: Sequence[Segment]
) -> list[Segment]:
    return [segment for segment in segments if change_point and segment.start >= change_point.onset]


def _classify_change(change_point: ChangePoint | None, has_enough_days: bool) -> str:
    if change_point:
        return "more" if change_point.relative_change > 0 else "less"
    return "steady" if has_enough_days else "too-little-data"


def build_moving_average_frame(detection: Detection, windows: WindowPair) -> pd.DataFrame:
    """Return each sample's `value` and rolling `mean`, and the `low` and `high` of `windows`."""
    policy = detection.policy
    index = pd.to_datetime(detection.samples.times, unit="s", utc=True).round("us").as_unit("us")
    trace = pd.DataFrame({"value": detection.samples.values}, index)
    trace["mean"] = trace["value"].rolling(f"{policy.window_days}D").mean()
    trace["low"] = trace["high"] = np.nan
    if windows.has_enough_samples(policy):
        times = detection.samples.times
        is_compared = (times >= windows.baseline.times[0]) & (times <= windows.recent.times[-1])
        trace.loc[is_compared, ["low", "high"]] = windows.compute_band(policy.sigmas)
    return trace


def build_cusum_frame(change_test: ChangeTest | None) -> pd.DataFrame:
    """Return each day's `level` and `cusum` with the thresholds; empty if `change_test` is None."""
    if change_test is None:
        columns = ["level", "cusum", "threshold", "log_odds", "needed"]
        return pd.DataFrame(
            index=pd.DatetimeIndex([], dtype=UTC_DTYPE), columns=columns, dtype=float
        )
    dates = pd.to_datetime(change_test.daily_series.day_numbers, unit="D", utc=True)
    trace = pd.DataFrame(
        {"level": np.exp(change_test.daily_series.log_values), "cusum": change_test.cusum}, dates
    )
    return trace.assign(
        threshold=THRESHOLD_SIGMAS, log_odds=change_test.log_odds, needed=change_test.needed
    )

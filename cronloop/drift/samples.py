"""A measure's time series, its mean with a confidence interval, and a change point in it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import scipy
from numpy.typing import NDArray

from cronloop.model import DAY, BoolArray, FloatArray, Policy, RunArray

WEEK = 7 * DAY
# Slightly under 24 hours, so that a daily job that starts slightly early does not lose two runs.
ALMOST_DAY_SECONDS = 0.99 * DAY
CLOCK_TICK_SECONDS = 0.001  # resolution of logged times
HALF_TICK_SECONDS = CLOCK_TICK_SECONDS / 2  # subtract from an exclusive bound to include that time
MIN_RUN_COUNT = 3  # for a segment or a median
UPPER_CONFIDENCE_QUANTILE = 0.975  # of a two-sided 95% interval
_QUANTILE_BY_STATISTIC = {"median": 0.5, "p95": 0.95}
STATISTICS = ("mean", *_QUANTILE_BY_STATISTIC)
_MIN_RECENT_DEVIATION_FRACTION = 0.25  # relative to the current segment's mean


@dataclass(frozen=True)
class MeanEstimate:
    """A mean and its 95% confidence interval, which is None without samples on two days."""

    mean: float
    low: float | None
    high: float | None


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """A time series of non-negative values, such as run times or tokens per run, oldest first."""

    times: FloatArray  # seconds since 1970
    values: FloatArray
    # floor for values in ratios and logs; may be 0 if no value is 0
    min_value: float = CLOCK_TICK_SECONDS

    def __repr__(self) -> str:
        return f"<{len(self):,} samples>"

    @staticmethod
    def from_non_negative(times: FloatArray, values: FloatArray) -> Samples:
        """Return samples of any unit, in which the logarithm of 0 is that of a small value."""
        if values.all():
            return Samples(times, values, min_value=0)
        min_value = min(values[values > 0].min() / 2, values.mean() / 10) if values.any() else 1
        return Samples(times, values, min_value)

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, key: slice | BoolArray | NDArray[np.intp]) -> Samples:
        return Samples(self.times[key], self.values[key], self.min_value)

    @property
    def mean(self) -> float:
        return float(self.values.sum() / len(self))

    @property
    def log_values(self) -> FloatArray:
        return np.log(np.maximum(self.values, self.min_value))

    @property
    def log_mean(self) -> float:
        """The mean of the log values, which is insensitive to an outlier run."""
        return float(self.log_values.mean())

    @property
    def day_numbers(self) -> FloatArray:
        """Each sample's UTC day, in days since 1970."""
        return compute_epoch_days(self.times)

    def select_between(self, after: float, until: float = np.inf) -> Samples:
        """Return the samples with a time in the interval (`after`, `until`]."""
        start_index, stop_index = self.times.searchsorted((after, until), "right")
        return self[start_index:stop_index]

    def select_spanned_runs(self, runs: RunArray) -> RunArray:
        """Return the `runs` from the first sample to the last, including failed runs."""
        return runs.select_between(self.times[0] - 1, self.times[-1])

    def select_last_days(self, day_count: float, min_count: int = 1) -> Samples:
        """Return the last `day_count` days of samples, extended to at least `min_count` samples."""
        window_samples = self.select_between(self.times[-1] - day_count * DAY)
        return self[-max(len(window_samples), min_count) :]

    def select_recent_window(self, end: float, policy: Policy) -> Samples:
        """Return the samples that a load uses: the window's, extended to `policy.min_runs`."""
        window_samples = self.select_between(end - policy.window_seconds)
        return self[-max(len(window_samples), policy.min_runs) :]

    def split_off_most_extreme_day(
        self, baseline_mean: float, direction: float
    ) -> tuple[float, Samples]:
        """Return the start of the most extreme 24 hours, and the samples outside them.

        Deviations are measured from `baseline_mean`, in `direction` (1 or -1).
        """
        deviations: FloatArray = (self.values - baseline_mean) * direction
        cumulative_sums = np.append(0, np.cumsum(deviations))
        stop_indices = np.searchsorted(self.times, self.times + ALMOST_DAY_SECONDS)
        start_index = (cumulative_sums[stop_indices] - cumulative_sums[:-1]).argmax()
        remaining_indices = np.delete(
            np.arange(len(self)), slice(start_index, stop_indices[start_index])
        )
        return float(self.times[start_index]), self[remaining_indices]

    def estimate_mean(self) -> MeanEstimate:
        """Estimate the mean, with a standard error clustered by day.

        A day is one observation, because its runs are correlated.

        Returns
        -------
        MeanEstimate
            The mean and its 95% interval, which is symmetric on a log scale.
        """
        mean = self.mean
        _, day_indices = np.unique(self.day_numbers, return_inverse=True)
        daily_residual_sums = np.bincount(day_indices, self.values - mean)
        day_count = len(daily_residual_sums)
        if day_count < 2 or not mean:
            return MeanEstimate(mean, None, None)
        standard_error = math.sqrt(
            daily_residual_sums @ daily_residual_sums * day_count / (day_count - 1)
        ) / len(self)
        t_quantile = scipy.special.stdtrit(day_count - 1, UPPER_CONFIDENCE_QUANTILE)
        margin_factor = math.exp(t_quantile * standard_error / mean)
        return MeanEstimate(mean, mean / margin_factor, mean * margin_factor)


def compute_epoch_days(times: FloatArray) -> FloatArray:
    """Return `times // DAY`, computed several times faster than by floor division."""
    return np.floor(times / DAY)


def compute_daily_means(day_numbers: FloatArray, values: FloatArray) -> FloatArray:
    """Return the mean of `values` for each distinct day in `day_numbers`, oldest first."""
    _, day_indices, sample_counts = np.unique(day_numbers, return_inverse=True, return_counts=True)
    return np.bincount(day_indices, values) / sample_counts


def aggregate_by_day(samples: Samples, statistic: str) -> Samples:
    """Return one of `STATISTICS` for each day of `samples`, at the time of its first sample."""
    first_indices = np.flatnonzero(np.diff(samples.day_numbers, prepend=-np.inf))
    counts = np.diff(first_indices, append=len(samples))
    if statistic == "mean":
        values = np.add.reduceat(samples.values, first_indices) / counts
    else:
        sorted_values = samples.values[np.lexsort((samples.values, samples.day_numbers))]
        positions = first_indices + _QUANTILE_BY_STATISTIC[statistic] * (counts - 1)
        values = (
            np.interp(positions, np.arange(len(samples)), sorted_values) if samples else positions
        )
    return Samples.from_non_negative(samples.times[first_indices], values)


def compute_relative_change(before: Samples, after: Samples) -> float:
    """Return the relative change in the mean from `before` to `after`: 1 is a doubling."""
    return max(after.mean, after.min_value) / max(before.mean, before.min_value) - 1


@dataclass(frozen=True)
class ChangePoint:
    """The change that determines a verdict, with the samples before and after it."""

    onset: float
    shape: Literal["step", "ramp", "sawtooth"]
    before: Samples  # the old segment
    current_samples: Samples  # the current segment; for a ramp, its latest samples
    recent_samples: Samples  # the recent window

    @property
    def after(self) -> Samples:
        """The current segment's samples, or the recent window's if their means differ widely."""
        return (
            self.recent_samples
            if abs(compute_relative_change(self.current_samples, self.recent_samples))
            >= _MIN_RECENT_DEVIATION_FRACTION
            else self.current_samples
        )

    @property
    def relative_change(self) -> float:
        """The relative change in the mean from `before` to `after`: 1 is a doubling."""
        return compute_relative_change(self.before, self.after)

    @cached_property
    def before_estimate(self) -> MeanEstimate:
        return self.before.estimate_mean()

    @cached_property
    def after_estimate(self) -> MeanEstimate:
        return self.after.estimate_mean()

"""Aggregation of samples to one value per day.

Runs on the same day are correlated, so the day is the unit of observation.
"""

from dataclasses import dataclass

import numpy as np

from cronloop.drift.samples import Samples
from cronloop.model import (
    FloatArray,
    IntArray,
    compute_median,
    compute_percentile_ranks,
    compute_quantiles,
    interpolate_order_statistics,
)

_MEDIAN_DIFFERENCE_SIGMAS = 0.954  # median absolute difference of two normal draws
_MIN_WEEKDAY_F_STATISTIC = 2.5  # about the 3% critical value of the F distribution
# Residuals are clipped at this many median absolute deviations, or at their 90th percentile if that
# is larger.
_MAX_RESIDUAL_MADS = 6


@dataclass(frozen=True)
class DailySeries:
    """One log value for each UTC day that has samples."""

    day_numbers: IntArray  # days since 1970
    log_values: FloatArray  # at each day's mean rank, with the weekday effect removed

    def __len__(self) -> int:
        return len(self.day_numbers)

    def __getitem__(self, key: slice) -> DailySeries:
        return DailySeries(self.day_numbers[key], self.log_values[key])


def compute_weekday_adjusted_daily_logs(samples: Samples) -> DailySeries:
    """Reduce `samples` to one log value per day, with weekday effects removed.

    Averaging ranks makes the value robust to a rare slow run and to a bimodal distribution.

    Parameters
    ----------
    samples : Samples
        The measure's values, oldest first.

    Returns
    -------
    DailySeries
        For each UTC day with samples, the log value at that day's mean rank.
    """
    day_numbers, day_indices, sample_counts = np.unique(
        samples.day_numbers.astype(int), return_inverse=True, return_counts=True
    )
    if not samples:
        return DailySeries(day_numbers, np.empty(0))
    log_values = samples.log_values
    weekdays = day_numbers % 7
    weekday_effects = _estimate_weekday_effects(
        weekdays, np.bincount(day_indices, log_values) / sample_counts
    )
    log_values -= weekday_effects[weekdays][day_indices]
    mean_ranks = np.bincount(day_indices, compute_percentile_ranks(log_values)) / sample_counts
    return DailySeries(
        day_numbers, interpolate_order_statistics(log_values, mean_ranks * len(log_values) - 0.5)
    )


def estimate_noise_sigma(values: FloatArray) -> float:
    """Estimate the standard deviation of a series' noise from its median absolute first difference.

    First differences make the estimate insensitive to a change of level.

    Parameters
    ----------
    values : ndarray of float
        The series, in time order.

    Returns
    -------
    float
        In the unit of `values`. 0 if there are fewer than two values.
    """
    if len(values) < 2:
        return 0.0
    return compute_median(np.abs(values[1:] - values[:-1])) / _MEDIAN_DIFFERENCE_SIGMAS


def compute_running_median(values: FloatArray, radius: int) -> FloatArray:
    """Compute a centred running median, with reflection at both ends.

    Parameters
    ----------
    values : ndarray of float
        The series. Its length must exceed `radius`.
    radius : int
        The number of values on each side of the window's centre.

    Returns
    -------
    ndarray of float
        One median per value.
    """
    padded_values = np.concatenate([values[radius:0:-1], values, values[-2 : -2 - radius : -1]])
    windows = padded_values[np.arange(len(values))[:, None] + np.arange(2 * radius + 1)]
    return np.sort(windows, axis=1)[:, radius]


def _estimate_weekday_effects(weekdays: IntArray, log_values: FloatArray) -> FloatArray:
    """Return each weekday's additive effect, with shrinkage, or zeros if the F-test fails."""
    day_counts = np.bincount(weekdays, minlength=7)
    weekday_count = int(np.count_nonzero(day_counts))
    if weekday_count < 2 or len(log_values) < 2 * weekday_count:
        return np.zeros(7)

    residuals = log_values - compute_running_median(log_values, weekday_count)
    absolute_residuals = np.abs(residuals)
    max_residual = max(
        _MAX_RESIDUAL_MADS * compute_median(absolute_residuals),
        float(compute_quantiles(absolute_residuals, 0.9)),
    )
    residuals = np.clip(residuals, -max_residual, max_residual)
    residuals -= residuals.mean()

    # One-way analysis of variance, with the weekdays as groups.
    effects = np.bincount(weekdays, residuals, minlength=7) / np.maximum(day_counts, 1)
    between_variance = day_counts @ effects**2 / (weekday_count - 1)
    within_variance = np.sum((residuals - effects[weekdays]) ** 2) / (
        len(log_values) - weekday_count
    )
    return (
        effects * (1 - within_variance / between_variance)
        if between_variance > _MIN_WEEKDAY_F_STATISTIC * within_variance
        else np.zeros(7)
    )

"""Detection of a heavier tail: a rise in the mean that leaves the typical run as it was.

The main test uses ranks, so it ignores a few slow runs a day. They still add load.
"""

from dataclasses import replace

import numpy as np

from cronloop.drift.samples import (
    HALF_TICK_SECONDS,
    ChangePoint,
    Samples,
    aggregate_by_day,
    compute_relative_change,
)
from cronloop.drift.segments import find_segments
from cronloop.drift.verdict import Segmentation, compute_largest_log_step, find_active_change
from cronloop.model import FloatArray, Policy, compute_quantiles

_MIN_TAIL_SAMPLE_COUNT = 40  # on each side of a change, so that the p95 is not a single run


def find_increase_in_daily_mean(
    samples: Samples, current_samples: Samples, end: float, policy: Policy
) -> Segmentation | None:
    """Run the calibrated CUSUM on each day's arithmetic mean.

    Parameters
    ----------
    samples : Samples
        The measure's values, oldest first.
    current_samples : Samples
        The main test's last segment. It can show a repair that is too new for daily values.
    end : float
        The time of the evaluation, in seconds since 1970.
    policy : Policy
        The windows and thresholds.

    Returns
    -------
    Segmentation or None
        The segments of `samples` and their increase, or None if no increase is in effect.
    """
    daily_samples = aggregate_by_day(samples, "mean")
    has_several_a_day = len(samples) > 2 * len(daily_samples)
    if not has_several_a_day or compute_largest_log_step(samples, end, policy) < policy.min_change:
        return None
    daily_segments = find_segments(daily_samples, policy)
    daily_change = find_active_change(daily_segments, end, policy)
    if not daily_change or daily_change.relative_change < 0:
        return None

    def select_runs(days: Samples) -> Samples:
        return samples[np.isin(samples.day_numbers, days.day_numbers)]

    segments = [
        replace(segment, samples=select_runs(segment.samples)) for segment in daily_segments
    ]
    change_point = replace(
        daily_change,
        before=select_runs(daily_change.before),
        current_samples=select_runs(daily_change.current_samples),
        recent_samples=segments[-1].samples.select_recent_window(end, policy),
    )
    latest_samples = current_samples.select_between(segments[-1].start - HALF_TICK_SECONDS)
    latest_change = compute_relative_change(change_point.before, latest_samples)
    is_large_enough = min(change_point.relative_change, latest_change) >= policy.min_change
    return Segmentation(segments, change_point) if is_large_enough else None


def find_tail_quantiles(change_point: ChangePoint) -> FloatArray | None:
    """Return the median and the p95 (rows) before and after (columns) an increase in the tail.

    An increase is in the tail if the median changed by less than half as much as the mean.
    """
    periods = (change_point.before, change_point.after)
    if min(map(len, periods)) < _MIN_TAIL_SAMPLE_COUNT:
        return None
    quantiles = np.column_stack(
        [compute_quantiles(samples.values, np.array([0.5, 0.95])) for samples in periods]
    )
    old_median, new_median = quantiles[0]
    is_tail = 2 * abs(new_median - old_median) < change_point.relative_change * old_median
    return quantiles if is_tail else None

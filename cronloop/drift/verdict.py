"""The verdict on a segmented series: which increase or decrease in the look-back is in effect.

Decides when a drift is flagged and how long the flag persists. Only the samples are used, so the
same logs always give the same verdict.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cronloop.drift.change_test import run_change_test
from cronloop.drift.daily_aggregates import (
    compute_weekday_adjusted_daily_logs,
    estimate_noise_sigma,
)
from cronloop.drift.moving_average import WindowPair, build_window_pair, has_moving_average_alarm
from cronloop.drift.run_splits import compute_split_gains
from cronloop.drift.samples import (
    HALF_TICK_SECONDS,
    MIN_RUN_COUNT,
    ChangePoint,
    Samples,
    compute_daily_means,
    compute_relative_change,
)
from cronloop.drift.segments import Segment, find_segments, split_last_segment
from cronloop.model import DAY, Policy

_HYSTERESIS_DAYS = 7
_MIN_HYSTERESIS_LOG_CHANGE = math.log(1.5)  # autocorrelated noise alone seldom reaches this
_MIN_NEAR_MISS_LOG_CHANGE = math.log(1.45)
_NEAR_MISS_LOG_ODDS_MARGIN = 3.0  # a real job's log odds can fall this far in a week
_MIN_BASELINE_SEGMENT_DAYS = 14  # a shorter segment is transient, and is never a baseline
_MIN_SEPARATION_STANDARD_ERRORS = 3  # for two segments that no test has compared directly


class Segmentation(NamedTuple):
    """A series' segments, and the change that is in effect at its end."""

    segments: list[Segment]
    change_point: ChangePoint | None


def evaluate_with_hysteresis(samples: Samples, end: float, policy: Policy) -> Segmentation:
    """Run the drift tests at `end`, with hysteresis.

    If the tests find no drift, a large drift that they found in the last 7 days is retained while
    its level persists. Otherwise a noisy job near a threshold would be flagged intermittently.

    Parameters
    ----------
    samples : Samples
        The measure's values, oldest first.
    end : float
        The time of the evaluation, in seconds since 1970.
    policy : Policy
        The windows and thresholds.

    Returns
    -------
    Segmentation
        The segments, and the change in effect if there is one.
    """
    if not samples:
        return Segmentation([], None)
    current_result = _run_drift_tests(samples, end, policy)
    if current_result.change_point or not _may_test_have_fired_recently(
        current_result.segments, end, policy
    ):
        return current_result

    midnights = np.unique(samples.day_numbers)[1:] * DAY
    newest_start = current_result.segments[-1].start
    for midnight in reversed(midnights[-_HYSTERESIS_DAYS:]):
        earlier_samples = samples.select_between(-np.inf, midnight - HALF_TICK_SECONDS)
        segments, change_point = _run_drift_tests(earlier_samples, midnight, policy)
        *earlier_segments, last_segment = segments
        newest_start = max(newest_start, last_segment.start)
        if change_point and _is_change_persistent(
            change_point, samples.select_between(newest_start - HALF_TICK_SECONDS), end, policy
        ):
            current_segment = replace(
                last_segment, samples=samples.select_between(last_segment.start - HALF_TICK_SECONDS)
            )
            segments = [*earlier_segments, current_segment]
            if retained_change := find_active_change(segments, end, policy):
                return Segmentation(segments, retained_change)
    return current_result


def _run_drift_tests(samples: Samples, end: float, policy: Policy) -> Segmentation:
    """Return the result of both tests at `end`, without hysteresis."""
    segments = find_segments(samples, policy)
    window_pair = build_window_pair(samples, end, policy)
    if has_moving_average_alarm(window_pair, policy):
        segments = _apply_moving_average_alarm(segments, window_pair)
    return Segmentation(segments, find_active_change(segments, end, policy))


def _may_test_have_fired_recently(segments: list[Segment], end: float, policy: Policy) -> bool:
    """Return whether a test may have fired recently. This check is only an optimization."""
    if len(segments) > 1 and segments[-1].start > end - policy.baseline_days * DAY:
        return True
    current_samples = segments[-1].samples.select_between(end - policy.lookback_seconds)
    if compute_largest_log_step(current_samples, end, policy) < _MIN_NEAR_MISS_LOG_CHANGE:
        return False
    if build_window_pair(current_samples, end, policy).is_outside_band(policy.sigmas / 2, policy):
        return True
    change_test = run_change_test(compute_weekday_adjusted_daily_logs(current_samples), policy)
    return bool(
        change_test and change_test.log_odds > change_test.needed - _NEAR_MISS_LOG_ODDS_MARGIN
    )


def compute_largest_log_step(samples: Samples, end: float, policy: Policy) -> float:
    """Return the largest log ratio between the mean since any day and the baseline before that day.

    A step counts only if the recent samples still show it, as `_is_change_persistent` requires.
    """
    day_start_indices = np.flatnonzero(np.diff(samples.day_numbers)) + 1  # each day's first sample
    day_start_indices = day_start_indices[
        (day_start_indices >= MIN_RUN_COUNT) & (day_start_indices <= len(samples) - MIN_RUN_COUNT)
    ]
    if not len(day_start_indices):
        return 0
    cumulative_sums = np.append(0, np.cumsum(samples.values + samples.min_value))
    baseline_start_indices = samples.times.searchsorted(
        samples.times[day_start_indices - 1] - policy.baseline_days * DAY
    )
    baseline_means = (
        cumulative_sums[day_start_indices] - cumulative_sums[baseline_start_indices]
    ) / (day_start_indices - baseline_start_indices)
    later_means = (cumulative_sums[-1] - cumulative_sums[day_start_indices]) / (
        len(samples) - day_start_indices
    )
    log_steps = np.log(later_means / baseline_means)
    recent_log_changes = np.sign(log_steps) * np.log(
        (samples.select_recent_window(end, policy).mean + samples.min_value) / baseline_means
    )
    return float(np.minimum(np.abs(log_steps), 2 * recent_log_changes).max())


def _is_change_persistent(
    change_point: ChangePoint, current_samples: Samples, end: float, policy: Policy
) -> bool:
    """Return whether `current_samples` stay far from the old mean, and recent ones half as far."""
    direction = np.sign(change_point.relative_change)
    log_change, recent_log_change = (
        direction * math.log1p(compute_relative_change(change_point.before, samples))
        for samples in (current_samples, current_samples.select_recent_window(end, policy))
    )
    return bool(log_change > _MIN_HYSTERESIS_LOG_CHANGE and recent_log_change > log_change / 2)


def _apply_moving_average_alarm(segments: list[Segment], window_pair: WindowPair) -> list[Segment]:
    """Attribute the alarm to a change within its windows, or else add one at the best split."""
    *earlier_segments, last_segment = segments
    if earlier_segments and (
        last_segment.start > window_pair.baseline.times[0] or last_segment.shape == "ramp"
    ):
        has_same_direction = (
            compute_relative_change(earlier_segments[-1].samples, last_segment.samples)
            * window_pair.relative_change
            > 0
        )
        if has_same_direction or last_segment.start >= window_pair.recent.times[0]:
            return [
                *earlier_segments,
                replace(last_segment, alarm_windows=window_pair if has_same_direction else None),
            ]
    window_samples = last_segment.samples.select_between(window_pair.baseline.times[0] - 1)
    log_values = window_samples.log_values
    is_split_in_direction = (
        -np.cumsum(log_values - log_values.mean())[:-1] * window_pair.relative_change > 0
    )
    best_split_index = int((compute_split_gains(log_values) * is_split_in_direction).argmax()) + 1
    split_index = len(last_segment.samples) - len(window_samples) + best_split_index
    return split_last_segment(segments, split_index, "step", alarm_windows=window_pair)


def find_active_change(segments: list[Segment], end: float, policy: Policy) -> ChangePoint | None:
    """Find the change that is still in effect at `end`.

    Parameters
    ----------
    segments : list of Segment
        The segments of the whole series, oldest first.
    end : float
        The end of the look-back period, in seconds since 1970.
    policy : Policy
        The windows and thresholds.

    Returns
    -------
    ChangePoint or None
        An increase from the look-back's lowest long-lived segment, or else a decrease from its
        first segment. None if there is neither.
    """
    segments = _select_lookback_segments(segments, end - policy.lookback_seconds, policy)
    usable_indices = [
        index
        for index, segment in enumerate(segments[:-1])
        if len(segment.samples) >= policy.min_runs
    ]
    if not usable_indices:
        return None
    baseline_indices = [
        index
        for index in usable_indices
        if index == usable_indices[0]
        or _has_min_baseline_duration(segments[index], segments[index + 1])
    ]
    for index in sorted(
        baseline_indices,
        key=lambda index: _select_representative_samples(segments[index], policy).log_mean,
    ):
        if increase := _build_significant_change(segments[index:], 1, end, policy):
            return increase
    return _build_significant_change(segments[usable_indices[0] :], -1, end, policy)


def _select_lookback_segments(
    segments: list[Segment], lookback_start: float, policy: Policy
) -> list[Segment]:
    """Return the segments from the one that contains `lookback_start`, splitting a ramp there."""
    first_index = max(
        (index for index, segment in enumerate(segments) if segment.start <= lookback_start),
        default=0,
    )
    while first_index > 0 and _is_too_short_for_baseline(segments, first_index, lookback_start):
        first_index -= 1
    oldest_segment, *later_segments = segments[first_index:]
    if oldest_segment.shape == "ramp" and lookback_start < oldest_segment.end:
        baseline_samples = oldest_segment.samples.select_between(
            -np.inf, lookback_start
        ).select_last_days(policy.window_days, policy.min_runs)
        remaining_ramp = replace(
            oldest_segment, samples=oldest_segment.samples.select_between(lookback_start)
        )
        return [Segment(baseline_samples), remaining_ramp, *later_segments]
    return segments[first_index:]


def _is_too_short_for_baseline(segments: list[Segment], index: int, lookback_start: float) -> bool:
    """Return whether `segments[index]` is too short to be the first segment of the look-back.

    For a ramp, only the part before `lookback_start` counts.
    """
    segment = segments[index]
    if segment.shape == "ramp" and lookback_start < segment.end:
        return lookback_start - segment.start < _MIN_BASELINE_SEGMENT_DAYS * DAY
    return index + 1 < len(segments) and not _has_min_baseline_duration(
        segment, segments[index + 1]
    )


def _has_min_baseline_duration(segment: Segment, next_segment: Segment) -> bool:
    end_time = min(next_segment.start, segment.end + DAY)
    return end_time - segment.start >= (_MIN_BASELINE_SEGMENT_DAYS - 0.5) * DAY


def _select_representative_samples(segment: Segment, policy: Policy) -> Samples:
    """Return the samples that represent `segment`: the last window of a ramp, otherwise all."""
    if segment.shape == "ramp":
        return segment.samples.select_last_days(policy.window_days, policy.min_runs)
    return segment.samples


def _build_significant_change(
    segments: list[Segment], direction: int, end: float, policy: Policy
) -> ChangePoint | None:
    """Return the change from the first of `segments` to the last, or None if it is insignificant.

    `direction` is 1 for an increase and -1 for a decrease.
    """
    baseline_segment, *later_segments = segments
    current_segment = later_segments[-1]
    before = _select_representative_samples(baseline_segment, policy)
    recent_samples = current_segment.samples.select_recent_window(end, policy)
    after = recent_samples if current_segment.shape == "ramp" else current_segment.samples

    min_log_change = math.log1p(policy.min_change)
    if len(later_segments) > 1:
        standard_error = math.hypot(
            _estimate_log_mean_standard_error(before), _estimate_log_mean_standard_error(after)
        )
        min_log_change = max(min_log_change, _MIN_SEPARATION_STANDARD_ERRORS * standard_error)
    elif current_segment.alarm_windows:
        min_log_change = 0  # the moving average tests means, which are also compared below
    is_separated = direction * (after.log_mean - before.log_mean) > min_log_change
    later_segments = _select_trailing_changed_segments(later_segments, before, direction, policy)
    is_ramp = "ramp" in (current_segment.shape, later_segments[0].shape)
    change_point = ChangePoint(
        later_segments[0].start, "ramp" if is_ramp else "step", before, after, recent_samples
    )
    is_large_enough = (
        min(
            direction * compute_relative_change(before, after),
            direction * change_point.relative_change,
        )
        >= policy.min_change
    )
    return (
        change_point
        if is_separated
        and is_large_enough
        and any(segment.is_confirmed for segment in later_segments)
        else None
    )


def _select_trailing_changed_segments(
    segments: list[Segment], before: Samples, direction: int, policy: Policy
) -> list[Segment]:
    """Return the trailing consecutive `segments` that differ from `before` in `direction`."""
    for index in reversed(range(len(segments) - 1)):
        if direction * (segments[index].samples.log_mean - before.log_mean) <= math.log1p(
            policy.min_change
        ):
            return segments[index + 1 :]
    return segments


def _estimate_log_mean_standard_error(samples: Samples) -> float:
    """Return the standard error of the mean log value, with each day as one observation."""
    daily_means = compute_daily_means(samples.day_numbers, samples.log_values)
    return estimate_noise_sigma(daily_means) / math.sqrt(len(daily_means))

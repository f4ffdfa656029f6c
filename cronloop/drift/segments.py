"""Segmentation of a series at its change points, and model selection between steps and a ramp."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from cronloop.drift.change_points import Candidate, find_significant_changes
from cronloop.drift.change_test import MIN_SEGMENT_DAYS, ChangeTest, list_onset_indices
from cronloop.drift.daily_aggregates import DailySeries, compute_weekday_adjusted_daily_logs
from cronloop.drift.moving_average import WindowPair
from cronloop.drift.run_splits import find_recent_step_index, refine_onset_index
from cronloop.drift.samples import MIN_RUN_COUNT, Samples
from cronloop.model import DAY, UTC_DTYPE, Column, FloatArray, Policy, compute_median

# The log odds against a step above which a change is a ramp. 90% of true steps score lower.
_MIN_RAMP_LOG_ODDS = 1.1
# Below these log odds the ramp's onset is too uncertain, so the step's onset is used.
_MIN_RAMP_ONSET_LOG_ODDS = 4
_MIN_MULTI_STEP_LOG_ODDS = 8  # log odds required for a ramp to replace several steps
_DEGREES_OF_FREEDOM = 3  # of the Student-t noise, so that an outlier day is not decisive
_IRLS_ITERATION_COUNT = 8  # iteratively reweighted least squares, to fit under that noise
_EXTRA_STEP_PENALTY_FACTOR = 1.5  # times ln(day count): the penalty for a step's onset and size
_EPSILON = 1e-9


def find_ramp_onset(daily_series: DailySeries, step_indices: list[int]) -> int | None:
    """Find the onset of a ramp to the last day, if a ramp fits better than the given steps.

    Each shape's likelihood is summed over all of its onsets. Using only the best onset would
    favour the step, which overfits noise more easily.

    Parameters
    ----------
    daily_series : DailySeries
        One log value per day.
    step_indices : list of int
        The indices of the steps that the ramp would replace, ascending.

    Returns
    -------
    int or None
        The index of the ramp's first day. None if the steps fit at least as well.
    """
    onset_indices = list_onset_indices(daily_series)
    if len(onset_indices) <= MIN_SEGMENT_DAYS:
        return None
    # A separate statement, because mypy is slow if this is nested in np.maximum.
    elapsed_days = daily_series.day_numbers - daily_series.day_numbers[onset_indices - 1, None]
    days_since_onset = np.maximum(elapsed_days, 0).astype(float)
    ramp_log_likelihoods = _compute_regression_log_likelihoods(
        daily_series.log_values, days_since_onset[:-1]
    )
    step_log_likelihood = np.logaddexp.reduce(
        _compute_regression_log_likelihoods(daily_series.log_values, np.sign(days_since_onset))
    )
    if extra_step_count := len(step_indices) - 1:
        segments = np.split(daily_series.log_values, step_indices)
        piecewise_medians = np.concatenate(
            [np.full_like(segment, compute_median(segment)) for segment in segments]
        )
        penalty = extra_step_count * _EXTRA_STEP_PENALTY_FACTOR * math.log(len(daily_series))
        multi_step_log_likelihood = (
            _compute_regression_log_likelihoods(daily_series.log_values, piecewise_medians[None])[0]
            - penalty
        )
        step_log_likelihood = max(step_log_likelihood, multi_step_log_likelihood)
    log_odds = np.logaddexp.reduce(ramp_log_likelihoods) - step_log_likelihood
    if log_odds <= (_MIN_MULTI_STEP_LOG_ODDS if extra_step_count else _MIN_RAMP_LOG_ODDS):
        return None
    if log_odds > _MIN_RAMP_ONSET_LOG_ODDS:
        return int(onset_indices[ramp_log_likelihoods.argmax()])
    return step_indices[0]


def _compute_regression_log_likelihoods(log_values: FloatArray, shapes: FloatArray) -> FloatArray:
    """Return the log likelihood of each row of `shapes`, regressed under Student-t noise."""
    weights = np.ones_like(shapes)
    for _ in range(_IRLS_ITERATION_COUNT):
        weights /= weights.sum(axis=1, keepdims=True)
        centred_shapes = shapes - _compute_weighted_row_sums(weights, shapes)
        centred_values = log_values - _compute_weighted_row_sums(weights, log_values)
        weighted_shapes = weights * centred_shapes
        slopes = _compute_weighted_row_sums(weighted_shapes, centred_values) / (
            _compute_weighted_row_sums(weighted_shapes, centred_shapes) + _EPSILON
        )
        squared_residuals = (centred_values - slopes * centred_shapes) ** 2
        variances = _compute_weighted_row_sums(weights, squared_residuals) + _EPSILON
        weights = 1 / (_DEGREES_OF_FREEDOM * variances + squared_residuals)
    deviances = np.log(variances) + (_DEGREES_OF_FREEDOM + 1) * np.log1p(
        squared_residuals / variances / _DEGREES_OF_FREEDOM
    )
    return np.asarray(-deviances.sum(axis=1) / 2)


def _compute_weighted_row_sums(weights: FloatArray, values: FloatArray) -> FloatArray:
    """Return the weighted sum of each row of `values`, as a column vector."""
    return np.asarray(np.vecdot(weights, values)[:, None])


type Shape = Literal["step", "ramp"]
_MAX_RAMP_DAYS = 400


@dataclass(frozen=True)
class Segment:
    """The samples between two change points.

    `shape`, `change_test` and `alarm_windows` describe the change that starts the segment.
    """

    samples: Samples
    shape: Shape | None = None
    change_test: ChangeTest | None = None  # the CUSUM test, if it fired
    alarm_windows: WindowPair | None = None  # those of the moving average, if it fired

    @property
    def start(self) -> float:
        return float(self.samples.times[0])

    @property
    def end(self) -> float:
        return float(self.samples.times[-1])

    @property
    def is_confirmed(self) -> bool:
        """Whether a test fired. False for the first segment, and for one too recent for both."""
        return bool(self.change_test or self.alarm_windows)


def find_segments(samples: Samples, policy: Policy) -> list[Segment]:
    """Partition a series into segments at its steps and ramps.

    Parameters
    ----------
    samples : Samples
        The measure's values, oldest first.
    policy : Policy
        The thresholds of the tests.

    Returns
    -------
    list of Segment
        Oldest first. Every sample is in exactly one segment.
    """
    if not samples:
        return []
    daily_series = compute_weekday_adjusted_daily_logs(samples)
    segments = [Segment(samples)]
    for candidate, shape in _classify_change_shapes(
        daily_series, find_significant_changes(daily_series, policy)
    ):
        day_number = int(daily_series.day_numbers[candidate.index])
        remaining_samples = segments[-1].samples
        if shape == "step":
            split_index = refine_onset_index(remaining_samples, day_number)
        else:
            # A ramp is measured from the previous segment, which needs `policy.min_runs` samples.
            split_index = max(
                int(np.searchsorted(remaining_samples.times, day_number * DAY)), policy.min_runs
            )
        segments = split_last_segment(segments, split_index, shape, candidate.change_test)
    if recent_step_index := find_recent_step_index(segments[-1].samples, policy):
        segments = split_last_segment(segments, recent_step_index, "step")
    return segments


def split_last_segment(
    segments: list[Segment],
    split_index: int,
    shape: Shape,
    change_test: ChangeTest | None = None,
    alarm_windows: WindowPair | None = None,
) -> list[Segment]:
    """Return `segments` with the last split at `split_index`, if both parts have enough samples."""
    *earlier_segments, last_segment = segments
    old_samples = last_segment.samples[:split_index]
    new_samples = last_segment.samples[split_index:]
    if min(len(old_samples), len(new_samples)) < MIN_RUN_COUNT or _is_padded_with_old_sample(
        old_samples.log_values, new_samples.log_values
    ):
        return segments
    return [
        *earlier_segments,
        replace(last_segment, samples=old_samples),
        Segment(new_samples, shape, change_test, alarm_windows),
    ]


def _is_padded_with_old_sample(old_log_values: FloatArray, new_log_values: FloatArray) -> bool:
    """Return whether the new segment has the minimum size only by including an old-level sample."""
    return len(new_log_values) == MIN_RUN_COUNT and abs(
        new_log_values[0] - compute_median(old_log_values)
    ) < abs(new_log_values[0] - compute_median(new_log_values))


def _classify_change_shapes(
    daily_series: DailySeries, candidates: list[Candidate]
) -> list[tuple[Candidate, Shape]]:
    """Pair each change with its shape, merging same-direction steps where a ramp fits better."""
    if not candidates:
        return []
    # Candidate n separates the segment that starts at boundaries[n] from the segment that ends at
    # boundaries[n + 2].
    change_indices = [candidate.index for candidate in candidates]
    boundaries = [0, *change_indices, len(daily_series)]
    segment_medians = [
        compute_median(segment_values)
        for segment_values in np.split(daily_series.log_values, change_indices)
    ]
    directions = np.sign(np.diff(segment_medians))

    shaped_changes: list[tuple[Candidate, Shape]] = []
    last_index = len(candidates) - 1
    while last_index >= 0:
        first_index = last_index
        while (
            first_index > 0
            and directions[first_index - 1] == directions[last_index]
            and boundaries[last_index + 2] - boundaries[first_index - 1] < _MAX_RAMP_DAYS
        ):
            first_index -= 1
        if ramp := _find_longest_ramp(daily_series, boundaries, first_index, last_index):
            last_index, onset_index = ramp
            shaped_changes.append((replace(candidates[last_index], index=onset_index), "ramp"))
        else:
            shaped_changes.append((candidates[last_index], "step"))
        last_index -= 1
    return shaped_changes[::-1]


def _find_longest_ramp(
    daily_series: DailySeries, boundaries: list[int], first_index: int, last_index: int
) -> tuple[int, int] | None:
    """Find the earliest candidate from `first_index` that starts a ramp to `last_index`.

    Return the index of that candidate and the day index of the ramp's onset, or None.
    """
    stop = boundaries[last_index + 2]
    for candidate_index in range(first_index, last_index + 1):
        start = max(
            boundaries[candidate_index], boundaries[candidate_index + 1] - _MAX_RAMP_DAYS // 4
        )
        if stop - start > _MAX_RAMP_DAYS:
            continue
        step_indices = [index - start for index in boundaries[candidate_index + 1 : last_index + 2]]
        onset_index = find_ramp_onset(daily_series[start:stop], step_indices)
        if onset_index is not None:
            return candidate_index, start + onset_index
    return None


SEGMENT_COLUMNS: list[Column[Any]] = [
    Column("start", UTC_DTYPE, "The segment's first ok run."),
    Column("end", UTC_DTYPE, "The segment's last ok run."),
    Column("runs", "int64", "The segment's run count."),
    Column("mean", "float64", "The segment's mean."),
    Column("change_pct", "float64", "The change in the mean from the previous segment."),
    Column("shape", "str", "step or ramp; empty for a job's first segment."),
]


def build_segment_rows(segments: Sequence[Segment]) -> list[dict[str, Any]]:
    """Return the values of `SEGMENT_COLUMNS` for each of `segments`."""
    means = [0, *(segment.samples.mean for segment in segments)]
    return [
        {
            "start": segment.start,
            "end": segment.end,
            "runs": len(segment.samples),
            "mean": segment.samples.mean,
            "change_pct": 100 * (segment.samples.mean / previous_mean - 1)
            if previous_mean
            else None,
            "shape": segment.shape,
        }
        for previous_mean, segment in zip(means, segments, strict=False)
    ]

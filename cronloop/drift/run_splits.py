"""Change points at the resolution of single runs, where whole days are too coarse."""

import math

import numpy as np

from cronloop.drift.daily_aggregates import estimate_noise_sigma
from cronloop.drift.samples import MIN_RUN_COUNT, Samples, compute_daily_means, compute_epoch_days
from cronloop.model import DAY, FloatArray, Policy, compute_median

_MIN_REFINEMENT_SAMPLE_COUNT = 8  # samples around the day boundary
# The extra gain that a split within a day needs over the split at midnight, in residual variances.
_MIN_REFINEMENT_GAIN_RATIO = 10
_MIN_STEP_STANDARD_ERRORS = 4.5  # for a recent step to be significant
_REFERENCE_WINDOW_DAYS = 14  # days that a recent segment is compared with: two weekly cycles


def compute_split_gains(values: FloatArray) -> FloatArray:
    """Compute the sum of squares that a change in the mean explains at each split index.

    Parameters
    ----------
    values : ndarray of float
        A series of length n.

    Returns
    -------
    ndarray of float
        The gains for the split indices 1 to n - 1, in the squared unit of `values`.
    """
    value_count = len(values)
    left_counts = np.arange(1, value_count)
    cumulative_deviations: FloatArray = np.cumsum(values - values.mean())[:-1]
    return cumulative_deviations**2 * value_count / (left_counts * (value_count - left_counts))


def refine_onset_index(samples: Samples, day_number: int) -> int:
    """Locate the first sample of a segment that starts on or near a given day.

    Parameters
    ----------
    samples : Samples
        The samples to split.
    day_number : int
        The UTC day of the change, in days since 1970.

    Returns
    -------
    int
        The index of that day's first sample, unless a split within 1.5 days fits much better.
    """
    search_times = np.array([day_number - 1.5, day_number, day_number + 1.5]) * DAY
    low_index, midnight_index, high_index = np.searchsorted(samples.times, search_times).tolist()
    start_index = max(low_index - 1, 0)
    log_values = samples[start_index : high_index + 1].log_values
    if (
        len(log_values) < _MIN_REFINEMENT_SAMPLE_COUNT
        or not low_index < midnight_index < high_index
    ):
        return midnight_index
    gains = compute_split_gains(log_values)
    residual_variance = (len(log_values) * log_values.var() - gains.max()) / (len(log_values) - 2)
    has_better_split = (
        gains.max() - gains[midnight_index - start_index - 1]
        > _MIN_REFINEMENT_GAIN_RATIO * residual_variance
    )
    return int(start_index + 1 + gains.argmax() if has_better_split else midnight_index)


def find_recent_step_index(samples: Samples, policy: Policy) -> int | None:
    """Find an obvious step in the recent window that is too new for the daily tests.

    Parameters
    ----------
    samples : Samples
        The samples of the current segment.
    policy : Policy
        Supplies `window_days`, `level_hold_days` and `min_change`.

    Returns
    -------
    int or None
        The index of the first sample after the step. None if there is no such step.
    """
    recent_samples = samples.select_last_days(policy.window_days, min_count=2 * MIN_RUN_COUNT)
    if len(recent_samples) <= MIN_RUN_COUNT:
        return None
    split_index = (
        len(samples)
        - len(recent_samples)
        + int(compute_split_gains(recent_samples.log_values).argmax())
        + 1
    )
    old_samples = samples[:split_index].select_last_days(_REFERENCE_WINDOW_DAYS)
    new_samples = samples[split_index:]
    held_seconds = new_samples.times[-1] - old_samples.times[-1]
    if (
        min(len(old_samples), len(new_samples)) < MIN_RUN_COUNT
        or held_seconds < policy.level_hold_days * DAY
    ):
        return None

    # Days are counted from the onset, and a final partial day is merged into the previous day.
    onset = new_samples.times[0]
    last_day = max(held_seconds // DAY - 1, 0)
    old_daily_means = compute_daily_means(
        compute_epoch_days(old_samples.times - onset), old_samples.log_values
    )
    new_daily_means = compute_daily_means(
        np.minimum(compute_epoch_days(new_samples.times - onset), last_day), new_samples.log_values
    )

    # Older days may belong to a ramp, so the step is also measured from the latest days alone.
    latest_day_count = max(MIN_RUN_COUNT, policy.window_days - len(new_daily_means))
    latest_old_means = old_daily_means[-latest_day_count:]
    steps = [
        new_daily_means.mean() - compute_median(daily_means)
        for daily_means in (old_daily_means, latest_old_means)
    ]
    step = min(steps, key=abs)

    run_standard_error = estimate_noise_sigma(recent_samples.log_values) * math.sqrt(
        1 / len(new_samples) + 1 / len(old_samples)
    )
    day_standard_error = estimate_noise_sigma(old_daily_means) * math.sqrt(
        1 / len(new_daily_means) + 1 / len(latest_old_means)
    )
    min_step = max(
        _MIN_STEP_STANDARD_ERRORS * max(run_standard_error, day_standard_error),
        math.log1p(policy.min_change),
    )
    # Every new daily mean must also be beyond every old one by a third of the step.
    direction = np.sign(step)
    gap = (direction * new_daily_means).min() - (direction * old_daily_means).max()
    return split_index if abs(step) > min_step and gap > abs(step) / 3 else None

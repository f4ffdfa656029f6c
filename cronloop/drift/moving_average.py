"""The doctrine's moving-average test: a recent window against the baseline that precedes it."""

from dataclasses import dataclass

import numpy as np

from cronloop.drift.samples import ALMOST_DAY_SECONDS, Samples, compute_relative_change
from cronloop.model import DAY, Policy

# A day is an outlier if its mean exceeds both the band and this multiple of the baseline mean.
_MIN_OUTLIER_DAY_RATIO = 3
# The deviation that must remain without the most extreme day, as a fraction of the band's width.
_TRIMMED_BAND_FRACTION = 0.75


@dataclass(frozen=True)
class WindowPair:
    """The samples of the recent window, and of the baseline that precedes it."""

    recent: Samples
    baseline: Samples

    def has_enough_samples(self, policy: Policy) -> bool:
        """Return whether there are recent samples, and the baseline has enough runs and days."""
        if not self.recent or len(self.baseline) < max(2, policy.min_runs):
            return False
        min_baseline_days = min(2, policy.baseline_days / 2)
        return bool(np.ptp(self.baseline.times) >= min_baseline_days * DAY)

    @property
    def relative_change(self) -> float:
        return compute_relative_change(self.baseline, self.recent)

    def compute_band(self, sigmas: float) -> tuple[float, float]:
        """Return the baseline mean minus and plus `sigmas` sample standard deviations.

        No value is negative, so neither is the lower bound.
        """
        half_width = sigmas * float(self.baseline.values.std(ddof=1))
        return max(self.baseline.mean - half_width, 0), self.baseline.mean + half_width

    def is_outside_band(self, sigmas: float, policy: Policy) -> bool:
        """Return whether the recent mean is outside the band and changed by `policy.min_change`."""
        if not self.has_enough_samples(policy):
            return False
        low, high = self.compute_band(sigmas)
        return (
            not low <= self.recent.mean <= high and abs(self.relative_change) >= policy.min_change
        )


def build_window_pair(samples: Samples, end: float, policy: Policy) -> WindowPair:
    """Return the recent window that ends at `end`, with its baseline."""
    window_start = end - policy.window_seconds
    baseline = samples.select_between(window_start - policy.baseline_days * DAY, window_start)
    return WindowPair(samples.select_between(window_start, end), baseline)


def has_moving_average_alarm(window_pair: WindowPair, policy: Policy) -> bool:
    """Return whether the recent mean is outside the band, and not because of a single day."""
    if not window_pair.is_outside_band(policy.sigmas, policy):
        return False
    _, remaining_samples = window_pair.recent.split_off_most_extreme_day(
        window_pair.baseline.mean, np.sign(window_pair.relative_change)
    )
    trimmed_pair = WindowPair(remaining_samples, window_pair.baseline)
    is_still_outside = trimmed_pair.is_outside_band(_TRIMMED_BAND_FRACTION * policy.sigmas, policy)
    return is_still_outside and trimmed_pair.relative_change * window_pair.relative_change > 0


def find_outlier_day(window_pair: WindowPair, policy: Policy) -> float | None:
    """Return the start of a single outlier day, which does not count as drift, or None."""
    if not window_pair.has_enough_samples(policy) or has_moving_average_alarm(window_pair, policy):
        return None
    baseline_mean = window_pair.baseline.mean
    is_outside_band = window_pair.is_outside_band(policy.sigmas, policy)
    direction = np.sign(window_pair.relative_change) if is_outside_band else 1
    start, _ = window_pair.recent.split_off_most_extreme_day(baseline_mean, direction)
    if is_outside_band:
        return start
    day_samples = window_pair.recent.select_between(start - 1, start + ALMOST_DAY_SECONDS)
    _, band_high = window_pair.compute_band(policy.sigmas)
    return (
        start if day_samples.mean > max(_MIN_OUTLIER_DAY_RATIO * baseline_mean, band_high) else None
    )

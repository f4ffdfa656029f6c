"""The calibrated CUSUM: tests whether and when a daily series changed level.

A tabular CUSUM alone flags far too many steady jobs, because its target and sigma are estimated
from the same short, skewed and autocorrelated history. An alarm therefore also requires the odds
of a change, summed over every possible onset (the Shiryaev-Roberts form of the CUSUM), to exceed
the threshold derived from the policy's false-alarm rate. docs/drift.md describes the method.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from cronloop.drift.cusum import THRESHOLD_SIGMAS, compute_tabular_cusum
from cronloop.drift.daily_aggregates import DailySeries
from cronloop.drift.likelihoods import EPSILON, compute_magnitude_evidence, compute_rank_evidence
from cronloop.model import FloatArray, IntArray, Policy, compute_percentile_ranks

MIN_SEGMENT_DAYS = 3  # one anomalous 24-hour period can span two days
_MIN_EFFECTIVE_SAMPLE_RATIO = 0.1  # weight of a day relative to an independent day
_MAX_DAILY_SIGMAS = 3  # caps each day's score, so that no single day raises the alarm

# An onset before the baseline has more days of evidence, so it needs less prior weight.
_OLD_ONSET_PRIOR_WEIGHT = 0.1
# Added to the numerator and denominator of a ratio of log odds, which is unstable near zero.
_LOG_ODDS_SMOOTHING = 0.7
# The log odds that 1% of simulated steady jobs exceed, and their slope against the log of the
# false-alarm rate. The drift benchmark checks both.
_LOG_ODDS_AT_ONE_PERCENT = 2.35
_LOG_ODDS_SLOPE = 0.7
# Weights of an onset estimate, from 3 days early to 3 days late.
_ONSET_KERNEL = (1, 1.5, 1.75, 2, 1.75, 1.5, 1)
# Days are autocorrelated, so the untempered likelihood overstates the precision of an onset.
_TEMPERING_EXPONENT = 0.6


@dataclass(frozen=True)
class ChangeTest:
    """The result of testing a range of days for one change point."""

    daily_series: DailySeries
    onset_index: int  # of the most likely first day of the new segment
    normal_scores: FloatArray  # one per day
    sigma: float  # of `normal_scores`, inflated for autocorrelation
    log_odds: float  # of a change, marginalized over all onsets
    needed: float  # the log odds threshold for the policy's false-alarm rate

    @cached_property
    def cusum(self) -> FloatArray:
        """The tabular CUSUM in the direction of the change, with the pre-onset mean as target."""
        scores = self.normal_scores
        target = scores[: self.onset_index].mean()
        z_scores = (scores - target) / max(self.sigma, EPSILON)
        upper, lower = compute_tabular_cusum(z_scores.clip(-_MAX_DAILY_SIGMAS, _MAX_DAILY_SIGMAS))
        return upper if scores[self.onset_index :].mean() >= target else lower

    @property
    def has_fired(self) -> bool:
        """Whether both the log odds and the CUSUM exceed their thresholds."""
        return bool(self.log_odds > self.needed and self.cusum.max() > THRESHOLD_SIGMAS)


def list_onset_indices(daily_series: DailySeries) -> IntArray:
    """Return the indices that leave at least `MIN_SEGMENT_DAYS` days on each side."""
    return np.arange(MIN_SEGMENT_DAYS, len(daily_series) - MIN_SEGMENT_DAYS + 1)


def run_change_test(
    daily_series: DailySeries, policy: Policy, extra_log_odds: float = 0, favour_recent: bool = True
) -> ChangeTest | None:
    """Test for a change at any onset, with the Shiryaev-Roberts statistic.

    Parameters
    ----------
    daily_series : DailySeries
        One log value per day.
    policy : Policy
        Supplies `false_alarm_rate`, `min_change` and `baseline_days`.
    extra_log_odds : float
        Added to the log odds threshold that the false-alarm rate sets.
    favour_recent : bool
        Whether onsets older than `policy.baseline_days` get less prior weight.

    Returns
    -------
    ChangeTest or None
        None if there are too few days for two segments.
    """
    onset_indices = list_onset_indices(daily_series)
    if not len(onset_indices):
        return None
    normal_scores = _compute_normal_scores(daily_series.log_values)
    null_log_likelihoods, step_log_ratios, ramp_log_ratios, sigma = compute_rank_evidence(
        normal_scores, onset_indices
    )
    rank_log_ratios = np.logaddexp(step_log_ratios, ramp_log_ratios)
    size_log_ratios = compute_magnitude_evidence(
        daily_series.log_values, onset_indices, math.log1p(policy.min_change)
    )

    is_recent = (
        daily_series.day_numbers[onset_indices]
        > daily_series.day_numbers[-1] - policy.baseline_days
    )
    prior = np.where(is_recent, 1, _OLD_ONSET_PRIOR_WEIGHT if favour_recent else 1)
    log_prior = np.log(prior / prior.sum())

    # Row 0 of `rank_log_ratios` assumes independent days.
    effective_sample_ratio = _estimate_effective_sample_ratio(
        null_log_likelihoods, np.logaddexp.reduce(log_prior + rank_log_ratios, axis=1)
    )
    log_odds = np.logaddexp.reduce(
        log_prior + effective_sample_ratio * (rank_log_ratios[0] + size_log_ratios) / 2
    )
    onset_index = int(
        onset_indices[_find_most_likely_index((step_log_ratios[0] + size_log_ratios) / 2)]
    )
    log_odds_threshold = _LOG_ODDS_AT_ONE_PERCENT + _LOG_ODDS_SLOPE * math.log(
        0.01 / policy.false_alarm_rate
    )
    return ChangeTest(
        daily_series=daily_series,
        onset_index=onset_index,
        normal_scores=normal_scores,
        sigma=sigma / math.sqrt(effective_sample_ratio),
        log_odds=float(log_odds),
        needed=log_odds_threshold + extra_log_odds,
    )


def _compute_normal_scores(log_values: FloatArray) -> FloatArray:
    """Return the standard normal quantile at the percentile rank of each of `log_values`."""
    ranks = compute_percentile_ranks(log_values.round(9)).tolist()
    return np.fromiter(map(NormalDist().inv_cdf, ranks), float)


def _find_most_likely_index(log_likelihoods: FloatArray) -> int:
    """Return the index of the maximum of the tempered, kernel-smoothed likelihoods."""
    likelihoods = np.exp((log_likelihoods - log_likelihoods.max()) * _TEMPERING_EXPONENT)
    kernel_radius = len(_ONSET_KERNEL) // 2
    smoothed_likelihoods = np.convolve(likelihoods, _ONSET_KERNEL)[kernel_radius:-kernel_radius]
    return int(smoothed_likelihoods.argmax())


def _estimate_effective_sample_ratio(
    null_log_likelihoods: FloatArray, log_odds: FloatArray
) -> float:
    """Return the fraction of the evidence that remains under autocorrelation, which real jobs have.

    It is the log Bayes factor with both likelihoods averaged over the AR(1) correlations, divided
    by the log Bayes factor for independent days.
    """
    correlated_log_odds = np.logaddexp.reduce(
        null_log_likelihoods + log_odds
    ) - np.logaddexp.reduce(null_log_likelihoods)
    ratio = (correlated_log_odds + _LOG_ODDS_SMOOTHING) / (log_odds[0] + _LOG_ODDS_SMOOTHING)
    return float(min(max(ratio, _MIN_EFFECTIVE_SAMPLE_RATIO), 1))

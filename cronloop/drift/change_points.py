"""Change point detection on a daily series.

Optimal partitioning proposes candidates. The calibrated CUSUM then tests each candidate on the
days between its neighbours, and backward elimination removes those that fail.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from cronloop.drift.change_test import MIN_SEGMENT_DAYS, ChangeTest, run_change_test
from cronloop.drift.daily_aggregates import (
    DailySeries,
    compute_running_median,
    estimate_noise_sigma,
)
from cronloop.model import FloatArray, Policy, compute_percentile_ranks

# The penalty per change point is this factor times ln(day count). It is low because the CUSUM test
# later rejects spurious candidates.
_PENALTY_FACTOR = 1.5
_MAX_OUTLIER_SIGMAS = 2.5  # maximum deviation of one day from its neighbours
_MIN_LOG_SIGMA = 0.01  # in log units
_END_INDEX_BATCH_SIZE = 128  # bounds the memory used for a series of many years
type BoundaryTriple = tuple[int, int, int]  # indices: previous boundary, candidate, next boundary
_MAX_TEST_DAYS_PER_SIDE = 92  # days tested on each side of a candidate
_MIN_T_STATISTIC = 2.3  # a candidate with a lower t statistic does not pass the CUSUM test
# Extra log odds required of a candidate with a neighbour, because its range of days was selected in
# its favour.
_NEIGHBOUR_LOG_ODDS_PENALTY = 1.3


def propose_change_indices(log_values: FloatArray) -> list[int]:
    """Find the best piecewise-constant fit by optimal partitioning.

    The result is the same optimum that PELT finds.

    Parameters
    ----------
    log_values : ndarray of float
        One log value per day, oldest first.

    Returns
    -------
    list of int
        The index of the first day of each segment after the first, ascending.
    """
    if len(log_values) < 2 * MIN_SEGMENT_DAYS:
        return []
    sigma = max(estimate_noise_sigma(log_values), _MIN_LOG_SIGMA)
    cumulative_sums = np.append(0, np.cumsum(_winsorize(log_values, sigma) / sigma))
    penalty = _PENALTY_FACTOR * math.log(len(log_values))

    # best_gains[n] is the maximum gain for the first n days, whose last segment starts at
    # segment_starts[n].
    best_gains = np.full(len(cumulative_sums), -np.inf)
    best_gains[0] = 0
    segment_starts = np.zeros(len(cumulative_sums), int)
    for end, last_segment_gains in enumerate(
        _compute_segment_gains(cumulative_sums), MIN_SEGMENT_DAYS
    ):
        gains = best_gains + last_segment_gains
        start = gains.argmax()
        segment_starts[end] = start
        best_gains[end] = gains[start] - penalty

    change_indices = [int(segment_starts[-1])]
    while change_indices[-1]:
        change_indices.append(int(segment_starts[change_indices[-1]]))
    return sorted(change_indices)[1:]


def _compute_segment_gains(cumulative_sums: FloatArray) -> Iterator[FloatArray]:
    """Yield, for each end index, a segment's gain by start index (-inf if it is too short)."""
    indices = np.arange(len(cumulative_sums), dtype=float)
    for batch_start in range(MIN_SEGMENT_DAYS, len(cumulative_sums), _END_INDEX_BATCH_SIZE):
        end_slice = slice(batch_start, batch_start + _END_INDEX_BATCH_SIZE)
        lengths = indices[end_slice, None] - indices
        gains = (cumulative_sums[end_slice, None] - cumulative_sums) ** 2 / np.maximum(lengths, 1)
        gains[lengths < MIN_SEGMENT_DAYS] = -np.inf
        yield from gains


def _winsorize(log_values: FloatArray, sigma: float) -> FloatArray:
    """Clip `log_values` around their running median, which limits outliers of one or two days."""
    local_medians = compute_running_median(log_values, 2)
    max_deviation = _MAX_OUTLIER_SIGMAS * sigma
    return np.clip(log_values, local_medians - max_deviation, local_medians + max_deviation)


@dataclass(frozen=True)
class Candidate:
    """A candidate change point and its CUSUM test."""

    index: int  # of the new segment's first day, in `Days`
    change_test: ChangeTest


def find_significant_changes(daily_series: DailySeries, policy: Policy) -> list[Candidate]:
    """Select the significant change points by backward elimination.

    The failing candidate with the lowest t statistic is removed, which lengthens the segments of
    its neighbours. This repeats until every remaining candidate passes.

    Parameters
    ----------
    daily_series : DailySeries
        One log value per day.
    policy : Policy
        Supplies the false-alarm rate and the minimum change.

    Returns
    -------
    list of Candidate
        The candidates that pass, oldest first.
    """
    run_test = cache(partial(_run_change_test_at_index, daily_series, policy))
    compute_t_statistic = cache(partial(_compute_rank_t_statistic, daily_series))

    def is_rejected(triple: BoundaryTriple) -> bool:
        return (
            compute_t_statistic(triple) < _MIN_T_STATISTIC
            or not run_test(triple).change_test.has_fired
        )

    boundaries = [0, *propose_change_indices(daily_series.log_values), len(daily_series)]
    while True:
        triples = list(zip(boundaries, boundaries[1:], boundaries[2:], strict=False))
        weakest = next(filter(is_rejected, sorted(triples, key=compute_t_statistic)), None)
        if weakest is None:
            break
        boundaries.remove(weakest[1])

    # Restore a candidate's proposed index if its re-estimated one is too near the previous one.
    candidates: list[Candidate] = []
    for triple in triples:
        candidate = run_test(triple)
        if candidates and candidate.index < candidates[-1].index + MIN_SEGMENT_DAYS:
            candidate = replace(candidate, index=triple[1])
        candidates.append(candidate)
    return candidates


def _compute_rank_t_statistic(daily_series: DailySeries, triple: BoundaryTriple) -> float:
    """Return the absolute Student's t between the ranks of the days on each side of a candidate.

    It is cheap to compute, and rejects most candidates before the CUSUM test.
    """
    start, index, stop = triple
    ranks = compute_percentile_ranks(daily_series.log_values[start:stop])
    old_ranks = ranks[: index - start]
    new_ranks = ranks[index - start :]
    old_mean = old_ranks.sum() / len(old_ranks)
    new_mean = new_ranks.sum() / len(new_ranks)
    residual_sum_of_squares = max(
        ranks @ ranks - len(old_ranks) * old_mean**2 - len(new_ranks) * new_mean**2, 0
    )
    pooled_sigma = math.sqrt(residual_sum_of_squares / (len(ranks) - 2))
    standard_error = pooled_sigma * math.sqrt(1 / len(old_ranks) + 1 / len(new_ranks))
    return float(abs(new_mean - old_mean) / (standard_error + 1e-12))


def _run_change_test_at_index(
    daily_series: DailySeries, policy: Policy, triple: BoundaryTriple
) -> Candidate:
    """Run the CUSUM test for the candidate in `triple`, on the days between its neighbours."""
    start, index, stop = triple
    has_neighbour = start > 0 or stop < len(daily_series)
    window_start = max(start, index - _MAX_TEST_DAYS_PER_SIDE)
    window_stop = min(stop, index + _MAX_TEST_DAYS_PER_SIDE)
    change_test = run_change_test(
        daily_series[window_start:window_stop],
        policy,
        extra_log_odds=_NEIGHBOUR_LOG_ODDS_PENALTY if has_neighbour else 0,
        favour_recent=window_stop == len(daily_series),
    )
    assert change_test  # every candidate has a minimum-length segment on each side
    return Candidate(window_start + change_test.onset_index, change_test)

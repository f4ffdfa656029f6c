"""The tabular CUSUM (Page 1954)."""

import numpy as np

from cronloop.model import FloatArray

SLACK_SIGMAS = 0.5  # k, in sigmas: the chart is most sensitive to a shift of twice this
THRESHOLD_SIGMAS = 4.0  # h, in sigmas


def compute_tabular_cusum(z_scores: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Compute the two-sided tabular CUSUM along the last axis.

    upper[t] = max(0, upper[t-1] + z_scores[t] - k), and the lower sum likewise for -z_scores.

    Parameters
    ----------
    z_scores : ndarray of float
        Deviations from the target, in sigmas.

    Returns
    -------
    upper, lower : ndarray of float
        The cumulative sums in sigmas, with the shape of `z_scores`.

    Examples
    --------
    >>> compute_tabular_cusum(np.array([0.0, 2.0, 2.0, -3.0]))
    (array([0. , 1.5, 3. , 0. ]), array([0. , 0. , 0. , 2.5]))
    """
    return _accumulate_with_zero_floor(z_scores - SLACK_SIGMAS), _accumulate_with_zero_floor(
        -z_scores - SLACK_SIGMAS
    )


def _accumulate_with_zero_floor(increments: FloatArray) -> FloatArray:
    """Return the cumulative sum of `increments`, reset to zero whenever it would be negative."""
    cumulative_sums = np.cumsum(increments, axis=-1)
    return cumulative_sums - np.minimum(np.minimum.accumulate(cumulative_sums, axis=-1), 0)

"""Medians, quantiles and ranks of values that contain no NaN.

On a few dozen values, NumPy's equivalents spend ten times as long handling their options as
computing.
"""

import numpy as np
from numpy.typing import ArrayLike

from cronloop.model.run_array import FloatArray


def compute_median(values: ArrayLike) -> float:
    """Return the median of `values`: the middle value, or the mean of the middle two."""
    sorted_values = np.sort(values)
    middle = len(sorted_values) // 2
    return float(sorted_values[middle] + sorted_values[-1 - middle]) / 2


def compute_quantiles(values: FloatArray, fractions: FloatArray | float) -> FloatArray:
    """Return the quantiles of `values` at `fractions` (0 to 1), as `np.quantile` does."""
    return interpolate_order_statistics(values, fractions * (len(values) - 1))


def interpolate_order_statistics(values: FloatArray, indices: FloatArray | float) -> FloatArray:
    """Return the sorted `values` at zero-based `indices`, interpolating fractional ones."""
    return np.asarray(np.interp(indices, np.arange(len(values)), np.sort(values)))


def compute_percentile_ranks(values: FloatArray) -> FloatArray:
    """Return each value's mid-rank as a fraction between 0 and 1. Ties get the same rank."""
    order = values.argsort()
    sorted_values = values[order]
    is_boundary = np.concatenate([[True], sorted_values[1:] != sorted_values[:-1], [True]])
    (tie_boundaries,) = is_boundary.nonzero()
    left_ranks, right_ranks = tie_boundaries[:-1], tie_boundaries[1:]
    fractions = np.empty(len(values))
    fractions[order] = (left_ranks + right_ranks).repeat(right_ranks - left_ranks) / (
        2 * len(values)
    )
    return fractions

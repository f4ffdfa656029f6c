"""Likelihoods of a change at each onset, from the ranks and from the magnitudes of daily values."""

import math

import numpy as np
from numpy.typing import NDArray

from cronloop.drift.daily_aggregates import estimate_noise_sigma
from cronloop.model import FloatArray, IntArray, compute_quantiles

Float32Array = NDArray[np.float32]

EPSILON = 1e-12  # prevents division by zero for a constant series

# Lag-1 autocorrelations, with a uniform prior. Zero must be first.
_AR1_CORRELATIONS = np.array([0, 0.3, 0.5, 0.65, 0.8, 0.92])
_MAX_EXPLAINED_FRACTION = 0.9  # of the ranks' variance; ranks cannot show a clearer change

_DEGREES_OF_FREEDOM = np.array([1.0, 2.5, 10.0])  # from heavy-tailed to nearly normal
_LEVEL_GRID_SIZE = 40  # number of candidate levels
_LEVEL_GRID_QUANTILES = np.array([0.03, 0.97])  # range of daily values that the grid spans
_SCALE_GRID_SIZE = 7  # number of candidate noise scales
_MIN_SCALE_FACTOR = 0.35  # multiple of the day-to-day sigma
_MAX_SCALE_FACTOR = 1.5
_STEP_PRIOR_LOCATION = 0.4  # centre of the prior on the step size, in log units
_STEP_PRIOR_SCALE = 0.5  # width of that prior, in log units


def compute_rank_evidence(
    normal_scores: FloatArray, onset_indices: IntArray
) -> tuple[FloatArray, FloatArray, FloatArray, float]:
    """Fit a step and a ramp at each onset to the normal scores, under AR(1) noise.

    Parameters
    ----------
    normal_scores : ndarray of float
        One normal score per day.
    onset_indices : ndarray of int
        The indices of the candidate onsets.

    Returns
    -------
    null_log_likelihoods : ndarray of float
        The log likelihood of no change, for each AR(1) correlation.
    step_log_ratios, ramp_log_ratios : ndarray of float
        The log likelihood ratios against no change, by correlation (row) and onset (column).
    sigma : float
        The residual standard deviation of the best fit with zero correlation.
    """
    day_count = len(normal_scores)
    days_since_onset = np.arange(day_count) - onset_indices[:, None] + 1.0
    steps = days_since_onset > 0
    ramps = np.maximum(days_since_onset, 0)
    constant = np.ones(day_count)
    design_rows = np.concatenate([[constant, normal_scores], steps, ramps])

    # Project out the constant. Column 0 is then the scores, followed by the steps and ramps.
    constant_products = _compute_whitened_products(design_rows, constant)
    constant_projections = constant_products[:, 1:] / np.sqrt(constant_products[:, :1])
    sums_of_squares = (
        _compute_whitened_products(design_rows[1:], design_rows[1:])
        - constant_projections**2
        + EPSILON
    )
    cross_products = (
        _compute_whitened_products(design_rows[2:], normal_scores)
        - constant_projections[:, 1:] * constant_projections[:, :1]
    )
    explained_fractions = cross_products**2 / (sums_of_squares[:, 1:] * sums_of_squares[:, :1])

    log_ratios = (
        -day_count / 2 * np.log1p(-np.minimum(explained_fractions, _MAX_EXPLAINED_FRACTION))
    )
    step_log_ratios = log_ratios[:, : len(onset_indices)]
    ramp_log_ratios = log_ratios[:, len(onset_indices) :]
    null_log_likelihoods = (
        np.log1p(-(_AR1_CORRELATIONS**2)) - day_count * np.log(sums_of_squares[:, 0])
    ) / 2
    sigma = normal_scores.std() * math.sqrt(max(1 - explained_fractions[0].max(), 0))
    return null_log_likelihoods, step_log_ratios, ramp_log_ratios, sigma


def _compute_whitened_products(rows: FloatArray, other: FloatArray) -> FloatArray:
    """Return each row's dot product with `other` after whitening both, by correlation and row.

    AR(1) whitening replaces x[t] with x[t] - r x[t-1], and scales x[0] by sqrt(1 - r²).
    Expanded, the dot product is a quadratic in the correlation r.
    """
    lag_zero_products = np.vecdot(rows, other)
    lag_products = np.vecdot(rows[:, 1:], other[..., :-1])
    lead_products = np.vecdot(rows[:, :-1], other[..., 1:])
    interior_products = np.vecdot(rows[:, 1:-1], other[..., 1:-1])
    correlations = _AR1_CORRELATIONS[:, None]
    return np.asarray(
        lag_zero_products
        - correlations * (lag_products + lead_products)
        + correlations**2 * interior_products
    )


def compute_magnitude_evidence(
    log_values: FloatArray, onset_indices: IntArray, min_log_step: float
) -> FloatArray:
    """Compute the log Bayes factor of a step at each onset, under Student-t noise.

    Levels, noise scales and degrees of freedom are marginalized on a grid. Unlike ranks, this
    distinguishes a large step from a small one, and the heavy tails tolerate an outlier day.

    Parameters
    ----------
    log_values : ndarray of float
        One log value per day.
    onset_indices : ndarray of int
        The indices of the candidate onsets.
    min_log_step : float
        The smallest step with nonzero prior probability, in log units.

    Returns
    -------
    ndarray of float
        One log Bayes factor per onset, against no change.
    """
    low, high = compute_quantiles(log_values, _LEVEL_GRID_QUANTILES)
    spacing = (high - low + min_log_step / 2) / (_LEVEL_GRID_SIZE - 1)
    level_grid = low - min_log_step / 4 + spacing * np.arange(_LEVEL_GRID_SIZE)
    sigma = max(estimate_noise_sigma(log_values), 2 * spacing)
    scales = _build_scale_grid(log_values, sigma)

    step_sizes = np.abs(level_grid - level_grid[:, None])
    squared_deviations = ((step_sizes - _STEP_PRIOR_LOCATION) / _STEP_PRIOR_SCALE) ** 2
    prior = (step_sizes >= min_log_step) / (1 + squared_deviations) * spacing / 2

    # The axes are noise model, grid level and onset. One matrix product per noise model is small
    # enough for BLAS to use one core; a single product would keep every core spinning.
    log_densities = _compute_unnormalized_log_densities(log_values, level_grid, scales)
    is_before = np.arange(len(log_values))[:, None] < np.append(onset_indices, len(log_values))
    sums_before = log_densities @ is_before.astype(np.float32)
    total_sums = sums_before[..., -1:]
    likelihoods_before, log_max_before = _compute_relative_likelihoods_and_max(sums_before)
    likelihoods_after, log_max_after = _compute_relative_likelihoods_and_max(
        total_sums - sums_before
    )

    # Marginalize over every pair of levels. The last column has no days after the onset.
    joint_likelihoods = np.einsum("nlo,nlo->no", likelihoods_before, prior @ likelihoods_after)
    log_normalizers = len(log_values) * _compute_log_normalizers(scales)
    step_log_likelihoods = (
        np.log(joint_likelihoods + 1e-300) + log_max_before + log_max_after + log_normalizers
    )
    null_log_likelihoods = (
        np.log(likelihoods_before[..., -1:].sum(axis=1)) + log_max_before[:, -1:] + log_normalizers
    )
    return np.asarray(
        np.logaddexp.reduce(step_log_likelihoods[:, :-1])
        - np.logaddexp.reduce(null_log_likelihoods)
    )


def _build_scale_grid(log_values: FloatArray, sigma: float) -> FloatArray:
    """Return the candidate noise scales as a log-spaced column vector."""
    min_scale = _MIN_SCALE_FACTOR * sigma
    max_scale = max(_MAX_SCALE_FACTOR * sigma, log_values.std())
    exponents = np.arange(_SCALE_GRID_SIZE)[:, None] / (_SCALE_GRID_SIZE - 1)
    return np.asarray(min_scale * (max_scale / min_scale) ** exponents)


def _compute_unnormalized_log_densities(
    log_values: FloatArray, level_grid: FloatArray, scales: FloatArray
) -> Float32Array:
    """Return the Student-t log density minus its maximum, by noise model, grid level and day.

    A noise model is a pair of a scale and degrees of freedom. The density is computed directly
    because SciPy's is slow to import, and several times slower on a grid. The grid is large, so
    the computation is in single precision and in place.
    """
    squared_residuals = np.square(log_values - level_grid[:, None], dtype=np.float32)
    precisions = (1 / (scales**2 * _DEGREES_OF_FREEDOM)).astype(np.float32)
    exponents = (-(_DEGREES_OF_FREEDOM + 1) / 2).astype(np.float32)
    log_densities: Float32Array = np.multiply.outer(precisions, squared_residuals)
    log_densities += 1
    np.log(log_densities, out=log_densities)
    log_densities *= exponents[:, None, None]
    return log_densities.reshape(-1, _LEVEL_GRID_SIZE, len(log_values))


def _compute_relative_likelihoods_and_max(
    log_likelihoods: Float32Array,
) -> tuple[FloatArray, Float32Array]:
    """Return each level's likelihood divided by the maximum over levels, and the log maximum.

    After this scaling, and in double precision, no significant term underflows.
    """
    log_maxima = log_likelihoods.max(axis=1)
    ratios = (log_likelihoods - log_maxima[:, None]).astype(float)
    return np.exp(ratios, out=ratios), log_maxima


def _compute_log_normalizers(scales: FloatArray) -> FloatArray:
    """Return each noise model's log density at zero, as a column vector."""
    log_densities = [
        math.lgamma((degrees_of_freedom + 1) / 2)
        - math.lgamma(degrees_of_freedom / 2)
        - math.log(math.pi * degrees_of_freedom) / 2
        for degrees_of_freedom in _DEGREES_OF_FREEDOM.tolist()
    ]
    return np.asarray(np.array(log_densities) - np.log(scales)).reshape(-1, 1)

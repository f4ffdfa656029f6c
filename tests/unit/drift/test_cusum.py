import numpy as np
import pytest

from cronloop.drift.cusum import THRESHOLD_SIGMAS, compute_tabular_cusum

# Two-sided average run lengths at k = 0.5 and h = 4 (Lucas and Crosier 1982).
PUBLISHED_RUN_LENGTHS = {
    0: 168,
    0.25: 74.2,
    0.5: 26.6,
    0.75: 13.3,
    1: 8.38,
    1.5: 4.75,
    2: 3.34,
    2.5: 2.62,
    3: 2.19,
    4: 1.71,
}


@pytest.mark.parametrize(("shift_sigmas", "expected_run_length"), PUBLISHED_RUN_LENGTHS.items())
def test_average_run_length_matches_published_value(shift_sigmas, expected_run_length):
    z_scores = np.random.default_rng(1).normal(
        shift_sigmas, 1, (4000, round(12 * expected_run_length))
    )
    alarms = np.maximum(*compute_tabular_cusum(z_scores)) > THRESHOLD_SIGMAS
    assert (alarms.argmax(axis=1) + 1).mean() == pytest.approx(expected_run_length, rel=0.04)


def test_cusum_matches_worked_example():
    upper, lower = compute_tabular_cusum(np.array([0.0, 2, 2, -3]))
    assert (list(upper), list(lower)) == ([0, 1.5, 3, 0], [0, 0, 0, 2.5])

"""Detection of a sawtooth: a measure that repeatedly grows and is reset.

The pattern counts as growth even if its mean is steady. A tooth is the samples between two resets.
"""

from itertools import pairwise, takewhile

import numpy as np

from cronloop.drift.samples import ChangePoint, Samples
from cronloop.model import compute_percentile_ranks

_MAX_RESET_RATIO = 0.7  # a value below this fraction of the previous value starts a new tooth
_MIN_TOOTH_SAMPLE_COUNT = 6
_MIN_RANK_CORRELATION = 0.85  # Spearman's correlation of value with time
_MIN_TOOTH_GROWTH_RATIO = 1.25  # from a tooth's start to its end
_TROUGH_FRACTION = 0.1  # the initial fraction of a tooth that counts as its trough


def detect_sawtooth(samples: Samples) -> ChangePoint | None:
    """Detect repeated growth between resets.

    Parameters
    ----------
    samples : Samples
        The measure's values, oldest first.

    Returns
    -------
    ChangePoint or None
        The increase from the troughs to the last two teeth. None if there is no sawtooth.
    """
    if len(samples) <= _MIN_TOOTH_SAMPLE_COUNT:
        return None
    tooth_start_times = _find_tooth_start_times(samples)
    if not tooth_start_times:
        return None
    boundaries = [*np.searchsorted(samples.times, tooth_start_times), len(samples)]
    trough_indices: list[int] = []
    for start, stop in pairwise(boundaries):
        trough_indices += range(start, start + 1 + int(_TROUGH_FRACTION * (stop - start)))
    last_teeth = samples[boundaries[-3] :]
    change_point = ChangePoint(
        onset=tooth_start_times[0],
        shape="sawtooth",
        before=samples[np.array(trough_indices)],
        current_samples=last_teeth,
        recent_samples=last_teeth,
    )
    return change_point if change_point.relative_change > 0 else None


def _find_tooth_start_times(samples: Samples) -> list[float]:
    """Return the start times of the latest consecutive growing teeth, if there are at least two."""
    reset_indices = np.flatnonzero(samples.values[1:] < _MAX_RESET_RATIO * samples.values[:-1]) + 1
    boundaries = [0, *reset_indices, len(samples)]
    *complete_teeth, current_tooth = (samples[start:stop] for start, stop in pairwise(boundaries))
    teeth = list(takewhile(_is_tooth_growing, reversed(complete_teeth)))[::-1]
    is_too_short_to_test = len(current_tooth) < _MIN_TOOTH_SAMPLE_COUNT and len(teeth) > 1
    if not teeth or not (is_too_short_to_test or _is_tooth_growing(current_tooth)):
        return []
    return [float(tooth.times[0]) for tooth in (*teeth, current_tooth)]


def _is_tooth_growing(tooth: Samples) -> bool:
    """Return whether `tooth` grows throughout, or in its last third after a flat start."""
    last_third = tooth[2 * len(tooth) // 3 :]
    return any(
        len(part) >= _MIN_TOOTH_SAMPLE_COUNT
        and part[-2:].mean >= _MIN_TOOTH_GROWTH_RATIO * part[:2].mean
        and _has_high_rank_correlation(part)
        for part in (tooth, last_third)
    )


def _has_high_rank_correlation(samples: Samples) -> bool:
    """Return whether Spearman's correlation of value with time is high.

    It is computed directly because `scipy.stats` takes half a second to import.
    """
    if not (np.ptp(samples.values) and np.ptp(samples.times)):
        return False
    correlation = np.corrcoef(
        compute_percentile_ranks(samples.times), compute_percentile_ranks(samples.values)
    )[0, 1]
    return bool(correlation >= _MIN_RANK_CORRELATION)

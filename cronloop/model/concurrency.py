"""Inference from run records of whether a scheduler runs jobs serially or concurrently."""

import numpy as np

from cronloop.model.run_array import FloatArray, RunArray

_MAX_HANDOFF_GAP_SECONDS = 5  # a queued run starts within this long of another job's end
_CLOCK_TOLERANCE_SECONDS = 1
_MIN_HANDOFF_COUNT = 3
# Even a serial scheduler has a few overlapping runs, such as manual ones.
_MAX_OVERLAPS_PER_HANDOFF = 0.05


def is_serial_execution(runs: RunArray) -> bool:
    """Return whether jobs start when other jobs end, and almost never overlap them."""
    runs = _sort_runs_by_start(runs)
    gaps = runs.start[1:] - _compute_running_max_end_times(runs)[:-1]
    follows_other_job = np.diff(runs.rows["job"]) != 0
    is_overlapping = gaps < -np.minimum(_CLOCK_TOLERANCE_SECONDS, runs.counted[:-1] / 2)
    handoff_count = np.sum(follows_other_job & ~is_overlapping & (gaps <= _MAX_HANDOFF_GAP_SECONDS))
    return bool(
        handoff_count >= _MIN_HANDOFF_COUNT
        and is_overlapping.sum() <= _MAX_OVERLAPS_PER_HANDOFF * handoff_count
    )


def compute_overlap_seconds(runs: RunArray) -> float:
    """Return the seconds of overlap in `runs`. A second with three active runs counts twice."""
    runs = _sort_runs_by_start(runs)
    overlap_ends = np.minimum(
        _compute_running_max_end_times(runs)[:-1], (runs.start + runs.counted)[1:]
    )
    return round(float(np.maximum(overlap_ends - runs.start[1:], 0).sum()), 3)


def _sort_runs_by_start(runs: RunArray) -> RunArray:
    return RunArray(runs.rows.take(np.argsort(runs.start, kind="stable")))


def _compute_running_max_end_times(runs: RunArray) -> FloatArray:
    return np.maximum.accumulate(runs.start + runs.counted)

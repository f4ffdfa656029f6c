"""Estimation of the run rate of jobs that have no schedule."""

import numpy as np

from cronloop.model.job import Job
from cronloop.model.mesh import Mesh
from cronloop.model.order_statistics import compute_median
from cronloop.model.policy import Policy
from cronloop.model.run_array import FloatArray, RunArray
from cronloop.model.schedule import ObservedSchedule
from cronloop.model.timing import get_window_end
from cronloop.model.units import DAY, HOUR, MINUTE

# A run that starts within this long of the previous run's end belongs to the same batch.
_MAX_BATCH_GAP_SECONDS = 10
# Pairs of (batch count, span in seconds). Reaching any pair is enough to estimate a rate.
_MIN_BATCH_COUNTS_AND_SPANS = ((10, 9 * MINUTE), (3, HOUR), (1, DAY / 2))
_MIN_RUNS_PER_WINDOW = 7  # the window of an infrequent job is extended to hold this many
_JITTER_SECONDS = 10 * MINUTE


def estimate_observed_rate(job: Job, mesh: Mesh, policy: Policy) -> float | None:
    """Estimate the run rate of a job that has no schedule.

    The estimate is the run count over a whole window. For a new or infrequent job that is still
    active, it comes from the spacing of the runs. After a pause or a rate change, only the later
    runs count.

    Parameters
    ----------
    job : Job
        The job to measure.
    mesh : Mesh
        The source of the job's records.
    policy : Policy
        Gives the window length and the minimum run count.

    Returns
    -------
    float or None
        Runs per hour. None if the job has a schedule, or its runs are insufficient.
    """
    if not isinstance(job.schedule, ObservedSchedule):
        return None
    runs = mesh.get_scheduled_or_all_records(job).runs
    runs = runs[runs.rows["scheduled"]]
    is_live = job.enabled and (job.edited_at or 0) < mesh.end
    end = mesh.end if is_live else get_window_end(mesh, job, policy)
    window_seconds = policy.window_seconds
    window_run_count = len(runs.select_between(end - window_seconds))
    if end == mesh.start or (
        window_run_count
        and _estimate_rate_from_spacing(_select_runs_since_pause(runs, window_seconds)) is None
    ):
        return None
    if rate := _estimate_rate_since_change(runs, end, window_seconds):
        return rate

    fills_window = window_run_count >= policy.min_runs and runs.start[0] <= end - window_seconds
    latest_runs = runs.select_window_or_last_min_runs(end, policy)
    rate = None if fills_window else _estimate_rate_from_spacing(latest_runs)
    if (
        rate
        and end - latest_runs.start[-1]
        <= policy.silent_after_fires * np.diff(latest_runs.start).max()
    ):
        return rate
    return window_run_count * HOUR / min(window_seconds, end - mesh.start)


def _select_runs_since_pause(runs: RunArray, window_seconds: float) -> RunArray:
    """Return the runs after a gap over `window_seconds` and twice any other gap, or else all."""
    gaps = np.diff(runs.start)
    if len(gaps) < 2:
        return runs
    second_longest_gap, longest_gap = np.sort(gaps)[-2:]
    return (
        runs[int(gaps.argmax()) + 1 :]
        if longest_gap > max(window_seconds, 2 * second_longest_gap)
        else runs
    )


def _estimate_rate_since_change(runs: RunArray, end: float, window_seconds: float) -> float | None:
    """Return the runs per hour since a pause or rate change, if any, for an active job."""
    if len(runs) < 2:
        return None
    window_seconds = max(window_seconds, _MIN_RUNS_PER_WINDOW * compute_median(np.diff(runs.start)))
    segment_start = _find_even_spacing_start_time(runs.start, end, window_seconds)
    segment_runs = runs[runs.start >= segment_start]
    if segment_start <= max(end - window_seconds, runs.start[0]) or len(segment_runs) < 2:
        return None
    day_count = (segment_runs.start[-1] - segment_start + _JITTER_SECONDS) // DAY
    if not day_count:  # under one day is too short to override the window's other runs
        return (
            _estimate_rate_from_spacing(segment_runs)
            if len(segment_runs) == len(runs.select_between(end - window_seconds))
            else None
        )
    # Measure over whole days, since many jobs do not run at night.
    first_time = max(segment_runs.start[-1] - day_count * DAY, segment_start)
    earlier_run_count = np.interp(first_time, segment_runs.start, np.arange(len(segment_runs)))
    return float(
        (len(segment_runs) - 1 - earlier_run_count) * HOUR / (segment_runs.start[-1] - first_time)
    )


def _find_even_spacing_start_time(starts: FloatArray, end: float, window_seconds: float) -> float:
    """Return the time since which `starts` are as evenly spaced as in the previous window.

    The previous window's unevenness includes regular pauses, such as weekends.
    """
    segment_start = max(end - window_seconds, starts[0])
    baseline_lag_range: float = DAY  # without a previous window, this tolerates a weekend
    if starts[0] <= segment_start - window_seconds:
        previous_end = starts[starts <= segment_start][-1]
        baseline_lag_range = np.ptp(
            _compute_starts_and_spacing_lags(
                starts, max(previous_end - window_seconds, starts[0]), previous_end
            )[1]
        )
    while True:
        window_starts, lags = _compute_starts_and_spacing_lags(starts, segment_start, end)
        if np.ptp(lags) <= 2 * baseline_lag_range + window_seconds / 10:
            return segment_start
        segment_start = float(window_starts[np.abs(lags[1:]).argmax()])


def _compute_starts_and_spacing_lags(
    starts: FloatArray, after: float, until: float
) -> tuple[FloatArray, FloatArray]:
    """Return the `starts` in `(after, until]`, and their lags behind even spacing, after a 0."""
    window_starts = starts[(starts > after) & (starts <= until)]
    even_starts = after + (until - after) * (np.arange(len(window_starts)) + 0.5) / max(
        len(window_starts), 1
    )
    return window_starts, np.append(0, window_starts - even_starts)


def _estimate_rate_from_spacing(runs: RunArray) -> float | None:
    """Return the runs per hour up to the last batch's start; None if too few or too close."""
    gaps = np.diff(runs.start)
    idle_gaps = gaps - np.nan_to_num(runs.counted[:-1])
    batch_start_indices = np.flatnonzero(idle_gaps > _MAX_BATCH_GAP_SECONDS) + 1
    batch_count = len(batch_start_indices) + 1
    span_seconds = gaps.sum()
    if not any(
        batch_count >= min_count and span_seconds >= min_span
        for min_count, min_span in _MIN_BATCH_COUNTS_AND_SPANS
    ):
        return None

    last_index = int(batch_start_indices.max(initial=0))
    if runs.start[-1] - runs.start[last_index] > span_seconds / 2:
        # The last batch is really a job that runs continuously.
        last_index = len(runs) - 1
    return float(last_index * HOUR / (runs.start[last_index] - runs.start[0]))

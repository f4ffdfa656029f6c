"""The counted duration of each run: the seconds that the run contributes to a load.

Counted durations are derived from the run records alone, never from a setting.
"""

from collections.abc import Iterable

import numpy as np

from cronloop.model.job import Job
from cronloop.model.run_array import BoolArray, FloatArray, Outcome, RunArray
from cronloop.model.units import HOUR, MINUTE

# One hour is a common timeout, and a scheduler terminates a run slightly late.
MIN_SUSPEND_SECONDS = 1.05 * HOUR
_MIN_SUSPEND_TO_P90_RATIO = 10  # relative to the job's p90 duration
_MAX_SUSPENDED_RUN_FRACTION = 0.02  # of a job's runs
_MATCH_TOLERANCE_SECONDS = 2  # between durations at one timeout, or ends of one turn
_ROUND_TIMEOUT_STEP_SECONDS = 10 * MINUTE
_MAX_NO_OP_SECONDS = 0.05
_MAX_NO_OP_FRACTION = 0.01  # of the longest run in its burst
_MIN_BURST_RECORD_COUNT = 3


def fill_counted_durations(records: RunArray, jobs: Iterable[Job]) -> None:
    """Fill in the `counted` column of `records` in place, and mark the empty records.

    Parameters
    ----------
    records : RunArray
        All records of a mesh, grouped by job in the order of `jobs`. `counted` is set in seconds,
        and is NaN for a record that is excluded from loads.
    jobs : iterable of Job
        The jobs of the mesh.
    """
    all_starts = np.sort(records.start)
    for job_records in records.split_by_job():
        job_records.counted[:] = np.where(job_records.is_run, job_records.seconds, np.nan)
        is_at_timeout = _compute_at_timeout_mask(job_records)
        job_records.counted[
            _compute_machine_suspend_mask(job_records, all_starts) & ~is_at_timeout
        ] = np.nan
        _cap_late_timeouts(job_records, is_at_timeout)

        is_empty = _compute_noop_burst_mask(job_records)
        job_records.counted[is_empty] = np.nan
        job_records.outcome[is_empty & ~job_records.is_failed] = Outcome.EMPTY
    _divide_shared_turn_durations(records, jobs)


def exclude_dispatch_runs(job_records: RunArray, job: Job) -> RunArray:
    """Drop the near-instant ok runs in which an agent job only dispatched its work."""
    if job.category == "exec":
        return job_records
    working_records = job_records[
        (job_records.outcome != Outcome.OK.value) | ~(job_records.seconds <= _MAX_NO_OP_SECONDS)
    ]
    return working_records if len(working_records.runs) >= _MIN_BURST_RECORD_COUNT else job_records


def _divide_shared_turn_durations(records: RunArray, jobs: Iterable[Job]) -> None:
    """Divide each shared agent turn among the runs that end together, so that it counts once."""
    sharing_job_indices = [job_index for job_index, job in enumerate(jobs) if job.shares_turns]
    run_indices = np.flatnonzero(
        np.isin(records.rows["job"], sharing_job_indices) & (records.counted > 0)
    )
    if not len(run_indices):
        return
    run_indices = run_indices[np.argsort((records.start + records.seconds)[run_indices])]
    seconds = records.counted[run_indices]
    is_turn_start = (
        np.diff(records.start[run_indices] + seconds, prepend=-np.inf) > _MATCH_TOLERANCE_SECONDS
    )
    turn_indices = np.cumsum(is_turn_start) - 1
    max_seconds = np.maximum.reduceat(seconds, np.flatnonzero(is_turn_start))
    records.counted[run_indices] = (
        seconds * (max_seconds / np.bincount(turn_indices, seconds))[turn_indices]
    )


def _compute_machine_suspend_mask(job_records: RunArray, all_starts: FloatArray) -> BoolArray:
    """Return a mask of the runs during which the machine was probably suspended.

    Such runs are rare, last over an hour and far longer than the job's other runs, and no job
    starts during them.
    """
    is_long = job_records.counted > MIN_SUSPEND_SECONDS
    if not is_long.any():
        return is_long
    is_long &= job_records.counted > _MIN_SUSPEND_TO_P90_RATIO * np.nanquantile(
        job_records.counted, 0.9, method="lower"
    )

    is_common = is_long.sum() > max(1, _MAX_SUSPENDED_RUN_FRACTION * len(job_records))
    has_three_consecutive = (is_long[:-2] & is_long[1:-1] & is_long[2:]).any()
    if is_common or has_three_consecutive:  # recurring long runs are real work
        return np.zeros(len(job_records), bool)

    # A machine may wake briefly while it suspends or resumes, so only the middle half of a run is
    # checked for other starts.
    first_quarter_counts = np.searchsorted(all_starts, job_records.start + job_records.seconds / 4)
    third_quarter_counts = np.searchsorted(
        all_starts, job_records.start + job_records.seconds * 3 / 4
    )
    return np.asarray(is_long & (third_quarter_counts == first_quarter_counts))


def _compute_at_timeout_mask(job_records: RunArray) -> BoolArray:
    """Return a mask of the timed-out runs whose duration looks like a configured timeout.

    The duration matches that of the previous or next timed-out run, or is just above a round value.
    """
    timed_out = job_records.outcome == Outcome.TIMEOUT
    durations = job_records.seconds[timed_out]
    matches_neighbor = (
        np.abs(np.diff(durations, prepend=np.inf, append=-np.inf)) <= _MATCH_TOLERANCE_SECONDS
    )
    excess_seconds = durations % _ROUND_TIMEOUT_STEP_SECONDS
    is_just_past_round = (excess_seconds > 0) & (excess_seconds <= _MATCH_TOLERANCE_SECONDS)
    timed_out[timed_out] = matches_neighbor[:-1] | matches_neighbor[1:] | is_just_past_round
    return np.asarray(timed_out)


def _cap_late_timeouts(job_records: RunArray, is_at_timeout: BoolArray) -> None:
    """Cap late timeouts at the shortest timeout, if any is late enough to imply a suspend."""
    timed_out = (job_records.outcome == Outcome.TIMEOUT) & np.isfinite(job_records.seconds)
    is_late = timed_out & ~is_at_timeout
    timeout = job_records.seconds[timed_out].min(initial=np.inf)
    if (job_records.seconds[is_late] > max(MIN_SUSPEND_SECONDS, 2 * timeout)).any():
        job_records.counted[is_late] = timeout


def _compute_noop_burst_mask(job_records: RunArray) -> BoolArray:
    """Return a mask of the no-op runs in bursts that are far denser than the job's typical gap."""
    seconds = np.nan_to_num(job_records.seconds)
    gaps = np.diff(job_records.start)
    if seconds.max() <= _MAX_NO_OP_SECONDS or gaps.min(initial=MINUTE) >= MINUTE:
        return np.zeros(len(job_records), bool)
    is_burst_start = np.append(
        True, gaps >= min(_compute_time_weighted_median_gap(gaps) / 3, MINUTE)
    )
    burst_indices = np.cumsum(is_burst_start) - 1
    burst_sizes = np.bincount(burst_indices)[burst_indices]
    max_seconds = np.maximum.reduceat(seconds, np.flatnonzero(is_burst_start))[burst_indices]
    is_no_op = job_records.seconds <= np.maximum(
        _MAX_NO_OP_FRACTION * max_seconds, _MAX_NO_OP_SECONDS
    )
    return np.asarray(job_records.is_run & is_no_op & (burst_sizes >= _MIN_BURST_RECORD_COUNT))


def _compute_time_weighted_median_gap(gaps: FloatArray) -> float:
    """Return the median of `gaps` weighted by their length, which is robust to bursts."""
    sorted_gaps = np.sort(gaps)
    cumulative_seconds = np.cumsum(sorted_gaps)
    return float(sorted_gaps[np.searchsorted(cumulative_seconds, cumulative_seconds[-1] / 2)])

"""Matching of end events to the runs that were open at an earlier `cronloop collect`.

A later export contains the end event of such a run without its start event. No function here
modifies its arguments.
"""

import numpy as np

from cronloop.loaders.builder import UnmatchedEndArray
from cronloop.loaders.deduplication import RecordArray, find_indices_in_known_records
from cronloop.model import MINUTE, BoolArray, FloatArray, Outcome

_END_TOLERANCE_SECONDS = 0.002  # allows for rounding to milliseconds


def build_stored_end_event_mask(ends: UnmatchedEndArray, stored_records: RecordArray) -> BoolArray:
    """Return a mask of the `ends` that already belong to one of `stored_records`."""
    is_stored = np.zeros(len(ends), bool)
    for index, (end_time, record) in enumerate(ends):
        job_runs = select_job_runs(stored_records, record["job"])
        stored_end_times = job_runs["start"] + job_runs["seconds"]
        is_stored[index] = np.any(abs(stored_end_times - end_time) < _END_TOLERANCE_SECONDS)
    return is_stored


def clear_mispaired_ends(
    source_records: RecordArray, stored_ends: UnmatchedEndArray, stored_records: RecordArray
) -> RecordArray:
    """Return `source_records` without the results of the stored runs that precede `stored_ends`.

    Pairing by order gives such a run the end event of another. Its duration and outcome are
    cleared, so that the merge fills them in from `stored_records`.
    """
    records = source_records.copy()
    for end_time, record in stored_ends:
        job_runs = select_job_runs(stored_records, record["job"])
        indices = find_indices_in_known_records(records, job_runs[job_runs["start"] < end_time])
        records[["seconds", "outcome"]][indices[indices >= 0]] = np.nan, Outcome.OK
    return records


def close_open_runs(
    open_runs: RecordArray,
    ends: UnmatchedEndArray,
    stored_records: RecordArray,
    source_records: RecordArray,
) -> tuple[RecordArray, RecordArray, UnmatchedEndArray]:
    """Match `ends` to `open_runs`, which must be sorted by start within each job.

    Return the closed runs in the order of their ends, the runs that stay open, and the other ends.
    """
    ends = np.sort(ends, order="end")  # a copy
    end_times = ends["end"]
    records = ends["record"]
    is_open = np.ones(len(open_runs), bool)
    for job_code in np.unique(open_runs["job"]):
        run_indices = np.flatnonzero(open_runs["job"] == job_code)
        starts = open_runs["start"][run_indices]
        end_indices = np.flatnonzero((records["job"] == job_code) & (end_times >= starts[0]))
        if not len(end_indices):
            continue
        earlier_starts = np.append(select_job_runs(stored_records, job_code)["start"], starts)
        later_starts = select_job_runs(source_records, job_code)["start"]
        if _can_run_fit_between_exports(
            earlier_starts, later_starts.min(initial=end_times[end_indices[0]])
        ):
            continue
        # If there are fewer ends than open runs, they belong to the newest runs.
        for run_index, end_index in zip(
            run_indices[-len(end_indices) :], end_indices, strict=False
        ):
            start = open_runs["start"][run_index]
            if end_times[end_index] >= start:
                records["start"][end_index] = start
                is_open[run_index] = False
    records["seconds"] = (end_times - records["start"]).round(3)
    is_matched = np.isfinite(records["start"])
    return records[is_matched], open_runs[is_open], ends[~is_matched]


def reassign_ends_fifo(records: RecordArray, closed_runs: RecordArray) -> RecordArray:
    """Return `records` with the ends that overlap `closed_runs` in first-in, first-out order.

    While a run was open, its end event may have been matched to a later start.
    """
    records = records.copy()
    for job_code in np.unique(closed_runs["job"]):
        job_runs = select_job_runs(closed_runs, job_code)
        last_end = job_runs["start"][-1] + job_runs["seconds"][-1]
        is_overlapping = (records["start"] >= job_runs["start"][0]) & (records["start"] < last_end)
        indices = np.flatnonzero(is_overlapping & (records["job"] == job_code))

        starts = records["start"][indices]
        end_times = starts + records["seconds"][indices]
        records[indices] = records[indices[end_times.argsort()]]
        records["start"][indices] = starts
        records["seconds"][indices] = (np.sort(end_times) - starts).round(3)
    return records


def select_job_runs(records: RecordArray, job_code: int) -> RecordArray:
    return records.compress(records["job"] == job_code)


def _can_run_fit_between_exports(earlier_starts: FloatArray, next_event_time: float) -> bool:
    """Return whether another run, which the end event may belong to, fits between two exports."""
    gaps = np.diff(np.sort(earlier_starts))
    return len(gaps) > 0 and bool(next_event_time - earlier_starts.max() > gaps.max() + MINUTE)

"""Merging of separate start rows and end rows into one row per run."""

from bisect import bisect_left
from collections.abc import Iterator

import numpy as np
import pandas as pd

from cronloop.loaders.tabular.cells import Column
from cronloop.model import MISSING_CODE, IntArray

_START_TOLERANCE_SECONDS = 5
type StartRowByEndRow = dict[int, int]


def merge_start_rows_into_end_rows(
    rows: pd.DataFrame, id_columns: list[Column], has_durations: bool
) -> tuple[pd.DataFrame, bool]:
    """Give each end row the start time and duration of its run, and drop the start row.

    An unmatched end row gets its timestamp in the column "unmatched_end_time". Return the rows, and
    whether they could be paired only by order.
    """
    rows = rows.assign(unmatched_end_time=np.nan)
    events = _select_event_rows(rows, has_durations)
    if events.empty:
        return rows, not has_durations
    events["run"], pairs = _pair_by_best_id_column(events, id_columns)
    is_paired_by_order = not has_durations and not pairs
    for _, job_events in events.drop([*pairs, *pairs.values()]).groupby("job"):
        pairs |= _pair_job_events_by_time(job_events)

    ends = events[events["is_end"]]
    start_times = pd.Series(events["start"][list(pairs.values())].to_numpy(), list(pairs), float)
    elapsed_seconds = (ends["start"] - start_times).reindex(ends.index)
    # Otherwise the end row only repeats the start time.
    is_duration = (elapsed_seconds > 0) | (not has_durations)
    rows.loc[ends.index, "seconds"] = ends["seconds"].fillna(elapsed_seconds[is_duration])
    rows.loc[start_times.index, "start"] = start_times

    median_elapsed_seconds = elapsed_seconds.groupby(ends["job"]).transform("median")
    has_end_timestamp = ends["logs_starts"] & ((median_elapsed_seconds > 0) | (not has_durations))
    unmatched_ends = ends[has_end_timestamp & elapsed_seconds.isna() & ~ends["has_end"]]
    rows.loc[unmatched_ends.index, "start"] = unmatched_ends["start"] - unmatched_ends["seconds"]
    rows.loc[unmatched_ends.index, "unmatched_end_time"] = unmatched_ends["start"].where(
        unmatched_ends["seconds"].isna()
    )
    return rows.drop(list(pairs.values())), is_paired_by_order


def _select_event_rows(rows: pd.DataFrame, has_durations: bool) -> pd.DataFrame:
    """Return the rows that may be the start or end event of a run, in time order."""
    is_event = rows["readable"] & (rows["status"] != "waiting")
    events = rows.loc[is_event, ["job", "start", "seconds", "has_end"]]
    events["is_end"] = rows["status"] != "running"
    job_groups = events.assign(start=events["start"].mask(events["is_end"])).groupby("job")
    events["logs_starts"] = (job_groups["is_end"].transform("mean") <= 2 / 3) | (not has_durations)
    can_end_run = events["start"] >= job_groups["start"].transform("min") - _START_TOLERANCE_SECONDS
    return events[events["logs_starts"] | can_end_run].sort_values("start", kind="stable")


def _pair_by_best_id_column(
    events: pd.DataFrame, id_columns: list[Column]
) -> tuple[IntArray, StartRowByEndRow]:
    """Return the run id code of each event, and the pairs that those ids produce.

    A column is a run id if it pairs most of the rows that have a value in it. A row number does
    not.
    """
    best_codes = np.full(len(events), MISSING_CODE)
    best_pairs: StartRowByEndRow = {}
    for column in id_columns:
        cells = column[events.index]
        run_codes, _ = pd.factorize(cells.mask(cells == ""))
        pairs = _pair_by_run_id(events.assign(run=run_codes))
        max_pair_count = np.bincount(events["is_end"][run_codes != MISSING_CODE], minlength=2).min()
        if len(pairs) > len(best_pairs) and len(pairs) >= max_pair_count / 2:
            best_codes = run_codes
            best_pairs = pairs
    return best_codes, best_pairs


def _pair_job_events_by_time(events: pd.DataFrame) -> StartRowByEndRow:
    """Pair one job's `events` by the start time that each end row implies, or else by order.

    Events with different run ids are never paired.
    """
    pairs = dict(_pair_by_implied_start(events[~events["is_end"]], events[events["is_end"]]))
    if events["logs_starts"].any():
        unpaired_events = events.drop([*pairs, *pairs.values()])
        is_timed_end = unpaired_events["is_end"] & unpaired_events["seconds"].notna()
        pairs |= _pair_rows_fifo(unpaired_events[~unpaired_events["has_end"] & ~is_timed_end])
    run_codes = events["run"].to_dict()
    return {
        end: start
        for end, start in pairs.items()
        if len({run_codes[end], run_codes[start]} - {MISSING_CODE}) <= 1
    }


def _pair_by_run_id(events: pd.DataFrame) -> StartRowByEndRow:
    events = events[events["run"] != MISSING_CODE].sort_values(["job", "run", "start", "is_end"])
    is_same_run = (np.diff(events["job"].cat.codes) == 0) & (np.diff(events["run"]) == 0)
    start_indices = np.flatnonzero(is_same_run & (np.diff(events["is_end"].astype(int)) == 1))
    return dict(zip(events.index[start_indices + 1], events.index[start_indices], strict=True))


def _pair_by_implied_start(starts: pd.DataFrame, ends: pd.DataFrame) -> Iterator[tuple[int, int]]:
    """Yield (end row, start row) pairs for the end rows that have a duration.

    The timestamp of such a row may be either the start or the end of its run.
    """
    start_times = starts["start"].tolist()
    line_numbers = starts.index.tolist()
    matched_indices = set()
    timed_ends = ends.dropna(subset="seconds")
    for line_number, time, seconds in timed_ends[["start", "seconds"]].itertuples():
        candidates = []
        for start in (time, time - seconds):
            low_index = bisect_left(start_times, start - _START_TOLERANCE_SECONDS)
            high_index = bisect_left(start_times, start + _START_TOLERANCE_SECONDS)
            candidates += [
                (abs(start_times[index] - start), index)
                for index in range(low_index, high_index)
                if index not in matched_indices
            ]
        if candidates:
            _, nearest_index = min(candidates)
            matched_indices.add(nearest_index)
            yield line_number, line_numbers[nearest_index]


def _pair_rows_fifo(events: pd.DataFrame) -> StartRowByEndRow:
    """Pair `events` first in, first out. A start that is never closed counts as a lost run."""
    is_end = events["is_end"].to_numpy()
    order = np.lexsort((is_end, events["start"]))
    open_positions: list[int] = []
    start_positions = []
    end_positions = []
    for position, event_index in enumerate(order.tolist()):
        if not is_end[event_index]:
            open_positions.append(position)
        elif open_positions:
            start_positions.append(open_positions.pop())
            end_positions.append(position)
    line_numbers = events.index[order]
    return dict(
        zip(line_numbers[end_positions], line_numbers[sorted(start_positions)], strict=True)
    )

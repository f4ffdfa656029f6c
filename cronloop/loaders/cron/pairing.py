"""Pairing of cron's start, end and failure events into runs."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from cronloop.loaders.cron.syslog import END_EVENT, FAILURE_EVENT, START_EVENT, StructuredArray
from cronloop.loaders.parse_stats import ParseStats, SkipReason
from cronloop.model import (
    MINUTE,
    MISSING_CODE,
    FloatArray,
    IntArray,
    compute_median,
    format_utc_time,
)

# `start` is NaN if log rotation removed it, and `end` is NaN if the run has not ended.
CRON_RUN_DTYPE = np.dtype([(name, "f8") for name in ("start", "end", "status")])
type ExitStatuses = dict[tuple[float, float], float]  # keyed by an event's (time, pid)
_TIMESTAMP_TOLERANCE_SECONDS = 2  # between two logs' copies of one line


def group_runs_by_command(events: StructuredArray, stats: ParseStats) -> dict[int, StructuredArray]:
    """Return the runs by command code. Events that do not become runs are counted in `stats`."""
    events = _deduplicate_events(events, stats)
    is_failure = events["kind"] == FAILURE_EVENT
    if not (events["kind"] == START_EVENT).any():  # at `-L 2`, only the end of a run is logged
        events["kind"][~is_failure] = START_EVENT
    exit_statuses = _match_exit_statuses(events, stats)

    runs = defaultdict(list)
    for group_events in _group_by_command_and_host(events.compress(~is_failure)):
        runs[int(group_events["command"][0])].append(
            _pair_command_events(group_events, exit_statuses, stats)
        )
    return {
        command_code: np.sort(np.concatenate(parts), order="start")
        for command_code, parts in runs.items()
    }


def _deduplicate_events(events: StructuredArray, stats: ParseStats) -> StructuredArray:
    """Return the distinct `events` in time order.

    Of an event that is in two logs, the later timestamp is kept, because it is the more precise.
    """
    key_columns = [events[name] for name in ("pid", "kind", "command", "host")]
    order = np.lexsort([events["time"], *key_columns])
    is_duplicate = np.diff(events["time"][order]) < _TIMESTAMP_TOLERANCE_SECONDS
    for key_column in key_columns:
        is_duplicate &= np.diff(key_column[order]) == 0
    if is_duplicate.any():
        duplicate_times = events["time"][order[:-1][is_duplicate]]
        stats.record_skipped_rows(
            SkipReason.DUPLICATE,
            len(duplicate_times),
            f"the first is from {format_utc_time(duplicate_times.min())}",
        )
        order = order[~np.append(is_duplicate, False)]
    times: FloatArray = events["time"][order]
    indices: IntArray = order[times.argsort(kind="stable")]
    return events.take(indices)


def _group_by_command_and_host(events: StructuredArray) -> Iterator[StructuredArray]:
    """Group `events` by command, and by hostname only if a wrong clock interleaved the hosts."""
    host_codes, host_indices = np.unique(events["host"], return_inverse=True)
    are_interleaved = np.count_nonzero(np.diff(host_indices)) >= len(host_codes)
    group_keys = events["command"] * len(host_codes) + host_indices * are_interleaved
    order = np.argsort(group_keys, kind="stable")
    boundaries = np.flatnonzero(np.diff(group_keys[order])) + 1
    return (events.take(indices) for indices in np.split(order, boundaries) if len(indices))


def _match_exit_statuses(events: StructuredArray, stats: ParseStats) -> ExitStatuses:
    """Assign each failure to the latest event of its process, because process ids are reused."""
    is_failure = events["kind"] == FAILURE_EVENT
    failures = events.compress(is_failure)
    may_have_failed = ~is_failure & np.isin(events["pid"], failures["pid"])
    times_by_pid = defaultdict(list)
    for event in events.compress(may_have_failed):
        times_by_pid[event["pid"]].append(event["time"])

    exit_statuses = {}
    unmatched_times = []
    for time, _, pid, exit_status, _ in failures.tolist():
        earlier_times = [
            event_time
            for event_time in times_by_pid[pid]
            if event_time <= time + _TIMESTAMP_TOLERANCE_SECONDS
        ]
        if earlier_times:
            exit_statuses[earlier_times[-1], pid] = exit_status
        else:
            unmatched_times.append(time)
    stats.used_count += len(failures) - len(unmatched_times)
    if unmatched_times:
        stats.record_skipped_rows(
            SkipReason.UNMATCHED_END,
            len(unmatched_times),
            f"a failure at {format_utc_time(unmatched_times[0])}",
        )
    return exit_statuses


def _pair_command_events(
    events: StructuredArray, exit_statuses: ExitStatuses, stats: ParseStats
) -> StructuredArray:
    """Return the runs of one command: one per start event, then the unmatched end events."""
    starts = events.compress(events["kind"] == START_EVENT)
    ends = events.compress(events["kind"] == END_EVENT)
    end_indices = _match_end_events(starts, ends)
    has_ended = end_indices != MISSING_CODE
    matched_indices = end_indices[has_ended]
    stats.used_count += len(matched_indices)

    def build_partial_runs(run_events: StructuredArray, time_field: str) -> StructuredArray:
        runs = np.full(len(run_events), np.nan, CRON_RUN_DTYPE)
        runs[time_field] = run_events["time"]
        runs["status"] = [
            exit_statuses.get(key, 0.0) for key in run_events[["time", "pid"]].tolist()
        ]
        return runs

    runs = build_partial_runs(starts, "start")
    end_runs = build_partial_runs(ends, "end")
    runs["end"][has_ended] = end_runs["end"][matched_indices]
    # Only one of the two events has the exit status.
    runs["status"][has_ended] += end_runs["status"][matched_indices]
    return np.concatenate([runs, np.delete(end_runs, matched_indices)])


def _match_end_events(starts: StructuredArray, ends: StructuredArray) -> IntArray:
    """Return the index in `ends` for each start event, or `MISSING_CODE`."""
    if not (len(starts) and len(ends)):
        return np.full(len(starts), MISSING_CODE)
    # The offset of the end pids from the start pids shows which process logs the ends.
    start_pids = np.concatenate([[-np.inf], np.sort(starts["pid"]), [np.inf]])
    next_indices = np.searchsorted(start_pids, ends["pid"])
    gap_to_next_pid = compute_median(start_pids[next_indices] - ends["pid"])
    gap_to_previous_pid = compute_median(ends["pid"] - start_pids[next_indices - 1])
    if gap_to_next_pid == 0:
        return _match_ends_by_pid(starts, ends)
    return (
        _match_ends_by_parent_pid(starts, ends)
        if gap_to_next_pid <= gap_to_previous_pid
        else _match_ends_fifo(starts, ends)
    )


def _match_ends_by_pid(starts: StructuredArray, ends: StructuredArray) -> IntArray:
    """Match events by process id. At `-L 15`, both lines name the process of the run."""
    times = np.append(starts["time"], ends["time"])
    pids = np.append(starts["pid"], ends["pid"])
    order = np.lexsort((times, pids))
    # A start is paired with the next event of its process, if that is an end.
    is_pair = (np.diff(pids[order]) == 0) & (order[:-1] < len(starts)) & (order[1:] >= len(starts))
    end_indices = np.full(len(starts), MISSING_CODE)
    end_indices[order[:-1][is_pair]] = order[1:][is_pair] - len(starts)
    return end_indices


def _match_ends_fifo(starts: StructuredArray, ends: StructuredArray) -> IntArray:
    """Match events first in, first out, for logs whose process ids are uninformative."""
    end_indices = np.full(len(starts), MISSING_CODE)
    start_index = 0
    for end_index, time in enumerate(ends["time"].tolist()):
        if start_index < len(starts) and starts["time"][start_index] <= time:
            end_indices[start_index] = end_index
            start_index += 1
    return end_indices


def _match_ends_by_parent_pid(starts: StructuredArray, ends: StructuredArray) -> IntArray:
    """Match end events that are logged by the parent process, forked just before the run.

    In process creation order, parents and runs pair like nested parentheses.
    """
    end_indices = np.full(len(starts), MISSING_CODE)
    times = np.append(starts["time"], ends["time"]).tolist()
    parent_stack: list[int] = []
    for event_index in _argsort_events_by_process_creation(starts, ends).tolist():
        if event_index >= len(starts):
            parent_stack.append(event_index)
            continue
        if parent_stack and times[parent_stack[-1]] >= times[event_index]:
            end_indices[event_index] = parent_stack.pop() - len(starts)
        if (
            event_index + 1 == len(starts)
            or times[event_index + 1] > times[event_index] + _TIMESTAMP_TOLERANCE_SECONDS
        ):
            # No other run started at this time, so the remaining parents have no logged run.
            parent_stack.clear()
    return end_indices


def _argsort_events_by_process_creation(starts: StructuredArray, ends: StructuredArray) -> IntArray:
    """Return the indices that sort `starts` followed by `ends` by process creation.

    Process ids increase until they wrap around.
    """
    start_minutes = (starts["time"] + 1) // MINUTE
    order = np.lexsort((starts["pid"], start_minutes))
    pids = starts["pid"][order]
    wrap_counts = np.cumsum(np.diff(pids, prepend=0) < 0)

    # An end has the wrap count of the latest start, unless its pid precedes the wraparound.
    end_minutes = (ends["time"] + 1) // MINUTE
    latest_start_indices = np.maximum(
        np.searchsorted(start_minutes[order], end_minutes, "right") - 1, 0
    )
    is_before_wrap = ends["pid"] - pids[latest_start_indices] > pids.max() / 2
    all_wrap_counts = np.append(
        wrap_counts[np.argsort(order)], wrap_counts[latest_start_indices] - is_before_wrap
    )
    return np.lexsort((np.append(starts["pid"], ends["pid"]), all_wrap_counts))

"""Execution histories of jobs, and outages of the scheduler.

A history has one status for each scheduled run. A job's health score is the recency-weighted
fraction of those runs that ended ok.

Only a stated schedule can be missed, so a job whose rate is only observed has no missed runs of
its own. It can still show an outage.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from cronloop.control.timetable import has_fixed_minutes
from cronloop.drift.samples import WEEK
from cronloop.model import (
    DAY,
    HOUR,
    MINUTE,
    BoolArray,
    CronSchedule,
    FloatArray,
    IntArray,
    Job,
    Load,
    Mesh,
    ObservedSchedule,
    Outcome,
    Policy,
    RecurringSchedule,
    RunArray,
    compute_active_hours_mask,
    compute_due_times,
    exclude_dispatch_runs,
    get_window_end,
)

_MIN_OUTAGE_SECONDS = HOUR + 10 * MINUTE  # longer than the longest backoff
# A run's weight halves every _HALF_LIFE_RUN_COUNT newer runs, or every _HALF_LIFE_SECONDS if that
# is slower. Both values and the loss fraction were calibrated on real installations, by which jobs
# went on to fail.
_HALF_LIFE_RUN_COUNT = 3
_HALF_LIFE_SECONDS = 6 * HOUR
_MIN_UNHEALTHY_LOSS_FRACTION = 0.25  # of the total weight
_PRIOR_OK_RUN_COUNT = 0.5  # a pseudo-count of runs that are assumed ok
_MAX_DAY_LENGTH_SECONDS = DAY + HOUR
_MIN_RUN_WEIGHT = 0.01  # the recovery test ignores runs at or below this weight
_LOOKBACK_PERIOD_BOUNDS = (30, 20_000)  # minimum and maximum periods searched for missed runs
MIN_MISSED_FRACTION = 0.05  # of the due runs, for a finding
_MAX_RETRY_BACKOFF_SECONDS = 2 * HOUR  # the longest that a scheduler waits after a failure
_START_TOLERANCE_SECONDS = 2 * MINUTE


@dataclass(frozen=True)
class Outage:
    """A period in which the scheduler ran nothing."""

    start: float
    end: float
    missed_run_count: int  # a lower bound


def find_outages(mesh: Mesh, policy: Policy) -> list[Outage]:
    """Return the gaps of over an hour in which nothing ran, although several runs were due."""
    records = mesh.records.select_between(mesh.end - policy.lookback_seconds)
    sort_order = np.argsort(records.start, kind="stable")  # fast, since each job is sorted
    start_times = records.start[sort_order]
    busy_until = np.maximum.accumulate(start_times + np.nan_to_num(records.counted)[sort_order])
    gap_indices = np.flatnonzero(start_times[1:] - busy_until[:-1] > _MIN_OUTAGE_SECONDS)
    if not (len(gap_indices) and mesh.scheduler.logs_starts):
        return []
    gap_starts = busy_until[gap_indices]
    gap_ends = start_times[gap_indices + 1]

    missed_counts = np.zeros(len(gap_indices))
    for job in mesh.current_jobs:
        if job.enabled and isinstance(job.schedule, RecurringSchedule | ObservedSchedule):
            missed_counts += _count_missed_runs_in_gaps(
                mesh.get_scheduled_or_all_records(job).start, job.schedule, gap_starts, gap_ends
            )
    outage_indices = np.flatnonzero(missed_counts >= policy.silent_after_fires)
    return [
        Outage(float(gap_starts[index]), float(gap_ends[index]), int(missed_counts[index]))
        for index in outage_indices
    ]


def _count_missed_runs_in_gaps(
    start_times: FloatArray,
    schedule: RecurringSchedule | ObservedSchedule,
    gap_starts: FloatArray,
    gap_ends: FloatArray,
) -> FloatArray:
    """Return a lower bound on the scheduled runs that a job missed in each gap.

    Runs count only if the job followed its current `schedule` before the gap, and ran after it. A
    job without a stated one was due after its longest earlier interval, once it has run for a week.
    """
    if len(start_times) < 2:
        return np.zeros(len(gap_starts))
    intervals = np.diff(start_times)
    indices = np.clip(np.searchsorted(start_times, gap_starts, "right") - 1, 0, len(intervals) - 1)
    if isinstance(schedule, RecurringSchedule):
        longest_gaps = np.full(len(indices), schedule.longest_gap)
        is_on_schedule = np.round(intervals / schedule.longest_gap) <= 1
        on_schedule_time = start_times[1:][is_on_schedule].min(initial=np.inf)
    else:
        longest_gaps = np.maximum.accumulate(np.append(MINUTE, intervals))[indices]
        on_schedule_time = start_times[0] + WEEK
    spans_gap = (on_schedule_time <= gap_starts) & (start_times[-1] >= gap_ends)
    # Round, so that a late start does not count as a missed run.
    missed_counts = np.round(intervals[indices] / longest_gaps) - 1
    max_due_counts = (gap_ends - gap_starts - 1) // longest_gaps
    return np.asarray(spans_gap * np.clip(missed_counts, 0, max_due_counts))


class ExecutionStatus(IntEnum):
    """The result of one scheduled run."""

    OK = 0
    FAILED = 1  # includes interrupted runs
    UNDELIVERED = 2
    UNENDED = 3
    MISSED = 4  # includes runs that the scheduler skipped


@dataclass(frozen=True, eq=False)
class ExecutionHistory:
    """The time and status of each of a job's scheduled runs, oldest first.

    Runs that were cancelled, deliberately skipped or due during an outage are omitted.
    """

    times: FloatArray
    statuses: IntArray

    @cached_property
    def weights(self) -> FloatArray:
        """The exponentially decaying weight of each run. The newest run has weight 1."""
        newer_run_counts = np.arange(len(self.times))[::-1]
        age_seconds = self.times.max(initial=0) - self.times
        return np.asarray(
            0.5
            ** np.minimum(newer_run_counts / _HALF_LIFE_RUN_COUNT, age_seconds / _HALF_LIFE_SECONDS)
        )

    @property
    def health_score(self) -> float | None:
        """The weighted fraction of runs that were ok, or None if the history is empty."""
        if not len(self.times):
            return None
        lost_weight = self.weights @ (self.statuses != ExecutionStatus.OK)
        return float(1 - lost_weight / (self.weights.sum() + _PRIOR_OK_RUN_COUNT))

    @property
    def consecutive_loss_count(self) -> int:
        """The number of consecutive runs at the end of the history that were not ok."""
        return count_trailing_true(self.statuses != ExecutionStatus.OK)

    @property
    def often_misses_runs(self) -> bool:
        """Whether the job keeps missing a significant fraction of its runs."""
        is_missed = self.statuses == ExecutionStatus.MISSED
        is_frequent = int(is_missed.sum()) >= max(2, MIN_MISSED_FRACTION * len(is_missed))
        return is_frequent and not _has_recovered(is_missed)

    def without_period(self, start: float, end: float) -> ExecutionHistory:
        """Return a copy without the runs from `start` to `end` inclusive."""
        is_outside = (self.times < start) | (self.times > end)
        return ExecutionHistory(self.times[is_outside], self.statuses[is_outside])

    def classify_loss(self, now: float, policy: Policy) -> ExecutionStatus | None:
        """Return the status with which the job loses its runs, or None if it is healthy.

        A job is unhealthy if its weighted loss reaches `_MIN_UNHEALTHY_LOSS_FRACTION` and it has
        not clearly recovered. It is also unhealthy if it is down: its last
        `policy.silent_after_fires` runs were all lost, or its last run was lost more than a day
        before `now`, which covers infrequent jobs.
        """
        consecutive_losses = self.consecutive_loss_count
        if consecutive_losses >= policy.silent_after_fires or (
            consecutive_losses and now - self.times[-1] > _MAX_DAY_LENGTH_SECONDS
        ):
            return ExecutionStatus(self.statuses[-1])
        is_lost = self.statuses[self.weights > _MIN_RUN_WEIGHT] != ExecutionStatus.OK
        if (self.health_score or 1) > 1 - _MIN_UNHEALTHY_LOSS_FRACTION or _has_recovered(is_lost):
            return None
        return ExecutionStatus(int(np.bincount(self.statuses, self.weights)[1:].argmax()) + 1)


def count_trailing_true(mask: BoolArray) -> int:
    """Return the number of consecutive true values at the end of `mask`."""
    return int(np.argmin(np.append(mask[::-1], False)))


def _has_recovered(is_lost: BoolArray) -> bool:
    """Return whether the current streak of ok runs is longer than any streak between losses."""
    ok_streaks = np.diff(np.flatnonzero(is_lost), append=len(is_lost)) - 1
    return bool(ok_streaks[-1] > ok_streaks[:-1].max(initial=_HALF_LIFE_RUN_COUNT - 1))


def build_execution_history(
    load: Load, mesh: Mesh, outages: list[Outage], policy: Policy
) -> ExecutionHistory:
    """Merge the job's logged runs with its missed, unfinished and unlogged failed runs."""
    job = load.job
    runs = get_attempted_runs(job, mesh, policy)
    run_statuses = np.select(
        [runs.is_undelivered, runs.outcome != Outcome.OK],
        [ExecutionStatus.UNDELIVERED, ExecutionStatus.FAILED],
        ExecutionStatus.OK,
    )
    missed_times = _find_missed_runs(load, mesh, policy)
    for outage in outages:
        missed_times = missed_times[(missed_times < outage.start) | (missed_times > outage.end)]
    times_by_status = {
        ExecutionStatus.MISSED: missed_times,
        ExecutionStatus.UNENDED: _find_stuck_runs(job, runs, mesh),
        ExecutionStatus.FAILED: _find_unlogged_failures(job, mesh),
    }
    times = np.concatenate([runs.start, *times_by_status.values()])
    statuses = np.concatenate(
        [
            run_statuses,
            *(
                np.full(len(status_times), status)
                for status, status_times in times_by_status.items()
            ),
        ]
    )
    sort_order = times.argsort(kind="stable")
    return ExecutionHistory(times[sort_order], statuses[sort_order])


def get_attempted_runs(job: Job, mesh: Mesh, policy: Policy) -> RunArray:
    """Return the runs in the lookback window that succeeded, failed or were interrupted."""
    records = exclude_dispatch_runs(mesh.get_scheduled_or_all_records(job), job)
    records = records.select_between(get_window_end(mesh, job, policy) - policy.lookback_seconds)
    return records[
        (records.outcome < Outcome.CANCELLED.value) | (records.outcome == Outcome.INTERRUPTED.value)
    ]


def _find_unlogged_failures(job: Job, mesh: Mesh) -> FloatArray:
    """Return the times of failures that are in the scheduler's job state but not in the log."""
    last_run = mesh.get_scheduled_or_all_records(job).runs[-1:]
    logged_until = (last_run.start + np.nan_to_num(last_run.seconds)).max(initial=0)
    is_newer = (job.last_run.start or 0) > logged_until + MINUTE or not last_run
    return np.full(
        min(job.last_run.consecutive_failures, 1000) * is_newer, job.last_run.start or mesh.end
    )


def _find_stuck_runs(job: Job, runs: RunArray, mesh: Mesh) -> FloatArray:
    """Return the start times of open runs that far exceed the timeout and recent run times.

    An open run that is older than the last logged run is ignored: it was just never closed.
    """
    start_times = np.array(
        [start for start in job.open_run_starts if start > runs.start.max(initial=0)]
    )
    timeout = job.timeout if job.timeout and job.timeout < DAY else 0
    max_recent_seconds = runs.timed_runs.counted[-10:].max(initial=0) or DAY / 3
    return np.asarray(
        start_times[
            (mesh.last_activity_time or 0) - start_times
            > max(HOUR, 2 * timeout, 3 * max_recent_seconds)
        ]
    )


def _find_missed_runs(load: Load, mesh: Mesh, policy: Policy) -> FloatArray:
    """Return the due times that have no matching run. Only an active schedule can be missed."""
    job = load.job
    schedule = (job.original or job).schedule  # still due even if it no longer adds load
    if not (
        job.enabled
        and job.is_logged
        and isinstance(schedule, RecurringSchedule)
        and len(mesh.records)
    ):
        return np.empty(0)
    records = mesh.get_scheduled_or_all_records(job)
    unlogged_start_times = [
        *job.open_run_starts,
        *filter(None, [not records.is_skipped[-1:].any() and job.last_run.start]),
    ]
    start_times = np.sort(np.append(records.start[~records.is_skipped], unlogged_start_times))

    min_periods, max_periods = _LOOKBACK_PERIOD_BOUNDS
    period = schedule.period
    lookback_seconds = np.clip(policy.window_seconds, min_periods * period, max_periods * period)
    first_seen_time = min(
        [*records.start[:1], *unlogged_start_times],
        default=job.created_at or job.next_run_at or mesh.end,
    )
    window_start = max(
        mesh.end - lookback_seconds, job.edited_at or 0, first_seen_time - 1, mesh.start
    )
    # The latest scheduled runs may still be queued.
    grace_period_seconds = (
        _START_TOLERANCE_SECONDS if mesh.scheduler.is_punctual else np.clip(period / 2, HOUR, DAY)
    )
    window_end = start_times.max(initial=mesh.end - grace_period_seconds)
    if window_start >= window_end:
        return np.empty(0)

    if isinstance(schedule, CronSchedule):
        due_times = _find_missed_cron_slots(job, schedule, start_times, window_start, mesh)
    else:
        interval_seconds = HOUR / schedule.compute_fires_per_hour(load.run_time or 0)
        due_times = _find_missed_interval_slots(
            interval_seconds, start_times, window_start, mesh.end
        )
    # Start times are imprecise, so only a long gap is detectable.
    if not (job.has_fixed_times and mesh.scheduler.logs_starts):
        due_times = due_times[
            due_times > start_times.max(initial=window_start) + 2 * schedule.longest_gap
        ]
    due_times = due_times[(due_times > window_start) & (due_times < window_end)]
    # A run before an intentional skip would have been skipped too.
    next_outcomes = np.append(records.outcome, Outcome.OK)[records.start.searchsorted(due_times)]
    due_times = due_times[
        compute_active_hours_mask(mesh, job, due_times) & (next_outcomes != Outcome.IDLE)
    ]
    return np.asarray(
        due_times
        if mesh.scheduler.is_punctual
        else due_times[~_compute_blocked_due_time_mask(due_times, records.runs)]
    )


def _compute_due_times(
    job: Job, schedule: CronSchedule, start_time: float, mesh: Mesh
) -> FloatArray:
    """Return the due times of `schedule`, from before `start_time` to past the end of the logs."""
    margin_seconds = schedule.longest_gap + 1
    return compute_due_times(
        mesh, job, schedule.expr, start_time - margin_seconds, mesh.end + margin_seconds
    )


def _find_missed_cron_slots(
    job: Job, schedule: CronSchedule, start_times: FloatArray, window_start: float, mesh: Mesh
) -> FloatArray:
    """Return the unmatched due times, after matching each start time to the nearest one."""
    due_times = _compute_due_times(
        job, schedule, window_start, mesh
    ) + mesh.scheduler.get_start_delay(job, schedule.expr)
    midpoints = (due_times[1:] + due_times[:-1]) / 2
    return due_times[~np.isin(np.arange(len(due_times)), np.searchsorted(midpoints, start_times))]


def _find_missed_interval_slots(
    interval_seconds: float, start_times: FloatArray, window_start: float, now: float
) -> FloatArray:
    """Return a due time for each run that was due, at `interval_seconds`, and did not start."""
    edges = np.concatenate([[window_start], start_times[start_times > window_start], [now]])
    edges[0] = (
        max(
            start_times[start_times <= window_start].max(initial=0), window_start - interval_seconds
        )
        if len(start_times)
        else window_start
    )
    interval_counts = np.diff(edges) / interval_seconds
    whole_counts = interval_counts.round()
    # Delays that are too short to skip a run add up between logged starts, unless they are made up.
    delays = np.where(whole_counts > 0, interval_counts - whole_counts, 0)
    delays[[0, -1]] = 0
    accumulated_counts = np.maximum.accumulate(delays.cumsum()).round()
    missed_counts = (
        np.maximum(whole_counts - 1, 0) + np.diff(accumulated_counts, prepend=0)
    ).astype(int)
    slot_numbers = (
        np.arange(missed_counts.sum())
        - np.repeat(missed_counts.cumsum() - missed_counts, missed_counts)
        + 1
    )
    return np.asarray(np.repeat(edges[:-1], missed_counts) + slot_numbers * interval_seconds)


def _compute_blocked_due_time_mask(due_times: FloatArray, runs: RunArray) -> BoolArray:
    """Return a mask of `due_times` that fall within a run, or within a failed run's backoff."""
    if not runs:
        return np.zeros(len(due_times), bool)
    previous_indices = np.maximum(np.searchsorted(runs.start, due_times) - 1, 0)
    is_running = (
        runs.start[previous_indices]
        + np.nan_to_num(runs.seconds[previous_indices])
        + _START_TOLERANCE_SECONDS
        > due_times
    )
    is_in_backoff = runs.is_failed[previous_indices] & (
        due_times - runs.start[previous_indices] < _MAX_RETRY_BACKOFF_SECONDS
    )
    return np.asarray((is_running | is_in_backoff) & (runs.start[previous_indices] < due_times))


def compute_run_start_delays(job: Job, records: RunArray, mesh: Mesh) -> FloatArray:
    """Return each record's start delay in seconds: as logged, or else from the cron expression."""
    delays = records.rows["late"].astype(float)
    schedule = job.schedule
    needs_estimate = (
        np.isnan(delays) & records.rows["scheduled"] & (records.start > (job.edited_at or 0))
    )
    if isinstance(schedule, CronSchedule) and has_fixed_minutes(job) and needs_estimate.any():
        start_times = records.start[needs_estimate]
        # A run may start without this delay.
        scheduler_delay = mesh.scheduler.get_start_delay(job, schedule.expr)
        due_times = _compute_due_times(job, schedule, start_times.min(), mesh)
        previous_due_times = np.append(np.nan, due_times)[
            np.searchsorted(due_times, start_times + MINUTE / 2)
        ]
        delays[needs_estimate] = np.maximum(start_times - previous_due_times - scheduler_delay, 0)
    return delays

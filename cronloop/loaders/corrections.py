"""Job properties inferred from runs, not settings: timeout, run rate and overlap."""

from dataclasses import replace

import numpy as np

from cronloop.model import (
    DAY,
    HOUR,
    MINUTE,
    CronSchedule,
    Job,
    Mesh,
    Outcome,
    RecurringSchedule,
    RunArray,
    compute_active_hours_mask,
    compute_due_times,
    compute_median,
    infer_effective_timeout,
)

_MIN_RUNAWAY_RATE_RATIO = 3  # observed rate over scheduled rate
_MIN_RUNAWAY_RUN_COUNT = 12  # fewer runs may be manual tests of the job
_MIN_GAP_COUNT = 5
_JITTER_FRACTION = 0.03
_ACTIVE_HOURS_WINDOW_SECONDS = 28 * DAY


def apply_observed_behavior(job: Job, mesh: Mesh) -> Job:
    """Return `job` with the properties inferred from its runs. No record is changed."""
    runs = mesh.get_scheduled_or_all_records(job).runs
    scheduled_runs = runs[runs.rows["scheduled"]]
    return replace(
        job,
        timeouts=replace(job.timeouts, effective=infer_effective_timeout(job, runs, mesh.read_at)),
        allows_overlap=infer_whether_runs_can_overlap(job, runs, mesh.scheduler.allows_overlap),
        runaway_rate=estimate_runaway_rate(job, scheduled_runs, mesh.end),
        runs_per_fire=estimate_runs_per_slot(job, scheduled_runs)
        * estimate_non_idle_fraction(job, mesh),
    )


def estimate_runaway_rate(job: Job, runs: RunArray, end_time: float) -> float | None:
    """Return runs per hour if the newest `runs` far exceed the scheduled rate, else None.

    The result is also None if an edit of `job` explains the rate.
    """
    if not isinstance(job.schedule, RecurringSchedule) or not job.enabled:
        return None
    scheduled_gap = job.schedule.shortest_gap
    gaps = np.diff(runs.start)
    burst_start_index = (
        np.flatnonzero(gaps >= scheduled_gap / _MIN_RUNAWAY_RATE_RATIO).max(initial=-1) + 1
    )
    burst_starts = runs.start[burst_start_index:]
    if len(burst_starts) < _MIN_RUNAWAY_RUN_COUNT or burst_starts[-1] - burst_starts[0] < min(
        scheduled_gap, 2 * MINUTE
    ):
        return None

    mean_gap = float(gaps[burst_start_index:].mean())
    max_gap = max(mean_gap, gaps[-_MIN_RUNAWAY_RUN_COUNT:].max())
    has_ended = end_time - burst_starts[-1] > _MIN_RUNAWAY_RATE_RATIO * max_gap
    if has_ended or (job.edited_at or 0) > burst_starts[-_MIN_GAP_COUNT]:
        return None

    # Most schedulers do not timestamp an edit. If a job has always run at this rate, its interval
    # may have just been lengthened.
    earlier_gaps = gaps[:burst_start_index][-_MIN_RUNAWAY_RUN_COUNT:]
    was_on_schedule = (
        len(earlier_gaps) > 0
        and compute_median(earlier_gaps) >= scheduled_gap / _MIN_RUNAWAY_RATE_RATIO
    )
    is_tight_loop = mean_gap < MINUTE and scheduled_gap > 100 * mean_gap
    has_started_after_edit = job.edited_at and job.edited_at <= burst_starts[0]
    return HOUR / mean_gap if was_on_schedule or is_tight_loop or has_started_after_edit else None


def estimate_runs_per_slot(job: Job, runs: RunArray) -> int:
    """Return the run count of most recent schedule slots, or 1 if an edit explains it."""
    if not isinstance(job.schedule, RecurringSchedule) or not job.enabled:
        return 1
    # Counting back from the newest run, each gap spans a fraction of one slot, at most 1.
    gap_fractions = np.minimum(np.diff(runs.start)[::-1] / job.schedule.shortest_gap, 1)
    slot_indices = (np.cumsum(gap_fractions) + _JITTER_FRACTION).astype(int)
    is_recent = (slot_indices > 0) & (slot_indices <= _MIN_GAP_COUNT)
    if slot_indices.max(initial=0) <= _MIN_GAP_COUNT:
        return 1
    oldest_start = runs.start[::-1][1:][is_recent].min()
    expected_slot_count = (runs.start[-1] - oldest_start) / job.schedule.longest_gap
    is_batched = (
        np.sum(gap_fractions[is_recent] > 1 - 1 / _MIN_RUNAWAY_RATE_RATIO) >= _MIN_GAP_COUNT - 1
    )
    was_schedule_active = job.edited_at < oldest_start if job.edited_at else is_batched
    if not was_schedule_active or is_recent.sum() <= expected_slot_count:
        return 1
    run_counts_by_slot = np.bincount(slot_indices[is_recent])[1:]
    return int(np.sort(run_counts_by_slot)[1])  # one slot may have had fewer runs


def estimate_non_idle_fraction(job: Job, mesh: Mesh) -> float:
    """Return the fraction of scheduled runs of `job` that are not intentionally skipped.

    It is measured over whole days, because many jobs skip the night.
    """
    records = mesh.get_scheduled_or_all_records(job)
    active_fraction = _compute_active_hours_fraction(job, mesh)
    if not (records.outcome == Outcome.IDLE).any():
        return active_fraction
    day_count = min((records.start[-1] - records.start[0]) // DAY, 7)
    if not day_count and active_fraction < 1:
        return active_fraction
    recent_records = records.select_between(records.start[-1] - max(day_count, 1) * DAY)
    return min(float(np.mean(recent_records.outcome != Outcome.IDLE)), active_fraction)


def _compute_active_hours_fraction(job: Job, mesh: Mesh) -> float:
    """Return the fraction of four weeks' scheduled runs that fall in `job.active_hours`.

    Returns 1 if the newest run is outside those hours, because their time zone may be a guess.
    """
    if not (job.active_hours and isinstance(job.schedule, RecurringSchedule)):
        return 1
    records = mesh.get_scheduled_or_all_records(job)
    if not compute_active_hours_mask(
        mesh, job, records[-1:].runs.select_between(job.edited_at or 0).start
    ).all():
        return 1
    window_start = job.next_run_at or records.start.max(initial=0) or mesh.end
    if isinstance(job.schedule, CronSchedule):
        due_times = compute_due_times(
            mesh, job, job.schedule.expr, window_start, window_start + _ACTIVE_HOURS_WINDOW_SECONDS
        )
    else:
        due_times = window_start + np.arange(
            0, _ACTIVE_HOURS_WINDOW_SECONDS, max(job.schedule.period, MINUTE)
        )
    return float(compute_active_hours_mask(mesh, job, due_times).mean()) if len(due_times) else 1


def infer_whether_runs_can_overlap(job: Job, runs: RunArray, scheduler_overlaps: bool) -> bool:
    """Return whether any run that exceeded its interval overlapped the next run.

    If no run exceeded its interval, the result is `scheduler_overlaps`.
    """
    if not scheduler_overlaps or not isinstance(job.schedule, RecurringSchedule):
        return scheduler_overlaps
    durations = runs.counted[:-1]
    exceeds_interval = durations > 1.1 * job.schedule.longest_gap
    overlaps_next_run = np.diff(runs.start) < durations - 1
    return not exceeds_interval.any() or bool(overlaps_next_run[exceeds_interval].any())

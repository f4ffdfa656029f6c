"""When the jobs of a mesh run: their measurement windows, due times and gaps."""

import numpy as np
import pandas as pd

from cronloop.model.cron import compute_cron_times
from cronloop.model.job import Job
from cronloop.model.mesh import Mesh
from cronloop.model.policy import Policy
from cronloop.model.run_array import BoolArray, FloatArray
from cronloop.model.schedule import ObservedSchedule, RecurringSchedule
from cronloop.model.units import DAY, HOUR, MINUTE, get_timezone

_MIN_PATTERN_RECORD_COUNT = 5
_MIN_STOPPED_SECONDS = 3 * HOUR


def get_measured_window_hours(mesh: Mesh, policy: Policy) -> float:
    """Return the hours over which load is measured: the window, or all history if shorter."""
    return min(policy.window_seconds, mesh.span_seconds) / HOUR


def get_window_end(mesh: Mesh, job: Job, policy: Policy) -> float:
    """Return the end of the job's windows: `end`, or its last run if disabled or stopped."""
    runs = mesh.get_scheduled_or_all_records(job).runs
    if not len(runs):
        return mesh.end
    last_run = float(runs.start[-1])
    is_running = job.enabled and last_run > mesh.end - policy.window_seconds
    return mesh.end if is_running else last_run


def get_last_fire_time(mesh: Mesh, job: Job) -> float | None:
    """Return the job's latest start time, from its records or its state's last run."""
    activity_times = [
        *mesh.get_scheduled_or_all_records(job).start[-1:].tolist(),
        job.last_run.start,
    ]
    return max(filter(None, activity_times), default=None)


def estimate_max_gap(mesh: Mesh, job: Job) -> float:
    """Return the longest normal gap between the job's runs, in seconds; infinite if unknown."""
    if isinstance(job.schedule, RecurringSchedule):
        return job.schedule.longest_gap
    starts = mesh.get_scheduled_or_all_records(job).start
    if isinstance(job.schedule, ObservedSchedule) and len(starts) >= _MIN_PATTERN_RECORD_COUNT:
        return float(np.diff(starts).max()) or np.inf
    return np.inf


def is_scheduler_stopped(mesh: Mesh, policy: Policy, now: float) -> bool:
    """Return whether nothing has run for hours before `now`, although several runs were due."""
    last_active_time = mesh.last_activity_time
    if not last_active_time or now - last_active_time <= _MIN_STOPPED_SECONDS:
        return False

    def count_due_runs(job: Job) -> float:
        start_time = max(last_active_time, job.created_at or 0, job.edited_at or 0)
        return max(now - start_time, 0) // estimate_max_gap(mesh, job)

    due_run_count = sum(count_due_runs(job) for job in mesh.current_jobs if job.enabled)
    return due_run_count >= policy.silent_after_fires


def compute_due_times(mesh: Mesh, job: Job, expr: str, after: float, until: float) -> FloatArray:
    """Return the times in `(after, until]` that `expr` matches in the time zone of `job`."""
    timezone = get_timezone(job.timezone or "") or mesh.host_timezone
    return compute_cron_times(expr, mesh.scheduler.dialect, timezone, after, until)


def compute_active_hours_mask(mesh: Mesh, job: Job, times: FloatArray) -> BoolArray:
    """Return a mask of the `times` that fall within the active hours of `job`."""
    hours = job.active_hours
    if hours is None:
        return np.ones(len(times), bool)
    timezone = get_timezone(hours.timezone) or mesh.host_timezone
    local_times = pd.to_datetime(times, unit="s", utc=True).tz_convert(timezone)
    offset_seconds = (local_times.hour * HOUR + local_times.minute * MINUTE - hours.start) % DAY
    active_seconds = hours.end - hours.start
    return np.asarray(
        offset_seconds < (active_seconds + DAY if active_seconds < 0 else active_seconds)
    )

"""The predicted runs of cron-expression jobs in the coming weeks, and their overlap."""

from dataclasses import dataclass

import numpy as np

from cronloop.model import (
    DAY,
    MINUTE,
    CronSchedule,
    FloatArray,
    Job,
    Load,
    Mesh,
    compute_active_hours_mask,
    compute_due_times,
    filter_enabled_loads,
)

_MAX_TIMETABLE_DAYS = 28
_MAX_TIMETABLE_RUNS = 600_000  # a timetable that would exceed this covers fewer days


@dataclass(frozen=True)
class TimetableEntry:
    """One job's predicted runs. `start` is in seconds from the UTC midnight before `as_of`."""

    job: Job
    start: FloatArray
    duration: FloatArray
    day_count: int  # the number of days covered


def get_timetable_origin(mesh: Mesh) -> float:
    """Return the timestamp of the UTC midnight before `mesh.as_of`, where a timetable begins."""
    return mesh.as_of.timestamp() // DAY * DAY


def has_fixed_minutes(job: Job) -> bool:
    """Return whether the job's start times are known and could be shifted.

    An interval job's start times depend on its last run. A job that fires more than once a minute
    cannot be shifted to another minute.
    """
    return (
        isinstance(job.schedule, CronSchedule)
        and job.has_fixed_times
        and job.schedule.shortest_gap >= MINUTE
    )


def _compute_timetable_days(mesh: Mesh) -> int:
    runs_per_day = sum(
        DAY / job.schedule.period
        for job in mesh.all_jobs
        if job.enabled and has_fixed_minutes(job) and isinstance(job.schedule, CronSchedule)
    )
    day_count = int(np.clip(_MAX_TIMETABLE_RUNS / (runs_per_day or 1), 1, _MAX_TIMETABLE_DAYS))
    return day_count - day_count % 7 or day_count  # whole weeks, if at least one fits


def predict_timetable(mesh: Mesh, loads: list[Load]) -> list[TimetableEntry]:
    """Return the predicted runs of the enabled jobs whose start times are known."""
    origin_time = get_timetable_origin(mesh)
    day_count = _compute_timetable_days(mesh)
    entries = []
    for load in filter_enabled_loads(loads):
        job = load.job
        if not has_fixed_minutes(job):
            continue
        expr = str(job.schedule)
        due_times = compute_due_times(
            mesh, job, expr, origin_time - 1, origin_time + day_count * DAY - 1
        )
        due_times = due_times[compute_active_hours_mask(mesh, job, due_times)] - origin_time
        start_times = due_times + mesh.scheduler.get_start_delay(job, expr)
        run_time = (load.occupancy and load.run_time) or 0
        # A run that overlaps the job's next run is not a collision that a shift could fix.
        durations = np.minimum(run_time, np.diff(due_times, append=np.inf))
        entries.append(TimetableEntry(job, start_times, durations, day_count))
    return entries


class ConcurrencyProfile:
    """The periods in which at least `min_concurrency` of the runs in `entries` are active."""

    def __init__(self, entries: list[TimetableEntry], min_concurrency: int = 1) -> None:
        # A zero-length sentinel run, one day before the others, handles empty `entries`.
        starts = np.concatenate([[-DAY], *(entry.start for entry in entries)])
        ends = np.concatenate([[-DAY], *(entry.start + entry.duration for entry in entries)])
        edges = np.append(starts, ends)
        order = np.argsort(edges, kind="stable")
        active_counts = np.where(order < len(starts), 1, -1).cumsum()[:-1]
        self._edges = edges[order]
        # The total seconds at or above `min_concurrency` up to each edge.
        self._cumulative_seconds = np.append(
            0, np.cumsum(np.diff(self._edges) * (active_counts >= min_concurrency))
        )
        self._day_count = max((entry.day_count for entry in entries), default=1)
        self.seconds_per_day = float(self._cumulative_seconds[-1]) / self._day_count

    def compute_overlap(self, start_times: FloatArray, durations: FloatArray) -> FloatArray:
        """Return the seconds per day that the given runs overlap this profile's periods.

        The result has one value for each row of `start_times`.
        """
        cumulative_at_start = np.interp(start_times, self._edges, self._cumulative_seconds)
        cumulative_at_end = np.interp(
            start_times + durations, self._edges, self._cumulative_seconds
        )
        overlap_seconds = cumulative_at_end - cumulative_at_start
        return np.asarray(overlap_seconds.sum(axis=-1) / self._day_count).round(6)


def compute_total_overlap(entries: list[TimetableEntry]) -> float:
    """Return the seconds per day that runs overlap other runs.

    This is their total duration minus the time in which at least one run is active.
    """
    total_seconds_per_day = sum(float(entry.duration.sum()) / entry.day_count for entry in entries)
    return max(0.0, round(total_seconds_per_day - ConcurrencyProfile(entries).seconds_per_day, 6))


def compute_overlap_by_job(job_id: str, mesh: Mesh, loads: list[Load]) -> dict[str, float]:
    """Return the seconds per day that `job_id` overlaps each other job, in descending order."""
    if mesh.takes_turns:
        return {}
    entries = predict_timetable(mesh, loads)
    job_profile = ConcurrencyProfile([entry for entry in entries if entry.job.id == job_id])
    overlap_by_job = {
        entry.job.id: float(job_profile.compute_overlap(entry.start, entry.duration))
        for entry in entries
        if entry.job.id != job_id
    }
    ranked = sorted(overlap_by_job.items(), key=lambda pair: -pair[1])
    return {other_id: seconds for other_id, seconds in ranked if seconds > 0}

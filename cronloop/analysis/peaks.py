"""Hourly load peaks, which the mean occupancy hides."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cronloop.analysis.budgets import sum_columns_by_budget
from cronloop.model import DAY, HOUR, TIME_BUDGETS, Mesh, Policy

_MAX_COLLISIONS = 6
_MIN_JOB_LOAD_FRACTION = 0.1  # of an hour's run seconds; a job below this is not listed


@dataclass(frozen=True)
class Collision:
    """An hour of the day in which a budget reached its ceiling, and the jobs that filled it."""

    budget: str
    hour: int  # in the mesh's time zone
    times: int
    seconds: float  # the mean over those occurrences
    jobs: dict[str, float]  # mean seconds by job id, in descending order


@dataclass(frozen=True, repr=False)
class Peaks:
    _hourly: pd.DataFrame
    share_over: dict[str, float]  # by budget, the fraction of hours at or over the ceiling
    collisions: list[Collision]

    @property
    def hourly(self) -> pd.DataFrame:
        """The run seconds in each hour of the last `peak_days`, by budget, in `mesh.timezone`."""
        return self._hourly.copy()

    def __repr__(self) -> str:
        return f"<Peaks of {len(self._hourly)} hours, with {len(self.collisions)} collisions>"


def find_hourly_peaks(mesh: Mesh, policy: Policy) -> Peaks:
    seconds_by_job = _compute_hourly_seconds(mesh, policy.peak_days)
    hourly = sum_columns_by_budget(seconds_by_job, mesh)
    share_over = {}
    collisions: list[Collision] = []
    for budget in TIME_BUDGETS:
        is_over = hourly[budget] >= policy.budget(budget).ceiling
        share_over[budget] = float(is_over.mean())
        collisions += _find_collisions(seconds_by_job[is_over], budget, mesh)

    # A collision in the mesh may duplicate one in a category.
    unique_collisions: dict[tuple[object, ...], Collision] = {}
    for collision in sorted(
        collisions, key=lambda collision: (-collision.times, -collision.seconds)
    ):
        unique_collisions.setdefault((collision.hour, *sorted(collision.jobs)), collision)
    return Peaks(hourly, share_over, list(unique_collisions.values())[:_MAX_COLLISIONS])


def _compute_hourly_seconds(mesh: Mesh, day_count: int) -> pd.DataFrame:
    """Return the seconds that each job ran in each hour. A run that spans hours is split."""
    first_hour = int(max(mesh.end - day_count * DAY + HOUR, mesh.start) // HOUR)
    records = mesh.records
    # This also excludes untimed runs.
    timed_records = records[records.start + records.counted > first_hour * HOUR]
    start = np.maximum(timed_records.start, first_hour * HOUR)
    end = np.minimum(timed_records.start + timed_records.counted, mesh.end + DAY)
    runs = pd.DataFrame({"job": timed_records.rows["job"], "start": start, "end": end})

    hour_counts = (end // HOUR - start // HOUR + 1).astype(int)
    run_parts = runs.loc[runs.index.repeat(hour_counts)]
    hour = (run_parts.start // HOUR + run_parts.groupby(level=0).cumcount()).astype(int)
    seconds = run_parts.end.clip(upper=(hour + 1) * HOUR) - run_parts.start.clip(lower=hour * HOUR)

    last_hour = hour.to_numpy().max(initial=int(mesh.end // HOUR))
    table = np.zeros((last_hour + 1 - first_hour, len(mesh.jobs_by_id)))
    np.add.at(table, (hour - first_hour, run_parts.job), seconds)
    index = pd.to_datetime(np.arange(first_hour, last_hour + 1) * HOUR, unit="s", utc=True)
    return pd.DataFrame(table, index.tz_convert(mesh.timezone), list(mesh.jobs_by_id))


def _find_collisions(peak_hours: pd.DataFrame, budget: str, mesh: Mesh) -> Iterator[Collision]:
    job_ids = [job.id for job in mesh.all_jobs if job.belongs_to_budget(budget)]
    for hour, seconds in peak_hours[job_ids].groupby(pd.DatetimeIndex(peak_hours.index).hour):
        means = seconds.mean().sort_values(ascending=False, kind="stable")
        contributors = means[means >= min(_MIN_JOB_LOAD_FRACTION * means.sum(), means.max())]
        yield Collision(
            budget=budget,
            hour=int(str(hour)),
            times=len(seconds),
            seconds=float(means.sum()),
            jobs={str(job_id): float(mean) for job_id, mean in contributors.items()},
        )

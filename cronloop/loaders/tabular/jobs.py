"""Jobs built from a table, each described by its latest rows."""

import re
from dataclasses import replace
from typing import Any

import pandas as pd

from cronloop.loaders.builder import MeshBuilder
from cronloop.loaders.tabular.columns import CATEGORY_BY_ALIAS
from cronloop.loaders.tabular.headers import normalize_label
from cronloop.model import (
    InputError,
    InvalidSchedule,
    Job,
    JobDefinition,
    ObservedSchedule,
    OneShotSchedule,
    Policy,
    RecurringSchedule,
    Schedule,
    Scheduler,
    parse_duration,
)

_TRUE_VALUES = {"", "true", "t", "yes", "y", "1", "10", "on", "enabled"}
_FALSE_VALUES = {"false", "f", "no", "n", "0", "00", "off", "disabled"}
_JOB_ATTRIBUTE_COLUMNS = ["name", "enabled", "schedule", "timezone", "category"]


def add_table_jobs(builder: MeshBuilder, runs: pd.DataFrame, policy: Policy) -> None:
    """Add a job for each job id in `runs`. Rows with no start time and no schedule are ignored."""
    defines_job = runs["readable"] & (runs["start"].notna() | (runs["schedule"] != ""))
    rows = runs.loc[defines_job, ["job", "start", "scheduled", "status", *_JOB_ATTRIBUTE_COLUMNS]]
    if not rows["start"].is_monotonic_increasing:
        rows = rows.sort_values("start", na_position="first", kind="stable")
    job_ids = rows["job"]
    starts = rows["start"]

    # Each attribute is the job's last nonempty value.
    values = {
        name: rows[name].cat.remove_categories(rows[name].cat.categories.intersection([""]))
        for name in _JOB_ATTRIBUTE_COLUMNS
    }
    job_groups = rows.assign(**values, is_defined=starts.isna()).groupby("job")
    attributes = job_groups[_JOB_ATTRIBUTE_COLUMNS].last().astype(str).fillna("")
    attributes[["is_scheduled", "is_defined"]] = job_groups[["scheduled", "is_defined"]].any()

    # The schedule took effect at the first run after the last run with a different schedule.
    attributes["edited_at"] = job_groups["start"].min()
    if (schedules := values["schedule"]).nunique() > 1:
        has_other_schedule = schedules.notna() & (
            schedules != job_groups["schedule"].transform("last")
        )
        is_earlier = starts <= starts.where(has_other_schedule).groupby(job_ids).transform("max")
        attributes["edited_at"] = starts.mask(is_earlier).groupby(job_ids).min()

    open_runs = rows[(rows["status"] == "running") & rows["scheduled"]]
    open_starts = {job_id: tuple(group) for job_id, group in open_runs.groupby("job")["start"]}
    row: Any
    for row in sorted(attributes.itertuples()):
        job = _build_table_job(row, policy, builder)
        builder.encode_job_id(job.id)  # in this order, the records need no second sort
        builder.add_job(replace(job, open_run_starts=open_starts.get(job.id, ())))


def _build_table_job(row: Any, policy: Policy, builder: MeshBuilder) -> Job:
    """Build a job from a named tuple of its attributes, whose `Index` is its id."""
    job_id = row.Index
    if normalize_label(row.enabled) not in _TRUE_VALUES | _FALSE_VALUES:
        raise InputError(f"job {job_id}: enabled is {row.enabled[:30]!r}. Write true or false.")
    is_disabled = normalize_label(row.enabled) in _FALSE_VALUES

    schedule = _parse_table_schedule(row.schedule.strip('"'), builder.scheduler)
    if not (row.is_scheduled or isinstance(schedule, RecurringSchedule)):
        schedule = OneShotSchedule(text="not scheduled")
    if isinstance(schedule, InvalidSchedule):
        schedule = ObservedSchedule()
        builder.notes.append(
            f"The schedule of {job_id} is not understood, so its observed rate is used."
        )
    return Job(
        id=job_id,
        name=row.name or job_id,
        category=CATEGORY_BY_ALIAS.get(normalize_label(row.category), "other")
        if row.category
        else policy.csv.category,
        state="disabled" if is_disabled else "enabled",
        schedule=schedule,
        timezone=row.timezone or None,
        is_listed=is_disabled or row.is_defined,
        edited_at=None if pd.isna(row.edited_at) else row.edited_at,
        definition=JobDefinition(
            raw_entry={"job": job_id, "category": row.category, "schedule": row.schedule}
        ),
    )


def _parse_table_schedule(raw_schedule: str, scheduler: Scheduler) -> Schedule:
    normalized = raw_schedule.lower()
    if normalized in ("", "none", "null"):
        return ObservedSchedule()
    if normalized in ("once", "@once"):
        return OneShotSchedule()
    interval_seconds = parse_duration(re.sub(r"^@?every", "", normalized))
    return (
        scheduler.parse_cron_schedule(raw_schedule)
        if interval_seconds is None
        else scheduler.build_interval_schedule(interval_seconds)
    )

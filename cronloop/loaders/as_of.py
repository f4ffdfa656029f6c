"""Truncation of a source's records and jobs to an earlier `as_of` time."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd

from cronloop.loaders.builder import MeshBuilder
from cronloop.loaders.deduplication import RecordArray
from cronloop.model import (
    BoolArray,
    InputError,
    Job,
    RecurringSchedule,
    format_list,
    format_utc_time,
    pluralize,
)

_MAX_ON_SCHEDULE_GAP_INTERVALS = 2.5  # allows one missed run between two runs


def truncate_to_as_of(
    as_of: datetime, records: RecordArray, jobs: list[Job], builder: MeshBuilder, notes: list[str]
) -> tuple[RecordArray, list[Job]]:
    """Return the `records` and `jobs` that existed at `as_of`, adding exclusions to `notes`."""
    is_later = records["start"] > round(as_of.timestamp(), 3)
    if len(records) and is_later.all():
        first_start = format_utc_time(records["start"].min())
        raise InputError(
            f"`as_of=` is {as_of:%Y-%m-%d %H:%M}, before the first record, "
            f"{first_start}. Give a later time."
        )
    earlier_records = records.compress(~is_later)
    job_ids_run_before = builder.get_job_ids(earlier_records)
    job_ids_with_records = builder.get_job_ids(records)

    def is_created_by_as_of(job: Job) -> bool:
        """Return whether `job` existed at `as_of`, by its creation time or first record."""
        if job.id in job_ids_run_before:
            return True
        return (
            job.created_at <= as_of.timestamp()
            if job.created_at
            else job.id not in job_ids_with_records
        )

    gap_seconds_by_job = _compute_gaps_across_as_of(records, is_later)
    existing_jobs = [
        _infer_enabled_state(
            job, gap_seconds_by_job.get(builder.job_codes.get(job.id), np.inf), as_of
        )
        for job in filter(is_created_by_as_of, jobs)
    ]
    excluded_counts = {"record": int(is_later.sum()), "job": len(jobs) - len(existing_jobs)}
    excluded_descriptions = [
        pluralize(excluded_count, noun)
        for noun, excluded_count in excluded_counts.items()
        if excluded_count
    ]
    if excluded_descriptions:
        notes.append(
            f"{format_list(excluded_descriptions)} from after as-of left out. "
            "The schedules are the current ones."
        )
    return earlier_records, existing_jobs


def _compute_gaps_across_as_of(records: RecordArray, is_later: BoolArray) -> pd.Series[float]:
    """Return the seconds between the records on either side of `as_of`, by job code."""
    starts = pd.Series(records["start"], index=records["job"])
    return starts[is_later].groupby(level=0).min() - starts[~is_later].groupby(level=0).max()


def _infer_enabled_state(job: Job, gap_seconds: float, as_of: datetime) -> Job:
    """Return a now-disabled `job` as enabled if it ran on schedule across `as_of`."""
    if job.state != "disabled" or not isinstance(job.schedule, RecurringSchedule):
        return job
    was_already_disabled = job.edited_at and job.edited_at <= as_of.timestamp()
    if (
        gap_seconds <= _MAX_ON_SCHEDULE_GAP_INTERVALS * job.schedule.longest_gap
        and not was_already_disabled
    ):
        return replace(job, state="enabled", is_auto_disabled=False, edited_at=None)
    return job

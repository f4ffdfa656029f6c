"""Assembly of a mesh from a loader's output, by rules common to all schedulers."""

import time
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import pandas as pd

from cronloop.loaders.as_of import truncate_to_as_of
from cronloop.loaders.builder import MAX_CLOCK_SKEW_SECONDS, MeshBuilder
from cronloop.loaders.corrections import apply_observed_behavior
from cronloop.loaders.data_quality import list_data_notes
from cronloop.loaders.deduplication import RecordArray
from cronloop.loaders.failure_reasons import classify_failure
from cronloop.loaders.tabular.raw_table import RawTable
from cronloop.loaders.tabular.rows import read_run_table
from cronloop.loaders.timezones import resolve_timezones
from cronloop.model import (
    FAILURE_REASONS,
    MISSING_CODE,
    CronSchedule,
    InvalidSchedule,
    Job,
    LastRun,
    Mesh,
    OneShotSchedule,
    Outcome,
    Policy,
    RunArray,
    apply_policy,
    fill_counted_durations,
    parse_as_of,
    parse_cron_years,
    to_datetime,
    validate_argument_type,
)


class LoadableMesh(Mesh):
    __doc__ = Mesh.__doc__  # exported as `cronloop.Mesh`, with `from_frame` added

    @staticmethod
    def from_frame(
        frame: pd.DataFrame, as_of: str | date | None = None, policy: Policy | None = None
    ) -> Mesh:
        """Build a mesh from a DataFrame with one row per run.

        Parameters
        ----------
        frame : pandas.DataFrame
            The runs, with the same column names as a CSV (docs/sources.md), such as
            `job`, `start` and `duration_s`. A named index counts as a column.
        as_of : str, optional
            An ISO 8601 date or time, after which runs are left out. A bare date is
            the end of that UTC day. By default, the start of the newest run.
        policy : Policy, optional
            `policy.csv` sets how the columns are parsed. Times without an offset
            are in `policy.csv.timezone`, else in `policy.timezone`, else in UTC.

        Returns
        -------
        Mesh
            The jobs and their runs, to pass to `Audit`. Its `notes` account for the
            rows that did not become runs.

        Raises
        ------
        InputError
            If a column is missing, ambiguous or mostly unreadable, or if `as_of` is
            not a valid time or precedes the first run.

        Examples
        --------
        >>> starts = pd.date_range("2026-07-01", periods=960, freq="15min")
        >>> runs = pd.DataFrame({"job": "sync", "start": starts, "duration_s": 20})
        >>> list(Mesh.from_frame(runs).jobs.job_id)
        ['sync']
        """
        validate_argument_type("policy", policy, Policy | None, "a Policy")
        validate_argument_type(
            "frame", frame, pd.DataFrame, "a pandas DataFrame (for a file, use Audit.open)"
        )
        policy = policy or Policy()
        builder = read_run_table(RawTable(frame), Path("frame"), policy, "DataFrame", "DataFrame")
        builder.drop_records_with_invalid_timestamps(time.time())
        mesh = assemble_mesh(builder, parse_as_of(as_of) if as_of else None, policy)
        # A DataFrame does not show whether its scheduler is still running.
        return replace(mesh, read_at=mesh.as_of.timestamp())


def assemble_mesh(builder: MeshBuilder, as_of: datetime | None, policy: Policy) -> Mesh:
    """Build the mesh as of `as_of`, or as of the newest record if `as_of` is None."""
    notes = builder.list_skipped_row_notes() + builder.notes
    records = builder.get_records()
    listed_jobs = [job for job in builder.jobs.values() if job.state != "deleted"]
    read_at = time.time()
    if as_of:
        records, listed_jobs = truncate_to_as_of(as_of, records, listed_jobs, builder, notes)
        read_at = min(read_at, as_of.timestamp())

    jobs = {job.id: job for job in listed_jobs}
    for job_id in sorted(builder.get_job_ids(records) - jobs.keys()):
        jobs[job_id] = builder.jobs.get(job_id) or Job(job_id, job_id, "other", state="deleted")

    mesh: Mesh = LoadableMesh(
        scheduler=builder.scheduler,
        jobs_by_id=jobs,
        records=_group_records_by_job(records, builder, jobs),
        models=tuple(builder.model_codes),
        providers=tuple(builder.provider_codes),
        messages=tuple(builder.message_codes),
        as_of=as_of or to_datetime(_find_newest_start(records, jobs.values(), read_at)),
        read_at=read_at,
        extra_columns=builder.extra_columns,
    )
    updated_jobs = {
        job.id: _mark_non_recurring_if_outside_years(
            _update_last_run_state(job, mesh), mesh.as_of.year
        )
        for job in jobs.values()
    }
    mesh = resolve_timezones(
        replace(mesh, jobs_by_id=updated_jobs), builder.timezone, policy, notes
    )
    corrected_jobs = {job.id: apply_observed_behavior(job, mesh) for job in mesh.all_jobs}
    mesh = apply_policy(replace(mesh, jobs_by_id=corrected_jobs), policy)
    return replace(mesh, notes=(*dict.fromkeys(notes), *list_data_notes(mesh)))


def _find_newest_start(records: RecordArray, jobs: Iterable[Job], read_at: float) -> float:
    """Return the newest start in `records`, else in the state of `jobs`, else `read_at`."""
    if len(records):
        return float(records["start"].max())
    last_starts = [job.last_run.start or 0 for job in jobs]
    plausible_starts = [
        start for start in last_starts if 0 < start <= read_at + MAX_CLOCK_SKEW_SECONDS
    ]
    return max(plausible_starts, default=read_at)


def _update_last_run_state(job: Job, mesh: Mesh) -> Job:
    """Return `job` with its newest error, and without state dated after `mesh.read_at`."""
    latest_valid_time = mesh.read_at + MAX_CLOCK_SKEW_SECONDS
    if (job.last_run.start or 0) > latest_valid_time:
        job = replace(
            job, last_run=LastRun(seconds=job.last_run.seconds, failed=job.last_run.failed)
        )

    records = mesh.get_scheduled_or_all_records(job)
    has_error = (records.outcome != Outcome.OK) | records.is_undelivered
    newest_error = records[has_error & (records.rows["message"] != MISSING_CODE)][-1:]
    message = job.last_run.error
    is_state_newer = message and (job.last_run.start or 0) > newest_error.start.max(initial=0)
    if newest_error and not is_state_newer:
        message = mesh.list_record_messages(newest_error)[0]
        reason = newest_error.most_common_reason
    else:
        reason = classify_failure(message) if message else None
    return replace(
        job,
        open_run_starts=tuple(
            sorted(start for start in job.open_run_starts if start <= latest_valid_time)
        ),
        last_run=replace(job.last_run, error=message, reason=reason),
    )


def _group_records_by_job(
    records: RecordArray, builder: MeshBuilder, jobs: dict[str, Job]
) -> RunArray:
    """Sort `records` in the order of `jobs`, and fill in counted durations and reasons.

    Every failed or skipped record gets a reason.
    """
    index_by_job_id = {job_id: index for index, job_id in enumerate(jobs)}
    index_by_job_code = [index_by_job_id.get(job_id, MISSING_CODE) for job_id in builder.job_codes]
    job_indices = np.array(index_by_job_code, dtype=np.int32)[records["job"]]
    order = np.lexsort((~records["scheduled"], job_indices))
    is_sorted = np.all(np.diff(order) == 1)
    grouped_records = RunArray(records if is_sorted else records.take(order))
    grouped_records.rows["job"] = job_indices[order]

    reasons = grouped_records.rows["reason"]
    needs_reason = grouped_records.is_failed | (grouped_records.outcome == Outcome.SKIPPED)
    reasons[needs_reason & (reasons == MISSING_CODE)] = FAILURE_REASONS.index("other")
    reasons[grouped_records.outcome == Outcome.TIMEOUT] = FAILURE_REASONS.index("timeout")
    fill_counted_durations(grouped_records, jobs.values())
    return grouped_records


def _mark_non_recurring_if_outside_years(job: Job, year: int) -> Job:
    """Return `job` as non-recurring if its cron years all precede, or all follow, `year`."""
    schedule_years = (
        parse_cron_years(job.schedule.expr) if isinstance(job.schedule, CronSchedule) else []
    )
    if not schedule_years:
        return job
    schedule_text = str(job.schedule)
    if max(schedule_years) < year and "/" not in schedule_text.split()[-1]:
        return replace(job, schedule=InvalidSchedule(f"the last year of “{schedule_text}” is past"))
    if min(schedule_years) > year:
        first_year_start = datetime(min(schedule_years), 1, 1, tzinfo=UTC)
        return replace(job, schedule=OneShotSchedule(first_year_start.timestamp(), schedule_text))
    return job

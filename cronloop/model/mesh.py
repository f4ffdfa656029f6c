"""The mesh: all jobs of one scheduler, with their run history."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import cached_property
from operator import not_

import numpy as np
import pandas as pd

from cronloop.model import frames
from cronloop.model.concurrency import is_serial_execution
from cronloop.model.durations import fill_counted_durations
from cronloop.model.errors import InputError
from cronloop.model.formatting import DateFormatter
from cronloop.model.job import Job
from cronloop.model.measure import SPENDING_MEASURES, Measure
from cronloop.model.policy import Price
from cronloop.model.prices import build_price_table, compute_run_costs
from cronloop.model.run_array import (
    MISSING_CODE,
    FloatArray,
    IntArray,
    RunArray,
)
from cronloop.model.scheduler import Scheduler
from cronloop.model.units import DAY, format_list, parse_period

_SERIAL_DETECTION_WINDOW_SECONDS = 14 * DAY
_HIDDEN_COLUMNS = (
    "message",
    "row",
    "provider",
    "cost",
    "cache_write_tokens",
    "output_tokens",
    "quiet",
    "late",
)


@dataclass(frozen=True, eq=False)
class Mesh:
    """A snapshot of one scheduler: its jobs and their run history.

    `jobs` and `runs` return new DataFrames, so editing one does not change the mesh. `with_runs`
    accepts an edited one. Computations read `jobs_by_id` and `get_scheduled_or_all_records`.

    Attributes
    ----------
    scheduler : Scheduler
        The scheduler's rules and commands.
    jobs_by_id : mapping of str to Job
        Every job, including deleted jobs.
    records : RunArray
        Every finished record, grouped by job in the order of `jobs_by_id`. A job's scheduled
        records come first.
    models, providers : tuple of str
        The names, indexed by the records' `model` and `provider` codes.
    messages : tuple of str
        The errors and replies, indexed by the records' `message` codes. They may contain secrets,
        and are never written to a report.
    as_of : datetime
        The time that the snapshot describes.
    read_at : float
        The reference time for the age of the logs, in Unix seconds: the time of loading, or the
        requested `as_of`.
    notes : tuple of str
        The loader's notes about the data.
    timezone : tzinfo
        The time zone of most jobs.
    host_timezone : tzinfo
        The time zone of the jobs that specify none.
    extra_columns : DataFrame or None
        A source table's other columns, indexed by each record's `row`. They are never written to a
        report.
    prices, failed_if
        The values from the applied policy.
    """

    scheduler: Scheduler
    jobs_by_id: Mapping[str, Job]
    records: RunArray
    models: tuple[str, ...]
    providers: tuple[str, ...]
    messages: tuple[str, ...]
    as_of: datetime
    read_at: float
    notes: tuple[str, ...] = ()
    timezone: tzinfo = UTC
    host_timezone: tzinfo = UTC
    extra_columns: pd.DataFrame | None = None
    prices: Mapping[str, Price] = field(default_factory=dict)
    failed_if: tuple[str, ...] = ()

    def __repr__(self) -> str:
        size = f"{len(self.current_jobs)} jobs, {len(self.records):,} records"
        return f"<Mesh: {self.scheduler.title}, {size}>"

    @property
    @frames.JOBS_SPEC.document_columns
    def jobs(self) -> pd.DataFrame:
        """One row for each job that is not deleted."""
        return frames.JOBS_SPEC.build_frame(self.current_jobs)

    @property
    @frames.RUNS_SPEC.document_columns
    def runs(self) -> pd.DataFrame:
        """One row for each run that executed, including the runs of deleted jobs."""
        return frames.build_runs_frame(self.records.runs, list(self.jobs_by_id), self.models)

    def with_runs(self, frame: pd.DataFrame) -> Mesh:
        """Return a copy with the same jobs and the runs in `frame`.

        Parameters
        ----------
        frame : DataFrame
            `runs`, filtered or edited. It requires `job_id`, `start`, `seconds` and `status`.
            `counted` is recomputed.

        Returns
        -------
        Mesh
            If all runs of a day are removed, that day's skipped records are removed too.

        Raises
        ------
        InputError
            If a column is missing, or holds a value that this mesh cannot have.
        """
        runs, models = frames.parse_runs_frame(frame, list(self.jobs_by_id))
        old_runs = self.records.runs
        _copy_hidden_columns(runs, old_runs)

        dropped_days = np.setdiff1d(old_runs.start // DAY, runs.start // DAY)
        is_on_dropped_day = np.isin(self.records.start // DAY, dropped_days)
        non_run_rows = self.records.rows.compress(~self.records.is_run & ~is_on_dropped_day)
        non_run_rows["model"] = MISSING_CODE  # their codes index the old `models`

        rows = np.concatenate([runs.rows, non_run_rows])
        order = np.lexsort((rows["start"], ~rows["scheduled"], rows["job"]))
        records = RunArray(rows[order])
        fill_counted_durations(records, self.all_jobs)
        return replace(self, records=records, models=models)

    def with_jobs(self, jobs: Iterable[Job]) -> Mesh:
        """Return a copy with `jobs` added, each replacing any job with the same id."""
        changed_jobs = {job.id: _mark_job_as_edited(job) for job in jobs}
        return replace(self, jobs_by_id={**self.jobs_by_id, **changed_jobs})

    @cached_property
    def all_jobs(self) -> list[Job]:
        """Every job, including deleted jobs, in the order of the records' `job` codes."""
        return list(self.jobs_by_id.values())

    @cached_property
    def current_jobs(self) -> list[Job]:
        """The jobs that are not deleted, enabled or not."""
        return [job for job in self.all_jobs if job.state != "deleted"]

    def find(self, name: str) -> Job:
        """Return the job with the given id, or the only job with that name.

        Parameters
        ----------
        name : str
            A job's id, short id, name, label or location.

        Returns
        -------
        Job

        Raises
        ------
        InputError
            If no job matches, or several do.
        """
        if name in self.jobs_by_id:
            return self.jobs_by_id[name]
        matches = [
            job
            for job in self.all_jobs
            if job.matches_any_id_or_name((name,)) or name in (job.label, job.location or None)
        ]
        if len(matches) == 1:
            return matches[0]
        if matches:
            ids = ", ".join(job.id for job in matches)
            raise InputError(f"{len(matches)} jobs are named {name!r}. Give an id: {ids}.")
        ids = format_list(list(self.jobs_by_id), 30)
        raise InputError(f"No job has the id or name {name!r}. The ids are: {ids}.")

    def get_scheduled_or_all_records(self, job: Job) -> RunArray:
        """Return the job's scheduled records, oldest first, or all its records if it has none."""
        records = self.get_all_runs(job)
        return records[: bisect_left(records.rows["scheduled"], True, key=not_) or None]

    def get_all_runs(self, job: Job) -> RunArray:
        """Return all records of `job`, scheduled or not."""
        return self.records.select_job(self._job_indices.get(job.id, len(self.jobs_by_id)))

    def compute_run_usage(self, records: RunArray, measure: Measure) -> FloatArray:
        """Return each record's usage in `measure`, or NaN if unknown. A credit is negative."""
        if measure == Measure.COST:
            is_charged = np.isin(records.rows["model"], self._charged_model_codes)
            return compute_run_costs(records, self.get_unit_prices(records), is_charged)
        return records.rows[measure.runs_column].astype(float)

    def get_unit_prices(self, records: RunArray) -> FloatArray:
        """Return each record's entry of `build_price_table`."""
        model_codes: IntArray = records.rows["model"]
        provider_codes: IntArray = records.rows["provider"]
        return self._price_table[model_codes, provider_codes]

    @cached_property
    def _price_table(self) -> FloatArray:
        return build_price_table(self.models, self.providers, self.prices)

    @cached_property
    def _charged_model_codes(self) -> IntArray:
        return np.unique(self.records[self.records.has_logged_cost].rows["model"])

    def list_provider_models(self, records: RunArray) -> list[tuple[str, str]]:
        """Return the distinct provider and model names in `records`, with "" if not logged."""
        providers, models = [*self.providers, ""], [*self.models, ""]
        code_pairs = sorted(set(records.rows[["provider", "model"]].tolist()))
        return [(providers[provider], models[model]) for provider, model in code_pairs]

    @property
    def measures(self) -> list[Measure]:
        return [Measure.SECONDS, *self.spending_measures]

    @cached_property
    def spending_measures(self) -> list[Measure]:
        """The spending measures for which any run has a value."""
        records = self.records
        spending_records = records[(records.tokens > 0) | records.has_logged_cost]
        return [
            measure
            for measure in SPENDING_MEASURES
            if np.isfinite(self.compute_run_usage(spending_records, measure)).any()
        ]

    def list_record_messages(self, records: RunArray) -> list[str]:
        """Return the messages of the `records` that have one."""
        return [self.messages[code] for code in records.rows["message"] if code != MISSING_CODE]

    @property
    def end(self) -> float:
        """The end of every window, in Unix seconds: the latest start at or before `as_of`."""
        return self.records.start_range[1] if len(self.records) else self.as_of.timestamp()

    @cached_property
    def date_formatter(self) -> DateFormatter:
        return DateFormatter(self.timezone, self.end)

    def parse_period(self, period: object) -> tuple[date, date]:
        """Return the first and last day of `period`. "7D" and "2W" end with the newest record."""
        if match := re.fullmatch(r"([1-9]\d{0,3})\s*([dw])", str(period).strip().lower()):
            last_day = self.date_formatter.to_date(self.end)
            day_count = int(match[1]) * (7 if match[2] == "w" else 1)
            return last_day - timedelta(day_count - 1), last_day
        return parse_period(period)

    @property
    def start(self) -> float:
        """The start of the oldest record, in Unix seconds."""
        return self.records.start_range[0] if len(self.records) else self.end

    @cached_property
    def span_seconds(self) -> float:
        """The seconds from the start of the oldest record to the end of the newest run.

        0 if all records start at the same time.
        """
        if self.end == self.start:
            return 0.0
        newest_runs = self.records.select_between(self.end - 0.001).timed_runs
        return self.end + float(newest_runs.counted.max(initial=0)) - self.start

    @cached_property
    def last_activity_time(self) -> float | None:
        """The latest time at which the records or job states show that the scheduler ran."""
        activity_times: list[float | None] = [self.end] if len(self.records) else []
        for job in self.current_jobs:
            activity_times += [job.last_run.start, *job.open_run_starts]
        return max(filter(None, activity_times), default=None)

    @cached_property
    def log_lag_seconds(self) -> float:
        """The lag of the logs behind the newest run in the job states; 0 unless over a day."""
        lag_seconds = (
            max((job.last_run.start or 0 for job in self.current_jobs), default=0) - self.end
        )
        return lag_seconds if lag_seconds > DAY and self.as_of.timestamp() < self.end + 1 else 0

    @cached_property
    def unlogged_jobs(self) -> list[Job]:
        """The enabled jobs with no records, whose states show a run within the logged period."""
        executed_jobs = [job for job in self.current_jobs if job.enabled and job.last_run.seconds]
        recent_jobs = [
            job
            for job in executed_jobs
            if len(self.records) and (job.last_run.start or 0) > self.start
        ]
        return [job for job in recent_jobs if not self.get_all_runs(job)]

    @cached_property
    def takes_turns(self) -> bool:
        """Whether runs are serial: jobs that are due at the same time wait for each other."""
        recent_runs = self.records.select_between(
            self.end - _SERIAL_DETECTION_WINDOW_SECONDS
        ).timed_runs
        return not self.scheduler.is_punctual and is_serial_execution(recent_runs)

    @cached_property
    def _job_indices(self) -> dict[str, int]:
        return {job_id: index for index, job_id in enumerate(self.jobs_by_id)}


def _mark_job_as_edited(job: Job) -> Job:
    """Return `job` marked so that applying a policy does not undo a what-if's changes."""
    return replace(job, is_listed=True, original=None, name=(job.original or job).name)


def _copy_hidden_columns(runs: RunArray, old_runs: RunArray) -> None:
    """Copy the columns that `Mesh.runs` omits from `old_runs` into `runs`, in place.

    Rows are matched by job and start. A match that also has the same duration takes precedence.
    """
    for key_columns in (["job", "start"], ["job", "start", "seconds"]):
        old_keys = pd.MultiIndex.from_arrays([old_runs.rows[column] for column in key_columns])
        new_keys = pd.MultiIndex.from_arrays([runs.rows[column] for column in key_columns])
        is_first = ~old_keys.duplicated()
        old_indices = old_keys[is_first].get_indexer(new_keys)
        # Separate statements, since mypy is slow on nested subscripts.
        is_matched = old_indices >= 0
        matched_indices = old_indices[is_matched]
        for column in _HIDDEN_COLUMNS:
            values = old_runs.rows[column][is_first]
            runs.rows[column][is_matched] = values[matched_indices]

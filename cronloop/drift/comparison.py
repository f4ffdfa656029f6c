"""Per-job comparison of two periods, with each change decomposed into additive components."""

from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

from cronloop.drift.causes import find_dominant_basis
from cronloop.drift.samples import CLOCK_TICK_SECONDS, MIN_RUN_COUNT, WEEK
from cronloop.model import (
    DAY,
    SPENDING_MEASURES,
    TIME_BUDGETS,
    FloatArray,
    InputError,
    Job,
    Measure,
    Mesh,
    Outcome,
    estimate_max_gap,
    get_day_start,
    has_model_calls,
    validate_argument_choice,
)

type Period = tuple[float, float]  # half-open interval [start, stop), in seconds since 1970
COMPONENT_LABELS = {
    "started": "jobs that started",
    "stopped": "jobs that stopped",
    "rate": "the run rate",
    "size": "the size of each run",
    "failures": "runs that failed or were cancelled",
}
_START_JITTER_SECONDS = 30  # by which a run may start earlier in its minute than the first run
_MAX_MISSING_FRACTION = 0.2  # of ok runs without a value; above this the total is unknown


def compare_periods(
    mesh: Mesh,
    before: object,
    after: object,
    measure: Measure,
    budget: str,
    previous_audit_end: float | None,
    first_segment_ends: Mapping[str, float],
) -> pd.DataFrame:
    """Decompose the change in a measure between two periods into additive components.

    Parameters
    ----------
    mesh : Mesh
        The jobs and their logs.
    before, after : period or None
        By default, `after` is the last week of the logs, and `before` is the week of
        the previous audit, or else the first full week.
    measure : Measure
        The quantity to compare.
    budget : str
        The budget whose jobs are compared.
    previous_audit_end : float or None
        The end of the previous audit's logs, in seconds since 1970.
    first_segment_ends : mapping of str to float
        By job id, the time of the first segment's last run, for jobs with several segments.

    Returns
    -------
    DataFrame
        One row per job: `name`, `before`, `after`, `change` and the keys of `COMPONENT_LABELS`,
        in s/hr for seconds and per day otherwise. Its `attrs` hold the measure, the budget,
        and each period's first and last date.
    """
    validate_argument_choice("budget", budget, TIME_BUDGETS + SPENDING_MEASURES)
    if budget in SPENDING_MEASURES:  # a spending budget covers every job, in its own measure
        measure = Measure(budget)
        budget = "mesh"
    later_period = (
        _get_week_ending_at(mesh.end)
        if after is None
        else _parse_and_clip_period_to_logs(after, mesh)
    )
    jobs = [job for job in mesh.all_jobs if job.belongs_to_budget(budget)]
    if before is None:
        earlier_period = _select_default_baseline_week(
            _find_earliest_log_start(jobs, mesh), later_period, previous_audit_end
        )
    else:
        earlier_period = _parse_and_clip_period_to_logs(before, mesh)

    rows = [
        _decompose_job_change(
            job, mesh, earlier_period, later_period, measure, first_segment_ends.get(job.id)
        )
        if earlier_period
        else {}
        for job in jobs
    ]
    index = pd.Index([job.id for job in jobs], dtype="str", name="job_id")
    table = pd.DataFrame(rows, index, ["before", "after", "change", *COMPONENT_LABELS], dtype=float)
    table.insert(0, "name", pd.Series([job.name for job in jobs], index, "str"))
    table.attrs = {
        "measure": str(measure),
        "budget": budget,
        "before": earlier_period and _format_period_dates(earlier_period, mesh),
        "after": _format_period_dates(later_period, mesh),
    }
    return table


def _format_period_dates(period: Period, mesh: Mesh) -> list[str]:
    """Return the first and last date of `period` as ISO strings."""
    start, stop = period
    return [str(mesh.date_formatter.to_date(time)) for time in (start, stop - CLOCK_TICK_SECONDS)]


def _get_week_ending_at(end: float) -> Period:
    """Return the 7-day period that ends with, and includes, a run at `end`."""
    stop = end + CLOCK_TICK_SECONDS
    return stop - WEEK, stop


def parse_period_bounds(raw_period: object, mesh: Mesh) -> Period:
    """Return the interval that the days of `raw_period` cover in the mesh's time zone."""
    first_date, last_date = mesh.parse_period(raw_period)
    stop_date = last_date + timedelta(days=1)
    return get_day_start(first_date, mesh.timezone), get_day_start(stop_date, mesh.timezone)


def _parse_and_clip_period_to_logs(raw_period: object, mesh: Mesh) -> Period:
    """Parse `raw_period` and clip it to the logs. Raise `InputError` if they do not overlap."""
    start, stop = parse_period_bounds(raw_period, mesh)
    start = max(start, mesh.start)
    stop = min(stop, mesh.start + mesh.span_seconds + CLOCK_TICK_SECONDS)
    if start >= stop:
        logged_range = " to ".join(
            _format_period_dates((mesh.start, mesh.end + CLOCK_TICK_SECONDS), mesh)
        )
        raise InputError(f"{raw_period!r} is outside the logs, {logged_range}.")
    return start, stop


def _find_earliest_log_start(jobs: list[Job], mesh: Mesh) -> float:
    """Return when the logs of `jobs` begin, which is after `mesh.start` if all are pruned."""
    start_times = [
        find_log_coverage_start(job, mesh, (mesh.start, mesh.end))
        for job in jobs
        if mesh.get_all_runs(job)
    ]
    return max(min(start_times, default=mesh.start), mesh.start)


def _select_default_baseline_week(
    log_start: float, later_period: Period, previous_audit_end: float | None
) -> Period | None:
    """Return the previous audit's week if it is still logged, else the first full week, or None."""
    start, stop = later_period
    first_week_end = log_start + WEEK
    if previous_audit_end and first_week_end <= previous_audit_end < stop - DAY:
        return _get_week_ending_at(previous_audit_end)
    return (log_start, first_week_end) if first_week_end <= start + DAY else None


class _PeriodUsage(NamedTuple):
    """A job's usage in a period. `total` and `run_rate` are per hour for seconds, else per day."""

    total: float
    run_rate: float
    mean_per_ok_run: float  # NaN if there is no ok run
    token_basis: int  # see `find_dominant_basis`


def _decompose_job_change(
    job: Job,
    mesh: Mesh,
    earlier_period: Period,
    later_period: Period,
    measure: Measure,
    first_segment_end: float | None,
) -> dict[str, float]:
    """Return a job's row, without `change` if a period is not logged or the token bases differ."""
    old_usage = _measure_period_usage(job, mesh, earlier_period, measure)
    new_usage = _measure_period_usage(job, mesh, later_period, measure)
    row = {"before": old_usage.total, "after": new_usage.total}
    change = new_usage.total - old_usage.total
    if np.isnan(change) or (
        old_usage.total and new_usage.total and old_usage.token_basis != new_usage.token_basis
    ):
        return row
    row["change"] = change
    row |= dict.fromkeys(COMPONENT_LABELS, 0.0)
    if not new_usage.run_rate:
        return row | {"stopped": change}
    if old_usage.run_rate:
        return row | _decompose_usage_change(old_usage, new_usage)
    start_times = mesh.get_all_runs(job).runs.start
    if first_period := _find_new_job_first_period(
        start_times, earlier_period, later_period, first_segment_end
    ):
        initial_usage = _measure_period_usage(job, mesh, first_period, measure)
        if not np.isnan(initial_usage.total) and initial_usage.token_basis == new_usage.token_basis:
            row["started"] = initial_usage.total
            return row | _decompose_usage_change(initial_usage, new_usage)
    return row | {"started": new_usage.total}


def _decompose_usage_change(old_usage: _PeriodUsage, new_usage: _PeriodUsage) -> dict[str, float]:
    """Split the change in usage into the effects of run rate, run size and failures.

    total = run_rate * mean_per_ok_run + remainder. The change in each factor is weighted by the
    midpoint of the other factor.
    """
    # If the earlier period has no ok run, its run size is the mean of its failed runs. If the later
    # period has none, it uses the earlier period's run size.
    old_run_size = (
        old_usage.total / old_usage.run_rate
        if np.isnan(old_usage.mean_per_ok_run)
        else old_usage.mean_per_ok_run
    )
    new_run_size = (
        old_run_size if np.isnan(new_usage.mean_per_ok_run) else new_usage.mean_per_ok_run
    )
    rate_effect = (new_usage.run_rate - old_usage.run_rate) * (old_run_size + new_run_size) / 2
    size_effect = (new_run_size - old_run_size) * (old_usage.run_rate + new_usage.run_rate) / 2
    return {
        "rate": rate_effect,
        "size": size_effect,
        "failures": new_usage.total - old_usage.total - rate_effect - size_effect,
    }


def _find_new_job_first_period(
    start_times: FloatArray,
    earlier_period: Period,
    later_period: Period,
    first_segment_end: float | None,
) -> Period | None:
    """Return the days of the first segment of a job that started between the periods, or None."""
    first_start = float(start_times.min())
    if not earlier_period[1] <= first_start < later_period[0]:
        return None
    segment_end = min(first_segment_end or np.inf, later_period[0])
    day_count = (segment_end - first_start + _START_JITTER_SECONDS) // DAY
    if day_count > 7:
        day_count -= day_count % 7  # whole weeks, so that weekly seasonality is not a rate change
    start = first_start - _START_JITTER_SECONDS
    stop = start + day_count * DAY
    return (start, stop) if np.sum(start_times < stop) >= MIN_RUN_COUNT else None


def _measure_period_usage(job: Job, mesh: Mesh, period: Period, measure: Measure) -> _PeriodUsage:
    """Return a job's usage in the logged part of `period`, or NaNs if too little is logged."""
    requested_start, stop = period
    start = max(requested_start, find_log_coverage_start(job, mesh, period))
    all_runs = mesh.get_all_runs(job).runs
    runs = all_runs[(all_runs.start >= start) & (all_runs.start < stop)]
    values = mesh.compute_run_usage(runs, measure)
    is_ok = runs.outcome == Outcome.OK
    if measure.is_spending and not has_model_calls(mesh, job):
        values[:] = 0
    is_missing = is_ok & np.isnan(values)

    has_too_many_missing = is_missing.sum() > _MAX_MISSING_FRACTION * is_ok.sum()
    if has_too_many_missing or stop - start < min(DAY, stop - requested_start):
        return _PeriodUsage(total=np.nan, run_rate=np.nan, mean_per_ok_run=np.nan, token_basis=0)

    mean_per_ok_run = float(np.nanmean(values[is_ok])) if is_ok.any() else np.nan
    if measure.is_spending:
        values[is_missing] = mean_per_ok_run
    time_unit_count = (stop - start) / measure.period_seconds
    return _PeriodUsage(
        total=float(np.nansum(values)) / time_unit_count,
        run_rate=len(runs) / time_unit_count,
        mean_per_ok_run=mean_per_ok_run,
        token_basis=find_dominant_basis(runs, measure) if measure in SPENDING_MEASURES else 0,
    )


def find_log_coverage_start(job: Job, mesh: Mesh, period: Period) -> float:
    """Return the time from which the job's log is complete.

    That is the first record's start if the job predates its log, or inf if the job ran after the
    start of `period` but has no records. Otherwise it is -inf: no record means no run.
    """
    start_times = mesh.get_all_runs(job).start
    if not len(start_times):
        return np.inf if (job.last_run.start or 0) > period[0] else -np.inf
    first_start = float(start_times.min())
    tolerance_seconds = max(DAY, 2 * estimate_max_gap(mesh, job))
    is_at_retention_limit = len(start_times) >= mesh.scheduler.pruning_record_threshold
    was_just_enabled = (
        not is_at_retention_limit
        and first_start - tolerance_seconds < (job.edited_at or 0) <= first_start
    )
    predates_log = (
        job.created_at < min(first_start - tolerance_seconds, period[1])
        if job.created_at
        else is_at_retention_limit
    )
    starts_late = first_start > mesh.start + DAY
    return first_start if predates_log and starts_late and not was_just_enabled else -np.inf

"""Estimating each job's load from its runs, its state, or the other jobs."""

import math
from dataclasses import replace

import numpy as np

from cronloop.model.job import Job
from cronloop.model.load import Load, filter_enabled_loads
from cronloop.model.measure import SPENDING_MEASURES, Measure
from cronloop.model.mesh import Mesh
from cronloop.model.order_statistics import compute_median
from cronloop.model.policy import Policy
from cronloop.model.rates import estimate_observed_rate
from cronloop.model.run_array import Outcome, RunArray
from cronloop.model.schedule import RecurringSchedule
from cronloop.model.spending import compute_job_spending
from cronloop.model.timing import get_measured_window_hours, get_window_end


def impute_unknown_loads(loads: list[Load]) -> list[Load]:
    """Fill in unknown usage by median imputation, so that it does not count as zero.

    Parameters
    ----------
    loads : list of Load
        The loads of all jobs, from `compute_job_load`.

    Returns
    -------
    list of Load
        In the same order. A job with no run time gets its category's median, and an agentTurn job
        with no runs also gets the median spending. Spending that remains unknown gets an upper
        bound, unless a price is missing.
    """
    categories_with_rate = {
        load.job.category
        for load in filter_enabled_loads(loads)
        if load.occupancy and load.measured_occupancy
    }
    incomplete_categories = {load.job.category for load in loads if load.basis == "unknown"}
    median_run_times = {
        category: _compute_median_run_time(loads, category) for category in incomplete_categories
    }
    median_spending = {
        measure: _compute_median_spending(loads, measure) for measure in SPENDING_MEASURES
    }
    max_per_run = {
        measure: _find_max_mean_usage_per_run(loads, measure) for measure in SPENDING_MEASURES
    }
    imputed_loads = []
    for load in loads:
        category = load.job.category
        if load.fires_per_hour is None:
            load = replace(load, lacks_expected_rate=category in categories_with_rate)
        if load.basis == "unknown" and median_run_times[category] is not None:
            load = replace(load, run_time=median_run_times[category], basis="category median")
        has_no_runs = (load.is_estimated or load.basis == "unknown") and category == "agentTurn"
        for measure, spending in load.spending.items():
            if spending.mean_per_run is None and not spending.is_unpriced:
                spending = spending._replace(
                    mean_per_run=median_spending[measure] if has_no_runs else None,
                    max_per_run=max_per_run[measure],
                )
                load = replace(load, spending={**load.spending, measure: spending})
        imputed_loads.append(load)
    return imputed_loads


def _compute_median_run_time(loads: list[Load], category: str) -> float | None:
    """Return the median run time of the enabled jobs in `category`, or else of all its jobs.

    A run time that is only planned is excluded.
    """
    peers = [
        load
        for load in loads
        if load.job.category == category
        and load.run_time is not None
        and (load.job.planned_run_time is None or load.ok_run_time is not None)
    ]
    if not peers:
        return None
    return compute_median([load.run_time or 0.0 for load in filter_enabled_loads(peers) or peers])


def _compute_median_spending(loads: list[Load], measure: Measure) -> float | None:
    ok_means = [
        load.spending[measure].mean_per_ok_run for load in loads if measure in load.spending
    ]
    known_means = [mean for mean in ok_means if mean]
    return compute_median(known_means) if known_means else None


def _find_max_mean_usage_per_run(loads: list[Load], measure: str) -> float | None:
    """Return the largest mean usage per run in `measure`.

    Disabled jobs are included, so that disabling a job does not change the result.
    """
    existing_loads = [load for load in loads if load.job.state != "deleted"]
    return max(
        filter(
            None,
            (load.with_measure(measure).measure_spending.counted_mean for load in existing_loads),
        ),
        default=None,
    )


def compute_job_load(
    job: Job,
    mesh: Mesh,
    policy: Policy,
    duration_change_point: float,
    spending_change_point: float,
) -> Load:
    """Compute a job's load from its own records and state, without imputation.

    Parameters
    ----------
    job : Job
        The job to measure.
    mesh : Mesh
        The source of the job's records.
    policy : Policy
        Gives the window length and the minimum run count.
    duration_change_point, spending_change_point : float
        The start of the current segment of durations and of spending, in Unix seconds. Earlier runs
        are excluded from the respective mean.

    Returns
    -------
    Load
        In s/hr. Its `basis` says where the run time came from.
    """
    all_records = mesh.get_all_runs(job)
    job_records = mesh.get_scheduled_or_all_records(job)
    runs = job_records.timed_runs or all_records.timed_runs  # else the manual runs
    window_end = get_window_end(mesh, job, policy)
    latest_runs = runs.select_window_or_last_min_runs(window_end, policy)
    current_runs = latest_runs[latest_runs.start >= duration_change_point]
    spending_runs = current_runs[current_runs.start >= spending_change_point] or current_runs
    spending_by_measure = {
        measure: compute_job_spending(job, spending_runs, measure, mesh, policy)
        for measure in mesh.spending_measures
    }
    window_hours = get_measured_window_hours(mesh, policy) or math.inf
    window_records = all_records.select_between(mesh.end - policy.window_seconds)
    load = Load(
        job,
        run_time=None,
        basis="unknown",
        observed_rate=estimate_observed_rate(job, mesh, policy),
        measured_occupancy=float(window_records.timed_runs.counted.sum()) / window_hours,
        spending=spending_by_measure,
    )
    if not job.is_timed:
        load = replace(load, basis="not timed")
    elif _are_recent_scheduled_runs_skipped(job, job_records, mesh, policy):
        load = replace(load, basis="always skipped")
    elif len(runs):
        load = _copy_load_with_mean_run_time(load, current_runs, runs, policy)
        if duration_change_point > latest_runs.start[0]:
            load = replace(load, basis="new level", segment_start=duration_change_point)
        if window_end != mesh.end:
            # A job often stops after a series of fast failures, which underestimate its run time if
            # it were enabled again.
            load = load.with_ok_run_mean_if_larger()
    elif job.last_run.seconds:
        seconds = job.last_run.seconds
        if job.last_run.failed:
            seconds = min(seconds, job.timeout or math.inf)
        load = replace(load, run_time=seconds, basis="last duration")
    return load.apply_overrides(job)


def _copy_load_with_mean_run_time(
    load: Load, current_runs: RunArray, runs: RunArray, policy: Policy
) -> Load:
    """Return `load` with the mean of `current_runs`, or of the ok runs if the job has recovered."""
    ok_run_time = _compute_ok_run_time(current_runs, runs, policy)
    load = replace(load, basis="runs", ok_run_time=ok_run_time)
    if current_runs.is_failed.mean() > 0.5 and not runs.is_failed[-policy.min_runs :].any():
        ok_spending = {
            measure: spending._replace(mean_per_run=spending.mean_per_ok_run)
            for measure, spending in load.spending.items()
        }
        return replace(load, run_time=ok_run_time, spending=ok_spending)
    return replace(load, run_time=float(current_runs.counted.mean()))


def _compute_ok_run_time(current_runs: RunArray, runs: RunArray, policy: Policy) -> float | None:
    """Return the mean duration of the completed `current_runs`.

    If failures leave fewer than `policy.min_runs` of them, use the latest completed `runs`.
    """
    completed_runs = _filter_ok_or_undelivered_runs(current_runs)
    all_completed_runs = _filter_ok_or_undelivered_runs(runs)
    if (
        len(completed_runs) < policy.min_runs
        and len(all_completed_runs) > len(completed_runs)
        and current_runs.is_failed.any()
    ):
        completed_runs = all_completed_runs.select_window_or_last_min_runs(
            float(all_completed_runs.start[-1]), policy
        )
    return float(completed_runs.counted.mean()) if len(completed_runs) else None


def _filter_ok_or_undelivered_runs(runs: RunArray) -> RunArray:
    """Return the runs that completed their work, whether or not delivery succeeded."""
    return runs[(runs.outcome == Outcome.OK) | runs.is_undelivered]


def _are_recent_scheduled_runs_skipped(
    job: Job, job_records: RunArray, mesh: Mesh, policy: Policy
) -> bool:
    """Return whether the scheduler has skipped every recent scheduled run of `job`.

    The skips must span a whole window, or date back to the job's first record.
    """
    min_skip_count = policy.silent_after_fires
    is_skipped = job_records.is_skipped
    if (
        not job.enabled
        or len(job_records) < min_skip_count
        or not is_skipped[-min_skip_count:].all()
    ):
        return False
    longest_gap = job.schedule.longest_gap if isinstance(job.schedule, RecurringSchedule) else 0
    min_idle_seconds = max(policy.window_seconds, min_skip_count * longest_gap)
    idle_seconds = job_records.start[-1] - np.max(job_records.start[~is_skipped], initial=-np.inf)
    return bool(idle_seconds > min_idle_seconds > mesh.end - job_records.start[-1])

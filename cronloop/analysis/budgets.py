"""Budget details beyond the zone: daily history, reliance on estimates, and measured load.

The daily occupancy is computed with the current schedules.
"""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from cronloop.analysis import AnalysisContext
from cronloop.control import Zone, classify_zone, select_budget_loads
from cronloop.model import (
    DAY,
    HOUR,
    SPENDING_MEASURES,
    TIME_BUDGETS,
    FloatArray,
    Job,
    Load,
    Mesh,
    estimate_max_gap,
    impute_run_usage,
)

type GapSource = Literal["off", "unscheduled"]

_MIN_DOMINANT_LOAD_FRACTION = 0.5  # of a budget's load
_MIN_ESTIMATED_LOAD_FRACTION = 0.1


def compute_daily_budget_loads(context: AnalysisContext) -> pd.DataFrame:
    """Return each budget's occupancy (columns) at the end of each day (rows)."""
    table = sum_columns_by_budget(_compute_daily_job_loads(context, "seconds"), context.mesh)
    for budget_name in context.policy.spending_budgets:
        table[budget_name] = _compute_daily_job_loads(context, budget_name).sum(axis=1)
    return table


def _compute_daily_job_loads(context: AnalysisContext, measure: str) -> pd.DataFrame:
    """Return each enabled job's occupancy (columns) at the end of each day (rows)."""
    mesh = context.mesh
    start_time = max(mesh.start, mesh.end - context.policy.lookback_seconds)
    midnights = (
        mesh.date_formatter.list_day_boundaries(start_time) if len(mesh.records) else np.empty(0)
    )
    day_ends = np.minimum(midnights[1:] - 0.001, mesh.end)
    loads = context.prediction.list_enabled_loads(measure)
    columns = {load.job.id: _compute_occupancy_history(load, day_ends, context) for load in loads}
    index = pd.to_datetime(midnights[:-1], unit="s", utc=True).tz_convert(mesh.timezone)
    return pd.DataFrame(columns, index.rename("day"), dtype=float)


def sum_columns_by_budget(job_table: pd.DataFrame, mesh: Mesh) -> pd.DataFrame:
    """Sum `job_table`, which has one column per job, into one column per budget."""
    totals = {}
    for budget in TIME_BUDGETS:
        job_ids = [
            job_id
            for job_id in job_table.columns
            if mesh.jobs_by_id[job_id].belongs_to_budget(budget)
        ]
        totals[budget] = job_table[job_ids].sum(axis=1)
    return pd.DataFrame(totals)


def _compute_occupancy_history(
    load: Load, day_ends: FloatArray, context: AnalysisContext
) -> FloatArray:
    job = load.job
    starts = context.mesh.get_scheduled_or_all_records(job).timed_runs.start
    current_occupancy = load.occupancy or 0.0
    if not len(starts) or not current_occupancy:
        return np.full(len(day_ends), current_occupancy)

    # `runaway_rate` describes only the present, not the history.
    scheduled_load = replace(load, job=replace(job, runaway_rate=None))
    occupancy = (
        _compute_window_means(load, day_ends, context)
        * (scheduled_load.occupancy or 0)
        / (load.mean_per_run or 1)
    )
    if not job.allows_overlap and not load.measure.is_spending:
        occupancy = np.minimum(occupancy, HOUR)

    # A job has no load before its first record, unless it was created before its log begins.
    first_gap_seconds = min(estimate_max_gap(context.mesh, job), context.policy.window_seconds)
    active_since = min(starts[0] - first_gap_seconds, job.created_at or np.inf)
    occupancy[day_ends < active_since] = 0
    occupancy[-1] = current_occupancy
    return occupancy


def _compute_window_means(load: Load, day_ends: FloatArray, context: AnalysisContext) -> FloatArray:
    """Return the mean per run in the window that ends at each of `day_ends`.

    A window starts at the latest step change that had lasted `level_hold_days` by its end.
    """
    policy = context.policy
    runs = context.mesh.get_scheduled_or_all_records(load.job).timed_runs
    stop_indices = np.maximum(np.searchsorted(runs.start, day_ends, "right"), 1)
    start_indices = np.searchsorted(runs.start, day_ends - policy.window_seconds, "right")
    start_indices = np.clip(start_indices, 0, np.maximum(stop_indices - policy.min_runs, 0))

    segments = context.drift[load.job.id].segments
    step_times = [
        load.segment_start,
        *(segment.start for segment in segments if segment.shape == "step"),
    ]
    for step_time in filter(None, step_times):
        has_persisted = day_ends >= step_time + policy.level_hold_days * DAY
        start_indices = np.clip(
            np.searchsorted(runs.start, step_time) * has_persisted, start_indices, stop_indices - 1
        )

    cumulative_sums = np.append(
        0, np.cumsum(impute_run_usage(runs, load.measure, context.mesh, load.mean_per_run))
    )
    return np.asarray(
        (cumulative_sums[stop_indices] - cumulative_sums[start_indices])
        / (stop_indices - start_indices)
    )


def list_non_green_budgets(context: AnalysisContext) -> list[str]:
    return [
        budget_name
        for budget_name in context.budgets
        if context.status[budget_name].zone != Zone.GREEN
    ]


def list_significant_estimates(budget_name: str, context: AnalysisContext) -> list[float]:
    """Return the budget's estimated loads if they are significant, or else an empty list.

    They are significant if they determine the zone, or exceed half of the budget's load (a tenth,
    if the budget is amber or red).
    """
    status = context.status[budget_name]
    if not status.occupancy:
        return []
    estimated_loads = [
        load.occupancy or 0
        for load in _list_nonzero_loads(budget_name, context)
        if load.is_estimated
    ]
    changes_zone = (
        classify_zone(status.occupancy - sum(estimated_loads), context.policy.budget(budget_name))
        != status.zone
    )
    is_large_fraction = (
        sum(estimated_loads)
        > (_MIN_ESTIMATED_LOAD_FRACTION if status.zone.is_over else _MIN_DOMINANT_LOAD_FRACTION)
        * status.occupancy
    )
    return estimated_loads if changes_zone or is_large_fraction else []


def find_dominant_job(budget_name: str, context: AnalysisContext) -> tuple[Job, float] | None:
    """Return the job with over half the load of a multi-job budget and its fraction, or None."""
    budget_loads = _list_nonzero_loads(budget_name, context)
    total_load = context.status[budget_name].occupancy
    for load in budget_loads:
        if (
            total_load
            and len(budget_loads) > 1
            and (share := (load.occupancy or 0) / total_load) > _MIN_DOMINANT_LOAD_FRACTION
        ):
            return load.job, share
    return None


def _list_nonzero_loads(budget_name: str, context: AnalysisContext) -> list[Load]:
    return [load for load in context.prediction.list_enabled_loads(budget_name) if load.occupancy]


def is_spending_lower_bound(budget_name: str, context: AnalysisContext) -> bool:
    """Return whether the budget's jobs may spend more than the logs show."""
    return budget_name in SPENDING_MEASURES and any(
        load.occupancy is None or load.measure_spending.is_lower_bound
        for load in context.prediction.list_enabled_loads(budget_name)
    )


def is_measured_over_setpoint(budget_name: str, context: AnalysisContext) -> bool:
    """Return whether the budget is green by its schedules, but not by its measured load."""
    status = context.status[budget_name]
    return status.zone == Zone.GREEN and (status.measured or 0) >= status.setpoint


def find_measured_gap_source(budget_name: str, context: AnalysisContext) -> Job | GapSource | None:
    """Return the main source of the gap between the budget's occupancy and its measured load.

    The source is one enabled job, "off" for all disabled jobs, or "unscheduled" for all runs that
    no schedule started. Return None if the gap is small and does not change the zone.
    """
    status = context.status[budget_name]
    if status.occupancy is None or status.measured is None:
        return None
    gap = status.occupancy - status.measured
    is_small = abs(gap) <= context.policy.measured_gap * min(status.occupancy, status.measured)
    if (
        is_small
        and classify_zone(status.measured, context.policy.budget(budget_name)) == status.zone
    ):
        return None
    contributions: list[tuple[Job | GapSource, float]] = []
    disabled_total = unscheduled_total = 0.0
    is_entire_mesh = budget_name in TIME_BUDGETS and context.covers_all_runs(budget_name)
    for load in select_budget_loads(context.loads, "mesh" if is_entire_mesh else budget_name):
        if load.job.enabled:
            unscheduled_load = _compute_unscheduled_load(load, context)
            unscheduled_total += unscheduled_load
            job_gap = (load.occupancy or 0) - load.measured_load + unscheduled_load
            contributions.append((load.job, job_gap))
        else:
            disabled_total += load.measured_load
    contributions += [("off", -disabled_total), ("unscheduled", -unscheduled_total)]
    source, _ = max(contributions, key=lambda contribution: contribution[1] * gap)
    return source


def _compute_unscheduled_load(load: Load, context: AnalysisContext) -> float:
    """Return the part of the job's measured load triggered manually, by a push or by a backfill."""
    mesh = context.mesh
    window_runs = mesh.get_all_runs(load.job).select_between(
        mesh.end - context.policy.window_seconds
    )
    amounts = np.nan_to_num(mesh.compute_run_usage(window_runs, load.measure))
    return load.measured_load * float(
        amounts[~window_runs.rows["scheduled"]].sum() / (amounts.sum() or 1)
    )

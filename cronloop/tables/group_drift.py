"""Drift in any statistic of any run column, for each job or each group of a job's runs."""

from typing import Any

import numpy as np
import pandas as pd

from cronloop.analysis import AnalysisContext
from cronloop.drift import Drift
from cronloop.drift.job_drift import (
    RUN_TIME_VERDICTS,
    detect_job_change,
    discard_unrepresentative_verdict,
)
from cronloop.drift.samples import HALF_TICK_SECONDS, STATISTICS, Samples, aggregate_by_day
from cronloop.model import (
    BUDGET_MEASURES,
    FAILED_STATUSES,
    InputError,
    Load,
    Measure,
    validate_argument_choice,
)
from cronloop.tables.drift import build_drift_table


def build_group_drift_table(
    context: AnalysisContext, runs: pd.DataFrame, measure: str, statistic: str, by: str | None
) -> pd.DataFrame:
    """Return the table of `Audit.detect_drift` for `runs`, a table from `build_runs_table`."""
    is_failure_rate = measure == "failure_rate"
    validate_argument_choice("statistic", statistic, ["mean"] if is_failure_rate else STATISTICS)
    if by is not None:
        validate_argument_choice("by", by, [str(name) for name in runs.columns.drop("job_id")])
    # As in the default verdict, manual runs count only if a job has no others.
    runs = runs[runs.scheduled | ~runs.scheduled.groupby(runs.job_id).transform("any")]
    values = _select_values(runs, measure).to_numpy()
    times = (runs.start - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
    outcomes = np.column_stack(
        [runs.status == "ok", runs.status.isin(FAILED_STATUSES), runs.status == "timeout"]
    )
    groups = runs[by] if by else pd.Series(0, runs.index)
    indices_by_group: dict[Any, Any] = runs.groupby([runs.job_id, groups.factorize()[0]]).indices
    group_counts = pd.Series([job_id for job_id, _ in indices_by_group]).value_counts()
    # The Bonferroni correction keeps each job's false-alarm rate, however many groups it has.
    policies = {
        count: context.policy.replace(false_alarm_rate=context.policy.false_alarm_rate / count)
        for count in set(group_counts)
    }

    is_daily = statistic != "mean" or is_failure_rate
    has_added_load = not is_daily and measure in BUDGET_MEASURES
    drifts = []
    details = []
    for (job_id, _), indices in indices_by_group.items():
        job = context.mesh.jobs_by_id[job_id]
        known_indices = indices[np.isfinite(values[indices])]
        samples = Samples.from_non_negative(times[known_indices], values[known_indices])
        samples = aggregate_by_day(samples, statistic) if is_daily else samples
        detection = detect_job_change(samples, job, context.mesh, policies[group_counts[job_id]])
        if not is_failure_rate:
            detection = discard_unrepresentative_verdict(detection, job, context.mesh)
        load = context.get_load(job).with_measure(measure)
        drift = Drift(**vars(detection), job=job, measure=load.measure, _mesh=context.mesh)
        drifts.append(drift)
        added_load = _compute_added_load(drift, load, context) if has_added_load else None
        recent_indices = indices[times[indices] > detection.end - context.policy.lookback_seconds]
        details.append((added_load, *outcomes[recent_indices].sum(axis=0)))

    table = build_drift_table(drifts, {})
    detail_columns = ["added", "ok_runs", "failed_runs", "timeouts"]
    detail_table = pd.DataFrame(details, table.index, detail_columns)
    table[detail_columns] = detail_table.astype(table.dtypes[detail_columns])
    if measure == Measure.SECONDS:
        table["verdict"] = table.verdict.replace(RUN_TIME_VERDICTS)
    if by:
        labels = groups.iloc[[indices[0] for indices in indices_by_group.values()]]
        if labels.dtype.kind == "f":  # a missing value turns integers into floats
            labels = labels.convert_dtypes()
        table = table.set_index(labels.rename(f"{by}_own" if by in table else by), append=True)
    return table.sort_values("change_pct", ascending=False, kind="stable")


def _select_values(runs: pd.DataFrame, measure: str) -> pd.Series[float]:
    """Return each run's value in `measure`, or NaN if the run is not tested."""
    numeric_columns = [str(name) for name in runs.select_dtypes(["number", "bool"])]
    validate_argument_choice("measure", measure, [*numeric_columns, "failure_rate"])
    if measure == "failure_rate":
        return runs.status.isin(FAILED_STATUSES).astype(float).mask(runs.status == "cancelled")
    values = runs["counted" if measure == Measure.SECONDS else measure].astype(float)
    values = values.where(runs.status == "ok")
    if values.min() < 0 and measure not in (Measure.COST, "late"):  # credits and early starts
        raise InputError(f"`measure` must be from 0 up, but {measure!r} has {values.min():g}.")
    return values.where(values >= 0)


def _compute_added_load(drift: Drift, load: Load, context: AnalysisContext) -> float | None:
    """Return the load that a group's change adds to its job, or None if the group has stopped."""
    change = drift.change_point
    if not change or not drift.job.enabled:
        return None
    job_runs = context.mesh.get_scheduled_or_all_records(drift.job).ok_runs
    idle_seconds = job_runs.start[-1] - drift.samples.times[-1]
    if idle_seconds > max(drift.policy.window_seconds, np.diff(drift.samples.times).max()):
        return None
    job_run_count = np.sum(job_runs.start > change.after.times[0] - HALF_TICK_SECONDS)
    added_per_run = (change.after.mean - change.before.mean) * len(change.after) / job_run_count
    return load.with_mean_per_run(added_per_run).occupancy

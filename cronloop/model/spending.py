"""The tokens and cost that a job's runs use. An unknown value is never treated as zero."""

from typing import NamedTuple

import numpy as np

from cronloop.model.job import Job
from cronloop.model.measure import Measure
from cronloop.model.mesh import Mesh
from cronloop.model.policy import Policy
from cronloop.model.run_array import MISSING_CODE, BoolArray, FloatArray, Outcome, RunArray
from cronloop.model.timing import get_measured_window_hours


class Spending(NamedTuple):
    """One job's usage in one measure, tokens or cost. None means unknown."""

    mean_per_run: float | None
    mean_per_ok_run: float | None = None
    measured_per_day: float = 0.0  # in the window
    is_lower_bound: bool = False
    is_unpriced: bool = False
    counted_mean: float | None = None  # over the runs that have a value, including failed runs
    max_per_run: float | None = None  # an upper bound, if `mean_per_run` is unknown


def compute_job_spending(
    job: Job, current_runs: RunArray, measure: Measure, mesh: Mesh, policy: Policy
) -> Spending:
    """Compute a job's mean usage per run, and its measured usage per day.

    Parameters
    ----------
    job : Job
        The job to measure.
    current_runs : RunArray
        The job's latest runs, since its last change point.
    measure : Measure
        The quantity to average.
    mesh : Mesh
        The source of the job's records and of the prices.
    policy : Policy
        Gives the window length and the minimum run count.

    Returns
    -------
    Spending
        Zero for a job that calls no model. The means are None if a price is missing or a run's
        usage cannot be imputed.
    """
    if not has_model_calls(mesh, job):
        return Spending(0.0, 0.0)
    mean_per_ok_run = _estimate_mean_per_ok_run(job, current_runs, measure, mesh, policy)

    window_runs = mesh.get_all_runs(job).select_between(mesh.end - policy.window_seconds).runs
    window_days = (get_measured_window_hours(mesh, policy) or np.inf) / 24
    measured_per_day = (
        float(np.nansum(impute_run_usage(window_runs, measure, mesh, mean_per_ok_run)))
        / window_days
    )

    if measure == Measure.COST and list_unpriced_models(mesh, current_runs):
        return Spending(None, None, measured_per_day, is_unpriced=True)
    logged_values = _compute_usage_without_credits(current_runs, measure, mesh)
    is_uncounted_failure = _compute_non_ok_without_usage_mask(current_runs, logged_values)
    # If the latest runs all failed without a count, or there are none, they give no size.
    mean_per_run = (
        mean_per_ok_run
        if is_uncounted_failure[-policy.min_runs :].all()
        else float(impute_run_usage(current_runs, measure, mesh, mean_per_ok_run).mean())
    )
    if mean_per_run is None or np.isnan(mean_per_run):
        return Spending(None, None, measured_per_day)
    return Spending(
        mean_per_run,
        mean_per_ok_run,
        measured_per_day,
        is_lower_bound=bool(current_runs.has_partial_token_count or is_uncounted_failure.any()),
        counted_mean=_compute_finite_mean(logged_values) or mean_per_ok_run,
    )


def _estimate_mean_per_ok_run(
    job: Job, current_runs: RunArray, measure: Measure, mesh: Mesh, policy: Policy
) -> float | None:
    """Return the mean of the current ok runs, else of the last scheduled or manual ones."""
    for runs, run_count in (
        (current_runs, len(current_runs)),
        (mesh.get_scheduled_or_all_records(job), policy.min_runs),
        (mesh.get_all_runs(job), policy.min_runs),
    ):
        ok_runs = runs[runs.outcome == Outcome.OK]
        if runs is not current_runs:
            ok_runs = _copy_with_latest_model(ok_runs, current_runs)
        values = mesh.compute_run_usage(ok_runs, measure)
        if len(known_values := values[values >= 0]):
            return float(known_values[-run_count:].mean())
    return None


def _copy_with_latest_model(runs: RunArray, current_runs: RunArray) -> RunArray:
    """Return `runs` as if they had used the last model in `current_runs`, and so its price."""
    rows = runs.rows.copy()
    for latest in current_runs[current_runs.rows["model"] != MISSING_CODE].rows[-1:]:
        rows["cost"][rows["model"] != latest["model"]] = np.nan
        rows[["model", "provider"]] = latest[["model", "provider"]]
    return RunArray(rows)


def _compute_usage_without_credits(runs: RunArray, measure: Measure, mesh: Mesh) -> FloatArray:
    """Return each run's usage, with NaN for a credit: it does not recur with the schedule."""
    values = mesh.compute_run_usage(runs, measure)
    return np.where(values < 0, np.nan, values)


def impute_run_usage(
    runs: RunArray, measure: Measure, mesh: Mesh, fill_value: float | None
) -> FloatArray:
    """Return each run's usage in `measure`, with `fill_value` for missing values.

    A run that is not ok and has no token count uses 0.
    """
    values = _compute_usage_without_credits(runs, measure, mesh)
    values = np.where(_compute_non_ok_without_usage_mask(runs, values), 0, values)
    return np.where(np.isnan(values), np.nan if fill_value is None else fill_value, values)


def _compute_non_ok_without_usage_mask(runs: RunArray, values: FloatArray) -> BoolArray:
    return np.asarray((runs.outcome != Outcome.OK) & np.isnan(values) & ~(runs.tokens > 0))


def _compute_finite_mean(values: FloatArray) -> float | None:
    known_values = values[np.isfinite(values)]
    return float(known_values.mean()) if len(known_values) else None


def list_unpriced_models(mesh: Mesh, records: RunArray) -> list[str]:
    """Return the models in `records` that have neither a logged cost nor a price.

    If any prices are set, an ok run that names a model needs a price even without a token
    count.
    """
    has_model = (records.outcome == Outcome.OK) & (records.rows["model"] != MISSING_CODE)
    needs_price = (records.tokens > 0) | (has_model & np.isnan(records.tokens) & bool(mesh.prices))
    lacks_price = np.isnan(mesh.get_unit_prices(records)[:, 0]) & np.isnan(records.rows["cost"])
    return [
        f"{provider}/{model}".removeprefix("/") if model else "runs that name no model"
        for provider, model in mesh.list_provider_models(records[needs_price & lacks_price])
    ]


def has_model_calls(mesh: Mesh, job: Job) -> bool:
    rows = mesh.get_all_runs(job).rows
    has_model_usage = (rows["model"] != MISSING_CODE) | (rows["tokens"] > 0) | (rows["cost"] > 0)
    return job.category == "agentTurn" or bool(has_model_usage.any())

"""Builds the overview and the per-job figures from an audit's results."""

import pandas as pd

from cronloop.analysis import AnalysisContext
from cronloop.analysis.drift import DriftAnalysis
from cronloop.analysis.health.assessment import HealthAssessment
from cronloop.analysis.health.finding import BROKEN_KINDS
from cronloop.control import list_nonempty_time_budget_names
from cronloop.model import (
    SPENDING_MEASURES,
    TIME_BUDGETS,
    InputError,
    Job,
    Measure,
    format_list,
    get_budget_measure,
    pluralize,
    validate_argument_choice,
)
from cronloop.plots.drift import plot_job_drift
from cronloop.plots.overview import LoadSelection, overview
from cronloop.plots.style import SvgFigure
from cronloop.tables.drift import build_segments_table
from cronloop.tables.health import build_incidents_table
from cronloop.tables.runs import build_runs_table, mask_message_variables

# Kinds of finding that appear in a figure's title.
_TITLE_FINDING_KINDS = (
    *BROKEN_KINDS,
    "near-timeout",
    "overrun",
    "missed-fires",
    "repeating",
    "awaiting-run",
)
_LOW_LOAD_FRACTION = 1 / 3  # of the setpoint


def select_default_measure(context: AnalysisContext) -> Measure:
    """Return the fullest budget's measure, or tokens if logged and a time budget's load is low."""
    budget_name = context.find_fullest_budget()
    status = context.status[budget_name]
    has_low_load = (
        budget_name in TIME_BUDGETS
        and (status.occupancy or 0) < _LOW_LOAD_FRACTION * status.setpoint
    )
    return (
        Measure.TOKENS
        if has_low_load and "tokens" in context.mesh.measures
        else get_budget_measure(budget_name)
    )


def plot_mesh_overview(
    drifts: DriftAnalysis,
    health: HealthAssessment,
    planned_job_ids: list[str],
    period: object,
    measure: Measure | None,
    budget: str | None,
    narrow: bool,
) -> SvgFigure:
    context = drifts.context
    mesh = context.mesh
    if budget is not None:
        validate_argument_choice("budget", budget, TIME_BUDGETS + SPENDING_MEASURES)
    measure = measure or (get_budget_measure(budget) if budget else select_default_measure(context))
    if measure not in (*mesh.measures, *context.policy.spending_budgets):
        remedy = " Set [prices] in a config." if "tokens" in mesh.measures else ""
        raise InputError(f"No run has a value for {measure}.{remedy}")
    time_budgets = list_nonempty_time_budget_names(context.status)
    budget_name = budget or (
        measure if measure.is_spending else context.find_fullest_budget(time_budgets)
    )
    covers_all_jobs = context.covers_all_runs(budget_name)
    has_zone_lines = budget_name in context.status and get_budget_measure(budget_name) == measure
    selection = LoadSelection(
        budget_name="" if covers_all_jobs else budget_name,
        job_ids=[
            job.id for job in mesh.all_jobs if covers_all_jobs or job.belongs_to_budget(budget_name)
        ],
        budget=context.policy.budget(budget_name) if has_zone_lines else None,
        planned_job_ids=planned_job_ids,
        categories={job.id: job.category for job in mesh.all_jobs if len(time_budgets) > 1},
    )
    runs = mesh.runs
    runs[measure.runs_column] = mesh.compute_run_usage(mesh.records.runs, measure)
    return overview(
        runs,
        build_segments_table(
            [drift for drift in drifts.get_drifts(measure) if len(drift.segments) > 1]
        ),
        build_incidents_table(health.incidents),
        load=selection,
        names={job.id: job.label for job in mesh.all_jobs},
        measure=measure,
        period=None if period is None else mesh.parse_period(period),
        zone=mesh.timezone,
        policy=context.policy,
        narrow=narrow,
    )


def plot_job_history(
    job: Job,
    drifts: DriftAnalysis,
    health: HealthAssessment,
    period: object,
    measure: Measure,
    color_by: str | None,
    with_tests: bool = True,
    narrow: bool = False,
) -> SvgFigure:
    mesh = drifts.context.mesh
    drift = drifts.find_job_drift(job.id, measure)
    if drift is None:
        remedy = (
            " Give its model a price under [prices]." if len(drifts.get_job_drifts(job)) > 1 else ""
        )
        raise InputError(f"{job.label} has no {measure} on record.{remedy}")
    runs = build_runs_table(mesh, [job])
    if color_by == "message":
        runs["message"] = mask_message_variables(runs)
    return plot_job_drift(
        drift,
        runs,
        color_by=_resolve_color_column(color_by, runs),
        period=None if period is None else mesh.parse_period(period),
        timezone=mesh.timezone,
        health_labels=_list_missing_value_labels(runs, measure)
        if measure.is_spending
        else list_health_labels(job, health),
        end_time=mesh.end if job.enabled else None,
        with_tests=with_tests,
        is_narrow=narrow,
    )


def list_health_labels(job: Job, health: HealthAssessment) -> list[str]:
    """Return up to two short labels for the findings on `job`.

    A drift verdict considers only ok runs, so these labels replace "steady".
    """
    return [
        finding.kind.replace("-", " ")
        for finding in health.get_job_findings(job)
        if finding.kind in _TITLE_FINDING_KINDS
    ][:2]


def _list_missing_value_labels(runs: pd.DataFrame, measure: Measure) -> list[str]:
    missing_count = int(runs[measure][runs.status == "ok"].isna().sum())
    return [f"unknown in {pluralize(missing_count, 'ok run')}"] if missing_count else []


def _resolve_color_column(color_by: str | None, runs: pd.DataFrame) -> str:
    if color_by is not None and color_by in runs:
        return color_by
    if color_by in (None, "outcome"):
        return "status"
    columns = format_list(list(runs.columns), 30)
    raise InputError(f"`by=`: the runs have no column {color_by!r}. They have {columns}.")

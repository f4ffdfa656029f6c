"""Messages about the budgets: their zones, source data, peak hours and bill."""

from collections.abc import Iterator

import pandas as pd

from cronloop.analysis import AnalysisContext
from cronloop.analysis.budgets import (
    find_dominant_job,
    find_measured_gap_source,
    is_measured_over_setpoint,
    is_spending_lower_bound,
    list_non_green_budgets,
    list_significant_estimates,
)
from cronloop.analysis.peaks import Peaks
from cronloop.control import BudgetStatus, Zone, select_budget_loads, sum_known_occupancy
from cronloop.messages import Block, Bullets, Paragraph, Table
from cronloop.model import (
    SPENDING_MEASURES,
    Mesh,
    filter_enabled_loads,
    format_duration,
    format_list,
    format_load_value,
    format_load_with_unit,
    format_number,
    join_sentences,
    pluralize,
)
from cronloop.storage.audit_paths import EXAMPLE_NOTES
from cronloop.tables.budgets import build_budget_status_table, build_jobs_table
from cronloop.tables.columns import index_by_job_label, select_nonempty_columns

_GAP_SOURCE_LABELS = {
    "off": "jobs that are now disabled or deleted",
    "unscheduled": "manual runs and backfills",
}
_MAX_TOP_JOB_COUNT = 10
_MAX_COLLISION_COUNT = 3


def render_audit_header(context: AnalysisContext) -> Iterator[Block]:
    if context.origin:
        yield Paragraph("This is a what-if, and not the scheduler as it is.", "strong")
    yield Paragraph(context.paths.example_note, "aside")
    yield Paragraph(describe_source_counts_and_age(context.mesh), "aside")


def describe_source_counts_and_age(mesh: Mesh) -> str:
    """Describe the source, its job and record counts, and the age of its newest record."""
    disabled_count = sum(not job.enabled for job in mesh.current_jobs)
    jobs_text = f"{pluralize(len(mesh.current_jobs), 'job')} ({disabled_count:,} disabled)"
    source_text = f"{mesh.scheduler.title} as of {mesh.as_of:%Y-%m-%d %H:%M} UTC: {jobs_text}"
    if not len(mesh.records):
        return f"{source_text} and no run records."
    span_text = format_duration(mesh.end - mesh.start)
    age_seconds = mesh.read_at - mesh.end
    return join_sentences(
        f"{source_text} and {pluralize(len(mesh.records), 'record')} over {span_text}.",
        age_seconds > 1 and f"The newest is {format_duration(age_seconds)} old.",
    )


def render_data_notes(notes: list[str]) -> Iterator[Bullets]:
    yield Bullets(
        [note for note in notes if note not in EXAMPLE_NOTES.values()], "Notes on the data"
    )


def render_budget_status(context: AnalysisContext) -> Iterator[Block]:
    yield Paragraph(describe_zones(context), "strong")
    status_table = build_budget_status_table(context).loc[context.budgets]
    yield Table(
        select_nonempty_columns(status_table, "zone occupancy setpoint ceiling measured if_revived")
    )
    spending_budgets_text = " or ".join(context.policy.spending_budgets)
    yield Paragraph(
        f"All values are in "
        f"s/hr{spending_budgets_text and f', but those of {spending_budgets_text} are for a day'}.",
        "aside",
    )
    for budget_name in context.budgets:
        yield Paragraph(describe_occupancy_vs_measured_load(budget_name, context))
    yield Paragraph(describe_unbudgeted_spending(context))


def describe_unbudgeted_spending(context: AnalysisContext) -> str:
    """Describe the jobs' tokens and cost, for the measures that have no ceiling."""
    unbudgeted_measures = [
        measure for measure in context.mesh.spending_measures if measure not in context.status
    ]
    load_texts = []
    for measure in unbudgeted_measures:
        load_text = format_load_value(
            sum_known_occupancy(select_budget_loads(filter_enabled_loads(context.loads), measure)),
            measure,
        )
        prefix = context.recent_runs.get_accuracy_prefix(
            measure, is_spending_lower_bound(measure, context)
        )
        load_texts.append(f"{prefix}{load_text} {measure.load_unit}")
    if not load_texts:
        return ""
    hint = f"To hold them to a budget, set {unbudgeted_measures[0]} under [ceilings] in a config."
    return f"On the current schedules, the jobs use {format_list(load_texts)}. {hint}"


def render_top_jobs(context: AnalysisContext) -> Iterator[Block]:
    jobs = index_by_job_label(build_jobs_table(context).query("enabled"), context.mesh)
    fullest_budget = context.find_fullest_budget()
    sort_column = (
        f"{fullest_budget}_per_day" if fullest_budget in SPENDING_MEASURES else "occupancy"
    )
    top_jobs = jobs.sort_values(sort_column, ascending=False, kind="stable").head(
        _MAX_TOP_JOB_COUNT
    )
    columns = "occupancy category schedule run_time basis tokens_per_day cost_per_day"
    yield Table(select_nonempty_columns(top_jobs, columns), "Top jobs")
    if omitted_count := len(jobs) - len(top_jobs):
        yield Paragraph(f"{pluralize(omitted_count, 'lighter job')} not shown: use --json.")


def describe_zones(context: AnalysisContext) -> str:
    unknown_rate_count = sum(
        load.fires_per_hour is None for load in filter_enabled_loads(context.loads)
    )
    unknown_rate_message = (
        f"There are too few runs of {pluralize(unknown_rate_count, 'job')} to show a rate."
    )
    return join_sentences(
        f"{describe_zones_briefly(context)}{describe_scheduling_restriction(context)}.",
        describe_dominant_job(context),
        list_non_green_budgets(context) and unknown_rate_count and unknown_rate_message,
    )


def describe_zones_briefly(context: AnalysisContext) -> str:
    if not context.loads:
        return "There are no jobs and no runs, so there is nothing to evaluate"
    if non_green_budgets := list_non_green_budgets(context):
        return format_list(
            [_describe_budget_zone(budget_name, context) for budget_name in non_green_budgets]
        )
    budget_names = context.budgets
    flagged_budgets = [
        budget_name
        for budget_name in budget_names
        if is_measured_over_setpoint(budget_name, context)
    ]
    if flagged_budgets or len(budget_names) == 1:
        return "; ".join(
            _describe_budget_zone(budget_name, context)
            for budget_name in flagged_budgets or budget_names
        )
    estimates_suffix = ", on estimates" if list_significant_estimates("mesh", context) else ""
    return f"{format_list(budget_names)} are green{estimates_suffix}"


def _describe_budget_zone(budget_name: str, context: AnalysisContext) -> str:
    status = context.status[budget_name]
    verb = "are" if budget_name == "tokens" else "is"
    if status.occupancy is None:
        return f"{budget_name} {verb} unknown"
    if is_measured_over_setpoint(budget_name, context):
        return (
            f"{budget_name} ran {format_load_with_unit(status.measured, budget_name)}, "
            f"but {verb} green as scheduled"
        )
    accuracy_suffix = " or more" if is_spending_lower_bound(budget_name, context) else ""
    if context.recent_runs.compute_estimate_mask(budget_name).any():
        accuracy_suffix += " (estimated)"
    message = (
        f"{budget_name} {verb} {status.zone} at "
        f"{_format_occupancy(budget_name, status)}{accuracy_suffix}"
    )
    estimated_loads = list_significant_estimates(budget_name, context)
    other_estimated_loads = [
        list_significant_estimates(other_budget, context)
        for other_budget in context.budgets
        if other_budget != budget_name
    ]
    if not estimated_loads or (budget_name == "mesh" and estimated_loads in other_estimated_loads):
        return message
    estimated_jobs_text = f"for {pluralize(len(estimated_loads), 'job')} with no runs"
    return (
        f"{message} ({format_load_value(sum(estimated_loads), budget_name)} of it "
        f"estimated, {estimated_jobs_text})"
    )


def _format_occupancy(budget_name: str, status: BudgetStatus) -> str:
    """Format the occupancy without rounding it up to a setpoint or ceiling that it is below."""
    occupancy = status.occupancy or 0
    occupancy_text = format_load_with_unit(occupancy, budget_name)
    threshold_texts = [
        format_load_with_unit(threshold, budget_name)
        for threshold in (status.setpoint, status.ceiling)
        if occupancy < threshold
    ]
    return f"just under {occupancy_text}" if occupancy_text in threshold_texts else occupancy_text


def describe_scheduling_restriction(context: AnalysisContext) -> str:
    """Return a clause that says where not to schedule new jobs, or "" if nothing is restricted."""
    if not any(map(context.policy.is_ceiling_enforced, list_non_green_budgets(context))):
        return ""
    has_capacity_elsewhere = context.status["mesh"].zone == Zone.GREEN and len(context.budgets) > 1
    if set(list_non_green_budgets(context)) <= set(SPENDING_MEASURES):
        return ": add no job that uses tokens"
    return f": schedule nothing new {'there' if has_capacity_elsewhere else 'at all'}"


def describe_dominant_job(context: AnalysisContext) -> str:
    budget_name = context.find_fullest_budget(list_non_green_budgets(context))
    job_and_share = find_dominant_job(budget_name, context)
    return (
        f"{job_and_share[1]:.0%} of {budget_name} is one job, {job_and_share[0].label}."
        if job_and_share
        else ""
    )


def describe_occupancy_vs_measured_load(budget_name: str, context: AnalysisContext) -> str:
    """Explain why the occupancy differs from the measured load, if the difference is large."""
    gap_source = find_measured_gap_source(budget_name, context)
    if not gap_source:
        return ""
    status = context.status[budget_name]
    source_label = (
        _GAP_SOURCE_LABELS[gap_source] if isinstance(gap_source, str) else gap_source.label
    )
    return (
        f"{budget_name}: {_format_occupancy(budget_name, status)} projected from the current "
        f"schedules; {format_load_with_unit(status.measured, budget_name)} measured over the last "
        f"{pluralize(context.policy.window_days, 'day')}. Largest difference: {source_label}."
    )


def render_peak_hours(peaks: Peaks, context: AnalysisContext) -> Iterator[Block]:
    hourly_load = peaks.hourly["mesh"]
    if hourly_load.any():
        mean_by_hour = hourly_load.groupby(pd.DatetimeIndex(hourly_load.index).hour).mean()
        yield Paragraph(
            f"The busiest hour starts at {mean_by_hour.idxmax():02d}:00 ({context.mesh.timezone}): "
            f"{format_number(mean_by_hour.max())} s of run time, against a mean of "
            f"{format_number(hourly_load.mean())} s."
        )
    collisions = [
        collision for collision in peaks.collisions if collision.budget in context.budgets
    ]
    for collision in collisions[:_MAX_COLLISION_COUNT]:
        job_labels = [context.mesh.jobs_by_id[job_id].label for job_id in collision.jobs]
        message = f"At {collision.hour:02d}:00, {collision.budget} reached its ceiling"
        yield Paragraph(
            f"{message} on {pluralize(collision.times, 'day')}, with {format_list(job_labels)}."
        )

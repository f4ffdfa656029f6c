"""The five-line summary of the quarter (the look-back period), for pasting into a message.

The lines cover load, failures, incidents, changes and next actions. The changes are drift verdicts,
past slow periods, and jobs that started or stopped.
"""

from collections.abc import Iterator
from datetime import date
from itertools import pairwise

import numpy as np

from cronloop.analysis import AnalysisContext
from cronloop.analysis.drift import DriftAnalysis
from cronloop.analysis.health.assessment import HealthAssessment
from cronloop.analysis.health.finding import RUN_FAILURE_KINDS
from cronloop.analysis.health.mesh_checks import format_incident_period
from cronloop.control import select_budget_loads
from cronloop.drift import ranked
from cronloop.drift.comparison import find_log_coverage_start
from cronloop.drift.incidents import Incident
from cronloop.drift.job_drift import exclude_repeated_drifts
from cronloop.drift.samples import WEEK
from cronloop.messages import Block, Bullets
from cronloop.messages.bill import describe_quarter_spending
from cronloop.messages.plan_items import PlanItem, build_plan_items
from cronloop.model import (
    DAY,
    HOUR,
    SPENDING_MEASURES,
    DateFormatter,
    Job,
    Mesh,
    RunArray,
    compute_median,
    estimate_max_gap,
    filter_enabled_loads,
    format_duration,
    format_list,
    format_load_value,
    format_load_with_unit,
    format_number,
    format_occurrence_count,
    get_budget_measure,
    get_day_start,
    join_sentences,
    pluralize,
)
from cronloop.planning.action import LOW_PRIORITY_GROUP
from cronloop.planning.action_plan import ActionPlan

_MIN_CHANGE_RATIO = 1.5  # of a past slow period, or of a fall in load
_MIN_HEAVY_JOB_LOAD_FRACTION = 0.15  # of the total load while the job was active
_MAX_HEAVY_JOB_COUNT = 10  # how many of the quarter's heaviest jobs are examined
_MAX_NAMED_ITEM_COUNT = 2
_MIN_OUTAGE_SECONDS = 6 * HOUR
_MIN_INACTIVE_LOAD_FRACTION = 0.25  # of the measured load in the recent window


def _describe_quarter_changes(action_plan: ActionPlan, quarter_start: float) -> str:
    """Describe what changed since `quarter_start`, in Unix seconds."""
    drifts = action_plan.drifts
    enabled_drifts = ranked([drift for drift in drifts.seconds if drift.job.enabled], "cost")
    clauses = []
    for verdict in ("slower", "faster"):
        if job_labels := [drift.job.label for drift in enabled_drifts if drift.verdict == verdict]:
            clauses.append(f"{format_list(job_labels)} got {verdict}")
    clauses += _describe_past_slow_period(drifts, quarter_start)
    if not clauses:
        has_verdict = any(drift.verdict != "too-little-data" for drift in enabled_drifts)
        insufficient_data_text = "too few days of ok runs for a drift verdict"
        clauses.append(
            "no enabled job is found slower or faster" if has_verdict else insufficient_data_text
        )

    distinct_drifts = list(exclude_repeated_drifts(drifts.all_drifts))
    for measure in SPENDING_MEASURES:
        if job_labels := [
            drift.job.label
            for drift in distinct_drifts
            if drift.job.enabled and (drift.measure, drift.verdict) == (measure, "more")
        ]:
            clauses.append(f"{measure} rose in {format_list(job_labels, 1)}")
    clauses += _describe_started_and_stopped_jobs(action_plan.health, quarter_start)
    clauses += _describe_load_decrease(drifts)
    return f"{'; '.join(clauses)}."


def _describe_load_decrease(drifts: DriftAnalysis) -> list[str]:
    """Describe a large fall in the measured load, which no drift verdict need accompany."""
    comparison = drifts.list_comparisons()[0].dropna(subset="change")
    before, after = comparison.before.sum(), comparison.after.sum()
    if after >= before / _MIN_CHANGE_RATIO:
        return []
    budget_name = drifts.context.find_fullest_budget()
    start_date = drifts.context.mesh.date_formatter.format_date(
        date.fromisoformat(comparison.attrs["before"][0])
    )
    return [
        f"the measured load fell from {format_load_value(before, budget_name)} in the week of "
        f"{start_date} to {format_load_with_unit(after, budget_name)}"
    ]


def _describe_past_slow_period(drifts: DriftAnalysis, quarter_start: float) -> list[str]:
    """Describe the costliest slow period that has ended, and that no verdict therefore covers."""
    slow_periods = []
    for drift in drifts.seconds:
        segments = drift.segments
        for previous_segment, segment in pairwise(segments[:-1]):
            baseline_mean = max(previous_segment.samples.mean, segments[-1].samples.mean)
            slowdown_ratio = segment.samples.mean / baseline_mean if baseline_mean else 0
            if (
                segment.is_confirmed
                and slowdown_ratio >= _MIN_CHANGE_RATIO
                and segment.end > quarter_start
            ):
                excess_seconds = (segment.samples.mean - baseline_mean) * len(segment.samples)
                ratio_text = f"{format_number(slowdown_ratio)} times as long"
                period_text = drifts.context.mesh.date_formatter.format_date_range_phrase(
                    segment.start, segment.end
                )
                slow_periods.append(
                    (excess_seconds, f"{drift.job.label} took {ratio_text} {period_text}")
                )
    return [max(slow_periods)[1]] if slow_periods else []


def _describe_started_and_stopped_jobs(health: HealthAssessment, quarter_start: float) -> list[str]:
    """Describe the heaviest new job and the heaviest disabled or silent job, among heavy jobs."""
    mesh = health.context.mesh
    silent_job_ids = {finding.job_id for finding in health.list_active_findings("silent")}
    records = mesh.records
    counted_seconds = np.where(
        records.is_timed & (records.start > quarter_start - 1), records.counted, 0
    )
    seconds_by_job = np.bincount(records.rows["job"], counted_seconds, len(mesh.jobs_by_id))
    clauses_by_event: dict[str, str] = {}
    for job_index in np.argsort(-seconds_by_job)[:_MAX_HEAVY_JOB_COUNT]:
        job = mesh.all_jobs[job_index]
        job_runs = mesh.get_all_runs(job).timed_runs
        if not seconds_by_job[job_index] or np.ptp(job_runs.start) < WEEK:
            continue
        first_run_time, last_run_time = job_runs.start_range
        if (job.id in silent_job_ids or not job.enabled) and last_run_time < mesh.end - DAY:
            event, event_time = "last ran", last_run_time
        elif first_run_time > quarter_start and _is_new_job(job, first_run_time, mesh):
            event, event_time = "began", first_run_time
        else:
            continue
        is_in_active_period = (records.start > first_run_time - 1) & (
            records.start <= last_run_time
        )
        if seconds_by_job[job_index] >= _MIN_HEAVY_JOB_LOAD_FRACTION * counted_seconds.sum(
            where=is_in_active_period
        ):
            clauses_by_event.setdefault(
                event, f"{job.label} {event} on {mesh.date_formatter.format_date(event_time)}"
            )
    return list(clauses_by_event.values())


def _is_new_job(job: Job, first_run_time: float, mesh: Mesh) -> bool:
    """Return whether the log of `job` starts well after the mesh's, other than by pruning."""
    is_pruned = find_log_coverage_start(job, mesh, (mesh.start, mesh.end)) == first_run_time
    return not is_pruned and first_run_time > mesh.start + max(
        WEEK, 2 * estimate_max_gap(mesh, job)
    )


def render_quarter_summary(action_plan: ActionPlan) -> Iterator[Block]:
    context = action_plan.context
    health = action_plan.health
    mesh = context.mesh
    date_formatter = mesh.date_formatter
    quarter_start = get_later_of_quarter_and_log_start(context)
    runs = mesh.records.select_between(quarter_start - 1).runs
    next_actions_line = f"To do: {_describe_next_actions(action_plan)}"
    if not len(runs):
        yield Bullets(["No run is on record.", next_actions_line], "The quarter")
        return
    lines = [
        join_sentences(
            "Load:", _describe_quarter_load(runs, context), describe_quarter_spending(context)
        ),
        join_sentences(
            "Failures:", _describe_quarter_failures(runs, context), _describe_failing_jobs(health)
        ),
        join_sentences(
            "Incidents:",
            _describe_quarter_incidents(health.incidents, date_formatter),
            _describe_longest_outage(health, date_formatter),
        ),
        f"Changes: {_describe_quarter_changes(action_plan, quarter_start)}",
        next_actions_line,
    ]
    period_text = date_formatter.format_date_range(runs.start.min(), mesh.end)
    yield Bullets(
        lines,
        f"The quarter: {period_text}, {date_formatter.to_date(mesh.end).year} ({mesh.timezone})",
    )


def get_later_of_quarter_and_log_start(context: AnalysisContext) -> float:
    """Return the start of the quarter or of the logs, whichever is later, in Unix seconds."""
    mesh = context.mesh
    return max(get_day_start(context.lookback_dates[0], mesh.timezone), mesh.start)


def _describe_quarter_load(runs: RunArray, context: AnalysisContext) -> str:
    mesh = context.mesh
    budget_name = context.find_fullest_budget()
    measure = get_budget_measure(budget_name)
    run_amounts = mesh.compute_run_usage(runs, measure)
    covers_all_jobs = context.covers_all_runs(budget_name)
    is_job_in_budget = np.array(
        [covers_all_jobs or job.belongs_to_budget(budget_name) for job in mesh.all_jobs]
    )
    is_run_in_budget = is_job_in_budget[runs.rows["job"]]
    is_run_counted = is_run_in_budget & np.isfinite(run_amounts)
    day_starts = mesh.date_formatter.list_day_boundaries(runs.start.min())
    run_day_indices = day_starts.searchsorted(runs.start[is_run_counted], "right") - 1
    if len(np.unique(run_day_indices)) < 2 or mesh.span_seconds < 2 * DAY:
        return "too few days of run times for a daily median."
    # A day with no runs has a load of 0. A day whose runs all lack a value has no known load.
    budget_day_indices = day_starts.searchsorted(runs.start[is_run_in_budget], "right") - 1
    day_indices = np.setdiff1d(
        np.arange(run_day_indices.min(), len(day_starts) - 1),
        np.setdiff1d(budget_day_indices, run_day_indices),
    )
    daily_totals = np.bincount(run_day_indices, run_amounts[is_run_counted], len(day_starts))
    daily_loads = daily_totals[day_indices] / (DAY / measure.period_seconds)
    full_day_loads = daily_loads[1:-1] if len(day_indices) > 2 else daily_loads
    unit = f" {measure.load_unit.removesuffix(' a day')}"
    median_text = format_load_value(compute_median(full_day_loads), budget_name)
    subject = "work" if covers_all_jobs else f"work in {budget_name}"
    peak_text = (
        f"{format_load_value(daily_loads.max(), budget_name)} on "
        f"{mesh.date_formatter.format_date(day_starts[day_indices[daily_loads.argmax()]])}"
    )
    over_ceiling_day_count = int(np.sum(daily_loads >= context.status[budget_name].ceiling))
    ceiling_clause = (
        f", with {pluralize(over_ceiling_day_count, 'day')} over the ceiling"
        if over_ceiling_day_count
        else ""
    )
    message = f"{subject} was {median_text}{unit} on the median day, and peaked at {peak_text}"
    return join_sentences(f"{message}{ceiling_clause}.", _describe_disabled_job_load_share(context))


def _describe_disabled_job_load_share(context: AnalysisContext) -> str:
    measured_load = context.status["mesh"].measured or np.inf
    share = (
        sum(load.measured_occupancy for load in context.loads if not load.job.enabled)
        / measured_load
    )
    if share < _MIN_INACTIVE_LOAD_FRACTION:
        return ""
    window_text = pluralize(context.policy.window_days, "day")
    return (
        f"In the last {window_text}, {share:.0%} came from jobs that are now disabled or deleted."
    )


def _describe_quarter_failures(runs: RunArray, context: AnalysisContext) -> str:
    failure_count = np.count_nonzero(runs.is_failed)
    if not failure_count:
        logs_failures = context.mesh.scheduler.logs_failures
        return (
            f"none in {pluralize(len(runs), 'run')}." if logs_failures else "this source logs none."
        )
    percent_text = format_number(100 * failure_count / len(runs))
    count_text = f"{failure_count:,} of {pluralize(len(runs), 'run')} ({percent_text}%)"

    if len(context.mesh.jobs_by_id) == 1:
        return f"{count_text}."

    failure_counts = np.bincount(runs[runs.is_failed].rows["job"])
    worst_job_index = int(failure_counts.argmax())
    worst_job = context.mesh.all_jobs[worst_job_index]
    worst_job_text = f"{worst_job.label} had the most, with {failure_counts[worst_job_index]:,}"
    return (
        f"{count_text}; {worst_job_text} of "
        f"{np.count_nonzero(runs.rows['job'] == worst_job_index):,}."
    )


def _describe_failing_jobs(health: HealthAssessment) -> str:
    """Name the failing jobs, since in a large mesh they barely affect the overall failure rate."""
    job_labels = [
        finding.job.label
        for finding in health.list_active_findings(*RUN_FAILURE_KINDS)
        if finding.job
    ]
    return f"Failing now: {format_list(job_labels, 3)}." if job_labels else ""


def _describe_quarter_incidents(incidents: list[Incident], date_formatter: DateFormatter) -> str:
    if not incidents:
        return "no period in which several jobs failed together."
    worst_incident = max(incidents, key=lambda incident: incident.failure_count)
    latest_incident = max(incidents, key=lambda incident: incident.end or np.inf)
    summary = _format_incident_summary(worst_incident, date_formatter)
    if len(incidents) > 1:
        summary = f"{format_occurrence_count(len(incidents))}, worst {summary}"
    if latest_incident is not worst_incident:
        summary += f" and last {_format_incident_summary(latest_incident, date_formatter)}"
    return f"several jobs failed together {summary}."


def _format_incident_summary(incident: Incident, date_formatter: DateFormatter) -> str:
    period_text = format_incident_period(incident, date_formatter)
    reason_clause = (
        f"; most common reason: {incident.known_reason}" if incident.known_reason else ""
    )
    run_count_text = pluralize(incident.run_count, "run")
    return f"{period_text} ({incident.failure_count:,} of {run_count_text}{reason_clause})"


def _describe_longest_outage(health: HealthAssessment, date_formatter: DateFormatter) -> str:
    longest_outage = max(health.outages, key=lambda outage: outage.end - outage.start, default=None)
    if not longest_outage or longest_outage.end - longest_outage.start < _MIN_OUTAGE_SECONDS:
        return ""
    duration_text = format_duration(longest_outage.end - longest_outage.start)
    return (
        f"Nothing ran for {duration_text} "
        f"{date_formatter.format_date_range_phrase(longest_outage.start, longest_outage.end)}."
    )


def _describe_next_actions(action_plan: ActionPlan) -> str:
    plan_items = [
        item
        for item in build_plan_items(action_plan)
        if item.actions[0].action_group != LOW_PRIORITY_GROUP
    ]
    if not plan_items:
        return "nothing."
    headline_jobs = [action.job for action in action_plan.actions_sufficient_for_green]
    steps = [
        _describe_next_action(item, headline_jobs)
        for index, item in enumerate(plan_items)
        if index < _MAX_NAMED_ITEM_COUNT
        or any(action.job in headline_jobs for action in item.actions)
    ]
    if remaining_count := len(plan_items) - len(steps):
        steps.append(f"then {pluralize(remaining_count, 'more item')}")
    return f"{'; '.join(steps)}."


def _describe_next_action(item: PlanItem, headline_jobs: list[Job | None]) -> str:
    """Return the title of `item`, followed by its jobs if the title names none.

    Each of `headline_jobs` is named. An item that applies to all jobs lists the heaviest.
    """
    context = item.context
    target_jobs = [action.job for action in item.actions if action.job]
    target_jobs.sort(key=lambda job: job not in headline_jobs)
    named_count = max(_MAX_NAMED_ITEM_COUNT, sum(job in headline_jobs for job in target_jobs))
    related_jobs = [job for action in item.actions for job in action.related_jobs]
    loads = select_budget_loads(
        filter_enabled_loads(context.loads), item.actions[0].budget or context.find_fullest_budget()
    )
    jobs_by_load = [load.job for load in sorted(loads, key=lambda load: -(load.occupancy or 0))]
    job_labels = list(
        dict.fromkeys(job.label for job in target_jobs or related_jobs or jobs_by_load)
    )
    title = item.title[0].lower() + item.title[1:]
    title_names_jobs = not job_labels or any(
        job.label in item.title for job in target_jobs or related_jobs
    )
    return title if title_names_jobs else f"{title} ({format_list(job_labels, named_count)})"

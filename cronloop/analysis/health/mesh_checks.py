"""Mesh-level health checks.

To add a check, write a generator of findings and call it in `find_mesh_findings`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime

import numpy as np

from cronloop.analysis import AnalysisContext
from cronloop.analysis.health.execution_history import (
    MIN_MISSED_FRACTION,
    ExecutionHistory,
    ExecutionStatus,
    Outage,
    compute_run_start_delays,
)
from cronloop.analysis.health.finding import Finding
from cronloop.control import select_budget_loads
from cronloop.control.timetable import get_timetable_origin, predict_timetable
from cronloop.drift.incidents import Incident
from cronloop.drift.samples import MIN_RUN_COUNT
from cronloop.model import (
    DAY,
    HOUR,
    DateFormatter,
    Measure,
    Mesh,
    compute_median,
    filter_enabled_loads,
    find_price_name,
    format_duration,
    format_list,
    format_number,
    get_measured_window_hours,
    is_scheduler_stopped,
    join_sentences,
    list_unpriced_models,
    pluralize,
)

_MIN_AFFECTED_JOB_COUNT = 3  # jobs that miss runs, for a mesh-level finding
_MAX_START_GROUP_COUNT = 3  # start-together findings
_MAX_LISTED_NAMES = 8
_MIN_DOWNTIME_FRACTION = 0.2  # of the window
_RECENT_WINDOW_SECONDS = 3 * DAY
_MIN_START_DELAY_SECONDS = HOUR / 4
_MAX_OUTAGE_AGE_SECONDS = 2 * DAY  # measured from the end of the last outage


def find_mesh_findings(
    context: AnalysisContext,
    outages: list[Outage],
    incidents: list[Incident],
    histories: Mapping[str, ExecutionHistory],
) -> Iterator[Finding]:
    """Yield the findings of every mesh-level check."""
    yield from _find_scheduler_stopped_findings(context)
    yield from _find_source_coverage_findings(context.mesh)
    yield from _find_saturation_findings(context)
    yield from list(
        _find_frequent_outage_findings(outages, context)
    ) or _find_widespread_missed_run_findings(histories, context)
    yield from _find_late_start_findings(context)
    if outages:
        yield build_outage_finding(outages, context.mesh)
    for incident in incidents:
        yield _build_incident_finding(incident, context.mesh)
    yield from _find_simultaneous_start_findings(context)
    for budget in context.policy.spending_budgets:
        yield from _find_missing_usage_findings(budget, context)
    yield from _find_unused_price_findings(context.mesh)
    yield from _find_estimated_cost_findings(context.mesh)


def find_duplicate_job_findings(context: AnalysisContext) -> Iterator[Finding]:
    """Yield a finding for each enabled job that duplicates another.

    Duplicates have the same name, schedule, time zone, payload and setting. Each one runs, so each
    counts toward the load.
    """
    groups = defaultdict(list)
    for load in filter_enabled_loads(context.loads):
        job = load.job
        if load.is_recurring and job.definition.payload:
            name = (job.original or job).name
            job_definition = (job.definition.payload, job.definition.other_settings)
            groups[name, job.schedule, job.timezone, job_definition].append(load)
    explanation = "they have the same name, schedule, work and recipient"
    for original_load, *duplicate_loads in groups.values():
        for duplicate_load in duplicate_loads:
            message = f"is a duplicate of {original_load.job.label}: {explanation}."
            yield Finding(
                "duplicate", message, job=duplicate_load.job, load=duplicate_load.occupancy
            )


def _find_scheduler_stopped_findings(context: AnalysisContext) -> Iterator[Finding]:
    """Yield a finding if nothing has run for hours, although several runs were due."""
    mesh = context.mesh
    if is_scheduler_stopped(mesh, context.policy, mesh.read_at):
        last_start = max([mesh.end, *(job.last_run.start or 0 for job in mesh.current_jobs)])
        message = join_sentences(
            f"Nothing has run since {mesh.date_formatter.format_datetime(last_start)}: "
            "the scheduler has stopped, or this is an old copy of its files.",
            mesh.scheduler.has_unknown_timezone and "If its times are not UTC, set `timezone`.",
        )
        yield Finding("stopped", message)


def _find_source_coverage_findings(mesh: Mesh) -> Iterator[Finding]:
    """Yield findings for the read errors and for work that the source does not record."""
    for message in mesh.scheduler.read_errors:
        yield Finding("unread", message)
    if mesh.scheduler.unobserved_work_note:
        yield Finding("unseen-work", mesh.scheduler.unobserved_work_note)


def _is_scheduler_saturated(context: AnalysisContext) -> bool:
    """Return whether the runs are serial and the mesh's occupancy exceeds 3,600 s/hr."""
    return (context.status["mesh"].occupancy or 0) > HOUR and context.mesh.takes_turns


def _find_saturation_findings(context: AnalysisContext) -> Iterator[Finding]:
    occupancy = context.status["mesh"].occupancy or 0
    if _is_scheduler_saturated(context):
        message = (
            f"The scheduler is saturated: its runs are serial, so it can do {HOUR:,} s/hr at most. "
            f"The schedules require {format_number(occupancy)}."
        )
        yield Finding("saturated", message)


def _find_frequent_outage_findings(
    outages: list[Outage], context: AnalysisContext
) -> Iterator[Finding]:
    """Yield a finding if outages cover a large fraction of the window, and the last is recent."""
    mesh = context.mesh
    window_start = mesh.end - context.policy.window_seconds
    downtime_seconds = sum(
        outage.end - max(outage.start, window_start)
        for outage in outages
        if outage.end > window_start
    )
    window_seconds = get_measured_window_hours(mesh, context.policy) * HOUR
    if (
        outages
        and downtime_seconds / window_seconds >= _MIN_DOWNTIME_FRACTION
        and outages[-1].end > mesh.end - _MAX_OUTAGE_AGE_SECONDS
    ):
        downtime_text = (
            f"{downtime_seconds / window_seconds:.0%} of the last {format_duration(window_seconds)}"
        )
        yield Finding(
            "often-down",
            f"Nothing ran for {downtime_text}, while jobs were due.",
            lost_fraction=downtime_seconds / window_seconds,
        )


def _find_widespread_missed_run_findings(
    histories: Mapping[str, ExecutionHistory], context: AnalysisContext
) -> Iterator[Finding]:
    """Yield a finding if many jobs recently missed runs. Each job has equal weight."""
    mesh = context.mesh
    recent_outcomes = [
        history.statuses[history.times > mesh.end - _RECENT_WINDOW_SECONDS]
        for history in histories.values()
    ]
    # A job that missed every run is excluded, because it gets a job-level finding.
    missed_masks = [
        statuses == ExecutionStatus.MISSED
        for statuses in recent_outcomes
        if (statuses != ExecutionStatus.MISSED).any()
    ]
    affected_job_count = sum(is_missed.any() for is_missed in missed_masks)
    missed_fraction = float(np.mean([is_missed.mean() for is_missed in missed_masks] or 0))
    if (
        affected_job_count >= _MIN_AFFECTED_JOB_COUNT
        and missed_fraction >= MIN_MISSED_FRACTION
        and not _is_scheduler_saturated(context)
    ):
        run_count_text = pluralize(sum(map(np.count_nonzero, missed_masks)), "fire")
        message = (
            f"{affected_job_count:,} jobs missed {run_count_text} "
            f"in the last {format_duration(_RECENT_WINDOW_SECONDS)}, while others ran."
        )
        yield Finding("often-down", message, lost_fraction=missed_fraction)


def _find_late_start_findings(context: AnalysisContext) -> Iterator[Finding]:
    """Yield a finding that lists the jobs with a large median start delay."""
    mesh = context.mesh
    median_delays = {}
    for load in filter_enabled_loads(context.loads):
        start_delays = compute_run_start_delays(
            load.job,
            mesh.get_scheduled_or_all_records(load.job).runs[-context.policy.min_runs :],
            mesh,
        )
        known_delays = start_delays[np.isfinite(start_delays)]
        if (
            len(known_delays) >= MIN_RUN_COUNT
            and (median_delay := compute_median(known_delays)) >= _MIN_START_DELAY_SECONDS
        ):
            median_delays[load.job.label] = median_delay
    if median_delays:
        sorted_labels = sorted(median_delays, key=median_delays.__getitem__, reverse=True)
        delays_text = format_list(
            [f"{label} by {format_duration(median_delays[label])}" for label in sorted_labels]
        )
        remedy = "Runs are serial here, so stagger their start times." if mesh.takes_turns else ""
        yield Finding("late", join_sentences(f"Runs usually start late: {delays_text}.", remedy))


def build_outage_finding(outages: list[Outage], mesh: Mesh) -> Finding:
    longest_outage = max(outages, key=lambda outage: outage.end - outage.start)
    duration_text = format_duration(longest_outage.end - longest_outage.start)
    start_text = mesh.date_formatter.format_datetime(longest_outage.start)
    message = f"Nothing ran for {duration_text} from {start_text}"
    if len(outages) > 1:
        message += f", the longest of {len(outages):,} such gaps"
    missed_run_count = sum(outage.missed_run_count for outage in outages)
    return Finding(
        "outage", f"{message}. At least {missed_run_count:,} scheduled runs were missed."
    )


def _build_incident_finding(incident: Incident, mesh: Mesh) -> Finding:
    jobs_text = format_list(
        [mesh.jobs_by_id[job_id].label for job_id in incident.job_ids], _MAX_LISTED_NAMES
    )
    failures_text = f"{incident.failure_count:,} of {pluralize(incident.run_count, 'run')} failed"
    message = join_sentences(
        f"An incident {format_incident_period(incident, mesh.date_formatter)}: "
        f"{failures_text}, in {jobs_text}.",
        incident.known_reason and f"The most common reason is {incident.reason}.",
        incident.new_model and f"They recovered with the model {incident.new_model}.",
    )
    return Finding("incident", message, reason=incident.reason)


def format_incident_period(incident: Incident, date_formatter: DateFormatter) -> str:
    """Return the dates of `incident` as a phrase, such as "since July 3"."""
    if incident.end is None:
        return f"since {date_formatter.format_date(incident.start)}"
    return date_formatter.format_date_range_phrase(incident.start, incident.end)


def _find_simultaneous_start_findings(context: AnalysisContext) -> Iterator[Finding]:
    """Yield findings for the largest groups of untimed jobs that start at the same time.

    Overlap cannot be computed without run times, but the schedules still show coinciding starts.
    """
    mesh = context.mesh
    untimed_loads = [load for load in context.loads if load.run_time is None and load.job.is_timed]
    job_timetables = predict_timetable(mesh, untimed_loads)
    if len(job_timetables) < 2:
        return
    start_times, job_counts = np.unique(
        np.concatenate([runs.start for runs in job_timetables]), return_counts=True
    )
    # shape: (job, start time)
    start_matrix = np.array([np.isin(start_times, runs.start) for runs in job_timetables])
    is_unreported = job_counts > 1  # start times with a job that is in no group reported so far
    for _ in range(_MAX_START_GROUP_COUNT):
        if not is_unreported.any():
            return
        peak_index = np.argmax(job_counts * is_unreported)
        is_in_group = start_matrix[:, peak_index]
        is_unreported &= start_matrix[~is_in_group].any(axis=0)
        jobs_text = format_list(
            [job_timetables[index].job.label for index in np.flatnonzero(is_in_group)],
            _MAX_LISTED_NAMES,
        )
        start_datetime = datetime.fromtimestamp(
            get_timetable_origin(mesh) + start_times[peak_index], mesh.timezone
        )
        yield Finding(
            "start-together", f"{jobs_text} start together, as at {start_datetime:%a %H:%M %Z}."
        )


def _find_missing_usage_findings(budget: str, context: AnalysisContext) -> Iterator[Finding]:
    """Yield a finding that explains why the load of a token or cost `budget` is unknown."""
    mesh = context.mesh
    loads = select_budget_loads(filter_enabled_loads(context.loads), budget)
    unknown_loads = [load for load in loads if load.occupancy is None and load.mean_per_run is None]
    jobs = []
    unpriced_models: set[str] = set()
    for load in unknown_loads if budget == "cost" else ():
        if job_unpriced_models := list_unpriced_models(
            mesh,
            mesh.get_scheduled_or_all_records(load.job).select_window_or_last_min_runs(
                mesh.end, context.policy
            ),
        ):
            jobs.append(load.job)
            unpriced_models.update(job_unpriced_models)

    if unpriced_models:
        explanation = (
            f"there is no price for {format_list(sorted(unpriced_models))}. Add one under [prices]"
        )
    elif budget not in mesh.measures:
        missing_values = (
            "tokens" if budget == "tokens" else "a cost, or input and output tokens to price"
        )
        explanation = f"no run logs {missing_values}. Remove it from [ceilings], or log them"
    elif unknown_loads:
        jobs = [load.job for load in unknown_loads]
        explanation = f"no ok run of {format_list([job.label for job in jobs])} has a value for it"
    else:
        return
    message = f"The load of {budget} is not fully known, since {explanation}."
    yield Finding("uncounted", message, jobs=tuple(jobs), budget=budget)


def _find_estimated_cost_findings(mesh: Mesh) -> Iterator[Finding]:
    """Yield a finding if any run is priced without a cache split."""
    runs = mesh.records[mesh.records.compute_estimate_mask(Measure.COST)]
    if run_count := int(np.sum(mesh.compute_run_usage(runs, Measure.COST) > 0)):
        yield Finding(
            "estimated-cost",
            f"Cost is an estimate: no cache split is logged for {pluralize(run_count, 'run')}, "
            "so all their input has the `input` price.",
        )


def _find_unused_price_findings(mesh: Mesh) -> Iterator[Finding]:
    """Yield a finding for the configured prices that match no logged model."""
    provider_models = mesh.list_provider_models(mesh.records) if mesh.prices else []
    used_names = {
        find_price_name(model, provider, mesh.prices) for provider, model in provider_models
    }
    unused_names = [name for name in mesh.prices if name not in used_names]
    if unused_names:
        model_paths = [
            f"{provider}/{model}".lstrip("/") for provider, model in provider_models if model
        ]
        models_text = format_list(sorted(model_paths), _MAX_LISTED_NAMES) or "not logged"
        message = (
            f"No run used {format_list(unused_names)}, which [prices] names. "
            f"The models are {models_text}."
        )
        yield Finding("unused-price", message)

"""Alerts for what happened between two checks, and would show in neither's conditions."""

from collections.abc import Iterator

import numpy as np

from cronloop.analysis import AnalysisContext
from cronloop.analysis.health.assessment import HealthAssessment
from cronloop.analysis.health.execution_history import ExecutionStatus
from cronloop.analysis.health.mesh_checks import build_outage_finding
from cronloop.control import select_budget_loads, sum_known_occupancy
from cronloop.model import Load, filter_enabled_loads, format_list, format_load_value
from cronloop.planning.alert_keys import AlertKey, AlertKind
from cronloop.storage.state_directory import RecordedCheck

MIN_ADDED_LOAD_FRACTION = 0.1  # of the mesh's total load


def list_event_alerts(
    health: HealthAssessment, previous_check: RecordedCheck, reported_keys: set[AlertKey]
) -> Iterator[str]:
    """Yield a message for each event since `previous_check` that `reported_keys` do not cover."""
    since = previous_check.as_of.timestamp()
    was_stopped = AlertKey(AlertKind.MESH_FINDING, "stopped") in reported_keys
    new_outages = [outage for outage in health.outages if outage.end > since][was_stopped:]
    if new_outages:
        yield build_outage_finding(new_outages, health.context.mesh).message
    yield from _describe_ended_failure_streaks(health, since, reported_keys)
    yield from _describe_load_of_new_jobs(health.context, previous_check)


def _describe_ended_failure_streaks(
    health: HealthAssessment, since: float, reported_keys: set[AlertKey]
) -> Iterator[str]:
    """Describe each job's longest streak of lost runs that would have failed a check."""
    context = health.context
    format_datetime = context.mesh.date_formatter.format_datetime
    for job_id, history in health.execution_histories.items():
        job = context.mesh.jobs_by_id[job_id]
        if AlertKey(AlertKind.JOB, job_id) in reported_keys or context.is_muted(job):
            continue
        ok_indices = np.flatnonzero(history.statuses == ExecutionStatus.OK)
        lengths = np.diff(ok_indices, prepend=-1) - 1
        is_missed = history.statuses[ok_indices - 1] == ExecutionStatus.MISSED
        # As in a check, missed runs count only if the job has never recovered from as many.
        is_record = lengths > np.maximum.accumulate(np.append(0, lengths))[:-1]
        lengths *= (history.times[ok_indices] > since) & (is_record | ~is_missed)
        if (length := lengths.max(initial=0)) >= context.policy.silent_after_fires:
            recovery_index = ok_indices[lengths.argmax()]
            verb = "missed its run" if is_missed[lengths.argmax()] else "failed"
            yield (
                f"{job.label} {verb} {length:,} times in a row from "
                f"{format_datetime(history.times[recovery_index - length])}, "
                f"and recovered on {format_datetime(history.times[recovery_index])}"
            )


def list_measured_loads(context: AnalysisContext) -> list[Load]:
    """Return the loads of the enabled jobs that have runs and a known rate."""
    return [
        load
        for load in filter_enabled_loads(context.loads)
        if load.occupancy and not load.is_estimated
    ]


def sum_loads_by_measure(loads: list[Load], context: AnalysisContext) -> dict[str, float]:
    return {
        str(measure): sum_known_occupancy(select_budget_loads(loads, measure))
        for measure in context.mesh.measures
    }


def _describe_load_of_new_jobs(context: AnalysisContext, check: RecordedCheck) -> Iterator[str]:
    """Describe the jobs that were added or enabled, if they raised a total by a tenth."""
    loads = list_measured_loads(context)
    old_job_ids = set(check.job_ids or ())
    if check.job_ids is None:  # the check of release 0.5.0 lists no jobs
        since = check.as_of.timestamp()
        old_job_ids = {
            load.job.id
            for load in loads
            if context.mesh.get_all_runs(load.job).select_between(0, since)
        }
    new_loads = [
        load for load in loads if load.job.id not in old_job_ids and not context.is_muted(load.job)
    ]
    added_loads = sum_loads_by_measure(new_loads, context)
    changes = []
    for measure, total in zip(
        context.mesh.measures, sum_loads_by_measure(loads, context).values(), strict=True
    ):
        old_total = check.loads.get(measure, total - added_loads[measure])
        if min(added_loads[measure], total - old_total) > MIN_ADDED_LOAD_FRACTION * old_total:
            old_text, new_text = (format_load_value(value, measure) for value in (old_total, total))
            changes.append(f"from {old_text} to {new_text} {measure.load_unit}")
    if changes:
        labels = format_list([load.job.label for load in new_loads])
        yield f"New jobs raised the load {format_list(changes)}: {labels}"

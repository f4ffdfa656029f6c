"""Alerts: collecting the open ones, and comparing them with the last recorded check."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import groupby

from cronloop.analysis import AnalysisContext
from cronloop.analysis.describe_drift import describe_change_and_model
from cronloop.analysis.drift import DriftAnalysis
from cronloop.analysis.health.assessment import HealthAssessment
from cronloop.analysis.health.mesh_checks import format_incident_period
from cronloop.control import Zone
from cronloop.drift import Drift
from cronloop.drift.incidents import Incident
from cronloop.drift.job_drift import exclude_repeated_drifts
from cronloop.model import (
    DAY,
    FAILURE_REASONS,
    format_load_value,
    format_load_with_unit,
    pluralize,
    to_datetime,
)
from cronloop.planning.action_plan import ActionPlan
from cronloop.planning.alert_events import (
    MIN_ADDED_LOAD_FRACTION,
    list_event_alerts,
    list_measured_loads,
    sum_loads_by_measure,
)
from cronloop.planning.alert_keys import AlertKey, AlertKind, Alerts, decode_alerts, encode_alerts
from cronloop.storage.state_directory import (
    RecordedCheck,
    read_recorded_check,
    write_recorded_check,
)

# For this long after its end, an incident is reported in place of its jobs' individual alerts.
_INCIDENT_RETENTION_SECONDS = 2 * DAY


type _Alert = tuple[AlertKey, str]


def collect_alerts(
    health: HealthAssessment,
    drifts: DriftAnalysis,
    previous_alerts: Alerts,
    since: float = math.inf,
) -> Alerts:
    """Return the open alerts in display order. Of alerts with one key, the last message is kept.

    `since` is the time of the last check.
    """
    return dict(
        [
            *_list_carried_over_alerts(health, previous_alerts),
            *_list_health_alerts(health, since),
            *_list_zone_alerts(health.context),
            *_list_drift_alerts(drifts),
        ]
    )


def build_failure_reason_alert_key(job_id: str | None, reason: str | None) -> AlertKey:
    """Return the key that records why a job fails. An absent value is stored as "None"."""
    return AlertKey(AlertKind.FAILURE_REASON, str(job_id), str(reason))


def _list_recent_incidents(health: HealthAssessment, since: float) -> list[Incident]:
    cutoff_time = min(health.context.mesh.end - _INCIDENT_RETENTION_SECONDS, since)
    return [
        incident
        for incident in health.incidents
        if incident.end is None or incident.end > cutoff_time
    ]


def _list_carried_over_alerts(
    health: HealthAssessment, previous_alerts: Alerts
) -> Iterator[_Alert]:
    """Keep a job's alert and its failure reasons open while it still loses runs."""
    mesh = health.context.mesh
    broken_ids = {finding.job_id for finding in health.broken_findings}
    for job_id, history in health.execution_histories.items():
        job = mesh.jobs_by_id[job_id]
        job_key = AlertKey(AlertKind.JOB, job_id)
        has_recent_loss = history.statuses[history.times > mesh.end - DAY].any()
        if not (job_key in previous_alerts and has_recent_loss and job.enabled):
            continue
        reason_keys = (
            build_failure_reason_alert_key(job_id, reason) for reason in (None, *FAILURE_REASONS)
        )
        yield from ((key, "") for key in reason_keys if key in previous_alerts)
        if job_id not in broken_ids:
            yield job_key, f"{job.label}: recovering"
            yield AlertKey(AlertKind.RECOVERING, job_id), ""


def _list_health_alerts(health: HealthAssessment, since: float) -> Iterator[_Alert]:
    for finding in reversed(health.broken_findings):
        if finding.job:
            yield AlertKey(AlertKind.JOB, finding.job.id), finding.summary
        else:
            yield AlertKey(AlertKind.MESH_FINDING, finding.kind), finding.summary
        yield build_failure_reason_alert_key(finding.job_id, finding.reason), ""
    for incident in _list_recent_incidents(health, since):
        job_count_text = pluralize(len(incident.job_ids), "job")
        period_text = format_incident_period(incident, health.context.mesh.date_formatter)
        reason_suffix = f": {incident.known_reason}" if incident.known_reason else ""
        message = f"{job_count_text} failed together {period_text}{reason_suffix}"
        yield AlertKey(AlertKind.INCIDENT), message


def _list_zone_alerts(context: AnalysisContext) -> Iterator[_Alert]:
    for budget in context.budgets:
        status = context.status[budget]
        if status.zone == Zone.RED:
            # A later drop from red to amber is not a new alert.
            yield AlertKey(AlertKind.ZONE, budget, Zone.AMBER), ""
        if status.zone != Zone.GREEN:
            message = f"{budget}: {status.zone}"
            if status.occupancy:
                message += f" at {format_load_with_unit(status.occupancy, budget)}"
            yield AlertKey(AlertKind.ZONE, budget, status.zone), message


def _list_drift_alerts(drifts: DriftAnalysis) -> Iterator[_Alert]:
    context = drifts.context
    increases = [
        drift
        for drift in drifts.all_drifts
        if (drift.added or 0) > 0 and drift.has_load_increase and not context.is_muted(drift.job)
    ]

    def is_large(group: list[Drift]) -> bool:
        added_load = sum(drift.added or 0 for drift in group)
        return added_load >= MIN_ADDED_LOAD_FRACTION * context.total_loads[group[0].measure]

    for drift in exclude_repeated_drifts(drift for drift in increases if is_large([drift])):
        change_text = describe_change_and_model(drift, context.mesh.date_formatter)
        yield (
            AlertKey(AlertKind.DRIFT, drift.job.id, drift.measure),
            f"{drift.job.label} {change_text}",
        )
    small_drifts = exclude_repeated_drifts(drift for drift in increases if not is_large([drift]))
    for measure, group_iterator in groupby(small_drifts, key=lambda drift: drift.measure):
        if is_large(group := list(group_iterator)):
            added_text = format_load_value(sum(drift.added or 0 for drift in group), measure)
            message = f"Drift in {len(group):,} jobs adds {added_text} {measure.load_unit}"
            yield AlertKey(AlertKind.DRIFT, "", measure), message


@dataclass(frozen=True)
class AlertDiff:
    """The message lines of the new, still open and resolved alerts."""

    new: list[str]
    open: list[str]
    resolved: list[str]


@contextmanager
def track_alerts(action_plan: ActionPlan, record: bool) -> Iterator[AlertDiff]:
    """Yield the alert diff, and save the check on exit if `record` is true.

    The check is saved only after the caller has reported the alerts, so none is lost if the process
    is killed.
    """
    context = action_plan.context
    health = action_plan.health
    directory = (
        context.paths.require_writable_directory() if record else context.paths.state_directory
    )
    with directory.lock_and_claim_directory() if directory and record else nullcontext():
        previous_check = read_recorded_check(directory) if directory else None
        previous_alerts = decode_alerts(previous_check.alerts) if previous_check else {}
        since = previous_check.as_of.timestamp() if previous_check else math.inf
        stored_alerts = encode_alerts(
            collect_alerts(health, action_plan.drifts, previous_alerts, since)
        )
        # Compare the alerts as the next check will read them: the stored key "tokens red" is both a
        # zone and the drift of a job with the id "red".
        current_alerts = decode_alerts(stored_alerts)
        reported_keys = _find_already_reported_alert_keys(previous_alerts, health, since)
        alert_diff = _compute_alert_diff(current_alerts, previous_alerts, reported_keys, context)
        if previous_check:
            alert_diff.new.extend(
                list_event_alerts(health, previous_check, {*reported_keys, *current_alerts})
            )
        yield alert_diff

        # A check of an earlier time must not replace a later one.
        is_retrospective = context.paths.as_of and context.mesh.end < since <= time.time()
        if directory and record and not is_retrospective:
            loads = list_measured_loads(context)
            check = RecordedCheck(
                to_datetime(context.mesh.end),
                stored_alerts,
                sum_loads_by_measure(loads, context),
                [load.job.id for load in loads],
            )
            write_recorded_check(directory, check)


def _compute_alert_diff(
    current_alerts: Alerts,
    previous_alerts: Alerts,
    reported_keys: set[AlertKey],
    context: AnalysisContext,
) -> AlertDiff:
    messages = {key: message for key, message in current_alerts.items() if message}

    def describe_resolved_alert(key: AlertKey, message: str) -> str:
        if key.kind == AlertKind.ZONE:
            return f"{key.subject} is no longer {key.detail}"
        if key.kind == AlertKind.JOB and key.subject in context.mesh.jobs_by_id:
            job = context.mesh.jobs_by_id[key.subject]
            return f"{job.label} is {'no longer broken' if job.enabled else f'now {job.state}'}"
        return message

    return AlertDiff(
        new=[message for key, message in messages.items() if key not in reported_keys],
        open=[
            message
            for key, message in messages.items()
            if key in previous_alerts and key in reported_keys
        ],
        resolved=[
            describe_resolved_alert(key, message)
            for key, message in previous_alerts.items()
            if message and key not in current_alerts
        ],
    )


def _find_already_reported_alert_keys(
    previous_alerts: Alerts, health: HealthAssessment, since: float
) -> set[AlertKey]:
    """Return the keys that are not new: an earlier check or another alert reports them."""
    reported_keys = set(previous_alerts)
    incident_key = AlertKey(AlertKind.INCIDENT)
    for incident in _list_recent_incidents(health, since):
        job_keys = {AlertKey(AlertKind.JOB, job_id) for job_id in incident.job_ids}
        # Report an incident once for all its jobs, unless they were already reported individually.
        if len(job_keys - previous_alerts.keys()) > 1 or incident_key in previous_alerts:
            reported_keys |= job_keys
            if incident.start > since:  # it is not the incident that the last check had
                reported_keys.discard(incident_key)
        else:
            reported_keys.add(incident_key)
    # A recovering job that breaks for a new reason is reported again.
    for finding in health.broken_findings:
        if (
            (job_id := finding.job_id)
            and AlertKey(AlertKind.RECOVERING, job_id) in previous_alerts
            and build_failure_reason_alert_key(job_id, finding.reason) not in previous_alerts
        ):
            reported_keys.discard(AlertKey(AlertKind.JOB, job_id))
    return reported_keys

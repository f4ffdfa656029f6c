"""Extraction of a previous audit's recommendations, and evaluation of their results.

A recommendation counts as applied only if the job's definition shows the change.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import UNSET

from cronloop.analysis import AnalysisContext
from cronloop.analysis.health.assessment import HealthAssessment
from cronloop.analysis.health.finding import BROKEN_KINDS
from cronloop.control import Zone
from cronloop.model import Job, RecurringSchedule
from cronloop.storage.previous_audit import (
    PreviousAudit,
    PreviousJob,
    Recommendation,
    ScheduleChange,
    parse_recurring_schedule,
)

TIMEOUT_FINDING_KINDS = ("near-timeout", "timing-out")
# The kinds of finding that the next audit follows up
_TRACKED_FINDING_KINDS = (*BROKEN_KINDS, "near-timeout", "extra-runs", "missed-fires", "repeating")
type _RecommendationSpec = tuple[str | None, str, dict[str, Any]]  # (job id, kind, details)
_MIN_NEW_RUN_COUNT = 3
_MIN_SAVING_RATIO = 0.5  # the fraction of the expected saving that counts as success


def list_open_recommendations(previous_audit: PreviousAudit) -> list[Recommendation]:
    """Return the still-open recommendations of older audits, then those of `previous_audit`."""
    recommendations = list(previous_audit.since.open) if previous_audit.since else []
    pending_keys = {
        (recommendation.job_id, recommendation.kind)
        for recommendation in recommendations
        if not recommendation.change
    }
    jobs_by_id = {job.job_id: job for job in previous_audit.jobs}
    for job_id, kind, details in (
        *_extract_schedule_recommendations(previous_audit),
        *_extract_job_recommendations(previous_audit),
    ):
        if job_id in jobs_by_id and (job_id, kind) not in pending_keys:
            job = jobs_by_id[job_id]
            recommendations.append(
                Recommendation(job_id, job.name, kind, previous_audit.source.as_of, job, **details)
            )
    return recommendations


def _extract_schedule_recommendations(
    previous_audit: PreviousAudit,
) -> Iterator[_RecommendationSpec]:
    disabled_ids = {action.job_id for action in previous_audit.actions if action.kind == "disable"}
    for budget, budget_cycle in previous_audit.tuning.items():
        for change in budget_cycle.changes:
            if change.job_id not in disabled_ids:
                yield change.job_id, "stretch", {"change": change, "budget": budget}
    if previous_audit.spread and previous_audit.spread.advised:
        for move in previous_audit.spread.moves:
            yield move.job_id, "spread", {"change": move}


def _extract_job_recommendations(previous_audit: PreviousAudit) -> Iterator[_RecommendationSpec]:
    finding_kinds = {
        finding.job_id: finding.kind
        for finding in reversed(previous_audit.findings)
        if finding.kind in _TRACKED_FINDING_KINDS
    }
    timing_out_ids = {
        finding.job_id for finding in previous_audit.findings if finding.reason == "timeout"
    }
    recovery_thresholds: dict[str | None, float] = {
        drift.job_id: math.sqrt(drift.before.mean * drift.after.mean)
        for drift in previous_audit.drift
        if drift.verdict == "slower" and drift.before and drift.after
    }
    action_kinds = {action.job_id: action.kind for action in previous_audit.actions}
    for job_id, kind in action_kinds.items():
        details = {
            "finding_kind": finding_kinds.get(job_id),
            "repaired_below": recovery_thresholds.get(job_id),
            "times_out": job_id in timing_out_ids,
        }
        if kind == "disable":
            yield job_id, "disable", {}
        elif (
            finding_kinds.get(job_id) in TIMEOUT_FINDING_KINDS and job_id not in recovery_thresholds
        ):
            yield job_id, "time-out", details
        elif job_id in finding_kinds or job_id in recovery_thresholds:
            yield job_id, "repair", details
    for decision in previous_audit.retirement:
        if decision.outcome == "retire" and not decision.deferred:
            yield decision.job_id, "retire", {}


class RecommendationResult(NamedTuple):
    """Whether a recommendation was applied, the load that it saved, and whether it worked."""

    applied: str
    saving: float | None = None
    worked: bool | None = None  # None until there are enough new runs to evaluate


def evaluate_recommendation(
    recommendation: Recommendation, health: HealthAssessment, new_jobs: list[Job]
) -> RecommendationResult:
    """Return the result of `recommendation`. A replacement for its job is sought in `new_jobs`."""
    mesh = health.context.mesh
    job = mesh.jobs_by_id.get(recommendation.job_id)
    previous_load = recommendation.was.occupancy if recommendation.was.enabled else 0.0
    if job is None or job.state == "deleted":
        if not mesh.scheduler.has_job_list:  # the job may only be missing from this export
            return RecommendationResult("unknown")
        for new_job in new_jobs:
            if _is_replacement_job(new_job, recommendation.was):
                is_fixed = _is_problem_fixed(recommendation, new_job, health)
                return RecommendationResult("changed otherwise", worked=is_fixed)
        return RecommendationResult("removed", saving=previous_load)
    if recommendation.was.enabled and not job.enabled:
        if job.is_auto_disabled:
            return RecommendationResult("not applied", worked=False)
        return RecommendationResult("disabled", saving=previous_load)
    if recommendation.kind == "retire" and job.enabled:
        return RecommendationResult("reversed")
    if recommendation.change:
        return _evaluate_schedule_change(recommendation, recommendation.change, job, health.context)
    if recommendation.kind in ("disable", "retire"):
        return RecommendationResult("not applied")
    return _evaluate_repair(recommendation, job, health)


def _is_replacement_job(job: Job, previous_job: PreviousJob) -> bool:
    """Return whether `job` replaces `previous_job`.

    A crontab entry is identified by its command, so fixing the command creates a new job.
    """
    return bool(job.location) and (
        job.name == previous_job.name or str(job.schedule) == previous_job.schedule
    )


def _evaluate_schedule_change(
    recommendation: Recommendation, change: ScheduleChange, job: Job, context: AnalysisContext
) -> RecommendationResult:
    mesh = context.mesh
    old_schedule = parse_recurring_schedule(change.old, mesh.scheduler)
    advised_schedule = parse_recurring_schedule(change.new, mesh.scheduler)
    current_schedule = job.schedule
    if not (old_schedule and advised_schedule and isinstance(current_schedule, RecurringSchedule)):
        return RecommendationResult("unknown")
    was_only_moved = current_schedule.period == old_schedule.period != advised_schedule.period
    was_only_lengthened = current_schedule.period > old_schedule.period == advised_schedule.period
    if str(current_schedule) == str(old_schedule) or was_only_moved or was_only_lengthened:
        budget_status = context.status.get(recommendation.budget or "")
        is_green = budget_status and budget_status.zone == Zone.GREEN
        return RecommendationResult(
            "not needed" if is_green and change.saving > 0 else "not applied"
        )

    is_opposite_direction = (current_schedule.period - old_schedule.period) * (
        advised_schedule.period - old_schedule.period
    ) < 0
    is_reversed = (
        is_opposite_direction
        or advised_schedule.period == old_schedule.period > current_schedule.period
    )
    applied = "reversed" if is_reversed else "changed otherwise"
    if str(current_schedule) == str(advised_schedule):
        applied = "applied"

    new_runs = mesh.get_scheduled_or_all_records(job).timed_runs.select_between(
        max(recommendation.at.timestamp(), job.edited_at or 0)
    )
    previous_load = getattr(
        recommendation.was, f"{recommendation.budget}_per_day", recommendation.was.occupancy
    )
    if len(new_runs) < _MIN_NEW_RUN_COUNT or previous_load is None or not change.saving:
        return RecommendationResult(applied)
    run_time = float(
        new_runs.select_window_or_last_min_runs(mesh.end, context.policy).counted.mean()
    )
    saving = previous_load - (
        context.get_load(job)
        .with_measure(recommendation.budget or "mesh")
        .compute_occupancy(run_time)
        or 0
    )
    return RecommendationResult(
        applied, saving, worked=not is_reversed and saving / change.saving >= _MIN_SAVING_RATIO
    )


def _evaluate_repair(
    recommendation: Recommendation, job: Job, health: HealthAssessment
) -> RecommendationResult:
    is_fixed = _is_problem_fixed(recommendation, job, health)
    if applied := _detect_repair_edit(recommendation, job):
        return RecommendationResult(applied, worked=is_fixed)
    if is_fixed is None:
        return RecommendationResult("unknown")
    return (
        RecommendationResult("recovered")
        if is_fixed
        else RecommendationResult("not applied", worked=False)
    )


def _detect_repair_edit(recommendation: Recommendation, job: Job) -> str | None:
    """Return "applied" or "reversed" if the job's definition shows a relevant edit, else None."""
    previous_job = recommendation.was
    if (
        recommendation.finding_kind == "invalid-schedule"
        and str(job.schedule) != previous_job.schedule
    ):
        return "applied"
    if recommendation.finding_kind == "auto-disabled" and job.enabled:
        return "applied"
    is_timeout_related = (
        recommendation.times_out or recommendation.finding_kind in TIMEOUT_FINDING_KINDS
    )
    if not is_timeout_related or previous_job.stated_limit is UNSET:
        return None
    old_timeout = previous_job.stated_limit or job.timeouts.default or math.inf
    new_timeout = job.timeouts.configured or job.timeouts.default or math.inf
    if old_timeout == new_timeout:
        return None
    return "applied" if new_timeout > old_timeout else "reversed"


def _is_problem_fixed(
    recommendation: Recommendation, job: Job, health: HealthAssessment
) -> bool | None:
    """Return whether the runs since `recommendation` no longer show the problem.

    Return None if there are fewer than `_MIN_NEW_RUN_COUNT` such runs.
    """
    context = health.context
    new_runs = context.mesh.get_scheduled_or_all_records(job).ok_or_failed_runs.select_between(
        recommendation.at.timestamp()
    )
    latest_runs = new_runs[-context.policy.min_runs :]
    if len(latest_runs) < _MIN_NEW_RUN_COUNT:
        return None
    has_active_finding = any(
        finding.kind in (recommendation.finding_kind, *BROKEN_KINDS)
        for finding in health.get_job_findings(job)
    )
    if recommendation.finding_kind and (has_active_finding or latest_runs.is_failed[-1]):
        return False
    if recommendation.repaired_below:
        return bool(
            len(latest_runs.ok_runs)
            and latest_runs.ok_runs.counted.mean() < recommendation.repaired_below
        )
    return True

"""Changes since a previous audit, and the results of its recommendations."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from cronloop.analysis import AnalysisContext
from cronloop.analysis.retirement.review import RetirementReview
from cronloop.control import RetirementOutcome
from cronloop.drift.samples import compute_relative_change
from cronloop.model import Job, Mesh
from cronloop.planning.action_plan import ActionPlan
from cronloop.planning.recommendations import evaluate_recommendation, list_open_recommendations
from cronloop.storage.previous_audit import PreviousAudit, Recommendation

APPLIED_STATUSES = ("applied", "changed otherwise", "disabled", "removed")
_PENDING_STATUSES = ("applied", "changed otherwise", "unknown")


@dataclass(frozen=True)
class ZoneTransition:
    """A budget's previous, predicted and current occupancy, with its previous and current zone."""

    budget: str
    was: float | None
    predicted: float | None
    now: float | None
    zone_was: str
    zone_now: str


@dataclass(frozen=True)
class Transition:
    """A change in a job's drift verdict or retirement outcome."""

    job_id: str
    name: str
    label: str
    was: str
    now: str


@dataclass(frozen=True)
class FollowUp:
    """The result of one recommendation."""

    job_id: str
    name: str
    label: str
    kind: str  # stretch, spread, repair, time-out, disable or retire
    # One of APPLIED_STATUSES, or recovered, not applied, not needed, reversed or unknown
    applied: str
    expected_saving: float | None
    saving: float | None
    worked: bool | None


@dataclass(frozen=True)
class AuditDiff:
    """The differences between the audit dated `as_of` and the current audit."""

    as_of: datetime
    zones: list[ZoneTransition]
    advice: list[FollowUp]
    drift: list[Transition]
    still_slower: list[Transition]  # the subset of `drift` that changed only because time passed
    retirement: list[Transition]
    open: list[Recommendation]  # the recommendations that the next audit evaluates again


def compute_audit_diff(previous_audit: PreviousAudit, action_plan: ActionPlan) -> AuditDiff:
    """Compare `previous_audit` with the audit of `action_plan`, and evaluate its advice."""
    context = action_plan.context
    mesh = context.mesh
    previous_job_ids = {job.job_id for job in previous_audit.jobs}
    new_jobs = [job for job in mesh.current_jobs if job.id not in previous_job_ids]
    trackable_ids = {
        job.id for job in mesh.all_jobs if job.state != "deleted" or not mesh.scheduler.has_job_list
    }
    follow_ups = []
    open_recommendations = []
    for recommendation in list_open_recommendations(previous_audit):
        result = evaluate_recommendation(recommendation, action_plan.health, new_jobs)
        follow_up = FollowUp(
            *_get_job_identity(recommendation.job_id, recommendation.name, mesh),
            kind=recommendation.kind,
            expected_saving=recommendation.change.saving if recommendation.change else None,
            **result._asdict(),
        )
        follow_ups.append(follow_up)
        is_pending = result.applied in _PENDING_STATUSES and result.worked is None
        if (
            is_pending
            and recommendation.kind != "spread"
            and recommendation.job_id in trackable_ids
        ):
            open_recommendations.append(recommendation)
    transitions = list(_list_verdict_transitions(previous_audit, context))
    return AuditDiff(
        as_of=previous_audit.source.as_of,
        zones=list(_list_zone_transitions(previous_audit, context)),
        advice=follow_ups,
        drift=transitions,
        still_slower=[
            transition for transition in transitions if _is_still_slower(transition, context)
        ],
        retirement=list(_list_retirement_transitions(previous_audit, action_plan.retirement)),
        open=open_recommendations,
    )


def _get_job_identity(job_id: str, previous_name: str, mesh: Mesh) -> tuple[str, str, str]:
    """Return the job's (id, name, label). A removed job keeps `previous_name`."""
    job = mesh.jobs_by_id.get(job_id)
    if job is None or (job.state == "deleted" and job.name == job.id):
        job = Job(job_id, previous_name, "other")
    return job.id, job.name, job.label


def _list_zone_transitions(
    previous_audit: PreviousAudit, context: AnalysisContext
) -> Iterator[ZoneTransition]:
    for budget_name, current_status in context.status.items():
        if budget_name in previous_audit.status and budget_name in previous_audit.tuning:
            yield ZoneTransition(
                budget=budget_name,
                was=previous_audit.status[budget_name].occupancy,
                predicted=previous_audit.tuning[budget_name].predicted,
                now=current_status.occupancy,
                zone_was=previous_audit.status[budget_name].zone,
                zone_now=current_status.zone,
            )


def _list_verdict_transitions(
    previous_audit: PreviousAudit, context: AnalysisContext
) -> Iterator[Transition]:
    previous_verdicts = {drift.job_id: drift.verdict for drift in previous_audit.drift}
    for job_id, drift in context.drift.items():
        previous_verdict = previous_verdicts.get(job_id, "new")
        if previous_verdict != drift.verdict and {previous_verdict, drift.verdict} & {
            "slower",
            "faster",
        }:
            yield Transition(
                job_id, drift.job.name, drift.job.label, previous_verdict, drift.verdict
            )


def _is_still_slower(transition: Transition, context: AnalysisContext) -> bool:
    """Return whether the job is still in a slower segment that began before the lookback window."""
    drift = context.drift[transition.job_id]
    is_steady_now = transition.was == "slower" and transition.now == "steady"
    if not is_steady_now or not drift.job.enabled or len(drift.segments) < 2:
        return False
    *_, previous_segment, current_segment = drift.segments
    policy = context.policy
    precedes_lookback = current_segment.start <= drift.end - policy.lookback_seconds
    return (
        precedes_lookback
        and compute_relative_change(previous_segment.samples, current_segment.samples)
        >= policy.min_change
    )


def _list_retirement_transitions(
    previous_audit: PreviousAudit, retirement: RetirementReview
) -> Iterator[Transition]:
    """Yield every change of outcome, and every advised retirement that was not carried out."""
    mesh = retirement.context.mesh
    names_by_id = {}
    previous_states = {
        job.job_id: "enabled" if job.enabled else "disabled" for job in previous_audit.jobs
    }
    for previous_decision in previous_audit.retirement:
        names_by_id[previous_decision.job_id] = previous_decision.name
        previous_states[previous_decision.job_id] = (
            f"{previous_decision.outcome} (deferred)"
            if previous_decision.deferred
            else previous_decision.outcome
        )
    current_states: dict[str, str] = {job.id: job.state for job in mesh.current_jobs}
    for decision in retirement.decisions:
        names_by_id[decision.job.id] = decision.job.name
        current_states[decision.job.id] = decision.verdict

    for job_id, name in names_by_id.items():
        previous_state = previous_states.get(job_id, "new")
        current_state = current_states.get(job_id, "removed")
        if previous_state == current_state == RetirementOutcome.RETIRE:
            current_state = "not yet removed"
        if previous_state != current_state:
            yield Transition(
                *_get_job_identity(job_id, name, mesh), was=previous_state, now=current_state
            )

"""The retirement review: an audit's decisions, their rationale, removals and revivals."""

from collections.abc import Iterator
from functools import cached_property

from cronloop.analysis.admission import Admission, evaluate_admission
from cronloop.analysis.edit_commands import add_caveats
from cronloop.analysis.health.assessment import HealthAssessment
from cronloop.analysis.retirement.consumers import ConsumerSearchResult, find_consumers
from cronloop.analysis.retirement.decisions import (
    MIN_MISSED_RUN_COUNT,
    RetirementDecision,
    decide_retirements,
    find_disabled_expired_one_shots,
)
from cronloop.control import RetirementOutcome
from cronloop.model import Job, format_list, join_sentences, pluralize
from cronloop.storage.retirement_log import LoggedDecision, RetirementLogEntry, read_retirement_log

_CONSUMPTION_LABELS = {True: "consumed", False: "unconsumed", None: "unknown"}


class RetirementReview:
    """The retirement analysis of one `AnalysisContext`."""

    def __init__(self, health: HealthAssessment) -> None:
        self.context = health.context
        self._health = health

    @cached_property
    def consumers(self) -> ConsumerSearchResult:
        return find_consumers(self.context)

    @cached_property
    def decisions(self) -> list[RetirementDecision]:
        context = self.context
        log_entries = read_retirement_log(context.paths.state_directory, context.mesh.scheduler)
        return decide_retirements(
            context.mesh, context.loads, self.consumers, log_entries, context.policy
        )

    @property
    def retiring_jobs(self) -> list[Job]:
        """The jobs whose retirement is not deferred."""
        return [decision.job for decision in self.decisions if decision.is_retiring_now]

    @property
    def expired_one_shots(self) -> list[Job]:
        return find_disabled_expired_one_shots(self.context.mesh)

    @cached_property
    def revival_admissions(self) -> dict[str, Admission]:
        """The admission check of each revive candidate, evaluated independently, by job id."""
        return {
            decision.job.id: evaluate_admission(self._health, job=decision.job.id)
            for decision in self.decisions
            if decision.outcome == RetirementOutcome.REVIVE
        }

    def build_removal_commands(self, jobs: list[Job]) -> tuple[str, ...]:
        """Return the scheduler commands that remove `jobs`."""
        scheduler = self.context.mesh.scheduler
        return add_caveats(
            [(job, scheduler.format_job_command("remove", job)) for job in jobs], scheduler
        )


def describe_retirement_rationale(
    decision: RetirementDecision, retirement: RetirementReview
) -> str:
    """Return the full explanation of `decision`."""
    return join_sentences(
        *_describe_decision_facts(decision), *list_decision_remarks(decision, retirement)
    )


def _describe_decision_facts(decision: RetirementDecision) -> Iterator[str]:
    """Yield the sentences that are specific to the job: its load, consumers and idle time."""
    if decision.contribution is not None:
        comparison = "below" if decision.contribution < decision.noise_floor else "at or above"
        noise_floor_text = (
            f"the noise floor of {_format_decision_load(decision.noise_floor, decision)}"
        )
        yield (
            f"If enabled, its load would be "
            f"{_format_decision_load(decision.contribution, decision)}, "
            f"{comparison} {noise_floor_text}."
        )
    if decision.consumed and not decision.is_declared:
        yield f"Used by {format_list(list(decision.evidence), 3)}."
    if decision.idle_days is not None:
        yield f"Idle for {pluralize(int(decision.idle_days), 'day')}."


def list_decision_remarks(
    decision: RetirementDecision, retirement: RetirementReview
) -> Iterator[str]:
    """Yield the sentences of the rationale that several jobs may have in common."""
    search_result = retirement.consumers
    policy = retirement.context.policy
    if decision.job.is_auto_disabled:
        yield "The scheduler disabled it after errors, so it may still be needed."
    if decision.contribution is None:
        yield "It has no ok run on record, so its load is unknown."
    if decision.is_declared:
        yield f"It is {decision.evidence[0]}."
    elif decision.consumed is None:
        yield f"Whether anything uses it is unknown: {search_result.search_warning}."
    elif not decision.consumed:
        file_count_text = pluralize(search_result.searched_file_count, "file")
        yield f"Nothing refers to it ({file_count_text} searched)."
    if decision.job.delivers_output:
        yield "It is set to deliver to a person, who may miss it."
    if decision.deferral_reason:
        quota_text = pluralize(policy.retirements_per_quarter, "retirement")
        deferral_messages = {
            "days": f"it is not known to have been disabled for {policy.idle_days} days",
            "fires": f"it has not yet missed {MIN_MISSED_RUN_COUNT} scheduled runs",
            "quarter": f"the quarter has its {quota_text}",
            "logs": "the logs are incomplete",
        }
        yield f"Deferred: {deferral_messages[decision.deferral_reason]}."
    if decision.logged_date:
        yield f"Logged as retired on {decision.logged_date}, and not yet removed."


def build_retirement_log_entry(
    decision: RetirementDecision, retirement: RetirementReview
) -> RetirementLogEntry:
    job = decision.job
    day = retirement.context.day
    consumption_text = _CONSUMPTION_LABELS[decision.consumed]
    if decision.evidence:
        consumption_text += f" ({'; '.join(decision.evidence)})"
    return RetirementLogEntry(
        decision=LoggedDecision(job.id, day, decision.outcome, decision.is_deferred),
        title=f"{day}: {job.name}: {decision.verdict}",
        facts={
            "Job id": job.id,
            "Contribution": _format_decision_load(decision.contribution, decision),
            "Noise floor": _format_decision_load(decision.noise_floor, decision),
            "Consumption check": consumption_text,
            "Rationale": describe_retirement_rationale(decision, retirement),
        },
    )


def _format_decision_load(load: float | None, decision: RetirementDecision) -> str:
    """Format `load` in the unit of `decision.measure`."""
    if load is None:
        return "unknown"
    return f"{load:,.{2 if load < 1000 else 0}f} {decision.measure.load_unit}"

"""Retirement decisions: which disabled jobs to remove, and when."""

from dataclasses import dataclass, replace
from datetime import date
from typing import Literal

from cronloop.analysis.retirement.consumers import ConsumerSearchResult
from cronloop.control import RetirementOutcome, classify_retirement
from cronloop.loaders.data_quality import describe_data_quality_issue
from cronloop.model import (
    DAY,
    CronSchedule,
    Job,
    Load,
    Measure,
    Mesh,
    OneShotSchedule,
    Policy,
    compute_due_times,
    estimate_max_gap,
    format_quarter,
    get_last_fire_time,
)
from cronloop.storage.retirement_log import LoggedDecision

MIN_MISSED_RUN_COUNT = 2
type DeferralReason = Literal["days", "fires", "quarter", "logs"]


@dataclass(frozen=True, repr=False)
class RetirementDecision:
    """One disabled job's outcome in the retirement matrix.

    `tables.retirement` has the rationale.
    """

    job: Job
    outcome: RetirementOutcome
    contribution: float | None  # the load that the job would add if it were enabled
    measure: Measure
    noise_floor: float
    consumed: bool | None
    evidence: tuple[str, ...]
    is_declared: bool  # `consumed` comes from the scheduler or the config, not the search
    idle_days: float | None
    deferral_reason: DeferralReason | None = None
    logged_date: date | None = None  # when it was logged as retired, if it still exists

    def __repr__(self) -> str:
        return f"<Decision on {self.job.label}: {self.verdict}>"

    @property
    def is_deferred(self) -> bool:
        return self.deferral_reason is not None

    @property
    def verdict(self) -> str:
        return f"{self.outcome} (deferred)" if self.is_deferred else str(self.outcome)

    @property
    def is_retiring_now(self) -> bool:
        return self.outcome == RetirementOutcome.RETIRE and not self.is_deferred


def find_disabled_expired_one_shots(mesh: Mesh) -> list[Job]:
    """Return the disabled one-shot jobs that have expired. They use none of the quarterly quota."""
    return [job for job in mesh.current_jobs if not job.enabled and _is_expired_one_shot(job, mesh)]


def _is_expired_one_shot(job: Job, mesh: Mesh) -> bool:
    """Return whether `job` is a past-due one-shot job that neither failed nor was paused."""
    if not isinstance(job.schedule, OneShotSchedule) or job.schedule.run_at is None:
        return False
    due_time = job.schedule.run_at
    last_run_failed = mesh.get_scheduled_or_all_records(job).runs.is_failed[-1:].any()
    has_failed = (
        job.last_run.failed or job.last_run.undelivered or job.is_auto_disabled or last_run_failed
    )
    was_paused = (
        job.edited_at is not None and job.edited_at < due_time and not get_last_fire_time(mesh, job)
    )
    return due_time <= mesh.as_of.timestamp() and not has_failed and not was_paused


def decide_retirements(
    mesh: Mesh,
    loads: list[Load],
    consumers: ConsumerSearchResult,
    log_entries: list[LoggedDecision],
    policy: Policy,
) -> list[RetirementDecision]:
    """Return a decision for each disabled recurring job: retirements first, longest idle first."""
    initial_decisions = [
        _classify_disabled_job(load, mesh, consumers, policy)
        for load in loads
        if load.job.state == "disabled" and not isinstance(load.job.schedule, OneShotSchedule)
    ]
    initial_decisions.sort(key=lambda decision: (-(decision.idle_days or 0), decision.job.id))
    limited_decisions = _apply_quarterly_quota(initial_decisions, log_entries, mesh, policy)
    return sorted(
        limited_decisions,
        key=lambda decision: (
            list(RetirementOutcome).index(decision.outcome),
            decision.is_deferred,
        ),
    )


def _apply_quarterly_quota(
    initial_decisions: list[RetirementDecision],
    log_entries: list[LoggedDecision],
    mesh: Mesh,
    policy: Policy,
) -> list[RetirementDecision]:
    """Defer the retirements that exceed `policy.retirements_per_quarter`.

    A job that was logged as retired earlier, but still exists, counts toward this quarter.
    """
    retired_entries = [
        entry
        for entry in log_entries
        if entry.outcome == RetirementOutcome.RETIRE and not entry.deferred
    ]
    latest_entries = {entry.job_id: entry for entry in log_entries}
    overdue_ids = {
        decision.job.id
        for decision in initial_decisions
        if decision.is_retiring_now and latest_entries.get(decision.job.id) in retired_entries
    }
    quarter_retired_ids = {
        entry.job_id
        for entry in retired_entries
        if format_quarter(entry.day) == format_quarter(mesh.as_of)
    }
    remaining_quota = policy.retirements_per_quarter - len(quarter_retired_ids | overdue_ids)

    limited_decisions = []
    for decision in initial_decisions:
        if decision.job.id in overdue_ids:
            decision = replace(decision, logged_date=latest_entries[decision.job.id].day)
        elif decision.is_retiring_now and remaining_quota > 0:
            remaining_quota -= 1
        elif decision.is_retiring_now:
            decision = replace(decision, deferral_reason="quarter")
        limited_decisions.append(decision)
    return limited_decisions


def _classify_disabled_job(
    load: Load, mesh: Mesh, consumers: ConsumerSearchResult, policy: Policy
) -> RetirementDecision:
    """Return the retirement matrix's decision for the job of `load`, before the quota applies."""
    job = load.job
    # Run times of other jobs, or of failed runs, are no evidence of this job's load.
    has_ok_last_duration = load.basis == "last duration" and not job.last_run.failed
    dominant_load, noise_floor = load.get_dominant_load_and_noise_floor(policy)
    contribution = (
        dominant_load.occupancy if load.ok_run_time is not None or has_ok_last_duration else None
    )
    consumed: bool | None
    declaration = _get_declared_consumption(job, policy)
    if declaration:
        consumed, evidence = declaration
    elif evidence := consumers.evidence.get(job.id, ()):
        consumed = True
    else:  # unknown if the search was inconclusive
        consumed = None if consumers.search_warning else False
    # A job that the scheduler disabled is broken, not obsolete.
    outcome = (
        RetirementOutcome.INVESTIGATE
        if job.is_auto_disabled
        else classify_retirement(contribution, noise_floor, consumed)
    )
    last_seen = get_last_fire_time(mesh, job)
    return RetirementDecision(
        job=job,
        outcome=outcome,
        contribution=contribution,
        measure=dominant_load.measure,
        noise_floor=noise_floor,
        consumed=consumed,
        evidence=evidence,
        is_declared=declaration is not None,
        idle_days=max(mesh.as_of.timestamp() - last_seen, 0) / DAY if last_seen else None,
        deferral_reason=_find_deferral_reason(job, mesh, policy)
        if outcome == RetirementOutcome.RETIRE
        else None,
    )


def _get_declared_consumption(job: Job, policy: Policy) -> tuple[bool, tuple[str, ...]] | None:
    """Return (consumed, evidence) as the scheduler or the config declares them, or None."""
    if job.is_system_owned:
        return True, ("owned by the scheduler",)
    if job.matches_any_id_or_name(policy.consumed):
        return True, ("declared consumed in the config",)
    if job.matches_any_id_or_name(policy.unconsumed):
        return False, ("declared unconsumed in the config",)
    return None


def _find_deferral_reason(job: Job, mesh: Mesh, policy: Policy) -> DeferralReason | None:
    """Return why the retirement of `job` must be deferred, or None.

    The job must have been disabled for `policy.idle_days`, and must have missed
    `MIN_MISSED_RUN_COUNT` scheduled runs.
    """
    if describe_data_quality_issue(mesh):
        return "logs"
    now = mesh.as_of.timestamp()
    min_idle_seconds = policy.idle_days * DAY
    last_seen = get_last_fire_time(mesh, job) or 0
    last_activity_time = max(last_seen, job.edited_at or 0)
    missed_times = _list_first_due_times_after(job, last_activity_time, mesh)
    if len(missed_times) < MIN_MISSED_RUN_COUNT:
        return "fires" if now - last_activity_time >= min_idle_seconds else "days"
    # Without an edit time, the job may have been disabled as late as its first missed run.
    disabled_time = last_activity_time if last_activity_time > last_seen else missed_times[0]
    return "days" if now - disabled_time < min_idle_seconds else None


def _list_first_due_times_after(job: Job, start_time: float, mesh: Mesh) -> list[float]:
    """Return the first few times after `start_time` at which `job` would have run."""
    now = mesh.as_of.timestamp()
    gap_seconds = estimate_max_gap(mesh, job)
    if isinstance(job.schedule, CronSchedule):
        end_time = min(now, start_time + (MIN_MISSED_RUN_COUNT + 1) * gap_seconds)
        return list(compute_due_times(mesh, job, job.schedule.expr, start_time, end_time))
    due_times = [
        start_time + run_number * gap_seconds for run_number in range(1, MIN_MISSED_RUN_COUNT + 1)
    ]
    return [due_time for due_time in due_times if due_time <= now]

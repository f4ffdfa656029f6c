"""The parts of an earlier `audit.json` that a later audit uses. Fields map to its keys."""

import math
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from cronloop.model import (
    MINUTE,
    InputError,
    Job,
    Mesh,
    RecurringSchedule,
    Scheduler,
    infer_effective_timeout,
)
from cronloop.storage import migrations
from cronloop.storage.files import validate_format_version

AUDIT_FORMAT_VERSION = 4  # a file without a `format` key is format 1
_MIN_SAFE_NAMES_FORMAT_VERSION = 3


class _PreviousSource(Struct):
    scheduler: str
    as_of: Annotated[datetime, Meta(tz=True)]
    path: str | None = None
    records: int = 0


class _PreviousBudgetStatus(Struct):
    occupancy: float | None
    zone: str


class PreviousJob(Struct):
    job_id: str
    name: str
    enabled: bool
    occupancy: float | None
    schedule: str = ""
    stated_limit: float | UnsetType | None = UNSET  # from format 3 on
    tokens_per_day: float | None = None
    cost_per_day: float | None = None

    def has_same_timeout(self, job: Job) -> bool:
        return self.stated_limit in (UNSET, job.timeouts.configured)

    def is_unchanged(self, job: Job) -> bool:
        is_same_state = self.enabled == job.enabled and self.schedule == str(job.schedule)
        return is_same_state and self.has_same_timeout(job)


class ScheduleChange(Struct):
    """A recommended stretch or stagger. `old` and `new` are in the jobs file's format."""

    job_id: str
    old: dict[str, Any]
    new: dict[str, Any]
    saving: float = 0.0
    budget: str = ""


class _PreviousTuningPlan(Struct):
    predicted: float | None
    changes: list[ScheduleChange]


class _PreviousStaggerPlan(Struct):
    moves: list[ScheduleChange] = []
    advised: bool = True


class _PreviousSegment(Struct):
    mean: float


class _PreviousDrift(Struct):
    job_id: str
    name: str
    verdict: str
    before: _PreviousSegment | None = None
    after: _PreviousSegment | None = None


class _PreviousRetirementDecision(Struct):
    job_id: str
    name: str
    outcome: str
    deferred: bool


class _PreviousJobItem(Struct):
    """A finding or an action. Actions in format 1 have no `kind`."""

    job_id: str | None
    kind: str = ""
    reason: str | None = None


class Recommendation(Struct, rename={"finding_kind": "trouble", "repaired_below": "well_under"}):
    """A recommendation, with the data that is needed to evaluate it later."""

    job_id: str
    name: str
    kind: str  # stretch, spread, repair, time-out, disable or retire
    at: datetime  # the as-of time of the audit that made the recommendation
    was: PreviousJob  # the job as that audit recorded it
    change: ScheduleChange | None = None
    budget: str | None = None  # the budget that a stretch targeted
    finding_kind: str | None = None  # of the finding that a repair addressed
    repaired_below: float | None = None  # the mean run seconds at which a slowed job is repaired
    times_out: bool = False  # the failures were timeouts, regardless of the finding


class _PreviousAuditDiff(Struct):
    open: list[Recommendation] = []


class PreviousAudit(Struct):
    source: _PreviousSource
    status: dict[str, _PreviousBudgetStatus]
    jobs: list[PreviousJob]
    tuning: dict[str, _PreviousTuningPlan]
    drift: list[_PreviousDrift]
    retirement: list[_PreviousRetirementDecision]
    findings: list[_PreviousJobItem] = []
    actions: list[_PreviousJobItem] = []
    spread: _PreviousStaggerPlan | None = None
    destination: list[ScheduleChange] = []
    since: _PreviousAuditDiff | None = None
    files: list[str] = []
    format: int = 1

    def has_same_inputs(self, mesh: Mesh) -> bool:
        """Return whether this audit had the same as-of time, records and schedules as `mesh`."""
        current_jobs = {job.id: job for job in mesh.current_jobs}
        return (
            abs(self.source.as_of.timestamp() - mesh.as_of.timestamp()) < 0.001
            and self.source.records == len(mesh.records)
            and {job.job_id for job in self.jobs} == current_jobs.keys()
            and all(job.is_unchanged(current_jobs[job.job_id]) for job in self.jobs)
        )

    def has_same_source(self, mesh: Mesh, source: str | None) -> bool:
        """Return whether this audit has the path `source`, or `mesh` has most of its jobs."""
        if self.source.scheduler != mesh.scheduler.name:
            return False
        known_job_count = sum(job.job_id in mesh.jobs_by_id for job in self.jobs)
        return self.source.path == source or known_job_count > len(self.jobs) / 2

    def find_enabled_or_timeout_edited_jobs(self, mesh: Mesh) -> list[Job]:
        """Return the jobs enabled or given a new timeout since this audit, with an edit time.

        The edit time prevents a newly enabled job from being reported as silent, and timeouts under
        the old setting from being reported as current.
        """
        observations = (
            [(recommendation.was, recommendation.at) for recommendation in self.since.open]
            if self.since
            else []
        )
        observations += [(job, self.source.as_of) for job in self.jobs]
        edited_jobs = {}
        for previous_job, observed_at in observations:
            job = mesh.jobs_by_id.get(previous_job.job_id)
            if (
                job
                and job.enabled
                and not (previous_job.enabled and previous_job.has_same_timeout(job))
            ):
                job = replace(job, edited_at=max(job.edited_at or 0, observed_at.timestamp() + 1))
                timeout = infer_effective_timeout(
                    job, mesh.get_scheduled_or_all_records(job).runs, math.inf
                )
                edited_jobs[job.id] = replace(
                    job, timeouts=replace(job.timeouts, effective=timeout)
                )
        return list(edited_jobs.values())

    def with_applied_destinations(self, mesh: Mesh) -> PreviousAudit:
        """Return a copy in which a destination applied in `mesh` replaces the first step.

        A job that moved directly to its destination is evaluated against that recommendation.
        """
        current_schedules = {job.id: str(job.schedule) for job in mesh.current_jobs}
        applied_changes = {
            change.job_id: change
            for change in self.destination
            if str(parse_recurring_schedule(change.new, mesh.scheduler))
            == current_schedules.get(change.job_id)
        }
        tuning = {}
        for budget, plan in self.tuning.items():
            changes = [change for change in plan.changes if change.job_id not in applied_changes]
            changes += [change for change in applied_changes.values() if change.budget == budget]
            tuning[budget] = _PreviousTuningPlan(plan.predicted, changes)
        return msgspec.structs.replace(self, tuning=tuning)

    def with_normalized_job_ids(self, scheduler: Scheduler) -> PreviousAudit:
        """Return a copy with current job ids, which may differ from an older release's."""
        normalize_id = partial(
            scheduler.normalize_job_id, is_trusted=self.format >= _MIN_SAFE_NAMES_FORMAT_VERSION
        )
        fields = migrations.sanitize_audit_job_names(msgspec.to_builtins(self), normalize_id)
        return msgspec.convert(fields, PreviousAudit)


def read_previous_audit(path: Path) -> PreviousAudit:
    try:
        previous_audit = msgspec.json.decode(
            path.read_text(encoding="utf-8-sig"), type=PreviousAudit
        )
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path}: not an audit.json ({error}). Give the one from an earlier report."
        ) from None
    validate_format_version(path, previous_audit.format, AUDIT_FORMAT_VERSION)
    return previous_audit


def parse_recurring_schedule(
    raw_schedule: dict[str, Any], scheduler: Scheduler
) -> RecurringSchedule | None:
    """Parse `raw_schedule` from the jobs file's format, or return None if it does not recur."""
    expression = raw_schedule.get("expr") or raw_schedule.get("cron")
    seconds = float(raw_schedule.get("everyMs") or 0) / 1000
    seconds = seconds or float(raw_schedule.get("minutes") or 0) * MINUTE
    is_cron = expression and raw_schedule.get("kind") != "every"
    schedule = (
        scheduler.parse_cron_schedule(str(expression))
        if is_cron
        else scheduler.build_interval_schedule(seconds)
    )
    return schedule if isinstance(schedule, RecurringSchedule) else None

"""The state that the controller persists between cycles.

It holds each budget's anti-windup state, and each job's schedules, advice and cooldown.
"""

from dataclasses import dataclass, field, replace
from datetime import date, timedelta

from cronloop.model import CronSchedule, IntervalSchedule, Job, Policy, RecurringSchedule


@dataclass(frozen=True)
class AntiWindupState:
    """One budget's error history, used to detect saturation and oscillation."""

    integral: float = 0.0
    sign: int = 0  # of the last error; 0 before the first cycle
    sign_changes: tuple[bool, ...] = ()  # one for each recent cycle
    steady_cycles: int = 0  # since the last sign change
    kp_cuts: int = 0
    calm_cycles: int = 0  # consecutive cycles more than `give_back_margin` below the setpoint

    def compute_kp(self, policy: Policy) -> float:
        """Return the proportional gain after `kp_cuts` overshoot reductions."""
        reduced_kp = policy.kp * policy.overshoot_cut**self.kp_cuts
        return max(reduced_kp, min(policy.kp_floor, policy.kp))


@dataclass(frozen=True)
class StoredSchedule:
    """A schedule in its serialized form."""

    period: float  # seconds
    expr: str | None = None  # None for an interval

    @classmethod
    def from_schedule(cls, schedule: RecurringSchedule) -> StoredSchedule:
        return cls(schedule.period, schedule.expr if isinstance(schedule, CronSchedule) else None)

    def to_schedule(self, current_schedule: RecurringSchedule) -> RecurringSchedule:
        """Convert to a schedule for a job that now runs on `current_schedule`."""
        if isinstance(current_schedule, IntervalSchedule):
            return replace(current_schedule, period=self.period)
        slower = current_schedule if current_schedule.period > self.period else None
        return CronSchedule(self.expr or "", self.period, slower=slower)


@dataclass(frozen=True)
class ScheduleAdvice:
    """The schedule that a cycle recommended for a job."""

    pace: StoredSchedule
    day: date
    # The budget whose loop gave the advice. None if it is not among that cycle's changes.
    budget: str | None


@dataclass(frozen=True)
class JobState:
    """One job's last observed schedule, with its earlier schedules and its advice."""

    seen: StoredSchedule
    earlier: tuple[StoredSchedule, ...] = ()  # schedules before each stretch, the original first
    changed_on: date | None = None
    advice: ScheduleAdvice | None = None

    def get_cooldown_end_date(self, policy: Policy) -> date:
        """Return the date of the first cycle in which the job may be changed again."""
        if not self.changed_on:
            return date.min
        return self.changed_on + timedelta(policy.cooldown_cycles + 1)

    def get_pending_advice(self) -> ScheduleAdvice | None:
        """Return the advice that has not been applied yet, or None."""
        return self.advice if self.advice and self.advice.pace != self.seen else None

    def with_advice(self, schedule: RecurringSchedule, day: date, budget: str | None) -> JobState:
        """Return a copy in which the loop of `budget` advised `schedule` on `day`."""
        advice = ScheduleAdvice(StoredSchedule.from_schedule(schedule), day, budget)
        return replace(self, advice=advice)

    def has_applied_advice(self, day: date) -> bool:
        """Return whether the job's schedule was changed by advice given on `day`."""
        return self.advice is not None and self.advice.day == self.changed_on == day


type JobStates = dict[str, JobState]  # by job id


@dataclass(frozen=True)
class ControllerState:
    """The state that one cycle passes to the next. `guards` is keyed by budget name."""

    day: date | None = None  # of the last recorded cycle
    cycles: int = 0
    guards: dict[str, AntiWindupState] = field(default_factory=dict)
    # The values of `guards` before that cycle, so that the cycle can be recorded again.
    guards_before: dict[str, AntiWindupState] = field(default_factory=dict)
    jobs: JobStates = field(default_factory=dict)


def update_job_states(state: ControllerState, jobs: list[Job]) -> JobStates:
    """Return the state of each recurring job in `jobs`, updated with its current schedule."""
    job_states = {}
    for job in jobs:
        if isinstance(job.schedule, RecurringSchedule):
            stored_schedule = StoredSchedule.from_schedule(job.schedule)
            job_state = state.jobs.get(job.id, JobState(stored_schedule))
            job_states[job.id] = _update_job_state(job_state, stored_schedule, state.day)
    return job_states


def _update_job_state(
    job_state: JobState, schedule: StoredSchedule, last_cycle_date: date | None
) -> JobState:
    """Return `job_state` updated for a job that now runs on `schedule`.

    A change is attributed to the cycle that advised it. An unadvised change sets a new original
    schedule.
    """
    if schedule.period == job_state.seen.period:  # only the minute offset can have changed
        return replace(job_state, seen=schedule)

    advice = job_state.get_pending_advice()
    if advice and (schedule == advice.pace or advice.day == last_cycle_date):
        change_date = advice.day
        advice = replace(advice, pace=schedule)
        earlier_schedules = (*job_state.earlier, job_state.seen)
    else:
        change_date = last_cycle_date or date.min
        advice = None
        earlier_schedules = job_state.earlier if schedule in job_state.earlier else ()

    faster_schedules = tuple(
        old_schedule
        for old_schedule in earlier_schedules
        if (old_schedule.expr is None) == (schedule.expr is None)  # of the same kind
        and old_schedule.period < schedule.period
    )
    return JobState(schedule, earlier=faster_schedules, changed_on=change_date, advice=advice)

"""Allocation of a load adjustment to jobs, as schedules that the scheduler accepts."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from cronloop.model import (
    DAY,
    MINUTE,
    CronSchedule,
    IntervalSchedule,
    Job,
    Load,
    Policy,
    RecurringSchedule,
)

type FixedReason = Literal[
    "system",
    "pinned",
    "unscheduled",
    "runaway",
    "dispatcher",
    "time of day",
    "unmeasured",
    "noise",
    "clamp",
]
_MIN_LOAD_REDUCTION = 1e-9  # requesting this reduction yields a job's smallest step


@dataclass(frozen=True, repr=False)
class IntervalChange:
    """One job's new schedule. A restored interval has a negative `share` and `saving`."""

    load: Load
    new: RecurringSchedule
    share: float  # the requested reduction, in the unit of `load.measure`
    clamped: bool = False

    def __repr__(self) -> str:
        return f"<Change of {self.load.job.label}: {self.old} to {self.new}>"

    @property
    def job(self) -> Job:
        return self.load.job

    @property
    def old(self) -> RecurringSchedule:
        return get_recurring_schedule(self.load)

    @property
    def edited_job(self) -> Job:
        return replace(self.job, schedule=self.new)

    @property
    def saving(self) -> float:
        """The load reduction, recomputed from the `new` schedule."""
        return compute_occupancy_on_schedule(self.load, self.old) - compute_occupancy_on_schedule(
            self.load, self.new
        )


def sum_savings(changes: Iterable[IntervalChange]) -> float:
    """Return the total load reduction of `changes`."""
    return sum((change.saving for change in changes), 0.0)


def is_protected(job: Job, policy: Policy) -> bool:
    """Return whether `job` is a system job, pinned or muted, so that its schedule never changes."""
    return job.is_system_owned or job.matches_any_id_or_name(policy.pinned + policy.muted)


def get_unstretchable_reason(load: Load, policy: Policy) -> FixedReason | None:
    """Return the reason why the job's schedule may not be stretched, or None if it may be."""
    job, schedule = load.job, load.job.schedule
    if is_protected(job, policy):
        return "system" if job.is_system_owned else "pinned"
    if not isinstance(schedule, RecurringSchedule):
        return "unscheduled"
    if job.is_off_schedule:
        return "runaway"
    if policy.is_server and schedule.shortest_gap <= MINUTE and (load.run_time or 0) < MINUTE:
        # A dispatcher starts the tasks due in each minute, so a longer interval would drop some.
        return "dispatcher"
    if _has_fixed_time_of_day(schedule):
        return "time of day"
    if not load.occupancy or load.is_estimated:
        return "unmeasured"
    if _compute_noise_floor_ratio(load, policy) < 1:
        return "noise"
    return None if _stretch_job(load, _MIN_LOAD_REDUCTION, policy).new != schedule else "clamp"


def _compute_noise_floor_ratio(load: Load, policy: Policy) -> float:
    """Return the largest ratio of the job's load to the noise floor, over its budgets.

    A job counts as noise only if it is below the floor in every budget where its load is known.
    """
    budget_names = (load.job.category, *policy.spending_budgets)
    setpoint_fractions = [
        (load.with_measure(budget).occupancy or 0) / policy.budget(budget).setpoint
        for budget in budget_names
    ]
    return (
        max(setpoint_fractions) / policy.noise_floor_share if policy.noise_floor_share else math.inf
    )


def _has_fixed_time_of_day(schedule: RecurringSchedule) -> bool:
    """Return whether `schedule` fires at a fixed time of day, which any edit would lose.

    An interval of whole days also has a fixed time of day.
    """
    if isinstance(schedule, CronSchedule):
        return schedule.slower is None
    return schedule.period % DAY == 0 and not schedule.counts_from_end


def compute_min_occupancy(load: Load, policy: Policy) -> float:
    """Return the job's load after unlimited stretching, which stops at the noise floor.

    Parameters
    ----------
    load : Load
    policy : Policy

    Returns
    -------
    float
        In the unit of `load.measure`: s/hr, or tokens or cost per day.
    """
    if get_unstretchable_reason(load, policy):
        return load.occupancy or 0.0
    schedule = get_recurring_schedule(load)
    noise_floor = (load.occupancy or 0) / _compute_noise_floor_ratio(load, policy)
    if isinstance(schedule, IntervalSchedule):
        return noise_floor / policy.max_stretch
    while schedule.slower and compute_occupancy_on_schedule(load, schedule) >= noise_floor:
        schedule = schedule.slower
    return compute_occupancy_on_schedule(load, schedule)


def allocate_stretches(
    adjustment: float,
    error: float,
    setpoint: float,
    available_loads: list[Load],
    cooldown_loads: list[Load],
    policy: Policy,
) -> list[IntervalChange]:
    """Allocate `adjustment` to the heaviest stretchable jobs, in proportion to their loads.

    A job whose smallest step would far exceed `adjustment` is skipped, provided that the other jobs
    can remove `error`.

    Parameters
    ----------
    adjustment : float
        The load to remove in this cycle, in the budget's unit (s/hr, or tokens or cost per day).
    error : float
        The load above `setpoint`, in the same unit.
    setpoint : float
        The budget's setpoint, in the same unit.
    available_loads : list of Load
        The loads of the jobs that are not in cooldown.
    cooldown_loads : list of Load
        The loads of the jobs in cooldown. They are not changed, but count toward removing
        `error`, because they can be stretched soon.
    policy : Policy

    Returns
    -------
    list of IntervalChange
        At most `policy.top_jobs` changes.
    """
    max_saving = max(
        error + policy.coarse_margin * setpoint,
        adjustment + policy.landing_band * setpoint,
    )
    candidates, coarse_steps = [], []
    for step in _list_min_steps(available_loads, policy):
        if step.saving <= max_saving:
            candidates.append(step.load)
        else:
            coarse_steps.append(step)
    cooldown_candidates = [
        step.load for step in _list_min_steps(cooldown_loads, policy) if step.saving <= max_saving
    ]
    max_fine_saving = sum_savings(
        _stretch_job(load, math.inf, policy) for load in candidates + cooldown_candidates
    )
    if coarse_steps and max_fine_saving <= error:
        smallest_step = min(coarse_steps, key=lambda step: step.saving)
        return [replace(smallest_step, share=adjustment)]

    candidates.sort(key=lambda load: load.occupancy or 0, reverse=True)
    while True:
        top_loads = candidates[: policy.top_jobs]
        other_loads = candidates[policy.top_jobs :]
        changes = _allocate_proportionally(adjustment, top_loads, policy)
        if sum_savings(changes) <= max_saving:
            return changes
        # The total saving exceeds `max_saving`. Drop the job that most exceeds its share.
        max_excess_load = max(changes, key=lambda change: change.saving - change.share).load
        if len(top_loads) == 1:
            min_step = _stretch_job(max_excess_load, _MIN_LOAD_REDUCTION, policy)
            return [replace(min_step, share=adjustment)]
        candidates = [load for load in top_loads if load is not max_excess_load]
        candidates += [
            load for load in other_loads if isinstance(load.job.schedule, IntervalSchedule)
        ]


def _list_min_steps(loads: list[Load], policy: Policy) -> list[IntervalChange]:
    """Return the smallest stretch of each job in `loads` that may be stretched."""
    return [
        _stretch_job(load, _MIN_LOAD_REDUCTION, policy)
        for load in loads
        if not get_unstretchable_reason(load, policy)
    ]


def _allocate_proportionally(
    adjustment: float, loads: list[Load], policy: Policy
) -> list[IntervalChange]:
    """Split `adjustment` in proportion to `loads`. A clamped remainder is not reallocated."""
    total_load = sum(load.occupancy or 0 for load in loads)
    return [
        _stretch_job(load, adjustment * (load.occupancy or 0) / total_load, policy)
        for load in loads
    ]


def _stretch_job(load: Load, share: float, policy: Policy) -> IntervalChange:
    """Return the change that reduces the job's load by `share`.

    The new interval is interval x occupancy / (occupancy - share), rounded up and clamped at
    `policy.max_stretch` times the current interval.
    """
    schedule = get_recurring_schedule(load)
    target_load = (load.occupancy or 0) - share
    if isinstance(schedule, IntervalSchedule):
        current_gap = schedule.shortest_gap
        target_period = load.compute_period_for_occupancy(target_load, schedule)
        max_period = schedule.with_period_rounded_down(policy.max_stretch * current_gap).period
        slower_schedule = schedule.with_period_rounded_up(
            max(min(target_period, max_period), current_gap + 0.001)
        )
        if slower_schedule.period > max_period:
            slower_schedule = schedule
        return IntervalChange(load, slower_schedule, share, clamped=target_period > max_period)

    # A cron expression advances through its `slower` alternatives, by at least one step.
    max_period = policy.max_stretch * schedule.period * (1 + 1e-9)
    new_schedule = schedule
    while new_schedule.slower and new_schedule.slower.period <= max_period:
        new_schedule = new_schedule.slower
        if compute_occupancy_on_schedule(load, new_schedule) <= target_load:
            break
    return IntervalChange(
        load,
        new_schedule,
        share,
        clamped=compute_occupancy_on_schedule(load, new_schedule) > target_load + 1e-9,
    )


def get_recurring_schedule(load: Load) -> RecurringSchedule:
    """Return the schedule of a job that is known to be recurring."""
    assert isinstance(load.job.schedule, RecurringSchedule)
    return load.job.schedule


def compute_occupancy_on_schedule(load: Load, schedule: RecurringSchedule) -> float:
    """Return the job's occupancy if it ran on `schedule`, or 0 if that is unknown."""
    return load.compute_occupancy(load.run_time or 0, schedule) or 0.0

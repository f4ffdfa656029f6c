"""The control loop applied to a mesh: its state, current cycle, path to green and stagger plan."""

from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np

from cronloop.analysis import AnalysisContext
from cronloop.analysis.budgets import compute_daily_budget_loads
from cronloop.analysis.health.assessment import HealthAssessment
from cronloop.analysis.staggering import StaggerPlan, stagger_jobs
from cronloop.control import Prediction
from cronloop.control.allocation import (
    FixedReason,
    IntervalChange,
    compute_min_occupancy,
    get_unstretchable_reason,
)
from cronloop.control.controller import (
    BudgetCycle,
    Cycle,
    add_advice_for_unadvised_jobs,
    compute_proportional_adjustment,
    project_path_to_green,
    run_cycle,
)
from cronloop.control.destination import Destination, find_edits_to_reach_green
from cronloop.control.state import ControllerState, JobState, StoredSchedule
from cronloop.loaders.data_quality import describe_data_quality_issue
from cronloop.model import Job, Load, Scheduler
from cronloop.storage.loader import read_policy
from cronloop.storage.previous_audit import PreviousAudit, parse_recurring_schedule
from cronloop.storage.state_directory import read_controller_state


class TuningAnalysis:
    """The tuning results of one audit. The advice of `previous_audit` may have been applied."""

    def __init__(self, health: HealthAssessment, previous_audit: PreviousAudit | None) -> None:
        self.context = health.context
        self.health = health
        self._previous_audit = previous_audit

    @cached_property
    def state(self) -> ControllerState:
        """The recorded state, updated as if the previous audit had also been recorded."""
        directory = self.context.paths.state_directory
        scheduler = self.context.mesh.scheduler
        state = read_controller_state(directory) if directory else ControllerState()
        job_states = {
            scheduler.normalize_job_id(job_id): job_state
            for job_id, job_state in state.jobs.items()
        }
        state = replace(state, jobs=job_states)
        return (
            _merge_previous_advice(self._previous_audit, state, scheduler)
            if self._previous_audit
            else state
        )

    @property
    def has_later_recorded_cycle(self) -> bool:
        """Whether a later cycle is already recorded, so that this cycle cannot use `state`."""
        return self.state.day is not None and self.context.day < self.state.day

    @cached_property
    def disabled_jobs(self) -> list[Job]:
        """The jobs that the action plan disables, as edits."""
        jobs = self.context.mesh.jobs_by_id
        return [replace(jobs[job_id], state="disabled") for job_id in self.health.disablings]

    @cached_property
    def baseline(self) -> Prediction:
        """The starting point for tuning: the loads with `disabled_jobs` applied."""
        return self.context.prediction.apply_edits(self.disabled_jobs)

    @property
    def baseline_loads(self) -> list[Load]:
        return list(self.baseline.loads.values())

    @cached_property
    def cycle(self) -> Cycle:
        """The current cycle, which is the only one that is printed, recorded and followed up."""
        context = self.context
        state = ControllerState() if self.has_later_recorded_cycle else self.state
        can_restore = any(
            job_state.earlier or job_state.advice for job_state in state.jobs.values()
        )
        return run_cycle(
            context.loads,
            state,
            context.day,
            context.policy,
            controller=None
            if describe_data_quality_issue(context.mesh)
            else compute_proportional_adjustment,
            baseline_loads=self.baseline_loads,
            days_below_margin=_count_consecutive_days_below_margin(context) if can_restore else {},
        )

    @cached_property
    def projected_cycles(self) -> list[Cycle]:
        return project_path_to_green(self.baseline_loads, self.cycle, self.context.policy)

    @cached_property
    def destination(self) -> Destination:
        """The schedules that reach green in one step, and any optional cuts that they need."""
        dialect = self.context.mesh.scheduler.dialect
        return find_edits_to_reach_green(
            self.baseline, self.cycle, self._tunable_amber_or_red_budgets, dialect
        )

    @property
    def destination_changes(self) -> list[IntervalChange]:
        return list(chain.from_iterable(self.destination.stretches.values()))

    @cached_property
    def destination_prediction(self) -> Prediction:
        """The loads with `disabled_jobs` and the destination's stretches, but not its cuts."""
        return self.baseline.apply_edits(change.edited_job for change in self.destination_changes)

    @cached_property
    def prediction_after_cuts(self) -> Prediction:
        return self.destination_prediction.apply_edits(self.destination.cuts)

    @property
    def budgets_needing_cuts(self) -> list[str]:
        """The budgets that are under their setpoints only with the optional cuts."""
        return [
            budget
            for budget in self.budgets_to_tune
            if not (
                self.destination_prediction.is_green(budget)
                or self.prediction_after_cuts.get_zone(budget).is_over
            )
            and self.destination.cuts
        ]

    @property
    def state_to_record(self) -> ControllerState:
        """The cycle's state, in which a direct change to the destination counts as advised."""
        return add_advice_for_unadvised_jobs(
            self.cycle.state, self.destination_changes, self.context.day
        )

    @property
    def plans(self) -> list[BudgetCycle]:
        """The current cycle's plans for the budgets that are displayed or have changes."""
        budgets = self.context.budgets
        return [
            plan for plan in self.cycle.plans.values() if plan.budget in budgets or plan.changes
        ]

    @property
    def _tunable_amber_or_red_budgets(self) -> list[str]:
        """The amber and red budgets for which schedules may be changed."""
        if describe_data_quality_issue(self.context.mesh):
            return []
        enforced_budgets = filter(self.context.policy.is_ceiling_enforced, self.context.budgets)
        return [budget for budget in enforced_budgets if self.cycle.plans[budget].is_over]

    @property
    def budgets_to_tune(self) -> list[str]:
        """The budgets that are not green until jobs are stretched."""
        return [
            budget
            for budget in self._tunable_amber_or_red_budgets
            if not self.baseline.is_green(budget)
        ]

    def find_blocking_jobs(self, budget: str) -> list[tuple[Load, float, FixedReason | None]]:
        """Return the smallest set of jobs that keeps `budget` from green, heaviest first.

        Each entry holds the job's load, its minimum load after stretching, and the reason why it is
        fixed. If the pinned, muted and system jobs alone exceed the setpoint, return those.
        """
        policy = self.context.policy
        entries = [
            (load, compute_min_occupancy(load, policy), get_unstretchable_reason(load, policy))
            for load in self.baseline.list_enabled_loads(budget)
        ]
        entries = sorted((entry for entry in entries if entry[1]), key=lambda entry: -entry[1])
        protected_entries = [entry for entry in entries if entry[2] in ("pinned", "system")]
        if sum(min_load for _, min_load, _ in protected_entries) >= policy.budget(budget).setpoint:
            return protected_entries
        plan = self.projected_cycles[-1].plans[budget]
        excess_load = (plan.min_load if plan.out_of_reach else plan.predicted or 0) - plan.setpoint
        cumulative_loads = np.cumsum([min_load for _, min_load, _ in entries])
        return entries[: cumulative_loads.searchsorted(excess_load, "right") + 1]

    @property
    def has_no_what_if_or_overrides(self) -> bool:
        """Whether a command would produce this cycle: no what-if, and no policy overrides."""
        context = self.context
        configured_policy = read_policy(context.paths.config_path).replace(
            machine=context.policy.machine
        )
        return configured_policy == context.policy and not context.origin

    @cached_property
    def stagger_plan(self) -> StaggerPlan:
        planned_loads = self.cycle.apply_changes(self.baseline_loads)
        edited_ids = {job.id for job in self.destination.cuts}
        edited_ids |= {change.job.id for change in self.destination_changes + self.cycle.changes}
        return stagger_jobs(self.context, planned_loads, edited_ids)


def _count_consecutive_days_below_margin(context: AnalysisContext) -> dict[str, int]:
    """Count each budget's latest consecutive days below (1 - `give_back_margin`) x setpoint."""
    policy = context.policy
    daily_loads = compute_daily_budget_loads(context)[::-1]
    day_counts = {}
    for budget in policy.budgets:
        is_below_margin = (
            daily_loads[budget] < (1 - policy.give_back_margin) * policy.budget(budget).setpoint
        )
        day_counts[budget] = int(is_below_margin.cumprod().sum())
    return day_counts


def _merge_previous_advice(
    previous_audit: PreviousAudit, state: ControllerState, scheduler: Scheduler
) -> ControllerState:
    """Return `state` as if `previous_audit` were recorded, so applied advice starts a cooldown."""
    day = previous_audit.source.as_of.date()
    if state.day is not None and state.day >= day:
        return state
    job_states = dict(state.jobs)
    for budget, plan in previous_audit.tuning.items():
        for change in plan.changes:
            old_schedule = parse_recurring_schedule(change.old, scheduler)
            new_schedule = parse_recurring_schedule(change.new, scheduler)
            if old_schedule and new_schedule:
                seen_schedule = StoredSchedule.from_schedule(old_schedule)
                job_state = job_states.get(change.job_id)
                if job_state is None or job_state.seen != seen_schedule:
                    job_state = JobState(seen_schedule)
                job_states[change.job_id] = job_state.with_advice(new_schedule, day, budget)
    return replace(state, jobs=job_states)

"""The schedules that bring every budget to green in one edit per job.

The search is water-filling: it finds the highest cap on a single job's load at which the budget is
green, so the heaviest job is cut first and most. It starts from the current cycle's changes.
"""

import math
from collections.abc import Container
from dataclasses import dataclass, replace
from functools import cache

from cronloop.control.allocation import (
    IntervalChange,
    compute_min_occupancy,
    compute_occupancy_on_schedule,
    get_recurring_schedule,
    get_unstretchable_reason,
    is_protected,
)
from cronloop.control.cycle import Cycle
from cronloop.control.prediction import Prediction
from cronloop.model import (
    DAY,
    SPENDING_MEASURES,
    CronDialect,
    IntervalSchedule,
    Job,
    Load,
    RecurringSchedule,
    list_sparser_schedules,
)

MAX_CUT_INTERVAL_SECONDS = 31 * DAY
BISECTION_STEPS = 24


@dataclass(frozen=True)
class Destination:
    """The edits that reach green, at most one for each job.

    `stretches` are within the controller's rules, keyed by the first budget that needs them. `cuts`
    are optional edits beyond those rules: each is a job on fewer days or times, or disabled.
    """

    stretches: dict[str, list[IntervalChange]]
    cuts: list[Job]


def find_edits_to_reach_green(
    baseline: Prediction, cycle: Cycle, budgets: list[str], dialect: CronDialect
) -> Destination:
    """Find by water-filling the edits that make `budgets` green, as far as that is possible.

    Parameters
    ----------
    baseline : Prediction
        The loads before any schedule is changed.
    cycle : Cycle
        The current cycle. Its changes are kept where green needs them, unless a cooldown
        excluded a job: the cycle may then have cut a lighter job instead of a heavier one.
    budgets : list of str
        The names of the budgets to bring to green.
    dialect : CronDialect
        The scheduler's cron dialect.

    Returns
    -------
    Destination
    """
    search = _DestinationSearch(baseline, dialect)
    for budget in budgets:
        plan = cycle.plans[budget]
        if plan.out_of_reach or not plan.cooling:
            cycle_edits = [change.edited_job for change in plan.changes if change.saving > 0]
            search.apply_edits(cycle_edits, budget)
    reduced_budgets = [budget for budget in budgets if search.try_reduce_budget_to_green(budget)]
    search.remove_redundant_edits(budgets)
    for budget in reduced_budgets:
        search.restore_margin(budget)
    search.remove_redundant_edits(budgets)

    destination = Destination({name: [] for name in budgets}, [])
    for job_id, budget in search.budget_by_job.items():
        load = baseline.loads[job_id].with_measure(budget)
        edited_load = search.prediction.loads[job_id]
        if job_id in search.cut_ids:
            destination.cuts.append(edited_load.job)
        else:
            change = IntervalChange(load, get_recurring_schedule(edited_load), share=0)
            destination.stretches[budget].append(change)
    return destination


class _DestinationSearch:
    def __init__(self, baseline: Prediction, dialect: CronDialect) -> None:
        self.baseline = baseline
        self.policy = baseline.policy
        self.dialect = dialect
        self.prediction = baseline
        self._get_stretch_floor = cache(self._compute_stretch_floor)
        self.budget_by_job: dict[str, str] = {}  # keyed by the id of each edited job
        self.cut_ids: set[str] = set()  # the edited jobs whose edit is a cut

    def apply_edits(self, jobs: list[Job], budget: str) -> None:
        self.prediction = self.prediction.apply_edits(jobs)
        for job in jobs:
            self.budget_by_job.setdefault(job.id, budget)

    def try_reduce_budget_to_green(self, budget: str) -> bool:
        """Make `budget` green with the least disruptive edits that suffice. Return True if so."""
        excess = self._get_load_over_setpoint(budget)
        unknown_load_bound = self.prediction.get_unknown_load_bound(budget)
        loads = self._list_editable_loads(budget)
        # The jobs that may be cut: none, those that the controller cannot stretch, and then all.
        tiers = (
            [[], list(filter(self._is_unstretchable, loads)), loads]
            if budget in SPENDING_MEASURES
            else [[]]
        )
        # Reserve headroom for the unknown loads if possible, but never disable a job for it.
        for required_saving in (excess + unknown_load_bound, excess):
            if required_saving < 0:
                return False
            for cuttable_ids in ({load.job.id for load in tier} for tier in tiers):
                if self._try_apply_water_filling(loads, required_saving, budget, cuttable_ids):
                    return True
        can_disable = budget in SPENDING_MEASURES and not self.policy.is_server
        return can_disable and self._try_disable_heaviest_jobs(loads, excess, budget)

    def restore_margin(self, budget: str) -> None:
        """Regain part of the margin lost with the removed edits, from the edited interval jobs.

        The margin stays under the smallest edit's saving, or that edit would become redundant.
        """
        loads = self._list_editable_loads(budget)
        loads = [load for load in loads if load.job.id in self.budget_by_job]
        savings = [
            _get_occupancy(self.baseline.loads[load.job.id].with_measure(budget))
            - _get_occupancy(load)
            for load in loads
        ]
        interval_loads = [load for load in loads if isinstance(load.job.schedule, IntervalSchedule)]
        excess = self._get_load_over_setpoint(budget) + self.prediction.get_unknown_load_bound(
            budget
        )
        self._try_apply_water_filling(
            interval_loads, excess, budget, max_margin=min(savings, default=0) / 2
        )

    def remove_redundant_edits(self, budgets: list[str]) -> None:
        """Revert each edit without which its budgets stay green, the lightest job first."""
        original_loads = [
            self.baseline.loads[job_id].with_measure(budget)
            for job_id, budget in self.budget_by_job.items()
        ]
        for load in sorted(original_loads, key=_get_occupancy):
            reverted = self.prediction.apply_edits([load.job])
            affected_budgets = [name for name in budgets if load.job.belongs_to_budget(name)]
            if all(
                reverted.is_green(name)
                for name in affected_budgets
                if load.with_measure(name).occupancy
            ):
                self.prediction = reverted
                del self.budget_by_job[load.job.id]

    def _get_load_over_setpoint(self, budget: str) -> float:
        return self.prediction.get_known_load(budget) - self.policy.budget(budget).setpoint

    def _list_editable_loads(self, budget: str) -> list[Load]:
        """Return the loads in `budget` of the jobs that may be edited at all, heaviest first."""
        loads = [
            load
            for load in self.prediction.list_enabled_loads(budget)
            if load.occupancy and not is_protected(load.job, self.policy)
        ]
        return sorted(loads, key=_get_occupancy, reverse=True)

    def _try_disable_heaviest_jobs(self, loads: list[Load], excess: float, budget: str) -> bool:
        """Disable the fewest jobs that remove `excess`, and return whether that is possible.

        Jobs are ranked by their load on their sparsest schedules.
        """
        min_loads = {load.job.id: _get_occupancy(self._cap_load(load, 0, True)) for load in loads}
        excess -= sum(_get_occupancy(load) - min_loads[load.job.id] for load in loads)
        disabled_jobs = []
        for load in sorted(loads, key=lambda load: -min_loads[load.job.id]):
            disabled_jobs.append(replace(load.job, state="disabled"))
            excess -= min_loads[load.job.id]
            if excess < 0:
                self.apply_edits(disabled_jobs, budget)
                self.cut_ids.update(job.id for job in disabled_jobs)
                self.try_reduce_budget_to_green(budget)
                return True
        return False

    def _try_apply_water_filling(
        self,
        loads: list[Load],
        required_saving: float,
        budget: str,
        cuttable_ids: Container[str] = (),
        max_margin: float = math.inf,
    ) -> bool:
        """Save more than `required_saving` on `loads`, heaviest first. Return False if unable."""

        def apply_cap(load: Load, max_load: float) -> Load:
            return self._cap_load(load, max_load, can_cut=load.job.id in cuttable_ids)

        def compute_saving(max_load: float) -> float:
            return sum(
                _get_occupancy(load) - _get_occupancy(apply_cap(load, max_load)) for load in loads
            )

        loads = [
            load
            for load in loads
            if load.job.id in cuttable_ids or not self._is_unstretchable(load)
        ]
        max_saving = compute_saving(0)
        if max_saving <= max(required_saving, 0):
            return False

        # Like the controller's final step, aim one landing band below the setpoint.
        landing_band = self.policy.landing_band * self.policy.budget(budget).setpoint
        target_saving = min(
            required_saving + max(min(landing_band, max_margin), 1e-6),
            (required_saving + max_saving) / 2,
        )
        low, high = 0.0, _get_occupancy(loads[0])
        for _ in range(BISECTION_STEPS):
            middle = (low + high) / 2
            low, high = (middle, high) if compute_saving(middle) >= target_saving else (low, middle)

        # A coarse step saves more than the target. Return the surplus, lightest job first.
        surplus = compute_saving(low) - target_saving
        for load in reversed(loads):
            capped_occupancy = _get_occupancy(apply_cap(load, low))
            relaxed_load = apply_cap(load, capped_occupancy + surplus)
            surplus -= _get_occupancy(relaxed_load) - capped_occupancy
            if relaxed_load is not load:
                self.apply_edits([relaxed_load.job], budget)
                fully_stretched = self._cap_load(load, 0, can_cut=False)
                if _get_occupancy(relaxed_load) < _get_occupancy(fully_stretched):
                    self.cut_ids.add(load.job.id)
        return True

    def _is_unstretchable(self, load: Load) -> bool:
        return self._get_stretch_floor(load.job.id, load.measure) is None

    def _compute_stretch_floor(self, job_id: str, measure: str) -> float | None:
        """Return the minimum load to which a job may be stretched, or None if it is fixed."""
        load = self.baseline.loads[job_id].with_measure(measure)
        return (
            None
            if get_unstretchable_reason(load, self.policy)
            else compute_min_occupancy(load, self.policy)
        )

    def _cap_load(self, load: Load, max_load: float, can_cut: bool) -> Load:
        """Return `load` on its fastest schedule within `max_load`, or else on its slowest."""
        schedule = load.job.schedule
        if _get_occupancy(load) <= max_load or not isinstance(schedule, RecurringSchedule):
            return load
        if not self._is_unstretchable(load):
            schedule = self._stretch_schedule(load, schedule, max_load)
        if can_cut and compute_occupancy_on_schedule(load, schedule) > max_load:
            schedule = self._cut_schedule(load, schedule, max_load)
        return (
            load.with_schedule(schedule)
            if compute_occupancy_on_schedule(load, schedule) < _get_occupancy(load)
            else load
        )

    def _stretch_schedule(
        self, load: Load, schedule: RecurringSchedule, max_load: float
    ) -> RecurringSchedule:
        max_load = max(max_load, self._get_stretch_floor(load.job.id, load.measure) or 0)
        if isinstance(schedule, IntervalSchedule):
            return schedule.with_period_rounded_up(
                load.compute_period_for_occupancy(max_load, schedule)
            )
        while schedule.slower and compute_occupancy_on_schedule(load, schedule) > max_load:
            schedule = schedule.slower
        return schedule

    def _cut_schedule(
        self, load: Load, schedule: RecurringSchedule, max_load: float
    ) -> RecurringSchedule:
        """Drop days or times. An interval is multiplied by an integer, to keep its time of day."""
        if isinstance(schedule, IntervalSchedule):
            period = min(
                load.compute_period_for_occupancy(max_load, schedule), MAX_CUT_INTERVAL_SECONDS
            )
            return replace(schedule, period=schedule.period * math.ceil(period / schedule.period))
        candidates = [schedule, *list_sparser_schedules(schedule.expr, self.dialect)]
        for candidate in candidates:
            if compute_occupancy_on_schedule(load, candidate) <= max_load:
                return candidate
        return candidates[-1]


def _get_occupancy(load: Load) -> float:
    return load.occupancy or 0.0

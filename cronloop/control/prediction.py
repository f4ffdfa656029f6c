"""The budgets after a list of edits. Every predicted load is summed here, and nowhere else."""

import math
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

from cronloop.control.zones import BudgetStatus, Zone, classify_zone, select_budget_loads
from cronloop.model import SPENDING_MEASURES, Job, Load, Mesh, Policy, filter_enabled_loads


class Prediction:
    """Each job's load and each budget's total, after zero or more edits.

    Parameters
    ----------
    loads : iterable of Load
        The load of each job before any edit.
    policy : Policy
    unlogged_budgets : sequence of str
        Budgets in a measure that no run logs. Their occupancy is unknown.
    """

    def __init__(
        self, loads: Iterable[Load], policy: Policy, unlogged_budgets: Sequence[str] = ()
    ) -> None:
        self.policy = policy
        self._unlogged_budgets = unlogged_budgets
        self._original_loads = {load.job.id: load for load in loads}
        self.loads: dict[str, Load] = {}
        # By budget and job id. None is an unknown load.
        self._occupancies: dict[str, dict[str, float | None]] = {
            budget: {} for budget in policy.budgets
        }
        self._unknown_loads: dict[str, dict[str, Load]] = {budget: {} for budget in policy.budgets}
        for load in self._original_loads.values():
            self._set_load(load)

    def apply_edits(self, edited_jobs: Iterable[Job]) -> Self:
        """Return the prediction with `edited_jobs` in place of the jobs that have their ids.

        An edit is a job as it would be once repaired, disabled, enabled, rescheduled or added.
        Only those loads are recomputed: an edit to one job changes no estimate for another.
        """
        edited = copy(self)
        edited.loads = self.loads.copy()
        edited._occupancies = {name: jobs.copy() for name, jobs in self._occupancies.items()}
        edited._unknown_loads = {name: jobs.copy() for name, jobs in self._unknown_loads.items()}
        for job in edited_jobs:
            edited._set_load(
                (self._original_loads.get(job.id) or Load(job, None)).apply_overrides(job)
            )
        return edited

    def list_enabled_loads(self, budget: str) -> list[Load]:
        """Return the loads of the enabled jobs in `budget`, converted to its measure."""
        return select_budget_loads(filter_enabled_loads(self.loads.values()), budget)

    def get_known_load(self, budget: str) -> float:
        """Return the sum over the enabled jobs whose load is known: a lower bound."""
        return round(math.fsum(filter(None, self._occupancies[budget].values())), 9)

    def get_unknown_load_bound(self, budget: str) -> float:
        """Return an upper bound on the total load of the enabled jobs whose load is unknown.

        System jobs are excluded. So are untimed jobs, unless no other job has a load.
        """
        has_known_load = any(self._occupancies[budget].values())
        return sum(
            load.max_occupancy
            for load in self._unknown_loads[budget].values()
            if load.job.is_timed or not has_known_load
        )

    def get_occupancy(self, budget: str) -> float | None:
        """Return the known load, or None if the unknown loads could change the zone.

        For tokens and cost the upper bound can be infinite, so a known load at or above the
        setpoint is returned regardless.
        """
        if budget in self._unlogged_budgets:
            return None
        limits = self.policy.budget(budget)
        known_load = self.get_known_load(budget)
        max_load = known_load + self.get_unknown_load_bound(budget)
        is_over_setpoint = budget in SPENDING_MEASURES and known_load >= limits.setpoint
        is_zone_known = is_over_setpoint or classify_zone(known_load, limits) == classify_zone(
            max_load, limits
        )
        return known_load if is_zone_known else None

    @property
    def occupancies(self) -> dict[str, float | None]:
        return {budget: self.get_occupancy(budget) for budget in self._occupancies}

    def get_zone(self, budget: str) -> Zone:
        return classify_zone(self.get_occupancy(budget), self.policy.budget(budget))

    def is_green(self, budget: str) -> bool:
        return self.get_zone(budget) == Zone.GREEN

    def compute_status(self, mesh: Mesh) -> dict[str, BudgetStatus]:
        """Return the load and zone of each budget that has a ceiling."""
        revived_prediction = self.apply_edits(
            replace(load.job, state="enabled")
            for load in self.loads.values()
            if load.job.state == "disabled"
        )
        has_history = mesh.span_seconds > 0 and mesh.records.is_timed.any()
        status = {}
        for budget, occupancy in self.occupancies.items():
            limits = self.policy.budget(budget)
            measured_load = math.fsum(
                load.measured_load for load in select_budget_loads(self.loads.values(), budget)
            )
            is_measured = has_history and budget not in self._unlogged_budgets
            status[budget] = BudgetStatus(
                occupancy=occupancy,
                measured=measured_load if is_measured else None,
                if_revived=revived_prediction.get_occupancy(budget),
                setpoint=limits.setpoint,
                ceiling=limits.ceiling,
                zone=classify_zone(occupancy, limits),
            )
        return status

    def _set_load(self, load: Load) -> None:
        job = load.job
        self.loads[job.id] = load
        for budget, occupancies in self._occupancies.items():
            budget_load = load.with_measure(budget)
            occupancy = (
                budget_load.occupancy if job.enabled and job.belongs_to_budget(budget) else 0.0
            )
            occupancies[job.id] = occupancy
            self._unknown_loads[budget].pop(job.id, None)
            if occupancy is None and not job.is_system_owned:
                self._unknown_loads[budget][job.id] = budget_load

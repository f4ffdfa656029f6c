"""Each budget's load, and its zone relative to the setpoint and the ceiling."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from cronloop.model import TIME_BUDGETS, Budget, Load, format_number


class Zone(StrEnum):
    GREEN = "green"
    AMBER = "amber"
    RED = "red"
    UNKNOWN = "unknown"

    @property
    def is_over(self) -> bool:
        return self in (Zone.AMBER, Zone.RED)


@dataclass(frozen=True, repr=False)
class BudgetStatus:
    """One budget's load, setpoint, ceiling and zone."""

    occupancy: float | None
    measured: float | None
    if_revived: float | None
    setpoint: float
    ceiling: float
    zone: Zone

    def __repr__(self) -> str:
        return f"<Status: {self.zone} at {format_number(self.occupancy)}>"


def classify_zone(occupancy: float | None, budget: Budget) -> Zone:
    """Return the zone of `occupancy` in `budget`.

    Parameters
    ----------
    occupancy : float or None
        In the budget's unit (s/hr, or tokens or cost per day). None if unknown.
    budget : Budget

    Returns
    -------
    Zone
        Green below the setpoint, amber from the setpoint, and red from the ceiling.
    """
    if occupancy is None:
        return Zone.UNKNOWN
    if occupancy >= budget.ceiling:
        return Zone.RED
    return Zone.AMBER if occupancy >= budget.setpoint else Zone.GREEN


def select_budget_loads(loads: Iterable[Load], budget: str) -> list[Load]:
    """Return the `loads` that belong to `budget`, converted to its measure."""
    return [load.with_measure(budget) for load in loads if load.job.belongs_to_budget(budget)]


def sum_known_occupancy(loads: Iterable[Load]) -> float:
    """Sum the known occupancies, rounded so that floating-point error changes no zone."""
    return round(math.fsum(load.occupancy or 0 for load in loads), 9)


def list_nonempty_time_budget_names(status: dict[str, BudgetStatus]) -> list[str]:
    """Return the names of the budgets in seconds that are not empty.

    If a category and the mesh hold the same load, only the one with the lower ceiling is listed.
    """
    active_budgets = [
        budget
        for budget in TIME_BUDGETS
        if status[budget].occupancy != 0 or status[budget].measured
    ]
    if "mesh" in active_budgets:
        mesh_status = status["mesh"]
        for budget in active_budgets[:-1]:
            is_entire_mesh = status[budget].measured or not mesh_status.measured
            if status[budget].occupancy == mesh_status.occupancy and is_entire_mesh:
                active_budgets.remove(
                    "mesh" if status[budget].ceiling <= mesh_status.ceiling else budget
                )
                break
    return active_budgets or ["mesh"]

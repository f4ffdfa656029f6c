"""The result of one control cycle: a plan for each budget, and the state to record."""

from dataclasses import dataclass
from datetime import date

from cronloop.control.allocation import IntervalChange
from cronloop.control.state import AntiWindupState, ControllerState
from cronloop.control.zones import Zone
from cronloop.model import Load, format_number


@dataclass(frozen=True)
class AntiWindupResult:
    """The anti-windup state after one cycle, and the alarms raised in that cycle."""

    state: AntiWindupState
    overshoot: bool
    windup: bool


@dataclass(frozen=True, repr=False)
class BudgetCycle:
    """One budget's plan for a cycle. Loads are in the budget's unit, and None if unknown."""

    budget: str
    setpoint: float
    zone: Zone
    kp: float
    occupancy: float | None = None
    error: float | None = None
    # The error that remains after jobs are disabled, with each category at its setpoint.
    remaining: float | None = None
    anti_windup: AntiWindupResult | None = None
    adjustment: float | None = None
    # Part of this cycle's advice is already applied, so `changes` holds only the remainder.
    is_repeated: bool = False
    cooling: tuple[Load, ...] = ()
    changes: tuple[IntervalChange, ...] = ()
    predicted: float | None = None
    predicted_zone: Zone = Zone.UNKNOWN
    days_below_margin: int = 0  # consecutive days more than `give_back_margin` below the setpoint
    min_load: float = 0.0  # the load that remains after unlimited stretching

    def __repr__(self) -> str:
        before, after = map(format_number, (self.occupancy, self.predicted))
        return f"<Cycle of {self.budget}: {before} to {after}>"

    @property
    def integral(self) -> float | None:
        return self.anti_windup.state.integral if self.anti_windup else None

    @property
    def alarms(self) -> list[str]:
        """The names of the anti-windup alarms raised in this cycle."""
        return [name for name in ("windup", "overshoot") if getattr(self.anti_windup, name, False)]

    @property
    def is_over(self) -> bool:
        return self.zone.is_over

    @property
    def stays_over(self) -> bool:
        """Whether the budget is over its setpoint both before and after this cycle's changes."""
        return self.is_over and (self.predicted or 0) >= self.setpoint

    @property
    def out_of_reach(self) -> bool:
        """Whether the budget stays over its setpoint however far its jobs are stretched."""
        return self.min_load >= self.setpoint

    @property
    def cut_off(self) -> float:
        """The requested load reduction that the `max_stretch` clamp prevented."""
        clamped_changes = [change for change in self.changes if change.clamped]
        return sum(max(change.share - change.saving, 0) for change in clamped_changes)


@dataclass(frozen=True, repr=False)
class Cycle:
    """One iteration of the control loop: each budget's plan, and the state to record."""

    day: date
    plans: dict[str, BudgetCycle]
    state: ControllerState

    def __repr__(self) -> str:
        return f"<Cycle of {self.day}: {len(self.changes)} changes>"

    @property
    def changes(self) -> list[IntervalChange]:
        """The new schedules of all budgets."""
        return [change for plan in self.plans.values() for change in plan.changes]

    def apply_changes(self, loads: list[Load]) -> list[Load]:
        """Return `loads` with this cycle's schedule changes applied."""
        schedules = {change.job.id: change.new for change in self.changes}
        return [
            load.with_schedule(schedules[load.job.id]) if load.job.id in schedules else load
            for load in loads
        ]

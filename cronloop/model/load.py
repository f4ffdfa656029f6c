"""Each job's load: its run rate multiplied by its mean usage per run."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from cronloop.model.formatting import format_load_with_unit
from cronloop.model.job import Job
from cronloop.model.measure import Measure, get_budget_measure
from cronloop.model.policy import Policy
from cronloop.model.schedule import (
    IntervalSchedule,
    InvalidSchedule,
    ObservedSchedule,
    OneShotSchedule,
    RecurringSchedule,
    Schedule,
)
from cronloop.model.spending import Spending
from cronloop.model.units import DAY, HOUR

type RunTimeBasis = Literal[
    "runs",
    "new level",
    "planned",
    "last duration",
    "category median",
    "always skipped",
    "not timed",
    "unknown",
]


@dataclass(frozen=True, repr=False)
class Load:
    """One job's load while it is enabled, in one measure.

    The unit is s/hr if `measure` is "seconds", and otherwise tokens or cost per day. `with_measure`
    selects the measure.
    """

    job: Job
    run_time: float | None
    basis: RunTimeBasis = "runs"
    ok_run_time: float | None = None  # mean duration of the latest runs that completed their work
    observed_rate: float | None = None  # runs per hour, if no schedule gives the rate
    measured_occupancy: float = 0.0  # the s/hr actually used in the window
    spending: Mapping[Measure, Spending] = field(default_factory=dict)  # by measure
    segment_start: float | None = None  # the change point, if `basis` is "new level"
    # No rate is known, although other jobs of its category have one.
    lacks_expected_rate: bool = False
    measure: Measure = Measure.SECONDS

    def __repr__(self) -> str:
        occupancy = format_load_with_unit(self.occupancy, self.measure)
        return f"<Load of {self.job.label}: {occupancy}>"

    @cached_property
    def occupancy(self) -> float | None:
        """The run rate multiplied by the usage per run, or None if either is unknown."""
        return self.compute_occupancy(self.run_time)

    def with_measure(self, budget: str) -> Load:
        """Return this load in the measure of `budget`, a budget or measure name."""
        measure = get_budget_measure(budget)
        return self if measure == self.measure else replace(self, measure=measure)

    @property
    def measure_spending(self) -> Spending:
        """The spending in `measure`. If none is logged: unknown for agentTurn jobs, else zero."""
        default_spending = Spending(None if self.job.category == "agentTurn" else 0.0)
        return self.spending.get(self.measure, default_spending)

    @property
    def mean_per_run(self) -> float | None:
        """The mean usage of one run, in `measure`."""
        return self.measure_spending.mean_per_run if self.measure.is_spending else self.run_time

    @property
    def measured_load(self) -> float:
        """The load actually used in the window, in `measure`."""
        return (
            self.measure_spending.measured_per_day
            if self.measure.is_spending
            else self.measured_occupancy
        )

    def with_mean_per_run(self, mean_per_run: float | None) -> Load:
        """Return a copy in which each run uses `mean_per_run`, in `measure`."""
        if not self.measure.is_spending:
            return replace(self, run_time=mean_per_run)
        spending = self.measure_spending._replace(mean_per_run=mean_per_run)
        return replace(self, spending={**self.spending, self.measure: spending})

    def compute_period_for_occupancy(
        self, occupancy: float, interval_rules: IntervalSchedule
    ) -> float:
        """Compute the interval at which the job would have the given occupancy.

        Parameters
        ----------
        occupancy : float
            The target, in s/hr, or in tokens or cost per day.
        interval_rules : IntervalSchedule
            Any interval schedule with the scheduler's timing rules.

        Returns
        -------
        float
            The interval in seconds, not rounded.
        """
        occupancy_per_rate = (self.mean_per_run or 0) * (self.measure.period_seconds / HOUR)
        return interval_rules.compute_period_for_rate(
            occupancy / occupancy_per_rate if occupancy_per_rate else math.inf, self.run_time or 0
        )

    def get_dominant_load_and_noise_floor(self, policy: Policy) -> tuple[Load, float]:
        """Return this load in its dominant budget, and that budget's noise floor.

        The dominant budget is the one in which the load is largest relative to the noise floor. A
        budget in which the load is unknown takes precedence.
        """

        def compute_setpoint_fraction(budget_name: str) -> float:
            occupancy = self.with_measure(budget_name).occupancy
            return (
                math.inf if occupancy is None else occupancy / policy.budget(budget_name).setpoint
            )

        budget_name = max(
            (self.job.category, *policy.spending_budgets), key=compute_setpoint_fraction
        )
        return self.with_measure(budget_name), policy.get_noise_floor(budget_name)

    @property
    def fires_per_hour(self) -> float | None:
        return self._compute_runs_per_hour(self.job.schedule, self.run_time or 0)

    @property
    def is_estimated(self) -> bool:
        return self.basis in ("last duration", "category median")

    @property
    def is_recurring(self) -> bool:
        return not isinstance(self.job.schedule, OneShotSchedule | InvalidSchedule)

    def compute_occupancy(
        self, run_time: float | None, schedule: Schedule | None = None
    ) -> float | None:
        """Compute the occupancy for a given run time and schedule.

        A job whose runs cannot overlap is capped at running back to back.

        Parameters
        ----------
        run_time : float or None
            The duration of each run, in seconds.
        schedule : Schedule, optional
            Defaults to the job's schedule.

        Returns
        -------
        float or None
            In s/hr, or in tokens or cost per day. None if the rate or the usage per run is unknown.
        """
        rate = self._compute_runs_per_hour(schedule or self.job.schedule, run_time or 0)
        if rate == 0 or self.basis == "always skipped":
            return 0.0
        per_run = self.measure_spending.mean_per_run if self.measure.is_spending else run_time
        if per_run is None or rate is None:
            return 0.0 if per_run == 0 and self.measure.is_spending else None
        is_back_to_back = not self.job.allows_overlap and rate * (run_time or 0) > HOUR
        if not self.measure.is_spending:
            return float(HOUR) if is_back_to_back else rate * per_run
        return 24 * per_run * (HOUR / (run_time or 1) if is_back_to_back else rate)

    @cached_property
    def max_occupancy(self) -> float:
        """An upper bound on the occupancy, with each run at its timeout or `max_per_run`.

        For a job that lacks an expected rate, the bound is its measured load.
        """
        if self.lacks_expected_rate and self.fires_per_hour is None:
            return self.measured_load
        if self.measure.is_spending:
            upper_bound = self.with_mean_per_run(self.measure_spending.max_per_run).occupancy
        else:
            upper_bound = self.compute_occupancy(min(self.job.timeout or math.inf, 365 * DAY))
        return math.inf if upper_bound is None else upper_bound

    def with_schedule(self, schedule: Schedule) -> Load:
        """Return a copy whose job has `schedule`."""
        return replace(self, job=replace(self.job, schedule=schedule))

    def apply_overrides(self, job: Job) -> Load:
        """Return this load for `job`, with the job's what-if overrides applied."""
        is_planned = job.planned_run_time is not None or job.planned_spending
        if job is self.job and job.enabled and not is_planned:
            return self
        load = replace(self, job=job)
        if job.planned_run_time is not None:
            load = replace(load, run_time=job.planned_run_time, basis="planned")
        elif not job.enabled:
            load = load.with_ok_run_mean_if_larger()
        for measure, mean_per_run in job.planned_spending.items():
            load = load.with_measure(measure).with_mean_per_run(mean_per_run)
        return load.with_measure(self.measure)

    def with_ok_run_mean_if_larger(self) -> Load:
        """Return a copy that uses the mean of the ok runs in each measure where that is larger."""
        load = self
        for measure in (Measure.SECONDS, *self.spending.keys() - self.job.planned_spending.keys()):
            load = load.with_measure(measure)
            mean_per_ok_run = (
                load.measure_spending.mean_per_ok_run if measure.is_spending else load.ok_run_time
            )
            if load.mean_per_run is not None and (mean_per_ok_run or 0) > load.mean_per_run:
                load = load.with_mean_per_run(mean_per_ok_run)
        return load.with_measure(self.measure)

    def _compute_runs_per_hour(self, schedule: Schedule, run_time: float) -> float | None:
        if isinstance(schedule, RecurringSchedule):
            scheduled_rate = schedule.compute_fires_per_hour(run_time)
            return self.job.runaway_rate or self.job.runs_per_fire * scheduled_rate
        return self.observed_rate if isinstance(schedule, ObservedSchedule) else 0.0


def filter_enabled_loads(loads: Iterable[Load]) -> list[Load]:
    return [load for load in loads if load.job.enabled]

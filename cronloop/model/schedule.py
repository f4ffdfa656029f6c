"""Schedule types, independent of any scheduler's dialect."""

import math
from dataclasses import dataclass, field, replace

from cronloop.model.units import HOUR, MINUTE, format_exact_duration

_WHOLE_MINUTE_THRESHOLD_SECONDS = 10 * MINUTE
_ROUNDING_TOLERANCE = 1e-9  # so that rounding error never adds a whole step


@dataclass(frozen=True)
class IntervalSchedule:
    """A fixed interval of `period` seconds."""

    period: float
    tick_seconds: float = 0  # the polling interval; gaps are whole multiples of it
    counts_from_end: bool = False  # the interval is measured from the end of the run
    periods_per_run: int = 1  # 2 if the scheduler misses every other slot

    def __str__(self) -> str:
        return f"every {format_exact_duration(self.period)}"

    @property
    def longest_gap(self) -> float:
        return self.periods_per_run * self.shortest_gap

    @property
    def shortest_gap(self) -> float:
        return self._round_up_to_tick(self.period)

    def compute_fires_per_hour(self, run_time: float) -> float:
        gap = self.periods_per_run * self.period
        if self.counts_from_end:
            gap += run_time
        return HOUR / self._round_up_to_tick(gap)

    def compute_period_for_rate(self, fires_per_hour: float, run_time: float) -> float:
        """Return the period in seconds that gives `fires_per_hour` runs of `run_time` seconds."""
        if fires_per_hour <= 0:
            return math.inf
        gap = HOUR / fires_per_hour
        if self.counts_from_end:
            gap -= self._round_up_to_tick(run_time)
        return gap / self.periods_per_run

    def with_period_rounded_up(self, period: float) -> IntervalSchedule:
        """Return a copy with the smallest round, supported period that is at least `period`."""
        step = self._get_rounding_step(period)
        step_count = max(1, math.ceil(period / step - _ROUNDING_TOLERANCE))
        return replace(self, period=step_count * step)

    def with_period_rounded_down(self, period: float) -> IntervalSchedule:
        """Return a copy with the largest round, supported period that is at most `period`."""
        step = self._get_rounding_step(period)
        return replace(self, period=math.floor(period / step + _ROUNDING_TOLERANCE) * step)

    def _get_rounding_step(self, period: float) -> float:
        return MINUTE if period > _WHOLE_MINUTE_THRESHOLD_SECONDS else self.tick_seconds or 1

    def _round_up_to_tick(self, seconds: float) -> float:
        return (
            math.ceil(seconds / self.tick_seconds - _ROUNDING_TOLERANCE) * self.tick_seconds
            if self.tick_seconds
            else seconds
        )


@dataclass(frozen=True)
class CronSchedule:
    """A cron expression, with the mean, longest and shortest gap between runs, in seconds."""

    expr: str
    period: float
    longest_gap: float = field(default=0, compare=False)
    shortest_gap: float = field(default=0, compare=False)
    # The next slower evenly spaced expression. None if `expr` is pinned to times of day.
    slower: CronSchedule | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return self.expr

    def compute_fires_per_hour(self, run_time: float) -> float:
        return HOUR / self.period


@dataclass(frozen=True)
class OneShotSchedule:
    """A single run, or an expression for a future year. Neither adds to the recurring load."""

    run_at: float | None = None  # Unix seconds
    text: str = "once"

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class ObservedSchedule:
    """No known schedule (events, conditions, a bare CSV): the rate is estimated from the runs."""

    def __str__(self) -> str:
        return "as observed"


@dataclass(frozen=True)
class InvalidSchedule:
    """A schedule that never fires."""

    reason: str

    def __str__(self) -> str:
        return "invalid"


@dataclass(frozen=True)
class ActiveHours:
    """The daily range in which a job may run, in seconds after midnight. It may wrap around."""

    start: int
    end: int
    timezone: str  # the host's time zone applies if this is not a valid name


RecurringSchedule = IntervalSchedule | CronSchedule
Schedule = RecurringSchedule | OneShotSchedule | ObservedSchedule | InvalidSchedule

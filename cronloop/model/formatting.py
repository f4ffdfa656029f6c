"""Human-readable numbers, durations, schedules and dates. Tables keep the exact values.

Dates are in the scheduler's time zone, in every message, figure and table.
"""

import calendar
from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo
from itertools import compress

import numpy as np

from cronloop.model.cron import expand_cron_expression
from cronloop.model.measure import SPENDING_MEASURES, Measure
from cronloop.model.run_array import FloatArray
from cronloop.model.schedule import CronSchedule, IntervalSchedule, Schedule
from cronloop.model.scheduler import Scheduler
from cronloop.model.units import DAY, HOUR, MINUTE, format_list, get_day_start

_TIME_UNITS = ((DAY, "day"), (HOUR, "hour"), (MINUTE, "minute"))
_LARGE_NUMBER_SCALES = ((1e9, "billion"), (1e6, "million"))
_MAX_LISTED_TIMES_OF_DAY = 4
_WORKDAY_MASK = [True] * 5 + [False] * 2
_MAX_AGE_WITHOUT_YEAR = timedelta(300)  # a more distant date is shown with its year


def format_number(value: float | None) -> str:
    """Format `value` as `0.25`, `2.5`, `2,809`, `83,400` or `2.4 million`; None is `unknown`."""
    if value is None:
        return "unknown"
    rounded = float(f"{value:.3g}")
    for scale, scale_name in _LARGE_NUMBER_SCALES:
        if abs(rounded) >= scale:
            return f"{rounded / scale:,g} {scale_name}"
    if abs(value) >= 9.95:
        return f"{rounded if abs(value) >= 10_000 else value:,.0f}"
    return np.format_float_positional(value, 2, fractional=False, trim="-")


def format_signed_number(value: float) -> str:
    return f"{'+' if value > 0 else ''}{format_number(value)}"


def format_occurrence_count(number: int) -> str:
    """Format `number` as `once`, `twice` or `12 times`."""
    return {1: "once", 2: "twice"}.get(number, f"{number:,} times")


def format_duration(seconds: float) -> str:
    """Format `seconds` as `25 minutes` or `1.5 seconds`."""
    number, unit_name = _convert_to_rounded_number_and_unit(seconds)
    return f"{number} {unit_name}" if number == "1" else f"{number} {unit_name}s"


def format_duration_change(before_seconds: float, after_seconds: float) -> str:
    """Format a change as `from 6.8 to 25 minutes` or `from 84 seconds to 5 minutes`."""
    number, unit_name = _convert_to_rounded_number_and_unit(before_seconds)
    before_text = (
        number
        if unit_name == _convert_to_rounded_number_and_unit(after_seconds)[1]
        else format_duration(before_seconds)
    )
    return f"from {before_text} to {format_duration(after_seconds)}"


def format_timeout_as_limit(seconds: float) -> str:
    """Format a timeout of `seconds` as `30-minute limit`."""
    number, unit_name = _convert_to_whole_number_and_unit(seconds)
    return f"{number}-{unit_name} timeout"


def format_schedule(schedule: Schedule, scheduler: Scheduler) -> str:
    """Format `schedule` as `every 17 minutes` or `weekdays at 08:00 and 18:00`."""
    if isinstance(schedule, IntervalSchedule):
        return _format_interval(schedule.period)
    if not isinstance(schedule, CronSchedule):
        return str(schedule)
    pattern = expand_cron_expression(schedule.expr, scheduler.dialect)
    weeks = pattern.day_mask.reshape(-1, 7)  # each row starts on a Monday
    if (weeks != weeks[0]).any():
        return f"{format_number(365.25 * DAY / schedule.period)} times a year"

    days_text = _format_weekdays(weeks[0].tolist())
    gaps = np.diff(pattern.times_of_day, append=pattern.times_of_day[0] + DAY)
    if len(pattern.times_of_day) <= _MAX_LISTED_TIMES_OF_DAY:
        time_texts = [
            f"{time // HOUR:02d}:{time % HOUR // MINUTE:02d}" for time in pattern.times_of_day
        ]
        return f"{days_text or 'daily'} at {format_list(list(dict.fromkeys(time_texts)))}"
    frequency_text = (
        _format_interval(gaps[0])
        if (gaps == gaps[0]).all()
        else f"{len(pattern.times_of_day):,} times a day"
    )
    return f"{frequency_text} on {days_text}" if days_text else frequency_text


def _format_weekdays(weekday_mask: list[bool]) -> str:
    if all(weekday_mask):
        return ""
    if weekday_mask == _WORKDAY_MASK:
        return "weekdays"
    names = [f"{day_name}s" for day_name in compress(calendar.day_name, weekday_mask)]
    return format_list(names, len(weekday_mask))


def _format_interval(seconds: float) -> str:
    number, unit_name = _convert_to_whole_number_and_unit(seconds)
    return f"every {unit_name}" if number == "1" else f"every {number} {unit_name}s"


def _convert_to_rounded_number_and_unit(seconds: float) -> tuple[str, str]:
    """Return `seconds` as a rounded number and the largest unit in which it is at least 2."""
    for unit_seconds, unit_name in _TIME_UNITS:
        if seconds >= 2 * unit_seconds:
            return format_number(seconds / unit_seconds), unit_name
    return format_number(seconds), "second"


def _convert_to_whole_number_and_unit(seconds: float) -> tuple[str, str]:
    """Return `seconds` as a number and the largest unit in which it is a whole number.

    This is for settings, which must not be rounded.
    """
    for unit_seconds, unit_name in _TIME_UNITS:
        if seconds % unit_seconds == 0:
            return f"{seconds // unit_seconds:,.0f}", unit_name
    return f"{seconds:,.10g}", "second"


def format_load_value(value: float | None, budget: str) -> str:
    """Format a load in `budget`, a budget or measure name, without its unit. A cost has cents."""
    is_money = budget == "cost" and value is not None and 0.1 <= abs(value) < 1000
    return f"{value:.2f}" if is_money else format_number(value)


def format_amount(value: float, measure: Measure) -> str:
    """Format an amount of `measure`. Only a duration has a unit, as it depends on the value."""
    return format_load_value(value, measure) if measure.is_spending else format_duration(value)


def get_load_unit(budget: str) -> str:
    """Return the unit of `budget`, for a sentence that already names the budget or measure."""
    return "a day" if budget in SPENDING_MEASURES else "s/hr"


def format_load_with_unit(value: float | None, budget: str) -> str:
    return f"{format_load_value(value, budget)} {get_load_unit(budget)}"


def format_load_change(before: float | None, after: float | None, budget: str) -> str:
    """Format a load change as `exec from 303 to 259 s/hr`."""
    return (
        f"{budget} from {format_load_value(before, budget)} "
        f"to {format_load_with_unit(after, budget)}"
    )


@dataclass(frozen=True)
class DateFormatter:
    """Converter from Unix seconds to dates and date strings in `timezone`."""

    timezone: tzinfo
    now: float

    def to_date(self, time_or_date: float | date) -> date:
        return (
            time_or_date
            if isinstance(time_or_date, date)
            else datetime.fromtimestamp(time_or_date, self.timezone).date()
        )

    def list_day_boundaries(self, first_time: float) -> FloatArray:
        """Return the start of each day from that of `first_time` to today, then today's end."""
        day_ordinals = range(
            self.to_date(first_time).toordinal(), self.to_date(self.now).toordinal() + 2
        )
        return np.array(
            [get_day_start(date.fromordinal(ordinal), self.timezone) for ordinal in day_ordinals]
        )

    def format_date(self, time_or_date: float | date) -> str:
        """Format a date as `April 12`, with the year if the date is far from `now`."""
        day = self.to_date(time_or_date)
        year_suffix = (
            f", {day.year}" if abs(day - self.to_date(self.now)) > _MAX_AGE_WITHOUT_YEAR else ""
        )
        return f"{calendar.month_name[day.month]} {day.day}{year_suffix}"

    def format_datetime(self, timestamp: float) -> str:
        """Format `timestamp` as `April 12 at 08:00`."""
        return (
            f"{self.format_date(timestamp)} at "
            f"{datetime.fromtimestamp(timestamp, self.timezone):%H:%M}"
        )

    def format_date_range(self, first: float | date, last: float | date) -> str:
        """Format a range as `April 21 to 24`, `March 28 to April 5`, or a single date."""
        first_text = self.format_date(first)
        last_text = self.format_date(last)
        if first_text == last_text:
            return first_text
        month = first_text.split()[0]
        return (
            f"{first_text} to "
            f"{last_text if ',' in first_text else last_text.removeprefix(f'{month} ')}"
        )

    def format_date_range_phrase(self, first: float, last: float) -> str:
        """Format a range with its preposition: `on April 21` or `from April 21 to 24`."""
        return (
            f"{'on' if self.format_date(first) == self.format_date(last) else 'from'} "
            f"{self.format_date_range(first, last)}"
        )


def format_table_number(value: float | None) -> str:
    """Format `value` with a precision that suits its magnitude."""
    if value is None:
        return "unknown"
    if value and abs(value) < 0.995:
        return f"{value:.2f}" if abs(value) >= 0.1 else f"{value:.3f}"
    return f"{value:,.1f}" if abs(value) < 1000 else f"{value:,.0f}"

"""Cron expressions in each scheduler's dialect.

cronsim does the parsing. A dialect first rewrites each term into cronsim's semantics.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo
from functools import cache

import numpy as np
from cronsim import CronSim, CronSimError

from cronloop.model.run_array import BoolArray, FloatArray, IntArray
from cronloop.model.schedule import CronSchedule, InvalidSchedule
from cronloop.model.units import DAY, HOUR, MINUTE, to_datetime

SECOND_FIELD, MINUTE_FIELD, HOUR_FIELD, DAY_FIELD, MONTH_FIELD, WEEKDAY_FIELD = range(6)
_YEAR_FIELD = 6
type FieldTexts = dict[int, str]  # keyed by cron field
FIELD_BOUNDS = [(0, 59), (0, 59), (0, 23), (1, 31), (1, 12), (0, 6)]
MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
MAX_EXPRESSION_LENGTH = 1000

# Dates and weekdays repeat every 28 years.
_CALENDAR_ORDINALS = range(date(2001, 1, 1).toordinal(), date(2029, 1, 1).toordinal())
_WEEKDAY_NAMES = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
_MONTH_NAMES = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
_NUMBERS_BY_NAME = {
    name: str(number) for number, name in (*enumerate(_WEEKDAY_NAMES), *enumerate(_MONTH_NAMES, 1))
}
_DST_SKIPPED_HOUR = 2  # daylight saving time skips this hour once a year


@dataclass(frozen=True)
class CronDialect:
    """One scheduler's rules for interpreting a cron expression."""

    # Rewrites one term of a field for cronsim. Returns "" if the term never matches.
    rewrite_term: Callable[[str, int], str]
    # Returns whether the day of the month and the weekday must both match.
    requires_both_day_fields: Callable[[str, str], bool]
    seconds_field_index: int | None = None  # the position of the optional sixth field, the seconds
    supports_macros: bool = True
    tick_seconds: int = 1  # the scheduler starts a job at most once per tick


@dataclass(frozen=True)
class CronPattern:
    """The times of day and the days that an expression matches, in its time zone."""

    fields: CronSim
    times_of_day: IntArray  # seconds after midnight
    day_mask: BoolArray  # whether the expression matches each day of the 28-year cycle


def replace_weekday_and_month_names(term: str) -> str:
    """Return `term` with the names of weekdays and months replaced by their numbers."""
    return re.sub("|".join(_NUMBERS_BY_NAME), lambda match: _NUMBERS_BY_NAME[match[0]], term)


def _keep_term_unchanged(term: str, field: int) -> str:
    return term


def _has_wildcard_day_field(day: str, weekday: str) -> bool:
    return day.startswith("*") or weekday.startswith("*")


CLASSIC_DIALECT = CronDialect(_keep_term_unchanged, _has_wildcard_day_field)


@cache
def parse_cron(expr: str, dialect: CronDialect) -> CronSchedule | InvalidSchedule:
    """Parse a cron expression into a schedule with its long-run period and gaps.

    Parameters
    ----------
    expr : str
        The cron expression.
    dialect : CronDialect
        The rules by which to interpret `expr`.

    Returns
    -------
    CronSchedule or InvalidSchedule
        The period and gaps are in seconds, over the 28-year calendar cycle. `slower` links to
        successively slower expressions. Invalid if `expr` is too long, is malformed or matches no
        date.
    """
    if len(expr) > MAX_EXPRESSION_LENGTH:
        return InvalidSchedule(
            f"its expression is over the limit of {MAX_EXPRESSION_LENGTH:,} characters"
        )
    try:
        pattern = expand_cron_expression(expr, dialect)
    except (CronSimError, ValueError) as error:
        cause = str(error)
        return InvalidSchedule(
            f"“{expr}” is not a valid expression ({cause[:1].lower()}{cause[1:]})"
        )
    day_indices = np.flatnonzero(pattern.day_mask)
    if not len(day_indices):
        return InvalidSchedule(f"“{expr}” matches no date")

    day_gaps = np.diff(day_indices, append=day_indices[0] + len(_CALENDAR_ORDINALS))
    overnight_gaps = day_gaps * DAY + pattern.times_of_day[0] - pattern.times_of_day[-1]
    gaps = np.append(np.diff(pattern.times_of_day), overnight_gaps)
    slower_expr = _find_next_slower_expression(expr, dialect, pattern.fields)
    slower_schedule = parse_cron(slower_expr, dialect) if slower_expr else None
    return CronSchedule(
        expr,
        period=len(_CALENDAR_ORDINALS) * DAY / (len(day_indices) * len(pattern.times_of_day)),
        longest_gap=float(gaps.max()),
        shortest_gap=float(gaps.min()),
        slower=slower_schedule if isinstance(slower_schedule, CronSchedule) else None,
    )


@cache
def expand_cron_expression(expr: str, dialect: CronDialect) -> CronPattern:
    """Return the times of day and the days that `expr` matches."""
    field_texts = split_cron_expression(expr, dialect)
    raw_fields = [field_texts.get(field, "0").upper() for field in range(6)]
    rewritten_fields = [
        _rewrite_field_for_cronsim(text, field, dialect) for field, text in enumerate(raw_fields)
    ]

    fields = CronSim(" ".join([*rewritten_fields[:DAY_FIELD], "* * *"]), datetime.min)
    hours, minutes, seconds = np.ix_(
        sorted(fields.hours), sorted(fields.minutes), sorted(fields.seconds)
    )
    times = (hours * HOUR + minutes * MINUTE + seconds).ravel()
    is_first_in_tick = np.diff(times // dialect.tick_seconds, prepend=-1) > 0

    day, month, weekday = rewritten_fields[DAY_FIELD:]
    day_of_month_mask = _compute_day_mask(day, "*")
    weekday_mask = _compute_day_mask("*", weekday)
    needs_both = dialect.requires_both_day_fields(raw_fields[DAY_FIELD], raw_fields[WEEKDAY_FIELD])
    day_mask = day_of_month_mask & weekday_mask if needs_both else day_of_month_mask | weekday_mask
    return CronPattern(fields, times[is_first_in_tick], day_mask & _compute_month_mask(month))


def compute_cron_times(
    expr: str, dialect: CronDialect, timezone: tzinfo, after: float, until: float
) -> FloatArray:
    """Compute the scheduled times of a cron expression within a time range.

    A local time that occurs twice, when daylight saving time ends, is scheduled only at its first
    occurrence.

    Parameters
    ----------
    expr : str
        The cron expression.
    dialect : CronDialect
        The rules by which to interpret `expr`.
    timezone : tzinfo
        The time zone of `expr`.
    after, until : float
        The range `(after, until]`, in Unix seconds.

    Returns
    -------
    ndarray of float
        The scheduled times in ascending order, in Unix seconds.
    """
    pattern = expand_cron_expression(expr, dialect)
    daily_times: list[FloatArray] = [np.empty(0)]
    for day in range(to_datetime(after).toordinal() - 1, to_datetime(until).toordinal() + 2):
        if not pattern.day_mask[(day - _CALENDAR_ORDINALS.start) % len(_CALENDAR_ORDINALS)]:
            continue
        day_start = datetime.fromordinal(day).replace(tzinfo=timezone)
        if day_start.utcoffset() == (day_start + timedelta(1)).utcoffset():
            daily_times.append(day_start.timestamp() + pattern.times_of_day.astype(float))
        else:  # the UTC offset changes on this day
            local_times = [
                day_start + timedelta(seconds=offset) for offset in pattern.times_of_day.tolist()
            ]
            daily_times.append(np.unique([time.timestamp() for time in local_times]))
    times = np.concatenate(daily_times)
    return times[(times > after) & (times <= until)]


def parse_cron_years(expr: str) -> list[int]:
    """Return the years that the optional seventh field of `expr` names."""
    year_field = " ".join(expr.split()[6:])
    return [int(year) for year in re.findall(r"\d{4}", year_field)]


def shift_cron_expression(expr: str, dialect: CronDialect, minutes: int) -> str | None:
    """Return `expr` delayed by `minutes` within the same day, or None if that is inexpressible."""
    field_texts = split_cron_expression(expr, dialect)
    fields = expand_cron_expression(expr, dialect).fields
    shifted_minutes = sorted(minute + minutes for minute in fields.minutes)
    carry = shifted_minutes[0] // 60
    hours = sorted(hour + carry for hour in fields.hours)
    crosses_hour_boundary = shifted_minutes[-1] // 60 != carry
    if crosses_hour_boundary or hours[-1] > 23 or (carry and _DST_SKIPPED_HOUR in hours):
        return None
    field_texts[MINUTE_FIELD] = ",".join(str(minute % 60) for minute in shifted_minutes)
    if carry:
        field_texts[HOUR_FIELD] = ",".join(map(str, hours))
    return " ".join(field_texts.values())


def _rewrite_field_for_cronsim(text: str, field: int, dialect: CronDialect) -> str:
    """Rewrite one field for cronsim, which rejects the result if no term can match."""
    terms = [dialect.rewrite_term(term, field) for term in text.split(",")]
    return ",".join(filter(None, terms)) or "never"


def split_cron_expression(expr: str, dialect: CronDialect) -> FieldTexts:
    """Return the text of each field that `expr` has, in the order of `expr`."""
    if dialect.supports_macros:
        expr = MACROS.get(expr.strip().lower(), expr)
    texts = expr.split()
    field_order = list(range(MINUTE_FIELD, _YEAR_FIELD + 1))
    if dialect.seconds_field_index is not None and len(texts) in (6, 7):
        field_order.insert(dialect.seconds_field_index, SECOND_FIELD)
    elif len(texts) != 5:
        raise CronSimError("wrong number of fields")
    return dict(zip(field_order, texts, strict=False))


@cache
def _compute_day_mask(day: str, weekday: str) -> BoolArray:
    """Return a calendar mask for a `day` field or a `weekday` field. The other must be `*`."""
    fields = CronSim(f"0 0 {day} * {weekday}", datetime.min)
    if day == weekday == "*":
        return np.ones(len(_CALENDAR_ORDINALS), dtype=bool)
    is_match = fields.match_dom if weekday == "*" else fields.match_dow
    return np.fromiter(map(is_match, map(date.fromordinal, _CALENDAR_ORDINALS)), dtype=bool)


@cache
def _compute_month_mask(month: str) -> BoolArray:
    """Return a mask of the calendar days that match the `month` field."""
    offsets = np.arange(len(_CALENDAR_ORDINALS)).astype("timedelta64[D]")
    days = np.datetime64(date.fromordinal(_CALENDAR_ORDINALS.start)) + offsets
    months = days.astype("datetime64[M]").astype(int) % 12 + 1
    fields = CronSim(f"0 0 * {month} *", datetime.min)
    return np.isin(months, list(fields.months))


def _find_next_slower_expression(expr: str, dialect: CronDialect, fields: CronSim) -> str | None:
    """Return the next slower evenly spaced expression on the same days and within the same hours.

    Return None if `expr` is pinned to times of day.
    """
    field_texts = split_cron_expression(expr, dialect)
    for field, values in enumerate([fields.seconds, fields.minutes, fields.hours]):
        if len(values) == 1:
            continue
        field_size = FIELD_BOUNDS[field][1] + 1
        even_steps = (step for step in range(2, field_size + 1) if field_size % step == 0)
        step = next(step for step in even_steps if field_size // step < len(values))
        first_value = min(values) % step
        if field == HOUR_FIELD:
            covers_whole_day = re.fullmatch(r"(\*|\d+-23)/\d+|\*|0-23", field_texts[field])
            if not covers_whole_day or step == field_size or min(values) >= step:
                return None
            slower_field = f"{first_value}-23/{step}"
        else:
            slower_field = ",".join(map(str, range(first_value, field_size, step)))
        field_texts[field] = f"*/{step}" if first_value == 0 and step < field_size else slower_field
        return " ".join(field_texts.values())
    return None

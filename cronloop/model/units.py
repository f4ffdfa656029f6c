"""Parsing and formatting of times, durations and periods of days, and basic text helpers.

Internally, times are Unix seconds and durations are seconds.
"""

import re
from calendar import monthrange
from contextlib import suppress
from datetime import UTC, date, datetime, time, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronloop.model.errors import InputError

MINUTE = 60
HOUR = 3600
DAY = 86_400

# A number outside this range is not accepted as a timestamp.
MIN_TIMESTAMP = 1e8  # in 1973
MAX_TIMESTAMP = 2**42 / 1000  # in 2109

SECONDS_PER_UNIT = {
    **dict.fromkeys(["ms", "msec", "millis", "millisecond", "milliseconds"], 0.001),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], MINUTE),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], HOUR),
    **dict.fromkeys(["d", "day", "days"], DAY),
}
_AMOUNT_PATTERN = r"(\d+(?:\.\d+)?)\s*([a-z]+),?\s*"
_DURATION_PATTERN = re.compile(
    rf"(?P<amounts>(?:{_AMOUNT_PATTERN})*)(?P<clock>\d+:\d\d:\d\d(?:\.\d+)?)?"
)
_RANGE_SEPARATOR_PATTERN = re.compile(r"\s*(?:,|/|\.\.|–|\sto\s|\s-\s)\s*", re.IGNORECASE)
_QUARTER_PATTERN = re.compile(r"(\d{4})[- ]?Q([1-4])", re.IGNORECASE)
_SUPPORTED_YEARS = range(1900, 2200)
_MONTH_FORMATS = ("%Y-%m", "%B %Y", "%b %Y")


def parse_duration(text: str) -> float | None:
    """Return the seconds in `text`, such as `90s`, `1h 30m`, `0:01:30` or `1 day, 0:00:00`.

    Return None if `text` is not a duration with a unit.
    """
    match = _DURATION_PATTERN.fullmatch(text.strip().lower())
    if not match or not match[0]:
        return None
    amounts = re.findall(_AMOUNT_PATTERN, match["amounts"])
    if match["clock"]:
        amounts += zip(match["clock"].split(":"), "hms", strict=True)
    if any(unit not in SECONDS_PER_UNIT for _, unit in amounts):
        return None
    return sum(float(number) * SECONDS_PER_UNIT[unit] for number, unit in amounts)


def parse_as_of(value: str | date) -> datetime:
    """Parse an `as_of` argument into a UTC datetime.

    A date without a time means the end of that UTC day. A time without an offset is UTC.
    """
    text = str(value).strip()
    try:
        if len(text) <= len("2026-08-02"):
            parsed = datetime.combine(date.fromisoformat(text), time(23, 59, 59, 999_000))
        else:
            parsed = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f"`as_of=`: {text!r} is not a time. Write 2026-08-02 or 2026-08-02T12:00:00Z."
        ) from None
    if not MIN_TIMESTAMP < parsed.replace(tzinfo=UTC).timestamp() < MAX_TIMESTAMP:
        raise InputError(
            f"`as_of=`: {text!r} is out of range. Give a time between the years 1974 and 2108."
        )
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).astimezone(UTC)


def get_timezone(name: str | None) -> tzinfo | None:
    """Return the IANA time zone `name`, or None if `name` is empty or does not exist."""
    try:
        return ZoneInfo(name) if name else None
    except ZoneInfoNotFoundError, ValueError, OSError:
        return None


def to_datetime(timestamp: float) -> datetime:
    """Convert `timestamp`, in Unix seconds, to a UTC datetime with millisecond precision."""
    return datetime.fromtimestamp(round(timestamp, 3), UTC)


def get_day_start(day: date, timezone: tzinfo) -> float:
    """Return the start of `day` in `timezone`, in Unix seconds."""
    return datetime.combine(day, time(), timezone).timestamp()


def format_utc_time(timestamp: float) -> str:
    """Format `timestamp` as `2026-08-02 12:00 UTC`."""
    return f"{to_datetime(timestamp):%Y-%m-%d %H:%M} UTC"


def format_quarter(day: date) -> str:
    """Format the calendar quarter of `day` as `2026-Q3`."""
    return f"{day.year}-Q{(day.month + 2) // 3}"


def format_exact_duration(seconds: float) -> str:
    """Format `seconds` as one integer and one unit, as schedulers accept: `15m`, `947s`."""
    milliseconds = round(seconds * 1000)
    for unit in ("d", "h", "m", "s"):
        number, remainder = divmod(milliseconds, round(SECONDS_PER_UNIT[unit] * 1000))
        if not remainder:
            return f"{number}{unit}"
    return f"{milliseconds}ms"


def pluralize(number: int, noun: str) -> str:
    """Format `number` with `noun`: `1 job`, `2,000 jobs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_list(items: list[str], max_items: int = 5) -> str:
    """Join `items` as `a, b and c`. Those beyond `max_items` become `and 4 more`."""
    if len(items) > max_items:
        items = [*items[:max_items], f"{len(items) - max_items:,} more"]
    leading_items = ", ".join(items[:-1])
    return " and ".join(filter(None, [leading_items, *items[-1:]]))


def format_sentence(phrase: str) -> str:
    """Return `phrase` with an initial capital and a final period."""
    return f"{phrase[:1].upper()}{phrase[1:]}."


def join_sentences(*parts: object) -> str:
    """Join the non-empty strings in `parts`, so that a part may be `condition and "Text."`."""
    return " ".join(part for part in parts if part and isinstance(part, str))


def parse_period(period: object) -> tuple[date, date]:
    """Return the first and the last day of `period`.

    `period` is a day, month, quarter or year, or two of those in either order: as a pair, or as
    text with a comma or "to" between them.

    >>> print(*parse_period("2026-04-12, 2026-04-06"), *parse_period("2026Q2"))
    2026-04-06 2026-04-12 2026-04-01 2026-06-30
    """
    match period:
        case [first, last]:
            endpoints = [first, last]
        case _:
            endpoints = _RANGE_SEPARATOR_PATTERN.split(str(period).strip())
    try:
        spans = [_parse_period_endpoint(endpoint) for endpoint in endpoints]
    except ValueError:
        spans = []
    is_supported = all(day.year in _SUPPORTED_YEARS for span in spans for day in span)
    if len(spans) not in (1, 2) or not is_supported:
        examples = '"2026-04-06 to 2026-04-12", "2026-07", "2026Q2" or "7D"'
        raise InputError(f"{period!r} is not a period. Give two dates, or text such as {examples}.")
    first_days, last_days = zip(*spans, strict=True)
    return min(first_days), max(last_days)


def _parse_period_endpoint(endpoint: object) -> tuple[date, date]:
    if isinstance(endpoint, date):
        day = date(endpoint.year, endpoint.month, endpoint.day)
        return day, day
    text = str(endpoint).strip()
    if re.fullmatch(r"\d{4}", text):
        return _get_month_span(int(text), 1, 12)
    if quarter := _QUARTER_PATTERN.fullmatch(text):
        last_month = 3 * int(quarter[2])
        return _get_month_span(int(quarter[1]), last_month - 2, last_month)
    for month_format in _MONTH_FORMATS:
        with suppress(ValueError):
            month = datetime.strptime(text, month_format)
            return _get_month_span(month.year, month.month, month.month)
    day = datetime.strptime(text, "%Y-%m-%d").date()
    return day, day


def _get_month_span(year: int, first_month: int, last_month: int) -> tuple[date, date]:
    _, day_count = monthrange(year, last_month)
    return date(year, first_month, 1), date(year, last_month, day_count)

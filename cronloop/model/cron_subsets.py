"""Slower cron expressions that match a subset of an expression's times and days."""

from collections.abc import Iterator
from datetime import date
from functools import cache

import numpy as np

from cronloop.model.cron import (
    CLASSIC_DIALECT,
    DAY_FIELD,
    HOUR_FIELD,
    MINUTE_FIELD,
    WEEKDAY_FIELD,
    CronDialect,
    FieldTexts,
    expand_cron_expression,
    parse_cron,
    split_cron_expression,
)
from cronloop.model.schedule import CronSchedule


@cache
def list_sparser_schedules(expr: str, dialect: CronDialect) -> list[CronSchedule]:
    """Return successively slower schedules, each matching a subset of the times of `expr`."""
    original = expand_cron_expression(expr, dialect)
    field_texts = split_cron_expression(expr, dialect)
    schedules: list[CronSchedule] = []
    fire_count = original.day_mask.sum() * len(original.times_of_day)
    for changed_texts in _generate_sparser_field_texts(expr, dialect):
        field_texts |= changed_texts
        schedule = parse_cron(" ".join(field_texts.values()), dialect)
        if isinstance(schedule, CronSchedule):
            # The dialect decides how the day of the month and the weekday combine.
            sparser = expand_cron_expression(schedule.expr, dialect)
            sparser_count = sparser.day_mask.sum() * len(sparser.times_of_day)
            if sparser_count < fire_count and not (sparser.day_mask & ~original.day_mask).any():
                schedules.append(schedule)
                fire_count = sparser_count
    return schedules


def _generate_sparser_field_texts(expr: str, dialect: CronDialect) -> Iterator[FieldTexts]:
    """Yield cumulative changes: fewer minutes, fewer hours, and then fewer days."""
    original = expand_cron_expression(expr, dialect)
    yield from _list_evenly_spaced_subsets(MINUTE_FIELD, sorted(original.fields.minutes))[1:]
    yield from _list_evenly_spaced_subsets(HOUR_FIELD, sorted(original.fields.hours))[1:]

    if split_cron_expression(expr, dialect)[DAY_FIELD] not in ("*", "?"):
        # The calendar starts with a common year, as the ordinals of `date` do.
        first_year = np.flatnonzero(original.day_mask[:365]).tolist()
        days_of_month = {date.fromordinal(index + 1).day for index in first_year}
        yield from _list_evenly_spaced_subsets(DAY_FIELD, sorted(days_of_month))
        return

    # The calendar starts on a Monday, which is weekday 1.
    weekdays = (np.flatnonzero(original.day_mask.reshape(-1, 7).any(axis=0)) + 1) % 7
    yield from _list_evenly_spaced_subsets(WEEKDAY_FIELD, weekdays.tolist())
    weekday = str(weekdays[0])
    yield {DAY_FIELD: "1-7,15-21", WEEKDAY_FIELD: weekday}
    yield {DAY_FIELD: "1-7", WEEKDAY_FIELD: weekday}
    if dialect != CLASSIC_DIALECT:  # an unknown scheduler may lack the nth weekday
        yield {DAY_FIELD: "*", WEEKDAY_FIELD: f"{weekday}#1"}
    yield {DAY_FIELD: "1,15", WEEKDAY_FIELD: "*"}
    yield {DAY_FIELD: "1", WEEKDAY_FIELD: "*"}


def _list_evenly_spaced_subsets(field: int, values: list[int]) -> list[FieldTexts]:
    """Return texts of `field` with evenly spaced `values`, from all down to the first alone."""
    subsets = [
        sorted(values[index * len(values) // size] for index in range(size))
        for size in range(len(values), 0, -1)
    ]
    return [{field: ",".join(map(str, subset))} for subset in subsets]

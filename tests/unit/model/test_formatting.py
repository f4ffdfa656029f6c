from datetime import date
from zoneinfo import ZoneInfo

import pytest

from cronloop.model import DateFormatter, IntervalSchedule, Scheduler, formatting
from tests.helpers.jobs import build_cron_job
from tests.helpers.times import DATE_FORMATTER, END_TIME, HOUR


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        ("*/15 * * * *", "every 15 minutes"),
        ("5 * * * *", "every hour"),
        ("*/7 * * * *", "216 times a day"),  # the last gap of each hour is 4 minutes
        ("15 3 * * *", "daily at 03:15"),
        ("0 8,18 * * 1-5", "weekdays at 08:00 and 18:00"),
        ("0 10 * * 0", "Sundays at 10:00"),
        ("0 */2 * * 6,0", "every 2 hours on Saturdays and Sundays"),
        ("0 0 1 * *", "12 times a year"),
    ],
)
def test_format_schedule_describes_cron_expression(expr, expected):
    assert (
        formatting.format_schedule(build_cron_job("a", expr).schedule, Scheduler("any", "Any"))
        == expected
    )


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(90, "every 90 seconds"), (4020, "every 67 minutes"), (172_800, "every 2 days")],
)
def test_format_schedule_does_not_round_interval(seconds, expected):
    assert (
        formatting.format_schedule(IntervalSchedule(seconds), Scheduler("any", "Any")) == expected
    )


def test_duration_formatters_choose_unit():
    assert formatting.format_duration_change(408, 1500) == "from 6.8 to 25 minutes"
    assert formatting.format_duration_change(84, 300) == "from 84 seconds to 5 minutes"
    assert formatting.format_duration(1) == "1 second"
    assert formatting.format_timeout_as_limit(1800) == "30-minute timeout"


def test_format_date_range_omits_repeated_month():
    assert (
        DATE_FORMATTER.format_date_range(date(2026, 4, 21), date(2026, 4, 24)) == "April 21 to 24"
    )
    assert (
        DATE_FORMATTER.format_date_range(date(2026, 3, 28), date(2026, 4, 5))
        == "March 28 to April 5"
    )
    assert DATE_FORMATTER.format_date_range(date(2026, 4, 5), date(2026, 4, 5)) == "April 5"


def test_format_date_range_includes_year_when_date_is_distant():
    text = DATE_FORMATTER.format_date_range(date(2025, 4, 5), date(2026, 4, 5))
    assert text == "April 5, 2025 to April 5"


def test_format_datetime_uses_scheduler_timezone():
    assert (
        DateFormatter(ZoneInfo("Asia/Shanghai"), END_TIME).format_datetime(END_TIME + 8 * HOUR)
        == "August 3 at 04:00"
    )


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0, "0"),
        (0.0123, "0.012"),
        (9.96, "10"),
        (2809.4, "2,809"),
        (83_371, "83,400"),
        (999_999, "1 million"),
    ],
)
def test_format_number_rounds_by_magnitude(value, expected):
    assert formatting.format_number(value) == expected

"""Expected run counts come from the calendar, or from each scheduler's own cron library."""

import pytest

from cronloop.loaders.hermes import Hermes
from cronloop.loaders.home23 import Home23
from cronloop.loaders.openclaw.jobs import OpenClaw
from cronloop.model import InvalidSchedule
from cronloop.model.cron import CLASSIC_DIALECT, parse_cron

HOME23_DIALECT, CRONER_DIALECT, CRONITER_DIALECT = Home23.dialect, OpenClaw.dialect, Hermes.dialect
YEAR_SECONDS = 365.25 * 86_400


@pytest.mark.parametrize(
    ("dialect", "expr", "expected_fires_per_year"),
    [
        (HOME23_DIALECT, "0 9 1-7 * 1", 12),
        (HOME23_DIALECT, "0 9-17/2 * * *", 8 * 365.25),  # 9, 11, ... 23: the upper bound is ignored
        (HOME23_DIALECT, "*/45 * * * *", 48 * 365.25),
        (HOME23_DIALECT, "0 9 * * 6,7", 365.25 / 7),
        (CRONER_DIALECT, "0 9 15 * 1", 12 + 365.25 / 7 - 12 / 7),
        (CRONER_DIALECT, "0 9 1-7 * +1", 12),
        (CRONER_DIALECT, "10 */5 * * * *", 288 * 365.25),
        (CRONER_DIALECT, "0 9 ? * 1", 365.25),
        (CRONER_DIALECT, "0 9 * * FRI-SUN", 3 * 365.25 / 7),
        (CRONER_DIALECT, "0 9 * * MON#2", 12),
        (CRONER_DIALECT, "0 9 L * *", 12),
        (CRONER_DIALECT, "0 9 15W * *", 12),
        (CRONER_DIALECT, "@hourly", 24 * 365.25),
        (CRONER_DIALECT, "0 0 29 2 *", 0.25),
        (
            CRONITER_DIALECT,
            "10 */5 * * * *",
            5 * 365.25,
        ),  # seconds are the last field, and Hermes polls once per minute
        (CRONITER_DIALECT, "5/15 * * * *", 96 * 365.25),
        (CRONITER_DIALECT, "0 22-2 * * *", 5 * 365.25),
        (CRONITER_DIALECT, "0 9 */2 * 1", 186.25 + 179 / 7),
        (CRONITER_DIALECT, "0 9 1 NOV-FEB *", 4),
        (CRONITER_DIALECT, "0 9-9 * * *", 24 * 365.25),
        (CRONITER_DIALECT, "0 9 * * 1/2", 3 * 365.25 / 7),
        (HOME23_DIALECT, "0 9 15W * *", 12),
        (HOME23_DIALECT, "0 9 * * 1#2", 365.25 / 7),
        (CLASSIC_DIALECT, "0 9 */2 * 1", 186.25 / 7),
    ],
)
def test_parse_cron_period_matches_long_run_rate(dialect, expr, expected_fires_per_year):
    assert YEAR_SECONDS / parse_cron(expr, dialect).period == pytest.approx(
        expected_fires_per_year, rel=1e-3
    )


@pytest.mark.parametrize(
    ("dialect", "expr"),
    [
        (HOME23_DIALECT, "0 9 * * 7"),
        (HOME23_DIALECT, "0 9 * * MON"),
        (HOME23_DIALECT, "0 0 9 * * *"),
        (HOME23_DIALECT, "@daily"),
        (CRONER_DIALECT, "5/15 * * * *"),
        (CRONER_DIALECT, "*/90 * * * *"),
        (CRONER_DIALECT, "0 22-2 * * *"),
        (CRONER_DIALECT, "0 9 30 2 *"),
        (CRONER_DIALECT, "0 9:30-15:00 * * 1-5"),
        (CRONER_DIALECT, "*/0 * * * *"),
        (CRONITER_DIALECT, "0 9 LW * *"),
        (CRONITER_DIALECT, "0 9 * * 5L"),
        (CLASSIC_DIALECT, ""),
        (CLASSIC_DIALECT, "1," * 600 + "1 * * * *"),
    ],
)
def test_parse_cron_returns_invalid_when_expression_never_matches(dialect, expr):
    assert isinstance(parse_cron(expr, dialect), InvalidSchedule)


@pytest.mark.parametrize(
    ("expr", "expected_expr"),
    [
        ("*/15 * * * *", "*/20 * * * *"),
        ("*/20 9-17 * * 1-5", "*/30 9-17 * * 1-5"),
        ("*/45 * * * *", "0 * * * *"),
        ("7 * * * *", "7 */2 * * *"),
        ("0 */4 * * *", "0 */6 * * *"),
        ("30 7 * * *", None),
        ("0 9,17 * * *", None),
    ],
)
def test_slower_expression_keeps_hours_and_days(expr, expected_expr):
    slower_schedule = parse_cron(expr, CRONER_DIALECT).slower
    assert (slower_schedule and slower_schedule.expr) == expected_expr

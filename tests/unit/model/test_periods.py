from datetime import date, datetime

import pytest

from cronloop import InputError
from cronloop.model.units import parse_period

WEEK = date(2026, 4, 6), date(2026, 4, 12)


@pytest.mark.parametrize(
    ("period", "expected"),
    [
        ("2026-04-06, 2026-04-12", WEEK),
        (" 2026-04-06 to 2026-04-12 ", WEEK),
        ("2026-04-06/2026-04-12", WEEK),
        (["2026-04-12", "2026-04-06"], WEEK),
        ((datetime(2026, 4, 6, 9), WEEK[1]), WEEK),
        ("2026-04-06", (WEEK[0], WEEK[0])),
        ("2028-02", (date(2028, 2, 1), date(2028, 2, 29))),
        ("April 2026", (date(2026, 4, 1), date(2026, 4, 30))),
        ("2026-Q2", (date(2026, 4, 1), date(2026, 6, 30))),
        ("2026Q2 to 2026-01", (date(2026, 1, 1), date(2026, 6, 30))),
    ],
)
def test_parse_period_returns_first_and_last_day(period, expected):
    assert parse_period(period) == expected


@pytest.mark.parametrize(
    "period",
    [
        "",
        "2026-04-06 2026-04-12",
        "2026-04-06,",
        "04/06/2026",
        "2026/04",
        "April",
        "2026-04-31",
        7,
        [],
        [*WEEK, *WEEK],
    ],
)
def test_parse_period_rejects_invalid_input(period):
    with pytest.raises(InputError, match="is not a period"):
        parse_period(period)

import numpy as np
import pytest

from cronloop.model import Outcome
from tests.helpers.audits import build_test_audit
from tests.helpers.jobs import build_hourly_job
from tests.helpers.times import DAY, END_TIME, generate_start_times

START_TIMES = generate_start_times(30, end=END_TIME + 11 * 3600)  # whole days
IS_IN_LAST_TEN_DAYS = np.arange(len(START_TIMES)) >= 20 * 24


def test_history_table_shows_date_of_zone_change():
    audit = build_test_audit(
        (build_hourly_job("steady"), START_TIMES, 200),
        (build_hourly_job("grew"), START_TIMES, np.where(IS_IN_LAST_TEN_DAYS, 80, 20)),
    )
    history = audit.tables.history
    assert (list(history), len(history)) == (["exec", "agentTurn", "mesh"], 30)
    assert (history["exec"].iloc[10], history["exec"].iloc[-1]) == (
        220,
        audit.status["exec"].occupancy,
    )
    first_amber_day = (history["exec"] >= 255).idxmax()
    assert first_amber_day.timestamp() == pytest.approx(
        START_TIMES[IS_IN_LAST_TEN_DAYS][0], abs=DAY
    )


def test_daily_table_has_one_row_per_job_and_day():
    daily = build_test_audit(
        (
            build_hourly_job(),
            START_TIMES,
            12,
            np.where(np.arange(len(START_TIMES)) % 8, Outcome.OK, Outcome.ERROR),
        )
    ).tables.daily
    assert (
        daily[["runs", "failures", "run_time", "measured"]].to_numpy().tolist()
        == [[24, 3, 12, 12]] * 30
    )

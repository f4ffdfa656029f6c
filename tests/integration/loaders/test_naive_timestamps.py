"""Tables whose timestamps have no UTC offset."""

import time
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from cronloop import Audit, InputError
from tests.helpers.audits import get_finding_kinds
from tests.helpers.files import write_file
from tests.helpers.times import generate_start_times


@pytest.fixture
def set_machine_timezone(monkeypatch):
    def set_timezone(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield set_timezone
    monkeypatch.undo()
    time.tzset()


def build_local_table(start_times, timezone):
    def format_times(times):
        index = pd.to_datetime(times, unit="s", utc=True).tz_convert(timezone)
        return index.strftime("%Y-%m-%d %H:%M:%S")

    times = {"start": format_times(start_times), "end": format_times(start_times + 1200)}
    return pd.DataFrame({"job": "a", "schedule": "*/15 * * * *"} | times)


def write_live_log(directory, timezone):
    start_times = generate_start_times(3, 900, time.time() // 900 * 900 - 1800)
    return write_file(directory / "runs.csv", build_local_table(start_times, timezone).to_csv())


@pytest.mark.parametrize(
    ("log_timezone", "machine_timezone"),
    [("America/Los_Angeles",) * 2, ("Asia/Tokyo",) * 2, ("Asia/Tokyo", "UTC")],
)
def test_result_that_depends_on_unknown_timezone_is_refused(
    tmp_path, set_machine_timezone, log_timezone, machine_timezone
):
    set_machine_timezone(machine_timezone)
    path = write_live_log(tmp_path, log_timezone)
    with pytest.raises(InputError, match="`timezone`"):
        Audit.open(path)
    config = write_file(tmp_path / "c.toml", f'timezone = "{log_timezone}"')
    audit = Audit.open(path, config=config)
    assert (len(audit.mesh.runs), audit.health.broken_findings) == (288, [])


def test_utc_log_on_utc_machine_needs_no_timezone(tmp_path, set_machine_timezone):
    set_machine_timezone("UTC")
    assert Audit.open(write_live_log(tmp_path, "UTC")).health.broken_findings == []


@pytest.mark.parametrize("row_order", ["logged", "reversed", "sorted"])
@pytest.mark.parametrize("end_date", [(2026, 10, 26), (2026, 3, 30)])
def test_daylight_saving_change_loses_no_run(tmp_path, end_date, row_order):
    start_times = generate_start_times(3, 900, datetime(*end_date, tzinfo=UTC).timestamp())
    table = build_local_table(start_times, "Europe/Berlin")
    table = {"logged": table, "reversed": table[::-1], "sorted": table.sort_values("start")}[
        row_order
    ]
    audit = Audit.open(
        write_file(tmp_path / "runs.csv", table.to_csv(index=False)),
        config=write_file(tmp_path / "c.toml", 'timezone = "Europe/Berlin"'),
    )
    assert np.array_equal(audit.mesh.records.start, start_times)
    assert not get_finding_kinds(audit) & {"outage", "missed-fires"}
    assert set(audit.mesh.runs.seconds) == {1200}

from datetime import timedelta

import pandas as pd
import pytest

from cronloop import Audit
from tests.helpers.audits import open_test_audit
from tests.helpers.files import write_file
from tests.helpers.sources import build_constant_runs, build_job_entry, create_openclaw_source
from tests.helpers.times import DAY, END_TIME, HOUR


@pytest.mark.parametrize(
    ("utc_hour", "expected_offset_hours"), [(3.5, 5.5), (14, -5)], ids=["India", "Peru"]
)
def test_host_timezone_is_inferred_from_daily_job_start(tmp_path, utc_hour, expected_offset_hours):
    yesterday = END_TIME - 36 * HOUR  # at midnight, UTC
    runs = build_constant_runs(5, 9, DAY, yesterday + utc_hour * HOUR)
    mesh = open_test_audit(
        create_openclaw_source(
            tmp_path, [build_job_entry("a", kind="command", cron="0 9 * * *")], {"a": runs}
        )
    ).mesh
    assert mesh.timezone.utcoffset(None) == timedelta(hours=expected_offset_hours)


@pytest.mark.parametrize(
    ("start", "expected_offset_hours"), [("02:00-08:00", -8), ("02:00Z", 0), ("02:30Z", 0)]
)
def test_csv_timezone_inference_ignores_late_starts(tmp_path, start, expected_offset_hours):
    rows = [f"backup,2026-07-{day:02}T{start},5,0 2 * * *" for day in range(1, 11)]
    csv_path = write_file(tmp_path / "runs.csv", "\n".join(["job,start,seconds,schedule", *rows]))
    mesh = Audit.open(csv_path).mesh
    assert mesh.timezone.utcoffset(None) == timedelta(hours=expected_offset_hours)
    assert mesh.jobs_by_id["backup"].has_fixed_times


def open_utc_csv_audit(tmp_path, schedule, start_times):
    rows = [f"a,{start.tz_convert('UTC').isoformat()},5,{schedule}" for start in start_times]
    return Audit.open(
        write_file(tmp_path / "runs.csv", "\n".join(["job,start,seconds,schedule", *rows]))
    )


def test_timezone_is_inferred_from_office_hours_schedule(tmp_path):
    start_times = pd.date_range("2026-07-06", "2026-07-18", freq="10min", tz="Europe/Berlin")
    start_times = start_times[
        (start_times.hour >= 9) & (start_times.hour <= 17) & (start_times.day_of_week < 5)
    ]
    audit = open_utc_csv_audit(tmp_path, "*/10 9-17 * * 1-5", start_times)
    assert audit.mesh.timezone.utcoffset(None) == timedelta(hours=2)
    assert audit.tables.jobs.health["a"] == 1


@pytest.mark.parametrize("last_date", ["2026-11-02", "2026-11-04", "2026-11-20"])
@pytest.mark.parametrize("timezone", ["America/New_York", "Europe/Berlin"])
def test_timezone_name_is_inferred_from_dst_transition(tmp_path, timezone, last_date):
    start_times = pd.date_range("2026-09-01 06:00", f"{last_date} 06:00", tz=timezone)
    audit = open_utc_csv_audit(tmp_path, "0 6 * * *", start_times)
    assert (str(audit.mesh.timezone), audit.runs().late.max()) == (timezone, 0)


def test_ambiguous_timezone_falls_back_to_utc_with_note(tmp_path):
    start_times = pd.date_range("2026-07-01 01:00", periods=99, freq="2h", tz="UTC")
    mesh = open_utc_csv_audit(tmp_path, "0 */2 * * *", start_times).mesh
    assert str(mesh.timezone) == "UTC"
    assert "do not fit UTC" in " ".join(mesh.notes)

"""Grouping of a table's rows into jobs, and the rate of each job."""

import pandas as pd
import pytest

from cronloop import Audit, Mesh

HOURLY_STARTS = pd.date_range("2026-06-01", periods=60 * 24, freq="h")


def build_jobs_table_from_frames(*frames):
    runs = pd.concat(pd.DataFrame(frame) for frame in frames).assign(seconds=100)
    return Audit(Mesh.from_frame(runs)).tables.jobs


def test_job_name_with_credentials_is_treated_as_command():
    table = build_jobs_table_from_frames(
        {"job": "sqlplus scott/tiger@orcl", "start": HOURLY_STARTS}
    )
    assert table.name.iloc[0].startswith("sqlplus")
    assert "tiger" not in table.to_csv()


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%Y%m%d", "%Y-%m-%dT%H:%M:%S"])
def test_commands_differing_only_by_date_are_one_job(date_format):
    table = build_jobs_table_from_frames(
        {
            "command": HOURLY_STARTS.strftime(f"/opt/etl.sh --date {date_format}"),
            "start": HOURLY_STARTS,
        }
    )
    assert list(table.occupancy) == pytest.approx([100], rel=0.01)


def test_resumed_job_has_no_rate_until_runs_are_periodic():
    def compute_resumed_rate(resumed_run_count):
        resumed_job = {
            "job": "back",
            "start": HOURLY_STARTS[: 30 * 24].append(HOURLY_STARTS[-resumed_run_count:]),
        }
        return build_jobs_table_from_frames(
            {"job": "other", "start": HOURLY_STARTS}, resumed_job
        ).fires_per_hour["back"]

    assert pd.isna(compute_resumed_rate(2))
    assert compute_resumed_rate(4) == pytest.approx(1, rel=0.02)

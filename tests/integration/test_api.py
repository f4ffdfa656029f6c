"""The Python API's settings, what-ifs and argument validation."""

import math

import pandas as pd
import pytest

from cronloop import Audit, InputError, Mesh, Policy
from cronloop.drift import detect
from cronloop.notebook import open_audit
from tests.helpers.audits import build_test_audit, get_finding_kinds
from tests.helpers.cli import run_cli
from tests.helpers.files import write_file
from tests.helpers.jobs import build_cron_job, build_hourly_job
from tests.helpers.times import DAY, END_TIME, HOUR, format_iso_time, generate_start_times

NEW_JOB = {"category": "exec", "every": "1h", "run_time": "5s"}


@pytest.fixture(scope="module")
def audit():
    return Audit.open()


@pytest.fixture
def runs_csv(tmp_path):
    """A CSV file of runs in which job b used 200 s/hr until it stopped 20 days ago."""
    runs = {
        ("a", 10): generate_start_times(60),
        ("b", 200): generate_start_times(40, end=END_TIME - 20 * DAY),
    }
    rows = "".join(
        f"{job},{format_iso_time(start)[:19]},{seconds},1h\n"
        for (job, seconds), start_times in runs.items()
        for start in start_times
    )
    return write_file(tmp_path / "runs.csv", "job,start,seconds,schedule\n" + rows)


@pytest.mark.parametrize(
    ("toml", "setting", "expected_exec_load", "expected_job_count", "expected_hour"),
    [
        ("window_days = 28", {"window_days": 28}, 210, 2, 12),
        ("idle_days = 10", {"idle_days": 10}, 10, 1, 12),
        ("timezone = 'Asia/Tokyo'", {"timezone": "Asia/Tokyo"}, 10, 2, 3),
        ("csv.category = 'agentTurn'", {"csv": {"category": "agentTurn"}}, 0, 2, 12),
    ],
)
def test_setting_is_equivalent_in_config_policy_and_notebook(
    runs_csv, tmp_path, toml, setting, expected_exec_load, expected_job_count, expected_hour
):
    config_audit = Audit.open(runs_csv, config=write_file(tmp_path / "c.toml", toml))
    for configured_audit in (
        config_audit,
        Audit.open(runs_csv).with_policy(**setting),
        open_audit(runs_csv, **setting),
    ):
        assert (
            configured_audit.status["exec"].occupancy,
            len(configured_audit.mesh.jobs),
            configured_audit.mesh.as_of.hour,
        ) == (
            expected_exec_load,
            expected_job_count,
            expected_hour,
        )


def test_mesh_from_frame_uses_audit_policy(runs_csv):
    mesh = Mesh.from_frame(pd.read_csv(runs_csv))
    assert Audit(mesh, Policy(window_days=28)).status["exec"].occupancy == 210
    with pytest.raises(InputError, match="how a source is read"):
        Audit(mesh).with_policy(timezone="Asia/Tokyo")


def test_returned_frames_are_copies(audit):
    for get_frame in (lambda: audit.mesh.runs, lambda: audit.mesh.jobs, lambda: audit.peaks.hourly):
        edited_frame, columns = get_frame(), list(get_frame())
        del edited_frame[columns[0]]
        assert list(get_frame()) == columns


def test_what_if_repair_applies_to_every_table(audit):
    job_id = "memory-consolidate"
    original_tables, repaired_tables = audit.tables, audit.what_if(repair=job_id).tables
    assert (
        job_id in set(original_tables.forecasts.subject),
        job_id in set(repaired_tables.forecasts.subject),
    ) == (
        True,
        False,
    )
    assert (repaired_tables.drift.added[job_id], job_id in set(repaired_tables.actions.job_id)) == (
        0,
        False,
    )
    assert run_cli("drift", "--job=sensor-poll", "--json").json["forecasts"] == []


def test_what_if_schedule_or_repair_reports_no_missed_runs():
    original_audit = build_test_audit(
        (build_cron_job("a", "0 */6 * * *"), generate_start_times(20, 6 * HOUR), 5),
        (build_hourly_job("b"), generate_start_times(9, end=END_TIME - DAY), 5),
    )
    assert (
        get_finding_kinds(original_audit, "b"),
        get_finding_kinds(original_audit.what_if(repair="b"), "b"),
    ) == ({"silent"}, set())
    assert get_finding_kinds(original_audit.what_if(schedule={"a": "0 * * * *"}), "a") == set()


INVALID_CALLS = [
    lambda audit: audit.what_if(repair=None),
    lambda audit: audit.what_if(disable=math.nan),
    lambda audit: audit.what_if(enable=[None]),
    lambda audit: audit.what_if(schedule="2h"),
    lambda audit: audit.what_if(schedule={"sensor-poll": math.nan}),
    lambda audit: audit.what_if(add=pd.DataFrame([NEW_JOB])),
    lambda audit: audit.what_if(add=[None]),
    lambda audit: audit.what_if(add=[NEW_JOB | {"run_time": math.nan}]),
    lambda audit: audit.check(**NEW_JOB | {"every": [1]}),
    lambda audit: audit.check(category="exec"),
    lambda audit: audit.with_policy(kp=math.nan),
    lambda audit: audit.mesh.with_runs(None),
    lambda audit: audit.mesh.with_runs(audit.mesh.runs.assign(start=1_785_000_000)),
    lambda audit: audit.record(),
    lambda audit: Audit(audit.mesh.runs),
    lambda audit: Audit(audit.mesh, {"kp": 1}),
    lambda audit: Audit.open(audit.mesh.runs, state="state"),
    lambda audit: Audit.open(as_of=math.nan),
    lambda audit: Audit.open(as_of="1999-01-01"),
    lambda audit: Mesh.from_frame(None),
    lambda audit: detect(audit.mesh.runs.set_index("start").seconds, {"sigmas": 3}),
]


@pytest.mark.parametrize("invalid_call", INVALID_CALLS)
def test_invalid_argument_error_mentions_no_cli_option(audit, invalid_call):
    with pytest.raises(InputError) as error:
        invalid_call(audit)
    assert " --" not in str(error.value)


def test_cli_error_names_cli_options():
    assert (
        "needs --category, --run-time, and --every"
        in run_cli("check", "aug2", "--category=exec").stderr
    )

import pandas as pd
import pytest

from cronloop import Audit, InputError, Mesh
from cronloop.resources import PICKLED_AUDIT_ENV_VAR
from cronloop.tables.runs import by_message
from tests.helpers.cli import run_cli
from tests.helpers.files import write_file
from tests.helpers.sources import build_constant_runs, build_job_entry, create_openclaw_source
from tests.helpers.times import DAY, END_TIME, HOUR

UUID = "1a2b3c4d-0000-4000-8000-123456789abc"
RUNS_CSV = """job,start,seconds,status,error,host,rows,ticket,hour
a,2026-07-01T23:30:00Z,5,ok,,alpha,10,007,x
a,2026-07-02T10:00:00Z,6,error,request 83411 was refused,beta,,008,y
a,2026-07-03T10:00:00Z,7,error,request 90210 was refused,beta,30,009,z
b,2026-07-02T10:00:00Z,8,error,HTTP 401,alpha,40,010,z
b,2026-07-03T10:00:00Z,9,error,HTTP 500,alpha,50,011,z
"""


@pytest.fixture
def audit(tmp_path):
    return Audit.open(write_file(tmp_path / "runs.csv", RUNS_CSV))


def test_runs_include_extra_csv_columns(audit):
    runs = audit.runs("a")
    assert list(runs.host) == ["alpha", "beta", "beta"]
    assert (runs.rows.sum(), list(runs.ticket)) == (40, ["007", "008", "009"])
    assert (list(runs.hour), list(runs.hour_own)) == ([23, 10, 10], ["x", "y", "z"])
    assert list(runs.message.dropna()) == ["request 83411 was refused", "request 90210 was refused"]


def test_runs_use_scheduler_timezone_for_hour_weekday_and_period(tmp_path):
    tokyo_job = build_job_entry("a", kind="command", cron="0 * * * *")
    tokyo_job["schedule"]["tz"] = "Asia/Tokyo"
    audit = Audit.open(
        create_openclaw_source(tmp_path, [tokyo_job], {"a": build_constant_runs(5, days=5)})
    )
    runs = audit.runs(period="2026-08-01 to 2026-08-01")
    assert (list(runs.hour), set(runs.weekday)) == (list(range(24)), {"Sat"})
    assert runs.start.iloc[0] == pd.Timestamp("2026-07-31 15:00", tz="UTC")


def test_runs_match_mesh_runs_and_round_trip(audit):
    sorted_runs = audit.runs().sort_values(["job_id", "start"], ignore_index=True)
    pd.testing.assert_frame_equal(sorted_runs[list(audit.mesh.runs)], audit.mesh.runs)
    beta_audit = Audit(audit.mesh.with_runs(sorted_runs[sorted_runs.host == "beta"]))
    assert list(beta_audit.runs().ticket) == ["008", "009"]


def test_by_message_groups_failures_differing_only_by_id(audit):
    groups = by_message(audit.runs())
    assert dict(zip(groups.message, groups.runs, strict=True)) == {
        "request # was refused": 2,
        "HTTP 401": 1,
        "HTTP 500": 1,
    }


def test_runs_omit_sensitive_columns_in_report(audit, monkeypatch):
    monkeypatch.setenv(PICKLED_AUDIT_ENV_VAR, "1")
    assert audit.runs()[["message", "host", "rows"]].isna().all(axis=None)


def test_collect_omits_sensitive_columns(audit, tmp_path):
    assert run_cli("collect", audit.paths.source_argument).exit_code == 0
    (history_path,) = tmp_path.rglob("*.sqlite")
    assert [
        sensitive_value in history_path.read_bytes() for sensitive_value in (b"refused", b"beta")
    ] == [False, False]


def test_runs_include_extra_frame_columns():
    start_times = pd.date_range("2026-07-01", periods=3, freq="h")
    frame = pd.DataFrame({"job": "a", "start": start_times, "duration_s": 2, "size": [1.5, 2, 3]})
    assert list(Audit(Mesh.from_frame(frame)).runs()["size"]) == [1.5, 2, 3]


def test_job_arguments_accept_short_id(tmp_path):
    runs = {
        UUID: build_constant_runs(5, days=3, end=END_TIME - DAY),
        "b": build_constant_runs(5, interval=2 * HOUR),
    }
    source = create_openclaw_source(
        tmp_path,
        [build_job_entry(UUID, kind="command", name="mail"), build_job_entry("b", kind="command")],
        runs,
    )
    audit = Audit.open(source)
    assert len(audit.runs("1a2b3c4d")) == 72
    assert audit.what_if(disable="1a2b3c4d").status["exec"].occupancy == 5
    assert "mail (1a2b3c4d)" in run_cli("drift", source, "--job=1a2b3c4d").stdout
    assert audit.with_policy(names={"1a2b3c4d": "post"}).mesh.find(UUID).name == "post"
    muted_audit = audit.with_policy(muted=["1a2b3c4d"])
    assert muted_audit.context.is_muted(muted_audit.mesh.find(UUID))


@pytest.mark.parametrize(
    "arguments", [{"job": "nobody"}, {"period": "soon"}, {"measure": "rows"}, {"by": "host"}]
)
def test_plot_rejects_invalid_arguments(audit, arguments):
    with pytest.raises(InputError):
        audit.plot(**arguments)


@pytest.mark.parametrize("header", ["x", "y", "group"])
def test_plot_colours_by_extra_column_regardless_of_name(tmp_path, header):
    audit = Audit.open(write_file(tmp_path / "runs.csv", RUNS_CSV.replace("host", header)))
    _, labels = audit.plot("a", by=header).axes[0].get_legend_handles_labels()
    assert {"alpha", "beta"} <= {label.strip("\N{ZERO WIDTH SPACE}") for label in labels}


@pytest.mark.parametrize(
    ("first_message", "second_message", "expected_group_count"),
    [
        ("File x\n" * 900 + "KeyError: user", "File x\n" * 900 + "OSError: no space", 2),
        ("Request failed (401) after 203ms", "Request failed (503) after 9ms", 2),
        ("ORA-00942", "ORA-01017", 2),
        ("bad req_011C2FH7x in /tmp/tmp8blwcpbn", "bad req_01ZZ9QK2b in /tmp/tmpab3dxyzk", 1),
        (f"no run {UUID}", "no run ffffffff-aaaa-bbbb-cccc-0000000000aa", 1),
    ],
    ids=["traceback", "status", "oracle", "ids", "uuid"],
)
def test_by_message_separates_causes_and_merges_ids(
    first_message, second_message, expected_group_count
):
    start_times = pd.date_range("2026-07-01", periods=2, freq="h")
    runs = {
        "job": "a",
        "start": start_times,
        "seconds": 2,
        "status": "error",
        "error": [first_message, second_message],
    }
    assert (
        len(by_message(Audit(Mesh.from_frame(pd.DataFrame(runs))).runs())) == expected_group_count
    )

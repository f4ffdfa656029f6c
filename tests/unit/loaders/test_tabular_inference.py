"""Inference of rates, schedules and open runs from a table's rows."""

import pandas as pd
import pytest

from cronloop import InputError, Mesh
from tests.helpers.audits import get_finding_kinds
from tests.helpers.csv_tables import build_hourly_csv, list_starts_and_durations, open_csv_audit
from tests.helpers.times import DAY, END_TIME, HOUR, format_iso_time, generate_start_times


def format_csv_rows(job, start_times, seconds=2):
    return "".join(f"{job},{format_iso_time(start)},{seconds}\n" for start in start_times)


def load_exec_occupancy(tmp_path, rows):
    return open_csv_audit(tmp_path, "job,start,seconds\n" + rows).status["exec"].occupancy


def build_batch_start_times(batch_count, batch_size=20):
    return [
        END_TIME - HOUR * batch_index + 3 * run_index
        for batch_index in range(batch_count)
        for run_index in range(batch_size)
    ]


@pytest.mark.parametrize(
    "rows",
    [
        "".join(format_csv_rows(f"fetch-{index}", [END_TIME + 2 * index]) for index in range(5)),
        format_csv_rows("a", [END_TIME, END_TIME + 5, END_TIME + 20]),
        format_csv_rows("a", [END_TIME, END_TIME + 300, END_TIME + 600, END_TIME + 900]),
        format_csv_rows("a", build_batch_start_times(1)),
        format_csv_rows("a", build_batch_start_times(2)),
        format_csv_rows("a", [END_TIME + 61 * index for index in range(100)], 60),
    ],
    ids=[
        "one run each",
        "quick retries",
        "slow retries",
        "one batch",
        "two batches",
        "a long batch",
    ],
)
def test_rate_is_unknown_without_periodic_runs(tmp_path, rows):
    assert load_exec_occupancy(tmp_path, rows) is None


@pytest.mark.parametrize(
    ("start_times", "runs_per_hour"),
    [
        (build_batch_start_times(3), 20),
        ([END_TIME - 60 * index for index in range(15)], 60),
        ([END_TIME - DAY, END_TIME], 1 / 24),
        (generate_start_times(0.6, interval=10), 360),
        ([END_TIME - DAY - 20, *generate_start_times(1, interval=10)], 360 * DAY / (DAY + 20)),
    ],
)
def test_rate_is_inferred_from_periodic_runs(tmp_path, start_times, runs_per_hour):
    assert load_exec_occupancy(tmp_path, format_csv_rows("a", start_times)) == pytest.approx(
        2 * runs_per_hour
    )


@pytest.mark.parametrize(("days_ago", "expected_rate"), [(0, None), (2, None), (20, 0)])
def test_budget_stays_known_with_single_run_job_in_long_log(tmp_path, days_ago, expected_rate):
    audit = open_csv_audit(
        tmp_path,
        "job,start,seconds\n"
        + format_csv_rows("a", generate_start_times(30), 60)
        + format_csv_rows("b", [END_TIME - days_ago * DAY], 900),
    )
    assert audit.status["exec"].occupancy == pytest.approx(60)
    assert [load.fires_per_hour for load in audit.loads if load.job.id == "b"] == [expected_rate]


@pytest.mark.parametrize(
    ("header", "scheduled_value", "unscheduled_value"),
    [
        ("run_type", "scheduled", "backfill"),
        ("run_type", "a_new_word", "asset_triggered"),
        ("run_id", "scheduled__2026-08-01", "manual__2026-08-01"),
        ("external_trigger", "f", "t"),
        ("event", "schedule", "pull_request_target"),
        ("executionType", "scheduled", "user"),
    ],
)
def test_unscheduled_runs_count_only_in_measured_load(
    tmp_path, header, scheduled_value, unscheduled_value
):
    rows = [f"a,{format_iso_time(start)},60,{scheduled_value}" for start in generate_start_times(9)]
    rows += [
        f"{job},{format_iso_time(END_TIME - 100 - 1000 * index)},168,{unscheduled_value}"
        for job in "ab"
        for index in range(50)
    ]
    audit = open_csv_audit(tmp_path, "\n".join([f"dag_id,start,seconds,{header}", *rows]))
    assert (audit.status["exec"].occupancy, audit.status["exec"].measured) == pytest.approx(
        (60, 160)
    )
    assert str(audit.mesh.find("b").schedule) == "not scheduled"


@pytest.mark.parametrize(("event", "is_stuck"), [("schedule", True), ("push", False)])
def test_only_scheduled_run_is_reported_stuck(tmp_path, event, is_stuck):
    rows = build_hourly_csv("job,start,end,status,event", "a,{start},{end},ok,schedule")
    start_time = END_TIME - 3 * DAY
    rows += f"\nb,{format_iso_time(start_time)},{format_iso_time(start_time + 45)},ok,schedule"
    audit = open_csv_audit(
        tmp_path, rows + f"\nb,{format_iso_time(END_TIME - 2 * DAY)},,a_new_word,{event}"
    )
    assert ("stuck" in get_finding_kinds(audit, "b")) == is_stuck


def test_manual_runs_give_no_rate_while_first_scheduled_run_is_open(tmp_path):
    rows = build_hourly_csv("job,start,end,status,run_type", "a,{start},{end},ok,manual")
    assert (
        not open_csv_audit(
            tmp_path, rows + f"\na,{format_iso_time(END_TIME + 600)},,running,scheduled"
        )
        .status["exec"]
        .occupancy
    )


@pytest.mark.parametrize(
    ("header", "row_template"),
    [
        ("job,start,end,status", "a,{start},,STARTED\na,{start},{end},SUCCESS"),
        ("job,timestamp,seconds,status", "a,{start},,STARTED\na,{start},45,SUCCESS"),
        ("job,timestamp,seconds,status", "a,{end},45,FAILED\na,{start},0,STARTED"),
        ("job,timestamp,status", "a,{start},STARTED\na,{end},SUCCESS"),
    ],
)
def test_start_row_and_end_row_merge_into_one_run(tmp_path, header, row_template):
    mesh = open_csv_audit(tmp_path, build_hourly_csv(header, row_template)).mesh
    assert mesh.find("a").open_run_starts == ()
    assert list_starts_and_durations(mesh) == [
        (str(pd.Timestamp(start, unit="s", tz="UTC")), 45) for start in generate_start_times(3)
    ]


def test_open_run_is_not_closed_by_next_run(tmp_path):
    rows = (
        build_hourly_csv("job,start,seconds,status", "a,{start},45,ok")
        + f"\na,{format_iso_time(END_TIME - 600)},,running"
    )
    assert open_csv_audit(tmp_path, rows).mesh.find("a").open_run_starts == (END_TIME - 600,)


def test_table_without_durations_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="duration or end"):
        open_csv_audit(tmp_path, build_hourly_csv("job,start,status", "a,{start},ok"))


@pytest.mark.parametrize(
    "time_headers",
    ["date-started,date-ended", "date-started.date,date-ended.date", "Time Started,Finished On"],
)
def test_time_headers_match_in_any_word_order(tmp_path, time_headers):
    audit = open_csv_audit(
        tmp_path, build_hourly_csv(f"id,job.name,{time_headers}", "{n},a,{start},{end}")
    )
    assert (list(audit.mesh.jobs_by_id), audit.status["exec"].occupancy) == (
        ["a"],
        pytest.approx(45),
    )


def test_job_name_column_labels_job_id(tmp_path):
    mesh = open_csv_audit(
        tmp_path, build_hourly_csv("job.id,job.name,start,end", "7f3a,backup,{start},{end}")
    ).mesh
    assert mesh.find("backup").id == "7f3a"


@pytest.mark.parametrize(
    ("header", "row_template"),
    [
        ("mode,start,seconds", "full,{start},45\nquick,{end},45"),
        ("job,start,seconds", ",{start},45"),
    ],
)
def test_missing_job_error_names_single_job_config_key(tmp_path, header, row_template):
    with pytest.raises(InputError, match='job = "backup"'):
        open_csv_audit(tmp_path, build_hourly_csv(header, row_template))
    assert list(
        open_csv_audit(
            tmp_path, build_hourly_csv(header, row_template), '[csv]\njob = "backup"'
        ).mesh.jobs_by_id
    ) == ["backup"]


@pytest.mark.parametrize("frame", [None, "runs.csv", [1, 2], pd.Series([1])])
def test_from_frame_rejects_non_data_frame(frame):
    with pytest.raises(InputError, match="must be a pandas DataFrame"):
        Mesh.from_frame(frame)


@pytest.mark.parametrize("start", [[0, 1, 2], [40_000, 43_600, 47_200]])
def test_from_frame_rejects_small_numeric_starts(start):
    with pytest.raises(InputError, match="to_datetime"):
        Mesh.from_frame(pd.DataFrame({"job": "a", "start": start, "seconds": 2}))

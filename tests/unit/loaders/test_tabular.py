import pandas as pd
import pytest

from cronloop import Audit, InputError, Mesh
from tests.helpers.audits import get_finding_kinds
from tests.helpers.csv_tables import (
    build_hourly_csv,
    list_starts_and_durations,
    open_csv_audit,
)
from tests.helpers.files import write_file
from tests.helpers.times import DAY, END_TIME, format_iso_time, generate_start_times

EXPECTED_RUNS = [("2026-08-13 09:00:00+00:00", 1.5), ("2026-08-14 21:30:00+00:00", 1200.25)]


@pytest.mark.parametrize(
    "text",
    [
        "job,start,duration_s\na,2026-08-13T09:00:00Z,1.5\na,2026-08-14T21:30:00Z,1200.25\n",
        "\ufeffJob;Start Time;Duration (s)\r\n"
        "a;13.08.2026 09:00;1,5\r\n"
        ";;\r\n"
        "a;14.08.2026 21:30;1.200,25\r\n",
        "Nightly runs\n\n"
        "JOB,START,SECONDS\n"
        "a,8/13/2026 9:00 AM,1.5\n\n"
        'a,8/14/26 9:30 PM,"1,200.25"\n',
        "job,start,seconds\n"
        "a ,2026-08-13 09:00,\uff11.\uff15\n"
        "a\0,2026-08-14 21:30,1200.25\n"
        "End of report\n",
        "job\tstart\tduration_ms\na\t1786611600\t1500\na\t1786743000000\t1200250\n",
        "sep=;\n"
        "job;start;duration\n"
        "a;13 Aug 2026 11:00 +0200;1.5s\n"
        "a;Aug 14, 2026 21:30;0:20:00.25\n",
        "job,start,end\n"
        "a,2026-08-13 09:00,2026-08-13 09:00:01.5\n"
        "a,2026-08-14 21:30,2026-08-14 21:50:00.25\n",
    ],
)
def test_loader_reads_spreadsheet_csv_variants(tmp_path, text):
    mesh = open_csv_audit(tmp_path, text).mesh
    assert (list(mesh.jobs_by_id), list_starts_and_durations(mesh)) == (["a"], EXPECTED_RUNS)


def test_loader_reads_unmodified_airflow_export(tmp_path):
    mesh = open_csv_audit(
        tmp_path,
        "id,dag_id,queued_at,execution_date,start_date,end_date,state,run_id,run_type\n"
        "1,etl,,2026-08-12,2026-08-13 09:00:00+00,2026-08-13 09:00:01.5+00,success,r,scheduled\n"
        "2,etl,,2026-08-13 00:00:00+00,2026-08-14 21:30:00+00,"
        "2026-08-14 21:50:00.25+00,failed,r,scheduled\n"
        "3,etl,,2026-08-14 00:00:00+00,2026-08-15 09:00:00+00,,running,r,manual\n"
        "4,etl,,2026-08-15 00:00:00+00,,,queued,r,scheduled\n",
    ).mesh
    assert (list_starts_and_durations(mesh), list(mesh.runs.status)) == (
        EXPECTED_RUNS,
        ["ok", "error"],
    )


@pytest.mark.parametrize(
    ("text", "expected_error", "config"),
    [
        (
            "job,start,seconds\na,03/08/2026 09:00,2\n",
            "day and month are ambiguous",
            "day_first = true",
        ),
        (
            "job,start,duration\na,2026-08-03 09:00,2000\n",
            "seconds or milliseconds",
            'duration_unit = "ms"',
        ),
        (
            "what,start,seconds\na,2026-08-03 09:00,2\n",
            "no column for job",
            'columns = {job = "what"}',
        ),
        (
            "job,start,seconds,status\na,2026-08-03 09:00,2,gut\n",
            "unknown status 'gut'",
            'statuses = {gut = "ok"}',
        ),
        ('job,start,seconds\na,2026-08-03 09:00,"2,000"\n', "decimal mark", 'decimal = ","'),
    ],
)
def test_ambiguous_input_raises_until_configured(tmp_path, text, expected_error, config):
    with pytest.raises(InputError, match=expected_error):
        open_csv_audit(tmp_path, text)
    assert list_starts_and_durations(open_csv_audit(tmp_path, text, f"[csv]\n{config}").mesh) == [
        ("2026-08-03 09:00:00+00:00", 2)
    ]


def test_loader_applies_optional_columns(tmp_path):
    audit = open_csv_audit(
        tmp_path,
        "job,start,seconds,category,schedule,enabled\n"
        "a,2026-08-03 09:00,10,exec,*/15 * * * *,true\n"
        "b,2026-08-03 09:30,60,agent,30m,yes\n"
        "c,2026-08-03 10:00,5,exec,@hourly,no\n",
    )
    assert (
        audit.status["exec"].occupancy,
        audit.status["exec"].if_revived,
        audit.status["mesh"].occupancy,
    ) == (
        40,
        45,
        160,
    )


def test_data_frame_uses_observed_rate():
    frame = pd.DataFrame(
        {
            "job": "a",
            "start": pd.date_range("2026-07-01", periods=960, freq="15min"),
            "duration": pd.Timedelta(seconds=20),
        }
    )
    assert Audit(Mesh.from_frame(frame)).status["exec"].occupancy == pytest.approx(80)


EXPORTS = {
    "GitHub's API": (
        "id,name,run_number,event,status,conclusion,created_at,run_started_at,updated_at",
        "9{n},a,{n},schedule,completed,failure,{start},{start},{end}",
    ),
    "gh run list --json": (
        "databaseId,workflowName,displayTitle,status,conclusion,startedAt,updatedAt",
        "9{n},a,change {n},completed,failure,{start},{end}",
    ),
    "gh run list": ("", "completed\tfailure\tchange {n}\ta\tmain\tschedule\t9{n}\t45s\t{start}"),
    "Airflow's task_instance": (
        "task_id,dag_id,run_id,start_date,end_date,duration,state,job_id,operator",
        "t,a,run{n},{start},{end},45.0,failed,7{n},BashOperator",
    ),
    "pg_cron": (
        "jobid,runid,job_pid,database,username,command,status,return_message,start_time,end_time",
        "3,{n},4{n},db,me,SELECT 1,failed,ERROR,{start},{end}",
    ),
    "a script's own log": ("date,time,elapsed_seconds,exit_code", "{day},{clock},45,2"),
    "a type that is no category": ("job,start,seconds,type,result", "a,{start},45,scheduled,error"),
}


@pytest.mark.parametrize("export_name", EXPORTS)
def test_common_exports_need_no_config(tmp_path, export_name):
    audit = open_csv_audit(tmp_path, build_hourly_csv(*EXPORTS[export_name]))
    assert (len(audit.mesh.jobs), set(audit.mesh.runs.status)) == (1, {"error"})
    assert audit.status["exec"].occupancy == pytest.approx(45)


@pytest.mark.parametrize(
    ("header", "row_template", "expected_error"),
    [
        ("job,started,seconds", "a,last Tuesday,45", "started"),
        ("job,start,seconds,status", "a,{start},45,1", "statuses"),
        ("job,start,seconds", ",{start},45", "Name the job"),
        ("start,seconds,schedule", "{start},45,1h\n{end},9,0 * * * *", "several jobs"),
        ("job,start,end", "a,{day} 10:00,{day} 10:00", "seconds"),
    ],
)
def test_uninterpretable_table_raises_input_error(tmp_path, header, row_template, expected_error):
    with pytest.raises(InputError, match=expected_error):
        open_csv_audit(tmp_path, build_hourly_csv(header, row_template))


def test_utf16_file_preserves_tokens_and_model(tmp_path):
    path = tmp_path / "runs.csv"
    text = build_hourly_csv("job\tstart\tseconds\ttokens\tmodel", "été\t{start}\t45\t900\tsmall")
    path.write_text(text, "utf-16")
    assert Audit.open(path).mesh.runs.loc[0, ["job_id", "tokens", "model"]].tolist() == [
        "été",
        900,
        "small",
    ]


def test_failures_without_timestamps_count_as_failures(tmp_path):
    audit = open_csv_audit(
        tmp_path,
        build_hourly_csv(
            "jobid,status,start_time,end_time", "1,succeeded,{start},{end}\n2,failed,,"
        ),
    )
    assert get_finding_kinds(audit, "2") & {"never-succeeds", "failing"}


def test_former_job_name_has_no_load(tmp_path):
    starts_by_job = {
        "old": generate_start_times(5, end=END_TIME - 40 * DAY),
        "new": generate_start_times(40),
    }
    rows = "".join(
        f"{name},{format_iso_time(start)},45,1h\n"
        for name in starts_by_job
        for start in starts_by_job[name]
    )
    assert (
        open_csv_audit(tmp_path, "job,start,seconds,schedule\n" + rows).status["exec"].occupancy
        == 45
    )


def test_weekend_gap_is_not_outage_and_shared_name_is_not_duplicate(tmp_path):
    start_times = [
        start
        for start in generate_start_times(23)
        if (start // DAY + 3) % 7 < 5 and 9 <= start % DAY / 3600 < 17
    ]
    rows = "".join(
        f"{job},backup,{format_iso_time(start)},45\n" for job in "ab" for start in start_times
    )
    assert not get_finding_kinds(
        open_csv_audit(tmp_path, "job.id,job.name,start,seconds\n" + rows)
    ) & {
        "outage",
        "duplicate",
    }


def test_simultaneous_mapped_tasks_are_separate_runs(tmp_path):
    audit = open_csv_audit(
        tmp_path, build_hourly_csv("job,map_index,start,seconds", "a,0,{start},45\na,1,{start},45")
    )
    assert len(audit.mesh.runs) == 2 * 72


def test_date_with_invalid_month_raises_input_error(tmp_path):
    source = write_file(tmp_path / "runs.csv", "job,start,seconds\na,13/13/2026 09:00,5\n")
    with pytest.raises(InputError):
        Audit.open(source)

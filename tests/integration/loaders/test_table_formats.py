"""Tables of runs in each file format, and the exports that have an adapter."""

import gzip
import json
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from cronloop import Audit, InputError
from cronloop.export import build_json_document
from tests.helpers.audits import get_finding_kinds
from tests.helpers.cli import run_cli
from tests.helpers.csv_tables import open_csv_audit
from tests.helpers.files import write_file
from tests.helpers.times import DAY, END_TIME, HOUR, format_iso_time, generate_start_times

START_TIMES = generate_start_times(2)


def generate_runs(seed):
    rng = np.random.default_rng(seed)
    run_count = int(rng.integers(150, 300))
    starts = np.sort(END_TIME - rng.choice(20 * DAY, run_count, replace=False))
    return pd.DataFrame(
        {
            "job": rng.choice(["load", "été", "a, b"], run_count),
            "start": pd.to_datetime(starts, unit="s", utc=True),
            "duration_s": rng.lognormal(3, 1, run_count).round(2),
            "status": rng.choice(["ok", "error"], run_count, p=[0.8, 0.2]),
            "tokens": rng.integers(1, 10**6, run_count),
        }
    )


def write_each_format(directory, frame):
    records = json.loads(frame.to_json(orient="records", date_format="iso"))
    texts = {
        "runs.csv": frame.to_csv(index=False),
        "array.json": json.dumps(records, indent=1),
        "wrapped.json": json.dumps({"timestamp": "now", "data": {"runs": records}}),
        "keyed.json": json.dumps({f"r{index}": run for index, run in enumerate(records)}),
        "pages.json": json.dumps({"runs": records[:99]}) + json.dumps({"runs": records[99:]}),
        "columns.json": frame.to_json(date_format="iso"),
        "runs.jsonl": "\n".join(map(json.dumps, records)),
    }
    for name, text in texts.items():
        (directory / name).write_text(text, encoding="utf-8")
    (directory / "utf16.json").write_text(texts["array.json"], encoding="utf-16")
    (directory / "runs.jsonl.gz").write_bytes(gzip.compress(texts["runs.jsonl"].encode()))
    with zipfile.ZipFile(directory / "runs.zip", "w") as archive:
        archive.writestr("runs.json", texts["array.json"])
    frame.to_parquet(directory / "runs.parquet")
    with pd.ExcelWriter(directory / "runs.xlsx") as workbook:
        pd.DataFrame({"Notes": ["Exported"]}).to_excel(workbook, sheet_name="About")
        naive_frame = frame.assign(start=frame.start.dt.tz_localize(None))
        naive_frame[:70].to_excel(workbook, sheet_name="July", index=False, startrow=2)
        naive_frame[70:].to_excel(workbook, sheet_name="August", index=False)
    return sorted(directory.iterdir())


@pytest.mark.parametrize("seed", range(3))
def test_one_set_of_runs_gives_same_audit_in_every_format(tmp_path, seed):
    frame = generate_runs(seed)
    keys = ("status", "jobs", "drift", "token_drift")
    expected_audit = Audit.open(frame)
    expected_document = build_json_document(expected_audit, *keys) | {"source": None}
    for path in write_each_format(tmp_path, frame):
        audit = Audit.open(path)
        pd.testing.assert_frame_equal(audit.mesh.runs, expected_audit.mesh.runs, obj=path.name)
        assert build_json_document(audit, *keys) | {"source": None} == expected_document


@pytest.mark.parametrize(
    "nest_runs",
    [
        lambda first, second: {"a": first, "b": second},
        lambda first, second: {"a": {"runs": first}, "b": {"runs": second}},
        lambda first, second: {
            "jobs": [{"name": "a", "runs": first}, {"name": "b", "runs": second}]
        },
    ],
)
def test_json_nested_by_job_names_the_jobs(tmp_path, nest_runs):
    runs = [{"start": format_iso_time(start), "duration": "P0DT0H1M5S"} for start in START_TIMES]
    table = Audit.open(write_file(tmp_path / "runs.json", nest_runs(runs, runs[:9]))).mesh.runs
    assert (table.job_id.value_counts().to_dict(), set(table.seconds)) == ({"a": 48, "b": 9}, {65})


def test_workbook_date_and_time_cells_are_joined(tmp_path):
    starts = pd.to_datetime(START_TIMES, unit="s")
    workbook = openpyxl.Workbook()
    workbook.active.append(["job", "date", "time", "duration_s"])
    for start in starts:
        workbook.active.append(["a", start.date(), start.time(), 10])
    workbook.save(tmp_path / "runs.xlsx")
    assert np.array_equal(Audit.open(tmp_path / "runs.xlsx").mesh.records.start, START_TIMES)


def test_several_sheets_without_job_column_are_rejected(tmp_path):
    with pd.ExcelWriter(tmp_path / "runs.xlsx") as workbook:
        for name in "ab":
            pd.DataFrame({"start": START_TIMES, "seconds": 5}).to_excel(workbook, sheet_name=name)
    with pytest.raises(InputError, match="several sheets"):
        Audit.open(tmp_path / "runs.xlsx")


def test_run_that_failed_to_start_has_its_due_time():
    frame = pd.DataFrame({"dag_id": "a", "run_after": START_TIMES, "state": "failed", "seconds": 5})
    frame["start_date"] = frame.run_after.head(40)
    assert np.array_equal(Audit.open(frame).mesh.records.start, START_TIMES)


def test_malformed_json_line_is_counted_in_note(tmp_path):
    lines = [json.dumps({"job": "a", "start": start, "duration_s": 5}) for start in START_TIMES]
    lines[2] = lines[2][:15]
    mesh = Audit.open(write_file(tmp_path / "runs.jsonl", "\n".join(lines))).mesh
    assert (len(mesh.runs), "runs.jsonl line 3" in mesh.notes[0]) == (47, True)


@pytest.mark.parametrize(
    ("name", "content", "expected_error"),
    [
        ("runs.json", '[{"job": "a", "start": "2026-08-02T09:00Z"}]', r"JSON.*duration or end"),
        ("runs.json", '[{"job": "a"', r"JSON.*line 1 column 13"),
        ("runs.jsonl", '{"job": "a"}', r"JSON Lines.*start time"),
        ("runs.json", '{"runs": [{"start": 1}]}{"message": "rate limit"}', "pages"),
        ("runs.parquet", "job,start", "Parquet"),
        ("runs.xlsx", "job,start", "Excel"),
        ("runs.json.gz", "[]", "JSON"),
    ],
)
def test_unusable_file_error_names_format_and_cause(tmp_path, name, content, expected_error):
    with pytest.raises(InputError, match=expected_error):
        Audit.open(write_file(tmp_path / name, content))


def build_kubernetes_job(name, start, condition, owner="backup", annotations=None):
    end = format_iso_time(start + 30)
    conditions = [
        {"type": "FailureTarget"},
        {"status": "True", "lastTransitionTime": end} | condition,
    ]
    owners = [{"kind": "CronJob", "name": owner}] if owner else []
    return {
        "kind": "Job",
        "metadata": {
            "name": name,
            "namespace": "prod",
            "ownerReferences": owners,
            "annotations": annotations or {},
        },
        "spec": {"template": {"env": "secret"}},
        "status": {"startTime": format_iso_time(start), "conditions": conditions},
    }


def build_kubernetes_cron_job(name, **spec):
    return {"kind": "CronJob", "metadata": {"name": name, "namespace": "prod"}, "spec": spec}


@pytest.mark.parametrize("has_cron_jobs", [True, False])
def test_kubernetes_export_gives_outcomes_triggers_and_schedules(tmp_path, has_cron_jobs):
    due = {"batch.kubernetes.io/cronjob-scheduled-timestamp": format_iso_time(END_TIME - 7)}
    manual = {"cronjob.kubernetes.io/instantiate": "manual"}
    complete, timeout = {"type": "Complete"}, {"type": "Failed", "reason": "DeadlineExceeded"}
    items = [
        build_kubernetes_job("backup-1", END_TIME - 72 * HOUR, timeout),
        build_kubernetes_job("migrate", END_TIME - 9 * HOUR, {"type": "Failed"}, owner=None),
        build_kubernetes_job("backup-2", END_TIME - 2 * HOUR, complete),
        build_kubernetes_job("backup-3", END_TIME - HOUR, complete),
        build_kubernetes_job("by-hand", END_TIME - 500, complete, annotations=manual),
        build_kubernetes_job("backup-4", END_TIME, complete, annotations=due),
    ]
    if has_cron_jobs:
        items.append(
            build_kubernetes_cron_job("backup", schedule="0 * ? * *", timeZone="Asia/Tokyo")
        )
        items.append(build_kubernetes_cron_job("idle", schedule="@every 5m", suspend=True))
    audit = Audit.open(write_file(tmp_path / "export.json", {"kind": "List", "items": items}))
    runs = audit.runs()
    assert runs.status.tolist() == ["timeout", "error", "ok", "ok", "ok", "ok"]
    assert runs.scheduled.tolist() == [True, False, True, True, False, True]
    assert (set(runs.seconds), runs.late.iloc[-1]) == ({30}, 7)
    assert "secret" not in runs.to_csv()
    # Kubernetes keeps few Jobs, so the gap after the old failure is not missed runs.
    assert not get_finding_kinds(audit) & {"missed-fires", "outage", "silent"}
    if has_cron_jobs:
        jobs = audit.tables.jobs
        assert (jobs.occupancy["prod/backup"], jobs.enabled["prod/idle"]) == (30, False)
        assert audit.mesh.find("backup").timezone == "Asia/Tokyo"


def test_github_workflow_is_named_by_file_only_if_run_names_vary(tmp_path):
    runs = [
        {"name": name, "workflow_id": path, "path": f".github/workflows/{path}.yml"}
        | {"conclusion": "success", "run_started_at": start, "updated_at": start + 9}
        for index, start in enumerate(START_TIMES)
        for name, path in (("Nightly", "a"), (f"Deploy {index % 4}", "deploy"))
    ]
    audit = Audit.open(write_file(tmp_path / "runs.json", {"workflow_runs": runs}))
    assert set(audit.mesh.jobs_by_id) == {"Nightly", "deploy"}


def test_airflow_run_type_and_queue_delay_are_read(tmp_path):
    runs = [
        {"dag_id": "etl", "run_id": f"{run_type}__x", "state": "success", "conf": {"key": "secret"}}
        | {"run_after": start - 600, "start_date": start, "end_date": start + 9}
        for run_type, offset in (("scheduled", 0), ("asset_materialization", 99))
        for start in START_TIMES - offset
    ]
    table = Audit.open(write_file(tmp_path / "runs.json", runs)).runs()
    assert (table.scheduled.sum(), set(table.late[table.scheduled])) == (48, {600})
    assert "secret" not in table.to_csv()


@pytest.mark.parametrize("run_time", ["90.0", "0:01:30", "PT1M30S", "1970-01-01 00:01:30.000000"])
def test_prefect_run_time_excludes_pauses_and_state_name_may_be_custom(tmp_path, run_time):
    rows = [
        f"f1,{state},{format_iso_time(start)},{format_iso_time(start + 999)},{run_time}"
        for start, state in zip(
            START_TIMES, ["COMPLETED,NoData", "FAILED,TimedOut"] * 24, strict=True
        )
    ]
    header = "flow_id,state_type,state_name,start_time,end_time,total_run_time"
    runs = open_csv_audit(tmp_path, "\n".join([header, *rows])).mesh.runs
    assert (set(runs.seconds), set(runs.status)) == ({90}, {"ok", "timeout"})


@pytest.mark.parametrize(
    ("namespaces", "expected_counts"),
    [
        (["prod"], {"prod/report": 48}),
        (["prod", "staging"], {"prod/report": 24, "staging/report": 24, "report": 48}),
    ],
)
def test_history_stored_without_namespaces_counts_each_run_once(
    tmp_path, namespaces, expected_counts
):
    frame = pd.DataFrame(
        [
            {
                "job": "report",
                "namespace": namespace,
                "start": start + index,
                "duration_s": 5 + index,
            }
            for start in START_TIMES
            for index, namespace in enumerate(namespaces)
        ]
    )
    path = tmp_path / "runs.csv"
    frame.drop(columns="namespace").to_csv(path, index=False)
    run_cli("collect", path)
    frame[len(frame) // 2 :].to_csv(path, index=False)
    for _ in ("before collect", "after collect"):
        mesh = Audit.open(path).mesh
        assert mesh.runs.job_id.value_counts().to_dict() == expected_counts
        assert len(mesh.jobs) == len(namespaces)
        assert run_cli("collect", path).exit_code == 0


def test_numeric_suffix_stays_unless_it_is_due_minute():
    frame = pd.DataFrame({"job": "tenant-29999999", "start": START_TIMES, "duration_s": 5})
    assert list(Audit.open(frame).mesh.jobs_by_id) == ["tenant-29999999"]


def test_rows_equal_but_for_id_get_note(tmp_path):
    rows = [f"a,{format_iso_time(END_TIME)},5,{run_id}" for run_id in (1, 2)]
    mesh = open_csv_audit(tmp_path, "\n".join(["job,start,duration_s,run_id", *rows])).mesh
    assert (len(mesh.runs), any("different id" in note for note in mesh.notes)) == (2, True)

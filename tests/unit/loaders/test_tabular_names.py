"""A command line is never used as a job name."""

import re
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from cronloop import Audit, Mesh
from tests.helpers.cli import run_cli
from tests.helpers.files import write_file
from tests.helpers.times import DAY, END_TIME, format_iso_time, generate_start_times


def load_job_label(header, cell):
    frame = pd.DataFrame({header: cell, "start": generate_start_times(0.1), "seconds": 5})
    (job,) = Mesh.from_frame(frame).jobs_by_id.values()
    return re.sub("-[0-9a-f]{6}$", "-*", job.label)


@pytest.mark.parametrize(
    ("header", "cell", "expected"),
    [
        ("command", "mysqldump -pSECRET db", "mysqldump-*"),
        ("Command Line", "login SECRET", "login-*"),
        ("script", "/opt/backup.sh", "backup.sh-*"),
        ("command", "backup.sh", "backup.sh"),
        ("job", "nice restic --password SECRET backup", "restic-*"),
        ("name", "TOKEN=SECRET /opt/a.sh", "a.sh-*"),
        ("task", "curl https://example.org/SECRET", "curl-*"),
        ("job", "/opt/a.sh SECRET", "a.sh-*"),
    ],
)
def test_command_is_named_as_in_crontab(header, cell, expected):
    assert load_job_label(header, cell) == expected


@pytest.mark.parametrize("cell", ["Backup - daily", "build / test (3.11)", "a -> b", "R&D mail"])
def test_non_command_name_is_unchanged(cell):
    assert load_job_label("job", cell) == cell


def test_stored_command_name_is_redacted_and_runs_are_kept(tmp_path):
    def write_export(days, end):
        rows = "".join(
            f"mysqldump -pSECRET db,{format_iso_time(start)},5\n"
            for start in generate_start_times(days, end=end)
        )
        return write_file(tmp_path / "runs.csv", "command,start,seconds\n" + rows)

    run_cli("collect", write_export(2, END_TIME - 9 * DAY))
    (history_path,) = tmp_path.rglob("*.sqlite")
    with closing(sqlite3.connect(history_path)) as database, database:  # as 0.4.0 stored it
        database.execute("UPDATE runs SET job_id = 'mysqldump -pSECRET db'")
        database.execute("UPDATE jobs SET job_id = 'mysqldump -pSECRET db', name = '-pSECRET a=b'")
    source = write_export(1, END_TIME)
    assert "SECRET" not in run_cli("status", source, "--json").stdout
    assert run_cli("collect", source, "--json").json["collect"]["records"] == 72
    assert b"SECRET" not in history_path.read_bytes()
    runs = Audit.open(source).runs()
    assert (runs.job_id.nunique(), runs.command.iloc[-1]) == (1, "mysqldump -pSECRET db")


@pytest.mark.parametrize("cell", ["CALL f('SECRET')", "T=SECRET;run", '["a","--key","SECRET"]'])
def test_command_in_job_column_is_redacted(cell):
    assert "SECRET" not in load_job_label("job", cell)


def test_kubernetes_cronjob_runs_are_one_job():
    start_times = generate_start_times(2, 900)
    frame = pd.DataFrame(
        {
            "name": [f"backup-{start // 60:.0f}" for start in start_times],
            "start": start_times,
            "seconds": 20,
        }
    )
    assert Audit(Mesh.from_frame(frame)).tables.jobs.occupancy.to_dict() == {"backup": 80}


def test_json_export_note_names_record_number(tmp_path):
    run = {"flow_id": "a", "state_type": "COMPLETED", "duration_s": 5}
    runs = [run | {"start_time": format_iso_time(start)} for start in generate_start_times(0.125)]
    source = write_file(
        tmp_path / "runs.json", [*runs, {"flow_id": "a", "state_type": "SCHEDULED"}]
    )
    assert any("runs.json record 4" in note for note in Audit.open(source).mesh.notes)

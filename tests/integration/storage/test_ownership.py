"""State belongs to one source, and every write is atomic."""

import json
import resource
import stat
import subprocess
import sys

import pandas as pd
import pytest

from cronloop import Audit
from tests.helpers.cli import run_cli
from tests.helpers.files import write_file
from tests.helpers.sources import build_constant_runs, build_job_entry, create_home23_source
from tests.helpers.times import END_TIME, format_iso_time, generate_start_times


def write_runs_csv(path, seconds, end=END_TIME):
    return write_file(
        path,
        "job,start,seconds\n"
        + "".join(
            f"etl,{format_iso_time(start)[:19]},{seconds}\n"
            for start in generate_start_times(9, end=end)
        ),
    )


def test_files_in_same_directory_have_separate_state(tmp_path):
    high_load_csv = write_runs_csv(tmp_path / "busy.csv", 500)
    low_load_csv = write_runs_csv(tmp_path / "calm.csv", 50, END_TIME - 900)
    assert (
        run_cli("collect", high_load_csv).exit_code,
        run_cli("tune", high_load_csv, "--record").exit_code,
    ) == (0, 0)
    assert (
        Audit.open(low_load_csv).status["exec"].occupancy,
        Audit.open(low_load_csv).tuning.state.cycles,
    ) == (
        pytest.approx(50),
        0,
    )
    assert Audit.open(high_load_csv).tuning.state.cycles == 1


@pytest.mark.parametrize("record_arguments", [["collect"], ["tune", "--record"]])
def test_state_directory_rejects_second_source(tmp_path, record_arguments):
    first_source = create_home23_source(
        tmp_path / "a", [build_job_entry("a")], {"a": build_constant_runs(5)}
    )
    second_source = create_home23_source(
        tmp_path / "b", [build_job_entry("a")], {"a": build_constant_runs(5)}
    )
    assert run_cli(*record_arguments, first_source, "--state", "state").exit_code == 0
    result = run_cli("status", second_source, "--state", "state")
    assert (result.exit_code, str(first_source) in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("last_day", "setting"),
    [
        ("03-20", 'timezone = "Asia/Kathmandu"'),
        ("04-01", 'timezone = "Europe/Berlin"'),
        ("04-15", 'timezone = "Europe/London"'),  # shifts only the runs during daylight saving time
        ("03-20", 'duration_unit = "ms"'),
    ],
)
def test_history_is_rejected_and_preserved_when_parse_settings_change(tmp_path, last_day, setting):
    days = pd.date_range("2026-03-10", f"2026-{last_day}")
    rows = "".join(f"etl,{day:%Y-%m-%d} 09:00,{day.day}\n" for day in days)
    source = write_file(tmp_path / "runs.csv", "job,start,seconds\n" + rows)
    run_cli("collect", source)
    result = run_cli(
        "collect", source, "--config", write_file(tmp_path / "c.toml", f"csv.{setting}")
    )
    assert (result.exit_code, "move this file away" in result.stderr) == (2, True)
    assert len(Audit.open(source).mesh.records) == len(days)


def test_few_retried_runs_are_not_mismatch(tmp_path):
    source = write_runs_csv(tmp_path / "runs.csv", 50)
    run_cli("collect", source)
    write_file(
        source, source.read_text().replace("-28T03:00", "-28T03:20").replace("T09:00", "T09:20")
    )
    assert run_cli("collect", source).exit_code == 0


def test_retirement_log_is_preserved_when_disk_is_full(aug2):
    run_cli("retire", aug2, "--record")
    log_path = aug2 / "workspace" / "cron" / "retirement-log.md"
    original_content = log_path.read_bytes()
    (aug2 / "workspace" / "new.md").write_text(
        "old-uptime-ping"
    )  # so that there is a decision to add

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(original_content) + 20,) * 2)

    command = [sys.executable, "-m", "cronloop", "retire", aug2, "--record"]
    assert subprocess.run(command, preexec_fn=limit_file_size, capture_output=True).returncode == 2
    assert log_path.read_bytes() == original_content


def test_retired_job_definitions_are_saved_privately(aug2):
    entries = {
        entry["id"]: entry
        for entry in json.loads((aug2 / "conversations" / "cron-jobs.json").read_text())
    }
    retired_job_ids = [
        row["job_id"]
        for row in run_cli("retire", aug2, "--record", "--json").json["retirement"][:5]
    ]
    definitions_path = aug2 / "workspace" / "cron" / "cronloop-retired.json"
    assert [
        saved_job["definition"] for saved_job in json.loads(definitions_path.read_text())["jobs"]
    ] == [entries[job_id] for job_id in retired_job_ids]
    assert stat.S_IMODE(definitions_path.stat().st_mode) == 0o600


def test_source_inherits_state_from_format_1_shared_directory(tmp_path):
    source = write_runs_csv(tmp_path / "runs.csv", 500)
    shared_directory = tmp_path / "workspace" / "cron"
    write_file(source, source.read_text() + "since removed,2026-07-01T09:00,5\n")
    run_cli("tune", source, "--record", "--state", shared_directory)
    run_cli("collect", source, "--state", shared_directory)
    (shared_directory / "cronloop-source.json").unlink()  # format 1 named no owner
    write_runs_csv(source, 500, END_TIME + 3 * 86_400)
    run_cli("collect", source)
    assert (Audit.open(source).tuning.state.cycles, len(Audit.open(source).mesh.records)) == (
        1,
        12 * 24 + 1,
    )
    assert (
        len(Audit.open(write_runs_csv(tmp_path / "other.csv", 7, END_TIME - 900)).mesh.records)
        == 9 * 24
    )


def test_format_1_runs_mixed_with_other_source_are_not_inherited(tmp_path):
    combined_csv = write_runs_csv(tmp_path / "busy.csv", 500)
    low_load_csv = write_runs_csv(tmp_path / "calm.csv", 50, END_TIME - 900)
    write_file(combined_csv, combined_csv.read_text() + low_load_csv.read_text().partition("\n")[2])
    run_cli("collect", combined_csv, "--state", "workspace/cron")
    (tmp_path / "workspace" / "cron" / "cronloop-source.json").unlink()
    assert set(Audit.open(low_load_csv).mesh.runs.seconds) == {50}


def test_renamed_job_keeps_stored_runs_without_duplicates(tmp_path):
    run_cli("collect", write_runs_csv(tmp_path / "runs.csv", 50))
    source = write_runs_csv(tmp_path / "runs.csv", 50, END_TIME + 2 * 86_400)
    write_file(source, source.read_text().replace("etl", "loader"))
    assert Audit.open(source).mesh.runs.job_id.value_counts().to_dict() == {"loader": 11 * 24}

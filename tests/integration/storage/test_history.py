import contextlib
import shutil
import sqlite3
import subprocess
import sys

from cronloop import Audit
from tests.helpers.cli import run_cli
from tests.helpers.files import write_file
from tests.helpers.sources import build_constant_runs, build_job_entry, create_openclaw_database
from tests.helpers.times import DAY, END_TIME, generate_start_times

AGENT_JOB = build_job_entry("digest", kind="agentTurn", payload={"message": "PRIVATE prompt"})


def get_history_path(root):
    return root / "workspace" / "cron" / "cronloop-history.sqlite"


def replace_scheduler_runs(root, runs):
    shutil.rmtree(root / "state", ignore_errors=True)
    create_openclaw_database(root, [AGENT_JOB], {"digest": runs}).close()


def test_history_retains_pruned_runs_without_text(tmp_path):
    for week in range(8):
        replace_scheduler_runs(
            tmp_path,
            [
                (start, 30 if start < END_TIME + 40 * DAY else 90, {"summary": "PRIVATE output"})
                for start in generate_start_times(8, end=END_TIME + week * 7 * DAY)
            ],
        )
        added_counts = [
            run_cli("collect", tmp_path, "--json").json["collect"]["added"] for _ in range(2)
        ]
        assert added_counts == [7 * 24 if week else 8 * 24, 0]
    audit = Audit.open(tmp_path)
    assert (
        len(audit.mesh.records),
        audit.drift[0].verdict,
        audit.paths.format_collect_crontab_line(audit.mesh, audit.policy),
    ) == (
        57 * 24,
        "slower",
        None,
    )
    assert b"PRIVATE" not in get_history_path(tmp_path).read_bytes()


def test_killed_collect_is_rolled_back(tmp_path):
    replace_scheduler_runs(tmp_path, build_constant_runs(30))
    run_cli("collect", tmp_path)
    crashing_script = f"""
import os, sqlite3
database = sqlite3.connect({str(get_history_path(tmp_path))!r})
database.execute("PRAGMA cache_size = 1")
insert = "INSERT INTO runs (job_id, start_ms, seconds, outcome) VALUES ('digest', ?, 1, 'ok')"
database.executemany(insert, [(17e11 + n,) for n in range(9999)])
os._exit(9)"""
    subprocess.run([sys.executable, "-c", crashing_script], check=False)
    assert get_history_path(tmp_path).with_suffix(".sqlite-journal").exists()
    assert len(Audit.open(tmp_path).mesh.records) == 48


def test_history_format_1_is_fully_loaded(tmp_path):
    replace_scheduler_runs(tmp_path, build_constant_runs(30))
    get_history_path(tmp_path).parent.mkdir(parents=True)
    with contextlib.closing(sqlite3.connect(get_history_path(tmp_path))) as connection:
        connection.executescript("""
            PRAGMA user_version = 1;
            CREATE TABLE source (scheduler);
            CREATE TABLE jobs (job_id, name, category, time_limit, timed);
            CREATE TABLE runs (job_id, start_ms, seconds, outcome, model, tokens);
            INSERT INTO source VALUES ('openclaw');
            INSERT INTO jobs VALUES ('gone', 'Old job', 'exec', 60, 1);
            INSERT INTO runs VALUES ('gone', 1780000000000, 12.5, 'timeout', 'small', 700);
        """)
    for _ in ("as it is", "migrated by a collect"):
        mesh = Audit.open(tmp_path).mesh
        stored_values = mesh.runs.iloc[-1][
            ["job_id", "seconds", "status", "model", "tokens", "reason"]
        ].tolist()
        assert (stored_values, mesh.jobs_by_id["gone"].name) == (
            ["gone", 12.5, "timeout", "small", 700, "timeout"],
            "Old job",
        )
        assert run_cli("collect", tmp_path, "--json").json["collect"]["records"] == 49


def test_collect_stores_failure_reason_without_message(tmp_path):
    replace_scheduler_runs(
        tmp_path,
        build_constant_runs(
            1, end=END_TIME - 9 * DAY, status="error", error="No API key found in /PRIVATE"
        ),
    )
    run_cli("collect", tmp_path)
    replace_scheduler_runs(tmp_path, build_constant_runs(30))
    assert Audit.open(tmp_path).mesh.runs.reason.value_counts()["auth"] == 48
    assert b"PRIVATE" not in get_history_path(tmp_path).read_bytes()


def test_collect_skips_future_records(tmp_path):
    replace_scheduler_runs(tmp_path, [*build_constant_runs(30), (END_TIME + 9000 * DAY, 30, {})])
    assert run_cli("collect", tmp_path, "--json").json["collect"]["records"] == 48


def test_corrupt_history_is_reported_and_preserved(tmp_path):
    replace_scheduler_runs(tmp_path, build_constant_runs(30))
    write_file(get_history_path(tmp_path), "not a database" * 20)
    assert (run_cli("collect", tmp_path).exit_code, get_history_path(tmp_path).read_text()) == (
        2,
        "not a database" * 20,
    )

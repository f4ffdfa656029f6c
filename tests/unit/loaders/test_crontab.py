import os
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from cronloop import Audit
from cronloop.loaders import cron as cron_loader
from cronloop.loaders import files
from tests.helpers.audits import get_finding_kinds, open_test_audit
from tests.helpers.cli import run_cli
from tests.helpers.cron_logs import (
    CRONTAB_TEXT,
    SYNC_COMMAND,
    TIMESTAMP_FORMATTERS,
    generate_cronie_events,
    generate_debian_events,
    write_cron_log,
    write_cron_source,
)
from tests.helpers.files import write_file
from tests.helpers.times import DAY, END_TIME, HOUR, format_iso_time, generate_start_times


@pytest.mark.parametrize("timestamp_format", TIMESTAMP_FORMATTERS)
@pytest.mark.parametrize("generate_events", [generate_debian_events, generate_cronie_events])
def test_loader_reads_both_daemons_in_every_timestamp_format(
    tmp_path, generate_events, timestamp_format
):
    jobs = Audit.open(
        write_cron_source(
            tmp_path,
            generate_events(generate_start_times(3), 40),
            timestamp_format=timestamp_format,
        )
    ).tables.jobs
    assert jobs[["name", "enabled"]].to_numpy().tolist() == [["sync.sh", True], ["old.py", False]]
    assert jobs.occupancy.iloc[0] == 40


@pytest.mark.parametrize("generate_events", [generate_debian_events, generate_cronie_events])
def test_occupancy_counts_overlapping_runs(tmp_path, generate_events):
    audit = Audit.open(
        write_cron_source(
            tmp_path, generate_events(generate_start_times(1, 60), 150), f"* * * * * {SYNC_COMMAND}"
        )
    )
    assert audit.status["exec"].occupancy == 60 * 150


def test_loader_reads_rotated_logs_across_year_boundary_in_machine_timezone(tmp_path):
    timezone, end_time = ZoneInfo("Asia/Tokyo"), datetime(2026, 1, 10, tzinfo=UTC).timestamp()
    start_times = generate_start_times(21, end=end_time)
    write_file(tmp_path / "etc" / "timezone", "Asia/Tokyo\n")
    write_file(tmp_path / "etc" / "cron.d" / "sync", f"0 * * * * root {SYNC_COMMAND}\n")
    write_file(tmp_path / "etc" / "cron.d" / "sync.dpkg-old", "* * * * * root ignored\n")
    write_file(tmp_path / "var/spool/cron/crontabs/ada", "@daily /home/ada/report.py\n")
    for week, name in enumerate(["syslog.2.gz", "syslog.1", "syslog"]):
        write_cron_log(
            tmp_path / "var/log" / name,
            generate_debian_events(start_times[168 * week :][:168], 40),
            "traditional",
            timezone,
        )
    write_cron_log(
        tmp_path / "var/log/cron.log",
        generate_debian_events(start_times[-168:], 40),
        "rsyslog",
        timezone,
    )  # duplicates the last week's runs
    mesh = Audit.open(tmp_path).mesh
    assert (list(mesh.jobs.name), list(mesh.records.start)) == (
        ["sync.sh", "report.py"],
        list(start_times),
    )


def test_output_and_history_omit_command_lines_and_variables(tmp_path):
    events = [
        *generate_debian_events(generate_start_times(9), 400, exit_status=3),
        *generate_debian_events([END_TIME - 7], 1, "mysql -pSECRET"),
    ]
    source = write_cron_source(
        tmp_path, events, CRONTAB_TEXT + "61 * * * * a SECRET\nSECRET nonsense\n"
    )
    for command in ("status", "plan", "tune", "drift", "retire", "collect"):
        for result in (run_cli(command, source), run_cli(command, source, "--json")):
            assert (result.exit_code, "SECRET" in result.stdout + result.stderr) == (0, False)
    assert b"SECRET" not in (source / "workspace" / "cron" / "cronloop-history.sqlite").read_bytes()


def test_schedule_change_names_crontab_line_and_preserves_history(tmp_path):
    audit = Audit.open(
        write_cron_source(tmp_path, generate_debian_events(generate_start_times(9), 400))
    ).with_policy(ceilings={"exec": 300})
    (change,) = audit.tables.changes.itertuples()
    assert (
        change.command
        == f"# {tmp_path}/crontab:3 ({change.job_id}): set the schedule to 0 */2 * * *"
    )
    write_file(tmp_path / "crontab", "\n" + CRONTAB_TEXT.replace("0 * * * *", change.new))
    assert Audit.open(tmp_path).tables.jobs.occupancy[change.job_id] == 200


def test_start_only_log_reports_missed_and_simultaneous_runs_without_durations(tmp_path):
    events = [
        (start + 1, f"CRON[{index + 9}]: (root) CMD ({SYNC_COMMAND})")
        for index, start in enumerate(generate_start_times(3))
        if start != END_TIME - 5 * HOUR
    ]
    source = write_cron_source(tmp_path, events, CRONTAB_TEXT + "0 3 * * * /opt/backup.sh\n")
    assert Audit.open(source).status["exec"].zone == "unknown"
    assert get_finding_kinds(Audit.open(source)) >= {"missed-fires", "start-together"}
    output = run_cli("status", source).stdout
    assert ("EXTRA_OPTS='-L 15'" in output, "is failing" in output) == (True, False)


def test_crontab_without_log_is_unmeasured(tmp_path):
    os.utime(write_file(tmp_path / "crontab", CRONTAB_TEXT), (END_TIME, END_TIME))
    audit = Audit.open(tmp_path)
    assert (audit.status["exec"].zone, get_finding_kinds(audit)) == (
        "unknown",
        {"unmeasured", "unread"},
    )
    assert [action.title for action in audit.agenda.actions] == ["Enable the logging of run times"]


def test_failures_are_reported_only_when_logged(tmp_path):
    debian_audit = open_test_audit(
        write_cron_source(
            tmp_path / "debian", generate_debian_events(generate_start_times(3), 2, exit_status=3)
        )
    )
    assert "never-succeeds" in get_finding_kinds(debian_audit)
    cronie_result = run_cli(
        "status",
        write_cron_source(tmp_path / "cronie", generate_cronie_events(generate_start_times(3), 2)),
        "--as-of",
        format_iso_time(END_TIME),
    )
    assert "does not log failures" in cronie_result.stdout


def test_unreadable_log_is_reported_with_export_hint(tmp_path, monkeypatch):
    def raise_permission_error(path, mode):
        raise PermissionError

    monkeypatch.setitem(files.OPENERS_BY_SUFFIX, ".gz", raise_permission_error)
    write_file(
        write_cron_source(tmp_path, generate_debian_events(generate_start_times(3), 40))
        / "cron.log.2.gz",
        "",
    )
    notes = " ".join(Audit.open(tmp_path).mesh.notes)
    assert "cron.log.2.gz" in notes and "journalctl" in notes
    assert "`" not in notes


def test_collected_runs_survive_rotation_and_commented_job_is_retirable(tmp_path):
    old_events = generate_debian_events(
        generate_start_times(9, DAY, END_TIME - 50 * DAY), 1, "/opt/old.py SECRET"
    )
    run_cli(
        "collect",
        write_cron_source(
            tmp_path,
            [
                *old_events,
                *generate_debian_events(generate_start_times(3, end=END_TIME - 50 * DAY + 60), 40),
            ],
        ),
    )
    audit = Audit.open(
        write_cron_source(tmp_path, generate_debian_events(generate_start_times(3), 40))
    ).with_policy(unconsumed=["old.py"])
    assert (len(audit.mesh.runs), audit.tables.retirement.command.iloc[0][-15:]) == (
        9 + 2 * 72,
        "delete the line",
    )


def test_live_machine_state_uses_xdg_state_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(Path, "exists", lambda path: path == Path("/etc/crontab"))
    assert cron_loader.find_cron_source(Path("/")).state_directory == tmp_path / "cronloop"

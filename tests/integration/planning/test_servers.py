"""Planning on a server: the owner chooses the ceiling, and no job is disabled."""

import pytest

from cronloop import Audit
from tests.helpers.audits import open_test_audit
from tests.helpers.cli import run_cli
from tests.helpers.cron_logs import generate_debian_events, write_cron_source
from tests.helpers.files import write_file
from tests.helpers.times import DAY, END_TIME, HOUR, format_iso_time, generate_start_times


def open_server_audit(root, sync_seconds=45, backup_status=0):
    """Audit a server whose default loads are 240 (dispatcher), 270 (sync) and 100 (backup) s/hr."""
    runs_by_crontab_line = {
        "* * * * * php artisan schedule:run": (generate_start_times(2, 60), 4, 0),
        "*/10 * * * * /opt/sync.sh": (generate_start_times(2, 600), sync_seconds, 0),
        "0 3 * * * restic backup /srv": (
            generate_start_times(2, DAY, END_TIME - 9 * HOUR),
            2400,
            backup_status,
        ),
    }
    events = [
        (timestamp, text.replace("[1", f"[{job_number}1").replace("#1", f"#{job_number}1"))
        for job_number, (line, (start_times, seconds, status)) in enumerate(
            runs_by_crontab_line.items(), 1
        )
        for timestamp, text in generate_debian_events(
            start_times, seconds, line.split(maxsplit=5)[5], status
        )
    ]
    return open_test_audit(
        write_cron_source(root, events, "".join(f"{line}\n" for line in runs_by_crontab_line))
    )


def list_action_kinds(audit):
    return [
        action.kind for action in audit.agenda.actions if action.kind not in ("collect", "spread")
    ]


def test_typical_server_is_green_and_shows_one_budget(tmp_path):
    audit = open_server_audit(tmp_path)
    assert (audit.status["exec"].ceiling, audit.status["exec"].zone, audit.budgets) == (
        3600,
        "green",
        ["exec"],
    )
    assert (
        list_action_kinds(audit),
        audit.check(category="exec", cron="40 9 * * *", run_time="1s").allowed,
    ) == ([], True)
    output = "".join(
        run_cli(command, tmp_path).stdout
        for command in ("status", "plan", "tune", "drift", "retire")
    )
    assert [word for word in ("agentTurn", "token", "pursuit", "mesh") if word in output] == []


def test_overloaded_server_gets_only_ceiling_action(tmp_path):
    audit = open_server_audit(tmp_path, sync_seconds=580)
    assert (audit.status["exec"].zone, list_action_kinds(audit), audit.cycle.changes) == (
        "red",
        ["ceiling"],
        [],
    )
    assert list_action_kinds(audit.with_policy(ceilings={"exec": 5000})) == []
    assert list_action_kinds(audit.with_policy(ceilings={"mesh": 4000})) == ["stretch"]


def test_failing_backup_ranks_first_and_dispatcher_is_unchanged_with_configured_ceiling(
    tmp_path,
):
    audit = open_server_audit(tmp_path, backup_status=3).with_policy(ceilings={"exec": 500})
    assert (list_action_kinds(audit), audit.agenda.actions[0].job.name) == (
        ["repair", "stretch"],
        "restic",
    )
    assert [change.job.name for change in audit.cycle.changes] == ["sync.sh"]


def test_no_job_is_stretched_when_green_is_unreachable(tmp_path):
    assert list_action_kinds(open_server_audit(tmp_path).with_policy(ceilings={"exec": 300})) == [
        "cut"
    ]


@pytest.mark.parametrize(
    ("header", "cell", "expected_ceiling"), [("", "", 3600), (",category", ",exec", 300)]
)
def test_table_source_defaults_to_server_unless_it_has_categories(
    tmp_path, header, cell, expected_ceiling
):
    rows = "".join(
        f"a,{format_iso_time(start_time)},45{cell}\n" for start_time in generate_start_times(2)
    )
    audit = Audit.open(write_file(tmp_path / "runs.csv", f"job,start,seconds{header}\n{rows}"))
    assert [
        audit_variant.status["exec"].ceiling
        for audit_variant in (audit, audit.with_policy(machine="agent"))
    ] == [
        expected_ceiling,
        300,
    ]

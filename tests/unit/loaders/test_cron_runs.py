"""Each run in a cron log is assigned to its job, without false-positive findings."""

import os
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from cronloop import Audit
from tests.helpers.audits import get_finding_kinds, open_test_audit
from tests.helpers.cli import run_cli
from tests.helpers.cron_logs import generate_debian_events, write_cron_log, write_cron_source
from tests.helpers.files import write_file
from tests.helpers.times import DAY, END_TIME, HOUR, format_iso_time, generate_start_times

HEARTBEAT_EVENTS = [*generate_debian_events(generate_start_times(14) - 1800, 1, "/opt/pulse.sh")]
HEARTBEAT_ENTRY = "30 * * * * /opt/pulse.sh\n"


def load_occupancies(source):
    jobs = Audit.open(source).tables.jobs
    return dict(zip(jobs.name, jobs.occupancy, strict=True))


def load_alert_kinds(source):
    return get_finding_kinds(open_test_audit(source)) - {
        "measured-gap",
        "failure-cost",
        "unmeasured",
    }


def build_daemon_events(*messages):
    return [(END_TIME - 3 * DAY - 60, f"cron[9]: {message}") for message in messages]


@pytest.mark.parametrize(
    ("crontab_command", "logged_command"),
    [
        ("/opt/a.sh\t-q", "/opt/a.sh^I-q"),
        ("/opt/a.sh\t-q", "/opt/a.sh#011-q"),
        ("/opt/a.sh /srv/été", r"/opt/a.sh /srv/\303\251t\303\251"),
        (r"/opt/a.sh 'a\\b'", r"/opt/a.sh 'a\b'"),
        (r"/opt/a.sh $(date +\%F)%input", "/opt/a.sh $(date +%F)"),
        ("-n /opt/a.sh", "/opt/a.sh"),
        ("/opt/a.sh # new words", "/opt/a.sh # old words"),
    ],
)
def test_logged_command_matches_crontab_despite_escapes(tmp_path, crontab_command, logged_command):
    assert load_occupancies(
        write_cron_source(
            tmp_path,
            generate_debian_events(generate_start_times(3), 40, logged_command),
            f"0 * * * * {crontab_command}\n",
        )
    ) == {"a.sh": 40}


@pytest.mark.parametrize("level", [1, 2, 3, 5, 6, 7, 11, 13, 14, 15])
def test_loader_supports_every_log_level(tmp_path, level):
    events = []
    for index, start in enumerate(generate_start_times(1)):
        parent_pid, child_pid = 100 + 9 * index, 103 + 9 * index
        command_field = f"([{child_pid}] /opt/a.sh)" if level & 8 else "(/opt/a.sh)"
        lines = {
            1: (
                start,
                f"CRON[{parent_pid if level & 8 else child_pid}]: (root) CMD {command_field}",
            ),
            4: (
                start + 90,
                f"CRON[{parent_pid}]: (CRON) error "
                f"(grandchild #{child_pid} failed with exit status 3)",
            ),
            2: (start + 90, f"CRON[{parent_pid}]: (root) END {command_field}"),
        }
        events += [line for bit, line in lines.items() if level & bit]
    audit = Audit.open(write_cron_source(tmp_path, events, "0 * * * * /opt/a.sh\n"))
    assert (len(audit.mesh.runs), audit.status["exec"].occupancy) == (
        24,
        90 if level & 3 == 3 else None,
    )
    assert (
        "never-succeeds" in get_finding_kinds(audit),
        "missed-fires" in get_finding_kinds(audit),
    ) == (
        bool(level & 4) and level != 6,
        False,
    )


@pytest.mark.parametrize(
    ("expression", "interval_seconds"), [("~ * * * *", HOUR), ("10~20 3 * * mon-sun", DAY)]
)
def test_cronie_expressions_are_valid_with_debian_log_tag(tmp_path, expression, interval_seconds):
    start_times = generate_start_times(9, interval_seconds, END_TIME - 9 * HOUR + 17 * 60)
    events = [
        (start, f"CRON[{9 * index + 2}]: (root) CMD (/opt/a.sh)")
        for index, start in enumerate(start_times)
    ]
    events += [
        (start + 48, f"CRON[{9 * index}]: (root) CMDEND (/opt/a.sh)")
        for index, start in enumerate(start_times)
    ]
    audit = Audit.open(write_cron_source(tmp_path, events, f"{expression} /opt/a.sh\n"))
    assert (
        audit.status["exec"].occupancy,
        audit.health.broken_findings and get_finding_kinds(audit),
    ) == (
        48 * HOUR / interval_seconds,
        {"stopped"},
    )


@pytest.mark.parametrize(
    ("messages", "expected_cause"),
    [
        (["Error: bad minute; while reading /etc/cron.d/mine"], "bad minute"),
        (["(*system*mine) INSECURE MODE (group/other writable) (/etc/cron.d/mine)"], "may write"),
        (
            [
                "(*system*mine) ERROR "
                "(Missing newline before EOF, this crontab file will be ignored)"
            ],
            "newline",
        ),
    ],
)
def test_rejected_entry_has_no_load_until_next_run(tmp_path, messages, expected_cause):
    write_file(tmp_path / "etc/cron.d/mine", "0 * * * * root /opt/a.sh\n")
    earlier_events = [
        *generate_debian_events(generate_start_times(2, end=END_TIME - 4 * DAY), 40, "/opt/a.sh"),
        *build_daemon_events(*messages),
    ]
    (finding,) = (
        candidate
        for candidate in open_test_audit(
            write_cron_source(tmp_path, HEARTBEAT_EVENTS + earlier_events, HEARTBEAT_ENTRY)
        ).health.broken_findings
    )
    assert (finding.kind, expected_cause in finding.text, load_occupancies(tmp_path)["a.sh"]) == (
        "invalid-schedule",
        True,
        0,
    )
    assert (
        load_occupancies(
            write_cron_source(
                tmp_path,
                [
                    *HEARTBEAT_EVENTS,
                    *earlier_events,
                    *generate_debian_events([END_TIME], 40, "/opt/a.sh"),
                ],
                HEARTBEAT_ENTRY,
            )
        )["a.sh"]
        == 40
    )


def test_jobs_count_when_user_crontab_is_unread(tmp_path):
    other_user_events = [
        (event_time, line.replace("(root)", "(ada)"))
        for event_time, line in generate_debian_events(generate_start_times(14), 50, "/opt/ada.sh")
    ]
    removed_job_events = generate_debian_events(generate_start_times(14), 70, "/opt/removed.sh")
    audit = Audit.open(
        write_cron_source(
            tmp_path, [*HEARTBEAT_EVENTS, *other_user_events, *removed_job_events], HEARTBEAT_ENTRY
        )
    )
    assert audit.status["exec"].occupancy == pytest.approx(51)


def test_loader_selects_host_that_runs_crontab(tmp_path):
    source = write_cron_source(tmp_path, HEARTBEAT_EVENTS, HEARTBEAT_ENTRY)
    write_cron_log(
        tmp_path / "other.log",
        generate_debian_events(generate_start_times(2, 60), 30, "/opt/other.sh"),
    )
    for name, host in (("cron.log", "10.0.0.1"), ("other.log", "10.0.0.2")):
        write_file(source / name, (source / name).read_text().replace(" host ", f" {host} "))
    assert Audit.open(source).status["exec"].measured == pytest.approx(1)


def test_loader_reads_directory_with_only_logs(tmp_path):
    write_cron_log(tmp_path / "var/log/syslog", generate_debian_events(generate_start_times(9), 40))
    assert load_occupancies(tmp_path) == {"sync.sh": pytest.approx(40)}


def test_anacron_and_unsupported_logs_are_reported(tmp_path):
    source = write_cron_source(
        tmp_path,
        [*HEARTBEAT_EVENTS, (END_TIME - DAY, "anacron[7]: Job `cron.daily' started")],
        HEARTBEAT_ENTRY,
    )
    status_arguments = (
        "status",
        source,
        "--as-of",
        format_iso_time(END_TIME),
        "--fail-on",
        "broken",
    )
    assert (
        run_cli(*status_arguments).exit_code,
        "anacron" in run_cli(*status_arguments).stdout,
    ) == (0, True)
    write_file(
        source / "messages",
        "Aug  2 11:00:00 box cron.info crond[3]: USER root pid 8 cmd /opt/b.sh\n",
    )
    assert (
        run_cli(*status_arguments).exit_code,
        "messages" in run_cli(*status_arguments).stdout,
    ) == (1, True)


@pytest.mark.parametrize("is_rotated", [False, True])
@pytest.mark.parametrize("daily_schedule", ["5 3 * * *", "0 3 * * *"])
def test_runs_keep_their_job_after_entry_swap_and_deletion(tmp_path, daily_schedule, is_rotated):
    lines = ["*/10 * * * * /opt/a.sh\n", f"{daily_schedule} /opt/a.sh\n"]
    start_times = np.append(
        generate_start_times(5, 600),
        generate_start_times(5, DAY, END_TIME - 9 * HOUR + 60 * int(daily_schedule[0]) + 0.01),
    )
    events = [
        line
        for index, start in enumerate(start_times)
        for line in build_run_events(index, start, 2 if index < 720 else 240)
    ]
    assert run_cli("collect", write_cron_source(tmp_path, events, "".join(lines))).exit_code == 0
    retained_events = [event for event in events if event[0] >= END_TIME - HOUR or not is_rotated]
    for current_lines, run_times in ((lines[::-1], [240, 2]), (lines[:1], [2])):
        assert (
            run_cli(
                "collect",
                write_cron_source(tmp_path, retained_events, "".join(current_lines)),
                "--json",
            ).json["collect"]["records"]
            == 725
        )
        assert list(Audit.open(tmp_path).tables.jobs.run_time) == run_times


def build_run_events(run_index, start, seconds):
    return [
        (event_time, f"CRON[{run_index + 9}]: (root) {kind} (/opt/a.sh)")
        for event_time, kind in ((start, "CMD"), (start + seconds, "END"))
    ]


def test_edited_or_new_entry_keeps_runs_and_has_no_missed_runs(tmp_path):
    events = [
        *HEARTBEAT_EVENTS,
        *generate_debian_events(
            generate_start_times(14, DAY, END_TIME - 9 * HOUR), 48, "/opt/a.sh"
        ),
    ]
    os.utime(
        write_cron_source(
            tmp_path, events, f"{HEARTBEAT_ENTRY}20 3 * * * /opt/a.sh\n0 * * * * /opt/new.sh\n"
        )
        / "crontab"
    )
    assert (load_alert_kinds(tmp_path), load_occupancies(tmp_path)["a.sh"]) == ({"unseen-work"}, 2)


@pytest.mark.parametrize("has_timezone_name", [True, False])
@pytest.mark.parametrize("last_day", [datetime(2026, 3, 31), datetime(2025, 10, 28)])
def test_dst_transition_causes_no_missed_runs(tmp_path, last_day, has_timezone_name):
    timezone, days = (
        ZoneInfo("Europe/Berlin"),
        [datetime.fromordinal(last_day.toordinal() - days_ago) for days_ago in range(6)],
    )
    hours = {"/opt/night.sh": [1], "/opt/office.sh": [9, 10, 11]}
    events = [
        line
        for command in hours
        for line in generate_debian_events(
            [
                day.replace(hour=hour, tzinfo=timezone).timestamp()
                for day in days
                for hour in hours[command]
            ],
            5,
            command,
        )
    ]
    write_cron_source(
        tmp_path,
        events,
        "0 1 * * * /opt/night.sh\n0 9-11 * * * /opt/office.sh\n",
        timezone=timezone,
    )
    write_file(tmp_path / ("etc/timezone" if has_timezone_name else "unused"), "Europe/Berlin")
    assert (
        get_finding_kinds(Audit.open(tmp_path, as_of=last_day.replace(hour=12, tzinfo=UTC)))
        == set()
    )


@pytest.mark.parametrize(
    ("command", "seconds", "exit_status", "expect_failure"),
    [
        ("test -d /mnt/nas && /opt/a.sh", 0.02, 1, False),
        ("cd /srv && pgrep -x app >/dev/null && /opt/a.sh", 0.02, 1, False),
        ("/opt/a.sh | grep ERROR", 30, 1, False),
        ("test -d /mnt/nas && /opt/a.sh", 30, 1, True),
        ("test -d /mnt/nas && /opt/a.sh", 0.02, 127, True),
        ("test -d /mnt/nas || /opt/a.sh", 0.02, 1, True),
    ],
)
def test_false_guard_is_not_failure(tmp_path, command, seconds, exit_status, expect_failure):
    source = write_cron_source(
        tmp_path,
        generate_debian_events(generate_start_times(3), seconds, command, exit_status),
        f"0 * * * * {command}\n",
    )
    assert load_alert_kinds(source) == ({"never-succeeds"} if expect_failure else set())
    assert (
        f"exit status {exit_status}" in run_cli("drift", source, "--job=a.sh").stdout
    ) == expect_failure


def test_shared_program_does_not_mark_disabled_job_consumed(tmp_path):
    write_file(tmp_path / "crontab", "0 * * * * curl -s a.example\n#0 3 * * * curl -s b.example\n")
    assert Audit.open(tmp_path).retirement[0].consumed is None


def test_edited_system_command_is_not_silent_or_double_counted(tmp_path):
    os.utime(
        write_file(tmp_path / "etc/cron.d/mine", "0 3 * * * root /opt/a.sh --quiet\n"),
        (END_TIME - DAY,) * 2,
    )
    start_times = generate_start_times(14, DAY, END_TIME - 9 * HOUR)
    events = [
        *HEARTBEAT_EVENTS,
        *generate_debian_events(start_times[:-1], 48, "/opt/a.sh"),
        *generate_debian_events(start_times[-1:], 48, "/opt/a.sh --quiet"),
    ]
    write_cron_log(tmp_path / "cron.log", events)
    assert (load_alert_kinds(tmp_path), open_test_audit(tmp_path).status["exec"].occupancy) == (
        set(),
        pytest.approx(3),
    )


def test_timezone_change_does_not_duplicate_stored_runs(tmp_path):
    events = [
        *HEARTBEAT_EVENTS,
        *generate_debian_events(
            generate_start_times(10, DAY, END_TIME - 9 * HOUR), 600, "/opt/a.sh"
        ),
    ]
    source = write_cron_source(
        tmp_path, events, f"{HEARTBEAT_ENTRY}0 3 * * * /opt/a.sh\n", timestamp_format="traditional"
    )
    results = [
        run_cli(
            "collect",
            source,
            "--config",
            write_file(tmp_path / "c.toml", f"timezone = '{timezone}'"),
        )
        for timezone in ("UTC", "America/New_York", "UTC")
    ]
    assert [result.exit_code for result in results] == [0, 2, 0]
    assert ("time zone" in results[1].stderr, "Added 0 records" in results[2].stdout) == (
        True,
        True,
    )


def test_lock_contention_is_not_failure(tmp_path):
    command, start_times = "flock -n /run/a /opt/a.sh", generate_start_times(3, 300)
    events = [
        line
        for index, start in enumerate(start_times[::2])
        for line in generate_debian_events([start], 400, command)
    ]
    blocked_events = [
        (time, line.replace("100", "900"))
        for start in start_times[1::2]
        for time, line in generate_debian_events([start], 0.01, command, 1)
    ]
    audit = open_test_audit(
        write_cron_source(tmp_path, events + blocked_events, f"*/5 * * * * {command}\n")
    )
    assert (audit.status["exec"].occupancy, audit.health.broken_findings) == (
        pytest.approx(2400, rel=0.01),
        [],
    )

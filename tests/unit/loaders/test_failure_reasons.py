"""Tests of failure classification. The messages are synthetic, with model-labelled reasons."""

import sqlite3
from contextlib import closing

import pytest

from cronloop.loaders.failure_reasons import classify_failure
from tests.helpers.audits import open_test_audit
from tests.helpers.cli import run_cli
from tests.helpers.files import write_file
from tests.helpers.sources import (
    build_constant_runs,
    build_job_entry,
    create_hermes_source,
    create_home23_source,
    create_openclaw_source,
)
from tests.helpers.times import DAY, END_TIME, HOUR, format_iso_time, generate_start_times

MESSAGES_BY_REASON = {
    "timeout": ["cron: job execution timed out", "Script timed out after 120s: /x.sh"],
    "delivery": [
        "Message failed",
        "Telegram API 403: bot was blocked by the user",
        "Unsupported channel: sms",
    ],
    "auth": ["No API key found for provider x", "401 Unauthorized", "OAuth token has expired"],
    "quota": [
        "usage limit exceeded, try later",
        "Error code: 429",
        "Your credit balance is too low",
    ],
    "provider": [
        "All models failed (3): LLM request timed out",
        "HTTP 503",
        "read ECONNRESET",
        "RuntimeError: Broken pipe",
    ],
    "model": ["Unknown model: x/y", "prompt is too long: 210000 tokens"],
    "definition": ['main job requires payload.kind="systemEvent"'],
    "tool": ["Edit: in notes.md failed", "Script exited with code 2", "KeyError: 'rows'"],
    "scheduler": ["session file locked (timeout 10000ms)", "Unable to resolve bundled plugin x"],
    "other": ["Error", "RuntimeError: it went wrong"],
}


@pytest.mark.parametrize("reason", MESSAGES_BY_REASON)
def test_message_is_classified_by_reason(reason):
    assert {classify_failure(message) for message in MESSAGES_BY_REASON[reason]} == {reason}


def test_scheduler_reason_field_overrides_message(tmp_path):
    runs = build_constant_runs(1, status="error", error="Message failed", errorReason="billing")
    assert set(
        open_test_audit(
            create_openclaw_source(tmp_path, [build_job_entry("a", kind="agentTurn")], {"a": runs})
        ).mesh.runs.reason
    ) == {"quota"}


def test_delivered_run_is_not_classified_as_delivery_failure(tmp_path):
    runs = build_constant_runs(1, status="error", error="Unsupported channel: x", delivered=True)
    assert set(
        open_test_audit(
            create_openclaw_source(tmp_path, [build_job_entry("a", kind="agentTurn")], {"a": runs})
        ).mesh.runs.reason
    ) == {"tool"}


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ('File "slack_digest.py", line 429\nKeyError: 1', "tool"),
        ("ENOENT: no such file or directory, open '/srv/auth/quota'", "tool"),
        (r"EACCES: C:\bots\discord\state", "tool"),
        ("TypeError: x is undefined at run (main.js:401:7)", "tool"),
        ("fetch failed: https://example.com/billing?channel=1", "provider"),
        ("getaddrinfo ENOTFOUND auth.example.com", "provider"),
        ('{"see":"https://example.com/plugin","type":"rate_limit"}', "quota"),
        ("No API key found in /srv/slack/keys.json", "auth"),
    ],
)
def test_paths_and_urls_do_not_affect_reason(message, reason):
    assert classify_failure(message) == reason


def write_failing_openclaw(root, error, **fields):
    return create_openclaw_source(
        root,
        [build_job_entry("a", kind="command")],
        {"a": build_constant_runs(57, status="error", error=error, **fields)},
    )


def write_failing_home23(root, error):
    """Write a Home23 source whose runs fail just before the default timeout of 60 s."""
    return create_home23_source(
        root, [build_job_entry("a")], {"a": build_constant_runs(57, status="error", error=error)}
    )


def write_failing_hermes(root, error):
    entry = {"id": "a", "no_agent": True, "schedule": {"kind": "interval", "minutes": 59}}
    create_hermes_source(
        root,
        [entry],
        [
            (
                "a",
                "failed",
                format_iso_time(start_time),
                format_iso_time(start_time),
                format_iso_time(start_time + 57),
            )
            for start_time in generate_start_times(2)
        ],
    )
    with closing(sqlite3.connect(root / "cron" / "executions.db")) as database, database:
        database.execute("UPDATE executions SET error = ?", [error])
    return root


def read_run_outcomes(source):
    """Return the distinct (status, reason, seconds) tuples of the runs in `source`."""
    runs = open_test_audit(source).mesh.runs
    return set(zip(runs.status, runs.reason, runs.seconds, strict=True))


@pytest.mark.parametrize(
    "output",
    [
        "Script timed out after 5s",
        "Cron job 'x' idle for 600s",
        "cron: job execution timed out",
        "cron: job interrupted by gateway restart",
        "Slack said 429",
    ],
)
@pytest.mark.parametrize(
    ("write_source", "error_prefix"),
    [
        (write_failing_hermes, "Script exited with code 1\nstderr:\n"),
        (write_failing_home23, "Command failed (exit 1): ./sync\n"),
        (write_failing_home23, "Command failed: ./sync\n"),
        (write_failing_openclaw, "cron script payload failed (internal_error): "),
        (write_failing_openclaw, "⚠️ 🛠️ Exec: `./sync` failed: "),
    ],
)
def test_command_output_does_not_affect_reason(tmp_path, write_source, error_prefix, output):
    source = write_source(tmp_path, error_prefix + output)
    assert read_run_outcomes(source) == {("error", "tool", 57)}
    loaded_job = open_test_audit(source).mesh.jobs_by_id["a"]
    assert (loaded_job.last_run.reason, loaded_job.timeouts.effective) == ("tool", None)


@pytest.mark.parametrize(
    ("write_source", "error"),
    [
        (write_failing_hermes, "Script timed out after 57s: /srv/slack.py"),
        (
            write_failing_hermes,
            "TimeoutError: Cron job 'Slack/mail' idle for 50s (limit 50s) "
            "— last activity: API call",
        ),
        (write_failing_home23, "Command timed out after 57s (SIGTERM): ./sync\n401 Unauthorized"),
        (
            write_failing_openclaw,
            "Error: cron: job execution timed out (last phase: model-call-started)",
        ),
        (write_failing_openclaw, "command timed out"),
        (
            write_failing_openclaw,
            "cron script payload failed (timeout): wall-clock timeout exceeded",
        ),
        (
            write_failing_openclaw,
            "Request timed out before a response was generated. Please try again",
        ),
    ],
)
def test_scheduler_timeout_message_is_classified_as_timeout(tmp_path, write_source, error):
    assert read_run_outcomes(write_source(tmp_path, error)) == {("timeout", "timeout", 57)}


@pytest.mark.parametrize(
    ("error", "logged_reason", "reason"),
    [
        ("Connection error.", "timeout", "provider"),
        ("socket hang up", "timeout", "provider"),
        ("TypeError: terminated", "timeout", "provider"),
        ("cron: isolated agent setup timed out before runner start", "timeout", "scheduler"),
        ("cron: isolated agent run stalled before execution start", "timeout", "scheduler"),
        ("command produced no output before noOutputTimeoutSeconds", "timeout", "timeout"),
        (None, "timeout", "timeout"),
        ("command exited with code 1", None, "tool"),
        ("cron script payload failed (internal_error): 429", "rate_limit", "tool"),
    ],
)
def test_message_overrides_misleading_openclaw_reason_field(tmp_path, error, logged_reason, reason):
    assert read_run_outcomes(
        write_failing_openclaw(tmp_path, error, errorReason=logged_reason)
    ) == {("error", reason, 57)}


@pytest.mark.parametrize(
    ("error", "kind", "reason"),
    [
        ("LLM request timed out.", "failing", "provider"),
        ("Message failed", "not-delivered", "delivery"),
    ],
)
def test_delivery_error_duplicating_run_error_is_classified_by_message(
    tmp_path, error, kind, reason
):
    state = {"lastStatus": "error", "lastError": error, "lastDeliveryError": error}
    runs = build_constant_runs(9, 9, end=END_TIME - DAY) + build_constant_runs(
        9, 1, status="error", error=error, deliveryError=error
    )
    audit = open_test_audit(
        create_openclaw_source(
            tmp_path, [build_job_entry("a", kind="agentTurn", state=state)], {"a": runs}
        )
    )
    assert [(finding.kind, finding.reason) for finding in audit.findings if finding.job] == [
        (kind, reason)
    ]


def test_cancelled_run_counts_as_load_but_not_failure(tmp_path):
    runs = build_constant_runs(10, 9, end=END_TIME - 7 * DAY) + build_constant_runs(
        40, 7, status="error", error="Cancelled by operator."
    )
    rows = [
        f"a,{format_iso_time(start_time)},{seconds},{'cancelled' if extra_fields else 'ok'}\n"
        for start_time, seconds, extra_fields in runs
    ]
    csv_path = write_file(tmp_path / "runs.csv", "job,start,seconds,status\n" + "".join(rows))
    for source in (
        csv_path,
        create_openclaw_source(
            tmp_path / "claw", [build_job_entry("a", kind="command")], {"a": runs}
        ),
    ):
        run_cli("collect", source)
        audit = open_test_audit(source)
        assert (
            audit.status["exec"].measured,
            audit.health.broken_findings,
            audit.tables.daily.failures.sum(),
        ) == (
            40,
            [],
            0,
        )
        assert audit.mesh.runs.status.iloc[-1] == "cancelled"


@pytest.mark.parametrize(
    ("error", "expected_text"),
    [
        ("Script exited with code 3\nexit status 9 PRIVATE", "most recently with exit status 3"),
        ("Command failed: PRIVATE", "most recently with a failed command"),
        ("PRIVATE", "has failed in every run since July 31 at 13:00."),
    ],
)
@pytest.mark.parametrize("job_names", ["a", "abc"], ids=["alone", "in an item of several"])
def test_failing_job_action_states_reason_without_raw_message(
    tmp_path, error, expected_text, job_names
):
    runs = build_constant_runs(9, 9, end=END_TIME - 2 * DAY) + build_constant_runs(
        9, 2, status="error", error=error
    )
    source = create_openclaw_source(
        tmp_path,
        [build_job_entry(name, kind="command") for name in job_names],
        dict.fromkeys(job_names, runs),
    )
    plan_output = run_cli("plan", source).stdout
    assert (expected_text in plan_output, "PRIVATE" in plan_output) == (True, False)


def test_finding_reports_most_common_recent_exit_status(tmp_path):
    runs = build_constant_runs(
        9, 2, end=END_TIME - HOUR, status="error", error="Script exited with code 2"
    )
    runs.append((END_TIME, 9, {"status": "error", "error": "Script exited with code 137"}))
    assert (
        "exit status 2"
        in open_test_audit(
            create_openclaw_source(tmp_path, [build_job_entry("a", kind="command")], {"a": runs})
        )
        .findings[0]
        .text
    )


def test_always_cancelled_job_gets_investigate_action(tmp_path):
    audit = open_test_audit(
        create_openclaw_source(
            tmp_path,
            [build_job_entry("a", kind="command")],
            {"a": build_constant_runs(9, status="cancelled")},
        )
    )
    assert (audit.findings[0].kind, audit.agenda.actions[0].kind) == (
        "always-cancelled",
        "investigate",
    )


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ("ValueError: expected 500 rows but got 429", "tool"),
        ("order 403 has no address", "other"),
        ("stopped after 401.5 s", "other"),
        ("ValueError: 402 rows have no date", "tool"),
        ("the query returned 503 rows", "other"),
        ("RuntimeError: 429 slow down", "quota"),
        ("Request failed with status code 403", "auth"),
        ('{"statusCode":402}', "quota"),
        ("x/y: 401 status code (no body)", "auth"),
        ("The request was refused (429)", "quota"),
        ("HTTP429", "quota"),
        ("The server responded with 502", "provider"),
    ],
)
def test_number_determines_reason_only_as_status_code(message, reason):
    assert classify_failure(message) == reason


@pytest.mark.parametrize(
    "message",
    [
        "KeyError: 'channel'",
        "RuntimeError: NameError: name 'quota' is not defined",
        "AttributeError: 'NoneType' object has no attribute 'payload'",
        "TypeError: Cannot read properties of undefined (reading 'provider')",
        "ModuleNotFoundError: No module named 'slack'",
    ],
)
def test_identifiers_in_exception_do_not_affect_reason(message):
    assert classify_failure(message) == "tool"


@pytest.mark.parametrize(
    ("message", "category", "reason"),
    [
        ('column "delivery_date" does not exist', "exec", "other"),
        ('relation "billing" does not exist', "agentTurn", "other"),
        ('duplicate key violates unique constraint "api_key_pkey"', "exec", "other"),
        ("Database Error in model orders: relation does not exist", "exec", "other"),
        ("Failed to send report: template missing", "exec", "other"),
        ("Billing export failed: file is empty", "exec", "other"),
        ("Disk quota exceeded", "exec", "tool"),
        ("HTTP 429", "exec", "quota"),
        ("All models failed (billing)", "agentTurn", "quota"),
        ("Message failed", "agentTurn", "delivery"),
    ],
)
def test_agent_keywords_do_not_classify_script_errors(tmp_path, message, category, reason):
    escaped_message = message.replace('"', '""')
    rows = [
        f'a,{format_iso_time(start_time)},1,error,{category},"{escaped_message}"\n'
        for start_time in generate_start_times(1)
    ]
    csv_path = write_file(
        tmp_path / "runs.csv", "job,start,seconds,status,category,error\n" + "".join(rows)
    )
    mesh = open_test_audit(csv_path).mesh
    assert {*mesh.runs.reason, mesh.jobs_by_id["a"].last_run.reason} == {reason}

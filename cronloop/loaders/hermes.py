"""Loader for Hermes Agent: `cron/jobs.json`, and the executions in `cron/executions.db`."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cronloop.loaders import files, sqlite
from cronloop.loaders.builder import MeshBuilder, RunRecord, SearchPaths, SourceLocation
from cronloop.loaders.failure_reasons import classify_failure, is_timeout_message, is_undelivered
from cronloop.loaders.fields import (
    coerce_dict,
    get_nested_value,
    iterate_json_strings,
    parse_enabled_flag,
    parse_finite_number,
    parse_iso_datetime,
    parse_iso_timestamp,
    parse_job_id,
    parse_text,
    serialize_non_metadata_job_fields,
)
from cronloop.loaders.hermes_usage import attach_token_usage
from cronloop.loaders.parse_stats import SkipReason
from cronloop.loaders.paths import is_file
from cronloop.model import (
    DAY_FIELD,
    FIELD_BOUNDS,
    MINUTE,
    WEEKDAY_FIELD,
    CommandVerb,
    CronDialect,
    InputError,
    IntervalSchedule,
    InvalidSchedule,
    Job,
    JobDefinition,
    JobTimeouts,
    LastRun,
    OneShotSchedule,
    Outcome,
    Policy,
    RecurringSchedule,
    Schedule,
    Scheduler,
    format_shell_command,
    get_timezone,
    join_shell_arguments,
    replace_weekday_and_month_names,
)

DEFAULT_SCRIPT_TIMEOUT_SECONDS = 3600
_EXECUTION_COLUMNS = "job_id, status, claimed_at, started_at, finished_at, error"
_PAYLOAD_KEYS = ("prompt", "script", "skills", "context_from", "monitor_script", "monitor_url")
_SUBCOMMANDS_BY_VERB = {"disable": "pause", "enable": "resume", "remove": "remove"}


def _rewrite_croniter_term(term: str, field_index: int) -> str:
    """Rewrite one `term` of a cron expression as croniter 6 interprets it.

    A range may wrap around, and a range with equal bounds covers the whole field.
    """
    term = replace_weekday_and_month_names(term)
    if (field_index, term[-1:]) in ((DAY_FIELD, "W"), (WEEKDAY_FIELD, "L")):
        raise ValueError(f"Hermes rejects {term}")
    range_match = re.fullmatch(r"(\d+)(?:-(\d+))?(?:/(\d+))?", term)
    if not range_match or not (range_match[2] or range_match[3]):
        return re.sub(r"^L(\d)$", r"\1L", term).replace("?", "*")

    low, high = FIELD_BOUNDS[field_index]
    first = int(range_match[1])
    last = int(range_match[2] or high)
    step = int(range_match[3] or 1)
    if first == last:
        return f"*/{step}"
    if first < last:
        values = [*range(first, last + 1)]
    else:
        values = [*range(first, high + 1), *range(low, last + 1)]
    return ",".join(map(str, values[::step]))


@dataclass(frozen=True)
class Hermes(Scheduler):
    name = "hermes"
    title = "Hermes"
    has_job_list = True
    dialect = CronDialect(
        rewrite_term=_rewrite_croniter_term,
        requires_both_day_fields=lambda day, weekday: bool({day, weekday} & {"*", "?"}),
        seconds_field_index=5,
        tick_seconds=MINUTE,
    )
    interval_rules = IntervalSchedule(MINUTE, tick_seconds=MINUTE, counts_from_end=True)
    allows_overlap = False
    retention_description = "1,000 runs in all"
    max_retained_runs = 1000
    apply_instructions = ""

    home: Path = Path("~/.hermes")

    def build_raw_schedule(self, job: Job, schedule: RecurringSchedule) -> dict[str, Any]:
        display_field = (
            {"display": _format_hermes_schedule(schedule)} if "display" in job.raw_schedule else {}
        )
        if isinstance(schedule, IntervalSchedule):
            return {**job.raw_schedule, "minutes": round(schedule.period / MINUTE), **display_field}
        return {**job.raw_schedule, "expr": schedule.expr, **display_field}

    def format_reschedule_command(self, job: Job, schedule: RecurringSchedule) -> str:
        return self._format_cli_command(
            "edit", job, "--schedule", _format_hermes_schedule(schedule)
        )

    def format_job_command(self, verb: CommandVerb, job: Job) -> str:
        return self._format_cli_command(_SUBCOMMANDS_BY_VERB[verb], job)

    def format_run_history_command(self, job: Job) -> str:
        return self._format_cli_command("runs", job)

    def _format_cli_command(self, verb: str, job: Job, *options: str) -> str:
        """Return a `hermes cron` command that selects this installation's profile.

        By default, Hermes acts on the most recently selected profile.
        """
        is_default_home = self.home.expanduser() == Path("~/.hermes").expanduser()
        environment_prefix = (
            "" if is_default_home else f"HERMES_HOME={join_shell_arguments(str(self.home))} "
        )
        profile_options = [] if self.home.parent.name == "profiles" else ["-p", "default"]
        return environment_prefix + format_shell_command(
            ["hermes", *profile_options, "cron", verb], job.id, *options
        )


def find_hermes_source(path: Path) -> SourceLocation | None:
    """Return the installation whose home, cron directory, jobs file or database is `path`."""
    if path.name == "executions.db":
        if not is_file(path.with_name("jobs.json")):
            raise InputError(
                f"{path}: Hermes's jobs.json is not beside it. Copy the whole cron directory."
            )
        path = path.parent
    for jobs_file in (path / "cron" / "jobs.json", path / "jobs.json", path):
        if jobs_file.suffix == ".json" and is_file(jobs_file) and _is_hermes_jobs_file(jobs_file):
            return SourceLocation.from_entry_path(read_hermes, jobs_file, "cron", "jobs.json")
    return None


def _is_hermes_jobs_file(path: Path) -> bool:
    """Identify the file by its content, because other schedulers also have a jobs.json."""
    if path.name == "jobs.json" and is_file(path.with_name("executions.db")):
        return True
    if not files.has_key_text(path, "schedule"):
        return False
    try:
        entries = [coerce_dict(entry) for entry in files.read_job_entries(path)]
    except InputError:
        return False
    if any("payload" in entry for entry in entries):
        return False
    return any(
        get_nested_value(entry, "schedule", "kind") in ("interval", "cron", "once")
        for entry in entries
        if "prompt" in entry or "no_agent" in entry
    )


def read_hermes(location: SourceLocation, policy: Policy) -> MeshBuilder:
    """Read the jobs, executions and token usage of the installation at `location`."""
    builder = MeshBuilder(Hermes(home=location.root), SearchPaths.from_root(location.root))
    settings = files.read_yaml_settings(location.root / "config.yaml")
    script_timeout = parse_finite_number(
        get_nested_value(settings, "cron", "script_timeout_seconds")
    )
    entries = files.read_job_entries(location.entry_path)
    files.add_job_entries(
        builder,
        location.entry_path,
        entries,
        lambda entry: _parse_hermes_job(entry, script_timeout),
    )

    database_path = location.entry_path.with_name("executions.db")
    if is_file(database_path):
        records = _read_finished_executions(builder, database_path)
        builder.add_records(attach_token_usage(records, builder, location))
    else:
        builder.notes.append(
            "There is no cron/executions.db, so no run is timed. Hermes writes it from 0.19.0 on."
        )
    builder.timezone = get_timezone(parse_text(settings.get("timezone"))) or builder.timezone
    return builder


def _format_hermes_schedule(schedule: RecurringSchedule) -> str:
    """Format `schedule` for the CLI, never as a bare `30m`: some releases run that only once."""
    if isinstance(schedule, IntervalSchedule):
        return f"every {round(schedule.period / MINUTE)}m"
    return schedule.expr


def _parse_hermes_job(entry: dict[str, Any], script_timeout: float | None) -> Job:
    is_script = entry.get("no_agent") in (True, "true")
    state = entry.get("state")
    is_enabled = parse_enabled_flag(entry.get("enabled")) and state not in ("paused", "completed")
    raw_schedule = coerce_dict(entry.get("schedule"))
    error = entry.get("last_error")
    delivery_error = entry.get("last_delivery_error")
    payload_values = list(map(entry.get, _PAYLOAD_KEYS))
    return Job(
        id=parse_job_id(entry),
        name=parse_text(entry.get("name")) or parse_job_id(entry),
        category="exec" if is_script else "agentTurn",
        state="enabled" if is_enabled else "disabled",
        schedule=_parse_hermes_schedule(raw_schedule),
        raw_schedule=raw_schedule,
        timezone=parse_text(entry.get("timezone") or raw_schedule.get("timezone")) or None,
        # An agent's timeout applies to inactivity, not to total run time.
        timeouts=JobTimeouts(script_timeout, DEFAULT_SCRIPT_TIMEOUT_SECONDS)
        if is_script
        else JobTimeouts(None, math.inf),
        delivers_output=entry.get("deliver") not in (None, "", "local"),
        created_at=parse_iso_timestamp(entry.get("created_at")),
        edited_at=parse_iso_timestamp(entry.get("paused_at")),
        is_auto_disabled=not is_enabled and state == "error",
        last_run=LastRun(
            start=parse_iso_timestamp(entry.get("last_run_at")),
            failed=entry.get("last_status") == "error",
            undelivered=is_undelivered(parse_text(error), parse_text(delivery_error)),
            error=parse_text(error or delivery_error),
        ),
        next_run_at=parse_iso_timestamp(entry.get("next_run_at")),
        definition=JobDefinition(
            "\n".join(iterate_json_strings(payload_values)),
            serialize_non_metadata_job_fields(entry),
            entry,
        ),
    )


def _parse_hermes_schedule(raw_schedule: dict[str, Any]) -> Schedule:
    kind = raw_schedule.get("kind")
    if kind == "interval":
        return Hermes().build_interval_schedule(
            (parse_finite_number(raw_schedule.get("minutes")) or 0) * MINUTE
        )
    if kind == "cron":
        return Hermes().parse_cron_schedule(parse_text(raw_schedule.get("expr")))
    if kind == "once":
        return OneShotSchedule(parse_iso_timestamp(raw_schedule.get("run_at")))
    return InvalidSchedule("its schedule is not an object with a known `kind`")


def _read_finished_executions(builder: MeshBuilder, path: Path) -> list[RunRecord]:
    """Return the finished executions. Open and malformed rows are counted in `builder`."""
    sql = f"SELECT rowid AS number, {_EXECUTION_COLUMNS}, * FROM executions ORDER BY rowid"
    rows = sqlite.run_queries(path, rows=sql).get("rows")
    if rows is None:
        raise sqlite.build_unknown_schema_error(
            path, f"Hermes's table executions with {_EXECUTION_COLUMNS}"
        )
    records = []
    malformed_row_ids = []
    for row in rows:
        row_job_id = parse_text(row["job_id"])
        started_at = parse_iso_datetime(row["started_at"])
        finished_at = parse_iso_datetime(row["finished_at"])
        start = started_at if row["started_at"] else parse_iso_datetime(row["claimed_at"])
        seconds = (finished_at - started_at).total_seconds() if started_at and finished_at else None
        if not start or not row_job_id or (seconds or 0) < 0:
            malformed_row_ids.append(row["number"])
        elif row["status"] in ("claimed", "running"):
            builder.add_open_runs(row_job_id, [start.timestamp()])
            if job := builder.jobs.get(row_job_id):
                builder.jobs[row_job_id] = replace(
                    job, open_run_starts=(*job.open_run_starts, start.timestamp())
                )
        else:
            error = parse_text(row["error"])
            outcome = _classify_hermes_outcome(row["status"], error, has_started=bool(started_at))
            is_undelivered_run = outcome == Outcome.OK and row.get("delivery_outcome") == "failed"
            reason = classify_failure(error) if error and outcome != Outcome.CANCELLED else None
            due_at = parse_iso_datetime(row.get("scheduled_instant") or row["claimed_at"])
            records.append(
                RunRecord(
                    job=row_job_id,
                    start=start.timestamp(),
                    seconds=seconds,
                    outcome=outcome,
                    reason="delivery" if is_undelivered_run else reason,
                    message=error,
                    late=max((start - due_at).total_seconds(), 0) if due_at else None,
                )
            )
            builder.timezone = start.tzinfo
    builder.stats.read_count += len(rows)
    builder.stats.record_skipped_lines(
        SkipReason.UNREADABLE, "executions", malformed_row_ids, "row"
    )
    return records


def _classify_hermes_outcome(status: str, error: str, has_started: bool) -> Outcome:
    if status == "failed":  # without a start if the dispatch failed
        return Outcome.TIMEOUT if is_timeout_message(error) else Outcome.ERROR
    if status == "cancelled":
        return Outcome.CANCELLED
    if status == "missed" or not has_started:
        return Outcome.SKIPPED
    if status == "completed":
        return Outcome.OK
    # The remaining status is `unknown`, whose `finished_at` is the time of recovery.
    return Outcome.INTERRUPTED

"""Jobs and their run records, from crontab entries and from commands that only the logs have."""

import math
import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import mode

import numpy as np

from cronloop.loaders.builder import RunRecord
from cronloop.loaders.cron.daemon import CronDaemon, find_entry_rejection
from cronloop.loaders.cron.entries import (
    CRONTAB_DIALECT,
    REBOOT_MACRO,
    CrontabEntry,
    normalize_command_whitespace,
    strip_shell_comment,
)
from cronloop.loaders.cron.names import SCRIPT_SUFFIXES, derive_job_name
from cronloop.loaders.cron.scheduler import CronMeshBuilder, compute_command_digest
from cronloop.loaders.cron.shell import find_guard_operators
from cronloop.loaders.cron.syslog import StructuredArray
from cronloop.loaders.paths import is_dir
from cronloop.model import (
    FAILURE_REASONS,
    HOUR,
    MINUTE,
    MISSING_CODE,
    BoolArray,
    CronSchedule,
    FloatArray,
    IntArray,
    InvalidSchedule,
    Job,
    JobDefinition,
    ObservedSchedule,
    OneShotSchedule,
    Outcome,
    Schedule,
    parse_cron,
)

type RunsByCommand = dict[tuple[str, str], StructuredArray]  # keyed by (user, command)
type JobIdsByCommand = dict[tuple[str | None, str], list[str]]  # keyed by (user, command)
# Matches commands from system crontabs.
_SYSTEM_COMMAND_PATTERN = re.compile(r"/etc/cron\.|/run/systemd/")
_MAX_GUARD_SECONDS = 1  # time within which a false guard exits


def add_cron_jobs(
    builder: CronMeshBuilder,
    entries: list[CrontabEntry],
    runs_by_command: RunsByCommand,
    daemon: CronDaemon,
    root: Path,
    all_crontabs_read: bool,
) -> None:
    """Add the jobs, their runs, and each digest under which a history may store them."""
    export_owner = _infer_export_owner(entries, runs_by_command)
    job_ids_by_command = _add_and_index_crontab_jobs(
        builder, entries, runs_by_command, daemon, root, export_owner
    )

    users_with_crontab = {export_owner} | {entry.crontab.owner for entry in entries}
    # In a spool directory, a user without a file has no entries.
    has_spool = is_dir(root / "var/spool/cron")
    for (user, command), runs in runs_by_command.items():
        bare_command = strip_shell_comment(command)
        job_ids = job_ids_by_command.get((user, command)) or job_ids_by_command.get(
            (user, bare_command)
        )
        if not job_ids:
            # No entry has the command. The job is deleted if its crontab was read.
            is_crontab_read = all_crontabs_read and (has_spool or user in users_with_crontab)
            is_crontab_read &= is_dir(root / "etc") or not _SYSTEM_COMMAND_PATTERN.search(command)
            is_deleted = is_crontab_read or _has_command_stopped_or_changed_args(
                user, command, runs_by_command, daemon
            )
            job_ids = job_ids_by_command[user, bare_command] = _add_job_for_log_only_command(
                builder, user, command, is_deleted
            )
        _add_cron_runs(builder, job_ids, command, runs, daemon.first_end_time)


def _infer_export_owner(entries: list[CrontabEntry], runs_by_command: RunsByCommand) -> str | None:
    """Return the user who ran the most exported commands. `crontab -l` does not name the owner."""
    exported_commands = {
        strip_shell_comment(entry.normalized_command) for entry in entries if not entry.user
    }
    attributed_commands = {(entry.user, entry.normalized_command) for entry in entries}
    unattributed_commands = sorted(runs_by_command.keys() - attributed_commands)
    users = [
        user
        for user, command in unattributed_commands
        if strip_shell_comment(command) in exported_commands
    ]
    return mode(users) if users else None


def _add_and_index_crontab_jobs(
    builder: CronMeshBuilder,
    entries: list[CrontabEntry],
    runs_by_command: RunsByCommand,
    daemon: CronDaemon,
    root: Path,
    export_owner: str | None,
) -> JobIdsByCommand:
    """Add a job and its digests for each entry. Return the job ids by user and command."""
    last_run_times = {
        (user, strip_shell_comment(command)): _get_known_start_times(runs).max(initial=0)
        for (user, command), runs in runs_by_command.items()
    }
    job_ids_by_command: JobIdsByCommand = defaultdict(list)
    jobs = {}
    for index, entry in sorted(enumerate(entries), key=lambda pair: _get_entry_sort_key(pair[1])):
        user = entry.user or export_owner
        command = entry.normalized_command
        bare_command = strip_shell_comment(command)

        # Of entries with the same command, the first gets the base id and the next adds -2.
        command_digest = compute_command_digest(entry.user, bare_command)
        sibling_ids = builder.sibling_ids_by_digest.setdefault(command_digest, [])
        job_id = (
            f"{sibling_ids[0]}-{len(sibling_ids) + 1}"
            if sibling_ids
            else f"{entry.name}-{command_digest}"
        )
        sibling_ids.append(job_id)

        last_run_time = last_run_times.get((user or "", bare_command), 0)
        jobs[index] = _build_crontab_job(entry, job_id, last_run_time, daemon, root)
        for variant in {command, bare_command}:
            job_ids_by_command[user, variant].append(job_id)
        for variant in (
            bare_command,
            command,
            strip_shell_comment(normalize_command_whitespace(entry.command)),
            f"-n {bare_command}",
        ):
            for owner in (entry.user, user):
                builder.job_id_by_digest.setdefault(
                    compute_command_digest(owner, variant), sibling_ids[0]
                )

    name_counts = Counter(job.name for job in jobs.values())
    for _, job in sorted(jobs.items()):
        has_unique_name = job.name.endswith(SCRIPT_SUFFIXES) and name_counts[job.name] == 1
        builder.add_job(replace(job, has_distinct_name=has_unique_name))
    return job_ids_by_command


def _add_job_for_log_only_command(
    builder: CronMeshBuilder, user: str, command: str, is_deleted: bool
) -> list[str]:
    """Add a job and its digests for a command found only in the logs. Return its id in a list."""
    bare_command = strip_shell_comment(command)
    command_digest = compute_command_digest(user, bare_command)
    if command_digest in builder.sibling_ids_by_digest:
        command_digest = compute_command_digest(user, f"{bare_command} elsewhere")
    name = derive_job_name(command)
    job = Job(
        id=f"{name}-{command_digest}",
        name=name,
        category="exec",
        state="deleted" if is_deleted else "enabled",
        is_listed=False,
        definition=JobDefinition(command),
    )
    builder.jobs[job.id] = job
    builder.sibling_ids_by_digest[command_digest] = [job.id]
    builder.job_id_by_digest[command_digest] = job.id
    # The digest that the job had as an entry of a `crontab -l` export.
    builder.job_id_by_digest.setdefault(compute_command_digest(None, bare_command), job.id)
    return builder.sibling_ids_by_digest[command_digest]


def _get_entry_sort_key(entry: CrontabEntry) -> tuple[bool, float, str, str]:
    """Return a key, independent of line position, that sorts enabled and frequent entries first."""
    schedule = parse_cron(entry.expression, CRONTAB_DIALECT)
    period = schedule.period if isinstance(schedule, CronSchedule) else math.inf
    return not entry.enabled, period, entry.expression, entry.command


def _build_crontab_job(
    entry: CrontabEntry, job_id: str, last_run_time: float, daemon: CronDaemon, root: Path
) -> Job:
    path = entry.crontab.path
    is_delayed = entry.variables.get("RANDOM_DELAY", "0") != "0" and not daemon.is_debian
    return Job(
        id=job_id,
        name=entry.name,
        category="exec",
        state="enabled" if entry.enabled else "disabled",
        schedule=_resolve_entry_schedule(entry, last_run_time, daemon),
        raw_schedule={
            "kind": "cron",
            "expr": entry.expression,
            "file": str(path),
            "line": entry.line_number,
        },
        location=f"{'/'.join(path.relative_to(root).parts[-2:])}:{entry.line_number}",
        timezone=None if daemon.is_debian else entry.variables.get("CRON_TZ"),
        has_fixed_times=not (is_delayed or "~" in entry.expression),
        is_timed=entry.is_logged,
        is_logged=entry.is_logged,
        # The mtime of a copy is indistinguishable from that of an edit, so no earlier scheduled run
        # counts as missed.
        edited_at=max(path.stat().st_mtime, daemon.times_known_from) if entry.enabled else None,
        definition=JobDefinition(
            payload=f"{entry.command}\n{entry.user or ''}",
            other_settings=repr([sorted(entry.variables.items()), entry.text.partition("%")[2]]),
            raw_entry={"file": str(path), "line": entry.text},
        ),
    )


def _resolve_entry_schedule(
    entry: CrontabEntry, last_run_time: float, daemon: CronDaemon
) -> Schedule:
    """Return the schedule of `entry`.

    The log overrides the parser: an entry that ran is valid, and a rejected entry is invalid.
    """
    schedule = (
        OneShotSchedule(text=REBOOT_MACRO)
        if entry.expression == REBOOT_MACRO
        else parse_cron(entry.expression, CRONTAB_DIALECT)
    )
    needs_cronie = re.search(r"(?i)~|-sun\b", entry.expression.replace("sun-sun", ""))
    if needs_cronie and daemon.is_debian and not last_run_time:
        schedule = InvalidSchedule(f"Debian's cron never runs “{entry.expression}”")
    is_valid = not isinstance(schedule, InvalidSchedule)
    rejection = find_entry_rejection(entry, is_valid, daemon)
    if rejection and entry.enabled and last_run_time < rejection.time:
        return InvalidSchedule(rejection.cause)
    return ObservedSchedule() if last_run_time and not is_valid else schedule


def _has_command_stopped_or_changed_args(
    user: str, command: str, runs_by_command: RunsByCommand, daemon: CronDaemon
) -> bool:
    """Return whether `command` missed three runs, or its program now runs with other arguments."""
    starts = _get_known_start_times(runs_by_command[user, command])
    last_start = starts.max(initial=0)
    name = derive_job_name(command)
    for (other_user, other_command), runs in runs_by_command.items():
        started_later = _get_known_start_times(runs).min(initial=np.inf) > last_start
        if started_later and other_user == user and derive_job_name(other_command) == name:
            return True
    idle_seconds = daemon.last_event_time - last_start
    return bool(len(starts) > 2 and idle_seconds > max(HOUR, 3 * np.diff(starts).max()))


def _get_known_start_times(runs: StructuredArray) -> FloatArray:
    return runs["start"].compress(np.isfinite(runs["start"]))


def _add_cron_runs(
    builder: CronMeshBuilder,
    job_ids: list[str],
    command: str,
    runs: StructuredArray,
    first_end_time: float,
) -> None:
    """Distribute one command's `runs` among `job_ids`. Ends are logged from `first_end_time` on."""
    has_start = np.isfinite(runs["start"])
    unmatched_end_records = builder.encode_records(
        RunRecord(
            job_ids[0], np.nan, None, Outcome.ERROR, "tool", message=_format_exit_message(status)
        )
        if status
        else RunRecord(job_ids[0], np.nan, None, Outcome.OK)
        for status in runs["status"][~has_start]
    )
    builder.add_unmatched_ends(runs["end"][~has_start], unmatched_end_records)

    runs = runs[has_start]
    start_times = runs["start"]
    exit_status = runs["status"]
    durations = (runs["end"] - start_times).round(3)

    # An unmatched start is open, unless ends were not yet logged or a later run has ended.
    last_completed_start = start_times[np.isfinite(durations)].max(initial=first_end_time - MINUTE)
    is_open = np.isnan(durations) & (start_times >= last_completed_start) & (exit_status == 0)
    is_open &= builder.scheduler.logs_starts

    outcomes = _classify_cron_outcomes(command, runs)
    is_failed = outcomes == Outcome.ERROR
    # Cron logs only the exit status.
    reason_codes = np.where(is_failed, FAILURE_REASONS.index("tool"), MISSING_CODE)
    message_codes = np.full(len(runs), MISSING_CODE)
    for failure_status in np.unique(exit_status[is_failed]):
        message_codes[is_failed & (exit_status == failure_status)] = builder.encode_message(
            _format_exit_message(failure_status)
        )

    for job_id, is_job_run in builder.assign_runs_to_jobs(job_ids, start_times, durations):
        is_completed = is_job_run & ~is_open
        builder.add_columns(
            job_id,
            start_times[is_completed],
            durations[is_completed],
            outcomes[is_completed],
            reason=reason_codes[is_completed],
            message=message_codes[is_completed],
        )
        open_start_times = start_times[is_job_run & is_open].tolist()
        builder.add_open_runs(job_id, open_start_times)
        job = builder.jobs[job_id]
        builder.jobs[job_id] = replace(
            job, open_run_starts=(*job.open_run_starts, *open_start_times)
        )


def _classify_cron_outcomes(command: str, runs: StructuredArray) -> IntArray:
    """Return the outcomes. Exit status 1 from a false guard or a held lock is not a failure."""
    has_exit_status_1: BoolArray = runs["status"] == 1
    # Also True if the run has no end.
    is_immediate: BoolArray = ~(runs["end"] - runs["start"] > _MAX_GUARD_SECONDS)
    outcomes: IntArray = np.where(runs["status"] != 0, Outcome.ERROR, Outcome.OK)

    operators = find_guard_operators(command)
    if "" in operators:
        outcomes[has_exit_status_1] = Outcome.OK
    elif "&&" in operators:
        outcomes[has_exit_status_1 & is_immediate] = Outcome.OK
    if re.search(r"\b(flock|run-one)\b", command):
        end_times: FloatArray = np.append(0, runs["end"])  # slow in mypy if nested in the next call
        busy_until: FloatArray = np.fmax.accumulate(end_times)[:-1]
        outcomes[has_exit_status_1 & is_immediate & (runs["start"] < busy_until)] = Outcome.IDLE
    return outcomes


def _format_exit_message(exit_status: float) -> str:
    cause = f"exit status {exit_status:g}" if exit_status > 0 else f"signal {-exit_status:g}"
    return f"Command failed with {cause}"

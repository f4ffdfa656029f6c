"""Loader for Debian's cron and cronie: joins crontabs and logs into a `MeshBuilder`."""

import os
from dataclasses import replace
from datetime import UTC, tzinfo
from pathlib import Path

import numpy as np

from cronloop.loaders.builder import MeshBuilder, SourceLocation
from cronloop.loaders.cron.coverage import build_cron_scheduler
from cronloop.loaders.cron.daemon import CronDaemon, find_active_rejections
from cronloop.loaders.cron.entries import (
    normalize_command_whitespace,
    read_crontabs,
    strip_shell_comment,
)
from cronloop.loaders.cron.hosts import select_machine_events
from cronloop.loaders.cron.jobs import add_cron_jobs
from cronloop.loaders.cron.pairing import group_runs_by_command
from cronloop.loaders.cron.scheduler import CronMeshBuilder, compute_command_digest
from cronloop.loaders.cron.search_paths import CRONTAB_MARKER_PATHS, CronFileTree
from cronloop.loaders.cron.syslog import END_EVENT, CronLog, is_cron_log
from cronloop.loaders.files import CORRUPT_FILE_ERRORS
from cronloop.loaders.parse_stats import ParseStats, SkipReason
from cronloop.loaders.paths import is_dir, is_file
from cronloop.model import DAY, Policy, get_timezone


def find_cron_source(path: Path) -> SourceLocation | None:
    """Return the source location for a crontab, a cron log, or a directory with either."""
    tree = CronFileTree(path)
    if is_file(path) and (path.name in CRONTAB_MARKER_PATHS or is_cron_log(path)):
        root = path.parents[2] if path.parent.match("var/log") else path.parent
    elif tree.has_crontabs() or any(map(is_cron_log, tree.list_log_paths())):
        root = path
    else:
        return None
    if root.name == "etc":
        root = root.parent

    machine = CronFileTree(root)
    has_cron_installation = machine.has_crontabs() or machine.is_live
    is_found_from_root = (
        is_dir(path)
        or path.name in CRONTAB_MARKER_PATHS
        or (has_cron_installation and path in machine.list_log_paths())
    )
    source = root if is_found_from_root else path
    state_home = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    state_directory = state_home / "cronloop" if machine.is_live else None
    return SourceLocation(read_cron, root, source, source, state_directory)


def read_cron(location: SourceLocation, policy: Policy) -> MeshBuilder:
    """Read the jobs from the crontabs and their runs from the logs."""
    machine = CronFileTree(location.root)
    explicit_timezone = get_timezone(policy.timezone) or machine.read_timezone()
    log_paths = [location.entry_path] if is_file(location.entry_path) else machine.list_log_paths()
    cron_log, stats = _read_cron_logs(machine, log_paths, explicit_timezone)

    notes: list[str] = []
    entries, all_crontabs_read = read_crontabs(
        machine, cron_log.command_codes, cron_log.is_cronie, notes
    )
    host_codes, events = select_machine_events(machine.root, cron_log, entries, stats)
    scheduler = build_cron_scheduler(machine, cron_log, events, entries)
    if cron_log.has_local_times and not explicit_timezone:
        notes.append(
            f"The logs name no time zone, so {cron_log.timezone} is taken. "
            "The config key timezone sets it."
        )
    notes += filter(
        None, [*scheduler.read_errors, scheduler.missing_data_hint, scheduler.unobserved_work_note]
    )

    # Most recently used last.
    utc_offsets = sorted(cron_log.offset_last_seen, key=cron_log.offset_last_seen.__getitem__)
    builder = CronMeshBuilder(scheduler, machine.build_search_paths(), notes=notes, stats=stats)
    builder.timezone = explicit_timezone or (utc_offsets[-1] if utc_offsets else cron_log.timezone)
    builder.has_local_times = cron_log.has_local_times

    # Without a named time zone, scheduled times can be computed only since the last change of UTC
    # offset.
    has_offset_changed = len(utc_offsets) > 1 and not explicit_timezone
    daemon = CronDaemon(
        is_cronie=cron_log.is_cronie,
        is_debian=len(events) > 0 and not cron_log.is_cronie,
        rejections=find_active_rejections(
            cron_log.daemon_messages, host_codes or list(cron_log.host_codes.values())
        ),
        last_event_time=float(events["time"].max(initial=0)),
        first_end_time=float(events["time"][events["kind"] == END_EVENT].min(initial=np.inf)),
        times_known_from=cron_log.offset_last_seen[utc_offsets[-2]] + DAY
        if has_offset_changed
        else 0,
    )
    commands = list(cron_log.command_codes)
    runs_by_command = {
        commands[command_code]: runs
        for command_code, runs in group_runs_by_command(events, stats).items()
    }
    add_cron_jobs(builder, entries, runs_by_command, daemon, machine.root, all_crontabs_read)
    _add_legacy_digests(builder.job_id_by_digest, cron_log)
    builder.scheduler = replace(scheduler, job_id_by_digest=builder.job_id_by_digest)
    return builder


def _read_cron_logs(
    machine: CronFileTree, log_paths: list[Path], timezone: tzinfo | None
) -> tuple[CronLog, ParseStats]:
    """Parse the cron events in `log_paths`, and return them with their parse statistics."""
    cron_log = CronLog(timezone or CronFileTree(Path("/")).read_timezone() or UTC)
    for path in log_paths:
        try:
            cron_log.read_log(path)
        except PermissionError:
            machine.unreadable_paths.append(path)
        except CORRUPT_FILE_ERRORS:
            cron_log.corrupt_paths.append(path)

    stats = ParseStats(read_count=len(cron_log.get_event_array()))
    for path, line_numbers in cron_log.malformed_lines.items():
        stats.read_count += len(line_numbers)
        stats.record_skipped_lines(SkipReason.UNREADABLE, path.name, line_numbers)
    return cron_log, stats


def _add_legacy_digests(job_id_by_digest: dict[str, str], cron_log: CronLog) -> None:
    """Add the digests that history format 2 stored, which hash commands with their log escapes."""
    commands = list(cron_log.command_codes)
    for (_, raw_command), command_code in cron_log.raw_command_codes.items():
        user, command = commands[command_code]
        if job_id := job_id_by_digest.get(
            compute_command_digest(user, strip_shell_comment(command))
        ):
            stored_command = strip_shell_comment(
                normalize_command_whitespace(raw_command.decode(errors="replace"))
            )
            job_id_by_digest.setdefault(compute_command_digest(user, stored_command), job_id)

"""Gaps in the cron data that a machine's files provide, and how the user can fix them."""

from cronloop.loaders.cron.entries import CrontabEntry
from cronloop.loaders.cron.scheduler import CronScheduler
from cronloop.loaders.cron.search_paths import CronFileTree
from cronloop.loaders.cron.syslog import (
    END_EVENT,
    FAILURE_EVENT,
    START_EVENT,
    CronLog,
    StructuredArray,
)
from cronloop.loaders.paths import exists
from cronloop.model import format_list

_LOG_EXPORT_HINT = (
    "Cron's log takes root to read, or the group adm or systemd-journal. "
    'To export it, make a directory with "crontab -l > crontab" and '
    '"sudo journalctl -t CRON -t CROND -t cron -t crond -o short-iso-precise > cron.log".'
)
_LOG_LEVEL_HINT = (
    "Set EXTRA_OPTS='-L 15' in /etc/default/cron and restart cron, "
    "and it will log starts, ends and failures."
)
_ANACRON_NOTE = (
    "anacron runs jobs here, usually cron.daily, cron.weekly and cron.monthly. "
    "Their load and failures are not seen."
)


def build_cron_scheduler(
    machine: CronFileTree, cron_log: CronLog, events: StructuredArray, entries: list[CrontabEntry]
) -> CronScheduler:
    """Build the scheduler, with notes on the data that the crontabs and logs do not provide."""
    has_starts = START_EVENT in events["kind"]
    has_ends = END_EVENT in events["kind"]
    has_failures = FAILURE_EVENT in events["kind"]

    read_errors = _describe_unread_files(machine, cron_log)
    missing_data_note = ""
    if not (has_starts or has_ends):
        missing_data_note = "No run of cron was read, so run times are unknown."
        if not machine.unreadable_paths:
            missing_data_note += f" {_LOG_EXPORT_HINT}"
        read_errors = read_errors or [missing_data_note]
    elif not (has_starts and has_ends):
        missing_event_kind = "ends" if has_starts else "starts"
        remedy = (
            "cronie logs them from release 1.5.6 on." if cron_log.is_cronie else _LOG_LEVEL_HINT
        )
        missing_data_note = (
            f"The log has no {missing_event_kind} of runs, so run times are unknown. {remedy}"
        )

    unobserved_notes = []
    if cron_log.has_anacron or exists(machine.root / "etc/anacrontab"):
        unobserved_notes.append(_ANACRON_NOTE)
    if has_starts:
        crontab_paths = {entry.crontab.path for entry in entries if entry.enabled}
        last_event_time = events["time"].max(initial=0)
        newer_crontab_names = sorted(
            path.name for path in crontab_paths if path.stat().st_mtime > last_event_time
        )
        if newer_crontab_names:
            unobserved_notes.append(
                f"Missed runs are not checked for {format_list(newer_crontab_names)}: "
                f"edited or copied after the logs end."
            )

    return CronScheduler(
        logs_failures=has_starts and (has_failures or (has_ends and not cron_log.is_cronie)),
        logs_starts=has_starts,
        missing_data_hint=missing_data_note,
        read_errors=tuple(read_errors),
        unobserved_work_note=" ".join(unobserved_notes),
    )


def _describe_unread_files(machine: CronFileTree, cron_log: CronLog) -> list[str]:
    """Return one message for each reason that files were not read completely."""
    messages = []
    if machine.unreadable_paths:
        file_list = format_list([str(path) for path in dict.fromkeys(machine.unreadable_paths)], 10)
        messages.append(f"Could not read {file_list}. {_LOG_EXPORT_HINT}")
    if cron_log.corrupt_paths:
        file_list = format_list([str(path) for path in cron_log.corrupt_paths])
        messages.append(
            f"Could not read all of {file_list}: truncated, or in an unsupported "
            f"compression format. Copy it again, or decompress it."
        )
    if cron_log.unsupported_paths:
        file_list = format_list(sorted(map(str, cron_log.unsupported_paths)))
        messages.append(f"The runs in {file_list} are not read: their format is not supported.")
    return messages

"""Cron daemon state inferred from the logs, and the crontab files and lines it rejected."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from cronloop.loaders.cron.entries import CrontabEntry
from cronloop.loaders.cron.syslog import DaemonMessage

_STARTUP_PATTERN = re.compile(r"\(CRON\) (STARTUP|INFO \(pidfile)")
_CRONTAB_PATH_PATTERN = re.compile(
    r"(?:\(|while reading )(?:crontab for user )?"
    r"((?:/|crontabs/|tabs/)[^()]+|(?<=user )\S+)\)?$"
)
_CAUSE_BY_PATTERN = {
    "INSECURE MODE|BAD FILE MODE": "others may write to it, or its mode is wrong",
    "WRONG (FILE|SYMLINK) OWNER": "it has the wrong owner",
    "(?i)missing newline": "it has no newline at its end",
    "bad username|ORPHAN|getpwnam": "it names a user who does not exist",
    "bad (minute|hour|day-of-month|month|day-of-week|command|time specifier|option)": "it has a {}",
}


class CrontabRejection(NamedTuple):
    """A log message in which the daemon rejects a crontab file or line."""

    time: float
    subject: str  # a crontab file name or a user name
    cause: str


@dataclass(frozen=True)
class CronDaemon:
    """The state, inferred from the logs, of the daemon that read the crontabs."""

    is_cronie: bool
    is_debian: bool  # both flags are False if there is no log
    rejections: list[CrontabRejection]
    last_event_time: float
    first_end_time: float
    times_known_from: float  # missed runs cannot be detected before this time


def find_active_rejections(
    daemon_messages: list[DaemonMessage], host_codes: list[int]
) -> list[CrontabRejection]:
    """Return the rejections logged since the last daemon start and the last reload of each file."""
    rejections: list[CrontabRejection] = []
    for time, host, text in sorted(daemon_messages, key=lambda message: message[0]):
        if host not in host_codes:
            continue
        subject = _parse_file_or_user_name(text)
        is_startup = _STARTUP_PATTERN.match(text)
        if is_startup or ") RELOAD (" in text:
            rejections = [
                rejection
                for rejection in rejections
                if rejection.time >= time or not (is_startup or rejection.subject == subject)
            ]
        for pattern, cause in _CAUSE_BY_PATTERN.items():
            if match := re.search(pattern, text):
                rejections.append(CrontabRejection(time, subject, cause.format(match[0])))
    return rejections


def _parse_file_or_user_name(message: str) -> str:
    """Return the file name at the end of `message`, or else the name in its first parentheses."""
    if path_match := _CRONTAB_PATH_PATTERN.search(message):
        return PurePosixPath(path_match[1]).name
    return message[1:].partition(")")[0].removeprefix("*system*") or "crontab"


def find_entry_rejection(
    entry: CrontabEntry, is_valid: bool, daemon: CronDaemon
) -> CrontabRejection | None:
    """Return the latest rejection that prevents `entry` from running, if any.

    Debian's cron ignores the whole file on any error. cronie does so only for a wrong file mode or
    owner.
    """
    for time, subject, cause in reversed(daemon.rejections):
        is_entry_file = subject == (entry.crontab.owner or entry.crontab.path.name)
        if is_entry_file and (not daemon.is_cronie or re.search("mode|owner", cause)):
            return CrontabRejection(time, subject, f"cron ignores its whole file, because {cause}")
        if "user" in cause:
            is_entry_rejected = subject == entry.user
        elif "newline" in cause:
            is_entry_rejected = is_entry_file and not entry.has_newline
        else:
            is_entry_rejected = is_entry_file and not is_valid
        if is_entry_rejected:
            return CrontabRejection(time, subject, f"cron ignores the line, because {cause}")
    return None

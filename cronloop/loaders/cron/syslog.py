"""Streaming parser for cron's start, end and failure events in system logs."""

import re
from array import array
from collections.abc import Iterator
from datetime import date, datetime, tzinfo
from datetime import time as time_of_day
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cronloop.loaders import files
from cronloop.loaders.cron.entries import normalize_command
from cronloop.loaders.cron.search_paths import LOG_NAME_PATTERN
from cronloop.model import DAY, MIN_TIMESTAMP, InputError

START_EVENT, END_EVENT, FAILURE_EVENT = range(3)
# `pid` is the process that ran the command if the line names it, or else the logging process.
# For a failure event, `command` holds the exit status or the negated signal number.
EVENT_DTYPE = np.dtype([(name, "f8") for name in ("time", "kind", "pid", "command", "host")])
_MONTH_ABBREVIATIONS = b"Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()
_PREFILTER_PATTERN = re.compile(rb": (?:\(|Job `|Error: bad|USER \S+ pid)")  # a fast prefilter
_SYSLOG_LINE_PATTERN = re.compile(
    rb"(?:\xef\xbb\xbf|\0*)"  # a byte order mark, or NUL bytes left by a crash
    rb"(?:(?P<iso>\d{4}-\d\d-\d\dT\S+)"
    rb"|(?P<month>%b) +(?P<day>\d\d?) (?P<clock>\d\d:\d\d:[\d.]+))"
    rb" (?:(?P<host>\S+) )?"
    rb"(?:/\S*/)?(?P<tag>CROND?|crond?|anacron)\[(?P<pid>\d+)\]: "
    rb"(?P<message>.*?)\r?" % b"|".join(_MONTH_ABBREVIATIONS)
)
_RUN_EVENT_PATTERN = re.compile(
    rb"\((?P<user>[^)\s]+)\) (?P<kind>CMD|END|CMDEND) "
    rb"\((?:\[(?P<child>\d+)\] )?(?P<command>.*)\)"
)
_FAILURE_EVENT_PATTERN = re.compile(
    rb"\(CRON\) error \(grandchild #(?P<child>\d+) "
    rb"(?P<termination>failed|terminated)\D+(?P<number>\d+)"
)
_PARTIAL_EVENT_PATTERN = re.compile(rb"\) (CMD|END|CMDEND) \(|error \(grandchild")
_ANY_START_EVENT_PATTERN = re.compile(rb"\) CMD \(|cron.*: USER \S+ pid")
type StructuredArray = NDArray[np.void]
# The time, host code and text of a message about the daemon or a crontab.
type DaemonMessage = tuple[float, int, str]


class CronLog:
    """The cron events of a set of logs. Each is stored as five numbers, and logs are streamed."""

    def __init__(self, timezone: tzinfo) -> None:
        self.timezone = timezone  # for timestamps without a UTC offset
        self.command_codes: dict[tuple[str, str], int] = {}  # keyed by (user, command)
        # The same codes, keyed by the raw bytes before `normalize_command`.
        self.raw_command_codes: dict[tuple[bytes, bytes], int] = {}
        self.host_codes: dict[str, int] = {}  # keyed by hostname
        self.daemon_messages: list[DaemonMessage] = []
        self.offset_last_seen: dict[tzinfo, float] = {}  # when each UTC offset was last used
        self.unsupported_paths: set[Path] = set()  # logs with runs in an unsupported format
        self.corrupt_paths: list[Path] = []
        self.malformed_lines: dict[Path, list[int]] = {}  # line numbers of malformed run events
        self.is_cronie = False
        self.has_anacron = False
        self.has_local_times = False
        self._event_buffer = array("d")

    def get_event_array(self) -> StructuredArray:
        return np.frombuffer(self._event_buffer, EVENT_DTYPE)

    def read_log(self, path: Path) -> None:
        """Add the events in the log at `path`.

        If timestamps have no year, the first line gets the latest year that keeps the last line
        before the file's modification time.
        """
        modified_time = path.stat().st_mtime
        now = datetime.now().timestamp()
        # Some archives set the mtime to 1970.
        is_plausible = 10 * MIN_TIMESTAMP < modified_time < now
        max_time = (modified_time if is_plausible else now) + DAY

        initial_buffer_length = len(self._event_buffer)
        initial_message_count = len(self.daemon_messages)
        year = datetime.fromtimestamp(max_time).year
        while not self._try_read_log_from_year(path, year, max_time):
            del self._event_buffer[initial_buffer_length:]
            del self.daemon_messages[initial_message_count:]
            year -= 1

    def _try_read_log_from_year(self, path: Path, year: int, max_time: float) -> bool:
        """Parse the log starting in `year`. Return False if a timestamp exceeds `max_time`."""
        previous_month = 0
        last_time = 0.0
        parsed_count = 0
        malformed_lines = self.malformed_lines[path] = []
        for line_number, text in _iter_possible_cron_lines(path):
            line_match = _SYSLOG_LINE_PATTERN.fullmatch(text)
            try:
                if line_match and line_match["iso"]:
                    timestamp = datetime.fromisoformat(line_match["iso"].decode())
                    last_time = timestamp.replace(
                        tzinfo=timestamp.tzinfo or self.timezone
                    ).timestamp()
                    if timestamp.tzinfo:
                        self.offset_last_seen[timestamp.tzinfo] = max(
                            last_time, self.offset_last_seen.get(timestamp.tzinfo, 0)
                        )
                elif line_match:
                    month = _MONTH_ABBREVIATIONS.index(line_match["month"]) + 1
                    if month < previous_month - 1:  # a year rollover, not two lines out of order
                        year += 1
                    last_time = self._parse_local_time(year, month, line_match, last_time)
                    previous_month = month
                    if last_time > max_time:
                        return False
            except ValueError:  # invalid date
                line_match = None
            if line_match and self._record_line_and_check_is_run_event(last_time, line_match):
                parsed_count += 1
            elif _ANY_START_EVENT_PATTERN.search(text) or _PARTIAL_EVENT_PATTERN.search(text):
                malformed_lines.append(line_number)
        # More than a few malformed lines.
        if len(malformed_lines) > max(parsed_count / 100, min(parsed_count, 2)):
            self.unsupported_paths.add(path)
        return True

    def _parse_local_time(
        self, year: int, month: int, line_match: re.Match[bytes], last_time: float
    ) -> float:
        """Return the Unix time of a line that has no year or UTC offset.

        An hour repeats when daylight saving time ends. Its second occurrence is used if the first
        is before `last_time`.
        """
        self.has_local_times = True
        clock_time = time_of_day.fromisoformat(line_match["clock"].decode())
        timestamp = datetime.combine(
            date(year, month, int(line_match["day"])), clock_time, self.timezone
        )
        is_ambiguous = timestamp.replace(fold=1).timestamp() > timestamp.timestamp()
        has_passed = timestamp.timestamp() < last_time - 1
        return timestamp.replace(fold=is_ambiguous and has_passed).timestamp()

    def _record_line_and_check_is_run_event(self, time: float, line_match: re.Match[bytes]) -> bool:
        """Record a line, and return whether it is the start, end or failure of a run."""
        message = line_match["message"]
        hostname = shorten_hostname((line_match["host"] or b"").decode(errors="replace"))
        host_code = self.host_codes.setdefault(hostname, len(self.host_codes))
        if run_match := _RUN_EVENT_PATTERN.fullmatch(message):
            self.is_cronie |= run_match["kind"] == b"CMDEND" or line_match["tag"] == b"CROND"
            raw_key = (run_match["user"], run_match["command"])
            if raw_key not in self.raw_command_codes:
                user = run_match["user"].decode(errors="replace")
                command = normalize_command(run_match["command"].decode(errors="replace"))
                self.raw_command_codes[raw_key] = self.command_codes.setdefault(
                    (user, command), len(self.command_codes)
                )
            kind = START_EVENT if run_match["kind"] == b"CMD" else END_EVENT
            pid = int(run_match["child"] or line_match["pid"])
            self._event_buffer.extend((time, kind, pid, self.raw_command_codes[raw_key], host_code))
        elif failure_match := _FAILURE_EVENT_PATTERN.match(message):
            status_or_signal = int(failure_match["number"])
            exit_status = (
                status_or_signal if failure_match["termination"] == b"failed" else -status_or_signal
            )
            self._event_buffer.extend(
                (time, FAILURE_EVENT, int(failure_match["child"]), exit_status, host_code)
            )
        else:
            self.has_anacron |= line_match["tag"] == b"anacron"
            if line_match["tag"] in (b"cron", b"crond"):
                self.daemon_messages.append((time, host_code, message.decode(errors="replace")))
            return False
        return True


def shorten_hostname(hostname: str) -> str:
    """Return `hostname` without its domain. An IP address is returned unchanged."""
    return hostname if hostname.replace(".", "").isdigit() else hostname.partition(".")[0]


def is_cron_log(path: Path) -> bool:
    """Return whether `path` is named like a log and has a cron start in its first megabytes."""
    if not LOG_NAME_PATTERN.fullmatch(path.name):
        return False
    try:
        return any(
            _ANY_START_EVENT_PATTERN.search(text) for _, text in _iter_possible_cron_lines(path, 64)
        )
    except (*files.CORRUPT_FILE_ERRORS, InputError):
        return False


def _iter_possible_cron_lines(
    path: Path, max_blocks: int | None = None
) -> Iterator[tuple[int, bytes]]:
    """Yield the number and text of each line that may come from cron."""
    for line_number, block in islice(files.read_line_blocks(path), max_blocks):
        start = 0
        end = -1
        while match := _PREFILTER_PATTERN.search(block, end + 1):
            previous_start = start
            start = block.rfind(b"\n", 0, match.start()) + 1
            end = block.find(b"\n", match.end())
            if end < 0:
                end = len(block)
            line_number += block.count(b"\n", previous_start, start)
            yield line_number, block[start:end]

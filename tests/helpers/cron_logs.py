"""Writers of a crontab and of the log of a cron daemon."""

import gzip
import os
from datetime import UTC, datetime

from tests.helpers.files import write_file
from tests.helpers.times import (
    DAY,
    END_TIME,
)

SYNC_COMMAND = "/usr/local/bin/sync.sh --password=SECRET"
CRONTAB_TEXT = f"""\
TOKEN=SECRET
# m h dom mon dow command
0 * * * * {SYNC_COMMAND}
#30 4 * * * /opt/old.py SECRET
"""
TIMESTAMP_FORMATTERS = {
    "rsyslog": lambda time: time.isoformat(timespec="microseconds"),
    "journal": lambda time: f"{time:%Y-%m-%dT%H:%M:%S%z}",
    "traditional": lambda time: f"{time:%b} {time.day:2} {time:%H:%M:%S}",
}


def generate_debian_events(start_times, seconds, command=SYNC_COMMAND, exit_status=0):
    """Yield (time, log line from its tag on) for runs that Debian's cron logs at `-L 15`."""
    for index, start in enumerate(start_times):
        tag, command_field = f"CRON[{1000 + 3 * index}]:", f"([{1001 + 3 * index}] {command})"
        yield start, f"{tag} (root) CMD {command_field}"
        if exit_status:
            error = f"grandchild #{1001 + 3 * index} failed with exit status {exit_status}"
            yield start + seconds, f"{tag} (CRON) error ({error})"
        yield start + seconds, f"{tag} (root) END {command_field}"


def generate_cronie_events(start_times, seconds):
    for index, start in enumerate(start_times):
        yield start, f"CROND[{1002 + 5 * index}]: (root) CMD ({SYNC_COMMAND})"
        yield start + seconds, f"CROND[{1000 + 5 * index}]: (root) CMDEND ({SYNC_COMMAND})"


def write_cron_log(path, events, timestamp_format="rsyslog", timezone=UTC):
    events = sorted(events, key=lambda event: event[0])
    format_timestamp = TIMESTAMP_FORMATTERS[timestamp_format]
    text = "".join(
        f"{format_timestamp(datetime.fromtimestamp(event_time, timezone))} host {line}\n"
        for event_time, line in events
    )
    write_file(path, "").write_bytes(
        gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode()
    )
    os.utime(path, (events[-1][0],) * 2)


def write_cron_source(root, events, crontab_text=CRONTAB_TEXT, **log_options):
    os.utime(write_file(root / "crontab", crontab_text), (END_TIME - 400 * DAY,) * 2)
    write_cron_log(root / "cron.log", events, **log_options)
    return root

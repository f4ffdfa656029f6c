"""Selection of one machine's events from logs that may contain lines from several machines."""

from pathlib import Path

import numpy as np

from cronloop.loaders.cron.entries import CrontabEntry
from cronloop.loaders.cron.syslog import FAILURE_EVENT, CronLog, StructuredArray, shorten_hostname
from cronloop.loaders.parse_stats import ParseStats, SkipReason
from cronloop.loaders.paths import is_file
from cronloop.model import format_list


def select_machine_events(
    root: Path, cron_log: CronLog, entries: list[CrontabEntry], stats: ParseStats
) -> tuple[list[int], StructuredArray]:
    """Return the codes of the audited machine's hostnames, and the events logged under them."""
    events = cron_log.get_event_array()
    host_codes = _select_same_machine_host_codes(events, _rank_hosts(root, cron_log, entries))
    if len(host_codes) == len(cron_log.host_codes):
        return host_codes, events
    machine_events = events.compress(np.isin(events["host"], host_codes))
    hostnames = format_list(
        [name for name, code in cron_log.host_codes.items() if code in host_codes]
    )
    stats.record_skipped_rows(
        SkipReason.OTHER_SOURCE,
        len(events) - len(machine_events),
        f"only the lines of {hostnames} are read",
    )
    return host_codes, machine_events


def _rank_hosts(root: Path, cron_log: CronLog, entries: list[CrontabEntry]) -> list[int]:
    """Return host codes: the host in /etc/hostname first, then by crontab commands run."""
    crontab_commands = {entry.normalized_command for entry in entries}
    command_codes = [
        code for (_, command), code in cron_log.command_codes.items() if command in crontab_commands
    ]
    events = cron_log.get_event_array()
    hostname_file = root / "etc/hostname"
    configured_code = None
    if cron_log.host_codes and is_file(hostname_file):
        hostname = shorten_hostname(hostname_file.read_text(errors="replace").strip())
        configured_code = cron_log.host_codes.get(hostname)

    def score_host(host_code: int) -> tuple[bool, int, int]:
        is_host_event = (events["host"] == host_code) & (events["kind"] != FAILURE_EVENT)
        host_commands = events["command"][is_host_event]
        matches_hostname = host_code == configured_code and len(host_commands) > 0
        return (
            matches_hostname,
            len(np.intersect1d(host_commands, command_codes)),
            len(host_commands),
        )

    return sorted(cron_log.host_codes.values(), key=score_host, reverse=True)


def _select_same_machine_host_codes(events: StructuredArray, host_codes: list[int]) -> list[int]:
    """Return the first of `host_codes`, and the codes of that machine's other hostnames.

    Another machine logs during the same period. A former hostname barely overlaps in time, even if
    the clock was wrong.
    """
    spans: dict[int, tuple[float, float]] = {}
    for host_code in host_codes:
        times = events["time"][events["host"] == host_code]
        if not len(times):
            continue
        span = (times.min(), times.max())
        if not any(_has_majority_overlap(span, other_span) for other_span in spans.values()):
            spans[host_code] = span
    return list(spans)


def _has_majority_overlap(span: tuple[float, float], other_span: tuple[float, float]) -> bool:
    """Return whether two time spans overlap by at least half of the shorter span."""
    start_times, end_times = zip(span, other_span, strict=True)
    overlap_seconds = min(end_times) - max(start_times)
    shorter_seconds = min(np.subtract(end_times, start_times))
    return bool(overlap_seconds >= shorter_seconds / 2)

"""A fixed clock for generated runs, and its conversions."""

from datetime import UTC, datetime

import numpy as np

from cronloop.model import DateFormatter

HOUR, DAY = 3600, 86_400
END_TIME = datetime(2026, 8, 2, 12, tzinfo=UTC).timestamp()
DATE_FORMATTER = DateFormatter(UTC, END_TIME)


def format_iso_time(timestamp):
    return datetime.fromtimestamp(timestamp, UTC).isoformat()


def generate_start_times(days, interval=HOUR, end=END_TIME):
    """Return start times `interval` seconds apart over `days` days, the last at `end`."""
    return end - np.arange(round(days * DAY / interval))[::-1] * float(interval)

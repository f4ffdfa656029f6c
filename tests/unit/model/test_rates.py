"""The estimated rate of a job with no schedule reflects its current rate."""

import numpy as np
import pandas as pd
import pytest

from cronloop import Audit, Mesh
from tests.helpers.times import DAY, END_TIME, HOUR, generate_start_times

QUARTER_HOUR = 900


def estimate_runs_per_hour(*segments, end=END_TIME):
    """Return the estimated rate of a job that starts at `segments`. A second job runs at `end`."""
    start_times = np.concatenate(segments)
    frame = pd.DataFrame(
        {"job": ["a"] * len(start_times) + ["b"], "start": [*start_times, end], "seconds": 100}
    )
    return Audit(Mesh.from_frame(frame)).tables.jobs.fires_per_hour["a"]


def filter_business_hours(start_times):
    return start_times[(start_times % DAY >= 9 * HOUR) & (start_times % DAY < 17 * HOUR)]


def filter_weekdays(start_times):
    return start_times[(start_times // DAY + 3) % 7 < 5]


@pytest.mark.parametrize(
    ("pause_days", "resumed_days"), [(28, 2), (28, 0.2), (28, 5), (3, 2), (2, 1.5)]
)
def test_rate_ignores_pause_when_job_resumes(pause_days, resumed_days):
    earlier_starts = generate_start_times(
        20, QUARTER_HOUR, END_TIME - (pause_days + resumed_days) * DAY
    )
    assert estimate_runs_per_hour(
        earlier_starts, generate_start_times(resumed_days, QUARTER_HOUR)
    ) == pytest.approx(4)


@pytest.mark.parametrize(("interval", "run_count"), [(DAY, 3), (7 * DAY, 3)])
def test_rate_ignores_pause_when_infrequent_job_resumes(interval, run_count):
    earlier_starts = END_TIME - interval * np.arange(40, 20, -1)
    assert estimate_runs_per_hour(
        earlier_starts, END_TIME - interval * np.arange(run_count)[::-1]
    ) == pytest.approx(HOUR / interval)


def test_rate_averages_whole_days_when_daytime_job_resumes():
    segments = [
        generate_start_times(20, QUARTER_HOUR, END_TIME - 30 * DAY),
        generate_start_times(2, QUARTER_HOUR),
    ]
    assert estimate_runs_per_hour(*map(filter_business_hours, segments)) == pytest.approx(4 / 3)


@pytest.mark.parametrize(
    ("old_interval", "new_interval"), [(HOUR, QUARTER_HOUR), (QUARTER_HOUR, HOUR)]
)
def test_rate_follows_interval_change(old_interval, new_interval):
    assert estimate_runs_per_hour(
        generate_start_times(20, old_interval, END_TIME - 2 * DAY),
        generate_start_times(2, new_interval),
    ) == pytest.approx(HOUR / new_interval, rel=0.03)


@pytest.mark.parametrize("weekday", range(7))
@pytest.mark.parametrize("days", [9, 40])
def test_rate_includes_weekends_when_job_runs_on_weekdays(days, weekday):
    end = END_TIME + weekday * DAY
    start_times = filter_weekdays(generate_start_times(days, QUARTER_HOUR, end))
    assert estimate_runs_per_hour(start_times, end=end) == pytest.approx(4 * 5 / 7, rel=0.01)


def test_rate_ignores_finished_burst():
    burst_starts = END_TIME - 2.5 * DAY + 7 + 20 * np.arange(300)
    assert estimate_runs_per_hour(generate_start_times(30), burst_starts) == pytest.approx(
        1, rel=0.03
    )


def test_rate_equals_window_average_when_starts_are_random():
    rng = np.random.default_rng(0)
    for _ in range(20):
        start_times = END_TIME - 30 * DAY * rng.random(200)
        assert estimate_runs_per_hour(start_times) == pytest.approx(
            np.sum(start_times > END_TIME - 7 * DAY) / 168
        )


@pytest.mark.parametrize("days_before", [2, 6])
def test_rate_ignores_pause_when_history_is_short(days_before):
    earlier_starts = generate_start_times(days_before, QUARTER_HOUR, END_TIME - 5 * DAY)
    assert estimate_runs_per_hour(
        earlier_starts, generate_start_times(2, QUARTER_HOUR)
    ) == pytest.approx(4)

"""Tests that the overview highlights the jobs that caused a load change."""

import numpy as np
import pytest

from cronloop import Audit, InputError
from cronloop.messages.quarter import render_quarter_summary
from cronloop.messages.terminal import render_plain_text
from cronloop.model import IntervalSchedule
from tests.helpers.audits import build_test_audit
from tests.helpers.jobs import build_hourly_job
from tests.helpers.times import DAY, END_TIME, HOUR, generate_start_times


def get_texts(artists):
    return [text.get_text() for text in artists]


def test_changed_jobs_get_first_colors_and_rows():
    load_ax, grid_ax = Audit.open("aug2").plot().axes
    changed_jobs = ["pi-card-flip-scanner", "hum-drift-watch"]
    assert get_texts(load_ax.get_legend().texts)[:2] == changed_jobs
    assert get_texts(grid_ax.texts)[:4] == [changed_jobs[0], "exec", changed_jobs[1], "exec"]


def test_half_day_bar_is_narrow_at_same_rate():
    last_bar = (
        build_test_audit((build_hourly_job(), generate_start_times(9, end=END_TIME - HOUR), 200))
        .plot()
        .marks["days"][1]
        .iloc[-1]
    )
    assert (last_bar.coverage, last_bar.y) == pytest.approx((0.5, 200))


@pytest.mark.parametrize(("interval_seconds", "unit"), [(HOUR, "hour"), (60, "minute")])
def test_short_log_uses_smaller_steps(interval_seconds, unit):
    start_times = END_TIME - interval_seconds * np.arange(20)[::-1]
    ax, bars = (
        build_test_audit((build_hourly_job(), start_times, interval_seconds / 10))
        .plot()
        .marks["days"]
    )
    assert ax.get_title("left") == f"Measured load per {unit}"
    assert list(bars.y) == pytest.approx([360] * 20, rel=1e-3)


def test_distant_ceiling_does_not_flatten_bars():
    assert (
        build_test_audit((build_hourly_job(), generate_start_times(9), 100))
        .plot()
        .axes[0]
        .get_ylim()[1]
        < 120
    )


def test_rare_jobs_share_row():
    rare_jobs = [
        (build_hourly_job(f"r{index}", state="disabled"), generate_start_times(9)[:2], 5)
        for index in range(3)
    ]
    grid_ax = (
        build_test_audit((build_hourly_job(), generate_start_times(9), 9), *rare_jobs)
        .plot()
        .axes[1]
    )
    assert get_texts(grid_ax.texts) == ["job", "most extreme of 3 others"]


@pytest.mark.parametrize("period", ["9999", "0001-01-01", "2026-07-01 to 9999-12-31"])
def test_out_of_range_period_raises_input_error(period):
    with pytest.raises(InputError, match="is not a period"):
        build_test_audit((build_hourly_job(), generate_start_times(9), 9)).plot(period=period)


def test_nightly_job_does_not_inflate_partial_day():
    nightly_job = (
        build_hourly_job("backup", schedule=IntervalSchedule(DAY)),
        generate_start_times(9, DAY, END_TIME - 9 * HOUR),
        2400,
    )
    audit = build_test_audit(
        (build_hourly_job(), generate_start_times(9, end=END_TIME - HOUR), 100), nightly_job
    )
    assert audit.plot().marks["days"][1].y.iloc[-1] == pytest.approx(200)


def test_single_day_period_uses_hourly_steps():
    figure = build_test_audit((build_hourly_job(), generate_start_times(9), 9)).plot(
        period="2026-08-01"
    )
    assert figure.axes[0].get_title("left").startswith("Measured load per hour")


def test_unlogged_measure_raises_input_error():
    with pytest.raises(InputError, match="No run has a value for tokens"):
        build_test_audit((build_hourly_job(), generate_start_times(9), 9)).plot(measure="tokens")


def test_quarter_summary_reports_too_few_days_for_short_log():
    lines = render_plain_text(
        render_quarter_summary(
            build_test_audit((build_hourly_job(), generate_start_times(1.5), 400)).agenda
        )
    )
    assert "too few days" in lines.partition("Load:")[2].splitlines()[0]


def test_job_keeps_color_across_periods():
    def get_legend_colors(period):
        legend = Audit.open("aug2").plot(period=period).axes[0].get_legend()
        face_colors = [patch.get_facecolor() for patch in legend.get_patches()]
        return dict(zip(get_texts(legend.texts), face_colors, strict=True))

    default_colors, early_colors = (
        get_legend_colors(None),
        get_legend_colors("2026-06-01 to 2026-06-20"),
    )
    assert list(default_colors) != list(early_colors)
    assert len(set(early_colors.values())) == len(early_colors)
    shared_jobs = default_colors.keys() & early_colors.keys()
    assert len(shared_jobs) > 1
    assert all(default_colors[job] == early_colors[job] for job in shared_jobs)

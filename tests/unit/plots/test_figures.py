import matplotlib as mpl
import numpy as np
import pytest

from cronloop import Audit, Policy
from cronloop.model import Outcome
from cronloop.plots.overview_data import MAX_OVERVIEW_ROWS
from tests.helpers.audits import build_test_audit
from tests.helpers.files import write_file
from tests.helpers.jobs import build_hourly_job
from tests.helpers.times import DAY, END_TIME, HOUR, format_iso_time, generate_start_times

MIDNIGHT = END_TIME - 12 * HOUR
START_TIMES = generate_start_times(20, end=MIDNIGHT - HOUR)  # 20 full days


def get_marks(figure, kind):
    return figure.marks[kind][1]


def find_line(figure, label_prefix):
    (matching_line,) = (
        line for line in figure.axes[0].lines if line.get_label().startswith(label_prefix)
    )
    return matching_line


def test_daily_bar_sums_one_budget():
    audit = build_test_audit(
        (build_hourly_job("a"), START_TIMES, 200),
        (build_hourly_job("b"), START_TIMES, 70),
        (build_hourly_job("c", "agentTurn"), START_TIMES, 9),
    )
    assert list(get_marks(audit.plot(), "days").y) == pytest.approx([270] * 20)
    assert list(get_marks(audit.plot(budget="mesh"), "days").y) == pytest.approx([279] * 20)
    assert audit.plot().axes[0].get_title("left") == "Measured load per day in exec"


def test_empty_day_has_no_cell_and_zoom_keeps_baseline():
    start_times = START_TIMES[
        (START_TIMES < MIDNIGHT - 10 * DAY) | (START_TIMES >= MIDNIGHT - 9 * DAY)
    ]
    audit = build_test_audit(
        (build_hourly_job(), start_times, np.where(start_times >= MIDNIGHT - 2 * DAY, 30, 10))
    )
    assert len(get_marks(audit.plot(), "cells")) == 19
    last_two_days = get_marks(audit.plot(period="2026-07-31 to 2026-08-01"), "cells")
    assert list(last_two_days.ratio) == pytest.approx([3, 3], rel=0.001)


@pytest.mark.parametrize("seed", range(3))
def test_shared_cells_preserve_failures_and_outliers(seed):
    rng = np.random.default_rng(seed)
    start_times = generate_start_times(600, 2 * DAY)
    series = [
        (build_hourly_job(f"job-{index}"), start_times, np.full(300, 100.0 - index), np.zeros(300))
        for index in range(50)
    ]
    series[-1][2][rng.integers(300)] *= 9
    for _, _, _, outcomes in series:
        outcomes[rng.integers(300)] = Outcome.ERROR * (rng.random() < 0.9)
    series[-1][3][:] = 0
    figure = build_test_audit(*series).plot()
    assert "most extreme of 15 others" in [text.get_text() for text in figure.axes[1].texts]
    cells = get_marks(figure, "cells")
    assert cells.row.nunique() == MAX_OVERVIEW_ROWS
    assert cells.failed.sum() == sum(outcomes.sum() for *_, outcomes in series)
    assert cells.ratio.max() == pytest.approx(9, rel=0.001)


@pytest.mark.parametrize("seed", range(3))
def test_downsampling_preserves_failures_and_outliers(seed):
    rng = np.random.default_rng(seed)
    start_times = generate_start_times(40, 60)
    seconds = rng.normal(10, 0.3, len(start_times))
    outlier_indices = rng.choice(len(start_times) // 500, 12, replace=False) * 500
    seconds[outlier_indices[:6]] = [20, 25, 30, 2, 1, 14]
    outcomes = np.zeros(len(start_times))
    outcomes[outlier_indices[6:]] = Outcome.ERROR
    drawn_runs = get_marks(
        build_test_audit((build_hourly_job(), start_times, seconds, outcomes)).plot("job"), "runs"
    )
    assert len(drawn_runs) < len(start_times) / 10
    assert set(start_times[outlier_indices]) <= {start.timestamp() for start in drawn_runs.start}


def test_timeout_line_starts_after_last_longer_run():
    seconds = np.where(START_TIMES < MIDNIGHT - 5 * DAY, 900, 100)
    figure = build_test_audit((build_hourly_job(timeout=120), START_TIMES, seconds)).plot("job")
    assert find_line(figure, "timeout, 120 s").get_xdata()[0] == pytest.approx(
        (MIDNIGHT - HOUR) / DAY - 5
    )
    segment_means = [
        line.get_ydata()[0] for line in figure.axes[0].lines if line.get_linewidth() == 1.6
    ]
    assert segment_means == [900, 100]


def test_raised_timeout_line_starts_at_last_old_timeout():
    is_timed_out = (START_TIMES < MIDNIGHT - 5 * DAY) & (np.arange(len(START_TIMES)) % 4 == 3)
    raised_timeout_job = build_hourly_job(timeout=120)
    series = (
        raised_timeout_job,
        START_TIMES,
        np.where(is_timed_out, 60, 50),
        is_timed_out * Outcome.TIMEOUT,
    )
    figure = build_test_audit(series).plot("job")
    assert find_line(figure, "timeout").get_xdata()[0] == pytest.approx(
        START_TIMES[is_timed_out][-1] / DAY, abs=1e-3
    )


def test_job_figure_extends_past_last_run():
    audit = build_test_audit(
        (build_hourly_job(), START_TIMES[:240], 10), (build_hourly_job("other"), START_TIMES, 10)
    )
    assert audit.plot("job").axes[0].get_xlim()[1] == MIDNIGHT / DAY
    (annotation,) = audit.plot("job", "2026-07-30 to 2026-07-31").axes[0].texts
    assert annotation.get_text() == "No run on these days"


def test_messages_differing_by_number_share_color(tmp_path):
    rows = [
        f"a,{format_iso_time(start)},5,error,no answer in {index} ms"
        for index, start in enumerate(START_TIMES)
    ]
    source = write_file(tmp_path / "runs.csv", "\n".join(["job,start,seconds,status,error", *rows]))
    figure = Audit.open(source).plot("a", by="message")
    assert find_line(figure, "\N{ZERO WIDTH SPACE}no answer in # ms").get_marker() == "+"


@pytest.mark.parametrize(
    ("color_by", "expected_label"),
    [("hour", "00–04 h"), ("weekday", "Mon"), ("seconds", "from 1"), ("model", "none")],
)
def test_runs_are_colored_by_any_column(color_by, expected_label):
    figure = build_test_audit(
        (build_hourly_job(), START_TIMES, 1 + np.arange(len(START_TIMES)) % 50)
    ).plot("job", by=color_by)
    assert figure.axes[0].get_legend().texts[0].get_text().endswith(expected_label)


def test_overview_marks_events_incidents_and_change_points():
    is_down = (START_TIMES > MIDNIGHT - 9 * DAY) & (START_TIMES < MIDNIGHT - 7 * DAY)
    seconds = np.where(START_TIMES >= MIDNIGHT - 5 * DAY, 30, 10)
    policy = Policy(events=[{"date": "2026-07-20", "note": "deploy"}])
    series = [
        (build_hourly_job(name), START_TIMES, seconds, is_down * Outcome.ERROR) for name in "abc"
    ]
    load_ax, grid_ax = build_test_audit(*series, policy=policy).plot().axes
    assert "deploy" in [text.get_text() for text in load_ax.texts]
    (increase_markers,) = (line for line in grid_ax.lines if line.get_marker() == "^")
    assert list(increase_markers.get_xdata()) == [MIDNIGHT / DAY - 5] * 3
    (incident,) = (line for line in grid_ax.lines if line.get_linewidth() == 4)
    assert list(incident.get_xdata()) == pytest.approx(
        START_TIMES[is_down][[0, -1]] / DAY, abs=1e-3
    )


@pytest.mark.parametrize("job", [None, "hum-drift-watch"])
def test_period_without_runs_draws_empty_axes(job):
    assert "<svg" in Audit.open().plot(job, "2020").to_svg()


# Sockets left by earlier tests can be garbage-collected during this one.
@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
def test_figure_can_be_saved_after_svg_rendering(tmp_path):
    figure = build_test_audit((build_hourly_job(), START_TIMES, 9)).plot("job")
    figure.to_svg()
    with mpl.rc_context({"figure.constrained_layout.use": False}):  # notebook tests may set it
        figure.savefig(tmp_path / "job.png")
    assert figure.get_layout_engine() is None

"""Segmentation of a job's series, and the verdict derived from the segments."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cronloop import Audit, Policy
from cronloop.drift import detect
from cronloop.model import IntervalSchedule
from cronloop.plots import detail
from tests.helpers.audits import build_test_audit
from tests.helpers.cli import run_cli
from tests.helpers.jobs import build_hourly_job
from tests.helpers.times import DAY, END_TIME, HOUR, generate_start_times

FIRST_DAY = pd.Timestamp("2026-02-01", tz="UTC")


def build_series(*segments, sigma=0.2, seed=0, runs_per_day=4):
    """Return a series with lognormal noise. Each of `segments` is (mean, day count)."""
    means = np.concatenate(
        [np.full(runs_per_day * day_count, float(mean)) for mean, day_count in segments]
    )
    times = FIRST_DAY + pd.to_timedelta((np.arange(len(means)) + 0.5) / runs_per_day, unit="D")
    return pd.Series(
        means * np.random.default_rng(seed).lognormal(-(sigma**2) / 2, sigma, len(means)), times
    )


def test_levels_table_lists_every_segment():
    levels = detect(build_series((30, 60), (90, 50), (45, 40), (20, 50))).levels
    assert list((levels.start - FIRST_DAY).dt.days) == pytest.approx([0, 60, 110, 150], abs=1)
    assert list(levels["mean"]) == pytest.approx([30, 90, 45, 20], rel=0.05)
    assert list(levels.change_pct[1:]) == pytest.approx([200, -50, -56], rel=0.08)
    assert list(levels["shape"][1:]) == ["step"] * 3


@pytest.mark.parametrize(
    ("segments", "expected_verdict", "expected_old_mean"),
    [
        ([(30, 60), (45, 90)], "more", 30),
        ([(30, 60), (45, 100)], "steady", None),
        ([(30, 90), (90, 30), (60, 30)], "more", 30),
        ([(30, 90), (90, 30), (30, 40)], "steady", None),
        ([(90, 90), (30, 30), (60, 30)], "more", 30),
        ([(90, 90), (30, 8), (90, 30)], "steady", None),
        ([(20, 60), (10, 5), (20, 90)], "steady", None),
        ([(60, 90), (120, 30), (30, 30)], "less", 60),
    ],
    ids=[
        "old step",
        "before the look-back",
        "eased",
        "over",
        "over its best",
        "a short dip",
        "a dip at the edge",
        "under its start",
    ],
)
def test_verdict_considers_only_lookback(segments, expected_verdict, expected_old_mean):
    detection = detect(build_series(*segments))
    assert (detection.verdict, detection.change_point and detection.change_point.before.mean) == (
        expected_verdict,
        expected_old_mean and pytest.approx(expected_old_mean, 0.06),
    )


def test_ramp_starting_before_lookback_is_drift():
    ramp = build_series((30, 200), sigma=0.1) * np.maximum(np.arange(800) / 160, 1)
    detection = detect(ramp)
    # The level was 30 x 108 / 40 = 81 at the look-back's start, 92 days ago, and 147 in the last
    # week.
    assert (detection.verdict, detection.change_point.shape, detection.change_pct) == (
        "more",
        "ramp",
        pytest.approx(85, abs=12),
    )


def test_single_outlier_does_not_start_segment():
    runs = build_series((30, 40), runs_per_day=1)
    runs.iloc[-1] = 900
    assert (detect(runs).verdict, len(detect(runs).levels)) == ("steady", 1)


def test_baseline_requires_five_runs():
    assert detect(build_series((10, 4), (50, 30), runs_per_day=1, sigma=0.02)).verdict == "steady"
    assert detect(build_series((10, 5), (50, 30), runs_per_day=1, sigma=0.02)).verdict == "more"


def test_drift_flag_persists_while_level_holds():
    """With one noisy run per day, a doubling stays near the threshold for weeks."""
    flapping_count = 0
    for seed in range(12):
        runs = build_series((30, 20), (60, 22), runs_per_day=1, sigma=0.55, seed=seed)
        daily_flags = "".join(
            "x" if detect(runs[:day_count]).drifting else "." for day_count in range(24, 43)
        )
        flapping_count += "." in daily_flags.strip(".")
    assert flapping_count <= 2


@settings(max_examples=30)
@given(
    st.lists(
        st.tuples(st.sampled_from([5, 20, 21, 300]), st.integers(1, 30)), min_size=1, max_size=5
    ),
    st.data(),
)
def test_segments_partition_runs(segments, data):
    runs = build_series(
        *segments,
        sigma=data.draw(st.sampled_from([0, 0.1, 1])),
        runs_per_day=data.draw(st.sampled_from([1, 3, 24])),
    )
    table = detect(runs, Policy(false_alarm_rate=0.1)).levels
    means = [
        runs[row.start - pd.Timedelta("1s") : row.end + pd.Timedelta("1s")].mean()
        for row in table.itertuples()
    ]
    assert (table.runs.sum(), list(table["mean"])) == (len(runs), pytest.approx(means))
    assert len(table) == 1 or table.runs.min() >= 3


START_TIMES = generate_start_times(60, 6 * HOUR)
DOUBLED_RUN_TIMES = np.where(START_TIMES > END_TIME - 20 * DAY, 20, 10) * np.random.default_rng(
    0
).lognormal(0, 0.2, len(START_TIMES))


def test_after_is_current_segment_mean_and_determines_added_load():
    audit = build_test_audit((build_hourly_job(), START_TIMES, DOUBLED_RUN_TIMES))
    row = audit.tables.drift.iloc[0]
    assert (
        row.after
        == pytest.approx(DOUBLED_RUN_TIMES[-80:].mean(), rel=0.01)
        == audit.tables.levels["mean"][1]
    )
    assert row.added == pytest.approx(row.after - row.before)
    assert (row.judged_from.timestamp(), row.judged_to.timestamp()) == (START_TIMES[0], END_TIME)


def test_added_tokens_come_from_segments_not_retries():
    mesh = build_test_audit((build_hourly_job(), START_TIMES, 10)).mesh
    tokens = np.where(START_TIMES > END_TIME - 20 * DAY, 3000.0, 1000.0)
    audit = Audit(mesh.with_runs(mesh.runs.assign(tokens=tokens, token_basis="whole")))
    assert audit.tables.token_drift.added.iloc[0] == pytest.approx(2000 * 24)
    assert list(audit.tables.levels.measure) == ["seconds", "tokens", "tokens"]


def test_json_includes_levels():
    rows = run_cli("drift", "--json", "--job", "hum-drift-watch").json["levels"]
    assert [round(row["mean"], 1) for row in rows] == [0.6, 22.6]


def test_plot_title_explains_cusum_result():
    def get_cusum_title(seconds):
        audit = build_test_audit((build_hourly_job(), START_TIMES, seconds))
        return detail(audit.drift[0], audit.policy).axes[1].get_title("left")

    assert get_cusum_title(DOUBLED_RUN_TIMES).startswith("The CUSUM fired")
    assert get_cusum_title(
        np.where(START_TIMES > END_TIME - 20 * DAY, 10.5, 10)
        + np.arange(len(START_TIMES)) % 3 / 100
    ).startswith("The CUSUM is high, but")


def test_outliers_do_not_turn_decrease_into_increase():
    runs = build_series((20, 30), (10, 40), runs_per_day=4, sigma=0.1)
    runs.iloc[125::12] = 200
    assert detect(runs).verdict != "more"


def test_ramp_stays_flagged_when_lookback_passes_its_onset():
    ramp = build_series((30, 150), sigma=0.1, runs_per_day=1) * np.maximum(
        1 + (np.arange(150) - 40) / 70, 1
    )
    assert {detect(ramp[:day_count]).verdict for day_count in range(125, 150)} == {"more"}


def test_segment_is_not_padded_to_three_runs():
    runs = build_series((600, 40), runs_per_day=1, sigma=0.05)
    runs.iloc[-2:] = 3000
    assert len(detect(runs).levels) == 1


def test_ramp_continuing_after_acceptance_is_drift():
    seconds = (
        20
        + np.maximum(START_TIMES - (END_TIME - 50 * DAY), 0) / DAY
        + np.arange(len(START_TIMES)) % 3
    )
    audit = build_test_audit((build_hourly_job(), START_TIMES, seconds)).with_policy(
        events=[{"date": "2026-06-25", "accept": ["job"]}]
    )
    assert audit.drift[0].verdict == "slower"


@pytest.mark.parametrize(("seconds", "expected_added_load"), [(160, 140 / 6), (40, 20 / 6)])
def test_added_is_growth_times_current_rate_after_longer_interval(seconds, expected_added_load):
    start_times = np.append(
        generate_start_times(60, end=END_TIME - 12 * DAY), generate_start_times(12, 6 * HOUR)
    )
    row = build_test_audit(
        (
            build_hourly_job(schedule=IntervalSchedule(6 * HOUR)),
            start_times,
            np.where(start_times > END_TIME - 40 * DAY, seconds, 20),
        )
    ).tables.drift.iloc[0]
    assert row.added == pytest.approx(expected_added_load)


def test_repair_is_not_outlier_day():
    start_times = generate_start_times(80)
    drift = build_test_audit(
        (
            build_hourly_job(),
            start_times,
            np.where(
                (start_times > END_TIME - 40 * DAY) & (start_times < END_TIME - 2 * DAY), 60, 20
            )
            + start_times % 7 / 9,
        )
    ).drift[0]
    assert (drift.verdict, drift.outlier_day_start) == ("steady", None)


def test_end_of_ramp_is_not_step():
    levels = Audit.open("aug2").tables.levels.query(
        "job_id == 'memory-consolidate' and measure == 'seconds'"
    )
    assert list(levels["shape"][1:]) == ["ramp"]


@pytest.mark.parametrize("frequency", ["D", "2D", "12h"])
@pytest.mark.parametrize("relative_change", [0.9, 3.6, -0.5])
def test_ramp_from_first_run_is_not_steady(frequency, relative_change):
    timestamps = pd.date_range("2026-07-03 02:00", "2026-10-01", freq=frequency)
    ramp = 1500 * (1 + np.linspace(0, relative_change, len(timestamps)))
    for seed in range(5):
        noise = np.random.default_rng(seed).lognormal(0, 0.06, len(timestamps))
        detection = detect(pd.Series(ramp * noise, timestamps))
        assert detection.change_pct == pytest.approx(100 * relative_change, rel=0.35)

import numpy as np
import pandas as pd
import pytest
import scipy.signal

from cronloop import InputError, Policy
from cronloop.drift import detect

DATES = pd.date_range("2026-05-01", periods=60, freq="D")
NOISE = np.random.default_rng(0).lognormal(0, 0.05, 60)


@pytest.mark.parametrize(
    ("new_level", "expected_verdict", "expected_change_pct"),
    [(150, "more", 50), (50, "less", -50), (100, "steady", None)],
)
def test_detect_reports_verdict_and_change_for_positive_series(
    new_level, expected_verdict, expected_change_pct
):
    detection = detect(pd.Series(NOISE * np.repeat([100, new_level], [45, 15]), DATES))
    assert (detection.verdict, detection.change_pct) == (
        expected_verdict,
        expected_change_pct and pytest.approx(expected_change_pct, abs=5),
    )


def test_detect_ignores_order_timezone_and_missing_values():
    series = pd.Series(NOISE * np.repeat([100, 150], [45, 15]), DATES)
    transformed_series = (
        pd.concat([series, pd.Series([np.nan], DATES[:1])])
        .tz_localize("UTC")
        .tz_convert("Asia/Tokyo")[::-1]
    )
    assert repr(detect(transformed_series)) == repr(detect(series))
    assert f"{detect(series).onset:%m-%d}" == "06-15"


def test_detect_reports_too_little_data_under_ten_days():
    assert [detect(pd.Series(1.0, DATES[:day_count])).verdict for day_count in (0, 9, 10)] == [
        "too-little-data"
    ] * 2 + ["steady"]


@pytest.mark.parametrize(
    "series", [pd.Series([1, 2]), pd.Series(-1, DATES), pd.Series("x", DATES), [1, 2]]
)
def test_detect_raises_input_error_for_invalid_series(series):
    with pytest.raises(InputError, match="Series"):
        detect(series)


def test_detect_distinguishes_ramps_from_steps():
    ramp, step = 1 + np.maximum(np.arange(60) - 35, 0) / 25, np.repeat([1, 1.5], [40, 20])
    for signal, expected_shape in ((ramp, "ramp"), (step, "step")):
        noise_rows = np.random.default_rng(1).lognormal(0, 0.1, (20, 60))
        assert (
            sum(
                detect(pd.Series(signal * noise, DATES)).change_point.shape == expected_shape
                for noise in noise_rows
            )
            >= 18
        )


def test_cusum_discounts_autocorrelated_days():
    ar1_series = scipy.signal.lfilter(
        [1], [1, -0.5], np.random.default_rng(0).normal(0, 0.15, (200, 60))
    )
    # If days were assumed independent, a quarter of these steady series would be flagged.
    assert (
        sum(detect(pd.Series(np.exp(log_values), DATES)).cusum for log_values in ar1_series)
        < 200 / 6
    )


def test_autocorrelated_series_is_rarely_drift_unless_doubled():
    rng, times = np.random.default_rng(0), pd.date_range("2026-05-01", periods=90 * 8, freq="3h")
    daily_log_levels = scipy.signal.lfilter(
        [1], [1, -0.85], rng.normal(0, 0.2 * np.sqrt(1 - 0.85**2), (60, 90))
    )
    job_run_times = np.exp(
        daily_log_levels.repeat(8, axis=1) + rng.normal(0, 0.2, (60, len(times)))
    )
    doubling = np.repeat([1, 2], [75 * 8, 15 * 8])
    assert (
        sum(detect(pd.Series(run_times, times)).drifting for run_times in job_run_times) <= 60 / 4
    )
    assert (
        sum(
            detect(pd.Series(run_times * doubling, times)).verdict == "more"
            for run_times in job_run_times[:20]
        )
        >= 19
    )


def test_cusum_does_not_fire_on_log_odds_alone():
    noise_rows = np.random.default_rng(0).lognormal(0, 0.5, (40, 60))
    detections = [
        detect(pd.Series(noise, DATES), Policy(false_alarm_rate=0.5)) for noise in noise_rows
    ]
    below_threshold = [
        detection
        for detection in detections
        if detection.scan
        and detection.scan.log_odds > detection.scan.needed
        and detection.scan.cusum.max() <= 4
    ]
    assert (len(below_threshold) > 5, any(detection.cusum for detection in below_threshold)) == (
        True,
        False,
    )


def test_long_low_noise_ramp_is_dated_from_its_onset():
    detection = detect(pd.Series((100 + 5 * np.maximum(np.arange(60) - 30, 0)) * NOISE**0.3, DATES))
    assert (detection.change_point.shape, detection.change_point.before.mean) == (
        "ramp",
        pytest.approx(100, abs=2),
    )
    assert abs(detection.onset.date() - DATES[30].date()).days <= 2


def test_weekly_seasonality_does_not_mask_smaller_step():
    seasonality = np.array([100, 200, 50, 140, 70, 280, 35])[DATES.day_of_week]
    detection = detect(pd.Series(seasonality * np.repeat([1, 1.3], [39, 21]) * NOISE, DATES))
    assert (detection.verdict, detection.onset and detection.onset.date()) == (
        "more",
        DATES[39].date(),
    )


def test_default_baseline_is_30_days_before_window():
    # The window is the last 7 days, at 210. The 30 days before it are 15 at 110 and 15 at 100,
    # with a mean of 105, so the change is 210 / 105 - 1 = +100%.
    # A baseline of 15 days gives 210 / 100 - 1 = +110%, and a longer one takes in days at 500.
    values = np.repeat([500, 110, 100, 210], [23, 15, 15, 7])
    detection = detect(pd.Series(values, DATES))
    assert detection.window_change_pct == pytest.approx(100)

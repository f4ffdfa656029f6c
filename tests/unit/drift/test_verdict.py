import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cronloop.drift import ranked
from cronloop.model import IntervalSchedule, Outcome
from tests.helpers.audits import build_test_audit
from tests.helpers.jobs import build_hourly_job
from tests.helpers.times import DAY, END_TIME, HOUR, format_iso_time, generate_start_times

START_TIMES = generate_start_times(60, 2 * HOUR)
DAYS_AGO = (END_TIME - START_TIMES) / DAY


def add_noise(level, seed=0, sigma=0.15):
    return level * np.random.default_rng(seed).lognormal(0, sigma, len(START_TIMES))


def detect_job_drift(seconds, *outcomes, start_times=START_TIMES):
    return build_test_audit((build_hourly_job(), start_times, seconds, *outcomes)).drift[0]


def test_small_old_step_is_detected_by_cusum_only():
    drift = detect_job_drift(add_noise(np.where(DAYS_AGO < 20, 12.5, 10)))
    assert (drift.verdict, drift.cusum, drift.moving_average, drift.change_point.shape) == (
        "slower",
        True,
        False,
        "step",
    )
    assert drift.change_point.onset == pytest.approx(END_TIME - 20 * DAY, abs=DAY)
    assert (drift.change_pct, drift.added) == pytest.approx((25, 2.5), rel=0.12)
    assert (
        drift.change_point.before_estimate.low
        < 10 * np.exp(0.15**2 / 2)
        < drift.change_point.before_estimate.high
    )


def test_change_pct_and_window_change_pct_are_separate():
    drift = detect_job_drift(np.where(DAYS_AGO < 3.5, 30.0, 10))
    assert drift.moving_average
    assert (drift.change_pct, drift.window_change_pct, drift.added) == pytest.approx((200, 100, 20))


@pytest.mark.parametrize(("sigmas", "should_fire"), [(1.9, False), (2.1, True), (3.9, True)])
def test_moving_average_band_is_two_sigmas_wide(sigmas, should_fire):
    alternating = np.where(np.arange(len(START_TIMES)) % 2, 9.0, 11)  # sigma is 1
    assert detect_job_drift(alternating + sigmas * (DAYS_AGO < 7)).moving_average is should_fire


@pytest.mark.parametrize(
    "seconds",
    [
        np.full(len(START_TIMES), 5.0),
        np.zeros(len(START_TIMES)),
        np.where(DAYS_AGO < 20, 10.8, 10),
        add_noise(np.where((START_TIMES // DAY + 3) % 7 >= 5, 4, 10)),
        add_noise(np.where((DAYS_AGO > 30) & (DAYS_AGO < 36), 30, 10)),
    ],
    ids=["constant", "instant", "under a tenth", "weekends", "an episode that passed"],
)
def test_verdict_is_steady_without_lasting_change(seconds):
    assert detect_job_drift(seconds).verdict == "steady"


def test_single_outlier_day_is_reported_but_not_drift():
    drift = detect_job_drift(add_noise(np.where((DAYS_AGO > 2) & (DAYS_AGO < 3), 200, 10)))
    assert (drift.verdict, drift.outlier_day_start) == (
        "steady",
        pytest.approx(END_TIME - 3 * DAY, abs=3 * HOUR),
    )


def test_verdict_is_too_little_data_for_three_days():
    assert detect_job_drift(10, start_times=generate_start_times(3)).verdict == "too-little-data"


def test_change_is_detected_across_gap():
    is_outside_gap = (DAYS_AGO < 12) | (DAYS_AGO > 30)
    assert detect_job_drift(
        add_noise(np.where(DAYS_AGO < 12, 20, 10))[is_outside_gap],
        start_times=START_TIMES[is_outside_gap],
    ).change_pct == pytest.approx(100, abs=8)


def test_multiple_changes_compare_first_and_current_segments():
    drift = detect_job_drift(add_noise(np.select([DAYS_AGO > 40, DAYS_AGO > 25], [30, 200], 120)))
    change_point = drift.change_point
    assert list(drift.levels["mean"]) == pytest.approx([30, 200, 120], rel=0.06)
    assert (change_point.before_estimate.mean, change_point.after_estimate.mean) == pytest.approx(
        (30, 120), rel=0.06
    )


def test_large_drop_in_run_time_is_flagged():
    drift = detect_job_drift(add_noise(np.where(DAYS_AGO < 15, 0.5, 40)))
    assert (drift.verdict, drift.has_large_drop) == ("faster", True)


@pytest.mark.parametrize(
    ("outcome", "expected_kind", "expected_verdict"),
    [(Outcome.TIMEOUT, "timing-out", "too-little-data"), (Outcome.ERROR, "failing", "steady")],
)
def test_failures_raise_failure_rate_without_run_time_drift(
    outcome, expected_kind, expected_verdict
):
    audit = build_test_audit(
        (
            build_hourly_job(),
            START_TIMES,
            np.where(DAYS_AGO < 4, 60, add_noise(10)),
            np.where(DAYS_AGO < 4, outcome, Outcome.OK),
        )
    )
    failure_rise = audit.health.failure_findings["job"].failure_rise
    assert (audit.drift[0].verdict, failure_rise.kind, failure_rise.before, failure_rise.after) == (
        expected_verdict,
        expected_kind,
        0,
        1,
    )
    assert (
        build_test_audit(
            (
                build_hourly_job(),
                START_TIMES,
                10,
                np.where((DAYS_AGO > 2) & (DAYS_AGO < 3), outcome, Outcome.OK),
            )
        ).health.failure_findings
        == {}
    )


def test_disabled_job_is_evaluated_at_its_last_run():
    disabled_job = (
        build_hourly_job("old", state="disabled"),
        START_TIMES - 200 * DAY,
        add_noise(np.where(DAYS_AGO < 10, 30, 10)),
    )
    assert [
        (drift.job.id, drift.verdict)
        for drift in build_test_audit(disabled_job, (build_hourly_job(), START_TIMES, 1)).drift
    ] == [
        ("job", "steady"),
        ("old", "slower"),
    ]


def test_accepted_change_resets_baseline_and_later_change_is_detected():
    overrides = {"events": [{"date": format_iso_time(END_TIME - 30 * DAY)[:10], "accept": ["job"]}]}
    one_step_audit, two_step_audit = (
        build_test_audit(
            (
                build_hourly_job(),
                START_TIMES,
                add_noise(np.select([DAYS_AGO > 30, DAYS_AGO > 9], [10, 20], current_level)),
            )
        )
        for current_level in (20, 40)
    )
    assert (
        one_step_audit.drift[0].verdict,
        one_step_audit.with_policy(**overrides).drift[0].verdict,
    ) == (
        "slower",
        "steady",
    )
    assert two_step_audit.with_policy(**overrides).drift[0].change_pct == pytest.approx(100, abs=10)


def test_simultaneous_changes_share_cause_and_rank_by_change_or_cost():
    steps = {"a": (1, 9), "b": (10, 30), "c": (100, 150)}
    drifts = build_test_audit(
        *(
            (build_hourly_job(name), START_TIMES, np.where(DAYS_AGO < 15, new_seconds, old_seconds))
            for name, (old_seconds, new_seconds) in steps.items()
        )
    ).drift
    assert all(drift.causes[0].kind == "together" for drift in drifts)
    assert [
        "".join(drift.job.id for drift in ranked(drifts, sort_key))
        for sort_key in ("change", "cost")
    ] == [
        "abc",
        "cba",
    ]


def test_forecasts_require_ramp():
    ramping_job = build_hourly_job(schedule=IntervalSchedule(2 * HOUR), timeout=700)
    audit = build_test_audit(
        (ramping_job, START_TIMES, add_noise(np.maximum(400 - 10 * DAYS_AGO, 100), sigma=0.05))
    )
    # Growing 10 s per day from 400 s: 510 s is 255 s/hr, 600 s is 300 s/hr, and 700 s is the
    # timeout.
    assert {
        forecast.reaches: (forecast.expected - END_TIME) / DAY for forecast in audit.forecasts
    } == pytest.approx({"amber": 11, "red": 20, "time-out": 30}, abs=1)
    assert all(
        forecast.earliest < forecast.expected < forecast.latest for forecast in audit.forecasts
    )
    assert (
        build_test_audit(
            (ramping_job, START_TIMES, add_noise(np.where(DAYS_AGO < 15, 400, 100)))
        ).forecasts
        == []
    )


def test_false_alarm_rate_controls_flagged_count():
    audit = build_test_audit(
        *(
            (build_hourly_job(f"j{index}"), START_TIMES[::12], add_noise(10, index, 0.8)[::12])
            for index in range(300)
        )
    )
    flagged_counts = [
        sum(drift.cusum for drift in audit.with_policy(false_alarm_rate=rate).drift)
        for rate in (0.01, 0.1)
    ]
    # One very noisy run per day is the worst case, with up to twice the nominal false-alarm rate.
    assert flagged_counts[0] <= 9
    assert 20 <= flagged_counts[1] <= 66


@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from([1, 1.3, 0.5, 4]), st.sampled_from([0.125, 64]))
def test_verdict_is_scale_invariant(seed, factor, scale):
    seconds = add_noise(np.where(DAYS_AGO < 18, 10 * factor, 10), seed, 0.5)
    original_drift, scaled_drift = detect_job_drift(seconds), detect_job_drift(seconds * scale)
    assert (original_drift.verdict, original_drift.change_pct) == (
        scaled_drift.verdict,
        pytest.approx(scaled_drift.change_pct),
    )


def test_drift_table_has_old_mean_before_and_new_mean_after():
    (row,) = build_test_audit(
        (build_hourly_job(), START_TIMES, np.where(DAYS_AGO < 20, 30.0, 10))
    ).tables.drift.itertuples()
    assert (row.before_low, row.before, row.before_high) == pytest.approx((10, 10, 10), abs=1)
    assert (row.after_low, row.after, row.after_high) == pytest.approx((30, 30, 30), abs=1)

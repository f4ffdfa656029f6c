import pytest

from tests.helpers.audits import build_test_audit
from tests.helpers.jobs import build_hourly_job
from tests.helpers.times import DAY, HOUR, generate_start_times


@pytest.mark.parametrize(
    ("seconds", "expected_hours", "expected_fraction"), [(299, [], 0), (300, [12], 1 / 24)]
)
def test_hour_is_peak_at_or_above_ceiling(seconds, expected_hours, expected_fraction):
    """The exec budget has a setpoint of 255 and a ceiling of 300."""
    peaks = build_test_audit(
        (build_hourly_job("noon"), generate_start_times(28, DAY), seconds - 1),
        (build_hourly_job("poll"), generate_start_times(28, HOUR), 1),
    ).peaks
    assert [collision.hour for collision in peaks.collisions] == expected_hours
    assert peaks.share_over["exec"] == pytest.approx(expected_fraction)

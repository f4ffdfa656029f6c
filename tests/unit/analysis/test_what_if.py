import numpy as np
import pytest

from cronloop import Audit, InputError
from cronloop.model import Outcome
from tests.helpers.audits import build_test_audit
from tests.helpers.jobs import build_hourly_job
from tests.helpers.times import DAY, END_TIME, generate_start_times

START_TIMES = generate_start_times(40)
IS_IN_LAST_15_DAYS = START_TIMES > END_TIME - 15 * DAY


@pytest.fixture(scope="module")
def audit():
    """An audit whose exec occupancy is 90 + 1 + 100 s/hr."""
    return build_test_audit(
        (build_hourly_job("drifted"), START_TIMES, np.where(IS_IN_LAST_15_DAYS, 90, 10)),
        (
            build_hourly_job("fails fast"),
            START_TIMES,
            np.where(IS_IN_LAST_15_DAYS, 1, 50),
            np.where(IS_IN_LAST_15_DAYS, Outcome.ERROR, Outcome.OK),
        ),
        (build_hourly_job("steady"), START_TIMES, 100),
        (build_hourly_job("off", state="disabled"), START_TIMES - 90 * DAY, 7),
    )


@pytest.mark.parametrize(
    ("changes", "occupancy"),
    [
        ({}, 191),
        ({"repair": ["drifted"]}, 111),
        ({"repair": "fails fast"}, 240),
        ({"disable": ["steady"]}, 91),
        ({"enable": ["off"]}, 198),
        ({"schedule": {"steady": "2h"}}, 141),
        ({"schedule": {"steady": "*/30 * * * *"}}, 291),
        ({"add": [{"category": "exec", "every": "15m", "run_time": "5s"}] * 2}, 231),
        (
            {
                "repair": ["drifted"],
                "enable": ["off"],
                "schedule": {"drifted": "30m", "off": "30m"},
            },
            135,
        ),
    ],
)
def test_what_if_predicts_occupancy_and_keeps_original(audit, changes, occupancy):
    edited_audit = audit.what_if(**changes)
    assert (type(edited_audit), edited_audit.tables.status.occupancy["exec"]) == (
        Audit,
        pytest.approx(occupancy),
    )
    assert audit.status["exec"].occupancy == 191


def test_what_if_calls_can_be_chained(audit):
    assert (
        audit.what_if(repair="drifted")
        .with_policy(kp=1)
        .what_if(disable="steady")
        .status["exec"]
        .occupancy
        == 11
    )


def test_enabled_job_has_no_silent_finding(audit):
    assert [
        finding for finding in audit.what_if(enable="off").findings if finding.job_id == "off"
    ] == []


@pytest.mark.parametrize(
    "changes",
    [
        {"repair": ["nobody"]},
        {"schedule": {"steady": "often"}},
        {"enable": "off", "disable": "off"},
    ],
)
def test_what_if_raises_input_error_on_invalid_edit(audit, changes):
    with pytest.raises(InputError):
        audit.what_if(**changes)


def test_what_if_cannot_be_recorded(aug2):
    with pytest.raises(InputError, match="what-if"):
        Audit.open(aug2).what_if(disable="sensor-poll").record()

"""Anti-windup arithmetic, with expected values derived for a setpoint of 255."""

from cronloop import Policy
from cronloop.control.controller import update_anti_windup
from cronloop.control.state import AntiWindupState


def run_anti_windup(*errors):
    state, results = AntiWindupState(), []
    for error in errors:
        results.append(update_anti_windup(state, error, 255, Policy()))
        state = results[-1].state
    return results


def test_integral_accumulates_resets_on_sign_change_and_decays_in_green():
    assert [result.state.integral for result in run_anti_windup(40, 20, -8, -8, -8, 5)] == [
        40,
        60,
        -8,
        -12,
        -14,
        5,
    ]


def test_integral_clamps_at_three_setpoints_and_raises_windup_alarm():
    assert [(result.state.integral, result.windup) for result in run_anti_windup(*[300] * 4)] == [
        (300, False),
        (600, False),
        (765, True),
        (765, True),
    ]


def test_anti_windup_raises_no_alarm_during_long_green_period():
    assert not any(result.windup or result.overshoot for result in run_anti_windup(*[-255] * 50))


def test_overshoot_halves_kp_to_floor_and_resets_count():
    results = run_anti_windup(*[9, -9] * 7)
    assert [index for index, result in enumerate(results) if result.overshoot] == [3, 6, 9, 12]
    assert [results[index].state.compute_kp(Policy()) for index in (2, 3, 6, 9, 12)] == [
        0.5,
        0.25,
        0.125,
        0.1,
        0.1,
    ]


def test_overshoot_ignores_slow_oscillation():
    assert not any(result.overshoot for result in run_anti_windup(*([9] * 3 + [-9] * 3) * 4))


def test_kp_recovers_after_six_steady_cycles():
    assert [
        result.state.compute_kp(Policy())
        for result in run_anti_windup(9, -9, 9, -9, *[-9] * 6)[-2:]
    ] == [0.25, 0.5]

import math
from dataclasses import replace

import pytest

from cronloop import Audit, Policy
from cronloop.control.simulation import simulate_control_loop
from tests.helpers.jobs import build_hourly_loads


@pytest.fixture(scope="module")
def aug2_loads():
    return [load for load in Audit.open().loads if load.job.category == "exec" and load.job.enabled]


def test_error_halves_each_cycle_and_reaches_green_in_five(aug2_loads):
    result = simulate_control_loop(aug2_loads, "exec", Policy(), cycles=7)
    # Each interval is rounded up to whole minutes, so a step removes slightly more than half.
    assert list(result.load) == pytest.approx(
        [298.7, 276.85, 265.9, 260.5, 257.7, 249.9, 249.9], abs=1.5
    )
    assert (result.load < 255).idxmax() == 5


def test_simulation_accepts_custom_controller():
    single_job_policy = Policy(top_jobs=1, landing_band=0, cooldown_cycles=0)
    result = simulate_control_loop(
        build_hourly_loads(200, 120, 50),
        "exec",
        single_job_policy,
        cycles=4,
        controller=lambda error, *_: error * math.inf,
    )
    assert list(result.load) == [370, 270, 210, 210]


def test_delayed_measurement_equals_earlier_load(aug2_loads):
    result = simulate_control_loop(aug2_loads, "exec", Policy(), cycles=6, delay=2)
    assert list(result.seen[2:]) == pytest.approx(list(result.load[:4]))


def test_noise_is_reproducible_by_seed(aug2_loads):
    first, same_seed, other_seed = (
        list(simulate_control_loop(aug2_loads, "exec", Policy(), noise=0.05, seed=seed).load)
        for seed in (1, 1, 2)
    )
    assert first == same_seed != other_seed


def test_load_converges_with_overshoot_alarm_and_oscillates_without(aug2_loads):
    aggressive_policy = Policy(
        kp=1,
        cooldown_cycles=0,
        give_back_margin=0,
        give_back_cycles=1,
        top_jobs=30,
        recovery_cycles=20,
    )
    factor = 280 / sum(load.occupancy for load in aug2_loads)
    scaled_loads = [replace(load, run_time=load.run_time * factor) for load in aug2_loads]
    with_alarm, without_alarm = (
        simulate_control_loop(scaled_loads, "exec", policy, cycles=14, crowding=1.2)
        for policy in (aggressive_policy, aggressive_policy.replace(overshoot_changes=1000))
    )
    assert with_alarm.kp[with_alarm.alarms == "overshoot"].iloc[0] == 0.5
    assert (
        with_alarm.load.diff().abs().tail(3).max()
        < 3
        < 20
        < without_alarm.load.diff().abs().tail(3).min()
    )

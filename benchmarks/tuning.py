"""Benchmark of the controller on seeded meshes, against doubling and one without anti-windup.

python -m benchmarks.tuning
"""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd

from cronloop import Policy
from cronloop.control.controller import compute_proportional_adjustment
from cronloop.control.simulation import simulate_control_loop
from cronloop.model import IntervalSchedule, Load
from cronloop.model.cron import CLASSIC_DIALECT, parse_cron
from tests.helpers.jobs import build_hourly_job

MESH_COUNT = 1000
CYCLE_COUNT = 40
NOISE_FRACTION = 0.05
SETPOINT = 255
INTERVAL_MINUTES = (5, 10, 15, 20, 30, 60, 120, 240, 360)
# The range of the total load as a multiple of the setpoint, and whether the jobs use cron
# expressions.
SCENARIOS = {
    "interval jobs, to 1.3x": (1, 1.3, False),
    "interval jobs, 1.3x to 3x": (1.3, 3, False),
    "cron expressions, to 1.3x": (1, 1.3, True),
}
CONTROLLERS = {
    "cronloop": (compute_proportional_adjustment, Policy()),
    "doubling": (
        lambda error, integral, kp: error * np.inf,
        Policy(top_jobs=1, landing_band=0, cooldown_cycles=0, give_back_cycles=1000),
    ),
    "P-only, no anti-windup": (
        compute_proportional_adjustment,
        Policy(cooldown_cycles=0, overshoot_changes=1000),
    ),
}


def generate_random_loads(scenario, seed):
    """Generate 5 to 40 loads with a lognormal distribution, so that a few dominate."""
    min_ratio, max_ratio, uses_cron = SCENARIOS[scenario]
    rng = np.random.default_rng(seed)
    loads = []
    for index, minutes in enumerate(rng.choice(INTERVAL_MINUTES, rng.integers(5, 41))):
        expr = f"*/{minutes} * * * *" if minutes < 60 else f"0 */{minutes // 60} * * *"
        schedule = (
            parse_cron(expr, CLASSIC_DIALECT) if uses_cron else IntervalSchedule(60.0 * minutes)
        )
        loads.append(
            Load(
                build_hourly_job(f"job-{index}", schedule=schedule),
                rng.lognormal(0, 1) * minutes / 60,
            )
        )
    factor = SETPOINT * rng.uniform(min_ratio, max_ratio) / sum(load.occupancy for load in loads)
    return [replace(load, run_time=load.run_time * factor) for load in loads]


def run_tuning_trial(task):
    scenario, name, seed = task
    controller, policy = CONTROLLERS[name]
    trace = simulate_control_loop(
        generate_random_loads(scenario, seed),
        "exec",
        policy,
        cycles=CYCLE_COUNT,
        controller=controller,
        noise=NOISE_FRACTION,
        seed=seed,
    )
    first_green_cycle = min(trace.index[trace.load < SETPOINT], default=None)
    directions = {}
    reversal_count = 0
    for savings in trace.savings:
        for job_id, saving in savings.items():
            reversal_count += directions.get(job_id, saving > 0) != (saving > 0)
            directions[job_id] = saving > 0
    savings_after_green = (
        [] if first_green_cycle is None else list(trace.savings[first_green_cycle:])
    )
    return {
        "scenario": scenario,
        "controller": name,
        "first_green_cycle": np.inf if first_green_cycle is None else first_green_cycle,
        "undershoot": np.nan if first_green_cycle is None else SETPOINT - trace.load.min(),
        "edited_cycle_count": sum(map(bool, savings_after_green)),
        "cycle_count": len(savings_after_green),
        "reversal_count": reversal_count,
    }


def summarize_tuning_trials(trials):
    edited_fraction = trials.edited_cycle_count.sum() / trials.cycle_count.sum()
    return pd.Series(
        {
            "green in 12 cycles": f"{(trials.first_green_cycle <= 12).mean():.1%}",
            "median cycles": f"{trials.first_green_cycle.median():.0f}",
            "undershoot": f"{trials.undershoot.mean():.1f}",
            "edited once green": f"{edited_fraction:.1%}",
            "reversals per mesh": f"{trials.reversal_count.mean():.2f}",
        }
    )


if __name__ == "__main__":
    tasks = [
        (scenario, name, seed)
        for scenario in SCENARIOS
        for name in CONTROLLERS
        for seed in range(MESH_COUNT)
    ]
    with ProcessPoolExecutor() as pool:
        results = pd.DataFrame(pool.map(run_tuning_trial, tasks, chunksize=50))
    print(
        results.groupby(["scenario", "controller"], sort=False)
        .apply(summarize_tuning_trials)
        .to_string()
    )

"""Simulation of the control loop, with measurement noise, delay and load steps.

The simulation calls the same `run_cycle` function as the commands.
"""

from collections.abc import Sequence
from datetime import date, timedelta

import numpy as np
import pandas as pd

from cronloop.control.controller import Controller, compute_proportional_adjustment, run_cycle
from cronloop.control.state import ControllerState
from cronloop.control.zones import select_budget_loads, sum_known_occupancy
from cronloop.model import (
    SPENDING_MEASURES,
    TIME_BUDGETS,
    InputError,
    Load,
    Policy,
    filter_enabled_loads,
)

_COLUMNS = ["load", "seen", "integral", "kp", "alarms", "savings"]


def simulate_control_loop(
    loads: list[Load],
    budget: str,
    policy: Policy,
    *,
    cycles: int = 12,
    controller: Controller = compute_proportional_adjustment,
    noise: float = 0.0,
    delay: int = 0,
    factors: Sequence[float] = (1.0,),
    crowding: float = 0.0,
    obeyed_from: int = 0,
    seed: int = 0,
) -> pd.DataFrame:
    """Simulate the control loop of `budget` on `loads`.

    See `cronloop.method.simulate` for the parameters and the returned columns.
    """
    if min(cycles, delay, noise, *factors) < 0 or not len(factors):
        raise InputError(
            "simulate: `cycles=`, `delay=`, `noise=` and one or more `factors=` must be from 0 up."
        )
    setpoint = policy.budget(budget).setpoint
    policy = _isolate_budget(budget, policy)
    rng = np.random.default_rng(seed)
    state = ControllerState()
    loads = [load.with_measure(budget) for load in filter_enabled_loads(loads)]

    load_history = []
    rows = []
    for cycle_index in range(cycles):
        # The true loads
        crowding_factor = (
            sum_known_occupancy(select_budget_loads(loads, budget)) / setpoint
        ) ** crowding
        factor = factors[min(cycle_index, len(factors) - 1)] * crowding_factor
        true_loads = [_scale_load(load, factor) for load in loads]
        load_history.append(true_loads)

        # The loads as the controller measures them
        lagged_loads = load_history[max(cycle_index - delay, 0)]
        noise_factors = np.exp(noise * rng.standard_normal(len(loads)))
        measured_loads = [
            _scale_load(
                true_load,
                float(noise_factor) * (lagged_load.occupancy or 1) / (true_load.occupancy or 1),
            )
            for true_load, lagged_load, noise_factor in zip(
                true_loads, lagged_loads, noise_factors, strict=True
            )
        ]

        # The controller's response
        cycle = run_cycle(
            measured_loads, state, date(2000, 1, 1) + timedelta(cycle_index), policy, controller
        )
        state = cycle.state
        if cycle_index >= obeyed_from:
            loads = cycle.apply_changes(loads)

        plan = cycle.plans[budget]
        alarms = " ".join(plan.alarms)
        savings = {change.job.id: change.saving for change in cycle.changes}
        rows.append(
            (
                sum_known_occupancy(select_budget_loads(true_loads, budget)),
                plan.occupancy,
                plan.integral,
                plan.kp,
                alarms,
                savings,
            )
        )
    return pd.DataFrame(rows, columns=_COLUMNS).rename_axis("cycle")


def _isolate_budget(budget: str, policy: Policy) -> Policy:
    """Return a policy that tunes only `budget` and, if that is the mesh, its categories."""
    ceilings: dict[str, float | None] = dict.fromkeys(SPENDING_MEASURES)
    if budget != "mesh":
        ceilings |= dict.fromkeys(TIME_BUDGETS if budget in SPENDING_MEASURES else ["mesh"], 1e9)
    return policy.replace(ceilings=ceilings | {budget: policy.budget(budget).ceiling})


def _scale_load(load: Load, factor: float) -> Load:
    return (
        load.with_mean_per_run(load.mean_per_run * factor)
        if load.mean_per_run and factor != 1
        else load
    )

"""The doctrine as six functions on pandas objects.

Each is a thin wrapper around the code that the audit runs.

`jobs` is a DataFrame with one row per job, such as `audit.tables.jobs`. It needs
`category`, `fires_per_hour` and `run_time` in seconds, and may have `enabled`
and `schedule`. Loads are in s/hr. The budgets `tokens` and `cost` are per day.
Each needs the amount per run, in a column of the same name, or else `tokens_per_day`
or `cost_per_day`. The examples use these jobs:

>>> import pandas as pd
>>> jobs = pd.DataFrame(
...     {"category": "exec", "fires_per_hour": [6, 2], "run_time": [30, 60]},
...     index=["sync", "mail"],
... )
"""

from collections.abc import Sequence
from datetime import date

from pandas import DataFrame, Series

from cronloop.control import ControllerState, Prediction, classify_retirement, simulation
from cronloop.control import controller as control_loop
from cronloop.control import zones as budget_zones
from cronloop.control.frames import (
    build_typed_frame,
    parse_job_loads,
    resolve_frame_policy,
    validate_budget,
)
from cronloop.drift import detect
from cronloop.drift import detection as drift_detection
from cronloop.model import Policy

__all__ = ["cusum", "moving_average", "retirement_matrix", "simulate", "stretches", "zones"]


def zones(jobs: DataFrame, policy: Policy | None = None) -> DataFrame:
    """Return each budget's load and zone.

    Occupancy is the sum of fires per hour x run time. A budget is amber from
    85% of its ceiling, and red from 100%.

    Parameters
    ----------
    jobs : DataFrame
        One row per job, with `category`, `fires_per_hour` and `run_time`.
    policy : Policy, optional
        By default, the doctrine's values for the machine type recorded in `jobs.attrs`.

    Returns
    -------
    DataFrame
        By budget: `occupancy`, `setpoint`, `ceiling` and `zone`. Loads are in s/hr,
        or in tokens or cost per day.

    Examples
    --------
    >>> print(*zones(jobs).loc["exec"])
    300.0 255.0 300.0 red
    """
    policy = resolve_frame_policy(jobs, policy)
    rows = {}
    for budget_name, occupancy in Prediction(parse_job_loads(jobs), policy).occupancies.items():
        limits = policy.budget(budget_name)
        zone = budget_zones.classify_zone(occupancy, limits)
        rows[budget_name] = (occupancy, limits.setpoint, limits.ceiling, str(zone))
    dtypes = {"occupancy": float, "setpoint": float, "ceiling": float, "zone": str}
    return build_typed_frame(rows, dtypes, "budget")


def stretches(jobs: DataFrame, budget: str, policy: Policy | None = None) -> DataFrame:
    """Return the schedule changes of one cycle of proportional control.

    u = Kp x (occupancy - setpoint) is split among the top five jobs in proportion to their
    load. A job at load o with a share c goes to interval x o / (o - c), rounded
    up, and at most doubles.

    Parameters
    ----------
    jobs : DataFrame
        One row per job, with `category`, `fires_per_hour` and `run_time`.
    budget : {"exec", "agentTurn", "mesh", "tokens", "cost"}
        The budget to tune. Each corrects the error left by the budgets listed before it.
    policy : Policy, optional
        By default, the doctrine's values for the machine type recorded in `jobs.attrs`.

    Returns
    -------
    DataFrame
        By job: the requested reduction `share`, the `old` and `new` schedule, the `saving`,
        and whether the stretch was `clamped`. `share` and `saving` are in the budget's unit.

    Examples
    --------
    >>> print(*stretches(jobs, "exec").loc["sync", ["share", "old", "new"]], sep=", ")
    13.5, every 10m, every 11m
    """
    loads = parse_job_loads(jobs)
    policy = resolve_frame_policy(jobs, policy)
    validate_budget(budget, loads, policy)
    cycle = control_loop.run_cycle(loads, ControllerState(), date(2000, 1, 1), policy)
    labels = {str(label): label for label in jobs.index}
    rows = {
        labels[change.job.id]: (
            change.share,
            str(change.old),
            str(change.new),
            change.saving,
            change.clamped,
        )
        for change in cycle.plans[budget].changes
    }
    dtypes = {"share": float, "old": str, "new": str, "saving": float, "clamped": bool}
    return build_typed_frame(rows, dtypes, "job_id", jobs.index.dtype)


def simulate(
    jobs: DataFrame,
    budget: str,
    policy: Policy | None = None,
    *,
    cycles: int = 12,
    controller: control_loop.Controller = control_loop.compute_proportional_adjustment,
    noise: float = 0.0,
    delay: int = 0,
    factors: Sequence[float] = (1.0,),
    crowding: float = 0.0,
    obeyed_from: int = 0,
    seed: int = 0,
) -> DataFrame:
    """Simulate one budget's control loop.

    Apart from rounding, clamps and cooldowns, each error is (1 - Kp) x the previous error.

    Parameters
    ----------
    jobs : DataFrame
        One row per job, with `category`, `fires_per_hour` and `run_time`.
    budget : {"exec", "agentTurn", "mesh", "tokens", "cost"}
        The budget to simulate. Its loop runs alone, except that "mesh" includes its categories.
    policy : Policy, optional
        By default, the doctrine's values for the machine type recorded in `jobs.attrs`.
    cycles : int
        The number of cycles to simulate.
    controller : callable
        Maps (error, integral, kp) to the load to remove.
        The default is Kp x error.
    noise : float
        The sigma of the log-normal noise on each job's measured run time: 0.05 is about 5%.
    delay : int
        The number of cycles by which the measured load lags the true load.
    factors : sequence of float
        Run time multipliers, one per cycle. The last applies to all remaining cycles.
    crowding : float
        Run times scale with (load / setpoint) to this power. At 1, 10% more load
        makes each run 10% longer.
    obeyed_from : int
        The first cycle whose advice is applied.
    seed : int
        The random seed for `noise`.

    Returns
    -------
    DataFrame
        By cycle: the true `load` at its start, the measured load `seen`, `integral`,
        `kp`, `alarms`, and `savings`, a dict keyed by each job's index label as a string.

    Examples
    --------
    >>> simulate(jobs, "exec", cycles=2).load.round().tolist()
    [300.0, 273.0]
    """
    loads = parse_job_loads(jobs)
    policy = resolve_frame_policy(jobs, policy)
    validate_budget(budget, loads, policy)
    return simulation.simulate_control_loop(
        loads,
        budget,
        policy,
        cycles=cycles,
        controller=controller,
        noise=noise,
        delay=delay,
        factors=factors,
        crowding=crowding,
        obeyed_from=obeyed_from,
        seed=seed,
    )


def retirement_matrix(jobs: DataFrame, policy: Policy | None = None) -> Series:
    """Return the retirement outcome of each disabled job.

    The outcome depends on whether the job's load is under 1% of its setpoint, and whether
    its output is consumed. A job is never retired if either is unknown.

    Parameters
    ----------
    jobs : DataFrame
        One row per job, with `category`, `fires_per_hour`, `run_time` and
        `consumed`: True, False or missing. Rows where `enabled` is True are excluded.
    policy : Policy, optional
        By default, the doctrine's values for the machine type recorded in `jobs.attrs`.

    Returns
    -------
    Series
        By job: "retire", "keep-disabled", "keep-disabled-investigate" or
        "revive-candidate".

    Examples
    --------
    >>> retirement_matrix(jobs.assign(run_time=[0.1, 60], consumed=[False, True])).tolist()
    ['retire', 'revive-candidate']
    """
    policy = resolve_frame_policy(jobs, policy)
    loads = parse_job_loads(jobs, extra_column="consumed")
    rows = {}
    for (label, row), load in zip(jobs.iterrows(), loads, strict=True):
        known_values = row.dropna()
        if not known_values.get("enabled"):
            dominant_load, noise_floor = load.get_dominant_load_and_noise_floor(policy)
            contribution = None if known_values.get("estimated") else dominant_load.occupancy
            rows[label] = [
                str(classify_retirement(contribution, noise_floor, known_values.get("consumed")))
            ]
    return build_typed_frame(rows, {"outcome": str}, "job_id", jobs.index.dtype)["outcome"]


def moving_average(series: Series, policy: Policy | None = None) -> DataFrame:
    """Return a job's 7-day moving average and its baseline band.

    The band is the mean +- 2 sigma of the 30 days before the last 7.

    Parameters
    ----------
    series : Series
        One value per run, such as its duration in seconds, indexed by start time.
    policy : Policy, optional
        By default, the doctrine's values.

    Returns
    -------
    DataFrame
        By run: its `value`, the `mean`, and the baseline's band from `low` to `high`.

    Examples
    --------
    >>> runs = pd.Series([9.0, 11.0] * 15 + [20.0] * 7, pd.date_range("2026-07-01", periods=37))
    >>> moving_average(runs).iloc[-1].round().tolist()
    [20.0, 20.0, 8.0, 12.0]
    """
    detection = detect(series, policy)
    trace = drift_detection.build_moving_average_frame(detection, detection.windows)
    return trace.tz_convert(getattr(series.index, "tz", None))


def cusum(series: Series, policy: Policy | None = None) -> DataFrame:
    """Return the CUSUM statistic S = max(0, S + z - 0.5) of each UTC day's score z.

    z is the rank of the day's level, in sigmas from the days before the change point,
    and is capped at 3.

    Parameters
    ----------
    series : Series
        One value per run, such as its duration in seconds, indexed by start time.
    policy : Policy, optional
        By default, the doctrine's values.

    Returns
    -------
    DataFrame
        By day: its `level` and `cusum`. A change is detected if `cusum` exceeds
        `threshold` and the `log_odds` of a change exceed `needed`.

    Examples
    --------
    >>> runs = pd.Series([9.0, 11.0] * 15 + [20.0] * 7, pd.date_range("2026-07-01", periods=37))
    >>> cusum(runs).query("cusum > threshold").index[0].day
    1
    """
    trace = drift_detection.build_cusum_frame(detect(series, policy).scan)
    timezone = getattr(series.index, "tz", None)
    return trace if timezone else trace.tz_convert(None)

"""Restoration of stretched jobs' intervals, once their budget is well below its setpoint."""

from cronloop.control.allocation import (
    IntervalChange,
    compute_occupancy_on_schedule,
    get_recurring_schedule,
    is_protected,
)
from cronloop.control.prediction import Prediction
from cronloop.control.state import JobStates
from cronloop.model import IntervalSchedule, Load, RecurringSchedule


def restore_intervals(
    target_increase: float,
    budget: str,
    prediction: Prediction,
    available_loads: list[Load],
    job_states: JobStates,
) -> list[IntervalChange]:
    """Return shorter intervals for the jobs whose load was reduced most by stretching.

    A job is restored by the most utilized of its budgets. It gets its original schedule if every
    budget then stays one landing band below its setpoint. Otherwise the jobs share up to
    `target_increase`, and every budget stays `give_back_margin` below its setpoint.

    Parameters
    ----------
    target_increase : float
        The load to add, in the unit of `budget` (s/hr, or tokens or cost per day).
    budget : str
        The name of the budget being adjusted.
    prediction : Prediction
        The loads after the changes made so far in this cycle.
    available_loads : list of Load
        The loads of the jobs that are not in cooldown.
    job_states : dict of str to JobState
        By job id, the schedules from which each job was stretched.

    Returns
    -------
    list of IntervalChange
        At most `top_jobs` changes, each with a negative `share` and `saving`.
    """
    policy = prediction.policy
    stretched_loads = [
        load
        for load in available_loads
        if job_states[load.job.id].earlier and load.occupancy and not is_protected(load.job, policy)
    ]
    utilization = {
        name: -_compute_headroom(prediction, name, policy.give_back_margin)
        / policy.budget(name).setpoint
        for name in policy.budgets
    }

    def get_original_schedule(load: Load) -> RecurringSchedule:
        return job_states[load.job.id].earlier[0].to_schedule(get_recurring_schedule(load))

    def compute_restorable_load(load: Load) -> float:
        return compute_occupancy_on_schedule(load, get_original_schedule(load)) - (
            load.occupancy or 0
        )

    changes: list[IntervalChange] = []
    for load in sorted(stretched_loads, key=compute_restorable_load, reverse=True):
        occupancies = {
            name: occupancy
            for name in policy.budgets
            if load.job.belongs_to_budget(name) and (occupancy := load.with_measure(name).occupancy)
        }
        candidate_budgets = [
            name for name in occupancies if name != "mesh" or load.job.category == "other"
        ]
        if (
            max(candidate_budgets, key=utilization.__getitem__) != budget
            or len(changes) == policy.top_jobs
        ):
            continue

        change = IntervalChange(
            load, get_original_schedule(load), share=-compute_restorable_load(load)
        )
        restored_prediction = prediction.apply_edits([change.edited_job])
        if not all(
            _compute_headroom(restored_prediction, name, policy.landing_band) > 0
            for name in occupancies
        ):
            max_growth = min(
                _compute_headroom(prediction, name, policy.give_back_margin) / occupancy
                for name, occupancy in occupancies.items()
            )
            max_increase = min(occupancies[budget] * max_growth, target_increase)
            new_schedule = _find_fastest_restored_schedule(
                load, max_increase, job_states, policy.get_noise_floor(budget)
            )
            if not new_schedule:
                continue
            change = IntervalChange(load, new_schedule, share=-max_increase)
        changes.append(change)
        target_increase += change.saving
        prediction = prediction.apply_edits([change.edited_job])
    return changes


def _find_fastest_restored_schedule(
    load: Load, max_increase: float, job_states: JobStates, noise_floor: float
) -> RecurringSchedule | None:
    """Return the fastest restored schedule that adds at most `max_increase` of load, or None."""
    schedule = get_recurring_schedule(load)
    max_load = (load.occupancy or 0) + max_increase
    candidates = [
        stored_schedule.to_schedule(schedule) for stored_schedule in job_states[load.job.id].earlier
    ]
    # A partial restoration justifies an edit only if it reaches the noise floor.
    if isinstance(schedule, IntervalSchedule) and max_increase >= noise_floor:
        candidates.insert(
            1,
            schedule.with_period_rounded_up(load.compute_period_for_occupancy(max_load, schedule)),
        )
    for candidate in candidates:
        is_faster = candidates[0].period <= candidate.period < schedule.period
        if is_faster and compute_occupancy_on_schedule(load, candidate) <= max_load:
            return candidate
    return None


def _compute_headroom(prediction: Prediction, budget: str, margin: float) -> float:
    """Return the load that still fits in `budget`. `margin` is a fraction of the setpoint."""
    max_load = (1 - margin) * prediction.policy.budget(budget).setpoint
    return max_load - prediction.get_known_load(budget) - prediction.get_unknown_load_bound(budget)

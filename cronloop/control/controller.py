"""One cycle of the control loop, as a pure function shared by the commands and the simulations.

Read `run_cycle` first. The ten steps of docs/architecture.md follow it in order:

    _measure_budget      1. Measure   2. Find the zone   3. Compute the error
    update_anti_windup   4. Reset on a sign change   5. Check for overshoot
                         6. Integrate or decay   7. Clamp
    _adjust_budget       8. Choose jobs   9. Spread and clamp
    _record_advice       10. Record
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import date, timedelta

from cronloop.control.allocation import (
    IntervalChange,
    allocate_stretches,
    compute_min_occupancy,
    get_recurring_schedule,
    sum_savings,
)
from cronloop.control.cycle import AntiWindupResult, BudgetCycle, Cycle
from cronloop.control.prediction import Prediction
from cronloop.control.restoration import restore_intervals
from cronloop.control.state import AntiWindupState, ControllerState, JobStates, update_job_states
from cronloop.control.zones import classify_zone, select_budget_loads
from cronloop.model import SPENDING_MEASURES, Load, Policy

# Maps (error, integral, kp) to the load to remove.
type Controller = Callable[[float, float, float], float]
MAX_PATH_CYCLES = 60


def compute_proportional_adjustment(error: float, integral: float, kp: float) -> float:
    """Return the doctrine's proportional control output. `integral` does not affect it.

    Parameters
    ----------
    error : float
        Occupancy minus setpoint, in the budget's unit (s/hr, or tokens or cost per day).
    integral : float
        The accumulated error. Unused.
    kp : float
        The proportional gain.

    Returns
    -------
    float
        The load to remove, `kp * error`.
    """
    return kp * error


def run_cycle(
    loads: list[Load],
    state: ControllerState,
    day: date,
    policy: Policy,
    controller: Controller | None = compute_proportional_adjustment,
    baseline_loads: list[Load] | None = None,
    days_below_margin: Mapping[str, int] = frozendict(),
) -> Cycle:
    """Run one control cycle over the categories, the mesh, tokens and cost, in that order.

    Each budget corrects only the error that the earlier budgets' changes leave.

    Parameters
    ----------
    loads : list of Load
        The current load of every job.
    state : ControllerState
        The state after the last recorded cycle.
    day : date
        The cycle's date. A second call with the same date repeats the same cycle.
    policy : Policy
    controller : callable or None
        Maps (error, integral, kp) to the load to remove. With None, the cycle only measures.
    baseline_loads : list of Load, optional
        The loads after the jobs that the action plan disables are disabled, which leaves less
        to tune. The default is `loads`.
    days_below_margin : mapping of str to int, optional
        By budget, the consecutive days for which the logs show the load more than
        `policy.give_back_margin` below the setpoint.

    Returns
    -------
    Cycle
        Each budget's plan, and the state to record.
    """
    is_same_cycle = day == state.day
    anti_windup_states = state.guards_before if is_same_cycle else state.guards
    job_states = update_job_states(state, [load.job for load in loads])
    is_partly_applied = any(job_state.has_applied_advice(day) for job_state in job_states.values())
    current = Prediction(loads, policy)
    baseline = current if baseline_loads is None else Prediction(baseline_loads, policy)

    plans: dict[str, BudgetCycle] = {}
    # The jobs that may get advice: enabled, recurring and not yet changed in this cycle.
    eligible_loads = {
        job_id: load
        for job_id, load in baseline.loads.items()
        if load.job.enabled and job_id in job_states
    }
    prediction = baseline
    for budget in policy.budgets:
        # Steps 1 to 7
        anti_windup_state = anti_windup_states.get(budget, AntiWindupState())
        budget_baseline = prediction if budget in SPENDING_MEASURES else baseline
        plan = _measure_budget(budget, current, budget_baseline, plans, anti_windup_state)
        plan = replace(
            plan, days_below_margin=max(plan.days_below_margin, days_below_margin.get(budget, 0))
        )
        # Steps 8 and 9
        budget_loads = select_budget_loads(eligible_loads.values(), budget)
        if controller and is_partly_applied:
            plan = _repeat_pending_advice(plan, budget_loads, job_states, day)
        elif controller:
            plan = _adjust_budget(plan, budget_loads, prediction, job_states, day, controller)
        plans[budget] = plan
        for change in plan.changes:
            del eligible_loads[change.job.id]
        prediction = prediction.apply_edits(change.edited_job for change in plan.changes)

    for budget, plan in plans.items():
        is_known = plan.occupancy is not None
        predicted = (
            prediction.get_known_load(budget) if is_known else prediction.get_occupancy(budget)
        )
        plans[budget] = replace(
            plan, predicted=predicted, predicted_zone=prediction.get_zone(budget)
        )

    # Step 10
    updated_states = {
        budget: plan.anti_windup.state for budget, plan in plans.items() if plan.anti_windup
    }
    next_state = ControllerState(
        day=day,
        cycles=state.cycles if is_same_cycle else state.cycles + 1,
        guards=anti_windup_states | updated_states,
        guards_before=anti_windup_states,
        jobs=job_states if is_partly_applied else _record_advice(job_states, plans, day),
    )
    return Cycle(day, plans, next_state)


def _measure_budget(
    budget: str,
    current: Prediction,
    baseline: Prediction,
    earlier_plans: dict[str, BudgetCycle],
    anti_windup_state: AntiWindupState,
) -> BudgetCycle:
    """Return the plan for `budget` before any job is changed (steps 1 to 7).

    `earlier_plans` holds the plans of the budgets already processed in this cycle.
    """
    policy = current.policy

    # 1. Measure.
    occupancy = current.get_occupancy(budget)

    # 2. Find the zone.
    limits = policy.budget(budget)
    setpoint = limits.setpoint
    plan = BudgetCycle(
        budget,
        setpoint,
        zone=classify_zone(occupancy, limits),
        kp=anti_windup_state.compute_kp(policy),
    )
    if occupancy is None:
        return plan

    # 3. Compute the error. Disabling jobs reduces it first, then the categories, then the mesh.
    error = round(occupancy - setpoint, 9)
    remaining_error = baseline.get_known_load(budget) - setpoint
    if budget == "mesh":
        remaining_error -= sum(map(_compute_category_reduction, earlier_plans.values()))
    min_load = 0.0
    if error >= 0:
        budget_loads = baseline.list_enabled_loads(budget)
        min_load = sum(compute_min_occupancy(load, policy) for load in budget_loads)

    anti_windup = update_anti_windup(anti_windup_state, error, setpoint, policy)
    return replace(
        plan,
        occupancy=occupancy,
        error=error,
        remaining=round(remaining_error, 9),
        min_load=min_load,
        anti_windup=anti_windup,
        days_below_margin=anti_windup.state.calm_cycles,
        kp=anti_windup.state.compute_kp(policy),
        adjustment=0.0,
    )


def _compute_category_reduction(category_plan: BudgetCycle) -> float:
    """Return the load that a category's loop removes from the mesh: eventually, its whole error."""
    saving = sum_savings(category_plan.changes)
    return max(saving, category_plan.remaining or 0) if category_plan.is_over else saving


def update_anti_windup(
    anti_windup_state: AntiWindupState, error: float, setpoint: float, policy: Policy
) -> AntiWindupResult:
    """Advance the anti-windup state by one cycle (steps 4 to 7).

    Parameters
    ----------
    anti_windup_state : AntiWindupState
        The budget's state after the previous cycle.
    error : float
        Occupancy minus setpoint, in the budget's unit (s/hr, or tokens or cost per day).
    setpoint : float
        In the same unit. The integral is clamped at +- `policy.windup_limit` times this value.
    policy : Policy

    Returns
    -------
    AntiWindupResult
        The next state, and the overshoot and windup alarms.
    """
    # 4. Reset on a sign change.
    sign = 1 if error >= 0 else -1
    sign_changed = anti_windup_state.sign == -sign
    integral = 0.0 if sign_changed and policy.reset_on_sign_change else anti_windup_state.integral

    # 5. Check for overshoot. Kp is reduced while the sign keeps changing, and then recovers.
    recent_sign_changes = (*anti_windup_state.sign_changes, sign_changed)[
        -policy.overshoot_cycles :
    ]
    overshoot = sum(recent_sign_changes) >= policy.overshoot_changes
    steady_cycles = 0 if sign_changed else anti_windup_state.steady_cycles + 1
    kp_cuts = anti_windup_state.kp_cuts
    if steady_cycles >= policy.recovery_cycles:
        kp_cuts = 0
    elif overshoot and anti_windup_state.compute_kp(policy) > policy.kp_floor:
        kp_cuts += 1

    # 6. Integrate or decay.
    if error < 0:
        integral *= policy.integral_decay
    integral += error

    # 7. Clamp. Reaching the upper bound after the first cycle calls for a root-cause analysis.
    max_integral = policy.windup_limit * setpoint
    windup = integral >= max_integral and anti_windup_state.sign != 0
    integral = max(-max_integral, min(integral, max_integral))

    is_below_margin = error < -policy.give_back_margin * setpoint
    next_state = AntiWindupState(
        integral=integral,
        sign=sign,
        sign_changes=() if overshoot else recent_sign_changes,
        steady_cycles=steady_cycles,
        kp_cuts=kp_cuts,
        calm_cycles=anti_windup_state.calm_cycles + 1 if is_below_margin else 0,
    )
    return AntiWindupResult(next_state, overshoot, windup)


def _adjust_budget(
    plan: BudgetCycle,
    loads: list[Load],
    prediction: Prediction,
    job_states: JobStates,
    day: date,
    controller: Controller,
) -> BudgetCycle:
    """Return `plan` with its schedule changes (steps 8 and 9).

    `prediction` includes the earlier budgets' changes, and `loads` excludes the jobs they changed.
    """
    policy = prediction.policy
    error = plan.remaining
    if error is None:
        return plan

    # 8. Choose jobs. A job that was changed is skipped until its cooldown ends.
    cooldown_loads, available_loads = [], []
    for load in loads:
        if day < job_states[load.job.id].get_cooldown_end_date(policy):
            cooldown_loads.append(load)
        else:
            available_loads.append(load)
    plan = replace(plan, cooling=tuple(cooldown_loads))

    # 9. Spread and clamp: stretch above the setpoint, and restore intervals below the margin.
    controller_output = controller(error, plan.integral or 0, plan.kp)
    if error > 0 or error == plan.error == 0:
        if not policy.is_ceiling_enforced(plan.budget) or (policy.is_server and plan.out_of_reach):
            return plan
        if plan.out_of_reach:  # each job is then stretched only once
            available_loads = [
                load for load in available_loads if not job_states[load.job.id].earlier
            ]
        landing_band = policy.landing_band * plan.setpoint
        # Halving the error never reaches 0, so a final step removes the remainder.
        is_final_step = error <= landing_band
        adjustment = error + landing_band if is_final_step else max(controller_output, 0)
        if not adjustment and not is_final_step:
            return plan
        changes = allocate_stretches(
            adjustment, error, plan.setpoint, available_loads, cooldown_loads, policy
        )
        return replace(plan, adjustment=adjustment, changes=tuple(changes))

    if plan.days_below_margin < policy.give_back_cycles:
        return plan
    changes = restore_intervals(
        -controller_output, plan.budget, prediction, available_loads, job_states
    )
    return replace(plan, adjustment=sum_savings(changes), changes=tuple(changes))


def _repeat_pending_advice(
    plan: BudgetCycle, loads: list[Load], job_states: JobStates, day: date
) -> BudgetCycle:
    """Return `plan` with the unapplied part of this cycle's advice, in place of steps 8 and 9."""
    changes = []
    for load in loads:
        advice = job_states[load.job.id].get_pending_advice()
        if advice and advice.day == day and advice.budget == plan.budget:
            schedule = advice.pace.to_schedule(get_recurring_schedule(load))
            change = IntervalChange(load, schedule, share=0)
            changes.append(replace(change, share=change.saving))
    adjustment = None if plan.error is None else sum_savings(changes)
    return replace(plan, is_repeated=True, adjustment=adjustment, changes=tuple(changes))


def _record_advice(job_states: JobStates, plans: dict[str, BudgetCycle], day: date) -> JobStates:
    """Return `job_states` with the advice in `plans`, replacing any earlier advice from `day`."""
    # 10. Record. Advice starts no cooldown until the schedule is seen to change.
    updated_states = dict(job_states)
    for job_id, job_state in job_states.items():
        if job_state.advice and job_state.advice.day == day:
            updated_states[job_id] = replace(
                job_state, advice=replace(job_state.advice, budget=None)
            )
    for budget, plan in plans.items():
        for change in plan.changes:
            job_state = job_states[change.job.id]
            updated_states[change.job.id] = job_state.with_advice(change.new, day, budget)
    return updated_states


def project_path_to_green(loads: list[Load], first_cycle: Cycle, policy: Policy) -> list[Cycle]:
    """Project the cycles until every budget that can reach green does, applying all advice.

    Parameters
    ----------
    loads : list of Load
        The loads before `first_cycle` is applied.
    first_cycle : Cycle
    policy : Policy

    Returns
    -------
    list of Cycle
        `first_cycle` and then one cycle per day, at most `MAX_PATH_CYCLES` in total.
    """
    path = [first_cycle]
    while len(path) < MAX_PATH_CYCLES and _needs_another_cycle(path[-1], policy):
        last_cycle = path[-1]
        loads = last_cycle.apply_changes(loads)
        path.append(run_cycle(loads, last_cycle.state, last_cycle.day + timedelta(1), policy))
    return path


def _needs_another_cycle(cycle: Cycle, policy: Policy) -> bool:
    """Return whether a budget stays over its setpoint and more stretching can bring it under."""
    plans = cycle.plans.values()
    can_change = any(plan.changes or plan.cooling or plan.is_repeated for plan in plans)
    plans_over_setpoint = [plan for plan in plans if (plan.predicted or 0) >= plan.setpoint]
    return can_change and any(
        policy.is_ceiling_enforced(plan.budget) and not plan.out_of_reach
        for plan in plans_over_setpoint
    )


def add_advice_for_unadvised_jobs(
    state: ControllerState, changes: list[IntervalChange], day: date
) -> ControllerState:
    """Return `state` with `changes` as advice for the jobs that have no advice from `day`."""
    job_states = dict(state.jobs)
    for change in changes:
        job_state = job_states[change.job.id]
        if not (job_state.advice and job_state.advice.day == day):
            job_states[change.job.id] = job_state.with_advice(change.new, day, budget=None)
    return replace(state, jobs=job_states)

"""Sentences about tuning and staggering, for the advice of actions and for messages."""

from cronloop.analysis.tuning import TuningAnalysis
from cronloop.control import Prediction, Zone
from cronloop.model import (
    format_duration_change,
    format_list,
    format_load_change,
    format_load_value,
    format_load_with_unit,
    format_sentence,
    pluralize,
)

MAX_LISTED_JOB_COUNT = 10
_FIXED_REASON_PHRASES = {
    "system": "owned by the system",
    "pinned": "pinned or muted in the config",
    "unscheduled": "no schedule sets its rate",
    "runaway": "its schedule alone does not set its rate",
    "dispatcher": "it runs every minute, as a dispatcher must",
    "time of day": "pinned to a time of day",
    "unmeasured": "its run time is not measured",
    "noise": "under the noise floor",
    "clamp": "its next step is past the clamp",
    None: "its interval cannot be lengthened that much",
}


def list_disabled_job_conditions(tuning: TuningAnalysis) -> list[str]:
    """Return the jobs that the plan disables, as `conditions` for `describe_effect`."""
    labels = [job.label for job in tuning.disabled_jobs]
    return [f"{format_list(labels, MAX_LISTED_JOB_COUNT)} disabled"] if labels else []


def describe_load_changes(before: Prediction, after: Prediction, budgets: list[str]) -> str:
    """List "exec from 303 to 259 s/hr" for each budget, as a lower bound if a load is unknown."""
    changes = []
    for budget in budgets:
        change = format_load_change(
            before.get_known_load(budget), after.get_known_load(budget), budget
        )
        changes.append(f"{change} or more" if after.get_unknown_load_bound(budget) else change)
    return format_list(changes)


def describe_effect(
    subject: str, before: Prediction, after: Prediction, budgets: list[str], conditions: list[str]
) -> str:
    """Return "With `conditions`, `subject` exec from 303 to 259 s/hr."."""
    prefix = f"with {format_list(conditions)}, " if conditions else ""
    return format_sentence(f"{prefix}{subject} {describe_load_changes(before, after, budgets)}")


def describe_convergence(budget_name: str, tuning: TuningAnalysis) -> str:
    """Describe when stretching alone brings `budget_name` to green, or which jobs prevent that."""
    plan = tuning.cycle.plans[budget_name]
    for cycle_count, cycle in enumerate(tuning.projected_cycles, 1):
        load = cycle.plans[budget_name].predicted or 0
        if load < plan.setpoint:
            zone_text = "green"
            if cycle.plans[budget_name].predicted_zone != Zone.GREEN:
                zone_text = "under the setpoint, not counting the jobs whose load is unknown,"
            condition_clause = (
                "".join(f", with {text}" for text in list_disabled_job_conditions(tuning))
                or " alone"
            )
            load_text = format_load_with_unit(load, budget_name)
            arrival_text = f"after {pluralize(cycle_count, 'cycle')}, at {load_text}"
            return (
                f"With longer intervals{condition_clause}, and if run times hold, "
                f"{budget_name} will be {zone_text} {arrival_text}."
            )
    if plan.out_of_reach:
        fixed_load_text = f"{format_load_with_unit(plan.min_load, budget_name)} is fixed load"
        message = f"Longer intervals cannot bring {budget_name} to green: {fixed_load_text}"
    else:
        message = (
            f"Longer intervals leave {budget_name} at {format_load_with_unit(load, budget_name)} "
            f"after {pluralize(cycle_count, 'cycle')}"
        )
    setpoint_text = f"the setpoint is {format_load_value(plan.setpoint, budget_name)}"
    if budget_name in tuning.budgets_needing_cuts:
        cuts_text = format_list([job.label for job in tuning.destination.cuts])
        return f"{message}, and {setpoint_text}. The plan has optional cuts for {cuts_text}."
    blocking_jobs = tuning.find_blocking_jobs(budget_name)
    jobs_text = format_list(
        [
            f"{job_load.job.label} ({format_load_value(min_occupancy / 2, budget_name)})"
            for job_load, min_occupancy, _ in blocking_jobs
        ]
    )
    reasons_text = "; ".join(
        dict.fromkeys(_FIXED_REASON_PHRASES[reason] for _, _, reason in blocking_jobs)
    )
    excess_load = (plan.min_load if plan.out_of_reach else load) - plan.setpoint
    is_halving_sufficient = (
        sum(min_occupancy for _, min_occupancy, _ in blocking_jobs) / 2 > excess_load
    )
    blocking_text = (
        f"Blocking jobs, with the saving at half their rate: {jobs_text}; {reasons_text}."
    )
    halving_clause = "" if is_halving_sufficient else ", so halving is not enough"
    return f"{message}, and {setpoint_text}{halving_clause}. {blocking_text}"


def describe_staggering_moves(tuning: TuningAnalysis) -> str:
    staggering = tuning.stagger_plan
    move_texts = [
        f"{move.job.label} {pluralize(move.minutes, 'minute')} later" for move in staggering.moves
    ]
    assumed_edits_text = "today's step" if tuning.cycle.changes else "the whole plan"
    change_text = format_duration_change(staggering.overlap_before, staggering.overlap_after)
    overlap_text = f"overlap falls {change_text} a day"
    return f"Start {format_list(move_texts, 12)}. With {assumed_edits_text}, {overlap_text}."

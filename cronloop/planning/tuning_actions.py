"""Actions that change schedules to adjust the load or to stagger start times."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from cronloop.analysis import compute_budget_saving
from cronloop.analysis.edit_commands import build_edit_commands
from cronloop.analysis.tuning import TuningAnalysis
from cronloop.control import BudgetCycle, Prediction, Zone
from cronloop.control.allocation import sum_savings
from cronloop.loaders.data_quality import describe_data_quality_issue
from cronloop.model import (
    DAY,
    IntervalSchedule,
    Job,
    Scheduler,
    format_list,
    format_schedule,
    join_sentences,
    pluralize,
)
from cronloop.planning.action import Action, ActionGroup, Priority
from cronloop.planning.describe_tuning import (
    MAX_LISTED_JOB_COUNT,
    describe_convergence,
    describe_effect,
    describe_staggering_moves,
    list_disabled_job_conditions,
)

_FALLBACK_NOTE = "skip it if you make the repairs now"
_build_load_action = partial(Action, action_group=ActionGroup("Bring the load down"))


def build_tuning_actions(tuning: TuningAnalysis, is_fallback: bool) -> Iterator[Action]:
    """Yield the actions that adjust the load.

    `is_fallback` is true if the repairs alone are sufficient to reach green.
    """
    if describe_data_quality_issue(tuning.context.mesh):
        return
    actions = [
        *_build_cycle_schedule_actions(tuning, is_fallback),
        *_build_optional_load_cut_actions(tuning),
    ]
    # Each prediction builds on the previous one. Equal priorities preserve that order.
    priority = max((action.priority for action in actions), default=Priority())
    for action in actions:
        yield action if action.kind == "give-back" else replace(action, priority=priority)
    for budget_cycle in tuning.plans:
        if budget_cycle.stays_over and not (
            is_fallback or budget_cycle.budget in tuning.budgets_needing_cuts
        ):
            yield from _build_escalation_actions(budget_cycle, tuning)


def _build_edit_action(
    jobs: list[Job],
    prediction_before: Prediction,
    prediction_after: Prediction,
    budget: str,
    tuning: TuningAnalysis,
) -> Action:
    """Return the action that applies the schedules of `jobs`, without its title and advice."""
    commands, undo_commands = build_edit_commands(jobs, tuning.context)
    saving = compute_budget_saving(prediction_before, prediction_after, budget)
    return _build_load_action(
        kind="stretch",
        title="",
        commands=commands,
        undo_commands=undo_commands,
        budget=budget,
        related_jobs=jobs,
        priority=Priority(
            load_reduction=max(saving, 0) / prediction_before.policy.budget(budget).setpoint
        ),
        load=compute_budget_saving(prediction_before, prediction_after, "mesh"),
        occupancies_after=prediction_after.occupancies,
    )


def _build_cycle_schedule_actions(tuning: TuningAnalysis, is_fallback: bool) -> Iterator[Action]:
    """Yield this cycle's schedule changes, one action per budget.

    Repairs take time, so the predictions assume that none has been made.
    """
    prediction_after = tuning.baseline
    conditions = list_disabled_job_conditions(tuning)
    budget_cycles = [budget_cycle for budget_cycle in tuning.plans if budget_cycle.changes]
    for budget_cycle in sorted(
        budget_cycles, key=lambda budget_cycle: sum_savings(budget_cycle.changes) < 0
    ):
        budget = budget_cycle.budget
        jobs = [change.edited_job for change in budget_cycle.changes]
        prediction_before, prediction_after = prediction_after, prediction_after.apply_edits(jobs)
        action = _build_edit_action(jobs, prediction_before, prediction_after, budget, tuning)
        schedules_text = _describe_edits(jobs, tuning.context.mesh.scheduler)
        effect_text = describe_effect(
            "that takes", prediction_before, prediction_after, [budget], conditions
        )
        job_count_text = pluralize(len(jobs), "job")
        title = f"Lengthen the interval of {job_count_text} for {budget}"
        if sum_savings(budget_cycle.changes) < 0:
            action = replace(
                action, kind="give-back", action_group=ActionGroup("Restore intervals")
            )
            title = f"Restore the interval of {job_count_text} in {budget}"
        elif is_fallback:
            title = f"Until then, lengthen the interval of {job_count_text} for {budget}"
            effect_text = f"{effect_text.removesuffix('.')}, but {_FALLBACK_NOTE}."
        yield replace(action, title=title, advice=join_sentences(schedules_text, effect_text))
        conditions = [*conditions, f"the new schedules for {budget}"]


def _build_optional_load_cut_actions(tuning: TuningAnalysis) -> Iterator[Action]:
    """Yield the optional edits that, with the destination, are sufficient to reach green."""
    jobs, budgets = tuning.destination.cuts, tuning.budgets_needing_cuts
    if not budgets:
        return
    prediction_before = tuning.destination_prediction
    prediction_after = tuning.prediction_after_cuts
    conditions = list_disabled_job_conditions(tuning)
    if stretched_labels := [change.job.label for change in tuning.destination_changes]:
        conditions.append(
            f"{format_list(stretched_labels, MAX_LISTED_JOB_COUNT)} at the destination"
        )
    advice = join_sentences(
        f"Longer intervals cannot bring {format_list(budgets)} to green.",
        _describe_edits(jobs, tuning.context.mesh.scheduler),
        describe_effect("that takes", prediction_before, prediction_after, budgets, conditions),
        _describe_interval_restart_risk(jobs),
    )
    job_count_text = pluralize(len(jobs), "job")
    ceilings_text = "its ceiling" if len(budgets) == 1 else "their ceilings"
    yield replace(
        _build_edit_action(
            jobs,
            prediction_before,
            prediction_after,
            tuning.context.find_fullest_budget(budgets),
            tuning,
        ),
        kind="cut",
        title=f"Cut {job_count_text} for {format_list(budgets)}, or raise {ceilings_text}",
        advice=advice,
        action_group=None,
        optional=True,
    )


def _describe_edits(jobs: list[Job], scheduler: Scheduler) -> str:
    """Describe the edits of `jobs`, listing each new schedule once, after the jobs that get it."""
    labels_by_schedule = defaultdict(list)
    for job in jobs:
        schedule = format_schedule(job.schedule, scheduler) if job.enabled else None
        labels_by_schedule[schedule].append(job.label)
    disabled_labels = labels_by_schedule.pop(None, [])
    phrases = [
        f"{format_list(labels, MAX_LISTED_JOB_COUNT)} {schedule}"
        for schedule, labels in labels_by_schedule.items()
    ]
    has_shared_schedule = len(phrases) < len(jobs) - len(disabled_labels)
    schedules_text = (
        "; ".join(phrases) if has_shared_schedule else format_list(phrases, MAX_LISTED_JOB_COUNT)
    )
    return join_sentences(
        schedules_text and f"Run {schedules_text}.",
        disabled_labels and f"Disable {format_list(disabled_labels, MAX_LISTED_JOB_COUNT)}.",
    )


def _describe_interval_restart_risk(jobs: list[Job]) -> str:
    labels = [
        job.label
        for job in jobs
        if job.enabled
        and isinstance(job.schedule, IntervalSchedule)
        and job.schedule.period % DAY == 0
    ]
    advice = (
        f"An edit can restart an interval, so edit {format_list(labels)} at the usual time of day."
    )
    return advice if labels else ""


def _build_escalation_actions(
    budget_cycle: BudgetCycle, tuning: TuningAnalysis
) -> Iterator[Action]:
    """Yield the next step for a budget that stays over its setpoint after this cycle."""
    context = tuning.context
    budget_name = budget_cycle.budget
    if not context.policy.is_ceiling_enforced(budget_name):
        status = context.status[budget_name]
        worker_count = math.floor((status.occupancy or 0) / status.setpoint) + 1
        yield _build_load_action(
            kind="ceiling",
            title=f"Choose a ceiling for {budget_name}",
            advice=f"The default ceiling of {status.ceiling:,.0f} s/hr assumes one job running at "
            "all times, and no interval is lengthened until you set one. If the machine can run "
            f"{worker_count} jobs at once, put this line at the top of cronloop.toml: "
            f"ceilings.{budget_name} = {worker_count * status.ceiling:.0f}",
            # A table says nothing of its machine, so red may only reflect the default.
            priority=Priority(
                is_data_issue=status.zone == Zone.RED and not context.mesh.scheduler.has_job_list
            ),
        )
    elif budget_cycle.out_of_reach:
        yield _build_load_action(
            kind="cut",
            title=f"Cut the heaviest jobs in {budget_name}, or raise its ceiling",
            advice=describe_convergence(budget_name, tuning),
            related_jobs=[load.job for load, _, _ in tuning.find_blocking_jobs(budget_name)],
            priority=Priority(load_reduction=budget_cycle.min_load / budget_cycle.setpoint - 1),
            budget=budget_name,
            optional=True,
        )
    elif "windup" in budget_cycle.alarms:
        yield _build_load_action(
            kind="investigate",
            title=f"Look for the root cause in {budget_name}",
            advice="It has been over its setpoint for so long that tuning alone is not enough.",
            commands=context.paths.format_command("drift", "--rank=cost"),
            priority=Priority(load_reduction=(budget_cycle.error or 0) / budget_cycle.setpoint),
        )
    elif not budget_cycle.changes and budget_cycle.cooling and (budget_cycle.remaining or 0) >= 0:
        yield _build_load_action(
            kind="wait",
            title=f"Tune {budget_name} again in the next cycles",
            advice="The jobs that can be tuned are in cooldown.",
            commands=context.paths.format_command("tune", "--record"),
            budget=budget_name,
        )


def build_stagger_actions(tuning: TuningAnalysis) -> Iterator[Action]:
    """Yield the action that staggers start times, if that is advised."""
    if tuning.stagger_plan.advised:
        moves = tuning.stagger_plan.moves
        commands, undo_commands = build_edit_commands(
            (move.edited_job for move in moves), tuning.context
        )
        yield Action(
            kind="spread",
            title=f"Stagger {pluralize(len(moves), 'job')}",
            advice=describe_staggering_moves(tuning),
            related_jobs=[move.job for move in moves],
            commands=commands,
            undo_commands=undo_commands,
            load=0.0,
        )

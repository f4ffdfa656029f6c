"""Messages about the tuning cycle, the anti-windup state and staggering moves."""

from collections.abc import Iterator

from cronloop.analysis.edit_commands import build_edit_commands
from cronloop.analysis.staggering import describe_measured_overlap
from cronloop.analysis.tuning import TuningAnalysis
from cronloop.control import Zone
from cronloop.loaders.data_quality import describe_data_quality_issue
from cronloop.messages import Block, Commands, Paragraph, Table
from cronloop.model import format_list, format_load_with_unit, join_sentences, pluralize
from cronloop.planning.describe_tuning import (
    MAX_LISTED_JOB_COUNT,
    describe_convergence,
    describe_effect,
    describe_staggering_moves,
    list_disabled_job_conditions,
)
from cronloop.tables import tuning as tuning_tables
from cronloop.tables.budgets import build_budget_status_table
from cronloop.tables.columns import index_by_job_label, select_nonempty_columns

_ALARM_PHRASES = {
    "windup": "has hit the windup clamp: look for the root cause",
    "overshoot": "is oscillating, so its Kp is cut",
}


def render_anti_windup_status(tuning: TuningAnalysis) -> Iterator[Block]:
    budget_table = build_budget_status_table(tuning.context).join(
        tuning_tables.build_budget_plans_table(tuning)
    )
    budget_table = budget_table.loc[[plan.budget for plan in tuning.plans]]
    yield Table(
        select_nonempty_columns(
            budget_table, "zone occupancy error kp adjustment predicted integral"
        )
    )
    for plan in tuning.plans:
        for alarm in plan.alarms:
            yield Paragraph(f"{plan.budget} {_ALARM_PHRASES[alarm]}.", "strong")
    if not any(plan.alarms for plan in tuning.plans):
        yield Paragraph("Anti-windup: no saturation or oscillation alarm.")
    for plan in tuning.plans:
        integral_limit = tuning.context.policy.windup_limit * plan.setpoint
        if (plan.integral or 0) >= integral_limit and "windup" not in plan.alarms:
            yield Paragraph(
                f"The integral of {plan.budget} is already at its clamp. This is its first cycle, "
                "and one cycle is no windup, so the alarm would come in the next."
            )


def render_tuning_cycle(tuning: TuningAnalysis, is_recorded: bool = False) -> Iterator[Block]:
    mesh = tuning.context.mesh
    for budget_name in tuning.budgets_to_tune:
        yield Paragraph(describe_convergence(budget_name, tuning))
    yield Paragraph(_describe_cycle_headline(tuning), "strong")
    changes_table = index_by_job_label(tuning_tables.build_changes_table(tuning), mesh)
    yield Table(changes_table[["budget", "old", "new", "share", "saving", "clamped"]])
    for plan in tuning.plans:
        if plan.cut_off:
            clamped_load_text = (
                f"{format_load_with_unit(plan.cut_off, plan.budget)} in {plan.budget}"
            )
            yield Paragraph(f"The clamp deferred {clamped_load_text}, for later cycles.")
        if plan.cooling and plan.is_over:
            cooling_jobs_text = format_list(
                [load.job.label for load in plan.cooling], MAX_LISTED_JOB_COUNT
            )
            yield Paragraph(f"Cooling down in {plan.budget}: {cooling_jobs_text}.")

    if tuning.cycle.changes:
        edited_jobs = [change.edited_job for change in tuning.cycle.changes]
        commands, undo_commands = build_edit_commands(edited_jobs, tuning.context)
        yield Commands(commands, mesh.scheduler.apply_instructions or "Apply:")
        yield Commands(undo_commands, "To undo:")
        yield Paragraph(mesh.scheduler.reschedule_note)
    yield from render_edits_to_reach_green(tuning)
    yield from _render_recording_status(tuning, is_recorded)


def render_edits_to_reach_green(tuning: TuningAnalysis) -> Iterator[Block]:
    """Yield the destination, if it differs from the current cycle's changes."""
    if summary := describe_destination(tuning):
        yield Paragraph(summary, "strong")
        yield from render_destination_table_and_commands(tuning)


def render_destination_table_and_commands(tuning: TuningAnalysis) -> Iterator[Block]:
    """Yield the destination table, and the commands that the current cycle does not include."""
    context = tuning.context
    table = index_by_job_label(tuning_tables.build_destination_table(tuning), context.mesh)
    yield Table(
        table[["old", "new", *(f"saving_{budget_name}" for budget_name in tuning.budgets_to_tune)]]
    )

    cycle_schedules = {change.job.id: change.new for change in tuning.cycle.changes}
    edited_jobs = [
        change.edited_job
        for change in tuning.destination_changes
        if cycle_schedules.get(change.job.id) != change.new
    ]
    commands, _ = build_edit_commands(edited_jobs, context)
    additional_jobs = [job for job in edited_jobs if job.id not in cycle_schedules]
    _, undo_commands = build_edit_commands(additional_jobs, context)
    caption = "To go there at once, run these:"
    if shared_job_ids := cycle_schedules.keys() & {
        change.job.id for change in tuning.destination_changes
    }:
        preceding_step_text = (
            "today's step"
            if shared_job_ids == cycle_schedules.keys()
            else "the rest of today's step"
        )
        caption = f"To go there at once, run these after {preceding_step_text}:"
    yield Commands(commands, caption)
    yield Commands(undo_commands, "To undo the others:" if shared_job_ids else "To undo:")


def describe_destination(tuning: TuningAnalysis) -> str:
    """Describe the destination's effect, or return "" if it adds nothing to the current cycle."""
    cycle_changes = {change.job.id: change for change in tuning.cycle.changes if change.saving > 0}
    destination_schedules = {change.job.id: change.new for change in tuning.destination_changes}
    if not destination_schedules or destination_schedules == {
        job_id: change.new for job_id, change in cycle_changes.items()
    }:
        return ""
    subject = (
        f"the destination's new schedules for {pluralize(len(destination_schedules), 'job')} take"
    )
    before, after = tuning.baseline, tuning.destination_prediction
    skipped_labels = [
        change.job.label
        for job_id, change in cycle_changes.items()
        if job_id not in destination_schedules
    ]
    skipped_text = format_list(skipped_labels, len(skipped_labels))
    return join_sentences(
        describe_effect(
            subject, before, after, tuning.budgets_to_tune, list_disabled_job_conditions(tuning)
        ),
        skipped_labels and f"For that, leave {skipped_text} out of today's step.",
    )


def _describe_cycle_headline(tuning: TuningAnalysis) -> str:
    if describe_data_quality_issue(tuning.context.mesh):
        return "No edit is advised."
    plans = tuning.plans
    if changed_budgets := [plan.budget for plan in plans if plan.changes]:
        changes = tuning.cycle.changes
        subject = f"this cycle changes {pluralize(len(changes), 'job')}, and takes"
        after = tuning.baseline.apply_edits(change.edited_job for change in changes)
        conditions = list_disabled_job_conditions(tuning)
        return describe_effect(subject, tuning.baseline, after, changed_budgets, conditions)
    over_setpoint_budgets = [plan.budget for plan in plans if plan.stays_over]
    if any(map(tuning.context.policy.is_ceiling_enforced, over_setpoint_budgets)):
        consequence_text = f"{format_list(over_setpoint_budgets)} will stay over the setpoint"
        return f"No interval can be lengthened in this cycle, so {consequence_text}."
    if over_setpoint_budgets:
        return "No interval is lengthened until you choose a ceiling for this machine."
    if unknown_budgets := [plan.budget for plan in plans if plan.zone == Zone.UNKNOWN]:
        budgets_text = format_list(unknown_budgets)
        return f"The load of {budgets_text} is unknown, so it cannot be tuned."
    return "No interval needs to change."


def _render_recording_status(tuning: TuningAnalysis, is_recorded: bool) -> Iterator[Block]:
    context = tuning.context
    if tuning.has_later_recorded_cycle:
        message = f"The cycle of {tuning.state.day} is already recorded"
        yield Paragraph(f"{message}, so this earlier one starts from a fresh state.")
    elif is_recorded:
        yield Paragraph(f"Recorded as cycle {tuning.cycle.state.cycles}, of {context.day}.")
    elif tuning.cycle.changes and tuning.has_no_what_if_or_overrides:
        caption = "To keep the anti-windup state between cycles, record before you apply:"
        yield Commands(context.paths.format_command("tune", "--record"), caption)
    elif tuning.cycle.changes:
        yield Paragraph("These changes follow settings or a what-if that no config holds.")


def render_staggering(tuning: TuningAnalysis) -> Iterator[Block]:
    staggering = tuning.stagger_plan
    if staggering.why_not:
        yield Paragraph(staggering.why_not)
    else:
        yield Paragraph(f"The plan has {pluralize(len(staggering.moves), 'move')}.")
        yield Paragraph(describe_staggering_moves(tuning))
        yield Paragraph(describe_measured_overlap(staggering.measured, staggering.overlap_before))
        moved_jobs = [move.edited_job for move in staggering.moves]
        commands, undo_commands = build_edit_commands(moved_jobs, tuning.context)
        yield Commands(commands, "To apply:")
        yield Commands(undo_commands, "To undo:")

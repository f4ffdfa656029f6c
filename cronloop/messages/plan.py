"""Messages about the action plan, and the follow-up on the previous audit."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import pandas as pd

from cronloop.analysis.budgets import is_measured_over_setpoint
from cronloop.messages import Block, Bullets, Commands, Heading, Paragraph, Table, tuning
from cronloop.messages import budgets as budget_messages
from cronloop.messages.plan_items import PlanItem, PlanItemLine, build_plan_items
from cronloop.model import (
    DateFormatter,
    format_list,
    format_load_change,
    format_sentence,
    join_sentences,
    pluralize,
)
from cronloop.planning.action_plan import ActionPlan
from cronloop.planning.follow_up import APPLIED_STATUSES, AuditDiff

_VERB_BY_ACTION_KIND = {
    "disable": "disabling",
    "repair": "repairing",
    "shorten": "shortening",
    "tokens": "trimming",
    "cost": "trimming",
}


def render_action_plan(action_plan: ActionPlan) -> Iterator[Block]:
    yield Paragraph(describe_plan_summary(action_plan), "strong")
    stopped_text = describe_stopped_scheduler(action_plan)
    yield Paragraph(stopped_text, "strong")
    if not action_plan.actions:
        yield Paragraph("Nothing else needs doing." if stopped_text else "Nothing needs doing.")
    yield from _render_plan_items(build_plan_items(action_plan), action_plan)
    if action_plan.spread.has_significant_overlap:
        yield Paragraph(action_plan.spread.why_not)
    if any(action.undo_commands for action in action_plan.actions):
        yield Paragraph(action_plan.context.mesh.scheduler.apply_instructions, "aside")
    yield from budget_messages.render_data_notes(action_plan.unreported_data_quality_notes)


def render_prerequisite_items(action_plan: ActionPlan) -> Iterator[Block]:
    """Yield the plan items to apply before any interval is stretched."""
    if prerequisite_items := [
        item
        for item in build_plan_items(action_plan)
        if item.actions[0].is_load_reducing or item.actions[0].priority.is_data_issue
    ]:
        yield Heading("First")
        yield from _render_plan_items(prerequisite_items, action_plan)


def _render_plan_items(plan_items: Iterable[PlanItem], action_plan: ActionPlan) -> Iterator[Block]:
    for item_number, item in enumerate(plan_items, 1):
        yield Heading(f"{item_number}. {item.title}")
        yield Paragraph(item.text)
        yield Bullets([_format_item_line(line) for line in item.lines])
        yield from render_item_commands(item)
        if item.has_destination:
            yield from tuning.render_edits_to_reach_green(action_plan.tuning)


def _format_item_line(line: PlanItemLine) -> str:
    jobs_text = format_list([job.label for job in line.jobs])
    return f"{jobs_text}: {line.text}" if jobs_text else line.text


def render_item_commands(item: PlanItem) -> Iterator[Block]:
    yield Paragraph(item.caution)
    yield Commands(item.commands)
    yield Commands(item.undo_commands, "To undo:")


def describe_plan_verdict(action_plan: ActionPlan) -> str:
    """Return a one-sentence summary, followed by the job that dominates the load, if any."""
    return join_sentences(
        _describe_plan_briefly(action_plan),
        budget_messages.describe_dominant_job(action_plan.context),
    )


def _describe_plan_briefly(action_plan: ActionPlan) -> str:
    zones_text = budget_messages.describe_zones_briefly(action_plan.context)
    if action_plan.actions_sufficient_for_green:
        return f"{zones_text}, and {_describe_sufficient_actions(action_plan)}."
    if job_count := action_plan.flagged_job_count_if_all_green:
        return f"{zones_text}, but {pluralize(job_count, 'job')} should be checked."
    return f"{zones_text}{budget_messages.describe_scheduling_restriction(action_plan.context)}."


def describe_plan_summary(action_plan: ActionPlan) -> str:
    """Describe the zones, and the first actions that suffice to reach green."""
    saturation_texts = [
        finding.text for finding in action_plan.health.list_active_findings("saturated")
    ]
    context = action_plan.context
    gap_texts = [
        budget_messages.describe_occupancy_vs_measured_load(budget_name, context)
        for budget_name in context.budgets
        if is_measured_over_setpoint(budget_name, context)
    ]
    if action_plan.actions_sufficient_for_green:
        advice = format_sentence(_describe_sufficient_actions(action_plan))
    else:
        job_count = action_plan.flagged_job_count_if_all_green
        advice = f"But check {pluralize(job_count, 'job')}." if job_count else ""
    return join_sentences(
        budget_messages.describe_zones(context), *saturation_texts, *gap_texts[:1], advice
    )


def _describe_sufficient_actions(action_plan: ActionPlan) -> str:
    """Describe the actions that reach green, naming every edit that the prediction assumes."""
    labels_by_verb = defaultdict(list)
    for action in action_plan.actions_sufficient_for_green:
        assert action.job
        label = action.job.label
        if action.job_without_failures:
            label += f" (its failures and its {format_list(list(action.reverted_drifts))})"
        labels_by_verb[_VERB_BY_ACTION_KIND[action.kind]].append(label)
    steps = [
        f"{verb} {format_list(labels, len(labels))}" for verb, labels in labels_by_verb.items()
    ]
    prediction = action_plan.predict_repaired_loads(action_plan.actions_sufficient_for_green)
    non_green_budgets = [
        budget_name
        for budget_name in action_plan.context.budgets
        if not prediction.is_green(budget_name)
    ]
    exception_clause = f", apart from {format_list(non_green_budgets)}" if non_green_budgets else ""
    return f"{' and '.join(steps)} is enough for green{exception_clause}"


def describe_stopped_scheduler(action_plan: ActionPlan) -> str:
    return join_sentences(
        *(finding.text for finding in action_plan.health.list_active_findings("stopped"))
    )


def render_follow_up_tables(audit_diff: AuditDiff) -> Iterator[Block]:
    tables_by_title = {
        "Budgets": pd.DataFrame([zone for zone in audit_diff.zones if zone.was or zone.now]),
        "Its advice": pd.DataFrame(audit_diff.advice),
        "Drift": pd.DataFrame(audit_diff.drift),
        "Retirements": pd.DataFrame(audit_diff.retirement),
    }
    for title, table in tables_by_title.items():
        table = table.drop(columns=["job_id", "name"], errors="ignore")
        yield Table(table.rename(columns={"label": "job"}), title)


def describe_budget_changes(audit_diff: AuditDiff, date_formatter: DateFormatter) -> str:
    """Describe the load of each budget in use, and any change of zone, since the previous audit."""
    texts_by_change: dict[object, str] = {}  # the mesh often repeats its only category
    for change in audit_diff.zones:
        text = format_load_change(change.was, change.now, change.budget)
        if change.zone_was != change.zone_now:
            text += f" ({change.zone_was} to {change.zone_now})"
        if change.was or change.now:
            texts_by_change.setdefault((change.was, change.now), text)
    previous_date = date_formatter.format_date(audit_diff.as_of.timestamp())
    return (
        f"Since the audit of {previous_date}: {'; '.join(texts_by_change.values()) or 'no load'}."
    )


def describe_audit_diff(audit_diff: AuditDiff, date_formatter: DateFormatter) -> str:
    applied_advice = [
        follow_up for follow_up in audit_diff.advice if follow_up.applied in APPLIED_STATUSES
    ]
    outcomes = [follow_up.worked for follow_up in applied_advice if follow_up.worked is not None]
    labels_by_status = defaultdict(list)
    for follow_up in audit_diff.advice:
        labels_by_status[follow_up.applied].append(follow_up.label)
    unnecessary_count = len(labels_by_status["not needed"])
    recovered_labels = labels_by_status["recovered"]
    reversed_labels = labels_by_status["reversed"]
    still_slower_labels = [transition.label for transition in audit_diff.still_slower]
    still_slower_prefix = "Still slow, but steady because the change is older than the look-back"
    advice_text = pluralize(len(audit_diff.advice), "advised change")
    return join_sentences(
        describe_budget_changes(audit_diff, date_formatter),
        audit_diff.advice
        and f"Of its {advice_text}, {len(applied_advice)} can be seen in the jobs' definitions.",
        outcomes
        and (
            f"Of those, there are enough new runs to evaluate {len(outcomes)}, "
            f"and {sum(outcomes)} worked."
        ),
        unnecessary_count and f"{unnecessary_count} turned out not to be needed.",
        recovered_labels and f"Recovered without that change: {format_list(recovered_labels)}.",
        still_slower_labels and f"{still_slower_prefix}: {format_list(still_slower_labels)}.",
        reversed_labels and f"Changed against the advice: {format_list(reversed_labels)}.",
    )

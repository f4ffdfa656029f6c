"""Messages about retirement decisions."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from cronloop.analysis.edit_commands import add_caveats
from cronloop.analysis.retirement.review import RetirementReview, list_decision_remarks
from cronloop.loaders.data_quality import describe_data_quality_issue
from cronloop.messages import Block, Bullets, Commands, Paragraph, Table
from cronloop.model import format_list, join_sentences, pluralize
from cronloop.tables.columns import index_by_job_label, select_nonempty_columns
from cronloop.tables.retirement import build_retirement_table

_MAX_LISTED_ONE_SHOT_COUNT = 50
_OUTCOME_PHRASES = {
    "retire": "to retire",
    "deferred": "to retire later",
    "keep-disabled": "to keep",
    "keep-disabled-investigate": "to investigate",
    "revive-candidate": "to revive if there is room",
}
_MAX_ALWAYS_NAMED_JOB_COUNT = 3  # jobs are named even if a remark applies to all of them


def render_retirement_decisions(
    retirement: RetirementReview, is_recorded: bool = False
) -> Iterator[Block]:
    yield Paragraph(describe_retirement_headline(retirement), "strong")
    table = index_by_job_label(build_retirement_table(retirement), retirement.context.mesh)
    if not retirement.context.policy.spending_budgets:
        table["measure"] = None
    yield Table(
        select_nonempty_columns(table, "outcome deferred contribution measure idle_days evidence")
    )
    yield Bullets(list(_describe_grouped_remarks(retirement)))
    if one_shot_labels := [job.label for job in retirement.expired_one_shots]:
        yield Paragraph(
            f"Expired one-shots: {format_list(one_shot_labels, _MAX_LISTED_ONE_SHOT_COUNT)}."
        )
    yield from _render_removal_commands(retirement, is_recorded)
    yield from _render_revival_candidates(retirement)


def describe_retirement_headline(retirement: RetirementReview) -> str:
    decisions = retirement.decisions
    outcome_counts = Counter(
        "deferred" if decision.is_deferred else decision.outcome.value for decision in decisions
    )
    outcomes_text = format_list(
        [
            f"{job_count} {_OUTCOME_PHRASES[outcome]}"
            for outcome, job_count in outcome_counts.items()
        ]
    )
    message = f"{pluralize(len(decisions), 'disabled job')}: {outcomes_text}."
    if not decisions:
        message = "No recurring job is disabled, so there is nothing to retire."
    one_shot_count = len(retirement.expired_one_shots)
    return join_sentences(
        message,
        one_shot_count and f"{pluralize(one_shot_count, 'expired one-shot')} can be removed.",
    )


def _describe_grouped_remarks(retirement: RetirementReview) -> Iterator[str]:
    """Yield each distinct remark once, prefixed by the jobs that it applies to."""
    labels_by_remark = defaultdict(list)
    for decision in retirement.decisions:
        for remark in list_decision_remarks(decision, retirement):
            labels_by_remark[remark].append(decision.job.label)
    for remark, job_labels in labels_by_remark.items():
        applies_to_all = len(job_labels) == len(retirement.decisions) > _MAX_ALWAYS_NAMED_JOB_COUNT
        yield f"{'All' if applies_to_all else format_list(job_labels)}: {remark}"


def _render_removal_commands(retirement: RetirementReview, is_recorded: bool) -> Iterator[Block]:
    paths = retirement.context.paths
    commands = retirement.build_removal_commands(
        retirement.retiring_jobs + retirement.expired_one_shots
    )
    if describe_data_quality_issue(retirement.context.mesh):
        commands = ()
    if is_recorded and paths.state_directory:
        subject = "The decisions, and the definitions of the jobs to remove,"
        yield Paragraph(f"{subject} are recorded in {paths.state_directory.path}.")
        yield Commands(commands, "To remove them:")
    elif commands:
        caption = "Record first, which keeps each definition. Then remove these jobs:"
        yield Commands(paths.format_command("retire", "--record") + commands, caption)


def _render_revival_candidates(retirement: RetirementReview) -> Iterator[Block]:
    context = retirement.context
    scheduler = context.mesh.scheduler
    lines = []
    enable_commands = []
    for job_id, admission in retirement.revival_admissions.items():
        job = context.mesh.jobs_by_id[job_id]
        verdict = context.drift[job_id].verdict.replace("-", " ")
        lines.append(f"{job.label} ({verdict}) is still used. Is there room? {admission.text}")
        if admission.allowed:
            enable_commands.append((job, scheduler.format_job_command("enable", job)))
    yield Bullets(lines, "Revive candidates")
    caption = "To revive one (check again before the next, since each was checked alone):"
    yield Commands(add_caveats(enable_commands, scheduler), caption)

"""The plan's action for retirements."""

from collections.abc import Iterator

from cronloop.analysis.retirement.review import RetirementReview
from cronloop.model import format_list, join_sentences, pluralize
from cronloop.planning.action import LOW_PRIORITY_GROUP, Action, Priority, PriorityTier


def build_retirement_actions(retirement: RetirementReview) -> Iterator[Action]:
    """Yield one action that retires all unmuted jobs whose retirement is not deferred."""
    context = retirement.context
    retiring_jobs = [job for job in retirement.retiring_jobs if not context.is_muted(job)]
    if not retiring_jobs:
        return
    delivering_labels = [job.label for job in retiring_jobs if job.delivers_output]
    jobs_text = format_list([job.label for job in retiring_jobs])
    rationale = f"{jobs_text}: long disabled, too small to matter, and with no use found."
    subject = format_list(delivering_labels)
    if len(delivering_labels) == len(retiring_jobs):
        subject = "Each" if len(retiring_jobs) > 1 else "It"
    delivery_warning = (
        f"{subject} would deliver to a person: ask first." if delivering_labels else ""
    )
    yield Action(
        kind="retire",
        title=f"Retire {pluralize(len(retiring_jobs), 'job')}",
        advice=join_sentences(rationale, delivery_warning),
        commands=context.paths.format_command("retire", "--record")
        + retirement.build_removal_commands(retiring_jobs),
        action_group=LOW_PRIORITY_GROUP,
        priority=Priority(tier=PriorityTier.RETIREMENT),
        load=0.0,
    )

"""Displays an audit's messages by topic, using the same blocks as the CLI commands."""

from collections.abc import Callable, Iterable
from itertools import islice

from IPython.display import display

from cronloop.analysis.describe_drift import describe_drift_result
from cronloop.audit import Audit
from cronloop.drift import Drift
from cronloop.drift.job_drift import exclude_repeated_drifts
from cronloop.messages import (
    Block,
    Bullets,
    Heading,
    Paragraph,
    Table,
    bill,
    drift,
    health,
    plan,
    retirement,
    tuning,
)
from cronloop.messages import budgets as budget_messages
from cronloop.messages.quarter import render_quarter_summary
from cronloop.model import InputError
from cronloop.notebook.display import display_blocks

_MAX_FIGURE_COUNT = 12
RENDERER_BY_TOPIC: dict[str, Callable[[Audit], Iterable[Block]]] = {
    "quarter": lambda audit: render_quarter_summary(audit.agenda),
    "plan": lambda audit: plan.render_action_plan(audit.agenda),
    "budgets": lambda audit: budget_messages.render_budget_status(audit.context),
    "bill": lambda audit: [Paragraph(bill.describe_quarter_spending(audit.context))],
    "peaks": lambda audit: budget_messages.render_peak_hours(audit.peaks, audit.context),
    "findings": lambda audit: health.render_findings(audit.health),
    "notes": lambda audit: budget_messages.render_data_notes(list(audit.mesh.notes)),
    "tuning": lambda audit: tuning.render_tuning_cycle(audit.tuning),
    "guard": lambda audit: tuning.render_anti_windup_status(audit.tuning),
    "spread": lambda audit: tuning.render_staggering(audit.tuning),
    "drift": lambda audit: drift.render_drift_summary(audit.drifts),
    "comparison": lambda audit: drift.render_comparisons(audit.comparisons(), audit.context),
    "retirement": lambda audit: retirement.render_retirement_decisions(audit.agenda.retirement),
}


def tell(audit: Audit, topic: str) -> None:
    """Display the messages and commands for a topic. Its tables are in `audit.tables`.

    Parameters
    ----------
    audit : Audit
        The audit to describe.
    topic : str
        One of quarter, plan, budgets, bill, peaks, findings, notes, tuning, guard, spread, drift,
        comparison or retirement.
    """
    if topic not in RENDERER_BY_TOPIC:
        raise InputError(
            f"There is no topic {topic!r}. The topics are {', '.join(RENDERER_BY_TOPIC)}."
        )
    display_blocks(
        block for block in RENDERER_BY_TOPIC[topic](audit) if not isinstance(block, Table)
    )


def evidence(audit: Audit, job: str | None = None, measure: str | None = None) -> None:
    """Display a job's drift description, findings and figures.

    Parameters
    ----------
    audit : Audit
        The audit that contains the job.
    job : str, optional
        A job id or name. By default, the action plan's jobs and then other drifting jobs, up to 12
        figures.
    measure : {"seconds", "tokens", "cost"}, optional
        By default, each that has a distinct result.
    """
    selected_job = None if job is None else audit.mesh.find(str(job))
    all_drifts = (
        _list_planned_or_enabled_job_drifts(audit)
        if selected_job is None
        else [item for item in audit.drifts.all_drifts if item.job.id == selected_job.id]
    )
    drifts = (job_drift for job_drift in all_drifts if measure in (None, job_drift.measure))
    for job_drift in islice(exclude_repeated_drifts(drifts), _MAX_FIGURE_COUNT):
        is_run_time = not job_drift.measure.is_spending
        findings = audit.health.get_job_findings(job_drift.job) if is_run_time else []
        title = job_drift.job.label + ("" if is_run_time else f", in {job_drift.measure}")
        description = Paragraph(describe_drift_result(job_drift, audit.context))
        display_blocks(
            [Heading(title), description, Bullets([finding.text for finding in findings])]
        )
        if job_drift.samples or job_drift.failed_runs:
            display(audit.plot(job_drift.job.id, measure=job_drift.measure))


def _list_planned_or_enabled_job_drifts(audit: Audit) -> list[Drift]:
    """Return the drifts of the action plan's jobs, then those of other enabled, drifting jobs."""
    drift_by_key = {
        (job_drift.job.id, job_drift.measure): job_drift for job_drift in audit.drifts.all_drifts
    }
    keys = [(action.job.id, action.measure) for action in audit.agenda.actions if action.job]
    keys += [
        key
        for key, job_drift in drift_by_key.items()
        if job_drift.drifting and job_drift.job.enabled
    ]
    return [drift_by_key[key] for key in dict.fromkeys(keys)]

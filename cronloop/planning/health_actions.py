"""Actions for health findings and for data-quality problems."""

import math
from collections.abc import Iterator
from dataclasses import replace

from cronloop.analysis import AnalysisContext
from cronloop.analysis.edit_commands import build_edit_commands
from cronloop.analysis.health.assessment import HealthAssessment
from cronloop.analysis.health.finding import Finding
from cronloop.loaders.data_quality import describe_data_quality_issue, describe_unlogged_jobs
from cronloop.model import Job, Measure, format_list, join_sentences
from cronloop.planning.action import (
    LOW_PRIORITY_GROUP,
    MIN_SAVING_FRACTION,
    Action,
    ActionGroup,
    Priority,
    PriorityTier,
    compute_action_priority,
)

# Below this fraction of the load, unlogged jobs do not make the other values unreliable.
_MIN_UNLOGGED_LOAD_FRACTION = 0.1
MAX_TITLE_JOB_COUNT = 3
_REPAIR_TEMPLATE = ("repair", "Repair {}")
_INVESTIGATE_TEMPLATE = ("investigate", "Find out what stops {}")
# (action kind, title) by kind of job-level finding. Other kinds of finding get no action.
_ACTION_TEMPLATES = {
    "never-succeeds": _REPAIR_TEMPLATE,
    "timing-out": _REPAIR_TEMPLATE,
    "failing": _REPAIR_TEMPLATE,
    "backed-off": _REPAIR_TEMPLATE,
    "always-skipped": _REPAIR_TEMPLATE,
    "stuck": _REPAIR_TEMPLATE,
    "not-delivered": ("repair", "Repair the delivery of {}"),
    "runaway": ("repair", "Stop {} from running too often"),
    "extra-runs": ("repair", "Find out why {} runs more often than it is due"),
    "invalid-schedule": ("repair", "Mend {}"),
    "never-fires": _INVESTIGATE_TEMPLATE,
    "silent": _INVESTIGATE_TEMPLATE,
    "missed-fires": _INVESTIGATE_TEMPLATE,
    "always-cancelled": _INVESTIGATE_TEMPLATE,
    "auto-disabled": ("investigate", "Repair {}, then enable it again"),
    "duplicate": ("investigate", "Check whether {} is meant to run twice"),
    "repeating": ("investigate", "Check that {} still works"),
    "cache-lost": ("tokens", "Restore the prompt cache of {}"),
    "overrun": ("shorten", "Shorten {} or run it less often"),
    "near-timeout": ("shorten", "Speed up {} or raise its timeout"),
}
ACTIONABLE_FINDING_KINDS = tuple(_ACTION_TEMPLATES)
# Failure reasons for which one fix applies to every affected job.
_SHARED_FAILURE_REASONS = ("auth", "quota", "provider", "model", "delivery", "scheduler")


def build_job_health_actions(health: HealthAssessment) -> Iterator[Action]:
    """Yield a repair or a disabling for each actionable job-level finding."""
    for finding in health.list_active_findings(*ACTIONABLE_FINDING_KINDS):
        assert finding.job
        action = _build_repair_action(finding.job, finding, health.context)
        if health.disablings.get(finding.job.id) is finding:
            action = _build_disable_action(action, finding.job, finding, health.context)
        if (
            finding.kind != "cache-lost"
            or action.priority.load_reduction
            or action.priority.waste_fraction >= MIN_SAVING_FRACTION
        ):
            yield action


def _build_repair_action(job: Job, finding: Finding, context: AnalysisContext) -> Action:
    kind, title = _ACTION_TEMPLATES[finding.kind]
    has_runs = finding.kind != "invalid-schedule"
    return Action(
        kind=kind,
        title=title.format(job.label),
        job_messages=(finding.message_with_reason,),
        advice=finding.advice,
        commands=context.paths.format_command("drift", f"--job={job.id}") if has_runs else (),
        job=job,
        action_group=_choose_action_group(finding, context),
        priority=compute_action_priority(job, context, finding.lost_fraction),
        finding=finding,
    )


def _build_disable_action(
    repair_action: Action, job: Job, finding: Finding, context: AnalysisContext
) -> Action:
    disabled_job = replace(job, state="disabled")
    commands, undo_commands = build_edit_commands([disabled_job], context)
    title = f"Disable {job.label} until it is repaired"
    if finding.kind == "duplicate":
        title = f"Disable the duplicate {job.label}"
    return replace(
        repair_action,
        kind="disable",
        title=title,
        commands=commands,
        undo_commands=undo_commands,
        edited_job=disabled_job,
        action_group=ActionGroup("Disable {jobs}"),
        priority=compute_action_priority(job, context, finding.lost_fraction, is_disabling=True),
    )


def _choose_action_group(finding: Finding, context: AnalysisContext) -> ActionGroup | None:
    """Return the group that `finding` shares with findings of the same cause, or None."""
    if finding.kind == "invalid-schedule":
        return ActionGroup("Fix {jobs} that are never due")
    if finding.kind == "missed-fires":
        return ActionGroup("Find out why {jobs} miss scheduled runs")
    if finding.reason in _SHARED_FAILURE_REASONS:
        return ActionGroup("Repair {jobs} that fail for one reason", finding.advice)
    if not finding.start_time:
        return None
    onset_text = context.mesh.date_formatter.format_date(finding.start_time)
    onset_advice = f"It began on {onset_text}: look at what changed then."
    if finding.kind == "silent":
        return ActionGroup("Find out what stopped {jobs}", onset_advice)
    return ActionGroup("Repair {jobs} that began to fail together", onset_advice)


def build_mesh_health_actions(health: HealthAssessment) -> Iterator[Action]:
    """Yield the actions for data-quality problems and mesh-level findings."""
    context = health.context
    scheduler = context.mesh.scheduler
    if describe_data_quality_issue(context.mesh) or context.mesh.unlogged_jobs:
        yield _build_data_quality_action(context)
    if crontab_line := context.paths.format_collect_crontab_line(context.mesh, context.policy):
        retention_text = f"{scheduler.title} keeps {scheduler.retention_description}."
        remedy = "A line in your crontab keeps the rest."
        yield Action(
            kind="collect",
            title="Keep a longer history",
            advice=f"{retention_text} {remedy}",
            commands=(crontab_line,),
            covered_notes=(
                f"{retention_text} Keep a longer history with this crontab line: {crontab_line}",
            ),
            action_group=LOW_PRIORITY_GROUP,
            priority=Priority(tier=PriorityTier.DEFERRABLE),
        )
    for finding in health.list_active_findings("uncounted"):
        yield _build_missing_counts_action(finding, context)

    for finding in health.list_active_findings("often-down"):
        remedy = "Check whether its machine sleeps, or the scheduler stops."
        yield Action(
            kind="investigate",
            title="Find out why the scheduler misses scheduled runs",
            advice=f"{finding.text} {remedy}",
            priority=Priority(lost_fraction=finding.lost_fraction),
        )


def _build_missing_counts_action(finding: Finding, context: AnalysisContext) -> Action:
    """Return the action that asks for a budget's missing token counts or costs.

    It ranks first only if the missing values make the zone unknown, or have no upper bound.
    """
    budget = finding.budget or ""
    prediction = context.prediction
    unknown_load_bound = prediction.get_unknown_load_bound(budget)
    is_urgent = prediction.get_occupancy(budget) is None or math.isinf(unknown_load_bound)
    jobs_text = format_list([job.label for job in finding.jobs], MAX_TITLE_JOB_COUNT) or "the jobs"
    return Action(
        kind="ceiling",
        title=f"Log the {'token counts' if budget == 'tokens' else budget} of {jobs_text}",
        advice=finding.text,
        related_jobs=finding.jobs,
        action_group=None if is_urgent else LOW_PRIORITY_GROUP,
        priority=Priority(is_data_issue=is_urgent),
    )


def _build_data_quality_action(context: AnalysisContext) -> Action:
    """Return the action for logs that are stale, incomplete or unreadable."""
    mesh = context.mesh
    remedy = command = None
    unlogged_load = sum(context.get_load(job).occupancy or 0 for job in mesh.unlogged_jobs)
    unlogged_fraction = unlogged_load / context.total_loads[Measure.SECONDS]
    if mesh.log_lag_seconds or mesh.unlogged_jobs:
        title = "Find out why the logs lag the job states"
        remedy = (
            "If this is a copy, copy the run logs again. "
            "If not, the scheduler has stopped writing them."
        )
        latest_job = max(
            mesh.unlogged_jobs or mesh.current_jobs, key=lambda job: job.last_run.start or 0
        )
        command = mesh.scheduler.format_run_history_command(latest_job)
    elif mesh.scheduler.missing_data_hint:
        title = "Enable the logging of run times"
    else:
        title = "Let cronloop read every file"
    issue = describe_data_quality_issue(mesh) or ""
    read_errors = mesh.scheduler.read_errors
    return Action(
        kind="data",
        related_jobs=mesh.unlogged_jobs,
        title=title,
        advice=join_sentences(
            issue or describe_unlogged_jobs(mesh),
            remedy,
            issue and "Until then, no edit is advised.",
        ),
        # The read errors make one issue, but each is a note of its own.
        covered_notes=read_errors if issue == " ".join(read_errors) else (issue,),
        priority=Priority(
            is_data_issue=bool(issue) or unlogged_fraction >= _MIN_UNLOGGED_LOAD_FRACTION,
            waste_fraction=unlogged_fraction,
        ),
        commands=(command,) if command else (),
    )

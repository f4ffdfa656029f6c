"""Messages about health findings, and about the alerts that the daily check raises for them."""

from collections import defaultdict
from collections.abc import Iterator

from cronloop.analysis import AnalysisContext
from cronloop.analysis.health.assessment import HealthAssessment
from cronloop.analysis.health.finding import FAILURE_KINDS, Finding
from cronloop.messages import Block, Bullets, Commands, Paragraph
from cronloop.messages.budgets import describe_zones
from cronloop.model import Job, Mesh, format_list, join_sentences, pluralize, truncate_middle
from cronloop.planning.alerts import AlertDiff

_MIN_MERGED_FINDING_COUNT = 4  # findings of one kind that are merged into a single message
_MAX_NOTIFICATION_LINE_COUNT = 5


def render_findings(health: HealthAssessment) -> Iterator[Block]:
    context = health.context
    lines = summarize_findings(health.unmuted_findings)
    if not health.broken_findings:
        lines.insert(0, describe_no_broken_jobs(context.mesh))
    yield Bullets(lines, "Findings")
    if muted_labels := [job.label for job in context.mesh.current_jobs if context.is_muted(job)]:
        yield Paragraph(f"Muted in the config: {format_list(muted_labels)}.", "aside")


def render_failures_and_incidents(health: HealthAssessment) -> Iterator[Block]:
    yield Bullets(
        summarize_findings(health.list_active_findings(*FAILURE_KINDS, "incident")),
        "Failures and incidents",
    )


def render_last_error_and_reply(job: Job, mesh: Mesh) -> Iterator[Block]:
    """Yield the last error and reply of `job`. Terminal only: messages may contain secrets."""
    error = truncate_middle(job.last_run.error or "")
    if error:
        yield Paragraph(f"Its last error ({job.last_run.reason}): {error}")
    job_runs = mesh.get_scheduled_or_all_records(job)
    for reply in mesh.list_record_messages(job_runs.runs[-1:]):
        if reply != error:
            yield Paragraph(f"Its last reply: {reply}")
    if command := mesh.scheduler.format_run_history_command(job):
        yield Commands([command], "For all its runs:")


def render_short_health_summary(health: HealthAssessment) -> Iterator[Block]:
    """Yield a health summary that is short enough for a notification."""
    context = health.context
    scheduler = context.mesh.scheduler
    broken_findings = sorted(health.broken_findings, key=lambda finding: finding.kind != "stopped")
    if broken_findings:
        yield Paragraph(
            f"{scheduler.title}: {pluralize(len(broken_findings), 'problem')}.", "strong"
        )
    else:
        yield Paragraph(describe_no_broken_jobs(context.mesh), "strong")

    yield render_first_lines_and_omitted_count([finding.summary for finding in broken_findings])
    yield Paragraph(scheduler.unobserved_work_note)
    yield Paragraph(describe_zones(context))
    if broken_findings:
        yield Commands(context.paths.format_command("plan"))


def render_first_lines_and_omitted_count(lines: list[str]) -> Bullets:
    """Return the first few of `lines`, followed by a count of the rest."""
    omitted_count = len(lines) - _MAX_NOTIFICATION_LINE_COUNT
    if omitted_count > 0:
        lines = [*lines[:_MAX_NOTIFICATION_LINE_COUNT], f"and {omitted_count} more"]
    return Bullets(lines)


def describe_no_broken_jobs(mesh: Mesh) -> str:
    """Return the message for a mesh with no broken job, qualified by what the source logs."""
    if not len(mesh.records):
        return "There are no run records, so failures are unknown."
    message = "No job keeps failing, or is silent or stuck."
    if not mesh.scheduler.logs_failures:
        message = (
            "No job is silent or stuck. This source does not log failures, so there may be some."
        )
    return join_sentences(
        message,
        mesh.scheduler.unobserved_work_note and "Only the files that could be read were checked.",
    )


def summarize_findings(findings: list[Finding]) -> list[str]:
    """Return each finding's text, merging large groups with the same kind and reason."""
    findings_by_cause = defaultdict(list)
    for finding in findings:
        findings_by_cause[finding.kind, finding.reason].append(finding)
    texts = []
    for group in findings_by_cause.values():
        if len(group) >= _MIN_MERGED_FINDING_COUNT and group[0].job:
            texts.append(_describe_finding_group(group))
        else:
            texts += [finding.text for finding in group]
    return texts


def _describe_finding_group(findings: list[Finding]) -> str:
    first_finding = findings[0]
    subject = (
        "Each"
        if all(
            finding.message_with_reason == first_finding.message_with_reason for finding in findings
        )
        else "The first"
    )
    job_labels = [finding.job.label for finding in findings if finding.job]
    jobs_text = (
        f"{pluralize(len(job_labels), 'job')} ({first_finding.kind}): {format_list(job_labels)}."
    )
    return join_sentences(
        jobs_text, subject, first_finding.message_with_reason, first_finding.advice
    )


def render_alerts(alert_diff: AlertDiff, context: AnalysisContext) -> Iterator[Block]:
    """Yield the output blocks for `alert_diff`, short enough for a notification."""
    headline = f"{len(alert_diff.new)} new" if alert_diff.new else "nothing new"
    yield Paragraph(f"{context.mesh.scheduler.title}: {headline}.", "strong")
    yield render_first_lines_and_omitted_count(alert_diff.new)
    for title, lines in {"Still open": alert_diff.open, "Resolved": alert_diff.resolved}.items():
        if lines:
            overflow_suffix = f"; and {len(lines) - 2} more" if len(lines) > 2 else ""
            yield Paragraph(f"{title}: {'; '.join(lines[:2]).removesuffix('.')}{overflow_suffix}.")
    if alert_diff.new:
        yield Commands(context.paths.format_command("plan"))

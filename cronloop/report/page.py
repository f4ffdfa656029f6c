"""Assembles the report page: header, action plan, jobs table, then the notebooks' output."""

from collections.abc import Callable, Iterator

import jinja2
from markupsafe import Markup, escape

from cronloop import __version__
from cronloop.audit import Audit
from cronloop.messages import Bullets, Paragraph, bill, plan
from cronloop.messages import budgets as budget_messages
from cronloop.messages.health import summarize_findings
from cronloop.messages.html import render_element, render_html
from cronloop.model import escape_control_characters, format_quarter, pluralize
from cronloop.planning.follow_up import AuditDiff
from cronloop.planning.health_actions import ACTIONABLE_FINDING_KINDS
from cronloop.report.actions import render_actions_section
from cronloop.report.header import render_report_header
from cronloop.report.jobs import render_jobs_section
from cronloop.report.markup import ReportSection
from cronloop.report.notebooks import ExecutedNotebooks
from cronloop.report.sections import render_lesson_section, render_notebook_sections

_KINDS_SHOWN_ELSEWHERE = (
    *ACTIONABLE_FINDING_KINDS,
    "stopped",
    "saturated",
    "often-down",
    "uncounted",
)


def render_report_page(
    audit: Audit,
    audit_diff: AuditDiff | None,
    wait_for_notebooks: Callable[[], ExecutedNotebooks],
    csv_filenames: list[str],
) -> str:
    """Return the page's HTML. Render the built-in sections before waiting for the notebooks."""
    header = render_report_header(audit, audit_diff)
    all_sections = [render_actions_section(audit), render_jobs_section(audit)]
    if spending_html := render_html(bill.render_usage_by_job_and_model(audit.context)):
        all_sections.insert(1, ReportSection("Usage in the quarter", spending_html))
    if audit_diff:
        changes_html = render_html(plan.render_follow_up_tables(audit_diff))
        summary = render_element(
            "p", plan.describe_audit_diff(audit_diff, audit.mesh.date_formatter)
        )
        all_sections.insert(1, ReportSection("The last audit", summary + changes_html))

    lessons: list[ReportSection] = []
    for filename, notebook in wait_for_notebooks().items():
        all_sections += render_notebook_sections(filename, notebook.cells)
        lessons += render_lesson_section(filename, notebook.cells)
    all_sections += [*_render_other_findings(audit), _render_data_section(audit, csv_filenames)]

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cronloop.report"), autoescape=True
    )
    html = environment.get_template("report.html").render(
        title=f"cronloop audit, {format_quarter(audit.context.day)}",
        source=escape_control_characters(audit.paths.source_argument or ""),
        header=header,
        sections=[section for section in all_sections if not section.summary],
        collapsed_sections=[section for section in all_sections if section.summary],
        lessons=lessons,
        version=__version__,
    )
    return html.replace("<table", '<div class="table"><table').replace("</table>", "</table></div>")


def _render_other_findings(audit: Audit) -> Iterator[ReportSection]:
    findings = [
        finding
        for finding in audit.health.unmuted_findings
        if finding.kind not in _KINDS_SHOWN_ELSEWHERE
    ]
    if findings:
        kinds = ", ".join(dict.fromkeys(finding.kind.replace("-", " ") for finding in findings))
        summary = escape(f"Also found, and not in the plan: {kinds}.")
        yield ReportSection(
            "Other findings", render_html([Bullets(summarize_findings(findings))]), summary
        )


def _render_data_section(audit: Audit, csv_filenames: list[str]) -> ReportSection:
    note_texts = audit.agenda.unreported_data_quality_notes
    for job in audit.mesh.all_jobs:  # a note may identify a run by job id and time
        note_texts = [text.replace(f" {job.id} at ", f" {job.label} at ") for text in note_texts]
    (notes,) = budget_messages.render_data_notes(note_texts)
    config_path = audit.paths.config_path
    settings = Paragraph(
        f"The settings are {f'from {config_path}' if config_path else 'the defaults'}."
    )
    links = Markup(", ").join(
        render_element("a", filename, href=filename) for filename in [*csv_filenames, "audit.json"]
    )
    html = render_html([notes, settings]) + render_element(
        "p", "The exact values are in ", links, "."
    )
    summary = budget_messages.describe_source_counts_and_age(audit.mesh)
    if notes.lines:
        summary += f" {pluralize(len(notes.lines), 'note')}."
    return ReportSection("The data", html, escape(summary))

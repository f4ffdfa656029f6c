"""The report's jobs table. Each row expands to the job's description, figure and segments."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice, pairwise

import numpy as np
import pandas as pd
from markupsafe import Markup

from cronloop.analysis.describe_drift import describe_drift_result, format_segment_table_rows
from cronloop.audit import Audit
from cronloop.drift import Drift
from cronloop.drift.causes import find_cache_transitions
from cronloop.messages import Commands, Paragraph
from cronloop.messages.html import render_element, render_html, render_rows_html
from cronloop.messages.quarter import get_later_of_quarter_and_log_start
from cronloop.model import (
    FAILURE_REASONS,
    MISSING_CODE,
    FloatArray,
    Job,
    Load,
    Outcome,
    RecurringSchedule,
    RunArray,
    format_duration,
    format_load_value,
    format_schedule,
    format_table_number,
    format_timeout_as_limit,
    is_at_timeout,
    join_sentences,
    pluralize,
)
from cronloop.planning.health_actions import ACTIONABLE_FINDING_KINDS
from cronloop.plots.audit_figures import list_health_labels, plot_job_history
from cronloop.plots.drift import format_verdict
from cronloop.plots.style import SvgFigure
from cronloop.report.markup import ReportSection, build_job_anchor, render_figure, render_sparkline

_MAX_VISIBLE_ROWS = 30  # until the reader expands the table
_MAX_JOBS_WITH_FIGURES = 30  # each figure takes about 50 ms
_COLOR_BY_HOUR_COUNTS = range(2, 7)  # color by hour if runs start in 2 to 6 distinct hours


def render_jobs_section(audit: Audit) -> ReportSection:
    loads = [
        load
        for load in audit.loads
        if load.job.enabled
        or len(audit.mesh.get_scheduled_or_all_records(load.job)) > (load.job.state == "deleted")
    ]
    loads.sort(key=lambda load: (not load.job.enabled, -(load.occupancy or 0)))
    visible_count = min(sum(load.job.enabled for load in loads), _MAX_VISIBLE_ROWS)
    figure_job_ids = set(
        islice(dict.fromkeys(_rank_jobs_for_figures(audit, loads)), _MAX_JOBS_WITH_FIGURES)
    )
    day_starts = audit.mesh.date_formatter.list_day_boundaries(
        get_later_of_quarter_and_log_start(audit.context)
    )
    rows = [
        _render_job_rows(
            load,
            audit,
            day_starts,
            is_visible=index < visible_count,
            has_figure=load.job.id in figure_job_ids,
        )
        for index, load in enumerate(loads)
    ]
    spending_headings = [
        f"{budget_name.title()} a day" for budget_name in audit.mesh.spending_measures
    ]
    headings = [
        "Job",
        "Schedule",
        "Run time, day by day",
        "Load (s/hr)",
        *spending_headings,
        "Runs ok",
        "Verdict",
    ]
    table_head = render_element(
        "thead", render_element("tr", *(render_element("th", heading) for heading in headings))
    )
    table = render_element("table", table_head, *rows, class_="jobs")
    hidden_count = len(loads) - visible_count
    button_text = (
        f"Show {pluralize(hidden_count, 'more job')}, disabled and deleted ones too"
        if hidden_count
        else ""
    )
    html = table + render_element("button", button_text, class_="show-more")
    return ReportSection("The jobs", html if rows else render_element("p", "There are none."))


def _rank_jobs_for_figures(audit: Audit, loads: list[Load]) -> Iterator[str]:
    """Yield job ids in descending order of relevance, possibly with repeats."""
    yield from (action.job.id for action in audit.agenda.actions if action.job)
    yield from (load.job.id for load in loads[:_MAX_VISIBLE_ROWS] if load.job.enabled)
    yield from (drift.job.id for drift in audit.drift if drift.drifting)
    yield from (
        drift.job.id
        for drift in sorted(audit.drift, key=lambda job_drift: -len(job_drift.failed_runs))
    )


def _render_job_rows(
    load: Load, audit: Audit, day_starts: FloatArray, is_visible: bool, has_figure: bool
) -> Markup:
    """Return a job's summary row and its collapsed details row."""
    job = load.job
    mesh = audit.mesh
    runs = mesh.get_all_runs(job).select_between(day_starts[0] - 1).ok_or_failed_runs
    ok_count = np.count_nonzero(runs.outcome == Outcome.OK)
    period = job.schedule.period if isinstance(job.schedule, RecurringSchedule) else np.inf
    cells = [
        render_element("td", render_element("button", job.label, **{"aria-expanded": "false"})),
        _render_sortable_cell(format_schedule(job.schedule, mesh.scheduler), period),
        _render_sortable_cell(render_sparkline(runs, day_starts)),
        _render_sortable_cell(format_table_number(load.occupancy) if job.enabled else "–"),
        *(
            _render_spending_cell(load.with_measure(budget_name))
            for budget_name in mesh.spending_measures
        ),
        _render_sortable_cell(f"{100 * ok_count // len(runs)}%" if len(runs) else "–"),
        _render_sortable_cell(
            _format_job_verdict(load, audit), audit.context.drift[job.id].change_pct
        ),
    ]
    details_cell = render_element(
        "td", *_render_job_details(job, runs, audit, has_figure), colspan=str(len(cells))
    )
    rows = render_element("tr", *cells) + render_element("tr", details_cell, hidden="")
    return render_element(
        "tbody", rows, id=build_job_anchor(job), class_="" if is_visible else "extra-job"
    )


def _render_spending_cell(load: Load) -> Markup:
    if not load.job.enabled:
        return _render_sortable_cell("–")
    return _render_sortable_cell(format_load_value(load.occupancy, load.measure), load.occupancy)


def _render_sortable_cell(content: str, sort_key: float | None = None) -> Markup:
    attributes = {} if sort_key is None else {"data-order": str(sort_key)}
    return render_element("td", content or " ", **attributes)


def _format_job_verdict(load: Load, audit: Audit) -> str:
    job = load.job
    verdict = format_verdict(
        audit.context.drift[job.id],
        list_health_labels(job, audit.health),
        "" if job.enabled else job.state,
    )
    return f"{verdict}, load estimated" if job.enabled and load.is_estimated else verdict


def _render_job_details(
    job: Job, runs: RunArray, audit: Audit, has_figure: bool
) -> Iterator[Markup]:
    drifts = audit.drifts.get_job_drifts(job)
    drifts = drifts if job.enabled else drifts[:1]
    descriptions = [describe_drift_result(drift, audit.context) for drift in drifts]
    yield render_element(
        "p",
        join_sentences(*_describe_additional_job_evidence(job, drifts[0], descriptions[0], audit)),
        class_="finding",
    )

    for drift, description in zip(drifts, descriptions, strict=True):
        yield render_html([Paragraph(description)])
        if has_figure and len(runs):
            yield render_element(
                "div",
                render_figure(_plot_job_without_drift_tests(drift, runs, audit)),
                class_="wide",
            )
        headings, *segment_rows = format_segment_table_rows(drift, audit.mesh.date_formatter)
        if segment_rows:
            yield render_rows_html(headings, segment_rows)
    if not has_figure and len(runs):
        yield render_html([Commands([f"audit.plot({job.id!r})"], "To plot it in a notebook:")])


def _describe_additional_job_evidence(
    job: Job, drift: Drift, description: str, audit: Audit
) -> Iterator[str]:
    """Yield sentences for the evidence that the drift `description` omits."""
    date_formatter = audit.mesh.date_formatter
    for finding in audit.health.get_job_findings(job):
        if (
            finding.kind in (*ACTIONABLE_FINDING_KINDS, "awaiting-run")
            and finding.message not in description
        ):
            yield f"It {finding.message_with_reason}"
    if failed_runs := drift.failed_runs:
        reason_counts = Counter(
            sorted(code for code in failed_runs.rows["reason"].tolist() if code != MISSING_CODE)
        )
        reasons_text = ", ".join(
            f"{FAILURE_REASONS[code]} {run_count:,}"
            for code, run_count in reason_counts.most_common()
        )
        dates_text = date_formatter.format_date_range_phrase(*failed_runs.start_range)
        yield f"{pluralize(len(failed_runs), 'run')} failed {dates_text} ({reasons_text})."
        if later_runs := drift.runs.select_between(failed_runs.start[-1]).ok_runs:
            yield f"Since then it has had {pluralize(len(later_runs), 'ok run')}."

    for earlier, later in pairwise(find_cache_transitions(job, audit.mesh, audit.policy)):
        if earlier.is_lost and not later.is_lost:
            loss_date = date_formatter.format_date(earlier.onset)
            recovery_date = date_formatter.format_date(later.onset)
            yield f"Its prompt cache was lost on {loss_date}, and came back on {recovery_date}."
    timeout = job.timeouts.effective
    last_timed_out = failed_runs.timed_out_runs[-1:]
    if (
        timeout
        and last_timed_out
        and not is_at_timeout(last_timed_out.counted, timeout).any()
        and job.timeouts.configured
    ):
        old_timeout = format_duration(float(last_timed_out.counted[0]))
        new_timeout = format_timeout_as_limit(timeout)
        yield f"Its {new_timeout} is new: its last timed-out run took {old_timeout}."


def _plot_job_without_drift_tests(drift: Drift, runs: RunArray, audit: Audit) -> SvgFigure:
    """Plot the job without the drift tests, which only a page with lessons explains."""
    job = drift.job
    starts = pd.to_datetime(runs.start, unit="s", utc=True).tz_convert(audit.mesh.timezone)
    color_by = "hour" if starts.hour.nunique() in _COLOR_BY_HOUR_COUNTS and job.enabled else None
    return plot_job_history(
        job, audit.drifts, audit.health, None, drift.measure, color_by, with_tests=False
    )

"""The report's first screen: verdict, gauges, five-line quarter summary and overview figure."""

from markupsafe import Markup

from cronloop.audit import Audit
from cronloop.control import BudgetStatus
from cronloop.messages import Paragraph, plan
from cronloop.messages.budgets import describe_occupancy_vs_measured_load
from cronloop.messages.html import render_element, render_html
from cronloop.messages.quarter import render_quarter_summary
from cronloop.model import (
    SPENDING_MEASURES,
    format_load_value,
    format_table_number,
    get_budget_measure,
    get_load_unit,
    join_sentences,
)
from cronloop.planning.follow_up import AuditDiff
from cronloop.plots.style import SvgFigure
from cronloop.report.markup import render_responsive_figure

_ZONE_SYMBOLS = {"green": "●", "amber": "▲", "red": "■", "unknown": "?"}
_BUDGET_DESCRIPTIONS = {"exec": "scripts", "agentTurn": "model turns"}
_LOAD_DEFINITION = (
    "Load is projected from the current schedules, in s/hr (seconds of run time per hour). It "
    "is green below the setpoint (the target), amber from there, and red "
    "from the ceiling (the maximum)."
)
_GAUGE_TEMPLATE = Markup(
    '<div class="gauge-bar" role="img" aria-label="{}">'
    '<i class="green-range" style="width:{:.2%}"></i>'
    '<i class="amber-range" style="width:{:.2%}"></i>'
    '<i class="red-range"></i>'
    '<b style="width:{:.2%}"></b></div>'
)


def render_report_header(audit: Audit, audit_diff: AuditDiff | None) -> Markup:
    action_plan = audit.agenda
    warnings = [
        finding.text for finding in audit.health.list_active_findings("stopped", "saturated")
    ]
    if audit_diff:
        warnings.append(plan.describe_budget_changes(audit_diff, audit.mesh.date_formatter))
    if audit.paths.example_name:
        warnings.append(audit.paths.example_note)
    gauges = [
        _render_gauge(budget_name, audit.status[budget_name]) for budget_name in audit.budgets
    ]
    return Markup("\n").join(
        [
            render_element("h1", plan.describe_plan_verdict(action_plan)),
            render_html(Paragraph(warning) for warning in warnings),
            render_element("div", *gauges, class_="gauges"),
            render_element(
                "p",
                join_sentences(
                    _LOAD_DEFINITION,
                    describe_occupancy_vs_measured_load(audit.fullest, audit.context),
                ),
                class_="aside",
            ),
            render_element(
                "div", render_html(render_quarter_summary(action_plan)), class_="quarter"
            ),
            _render_overview_figure(audit),
        ]
    )


def _render_overview_figure(audit: Audit) -> Markup:
    if not len(audit.mesh.records.runs):
        return Markup()
    wide_figure = audit.plot(
        period=audit.context.lookback_dates, measure=get_budget_measure(audit.fullest)
    )
    assert isinstance(wide_figure, SvgFigure)
    return render_responsive_figure(wide_figure)


def _render_gauge(budget_name: str, status: BudgetStatus) -> Markup:
    load = status.occupancy or 0
    scale_max = max(1.15 * status.ceiling, 1.03 * load)
    widths = (
        status.setpoint / scale_max,
        (status.ceiling - status.setpoint) / scale_max,
        load / scale_max,
    )
    zone_badge = render_element(
        "span", f"{_ZONE_SYMBOLS[status.zone]} {status.zone}", class_=f"zone {status.zone}"
    )
    unit = None if status.occupancy is None else f" {get_load_unit(budget_name)}"
    load_text = (
        format_load_value(status.occupancy, budget_name)
        if budget_name in SPENDING_MEASURES
        else format_table_number(status.occupancy)
    )
    thresholds_text = f"setpoint {status.setpoint:,.10g}, ceiling {status.ceiling:,.10g}"
    return render_element(
        "div",
        render_element(
            "p",
            render_element(
                "span",
                budget_name,
                render_element("small", f" {_BUDGET_DESCRIPTIONS.get(budget_name, 'all jobs')}"),
            ),
            zone_badge,
        ),
        render_element("p", load_text, render_element("small", unit), class_="value"),
        _GAUGE_TEMPLATE.format(f"{budget_name} is {status.zone}", *widths),
        render_element("p", thresholds_text, class_="aside"),
        class_="gauge",
    )

"""The report's action plan: each item with its thumbnail and collapsed commands."""

from markupsafe import Markup

from cronloop.audit import Audit
from cronloop.messages import Paragraph, plan
from cronloop.messages import tuning as tuning_messages
from cronloop.messages.html import render_element, render_html
from cronloop.messages.plan_items import PlanItem, PlanItemLine, build_plan_items
from cronloop.planning.action import Action
from cronloop.plots import thumbnails
from cronloop.plots.style import SvgFigure
from cronloop.report.markup import ReportSection, render_figure, render_job_link
from cronloop.tables.runs import build_runs_table


def render_actions_section(audit: Audit) -> ReportSection:
    item_list = render_element(
        "ol",
        *(_render_plan_item(item, audit) for item in build_plan_items(audit.agenda)),
        class_="actions",
    )
    return ReportSection("What to do", item_list or render_element("p", "Nothing."))


def _render_plan_item(item: PlanItem, audit: Audit) -> Markup:
    first_action = item.actions[0]
    lines = item.lines
    job_link = None
    if first_action.job and not lines:
        job_link = render_element(
            "p", render_job_link(first_action.job, "Its runs and segments"), class_="aside"
        )
    blocks = list(plan.render_item_commands(item))
    if item.undo_commands:
        blocks.append(Paragraph(audit.mesh.scheduler.apply_instructions, "aside"))
    destination_text = (
        tuning_messages.describe_destination(audit.tuning) if item.has_destination else ""
    )
    if destination_text:
        blocks += tuning_messages.render_destination_table_and_commands(audit.tuning)
    commands = render_html(blocks)
    text_column = render_element(
        "div",
        render_element("h3", item.title),
        render_element("p", item.text),
        render_element("ul", *map(_render_item_line, lines)),
        render_element("p", destination_text),
        job_link,
        commands and render_element("details", render_element("summary", "Commands"), commands),
    )
    thumbnail = _plot_action_thumbnail(first_action, audit)
    return render_element(
        "li",
        render_element(
            "div", text_column, render_figure(thumbnail) if thumbnail else None, class_="item"
        ),
    )


def _render_item_line(line: PlanItemLine) -> Markup:
    job_links = Markup(", ").join(map(render_job_link, line.jobs))
    return render_element("li", job_links and job_links + ": ", line.text)


def _plot_action_thumbnail(action: Action, audit: Audit) -> SvgFigure | None:
    mesh = audit.mesh
    if action.job:
        drift = audit.drifts.find_job_drift(action.job.id, action.measure)
        job_runs = build_runs_table(mesh, [action.job])
        if not drift or job_runs.empty:
            return None
        age_seconds = (job_runs.start.max() - job_runs.start).dt.total_seconds()
        recent_runs = job_runs[age_seconds < audit.policy.lookback_seconds]
        return thumbnails.plot_runs_thumbnail(drift, recent_runs, mesh.timezone)
    if budget_name := action.budget:
        tuning = audit.tuning
        after_step = tuning.baseline.apply_edits(
            change.edited_job for change in tuning.cycle.changes
        )
        stages = {
            "start": tuning.baseline,
            "step": after_step,
            "destination": tuning.destination_prediction,
        }
        if action.optional and action.commands:
            stages = {"start": tuning.destination_prediction, "cuts": tuning.prediction_after_cuts}
        loads = {stage: state.get_known_load(budget_name) for stage, state in stages.items()}
        return thumbnails.plot_load_thumbnail(budget_name, loads, audit.policy.budget(budget_name))
    if action.kind == "spread":
        spread = audit.agenda.spread
        return thumbnails.plot_overlap_thumbnail(spread.overlap_before, spread.overlap_after)
    return None

"""The explorer's controls and their event handlers."""

from collections.abc import Iterator
from typing import Any

import ipywidgets as widgets
from IPython.display import DisplayHandle, display

from cronloop.audit import Audit
from cronloop.control import list_nonempty_time_budget_names
from cronloop.drift.samples import STATISTICS
from cronloop.messages import Block, Bullets, Commands, Paragraph, drift, health
from cronloop.messages.budgets import describe_unbudgeted_spending, describe_zones
from cronloop.messages.html import disable_mathjax, render_html
from cronloop.model import (
    RUN_STATUSES,
    SPENDING_MEASURES,
    InputError,
    Measure,
    format_amount,
    join_sentences,
    pluralize,
)
from cronloop.notebook.explorer.figure_widget import FigureWidget
from cronloop.notebook.explorer.table_widget import TableWidget
from cronloop.notebook.explorer.view import ExplorerView, list_populated_columns
from cronloop.plots.audit_figures import select_default_measure
from cronloop.tables.columns import index_by_job_label

_SLIDER_VALUES = {
    "lookback_days": [14, 30, 45, 60, 92, 120, 180, 365, 730],
    "window_days": range(1, 22),
    "baseline_days": range(1, 91),
    "sigmas": [quarters / 4 for quarters in range(2, 17)],
    "false_alarm_rate": [1e-6, 1e-4, 0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5],
}
_OUTCOME_OPTION = ("outcome", "")
_EXCLUDED_COLOR_COLUMNS = ("job_id", "start", "status", "counted", "token_basis")
_USAGE_HINT = (
    "Click a row to open its job. Drag over days to zoom. "
    "Keys on the plot: the arrows, Enter, + and −, and Escape for all jobs."
)


def explore(audit: Audit) -> Explorer:
    """Open the interactive explorer.

    Parameters
    ----------
    audit : Audit
        The audit to explore.

    Returns
    -------
    Explorer
        A widget, displayed in JupyterLab when it is the last expression of a cell.
    """
    return Explorer(audit)


class Explorer(widgets.VBox):  # type: ignore[misc]
    """A widget that only sets arguments of `audit.plot`, `audit.runs` or `audit.with_policy`."""

    def __init__(self, audit: Audit) -> None:
        self._original_audit = self.audit = audit
        self._period: str | None = None
        self._is_displayed = False
        self._create_controls()
        self.figure_widget = FigureWidget(on_open=self._select_job, on_zoom=self._set_period)
        self.error_message = widgets.HTML().add_class("error-message")
        self.status_message = widgets.HTML()
        self.code_panel = widgets.HTML()
        self.summary_table, self.runs_table, self.messages_table = (
            TableWidget(on_sort=self._update_code_panel, on_open=self._select_job) for _ in range(3)
        )
        self._static_figure = DisplayHandle()
        self.description_panel = widgets.HTML()

        controls = [
            self.job_dropdown,
            self.period_input,
            self.measure_dropdown,
            self.statistic_dropdown,
            self.color_dropdown,
            self.budget_dropdown,
        ]
        self.slider_panel = widgets.VBox(
            list(self.sliders_by_name.values()), layout={"display": "none"}
        )
        settings_toggle = widgets.ToggleButton(
            description="The detector's settings", **_build_width_options("14em")
        )
        run_filters = widgets.HBox([self.status_dropdown, self.message_input])
        tables = widgets.VBox([run_filters, self.runs_table, self.messages_table])
        toolbar = widgets.HBox(
            [*controls, self.back_button, settings_toggle], layout={"flex_flow": "row wrap"}
        )
        top_widgets = [
            self.status_message,
            toolbar,
            self.slider_panel,
            self.error_message,
            self.summary_table,
        ]
        super().__init__(
            [*top_widgets, self.figure_widget, tables, self.code_panel, self.description_panel]
        )
        self.add_class("cronloop-explorer")

        self.job_dropdown.observe(self._update_color_options, "value")
        for control in [*controls, *run_filters.children]:
            control.observe(self._refresh_view, "value")
        for slider in self.sliders_by_name.values():
            slider.observe(self._apply_settings, "value")
        settings_toggle.observe(self._toggle_sliders, "value")
        self.figure_widget.observe(self._refresh_view, "is_narrow")
        self.back_button.on_click(self._clear_period_or_selected_job)
        self._refresh_view()

    def _ipython_display_(self) -> None:
        """Display the widgets, and a static picture, which a saved notebook keeps."""
        display(self._repr_mimebundle_(), raw=True)
        self._static_figure.display(self._build_figure_bundle(), raw=True)
        self._is_displayed = True

    def _build_figure_bundle(self) -> dict[str, str]:
        return {"image/svg+xml": self.figure_widget.view["svg"]}

    def _create_controls(self) -> None:
        audit = self.audit
        job_options = sorted((job.label, job.id) for job in audit.mesh.all_jobs)
        time_budgets = list_nonempty_time_budget_names(audit.status)
        fullest_budget = audit.context.find_fullest_budget(time_budgets)
        other_options = [(name, name) for name in time_budgets if name != fullest_budget]
        measures = audit.mesh.measures

        self.job_dropdown = _create_dropdown("Job", [("all jobs", ""), *job_options], "19em")
        self.measure_dropdown = _create_dropdown("In", measures, "9em")
        if (default_measure := select_default_measure(audit.context)) in measures:
            self.measure_dropdown.value = default_measure
        self.statistic_dropdown = _create_dropdown("Test the", list(STATISTICS), "11em")
        status_options = [(status, status) for status in RUN_STATUSES]
        self.status_dropdown = _create_dropdown("Status", [("any", ""), *status_options], "12em")
        self.message_input = widgets.Text(
            description="Message contains", continuous_update=False, **_build_width_options("24em")
        )
        self.color_dropdown = _create_dropdown("Colour by", [_OUTCOME_OPTION], "14em")
        self.budget_dropdown = _create_dropdown(
            "Budget", [(fullest_budget, ""), *other_options], "12em"
        )
        self.period_input = widgets.Text(
            description="Period",
            placeholder="all days",
            continuous_update=False,
            **_build_width_options("19em"),
        )
        self.back_button = widgets.Button(description="Back out", layout={"width": "7em"})
        self.sliders_by_name = {
            name: _create_slider(name, getattr(audit.policy, name)) for name in _SLIDER_VALUES
        }

    def _update_color_options(self, _: object) -> None:
        """Offer the job's populated columns, keeping the current selection if it is among them."""
        if not self.job_dropdown.value:
            return
        selected = self.color_dropdown.value
        columns = [
            name
            for name in list_populated_columns(self.audit.runs(self.job_dropdown.value))
            if name not in _EXCLUDED_COLOR_COLUMNS
        ]
        self.color_dropdown.unobserve(self._refresh_view, "value")
        self.color_dropdown.options = [_OUTCOME_OPTION, *zip(columns, columns, strict=True)]
        self.color_dropdown.value = selected if selected in columns else ""
        self.color_dropdown.observe(self._refresh_view, "value")

    def _toggle_sliders(self, change: dict[str, Any]) -> None:
        self.slider_panel.layout.display = None if change["new"] else "none"

    def _select_job(self, job_id: str | None) -> None:
        self.job_dropdown.value = job_id or ""

    def _set_period(self, period: str) -> None:
        self.period_input.value = period

    def _clear_period_or_selected_job(self, _: object) -> None:
        """Clear the period if one is set, otherwise clear the selected job."""
        if self.period_input.value:
            self._set_period("")
        else:
            self._select_job(None)

    @property
    def _changed_settings(self) -> dict[str, object]:
        values = {name: slider.value for name, slider in self.sliders_by_name.items()}
        policy = self._original_audit.policy
        return {name: value for name, value in values.items() if value != getattr(policy, name)}

    def _apply_settings(self, _: object) -> None:
        self.status_message.value = _render_widget_html(
            Paragraph("Testing every job again…", "aside")
        )
        self.audit = self._original_audit.with_policy(**self._changed_settings)
        self._refresh_view()

    def _refresh_view(self, _: object = None) -> None:
        job_id = self.job_dropdown.value or None
        measure, fallback_note = self._resolve_measure_and_fallback_note(job_id)
        has_budgets = not job_id and not measure.is_spending
        self.color_dropdown.layout.display = None if job_id else "none"
        self.budget_dropdown.layout.display = None if has_budgets else "none"
        plot_options: dict[str, Any] = {"by": self.color_dropdown.value or None} if job_id else {}
        if has_budgets:
            plot_options["budget"] = self.budget_dropdown.value or None
        if {measure, select_default_measure(self.audit.context)} != {"seconds"}:
            plot_options["measure"] = measure
        if self.figure_widget.is_narrow:
            plot_options["narrow"] = True

        error_text = self._apply_period_input()
        run_filters = {"job": job_id, "period": self._period}
        self.view = ExplorerView(
            self.audit,
            self._changed_settings,
            run_filters,
            plot_options,
            measure,
            self.statistic_dropdown.value,
            self.status_dropdown.value,
            self.message_input.value,
        )
        if self._period and self.view.period_runs.empty:
            error_text = error_text or f"No run is on record in {self._period}."
        self.error_message.value = _render_widget_html(Paragraph(error_text))
        self.figure_widget.show_figure(self.view.figure, self.audit.mesh, measure, job_id)
        if self._is_displayed:
            self._static_figure.update(self._build_figure_bundle(), raw=True)
        headline = drift.describe_drift_headline(self.audit.drifts, measure)
        self.status_message.value = _render_widget_html(
            Paragraph(self._update_summary_table(), "strong"),
            Paragraph(headline if self.view.statistic == "mean" else "", "aside"),
            Paragraph(_USAGE_HINT, "aside"),
            Paragraph(fallback_note, "strong"),
        )
        self._update_tables(measure)
        self._update_code_panel()
        self.description_panel.value = _render_widget_html(*self._render_description(job_id))

    def _resolve_measure_and_fallback_note(self, job_id: str | None) -> tuple[Measure, str]:
        """Return the measure to plot, and an explanation if it differs from the selected one."""
        measure = Measure(self.measure_dropdown.value)
        if job_id and self.audit.drifts.find_job_drift(job_id, measure) is None:
            label = self.audit.mesh.jobs_by_id[job_id].label
            return (
                Measure.SECONDS,
                f"{label} has no {measure} on record, so it is shown in seconds.",
            )
        return measure, ""

    def _apply_period_input(self) -> str:
        """Store the entered period, or return an error message and keep the last valid period."""
        text = self.period_input.value.strip()
        try:
            if text:
                self.audit.mesh.parse_period(text)
        except InputError as error:
            return f"{error} The view still shows {self._period or 'all days'}."
        self._period = text or None
        return ""

    def _update_code_panel(self) -> None:
        lines = self.view.generate_code(
            self.runs_table.sort_expression, self.messages_table.sort_expression
        )
        self.code_panel.value = _render_widget_html(Commands(list(lines)))

    def _update_summary_table(self) -> str:
        """Show the statistics of the jobs or groups in view, and describe their total."""
        view = self.view
        table = view.build_summary_table()
        is_by_job = table.index.name == "job_id"
        job_ids = list(table.index) if is_by_job else []
        table = index_by_job_label(table, self.audit.mesh) if is_by_job else table
        title = (
            f"{view.measure.capitalize()} by {table.index.name}, "
            f"with the latest verdict on the {view.statistic}"
        )
        self.summary_table.show_table(table.reset_index(), title, job_ids)

        total = table.total.sum()
        usage_text = view.measure.usage_template.format(format_amount(total, view.measure))
        return join_sentences(
            f"In {self._period or 'the whole log'}, "
            f"{pluralize(table.runs.sum(), 'run')} {usage_text}.",
            len(table) > 1
            and total > 0
            and f"The largest part is {table.index[0]}, at {table.total.iloc[0] / total:.0%}.",
        )

    def _update_tables(self, measure: Measure) -> None:
        runs = self.view.runs
        total_text = format_amount(runs[measure.runs_column].sum(), measure)
        summary = (
            f"{pluralize(len(runs), 'run')} in view {measure.usage_template.format(total_text)}"
        )
        self.runs_table.show_table(
            self.view.build_runs_table(), f"{summary} ({self.audit.mesh.timezone} time)"
        )

        messages = self.view.messages
        title = f"What {pluralize(messages.runs.sum(), 'run')} reported, failures first"
        self.messages_table.show_table(messages, title if len(messages) else "")

    def _render_description(self, job_id: str | None) -> Iterator[Block]:
        audit = self.audit
        if job_id is None:
            yield Paragraph(describe_zones(audit.context), "strong")
            if self.measure_dropdown.value in SPENDING_MEASURES:
                yield Paragraph(describe_unbudgeted_spending(audit.context), "strong")
            # Skip the headline, which is shown above the figure.
            _, *changes = drift.render_drift_summary(audit.drifts)
            yield from filter(_is_shown_in_overview, changes)
            if audit.mesh.takes_turns:
                yield Paragraph(audit.agenda.spread.why_not)
            yield from health.render_findings(audit.health)
        else:
            job = audit.mesh.jobs_by_id[job_id]
            yield from drift.render_job_drift(job, audit.drifts)
            yield Bullets([finding.text for finding in audit.health.get_job_findings(job)])


def _is_shown_in_overview(block: Block) -> bool:
    """Return False for tables and the causes listed under them, which only a job's view shows."""
    return isinstance(block, Paragraph) or (isinstance(block, Bullets) and bool(block.title))


def _create_dropdown(description: str, options: list[Any], width: str) -> widgets.Dropdown:
    """Create a dropdown. Use "" for a default: ipywidgets shows None as a blank selection."""
    return widgets.Dropdown(
        description=description, options=options, index=0, **_build_width_options(width)
    )


def _build_width_options(width: str) -> dict[str, object]:
    return {"layout": {"width": width}, "style": {"description_width": "initial"}}


def _create_slider(name: str, value: float) -> widgets.SelectionSlider:
    return widgets.SelectionSlider(
        description=name,
        options=sorted({value, *_SLIDER_VALUES[name]}),
        value=value,
        continuous_update=False,
        layout={"width": "32em"},
        style={"description_width": "9em"},
    )


def _render_widget_html(*blocks: Block) -> str:
    return disable_mathjax(render_html(blocks))

"""Messages about drift verdicts, and about the load change between two periods."""

from collections.abc import Iterator
from datetime import date

import numpy as np
import pandas as pd

from cronloop.analysis import AnalysisContext
from cronloop.analysis.describe_drift import (
    describe_drift_result,
    describe_forecast,
    format_segment_table_rows,
)
from cronloop.analysis.drift import DriftAnalysis
from cronloop.drift import Drift, ranked
from cronloop.drift.comparison import COMPONENT_LABELS
from cronloop.drift.forecast import Forecast
from cronloop.drift.job_drift import exclude_repeated_drifts
from cronloop.messages import Block, Bullets, Heading, Paragraph, Table
from cronloop.messages.budgets import describe_occupancy_vs_measured_load
from cronloop.model import (
    SPENDING_MEASURES,
    Job,
    Measure,
    Mesh,
    format_list,
    format_load_value,
    format_number,
    format_signed_number,
    join_sentences,
    pluralize,
)
from cronloop.tables.columns import index_by_job_label, select_nonempty_columns
from cronloop.tables.drift import build_drift_table

_MIN_NAMED_FRACTION = 0.05  # of the largest contribution
_ROUNDING_FRACTION = 0.003  # of the largest contribution
# Applies to both change components and jobs. The waterfall plot and the table show the rest.
_MAX_NAMED_CONTRIBUTOR_COUNT = 2
# By measure, the heading and the predicate for a job that increased, and for one that decreased.
_VERDICT_TEXTS = {
    Measure.SECONDS: {"slower": ("Slower", "got slower"), "faster": ("Faster", "got faster")},
    Measure.TOKENS: {
        "more": ("More tokens", "took more tokens"),
        "less": ("Fewer tokens", "took fewer tokens"),
    },
    Measure.COST: {"more": ("Higher cost", "cost more a run"), "less": ("Lower cost", "cost less")},
}
_MAX_NAMED_JOB_COUNT = 10


def describe_comparison(comparison: pd.DataFrame, context: AnalysisContext) -> str:
    """Describe the total change in `comparison`, and the components and jobs that caused it."""
    measure = Measure(comparison.attrs["measure"])
    mesh = context.mesh
    comparable_rows = comparison.dropna(subset="change")
    if not comparison.attrs["before"]:
        return "There is no earlier week in the logs to compare with."
    if not (comparable_rows.before.any() or comparable_rows.after.any()):
        return f"No job's {measure.load_unit} are known in both periods."

    total_change_text = _describe_total_change(comparison, mesh)
    budget_name = measure if measure.is_spending else comparison.attrs["budget"]
    if budget_name == "mesh" and budget_name not in context.budgets:
        budget_name = context.budgets[0]  # the only category in use
    ends_on_last_day = comparison.attrs["after"][1] == str(mesh.date_formatter.to_date(mesh.end))
    occupancy_gap_text = (
        ends_on_last_day
        and budget_name in context.status
        and describe_occupancy_vs_measured_load(budget_name, context)
    )
    total_before = comparable_rows.before.sum()
    if (
        format_number(total_before) == format_number(comparable_rows.after.sum())
        and comparable_rows.change.abs().sum() < _MIN_NAMED_FRACTION * total_before
    ):
        return join_sentences(total_change_text, occupancy_gap_text)
    job_texts = [
        f"{mesh.jobs_by_id[str(job_id)].label} ({format_signed_number(change)})"
        for job_id, change in _select_largest_changes(comparable_rows.change).items()
    ]
    components_text = _describe_change_components(comparable_rows)
    attribution_text = (
        f"The change is from {components_text}, and is largest in {format_list(job_texts)}."
    )
    return join_sentences(total_change_text, attribution_text, occupancy_gap_text)


def _describe_total_change(comparison: pd.DataFrame, mesh: Mesh) -> str:
    measure = Measure(comparison.attrs["measure"])
    comparable_rows = comparison.dropna(subset="change")
    lower_bound_prefix = (
        mesh.records.get_accuracy_prefix(measure) if measure in SPENDING_MEASURES else ""
    )
    before_load_text, after_load_text = (
        lower_bound_prefix + format_load_value(comparable_rows[period].sum(), measure)
        for period in ("before", "after")
    )
    before_period_text, after_period_text = (
        mesh.date_formatter.format_date_range(*map(date.fromisoformat, comparison.attrs[period]))
        for period in ("before", "after")
    )
    budget_clause = (
        "" if comparison.attrs["budget"] == "mesh" else f" in {comparison.attrs['budget']}"
    )
    message = (
        f"The measured load{budget_clause} went from {before_load_text} {measure.load_unit} "
        f"({before_period_text}) to {after_load_text} ({after_period_text})"
    )

    incomparable_rows = comparison.drop(comparable_rows.index)
    if len(incomparable_rows):
        jobs_text = pluralize(len(incomparable_rows), "job")
        message += f", excluding {jobs_text} whose logs cannot be compared"
    if incomparable_rows.after.any():
        message += f" and whose load is now {format_number(incomparable_rows.after.sum())}"
    return f"{message}."


def _describe_change_components(comparable_rows: pd.DataFrame) -> str:
    """List the largest change components and a remainder, which sum to the total change."""
    components = comparable_rows[list(COMPONENT_LABELS)].sum().rename(COMPONENT_LABELS)
    rounding_threshold = _ROUNDING_FRACTION * components.abs().max()
    named_components = _select_largest_changes(components)
    other_components = components[components.abs() > rounding_threshold].drop(
        named_components.index
    )
    named_components[
        other_components.index[0] if len(other_components) == 1 else "other changes"
    ] = components.sum() - named_components.sum()
    named_components = named_components[named_components.abs() > rounding_threshold]
    component_texts = [
        f"{component} ({format_signed_number(change)})"
        for component, change in named_components.items()
    ]
    return format_list(component_texts) or "parts that cancel"


def _select_largest_changes(changes: pd.Series[float]) -> pd.Series[float]:
    sorted_changes = changes.sort_values(key=abs, ascending=False, kind="stable")
    return sorted_changes[
        sorted_changes.abs() > _MIN_NAMED_FRACTION * sorted_changes.abs().max()
    ].head(_MAX_NAMED_CONTRIBUTOR_COUNT)


def render_comparisons(
    comparisons: list[pd.DataFrame], context: AnalysisContext
) -> Iterator[Block]:
    for comparison in comparisons:
        yield Paragraph(describe_comparison(comparison, context))


def render_drift_table(table: pd.DataFrame, quantity: str, mesh: Mesh) -> Iterator[Block]:
    """Yield the verdict counts and the drifting rows of `table`, from `Audit.detect_drift`."""
    group_names = table.index.names[1:]
    count_texts = [
        f"{count:,} {verdict}" for verdict, count in table.verdict.value_counts().items()
    ]
    subject = " and ".join(map(str, ["job", *group_names]))
    yield Paragraph(f"The {quantity}, by {subject}: {format_list(count_texts) or 'no values'}.")
    drifting_rows = index_by_job_label(table.dropna(subset="onset").reset_index(group_names), mesh)
    yield Table(
        drifting_rows[[*group_names, "verdict", "change_pct", "onset", "before", "after", "added"]]
    )


def render_drift_summary(drifts: DriftAnalysis, rank: str = "change") -> Iterator[Block]:
    mesh = drifts.context.mesh
    distinct_drifts = ranked(list(exclude_repeated_drifts(drifts.all_drifts)), rank)
    drifts_by_measure = {
        measure: [drift for drift in distinct_drifts if drift.measure == measure]
        for measure in mesh.measures
    }
    run_time_drifts = drifts_by_measure[Measure.SECONDS]
    yield Paragraph(describe_drift_headline(drifts))
    for measure, measure_drifts in drifts_by_measure.items():
        for verdict, (heading, _) in _VERDICT_TEXTS[measure].items():
            yield _build_verdict_paragraph(heading, verdict, measure_drifts)
    if any(drift.job.enabled and drift.verdict != "too-little-data" for drift in run_time_drifts):
        yield _build_verdict_paragraph("Too little data", "too-little-data", run_time_drifts)

    for measure, measure_drifts in drifts_by_measure.items():
        yield from _render_drifting_jobs(measure_drifts, measure, mesh)
    bad_day_lines = [
        f"{drift.job.label}: {describe_drift_result(drift, drifts.context)}"
        for drift in run_time_drifts
        if drift.outlier_day_start
    ]
    yield Bullets(bad_day_lines, "Outlier days")
    yield Bullets(_describe_forecasts(drifts.forecasts, mesh), "If the trends continue")


def render_job_drift(job: Job, drifts: DriftAnalysis) -> Iterator[Block]:
    mesh = drifts.context.mesh
    yield Heading(job.label)
    for drift in drifts.get_job_drifts(job):
        yield Paragraph(describe_drift_result(drift, drifts.context))
        headings, *segment_rows = format_segment_table_rows(drift, mesh.date_formatter)
        if len(segment_rows) > 1:
            yield Table(pd.DataFrame(segment_rows, columns=headings))
    failed_runs = drifts.context.drift[job.id].failed_runs
    if error_count := len(failed_runs) - len(failed_runs.timed_out_runs):
        yield Paragraph(f"{pluralize(error_count, 'run')} ended in an error.")
    yield Bullets(_describe_forecasts(drifts.get_timeout_forecasts(job), mesh))


def _describe_forecasts(forecasts: list[Forecast], mesh: Mesh) -> list[str]:
    lines = []
    for forecast in forecasts:
        is_job_forecast = forecast.reaches == "time-out"
        subject = mesh.jobs_by_id[forecast.subject].label if is_job_forecast else forecast.subject
        lines.append(f"At this rate {subject} {describe_forecast(forecast, mesh.date_formatter)}.")
    return lines


def describe_drift_headline(drifts: DriftAnalysis, measure: Measure = Measure.SECONDS) -> str:
    enabled_drifts = [drift for drift in drifts.get_drifts(measure) if drift.job.enabled]
    phrases = {verdict: phrase for verdict, (_, phrase) in _VERDICT_TEXTS[measure].items()}
    increase_verdict, decrease_verdict = phrases
    verdicts = [drift.verdict for drift in enabled_drifts]
    insufficient_data_count = verdicts.count("too-little-data")
    if insufficient_data_count == len(enabled_drifts):
        requirement_text = (
            f"ok runs on {drifts.context.policy.min_drift_days} days, one of them recent"
        )
        return f"No enabled job has what a drift verdict needs: {requirement_text}."

    count_texts = [f"{verdicts.count(increase_verdict) or 'none'} {phrases[increase_verdict]}"]
    if decrease_verdict in verdicts:
        count_texts.append(f"{verdicts.count(decrease_verdict)} {phrases[decrease_verdict]}")
    count_texts.append(f"{verdicts.count('steady')} stayed steady")
    if insufficient_data_count:
        count_texts.append(f"{insufficient_data_count} had too little data")

    sample_times = [drift.samples.times for drift in enabled_drifts if drift.samples]
    period_text = drifts.context.mesh.date_formatter.format_date_range(
        min(map(np.min, sample_times)), max(map(np.max, sample_times))
    )
    jobs_text = pluralize(len(enabled_drifts), "enabled job") + (
        f" with {measure} on record" if measure.is_spending else ""
    )
    return f"From {period_text}, of {jobs_text}, {'; '.join(count_texts)}."


def _build_verdict_paragraph(heading: str, verdict: str, drifts: list[Drift]) -> Paragraph:
    job_labels = [
        drift.job.label for drift in drifts if drift.job.enabled and drift.verdict == verdict
    ]
    return Paragraph(
        f"{heading}: {format_list(job_labels, _MAX_NAMED_JOB_COUNT)}." if job_labels else ""
    )


def _render_drifting_jobs(drifts: list[Drift], measure: Measure, mesh: Mesh) -> Iterator[Block]:
    drifting = [drift for drift in drifts if drift.drifting]
    table = index_by_job_label(build_drift_table(drifting, {}), mesh)
    table["level"] = table.level.where(table.level != table.after)
    columns = "verdict change_pct onset shape before level after added state"
    if not measure.is_spending and table.timeouts.any():
        columns += " timeouts"
    title = f"{measure.capitalize()} a run, and the {measure.load_unit.removeprefix('in ')} added"
    yield Table(select_nonempty_columns(table, columns), title)
    yield Bullets(
        [f"{job_label} {causes}." for job_label, causes in table.causes.items() if causes]
    )

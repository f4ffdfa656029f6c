"""Messages about the quarter's tokens and cost, and the parts of them that were wasted."""

from collections.abc import Iterator

import pandas as pd

from cronloop.analysis import AnalysisContext
from cronloop.messages import Block, Paragraph, Table
from cronloop.messages.budgets import describe_unbudgeted_spending
from cronloop.model import (
    FAILED_STATUSES,
    format_amount,
    format_list,
    format_number,
    has_model_calls,
    join_sentences,
)
from cronloop.tables.bill import aggregate_usage
from cronloop.tables.columns import index_by_job_label
from cronloop.tables.runs import build_runs_table

_MAX_BILL_ROW_COUNT = 5
_MAX_COVERAGE_DIFFERENCE = 0.1  # between the fractions of two groups of runs that have a value


def describe_quarter_spending(context: AnalysisContext) -> str:
    """Describe the quarter's tokens and cost, and those of its failed and its quiet runs."""
    mesh = context.mesh
    if not mesh.spending_measures:
        return ""
    runs = build_runs_table(mesh, period=context.lookback_dates)
    runs = runs[runs.job_id.isin([job.id for job in mesh.all_jobs if has_model_calls(mesh, job)])]
    groups = {
        "Runs": runs,
        "Failed runs": runs[runs.status.isin(FAILED_STATUSES)],
        "Quiet runs": runs[runs.quiet],
    }
    return join_sentences(
        *(_describe_group_spending(label, group, runs, context) for label, group in groups.items())
    )


def _describe_group_spending(
    label: str, group: pd.DataFrame, runs: pd.DataFrame, context: AnalysisContext
) -> str:
    """Describe the spending of `group`, a subset of `runs`, and its share of each measure.

    A share is omitted if values are missing more often on one side, since that would bias it.
    """
    clauses = []
    shares = []
    for measure in context.mesh.spending_measures:
        values = group[measure]
        if not values.sum():
            continue
        prefix = context.mesh.records.get_accuracy_prefix(measure, values.hasnans)
        clauses.append(measure.usage_template.format(prefix + format_amount(values.sum(), measure)))
        other_values = runs[measure].drop(group.index)
        coverage_difference = abs(values.notna().mean() - other_values.notna().mean())
        if coverage_difference <= _MAX_COVERAGE_DIFFERENCE and runs[measure].sum() > 0:
            percentage = format_number(100 * values.sum() / runs[measure].sum())
            shares.append(f"{percentage}% of the {measure}")
    shares_suffix = f": {format_list(shares)}" if shares else ""
    return f"{label} {format_list(clauses)}{shares_suffix}." if clauses else ""


def render_usage_by_job_and_model(context: AnalysisContext) -> Iterator[Block]:
    """Yield usage tables by job and by model, if the mesh logs tokens or cost."""
    measures = context.mesh.spending_measures
    if not measures:
        return
    quarter_runs = build_runs_table(context.mesh, period=context.lookback_dates)
    for by in ("job_id", "model"):
        bills = [aggregate_usage(quarter_runs, context, by, measure) for measure in measures]
        first_bill = bills[0].query("total > 0").head(_MAX_BILL_ROW_COUNT)
        table = first_bill[["runs"]]
        for measure, bill in zip(measures, bills, strict=True):
            # A group whose runs are only partly priced has no cost.
            bill = bill.reindex(table.index).query("known >= @first_bill.known")
            table[measure] = bill.total
            table[f"share of {measure}"] = bill.share.map("{:.0%}".format)
        for part in ("failed", "quiet"):
            table[f"{measures[0]} of {part} runs"] = first_bill[part]
        if table.index.notna().any():
            yield Table(index_by_job_label(table, context.mesh) if by == "job_id" else table)
    yield Paragraph(
        "Shares are of the logged total. A quiet run succeeded with nothing to report.", "aside"
    )
    yield Paragraph(describe_unbudgeted_spending(context))

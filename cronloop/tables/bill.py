"""The bill: measured usage grouped by any run column, with the part that was wasted."""

from typing import Any

import pandas as pd

from cronloop.analysis import AnalysisContext
from cronloop.model import (
    FAILED_STATUSES,
    Column,
    InputError,
    Measure,
    TableSpec,
    build_string_column,
    format_list,
    has_model_calls,
)
from cronloop.tables.runs import build_runs_table

_FREQUENCY_BY_CALENDAR_KEY = {"day": "D", "week": "W", "month": "M"}
BILL_SPEC = TableSpec(
    Column("runs", "int64", "The group's run count."),
    Column("known", "int64", "The count of its runs whose value is known."),
    Column("total", "float64", "The sum of the known values."),
    Column(
        "share",
        "float64",
        "`total` as a fraction of the sum of `measure` over the groups, without any net credit.",
    ),
    Column("failed", "float64", "The part of `total` from failed runs."),
    Column("quiet", "float64", "The part of `total` from quiet runs."),
    Column("mean", "float64", "The mean of the known values."),
    Column("median", "float64", "Their median."),
    Column("p95", "float64", "Their 95th percentile."),
    Column("failure_rate", "float64", "The fraction of the group's runs that failed."),
)


def build_bill_table(
    context: AnalysisContext, period: object, by: str | list[str], measure: Measure
) -> pd.DataFrame:
    runs_table = build_runs_table(
        context.mesh, period=context.lookback_dates if period is None else period
    )
    bill = aggregate_usage(runs_table, context, by, measure)
    if "job_id" in bill.index.names:
        job_ids = bill.index.get_level_values("job_id")
        names = build_string_column(context.mesh.jobs_by_id[job_id].name for job_id in job_ids)
        bill.insert(0, "name", names.set_axis(bill.index))
    return bill


def aggregate_usage(
    runs_table: pd.DataFrame, context: AnalysisContext, by: str | list[str], measure: Measure
) -> pd.DataFrame:
    """Sum `measure` over the groups of `runs_table` given by `by`, largest total first."""
    mesh = context.mesh
    run_amounts = runs_table[measure.runs_column]
    if measure.is_spending:
        script_job_ids = [job.id for job in mesh.all_jobs if not has_model_calls(mesh, job)]
        run_amounts = run_amounts.mask(runs_table.job_id.isin(script_job_ids), 0)

    is_failed = runs_table.status.isin(FAILED_STATUSES)
    amount_columns = {
        "total": run_amounts,
        "failed": run_amounts * is_failed,
        "quiet": run_amounts * runs_table.quiet,
        "failure_count": is_failed,
    }
    group_keys = [
        _build_group_key(name, runs_table, context)
        for name in (by if isinstance(by, list) and by else [str(by)])
    ]
    groups = pd.DataFrame(amount_columns).groupby(group_keys, dropna=False)
    sums = groups.sum(min_count=1)
    return BILL_SPEC.assemble_frame(
        sums,
        runs=groups.size(),
        known=groups["total"].count(),
        mean=groups["total"].mean(),
        median=groups["total"].median(),
        p95=groups["total"].quantile(0.95),
        failure_rate=sums.failure_count / groups.size(),
        share=sums.total / (sums.total.clip(lower=0).sum() or 1),
    ).sort_values("total", ascending=False, kind="stable")


def _build_group_key(
    name: str, runs_table: pd.DataFrame, context: AnalysisContext
) -> pd.Series[Any]:
    if name in runs_table.columns.tolist():
        column = runs_table[name]
        return column.astype("str") if column.dtype == "category" else column
    if name not in _FREQUENCY_BY_CALENDAR_KEY:
        columns_text = format_list([*runs_table.columns, *_FREQUENCY_BY_CALENDAR_KEY], 30)
        raise InputError(f"`by=`: the runs have no column {name!r}. They have {columns_text}.")
    local_start_times = runs_table.start.dt.tz_convert(context.mesh.timezone).dt.tz_localize(None)
    return pd.Series(
        local_start_times.dt.to_period(_FREQUENCY_BY_CALENDAR_KEY[name]).dt.start_time, name=name
    )

"""The table of individual runs for analysis, and its grouping by message."""

import calendar
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from cronloop.analysis.health.execution_history import compute_run_start_delays
from cronloop.drift.comparison import parse_period_bounds
from cronloop.loaders.tabular.cells import parse_text_column
from cronloop.model import (
    FAILED_STATUSES,
    RUNS_SPEC,
    Column,
    Job,
    Measure,
    Mesh,
    RunArray,
    TableSpec,
    build_runs_frame,
    decode_categories,
)
from cronloop.resources import is_report_kernel

_WEEKDAY_DTYPE = pd.CategoricalDtype(list(calendar.day_abbr), ordered=True)
_MAX_LISTED_VARIANT_COUNT = 3
_MAX_DISTINCT_REPLY_COUNT = 5  # of one pattern
_ERROR_CODE_REGEX = (
    r"\b(?:http|status|code|exit|error|errno)\W{1,3}\d{1,4}\b|\(\d{3}\)|\bORA-\d+|\b0x[\da-f]{8}\b"
)
_UUID_REGEX = r"\b[\da-f]{8}(?:-[\da-f]{4,12}){4}"
_ID_OR_NUMBER_REGEX = rf"{_UUID_REGEX}|\b(?=[a-z_]{{0,40}}\d)[\da-z_]{{8,}}\b|\d+(?:[.,:T-]\d+)*"
_CODE_OR_VARIABLE_PATTERN = re.compile(
    f"({_ERROR_CODE_REGEX})|((?:{_ID_OR_NUMBER_REGEX})+)", re.IGNORECASE
)
RUN_DETAILS_SPEC = TableSpec(
    *RUNS_SPEC.columns,
    Column("cost", "float64", "As logged, or else from the token counts and the prices."),
    Column("quiet", "bool", "Whether the run succeeded with nothing to report."),
    Column("late", "float64", "The seconds from the due time to the start."),
    Column("hour", "int32", "The hour of the start, in the scheduler's time zone."),
    Column("weekday", "category", "The weekday of the start, in the scheduler's time zone."),
    Column("provider", "category", "The provider of the model."),
)


def build_runs_table(
    mesh: Mesh, jobs: Iterable[Job] | None = None, period: object = None
) -> pd.DataFrame:
    """Return the runs of `jobs`, or of all jobs if that is None."""
    if jobs is None:
        runs = mesh.records.runs
    else:
        job_rows = {job.id: mesh.get_all_runs(job).runs.rows for job in jobs}
        runs = RunArray(np.concatenate([mesh.records.rows[:0], *job_rows.values()]))
    if period is not None:
        start_time, stop_time = parse_period_bounds(period, mesh)
        runs = runs[(runs.start >= start_time) & (runs.start < stop_time)]
    start_delays = [
        compute_run_start_delays(mesh.all_jobs[job_runs.rows["job"][0]], job_runs, mesh)
        for job_runs in runs.split_by_job()
    ]
    sort_order = np.argsort(runs.start, kind="stable")
    runs = RunArray(runs.rows.take(sort_order))
    common_columns = build_runs_frame(runs, list(mesh.jobs_by_id), mesh.models)
    local_start = common_columns.start.dt.tz_convert(mesh.timezone).dt
    table = RUN_DETAILS_SPEC.assemble_frame(
        common_columns,
        cost=mesh.compute_run_usage(runs, Measure.COST),
        quiet=runs.rows["quiet"],
        late=np.concatenate([[], *start_delays])[sort_order].round(1),
        hour=local_start.hour,
        weekday=pd.Categorical.from_codes(local_start.day_of_week, dtype=_WEEKDAY_DTYPE),
        provider=decode_categories(runs.rows["provider"], mesh.providers),
    )

    message_indices = runs.rows["message"]
    sensitive_columns = _build_unmapped_source_columns(runs, mesh)
    reserved_names = [*table.columns, "message", "job"]
    sensitive_columns = sensitive_columns.rename(
        columns={name: f"{name}_own" for name in reserved_names}
    )
    messages = pd.Series([*mesh.messages, None], dtype="str")
    sensitive_columns.insert(0, "message", messages.take(message_indices).reset_index(drop=True))
    if is_report_kernel():  # messages and extra columns may contain secrets
        sensitive_columns = pd.DataFrame(
            index=sensitive_columns.index, columns=sensitive_columns.columns
        )
        sensitive_columns = sensitive_columns.astype({"message": "str"})
    return table.join(sensitive_columns)


def _build_unmapped_source_columns(runs: RunArray, mesh: Mesh) -> pd.DataFrame:
    """Return the source table's unmapped columns, aligned with `runs`."""
    if mesh.extra_columns is None:
        return pd.DataFrame()
    cells = mesh.extra_columns.reindex(runs.rows["row"]).reset_index(drop=True)
    return pd.DataFrame(
        {str(name): _convert_to_numeric_if_lossless(column) for name, column in cells.items()}
    )


def _convert_to_numeric_if_lossless(column: pd.Series[Any]) -> pd.Series[Any]:
    """Convert `column` to numbers if all cells are numeric and none loses a digit, as ids can."""
    column = parse_text_column(column).astype(str).replace("", None)
    unique_values = pd.Series(column.dropna().unique(), dtype=str)
    is_numeric = unique_values.str.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+)?").all()
    return pd.to_numeric(column) if is_numeric else column


def by_message(table: pd.DataFrame) -> pd.DataFrame:
    """Group runs by their error or reply message, with failures first.

    Parameters
    ----------
    table : DataFrame
        Runs, as returned by `Audit.runs`.

    Returns
    -------
    DataFrame
        One row per message pattern. In `message`, "#" replaces the numbers that vary within the
        group, and `merged` lists their most common values.
    """
    message_runs = table[table.status.isin(FAILED_STATUSES) | table.message.notna()]
    message_runs = message_runs.assign(
        message=message_runs.message.fillna("(no message)"),
        failed=message_runs.status.isin(FAILED_STATUSES),
    )
    by_pattern = message_runs.groupby(
        ["failed", mask_message_variables(message_runs).rename("pattern")]
    )
    groups = by_pattern.agg(
        status=("status", "last"),
        message=("message", "last"),
        runs=("start", "size"),
        jobs=("job_id", "nunique"),
        first=("start", "min"),
        last=("start", "max"),
    ).reset_index()
    variant_counts = [Counter[str]() for _ in groups.index]
    for group_index, message in zip(
        by_pattern.ngroup().tolist(), message_runs.message.tolist(), strict=True
    ):
        variant_counts[group_index][message] += 1
    groups.insert(
        4,
        "merged",
        pd.Series([_format_message_variants(counts) for counts in variant_counts], dtype="str"),
    )
    groups["message"] = groups.message.where(groups.merged.isna(), groups.pattern)
    groups = groups.sort_values(["failed", "runs"], ascending=False, kind="stable")
    return groups.drop(columns=["failed", "pattern"]).reset_index(drop=True)


def _format_message_variants(variant_counts: Counter[str]) -> str | None:
    """Format the numbers in the most common variants with their run counts: "30 (9), 45 (4)"."""
    if len(variant_counts) == 1:
        return None
    variant_texts = []
    for text, run_count in variant_counts.most_common(_MAX_LISTED_VARIANT_COUNT):
        numbers = [number for _, number in _CODE_OR_VARIABLE_PATTERN.findall(text) if number]
        variant_texts.append(f"{' '.join(numbers)} ({run_count:,})")
    if omitted_count := len(variant_counts) - len(variant_texts):
        variant_texts.append(f"{omitted_count:,} more")
    return ", ".join(variant_texts)


def mask_message_variables(runs: pd.DataFrame) -> pd.Series[str]:
    """Return each run's message, with "#" for ids, times and numbers, but not for error codes.

    The number in a reply is often its result, so the most common repeated replies stay as they are.
    """
    patterns = {
        text: _CODE_OR_VARIABLE_PATTERN.sub(lambda match: match[1] or "#", text)
        for text in runs.message.dropna().unique()
    }
    reply_counts = runs.message[~runs.status.isin(FAILED_STATUSES)].value_counts()
    repeated_replies = reply_counts[reply_counts > 1]
    common_replies = repeated_replies.groupby(patterns).head(_MAX_DISTINCT_REPLY_COUNT).index
    return runs.message.map(
        patterns | dict(zip(common_replies, common_replies, strict=True))
    ).astype("str")

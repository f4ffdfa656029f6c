"""Data for the overview: runs aggregated by day, and jobs assigned to a limited set of rows."""

from collections.abc import Collection, Sequence
from datetime import tzinfo
from typing import NamedTuple

import numpy as np
import pandas as pd

from cronloop.model import DAY, FAILED_STATUSES, FloatArray, Measure
from cronloop.plots.style import DateRange, compute_day_span, to_day_numbers

type DaySpan = tuple[float, float]  # in days since 1970
MAX_OVERVIEW_ROWS = 36
_MAX_COLUMNS = 130
_MAX_STACKED_JOBS = 5  # each has its own color
STEP_NAMES = {1 / 1440: "minute", 1 / 24: "hour", 1: "day"}  # keyed by bar width in days
_RECENT_DAYS = 3  # compared with a job's median day
_MIN_LOAD_CHANGE_FRACTION = 0.05  # of the median total daily load
_MAX_RARE_RUN_COUNT = 2


class OverviewData(NamedTuple):
    """The layout-independent data that the overview draws."""

    measure: Measure
    span: DaySpan
    step_days: float  # width of one bar
    stacked_loads: pd.DataFrame
    default_stack_order: list[str]  # columns of `stacked_loads` over the whole log
    coverage: tuple[FloatArray, FloatArray]  # start and end of the logged part of each bar
    row_by_job: pd.Series[int]
    cells: pd.DataFrame
    change_points: pd.DataFrame
    missing_value_counts: pd.Series[int]  # ok runs with no value, per job that has a row
    unmeasured_job_ids: list[str]  # jobs with no value in any run


def build_overview_data(
    runs: pd.DataFrame,
    segments: pd.DataFrame,
    measure: Measure,
    period: DateRange | None,
    timezone: tzinfo,
    stacked_job_ids: Collection[str] | None,
    planned_job_ids: Sequence[str],
) -> OverviewData:
    """Aggregate `runs` for the overview. A `stacked_job_ids` of None stacks all jobs."""
    start_days = to_day_numbers(runs.start, timezone)
    first_day, stop_day = compute_day_span(period, start_days)
    is_in_period = (start_days >= first_day) & (start_days < stop_day)
    step_days = select_bar_width_days(
        start_days[is_in_period] if stop_day - first_day < 2 else start_days
    )
    log_span = _estimate_log_span(start_days, step_days)
    all_days = aggregate_job_days(runs, measure, start_days, step_days, log_span)
    span: DaySpan = compute_day_span(period, all_days.day.to_numpy())
    period_days = all_days[all_days.day.between(*span, inclusive="left")]
    if step_days < 1 and len(period_days):
        span = (period_days.day.min(), period_days.day.max() + step_days)

    change_points = segments[segments["shape"].notna() & (segments.measure == measure)]
    change_points = change_points.assign(day=to_day_numbers(change_points.start, timezone))
    change_points = change_points[change_points.day.between(*span)]
    if stacked_job_ids is None:
        stacked_job_ids = set(all_days.job_id)
    row_by_job = assign_job_rows(period_days, change_points, stacked_job_ids, planned_job_ids)
    stacked_loads = build_stacked_loads(period_days, stacked_job_ids)
    default_stack = (
        stacked_loads
        if len(period_days) == len(all_days)
        else build_stacked_loads(all_days, stacked_job_ids)
    )

    has_row = runs.job_id.isin(all_days.job_id.unique())
    is_missing = (runs.status == "ok") & runs[measure].isna() & measure.is_spending
    return OverviewData(
        measure=measure,
        span=span,
        step_days=step_days,
        stacked_loads=stacked_loads,
        default_stack_order=list(default_stack.columns),
        coverage=_compute_logged_day_bounds(
            stacked_loads.index.to_numpy(float), step_days, log_span
        ),
        row_by_job=row_by_job,
        cells=build_overview_cells(period_days, row_by_job, span, step_days),
        change_points=change_points,
        missing_value_counts=runs.job_id[is_in_period & has_row & is_missing]
        .astype("str")
        .value_counts(),
        unmeasured_job_ids=list(runs.job_id[is_in_period & ~has_row].unique()),
    )


def select_bar_width_days(start_days: FloatArray) -> float:
    """Return the bar width in days: 1, or an hour or a minute if the log spans under two days."""
    span_days = np.ptp(start_days) if len(start_days) else np.inf
    return (
        1
        if span_days >= 2
        else next(step_days for step_days in STEP_NAMES if span_days / step_days < _MAX_COLUMNS)
    )


def _estimate_log_span(start_days: FloatArray, step_days: float) -> DaySpan:
    """Return the span of the log, extended by a typical gap before and after `start_days`."""
    gaps = np.diff(np.sort(start_days))
    typical_gap = (gaps @ gaps) / gaps.sum() if gaps.sum() else step_days
    return (
        start_days.min(initial=np.inf) - typical_gap,
        start_days.max(initial=-np.inf) + typical_gap,
    )


def _compute_logged_day_bounds(
    days: FloatArray, step_days: float, log_span: DaySpan
) -> tuple[FloatArray, FloatArray]:
    """Return the start and end of the part of each of `days` that `log_span` covers."""
    return np.maximum(days, log_span[0]), np.minimum(days + step_days, log_span[1])


def _compute_daily_run_coverage(
    job_ids: pd.Series[str], start_days: FloatArray, step_days: float, log_span: DaySpan
) -> FloatArray:
    """Return, per run, the fraction of its job's typical daily runs that the log covers that day.

    A nightly job has completed all its runs by morning, so a partial day does not inflate its load.
    """
    if not len(start_days):
        return start_days
    bin_index, phase = np.divmod(start_days / step_days + 1e-6, 1)
    edge_bins = np.array([bin_index.min(), bin_index.max()])
    is_interior = ~np.isin(bin_index, edge_bins)
    job_codes, _ = pd.factorize(job_ids)
    fractions = np.ones(len(start_days))
    for edge_bin, left, right in zip(
        edge_bins,
        *_compute_logged_day_bounds(edge_bins * step_days, step_days, log_span),
        strict=True,
    ):
        is_covered = (phase >= left / step_days - edge_bin) & (
            phase < right / step_days - edge_bin - 1e-6
        )
        fraction_by_job = pd.Series(is_covered[is_interior]).groupby(job_codes[is_interior]).mean()
        edge_fractions = fraction_by_job.reindex(job_codes[bin_index == edge_bin]).replace(0, 1)
        fractions[bin_index == edge_bin] = edge_fractions.fillna((right - left) / step_days)
    return fractions


def aggregate_job_days(
    runs: pd.DataFrame,
    measure: Measure,
    start_days: FloatArray,
    step_days: float,
    log_span: DaySpan,
) -> pd.DataFrame:
    """Return `runs`, `failed`, `load` (a rate) and `mean` (of ok runs) for each job and day.

    `ratio` is `mean` divided by its median over all of the job's days. `start_days` holds the run
    starts as day numbers. If `step_days` is under 1, each row covers an hour or a minute.
    """
    run_values = runs[measure.runs_column]
    effective_days = step_days * _compute_daily_run_coverage(
        runs.job_id, start_days, step_days, log_span
    )
    columns = {
        "job_id": runs.job_id,
        "day": np.floor(start_days / step_days + 1e-6) * step_days,
        "failed": runs.status.isin(FAILED_STATUSES),
        "load": run_values / effective_days * measure.period_seconds / DAY,
        "ok": run_values.where(runs.status == "ok"),
    }
    grouped = pd.DataFrame(columns).groupby(["job_id", "day"])
    job_days = grouped[["failed", "load"]].sum().assign(runs=grouped.size(), mean=grouped.ok.mean())
    median_run = job_days["mean"].groupby("job_id").transform("median")
    epsilon = 1e-9 if measure.is_spending else 1e-3
    job_days["ratio"] = (job_days["mean"] + epsilon) / (median_run + epsilon)
    job_days = job_days.reset_index().astype({"job_id": "str"})
    if measure.is_spending:
        return job_days[job_days.groupby("job_id").load.transform("sum") > 0]
    return job_days


def build_stacked_loads(job_days: pd.DataFrame, stacked_job_ids: Collection[str]) -> pd.DataFrame:
    """Return daily loads, with columns for the most changed jobs, the heaviest, and the rest."""
    job_days = job_days[job_days.job_id.isin(stacked_job_ids)]
    loads = job_days.pivot(index="day", columns="job_id", values="load").fillna(0)
    load_changes = (loads.tail(_RECENT_DAYS).mean() - loads.median()).abs()
    largest_changes = load_changes[
        load_changes > _MIN_LOAD_CHANGE_FRACTION * loads.sum(axis="columns").median()
    ].nlargest(_MAX_STACKED_JOBS - 2)
    largest_loads = loads.sum().nlargest(_MAX_STACKED_JOBS)
    job_ids = list(dict.fromkeys([*largest_changes.index, *largest_loads.index]))[
        :_MAX_STACKED_JOBS
    ]
    job_ids = [job_id for job_id in job_ids if job_id != "others"]  # the name of the last column
    other_loads = loads.drop(columns=job_ids)
    return (
        loads[job_ids].assign(others=other_loads.sum(axis="columns"))
        if other_loads.size
        else loads[job_ids]
    )


def assign_job_rows(
    job_days: pd.DataFrame,
    change_points: pd.DataFrame,
    stacked_job_ids: Collection[str],
    planned_job_ids: Sequence[str],
) -> pd.Series[int]:
    """Return each job's row index: stacked jobs first, ordered by `planned_job_ids`, then by load.

    Jobs that rarely ran share the last row, as do the lowest-ranked jobs if there are too many. A
    job's rank is the best of its ranks by load, by failures and by size of change point.
    """
    jobs = job_days.groupby("job_id")[["load", "failed", "runs"]].sum()
    jobs["change"] = (
        np.log1p(change_points.change_pct.clip(lower=-99) / 100)
        .abs()
        .groupby(change_points.job_id)
        .max()
    )
    jobs["plan_index"] = pd.Series(
        range(len(planned_job_ids)), list(planned_job_ids), float
    ).reindex(jobs.index)
    jobs["is_stacked"] = jobs.index.isin(list(stacked_job_ids))
    metrics = jobs[["load", "failed", "change"]]
    ranks = metrics.where(metrics > 0).rank(ascending=False, method="first")
    best_ranks = ranks.assign(plan_index=jobs.plan_index).min(axis=1)

    is_rare = (jobs.runs <= _MAX_RARE_RUN_COUNT) & jobs.plan_index.isna()
    if not is_rare.all():
        best_ranks = best_ranks[~is_rare]
    max_row_count = MAX_OVERVIEW_ROWS - (len(jobs) > MAX_OVERVIEW_ROWS)
    selected_jobs = jobs.loc[best_ranks.sort_values(kind="stable").index[:max_row_count]]
    ordered_ids = selected_jobs.sort_values(
        ["is_stacked", "plan_index", "load"], ascending=[False, True, False]
    ).index
    return pd.Series(range(len(ordered_ids)), ordered_ids, int).reindex(
        jobs.index, fill_value=len(ordered_ids)
    )


def build_overview_cells(
    job_days: pd.DataFrame, row_by_job: pd.Series[int], span: DaySpan, step_days: float
) -> pd.DataFrame:
    """Return one record per row and column of the grid, centered at `x` and `y`.

    A cell that covers several days or jobs takes the ratio that is furthest from 1 and the sum of
    the failures, so that neither an outlier nor a failure is hidden.
    """
    width = step_days * np.ceil((span[1] - span[0]) / step_days / _MAX_COLUMNS)  # in days
    job_days = job_days.assign(
        # Series.map would keep the str dtype if `job_days` is empty.
        row=row_by_job.loc[job_days.job_id].to_numpy(),
        x=span[0] + ((job_days.day + step_days / 2 - span[0]) // width + 0.5) * width,
        deviation=np.log(job_days.ratio).abs().fillna(-1),
    )
    by_cell = job_days.groupby(["row", "x"])
    extremes = job_days.loc[by_cell.deviation.idxmax()].set_index(["row", "x"])
    extremes[["runs", "failed"]] = by_cell[["runs", "failed"]].sum()
    extremes["is_shared"] = by_cell.size() > 1
    extremes = extremes.reset_index()
    return extremes.assign(y=0.42 - extremes.row, width=width, step=step_days)

"""Tables of budget status, jobs, and daily and weekly load."""

from collections.abc import Mapping
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pandas as pd

from cronloop.analysis import AnalysisContext
from cronloop.analysis.budgets import compute_daily_budget_loads
from cronloop.analysis.health.execution_history import ExecutionHistory
from cronloop.model import (
    DAY,
    FAILED_STATUSES,
    HOUR,
    LOCAL_DATETIME,
    SPENDING_MEASURES,
    TIME_BUDGETS,
    UTC_DTYPE,
    Column,
    FloatArray,
    Load,
    Mesh,
    TableSpec,
)
from cronloop.tables.columns import list_job_identity_columns

STATUS_SPEC = TableSpec(
    Column("budget", "str", "The budget's name."),
    Column("zone", "str", "green, amber, red or unknown."),
    Column("occupancy", "float64", "Scheduled runs per hour times run time, over enabled jobs."),
    Column("setpoint", "float64", "The load at which the budget turns amber."),
    Column("ceiling", "float64", "The load at which the budget turns red."),
    Column("measured", "float64", "The measured load of the last 7 days."),
    Column("if_revived", "float64", "The occupancy with every disabled job enabled."),
    Column("if_repaired", "float64", "The occupancy after the plan's repairs and disablings."),
    index="budget",
)


def build_budget_status_table(
    context: AnalysisContext, if_repaired: Mapping[str, float | None] = frozendict()
) -> pd.DataFrame:
    """Return the status table. `if_repaired` is optional, since it needs the action plan."""
    return STATUS_SPEC.build_frame(
        SimpleNamespace(vars(status), budget=name, if_repaired=if_repaired.get(name))
        for name, status in context.status.items()
    )


class _JobItem(NamedTuple):
    load: Load
    mesh: Mesh
    history: ExecutionHistory | None


def _compute_daily_spending(measure: str, item: _JobItem) -> float | None:
    return item.load.with_measure(measure).occupancy if measure in item.mesh.measures else None


JOBS_SPEC = TableSpec[_JobItem](
    *list_job_identity_columns("load.job"),
    Column("category", "str", "As defined in the scheduler.", "load.job.category"),
    Column("enabled", "bool", "As defined in the scheduler.", "load.job.enabled"),
    Column("schedule", "str", "As defined in the scheduler.", "load.job.schedule"),
    Column("fires_per_hour", "float64", "The scheduled runs per hour.", "load.fires_per_hour"),
    Column("run_time", "float64", "The seconds per run.", "load.run_time"),
    Column("occupancy", "float64", "`fires_per_hour` times `run_time`.", "load.occupancy"),
    Column(
        "measured",
        "float64",
        "The measured load in the last 7 days, in s/hr.",
        "load.measured_occupancy",
    ),
    Column("basis", "str", "The source of the run time.", "load.basis"),
    *(
        Column(
            f"{measure}_per_day",
            "float64",
            f"The job's occupancy in {measure}.",
            partial(_compute_daily_spending, measure),
        )
        for measure in SPENDING_MEASURES
    ),
    Column("estimated", "bool", "Whether the run time is an estimate.", "load.is_estimated"),
    Column(
        "level_since",
        UTC_DTYPE,
        "The start of the current segment, if within the last 7 days.",
        "load.segment_start",
    ),
    Column(
        "overlaps",
        "bool",
        "Whether a run may start while the previous run is in progress.",
        "load.job.allows_overlap",
    ),
    Column(
        "stated_limit",
        "float64",
        "The job's configured timeout, in seconds.",
        "load.job.timeouts.configured",
    ),
    Column(
        "health",
        "float64",
        "The fraction of scheduled runs that ended ok, weighted towards recent runs.",
        "history.health_score",
    ),
    index="job_id",
)


def build_jobs_table(
    context: AnalysisContext, histories: Mapping[str, ExecutionHistory] = frozendict()
) -> pd.DataFrame:
    """Return the jobs table. Without `histories`, by job id, its `health` column is empty."""
    table = JOBS_SPEC.build_frame(
        _JobItem(load, context.mesh, histories.get(load.job.id))
        for load in context.loads
        if load.job.state != "deleted"
    )
    table.attrs["machine"] = context.policy.machine  # selects `cronloop.method`'s ceilings
    return table


DAILY_SPEC = TableSpec(
    Column("job_id", "str", "The job's id."),
    Column("day", LOCAL_DATETIME, "The start of the day."),
    Column("runs", "int64", "The run count."),
    Column("failures", "int64", "The failure count."),
    Column("run_time", "float64", "The mean run time."),
    Column("measured", "float64", "The measured load, in s/hr averaged over the whole day."),
    Column("tokens", "float64", "The total tokens."),
    Column("fresh_tokens", "float64", "The uncached input tokens."),
)


def build_daily_table(mesh: Mesh) -> pd.DataFrame:
    runs = mesh.runs
    runs["day"] = _localize_day_starts(
        runs.start.dt.tz_convert(mesh.timezone).dt.tz_localize(None), mesh
    )
    runs["failed"] = runs.status.isin(FAILED_STATUSES)
    job_day_groups = runs.groupby(["job_id", "day"])
    columns = {
        "runs": job_day_groups.size(),
        "failures": job_day_groups.failed.sum(),
        "run_time": job_day_groups.counted.mean(),
        "measured": job_day_groups.counted.sum(min_count=1),
        "tokens": job_day_groups.tokens.sum(min_count=1),
        "fresh_tokens": job_day_groups.fresh_tokens.sum(min_count=1),
    }
    table = pd.DataFrame(columns).reset_index()
    table["measured"] /= _compute_period_hours(table.day, 1, mesh)
    return DAILY_SPEC.conform_frame(table)


HISTORY_SPEC = TableSpec(
    Column("day", LOCAL_DATETIME, "The start of the day."),
    *(
        Column(
            budget,
            "float64",
            "The occupancy at that day's run times and the current schedules.",
            budget=budget,
        )
        for budget in TIME_BUDGETS + SPENDING_MEASURES
    ),
    index="day",
)


def build_occupancy_history_table(context: AnalysisContext) -> pd.DataFrame:
    known_budgets = [
        budget_name
        for budget_name, status in context.status.items()
        if status.occupancy is not None
    ]
    table = compute_daily_budget_loads(context)[known_budgets].reindex(columns=list(context.status))
    return HISTORY_SPEC.drop_other_budget_columns(context.status).conform_frame(table)


WEEKLY_SPEC = TableSpec(
    Column("week", LOCAL_DATETIME, "The start of the week's Monday."),
    Column("days", "float64", "The number of days that the logs cover."),
    Column("measured", "float64", "The measured load in those days, in s/hr."),
    Column("runs", "int64", "The run count."),
    Column("failures", "int64", "The failure count."),
    Column("tokens", "float64", "The total tokens."),
    index="week",
)


def build_weekly_table(daily_table: pd.DataFrame, mesh: Mesh) -> pd.DataFrame:
    week_start = daily_table.day.dt.tz_localize(None).dt.floor("D")
    week_start -= pd.to_timedelta(daily_table.day.dt.day_of_week, unit="D")
    daily_table = daily_table.assign(
        measured=daily_table.measured * _compute_period_hours(daily_table.day, 1, mesh)
    )
    week_groups = daily_table.groupby(week_start.rename("week"))
    weekly_table = week_groups[["measured", "runs", "failures"]].sum()
    weekly_table["tokens"] = week_groups.tokens.sum(min_count=1)
    if len(weekly_table):  # add rows for weeks with no runs
        weekly_table = weekly_table.asfreq("7D").fillna({"measured": 0, "runs": 0, "failures": 0})

    weekly_table.index = pd.Index(_localize_day_starts(weekly_table.index.to_series(), mesh))
    week_start_times = np.array([week.timestamp() for week in weekly_table.index])
    covered_seconds = np.minimum(
        week_start_times + HOUR * _compute_period_hours(weekly_table.index.to_series(), 7, mesh),
        mesh.start + mesh.span_seconds,
    ) - np.maximum(week_start_times, mesh.start)
    weekly_table["measured"] /= np.where(covered_seconds >= HOUR, covered_seconds / HOUR, np.nan)
    weekly_table["days"] = covered_seconds / DAY
    return WEEKLY_SPEC.conform_frame(weekly_table)


def _localize_day_starts(
    local_times: pd.Series[pd.Timestamp], mesh: Mesh
) -> pd.Series[pd.Timestamp]:
    """Return the start of the day of each of the naive `local_times`, in the mesh's time zone.

    This is the vectorized form of `get_day_start`. In some time zones, a daylight saving
    transition skips or repeats midnight.
    """
    use_first_occurrence = np.ones(len(local_times), bool)
    return local_times.dt.floor("D").dt.tz_localize(
        mesh.timezone, use_first_occurrence, "shift_forward"
    )


def _compute_period_hours(
    day_starts: pd.Series[pd.Timestamp], day_count: int, mesh: Mesh
) -> FloatArray:
    """Return the hours in the `day_count` days from each of `day_starts`.

    A day with a daylight saving transition does not have 24 hours.
    """
    period_ends = _localize_day_starts(
        day_starts.dt.tz_localize(None) + pd.Timedelta(days=day_count), mesh
    )
    return np.asarray((period_ends - day_starts).dt.total_seconds() / HOUR)

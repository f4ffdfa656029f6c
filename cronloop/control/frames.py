"""Conversion of a DataFrame of jobs to loads, and of the method's results to DataFrames."""

import math
from typing import Any

import pandas as pd

from cronloop.control.prediction import Prediction
from cronloop.model import (
    CATEGORIES,
    HOUR,
    SPENDING_MEASURES,
    TIME_BUDGETS,
    InputError,
    IntervalSchedule,
    Job,
    JobTimeouts,
    Load,
    ObservedSchedule,
    Policy,
    RecurringSchedule,
    Scheduler,
    parse_duration,
    validate_argument_type,
)


def parse_job_loads(jobs: pd.DataFrame, extra_column: str = "category") -> list[Load]:
    """Return one load for each row of `jobs`, with the row's label as a string for its job id.

    `extra_column` is required in addition to `category`, `fires_per_hour` and `run_time`.
    """
    validate_argument_type("jobs", jobs, pd.DataFrame, "a DataFrame")
    missing_columns = sorted({"category", "fires_per_hour", "run_time", extra_column} - set(jobs))
    if missing_columns:
        raise InputError(f"jobs: the frame has no column {' or '.join(missing_columns)}.")
    if jobs.index.has_duplicates:
        label = jobs.index[jobs.index.duplicated()][0]
        raise InputError(f"jobs: {label} has two rows. Give each job its own index.")
    return [_parse_load_row(str(label), row.dropna().to_dict()) for label, row in jobs.iterrows()]


def resolve_frame_policy(jobs: pd.DataFrame, policy: Policy | None) -> Policy:
    """Return `policy`, or if it is None the defaults for the machine type in `jobs.attrs`."""
    validate_argument_type("policy", policy, Policy | None, "a Policy")
    return policy or Policy(machine=getattr(jobs, "attrs", {}).get("machine"))


def validate_budget(budget: str, loads: list[Load], policy: Policy) -> None:
    """Raise InputError if `budget` does not exist or its load is unknown."""
    if budget not in TIME_BUDGETS + SPENDING_MEASURES:
        raise InputError(
            f"budget: {budget!r} is not one of {', '.join(TIME_BUDGETS + SPENDING_MEASURES)}."
        )
    policy.budget(budget)  # raises if the budget has no ceiling
    if Prediction(loads, policy).get_occupancy(budget) is None:
        raise InputError(
            f"jobs: the load of {budget} is unknown. Fill in or drop the rows that lack a value."
        )


def build_typed_frame(
    rows: dict[Any, Any], dtypes: dict[str, type], index_name: str, index_dtype: Any = "str"
) -> pd.DataFrame:
    """Return a DataFrame of `rows`, indexed by their keys.

    It has the columns in `dtypes` even when `rows` is empty.
    """
    labels = pd.Index(list(rows), index_dtype, name=index_name, tupleize_cols=False)
    return pd.DataFrame(list(rows.values()), labels, list(dtypes)).astype(dtypes)


def _parse_load_row(job_id: str, row: dict[Any, Any]) -> Load:
    if row.get("category") not in CATEGORIES:
        raise InputError(f"jobs: the category of {job_id} must be one of {', '.join(CATEGORIES)}.")
    for column in ("enabled", "consumed"):
        if row.get(column, True) not in (True, False):
            raise InputError(
                f"jobs: `{column}` must be True or False, and for {job_id} it is {row[column]!r}."
            )
    fires_per_hour = _parse_nonnegative_number(job_id, row, "fires_per_hour")
    run_time = _parse_nonnegative_number(job_id, row, "run_time")
    schedule = _parse_row_schedule(job_id, row.get("schedule"), fires_per_hour)
    if fires_per_hour and run_time and isinstance(schedule, RecurringSchedule):
        # The row's `fires_per_hour` takes precedence over the rate of its schedule.
        run_time *= fires_per_hour / schedule.compute_fires_per_hour(run_time)

    basis = row.get("basis", "runs")
    job = Job(
        id=job_id,
        name=str(row.get("name", job_id)),
        category=row["category"],
        state="enabled" if row.get("enabled", True) else "disabled",
        schedule=schedule,
        allows_overlap=row.get("overlaps", True),
        timeouts=JobTimeouts(effective=row.get("stated_limit")),
        is_timed=basis != "not timed",
    )
    load = Load(job, run_time, basis, observed_rate=fires_per_hour)
    for measure in SPENDING_MEASURES:
        amount_per_run = _parse_nonnegative_number(job_id, row, measure)
        amount_per_day = (
            _parse_nonnegative_number(job_id, row, f"{measure}_per_day")
            if amount_per_run is None
            else 24 * amount_per_run * (fires_per_hour or 0)
        )
        if amount_per_day is not None:
            runs_per_day = load.with_measure(measure).with_mean_per_run(1).occupancy
            load = load.with_measure(measure).with_mean_per_run(
                amount_per_day / runs_per_day if runs_per_day else amount_per_run or 0
            )
    return load.with_measure("seconds")


def _parse_nonnegative_number(job_id: str, row: dict[Any, Any], column: str) -> float | None:
    value = row.get(column)
    if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
        raise InputError(
            f"jobs: `{column}` must be a number from 0 up, and for {job_id} it is {value!r}."
        )
    return value


def _parse_row_schedule(
    job_id: str, raw_schedule: object, fires_per_hour: float | None
) -> RecurringSchedule | ObservedSchedule:
    """Parse a row's schedule.

    A job whose `fires_per_hour` does not follow its schedule gets an `ObservedSchedule`, and is
    never stretched.
    """
    if not fires_per_hour or raw_schedule == str(ObservedSchedule()):
        return ObservedSchedule()
    seconds = (
        HOUR / fires_per_hour
        if raw_schedule is None
        else parse_duration(str(raw_schedule).removeprefix("every"))
    )
    schedule = (
        IntervalSchedule(seconds) if seconds else Scheduler().parse_cron_schedule(str(raw_schedule))
    )
    if not isinstance(schedule, RecurringSchedule):
        raise InputError(
            f"jobs: the schedule of {job_id}, {raw_schedule!r}, "
            "is neither an interval nor a cron expression."
        )
    return (
        schedule if fires_per_hour < 2 * schedule.compute_fires_per_hour(0) else ObservedSchedule()
    )

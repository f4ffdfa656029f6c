"""Tables of the tuning cycle, the destination, staggering moves and the timetable."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cronloop.analysis import AnalysisContext
from cronloop.analysis.staggering import StaggerMove
from cronloop.analysis.tuning import TuningAnalysis
from cronloop.control import BudgetCycle, IntervalChange
from cronloop.control import timetable as timetables
from cronloop.model import (
    LOCAL_DATETIME,
    SPENDING_MEASURES,
    TIME_BUDGETS,
    Column,
    FloatArray,
    Scheduler,
    TableSpec,
    build_string_column,
)
from cronloop.tables.columns import (
    define_list_column,
    list_job_identity_columns,
)

_BUDGET_PLANS_SPEC = TableSpec[BudgetCycle](
    Column("budget", "str", "The budget's name."),
    Column("error", "float64", "The occupancy minus the setpoint."),
    Column(
        "remaining", "float64", "The error after disablings, with each category at its setpoint."
    ),
    Column("kp", "float64", "The proportional gain."),
    Column("adjustment", "float64", "The requested load reduction."),
    Column("predicted", "float64", "The occupancy after this cycle's changes."),
    Column("integral", "float64", "The accumulated error."),
    define_list_column("alarms", "The anti-windup alarms.", lambda plan: plan.alarms, " "),
    Column("cut_off", "float64", "The part of the requested reduction that the clamp removed."),
    Column("out_of_reach", "bool", "Whether no stretching can reach the setpoint."),
    index="budget",
)


def build_budget_plans_table(tuning: TuningAnalysis, for_json: bool = False) -> pd.DataFrame:
    return _BUDGET_PLANS_SPEC.build_frame(tuning.cycle.plans.values(), for_json)


class _EditItem[Edit: IntervalChange | StaggerMove](NamedTuple):
    edit: Edit
    scheduler: Scheduler
    budget: str | None = None


# The JSON has these schedules in the format of the jobs file.
_SCHEDULE_COLUMNS: list[Column[_EditItem[Any]]] = [
    Column(
        "old",
        "str",
        "The current schedule.",
        "edit.old",
        json_getter=lambda item: (
            dict(item.edit.job.raw_schedule)
            or item.scheduler.build_raw_schedule(item.edit.job, item.edit.old)
        ),
    ),
    Column(
        "new",
        "str",
        "The proposed schedule.",
        "edit.new",
        json_getter=lambda item: item.scheduler.build_raw_schedule(item.edit.job, item.edit.new),
    ),
]
_COMMAND_COLUMNS: list[Column[_EditItem[Any]]] = [
    Column(
        "command",
        "str",
        "The edit command.",
        lambda item: item.scheduler.format_reschedule_command(item.edit.job, item.edit.new),
    ),
    Column(
        "undo",
        "str",
        "The inverse of the edit command.",
        lambda item: item.scheduler.format_reschedule_command(item.edit.job, item.edit.old),
    ),
    Column(
        "note",
        "str",
        "How to make the edit persist.",
        lambda item: item.scheduler.get_command_caveat(item.edit.job),
    ),
]

CHANGES_SPEC = TableSpec[_EditItem[IntervalChange]](
    *list_job_identity_columns("edit.job"),
    Column("budget", "str", "The budget whose controller requests the change."),
    *_SCHEDULE_COLUMNS,
    Column("saving", "float64", "The load reduction from the new schedule.", "edit.saving"),
    Column("clamped", "bool", "Whether `share` exceeded one cycle's maximum.", "edit.clamped"),
    *_COMMAND_COLUMNS,
    Column("share", "float64", "The requested load reduction.", "edit.share"),
)


def build_changes_table(tuning: TuningAnalysis, for_json: bool = False) -> pd.DataFrame:
    items = (
        _EditItem(change, tuning.context.mesh.scheduler, plan.budget)
        for plan in tuning.cycle.plans.values()
        for change in plan.changes
    )
    return CHANGES_SPEC.build_frame(items, for_json)


def _define_saving_column(budget: str) -> Column[_EditItem[IntervalChange]]:
    def compute_saving(item: _EditItem[IntervalChange]) -> float:
        if not item.edit.job.belongs_to_budget(budget):
            return 0
        return replace(item.edit, load=item.edit.load.with_measure(budget)).saving

    return Column(
        f"saving_{budget}",
        "float64",
        f"The load reduction in {budget}.",
        compute_saving,
        budget=budget,
    )


DESTINATION_SPEC = TableSpec[_EditItem[IntervalChange]](
    *list_job_identity_columns("edit.job"),
    Column("budget", "str", "The first budget to request the change."),
    *_SCHEDULE_COLUMNS,
    Column("saving", "float64", "The load reduction in that budget.", "edit.saving"),
    *map(_define_saving_column, TIME_BUDGETS + SPENDING_MEASURES),
    *_COMMAND_COLUMNS,
    index="job_id",
)


def build_destination_table(tuning: TuningAnalysis, for_json: bool = False) -> pd.DataFrame:
    items = (
        _EditItem(change, tuning.context.mesh.scheduler, budget)
        for budget, changes in tuning.destination.stretches.items()
        for change in changes
    )
    return DESTINATION_SPEC.drop_other_budget_columns(tuning.context.status).build_frame(
        items, for_json
    )


MOVES_SPEC = TableSpec[_EditItem[StaggerMove]](
    *list_job_identity_columns("edit.job"),
    *_SCHEDULE_COLUMNS,
    Column("minutes", "int64", "The delay, in minutes.", "edit.minutes"),
    *_COMMAND_COLUMNS,
)


def build_moves_table(tuning: TuningAnalysis, for_json: bool = False) -> pd.DataFrame:
    items = (_EditItem(move, tuning.context.mesh.scheduler) for move in tuning.stagger_plan.moves)
    return MOVES_SPEC.build_frame(items, for_json)


TIMETABLE_SPEC = TableSpec(
    Column("job_id", "str", "The job's id."),
    Column("start", LOCAL_DATETIME, "The scheduled start, in the scheduler's time zone."),
    Column("end", LOCAL_DATETIME, "The start plus the job's mean run time."),
)


def build_timetable_table(context: AnalysisContext) -> pd.DataFrame:
    mesh = context.mesh
    job_timetables = timetables.predict_timetable(
        mesh, [load for load in context.loads if load.occupancy]
    )

    def convert_to_local_times(offsets_seconds: list[FloatArray]) -> object:
        unix_seconds = timetables.get_timetable_origin(mesh) + np.concatenate(
            [[], *offsets_seconds]
        )
        return (
            pd.to_datetime(unix_seconds, unit="s", utc=True).as_unit("us").tz_convert(mesh.timezone)
        )

    job_ids = build_string_column(job_timetable.job.id for job_timetable in job_timetables)
    run_counts = [len(job_timetable.start) for job_timetable in job_timetables]
    columns = {
        "job_id": job_ids.repeat(run_counts).array,
        "start": convert_to_local_times([job_timetable.start for job_timetable in job_timetables]),
        "end": convert_to_local_times(
            [job_timetable.start + job_timetable.duration for job_timetable in job_timetables]
        ),
    }
    table = pd.DataFrame(columns).sort_values("start", kind="stable", ignore_index=True)
    return TIMETABLE_SPEC.conform_frame(table)

"""The table of the action plan's actions."""

from collections.abc import Container

import pandas as pd

from cronloop.model import SPENDING_MEASURES, TIME_BUDGETS, Column, TableSpec, format_table_number
from cronloop.planning.action import Action
from cronloop.tables.columns import define_list_column


def _format_occupancy_after(action: Action) -> str:
    return "; ".join(
        f"{budget_name} {format_table_number(load)}"
        for budget_name, load in action.occupancies_after.items()
    )


def _define_occupancy_column(budget: str) -> Column[Action]:
    return Column(
        f"after_{budget}",
        "float64",
        f"The occupancy of {budget} after the action.",
        lambda action: action.occupancies_after.get(budget),
        in_json=False,
        budget=budget,
    )


ACTIONS_SPEC = TableSpec[Action](
    Column("kind", "str", "The action's type."),
    Column("title", "str", "What to do."),
    Column("job_id", "str", "The id of the job that the action applies to.", "job.id"),
    Column("load", "float64", "The load reduction, in s/hr."),
    Column(
        "after",
        "str",
        "Each budget's occupancy after the action.",
        _format_occupancy_after,
        json_getter="occupancies_after",
    ),
    *map(_define_occupancy_column, TIME_BUDGETS + SPENDING_MEASURES),
    Column("reason", "str", "Why the action is needed."),
    Column("failure_reason", "str", "Why the job fails.", "finding.reason"),
    Column(
        "consecutive_errors",
        "Int64",
        "How many of the job's latest runs failed consecutively.",
        "finding.consecutive_errors",
    ),
    define_list_column("commands", "One command per line.", lambda action: action.commands, "\n"),
    define_list_column(
        "undo", "The inverse commands, one per line.", lambda action: action.undo_commands, "\n"
    ),
    Column("optional", "bool", "Whether to ask the owner before the commands are run."),
    Column(
        "group", "int64", "The number of the plan item that contains the action.", "item_number"
    ),
)


def build_actions_table(
    actions: list[Action], budgets: Container[str], for_json: bool = False
) -> pd.DataFrame:
    return ACTIONS_SPEC.drop_other_budget_columns(budgets).build_frame(actions, for_json)

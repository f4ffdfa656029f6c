"""`audit.tables`: every result table, with its columns documented."""

from functools import cached_property

import pandas as pd

from cronloop.model import Measure
from cronloop.planning.action_plan import ActionPlan
from cronloop.tables import budgets, health, plan, retirement, tuning
from cronloop.tables import drift as drift_tables


class Tables:
    """An audit's results. Each access returns a new DataFrame, which is safe to modify.

    Loads are in s/hr, or in tokens or cost per day. Run times are in seconds, and times in UTC.
    """

    def __init__(self, action_plan: ActionPlan) -> None:
        self._action_plan = action_plan
        self._context = action_plan.context
        self._health = action_plan.health
        self._drifts = action_plan.drifts

    def __repr__(self) -> str:
        return f"<Tables: {', '.join(TABLE_NAMES)}>"

    @property
    @budgets.STATUS_SPEC.document_columns
    def status(self) -> pd.DataFrame:
        """One row for each budget."""
        return budgets.build_budget_status_table(self._context, self._action_plan.if_repaired)

    @property
    @budgets.JOBS_SPEC.document_columns
    def jobs(self) -> pd.DataFrame:
        """One row for each job that the scheduler still has."""
        return budgets.build_jobs_table(self._context, self._health.execution_histories)

    @property
    @health.FINDINGS_SPEC.document_columns
    def findings(self) -> pd.DataFrame:
        """One row for each problem or notice, other than the zones."""
        return health.FINDINGS_SPEC.build_frame(self._health.findings)

    @property
    @tuning.CHANGES_SPEC.document_columns
    def changes(self) -> pd.DataFrame:
        """One row for each schedule that this cycle changes."""
        return tuning.build_changes_table(self._action_plan.tuning)

    @property
    @tuning.DESTINATION_SPEC.document_columns
    def destination(self) -> pd.DataFrame:
        """One row for each job that needs a longer interval for every budget to be green."""
        return tuning.build_destination_table(self._action_plan.tuning)

    @property
    @drift_tables.DRIFT_SPEC.document_columns
    def drift(self) -> pd.DataFrame:
        """The drift verdict on each job's run time, largest change first. `added` is in s/hr."""
        return self._build_drift_table(Measure.SECONDS)

    @property
    def token_drift(self) -> pd.DataFrame:
        """The columns of `drift`, for tokens per run. `added` is in tokens per day.

        The verdicts are more, less, steady and too-little-data.
        """
        return self._build_drift_table(Measure.TOKENS)

    @property
    def cost_drift(self) -> pd.DataFrame:
        """The columns of `token_drift`, for cost per run. `added` is in cost per day."""
        return self._build_drift_table(Measure.COST)

    def _build_drift_table(self, measure: Measure) -> pd.DataFrame:
        drifts = self._drifts.get_drifts(measure)
        return drift_tables.build_drift_table(drifts, self._health.failure_findings)

    @property
    @drift_tables.SEGMENTS_SPEC.document_columns
    def levels(self) -> pd.DataFrame:
        """One row for each segment of each job, oldest first, over the whole history."""
        return drift_tables.build_segments_table(self._drifts.all_drifts)

    @property
    @health.INCIDENTS_SPEC.document_columns
    def incidents(self) -> pd.DataFrame:
        """One row for each period within the look-back in which several jobs failed together."""
        return health.build_incidents_table(self._health.incidents)

    @property
    @drift_tables.FORECASTS_SPEC.document_columns
    def forecasts(self) -> pd.DataFrame:
        """One row for each threshold that an upward trend will reach if it continues."""
        return drift_tables.FORECASTS_SPEC.build_frame(self._drifts.forecasts)

    @property
    @retirement.RETIREMENT_SPEC.document_columns
    def retirement(self) -> pd.DataFrame:
        """One row for each disabled job, with the jobs to retire first."""
        return retirement.build_retirement_table(self._action_plan.retirement)

    @property
    @plan.ACTIONS_SPEC.document_columns
    def actions(self) -> pd.DataFrame:
        """One row for each action of the plan, highest priority first."""
        return plan.build_actions_table(self._action_plan.actions, self._context.status)

    @property
    @tuning.MOVES_SPEC.document_columns
    def moves(self) -> pd.DataFrame:
        """One row for each job that would collide less if it started later."""
        return tuning.build_moves_table(self._action_plan.tuning)

    @property
    @budgets.DAILY_SPEC.document_columns
    def daily(self) -> pd.DataFrame:
        """One row for each job and day with runs, in the scheduler's time zone."""
        return self._cached_daily_table.copy()

    @cached_property
    def _cached_daily_table(self) -> pd.DataFrame:
        return budgets.build_daily_table(self._context.mesh)

    @property
    @budgets.WEEKLY_SPEC.document_columns
    def weekly(self) -> pd.DataFrame:
        """One row for each week, summed over all jobs."""
        return budgets.build_weekly_table(self._cached_daily_table, self._context.mesh)

    @property
    @budgets.HISTORY_SPEC.document_columns
    def history(self) -> pd.DataFrame:
        """One row for each day of the look-back, and one column for each of the audit's budgets."""
        return budgets.build_occupancy_history_table(self._context)

    @property
    @tuning.TIMETABLE_SPEC.document_columns
    def timetable(self) -> pd.DataFrame:
        """One row for each run of a cron-expression job in the next 28 days."""
        return tuning.build_timetable_table(self._context)

    @property
    @drift_tables.COMPARISON_SPEC.document_columns
    def comparison(self) -> pd.DataFrame:
        """`audit.compare()`: the last week against an earlier one, by job."""
        return drift_tables.COMPARISON_SPEC.conform_frame(self._drifts.get_comparison())


TABLE_NAMES = tuple(name for name, member in vars(Tables).items() if isinstance(member, property))

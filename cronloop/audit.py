"""The `Audit` facade over all analyses: the entry point for commands and notebooks."""

import os
from collections.abc import Iterable, Mapping
from datetime import date
from functools import cached_property
from types import NoneType
from typing import Any

import pandas as pd

# Lazy, so that commands that plot nothing do not load Matplotlib.
lazy from matplotlib.figure import Figure

from cronloop.analysis import AnalysisContext, JobNames, apply_what_if
from cronloop.analysis.admission import Admission, evaluate_admission
from cronloop.analysis.drift import DriftAnalysis
from cronloop.analysis.health.assessment import HealthAssessment
from cronloop.analysis.health.finding import Finding
from cronloop.analysis.peaks import Peaks, find_hourly_peaks
from cronloop.analysis.retirement.decisions import RetirementDecision
from cronloop.analysis.retirement.review import RetirementReview
from cronloop.analysis.tuning import TuningAnalysis
from cronloop.control import BudgetStatus, Cycle
from cronloop.drift import Drift
from cronloop.drift.forecast import Forecast
from cronloop.loaders.assembly import LoadableMesh
from cronloop.messages import Paragraph
from cronloop.messages import budgets as budget_messages
from cronloop.messages.drift import describe_comparison
from cronloop.messages.html import disable_mathjax, render_html
from cronloop.model import (
    BUDGET_MEASURES,
    InputError,
    Load,
    Measure,
    Mesh,
    Policy,
    parse_measure,
    validate_argument_type,
)
from cronloop.planning.action_plan import ActionPlan
from cronloop.planning.recording import record_audit
from cronloop.storage.audit_paths import AuditPaths, OptionalPath
from cronloop.storage.loader import read_policy, read_source_with_history
from cronloop.storage.previous_audit import PreviousAudit
from cronloop.tables.audit_tables import TABLE_NAMES, Tables
from cronloop.tables.bill import BILL_SPEC, build_bill_table
from cronloop.tables.drift import build_drift_table
from cronloop.tables.group_drift import build_group_drift_table
from cronloop.tables.runs import RUN_DETAILS_SPEC, build_runs_table

# Lazy, because it imports Matplotlib.
lazy from cronloop.plots.audit_figures import plot_job_history, plot_mesh_overview

# Attributes that the package uses, which tab completion omits.
_INTERNAL_NAMES = {
    "context",
    "health",
    "drifts",
    "tuning",
    "paths",
    "previous_audit",
    "with_previous_audit",
}


class _DriftList(list[Drift]):
    """A list of verdicts that refers a lookup by name to the table `table_name`."""

    def __init__(self, drifts: list[Drift], table_name: str) -> None:
        super().__init__(drifts)
        self._table_name = table_name

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            raise InputError(
                f"audit.{self._table_name} is a list. For a job's row, use "
                f"audit.tables.{self._table_name}.loc[job_id], and for a column, its name."
            )
        return super().__getitem__(key)


class Audit:
    """All analysis results for a mesh under a policy, each computed on first access.

    Parameters
    ----------
    mesh : Mesh
        The jobs and their runs, such as from `Mesh.from_frame`. To read a scheduler, use
        `Audit.open`.
    policy : Policy, optional
        The settings. Defaults to the doctrine's.
    paths : AuditPaths, optional
        The source, config and state paths. Set by `open`.
    previous_audit : PreviousAudit, optional
        The preceding audit. Set by `with_previous_audit`.
    origin : AnalysisContext, optional
        For a what-if, the context of the unmodified mesh. Set by `what_if`.

    Attributes
    ----------
    tables : Tables
        The results, as DataFrames.
    mesh : Mesh
        The jobs and their runs.
    policy : Policy
        The effective settings.
    agenda : ActionPlan
        The action plan. `agenda.spread` has the moves that stagger start times.
    context, health, drifts, tuning
        The analyses from which the other results are derived.
    """

    def __init__(
        self,
        mesh: Mesh,
        policy: Policy = Policy(),
        paths: AuditPaths = AuditPaths(),
        previous_audit: PreviousAudit | None = None,
        origin: AnalysisContext | None = None,
    ) -> None:
        validate_argument_type("mesh", mesh, Mesh, "a Mesh, such as Mesh.from_frame gives")
        validate_argument_type("policy", policy, Policy, "a Policy")
        self.context = AnalysisContext(mesh, policy, paths, origin)
        self.mesh: Mesh = self.context.mesh
        self.policy: Policy = self.context.policy
        self.paths = paths
        self.previous_audit = previous_audit

        self.health = HealthAssessment(self.context)
        self.drifts = DriftAnalysis(self.context, previous_audit)
        self.tuning = TuningAnalysis(self.health, previous_audit)
        self.agenda: ActionPlan = ActionPlan(
            self.drifts, self.tuning, RetirementReview(self.health)
        )
        self.tables: Tables = Tables(self.agenda)

    def __repr__(self) -> str:
        kind = "What-if" if self.context.origin else "Audit"
        zones = ", ".join(f"{name} {status.zone}" for name, status in self.status.items())
        source = self.paths.source_argument or "a mesh"
        return f"<{kind} of {source} as of {self.context.day}: {zones}>"

    def __dir__(self) -> set[str]:
        return set(super().__dir__()) - _INTERNAL_NAMES

    def _repr_html_(self) -> str:
        tables_hint = Paragraph(f"Its .tables are {', '.join(TABLE_NAMES)}.", "aside")
        blocks = [
            *budget_messages.render_audit_header(self.context),
            *budget_messages.render_budget_status(self.context),
            tables_hint,
        ]
        return disable_mathjax(render_html(blocks))

    @staticmethod
    def open(
        source: OptionalPath | pd.DataFrame = None,
        as_of: str | date | None = None,
        config: OptionalPath = None,
        state: OptionalPath = None,
    ) -> Audit:
        """Read a scheduler, including any collected history.

        Parameters
        ----------
        source : str, path or DataFrame, optional
            The scheduler's directory or file, or a table of runs. Defaults to the Aug 2 example.
        as_of : str, date or datetime, optional
            The time at which to audit. Defaults to the time of the newest record.
        config : str or path, optional
            A cronloop.toml.
        state : str or path, optional
            The state directory, if not the default.

        Returns
        -------
        Audit
        """
        for name, path in {"config": config, "state": state}.items():
            validate_argument_type(name, path, str | os.PathLike | None, "a path")
        validate_argument_type("as_of", as_of, str | date | None, "a date or a time")
        policy = read_policy(config)
        if isinstance(source, pd.DataFrame):
            validate_argument_type(
                "state", state, NoneType, "None, since a DataFrame has no history"
            )
            return Audit(LoadableMesh.from_frame(source, as_of, policy), policy)
        validate_argument_type("source", source, str | os.PathLike | None, "a path or a DataFrame")
        mesh, paths = read_source_with_history(source, policy, as_of, config, state)
        return Audit(mesh, policy, paths)

    def with_policy(self, **changes: object) -> Audit:
        """Return an audit of the same mesh with different settings.

        Parameters
        ----------
        **changes
            Any config keys, such as `kp=0.25`. None leaves a key unchanged, and a dict updates
            only the keys that it contains.

        Returns
        -------
        Audit
        """
        policy = self.policy.replace(**changes)
        origin = self.context.origin
        paths = self.paths
        if policy == self.policy:
            return self
        if (policy.timezone, policy.csv) == (self.policy.timezone, self.policy.csv):
            return Audit(
                self.mesh, policy, paths, self.previous_audit, origin and origin.with_policy(policy)
            )
        if origin or not paths.source_argument:
            raise InputError(
                "`timezone` and `csv` say how a source is read. "
                "Set them before it is, in the policy."
            )
        state_directory = paths.open_options.get("state")
        mesh, paths = read_source_with_history(
            paths.source_argument, policy, paths.as_of, paths.config_path, state_directory
        )
        return Audit(mesh, policy, paths, self.previous_audit)

    def with_previous_audit(self, previous_audit: PreviousAudit | None) -> Audit:
        """Return a copy that accounts for what `previous_audit` observed and recommended."""
        if previous_audit is None:
            return self
        mesh = self.mesh.with_jobs(previous_audit.find_enabled_or_timeout_edited_jobs(self.mesh))
        return self._copy_with_cached_detections(
            mesh, previous_audit.with_applied_destinations(mesh), origin=None
        )

    def _copy_with_cached_detections(
        self, mesh: Mesh, previous_audit: PreviousAudit | None, origin: AnalysisContext | None
    ) -> Audit:
        """Return a new audit of the same runs that reuses the detected change points."""
        new_audit = Audit(mesh, self.policy, self.paths, previous_audit, origin)
        new_audit.context.detections = self.context.detections
        return new_audit

    def what_if(
        self,
        repair: JobNames = (),
        disable: JobNames = (),
        enable: JobNames = (),
        schedule: Mapping[str, str] | None = None,
        add: Iterable[Mapping[str, Any]] = (),
    ) -> Audit:
        """Return an audit of the same mesh with some jobs modified.

        Parameters
        ----------
        repair, disable, enable : str or list of str, optional
            The ids or names of the jobs to repair, disable or enable.
        schedule : dict of str to str, optional
            New schedules by job, such as {"sync": "2h"}.
        add : iterable of dict, optional
            For each new job, the keyword arguments of `check`.

        Returns
        -------
        Audit
            The hypothetical audit, which has all the same tables.
        """
        modified_context = apply_what_if(self.context, repair, disable, enable, schedule, add)
        return Audit(
            modified_context.mesh,
            self.policy,
            self.paths,
            self.previous_audit,
            modified_context.origin,
        )

    def check(
        self,
        *,
        job: str | None = None,
        category: str | None = None,
        every: str | None = None,
        cron: str | None = None,
        run_time: str | None = None,
        tokens: float | None = None,
        cost: float | None = None,
    ) -> Admission:
        """Check whether a new job may be scheduled, or an existing job changed or revived.

        Parameters
        ----------
        job : str, optional
            An existing job's id or name. A new job is described by the other parameters.
        category : {"exec", "agentTurn", "other"}, optional
            The job's category.
        every, cron : str, optional
            Either an interval, such as "15m", or a cron expression.
        run_time : str, optional
            The duration of one run, such as "20s".
        tokens, cost : float, optional
            The tokens and the cost of one run, where those measures have a ceiling.

        Returns
        -------
        Admission
            The decision in `allowed`, with its `text` and `caveats`.
        """
        return evaluate_admission(
            self.health,
            job=job,
            category=category,
            every=every,
            cron=cron,
            run_time=run_time,
            tokens=tokens,
            cost=cost,
        )

    @RUN_DETAILS_SPEC.document_columns
    def runs(self, job: str | Iterable[str] | None = None, period: object = None) -> pd.DataFrame:
        """Return the individual runs that underlie a plot or a result.

        Parameters
        ----------
        job : str or list of str, optional
            Ids, short ids or names. Defaults to all jobs.
        period : str or pair of dates, optional
            Two dates, or text such as "2026-07", "2026Q2" or "7D", in the scheduler's time zone.

        Returns
        -------
        DataFrame
            One row for each run, oldest first. After the columns below come each run's error or
            reply as `message`, and a tabular source's extra columns. In a report those are empty.
        """
        names = job if isinstance(job, Iterable) and not isinstance(job, str) else [job]
        jobs = None if job is None else [self.mesh.find(str(name)) for name in names]
        return build_runs_table(self.mesh, jobs, period)

    def detect_drift(
        self, measure: str = "seconds", statistic: str = "mean", by: str | None = None
    ) -> pd.DataFrame:
        """Test each job, or each group of a job's runs, for drift.

        Parameters
        ----------
        measure : str, default "seconds"
            "seconds", "tokens", "cost", "failure_rate", or a numeric column of `runs`, such as
            "late". All but "failure_rate" use the ok runs.
        statistic : {"mean", "median", "p95"}, default "mean"
            The median and the p95 are computed for each day.
        by : str, optional
            A column of `runs`, such as "host". The false-alarm rate still holds for each job.

        Returns
        -------
        DataFrame
            The columns of `tables.drift`, indexed by job id and group, largest increase first.
        """
        if measure in BUDGET_MEASURES and (statistic, by) == ("mean", None):
            return build_drift_table(self.drifts.get_drifts(measure), self.health.failure_findings)
        return build_group_drift_table(self.context, self.runs(), measure, statistic, by)

    @BILL_SPEC.document_columns
    def bill(
        self, period: object = None, by: str | list[str] = "job_id", measure: str = "seconds"
    ) -> pd.DataFrame:
        """Return measured usage by group, largest first.

        Parameters
        ----------
        period : str or pair of dates, optional
            As for `runs`. Defaults to the quarter.
        by : str or list of str, default "job_id"
            The grouping keys: any columns of `runs`, "day", "week" or "month".
        measure : {"seconds", "tokens", "fresh_tokens", "cost"}, default "seconds"
            The quantity to sum.

        Returns
        -------
        DataFrame
            One row for each group, with the job's `name` if `by` has job_id, and these columns.
        """
        return build_bill_table(self.context, period, by, parse_measure(measure))

    def plot(
        self,
        job: str | None = None,
        period: object = None,
        measure: str | None = None,
        by: str | None = None,
        budget: str | None = None,
        narrow: bool = False,
    ) -> Figure:
        """Plot the overview of all jobs, or one job's runs with its segments and both drift tests.

        Parameters
        ----------
        job : str, optional
            An id, a short id or a name. If omitted, the overview is plotted.
        period : str or pair of dates, optional
            As for `runs`. Defaults to the whole history.
        measure : {"seconds", "tokens", "cost"}, optional
            Defaults to the budget's measure, or to seconds for a job.
        by : str, optional
            For a job, the column of `runs` to colour by, such as "hour" or "model".
        budget : str, optional
            For the overview, the budget whose load is plotted at the top. Defaults to `fullest`.
        narrow : bool, default False
            Whether to use the layout for phone screens.

        Returns
        -------
        matplotlib.figure.Figure
            A figure that a notebook displays automatically.
        """
        plot_measure = None if measure is None else parse_measure(measure, BUDGET_MEASURES)
        if job is not None:
            selected_job = self.mesh.find(str(job))
            plot_measure = plot_measure or Measure.SECONDS
            return plot_job_history(
                selected_job, self.drifts, self.health, period, plot_measure, by, narrow=narrow
            )
        if by is not None:
            raise InputError("`by=` colours the runs of one job. Give `job=` too.")
        planned_job_ids = [action.job.id for action in self.agenda.job_actions if action.job]
        return plot_mesh_overview(
            self.drifts, self.health, planned_job_ids, period, plot_measure, budget, narrow
        )

    def compare(
        self,
        before: object = None,
        after: object = None,
        measure: str = "seconds",
        budget: str = "mesh",
    ) -> pd.DataFrame:
        """Compare the measured load of two periods, job by job.

        Parameters
        ----------
        before, after : str or pair of dates, optional
            Each is two dates, or text such as "2026-07" or "2026Q2". `before` defaults to the
            previous audit's week, or else the first week. `after` defaults to the last week.
        measure : {"seconds", "tokens", "fresh_tokens", "cost"}, default "seconds"
            Seconds are reported in s/hr, and the other measures per day.
        budget : str, default "mesh"
            The budget whose jobs to include. The tokens and cost budgets use their own measure.

        Returns
        -------
        DataFrame
            With the columns of `tables.comparison`.
        """
        return self.drifts.get_comparison(before, after, measure, budget)

    def comparisons(self, before: object = None, after: object = None) -> list[pd.DataFrame]:
        """Return the comparisons that a report shows.

        Parameters
        ----------
        before, after : str or pair of dates, optional
            The periods, as for `compare`.

        Returns
        -------
        list of DataFrame
            The comparison of the `fullest` budget, and one in tokens or cost if that leads to a
            different conclusion.
        """
        return self.drifts.list_comparisons(before, after)

    def explain(self, comparison: pd.DataFrame) -> str:
        """Describe a comparison in English sentences.

        Parameters
        ----------
        comparison : DataFrame
            A result of `compare`.

        Returns
        -------
        str
        """
        return describe_comparison(comparison, self.context)

    def record(self, *, cycle: bool = True, retirements: bool = True) -> Audit:
        """Write the tuning cycle and the retirement decisions to the state directory.

        Parameters
        ----------
        cycle, retirements : bool, default True
            Whether to record the cycle, and whether to record the retirement decisions.

        Returns
        -------
        Audit
            The audit as it was recorded, even if another process has recorded in the meantime.
        """
        new_audit = self._copy_with_cached_detections(
            self.mesh, self.previous_audit, self.context.origin
        )
        record_audit(new_audit.agenda, cycle=cycle, retirements=retirements)
        return new_audit

    @property
    def status(self) -> dict[str, BudgetStatus]:
        """Each budget's `occupancy`, `setpoint`, `ceiling` and `zone`, by budget name."""
        return self.context.status

    @property
    def loads(self) -> list[Load]:
        """The load of each `job`, with its `run_time`, `fires_per_hour` and `occupancy`."""
        return self.context.loads

    @property
    def budgets(self) -> list[str]:
        """The names of the budgets that are relevant enough to display."""
        return self.context.budgets

    @property
    def fullest(self) -> str:
        """The name of the budget with the highest load relative to its ceiling."""
        return self.context.find_fullest_budget()

    @cached_property
    def peaks(self) -> Peaks:
        """Each budget's load by hour (`hourly`), and the `collisions` that reach a ceiling."""
        return find_hourly_peaks(self.mesh, self.policy)

    @property
    def findings(self) -> list[Finding]:
        """Problems other than the zones, each with its `kind` and `text`."""
        return self.health.findings

    @property
    def disablings(self) -> dict[str, Finding]:
        """The findings for which the plan disables a job, by job id."""
        return self.health.disablings

    @property
    def cycle(self) -> Cycle:
        """The current control cycle: its `plans` by budget, and all their `changes`."""
        return self.tuning.cycle

    @property
    def path(self) -> list[Cycle]:
        """The projected cycles from the current one to green, assuming that each is applied."""
        return self.tuning.projected_cycles

    @property
    def drift(self) -> list[Drift]:
        """The drift verdict on each job's run time, largest change first."""
        return _DriftList(self.drifts.seconds, "drift")

    @property
    def token_drift(self) -> list[Drift]:
        """The drift verdict on tokens per run, for each job that logs tokens."""
        return _DriftList(self.drifts.get_drifts(Measure.TOKENS), "token_drift")

    @property
    def cost_drift(self) -> list[Drift]:
        """The drift verdict on cost per run, for each job whose cost is known."""
        return _DriftList(self.drifts.get_drifts(Measure.COST), "cost_drift")

    @property
    def forecasts(self) -> list[Forecast]:
        """When each upward trend will reach a timeout or zone threshold, soonest first."""
        return self.drifts.forecasts

    @property
    def retirement(self) -> list[RetirementDecision]:
        """The `outcome` for each disabled job, with the jobs to retire first."""
        return self.agenda.retirement.decisions

"""The shared inputs of every analysis: each job's segments and load, and each budget's zone.

Change-point detection on run times is most of the work in a large mesh, so it is cached.
"""

from collections.abc import Iterable
from dataclasses import replace
from datetime import date, timedelta
from functools import cached_property

from cronloop.control import (
    BudgetStatus,
    Prediction,
    list_nonempty_time_budget_names,
    select_budget_loads,
    sum_known_occupancy,
)
from cronloop.drift import Detection, Drift
from cronloop.drift.job_drift import (
    detect_run_time_change,
    detect_run_time_drift,
    detect_spending_drift,
    find_run_time_segment_start,
    find_spending_segment_start,
)
from cronloop.model import (
    CATEGORIES,
    Job,
    Load,
    Measure,
    Mesh,
    Policy,
    RunArray,
    apply_policy,
    compute_job_load,
    filter_enabled_loads,
    impute_unknown_loads,
)
from cronloop.storage.audit_paths import AuditPaths


class DetectionCache:
    """A cache of each job's run-time change-point detection.

    A detection depends only on the runs, so a what-if shares the cache of its origin.
    """

    def __init__(self, mesh: Mesh, policy: Policy) -> None:
        self._mesh = mesh
        self._policy = policy
        self._by_job_id: dict[str, Detection] = {}

    def get_detection(self, job: Job) -> Detection:
        if job.id not in self._by_job_id:
            original_job = self._mesh.jobs_by_id.get(job.id, job)
            self._by_job_id[job.id] = detect_run_time_change(original_job, self._mesh, self._policy)
        return self._by_job_id[job.id]


class AnalysisContext:
    """A mesh under a policy. For a what-if, `origin` is the unedited context."""

    def __init__(
        self, mesh: Mesh, policy: Policy, paths: AuditPaths, origin: AnalysisContext | None = None
    ) -> None:
        if mesh.scheduler.is_server and not policy.machine:
            policy = policy.replace(machine="server")
        self.mesh = apply_policy(mesh, policy)
        self.policy = policy
        self.paths = paths
        self.origin = origin
        self.day = mesh.as_of.date()  # the date of the cycle
        self.detections: DetectionCache = (
            origin.detections if origin else DetectionCache(self.mesh, policy)
        )

    def with_jobs(self, jobs: Iterable[Job]) -> AnalysisContext:
        """Return a what-if context in which `jobs` replace the jobs with the same ids."""
        return AnalysisContext(
            self.mesh.with_jobs(jobs), self.policy, self.paths, self.origin or self
        )

    def with_policy(self, policy: Policy) -> AnalysisContext:
        origin = self.origin and self.origin.with_policy(policy)
        return AnalysisContext(self.mesh, policy, self.paths, origin)

    @property
    def lookback_dates(self) -> tuple[date, date]:
        """The first and last dates of the look-back period, limited to the dates of the logs."""
        date_formatter = self.mesh.date_formatter
        today = date_formatter.to_date(self.mesh.end)
        first_date = today - timedelta(self.policy.lookback_days - 1)
        return max(first_date, date_formatter.to_date(self.mesh.start)), today

    @cached_property
    def recent_runs(self) -> RunArray:
        """The runs of all jobs in the window."""
        return self.mesh.records.select_between(self.mesh.end - self.policy.window_seconds).runs

    def is_muted(self, job: Job) -> bool:
        return job.matches_any_id_or_name(self.policy.muted)

    @cached_property
    def prediction(self) -> Prediction:
        """Every job's load and each budget's total. A what-if applies its edits to `origin`'s."""
        if self.origin:
            return self.origin.prediction.apply_edits(self.mesh.all_jobs)
        loads = impute_unknown_loads(list(map(self._measure_job_load, self.mesh.all_jobs)))
        unlogged_budgets = [
            budget for budget in self.policy.spending_budgets if budget not in self.mesh.measures
        ]
        return Prediction(loads, self.policy, unlogged_budgets)

    @cached_property
    def loads(self) -> list[Load]:
        return list(self.prediction.loads.values())

    def get_load(self, job: Job) -> Load:
        return self.prediction.loads[job.id]

    @cached_property
    def status(self) -> dict[str, BudgetStatus]:
        status = self.prediction.compute_status(self.mesh)
        if len(budgets := list_nonempty_time_budget_names(status)) == 1:  # see `covers_all_runs`
            status[budgets[0]] = replace(status[budgets[0]], measured=status["mesh"].measured)
        return status

    @property
    def budgets(self) -> list[str]:
        """The names of the budgets to display: those in use, and those with a spending ceiling."""
        return [*list_nonempty_time_budget_names(self.status), *self.policy.spending_budgets]

    @cached_property
    def total_loads(self) -> dict[Measure, float]:
        """By measure, the load of all enabled jobs. A total of 0 becomes 1, as a divisor."""
        enabled_loads = filter_enabled_loads(self.loads)
        return {
            measure: sum_known_occupancy(select_budget_loads(enabled_loads, measure)) or 1
            for measure in self.mesh.measures
        }

    def covers_all_runs(self, budget: str) -> bool:
        """Return whether all past runs count in `budget`.

        Jobs of unknown category count in a category if it is the only budget in use.
        """
        return budget not in CATEGORIES or list_nonempty_time_budget_names(self.status) == [budget]

    def find_fullest_budget(self, budgets: Iterable[str] = ()) -> str:
        """Return the budget with the highest ratio of occupancy to ceiling."""

        def compute_utilization(budget: str) -> float:
            return (self.status[budget].occupancy or 0) / self.status[budget].ceiling

        return max(budgets or self.budgets, key=compute_utilization)

    @cached_property
    def drift(self) -> dict[str, Drift]:
        """By job id, the drift result for run time, with the largest changes first."""
        drifts = detect_run_time_drift(
            self.mesh, self.loads, self.detections.get_detection, self.policy
        )
        return {drift.job.id: drift for drift in drifts}

    @cached_property
    def spending_drift(self) -> dict[Measure, dict[str, Drift]]:
        """By logged spending measure and job id, the drift result of each job that has values."""
        return {
            measure: {
                drift.job.id: drift
                for drift in detect_spending_drift(measure, self.mesh, self.loads, self.policy)
            }
            for measure in self.mesh.spending_measures
        }

    def _measure_job_load(self, job: Job) -> Load:
        segment_start = find_run_time_segment_start(
            job, self.detections.get_detection(job), self.mesh, self.policy
        )
        return compute_job_load(
            job,
            self.mesh,
            self.policy,
            segment_start,
            find_spending_segment_start(job, self.mesh, self.policy),
        )

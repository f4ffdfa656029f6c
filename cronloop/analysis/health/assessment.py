"""All health findings of an audit, and the jobs that they recommend disabling."""

import math
from collections import defaultdict
from dataclasses import replace
from functools import cached_property

from cronloop.analysis import AnalysisContext, compute_max_saving_to_setpoint_ratio
from cronloop.analysis.health.execution_history import (
    ExecutionHistory,
    ExecutionStatus,
    Outage,
    build_execution_history,
    find_outages,
)
from cronloop.analysis.health.failures import find_unhealthy_job_finding
from cronloop.analysis.health.finding import BROKEN_KINDS, FAILURE_KINDS, RUN_FAILURE_KINDS, Finding
from cronloop.analysis.health.job_checks import CheckContext, run_job_checks
from cronloop.analysis.health.mesh_checks import find_duplicate_job_findings, find_mesh_findings
from cronloop.drift.incidents import Incident, find_incidents
from cronloop.loaders.data_quality import describe_data_quality_issue
from cronloop.model import DAY, Job, Load, filter_enabled_loads, get_window_end

_MIN_DISABLE_FAILURE_FRACTION = 0.9  # of the runs in the window


class HealthAssessment:
    """The failures, incidents and findings of one `AnalysisContext`."""

    def __init__(self, context: AnalysisContext) -> None:
        self.context = context

    @cached_property
    def incidents(self) -> list[Incident]:
        return find_incidents(self.context.mesh, self.context.policy)

    @cached_property
    def outages(self) -> list[Outage]:
        return find_outages(self.context.mesh, self.context.policy)

    @cached_property
    def execution_histories(self) -> dict[str, ExecutionHistory]:
        """The execution history of each job that the scheduler currently has, by job id."""
        context = self.context
        return {
            job.id: build_execution_history(
                context.get_load(job), context.mesh, self.outages, context.policy
            )
            for job in context.mesh.current_jobs
        }

    @cached_property
    def unhealthy_findings(self) -> dict[str, Finding]:
        """The finding for each job that loses runs, or did when it last ran, by job id."""
        context = self.context
        findings_by_job = {
            job.id: find_unhealthy_job_finding(
                context.get_load(job),
                self.execution_histories[job.id],
                context.mesh,
                context.policy,
            )
            for job in context.mesh.current_jobs
            if job.planned_run_time is None and not job.is_repaired
        }
        return {
            job_id: replace(finding, is_resolved=self._is_resolved(job_id, finding))
            for job_id, finding in findings_by_job.items()
            if finding
        }

    def _is_resolved(self, job_id: str, finding: Finding) -> bool:
        """Return whether the job's last run was ok, and it is healthy outside ended incidents."""
        history = full_history = self.execution_histories[job_id]
        if finding.kind not in FAILURE_KINDS or history.consecutive_loss_count:
            return False
        for incident in self.incidents:
            if incident.end and job_id in incident.job_ids and history.times[-1] > incident.end:
                # Incidents are detected by whole days, so the last failures can follow
                # `incident.end`.
                ok_times = history.times[
                    (history.times > incident.end) & (history.statuses == ExecutionStatus.OK)
                ]
                recovery_time = min(ok_times.min(initial=math.inf) - 1, incident.end + DAY)
                history = history.without_period(incident.start, max(recovery_time, incident.end))
        return history is not full_history and not history.classify_loss(
            self.context.mesh.end, self.context.policy
        )

    @cached_property
    def failure_findings(self) -> dict[str, Finding]:
        """The subset of `unhealthy_findings` whose runs or deliveries fail."""
        return {
            job_id: finding
            for job_id, finding in self.unhealthy_findings.items()
            if finding.kind in FAILURE_KINDS
        }

    @cached_property
    def findings(self) -> list[Finding]:
        """All findings: job-level ones, broken and highest load first, then mesh-level ones."""
        context = self.context
        mesh_level_findings = list(
            find_mesh_findings(context, self.outages, self.incidents, self.execution_histories)
        )

        auto_disabled_loads = [
            load
            for load in context.loads
            if load.job.state == "disabled" and load.job.is_auto_disabled
        ]
        job_level_findings = []
        for load in filter_enabled_loads(context.loads) + auto_disabled_loads:
            job_level_findings += run_job_checks(self._build_check_context(load))
        job_level_findings += find_duplicate_job_findings(context)
        # Saturation already explains the missed runs.
        if any(finding.kind == "saturated" for finding in mesh_level_findings):
            job_level_findings = [
                finding for finding in job_level_findings if finding.kind != "missed-fires"
            ]
        return sorted(job_level_findings, key=_get_finding_sort_key) + mesh_level_findings

    @property
    def unmuted_findings(self) -> list[Finding]:
        return [
            finding
            for finding in self.findings
            if not (finding.job and self.context.is_muted(finding.job))
        ]

    @property
    def broken_findings(self) -> list[Finding]:
        """The findings that fail the daily check."""
        return self.list_active_findings(*BROKEN_KINDS)

    def list_active_findings(self, *kinds: str) -> list[Finding]:
        """Return the findings of the given `kinds` that are neither muted nor resolved."""
        return [
            finding
            for finding in self.unmuted_findings
            if finding.kind in kinds and not finding.is_resolved
        ]

    def get_job_findings(self, job: Job) -> list[Finding]:
        return self._findings_by_job.get(job.id, [])

    @cached_property
    def _findings_by_job(self) -> dict[str | None, list[Finding]]:
        findings_by_job = defaultdict(list)
        for finding in self.findings:
            findings_by_job[finding.job_id].append(finding)
        return findings_by_job

    @cached_property
    def disablings(self) -> dict[str, Finding]:
        """The findings for which the plan disables a job, by job id.

        Empty on a server, where a failing job may be the backup. A job that fails only to deliver
        is not disabled, because it still does its work.
        """
        if self.context.policy.is_server or describe_data_quality_issue(self.context.mesh):
            return {}
        return {
            finding.job.id: finding
            for finding in self.list_active_findings(
                *RUN_FAILURE_KINDS, "invalid-schedule", "duplicate"
            )
            if finding.job and self._should_disable_job(finding.job, finding.kind)
        }

    def _should_disable_job(self, job: Job, kind: str) -> bool:
        context = self.context
        if job.is_system_owned:
            return False
        if kind in RUN_FAILURE_KINDS:
            load = context.get_load(job)
            recent_runs = self._build_check_context(load).recent_runs
            return bool(
                recent_runs.is_failed.sum() >= _MIN_DISABLE_FAILURE_FRACTION * len(recent_runs)
                and compute_max_saving_to_setpoint_ratio(load, None, context) > 0
            )
        blocks_other_jobs = kind == "invalid-schedule" and bool(
            context.mesh.scheduler.invalid_schedule_note
        )
        return blocks_other_jobs or kind == "duplicate"

    def _build_check_context(self, load: Load) -> CheckContext:
        mesh = self.context.mesh
        policy = self.context.policy
        records = mesh.get_scheduled_or_all_records(load.job)
        return CheckContext(
            job=load.job,
            load=load,
            records=records,
            recent_runs=records.timed_runs.select_window_or_last_min_runs(
                get_window_end(mesh, load.job, policy), policy
            ),
            health_finding=self.unhealthy_findings.get(load.job.id),
            mesh=mesh,
            policy=policy,
        )


def _get_finding_sort_key(finding: Finding) -> tuple[bool, bool, float]:
    return finding.kind not in BROKEN_KINDS, finding.kind == "unmeasured", -(finding.load or 0)

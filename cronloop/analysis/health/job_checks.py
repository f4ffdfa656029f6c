"""Job-level health checks.

To add a check, write a generator of findings and add it to `_JOB_CHECKS`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cronloop.analysis.describe_drift import describe_cache_change, describe_model_switch
from cronloop.analysis.health.execution_history import count_trailing_true
from cronloop.analysis.health.finding import AT_RISK_LOST_FRACTION, Finding
from cronloop.drift.causes import find_cache_transitions, find_last_persistent_model_switch
from cronloop.model import (
    DAY,
    HOUR,
    MISSING_CODE,
    TIMEOUT_CHECK_RUN_COUNT,
    InvalidSchedule,
    Job,
    Load,
    Mesh,
    Policy,
    RecurringSchedule,
    RunArray,
    compute_median,
    find_near_timeout_durations,
    format_duration,
    format_occurrence_count,
    format_timeout_as_limit,
    is_awaiting_run_after_timeout_raise,
    join_sentences,
    pluralize,
)

_MIN_IDENTICAL_REPLY_COUNT = 5
_TIMESTAMP_PATTERN = re.compile(r"\d{4}-\d\d-\d\d|\d\d?:\d\d[\d:.]*")
_MAX_MODEL_SWITCH_AGE_SECONDS = 30 * DAY
_ESTIMATE_DESCRIPTIONS = {
    "last duration": "the last duration in its state",
    "category median": "the median of its category",
}


@dataclass(frozen=True)
class CheckContext:
    """The inputs of a job-level check."""

    job: Job
    load: Load
    records: RunArray
    recent_runs: RunArray  # the timed runs in the job's last window
    health_finding: Finding | None  # the diagnosis from the job's execution history
    mesh: Mesh
    policy: Policy


def run_job_checks(check_context: CheckContext) -> list[Finding]:
    """Return all findings for `check_context.job`."""
    findings = list(_find_not_running_findings(check_context))
    if not findings and check_context.load.is_recurring:
        findings += filter(None, [check_context.health_finding])
        for check in _JOB_CHECKS:
            findings += check(check_context)
    return [replace(finding, job=check_context.job) for finding in findings]


def _find_not_running_findings(check_context: CheckContext) -> Iterator[Finding]:
    """Yield a finding if the job does not run or is not logged. It suppresses all other checks."""
    job = check_context.job
    if not job.enabled:
        health_finding = check_context.health_finding
        consecutive_errors = health_finding.consecutive_errors if health_finding else None
        yield Finding(
            kind="auto-disabled",
            message="was disabled by the scheduler.",
            reason=check_context.records.runs[-check_context.policy.min_runs :].most_common_reason
            or job.last_run.reason,
            consecutive_errors=job.last_run.consecutive_failures or consecutive_errors,
            lost_fraction=1,
        )
    elif isinstance(job.schedule, InvalidSchedule):
        message = f"is enabled but is never due: {job.schedule.reason}."
        yield Finding(
            "invalid-schedule",
            join_sentences(message, check_context.mesh.scheduler.invalid_schedule_note),
            lost_fraction=1,
        )
    elif check_context.load.basis == "always skipped":
        yield from filter(None, [check_context.health_finding])
    elif not job.is_logged:
        yield _build_cost_not_measured_finding(check_context)


def _build_cost_not_measured_finding(check_context: CheckContext) -> Finding:
    return Finding(
        "cost-not-measured", f"has no known cost: {check_context.mesh.scheduler.untimed_reason}."
    )


def _find_unmeasured_findings(check_context: CheckContext) -> Iterator[Finding]:
    load = check_context.load
    should_have_runs = (
        check_context.job.runs_per_fire and check_context.job.is_timed and load.basis != "planned"
    )
    if should_have_runs and not (check_context.records.runs or check_context.health_finding):
        estimate_text = (
            f"is taken from {_ESTIMATE_DESCRIPTIONS[load.basis]}"
            if load.is_estimated
            else "is unknown"
        )
        message = f"has no run on record, so its run time {estimate_text}."
        yield Finding("unmeasured", message, load=load.occupancy)


def _find_run_rate_and_overrun_findings(check_context: CheckContext) -> Iterator[Finding]:
    """Yield findings if the job runs more often than scheduled, or for longer than its period."""
    job = check_context.job
    load = check_context.load
    if not isinstance(job.schedule, RecurringSchedule):
        return
    schedule_text = f"is due every {format_duration(job.schedule.period)}"
    if job.runaway_rate:
        rate_text = f"it starts every {format_duration(HOUR / job.runaway_rate)}"
        yield Finding(
            "runaway", f"runs far too often: {rate_text}, and {schedule_text}.", load=load.occupancy
        )
    elif job.runs_per_fire > _count_hosts(check_context.recent_runs):
        message = f"runs {job.runs_per_fire:.0f} times for each time that it is due."
        yield Finding("extra-runs", message, load=load.occupancy)

    if (load.run_time or 0) > job.schedule.period and len(check_context.records.timed_runs):
        consequence = "it runs less often than its schedule says"
        if job.allows_overlap:
            consequence = "its runs overlap"
        run_time_text = format_duration(load.run_time or 0)
        message = f"takes {run_time_text} and {schedule_text}, so {consequence}."
        yield Finding("overrun", message, load=load.occupancy)


def _count_hosts(runs: RunArray) -> int:
    """Return the number of hosts in `runs`, at least 1. A job is due once on each host."""
    return max(len(np.unique(runs.rows["host"])), 1)


def _find_model_changed_findings(check_context: CheckContext) -> Iterator[Finding]:
    switch = find_last_persistent_model_switch(check_context.job, check_context.mesh)
    if switch and switch.onset > check_context.mesh.end - _MAX_MODEL_SWITCH_AGE_SECONDS:
        yield Finding(
            "model-changed",
            f"{describe_model_switch(switch, check_context.mesh.date_formatter)}.",
            start_time=switch.onset,
        )


def _find_cache_lost_findings(check_context: CheckContext) -> Iterator[Finding]:
    for transition in find_cache_transitions(
        check_context.job, check_context.mesh, check_context.policy
    )[-1:]:
        if transition.is_lost and not check_context.job.is_repaired:
            change_text = describe_cache_change(
                transition, check_context.load, check_context.mesh.date_formatter
            )
            yield Finding("cache-lost", f"{change_text}.")


def _find_always_cancelled_findings(check_context: CheckContext) -> Iterator[Finding]:
    latest_runs = check_context.records.runs[-TIMEOUT_CHECK_RUN_COUNT:]
    if len(latest_runs) == TIMEOUT_CHECK_RUN_COUNT and not len(latest_runs.ok_or_failed_runs):
        yield Finding(
            "always-cancelled",
            f"was cancelled in each of its last {TIMEOUT_CHECK_RUN_COUNT} runs.",
            lost_fraction=1,
        )


def _find_repeated_reply_findings(check_context: CheckContext) -> Iterator[Finding]:
    """Yield a finding if the latest replies are identical, but most earlier ones differed.

    Timestamps in the replies are ignored.
    """
    ok_runs = check_context.records.ok_runs
    replies = ok_runs[(ok_runs.rows["message"] != MISSING_CODE) & ~ok_runs.is_undelivered]
    if len(replies) <= _MIN_IDENTICAL_REPLY_COUNT:
        return
    unique_codes, inverse_indices = np.unique(replies.rows["message"], return_inverse=True)
    normalized_replies = [
        _TIMESTAMP_PATTERN.sub("", check_context.mesh.messages[code]) for code in unique_codes
    ]
    reply_codes = pd.factorize(np.array(normalized_replies, object))[0][inverse_indices]
    identical_count = count_trailing_true(reply_codes == reply_codes[-1:])
    earlier_replies = replies[: len(replies) - identical_count]
    earlier_codes = reply_codes[: len(earlier_replies)][~earlier_replies.rows["quiet"]]
    were_varied = len(np.unique(earlier_codes)) > max(len(earlier_codes) / 2, 1)
    if (
        identical_count >= _MIN_IDENTICAL_REPLY_COUNT
        and were_varied
        and not replies.rows["quiet"][-1]
    ):
        start_date = check_context.mesh.date_formatter.format_date(replies.start[-identical_count])
        count_text = format_occurrence_count(identical_count)
        message = f"has given an identical reply {count_text} since {start_date}."
        yield Finding("repeating", message, lost_fraction=1)


def _find_backoff_findings(check_context: CheckContext) -> Iterator[Finding]:
    """Yield a finding if the scheduler applies backoff to the failing job.

    The job then runs less often than its occupancy assumes.
    """
    schedule = check_context.job.schedule
    latest_runs = check_context.records.timed_runs[-check_context.policy.min_runs :]
    is_failing = (
        check_context.health_finding and len(latest_runs) > 2 and latest_runs.is_failed.all()
    )
    if not (is_failing and isinstance(schedule, RecurringSchedule)):
        return
    median_gap = compute_median(np.diff(latest_runs.start) - latest_runs.seconds[:-1])
    if median_gap > 2 * schedule.longest_gap:
        period_text = format_duration(schedule.period)
        message = (
            f"runs only every {format_duration(median_gap)} while it fails, "
            f"and not every {period_text}."
        )
        yield Finding("backed-off", message)


def _find_untimed_findings(check_context: CheckContext) -> Iterator[Finding]:
    if not check_context.job.is_timed:
        yield _build_cost_not_measured_finding(check_context)


def _find_near_timeout_findings(check_context: CheckContext) -> Iterator[Finding]:
    """Yield a finding if at least two of the latest runs came close to the timeout.

    The message describes a default timeout as assumed.
    """
    job = check_context.job
    finding = check_context.health_finding
    if finding and (finding.kind == "timing-out" or finding.lost_fraction >= 0.5):
        return
    timeout = job.timeouts.effective if job.timeouts.configured else job.timeout
    if not timeout or not job.is_timed or job.planned_run_time is not None:
        return
    latest_runs = check_context.recent_runs[-TIMEOUT_CHECK_RUN_COUNT:]
    near_timeout_runs = find_near_timeout_durations(
        timeout, latest_runs, check_context.policy.near_timeout
    )
    if len(near_timeout_runs) >= 2:
        determiner = "its" if job.timeouts.effective else "the assumed"
        timeout_text = f"{determiner} {format_timeout_as_limit(timeout)}"
        message = (
            f"came close to {timeout_text} in {len(near_timeout_runs)} "
            f"of its last {pluralize(len(latest_runs), 'run')}."
        )
        yield Finding("near-timeout", message, lost_fraction=AT_RISK_LOST_FRACTION)


def _find_awaiting_run_findings(check_context: CheckContext) -> Iterator[Finding]:
    """Yield a finding if the last run timed out, and none has run with the new timeout."""
    runs = check_context.records.runs
    if not check_context.health_finding and is_awaiting_run_after_timeout_raise(
        check_context.job, runs
    ):
        timed_out_text = f"timed out after {format_duration(float(runs.seconds[-1]))}"
        timeout_text = format_timeout_as_limit(check_context.job.timeouts.effective or 0)
        yield Finding(
            "awaiting-run", f"{timed_out_text}, and awaits its next run under a {timeout_text}."
        )


_JOB_CHECKS = (
    _find_awaiting_run_findings,
    _find_unmeasured_findings,
    _find_run_rate_and_overrun_findings,
    _find_model_changed_findings,
    _find_cache_lost_findings,
    _find_always_cancelled_findings,
    _find_repeated_reply_findings,
    _find_backoff_findings,
    _find_untimed_findings,
    _find_near_timeout_findings,
)

"""Diagnosis of an unhealthy job. The finding's kind only labels how the runs were lost."""

import re
from collections import Counter
from dataclasses import replace
from statistics import mode

import numpy as np

from cronloop.analysis.health.execution_history import (
    ExecutionHistory,
    ExecutionStatus,
    count_trailing_true,
    get_attempted_runs,
)
from cronloop.analysis.health.finding import FailureRise, Finding
from cronloop.drift.run_splits import compute_split_gains
from cronloop.model import (
    FAILURE_REASONS,
    BoolArray,
    Job,
    Load,
    Mesh,
    Outcome,
    Policy,
    RunArray,
    format_occurrence_count,
    format_timeout_as_limit,
    get_last_fire_time,
    get_window_end,
    has_repeated_timeouts,
    is_timeout_raised,
    is_timeout_too_short,
    pluralize,
)

_EXIT_STATUS_PATTERN = re.compile(r"(?i)\bexit(?:ed)?(?: with)?(?: code| status)?[ :=]+(\d{1,3})\b")
_MIN_SECOND_REASON_FRACTION = 0.25  # of the recent failures
_REASON_SAMPLE_COUNT = 5  # the latest failures, which determine the reason
_MIN_FAILURE_RATE_RISE = 0.25  # in the fraction of runs that fail


def find_unhealthy_job_finding(
    load: Load, history: ExecutionHistory, mesh: Mesh, policy: Policy
) -> Finding | None:
    """Return the finding for the job of `load` if it is unhealthy, or else None."""
    job = load.job
    loss_status = history.classify_loss(
        get_window_end(mesh, job, policy) if not job.enabled else mesh.end, policy
    )
    finding: Finding | None = None
    if load.basis == "always skipped":
        finding = _build_skipped_finding(job, mesh)
    elif ExecutionStatus.UNENDED in history.statuses:
        start_text = mesh.date_formatter.format_datetime(
            history.times[history.statuses == ExecutionStatus.UNENDED][0]
        )
        finding = Finding("stuck", f"may be stuck: its run of {start_text} has no end on record.")
    elif loss_status == ExecutionStatus.MISSED or (not loss_status and mesh.scheduler.is_punctual):
        finding = _diagnose_missed_runs(job, history, mesh, policy)
    elif loss_status == ExecutionStatus.FAILED:
        finding = _diagnose_failed_runs(load, history, mesh, policy)
    elif (
        loss_status == ExecutionStatus.UNDELIVERED
        or job.last_run.undelivered
        or ExecutionStatus.UNDELIVERED in history.statuses[-1:]
    ):
        message = "does its work, but cannot deliver the result."
        finding = Finding(
            "not-delivered",
            message,
            reason="delivery",
            consecutive_errors=history.consecutive_loss_count,
        )
    elif history.often_misses_runs:
        finding = _diagnose_missed_runs(job, history, mesh, policy)
    return finding and replace(finding, job=job, lost_fraction=1 - (history.health_score or 0))


def _build_skipped_finding(job: Job, mesh: Mesh) -> Finding:
    records = mesh.get_scheduled_or_all_records(job)
    skipped_records = records[-count_trailing_true(records.is_skipped) :]
    start_date = mesh.date_formatter.format_date(skipped_records.start[0])
    count_text = format_occurrence_count(len(skipped_records))
    message = f"has been skipped {count_text} in a row, since {start_date}."
    return Finding(
        "always-skipped", message, reason=skipped_records[-_REASON_SAMPLE_COUNT:].most_common_reason
    )


def _diagnose_missed_runs(
    job: Job, history: ExecutionHistory, mesh: Mesh, policy: Policy
) -> Finding | None:
    """Return the finding for a job that missed scheduled runs, or None if it missed none.

    The job counts as stopped if its current streak of missed runs is longer than any that it has
    recovered from.
    """
    is_missed = history.statuses == ExecutionStatus.MISSED
    if not is_missed.any():
        return None
    *earlier_streaks, current_streak = (
        np.diff(np.flatnonzero(~is_missed), prepend=-1, append=len(is_missed)) - 1
    )
    is_down = history.classify_loss(mesh.end, policy) == ExecutionStatus.MISSED
    if not (is_down and current_streak > max(earlier_streaks, default=0)):
        run_count_text = pluralize(len(is_missed) - int(is_missed.argmax()), "fire")
        missed_text = f"missed {is_missed.sum():,} of its last {run_count_text}"
        last_missed_text = mesh.date_formatter.format_datetime(history.times[is_missed][-1])
        return Finding(
            "missed-fires",
            f"{missed_text} on its current schedule, most recently on {last_missed_text}.",
        )

    if mesh.get_scheduled_or_all_records(job).is_skipped[-1:].any():
        return _build_skipped_finding(job, mesh)
    if last_seen := get_last_fire_time(mesh, job):
        last_seen_text = mesh.date_formatter.format_datetime(last_seen)
        message = f"has not run since {last_seen_text}, while other jobs have."
        return Finding("silent", message, start_time=last_seen)
    start_date = mesh.date_formatter.format_date(history.times[0])
    return Finding(
        "never-fires", f"is enabled, but has no record, though it was due from {start_date}."
    )


def _diagnose_failed_runs(
    load: Load, history: ExecutionHistory, mesh: Mesh, policy: Policy
) -> Finding | None:
    """Return the finding for a failing job, or None if its timeout has since been raised."""
    job = load.job
    runs = get_attempted_runs(job, mesh, policy)
    is_unsuccessful = runs.outcome != Outcome.OK
    consecutive_losses = history.consecutive_loss_count
    failure_count = job.last_run.consecutive_failures
    if min(consecutive_losses, failure_count) > count_trailing_true(is_unsuccessful):
        count_text = format_occurrence_count(failure_count)
        message = f"has failed {count_text} in a row."
        if failure_count == 1:
            message = "failed in its last run."
        return Finding(
            "failing",
            message,
            reason=job.last_run.reason or "other",
            consecutive_errors=consecutive_losses,
            exit_status=_find_most_common_exit_status([job.last_run.error]),
        )

    latest_failures = runs[is_unsuccessful][-_REASON_SAMPLE_COUNT:]
    reason = latest_failures.most_common_reason
    is_timing_out = reason == "timeout" and bool(latest_failures.timed_out_runs)
    timeout = job.timeouts.effective or 0
    if is_timing_out and is_timeout_raised(job, latest_failures):
        return None
    is_hitting_timeout = is_timing_out and timeout and has_repeated_timeouts(timeout, runs)
    kind = "timing-out" if is_timing_out and (is_hitting_timeout or not timeout) else "failing"
    failure_rise = _find_failure_rise(runs, is_unsuccessful, kind, policy)

    recent_runs = runs.select_window_or_last_min_runs(get_window_end(mesh, job, policy), policy)
    message = _describe_failure_rate(recent_runs, consecutive_losses, failure_rise, mesh)
    if is_unsuccessful.all() and len(runs) > 1:
        kind = "never-succeeds"
        message = "has failed in every run on record"
    elif is_hitting_timeout:
        message += f", and now reaches its {format_timeout_as_limit(timeout)}"
    current_runs = recent_runs.select_between((load.segment_start or 0) - 1).timed_runs
    return Finding(
        kind=kind,
        message=f"{message}.",
        load=(load.occupancy or 0)
        * float(current_runs.counted @ current_runs.is_failed)
        / (current_runs.counted.sum() or 1),
        # Only an interrupted run has no reason.
        reason=reason or "scheduler",
        second_reason=_find_second_reason(recent_runs[recent_runs.is_failed], reason),
        consecutive_errors=consecutive_losses,
        start_time=failure_rise.onset if failure_rise else None,
        failure_rise=failure_rise,
        exit_status=_find_most_common_exit_status(mesh.list_record_messages(latest_failures)),
        is_hanging=reason == "timeout" and not is_timeout_too_short(runs),
    )


def _find_second_reason(failed_runs: RunArray, first_reason: str | None) -> str | None:
    """Return the most common known reason besides `first_reason`, if it is common too."""
    reason_counts = Counter(FAILURE_REASONS[code] for code in failed_runs.rows["reason"].tolist())
    for reason, count in reason_counts.most_common():
        is_common = (
            max(2, _MIN_SECOND_REASON_FRACTION * len(failed_runs)) <= count < len(failed_runs)
        )
        if is_common and reason not in (first_reason, "other"):
            return reason
    return None


def _describe_failure_rate(
    recent_runs: RunArray, consecutive_losses: int, failure_rise: FailureRise | None, mesh: Mesh
) -> str:
    failed_runs = recent_runs[recent_runs.outcome != Outcome.OK]
    verb = "timed out" if len(failed_runs.timed_out_runs) == len(failed_runs) else "failed"
    if failure_rise:
        rate_text = (
            "every run" if failure_rise.after == 1 else f"{failure_rise.after:.0%} of its runs"
        )
        # The rate excludes the earlier runs of that day, so the time is needed.
        onset_text = mesh.date_formatter.format_datetime(failure_rise.onset)
        return f"has {verb} in {rate_text} since {onset_text}"
    # A weekly failure rate would understate a streak.
    if consecutive_losses > max(len(failed_runs) / 2, 1):
        return f"has {verb} {format_occurrence_count(consecutive_losses)} in a row"
    return f"{verb} in {len(failed_runs):,} of its last {pluralize(len(recent_runs), 'run')}"


def _find_failure_rise(
    runs: RunArray, is_unsuccessful: BoolArray, kind: str, policy: Policy
) -> FailureRise | None:
    """Return the change point at which the failure rate rose, or None.

    Each side of the change point must have at least `policy.min_runs` runs.
    """
    if len(runs) < 2 * policy.min_runs:
        return None
    is_increase = np.cumsum(is_unsuccessful - is_unsuccessful.mean())[:-1] < 0
    change_index = (
        int((compute_split_gains(is_unsuccessful.astype(float)) * is_increase).argmax()) + 1
    )
    failures_before = is_unsuccessful[:change_index]
    failures_after = is_unsuccessful[change_index:]
    if (
        min(len(failures_before), len(failures_after)) < policy.min_runs
        or failures_after.mean() < failures_before.mean() + _MIN_FAILURE_RATE_RISE
    ):
        return None
    return FailureRise(
        kind,
        float(runs.start[change_index]),
        float(failures_before.mean()),
        float(failures_after.mean()),
    )


def _find_most_common_exit_status(messages: list[str]) -> int | None:
    """Return the most common exit status in the first lines of `messages`, or None.

    The scheduler writes the first line. The remaining lines are the script's output.
    """
    matches = (
        _EXIT_STATUS_PATTERN.search(message.partition("\n")[0]) for message in reversed(messages)
    )
    statuses = [int(match[1]) for match in matches if match]
    return mode(statuses) if statuses else None

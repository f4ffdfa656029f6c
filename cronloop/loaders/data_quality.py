"""Data quality of a mesh: how complete and reliable its logs are, and what is not counted."""

from collections.abc import Iterator

import numpy as np

from cronloop.model import (
    DAY,
    HOUR,
    MIN_SUSPEND_SECONDS,
    MINUTE,
    Mesh,
    Outcome,
    RunArray,
    format_duration,
    format_list,
    pluralize,
)

_MAX_UNLOGGED_JOB_FRACTION = 0.1
_NON_RUN_DESCRIPTIONS = {
    Outcome.WITHHELD: "withheld by the scheduler",
    Outcome.SKIPPED: "skipped",
    Outcome.IDLE: "skipped on purpose",
    Outcome.INTERRUPTED: "interrupted",
    Outcome.EMPTY: "that came in bursts and did no work",
}


def describe_data_quality_issue(mesh: Mesh) -> str | None:
    """Return the reason why the logs are too unreliable to justify editing a job, or None."""
    if mesh.log_lag_seconds:
        lag_text = format_duration(mesh.log_lag_seconds)
        return f"The logs end {lag_text} before the job states do: they are stale."
    if len(mesh.unlogged_jobs) > _MAX_UNLOGGED_JOB_FRACTION * len(mesh.current_jobs):
        return describe_unlogged_jobs(mesh)
    return " ".join(mesh.scheduler.read_errors) or mesh.scheduler.missing_data_hint or None


def describe_unlogged_jobs(mesh: Mesh) -> str:
    labels = format_list([job.label for job in mesh.unlogged_jobs])
    return f"By the job states, {labels} ran, but the logs have no such run."


def list_data_notes(mesh: Mesh) -> Iterator[str]:
    """Yield the data quality notes that are derived from `mesh` alone."""
    yield from _list_duration_notes(mesh.records.runs)
    yield from _list_uncounted_outcome_notes(mesh.records)
    yield from _list_log_coverage_notes(mesh)


def _list_duration_notes(runs: RunArray) -> Iterator[str]:
    """Yield notes on the `runs` whose counted duration differs from the logged duration."""
    if untimed_runs := runs[np.isnan(runs.seconds)]:
        yield f"{pluralize(len(untimed_runs), 'run')} without a duration: left out of run times."

    is_long = runs.seconds > MIN_SUSPEND_SECONDS
    if suspended_runs := runs[is_long & (runs.counted != runs.seconds)]:
        longest_text = format_duration(suspended_runs.seconds.max())
        yield (
            f"{pluralize(len(suspended_runs), 'run')} lasted over an hour (up to {longest_text}) "
            "and far longer "
            "than usual, as when a machine sleeps. That time is not counted as load."
        )

    is_shortened = runs.counted < runs.seconds - MINUTE
    if late_timeouts := runs[is_shortened & ~is_long & (runs.outcome == Outcome.TIMEOUT)]:
        yield (
            f"{pluralize(len(late_timeouts), 'timeout')} of the same jobs came late, "
            f"and count as the job's shortest timeout."
        )


def _list_uncounted_outcome_notes(records: RunArray) -> Iterator[str]:
    """Yield a note for each outcome in `records` that does not count as a run."""
    for outcome, description in _NON_RUN_DESCRIPTIONS.items():
        if outcome_records := records[records.outcome == outcome]:
            max_seconds = np.nanmax(outcome_records.seconds, initial=0)
            longest_text = (
                f" (the longest spans {format_duration(max_seconds)})" if max_seconds > HOUR else ""
            )
            yield (
                f"{pluralize(len(outcome_records), 'record')} {description}{longest_text}: "
                "not counted as runs."
            )


def _list_log_coverage_notes(mesh: Mesh) -> Iterator[str]:
    """Yield notes on logs that belong to no current job, are missing, or end early."""
    deleted_names = [job.name for job in mesh.all_jobs if job.state == "deleted"]
    if deleted_names:
        deleted_count_text = pluralize(
            len(deleted_names), "deleted job" if mesh.scheduler.has_job_list else "former job"
        )
        yield (
            f"{deleted_count_text} left logs, which count in measured load: "
            f"{format_list(deleted_names)}."
        )

    if not mesh.records:
        yield "There are no run records."
    elif mesh.log_lag_seconds:
        yield str(describe_data_quality_issue(mesh))

    enabled_jobs = [job for job in mesh.current_jobs if job.enabled]
    if (
        mesh.records
        and enabled_jobs
        and not any(map(mesh.get_scheduled_or_all_records, enabled_jobs))
    ):
        yield "No enabled job has a log, so the load is an estimate."

    lag_seconds = mesh.as_of.timestamp() - mesh.end
    if lag_seconds > DAY:
        yield (
            f"The newest record is {format_duration(lag_seconds)} before as-of. "
            "Every window ends at that record."
        )

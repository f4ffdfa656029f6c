"""Detection of incidents: periods in which several jobs failed together."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cronloop.drift.samples import HALF_TICK_SECONDS, WEEK
from cronloop.model import DAY, MISSING_CODE, FloatArray, Mesh, Policy, RunArray

type TimeSpan = tuple[float, float]  # times of the first and the last failure
_MIN_INCIDENT_JOB_COUNT = 3
_MIN_DAILY_FAILURE_RATE = 1 / 2  # fraction of a day's runs
_MIN_FAILURE_RATE_INCREASE = 0.25  # over the previous week's failure rate
_MIN_AFFECTED_FAILURE_RATE = 0.15  # a job with a lower failure rate is not counted as affected
_MIN_OUTAGE_JOB_FRACTION = 0.03  # in a large mesh, fewer jobs can fail together by chance
_MAX_ONSET_GAP_SECONDS = 3 * DAY
# An infrequent job counts as down after fewer failures if it has no ok run for this long.
_MIN_DOWNTIME_SECONDS = 1.5 * DAY


@dataclass(frozen=True)
class Incident:
    """A period in which several jobs failed together."""

    start: float
    end: float | None  # None while the incident is ongoing
    job_ids: tuple[str, ...]
    run_count: int  # runs of all jobs during the incident
    failure_count: int
    reason: str | None
    new_model: str | None  # the model that the jobs recovered with, if they switched

    @property
    def known_reason(self) -> str | None:
        return None if self.reason == "other" else self.reason


def find_incidents(mesh: Mesh, policy: Policy) -> list[Incident]:
    """Find the incidents in the look-back period.

    An incident is a sequence of days on which most runs failed, or a simultaneous outage of
    several jobs.

    Parameters
    ----------
    mesh : Mesh
        The jobs and their logs.
    policy : Policy
        Supplies `lookback_days` and `silent_after_fires`.

    Returns
    -------
    list of Incident
        Oldest first.
    """
    lookback_start = mesh.end - policy.lookback_seconds
    runs_by_job = {
        job.id: mesh.get_scheduled_or_all_records(job).ok_or_failed_runs for job in mesh.all_jobs
    }
    runs_by_job = {job_id: runs for job_id, runs in runs_by_job.items() if runs.is_failed.any()}
    if len(runs_by_job) < _MIN_INCIDENT_JOB_COUNT:
        return []
    all_runs = mesh.records.ok_or_failed_runs
    high_failure_spans = list(_find_high_failure_spans(all_runs))
    outage_spans = _find_simultaneous_outages(list(runs_by_job.values()), policy)
    spans = high_failure_spans + [
        span for span in outage_spans if not _is_over_one_third_covered(span, high_failure_spans)
    ]
    all_incidents = (
        _build_incident(span, runs_by_job, all_runs, mesh)
        for span in _merge_overlapping_spans(spans)
    )
    return [
        incident
        for incident in all_incidents
        if incident.end is None or incident.end > lookback_start
    ]


def _find_high_failure_spans(runs: RunArray) -> Iterator[TimeSpan]:
    """Yield spans of consecutive days with a high failure rate, well above the previous week's."""
    failed_runs = runs[runs.is_failed]
    days, run_counts = np.unique(runs.start // DAY, return_counts=True)
    day_indices = np.searchsorted(days, failed_runs.start // DAY)
    failure_rates = np.bincount(day_indices, minlength=len(days)) / run_counts

    # Encode each (job, day) pair as one integer, so that a job counts once per day.
    job_day_keys = failed_runs.rows["job"].astype(np.int64) * len(days) + day_indices
    job_day_indices = np.unique(job_day_keys) % len(days)
    has_enough_failing_jobs = (
        np.bincount(job_day_indices, minlength=len(days)) >= _MIN_INCIDENT_JOB_COUNT
    )

    def is_well_above_prior_week(day_index: int) -> bool:
        week_slice = slice(np.searchsorted(days, days[day_index] - 7), day_index)
        week_run_counts = run_counts[week_slice]
        baseline_rate = failure_rates[week_slice] @ week_run_counts / max(week_run_counts.sum(), 1)
        return bool(failure_rates[day_index] > baseline_rate + _MIN_FAILURE_RATE_INCREASE)

    high_failure_indices = np.flatnonzero(
        has_enough_failing_jobs & (failure_rates > _MIN_DAILY_FAILURE_RATE)
    )
    split_indices = np.flatnonzero(np.diff(days[high_failure_indices]) > 1) + 1
    for streak in np.split(high_failure_indices, split_indices):
        if any(map(is_well_above_prior_week, streak.tolist())):
            failure_times = failed_runs.start[np.isin(day_indices, streak)]
            yield float(failure_times.min()), float(failure_times.max())


def _find_simultaneous_outages(job_runs: list[RunArray], policy: Policy) -> Iterator[TimeSpan]:
    """Yield the spans in which several jobs went down within days and were down at the same time.

    An outage lasts while most of those jobs are failing.
    """
    streaks = np.concatenate([_find_failure_streaks(runs) for runs in job_runs])
    streaks = streaks[streaks[:, 0].argsort()]
    first_failure_times, last_failure_times, next_ok_times, failure_counts = streaks.T
    is_long = (failure_counts > 1) & (next_ok_times - first_failure_times > _MIN_DOWNTIME_SECONDS)
    is_down = is_long | (failure_counts >= policy.silent_after_fires)
    first_failure_times, last_failure_times, next_ok_times, _ = streaks[is_down].T

    min_job_count = max(_MIN_INCIDENT_JOB_COUNT, _MIN_OUTAGE_JOB_FRACTION * len(job_runs))
    for index, window_start_index in enumerate(
        np.searchsorted(first_failure_times, first_failure_times - _MAX_ONSET_GAP_SECONDS)
    ):
        down_indices = window_start_index + np.flatnonzero(
            next_ok_times[window_start_index : index + 1] > first_failure_times[index]
        )
        if len(down_indices) < min_job_count:
            continue
        end_times = np.sort(last_failure_times[down_indices])
        median_end = end_times[len(end_times) // 2]
        start = first_failure_times[down_indices[0]]
        end = end_times[end_times <= median_end + DAY][-1]
        # all jobs were down for most of the span
        if end - first_failure_times[index] > (end - start) / 2:
            yield float(start), float(end)


def _find_failure_streaks(runs: RunArray) -> FloatArray:
    """Return one row for each streak of consecutive failures that follows an ok run.

    The columns are the times of the first failure, the last failure and the next ok run, and the
    failure count.
    """
    transitions = np.diff(runs.is_failed.astype(np.int8), prepend=0, append=0)
    start_indices = np.flatnonzero(transitions == 1)
    stop_indices = np.flatnonzero(transitions == -1)
    start_times = np.append(runs.start, np.inf)
    streaks = np.column_stack(
        [
            start_times[start_indices],
            start_times[stop_indices - 1],
            start_times[stop_indices],
            stop_indices - start_indices,
        ]
    )
    return streaks[start_indices > 0]


def _is_over_one_third_covered(span: TimeSpan, other_spans: list[TimeSpan]) -> bool:
    """Return whether `other_spans` overlap more than a third of `span`."""
    start, end = span
    overlap_seconds = sum(
        max(min(end, other_end) - max(start, other_start), 0)
        for other_start, other_end in other_spans
    )
    return overlap_seconds > (end - start) / 3


def _merge_overlapping_spans(spans: list[TimeSpan]) -> list[TimeSpan]:
    """Merge overlapping `spans`, except a short span in the middle of a long one."""
    merged_spans: list[TimeSpan] = []
    for start, end in sorted(spans):
        for index, (merged_start, merged_end) in enumerate(merged_spans):
            is_same_incident = (
                start - merged_start <= _MAX_ONSET_GAP_SECONDS
                or _is_over_one_third_covered((merged_start, merged_end), [(start, end)])
            )
            if start <= merged_end and is_same_incident:
                merged_spans[index] = merged_start, max(merged_end, end)
                break
        else:
            merged_spans.append((start, end))
    return merged_spans


def _build_incident(
    span: TimeSpan, runs_by_job: dict[str, RunArray], all_runs: RunArray, mesh: Mesh
) -> Incident:
    start, end = span
    failures_by_job = {
        job_id: _select_failures_in_span(runs, span) for job_id, runs in runs_by_job.items()
    }
    failing_jobs = {job_id: runs for job_id, runs in runs_by_job.items() if failures_by_job[job_id]}
    degraded_jobs = {
        job_id: runs
        for job_id, runs in failing_jobs.items()
        if _has_elevated_failure_rate(runs, span)
    }
    affected_jobs = degraded_jobs if len(degraded_jobs) >= _MIN_INCIDENT_JOB_COUNT else failing_jobs
    still_failing_ids = [
        job_id
        for job_id, runs in affected_jobs.items()
        if mesh.jobs_by_id[job_id].enabled and _is_still_failing(runs, span)
    ]
    is_ongoing = len(still_failing_ids) > len(affected_jobs) / 2
    incident_runs = _select_runs_in_span(all_runs, (start, mesh.end) if is_ongoing else span)
    failures = RunArray(np.concatenate([failures_by_job[job_id].rows for job_id in affected_jobs]))
    ids_by_failure_count = sorted(affected_jobs, key=lambda job_id: -len(failures_by_job[job_id]))
    return Incident(
        start=start,
        end=None if is_ongoing else end,
        job_ids=tuple(ids_by_failure_count),
        run_count=len(incident_runs),
        failure_count=int(incident_runs.is_failed.sum()),
        reason=failures.most_common_reason,
        new_model=None
        if is_ongoing
        else _find_recovery_model(list(affected_jobs.values()), span, mesh),
    )


def _select_runs_in_span(runs: RunArray, span: TimeSpan) -> RunArray:
    return runs.select_between(span[0] - HALF_TICK_SECONDS, span[1])


def _select_failures_in_span(runs: RunArray, span: TimeSpan) -> RunArray:
    span_runs = _select_runs_in_span(runs, span)
    return span_runs[span_runs.is_failed]


def _has_elevated_failure_rate(runs: RunArray, span: TimeSpan) -> bool:
    """Return whether a job failed far more often in `span` than in the preceding week.

    The result is False for a job that always fails.
    """
    incident_runs = _select_runs_in_span(runs, span)
    prior_week_runs = runs.select_between(span[0] - WEEK, span[0] - HALF_TICK_SECONDS)
    baseline_rate = (
        prior_week_runs.is_failed.mean() if len(prior_week_runs) else float(runs.is_failed.all())
    )
    return bool(
        incident_runs.is_failed.mean()
        > max(
            _MIN_AFFECTED_FAILURE_RATE,
            min(2 * baseline_rate, baseline_rate + _MIN_FAILURE_RATE_INCREASE),
        )
    )


def _is_still_failing(runs: RunArray, span: TimeSpan) -> bool:
    """Return whether the job's last run in `span` and all of its later runs failed."""
    last_index = np.searchsorted(runs.start, span[1], "right") - 1
    return bool(runs.is_failed[last_index:].all())


def _find_recovery_model(job_runs: list[RunArray], span: TimeSpan, mesh: Mesh) -> str | None:
    """Return the model that at least half of the jobs switched to, if no run failed with it."""
    switch_counts = Counter[int]()
    failed_model_codes: set[int] = set()
    for runs in job_runs:
        failed_model_codes.update(_select_failures_in_span(runs, span).rows["model"].tolist())
        ok_runs = runs[~runs.is_failed & (runs.rows["model"] != MISSING_CODE)]
        models_before = ok_runs.select_between(-np.inf, span[0]).rows["model"]
        models_after = ok_runs.select_between(span[1]).rows["model"]
        if len(models_before) and len(models_after) and models_before[-1] != models_after[0]:
            switch_counts[int(models_after[0])] += 1
    for model_code, job_count in switch_counts.most_common(1):
        if job_count >= len(job_runs) / 2 and model_code not in failed_model_codes:
            return mesh.models[model_code]
    return None

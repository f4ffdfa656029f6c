"""Drift detection on each job's run time, tokens and cost, with the load that a change adds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from cronloop.drift.causes import (
    compute_basis_codes,
    find_dominant_basis,
    find_last_persistent_model_switch,
    find_run_rate_change,
)
from cronloop.drift.detection import Detection, detect_drift_in_samples
from cronloop.drift.forecast import Trend, fit_upward_trend
from cronloop.drift.samples import ChangePoint, Samples
from cronloop.drift.segments import Segment, find_segments
from cronloop.model import (
    DAY,
    TIMEOUT_CHECK_RUN_COUNT,
    InputError,
    Job,
    Load,
    Measure,
    Mesh,
    Outcome,
    Policy,
    RunArray,
    TokenBasis,
    exclude_dispatch_runs,
    get_day_start,
    get_window_end,
    is_awaiting_run_after_timeout_raise,
)

RUN_TIME_VERDICTS = {"more": "slower", "less": "faster"}
_MAX_IGNORED_FAILURE_FRACTION = 0.03
_MAX_REPEATED_CHANGE_RATIO = 1.25  # between two changes that count as the same
_MAX_TIMEOUT_FRACTIONS = {"less": 0.1, "steady": 0.4}  # by verdict; more timeouts invalidate it
_VERDICT_SORT_ORDER = {
    "slower": 0,
    "more": 0,
    "faster": 1,
    "less": 1,
    "steady": 2,
    "too-little-data": 3,
}


@dataclass(frozen=True)
class Cause:
    """Another change at a drift's onset. `text` is printed after the job's name."""

    kind: Literal["model", "tokens", "cache lost", "cache gained", "tail", "rate", "together"]
    text: str


@dataclass(frozen=True, repr=False)
class Drift(Detection):
    """A `Detection` for one job's run time, tokens or cost, with the load that the change adds.

    For run time, the verdicts "more" and "less" are named "slower" and "faster".

    Attributes
    ----------
    job : Job
        The job that was tested.
    measure : Measure
        "seconds", "tokens" or "cost", per run.
    runs, failed_runs : RunArray
        The runs in the look-back period, and the failures and timeouts among them.
    added : float or None
        The load that the change adds at the current run rate, in s/hr, or in tokens or cost per
        day. None without a change or a known rate, and for a disabled job.
    baseline_per_run : float or None
        The measure per run had it not changed, adjusted for the current run rate.
    trend : Trend or None
        The line fitted to a measure that is still increasing.
    causes : tuple of Cause
        The other changes at the onset.
    """

    job: Job
    measure: Measure
    _mesh: Mesh
    added: float | None = None
    baseline_per_run: float | None = None
    trend: Trend | None = None
    causes: tuple[Cause, ...] = ()

    @property
    def runs(self) -> RunArray:
        return (
            self._mesh.get_scheduled_or_all_records(self.job)
            .select_between(self.end - self.policy.lookback_seconds)
            .runs
        )

    @cached_property
    def failed_runs(self) -> RunArray:
        runs = self.runs
        return runs[runs.is_failed]

    @property
    def has_load_increase(self) -> bool:
        """Whether the measure per run grew by more than any drop in the run rate offsets."""
        return bool(
            self.change_point and (self.baseline_per_run or 0) < self.change_point.after.mean
        )

    @property
    def _repr_prefix(self) -> str:
        return f"Drift of {self.job.label}"


def detect_run_time_drift(
    mesh: Mesh, loads: list[Load], get_detection: Callable[[Job], Detection], policy: Policy
) -> list[Drift]:
    """Return the run-time verdict for the job of each of `loads`, sorted by `ranked`."""
    return ranked([_build_run_time_drift(get_detection(load.job), load, mesh) for load in loads])


def detect_spending_drift(
    measure: Measure, mesh: Mesh, loads: list[Load], policy: Policy
) -> list[Drift]:
    """Return the verdict in `measure` for each job that has a value, sorted by `ranked`."""
    return ranked(
        [
            _build_job_drift(
                _detect_spending_change(load.job, measure, mesh, policy), measure, load, mesh
            )
            for load in loads
            if (
                mesh.compute_run_usage(mesh.get_scheduled_or_all_records(load.job), measure) > 0
            ).any()
        ]
    )


def exclude_repeated_drifts(drifts: Iterable[Drift]) -> Iterator[Drift]:
    """Yield `drifts`, without one that repeats its job's result in another spending measure.

    At constant prices, cost changes just as tokens do, and the change is reported once.
    """
    first_drifts: dict[tuple[str, bool], Drift] = {}
    for drift in drifts:
        first_drift = first_drifts.setdefault((drift.job.id, drift.measure.is_spending), drift)
        low, high = sorted(100 + (other.change_pct or 0) for other in (first_drift, drift))
        is_repeated = (
            drift.verdict == first_drift.verdict and high < _MAX_REPEATED_CHANGE_RATIO * low
        )
        if drift is first_drift or not is_repeated:
            yield drift


def ranked(drifts: list[Drift], by: str = "change") -> list[Drift]:
    """Sort drift verdicts, most important first.

    Parameters
    ----------
    drifts : list of Drift
        For example, `audit.drift` or `audit.token_drift`.
    by : {"change", "cost"}
        The sort key among jobs with the same verdict: the size of the change in percent,
        or the load that the change added or saved.

    Returns
    -------
    list of Drift
        Enabled jobs before disabled jobs. Within each group: increases, decreases, steady jobs,
        then jobs with too little data.

    Raises
    ------
    InputError
        If `by` is neither "change" nor "cost".
    """
    if by not in ("change", "cost"):
        raise InputError(f"rank: {by!r} is neither change nor cost.")

    def get_sort_key(drift: Drift) -> tuple[bool, int, float]:
        change_pct = drift.change_pct or 0
        signed_added_load = (drift.added or 0) * np.sign(change_pct)
        magnitude = signed_added_load if by == "cost" else abs(change_pct)
        return not drift.job.enabled, _VERDICT_SORT_ORDER[drift.verdict], -magnitude

    return sorted(drifts, key=get_sort_key)


def detect_run_time_change(job: Job, mesh: Mesh, policy: Policy) -> Detection:
    """Run the drift tests on the job's ok runs. A failed run's duration is uninformative."""
    records = mesh.get_scheduled_or_all_records(job)
    runs = exclude_dispatch_runs(records, job).ok_runs if job.is_timed else records[:0]
    return detect_job_change(_build_run_time_samples(runs), job, mesh, policy)


def find_run_time_segment_start(
    job: Job, detection: Detection, mesh: Mesh, policy: Policy
) -> float:
    """Return the start of the segment from which the job's load is computed, or -inf.

    Failed runs also consume time, so they can start a segment. An onset within a day of the ok
    runs' onset is the same change.
    """
    runs = mesh.get_scheduled_or_all_records(job).timed_runs
    ok_runs_onset = _get_last_change_time(detection.segments)
    recent_runs = runs.select_window_or_last_min_runs(get_window_end(mesh, job, policy), policy)
    # Rare failures cannot move a daily mean rank enough to start a segment.
    if recent_runs.is_failed.sum() <= _MAX_IGNORED_FAILURE_FRACTION * len(recent_runs):
        return ok_runs_onset
    all_runs_onset = _get_last_change_time(find_segments(_build_run_time_samples(runs), policy))
    return all_runs_onset if all_runs_onset > ok_runs_onset + DAY else ok_runs_onset


def find_spending_segment_start(job: Job, mesh: Mesh, policy: Policy) -> float:
    """Return the time of the job's last change in a spending measure or in model, or -inf."""
    change_times = [-np.inf]
    for measure in mesh.spending_measures:
        samples = _build_spending_samples(_select_counted_runs(job, measure, mesh), measure, mesh)
        change_times.append(_get_last_change_time(find_segments(samples, policy)))
    if mesh.spending_measures and (switch := find_last_persistent_model_switch(job, mesh)):
        change_times.append(switch.onset)
    return max(change_times)


def detect_job_change(
    samples: Samples, job: Job, mesh: Mesh, policy: Policy, resets: bool = False
) -> Detection:
    """Run the drift tests after the last day on which the config accepts a change of `job`."""
    end = get_window_end(mesh, job, policy)
    day_starts = [
        get_day_start(event.date, mesh.timezone)
        for event in policy.events
        if job.matches_any_id_or_name(event.accept)
    ]
    accepted_until = max(
        (day_start + DAY for day_start in day_starts if day_start <= end), default=-np.inf
    )
    return detect_drift_in_samples(samples, end, policy, accepted_until, resets)


def _get_last_change_time(segments: Sequence[Segment]) -> float:
    return segments[-1].start if len(segments) > 1 else -np.inf


def _build_run_time_samples(runs: RunArray) -> Samples:
    return Samples(runs.start.copy(), runs.counted.copy())


def _build_run_time_drift(detection: Detection, load: Load, mesh: Mesh) -> Drift:
    detection = discard_unrepresentative_verdict(detection, load.job, mesh)
    detection = replace(
        detection, verdict=RUN_TIME_VERDICTS.get(detection.verdict, detection.verdict)
    )
    return _build_job_drift(detection, Measure.SECONDS, load, mesh)


def discard_unrepresentative_verdict(detection: Detection, job: Job, mesh: Mesh) -> Detection:
    """Return `detection`, as "too-little-data" if the ok runs do not represent `job`."""
    if not _has_unrepresentative_ok_runs(detection, job, mesh, detection.policy):
        return detection
    return replace(
        detection, verdict="too-little-data", change_point=None, moving_average=False, cusum=False
    )


def _has_unrepresentative_ok_runs(
    detection: Detection, job: Job, mesh: Mesh, policy: Policy
) -> bool:
    """Return whether the job now only fails or dispatches, or its slow runs time out."""
    records = mesh.get_scheduled_or_all_records(job)
    window_start = detection.end - policy.window_seconds
    recent_runs = records.select_between(window_start).runs
    non_dispatch_ok_runs = exclude_dispatch_runs(records, job).select_between(window_start).ok_runs
    if (
        recent_runs
        and not non_dispatch_ok_runs
        and (recent_runs.ok_runs or detection.verdict == "steady")
    ):
        return True
    if detection.verdict == "steady" and is_awaiting_run_after_timeout_raise(job, records.runs):
        return True
    max_timeout_fraction = _MAX_TIMEOUT_FRACTIONS.get(detection.verdict, 1)
    is_still_timing_out = bool(recent_runs[-TIMEOUT_CHECK_RUN_COUNT:].timed_out_runs)
    return is_still_timing_out and len(recent_runs.timed_out_runs) > max_timeout_fraction * len(
        recent_runs
    )


def _select_counted_runs(job: Job, measure: Measure, mesh: Mesh) -> RunArray:
    """Return the runs of `job` that completed their work and have a value in `measure`."""
    records = mesh.get_scheduled_or_all_records(job)
    is_finished = (records.outcome == Outcome.OK) | records.is_undelivered
    runs = records[is_finished & (mesh.compute_run_usage(records, measure) > 0)]
    # Token counts in format 1 exclude cached tokens, so they are used only if there are no others.
    return runs[runs.rows["token_basis"] != TokenBasis.UNCACHED] or runs


def _build_spending_samples(runs: RunArray, measure: Measure, mesh: Mesh) -> Samples:
    return Samples(runs.start.copy(), mesh.compute_run_usage(runs, measure), min_value=0)


def _detect_spending_change(job: Job, measure: Measure, mesh: Mesh, policy: Policy) -> Detection:
    runs = _select_counted_runs(job, measure, mesh)
    samples = _build_spending_samples(runs, measure, mesh)
    detection = detect_job_change(samples, job, mesh, policy, resets=True)
    if change_point := detection.change_point:
        # A change in what is logged is not drift, so only the values of the new basis are compared.
        old_basis, new_basis = (
            find_dominant_basis(runs[np.isin(runs.start, segment.times)], measure)
            for segment in (change_point.before, change_point.after)
        )
        if old_basis != new_basis:
            samples = samples[compute_basis_codes(runs, measure) == new_basis]
            return detect_job_change(samples, job, mesh, policy, resets=True)
    return detection


def _build_job_drift(detection: Detection, measure: Measure, load: Load, mesh: Mesh) -> Drift:
    """Return `detection` as a `Drift`, with its job and the load that its change adds."""
    job = load.job
    change_point = detection.change_point
    drift = Drift(**vars(detection), job=job, measure=measure, _mesh=mesh)
    if change_point is None:
        return drift

    # A job whose run rate fell enough to reduce its load needs no repair.
    runs = mesh.get_scheduled_or_all_records(job).runs
    old_rate, new_rate = find_run_rate_change(change_point, runs) or (1, 1)
    baseline_per_run = change_point.before.mean
    if baseline_per_run < change_point.after.mean <= baseline_per_run * old_rate / new_rate:
        baseline_per_run *= old_rate / new_rate
    added_load = (
        _compute_added_load(load.with_measure(measure), change_point) if job.enabled else None
    )
    can_extrapolate = job.enabled and job.planned_run_time is None
    upward_trend = fit_upward_trend(detection, mesh.end) if can_extrapolate else None
    return replace(drift, added=added_load, baseline_per_run=baseline_per_run, trend=upward_trend)


def _compute_added_load(load: Load, change_point: ChangePoint) -> float | None:
    """Return the load after `change_point` minus that before it, in s/hr or per day."""
    if load.job.is_repaired:
        return 0.0
    old_occupancy, new_occupancy = (
        load.with_mean_per_run(samples.mean).occupancy
        for samples in (change_point.before, change_point.after)
    )
    return None if old_occupancy is None or new_occupancy is None else new_occupancy - old_occupancy

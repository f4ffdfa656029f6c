"""Drift in each measure, with its causes, forecasts and period comparisons.

A cause is another change that coincides with the drift. It is matched only by date, and has no
statistical test of its own.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from cronloop.analysis import AnalysisContext
from cronloop.analysis import describe_drift as drift_messages
from cronloop.drift import Drift
from cronloop.drift.causes import (
    find_cache_transitions,
    find_last_persistent_model_switch,
    find_run_rate_change,
)
from cronloop.drift.comparison import COMPONENT_LABELS, compare_periods
from cronloop.drift.forecast import Forecast, forecast_limit_crossings
from cronloop.drift.job_drift import Cause, exclude_repeated_drifts
from cronloop.drift.tail import find_tail_quantiles
from cronloop.model import (
    DAY,
    Job,
    Measure,
    format_number,
    get_budget_measure,
    has_repeated_timeouts,
    parse_measure,
)
from cronloop.storage.previous_audit import PreviousAudit

_MAX_CAUSE_OFFSET_SECONDS = 3 * DAY
_MAX_CACHE_LEAD_SECONDS = 14 * DAY  # a lost cache may slow a job only once its prompt has grown
_MIN_CHANGE_FRACTION = 0.25  # of the earlier period's total

_MAX_ONSET_GAP_DAYS = 3  # a daily job shows a change up to a day late
_MIN_SIMULTANEOUS_JOB_COUNT = 3
_MIN_SIMULTANEOUS_JOB_FRACTION = 0.2  # of the jobs with enough data for a verdict
# Sufficient if these jobs are also at least half of all jobs with the same verdict.
_MIN_MAJORITY_JOB_COUNT = 5


def attach_drift_causes(drifts: list[Drift], context: AnalysisContext) -> list[Drift]:
    simultaneous_job_ids = _find_simultaneously_changed_jobs(drifts)
    explained_drifts = []
    for drift in drifts:
        causes = list(_find_job_causes(drift, context))
        if drift.job.id in simultaneous_job_ids:
            causes.append(Cause("together", "changed when other jobs did"))
        explained_drifts.append(replace(drift, causes=tuple(causes)) if causes else drift)
    return explained_drifts


def _find_simultaneously_changed_jobs(drifts: list[Drift]) -> set[str]:
    """Return the ids of jobs that changed in the same direction and days as many of their peers.

    A job's peers are all jobs that were running at its onset, or those in its category.
    """
    evaluated = [drift for drift in drifts if drift.verdict != "too-little-data" and drift.samples]
    first_sample_times = np.array([drift.samples.times[0] for drift in evaluated])
    last_sample_times = np.array([drift.samples.times[-1] for drift in evaluated])
    onsets = np.array([drift.main_onset for drift in evaluated])
    verdicts = np.array([drift.verdict for drift in evaluated])
    categories = np.array([drift.job.category for drift in evaluated])

    def has_peers_with_simultaneous_change(drift: Drift) -> bool:
        onset = drift.main_onset
        is_running = (first_sample_times < onset) & (onset < last_sample_times)
        has_same_verdict = verdicts == drift.verdict
        has_same_change = has_same_verdict & (np.abs(onsets - onset) <= _MAX_ONSET_GAP_DAYS * DAY)
        majority_count = max(_MIN_MAJORITY_JOB_COUNT, has_same_verdict.sum() / 2)
        return any(
            (has_same_change & is_peer).sum()
            >= min(
                majority_count,
                max(_MIN_SIMULTANEOUS_JOB_COUNT, _MIN_SIMULTANEOUS_JOB_FRACTION * is_peer.sum()),
            )
            for is_peer in (is_running, is_running & (categories == drift.job.category))
        )

    return {
        drift.job.id
        for drift in drifts
        if drift.change_point and has_peers_with_simultaneous_change(drift)
    }


def _find_job_causes(drift: Drift, context: AnalysisContext) -> Iterator[Cause]:
    """Yield the causes of `drift` that are specific to its job, the most informative first."""
    change_point = drift.change_point
    if not change_point or change_point.shape == "sawtooth":
        return
    mesh = context.mesh
    date_formatter = mesh.date_formatter
    tokens_drift = (
        None
        if drift.measure == Measure.TOKENS
        else context.spending_drift.get(Measure.TOKENS, {}).get(drift.job.id)
    )
    job_runs = mesh.get_scheduled_or_all_records(drift.job)
    is_increase = change_point.relative_change > 0
    last_change_time = (
        change_point.recent_samples.times[-1]
        if change_point.shape == "ramp"
        else change_point.current_samples.times[0]
    )

    def is_coincident(time: float, lead_seconds: float = _MAX_CAUSE_OFFSET_SECONDS) -> bool:
        return bool(
            change_point.onset - lead_seconds
            <= time
            <= last_change_time + _MAX_CAUSE_OFFSET_SECONDS
        )

    for transition in (
        find_cache_transitions(drift.job, mesh, drift.policy)[-1:] if tokens_drift else ()
    ):
        if transition.is_lost == is_increase and is_coincident(
            transition.onset, _MAX_CACHE_LEAD_SECONDS
        ):
            message = drift_messages.describe_cache_change(
                transition, context.get_load(drift.job), date_formatter
            )
            yield Cause("cache lost" if is_increase else "cache gained", message)
    switch = find_last_persistent_model_switch(drift.job, mesh)
    if (
        switch
        and min(abs(switch.onset - onset) for onset in (change_point.onset, drift.main_onset))
        <= _MAX_CAUSE_OFFSET_SECONDS
    ):
        yield Cause("model", drift_messages.describe_model_switch(switch, date_formatter))
    if tokens_drift and tokens_drift.change_point:
        has_token_change = any(
            is_coincident(segment.start) for segment in tokens_drift.segments[1:]
        )
        if has_token_change and (tokens_drift.change_point.relative_change > 0) == is_increase:
            yield Cause(
                "tokens", drift_messages.describe_drift_change(tokens_drift, date_formatter)
            )
    if (quantiles := find_tail_quantiles(change_point)) is not None:
        yield Cause("tail", drift_messages.describe_tail_increase(quantiles, drift.measure))
    if run_rates := find_run_rate_change(change_point, job_runs.runs):
        old_rate, new_rate = map(format_number, run_rates)
        yield Cause(
            "rate", f"went from {old_rate} run{'' if old_rate == '1' else 's'} a day to {new_rate}"
        )


class DriftAnalysis:
    """The drift results of one context. By default, comparisons go back to `previous_audit`."""

    def __init__(self, context: AnalysisContext, previous_audit: PreviousAudit | None) -> None:
        self.context = context
        self._previous_audit_time = (
            previous_audit.source.as_of.timestamp() if previous_audit else None
        )
        self._default_comparisons: dict[tuple[str, str], pd.DataFrame] = {}  # by measure and budget

    @cached_property
    def seconds(self) -> list[Drift]:
        return attach_drift_causes(list(self.context.drift.values()), self.context)

    @cached_property
    def all_drifts(self) -> list[Drift]:
        """The results in every logged measure, starting with `seconds`."""
        drifts = list(self.seconds)
        for drift_by_job in self.context.spending_drift.values():
            drifts += attach_drift_causes(list(drift_by_job.values()), self.context)
        return drifts

    def get_drifts(self, measure: str) -> list[Drift]:
        return [drift for drift in self.all_drifts if drift.measure == measure]

    def find_job_drift(self, job_id: str, measure: str) -> Drift | None:
        """Return the drift of `job_id` in `measure`, or None if the job has no data in it."""
        return self._drifts_by_job[job_id].get(measure)

    def get_job_drifts(self, job: Job) -> list[Drift]:
        """Return the drift in the run time of `job`, and its distinct results in spending."""
        return list(exclude_repeated_drifts(self._drifts_by_job[job.id].values()))

    @cached_property
    def _drifts_by_job(self) -> dict[str, dict[str, Drift]]:
        drifts_by_job: dict[str, dict[str, Drift]] = defaultdict(dict)
        for drift in self.all_drifts:
            drifts_by_job[drift.job.id][drift.measure] = drift
        return drifts_by_job

    @cached_property
    def forecasts(self) -> list[Forecast]:
        context = self.context
        trends = [
            (context.get_load(drift.job).with_measure(drift.measure), drift.trend)
            for drift in self.all_drifts
            if drift.trend
        ]
        occupancies = context.prediction.occupancies
        all_forecasts = forecast_limit_crossings(
            trends, occupancies, context.mesh.end, context.policy
        )
        # A timeout that the job already reaches needs no forecast.
        return [
            forecast
            for forecast in all_forecasts
            if forecast.reaches != "time-out"
            or not has_repeated_timeouts(forecast.limit, context.drift[forecast.subject].runs)
        ]

    def get_timeout_forecasts(self, job: Job) -> list[Forecast]:
        return [
            forecast
            for forecast in self.forecasts
            if forecast.subject == job.id and forecast.reaches == "time-out"
        ]

    def get_comparison(
        self,
        before: object = None,
        after: object = None,
        measure: str = "seconds",
        budget: str = "mesh",
    ) -> pd.DataFrame:
        """Compare two periods. The default periods are cached, as a report uses them repeatedly."""
        if before is not None or after is not None:
            return self._compute_comparison(before, after, measure, budget)
        key = (str(measure), str(budget))
        if key not in self._default_comparisons:
            self._default_comparisons[key] = self._compute_comparison(None, None, measure, budget)
        return self._default_comparisons[key].copy()

    def _compute_comparison(
        self, before: object, after: object, measure: str, budget: str
    ) -> pd.DataFrame:
        parsed_measure = parse_measure(measure)
        drifts = self.get_drifts(parsed_measure) or self.get_drifts(Measure.TOKENS)
        first_segment_ends = {
            drift.job.id: drift.segments[0].end for drift in drifts if len(drift.segments) > 1
        }
        return compare_periods(
            self.context.mesh,
            before,
            after,
            parsed_measure,
            budget,
            self._previous_audit_time,
            first_segment_ends,
        )

    def list_comparisons(self, before: object = None, after: object = None) -> list[pd.DataFrame]:
        """Return the fullest budget's comparison, and one in spending if it concludes otherwise."""
        budget = self.context.find_fullest_budget()
        measure = get_budget_measure(budget)
        budget = "mesh" if self.context.covers_all_runs(budget) else budget
        comparison = self.get_comparison(before, after, measure, budget)
        spending_measures = self.context.mesh.spending_measures
        for measure in [*spending_measures, Measure.FRESH_TOKENS] if spending_measures else ():
            other_comparison = self.get_comparison(before, after, measure, budget)
            if _get_direction_and_largest_component(other_comparison) not in (
                None,
                _get_direction_and_largest_component(comparison),
            ):
                return [comparison, other_comparison]
        return [comparison]


def _get_direction_and_largest_component(comparison: pd.DataFrame) -> tuple[bool, object] | None:
    """Return whether the total grew and its largest component, or None if the change is small."""
    known_rows = comparison.dropna(subset="change")
    total_change = known_rows.change.sum()
    if abs(total_change) <= _MIN_CHANGE_FRACTION * known_rows.before.sum():
        return None
    return total_change > 0, (known_rows[list(COMPONENT_LABELS)].sum() * total_change).idxmax()

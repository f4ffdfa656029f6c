"""Possible causes of drift: a change of model, prompt cache or run rate."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cronloop.drift.samples import MIN_RUN_COUNT, ChangePoint, Samples, compute_epoch_days
from cronloop.drift.segments import find_segments
from cronloop.model import (
    DAY,
    MISSING_CODE,
    IntArray,
    Job,
    Measure,
    Mesh,
    Policy,
    RunArray,
    TokenBasis,
    compute_median,
)

_MIN_DOMINANT_MODEL_FRACTION = 0.6  # of the runs
_PRE_SWITCH_WINDOW_SECONDS = 15 * DAY
_MAX_OTHER_MODEL_FRACTION = 0.2  # of a job's runs, on a model other than the dominant one
_MIN_PRE_SWITCH_RUN_COUNT = 10  # runs used to identify the old model, however rarely the job runs

# Factor by which a run's uncached token fraction must change, to or from at least 0.5.
_MIN_UNCACHED_FRACTION_RATIO = 2
_MIN_RUN_RATE_RATIO = 1.75


class ModelSwitch(NamedTuple):
    """A job's switch from one model to another."""

    onset: float
    old_model: str
    new_model: str


class CacheTransition(NamedTuple):
    """A loss or gain of prompt caching.

    `before` and `after` are the mean uncached input tokens per run.
    """

    onset: float
    before: float
    after: float
    extra_cost_per_token: float  # extra cost of an uncached token over a cached one; NaN if unknown

    @property
    def is_lost(self) -> bool:
        return self.after > self.before


def find_run_rate_change(change_point: ChangePoint, runs: RunArray) -> tuple[float, float] | None:
    """Return the runs per day before `change_point` and now, or None if they are similar."""
    old_rate = _estimate_median_runs_per_day(
        change_point.before.select_last_days(30).select_spanned_runs(runs)
    )
    new_rate = _estimate_median_runs_per_day(change_point.recent_samples.select_spanned_runs(runs))
    return (
        (old_rate, new_rate)
        if old_rate
        and new_rate
        and max(old_rate / new_rate, new_rate / old_rate) >= _MIN_RUN_RATE_RATIO
        else None
    )


def _estimate_median_runs_per_day(runs: RunArray) -> float:
    """Return the median run rate, which outages do not affect, or 0 if there are too few days."""
    days, run_counts = np.unique(compute_epoch_days(runs.start), return_counts=True)
    if len(days) <= 2:
        return 0.0
    full_day_run_counts = run_counts[1:-1]
    return compute_median(full_day_run_counts.repeat(full_day_run_counts)) / compute_median(
        np.diff(days)
    )


def find_last_persistent_model_switch(job: Job, mesh: Mesh) -> ModelSwitch | None:
    """Return the job's last model switch if it has persisted for at least a day, else None."""
    runs = mesh.get_scheduled_or_all_records(job).runs
    runs = runs[runs.rows["model"] != MISSING_CODE]
    new_model_code = _find_dominant_model(runs[-MIN_RUN_COUNT:])
    if len(runs) < 2 * MIN_RUN_COUNT or new_model_code is None:
        return None

    # The new model starts after the last window of consecutive runs that did not use it.
    uses_new_model = runs.rows["model"] == new_model_code
    new_model_counts = np.convolve(uses_new_model, np.ones(MIN_RUN_COUNT), "valid")
    switch_index = np.flatnonzero(new_model_counts == 0).max(initial=-MIN_RUN_COUNT) + MIN_RUN_COUNT
    onset = float(runs.start[switch_index])

    window_start_index = min(
        int(runs.start.searchsorted(onset - _PRE_SWITCH_WINDOW_SECONDS)),
        switch_index - _MIN_PRE_SWITCH_RUN_COUNT,
    )
    pre_switch_slice = slice(max(window_start_index, 0), switch_index)
    old_model_code = _find_dominant_model(runs[pre_switch_slice])
    if (
        old_model_code is None
        or uses_new_model[pre_switch_slice].mean() > _MAX_OTHER_MODEL_FRACTION
    ):
        return None
    uses_new_model_since = uses_new_model[switch_index:]
    is_persistent = uses_new_model_since.sum() >= max(
        MIN_RUN_COUNT, (1 - _MAX_OTHER_MODEL_FRACTION) * len(uses_new_model_since)
    )
    switch = ModelSwitch(onset, mesh.models[old_model_code], mesh.models[new_model_code])
    old_name, new_name = (model.rpartition("/")[2].casefold() for model in switch[1:])
    return (
        switch if is_persistent and onset <= runs.start[-1] - DAY and old_name != new_name else None
    )


def _find_dominant_model(runs: RunArray) -> int | None:
    """Return the code of the model that dominates `runs`, or None if no model does."""
    run_counts = np.bincount(runs.rows["model"], minlength=1)
    return (
        int(run_counts.argmax())
        if run_counts.max() > _MIN_DOMINANT_MODEL_FRACTION * run_counts.sum()
        else None
    )


def compute_basis_codes(runs: RunArray, measure: Measure) -> IntArray:
    """Return a code for how each run's `measure` is obtained. Only equal codes are comparable."""
    token_bases: IntArray = runs.rows["token_basis"]
    return 2 * token_bases + runs.compute_estimate_mask(measure)


def find_dominant_basis(runs: RunArray, measure: Measure = Measure.TOKENS) -> int:
    """Return the most frequent basis code among the `runs` that have a token count."""
    return int(
        np.bincount(compute_basis_codes(runs[runs.tokens > 0], measure), minlength=1).argmax()
    )


def find_cache_transitions(job: Job, mesh: Mesh, policy: Policy) -> list[CacheTransition]:
    """Return the job's cache losses and gains, by segmenting its uncached token fraction."""
    records = mesh.get_scheduled_or_all_records(job)
    runs = records[
        (records.rows["token_basis"] != TokenBasis.UNCACHED) & (records.rows["fresh_tokens"] > 0)
    ].ok_runs
    if not runs:
        return []
    uncached_fractions = Samples(runs.start.copy(), runs.rows["fresh_tokens"] / runs.tokens)
    transitions = []
    periods = [segment.samples for segment in find_segments(uncached_fractions, policy)]
    # A cache that recovered very recently has too few days to form a segment.
    uncached_indices = np.flatnonzero(
        uncached_fractions.values >= 0.5 / _MIN_UNCACHED_FRACTION_RATIO
    )
    if (
        len(periods) > 1
        and len(uncached_indices)
        and len(uncached_fractions) - uncached_indices[-1] > MIN_RUN_COUNT
    ):
        is_recovered = periods[-1].times > uncached_fractions.times[uncached_indices[-1]]
        if not is_recovered.all():
            periods[-1:] = periods[-1][~is_recovered], periods[-1][is_recovered]
    for old_period, new_period in pairwise(periods):
        low_fraction, high_fraction = sorted(
            compute_median(period.values) for period in (old_period, new_period)
        )
        runs_before, runs_after = (
            period.select_spanned_runs(runs) for period in (old_period, new_period)
        )
        if high_fraction >= max(
            0.5, _MIN_UNCACHED_FRACTION_RATIO * low_fraction
        ) and find_dominant_basis(runs_before) == find_dominant_basis(runs_after):
            mean_before, mean_after = (
                float(period_runs.rows["fresh_tokens"].mean())
                for period_runs in (runs_before, runs_after)
            )
            # Without a cache split, all input has one price, so the cache changes no cost.
            input_price, cached_price, *_ = mesh.get_unit_prices(runs_after)[-1]
            has_split = not runs_after.compute_estimate_mask(Measure.COST)[-1]
            transitions.append(
                CacheTransition(
                    float(new_period.times[0]),
                    mean_before,
                    mean_after,
                    (input_price - cached_price) * has_split,
                )
            )
    return transitions

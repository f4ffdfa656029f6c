"""Forecasts of when upward trends reach a job's timeout, or a budget's setpoint or ceiling."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy

from cronloop.drift.detection import Detection
from cronloop.drift.samples import UPPER_CONFIDENCE_QUANTILE, compute_daily_means
from cronloop.model import DAY, FloatArray, Load, Policy, get_budget_measure

type LimitKind = Literal["time-out", "amber", "red"]
_MIN_TREND_DAYS = 7
_MAX_AUTOCORRELATION = 0.8
_MIN_RECENT_SLOPE_FRACTION = 0.25  # the second half's slope, relative to the overall slope
_FORECAST_STEP_DAYS = 0.25


@dataclass(frozen=True)
class Trend:
    """A least-squares line through a job's daily means, with 95% margins of error.

    `intercept` is the measure per run at `end`, and `slope` is its increase per day.
    """

    end: float
    intercept: float  # the fitted value at `end`
    intercept_margin: float
    slope: float
    slope_margin: float


@dataclass(frozen=True)
class Forecast:
    """The time at which `limit` is reached if the trend continues, in seconds since 1970."""

    subject: str  # a job id or a budget name
    reaches: LimitKind
    limit: float
    expected: float
    earliest: float
    latest: float | None  # None if beyond the forecast horizon


def fit_upward_trend(detection: Detection, end: float) -> Trend | None:
    """Fit a least-squares line to the daily means of a measure that is ramping up.

    Parameters
    ----------
    detection : Detection
        The result of the drift tests on the measure. Its policy's `baseline_days` bounds the days
        that are fitted.
    end : float
        The time origin of the line, in seconds since 1970.

    Returns
    -------
    Trend or None
        None unless the change is an upward ramp, its slope is significant, and its second half
        is still rising.
    """
    change_point = detection.change_point
    if not (change_point and change_point.shape == "ramp" and change_point.relative_change > 0):
        return None
    samples = detection.samples.select_between(
        max(change_point.onset, end - detection.policy.baseline_days * DAY)
    )
    day_offsets = compute_daily_means(samples.day_numbers, samples.times - end) / DAY
    daily_means = compute_daily_means(samples.day_numbers, samples.values)
    if len(day_offsets) < _MIN_TREND_DAYS or not detection.windows.recent:
        return None

    coefficients, covariance = np.polyfit(day_offsets, daily_means, 1, cov=True)
    slope, intercept = coefficients.tolist()
    margins = _compute_margin_multiplier(daily_means - intercept - slope * day_offsets) * np.sqrt(
        np.diag(covariance)
    )
    slope_margin, intercept_margin = margins.tolist()
    middle_index = len(day_offsets) // 2
    recent_slope, _ = np.polyfit(day_offsets[middle_index:], daily_means[middle_index:], 1)
    if slope <= slope_margin or recent_slope < _MIN_RECENT_SLOPE_FRACTION * slope:
        return None
    return Trend(
        end=end,
        intercept=intercept,
        intercept_margin=intercept_margin,
        slope=slope,
        slope_margin=slope_margin,
    )


def _compute_margin_multiplier(residuals: FloatArray) -> float:
    """Return the standard errors in a 95% margin, inflated for lag-1 autocorrelation."""
    autocorrelation = residuals[1:] @ residuals[:-1] / (residuals @ residuals + 1e-12)
    autocorrelation = np.clip(autocorrelation, 0, _MAX_AUTOCORRELATION)
    t_quantile: float = scipy.special.stdtrit(len(residuals) - 2, UPPER_CONFIDENCE_QUANTILE)
    return t_quantile * math.sqrt((1 + autocorrelation) / (1 - autocorrelation))


def forecast_limit_crossings(
    load_trends: list[tuple[Load, Trend]],
    budget_loads: dict[str, float | None],
    end: float,
    policy: Policy,
) -> list[Forecast]:
    """Extrapolate the trends to job timeouts and to budget setpoints and ceilings.

    A job's run time is capped by its timeout, which also caps what the job adds to a budget.

    Parameters
    ----------
    load_trends : list of (Load, Trend)
        Each trending job's load, in the measure of its trend. Cost grows in proportion to tokens.
    budget_loads : dict of str to float or None
        Each budget's current load, in the budget's unit. None if unknown.
    end : float
        The time from which to extrapolate, in seconds since 1970.
    policy : Policy
        Supplies the budgets and the horizon, `forecast_days`.

    Returns
    -------
    list of Forecast
        The limits that are reached within the horizon, soonest first.
    """
    days_ahead = np.arange(0, policy.forecast_days + _FORECAST_STEP_DAYS, _FORECAST_STEP_DAYS)
    crossings = []

    def add_crossing_if_limit_reached(
        subject: str, reaches: LimitKind, limit: float, projections: FloatArray
    ) -> None:
        is_over_limit = projections >= limit
        if not is_over_limit[0].any():
            return
        expected, earliest, latest = (end + days_ahead[is_over_limit.argmax(axis=1)] * DAY).tolist()
        latest = latest if is_over_limit[2].any() else None
        crossings.append(Forecast(subject, reaches, limit, expected, earliest, latest))

    increases_by_budget = defaultdict(list)
    for load, job_trend in load_trends:
        job = load.job
        projections = _project_trend(job_trend, days_ahead)
        if (timeout := job.timeouts.effective) and not load.measure.is_spending:
            add_crossing_if_limit_reached(job.id, "time-out", timeout, projections)
        for budget_name in filter(job.belongs_to_budget, budget_loads):
            if get_budget_measure(budget_name) == load.measure and load.mean_per_run:
                current_occupancy = load.occupancy or 0
                max_occupancy = np.inf if load.measure.is_spending else load.max_occupancy
                increases_by_budget[budget_name].append(
                    np.minimum(current_occupancy * projections / load.mean_per_run, max_occupancy)
                    - current_occupancy
                )

    for budget_name, current_load in budget_loads.items():
        increases = increases_by_budget[budget_name]
        budget = policy.budget(budget_name)
        zone_thresholds: dict[LimitKind, float] = {"amber": budget.setpoint, "red": budget.ceiling}
        for zone, threshold in zone_thresholds.items():
            if increases and current_load is not None and current_load < threshold:
                add_crossing_if_limit_reached(
                    budget_name, zone, threshold, current_load + np.sum(increases, axis=0)
                )
    return sorted(crossings, key=lambda forecast: forecast.expected)


def _project_trend(job_trend: Trend, days_ahead: FloatArray) -> FloatArray:
    """Return the measure per run at `days_ahead`, in three rows: expected, highest and lowest."""
    margin_signs = np.array([[0], [1], [-1]])
    intercepts = job_trend.intercept + margin_signs * job_trend.intercept_margin
    slopes = job_trend.slope + margin_signs * job_trend.slope_margin
    return np.asarray(intercepts + slopes * days_ahead)

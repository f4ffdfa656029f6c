"""Admission control for a new or changed job.

A job is admitted only if its category and the mesh are green before and after the change, or if the
change lowers the load.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import ROUND_UP, Context

from cronloop.analysis import AnalysisContext, apply_what_if
from cronloop.analysis.health.assessment import HealthAssessment
from cronloop.analysis.health.finding import Finding
from cronloop.control import Prediction, Zone, classify_zone, select_budget_loads
from cronloop.control.timetable import compute_overlap_by_job
from cronloop.model import (
    DAY,
    SPENDING_MEASURES,
    TIME_BUDGETS,
    IntervalSchedule,
    Load,
    Mesh,
    filter_enabled_loads,
    format_duration,
    format_list,
    format_load_with_unit,
    format_number,
    get_load_unit,
    pluralize,
)


@dataclass(frozen=True)
class BudgetEffect:
    """One budget's load and zone before and after the proposed change."""

    before: float | None
    after: float | None
    zone_before: Zone
    zone_after: Zone
    setpoint: float


@dataclass(frozen=True, repr=False)
class Admission:
    """The admission decision: `allowed`, with its explanation `text` and its `caveats`."""

    allowed: bool
    lowers_load: bool
    proposed: Load
    effects: dict[str, BudgetEffect]
    data_quality_warning: str | None  # why the job's load is too unreliable to admit it
    shortest_interval: IntervalSchedule | None  # on a refusal, the shortest that would be admitted
    must_free: dict[str, float]  # by budget, the load to remove to admit the proposal unchanged
    findings: list[Finding]  # for the proposed job
    lands_on: dict[str, float]  # by job id, the seconds per day of overlap with the proposed job
    caveats: list[str]

    def __repr__(self) -> str:
        return f"<Admission: {self.text}>"

    @property
    def text(self) -> str:
        if self.lowers_load:
            return "Yes: this lowers the load."
        if self.allowed:
            is_green = all(effect.zone_after == Zone.GREEN for effect in self.effects.values())
            return "Yes: it is green before and after." if is_green else "Yes: it adds no load."
        if self.data_quality_warning:
            return f"No: {self.data_quality_warning}"
        if unknown_budgets := [
            budget_name
            for budget_name, effect in self.effects.items()
            if None in (effect.before, effect.after)
        ]:
            reason = "since some of its jobs have no measured load"
            return f"No: the zone of {format_list(unknown_budgets)} is unknown, {reason}."

        required_reductions = format_list(
            [
                f"{_round_up_load(load):,.10g} {get_load_unit(budget_name)} in {budget_name}"
                for budget_name, load in self.must_free.items()
            ]
        )
        if not self.shortest_interval:
            return f"No, at any interval. First free more than {required_reductions}."
        message = f"No. The shortest interval that fits is {self.shortest_interval}."
        if all(
            load < (self.effects[budget_name].before or 0)
            for budget_name, load in self.must_free.items()
        ):
            message += f" Or first free more than {required_reductions}."
        return message


def _round_up_load(load: float) -> float:
    """Round `load` up to three significant digits."""
    return float(Context(3, ROUND_UP).create_decimal(f"{load:.9g}"))


def evaluate_admission(health: HealthAssessment, **request: str | float | None) -> Admission:
    """Decide whether to admit the job in `request`, which holds the arguments of `Audit.check`.

    A failing job is evaluated at the run time of its ok runs.
    """
    before = health.context
    after = apply_what_if(before, add=[request])
    proposed = after.loads[-1]
    if request.get("job") is not None:
        proposed = after.get_load(before.mesh.find(str(request["job"])))
    if proposed.basis != "planned":
        proposed = proposed.with_ok_run_mean_if_larger()

    job = proposed.job
    current = next(
        (load for load in filter_enabled_loads(before.loads) if load.job.id == job.id), None
    )
    other_loads = [load for load in filter_enabled_loads(after.loads) if load.job.id != job.id]
    budgets = list(filter(job.belongs_to_budget, TIME_BUDGETS))
    budgets += [
        budget_name
        for budget_name in before.policy.spending_budgets
        if not _has_zero_spending(proposed.with_measure(budget_name))
    ]
    effects = {
        budget_name: _compute_budget_effect(budget_name, proposed, other_loads, before)
        for budget_name in budgets
    }
    hidden_loads = {
        budget_name: _compute_load_hidden_by_failures(budget_name, other_loads, health)
        for budget_name in budgets
    }
    excess_loads = {
        budget_name: max(effect.before, effect.after) + hidden_loads[budget_name] - effect.setpoint
        for budget_name, effect in effects.items()
        if effect.before is not None and effect.after is not None
    }

    data_quality_warning = _describe_unreliable_load(proposed, budgets)
    is_known = len(excess_loads) == len(effects) and not data_quality_warning
    is_reduction = lowers_load = False
    if current:
        current_ok_load = current.with_ok_run_mean_if_larger()
        is_reduction = _is_load_reduction(current_ok_load, proposed, budgets)
        lowers_load = is_reduction and not _has_same_occupancy(current_ok_load, proposed)
    allowed = is_reduction or (is_known and max(excess_loads.values()) < 0)
    has_headroom = all(
        (effect.before or 0) + hidden_loads[budget_name] < effect.setpoint
        for budget_name, effect in effects.items()
    )
    shortest_interval = None
    if is_known and has_headroom and not allowed:
        shortest_interval = _find_shortest_interval_within_budgets(
            proposed, excess_loads, before.mesh
        )

    overlap_by_job = compute_overlap_by_job(job.id, after.mesh, after.loads)
    caveats = [
        *_describe_run_time_caveats(proposed, current),
        *_describe_other_job_caveats(other_loads, hidden_loads, overlap_by_job, before.mesh),
    ]
    return Admission(
        allowed=allowed,
        lowers_load=lowers_load,
        proposed=proposed,
        effects=effects,
        data_quality_warning=data_quality_warning,
        shortest_interval=shortest_interval,
        must_free={
            budget_name: load
            for budget_name, load in excess_loads.items()
            if load >= 0 and not allowed
        },
        findings=_list_admission_findings(proposed, health),
        lands_on=overlap_by_job,
        caveats=caveats,
    )


def _has_zero_spending(load: Load) -> bool:
    """Return whether a run is known to spend nothing. Failures with no count do not prove it."""
    return load.mean_per_run == 0 and not load.measure_spending.is_lower_bound


def _compute_budget_effect(
    budget_name: str, proposed: Load, other_loads: list[Load], context: AnalysisContext
) -> BudgetEffect:
    budget = context.policy.budget(budget_name)
    before = context.status[budget_name].occupancy
    after = None
    if proposed.with_measure(budget_name).occupancy is not None:
        after = Prediction([*other_loads, proposed], context.policy).get_occupancy(budget_name)
    return BudgetEffect(
        before=before,
        after=after,
        zone_before=classify_zone(before, budget),
        zone_after=classify_zone(after, budget),
        setpoint=budget.setpoint,
    )


def _compute_load_hidden_by_failures(
    budget_name: str, other_loads: list[Load], health: HealthAssessment
) -> float:
    """Return the load that `other_loads` would add if their jobs stopped failing fast."""
    return sum(
        (load.with_ok_run_mean_if_larger().occupancy or 0) - (load.occupancy or 0)
        for load in select_budget_loads(other_loads, budget_name)
        if load.job.id in health.failure_findings
    )


def _describe_unreliable_load(load: Load, budgets: list[str]) -> str | None:
    """Return the reason why `load` is too unreliable to admit the job, or None."""
    for budget_name in SPENDING_MEASURES:
        if budget_name in budgets and not load.with_measure(budget_name).mean_per_run:
            return (
                f"there is a ceiling on {budget_name}, "
                f"so give the value per run with --{budget_name}."
            )
    if load.occupancy is None:
        return "the job's own load is unknown. Give its run time and its schedule."
    if load.run_time == 0 or (load.is_recurring and load.occupancy == 0):
        return "a load of 0 cannot be checked. Give a run time above 0, and its schedule."
    if load.basis in ("planned", "category median"):
        return None
    has_runs = load.basis in ("runs", "new level")
    has_only_failures = load.ok_run_time is None if has_runs else load.job.last_run.failed
    if has_only_failures:
        return "the job has only failed runs, so its run time is unknown. Give its run time."
    return None


def _has_same_occupancy(current: Load, proposed: Load) -> bool:
    """Return whether occupancy is unchanged, as for a job that runs back to back either way."""
    return (
        current.occupancy is not None
        and current.occupancy == proposed.occupancy
        and not proposed.job.planned_spending
    )


def _is_load_reduction(current: Load, proposed: Load, budgets: list[str]) -> bool:
    """Return whether `proposed` has a lower load or frequency, and raises none of `budgets`."""
    increases = [
        (proposed.with_measure(budget_name).occupancy or 0)
        - (current.with_measure(budget_name).occupancy or 0)
        for budget_name in budgets
    ]
    if max(increases) > 0 or current.job.category != proposed.job.category:
        return False
    if proposed.run_time == 0 and current.run_time != 0:
        return False
    # `increases` counts an unknown load as 0, so it cannot compare one with a known load.
    is_comparable = (current.occupancy is None) == (proposed.occupancy is None)
    if is_comparable and min(increases) < 0:
        return True
    is_less_frequent = (proposed.fires_per_hour or 0) < (current.fires_per_hour or 0)
    return is_less_frequent and current.run_time == proposed.run_time


def _find_shortest_interval_within_budgets(
    load: Load, excess_loads: dict[str, float], mesh: Mesh
) -> IntervalSchedule | None:
    """Return the shortest interval that lowers the job's load by `excess_loads` in each budget."""
    schedule = load.job.schedule
    interval_template = (
        schedule if isinstance(schedule, IntervalSchedule) else mesh.scheduler.interval_rules
    )
    period = max(
        load.with_measure(budget_name).compute_period_for_occupancy(
            (load.with_measure(budget_name).occupancy or 0) - excess, interval_template
        )
        for budget_name, excess in excess_loads.items()
    )
    if math.isinf(period) or load.job.is_off_schedule:
        return None
    return interval_template.with_period_rounded_up(period + 1e-3)


def _list_admission_findings(load: Load, health: HealthAssessment) -> list[Finding]:
    """Return the job's findings. A disabled job has none, unless its last runs were failing."""
    job = health.context.mesh.jobs_by_id.get(load.job.id)
    if job is None:
        return []
    failure_finding = None if job.enabled else health.failure_findings.get(job.id)
    return health.get_job_findings(job) or list(filter(None, [failure_finding]))


def _describe_run_time_caveats(load: Load, current: Load | None) -> Iterator[str]:
    if load.is_estimated:
        yield f"Its run time is an estimate from the {load.basis}. Give it if you know it."
    if (
        current
        and current.run_time is not None
        and load.basis != "planned"
        and (load.run_time or 0) > current.run_time
    ):
        message = (
            f"Its run time is assumed to be the "
            f"{format_duration(load.run_time or 0)} of its ok runs"
        )
        yield f"{message}, since failures shorten its mean."


def _describe_other_job_caveats(
    other_loads: list[Load],
    hidden_loads: dict[str, float],
    overlap_by_job: dict[str, float],
    mesh: Mesh,
) -> Iterator[str]:
    if formatted_loads := [
        f"{format_load_with_unit(hidden_loads[budget_name], budget_name)} in {budget_name}"
        for budget_name in ("mesh", *SPENDING_MEASURES)
        if hidden_loads.get(budget_name)
    ]:
        detail = f"Their load after a repair is included: {format_list(formatted_loads)}."
        yield f"Other jobs are failing fast. {detail}"
    if estimated_count := sum(
        load.is_estimated or load.occupancy is None for load in other_loads if load.is_recurring
    ):
        other_jobs = pluralize(estimated_count, "other job")
        yield f"The load of {other_jobs} is estimated or unknown."
    log_age_seconds = mesh.read_at - mesh.end
    if len(mesh.records) and log_age_seconds > DAY:
        log_age = format_duration(log_age_seconds)
        yield f"The logs are old: the newest record is from {log_age} ago."
    if overlap_by_job:
        job_descriptions = [
            f"{mesh.jobs_by_id[other_id].label} ({format_number(seconds)} s a day)"
            for other_id, seconds in overlap_by_job.items()
        ]
        overlap_message = f"Its runs would overlap {format_list(job_descriptions)}."
        yield f"{overlap_message} Another minute may be free."

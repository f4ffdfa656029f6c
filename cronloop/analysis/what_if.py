"""What-if edits (repair, disable, enable, reschedule, add), and the load that an edit frees."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from numbers import Real
from typing import Any

from cronloop.analysis.context import AnalysisContext
from cronloop.control import Prediction
from cronloop.drift.causes import find_cache_transitions
from cronloop.model import (
    CATEGORIES,
    SPENDING_MEASURES,
    TIMEOUT_CHECK_RUN_COUNT,
    InputError,
    IntervalSchedule,
    InvalidSchedule,
    Job,
    Load,
    Measure,
    Mesh,
    is_timeout_too_short,
    parse_duration,
    validate_argument_type,
)

_MIN_ERROR_FRACTION = 0.1  # of a budget's error; a smaller saving is ignored


type JobNames = str | Iterable[str]
type JobRequest = Mapping[str, Any]  # the arguments of `Audit.check`
_REQUEST_KEYS = ("job", "name", "category", "every", "cron", "run_time", *SPENDING_MEASURES)


def apply_what_if(
    context: AnalysisContext,
    repair: JobNames = (),
    disable: JobNames = (),
    enable: JobNames = (),
    schedule: Mapping[str, str] | None = None,
    add: Iterable[JobRequest] | JobRequest = (),
) -> AnalysisContext:
    """Return `context` with jobs edited, by id or name. Edits apply in parameter order."""
    mesh = context.mesh
    edited_jobs: dict[str, Job] = {}

    def resolve_jobs(argument_name: str, names: JobNames) -> list[Job]:
        validate_argument_type(
            argument_name, names, Iterable, "a job's id or name, or a list of them"
        )
        jobs = [mesh.find(str(name)) for name in ([names] if isinstance(names, str) else names)]
        return [edited_jobs.get(job.id, job) for job in jobs]

    for job in resolve_jobs("repair", repair):
        edited_jobs[job.id] = repair_job(job, context)

    jobs_to_disable = resolve_jobs("disable", disable)
    jobs_to_enable = resolve_jobs("enable", enable)
    if conflicting_ids := {job.id for job in jobs_to_disable} & {job.id for job in jobs_to_enable}:
        raise InputError(f"what_if: {min(conflicting_ids)} cannot be both disabled and enabled.")
    for job in jobs_to_disable:
        if job.enabled:
            edited_jobs[job.id] = replace(job, state="disabled", edited_at=mesh.as_of.timestamp())
    for job in jobs_to_enable:
        edited_jobs[job.id] = _enable_job(job, context)

    if schedule is not None and not hasattr(schedule, "items"):
        raise InputError('`schedule=` must give each job its new schedule, as {"sync": "2h"} does.')
    for name, raw_schedule in () if schedule is None else schedule.items():
        (job,) = resolve_jobs("schedule", str(name))
        edited_jobs[job.id] = _reschedule_job(job, raw_schedule, mesh)

    expected = 'a list of dicts, such as to_dict("records") gives'
    validate_argument_type("add", add, Mapping | list | tuple | Iterator, expected)
    for request in [add] if isinstance(add, Mapping) else add:
        job = _build_proposed_job(request, context, mesh.with_jobs(edited_jobs.values()))
        edited_jobs[job.id] = job
    return context.with_jobs(edited_jobs.values())


def repair_job(job: Job, context: AnalysisContext, revert_drift: bool = True) -> Job:
    """Return `job` without its failures and, if `revert_drift`, as it was before it drifted."""
    original_context = context
    if context.origin and job.id in context.origin.mesh.jobs_by_id:
        original_context = context.origin
    run_time = _get_run_time_before_drift(job, original_context) if revert_drift else None
    spending = original_context.get_load(job).spending
    ok_spending = {
        measure: job_spending.mean_per_ok_run
        for measure, job_spending in spending.items()
        if job_spending.mean_per_ok_run
    }
    return replace(
        job,
        is_repaired=True,
        edited_at=context.mesh.as_of.timestamp(),
        planned_run_time=_get_run_time_without_failures(job, original_context)
        if run_time is None
        else run_time,
        planned_spending=_revert_spending_drift_and_cache_loss(ok_spending, job, original_context)
        if revert_drift and ok_spending
        else ok_spending,
        runaway_rate=None,
        runs_per_fire=min(job.runs_per_fire, 1),
        open_run_starts=(),
    )


def _get_run_time_before_drift(job: Job, original_context: AnalysisContext) -> float | None:
    """Return the job's run time before it slowed, or None if it has not slowed."""
    load = original_context.get_load(job)
    drift = original_context.drift[job.id]
    if drift.verdict == "slower" and drift.has_load_increase and drift.baseline_per_run:
        return drift.baseline_per_run
    if load.segment_start and drift.verdict == "too-little-data":
        earlier_runs = original_context.mesh.get_scheduled_or_all_records(
            job
        ).ok_runs.select_between(0, load.segment_start - 1)
        earlier_run_times = earlier_runs.select_window_or_last_min_runs(
            load.segment_start, original_context.policy
        ).seconds
        if len(earlier_run_times) and earlier_run_times.mean() < (load.ok_run_time or 0):
            return float(earlier_run_times.mean())
    return None


def _get_run_time_without_failures(job: Job, original_context: AnalysisContext) -> float | None:
    """Return the mean run time of the ok runs. A job with none keeps its current run time."""
    load = original_context.get_load(job)
    runs = original_context.mesh.get_scheduled_or_all_records(job).runs
    if load.ok_run_time is None or (
        runs[-TIMEOUT_CHECK_RUN_COUNT:].timed_out_runs and is_timeout_too_short(runs)
    ):
        return load.with_ok_run_mean_if_larger().run_time  # raising the timeout saves nothing
    return load.ok_run_time


def _revert_spending_drift_and_cache_loss(
    ok_spending: dict[Measure, float], job: Job, original_context: AnalysisContext
) -> dict[Measure, float]:
    """Return `ok_spending`, the mean per ok run by measure, without drift or cache loss.

    Reverting tokens reduces cost in proportion, even if the cost has no drift verdict.
    """
    cache_savings = {}
    for transition in find_cache_transitions(job, original_context.mesh, original_context.policy)[
        -1:
    ]:
        if transition.is_lost and transition.extra_cost_per_token > 0:
            added_tokens = transition.after - transition.before
            cache_savings[Measure.COST] = added_tokens * transition.extra_cost_per_token
    reverted_spending = {}
    fraction = 1.0
    for measure, mean_per_run in ok_spending.items():
        amount = fraction * max(mean_per_run - cache_savings.get(measure, 0), 0)
        drift = original_context.spending_drift[measure].get(job.id)
        if drift and drift.verdict == "more" and drift.baseline_per_run:
            amount = min(amount, drift.baseline_per_run)
        reverted_spending[measure] = amount
        fraction = amount / mean_per_run
    return reverted_spending


def _enable_job(job: Job, context: AnalysisContext) -> Job:
    """Return `job` enabled with its past load. It is not late until its next scheduled run."""
    if job.enabled:
        return job
    load = context.get_load(job)
    planned_run_time = job.planned_run_time
    if planned_run_time is None and load.ok_run_time is not None:
        planned_run_time = load.run_time
    spending_per_run = {
        measure: spending.mean_per_run
        for measure, spending in load.spending.items()
        if spending.mean_per_run is not None
    }
    return replace(
        job,
        state="enabled",
        edited_at=context.mesh.as_of.timestamp(),
        is_auto_disabled=False,
        planned_run_time=planned_run_time,
        planned_spending={**spending_per_run, **job.planned_spending},
    )


def _reschedule_job(job: Job, schedule_text: str, mesh: Mesh) -> Job:
    schedule = mesh.scheduler.parse_schedule(str(schedule_text))
    if isinstance(schedule, InvalidSchedule):
        message = f"On {mesh.scheduler.title} this job would never be due"
        raise InputError(f"{message}: {schedule.reason}. Fix the schedule.")
    if isinstance(schedule, IntervalSchedule) and isinstance(job.schedule, IntervalSchedule):
        schedule = replace(job.schedule, period=schedule.period)
    raw_schedule = mesh.scheduler.build_raw_schedule(job, schedule)
    return replace(
        job, schedule=schedule, raw_schedule=raw_schedule, edited_at=mesh.as_of.timestamp()
    )


def _build_proposed_job(request: JobRequest, context: AnalysisContext, mesh: Mesh) -> Job:
    """Return the job that `request` describes: a new job, or an existing one enabled and edited."""
    validate_argument_type("add", request, Mapping, "a list of dicts")
    if unknown_keys := request.keys() - set(_REQUEST_KEYS):
        valid_keys = ", ".join(_REQUEST_KEYS)
        raise InputError(
            f"add: unknown key {min(map(str, unknown_keys))!r}. The keys are {valid_keys}."
        )
    job_reference, name, category, every, cron, run_time, *_ = map(request.get, _REQUEST_KEYS)
    if every is not None and cron is not None:
        raise InputError("Give `every=` or `cron=`, not both.")
    if category not in (None, *CATEGORIES):
        raise InputError(f"`category=` is {category!r}: use exec, agentTurn or other.")

    if job_reference is not None:
        job = _enable_job(mesh.find(str(job_reference)), context)
    elif category and run_time is not None and (every or cron):
        job = _create_job(str(name or "new-job"), category, mesh, has_cron_schedule=bool(cron))
    else:
        required_arguments = "`category=`, `run_time=`, and `every=` or `cron=`"
        raise InputError(f"A new job needs {required_arguments}. For an existing one, give `job=`.")

    if every is not None:
        job = _reschedule_job(job, f"{_parse_seconds_argument('every', every):f}s", mesh)
    if cron is not None:
        job = _reschedule_job(job, cron, mesh)
    if run_time is not None:
        job = replace(job, planned_run_time=_parse_seconds_argument("run_time", run_time))
    spending_per_run = {
        name: _parse_amount_argument(name, request[name])
        for name in SPENDING_MEASURES
        if request.get(name) is not None
    }
    return replace(
        job,
        category=category or job.category,
        planned_spending={**job.planned_spending, **spending_per_run},
    )


def _create_job(name: str, category: str, mesh: Mesh, has_cron_schedule: bool) -> Job:
    job_id = name
    suffixes = itertools.count(2)
    while job_id in mesh.jobs_by_id:
        job_id = f"{name}-{next(suffixes)}"
    default_timezone = getattr(mesh.timezone, "key", None)
    return Job(
        id=job_id,
        name=job_id,
        category=category,
        timezone=default_timezone if has_cron_schedule else None,
        allows_overlap=mesh.scheduler.allows_overlap,
        created_at=mesh.end,
    )


def _parse_seconds_argument(argument_name: str, value: object) -> float:
    """Return `value` in seconds. A string needs a unit, and a number is already in seconds."""
    seconds = value
    if isinstance(value, str):
        seconds = parse_duration(value)
    elif isinstance(value, timedelta):
        seconds = value.total_seconds()
    if not isinstance(seconds, Real) or not 0 <= float(seconds) < math.inf:
        remedy = "write a number and a unit, such as 20s, 15m or 2h"
        raise InputError(f"`{argument_name}=` is {value!r}: {remedy}.")
    return float(seconds)


def _parse_amount_argument(argument_name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"`{argument_name}=` is {value!r}: give a non-negative value per run.")
    return float(value)


def compute_budget_saving(before: Prediction, after: Prediction, budget: str) -> float:
    """Return the fall in the known load of `budget`."""
    return before.get_known_load(budget) - after.get_known_load(budget)


def compute_job_saving(before: Load, after: Load | None, budget: str) -> float:
    """Return the fall in one job's load, in the measure of `budget`.

    `after` is None if the job is disabled. An unknown load counts as 0.
    """
    remaining_load = after.with_measure(budget).occupancy if after else 0
    return (before.with_measure(budget).occupancy or 0) - (remaining_load or 0)


def compute_max_saving_to_setpoint_ratio(
    before: Load, after: Load | None, context: AnalysisContext
) -> float:
    """Return a job's largest significant saving in an amber or red budget, over its setpoint."""
    job = before.job
    load_reductions = [0.0]
    for budget_name, budget in context.status.items():
        if budget.zone.is_over and job.belongs_to_budget(budget_name):
            noise_floor = context.policy.get_noise_floor(
                budget_name if budget_name in SPENDING_MEASURES else job.category
            )
            error = (budget.occupancy or 0) - budget.setpoint
            saving = compute_job_saving(before, after, budget_name)
            if saving >= max(noise_floor, _MIN_ERROR_FRACTION * error):
                load_reductions.append(saving / budget.setpoint)
    return max(load_reductions)

"""One action for each job with problems: its drift actions, merged with its health actions."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from cronloop.analysis import AnalysisContext, compute_job_saving, repair_job
from cronloop.analysis.describe_drift import (
    describe_added_load,
    describe_change_and_model,
    describe_drift_change,
    describe_forecast,
)
from cronloop.analysis.drift import DriftAnalysis
from cronloop.analysis.health.assessment import HealthAssessment
from cronloop.analysis.health.finding import AT_RISK_LOST_FRACTION, FAILURE_KINDS
from cronloop.drift import Drift
from cronloop.drift.job_drift import exclude_repeated_drifts
from cronloop.model import (
    DAY,
    SPENDING_MEASURES,
    Load,
    Measure,
    format_list,
    format_load_value,
    format_load_with_unit,
    join_sentences,
)
from cronloop.planning.action import (
    MIN_SAVING_FRACTION,
    Action,
    ActionGroup,
    compute_action_priority,
)
from cronloop.planning.health_actions import build_job_health_actions

_URGENT_FORECAST_SECONDS = 14 * DAY
_MAX_ONSET_GAP_SECONDS = 3 * DAY
_MAJORITY_LOST_FRACTION = 0.5  # of a job's work
_REPAIR_KINDS = ("repair", "shorten", *SPENDING_MEASURES)  # kinds of action
_MIN_REPORTED_INCREASE_RATIO = 1.5  # of a job's spending, by its repair


def build_significant_drift_actions(drifts: DriftAnalysis) -> Iterator[Action]:
    """Yield an action for each significant drift. Only `cronloop drift` reports negligible ones."""
    context = drifts.context
    significant_drifts = (drift for drift in drifts.all_drifts if _is_significant(drift, drifts))
    for drift in exclude_repeated_drifts(significant_drifts):
        job = drift.job
        if drift.measure.is_spending:
            title = f"Cut the {drift.measure} of {job.label}"
            yield replace(
                _build_drift_action(drift, str(drift.measure), title, drifts),
                advice=describe_added_load(drift, context),
                priority=compute_action_priority(job, context),
            )
        elif drift.verdict == "slower":
            is_urgent = any(
                forecast.expected < context.mesh.end + _URGENT_FORECAST_SECONDS
                for forecast in drifts.get_timeout_forecasts(job)
            )
            yield replace(
                _build_drift_action(drift, "repair", f"Find out why {job.label} slowed", drifts),
                load=drift.added,
                priority=compute_action_priority(job, context, AT_RISK_LOST_FRACTION * is_urgent),
            )
        else:
            title = f"Check that {job.label} still works"
            yield replace(
                _build_drift_action(drift, "investigate", title, drifts),
                advice="Read its output, since it may be skipping its work.",
                priority=compute_action_priority(job, context, AT_RISK_LOST_FRACTION),
            )


def _is_significant(drift: Drift, drifts: DriftAnalysis) -> bool:
    """Return whether `drift` adds its budget's noise floor, or matters for another reason."""
    context = drifts.context
    job = drift.job
    if not job.enabled or job.planned_run_time is not None or context.is_muted(job):
        return False
    if not (drift.added and drift.added > 0 and drift.has_load_increase):
        return drift.verdict == "faster" and drift.has_large_drop
    budget = drift.measure if drift.measure.is_spending else job.category
    has_ceiling = budget in context.status or not drift.measure.is_spending
    if has_ceiling and drift.added >= context.policy.get_noise_floor(budget):
        return True
    if drift.measure.is_spending:  # it is paid for even if no ceiling is near
        return drift.added >= MIN_SAVING_FRACTION * context.total_loads[drift.measure]
    return bool(drifts.get_timeout_forecasts(job)) or _is_slower_with_other_jobs(drift)


def _build_drift_action(drift: Drift, kind: str, title: str, drifts: DriftAnalysis) -> Action:
    context = drifts.context
    date_formatter = context.mesh.date_formatter
    change_text = describe_drift_change(drift, date_formatter)
    if drift.measure == Measure.COST:  # a plan item has two sentences, and the model sets the price
        change_text = describe_change_and_model(drift, date_formatter)
    elif drift.trend and not drift.measure.is_spending:
        for forecast in drifts.get_timeout_forecasts(drift.job):
            change_text += f", and {describe_forecast(forecast, date_formatter)}"
    cause_messages = [
        f"{cause.text}."
        for cause in drift.causes
        if cause.kind != "together" and cause.text not in change_text
    ]
    return Action(
        kind=kind,
        title=title,
        job=drift.job,
        job_messages=(f"{change_text}.", *cause_messages),
        commands=context.paths.format_command("drift", f"--job={drift.job.id}"),
    )


def map_job_ids_to_slowdown_groups(drifts: DriftAnalysis) -> dict[str, ActionGroup]:
    """Return the action group of each job that slowed together with others, by job id."""
    shared_slowdowns = [drift for drift in drifts.seconds if _is_slower_with_other_jobs(drift)]
    clusters: list[list[Drift]] = []
    for drift in sorted(shared_slowdowns, key=lambda drift: drift.main_onset):
        if not clusters or drift.main_onset - clusters[-1][-1].main_onset > _MAX_ONSET_GAP_SECONDS:
            clusters.append([])
        clusters[-1].append(drift)

    groups_by_job: dict[str, ActionGroup] = {}
    for cluster in clusters:
        period_text = drifts.context.mesh.date_formatter.format_date_range_phrase(
            cluster[0].main_onset, cluster[-1].main_onset
        )
        action_group = ActionGroup(
            "Find out why {jobs} slowed together", f"Look at what changed {period_text}."
        )
        groups_by_job |= {drift.job.id: action_group for drift in cluster}
    return groups_by_job


def _is_slower_with_other_jobs(drift: Drift) -> bool:
    has_shared_cause = any(cause.kind == "together" for cause in drift.causes)
    return drift.job.enabled and has_shared_cause and drift.verdict == "slower"


def build_job_actions(health: HealthAssessment, drifts: DriftAnalysis) -> Iterator[Action]:
    """Yield one action for each job with problems, titled after the most important one."""
    actions_by_job = defaultdict(list)
    for action in chain(build_job_health_actions(health), build_significant_drift_actions(drifts)):
        assert action.job
        actions_by_job[action.job.id].append(action)
    slowdown_groups = map_job_ids_to_slowdown_groups(drifts)
    for job_id, actions in actions_by_job.items():
        merged_action = _merge_job_actions(actions, slowdown_groups.get(job_id))
        yield _attach_repaired_job_and_retitle(merged_action, health.context)


def _merge_job_actions(actions: list[Action], slowdown_group: ActionGroup | None) -> Action:
    """Merge the `actions` of one job into a single action."""
    # All actions of one job have the same load reduction, except a disabling.
    reported_actions = sorted(
        actions,
        key=lambda action: (
            action.kind != "disable",
            action.kind != "repair",
            -action.priority.lost_fraction,
            action.finding is None and action.kind == Measure.TOKENS,  # a distinct cost says more
        ),
    )
    primary_action = reported_actions[0]
    failure_action = next(
        (action for action in reported_actions if action.finding and action.finding.reason),
        primary_action,
    )
    problem_messages = [
        action.job_messages[0]
        for action in reported_actions
        if action is primary_action or action.kind != "shorten"
    ]
    cause_messages = chain.from_iterable(action.job_messages[1:] for action in reported_actions)
    has_other_repairs = any(action.kind == "repair" for action in reported_actions[1:])
    # Once most of a job's work is lost, its failure outweighs a shared slowdown.
    is_down = primary_action.kind == "disable" or (
        primary_action.finding and primary_action.finding.lost_fraction > _MAJORITY_LOST_FRACTION
    )
    return replace(
        primary_action,
        load=None if has_other_repairs else primary_action.load,
        job_messages=tuple(dict.fromkeys([*problem_messages, *cause_messages])),
        advice=primary_action.advice or failure_action.advice,
        action_group=slowdown_group
        if slowdown_group and not is_down
        else primary_action.action_group,
        finding=failure_action.finding,
        priority=max(action.priority for action in actions),
    )


def _attach_repaired_job_and_retitle(action: Action, context: AnalysisContext) -> Action:
    """Return `action` with its repaired job. The title names any drift that the repair reverts."""
    job = action.job
    if not job or action.kind not in _REPAIR_KINDS:
        return action
    edited_job = repair_job(job, context)
    without_failures = repair_job(job, context, revert_drift=False)
    load = context.get_load(job)
    drifted_load = load.apply_overrides(without_failures)
    reverted_load = load.apply_overrides(edited_job)

    def list_reduced_budgets(load_before: Load, load_after: Load) -> list[str]:
        return [
            budget_name
            for budget_name in (job.category, *context.policy.spending_budgets)
            if compute_job_saving(load_before, load_after, budget_name)
            > context.policy.get_noise_floor(budget_name)
        ]

    budgets = list_reduced_budgets(drifted_load, reverted_load)
    drift_labels = [
        f"rise in {budget_name}" if budget_name in SPENDING_MEASURES else "slowdown"
        for budget_name in budgets
    ]
    action = replace(
        action,
        edited_job=edited_job,
        reverted_drifts=tuple(drift_labels),
        warning=join_sentences(*_describe_spending_increases(load, reverted_load)),
    )
    # Failures that are too few for a finding can still account for much of the saving.
    has_costly_failures = list_reduced_budgets(load, drifted_load) and not job.is_off_schedule
    if not (
        drift_labels
        and (has_costly_failures or (action.finding and action.finding.kind in FAILURE_KINDS))
    ):
        return action
    title = f"Fix the failures of {job.label}, and undo its {format_list(drift_labels)}"
    return replace(action, title=title, job_without_failures=without_failures)


def _describe_spending_increases(load: Load, repaired_load: Load) -> Iterator[str]:
    """Yield a sentence for each measure that a repair multiplies, since failed runs use less."""
    for measure in load.spending:
        before, after = (
            item.with_measure(measure).occupancy or 0 for item in (load, repaired_load)
        )
        if after > _MIN_REPORTED_INCREASE_RATIO * before and load.job.enabled:
            yield (
                f"Repairing {load.job.label} raises its {measure} "
                f"from {format_load_value(before, measure)} "
                f"to {format_load_with_unit(after, measure)}."
            )

"""The action plan: ranked and grouped actions, with the budgets' occupancy after each."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import takewhile

from cronloop.analysis import compute_job_saving
from cronloop.analysis.budgets import list_non_green_budgets
from cronloop.analysis.drift import DriftAnalysis
from cronloop.analysis.retirement.review import RetirementReview
from cronloop.analysis.staggering import StaggerPlan
from cronloop.analysis.tuning import TuningAnalysis
from cronloop.control import Prediction
from cronloop.model import Job
from cronloop.planning.action import (
    Action,
    group_actions_by_cause,
    rank_below_sufficient_actions,
    sort_by_priority,
)
from cronloop.planning.health_actions import build_mesh_health_actions
from cronloop.planning.job_actions import build_job_actions
from cronloop.planning.retirement_actions import build_retirement_actions
from cronloop.planning.tuning_actions import build_stagger_actions, build_tuning_actions


class ActionPlan:
    """The action plan. `actions` has its rows, and `spread` has the start-time moves."""

    def __init__(
        self, drifts: DriftAnalysis, tuning: TuningAnalysis, retirement: RetirementReview
    ) -> None:
        self.context = tuning.context
        self.health = tuning.health
        self.drifts = drifts
        self.tuning = tuning
        self.retirement = retirement

    @property
    def spread(self) -> StaggerPlan:
        """The moves that stagger start times, with the overlap before and after them."""
        return self.tuning.stagger_plan

    @cached_property
    def actions(self) -> list[Action]:
        """All actions in plan order, each with its saving and the predicted occupancies."""
        rows = []
        prediction = self.context.prediction
        for action in group_actions_by_cause(self._collect_actions()):
            load = action.load
            if job := action.edited_job:
                previous_prediction = prediction
                prediction = prediction.apply_edits([job])
                load = load or _compute_known_saving(job, previous_prediction, prediction)
            occupancies = action.occupancies_after or prediction.occupancies
            rows.append(replace(action, load=load, occupancies_after=occupancies))
        return rows

    def _collect_actions(self) -> Iterator[Action]:
        """Yield the actions of every analysis. Among equal priorities, this is the plan's order."""
        yield from self.job_actions
        yield from build_mesh_health_actions(self.health)
        for action in build_tuning_actions(
            self.tuning, is_fallback=bool(self.actions_sufficient_for_green)
        ):
            yield rank_below_sufficient_actions(
                action,
                self.job_actions,
                self.actions_sufficient_for_green,
                self.context.policy.is_server,
            )
        yield from build_stagger_actions(self.tuning)
        yield from build_retirement_actions(self.retirement)

    @property
    def repairs(self) -> list[Action]:
        """The job-level actions that precede the first stretch."""
        leading_actions = takewhile(lambda action: action.kind != "stretch", self.actions)
        return [action for action in leading_actions if action.job]

    @cached_property
    def if_repaired(self) -> dict[str, float | None]:
        """Each budget's occupancy after all of the plan's repairs and disablings."""
        return self.predict_repaired_loads(self.job_actions).occupancies

    def predict_repaired_loads(self, actions: Iterable[Action]) -> Prediction:
        """Return the loads after the repairs and disablings among `actions`, and no other edit."""
        edited_jobs = (action.edited_job for action in actions if action.edited_job)
        return self.context.prediction.apply_edits(edited_jobs)

    @cached_property
    def job_actions(self) -> list[Action]:
        """One action for each job with problems, highest priority first."""
        return sort_by_priority(build_job_actions(self.health, self.drifts))

    @cached_property
    def actions_sufficient_for_green(self) -> list[Action]:
        """The top-ranked repairs and disablings that alone bring all budgets to green, if any.

        The budgets must also stay green after the plan's repairs that add load, such as the repair
        of a job that fails fast. Actions that are not needed to reach green are dropped.
        """
        current_prediction = self.context.prediction
        budgets = [
            budget_name
            for budget_name, load in current_prediction.occupancies.items()
            if load is not None
        ]
        if all(map(current_prediction.is_green, budgets)):
            return []
        load_adding_actions = [
            action for action in self.job_actions if self._is_load_increasing(action)
        ]

        def makes_all_budgets_green(actions: list[Action]) -> bool:
            predictions = map(self.predict_repaired_loads, (actions, load_adding_actions + actions))
            return all(
                prediction.is_green(budget_name)
                for prediction in predictions
                for budget_name in budgets
            )

        candidates = [
            action for action in self.job_actions if action.is_load_reducing and action.edited_job
        ]
        prefixes = (candidates[:size] for size in range(1, len(candidates) + 1))
        actions = next(filter(makes_all_budgets_green, prefixes), [])
        for action in actions[-2::-1]:
            remaining_actions = [candidate for candidate in actions if candidate is not action]
            actions = remaining_actions if makes_all_budgets_green(remaining_actions) else actions
        return actions

    def _is_load_increasing(self, action: Action) -> bool:
        job = action.edited_job
        if not job or not job.enabled:
            return False
        load = self.context.get_load(job)
        return any(
            compute_job_saving(load, load.apply_overrides(job), measure) < 0
            for measure in self.context.mesh.measures
        )

    @property
    def flagged_job_count_if_all_green(self) -> int:
        """The number of jobs in the plan if every budget is green, or else 0."""
        return 0 if list_non_green_budgets(self.context) else len(self.job_actions)

    @property
    def unreported_data_quality_notes(self) -> list[str]:
        """The data-quality notes that no action already reports."""
        covered_notes = {note for action in self.actions for note in action.covered_notes}
        return [note for note in self.context.mesh.notes if note not in covered_notes]


def _compute_known_saving(
    edited_job: Job, prediction_before: Prediction, prediction_after: Prediction
) -> float | None:
    """Return the s/hr that the edit of one job frees, or None if either load is unknown."""
    old_load = prediction_before.loads[edited_job.id].occupancy
    new_load = prediction_after.loads[edited_job.id].occupancy if edited_job.enabled else 0
    return None if old_load is None or new_load is None else old_load - new_load

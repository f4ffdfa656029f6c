"""Grouping of actions for display: actions with one cause form one two-sentence plan item."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise

from cronloop.analysis import AnalysisContext, compute_budget_saving
from cronloop.control import Prediction
from cronloop.model import Job, format_list, format_sentence, join_sentences, pluralize
from cronloop.planning.action import LOW_PRIORITY_GROUP, RATE_CHANGE_KINDS, Action
from cronloop.planning.action_plan import ActionPlan
from cronloop.planning.describe_tuning import describe_load_changes

_MAX_JOB_LINE_COUNT = 5  # per item; the remaining jobs are only listed by name


@dataclass(frozen=True)
class PlanItemLine:
    """A statement in a multi-action item about `jobs`, or about the mesh if `jobs` is empty."""

    jobs: list[Job]
    text: str


@dataclass(frozen=True)
class PlanItem:
    """A numbered entry of the displayed plan."""

    title: str
    text: str
    actions: list[Action]
    context: AnalysisContext
    has_destination: bool  # whether the destination is printed with this item

    @property
    def lines(self) -> list[PlanItemLine]:
        """The detail lines of a multi-action item. Jobs with identical statements share a line."""
        if len(self.actions) == 1:
            return []
        jobs_by_statements = defaultdict(list)
        mesh_lines = []
        for action in self.actions:
            if action.job:
                jobs_by_statements[action.job_messages[:2]].append(action.job)
            else:
                mesh_lines.append(PlanItemLine([], f"{action.title}. {action.advice}"))
        job_lines = []
        for statements, jobs in jobs_by_statements.items():
            subject = "Each" if len(jobs) > 1 else "It"
            job_lines.append(
                PlanItemLine(jobs, " ".join(f"{subject} {statement}" for statement in statements))
            )
        if remaining_jobs := [job for line in job_lines[_MAX_JOB_LINE_COUNT:] for job in line.jobs]:
            job_lines[_MAX_JOB_LINE_COUNT:] = [PlanItemLine(remaining_jobs, "Check these too.")]
        return job_lines + mesh_lines

    @property
    def commands(self) -> list[str]:
        """The commands to run. Only the first inspection command is included, as an example."""
        inspection_commands: list[str] = []
        edit_commands: list[str] = []
        for action in self.actions:
            is_inspection = action.job and not action.undo_commands
            (inspection_commands if is_inspection else edit_commands).extend(action.commands)
        return [*self._record_commands, *inspection_commands[:1], *edit_commands]

    @property
    def _record_commands(self) -> tuple[str, ...]:
        return (
            self.context.paths.format_command("tune", "--record")
            if self._has_action_kind(*RATE_CHANGE_KINDS)
            else ()
        )

    def _has_action_kind(self, *kinds: str) -> bool:
        return any(action.kind in kinds for action in self.actions)

    @property
    def caution(self) -> str:
        """The warnings to read before running `commands`."""
        is_optional = any(action.optional and action.commands for action in self.actions)
        return join_sentences(
            *(action.warning for action in self.actions),
            self._record_commands and "Record first, so that the original schedules are stored.",
            self._has_action_kind("retire") and "Record first, which keeps each definition.",
            is_optional and "These are optional: only the owner knows what may run less often.",
            (is_optional or self._has_action_kind(*RATE_CHANGE_KINDS, "spread"))
            and self.context.mesh.scheduler.reschedule_note,
        )

    @property
    def undo_commands(self) -> list[str]:
        return [command for action in self.actions for command in action.undo_commands]


def build_plan_items(action_plan: ActionPlan) -> Iterator[PlanItem]:
    """Yield one item per action group, with its predicted effect after the preceding items."""
    context = action_plan.context
    prediction = context.prediction
    # The destination is printed after the current cycle's stretches or, if there are none, after
    # the cuts that depend on it.
    undoable_kinds = {action.kind for action in action_plan.actions if action.undo_commands}
    destination_kind = next((kind for kind in ("stretch", "cut") if kind in undoable_kinds), None)
    for _, group in groupby(action_plan.actions, key=lambda action: action.item_number):
        actions = list(group)
        edits = _group_edited_jobs_by_saving_phrase(actions)
        predictions = list(accumulate(edits.values(), Prediction.apply_edits, initial=prediction))
        prediction = predictions[-1]
        budgets = [
            budget_name
            for budget_name in context.budgets
            if any(
                stage_prediction.get_zone(budget_name).is_over for stage_prediction in predictions
            )
        ]
        effects = [
            _describe_edit_effect(subject, before, after, budgets)
            for subject, (before, after) in zip(edits, pairwise(predictions), strict=True)
        ]
        title, text = _build_title_and_text(actions, ", and ".join(filter(None, effects)))
        has_destination = any(
            action.kind == destination_kind and action.undo_commands for action in actions
        )
        yield PlanItem(title, text, actions, context, has_destination)


def _group_edited_jobs_by_saving_phrase(actions: list[Action]) -> dict[str, list[Job]]:
    """Group the edited jobs, in order of application, by the phrase credited with their saving."""
    disablings: list[Job] = []
    repairs: list[Job] = []
    reversions: list[Job] = []
    for action in actions:
        if action.job_without_failures:
            repairs.append(action.job_without_failures)
        if job := action.edited_job:
            edits = reversions if action.reverted_drifts else repairs
            (edits if job.enabled else disablings).append(job)
    drifts = dict.fromkeys(drift for action in actions for drift in action.reverted_drifts)
    is_failure_fix = any(action.job_without_failures for action in actions)
    edits_by_subject = {
        "disabling": disablings,
        "fixing the failures" if is_failure_fix else "a repair": repairs,
        f"undoing the {format_list(list(drifts))}": reversions,
    }
    return {subject: jobs for subject, jobs in edits_by_subject.items() if jobs}


def _build_title_and_text(actions: list[Action], effect: str) -> tuple[str, str]:
    first_action = actions[0]
    action_group = first_action.action_group
    if len(actions) == 1 or not action_group:
        first_sentence, second_sentence, *_ = *first_action.sentences, ""
        text = join_sentences(first_sentence, _append_effect_clause(second_sentence, effect))
        return first_action.title, text
    title = action_group.title.format(
        jobs=pluralize(sum(bool(action.job) for action in actions), "job")
    )
    text = join_sentences(
        action_group.text, effect and action_group != LOW_PRIORITY_GROUP and format_sentence(effect)
    )
    return title, text


def _append_effect_clause(statement: str, effect: str) -> str:
    """Join `statement` and `effect` into one sentence. Either may be empty."""
    if statement and effect:
        return f"{statement.removesuffix('.')}; {effect}."
    return statement or (effect and format_sentence(effect))


def _describe_edit_effect(
    subject: str, before: Prediction, after: Prediction, budgets: list[str]
) -> str:
    """Describe the load change in each of `budgets` where it reaches the noise floor."""
    savings = {
        budget: saving
        for budget in budgets
        if abs(saving := compute_budget_saving(before, after, budget))
        >= before.policy.get_noise_floor(budget)
    }
    if not savings:
        return ""
    reason = ", since ok runs take more than failures" if min(savings.values()) < 0 else ""
    return f"{subject} takes {describe_load_changes(before, after, list(savings))}{reason}"

"""Actions: the rows of the plan, their priorities, and their order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from typing import NamedTuple

from cronloop.analysis import (
    AnalysisContext,
    compute_job_saving,
    compute_max_saving_to_setpoint_ratio,
    repair_job,
)
from cronloop.analysis.health.finding import Finding
from cronloop.model import Job, Measure, get_budget_measure, join_sentences

RATE_CHANGE_KINDS = ("stretch", "give-back")  # kinds of action
MIN_SAVING_FRACTION = 0.05  # of total tokens or cost; a smaller saving gets no plan item
_BASE_JOB_WEIGHT = 0.05  # every job has some weight, however small its load
_MAX_PLAN_ITEM_COUNT = 7


class PriorityTier(IntEnum):
    """The rank of an action among those that free as much load and recover as much work."""

    DEFERRABLE = auto()  # tuning that follows a repair, or the collection of history
    RETIREMENT = auto()
    NORMAL = auto()


class Priority(NamedTuple):
    """The sort key of an action. Priorities compare lexicographically, in field order."""

    is_data_issue: bool = False  # no other result is reliable until the action is done
    load_reduction: float = 0.0  # load freed in a non-green budget, divided by its setpoint
    lost_fraction: float = 0.0  # the fraction of the mesh's work that is being lost
    tier: PriorityTier = PriorityTier.NORMAL
    # The fraction of the mesh's load that produces nothing; negative if a repair adds load
    waste_fraction: float = 0.0


@dataclass(frozen=True)
class ActionGroup:
    """The heading that merges several actions into one plan item.

    `title` may contain a `{jobs}` placeholder.
    """

    title: str
    text: str = ""


LOW_PRIORITY_GROUP = ActionGroup("Low priority")


@dataclass(frozen=True, repr=False, kw_only=True)
class Action:
    """One row of the plan, as an analysis proposes it."""

    kind: str
    title: str
    job: Job | None = None
    related_jobs: Sequence[Job] = ()  # the affected jobs, if there is no single `job`
    job_messages: tuple[str, ...] = ()  # predicates about `job`; each follows "It" or "Each"
    advice: str = ""
    warning: str = ""  # a side effect of the action
    commands: tuple[str, ...] = ()
    undo_commands: tuple[str, ...] = ()
    budget: str | None = None
    action_group: ActionGroup | None = None
    finding: Finding | None = None
    priority: Priority = field(default_factory=Priority)
    covered_notes: tuple[str, ...] = ()  # the data notes that the advice makes redundant
    optional: bool = False  # only the owner can decide whether to apply it

    # The job after the action, if the action repairs or disables it
    edited_job: Job | None = None
    # The job with only its failures fixed, if the repair also reverts a drift
    job_without_failures: Job | None = None
    reverted_drifts: tuple[str, ...] = ()  # such as "slowdown"

    # Fields that describe the action's position and effect in the plan
    load: float | None = None  # the s/hr that the action frees, or that a slowdown added
    occupancies_after: Mapping[str, float | None] = field(default_factory=dict)  # by budget
    item_number: int = 0  # the 1-based number of the plan item

    def __repr__(self) -> str:
        return f"<Action: {self.title}>"

    @property
    def is_load_reducing(self) -> bool:
        """Whether the action changes a job so that a budget needs less stretching."""
        return self.kind == "disable" or (self.job is not None and self.priority.load_reduction > 0)

    @property
    def sentences(self) -> list[str]:
        return [*(f"It {message}" for message in self.job_messages), *filter(None, [self.advice])]

    @property
    def reason(self) -> str:
        return join_sentences(*self.sentences, self.warning)

    @property
    def measure(self) -> Measure:
        """The measure whose plot illustrates the action."""
        return get_budget_measure(self.kind)


def compute_action_priority(
    job: Job, context: AnalysisContext, lost_fraction: float = 0, is_disabling: bool = False
) -> Priority:
    """Return the priority of repairing `job`, or of disabling it if `is_disabling`.

    `lost_fraction` is the fraction of the job's work that is currently lost.
    """
    load = context.get_load(job)
    load_after = None if is_disabling else load.apply_overrides(repair_job(job, context))
    total_loads = context.total_loads.items()
    load_fraction = max(
        (load.with_ok_run_mean_if_larger().with_measure(budget_name).occupancy or 0) / total_load
        for budget_name, total_load in total_loads
    )
    waste_fraction = max(
        compute_job_saving(load, load_after, budget_name) / total_load
        for budget_name, total_load in total_loads
    )
    return Priority(
        load_reduction=compute_max_saving_to_setpoint_ratio(load, load_after, context),
        lost_fraction=lost_fraction * (_BASE_JOB_WEIGHT + min(load_fraction, 1)),
        waste_fraction=waste_fraction,
    )


_OVERFLOW_GROUP = ActionGroup("Look at the other {jobs}")


def sort_by_priority(actions: Iterable[Action]) -> list[Action]:
    """Return `actions` with the highest priority first. Equal priorities keep their order."""
    return sorted(actions, key=lambda action: action.priority, reverse=True)


def rank_below_sufficient_actions(
    action: Action,
    job_actions: list[Action],
    actions_sufficient_for_green: list[Action],
    is_server: bool,
) -> Action:
    """Rank a tuning `action` below the `actions_sufficient_for_green`, which make it unnecessary.

    Its rank is unchanged if it frees more load than any of them. On a server, it ranks below the
    first of `job_actions` if that job loses work, because it may be the backup. `job_actions` must
    be sorted by priority.
    """
    priority = action.priority
    if priority.is_data_issue:
        return action
    load_reductions = [
        repair.priority.load_reduction
        for repair in actions_sufficient_for_green
        if repair.priority.load_reduction
    ]
    if is_server and job_actions and job_actions[0].priority.lost_fraction:
        max_priority = job_actions[0].priority._replace(
            tier=PriorityTier.DEFERRABLE, waste_fraction=0
        )
        priority = min(priority, max_priority)
    elif load_reductions and priority.load_reduction <= max(load_reductions):
        priority = Priority(
            load_reduction=min(priority.load_reduction, *load_reductions),
            tier=PriorityTier.DEFERRABLE,
        )
    return replace(action, priority=priority)


def group_actions_by_cause(actions: Iterable[Action]) -> Iterator[Action]:
    """Yield `actions` grouped by cause, highest priority first, each with its `item_number`.

    Above `_MAX_PLAN_ITEM_COUNT` items, the lowest-ranked job items are merged into one.
    """
    groups: dict[ActionGroup | int, list[Action]] = defaultdict(list)
    for index, action in enumerate(sort_by_priority(actions)):
        groups[action.action_group or index].append(action)

    excess_count = len(groups) - _MAX_PLAN_ITEM_COUNT
    if excess_count > 0:
        job_group_keys = [
            key for key, group in groups.items() if group[0].job and key != LOW_PRIORITY_GROUP
        ]
        for key in job_group_keys[-excess_count - 1 :]:
            groups[_OVERFLOW_GROUP] += [
                replace(action, action_group=_OVERFLOW_GROUP) for action in groups.pop(key)
            ]

    ranked_groups = sorted(groups.values(), key=lambda group: group[0].priority, reverse=True)
    for item_number, group in enumerate(ranked_groups, 1):
        for action in group:
            yield replace(action, item_number=item_number)

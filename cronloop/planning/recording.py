"""Recording of a tuning cycle and of retirements in the state directory."""

from cronloop.analysis.retirement.review import RetirementReview, build_retirement_log_entry
from cronloop.analysis.tuning import TuningAnalysis
from cronloop.model import InputError
from cronloop.planning.action_plan import ActionPlan
from cronloop.storage.retirement_log import (
    append_changed_job_definitions,
    append_changed_retirement_entries,
)
from cronloop.storage.state_directory import STATE_FILE, StateDirectory, write_controller_state


def record_audit(action_plan: ActionPlan, cycle: bool, retirements: bool) -> None:
    """Record the tuning cycle if `cycle`, and the retirement decisions if `retirements`.

    `action_plan` must not have read the state yet, so that it reads it under the lock.
    """
    directory = action_plan.context.paths.require_writable_directory()
    if action_plan.context.origin:
        raise InputError(
            "A what-if cannot be recorded. Make its changes, then record the real audit."
        )
    if retirements:
        # The search can be slow, so run it before taking the lock.
        _ = action_plan.retirement.consumers
    with directory.lock_and_claim_directory():
        if cycle:
            validate_cycle_recordable(action_plan.tuning)
        if retirements:
            _record_retirements(action_plan.retirement, directory)
        if cycle:
            write_controller_state(directory, action_plan.tuning.state_to_record)


def validate_cycle_recordable(tuning: TuningAnalysis) -> None:
    """Raise InputError if the state is not writable, or already has a later cycle."""
    directory = tuning.context.paths.require_writable_directory()
    if tuning.has_later_recorded_cycle:
        raise InputError(
            f"{directory.resolve_read_path(STATE_FILE)}: "
            f"the cycle of {tuning.state.day} is already recorded, "
            f"so {tuning.context.day} cannot be. Give a later `as_of=`, or do not record."
        )


def _record_retirements(retirement: RetirementReview, directory: StateDirectory) -> None:
    context = retirement.context
    entries = [
        build_retirement_log_entry(decision, retirement) for decision in retirement.decisions
    ]
    append_changed_job_definitions(
        directory, retirement.retiring_jobs + retirement.expired_one_shots, context.day
    )
    append_changed_retirement_entries(directory, entries, context.mesh.scheduler)

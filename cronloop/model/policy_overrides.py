"""The settings of a policy that change a mesh: prices, names, `failed_if` and job expiry."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from cronloop.model.job import Job
from cronloop.model.mesh import Mesh
from cronloop.model.policy import Policy
from cronloop.model.run_array import FAILURE_REASONS, MISSING_CODE, Outcome, RunArray
from cronloop.model.schedule import ObservedSchedule, RecurringSchedule
from cronloop.model.timing import estimate_max_gap, get_last_fire_time
from cronloop.model.units import DAY


def apply_policy(mesh: Mesh, policy: Policy) -> Mesh:
    """Return `mesh` with the prices, names, `failed_if` and job expiry of `policy` applied."""
    changed_jobs = {}
    for job in mesh.all_jobs:
        original = job.original or job
        keys = (job.id, job.short_id, original.name) if policy.names else ()
        name = next(filter(None, map(policy.names.get, keys)), None)
        renamed_job = replace(original, name=name) if name else original
        updated = _expire_unlisted_job(mesh, renamed_job, policy)
        if updated is not job:
            changed_jobs[job.id] = (
                updated if updated is original else replace(updated, original=original)
            )
    updated_mesh = (
        mesh
        if policy.failed_if == mesh.failed_if
        else _apply_failure_patterns(mesh, policy.failed_if)
    )
    if not changed_jobs and policy.prices == mesh.prices:
        return updated_mesh
    return replace(
        updated_mesh, jobs_by_id={**mesh.jobs_by_id, **changed_jobs}, prices=policy.prices
    )


def match_failure_patterns(reply: str, patterns: Iterable[str]) -> list[str]:
    """Return those of the `failed_if` `patterns` that occur in `reply`, in any letter case."""
    return [pattern for pattern in patterns if pattern.casefold() in reply.casefold()]


def _apply_failure_patterns(mesh: Mesh, failed_if: tuple[str, ...]) -> Mesh:
    """Return a copy in which an ok run fails if and only if its reply matches `failed_if`."""
    records = RunArray(mesh.records.rows.copy())
    reasons = records.rows["reason"]
    reply_reason_code = FAILURE_REASONS.index("reply")
    message_matches = [bool(match_failure_patterns(text, failed_if)) for text in mesh.messages]
    is_failure = np.array([*message_matches, False])[records.rows["message"]]
    is_judged_by_reply = (reasons == reply_reason_code) | (
        (records.outcome == Outcome.OK) & (reasons == MISSING_CODE)
    )
    records.outcome[is_judged_by_reply] = np.where(is_failure, Outcome.ERROR, Outcome.OK)[
        is_judged_by_reply
    ]
    reasons[is_judged_by_reply] = np.where(is_failure, reply_reason_code, MISSING_CODE)[
        is_judged_by_reply
    ]
    return replace(mesh, records=records, failed_if=failed_if)


def _expire_unlisted_job(mesh: Mesh, job: Job, policy: Policy) -> Job:
    """Remove the schedule of an unlisted job whose runs have stopped, and later delete it.

    Without its schedule, the job contributes no load.
    """
    if job.is_listed or not isinstance(job.schedule, RecurringSchedule | ObservedSchedule):
        return job
    max_gap = estimate_max_gap(mesh, job)
    if np.isinf(max_gap):  # too few runs for a pattern
        max_gap = np.diff(mesh.get_scheduled_or_all_records(job).start).max(initial=0)
    idle_seconds = mesh.end - (get_last_fire_time(mesh, job) or mesh.end)
    if idle_seconds <= max(policy.window_seconds, policy.silent_after_fires * max_gap):
        return job
    is_deleted = idle_seconds >= policy.idle_days * DAY > 0
    return (
        replace(job, state="deleted") if is_deleted else replace(job, schedule=ObservedSchedule())
    )

"""Staggering of colliding jobs: their overlap, and a search for moves that reduce it.

A move shifts a job's cron expression a few minutes later within the same day.
"""

import re
from collections.abc import Container
from dataclasses import dataclass, replace

import numpy as np

from cronloop.analysis import AnalysisContext
from cronloop.control.allocation import is_protected
from cronloop.control.timetable import (
    ConcurrencyProfile,
    TimetableEntry,
    compute_total_overlap,
    predict_timetable,
)
from cronloop.loaders.data_quality import describe_data_quality_issue
from cronloop.model import (
    MINUTE,
    CronSchedule,
    FloatArray,
    Job,
    Load,
    Mesh,
    compute_overlap_seconds,
    expand_cron_expression,
    format_duration,
    format_list,
    get_measured_window_hours,
    shift_cron_expression,
)

_MAX_INFREQUENT_RUNS_PER_DAY = 4  # jobs at or below this rate may form a pipeline
_MAX_CANDIDATE_JOBS = 12  # only the jobs with the most overlap are considered
_MIN_OVERLAP_GAIN_FRACTION = 0.02  # of the total overlap
# Ties go to a move with a margin of one minute plus this fraction of the run time.
_MARGIN_RUN_TIME_FRACTION = 0.25
_MIN_DAILY_OVERLAP_SECONDS = 5 * MINUTE
# The log must show at least this fraction of the overlap that the timetable predicts.
_MIN_MEASURED_OVERLAP_FRACTION = 0.4
_MINUTE_DEPENDENCY_PATTERN = re.compile(
    r"%[-_0]?[MRTX]|date -I[ms]|--iso|minutes? ago|\.minute\b|getMinutes|schedule:run"
)


@dataclass(frozen=True)
class StaggerMove:
    """A `new` cron expression for a job, which fires `minutes` later than `old`."""

    job: Job
    old: CronSchedule
    new: CronSchedule
    minutes: int

    @property
    def edited_job(self) -> Job:
        return replace(self.job, schedule=self.new)


type MoveCandidate = tuple[StaggerMove, FloatArray]  # a move, and the job's start times after it


def apply_greedy_moves(
    entries: list[TimetableEntry],
    fixed_entries: list[TimetableEntry],
    movable_indices: list[int],
    context: AnalysisContext,
) -> tuple[StaggerMove, ...]:
    """Repeatedly apply the best move to `entries` in place, until no gain justifies an edit.

    `movable_indices` index `entries`, and each job moves at most once. A moved job also avoids the
    runs in `fixed_entries`.
    """
    overlap_profile = ConcurrencyProfile(entries, min_concurrency=2)
    min_gain = _MIN_OVERLAP_GAIN_FRACTION * compute_total_overlap(entries)
    overlaps = {
        index: float(overlap_profile.compute_overlap(entries[index].start, entries[index].duration))
        for index in movable_indices
    }
    colliding_indices = [index for index in movable_indices if overlaps[index] > min_gain]
    colliding_indices.sort(key=lambda index: -overlaps[index])

    infrequent_start_arrays = [
        entry.start for entry in entries if _is_infrequent(entry.job, context.mesh)
    ]
    infrequent_starts = np.sort(np.concatenate([[np.inf], *infrequent_start_arrays]))
    candidates = {
        index: _list_move_candidates(entries[index], infrequent_starts, context)
        for index in colliding_indices[:_MAX_CANDIDATE_JOBS]
    }

    # Lazy greedy search: a job's gain is bounded by its overlap. Only the job with the highest
    # bound is evaluated, and it moves if its gain is still the highest.
    max_gains = {index: overlaps[index] for index in candidates if candidates[index]}
    moves = []
    while max_gains:
        index = max(max_gains, key=max_gains.__getitem__)
        other_runs_profile = ConcurrencyProfile(
            entries[:index] + entries[index + 1 :] + fixed_entries
        )
        move, starts, gain = _select_best_move(
            entries[index], candidates[index], other_runs_profile
        )
        max_gains[index] = gain
        if gain >= max(max_gains.values()):
            del max_gains[index]
            if gain > max(min_gain, 1):
                entries[index] = replace(entries[index], start=starts)
                moves.append(move)
    return tuple(moves)


def _is_infrequent(job: Job, mesh: Mesh) -> bool:
    return (
        len(expand_cron_expression(str(job.schedule), mesh.scheduler.dialect).times_of_day)
        <= _MAX_INFREQUENT_RUNS_PER_DAY
    )


def _list_move_candidates(
    entry: TimetableEntry, infrequent_starts: FloatArray, context: AnalysisContext
) -> list[MoveCandidate]:
    """Return the possible moves for the job of `entry`.

    An infrequent job keeps at least half of its gap to the next infrequent job.
    """
    job = entry.job
    old_schedule = job.schedule
    assert isinstance(old_schedule, CronSchedule)  # a timetable holds no other jobs
    scheduler = context.mesh.scheduler
    max_shift_seconds = np.inf
    if _is_infrequent(job, context.mesh):
        next_start = infrequent_starts[np.searchsorted(infrequent_starts, entry.start, "right")]
        max_shift_seconds = (next_start - entry.start - entry.duration).min() / 2

    candidates = []
    for minutes in range(1, context.policy.max_shift_minutes + 1):
        expr = shift_cron_expression(old_schedule.expr, scheduler.dialect, minutes)
        if expr:
            # A move cancels the scheduler's own stagger delay, so a small move could start the job
            # earlier than it starts now.
            shift_seconds = (
                minutes * MINUTE
                + scheduler.get_start_delay(job, expr)
                - scheduler.get_start_delay(job, old_schedule.expr)
            )
            if 0 < shift_seconds <= max_shift_seconds:
                move = StaggerMove(job, old_schedule, replace(old_schedule, expr=expr), minutes)
                candidates.append((move, entry.start + shift_seconds))
    return candidates


def _select_best_move(
    entry: TimetableEntry, candidates: list[MoveCandidate], other_runs_profile: ConcurrencyProfile
) -> tuple[StaggerMove, FloatArray, float]:
    """Return the move with the least overlap, its start times, and its gain in seconds per day."""
    starts = np.array([start for _, start in candidates])
    margin = MINUTE + _MARGIN_RUN_TIME_FRACTION * entry.duration
    overlaps = other_runs_profile.compute_overlap(starts, entry.duration)
    padded_overlaps = other_runs_profile.compute_overlap(
        starts - margin, entry.duration + 2 * margin
    )
    # by `overlaps`, then by `padded_overlaps`
    best_index: int = np.lexsort((padded_overlaps, overlaps))[0]
    gain = other_runs_profile.compute_overlap(entry.start, entry.duration) - overlaps[best_index]
    return *candidates[best_index], float(gain)


@dataclass(frozen=True)
class StaggerPlan:
    """The overlap of runs in seconds per day, and the moves that would reduce it."""

    overlap_before: float  # with the current schedules
    overlap_after: float  # with the plan's other edits and these moves
    measured: float  # in the window's recorded runs, including those of interval jobs
    moves: tuple[StaggerMove, ...] = ()
    why_not: str | None = None  # why no move is advised

    @property
    def advised(self) -> bool:
        return self.why_not is None

    @property
    def has_significant_overlap(self) -> bool:
        """Whether runs overlap for long enough that a reader would expect moves."""
        return max(self.measured, self.overlap_before) >= _MIN_DAILY_OVERLAP_SECONDS


def stagger_jobs(
    context: AnalysisContext, planned_loads: list[Load], edited_ids: Container[str]
) -> StaggerPlan:
    """Compute the overlap of the jobs, and the few moves that reduce it most.

    Parameters
    ----------
    context : AnalysisContext
        The jobs, their runs and their current loads.
    planned_loads : list of Load
        The loads after the action plan disables jobs and the current cycle is applied.
    edited_ids : container of str
        The jobs that the action plan already reschedules, which are not also moved.

    Returns
    -------
    StaggerPlan
        Overlaps in seconds per day. The moves are advised unless `why_not` is set.
    """
    mesh = context.mesh
    if mesh.takes_turns:
        why_not = "Runs are serial here, so a move gains nothing."
        return StaggerPlan(0.0, 0.0, 0.0, why_not=why_not)

    measured = _measure_daily_overlap(context)
    current_entries = predict_timetable(mesh, context.loads)
    overlap_before = compute_total_overlap(current_entries)
    # A timetable is only a prediction, so the log must confirm it. A what-if has no such log.
    if not context.origin and measured < _MIN_MEASURED_OVERLAP_FRACTION * overlap_before:
        why_not = (
            f"Runs overlapped for {format_duration(measured)} a day, "
            "far less than the schedules suggest, so none is moved."
        )
        return StaggerPlan(measured, measured, measured, why_not=why_not)

    off_schedule_labels = [
        job.label for job in mesh.current_jobs if job.enabled and not job.has_fixed_times
    ]
    if off_schedule_labels and not mesh.scheduler.is_punctual:
        labels = format_list(off_schedule_labels, 3)
        why_not = f"None is moved, since it is not known when {labels} will start."
        return StaggerPlan(
            overlap_before,
            overlap_before,
            measured,
            why_not=f"{describe_measured_overlap(measured, overlap_before)} {why_not}",
        )

    entries = predict_timetable(mesh, planned_loads)
    movable_indices = [
        index
        for index, entry in enumerate(entries)
        if entry.job.id not in edited_ids and _can_move_job(entry.job, context)
    ]
    # A stretch may never be applied, so a moved job also avoids the old start times.
    stretched_ids = {
        entry.job.id
        for entry in entries
        if entry.job.schedule != mesh.jobs_by_id[entry.job.id].schedule
    }
    unstretched_entries = [entry for entry in current_entries if entry.job.id in stretched_ids]

    overlap_without_moves = compute_total_overlap(entries)
    moves = apply_greedy_moves(entries, unstretched_entries, movable_indices, context)
    overlap_after = compute_total_overlap(entries)
    return StaggerPlan(
        overlap_before=overlap_before,
        overlap_after=overlap_after,
        measured=measured,
        moves=moves,
        why_not=_describe_no_move_reason(
            measured, overlap_before, overlap_without_moves, overlap_after, mesh
        ),
    )


def _measure_daily_overlap(context: AnalysisContext) -> float:
    """Return the seconds per day for which runs overlapped in the last `policy.window_days`."""
    window_runs = context.recent_runs.timed_runs
    day_count = get_measured_window_hours(context.mesh, context.policy) / 24
    return compute_overlap_seconds(window_runs) / day_count if day_count else 0.0


def _describe_no_move_reason(
    measured: float,
    current_overlap: float,
    overlap_without_moves: float,
    overlap_with_moves: float,
    mesh: Mesh,
) -> str | None:
    """Return why no move is advised.

    Return None if the moves remove at least five minutes per day and half of the overlap.
    """
    gain = overlap_without_moves - overlap_with_moves
    if gain >= max(_MIN_DAILY_OVERLAP_SECONDS, overlap_without_moves / 2):
        return None
    if not measured and not overlap_without_moves:
        return "No runs are known to overlap, so none is moved."
    if not any(isinstance(job.schedule, CronSchedule) for job in mesh.current_jobs):
        overlap_message = describe_measured_overlap(measured, measured)
        return f"{overlap_message} None is moved, since no job is known to have fixed start times."
    if describe_data_quality_issue(mesh):
        reason = "the logs are incomplete"
    elif overlap_without_moves < _MIN_DAILY_OVERLAP_SECONDS:
        reason = (
            "only jobs on cron expressions can be staggered, and those overlap "
            "for under five minutes a day"
        )
        reason += " after the plan's edits" if current_overlap >= _MIN_DAILY_OVERLAP_SECONDS else ""
    elif gain:
        reason = f"moves would remove only {format_duration(gain)} a day"
    else:
        reason = (
            "the jobs that collide are pinned, must keep their order, "
            "or have no free start minute nearby"
        )
    return f"{describe_measured_overlap(measured, current_overlap)} None is moved, since {reason}."


def describe_measured_overlap(measured: float, scheduled: float) -> str:
    """Describe the `measured` overlap, and why the timetable's `scheduled` overlap differs."""
    message = f"Runs overlapped for {format_duration(measured)} a day"
    if format_duration(measured) == format_duration(scheduled):
        return f"{message}."
    explanation = "which has only the jobs on cron expressions, at their mean run times"
    scheduled_overlap = format_duration(scheduled)
    return f"{message}, against {scheduled_overlap} in the schedule, {explanation}."


def _can_move_job(job: Job, context: AnalysisContext) -> bool:
    depends_on_minute = job.category == "exec" and _MINUTE_DEPENDENCY_PATTERN.search(
        job.definition.payload
    )
    return not (
        describe_data_quality_issue(context.mesh)
        or depends_on_minute
        or job.active_hours
        or is_protected(job, context.policy)
    )

"""Inference of the time zone in which a scheduler runs its jobs."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, timedelta, timezone, tzinfo

import numpy as np

from cronloop.model import (
    DAY,
    HOUR,
    MINUTE,
    BoolArray,
    CronSchedule,
    Job,
    Mesh,
    Policy,
    compute_cron_times,
    expand_cron_expression,
    format_list,
    get_timezone,
)

# Only offsets in real use, so that runs that start 30 minutes late do not imply a time zone.
_UTC_OFFSETS_SECONDS = HOUR * np.array(
    [*range(-11, 13), -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 9.5, 10.5]
)
# One time zone for each common combination of daylight saving time (DST) rule and UTC offset.
_DST_TIMEZONE_NAMES = (
    *(f"America/{city}" for city in ("Los_Angeles", "Denver", "Chicago", "New_York", "Halifax")),
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "Australia/Sydney", "Pacific/Auckland"),
)
_RECENT_RUN_COUNT = 40  # runs checked per job
_MAX_SAMPLE_JOB_COUNT = 20  # jobs that the DST time zones are tested against
_MAX_START_DELAY_SECONDS = 6 * MINUTE  # OpenClaw's stagger plus one scheduler tick


def resolve_timezones(
    mesh: Mesh, source_timezone: tzinfo | None, policy: Policy, notes: list[str]
) -> Mesh:
    """Return `mesh` with its host's time zone, and the time zone that most jobs specify."""
    host_timezone = get_timezone(policy.timezone or "") or source_timezone
    if host_timezone is None:
        host_timezone = _infer_dst_timezone(_infer_host_utc_offset(mesh) or UTC, mesh)
        if host_timezone != UTC:
            notes.append(
                f"Jobs without a time zone run on {host_timezone}, as "
                f"inferred from their start times. "
                f"If not, set timezone in a config."
            )
    timezone_counts = Counter(job.timezone for job in mesh.current_jobs if job.timezone)
    timezones = [get_timezone(name) for name, _ in timezone_counts.most_common()]
    mesh = replace(
        mesh, timezone=next(filter(None, timezones), host_timezone), host_timezone=host_timezone
    )
    if policy.timezone or mesh.scheduler.is_punctual:
        return mesh

    mismatched_jobs = [job for job in mesh.current_jobs if _has_timezone_mismatch(job, mesh)]
    if mismatched_jobs:
        job_list = format_list([job.label for job in mismatched_jobs])
        notes.append(
            f"The runs of {job_list} do not fit {host_timezone}, "
            f"so missed and late runs are not checked. "
            f"Set timezone in a config."
        )
    updated_jobs = {job.id: replace(job, has_fixed_times=False) for job in mismatched_jobs}
    return replace(mesh, jobs_by_id={**mesh.jobs_by_id, **updated_jobs})


def _has_timezone_mismatch(job: Job, mesh: Mesh) -> bool:
    is_shifted = _compute_off_schedule_run_mask(job, mesh, mesh.host_timezone)
    return bool(is_shifted.sum() >= max(3, len(is_shifted) / 4))


def _can_indicate_host_timezone(job: Job) -> bool:
    """Return whether the start times of `job` can identify the host's time zone."""
    return (
        not job.timezone
        and isinstance(job.schedule, CronSchedule)
        and job.schedule.longest_gap > HOUR
    )


def _compute_off_schedule_run_mask(job: Job, mesh: Mesh, candidate_timezone: tzinfo) -> BoolArray:
    """Return a mask of the recent runs of `job` that are offset from their slots.

    An offset is a multiple of 15 minutes, and at least an hour, in `candidate_timezone`.
    """
    starts = (
        mesh.get_scheduled_or_all_records(job)
        .select_between(job.edited_at or 0)
        .start[-_RECENT_RUN_COUNT:]
    )
    if not (_can_indicate_host_timezone(job) and len(starts)):
        return np.zeros(0, bool)
    assert isinstance(job.schedule, CronSchedule)
    window_start = starts[0] - job.schedule.longest_gap
    due_times = compute_cron_times(
        job.schedule.expr, mesh.scheduler.dialect, candidate_timezone, window_start, mesh.end + 1
    )
    delays = starts - np.append(-np.inf, due_times)[np.searchsorted(due_times, starts + MINUTE)]
    is_quarter_hour_multiple = (np.nan_to_num(delays) + MINUTE) % (
        HOUR / 4
    ) < _MAX_START_DELAY_SECONDS
    return np.asarray((delays > HOUR - MINUTE) & is_quarter_hour_multiple)


def _infer_dst_timezone(fixed_offset: timezone, mesh: Mesh) -> tzinfo:
    """Return the only DST time zone that explains the shifted runs, else `fixed_offset`."""
    sample_jobs = [
        job for job in mesh.current_jobs if job.enabled and _can_indicate_host_timezone(job)
    ][:_MAX_SAMPLE_JOB_COUNT]

    def count_off_schedule_runs(candidate_timezone: tzinfo) -> int:
        return sum(
            int(_compute_off_schedule_run_mask(job, mesh, candidate_timezone).sum())
            for job in sample_jobs
        )

    if not (shifted_count := count_off_schedule_runs(fixed_offset)):
        return fixed_offset
    timezones = filter(None, map(get_timezone, _DST_TIMEZONE_NAMES))
    matching_timezones = [
        candidate_timezone
        for candidate_timezone in timezones
        if count_off_schedule_runs(candidate_timezone) <= shifted_count / 4
    ]
    return matching_timezones[0] if len(matching_timezones) == 1 else fixed_offset


def _infer_host_utc_offset(mesh: Mesh) -> timezone | None:
    """Return the only UTC offset at which jobs without a time zone start on time, or None."""
    on_time_counts = np.zeros(len(_UTC_OFFSETS_SECONDS))
    start_count = 0
    for job in mesh.current_jobs:
        if not _can_indicate_host_timezone(job):
            continue
        assert isinstance(job.schedule, CronSchedule)
        slot_times = expand_cron_expression(job.schedule.expr, mesh.scheduler.dialect).times_of_day
        # Use a whole day of runs, so that its first and last slots are included.
        start_times = mesh.get_scheduled_or_all_records(job).start[-max(5, len(slot_times)) :]
        if job.next_run_at:
            start_times = np.append(start_times, job.next_run_at)
        local_times = (start_times[:, None] + _UTC_OFFSETS_SECONDS) % DAY
        previous_slots = slot_times[np.searchsorted(slot_times, local_times, "right") - 1]
        is_on_time = (local_times - previous_slots) % DAY < _MAX_START_DELAY_SECONDS
        on_time_counts += is_on_time.sum(axis=0)
        start_count += len(start_times)
    best_offsets = _UTC_OFFSETS_SECONDS[on_time_counts == on_time_counts.max()]
    if len(best_offsets) > 1 or on_time_counts.max() < max(2, start_count / 2):
        return None
    return timezone(timedelta(seconds=int(best_offsets[0])))

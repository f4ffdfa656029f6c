"""The cron scheduler: job ids, crontab edit instructions, and assignment of runs to jobs.

A run belongs to the job with the same user and command that was due at its start time.
"""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC

import numpy as np

from cronloop.loaders.builder import MeshBuilder
from cronloop.loaders.cron.entries import CRONTAB_DIALECT
from cronloop.loaders.cron.names import FALLBACK_JOB_NAME
from cronloop.loaders.deduplication import RecordArray
from cronloop.model import (
    MINUTE,
    BoolArray,
    CommandVerb,
    CronSchedule,
    FloatArray,
    IntArray,
    Job,
    RecurringSchedule,
    Scheduler,
    compute_cron_times,
    compute_median,
    format_shell_safe_json,
    get_timezone,
)

_EDIT_INSTRUCTIONS = {
    "disable": "put # in front of it",
    "enable": "remove the #",
    "remove": "delete the line",
}
_JOB_ID_PATTERN = re.compile(r".*?-(?P<digest>[0-9a-f]{6})(?P<number>-\d{1,4})?")
# Runs that are longer or shorter than an entry's runs by this factor do not belong to it.
_MAX_DURATION_RATIO = 2


@dataclass(frozen=True)
class CronScheduler(Scheduler):
    """Debian's cron or cronie."""

    name = "cron"
    title = "cron"
    has_job_list = True
    dialect = CRONTAB_DIALECT
    is_punctual = True
    retention_description = "only what the system's logs do, usually four weeks"
    max_retention_days: float = 28
    apply_instructions = (
        "Lines that start with # are edits for you to make. Use crontab -e on a user's crontab."
    )
    untimed_reason = "its line starts with a dash, so cron does not log it"

    is_server: bool = True
    # The current job id for each digest under which a job may have been stored.
    job_id_by_digest: Mapping[str, str] = field(default_factory=dict)

    def normalize_job_id(self, stored_id: str, is_trusted: bool = True) -> str:
        match = _JOB_ID_PATTERN.fullmatch(stored_id)
        if not match:
            return stored_id
        suffix = match["number"] or ""
        if match["digest"] in self.job_id_by_digest:
            return self.job_id_by_digest[match["digest"]] + suffix
        return stored_id if is_trusted else f"{FALLBACK_JOB_NAME}-{match['digest']}{suffix}"

    def format_reschedule_command(self, job: Job, schedule: RecurringSchedule) -> str:
        return f"{_format_crontab_location(job)}: set the schedule to {schedule}"

    def format_job_command(self, verb: CommandVerb, job: Job) -> str:
        return f"{_format_crontab_location(job)}: {_EDIT_INSTRUCTIONS[verb]}"


def _format_crontab_location(job: Job) -> str:
    if "file" not in job.raw_schedule:
        return f"# {job.id}, in a crontab that was not read"
    file_path = format_shell_safe_json(job.raw_schedule["file"])[1:-1]  # strip the quotes
    return f"# {file_path}:{job.raw_schedule['line']} ({job.id})"


def compute_command_digest(user: str | None, command: str) -> str:
    """Return the suffix of a job id, which is stable across name, schedule and location changes."""
    return hashlib.sha256(f"{user or 'root'} {command}".encode()).hexdigest()[:6]


@dataclass
class CronMeshBuilder(MeshBuilder):
    """A builder that distributes the runs of a command among the entries that share it."""

    # The ids of the jobs that share each command digest.
    sibling_ids_by_digest: dict[str, list[str]] = field(default_factory=dict)
    job_id_by_digest: dict[str, str] = field(default_factory=dict)  # see `CronScheduler`

    def assign_runs_to_jobs(
        self, job_ids: list[str], start_times: FloatArray, durations: FloatArray
    ) -> list[tuple[str, BoolArray]]:
        """Distribute the runs of one command among `job_ids`. Return (job id, run mask) pairs."""
        jobs = [self.jobs[job_id] for job_id in job_ids]
        candidate_jobs = [job for job in jobs if job.enabled] or jobs
        due_mask = np.array(
            [self._compute_due_run_mask(job, start_times) for job in candidate_jobs]
        )
        log_durations = np.log1p(np.nan_to_num(durations))
        entry_indices = _assign_runs_by_due_time(due_mask, start_times, log_durations)
        is_unassigned = entry_indices < 0
        if is_unassigned.any():
            entry_indices[is_unassigned] = _find_entry_for_unassigned_runs(
                entry_indices, len(candidate_jobs), start_times, log_durations
            )
        assignments = [(job.id, entry_indices == index) for index, job in enumerate(candidate_jobs)]
        if (entry_indices < 0).any():
            deleted_job = Job(f"{job_ids[0]}-0", jobs[0].name, "exec", "deleted", is_listed=False)
            former_job = next((job for job in jobs if job not in candidate_jobs), deleted_job)
            self.jobs.setdefault(former_job.id, former_job)
            assignments.append((former_job.id, entry_indices < 0))
        return assignments

    def reassign_stored_records(self, stored_records: RecordArray) -> RecordArray:
        """Assign `stored_records` to the current entries, and drop those still in the logs."""
        matches = [
            _JOB_ID_PATTERN.fullmatch(self.scheduler.normalize_job_id(job_id))
            for job_id in self.job_codes
        ]
        digests = np.array([match["digest"] if match else "" for match in matches])
        log_records = self.get_records()
        stored_records = stored_records.copy()
        is_logged = np.zeros(len(stored_records), bool)
        stored_codes: IntArray = np.unique(
            stored_records["job"]
        )  # not inlined, because that is slow in mypy
        for command_digest in self.sibling_ids_by_digest.keys() & set(digests[stored_codes]):
            job_codes = np.flatnonzero(digests == command_digest)
            logged_runs = log_records[np.isin(log_records["job"], job_codes)]
            has_digest = np.isin(stored_records["job"], job_codes)
            is_logged |= has_digest & np.isin(
                stored_records["start"] // 1, logged_runs["start"] // 1
            )
            stored_only_indices = np.flatnonzero(has_digest & ~is_logged)
            all_runs = np.concatenate([stored_records[stored_only_indices], logged_runs])
            for job_id, is_job_run in self.assign_runs_to_jobs(
                self.sibling_ids_by_digest[command_digest], all_runs["start"], all_runs["seconds"]
            ):
                job_indices = stored_only_indices[is_job_run[: len(stored_only_indices)]]
                stored_records["job"][job_indices] = self.encode_job_id(job_id)
        return stored_records.compress(~is_logged)

    def _compute_due_run_mask(self, job: Job, start_times: FloatArray) -> BoolArray:
        """Return a mask of the `start_times` that fall in a minute in which `job` was due."""
        if not (
            isinstance(job.schedule, CronSchedule) and job.has_fixed_times and len(start_times)
        ):
            return np.zeros(len(start_times), bool)
        timezone = get_timezone(job.timezone) or self.timezone or UTC
        due_times = compute_cron_times(
            job.schedule.expr,
            CRONTAB_DIALECT,
            timezone,
            start_times.min() - MINUTE,
            start_times.max() + 1,
        )
        return np.isin((start_times + 1) // MINUTE, due_times // MINUTE)


def _assign_runs_by_due_time(
    due_mask: BoolArray, start_times: FloatArray, log_durations: FloatArray
) -> IntArray:
    """Return the entry index of each run, or -1. `due_mask` has one row per entry.

    If several runs start in one minute, the first entry gets the run whose duration is closest to
    that entry's median.
    """
    start_minutes = (start_times + 1) // MINUTE
    median_log_duration = compute_median(log_durations[due_mask[0]]) if due_mask[0].any() else 0
    order = np.lexsort((start_times, np.abs(log_durations - median_log_duration), start_minutes))

    # The nth run of a minute is assigned to the nth entry that was due in that minute.
    rank_in_minute = np.arange(len(start_times)) - np.searchsorted(
        start_minutes[order], start_minutes[order]
    )
    is_assigned = due_mask[:, order] & (due_mask[:, order].cumsum(axis=0) == rank_in_minute + 1)
    entry_indices = np.where(is_assigned.any(axis=0), is_assigned.argmax(axis=0), -1)

    is_duplicate = (np.diff(start_times[order]) == 0) & (np.diff(log_durations[order]) == 0)
    for index in np.flatnonzero(is_duplicate) + 1:
        if entry_indices[index] < 0:
            entry_indices[index] = entry_indices[index - 1]
    return entry_indices[np.argsort(order)]


def _find_entry_for_unassigned_runs(
    entry_indices: IntArray, entry_count: int, start_times: FloatArray, log_durations: FloatArray
) -> int:
    """Return the entry that made the unassigned runs on another schedule, or -1 if deleted."""
    is_unassigned = entry_indices < 0
    is_in_period = (start_times >= start_times[is_unassigned].min()) & (
        start_times <= start_times[is_unassigned].max()
    )
    unassigned_median = compute_median(log_durations[is_unassigned])
    entry_log_durations = [
        log_durations[is_in_period & (entry_indices == entry_index)]
        for entry_index in range(entry_count)
    ]
    # An entry with no runs in that period is the most likely match.
    distances = [
        abs(compute_median(values) - unassigned_median) if len(values) else -1
        for values in entry_log_durations
    ]
    return int(np.argmin(distances)) if min(distances) < np.log(_MAX_DURATION_RATIO) else -1

"""The scheduler commands that apply and undo edits of jobs."""

from collections.abc import Iterable

from cronloop.analysis import AnalysisContext
from cronloop.model import Job, RecurringSchedule, Schedule, Scheduler


def add_caveats(commands: Iterable[tuple[Job, str]], scheduler: Scheduler) -> tuple[str, ...]:
    """Return each job's command, followed by any caveat needed for the change to persist."""
    lines: list[str | None] = []
    for job, command in commands:
        lines += [command, scheduler.get_command_caveat(job)]
    return tuple(filter(None, lines))


def build_edit_commands(
    edited_jobs: Iterable[Job], context: AnalysisContext
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the commands that disable or reschedule `edited_jobs`, and their undo commands."""
    scheduler = context.mesh.scheduler

    def build_reschedule_command(job: Job, schedule: Schedule) -> str:
        assert isinstance(schedule, RecurringSchedule)
        return scheduler.format_reschedule_command(job, schedule)

    commands, undo_commands = [], []
    for edited_job in edited_jobs:
        job = context.mesh.jobs_by_id[edited_job.id]
        if edited_job.enabled:
            commands.append((job, build_reschedule_command(job, edited_job.schedule)))
            undo_commands.append((job, build_reschedule_command(job, job.schedule)))
        else:
            commands.append((job, scheduler.format_job_command("disable", job)))
            undo_commands.append((job, scheduler.format_job_command("enable", job)))
    return add_caveats(commands, scheduler), add_caveats(undo_commands, scheduler)

"""A scheduler's rules and commands, for giving recommendations in its own syntax."""

import json
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from cronloop.model.cron import CLASSIC_DIALECT, CronDialect, parse_cron
from cronloop.model.errors import InputError
from cronloop.model.escaping import escape_json_control_characters, join_shell_arguments
from cronloop.model.job import Job
from cronloop.model.schedule import (
    CronSchedule,
    IntervalSchedule,
    InvalidSchedule,
    RecurringSchedule,
)
from cronloop.model.units import parse_duration

type CommandVerb = Literal["disable", "enable", "remove"]
MIN_INTERVAL_SECONDS = 0.001


@dataclass(frozen=True)
class Scheduler:
    """The base class of schedulers, also used when the scheduler is unknown.

    Its commands are shell comments that describe a change. Subclasses return real commands.
    """

    name: ClassVar[str] = "csv"
    title: ClassVar[str] = "CSV"
    dialect: ClassVar[CronDialect] = CLASSIC_DIALECT
    interval_rules: ClassVar[IntervalSchedule] = IntervalSchedule(
        1
    )  # only its timing rules are used
    allows_overlap: ClassVar[bool] = True  # starts a job whose previous run is still active
    is_punctual: ClassVar[bool] = False  # starts every due run, regardless of load
    has_job_list: ClassVar[bool] = False  # has a list of jobs, and not only their runs
    retention_description: ClassVar[str] = ""  # how much history it retains, if it prunes
    # A job with at least this many records may have lost older ones.
    pruning_record_threshold: ClassVar[float] = float("inf")
    max_retained_runs: ClassVar[float] = float("inf")  # over all jobs
    apply_instructions: ClassVar[str] = (
        "Lines that start with # are changes for you to make in your scheduler."
    )
    reschedule_note: ClassVar[str] = ""  # the side effects of a new schedule
    invalid_schedule_note: ClassVar[str] = ""  # the side effects of an invalid schedule

    untimed_reason: ClassVar[str] = "its log times only the dispatch to the next heartbeat"

    is_server: bool = False  # nothing indicates that the jobs belong to an agent
    max_retention_days: float = float("inf")
    logs_failures: bool = True
    logs_starts: bool = True
    has_unknown_timezone: bool = False  # the logged times have no offset, and were read as UTC
    missing_data_hint: str = ""  # how to enable the logging of run times, if they are missing
    read_errors: tuple[str, ...] = ()  # one sentence for each scheduler file that could not be read
    unobserved_work_note: str = ""  # what the files cannot show, such as work outside the scheduler

    def normalize_job_id(self, stored_id: str, is_trusted: bool = True) -> str:
        """Return the current id of the job that was stored as `stored_id`.

        If `is_trusted` is False, a name in the stored id is never kept.
        """
        return stored_id

    def build_interval_schedule(self, seconds: float) -> IntervalSchedule | InvalidSchedule:
        """Return a schedule with a period of `seconds` and this scheduler's timing rules."""
        if not 0 < seconds < 1e10:
            return InvalidSchedule("its interval is not a positive length of time")
        if seconds < MIN_INTERVAL_SECONDS:
            raise InputError(
                f"an interval of {seconds:g} s is past the limit of 1,000 runs a second. "
                f"Lengthen it."
            )
        return IntervalSchedule(
            seconds, self.interval_rules.tick_seconds, self.interval_rules.counts_from_end
        )

    def parse_cron_schedule(self, expr: str) -> CronSchedule | InvalidSchedule:
        """Parse `expr` in this scheduler's cron dialect."""
        return parse_cron(expr, self.dialect)

    def parse_schedule(self, text: str) -> IntervalSchedule | CronSchedule | InvalidSchedule:
        """Parse `text` as an interval, such as `30m` or `every 30m`, or else a cron expression."""
        seconds = parse_duration(text.removeprefix("every"))
        return (
            self.parse_cron_schedule(text)
            if seconds is None
            else self.build_interval_schedule(seconds)
        )

    def get_start_delay(self, job: Job, expr: str) -> float:
        """Return the seconds by which the scheduler delays `job` after the times of `expr`."""
        return 0.0

    def build_raw_schedule(self, job: Job, schedule: RecurringSchedule) -> dict[str, Any]:
        """Return `schedule` for `job` in the format of the scheduler's jobs file."""
        if isinstance(schedule, IntervalSchedule):
            return {**job.raw_schedule, "kind": "every", "everyMs": round(schedule.period * 1000)}
        return {**job.raw_schedule, "kind": "cron", "expr": schedule.expr}

    def format_reschedule_command(self, job: Job, schedule: RecurringSchedule) -> str:
        """Return the command that gives `job` the new `schedule`."""
        return f"# schedule {format_shell_safe_json(job.id)}: {schedule}"

    def format_job_command(self, verb: CommandVerb, job: Job) -> str:
        """Return the command that disables, enables or removes `job`."""
        return f"# {verb} {format_shell_safe_json(job.id)}"

    def get_command_caveat(self, job: Job) -> str | None:
        """Return a comment on what else is needed for a change to `job` to persist, or None."""
        return None

    def format_run_history_command(self, job: Job) -> str | None:
        """Return the command that lists the runs of `job` with their errors, if there is one."""
        return None


def format_shell_command(program: list[str], job_id: str, *options: str) -> str:
    """Return a quoted command for one job. A `job_id` starting with `-` goes last, after `--`."""
    arguments = [*options, "--", job_id] if job_id.startswith("-") else [job_id, *options]
    return join_shell_arguments(*program, *arguments)


def format_shell_safe_json(value: object) -> str:
    """Return `value` as one line of JSON that executes nothing if pasted into a shell."""
    text = escape_json_control_characters(json.dumps(value, ensure_ascii=False))
    text = text.replace("\\\\", "\\u005c").replace('\\"', "\\u0022")
    return text.translate({ord(char): f"\\u{ord(char):04x}" for char in "$`!"})

"""OpenClaw's cron dialect, its stagger, and the commands that edit its jobs."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cronloop.loaders.fields import parse_finite_number
from cronloop.model import (
    FIELD_BOUNDS,
    WEEKDAY_FIELD,
    CommandVerb,
    CronDialect,
    CronSchedule,
    IntervalSchedule,
    Job,
    RecurringSchedule,
    Scheduler,
    format_exact_duration,
    format_shell_command,
    join_shell_arguments,
    replace_weekday_and_month_names,
)

_DEFAULT_STAGGER_MS = 300_000


def _rewrite_croner_term(term: str, field_index: int) -> str:
    """Rewrite one `term` of a cron expression as croner 10 interprets it."""
    low, high = FIELD_BOUNDS[field_index]
    step_match = re.search(r"/(\d+)$", term)
    if re.match(r"\w*/", term) or (step_match and int(step_match[1]) > high - low + 1):
        raise ValueError(f"OpenClaw rejects the step in {term}")
    if field_index == WEEKDAY_FIELD:
        term = replace_weekday_and_month_names(
            term.removeprefix("+").replace("-SUN", "-7").replace("#L", "L")
        )
        if range_match := re.fullmatch(r"(\d)-(\d)(#\d|L)", term):
            weekdays = range(int(range_match[1]), int(range_match[2]) + 1)
            return ",".join(f"{day}{range_match[3]}" for day in weekdays)
    # Drop the W suffix: the weekday nearest the 15th occurs as often as the 15th.
    return re.sub(r"(?<=\d)W$", "", term).replace("?", "*")


def _requires_both_day_fields(day: str, weekday: str) -> bool:
    """Return whether a date must match both `day` and `weekday`, rather than either."""
    return "*" in (day, weekday) or weekday.startswith("+")


def _get_stagger_window_ms(job: Job, expr: str) -> int:
    """Return the job's `staggerMs`, else the default if `expr` is at the top of the hour."""
    configured_stagger_ms = parse_finite_number(job.raw_schedule.get("staggerMs"))
    if configured_stagger_ms is not None:
        return max(int(configured_stagger_ms), 0)
    is_on_the_hour = re.fullmatch(r"(0 )?0 \*\S*( \S+){3}", " ".join(expr.split()))
    return _DEFAULT_STAGGER_MS if is_on_the_hour else 0


@dataclass(frozen=True)
class OpenClaw(Scheduler):
    name = "openclaw"
    title = "OpenClaw"
    has_job_list = True
    dialect = CronDialect(_rewrite_croner_term, _requires_both_day_fields, seconds_field_index=0)
    allows_overlap = False
    retention_description = "about 2,000 runs a job, and from release 2026.8 only 7 days"
    pruning_record_threshold = 1900
    apply_instructions = ""
    reschedule_note = (
        'An edit, or its undo, voids a job\'s "Always allow" exec grants: give them again.'
    )

    home: Path = Path("~/.openclaw")

    def get_start_delay(self, job: Job, expr: str) -> float:
        stagger_ms = _get_stagger_window_ms(job, expr)
        job_hash = int.from_bytes(hashlib.sha256(job.id.encode()).digest()[:4])
        return job_hash % stagger_ms / 1000 if stagger_ms else 0.0

    def build_raw_schedule(self, job: Job, schedule: RecurringSchedule) -> dict[str, Any]:
        raw_schedule = super().build_raw_schedule(job, schedule)
        has_legacy_key = "cron" in raw_schedule and "expr" not in job.raw_schedule
        if isinstance(schedule, CronSchedule) and has_legacy_key:
            raw_schedule["cron"] = raw_schedule.pop("expr")
        return raw_schedule

    def format_reschedule_command(self, job: Job, schedule: RecurringSchedule) -> str:
        if isinstance(schedule, IntervalSchedule):
            return self._format_cli_command(
                "edit", job.id, "--every", format_exact_duration(schedule.period)
            )
        # Pass both explicitly: otherwise some releases drop the time zone, and releases differ on
        # the stagger.
        timezone_options = ["--tz", job.timezone] if job.timezone else []
        stagger_ms = _get_stagger_window_ms(job, schedule.expr)
        stagger_options = (
            ["--stagger", format_exact_duration(stagger_ms / 1000)] if stagger_ms else ["--exact"]
        )
        return self._format_cli_command(
            "edit", job.id, "--cron", schedule.expr, *timezone_options, *stagger_options
        )

    def format_job_command(self, verb: CommandVerb, job: Job) -> str:
        return self._format_cli_command("rm" if verb == "remove" else verb, job.id)

    def format_run_history_command(self, job: Job) -> str:
        return f"{self._format_cli_prefix()} {join_shell_arguments('cron', 'runs', '--id', job.id)}"

    def _format_cli_command(self, verb: str, job_id: str, *options: str) -> str:
        return (
            f"{self._format_cli_prefix()} {format_shell_command(['cron', verb], job_id, *options)}"
        )

    def _format_cli_prefix(self) -> str:
        """Return the `openclaw` invocation that selects the state directory `self.home`."""
        default_name_match = re.fullmatch(r"\.openclaw(?:-(.+))?", self.home.name)
        program = "openclaw"
        if default_name_match and default_name_match[1]:
            program += f" --profile {join_shell_arguments(default_name_match[1])}"
        if default_name_match and self.home.expanduser().parent == Path.home().resolve():
            return program
        return f"OPENCLAW_STATE_DIR={join_shell_arguments(str(self.home))} {program}"

"""The scheduler-independent representation of a job."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from cronloop.model.measure import Measure
from cronloop.model.schedule import ActiveHours, ObservedSchedule, Schedule

_UUID_SUFFIX_PATTERN = re.compile(r"(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
CATEGORIES = ("exec", "agentTurn", "other")


@dataclass(frozen=True)
class JobTimeouts:
    """A job's timeouts, in seconds."""

    configured: float | None = None  # the job's own setting
    default: float | None = None  # the scheduler's default; infinite if it has no timeout
    effective: float | None = None  # as inferred from the job's runs, if known

    @property
    def configured_or_default(self) -> float | None:
        return self.configured or self.default


@dataclass(frozen=True, repr=False)
class LastRun:
    """The scheduler's stored state of a job's last run. `error` is never written to a report."""

    start: float | None = None
    seconds: float | None = None
    failed: bool = False
    consecutive_failures: int = 0
    undelivered: bool = False
    error: str = ""
    reason: str | None = None


@dataclass(frozen=True, repr=False)
class JobDefinition:
    """What a job executes. It may contain secrets, and is never written to a report."""

    payload: str = ""  # the prompt or command
    other_settings: str = ""  # the other identifying settings, such as the recipient
    raw_entry: object = None  # the complete entry, as the scheduler stores it


@dataclass(frozen=True, repr=False)
class Job:
    """One scheduled job. Times are in Unix seconds, and durations in seconds."""

    id: str
    name: str
    category: str
    state: Literal["enabled", "disabled", "deleted"] = "enabled"

    # Schedule
    schedule: Schedule = field(default_factory=ObservedSchedule)
    raw_schedule: Mapping[str, Any] = field(default_factory=dict)  # as in the jobs file
    timezone: str | None = None
    active_hours: ActiveHours | None = None  # scheduled runs outside them are skipped
    has_fixed_times: bool = True  # False if the scheduler randomizes the start times
    allows_overlap: bool = False  # a run may start while the previous run is active
    # Runs per hour, if the job runs far more often than its schedule specifies.
    runaway_rate: float | None = None
    # Above 1 if the job is started several times at once; below 1 if it skips runs on purpose.
    runs_per_fire: float = 1

    # Duration
    timeouts: JobTimeouts = JobTimeouts()
    is_timed: bool = True  # False if the logged duration covers only the dispatch of the work
    # One agent turn may serve several jobs, each of which logs the turn's full duration.
    shares_turns: bool = False
    is_logged: bool = True  # False if the scheduler runs the job without logging it
    planned_run_time: float | None = None  # a what-if's override of the logged run time
    planned_spending: Mapping[Measure, float] = field(default_factory=dict)  # likewise, by measure
    is_repaired: bool = False  # by a what-if

    # Identity and ownership
    is_listed: bool = True  # False if the job is known only from its runs
    location: str = ""  # the file and line, if the owner identifies the job by them
    has_distinct_name: bool = True  # False if named after a program that other jobs also run
    is_system_owned: bool = False
    delivers_output: bool = False
    pursuit: str | None = None

    # Scheduler state
    created_at: float | None = None
    edited_at: float | None = None  # the last known change, such as a new schedule or a pause
    is_auto_disabled: bool = False
    last_run: LastRun = LastRun()
    next_run_at: float | None = None
    open_run_starts: tuple[float, ...] = ()  # of the runs that have not ended

    definition: JobDefinition = JobDefinition()
    original: Job | None = None  # the job before a policy renamed it or marked it as inactive

    def __repr__(self) -> str:
        return f"<Job {self.label}: {self.category}, {self.schedule}, {self.state}>"

    @property
    def enabled(self) -> bool:
        return self.state == "enabled"

    @property
    def is_off_schedule(self) -> bool:
        """Whether the job's actual run rate may differ from that of its schedule."""
        return bool(self.runaway_rate or self.active_hours) or self.runs_per_fire != 1

    @property
    def timeout(self) -> float | None:
        """The effective timeout in seconds, or else the scheduler's default."""
        return self.timeouts.effective or self.timeouts.default

    @property
    def label(self) -> str:
        """The name, with the location or enough of the id to distinguish jobs of the same name."""
        if self.location:
            return f"{self.name} ({self.location})"
        has_name = self.id.startswith(self.name) or self.id.endswith(f"/{self.name}")
        if has_name and (self.original or self).name == self.name:
            return self.id
        return f"{self.name} ({self.short_id})"

    @property
    def short_id(self) -> str:
        """The id for display: a UUID is shortened to its first group."""
        return _UUID_SUFFIX_PATTERN.sub("", self.id)

    def belongs_to_budget(self, budget: str) -> bool:
        """Return whether the job's load counts toward `budget`."""
        return budget == self.category or budget not in CATEGORIES

    def matches_any_id_or_name(self, names: tuple[str, ...]) -> bool:
        """Return whether `names` contains the job's id, short id, name or original name."""
        if not names:
            return False
        job_names = {self.id, self.short_id, self.name, (self.original or self).name}
        return not job_names.isdisjoint(names)

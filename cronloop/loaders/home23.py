"""Loader for Home23: `cron-jobs.json`, and one JSON Lines log per job in `cron-runs/`."""

import math
import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from cronloop.loaders import files
from cronloop.loaders.builder import MeshBuilder, SearchPaths, SourceLocation
from cronloop.loaders.failure_reasons import (
    classify_failure,
    is_cancellation_message,
    normalize_error_message,
)
from cronloop.loaders.fields import (
    coerce_dict,
    get_nested_value,
    get_payload_kinds,
    parse_common_job_fields,
    parse_finite_number,
    parse_job_id,
    parse_json_object,
    parse_keyword,
    parse_text,
)
from cronloop.loaders.paths import is_dir, is_file
from cronloop.model import (
    FAILURE_REASONS,
    FIELD_BOUNDS,
    MISSING_CODE,
    CommandVerb,
    CronDialect,
    InputError,
    IntervalSchedule,
    Job,
    JobTimeouts,
    Outcome,
    Policy,
    RecurringSchedule,
    Scheduler,
    compute_median,
    format_shell_safe_json,
)

JOBS_FILE = "cron-jobs.json"
CATEGORIES_BY_KIND = {"exec": "exec", "agentturn": "agentTurn"}
DEFAULT_TIMEOUT_SECONDS = {"exec": 60, "agentturn": 21_600, "query": 5_400}
_RECENT_RUN_COUNT = 10  # runs used to measure a job's current interval
_OUTCOMES_WITH_REASON = {Outcome.ERROR, Outcome.TIMEOUT, Outcome.SKIPPED}


def _rewrite_home23_term(term: str, field_index: int) -> str:
    """Rewrite one `term` of a cron expression as Home23 interprets it.

    Home23 parses only the leading number of each part, and extends a stepped range to the end of
    the field.
    """
    match = re.fullmatch(r"(\*|\+?\d+)[^-/]*(?:-(\d+)[^/]*)?(?:/(\d+).*)?", term)
    if not match:
        return ""
    low, high = FIELD_BOUNDS[field_index]
    start, end, step = match.groups()
    first = low if start == "*" else int(start)
    last = high if start == "*" or step else min(int(end or first), high)
    values = range(first, last + 1, int(step or 1))
    return ",".join(str(value) for value in values if value >= low)


def _format_tool_call(verb: str, job: Job, **arguments: Any) -> str:
    return f"cron_{verb} {format_shell_safe_json({'job_id': job.id, **arguments})}"


@dataclass(frozen=True)
class Home23(Scheduler):
    name = "home23"
    title = "Home23"
    has_job_list = True
    dialect = CronDialect(_rewrite_home23_term, lambda day, weekday: True, supports_macros=False)
    interval_rules = IntervalSchedule(30, tick_seconds=30)
    allows_overlap = False
    apply_instructions = (
        "Lines that start with cron_ are tool calls for the agent, not shell commands."
    )
    invalid_schedule_note = "Once it is due, it stops every other job from running too."

    shared_jobs_file: str = ""  # Home23 overwrites its jobs from this file at each start
    shared_job_ids: frozenset[str] = frozenset()

    def format_reschedule_command(self, job: Job, schedule: RecurringSchedule) -> str:
        if isinstance(schedule, IntervalSchedule):
            return _format_tool_call("update", job, every_ms=round(schedule.period * 1000))
        return _format_tool_call("update", job, cron_expr=schedule.expr)

    def format_job_command(self, verb: CommandVerb, job: Job) -> str:
        return _format_tool_call("delete" if verb == "remove" else verb, job)

    def get_command_caveat(self, job: Job) -> str | None:
        if job.id not in self.shared_job_ids:
            return None
        return (
            f"# Make the same change to {format_shell_safe_json(job.id)} "
            f"in {format_shell_safe_json(self.shared_jobs_file)}, "
            "or the next restart undoes it."
        )


class _Home23LogRecord(msgspec.Struct, rename="camel", gc=False):
    """A line of a job's log. `decision` and `outcome` are decoded lazily."""

    timestamp: datetime
    duration_ms: Annotated[float, msgspec.Meta(ge=0, lt=1e11)] | None = None
    status: str | None = None
    error: str | None = None
    withheld: bool | None = None
    response: object = None
    decision: msgspec.Raw = msgspec.Raw(b"{}")
    outcome: msgspec.Raw = msgspec.Raw(b"{}")

    def __post_init__(self) -> None:
        if self.duration_ms is None and self.status is None and not self.withheld:
            raise ValueError("not a run record")
        if not self.timestamp.tzinfo:
            self.timestamp = self.timestamp.replace(tzinfo=UTC)


def find_home23_source(path: Path) -> SourceLocation | None:
    """Return the installation whose instance, `conversations/` or jobs file is `path`."""
    if relocated_source := _find_relocated_instance(
        path.parent if path.name == "conversations" else path
    ):
        return relocated_source
    for jobs_file in (path / "conversations" / JOBS_FILE, path / JOBS_FILE, path):
        if (
            jobs_file.suffix in (".json", ".json5")
            and is_file(jobs_file)
            and _is_home23_jobs_file(jobs_file)
        ):
            return SourceLocation.from_entry_path(
                read_home23, jobs_file, "conversations", JOBS_FILE
            )
    return None


def _is_home23_jobs_file(path: Path) -> bool:
    """Identify the file by its name or its log directory, and by its payload kinds."""
    if not (path.name.startswith("cron-jobs") or is_dir(path.with_name("cron-runs"))):
        return False
    entries = files.read_job_entries(path)
    if not entries:
        return path.name == JOBS_FILE
    return bool(get_payload_kinds(entries) & {*DEFAULT_TIMEOUT_SECONDS, "systemevent"})


def _find_relocated_instance(directory: Path) -> SourceLocation | None:
    """Return the instance at `directory` if `system.instanceRoot` puts its data elsewhere.

    Stale copies of the data may remain in `directory`.
    """
    if directory.parent.name != "instances":
        return None
    config_path = directory / "config.yaml"
    instance_root = parse_text(
        get_nested_value(files.read_yaml_settings(config_path), "system", "instanceRoot")
    ).strip()
    if not instance_root or Path(instance_root).resolve() == directory:
        return None
    jobs_file = Path(instance_root, "conversations", JOBS_FILE)
    if not is_file(jobs_file):
        raise InputError(
            f"{config_path}: `system.instanceRoot` leads to {jobs_file}, which is not here. "
            "Point at a copy of it."
        )
    state_directory = directory / "workspace/cron"
    if not any(state_directory.glob("cronloop-*")):
        state_directory = Path(instance_root, "workspace/cron")
    return SourceLocation(
        read_home23,
        root=directory,
        entry_path=jobs_file,
        source=directory,
        state_directory=state_directory,
    )


def read_home23(location: SourceLocation, policy: Policy) -> MeshBuilder:
    """Read the jobs and run logs of the instance at `location`."""
    root = location.root
    jobs_directory = location.entry_path.parent
    home_directory = root.parent.parent if root.parent.name == "instances" else root
    data_directory = jobs_directory.parent if jobs_directory.name == "conversations" else root
    default_paths = SearchPaths.from_root(data_directory)
    search_paths = replace(
        default_paths,
        script_roots=(*default_paths.script_roots, home_directory),
        pursuits_file=data_directory / "brain/agency/pursuits.jsonl",
    )
    builder = MeshBuilder(_build_home23_scheduler(home_directory, root), search_paths)
    files.add_job_entries(
        builder, location.entry_path, files.read_job_entries(location.entry_path), _parse_home23_job
    )

    log_directory = jobs_directory / "cron-runs"
    outer_log_directory = data_directory / "cron-runs"
    if not is_dir(log_directory):
        log_directory = outer_log_directory
    elif log_directory != outer_log_directory and is_dir(outer_log_directory):
        builder.notes.append(
            "The instance's own cron-runs/ is ignored: Home23 writes to conversations/cron-runs/."
        )
    if is_dir(log_directory):
        for path in sorted(log_directory.iterdir()):
            if path.suffix == ".jsonl" and not path.name.startswith("._"):
                _add_home23_log_and_update_job(builder, path)
    return builder


def _build_home23_scheduler(home_directory: Path, root: Path) -> Home23:
    """Return the scheduler, with the installation-wide jobs that override this instance's."""
    shared_jobs_file = home_directory / "config" / JOBS_FILE
    if not is_file(shared_jobs_file):
        return Home23()
    settings = {}
    for config_path in (home_directory / "config/home.yaml", root / "config.yaml"):
        settings.update(coerce_dict(files.read_yaml_settings(config_path).get("scheduler")))
    entries = (
        [] if settings.get("loadInstallJobs") is False else files.read_job_entries(shared_jobs_file)
    )
    return Home23(
        shared_jobs_file=str(shared_jobs_file), shared_job_ids=frozenset(map(parse_job_id, entries))
    )


def _parse_home23_job(entry: dict[str, Any]) -> Job:
    kind = parse_keyword(get_nested_value(entry, "payload", "kind"))
    fields = parse_common_job_fields(entry, Home23(), DEFAULT_TIMEOUT_SECONDS.get(kind))
    if not entry.get("enabled"):  # Home23 runs a job only if `enabled` is present and true
        fields["state"] = "disabled"
    raw_schedule = fields["raw_schedule"]
    if (
        isinstance(fields["schedule"], IntervalSchedule)
        and parse_finite_number(raw_schedule.get("anchorMs")) is not None
    ):
        # A run starts just after its slot, so the first slot that is a full interval later is two
        # slots ahead.
        fields["schedule"] = replace(fields["schedule"], periods_per_run=2)
    agency = coerce_dict(entry.get("agency"))
    default_timezone = "America/New_York" if raw_schedule.get("kind") == "cron" else None
    return Job(
        **fields,
        category=CATEGORIES_BY_KIND.get(kind, "other"),
        timezone=parse_text(raw_schedule.get("tz")) or default_timezone,
        delivers_output=get_nested_value(entry, "delivery", "mode") in ("summary", "full"),
        pursuit=parse_text(agency.get("pursuitId")) or None,
        is_auto_disabled=fields["state"] == "disabled" and bool(agency.get("retireReason")),
    )


def _add_home23_log_and_update_job(builder: MeshBuilder, path: Path) -> None:
    """Add the records at `path` to `builder`, and update their job from the newest ones."""
    log_job_id = parse_text(path.stem)
    job = builder.jobs.get(log_job_id)
    recent_records: list[_Home23LogRecord] = []
    for batch in filter(None, files.read_json_lines(path, _Home23LogRecord, builder.stats)):
        _add_log_batch(
            builder, log_job_id, batch, job.timeouts.configured_or_default if job else None
        )
        runs = (record for record in reversed(batch) if not record.withheld)
        recent_records = list(islice(runs, _RECENT_RUN_COUNT))[::-1] or recent_records or batch[-1:]
    if recent_records:
        job = (
            _update_job_from_records(job, recent_records)
            if job
            else _build_deleted_job(log_job_id, recent_records[-1])
        )
        builder.jobs[job.id] = job


def _add_log_batch(
    builder: MeshBuilder, log_job_id: str, batch: list[_Home23LogRecord], timeout: float | None
) -> None:
    starts = [record.timestamp.timestamp() for record in batch]
    seconds = np.array([record.duration_ms for record in batch], float) / 1000  # None becomes NaN
    # Fast path: nearly every run is `Outcome.OK`, which is 0, and needs no function call.
    outcomes = [
        0
        if record.status == "ok" and not record.withheld
        else int(_classify_home23_outcome(record, timeout))
        for record in batch
    ]
    reasons, messages = np.full((2, len(batch)), MISSING_CODE)
    for index, outcome in enumerate(outcomes):
        if outcome in _OUTCOMES_WITH_REASON:
            reasons[index] = FAILURE_REASONS.index(classify_failure(batch[index].error or ""))
            messages[index] = builder.encode_message(batch[index].error)
        elif isinstance(response := batch[index].response, str):
            messages[index] = builder.encode_message(response)
    builder.add_columns(log_job_id, starts, seconds, outcomes, reason=reasons, message=messages)


def _build_deleted_job(log_job_id: str, last_record: _Home23LogRecord) -> Job:
    """Build a job that is in no jobs file from its `last_record`."""
    decision = parse_json_object(bytes(last_record.decision))
    kind = parse_keyword(decision.get("payloadKind"))
    return Job(
        id=log_job_id,
        name=parse_text(decision.get("jobName")) or log_job_id,
        category=CATEGORIES_BY_KIND.get(kind, "other"),
        state="deleted",
        timeouts=JobTimeouts(_parse_run_timeout(last_record), DEFAULT_TIMEOUT_SECONDS.get(kind)),
    )


def _update_job_from_records(job: Job, recent_records: list[_Home23LogRecord]) -> Job:
    """Return `job` with the delivery status, edit time and interval of `recent_records`."""
    last_record = recent_records[-1]
    delivery_status = get_nested_value(
        parse_json_object(bytes(last_record.outcome)), "layers", "delivery", "status"
    )
    job = replace(job, last_run=replace(job.last_run, undelivered=delivery_status == "failed"))
    starts = [record.timestamp.timestamp() for record in recent_records]
    # A different timeout means that the job was edited after that run.
    if _parse_run_timeout(last_record) not in (None, job.timeouts.configured_or_default):
        job = replace(job, edited_at=max(job.edited_at or 0, starts[-1] + 1))
    if isinstance(job.schedule, IntervalSchedule) and len(starts) > 1:
        interval_ratio = compute_median(np.diff(starts)) / job.schedule.shortest_gap
        if (
            abs(interval_ratio - 1) < 0.05
        ):  # the anchor does not cause every other slot to be skipped
            return replace(job, schedule=replace(job.schedule, periods_per_run=1))
    return job


def _classify_home23_outcome(record: _Home23LogRecord, timeout: float | None) -> Outcome:
    if record.withheld:
        return Outcome.WITHHELD
    status = parse_keyword(record.status)
    error = normalize_error_message(record.error or "")
    if status == "skipped":
        return Outcome.SKIPPED
    if not error and status in ("", "ok"):
        return Outcome.OK
    if status == "cancelled" or is_cancellation_message(error):
        return Outcome.CANCELLED
    if error.startswith("interrupted:"):
        return Outcome.INTERRUPTED
    # A job's error may mention an unrelated timeout, such as a connection's. The scheduler's
    # timeout is identified by a duration close to `timeout`.
    seconds = (record.duration_ms or 0) / 1000
    timeout = _parse_run_timeout(record) or timeout or math.inf
    reports_timeout = re.search(r"timed? ?out", error[:200]) and seconds >= 0.9 * timeout
    was_killed = error.startswith("command timed out") or timeout < seconds <= timeout + 0.5
    return Outcome.TIMEOUT if reports_timeout or was_killed else Outcome.ERROR


def _parse_run_timeout(record: _Home23LogRecord) -> float | None:
    """Return the timeout, in seconds, that applied when the run of `record` started."""
    decision = parse_json_object(bytes(record.decision))
    return parse_finite_number(get_nested_value(decision, "resourceContract", "maxRuntimeSeconds"))

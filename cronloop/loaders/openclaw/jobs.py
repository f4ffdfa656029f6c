"""Parsing of OpenClaw's jobs and run records, in every generation."""

import math
import re
from typing import Annotated, Any

import msgspec
import numpy as np

from cronloop.loaders.builder import RunRecord
from cronloop.loaders.deduplication import RecordArray
from cronloop.loaders.failure_reasons import (
    MESSAGE_FAILURE_PATTERN,
    classify_failure,
    is_cancellation_message,
    is_timeout_message,
    normalize_error_message,
)
from cronloop.loaders.fields import (
    coerce_dict,
    convert_epoch_ms_to_seconds,
    get_nested_value,
    parse_common_job_fields,
    parse_finite_number,
    parse_keyword,
    parse_text,
)
from cronloop.loaders.openclaw.scheduler import OpenClaw
from cronloop.loaders.usage import NO_USAGE, LoggedUsage
from cronloop.model import (
    DAY,
    HOUR,
    MAX_TIMESTAMP,
    MIN_TIMESTAMP,
    MINUTE,
    ActiveHours,
    Job,
    ObservedSchedule,
    Outcome,
    RecurringSchedule,
    TokenBasis,
)

# By payload kind.
DEFAULT_TIMEOUT_SECONDS = {
    "agentturn": 3600,
    "script": 300,
    "command": 600,
    "systemevent": 600,
    "heartbeat": 600,
}
CATEGORIES_BY_KIND = {"agentturn": "agentTurn", "command": "exec", "script": "exec"}
SYSTEM_JOB_KEY_PREFIXES = (
    "heartbeat:",
    "skill-collection-review:",
    "memory-core:memory-dreaming-promotion",
)
_INTENTIONAL_SKIP_REASONS = ("quiet-hours", "empty-heartbeat-file")  # for heartbeat jobs
_EMPTY_REPLY_MARKERS = ("no_reply", "heartbeat_ok")
# The other reason, "channel_transform", suppresses a reply that had content.
_QUIET_SUPPRESSION_REASONS = ("silent", "heartbeat", "empty")
_MAX_SCHEDULE_ERROR_COUNT = 3
_REASONS_BY_ERROR_CODE = {
    "auth": "auth",
    "auth_permanent": "auth",
    "session_expired": "auth",
    "billing": "quota",
    "rate_limit": "quota",
    "overloaded": "provider",
    "server_error": "provider",
    "tls_certificate": "provider",
    "empty_response": "provider",
    "format": "model",
    "context_overflow": "model",
    "model_not_found": "model",
}
type EpochMilliseconds = Annotated[
    float, msgspec.Meta(gt=MIN_TIMESTAMP * 1000, lt=MAX_TIMESTAMP * 1000)
]


class OpenClawTokenUsage(msgspec.Struct, gc=False):
    input_tokens: float | None = None
    output_tokens: float | None = None
    total_tokens: float | None = None
    cache_read_tokens: float | None = None
    cache_write_tokens: float | None = None

    def to_logged_usage(self) -> LoggedUsage:
        """Return the counts. In every release, `input_tokens` excludes the cache.

        Releases that do not log cache usage report the last call's prompt as `total_tokens`, but
        sum `input_tokens` over all calls. Releases that do log it omit a count of 0, and then the
        parts add up to `total_tokens`.
        """
        cache_counts = (self.cache_read_tokens, self.cache_write_tokens)
        total = self.total_tokens or 0
        parts_sum = sum(filter(None, (self.input_tokens, self.output_tokens, *cache_counts)))
        usage = NO_USAGE._replace(input=self.input_tokens, output=self.output_tokens)
        if total != parts_sum and cache_counts == (None, None):
            return usage._replace(
                total=total + (self.output_tokens or 0), basis=TokenBasis.LAST_CALL
            )
        return usage._replace(
            total=max(total, parts_sum),
            cache_read=self.cache_read_tokens or 0,
            cache_write=self.cache_write_tokens,
        )


class OpenClawRunEntry(msgspec.Struct, rename="camel", gc=False, kw_only=True):
    """A run, as stored in a log line, an `entry_json` column or a `detail_json` column."""

    status: str | None = None
    error: str | None = None
    summary: object = None
    error_reason: str | None = None
    delivery_error: str | None = None
    delivered: object = None
    delivery_suppression_reason: object = None
    run_at_ms: EpochMilliseconds | None = None
    next_run_at_ms: object = None
    duration_ms: Annotated[float, msgspec.Meta(ge=0, lt=1e11)] | None = None
    model: str | None = None
    provider: object = None
    usage: OpenClawTokenUsage | None = None
    kind: str | None = None
    store_key: str | None = None

    def to_record(self, job_id: str, ended_ms: float) -> RunRecord:
        duration_ms = self.duration_ms
        if duration_ms is None and self.run_at_ms and ended_ms >= self.run_at_ms:
            duration_ms = ended_ms - self.run_at_ms
        start = (self.run_at_ms or ended_ms - (duration_ms or 0)) / 1000
        seconds = None if duration_ms is None else duration_ms / 1000
        outcome = self._classify_outcome()
        if outcome == Outcome.OK:
            message = self.delivery_error or parse_text(self.summary).strip()
        elif outcome == Outcome.IDLE:
            message = None
        else:
            message = self.error or self.delivery_error
        is_quiet = (
            parse_keyword(self.summary) in _EMPTY_REPLY_MARKERS
            or self.delivery_suppression_reason in _QUIET_SUPPRESSION_REASONS
        )
        # Until `fill_in_start_delays` has run, `late` holds the seconds until the next scheduled
        # run.
        next_due_time = convert_epoch_ms_to_seconds(self.next_run_at_ms)
        return RunRecord(
            job_id,
            start,
            seconds,
            outcome,
            reason=self._classify_reason(outcome),
            model=self.model,
            provider=parse_text(self.provider),
            usage=self.usage.to_logged_usage() if self.usage else NO_USAGE,
            message=message,
            quiet=is_quiet and outcome == Outcome.OK,
            late=next_due_time and next_due_time - start,
        )

    def _classify_outcome(self) -> Outcome:
        status = parse_keyword(self.status)
        error = self.error or ""
        if status in ("skipped", "superseded"):
            is_intentional = error.endswith(_INTENTIONAL_SKIP_REASONS) if error else self.summary
            return Outcome.IDLE if is_intentional else Outcome.SKIPPED
        if status == "ok" or not (status or error):
            return Outcome.OK
        if (
            status == "interrupted"
            or "job interrupted by gateway restart" in normalize_error_message(error)
        ):
            return Outcome.INTERRUPTED
        if status == "cancelled" or is_cancellation_message(error):
            return Outcome.CANCELLED
        return Outcome.TIMEOUT if is_timeout_message(error) else Outcome.ERROR

    def _classify_reason(self, outcome: Outcome) -> str | None:
        if self.delivery_error and (outcome == Outcome.OK or not self.error):
            return "delivery"
        if outcome in (Outcome.OK, Outcome.CANCELLED, Outcome.IDLE):
            return None
        error = self.error or ""
        # OpenClaw may derive `error_reason` from a command's output, which does not describe the
        # run.
        error_code = (
            ""
            if normalize_error_message(error) == "command failed"
            else parse_keyword(self.error_reason)
        )
        reason = _REASONS_BY_ERROR_CODE.get(error_code) or classify_failure(error)
        if error_code == "timeout" and reason in ("tool", "other"):
            # OpenClaw also reports network errors as "timeout".
            return "provider" if error else "timeout"
        is_unsent = re.search(MESSAGE_FAILURE_PATTERN, normalize_error_message(error))
        if reason == "delivery" and self.delivered is True and not is_unsent:
            return "tool"  # a retry delivered the message
        return reason


def fill_in_start_delays(records: RecordArray) -> None:
    """Set the `late` column of `records` in place, from each previous record's next due time."""
    delays = np.diff(records["start"]) - records["late"][:-1]
    # An early run was started manually, and a delay of a day or more means a disabled job.
    is_scheduled = (np.diff(records["job"]) == 0) & (delays > -MINUTE) & (delays < DAY)
    records["late"][1:] = np.where(is_scheduled, np.maximum(delays, 0), np.nan)
    records["late"][:1] = np.nan


def parse_openclaw_job(entry: dict[str, Any]) -> Job:
    """Build a job from a `jobs.json` entry, or from a database row in that format."""
    payload = coerce_dict(entry.get("payload"))
    kind = parse_keyword(payload.get("kind"))
    has_no_timeout = parse_finite_number(payload.get("timeoutSeconds")) == 0
    timeout = math.inf if has_no_timeout else DEFAULT_TIMEOUT_SECONDS.get(kind)
    fields = parse_common_job_fields(entry, OpenClaw(), timeout)
    # A trigger's schedule gives the rate of its checks, and a paced job sets its own.
    if (entry.get("trigger") or entry.get("pacing")) and isinstance(
        fields["schedule"], RecurringSchedule
    ):
        fields["schedule"] = ObservedSchedule()

    waits_for_heartbeat = kind == "systemevent" and entry.get("wakeMode") == "next-heartbeat"
    declaration_key = parse_text(entry.get("declarationKey"))
    is_heartbeat_task = declaration_key.startswith("heartbeat-task:")

    delivery_mode = get_nested_value(entry, "delivery", "mode")
    announces_by_default = kind == "agentturn" and entry.get("sessionTarget") == "isolated"
    delivers = (
        delivery_mode == "announce"
        if delivery_mode
        else payload.get("deliver", announces_by_default)
    )

    state = coerce_dict(entry.get("state"))
    schedule_error_count = parse_finite_number(state.get("scheduleErrorCount")) or 0
    is_auto_disabled = (
        state.get("autoDisabled") or schedule_error_count >= _MAX_SCHEDULE_ERROR_COUNT
    )
    return Job(
        **fields,
        category=CATEGORIES_BY_KIND.get(kind, "other"),
        timezone=parse_text(fields["raw_schedule"].get("tz")) or None,
        is_timed=is_heartbeat_task or not waits_for_heartbeat,
        shares_turns=is_heartbeat_task or kind == "heartbeat",
        is_system_owned=kind == "heartbeat" or declaration_key.startswith(SYSTEM_JOB_KEY_PREFIXES),
        delivers_output=bool(delivers),
        active_hours=_parse_active_hours(coerce_dict(entry.get("activeHours"))),
        is_auto_disabled=fields["state"] == "disabled" and bool(is_auto_disabled),
    )


def _parse_active_hours(raw_hours: dict[str, Any]) -> ActiveHours | None:
    bound_seconds = [
        int(time_match[1]) * HOUR + int(time_match[2]) * MINUTE
        for key in ("start", "end")
        if (time_match := re.fullmatch(r"(\d\d?):(\d\d)", parse_keyword(raw_hours.get(key))))
    ]
    if len(bound_seconds) < 2:
        return None
    start, end = bound_seconds
    return ActiveHours(start, end, parse_text(raw_hours.get("timezone")))

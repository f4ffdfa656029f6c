"""Lenient parsers for the fields of a jobs file, whether generated or edited manually."""

import json
import math
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from cronloop.loaders.failure_reasons import is_undelivered
from cronloop.model import (
    MAX_TIMESTAMP,
    MIN_TIMESTAMP,
    InvalidSchedule,
    JobDefinition,
    JobTimeouts,
    LastRun,
    ObservedSchedule,
    OneShotSchedule,
    Schedule,
    Scheduler,
)

_METADATA_KEY_PATTERN = re.compile(
    r"id|jobId|name|displayName|description|enabled|status|repeat|agency|schedule.*"
    r"|.*(state|_at|AtMs|_claim|_streak)|last_.*|paused_.*"
)
_MAX_SAVE_DELAY_SECONDS = 5  # from the end of a run until its state is saved


def parse_job_id(entry: Any) -> str:
    """Return the id of `entry`, or "" if it has none or is not an object."""
    entry = coerce_dict(entry)
    return parse_text(entry.get("id")) or parse_text(entry.get("jobId"))


def parse_text(value: Any) -> str:
    """Return `value` as text that encodes to UTF-8, or "" unless it is a string or number."""
    if not isinstance(value, str | int | float):
        return ""
    return str(value).encode(errors="replace").decode()


def parse_keyword(value: Any) -> str:
    """Return `value` as stripped, lower-case text."""
    return parse_text(value).strip().lower()


def parse_finite_number(value: Any) -> float | None:
    """Return a number or numeric string as a finite float, or None."""
    try:
        return float(value) if math.isfinite(float(value)) else None
    except TypeError, ValueError, OverflowError:
        return None


def convert_epoch_ms_to_seconds(milliseconds: Any) -> float | None:
    """Convert Unix time in `milliseconds` to seconds, or return None if it is out of range."""
    value = parse_finite_number(milliseconds)
    return value / 1000 if value and MIN_TIMESTAMP < value / 1000 < MAX_TIMESTAMP else None


def parse_iso_datetime(value: Any) -> datetime | None:
    """Parse ISO 8601 text, or return None if `value` is invalid or out of range.

    A time without a UTC offset is in this host's time zone, as in old Hermes files.
    """
    try:
        parsed = datetime.fromisoformat(parse_text(value))
    except ValueError:
        return None
    if not 1973 < parsed.year < 2109:
        return None
    return parsed if parsed.tzinfo else parsed.astimezone()


def parse_iso_timestamp(value: Any) -> float | None:
    """Parse ISO 8601 text to Unix time in seconds, or return None."""
    parsed = parse_iso_datetime(value)
    return parsed.timestamp() if parsed else None


def coerce_dict(value: Any) -> dict[str, Any]:
    """Return `value` if it is a dict, else an empty dict."""
    return value if isinstance(value, dict) else {}


def parse_json_object(json_text: Any) -> dict[str, Any]:
    """Parse `json_text`, returning an empty dict if it is invalid or not an object."""
    try:
        return coerce_dict(json.loads(json_text or "{}"))
    except ValueError, RecursionError:
        return {}


def parse_enabled_flag(value: Any) -> bool:
    """Parse an `enabled` field. A missing value means true."""
    return value not in (False, "false", "False", "FALSE")


def iterate_json_strings(value: Any) -> Iterator[str]:
    """Yield every string nested in the JSON `value`."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
        pending.extend(reversed(list_json_children(item)))


def list_json_children(value: Any) -> list[Any]:
    """Return the items of an array, or the values of an object."""
    return value if isinstance(value, list) else list(coerce_dict(value).values())


def get_nested_value(value: Any, *keys: str) -> Any:
    """Return `value[key][key]…`, or None if a level is missing or is not an object."""
    for key in keys:
        value = coerce_dict(value).get(key)
    return value


def get_payload_kinds(entries: list[Any]) -> set[str]:
    return {parse_keyword(get_nested_value(entry, "payload", "kind")) for entry in entries}


def serialize_non_metadata_job_fields(entry: dict[str, Any]) -> str:
    """Return the non-metadata fields of `entry` as canonical JSON.

    Unknown fields are included, because they may affect what the job does.
    """
    settings = {
        key: value
        for key, value in entry.items()
        if value and not _METADATA_KEY_PATTERN.fullmatch(key)
    }
    return json.dumps(settings, sort_keys=True, default=str)


def parse_common_job_fields(
    entry: dict[str, Any], scheduler: Scheduler, default_timeout: float | None
) -> dict[str, Any]:
    """Return `Job` keyword arguments from the fields that Home23 and OpenClaw share."""
    state = coerce_dict(entry.get("state"))
    raw_schedule = coerce_dict(entry.get("schedule"))
    payload = coerce_dict(entry.get("payload"))

    status = state.get("lastRunStatus") or state.get("lastStatus")
    error = parse_text(state.get("lastError"))
    delivery_error = parse_text(state.get("lastDeliveryError"))
    last_start = convert_epoch_ms_to_seconds(state.get("lastRunAtMs"))
    # `lastDurationMs` is 0 after a withheld run.
    duration_seconds = (parse_finite_number(state.get("lastDurationMs")) or 0) / 1000
    has_duration = duration_seconds > 0 and status != "skipped" and "interrupted by" not in error
    running_since = convert_epoch_ms_to_seconds(
        state.get("runningAtMs") or state.get("inFlightSinceMs")
    )

    # `updatedAtMs` also changes at the end of every run, so only a later value marks an edit.
    edited_at = convert_epoch_ms_to_seconds(state.get("scheduleActivatedAtMs"))
    updated_at = convert_epoch_ms_to_seconds(entry.get("updatedAtMs"))
    if updated_at and updated_at > (last_start or 0) + duration_seconds + _MAX_SAVE_DELAY_SECONDS:
        edited_at = max(edited_at or 0, updated_at)

    payload_values = [value for key, value in sorted(payload.items()) if key != "kind"]
    payload_text = "\n".join(iterate_json_strings([payload_values, entry.get("trigger")]))
    return {
        "id": parse_job_id(entry),
        "name": parse_text(entry.get("name")) or parse_job_id(entry),
        "state": "enabled" if parse_enabled_flag(entry.get("enabled")) else "disabled",
        "schedule": _parse_common_schedule(raw_schedule, scheduler),
        "raw_schedule": raw_schedule,
        "timeouts": JobTimeouts(
            parse_finite_number(payload.get("timeoutSeconds")) or None, default_timeout
        ),
        "created_at": convert_epoch_ms_to_seconds(entry.get("createdAtMs")),
        "edited_at": edited_at,
        "last_run": LastRun(
            start=last_start,
            seconds=duration_seconds if has_duration else None,
            failed=status == "error",
            consecutive_failures=int(parse_finite_number(state.get("consecutiveErrors")) or 0),
            undelivered=is_undelivered(error, delivery_error),
            error=error or delivery_error,
        ),
        "next_run_at": convert_epoch_ms_to_seconds(state.get("nextRunAtMs")),
        "open_run_starts": (running_since,) if running_since else (),
        "definition": JobDefinition(payload_text, serialize_non_metadata_job_fields(entry), entry),
    }


def _parse_common_schedule(raw_schedule: dict[str, Any], scheduler: Scheduler) -> Schedule:
    kind = parse_keyword(raw_schedule.get("kind"))
    expression = parse_text(raw_schedule.get("expr")) or parse_text(raw_schedule.get("cron"))
    if kind == "every" or (not kind and "everyMs" in raw_schedule):
        return scheduler.build_interval_schedule(
            (parse_finite_number(raw_schedule.get("everyMs")) or 0) / 1000
        )
    if kind == "cron" or (not kind and expression):
        return scheduler.parse_cron_schedule(expression)
    if kind == "at" or (not kind and {"at", "atMs"} & raw_schedule.keys()):
        return OneShotSchedule(
            convert_epoch_ms_to_seconds(raw_schedule.get("atMs"))
            or parse_iso_timestamp(raw_schedule.get("at"))
        )
    return (
        ObservedSchedule()
        if kind
        else InvalidSchedule("its schedule is not an object with a `kind`")
    )

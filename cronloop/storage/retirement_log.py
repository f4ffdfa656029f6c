"""The append-only retirement log, and the backup of the definitions of retired jobs."""

import json
import re
from dataclasses import dataclass, replace
from datetime import date

import msgspec

from cronloop.control import RetirementOutcome
from cronloop.loaders.paths import exists
from cronloop.model import InputError, Job, Scheduler, escape_markdown
from cronloop.storage.files import (
    VersionedFile,
    read_versioned_json,
    validate_format_version,
    write_atomically,
)
from cronloop.storage.state_directory import StateDirectory

RETIREMENT_LOG_FILE = "retirement-log.md"
RETIRED_DEFINITIONS_FILE = "cronloop-retired.json"
RETIREMENT_FORMAT_VERSION = 1  # of both files
_MARKER_PATTERN = re.compile(r"\s*<!-- cronloop (.*?)(?:-->)?\s*")
_LOG_HEADER = """# Retirement log
cronloop appends each decision here. Add your own notes anywhere, and leave its `<!-- -->` \
comments as they are:
it counts the quarter's retirements from them.
"""


@dataclass(frozen=True)
class LoggedDecision:
    """A retirement decision, as it is serialized in the log."""

    job_id: str
    day: date
    outcome: RetirementOutcome
    deferred: bool


@dataclass(frozen=True)
class RetirementLogEntry:
    """A retirement decision, with its human-readable title and facts."""

    decision: LoggedDecision
    title: str
    facts: dict[str, str]


def read_retirement_log(
    state_directory: StateDirectory | None, scheduler: Scheduler
) -> list[LoggedDecision]:
    if not state_directory or not exists(
        path := state_directory.resolve_read_path(RETIREMENT_LOG_FILE)
    ):
        return []
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.")

    decisions = []
    for line_number, line in enumerate(text.split("\n"), 1):
        if marker := _MARKER_PATTERN.fullmatch(line):
            try:
                fields = msgspec.json.decode(marker[1].partition("-->")[0], type=dict[str, object])
                validate_format_version(path, fields.get("format"), RETIREMENT_FORMAT_VERSION)
                decision = msgspec.convert(fields, LoggedDecision)
            except msgspec.DecodeError:
                raise InputError(
                    f"{path}: the comment on line {line_number} is damaged. Restore or delete it."
                ) from None
            decisions.append(replace(decision, job_id=scheduler.normalize_job_id(decision.job_id)))
    return decisions


def append_changed_retirement_entries(
    state_directory: StateDirectory, entries: list[RetirementLogEntry], scheduler: Scheduler
) -> None:
    """Append the `entries` that differ from their job's last logged decision.

    The caller must hold the lock on `state_directory`.
    """
    latest_decisions = {
        logged_decision.job_id: logged_decision
        for logged_decision in read_retirement_log(state_directory, scheduler)
    }

    def is_new_decision(decision: LoggedDecision) -> bool:
        last_decision = latest_decisions.get(decision.job_id)
        return last_decision is None or replace(last_decision, day=decision.day) != decision

    if new_text := "".join(
        _format_log_entry(entry) for entry in entries if is_new_decision(entry.decision)
    ):
        path = state_directory.resolve_read_path(RETIREMENT_LOG_FILE)
        existing_content = path.read_bytes() + b"\n" if exists(path) else _LOG_HEADER.encode()
        write_atomically(
            state_directory.path / RETIREMENT_LOG_FILE, existing_content + new_text.encode()
        )


def _format_log_entry(entry: RetirementLogEntry) -> str:
    marker = msgspec.json.encode(
        {"format": RETIREMENT_FORMAT_VERSION} | vars(entry.decision)
    ).decode()
    marker = marker.replace("<", "\\u003c").replace(">", "\\u003e")
    facts = "".join(f"- {name}: {escape_markdown(fact)}\n" for name, fact in entry.facts.items())
    return f"\n## {escape_markdown(entry.title)}\n\n<!-- cronloop {marker} -->\n\n{facts}"


class _SavedJobDefinition(msgspec.Struct):
    job_id: str
    day: date
    definition: object


class _RetiredDefinitionsFile(VersionedFile):
    jobs: list[_SavedJobDefinition]


def append_changed_job_definitions(
    state_directory: StateDirectory, jobs: list[Job], day: date
) -> None:
    """Append the definition of each of `jobs` that differs from its last saved version.

    The file is readable only by its owner, because definitions contain prompts.
    """
    path = state_directory.path / RETIRED_DEFINITIONS_FILE
    stored_file = read_versioned_json(
        path, _RetiredDefinitionsFile, RETIREMENT_FORMAT_VERSION, "move it away"
    ) or _RetiredDefinitionsFile(RETIREMENT_FORMAT_VERSION, [])
    latest_definitions = {saved_job.job_id: saved_job.definition for saved_job in stored_file.jobs}
    new_definitions = [
        _SavedJobDefinition(job.id, day, job.definition.raw_entry)
        for job in jobs
        if latest_definitions.get(job.id) != job.definition.raw_entry
    ]
    if new_definitions:
        stored_file.jobs += new_definitions
        content = json.dumps(msgspec.to_builtins(stored_file), indent=2, ensure_ascii=False)
        write_atomically(path, content.encode(errors="replace") + b"\n", private=True)

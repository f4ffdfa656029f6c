"""Loader for OpenClaw: the SQLite store of generations 3 and 4, and the earlier JSON files."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from cronloop.loaders import files
from cronloop.loaders.builder import MeshBuilder, SearchPaths, SourceLocation
from cronloop.loaders.fields import (
    coerce_dict,
    get_nested_value,
    get_payload_kinds,
    list_json_children,
    parse_job_id,
    parse_text,
)
from cronloop.loaders.openclaw.database import read_openclaw_database
from cronloop.loaders.openclaw.jobs import (
    DEFAULT_TIMEOUT_SECONDS,
    EpochMilliseconds,
    OpenClawRunEntry,
    fill_in_start_delays,
    parse_openclaw_job,
)
from cronloop.loaders.openclaw.scheduler import OpenClaw
from cronloop.loaders.parse_stats import SkipReason
from cronloop.loaders.paths import is_dir, is_file
from cronloop.model import MISSING_CODE, InputError, Job, JobTimeouts, Policy

DATABASE_PATH = Path("state", "openclaw.sqlite")


class _OpenClawLogLine(OpenClawRunEntry, kw_only=True):
    """A line of a log in `runs/`."""

    job_id: Annotated[str, Meta(min_length=1)]
    ts: EpochMilliseconds
    action: Literal["finished"]


def find_openclaw_source(path: Path) -> SourceLocation | None:
    """Return the installation whose database, jobs file or state directory is `path`."""
    if is_file(path):
        return _find_source_from_file(path)
    root = path.parent if path.name in ("cron", "state") else path
    for database_path in (root / DATABASE_PATH, path / DATABASE_PATH.name):
        if is_file(database_path):
            return SourceLocation(read_openclaw, root, database_path, root)
    if is_file(root / "openclaw.json") and (
        jobs_file := find_file_or_newest_migrated_copy(resolve_jobs_file_path(root))
    ):
        return SourceLocation(read_openclaw, root, jobs_file, root)
    for directory in (root / "cron", path):
        if jobs_file := find_file_or_newest_migrated_copy(directory / "jobs.json"):
            return _find_source_from_jobs_file(jobs_file)
    return None


def _find_source_from_file(path: Path) -> SourceLocation | None:
    is_database = path.suffix in (".sqlite", ".sqlite3", ".db")
    if is_database and not path.name.startswith(("cronloop", "state.db")):
        return SourceLocation.from_entry_path(read_openclaw, path, "state", DATABASE_PATH.name)
    # A jobs file with the default name is resolved through its directory, where a database may have
    # superseded it.
    has_default_name = re.fullmatch(r"jobs(-quarantine)?\.json", path.name)
    if (
        path.suffix in (".json", ".json5")
        and not has_default_name
        and files.has_key_text(path, "payload")
    ):
        return _find_source_from_jobs_file(path)
    return None


def _find_source_from_jobs_file(path: Path) -> SourceLocation | None:
    """Identify the file by its payload kinds, because other schedulers also have a jobs.json."""
    entries = files.read_job_entries(path)
    is_new_installation = not entries and path.match("cron/jobs.json*")
    if is_new_installation or get_payload_kinds(entries) & DEFAULT_TIMEOUT_SECONDS.keys():
        return SourceLocation.from_entry_path(read_openclaw, path, "cron", "jobs.json")
    return None


def read_openclaw(location: SourceLocation, policy: Policy) -> MeshBuilder:
    """Read the jobs and runs from the database, if there is one, and from any run logs."""
    builder = MeshBuilder(OpenClaw(home=location.root), _build_search_paths(location.root))
    if ".json" in location.entry_path.name:
        jobs_file = location.entry_path
        _add_jobs_from_openclaw_file(builder, jobs_file)
    else:
        jobs_file = resolve_jobs_file_path(location.root)
        read_openclaw_database(builder, location.entry_path, jobs_file)
        if is_file(jobs_file):
            note = f"{jobs_file.name} is stale and ignored: OpenClaw runs from its database."
            if not builder.jobs:
                note += " The database has no jobs: `openclaw doctor --fix` imports them."
            builder.notes.append(note)
    _add_runs_from_openclaw_logs(builder, jobs_file.parent / "runs")
    _add_jobs_known_only_from_records(builder)
    fill_in_start_delays(builder.get_records())
    return builder


def _add_jobs_known_only_from_records(builder: MeshBuilder) -> None:
    """Add the jobs that have only records.

    A deleted job has no payload, so it is classified as an agent turn if its runs name a model.
    """
    records = builder.get_records()
    job_codes_with_model = set(records["job"][records["model"] != MISSING_CODE].tolist())
    timeouts = JobTimeouts(default=DEFAULT_TIMEOUT_SECONDS["agentturn"])  # the longest default
    for job_id, job_code in builder.job_codes.items():
        if job_id not in builder.jobs:
            category = "agentTurn" if job_code in job_codes_with_model else "other"
            builder.add_job(Job(job_id, job_id, category, "deleted", timeouts=timeouts))


def _read_config_section(root: Path, section: str) -> dict[str, Any]:
    """Read `section` of openclaw.json, which can relocate the jobs file and workspaces."""
    path = root / "openclaw.json"
    document = files.read_json_file(path) if is_file(path) else None
    return coerce_dict(get_nested_value(document, section))


def _build_search_paths(root: Path) -> SearchPaths:
    agent_settings = _read_config_section(root, "agents")
    entries = [
        agent_settings.get("defaults"),
        *list_json_children(agent_settings.get("entries")),
        *list_json_children(agent_settings.get("list")),
    ]
    workspaces = sorted(root.glob("workspace*/"))
    root_workspaces = set(workspaces)
    for entry in entries:
        configured_workspace = parse_text(get_nested_value(entry, "workspace"))
        if not configured_workspace:
            continue
        workspace = root / Path(configured_workspace).expanduser()
        # A backup's config still names the workspace by its path on the original machine.
        is_copied = (
            workspace.parent.name.startswith(".openclaw")
            and root / workspace.name in root_workspaces
        )
        if not is_copied:
            workspaces.append(workspace)
    return replace(
        SearchPaths.from_root(root), workspaces=tuple(workspaces), script_roots=(root, *workspaces)
    )


def resolve_jobs_file_path(root: Path) -> Path:
    """Return the configured or default path of `jobs.json`, whether or not it exists."""
    configured_path = Path(parse_text(_read_config_section(root, "cron").get("store"))).expanduser()
    return (
        configured_path
        if configured_path.is_absolute() and is_dir(configured_path.parent)
        else root / "cron" / "jobs.json"
    )


def find_file_or_newest_migrated_copy(path: Path) -> Path | None:
    """Return `path` if it exists, else its newest migrated copy (.migrated, .migrated.2, ...)."""
    numbered_suffixes = [f".migrated.{version}" for version in range(20, 1, -1)]
    versions = (
        path.with_name(path.name + suffix) for suffix in ["", *numbered_suffixes, ".migrated"]
    )
    return next(filter(is_file, versions), None)


def _add_jobs_from_openclaw_file(builder: MeshBuilder, path: Path) -> None:
    """Add the jobs at `path` to `builder`, with their states from the sibling state file."""
    entries = files.read_job_entries(path)
    stem = path.name.split(".json")[0]
    state_file = find_file_or_newest_migrated_copy(path.with_name(f"{stem}-state.json"))
    try:
        state_document = files.read_json_file(state_file) if state_file else None
        for entry in entries:
            saved_state = coerce_dict(get_nested_value(state_document, "jobs", parse_job_id(entry)))
            for key in ("state", "updatedAtMs"):
                if saved_state.get(key):
                    coerce_dict(entry)[key] = saved_state[key]
    except InputError as error:
        builder.notes.append(f"The job states are left out. {error}")
    files.add_job_entries(builder, path, entries, parse_openclaw_job)
    if ".migrated" in path.name:
        builder.notes.append(
            "Only the *.migrated files are here: "
            f"this is the install as it was when OpenClaw moved to {DATABASE_PATH}."
        )


def _add_runs_from_openclaw_logs(builder: MeshBuilder, log_directory: Path) -> None:
    """Add the runs in `log_directory`: live logs first, then those renamed by a migration."""
    paths = sorted(log_directory.iterdir()) if is_dir(log_directory) else []
    for suffix_pattern in (r"\.jsonl", r"\.jsonl\.migrated(\.\d+)?"):
        builder.start_layer()
        for path in paths:
            if not re.fullmatch(rf"(?!\._).+{suffix_pattern}", path.name):
                continue
            if path.name.startswith("undefined.") and "undefined" not in builder.jobs:
                line_count = sum(
                    len(block.splitlines()) for _, block in files.read_line_blocks(path)
                )
                builder.stats.read_count += line_count
                builder.stats.record_skipped_rows(
                    SkipReason.NO_JOB, line_count, f"runs/{path.name}"
                )
                continue
            for batch in files.read_json_lines(path, _OpenClawLogLine, builder.stats):
                builder.add_records(line.to_record(line.job_id, line.ts) for line in batch)

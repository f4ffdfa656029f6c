"""Loading of a config, and of a source together with its collected history."""

import time
import tomllib
from dataclasses import replace
from datetime import date
from pathlib import Path

from cronloop import resources
from cronloop.loaders.assembly import assemble_mesh
from cronloop.loaders.builder import MeshBuilder, SourceLocation, build_unknown_timezone_error
from cronloop.loaders.discovery import locate_source
from cronloop.model import (
    InputError,
    Mesh,
    Policy,
    format_list,
    is_scheduler_stopped,
    parse_as_of,
    validate_setting,
)
from cronloop.storage import history, shared_state_migration
from cronloop.storage.audit_paths import AuditPaths, OptionalPath, get_default_state_directory
from cronloop.storage.state_directory import StateDirectory


def read_policy(path: OptionalPath) -> Policy:
    """Read the policy from the TOML file at `path`, or return the default if `path` is empty."""
    if not path:
        return Policy()
    config_path = Path(path).expanduser().absolute()
    try:
        settings = tomllib.loads(config_path.read_text(encoding="utf-8-sig"))
        policy: Policy = validate_setting(settings, Policy, str(config_path))
    except OSError as error:
        raise InputError(
            f"{config_path}: {error.strerror}. Check the path of the config."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{config_path}: not valid TOML ({error}). Fix it and save it as UTF-8."
        ) from None
    workspaces = [
        str(config_path.parent / Path(workspace).expanduser()) for workspace in policy.workspaces
    ]
    return policy.replace(workspaces=workspaces)


def read_source_with_history(
    source: OptionalPath,
    policy: Policy,
    as_of: str | date | None,
    config: OptionalPath,
    state: OptionalPath,
) -> tuple[Mesh, AuditPaths]:
    """Return the mesh of `source`, with any collected history merged in, and its paths."""
    as_of_time = parse_as_of(as_of) if as_of else None
    location, builder = _locate_and_read_source(source, policy)
    state_directory = _load_and_merge_history(_resolve_state_directory(location, state), builder)
    builder.drop_records_with_invalid_timestamps(time.time())  # an older history may have some
    paths = AuditPaths(
        location=location,
        search_paths=builder.search_paths,
        state_directory=state_directory,
        config_path=Path(config).expanduser().resolve() if config else None,
        as_of=as_of,
    )
    mesh = assemble_mesh(builder, as_of_time, policy)
    if mesh.scheduler.has_unknown_timezone and not as_of:
        _validate_timezone_is_irrelevant(mesh, policy)
    # A bundled example never becomes stale.
    read_at = mesh.end if paths.example_name else mesh.read_at
    return replace(
        mesh, notes=_build_source_and_config_notes(mesh, policy, paths), read_at=read_at
    ), paths


def _validate_timezone_is_irrelevant(mesh: Mesh, policy: Policy) -> None:
    """Raise `InputError` if the scheduler has stopped only in UTC, or only in the local time."""
    local_clock_time = mesh.read_at + time.localtime().tm_gmtoff
    verdicts = {is_scheduler_stopped(mesh, policy, now) for now in (mesh.read_at, local_clock_time)}
    if len(verdicts) > 1:
        raise build_unknown_timezone_error(
            "whether the scheduler has stopped depends on their time zone"
        )


def collect_runs(
    source: OptionalPath, config: OptionalPath, state: OptionalPath
) -> tuple[Path, int, int]:
    """Add the runs of `source` to the history.

    Returns the path of the history file, the number of runs added, and the total number of runs.
    """
    policy = read_policy(config)
    location, builder = _locate_and_read_source(source, policy)
    state_directory = AuditPaths(
        state_directory=_resolve_state_directory(location, state)
    ).require_writable_directory()
    with state_directory.lock_and_claim_directory():
        _load_and_merge_history(state_directory, builder)
        run_count = history.write_history(state_directory, builder, policy.failed_if)
    return (
        state_directory.path / history.HISTORY_FILE,
        run_count - builder.stored_run_count,
        run_count,
    )


def _locate_and_read_source(
    source: OptionalPath, policy: Policy
) -> tuple[SourceLocation, MeshBuilder]:
    location = locate_source(resources.find_example_directory(source) or str(source))
    builder = location.reader(location, policy)
    builder.drop_records_with_invalid_timestamps(time.time())
    return location, builder


def _resolve_state_directory(location: SourceLocation, state: OptionalPath) -> StateDirectory:
    if state:
        return StateDirectory(Path(state).expanduser().resolve(), location.source)
    default_path = get_default_state_directory(location)
    is_single_file = location.source != location.root
    if is_single_file and shared_state_migration.has_state_files_without_owner(default_path.parent):
        return StateDirectory(default_path, location.source, legacy_directory=default_path.parent)
    return StateDirectory(default_path, location.source)


def _load_and_merge_history(
    state_directory: StateDirectory, builder: MeshBuilder
) -> StateDirectory:
    """Merge the history in `state_directory` into `builder`.

    Returns `state_directory`, without its legacy directory if that belongs to another source.
    """
    is_claimed_by_this_source = state_directory.is_claimed_by_this_source()
    history_path = state_directory.path / history.HISTORY_FILE
    if state_directory.legacy_directory:
        state_directory = shared_state_migration.merge_legacy_shared_history(
            state_directory, builder
        )
    if stored_history := history.read_history(history_path, builder):
        is_owned_by_source = (
            stored_history.scheduler == builder.scheduler.name and is_claimed_by_this_source
        )
        if not (stored_history.matches_source or is_owned_by_source):
            raise InputError(
                f"{history_path}: holds the history of another source. "
                f"Give this one its own `state=` directory."
            )
        if not stored_history.matches_source and builder.has_local_times:
            raise InputError(
                f"{history_path}: its runs are not those that the source now has "
                f"for the same time. "
                f"If the time zone, the order of day and month or the durations are now read "
                f"differently, read them as before, or move this file away and collect again. "
                f"If this is another source, give it its own `state=` directory."
            )
        history.merge_stored_history(stored_history, builder)
    return state_directory


def _build_source_and_config_notes(
    mesh: Mesh, policy: Policy, paths: AuditPaths
) -> tuple[str, ...]:
    notes = [paths.example_note] if paths.example_name else []
    notes += mesh.notes
    if unknown_names := _find_unknown_job_names(mesh, policy):
        notes.append(
            f"The config names {format_list(unknown_names)}, but no job has such an id or name."
        )
    if crontab_line := paths.format_collect_crontab_line(mesh, policy):
        notes.append(
            f"{mesh.scheduler.title} keeps {mesh.scheduler.retention_description}. "
            f"Keep a longer history with this crontab line: {crontab_line}"
        )
    return tuple(notes)


def _find_unknown_job_names(mesh: Mesh, policy: Policy) -> list[str]:
    configured_names = {
        *policy.pinned,
        *policy.muted,
        *policy.names,
        *policy.consumed,
        *policy.unconsumed,
    }
    for event in policy.events:
        configured_names.update(event.accept)

    return sorted(
        name
        for name in configured_names
        if not any(job.matches_any_id_or_name((name,)) for job in mesh.all_jobs)
    )

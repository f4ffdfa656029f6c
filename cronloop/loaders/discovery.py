"""Detection of the scheduler from any directory or file that a user passes as the source."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cronloop.loaders import cron, hermes, home23, openclaw, tabular
from cronloop.loaders.builder import SourceLocation
from cronloop.loaders.paths import exists, is_dir, is_file
from cronloop.model import InputError


@dataclass(frozen=True)
class SourceDetector:
    """The rules for finding one scheduler's installation."""

    finder: Callable[[Path], SourceLocation | None]  # checks exactly the given path
    description: str  # what is searched for, shown if no source is found
    subdirectory_names: tuple[str, ...] = ()  # the search continues in the parent of these
    file_globs: tuple[str, ...] = ()  # files that identify their installation
    default_directory_globs: tuple[str, ...] = ()  # relative to a home directory


# The detectors are tried in this order.
SOURCE_DETECTORS = (
    SourceDetector(
        home23.find_home23_source,
        description=f"Home23's conversations/{home23.JOBS_FILE}",
        subdirectory_names=("conversations", "cron-runs", "workspace", "brain"),
        file_globs=("cron-runs/*.jsonl", "config.yaml"),
        default_directory_globs=("instances/*/",),
    ),
    SourceDetector(
        hermes.find_hermes_source,
        description="Hermes's cron/jobs.json",
        subdirectory_names=("cron", "workspace"),
        file_globs=("executions.db-*", "usage_audit.jsonl", "config.yaml"),
        default_directory_globs=(".hermes/", "profiles/*/"),
    ),
    SourceDetector(
        openclaw.find_openclaw_source,
        description=f"OpenClaw's {openclaw.DATABASE_PATH} or cron/jobs.json (also *.migrated)",
        subdirectory_names=("cron", "runs", "state", "workspace"),
        file_globs=(
            "runs/*.jsonl",
            "runs/*.jsonl.migrated*",
            "jobs.json",
            "jobs.json.migrated*",
            "jobs-state.json*",
            "openclaw.sqlite-*",
            "openclaw.json",
        ),
        default_directory_globs=(".openclaw/", ".openclaw-*/"),
    ),
    SourceDetector(cron.find_cron_source, description="a crontab and its logs, or a machine's /"),
)


def locate_source(source: str | Path) -> SourceLocation:
    """Return the installation at, above or just below the path `source`."""
    path = Path(source).expanduser().resolve()
    descriptions = "; ".join(detector.description for detector in SOURCE_DETECTORS)
    remedy = (
        f"Looked for {descriptions}; a table of runs in CSV, JSON, JSON Lines, Parquet or .xlsx. "
        "Give the file, or a scheduler's own directory."
    )
    if not exists(path):
        raise InputError(f"{source}: no such file or directory. {remedy}")
    location = (
        _find_source_at(path)
        or _find_enclosing_source(path)
        or tabular.find_tabular_source(path)
        or _find_nested_source(path)
    )
    if not location:
        raise InputError(f"{path}: not from a supported scheduler. {remedy}")
    return location


def _find_source_at(path: Path) -> SourceLocation | None:
    for detector in SOURCE_DETECTORS:
        if location := detector.finder(path):
            return location
    return None


def _find_enclosing_source(path: Path) -> SourceLocation | None:
    """Return the installation that contains `path`. A file must match its `file_globs`."""
    for detector in SOURCE_DETECTORS:
        if is_file(path) and not any(map(path.match, detector.file_globs)):
            continue
        for ancestor in (path, *path.parents):
            can_search_parent = is_file(ancestor) or ancestor.name in detector.subdirectory_names
            if can_search_parent and (location := detector.finder(ancestor.parent)):
                return location
    return None


def _find_nested_source(directory: Path) -> SourceLocation | None:
    """Return the only installation in a home directory or extracted backup, else the only CSV."""
    if not is_dir(directory):
        return None
    default_globs = [
        pattern for detector in SOURCE_DETECTORS for pattern in detector.default_directory_globs
    ]
    return (
        _find_unique_source(directory, *default_globs)
        or _find_unique_source(directory, "*/")
        or _find_unique_source(directory, "*.csv", "*.csv.*")
    )


def _find_unique_source(directory: Path, *patterns: str) -> SourceLocation | None:
    """Return the installation that `patterns` match, raising InputError if there are several."""
    locations = []
    for pattern in patterns:
        for path in sorted(directory.glob(pattern)):
            with suppress(PermissionError):
                location = _find_source_at(path) or tabular.find_tabular_source(path)
                if location and location not in locations:
                    locations.append(location)
    if len(locations) > 1:
        source_list = ", ".join(str(location.source) for location in locations)
        raise InputError(
            f"{directory}: holds several sources. Point at one of them: {source_list}."
        )
    return locations[0] if locations else None

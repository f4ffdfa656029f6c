"""Locations of crontabs, logs and the time zone on a machine or in a copy of its files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path

from dateutil.tz import tzfile

from cronloop.loaders.builder import SearchPaths
from cronloop.loaders.paths import exists, is_dir, is_file
from cronloop.model import get_timezone

# A directory has crontabs if any of these paths exists in it.
CRONTAB_MARKER_PATHS = (
    "crontab",
    "crontab.txt",
    "cron.d",
    "crontabs",
    "etc/crontab",
    "etc/cron.d",
    "var/spool/cron",
)
LOG_NAME_PATTERN = re.compile(
    r"(cron|syslog|messages|journal)(?!tab).*|.*\.(log|txt|journal)([.-]\d+)?(\.gz|\.zst)?"
)
_SYSTEM_LOG_NAME_PATTERN = re.compile(r"(cron|cron\.log|syslog|messages)([.-]\d+)?(\.\w+)?")
_SPOOL_DIRECTORIES = (
    "var/spool/cron/crontabs",
    "var/spool/cron/tabs",
    "var/spool/cron",
    "crontabs",
)
# Backup and temporary files of editors and package managers.
_BACKUP_NAME_PATTERN = re.compile(r"[.#].*|tmp\..*|.*(~|\.(rpm|dpkg-)\w+|\.cfsaved)")
_SCRIPT_DIRECTORIES = (
    "workspace",
    "etc/cron.hourly",
    "etc/cron.daily",
    "etc/cron.weekly",
    "etc/cron.monthly",
    "usr/local/bin",
    "usr/local/sbin",
)


@dataclass(frozen=True)
class CrontabFile:
    path: Path
    owner: str | None  # None for a system crontab, or an export with an unknown owner
    is_system: bool  # its lines have a user field


class CronFileTree:
    """The cron files under `root`. Paths that cannot be read are added to `unreadable_paths`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.is_live = root == root.parent  # the local file system root, not a copy
        self.unreadable_paths: list[Path] = []

    def has_crontabs(self) -> bool:
        return any(exists(self.root / marker_path) for marker_path in CRONTAB_MARKER_PATHS)

    def list_crontabs(self) -> Iterator[CrontabFile]:
        for directory in (self.root / "etc", self.root):
            for path in self._list_files(directory):
                if path.name in ("crontab", "crontab.txt"):
                    yield CrontabFile(path, None, is_system=directory.name == "etc")
            for path in self._list_files(directory / "cron.d"):
                if not _BACKUP_NAME_PATTERN.fullmatch(path.name):
                    yield CrontabFile(path, None, is_system=True)
        for spool_directory in _SPOOL_DIRECTORIES:
            for path in self._list_files(self.root / spool_directory):
                if not _BACKUP_NAME_PATTERN.fullmatch(path.name):
                    yield CrontabFile(path, path.name, is_system=False)

    def list_log_paths(self) -> list[Path]:
        """Return the system logs, followed by any logs exported to the root directory."""
        root_files = [] if self.is_live else self._list_files(self.root)
        var_log_files = self._list_files(self.root / "var/log")
        exported_logs = [path for path in root_files if LOG_NAME_PATTERN.fullmatch(path.name)]
        return [
            path for path in var_log_files if _SYSTEM_LOG_NAME_PATTERN.fullmatch(path.name)
        ] + exported_logs

    def read_users(self) -> set[str]:
        accounts = self._read_optional_file("etc/passwd").splitlines()
        return {"root", "www-data"} | {line.partition(":")[0] for line in accounts}

    def build_search_paths(self) -> SearchPaths:
        directories = (self.root / name for name in _SCRIPT_DIRECTORIES)
        return SearchPaths(self.root, tuple(filter(is_dir, directories)), script_roots=(self.root,))

    def read_timezone(self) -> tzinfo | None:
        """Return the time zone by name if the files give one, or else from its TZif rules."""
        localtime_path = self.root / "etc/localtime"
        if localtime_path.is_symlink():
            name = str(localtime_path.readlink()).rpartition("zoneinfo/")[2]
            if timezone := get_timezone(name):
                return timezone
        if timezone := get_timezone(self._read_optional_file("etc/timezone").strip()):
            return timezone
        has_rules = is_file(localtime_path) and localtime_path.read_bytes().startswith(b"TZif")
        return tzfile(str(localtime_path)) if has_rules else None

    def _read_optional_file(self, relative_path: str) -> str:
        """Return the text of the file at `relative_path`, or "" if there is none."""
        path = self.root / relative_path
        return path.read_text(errors="replace") if is_file(path) else ""

    def _list_files(self, directory: Path) -> list[Path]:
        """Return the sorted files in `directory`, or none if it is missing or unreadable."""
        try:
            return sorted(filter(is_file, directory.iterdir()))
        except PermissionError:
            self.unreadable_paths.append(directory)
        except FileNotFoundError, NotADirectoryError:
            pass
        return []

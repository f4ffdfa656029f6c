"""The state directory: its lock, its owner, the controller state and the last recorded check."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec
lazy from filelock import FileLock, Timeout

from cronloop.control import ControllerState
from cronloop.loaders.paths import exists
from cronloop.model import InputError
from cronloop.storage.files import VersionedFile, read_versioned_json, write_json_atomically

OWNER_FILE = "cronloop-source.json"
STATE_FILE = "cronloop-state.json"
CHECK_FILE = "cronloop-check.json"
CHECK_FORMAT_VERSION = 1


class _OwnerFile(VersionedFile):
    source: str
    from_here: str  # `source` relative to the state directory, so both can be moved together


class _ControllerStateFile(VersionedFile):
    state: ControllerState

    def __post_init__(self) -> None:
        if self.state.day is None:
            raise ValueError("it names no cycle")


class RecordedCheck(msgspec.Struct):
    as_of: datetime  # the start of the newest run that the check saw
    alerts: dict[str, str] = msgspec.field(name="troubles")  # the message for each alert key
    loads: dict[str, float] = {}  # the total by measure
    job_ids: list[str] | None = None  # the jobs whose load was measured
    format: int = CHECK_FORMAT_VERSION


@dataclass(frozen=True)
class StateDirectory:
    """The directory that holds one source's state.

    A file that does not exist in `path` is read from `legacy_directory`, which is never modified.
    """

    path: Path
    source: Path
    legacy_directory: Path | None = None

    def resolve_read_path(self, file_name: str) -> Path:
        """Return the path to read `file_name` from, falling back to `legacy_directory`."""
        primary_path = self.path / file_name
        return (
            self.legacy_directory / file_name
            if self.legacy_directory and not exists(primary_path)
            else primary_path
        )

    def is_claimed_by_this_source(self) -> bool:
        """Return whether the owner file names this source. Raise InputError if it names another."""
        owner_path = self.path / OWNER_FILE
        owner = read_versioned_json(owner_path, _OwnerFile, 1, "delete it")
        relative_source = os.path.relpath(self.source, self.path)
        if owner and owner.source != str(self.source) and owner.from_here != relative_source:
            raise InputError(
                f"{self.path}: holds the state of {owner.source}. "
                f"Give this source its own `state=` directory. "
                f"If it is the same source at a new path, delete {owner_path}."
            )
        return owner is not None

    @contextmanager
    def lock_and_claim_directory(self) -> Iterator[None]:
        """Hold an exclusive lock on the directory, and claim it for this source on success.

        The operating system releases the lock if this process is killed.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.path / "cronloop.lock", timeout=60):
                was_claimed = self.is_claimed_by_this_source()
                yield
                if not was_claimed:
                    owner = _OwnerFile(1, str(self.source), os.path.relpath(self.source, self.path))
                    write_json_atomically(self.path / OWNER_FILE, owner)
        except Timeout:
            raise InputError(
                f"{self.path}: another cronloop has been recording for a minute. Try again."
            ) from None


def read_controller_state(state_directory: StateDirectory) -> ControllerState:
    """Return the recorded state, or the initial state if none was recorded."""
    remedy = "move it away to reset the controller, which discards cooldowns and original intervals"
    stored_file = read_versioned_json(
        state_directory.resolve_read_path(STATE_FILE), _ControllerStateFile, 1, remedy
    )
    return stored_file.state if stored_file else ControllerState()


def write_controller_state(state_directory: StateDirectory, state: ControllerState) -> None:
    write_json_atomically(state_directory.path / STATE_FILE, _ControllerStateFile(1, state))


def read_recorded_check(state_directory: StateDirectory) -> RecordedCheck | None:
    return read_versioned_json(
        state_directory.path / CHECK_FILE,
        RecordedCheck,
        CHECK_FORMAT_VERSION,
        "delete it, so that every alert is new",
    )


def write_recorded_check(state_directory: StateDirectory, check: RecordedCheck) -> None:
    write_json_atomically(state_directory.path / CHECK_FILE, check)

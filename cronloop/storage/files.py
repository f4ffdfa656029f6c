"""Atomic writes of state files, and reads that check their format version."""

import os
import shutil
from pathlib import Path

import msgspec

from cronloop.loaders.paths import exists
from cronloop.model import InputError


class VersionedFile(msgspec.Struct):
    format: int


def write_atomically(path: Path, content: bytes, private: bool = False) -> None:
    """Replace `path` atomically, so that a kill or a full disk leaves the old content.

    The caller must hold the lock on the state directory.
    """
    path = path.resolve()
    temporary_path = path.with_name(f"{path.name}.draft")
    try:
        temporary_path.unlink(missing_ok=True)
        temporary_path.touch(0o600 if private else 0o666)
        if exists(path) and not private:
            shutil.copymode(path, temporary_path)
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        temporary_path.unlink(missing_ok=True)
        raise InputError(
            f"{path}: could not be written ({error.strerror}), and is left as it was."
        ) from None


def write_json_atomically(path: Path, content: object) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(content)) + b"\n")


def read_versioned_json[T](
    path: Path, content_type: type[T], max_version: int, remedy: str
) -> T | None:
    """Decode `path` as `content_type`, or return None if it does not exist.

    `remedy` is the advice in the error message for a corrupt file that has no backup.
    """
    if not exists(path):
        return None
    try:
        text = path.read_text(encoding="utf-8-sig")
        header = msgspec.json.decode(text, type=VersionedFile)
        validate_format_version(path, header.format, max_version)
        return msgspec.json.decode(text, type=content_type)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path}: damaged ({error}), and left as it is. Restore it from a backup, or {remedy}."
        ) from None


def validate_format_version(path: Path, version: object, max_version: int) -> None:
    """Raise InputError unless `version` is between 1 and `max_version`."""
    if version not in range(1, max_version + 1):
        raise InputError(
            f"{path}: its format is {version!r}, and this cronloop reads up to {max_version}. "
            "Upgrade cronloop."
        )

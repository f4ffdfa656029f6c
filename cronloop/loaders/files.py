"""Readers for JSON, JSON Lines and YAML files that may be malformed or edited manually."""

import codecs
import json
import zipfile
from collections.abc import Callable, Iterator
from compression import bz2, gzip, lzma, zlib, zstd
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
lazy import json5
lazy import yaml

from cronloop.loaders.builder import MeshBuilder
from cronloop.loaders.fields import coerce_dict, list_json_children, parse_job_id
from cronloop.loaders.parse_stats import ParseStats, SkipReason
from cronloop.loaders.paths import is_file
from cronloop.model import InputError, Job

MAX_LINE_BYTES = 32 * 2**20
MAX_JOBS_FILE_BYTES = 64 * 2**20
MAX_JSON5_BYTES = 2**20
MAX_NESTING_DEPTH = 100
DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
CORRUPT_FILE_ERRORS = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    zipfile.BadZipFile,
)
_BLOCK_BYTES = 2**18  # small enough to stay in the CPU cache while it is decoded


def read_json_file(path: Path) -> Any:
    """Read a JSON file, or JSON5 (comments, trailing commas), which OpenClaw also accepts."""
    if path.stat().st_size > MAX_JOBS_FILE_BYTES:
        raise InputError(
            f"{path}: over the limit of {MAX_JOBS_FILE_BYTES >> 20} MB for a jobs file. Is it one?"
        )
    try:
        return _decode_json_or_json5(path.read_bytes())
    except UnicodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(
            f"{path}: nested past the limit of {MAX_NESTING_DEPTH} levels. Is it a jobs file?"
        ) from None
    except ValueError as error:
        raise InputError(
            f"{path}: not valid JSON ({error}). Fix it, or restore it from a backup."
        ) from None


def has_key_text(path: Path, key: str) -> bool:
    """Return whether `key` occurs in `path`, which avoids parsing an export as a jobs file."""
    with path.open("rb") as file:
        return key.encode() in file.read(MAX_JOBS_FILE_BYTES).replace(b"\0", b"")


def _decode_json_or_json5(data: bytes) -> Any:
    try:
        document = json.loads(data, strict=False)
    except json.JSONDecodeError:
        if not 0 < len(data) <= MAX_JSON5_BYTES:
            raise
        document = json5.parse(data.decode("utf-8-sig"))[0]
        if document is None:
            raise
    level_items = [document]
    for _ in range(MAX_NESTING_DEPTH + 1):
        level_items = [child for item in level_items for child in list_json_children(item)]
    if level_items:
        raise RecursionError
    return document


def read_yaml_settings(path: Path) -> dict[str, Any]:
    """Read a scheduler's YAML settings, or return an empty dict if `path` is not a file."""
    if not is_file(path):
        return {}
    try:
        return coerce_dict(yaml.safe_load(path.read_bytes()))
    # The parser's message is omitted: it quotes a line, which may contain a secret.
    except yaml.YAMLError:
        raise InputError(f"{path}: not valid YAML. Fix it, or restore it from a backup.") from None


def read_job_entries(path: Path) -> list[Any]:
    """Read the entries of a jobs file: a top-level array, or an object with `jobs`.

    Any other document is returned as a single unrecognized entry.
    """
    document = read_json_file(path)
    entries = document.get("jobs") if isinstance(document, dict) else document
    return entries if isinstance(entries, list) else [document]


def add_job_entries(
    builder: MeshBuilder, path: Path, entries: list[Any], parse_job: Callable[[dict[str, Any]], Job]
) -> None:
    """Add `entries` to `builder` as jobs, with a note for each entry that has no id."""
    for entry_number, entry in enumerate(entries, 1):
        if not parse_job_id(entry):
            builder.notes.append(
                f"Entry {entry_number} of {path.name} is not a job with an id, and is left out."
            )
            continue
        try:
            builder.add_job(parse_job(entry))
        except InputError as error:
            raise InputError(f"{path}: job {parse_job_id(entry)}: {error}") from None
    if entries and not builder.jobs:
        raise InputError(
            f"{path}: none of its entries is a job with an `id`. "
            "Point at the scheduler's jobs file."
        )


def read_json_lines[T](path: Path, record_type: type[T], stats: ParseStats) -> Iterator[list[T]]:
    """Yield the records of a JSON Lines file in batches.

    Every line is counted in `stats`, which also lists those that do not decode as `record_type`.
    """
    decoder = msgspec.json.Decoder(record_type, strict=False)
    malformed_line_numbers = []
    for first_line_number, block in read_line_blocks(path):
        try:
            batch = decoder.decode_lines(block)
        except DECODE_ERRORS:
            batch = []
            for line_number, line in enumerate(block.split(b"\n"), first_line_number):
                content = line.removeprefix(codecs.BOM_UTF8).strip().decode(errors="replace")
                try:
                    batch += decoder.decode_lines(content)
                except DECODE_ERRORS:
                    malformed_line_numbers.append(line_number)
        stats.read_count += len(batch)
        yield batch
    stats.read_count += len(malformed_line_numbers)
    stats.record_skipped_lines(
        SkipReason.UNREADABLE, f"{path.parent.name}/{path.name}", malformed_line_numbers
    )


def open_decompressed(path: Path) -> IO[bytes]:
    """Open `path` in binary mode, decompressing it according to its suffix."""
    file: IO[bytes] = OPENERS_BY_SUFFIX.get(path.suffix.lower(), open)(path, "rb")
    return file


def _open_single_zip_member(path: Path, mode: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        member_names = [
            name
            for name in archive.namelist()
            if not name.endswith("/") and not name.startswith("__MACOSX")
        ]
        if len(member_names) != 1:
            raise InputError(
                f"{path}: holds {len(member_names)} files. Unpack it, and point at one."
            )
        try:
            return archive.open(member_names[0])
        except RuntimeError, NotImplementedError:
            raise InputError(
                f"{path}: has a password, or an unsupported compression method. Unpack it first."
            ) from None


OPENERS_BY_SUFFIX: dict[str, Any] = {
    ".gz": gzip.open,
    ".xz": lzma.open,
    ".bz2": bz2.open,
    ".zst": zstd.open,
    ".zip": _open_single_zip_member,
}


def build_line_too_long_error(line_number: int, prefix: str = "") -> InputError:
    return InputError(
        f"{prefix}line {line_number} is over the limit of {MAX_LINE_BYTES >> 20} MB. "
        "Remove that line, or move the file away."
    )


def read_line_blocks(path: Path) -> Iterator[tuple[int, bytes]]:
    """Yield blocks of whole lines from `path`, each preceded by its first line number."""
    line_number = 1
    with open_decompressed(path) as file:
        while block := file.read(_BLOCK_BYTES):
            if line_number == 1 and block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.")
            line_remainder = file.readline(MAX_LINE_BYTES + 1)
            # NumPy counts faster than bytes.count does.
            is_line_end = np.frombuffer(block, "u1") == ord("\n")
            last_line_number = line_number + int(np.count_nonzero(is_line_end))
            last_line_bytes = len(line_remainder) + len(block) - block.rfind(b"\n") - 2
            if last_line_bytes > MAX_LINE_BYTES:
                raise build_line_too_long_error(last_line_number, f"{path}: ")
            yield line_number, block + line_remainder
            line_number = last_line_number + 1

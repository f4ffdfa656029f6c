"""The report directory: choosing it, finding earlier reports, and replacing one without loss."""

import hashlib
import itertools
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from cronloop.analysis import AnalysisContext
from cronloop.model import InputError, attach_path_to_os_error, format_quarter
from cronloop.resources import EXAMPLE_DIRECTORIES
from cronloop.storage.migrations import FORMAT_1_FILES
from cronloop.storage.previous_audit import PreviousAudit, read_previous_audit

REPORTS_DIRECTORY = Path("reports")
PAGE_FILENAME = "index.html"
AUDIT_FILENAME = "audit.json"
PREVIOUS_FILENAME = "previous.json"  # the comparison baseline, kept so that a rerun reuses it
ARCHIVE_DIRECTORY_NAME = "earlier"  # subdirectory for the reports that a report replaced


def select_report_directory(context: AnalysisContext) -> Path:
    """Return `reports/<year>-Q<n>`, suffixed if it holds another source's or a later report."""
    source = context.paths.source_argument
    output_directory = REPORTS_DIRECTORY / format_quarter(context.day)
    suffixed_directory = (
        REPORTS_DIRECTORY
        / f"{output_directory.name}-{hashlib.sha256(str(source).encode()).hexdigest()[:6]}"
    )
    existing = _try_read_audit(output_directory / AUDIT_FILENAME)
    if suffixed_directory.exists() or (
        existing and existing.source.path not in (source, *EXAMPLE_DIRECTORIES)
    ):
        output_directory = suffixed_directory

    existing = _try_read_audit(output_directory / AUDIT_FILENAME)
    if existing and existing.source.path == source and existing.source.as_of > context.mesh.as_of:
        return output_directory.with_name(f"{output_directory.name}-{context.mesh.as_of:%m%d-%H%M}")
    return output_directory


def find_previous_audit(
    context: AnalysisContext, output_directory: Path = REPORTS_DIRECTORY / "any"
) -> Path | None:
    """Return the path of the newest earlier audit of the same source, if any.

    Searches `reports/` and the siblings of `output_directory`.
    """
    mesh = context.mesh
    candidates = []
    for path in _list_audit_files(output_directory):
        candidate = _try_read_audit(path)
        if not candidate or candidate.source.path != context.paths.source_argument:
            continue
        is_earlier = candidate.source.as_of <= mesh.as_of and not candidate.has_same_inputs(mesh)
        if is_earlier and candidate.source.scheduler == mesh.scheduler.name:
            candidates.append(
                (candidate.source.as_of, path.name == AUDIT_FILENAME, path.stat().st_mtime, path)
            )
    return max(candidates)[-1] if candidates else None


def _list_audit_files(output_directory: Path) -> Iterator[Path]:
    for directory in {REPORTS_DIRECTORY.resolve(), output_directory.resolve().parent}:
        for pattern in (
            f"*/{AUDIT_FILENAME}",
            f"*/{PREVIOUS_FILENAME}",
            f"*/{ARCHIVE_DIRECTORY_NAME}/*/{AUDIT_FILENAME}",
        ):
            yield from directory.glob(pattern)


def validate_no_unrelated_overwrite(output_directory: Path, filenames: Iterable[str]) -> None:
    """Raise `InputError` if writing `filenames` would overwrite a file that is not a report's."""
    for path in (output_directory, *output_directory.parents):
        if path.is_file():
            raise InputError(f"{path}: is a file. Give --out a directory.")
    report_files = _list_report_files(output_directory)
    for path in map(output_directory.joinpath, filenames):
        if path.exists() and path not in report_files:
            reason = "is not part of a cronloop report, and would be lost"
            raise InputError(f"{path}: {reason}. Choose another --out.")


def publish_report(
    output_directory: Path, contents: dict[str, bytes], context: AnalysisContext
) -> None:
    """Write the report, staging every file in `contents` before replacing any old file."""
    output_directory.mkdir(parents=True, exist_ok=True)
    old_files = _list_report_files(output_directory)
    existing = _try_read_audit(output_directory / AUDIT_FILENAME)
    with TemporaryDirectory(prefix=".cronloop-", dir=output_directory) as staging_directory:
        for filename, content in contents.items():
            with attach_path_to_os_error(output_directory / filename):
                Path(staging_directory, filename).write_bytes(content)
        is_same_source = existing and existing.source.path == context.paths.source_argument
        if existing and not (is_same_source and existing.has_same_inputs(context.mesh)):
            _archive_report(
                old_files,
                Path(staging_directory, ARCHIVE_DIRECTORY_NAME),
                output_directory
                / ARCHIVE_DIRECTORY_NAME
                / f"{existing.source.as_of:%Y-%m-%d-%H%M}",
            )
        # The audit file is replaced first, because it lists the report's files.
        for filename in sorted(contents, key=lambda filename: filename != AUDIT_FILENAME):
            Path(staging_directory, filename).replace(output_directory / filename)
    for path in old_files:
        if path.name not in contents:
            path.unlink()


def _archive_report(report_files: list[Path], staging_directory: Path, target: Path) -> None:
    """Copy a report of different data to `target`, or to a numbered sibling if `target` exists."""
    staging_directory.mkdir()
    for path in report_files:
        shutil.copy2(path, staging_directory)
    target.parent.mkdir(exist_ok=True)
    unused_target = target
    suffixes = itertools.count(2)
    while unused_target.exists():
        unused_target = target.with_name(f"{target.name}-{next(suffixes)}")
    staging_directory.rename(unused_target)


def _list_report_files(output_directory: Path) -> list[Path]:
    existing = _try_read_audit(output_directory / AUDIT_FILENAME)
    filenames = (existing.files or FORMAT_1_FILES) if existing else ()
    return [path for path in output_directory.glob("*") if path.name in filenames]


def _try_read_audit(path: Path) -> PreviousAudit | None:
    try:
        return read_previous_audit(path)
    except InputError, OSError:
        return None

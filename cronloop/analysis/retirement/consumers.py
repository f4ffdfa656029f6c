"""The search for consumers: the jobs, pursuits and files that refer to a disabled job."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from cronloop.analysis import AnalysisContext
from cronloop.analysis.retirement.job_files import (
    FILE_NAME_PATTERN,
    find_job_output_names,
    find_written_file_names,
    read_job_files,
)
from cronloop.analysis.retirement.mentions import (
    MentionScanner,
    add_read_warning,
    list_workspace_files,
)
from cronloop.loaders.builder import SearchPaths
from cronloop.loaders.fields import iterate_json_strings, parse_text
from cronloop.loaders.files import DECODE_ERRORS, read_json_lines
from cronloop.loaders.parse_stats import ParseStats
from cronloop.loaders.paths import is_file
from cronloop.model import InputError, Job

_MAX_EVIDENCE_COUNT = 10  # per job
_NO_WORKSPACE_WARNING = "there is no workspace to search"


@dataclass(frozen=True)
class ConsumerSearchResult:
    """The result of a search for the consumers of disabled jobs."""

    evidence: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by job id
    searched_file_count: int = 0  # workspace files only
    search_warning: str | None = _NO_WORKSPACE_WARNING  # why an empty result is inconclusive


class _PursuitHeader(msgspec.Struct, gc=False):
    id: str
    status: str | None = None


class _PursuitLine(msgspec.Struct, gc=False):
    pursuit: msgspec.Raw = msgspec.Raw(b"{}")


def find_consumers(context: AnalysisContext) -> ConsumerSearchResult:
    """Find the references to each disabled job, by its name or by a file that it writes.

    Evidence identifies a job, a pursuit, or a file and line, and never quotes their content.
    """
    mesh = context.mesh
    enabled_jobs = [job for job in mesh.current_jobs if job.enabled]
    disabled_jobs = [job for job in mesh.current_jobs if not job.enabled]
    if not disabled_jobs:
        return ConsumerSearchResult()
    search_paths = context.paths.search_paths or SearchPaths(Path())
    search_warnings: list[str] = []

    # Collect the files to search and the search terms.
    workspaces = [*search_paths.workspaces, *map(Path, context.policy.workspaces)]
    files = list(list_workspace_files(workspaces, search_warnings, must_exist=True))
    workspace_files = set(files)
    files += list_workspace_files(search_paths.extra_directories, search_warnings, must_exist=False)
    paths_by_name = defaultdict(list)
    for path in files:
        paths_by_name[path.name].append(path)
    files_by_job = {
        job.id: read_job_files(job, search_paths.script_roots, paths_by_name, search_warnings)
        for job in mesh.current_jobs
    }
    scanner = MentionScanner(
        {
            job.id: _get_job_aliases(job) | find_job_output_names(job, files_by_job[job.id])
            for job in disabled_jobs
        }
    )

    # Collect evidence from enabled jobs, then from pursuits, then from files.
    evidence = defaultdict(list)
    for job in enabled_jobs:
        files += files_by_job[job.id]
        for mentioned_id in scanner.find_mentioned_jobs(job.definition.payload):
            evidence[mentioned_id].append(f"job {job.label}")

    pursuits = (
        _read_active_pursuits(search_paths.pursuits_file, search_warnings)
        if search_paths.pursuits_file
        else {}
    )
    for pursuit_id, raw_json in pursuits.items():
        pursuit = json.loads(raw_json.decode(errors="replace"))
        mentioned_ids = scanner.find_mentioned_jobs("\n".join(iterate_json_strings(pursuit)))
        for job in disabled_jobs:
            if job.id in mentioned_ids or job.pursuit == pursuit_id:
                evidence[job.id].append(f"pursuit {pursuit_id}")

    ignored_files = _find_unshared_job_files(enabled_jobs, disabled_jobs, files_by_job, files)
    searched_file_count = 0
    for path in dict.fromkeys(files):
        display_path = (
            path.relative_to(search_paths.root) if path.is_relative_to(search_paths.root) else path
        )
        try:
            line_numbers = (
                {} if path in ignored_files else scanner.find_first_mention_line_numbers(path)
            )
        except OSError:
            add_read_warning(display_path, search_warnings)
            continue
        if line_numbers is None:
            continue
        if path in workspace_files:
            searched_file_count += 1
        for mentioned_id, line_number in line_numbers.items():
            evidence[mentioned_id].append(f"{parse_text(display_path.as_posix())}:{line_number}")

    if not searched_file_count:
        search_warnings.append(_NO_WORKSPACE_WARNING)
    return ConsumerSearchResult(
        evidence={
            job_id: tuple(references[:_MAX_EVIDENCE_COUNT])
            for job_id, references in evidence.items()
        },
        searched_file_count=searched_file_count,
        search_warning=search_warnings[0] if search_warnings else None,
    )


def _get_job_aliases(job: Job) -> set[str]:
    """Return the names by which other jobs and files may refer to `job`."""
    return {job.id, (job.original or job).name} if job.has_distinct_name else {job.id}


def _find_unshared_job_files(
    enabled_jobs: list[Job],
    disabled_jobs: list[Job],
    files_by_job: dict[str, dict[Path, str]],
    files: list[Path],
) -> set[Path]:
    """Return the disabled jobs' scripts, prompts and outputs that no enabled job uses."""
    used_names = set()
    for job in enabled_jobs:
        used_names |= {
            Path(name).name for name in FILE_NAME_PATTERN.findall(job.definition.payload)
        }
        used_names |= {path.name for path in files_by_job[job.id]}

    disabled_job_files = set()
    output_names = set()
    for job in disabled_jobs:
        # A script that only another script references may be shared, so it is excluded.
        disabled_job_files |= {
            path for path in files_by_job[job.id] if path.name in job.definition.payload
        }
        output_names |= find_written_file_names(job.definition.payload, job.category == "exec")
    disabled_job_files |= {path for path in files if path.name in output_names}
    return {path for path in disabled_job_files if path.name not in used_names}


def _read_active_pursuits(path: Path, search_warnings: list[str]) -> dict[str, bytes]:
    """Return the JSON of each active pursuit, by id. A pursuit's last line takes precedence."""
    active_pursuits: dict[str, bytes] = {}
    header_decoder = msgspec.json.Decoder(_PursuitHeader)
    try:
        if not is_file(path):
            return active_pursuits
        for batch in read_json_lines(path, _PursuitLine, ParseStats()):
            for line in batch:
                try:
                    pursuit = header_decoder.decode(line.pursuit)
                except DECODE_ERRORS:
                    continue
                if pursuit.status in ("closed", "discarded"):
                    active_pursuits.pop(pursuit.id, None)
                else:
                    active_pursuits[pursuit.id] = bytes(line.pursuit)
    except OSError, InputError:
        add_read_warning(path.name, search_warnings)
    return active_pursuits

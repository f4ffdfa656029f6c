"""The files that belong to a job: its scripts, its prompt file and its outputs."""

import os
import re
from pathlib import Path, PurePosixPath

from cronloop.analysis.retirement.mentions import add_read_warning, is_accessible_file
from cronloop.loaders.cron.names import SCRIPT_SUFFIXES
from cronloop.model import Job

_MAX_SCRIPT_CHARACTERS = 2**20  # the rest of a script is not read
_MAX_SCRIPT_COUNT = 20  # per job

FILE_NAME_PATTERN = re.compile(r"[\w~./@+-]{1,300}\.\w{1,5}\b")
# A command that is a path with no suffix, such as bin/sync.
_PROGRAM_PATH_PATTERN = re.compile(r"(?:^|[;&|(] *)([\w~.-]*(?:/[\w-]+)+)(?=\s|$)")
_DATA_FILE_PATTERN = re.compile(
    r"[\w.@+-]{1,200}\."
    r"(?:jsonl?|ndjson|[ct]sv|txt|md|ya?ml|toml|xml|html?"
    r"|db|sqlite3?|sql|parquet|pkl|npy|xlsx?|pdf|png|jpe?g|svg"
    r"|ics|rss|dat|out|log|prom|dump|gz|tgz|tar|zip|zst|mp[34])"
    r"\b(?![(.])"
)
_READ_HINT_PATTERN = re.compile(
    r"(?i)read|load|import |require|source |\bcat |\bopen\(|https?://|^\s*(#|//)"
)
_WRITE_HINT_PATTERN = re.compile(
    r"""(?i)write|dump|save|download|\.to_|(?<![-=2])>|\btee\b|\s-o\s|--out|["'][wax][bt+]*["']"""
)
_COMMAND_OUTPUT_PATTERN = re.compile(
    # A redirection, tee or an output option, followed by a quoted or unquoted path.
    r"(?:(?<![-=])>>?\|?|\btee\s+(?:-a\s+)?|\s-[oO]\s|\s--(?:out|output)(?:-?file|-dir)?[=\s])"
    r"""\s*("[^"\n]+"|'[^'\n]+'|[^\s;&|<>()"']+)"""
)
_PROMPT_OUTPUT_PATTERN = re.compile(
    r"(?i)\b(?:write|save|append|store|export)s?\b[^\n]{0,80}?"
    r"\b(?:to|in|into|as)\s+`?([\w./~-]+\.\w{2,5})\b"
)


def read_job_files(
    job: Job,
    root_directories: tuple[Path, ...],
    paths_by_name: dict[str, list[Path]],
    search_warnings: list[str],
) -> dict[Path, str]:
    """Return the text of the scripts and prompt file that `job` references, by path.

    Scripts that those files reference are included recursively. A path is resolved against
    `root_directories`. If that fails, its file name is looked up in `paths_by_name`: in a copy from
    another machine, or after a `cd`, only the last path component is reliable.
    """

    def resolve_file_name(name: str) -> set[Path]:
        candidate_paths = [root / name.lstrip("/") for root in root_directories]
        if name[0] in "/~":
            candidate_paths.append(Path(os.path.expanduser(name)))  # noqa: PTH111
        existing_paths = [
            path for path in candidate_paths if is_accessible_file(path, search_warnings)
        ]
        return set(existing_paths[:1] or paths_by_name.get(Path(name).name, []))

    payload = job.definition.payload
    script_names = _find_script_names(payload)
    if job.category == "exec":
        pending_names = sorted(script_names) + _PROGRAM_PATH_PATTERN.findall(payload)
    else:
        # A prompt file's name occupies a whole line.
        prompt_names = set(FILE_NAME_PATTERN.findall(payload)).intersection(payload.splitlines())
        pending_names = sorted(script_names | prompt_names)

    contents_by_path: dict[Path, str] = {}
    while pending_names and len(contents_by_path) < _MAX_SCRIPT_COUNT:
        for path in resolve_file_name(pending_names.pop()) - contents_by_path.keys():
            try:
                with path.open(encoding="utf-8", errors="replace") as file:
                    text = file.read(_MAX_SCRIPT_CHARACTERS)
            except OSError:
                add_read_warning(path, search_warnings)
                continue
            if "\0" not in text:
                contents_by_path[path] = text
                pending_names += sorted(_find_script_names(text))
    return contents_by_path


def _find_script_names(text: str) -> set[str]:
    return {name for name in FILE_NAME_PATTERN.findall(text) if name.endswith(SCRIPT_SUFFIXES)}


def find_written_file_names(text: str, is_command: bool) -> set[str]:
    """Return the names of the files that a command redirects to, or a prompt says to write."""
    pattern = _COMMAND_OUTPUT_PATTERN if is_command else _PROMPT_OUTPUT_PATTERN
    paths = pattern.findall(text)
    names = {
        PurePosixPath(path.strip("\"'")).name for path in paths if not path.startswith("/dev/")
    }
    return names - {"", "-"}


def find_job_output_names(job: Job, contents_by_path: dict[Path, str]) -> set[str]:
    """Return the names of the files that `job` writes, directly or through its scripts.

    A script can write a file in too many ways to enumerate, so every data file that it references
    counts, unless the line clearly only reads.
    """
    names = find_written_file_names(job.definition.payload, job.category == "exec")
    for path, content in contents_by_path.items():
        if path.suffix in (".md", ".txt"):
            names |= find_written_file_names(content, is_command=False)
            continue
        for line in content.splitlines():
            if _WRITE_HINT_PATTERN.search(line) or not _READ_HINT_PATTERN.search(line):
                names.update(_DATA_FILE_PATTERN.findall(line))
    return names

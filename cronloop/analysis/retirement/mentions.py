"""Listing of workspace files, and the search for mentions of jobs in their text.

A path that cannot be read is reported in `search_warnings`, because it may contain a consumer.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import filterfalse
from pathlib import Path

from cronloop.loaders.paths import is_file

_SKIPPED_DIRECTORY_PATTERN = re.compile(
    r"\.(git|hg|svn|venv|cache|tox|ipynb_checkpoints)"
    r"|venv|node_modules|site-packages|__pycache__|vendor|bower_components"
    r"|cron-runs|logs|sessions"
    r"|cronloop-notebooks|\.cronloop.*",
    re.DOTALL,
)
_SKIPPED_FILE_PATTERN = re.compile(
    r"[.#]*cronloop.*|.*retirement-log.*"  # including temporary files and editor backups
    r"|(cron-)?jobs(-state)?\.json.*|cron-decisions\.jsonl"
    r"|.*\.log(\.\d+)?|\d{4}-\d\d-\d\d\.md"
)
_DATED_NOTE_PATTERN = re.compile(
    r"(^|/)(memory|memories|journal|daily)/.*\d{4}[-/]\d\d[-/]\d\d"
    r"|(^|/)runs/[^/]*\.jsonl"
)
_CHUNK_CHARACTERS = 2**20
# Identifies the retirement log, whatever its file name.
_RETIREMENT_LOG_MARKER = '<!-- cronloop {"format"'
# A hyphen is a word character, so old-ping does not match in old-ping-v2. Letters of languages that
# are written without spaces are not word characters.
_WORD_CHARACTER_PATTERN = re.compile(r"[^\W\u0e00-\u0eff\u2e80-\ud7ff\uf900-\ufaff]|-")


def list_workspace_files(
    workspaces: Iterable[Path], search_warnings: list[str], must_exist: bool
) -> Iterator[Path]:
    """Yield the files in `workspaces` except dependencies, logs, dated notes and cronloop files."""

    def record_walk_error(error: OSError) -> None:
        is_missing = isinstance(error, FileNotFoundError | NotADirectoryError)
        if not is_missing:
            add_read_warning(error.filename, search_warnings)
        elif must_exist:
            search_warnings.append(f"the workspace {error.filename} is not here")

    for workspace in workspaces:
        visited_directories = set()  # symbolic links can form a cycle
        for directory_name, subdirectories, file_names in os.walk(
            workspace, onerror=record_walk_error, followlinks=True
        ):
            directory = Path(directory_name)
            entry_names = {*subdirectories, *file_names}
            is_report = {"audit.json", "index.html"} <= entry_names
            is_environment = {"pyvenv.cfg", "conda-meta"} & entry_names
            if directory.resolve() in visited_directories or is_report or is_environment:
                subdirectories.clear()
                continue
            visited_directories.add(directory.resolve())
            subdirectories[:] = sorted(
                filterfalse(_SKIPPED_DIRECTORY_PATTERN.fullmatch, subdirectories)
            )
            for file_name in sorted(filterfalse(_SKIPPED_FILE_PATTERN.fullmatch, file_names)):
                path = directory / file_name
                relative_path = path.relative_to(workspace).as_posix()
                if is_accessible_file(path, search_warnings) and not _DATED_NOTE_PATTERN.search(
                    relative_path
                ):
                    yield path


def add_read_warning(path: Path | str, search_warnings: list[str]) -> None:
    search_warnings.append(f"{path} could not be read")


def is_accessible_file(path: Path, search_warnings: list[str]) -> bool:
    """Return whether `path` is a file. On a permission error, add a warning and return False."""
    try:
        return is_file(path)
    except PermissionError:
        add_read_warning(path, search_warnings)
        return False


class MentionScanner:
    """A case-insensitive, whole-word search for mentions of jobs.

    `terms_by_job` maps each job id to the search terms that identify the job.
    """

    def __init__(self, terms_by_job: dict[str, set[str]]) -> None:
        self._job_ids_by_term = defaultdict(set)
        for job_id, job_terms in terms_by_job.items():
            for term in filter(str.strip, job_terms):
                self._job_ids_by_term[term.strip().lower()].add(job_id)
        self._max_term_length = max(map(len, self._job_ids_by_term), default=0)

    def find_mentioned_jobs(self, text: str) -> set[str]:
        """Return the ids of the jobs that `text` mentions."""
        text = text.lower()
        return {job_id for _, job_id in self._find_first_mentions(text, 0, len(text))}

    def find_first_mention_line_numbers(self, path: Path) -> dict[str, int] | None:
        """Return the line number of each job's first mention in `path`, by job id.

        Return None for a binary file or a retirement log.
        """
        line_numbers: dict[str, int] = {}
        with path.open(encoding="utf-8", errors="replace") as file:
            text = file.read(_CHUNK_CHARACTERS).lower()
            if "\0" in text[:8192] or _RETIREMENT_LOG_MARKER in text:
                return None
            line_number = 1
            start_offset = 0
            while True:
                next_chunk = file.read(_CHUNK_CHARACTERS).lower()
                # A mention near the end may continue in the next chunk, so it is deferred.
                end_offset = len(text) - self._max_term_length - 1 if next_chunk else len(text)
                for offset, job_id in sorted(
                    self._find_first_mentions(text, start_offset, end_offset)
                ):
                    line_numbers.setdefault(job_id, line_number + text.count("\n", 0, offset))
                if not next_chunk:
                    return line_numbers
                # Keep one extra character, to test for a word boundary after it.
                consumed_length = max(end_offset - 1, 0)
                line_number += text.count("\n", 0, consumed_length)
                text = text[consumed_length:] + next_chunk
                start_offset = 1

    def _find_first_mentions(
        self, text: str, start_offset: int, end_offset: int
    ) -> Iterator[tuple[int, str]]:
        """Yield (offset, job id) for each term's first mention in [`start_offset`, `end_offset`).

        `text` must be lowercase.
        """
        for term, job_ids in self._job_ids_by_term.items():
            offset = text.find(term, start_offset)
            while 0 <= offset < end_offset:
                is_joined_left = (
                    offset > 0
                    and _WORD_CHARACTER_PATTERN.match(term)
                    and _WORD_CHARACTER_PATTERN.match(text, offset - 1)
                )
                is_joined_right = _WORD_CHARACTER_PATTERN.match(
                    term[-1]
                ) and _WORD_CHARACTER_PATTERN.match(text, offset + len(term))
                if not is_joined_left and not is_joined_right:
                    for job_id in job_ids:
                        yield offset, job_id
                    break
                offset = text.find(term, offset + 1)

"""The types that a loader returns: a source's location, and its jobs, records and notes."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from cronloop.loaders.deduplication import (
    IndexArray,
    RecordArray,
    find_indices_in_known_records,
    merge_records_and_list_known,
    split_distinct_and_duplicate_records,
)
from cronloop.loaders.parse_stats import ParseStats, SkipReason
from cronloop.loaders.paths import is_dir
from cronloop.loaders.usage import NO_USAGE, LoggedUsage, normalize_usage
from cronloop.model import (
    DAY,
    FAILURE_REASONS,
    MAX_TIMESTAMP,
    MIN_TIMESTAMP,
    MINUTE,
    MISSING_CODE,
    RECORD_DTYPE,
    FloatArray,
    InputError,
    Job,
    Outcome,
    Policy,
    Scheduler,
    allocate_records,
    format_utc_time,
    truncate_middle,
)

MAX_CLOCK_SKEW_SECONDS = 5 * MINUTE
# An end event whose start event is not in the source. `end` is in Unix seconds, and `record` is its
# run, whose start and duration are NaN.
UNMATCHED_END_DTYPE = np.dtype([("end", "f8"), ("record", RECORD_DTYPE)])
type UnmatchedEndArray = NDArray[np.void]
# The job id and start time of each run that has no end event yet.
type OpenRunStarts = set[tuple[str, float]]
_ENCODED_FIELDS = [
    "start",
    "seconds",
    "late",
    "job",
    "model",
    "provider",
    "message",
    "outcome",
    "reason",
    "quiet",
]


class RunRecord(NamedTuple):
    """A run, or a scheduled run that did not start, with names not yet encoded as integers."""

    job: str
    start: float  # Unix time, in seconds
    seconds: float | None
    outcome: Outcome
    reason: str | None = None
    model: str | None = None
    provider: str | None = None
    usage: LoggedUsage = NO_USAGE
    message: str | None = None
    quiet: bool = False
    late: float | None = None


@dataclass(frozen=True)
class SearchPaths:
    """The paths that are searched for consumers of a job's output."""

    root: Path
    workspaces: tuple[Path, ...] = ()  # no match here is evidence that a job is unconsumed
    extra_directories: tuple[Path, ...] = ()  # also searched
    script_roots: tuple[Path, ...] = ()  # base directories of relative paths in a job's payload
    pursuits_file: Path | None = None

    @classmethod
    def from_root(cls, root: Path) -> SearchPaths:
        """Return the default layout: `workspace/`, `scripts/` and `skills/` under `root`."""
        workspace_directory = root / "workspace"
        scripts_directory = root / "scripts"
        return cls(
            root,
            workspaces=(workspace_directory,) if is_dir(workspace_directory) else (),
            extra_directories=(scripts_directory, root / "skills"),
            script_roots=(root, workspace_directory, scripts_directory),
        )


@dataclass
class MeshBuilder:
    """An accumulator for the jobs, records and notes that a loader reads from one source.

    Records are added in layers. If two layers hold the same run, the earlier layer takes
    precedence.
    """

    scheduler: Scheduler
    search_paths: SearchPaths | None = None
    jobs: dict[str, Job] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    timezone: tzinfo | None = None
    has_local_times: bool = False  # parsed timestamps depend on the config
    pairs_events_by_order: bool = False  # only their order matches end events to start events
    stored_run_count: int = 0  # runs that were already in cronloop's history
    job_codes: dict[str, int] = field(default_factory=dict)
    model_codes: dict[str, int] = field(default_factory=dict)
    provider_codes: dict[str, int] = field(default_factory=dict)
    message_codes: dict[str, int] = field(default_factory=dict)
    failure_patterns: set[str] = field(default_factory=set)  # those of `failed_if` in the history
    stats: ParseStats = field(default_factory=ParseStats)
    open_starts: OpenRunStarts = field(default_factory=set)
    unmatched_ends: UnmatchedEndArray = field(
        default_factory=lambda: np.empty(0, UNMATCHED_END_DTYPE)
    )
    extra_columns: pd.DataFrame | None = None  # see `Mesh`
    _model_spellings: dict[str, str] = field(default_factory=dict)
    _merged_records: RecordArray = field(default_factory=lambda: allocate_records(0))
    _pending_layers: list[list[RecordArray]] = field(default_factory=lambda: [[]])  # not yet merged

    def add_job(self, job: Job) -> None:
        if job.id in self.jobs:
            self.notes.append(f"Two jobs have the id {job.id}; the later one is used.")
        self.jobs[job.id] = job

    def add_columns(
        self,
        job_id: str,
        start: ArrayLike,
        seconds: ArrayLike,
        outcome: ArrayLike,
        **extra_columns: ArrayLike,
    ) -> None:
        """Add records of `job_id` by column. `extra_columns` holds others, such as `reason`."""
        block = allocate_records(np.size(start))
        block["job"] = self.encode_job_id(job_id)
        block["start"] = start
        block["seconds"] = seconds
        block["outcome"] = outcome
        for name, values in extra_columns.items():
            block[name] = values
        self.add_encoded_records(block)

    def add_records(self, records: Iterable[RunRecord]) -> None:
        self.add_encoded_records(self.encode_records(records))

    def add_encoded_records(self, block: RecordArray) -> None:
        block["start"] = np.clip(block["start"], MIN_TIMESTAMP, MAX_TIMESTAMP).round(3)
        self._pending_layers[-1].append(block)
        self.stats.used_count += len(block)

    def add_open_runs(self, job_id: str, starts: list[float]) -> None:
        """Register the `starts` of runs of `job_id` that have not ended."""
        self.open_starts |= {(job_id, round(start, 3)) for start in starts}
        if starts:
            self.stats.record_skipped_rows(
                SkipReason.OPEN_RUN, len(starts), _format_run_label(job_id, min(starts))
            )

    def add_unmatched_ends(self, end_times: ArrayLike, records: RecordArray) -> None:
        """Register end events without a start event. `records` are the runs that they ended."""
        new_ends = np.empty(len(records), UNMATCHED_END_DTYPE)
        new_ends["end"] = end_times
        new_ends["record"] = records
        self.unmatched_ends = np.append(self.unmatched_ends, new_ends)

    def add_stored_records(self, stored_records: RecordArray) -> None:
        """Merge in runs from cronloop's history.

        They are not counted in `stats`: they are not rows of the source, which may duplicate them.
        """
        self._merged_records, _ = merge_records_and_list_known(
            self.get_records(), stored_records, self.match_stored_records(stored_records)
        )

    def match_stored_records(self, stored_records: RecordArray) -> IndexArray:
        """Return the index of each of `stored_records` among the merged records, or -1."""
        return find_indices_in_known_records(self.get_records(), stored_records)

    def encode_records(self, records: Iterable[RunRecord]) -> RecordArray:
        """Convert `records` to a structured array, with names encoded as integers."""
        rows = list(records)
        block = allocate_records(len(rows))
        block[_ENCODED_FIELDS] = list(map(self._encode_record, rows))
        counts = np.array([record.usage for record in rows], float).reshape(-1, len(NO_USAGE))
        usage_fields, _ = normalize_usage(LoggedUsage(*counts.T))
        for name, values in usage_fields.items():
            block[name] = values
        return block

    def _encode_record(self, record: RunRecord) -> tuple[float | None, ...]:
        """Return the values of `record` in the order of `_ENCODED_FIELDS`."""
        return (
            record.start,
            record.seconds,
            record.late,
            self.encode_job_id(record.job),
            self.encode_model(record.model),
            self.encode_provider(record.provider),
            self.encode_message(record.message),
            record.outcome,
            FAILURE_REASONS.index(record.reason) if record.reason else MISSING_CODE,
            record.quiet,
        )

    def encode_model(self, model: str | None) -> int:
        """Return the code of `model`. Names that differ in letter case get the first spelling."""
        if not model:
            return MISSING_CODE
        spelling = self._model_spellings.setdefault(model.casefold(), model)
        return _get_or_assign_code(self.model_codes, spelling)

    def encode_provider(self, provider: str | None) -> int:
        return _get_or_assign_code(self.provider_codes, provider) if provider else MISSING_CODE

    def encode_message(self, message: str | None) -> int:
        if not message:
            return MISSING_CODE
        return _get_or_assign_code(self.message_codes, truncate_middle(message))

    def reassign_stored_records(self, stored_records: RecordArray) -> RecordArray:
        """Return `stored_records`, each assigned to the job that it now belongs to."""
        return stored_records

    def start_layer(self) -> None:
        """Start a layer for another store, whose records may duplicate those already added."""
        self._pending_layers.append([])

    def list_skipped_row_notes(self) -> list[str]:
        """Return the notes on the rows that did not become records."""
        self.get_records()
        stats = deepcopy(self.stats)
        ends = self.unmatched_ends
        self._count_skipped_records(stats, SkipReason.UNMATCHED_END, ends["record"], ends["end"])
        return stats.list_notes()

    def drop_records_with_invalid_timestamps(self, now: float) -> None:
        """Drop records that a wrong clock dated after `now` or in 1970.

        Such a record would shift every analysis window.
        """
        records = self.get_records()
        is_invalid = (records["start"] > now + MAX_CLOCK_SKEW_SECONDS) | (
            records["start"] <= MIN_TIMESTAMP
        )
        time_ahead = records["start"][is_invalid] - now
        if self.scheduler.has_unknown_timezone and ((time_ahead > 0) & (time_ahead < DAY)).any():
            raise build_unknown_timezone_error("in UTC its newest runs are in the future")
        if is_invalid.any():
            self._reclassify_records_as_skipped(
                SkipReason.INVALID_TIMESTAMP, records.compress(is_invalid)
            )
            self._merged_records = records.compress(~is_invalid)

    def get_records(self) -> RecordArray:
        """Merge pending layers, and return the distinct records sorted by job and start."""
        for layer in filter(None, self._pending_layers):
            layer_records, duplicates = split_distinct_and_duplicate_records(
                np.concatenate(layer) if len(layer) > 1 else layer[0]
            )
            self._merged_records, known_records = merge_records_and_list_known(
                self._merged_records,
                layer_records,
                find_indices_in_known_records(self._merged_records, layer_records),
            )
            self._reclassify_records_as_skipped(
                SkipReason.DUPLICATE, np.concatenate([duplicates, known_records])
            )
        self._pending_layers = [[]]
        return self._merged_records

    def replace_records(self, records: RecordArray) -> None:
        """Replace the result of `get_records` with `records`, which must be in the same order."""
        self._merged_records = records

    def _reclassify_records_as_skipped(self, reason: SkipReason, records: RecordArray) -> None:
        """Reclassify `records` from used to skipped."""
        self.stats.used_count -= len(records)
        self._count_skipped_records(self.stats, reason, records, records["start"])

    def _count_skipped_records(
        self, stats: ParseStats, reason: SkipReason, records: RecordArray, times: FloatArray
    ) -> None:
        """Count `records` in `stats`, labeled with the one that is earliest in `times`."""
        if len(records):
            job_id = list(self.job_codes)[records["job"][times.argmin()]]
            stats.record_skipped_rows(
                reason, len(records), f"from {_format_run_label(job_id, times.min())}"
            )

    def get_job_ids(self, records: RecordArray) -> set[str]:
        """Return the ids of the jobs that occur in `records`."""
        record_counts = np.bincount(records["job"], minlength=len(self.job_codes))
        return {job_id for job_id, code in self.job_codes.items() if record_counts[code]}

    def encode_job_id(self, job_id: str) -> int:
        """Return the integer code of `job_id` in the `job` column."""
        return _get_or_assign_code(self.job_codes, job_id)


def _get_or_assign_code(codes: dict[str, int], name: str) -> int:
    """Return the code of `name` in `codes`, assigning the next integer to a new name."""
    return codes.setdefault(name, len(codes))


def build_unknown_timezone_error(consequence: str) -> InputError:
    return InputError(
        f"The table's times have no UTC offset, and {consequence}. "
        'Set `timezone` in the config, such as timezone = "Europe/Berlin" or "UTC".'
    )


def _format_run_label(job_id: str, timestamp: float) -> str:
    return f"{job_id} at {format_utc_time(timestamp)}"


type SourceReader = Callable[[SourceLocation, Policy], MeshBuilder]


@dataclass(frozen=True)
class SourceLocation:
    """The paths of one scheduler installation, and the function that reads it."""

    reader: SourceReader
    root: Path  # the instance directory, which contains `workspace/`
    entry_path: Path  # the jobs file, the database or the table
    source: Path  # the shortest path that resolves to this location
    state_directory: Path | None = None  # set if cronloop's state is not under `root`

    @classmethod
    def from_entry_path(
        cls,
        reader: SourceReader,
        entry_path: Path,
        parent_name: str,
        default_name: str,
    ) -> SourceLocation:
        """Return the location of `entry_path`, by default `<root>/<parent_name>/<default_name>`."""
        root = (
            entry_path.parent.parent if entry_path.parent.name == parent_name else entry_path.parent
        )
        return cls(
            reader,
            root,
            entry_path,
            source=root if entry_path.name.startswith(default_name) else entry_path,
        )

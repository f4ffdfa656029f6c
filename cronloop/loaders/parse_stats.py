"""Row accounting for a source: each row becomes a record or is counted in a note.

A loader reports how many rows it read and which it skipped. Any remainder also gets a note, so no
row is dropped silently.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum

from cronloop.model import format_list, pluralize

_MAX_LOCATIONS_PER_NOTE = 50  # further locations are summarized as "and more"


class SkipReason(Enum):
    """The reason that rows did not become records. Each value is the template of its note."""

    UNREADABLE = "{lines} (malformed, or not a run record) left out"
    DUPLICATE = "{rows} treated as duplicates, and left out"
    INVALID_TIMESTAMP = (
        "{records} dated in the future, or impossibly early, left out "
        "(was a clock or the time zone wrong?)"
    )
    NOT_STARTED = "{rows} not yet started, and not counted"
    OPEN_RUN = "{runs} still open, or with no end on record, and not counted"
    UNMATCHED_END = "{rows} left out, since they end a run that has no start"
    TRIGGER_CHECK = "{rows} of checks that started no run, or of runs in progress"
    OTHER_SOURCE = "{rows} of another machine or store left out"
    NO_JOB = (
        "{rows} of no job left out "
        "(OpenClaw writes them for a job that has `jobId` in place of `id`)"
    )
    UNEXPLAINED = "{rows} left out for an unknown reason"


@dataclass
class ParseStats:
    """Counts of the rows that were read, used and skipped, with the reasons for skipping."""

    read_count: int = 0
    used_count: int = 0  # rows that became a record, or completed a start/end pair
    skipped_counts: Counter[SkipReason] = field(default_factory=Counter)
    _locations: dict[SkipReason, list[str]] = field(default_factory=dict)

    def record_skipped_rows(self, reason: SkipReason, row_count: int, location: str) -> None:
        if row_count:
            self.skipped_counts[reason] += row_count
            self._locations.setdefault(reason, []).append(location)

    def record_skipped_lines(
        self, reason: SkipReason, file_name: str, line_numbers: Sequence[int], unit: str = "line"
    ) -> None:
        if file_name.endswith((".json", ".parquet")):
            unit = "record"
        unit_label = unit if len(line_numbers) == 1 else f"{unit}s"
        line_list = format_list(list(map(str, line_numbers)), 10)
        self.record_skipped_rows(reason, len(line_numbers), f"{file_name} {unit_label} {line_list}")

    def list_notes(self) -> list[str]:
        unexplained_count = self.read_count - self.used_count - self.skipped_counts.total()
        row_counts = self.skipped_counts + Counter({SkipReason.UNEXPLAINED: abs(unexplained_count)})
        return [
            self._format_note(reason, row_counts[reason])
            for reason in SkipReason
            if row_counts[reason]
        ]

    def _format_note(self, reason: SkipReason, row_count: int) -> str:
        nouns = {"lines": "unreadable line", "rows": "row", "records": "record", "runs": "run"}
        message = reason.value.format(
            **{key: pluralize(row_count, noun) for key, noun in nouns.items()}
        )
        locations = self._locations.get(reason, [])
        if len(locations) > _MAX_LOCATIONS_PER_NOTE:
            locations = [*locations[:_MAX_LOCATIONS_PER_NOTE], "and more"]
        return f"{message}: {'; '.join(locations)}." if locations else f"{message}."

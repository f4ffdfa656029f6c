"""The identity of a table's jobs and runs, which must be stable across exports.

A command line may contain a password, so it is never used as a job name.
"""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cronloop.loaders.builder import MeshBuilder
from cronloop.loaders.cron.names import derive_job_name
from cronloop.loaders.cron.scheduler import compute_command_digest
from cronloop.loaders.deduplication import (
    IndexArray,
    RecordArray,
    compute_within_job_span_mask,
    fill_missing_match_indices,
    find_identical_runs,
)
from cronloop.model import (
    BoolArray,
    Scheduler,
)

_COMMAND_HEADER_PATTERN = re.compile(r"command|cmd|script(?!ion)")
_SINGLE_WORD_PATTERN = re.compile(r"\w[\w.+-]*")
# An option, a variable, a URL, a login, a program path with arguments, or a shell operator.
_COMMAND_LINE_PATTERN = re.compile(
    r"\s--?[A-Za-z]|(^|\s)\w+=\S+\s|\s\w+=\S|://|^([~.]?/|[A-Za-z]:\\)\S+\s|&&|\s2?>>?\s?[/&]"
    r"|^\S+\.(sh|py|js|php|pl|rb|ps1|bat|exe)\s|^(python[\d.]*|node|php|bash|sh|curl|wget)\s"
    r"""|^\w+=\S+;|\w\(['"]|["']--\w|\s\w+[/:]\S+@\w"""
)
_EMBEDDED_DATE_PATTERN = re.compile(
    r"(?<!\d)20\d\d-?(0[1-9]|1[0-2])-?[0-3]\d([T ]\d\d:\d\d[\d:.]*)?(?!\d)"
)
_JOB_QUALIFIER_PATTERN = re.compile(r"^[^/]+/|-\d{8}$")


@dataclass(frozen=True)
class TableScheduler(Scheduler):
    job_header: str = ""  # normalized by `normalize_label`
    format_name: str = ""

    @property
    def title(self) -> str:  # type: ignore[override]
        return self.format_name

    def normalize_job_id(self, stored_id: str, is_trusted: bool = True) -> str:
        """Return the crontab-style id of a command line, and any other id unchanged."""
        is_command = _COMMAND_HEADER_PATTERN.search(
            self.job_header
        ) or _COMMAND_LINE_PATTERN.search(stored_id)
        if not is_command or not stored_id or _SINGLE_WORD_PATTERN.fullmatch(stored_id):
            return stored_id
        # Otherwise each day's command would be a separate job.
        undated_command = _EMBEDDED_DATE_PATTERN.sub("DATE", stored_id)
        return f"{derive_job_name(stored_id)}-{compute_command_digest(None, undated_command)}"


class TableMeshBuilder(MeshBuilder):
    """A builder that identifies a run by job, start and duration, regardless of id or host."""

    def reassign_stored_records(self, stored_records: RecordArray) -> RecordArray:
        """Split the stored jobs that have since gained a namespace, or kept a numeric suffix.

        A run goes to the job of the identical run in the source, or to the only successor.
        """
        former_codes = np.array(
            [
                code
                if (former_id := _JOB_QUALIFIER_PATTERN.sub("", job_id)) in self.jobs
                else self.job_codes.get(former_id, code)
                for job_id, code in self.job_codes.items()
            ]
        )
        successor_codes = np.flatnonzero(former_codes != np.arange(len(former_codes)))
        if not len(successor_codes):
            return stored_records
        source_records = self.get_records()
        merged_records = source_records.copy()
        merged_records["job"] = former_codes[source_records["job"]]
        match_indices = find_identical_runs(merged_records, stored_records)
        successors = pd.Series(successor_codes, former_codes[successor_codes])
        only_successors = successors[~successors.index.duplicated(keep=False)]
        records = stored_records.copy()
        records["job"] = pd.Series(records["job"]).replace(only_successors.to_dict())
        is_matched = match_indices >= 0
        records["job"][is_matched] = source_records["job"][match_indices[is_matched]]
        return records

    def match_stored_records(self, stored_records: RecordArray) -> IndexArray:
        new_records = self.get_records()
        match_indices = find_identical_runs(new_records, stored_records)
        is_covered = compute_within_job_span_mask(stored_records, new_records)

        def is_same_run_with_revised_duration(
            new_indices: IndexArray, stored_indices: IndexArray
        ) -> BoolArray:
            """Return a mask of the pairs that are one run with a revised duration.

            If they were two runs, the export would have listed both. An earlier export may also
            have been cut off in the duration of its last run.
            """
            is_truncated: BoolArray = np.array(
                list(
                    map(
                        _is_truncated_number,
                        stored_records["seconds"][stored_indices],
                        new_records["seconds"][new_indices],
                        strict=True,
                    )
                ),
                bool,
            )
            new_hosts = new_records["host"][new_indices]
            stored_hosts = stored_records["host"][stored_indices]
            return np.asarray(
                (is_covered[stored_indices] | is_truncated)
                & ((new_hosts == stored_hosts) | (new_hosts == 0) | (stored_hosts == 0))
            )

        fill_missing_match_indices(
            new_records, stored_records, match_indices, is_same_run_with_revised_duration
        )
        return match_indices


def _is_truncated_number(number: float, whole_number: float) -> bool:
    """Return whether `whole_number` starts with the digits of `number`, in s or in ms."""
    return any(
        f"{whole_number * scale:.12g}".startswith(f"{number * scale:.12g}") for scale in (1, 1000)
    )

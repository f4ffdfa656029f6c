"""Comparison of stored runs with the source's current runs, to detect mismatches and renames.

Both arrays must be sorted by job and start.
"""

import numpy as np
import pandas as pd

from cronloop.loaders.deduplication import (
    IndexArray,
    RecordArray,
    compute_sort_keys,
    compute_within_job_span_mask,
    find_identical_runs,
)
from cronloop.model import BoolArray, FloatArray, IntArray

# This many consecutive unmatched runs on each side are a mismatch. Fewer may be retries.
_MIN_MISMATCH_RUN_COUNT = 10
_MIN_UNMATCHED_JOB_RUN_COUNT = 3  # applies if none of a job's runs match


def has_conflicting_runs(stored_records: RecordArray, source_records: RecordArray) -> bool:
    """Return whether the two arrays have different runs for the same job, host and period."""
    match_indices = _match_runs_ignoring_job(source_records, stored_records)
    is_stored = np.zeros(len(source_records), bool)
    is_stored[match_indices[match_indices >= 0]] = True
    common_keys = compute_sort_keys(source_records)[is_stored]

    def compute_missing_run_scores_per_gap(
        records: RecordArray, is_in_both: BoolArray, other_records: RecordArray
    ) -> FloatArray:
        """Return the runs missing from `other_records` in each gap between common runs.

        Each count is a fraction of the mismatch threshold.
        """
        is_on_shared_host = np.isin(records["host"], other_records["host"]) | (records["host"] == 0)
        is_on_shared_host |= not other_records["host"].all()
        is_missing = (
            ~is_in_both & is_on_shared_host & compute_within_job_span_mask(records, other_records)
        )
        gap_indices = common_keys.searchsorted(compute_sort_keys(records[is_missing]))
        job_has_match = np.isin(records["job"][is_missing], records["job"][is_in_both])
        thresholds = np.where(job_has_match, _MIN_MISMATCH_RUN_COUNT, _MIN_UNMATCHED_JOB_RUN_COUNT)
        return np.asarray(
            np.bincount(gap_indices, 1 / thresholds, len(common_keys) + 1).round(6), float
        )

    mutual_scores = np.minimum(
        compute_missing_run_scores_per_gap(stored_records, match_indices >= 0, source_records),
        compute_missing_run_scores_per_gap(source_records, is_stored, stored_records),
    )
    return bool(mutual_scores.max() >= 1)


def find_renamed_jobs(stored_records: RecordArray, source_records: RecordArray) -> dict[int, int]:
    """Map the code of each stored-only job to that of the new job with identical runs."""
    old_records = stored_records[
        ~np.isin(stored_records["job"], source_records["job"])
        & np.isfinite(stored_records["seconds"])
    ]
    new_records = source_records[
        ~np.isin(source_records["job"], stored_records["job"])
        & np.isfinite(source_records["seconds"])
    ]
    match_indices = _match_runs_ignoring_job(new_records, old_records)
    # Separate statements, since mypy is slow on subscripts nested in a pandas call.
    is_matched = match_indices >= 0
    new_codes: IntArray = new_records["job"][match_indices[is_matched]]
    old_codes: IntArray = old_records["job"][is_matched]
    votes = pd.Series(new_codes, old_codes)
    best_matches = votes.groupby(level=0).agg(lambda job_codes: job_codes.mode()[0])

    renamed_records = old_records[np.isin(old_records["job"], best_matches.index)]
    original_codes = renamed_records["job"].copy()
    renamed_records["job"] = best_matches[original_codes]
    is_missing = compute_within_job_span_mask(renamed_records, new_records) & (
        find_identical_runs(new_records, renamed_records) < 0
    )
    renamed_codes = best_matches.drop(np.unique(original_codes[is_missing]))
    return dict(zip(renamed_codes.index, renamed_codes, strict=True))


def _match_runs_ignoring_job(known_records: RecordArray, other_records: RecordArray) -> IndexArray:
    known_records = known_records.copy()
    other_records = other_records.copy()
    known_records["job"] = other_records["job"] = 0
    return find_identical_runs(known_records, other_records)

"""Matching and deduplication of records that describe the same run."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from cronloop.model import MISSING_CODE, BoolArray, FloatArray, Outcome

type RecordArray = NDArray[np.void]
type IndexArray = NDArray[np.intp]
_START_TOLERANCE_MS = 250
_ROUNDED_START_TOLERANCE_MS = 999
_MAX_TIE_BREAK_OFFSET_SECONDS = 0.1  # bounds the offset that separates runs with equal starts
_DURATION_TOLERANCE_SECONDS = 0.051  # allows for durations rounded to 0.1 s


def compute_sort_keys(records: RecordArray) -> NDArray[np.int64]:
    """Return integer keys that order `records` by job, then by start in milliseconds."""
    job_codes = records["job"].astype(np.int64)
    start_ms = (records["start"] * 1000).round().astype(int)
    return np.asarray((job_codes << 43) + start_ms)


def find_indices_in_known_records(
    known_records: RecordArray, query_records: RecordArray
) -> IndexArray:
    """Return each query record's index in the sorted `known_records`, or -1 if absent."""
    if not len(known_records):
        return np.full(len(query_records), -1)
    keys = compute_sort_keys(known_records)
    query_keys = compute_sort_keys(query_records)
    lower_bounds = keys.searchsorted(query_keys - _START_TOLERANCE_MS)
    upper_bounds = keys.searchsorted(query_keys + _START_TOLERANCE_MS, "right")
    return np.where(lower_bounds < upper_bounds, lower_bounds, -1)


def find_identical_runs(known_records: RecordArray, query_records: RecordArray) -> IndexArray:
    """Match `query_records` one-to-one to `known_records` by job, start and duration.

    Returns an index into `known_records`, or -1, for each query record. Values on either side may
    have been rounded.
    """

    def has_same_duration(known_indices: IndexArray, query_indices: IndexArray) -> BoolArray:
        known_seconds = known_records["seconds"][known_indices]
        query_seconds = query_records["seconds"][query_indices]
        is_rounded = (known_seconds % 1 == 0) | (query_seconds % 1 == 0)
        return np.asarray(
            ~(
                np.abs(known_seconds - query_seconds)
                >= np.where(is_rounded, 1, _DURATION_TOLERANCE_SECONDS)
            )
        )

    def has_same_host_and_duration(
        known_indices: IndexArray, query_indices: IndexArray
    ) -> BoolArray:
        is_same_host: BoolArray = (
            known_records["host"][known_indices] == query_records["host"][query_indices]
        )
        return is_same_host & has_same_duration(known_indices, query_indices)

    match_indices = np.full(len(query_records), -1)
    for predicate in (has_same_host_and_duration, has_same_duration):
        fill_missing_match_indices(known_records, query_records, match_indices, predicate)
    return match_indices


def fill_missing_match_indices(
    known_records: RecordArray,
    query_records: RecordArray,
    match_indices: IndexArray,
    predicate: Callable[[IndexArray, IndexArray], BoolArray],
) -> None:
    """Fill in the -1 entries of `match_indices` in place, one-to-one.

    Each unmatched query record gets the index of an unmatched known record that has the same start
    and satisfies `predicate`.
    """
    is_unmatched = np.ones(len(known_records), bool)
    is_unmatched[match_indices[match_indices >= 0]] = False
    for tolerance_ms in (0, _START_TOLERANCE_MS, _ROUNDED_START_TOLERANCE_MS):
        known_indices, keys = _get_sorted_indices_and_keys(known_records, is_unmatched)
        query_indices, query_keys = _get_sorted_indices_and_keys(query_records, match_indices < 0)
        lower_bounds = keys.searchsorted(query_keys - tolerance_ms)
        candidate_counts = keys.searchsorted(query_keys + tolerance_ms, "right") - lower_bounds
        # Among runs with equal starts, the nth query record tries the nth candidate first, which is
        # nearly always its match.
        tie_ranks = np.arange(len(query_keys)) - query_keys.searchsorted(query_keys)
        pending = np.flatnonzero(candidate_counts)
        attempt = 0
        while len(pending):
            pending_indices = query_indices[pending]
            candidate_indices = known_indices[
                lower_bounds[pending] + (tie_ranks[pending] + attempt) % candidate_counts[pending]
            ]
            is_match = is_unmatched[candidate_indices] & predicate(
                candidate_indices, pending_indices
            )
            if tolerance_ms > _START_TOLERANCE_MS:
                is_match &= _is_whole_second(
                    known_records["start"][candidate_indices]
                ) | _is_whole_second(query_records["start"][pending_indices])
            matched_indices, first_occurrences = np.unique(
                candidate_indices[is_match], return_index=True
            )
            match_indices[pending_indices[is_match][first_occurrences]] = matched_indices
            is_unmatched[matched_indices] = False
            attempt += 1
            pending = pending[
                (match_indices[pending_indices] < 0) & (candidate_counts[pending] > attempt)
            ]


def _get_sorted_indices_and_keys(
    records: RecordArray, mask: BoolArray
) -> tuple[IndexArray, NDArray[np.int64]]:
    """Return the indices and keys of `records[mask]`, sorted by job, start and duration."""
    keys = compute_sort_keys(records)[mask]
    order = np.lexsort((records["seconds"][mask], keys))
    return np.flatnonzero(mask)[order], keys[order]


def _is_whole_second(starts: FloatArray) -> BoolArray:
    return np.asarray(starts % 1 < _MAX_TIE_BREAK_OFFSET_SECONDS)


def compute_within_job_span_mask(records: RecordArray, known_records: RecordArray) -> BoolArray:
    """Return a mask of `records` between two runs of their job in sorted `known_records`."""
    keys = compute_sort_keys(known_records)
    query_keys = compute_sort_keys(records)
    padded_job_codes = np.concatenate([[MISSING_CODE], known_records["job"], [MISSING_CODE]])
    previous_job_codes = padded_job_codes[keys.searchsorted(query_keys)]
    next_job_codes = padded_job_codes[keys.searchsorted(query_keys, "right") + 1]
    return np.asarray((previous_job_codes == records["job"]) & (next_job_codes == records["job"]))


def merge_records_and_list_known(
    known_records: RecordArray, new_records: RecordArray, match_indices: IndexArray
) -> tuple[RecordArray, RecordArray]:
    """Return the union of both arrays, and those `new_records` that were already known.

    A known record is updated in place, and only in the columns that it lacks.
    """
    if not len(known_records):
        return new_records, known_records
    is_known = match_indices >= 0
    missing_in_new = _build_missing_masks(new_records)
    for columns, is_missing in _build_missing_masks(known_records).items():
        should_fill = is_known & is_missing[match_indices] & ~missing_in_new[columns]
        for column in columns:
            known_records[column][match_indices[should_fill]] = new_records[column][should_fill]
    merged_records, _ = split_distinct_and_duplicate_records(
        np.concatenate([known_records, new_records.compress(~is_known)])
    )
    return merged_records, new_records.compress(is_known)


def _build_missing_masks(records: RecordArray) -> dict[tuple[str, ...], BoolArray]:
    """Return a mask of the `records` that lack it, for each group of columns."""
    is_untimed = np.isnan(records["seconds"]) & (records["outcome"] == Outcome.OK)
    usage_columns = ("tokens", "fresh_tokens", "token_basis")
    return {
        ("seconds", "outcome", "reason"): is_untimed,
        ("model", "provider"): records["model"] == MISSING_CODE,
        usage_columns: np.isnan(records["tokens"]),
        ("cache_write_tokens", *usage_columns): np.isnan(records["cache_write_tokens"]),
        ("output_tokens",): np.isnan(records["output_tokens"]),
        ("cost",): np.isnan(records["cost"]),
        ("late",): np.isnan(records["late"]),
        ("quiet",): ~records["quiet"],
    }


def split_distinct_and_duplicate_records(records: RecordArray) -> tuple[RecordArray, RecordArray]:
    """Return the distinct `records` sorted by job and start, and the exact duplicates."""
    keys = compute_sort_keys(records)
    if np.all(keys[1:] > keys[:-1]):
        return records, records[:0]
    order = keys.argsort(kind="stable")
    if np.all(np.diff(keys[order])):  # all keys are unique
        return records.take(order), records[:0]
    seconds = np.nan_to_num(records["seconds"], nan=-1)
    key_columns = [records["host"], records["outcome"], seconds, keys]
    order = np.lexsort(key_columns)
    change_masks = [np.diff(column[order]) != 0 for column in key_columns]
    is_new = np.append(True, np.any(change_masks, axis=0))
    return records.take(order[is_new]), records.take(order[~is_new])

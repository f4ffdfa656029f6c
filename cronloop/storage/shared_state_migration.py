"""Migration from release 0.1.0, where all tables in a directory shared one state directory."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cronloop.loaders.builder import MeshBuilder
from cronloop.loaders.deduplication import (
    RecordArray,
    compute_within_job_span_mask,
    find_indices_in_known_records,
)
from cronloop.loaders.paths import exists
from cronloop.storage import history, retirement_log
from cronloop.storage.state_directory import (
    OWNER_FILE,
    STATE_FILE,
    StateDirectory,
    read_controller_state,
)


def has_state_files_without_owner(directory: Path) -> bool:
    """Return whether `directory` contains state files but no owner file."""
    state_file_names = (STATE_FILE, history.HISTORY_FILE, retirement_log.RETIREMENT_LOG_FILE)
    return not exists(directory / OWNER_FILE) and any(
        exists(directory / name) for name in state_file_names
    )


def merge_legacy_shared_history(
    state_directory: StateDirectory, builder: MeshBuilder
) -> StateDirectory:
    """Merge into `builder` the runs of the shared history that belong to this table.

    Returns `state_directory`, without its legacy directory if that belongs to another table.
    """
    assert state_directory.legacy_directory
    shared_directory = StateDirectory(state_directory.legacy_directory, state_directory.source)
    stored_history = history.read_history(shared_directory.path / history.HISTORY_FILE, builder)

    stored_job_ids = set(read_controller_state(shared_directory).jobs)
    stored_job_ids |= {
        entry.job_id
        for entry in retirement_log.read_retirement_log(shared_directory, builder.scheduler)
    }
    if stored_history:
        stored_job_ids |= {job.id for job in stored_history.jobs}
    has_other_runs = stored_history and not stored_history.matches_source
    has_other_jobs = stored_job_ids and stored_job_ids.isdisjoint(builder.jobs)
    if has_other_runs or has_other_jobs:
        return replace(state_directory, legacy_directory=None)

    if stored_history and not exists(state_directory.path / history.HISTORY_FILE):
        sibling_files = state_directory.source.parent.glob(f"*{state_directory.source.suffix}")
        if any(sibling_file != state_directory.source for sibling_file in sibling_files):
            stored_history = replace(
                stored_history, records=_select_source_records(stored_history.records, builder)
            )
        history.merge_stored_history(stored_history, builder)
    return state_directory


def _select_source_records(stored_records: RecordArray, builder: MeshBuilder) -> RecordArray:
    """Return the `stored_records` of this table's jobs.

    A job is excluded if the table has different runs of it for the same period.
    """
    source_records = builder.get_records()
    source_job_codes = [
        code for job_id, code in builder.job_codes.items() if job_id in builder.jobs
    ]
    is_foreign_run = compute_within_job_span_mask(stored_records, source_records) & (
        find_indices_in_known_records(source_records, stored_records) < 0
    )
    stored_job_codes = stored_records["job"]
    return stored_records.compress(
        np.isin(stored_job_codes, source_job_codes)
        & ~np.isin(stored_job_codes, stored_job_codes[is_foreign_run])
    )

"""Parsing of a table's status and trigger columns."""

import re

import numpy as np
import pandas as pd

from cronloop.loaders.tabular.cells import Column, map_text_to_array
from cronloop.loaders.tabular.headers import normalize_label
from cronloop.model import BoolArray, CsvLayout, InputError, IntArray

# If two columns differ, as GitHub's `status` and `conclusion` do, the later status here wins.
_ALIASES_BY_STATUS = {
    "ok": (
        "ok success succeeded successful completed complete done finished "
        "passed pass true t yes neutral cached rolledback"
    ),
    "waiting": (
        "queued scheduled pending waiting requested deferred upforreschedule "
        "none late paused suspended"
    ),
    "running": "running start started starting inprogress cancelling connecting sending restarting",
    "skipped": "skipped skip withheld missed upstreamfailed removed actionrequired stale",
    "interrupted": "interrupted",
    "cancelled": "cancelled canceled aborted",
    "error": (
        "error errored failed failure fail crashed false f no upforretry killed "
        "startupfailure shutdown failedwithretry"
    ),
    "timeout": "timeout timedout",
}
STATUSES = list(_ALIASES_BY_STATUS)
_STATUS_BY_ALIAS = {
    alias: status for status in _ALIASES_BY_STATUS for alias in _ALIASES_BY_STATUS[status].split()
}
_STATUS_BY_ALIAS[""] = "ok"
_INTEGER_PATTERN = re.compile(r"-?(\d+)(\.0)?")
_UNSCHEDULED_TRIGGER_PATTERN = (
    "manual|backfill|backfilljob|(dataset|asset|operator)triggered|assetmaterialization"
    "|user|userscheduled"
    "|adhoc|api|webhook|push|pullrequest.*|mergegroup|workflowdispatch|workflowrun"
    "|workflowcall|repositorydispatch|release|issues|issuecomment|discussion.*"
    "|deployment.*|checkrun|checksuite|pagebuild|create|delete|fork|watch|dynamic"
)
_UNSCHEDULED_PATTERN_BY_HEADER = {
    "externaltrigger": "true|t|yes|1",
    **dict.fromkeys(["scheduled", "autoscheduled"], "false|f|no|0"),
}


def get_status_for_alias(alias: str) -> str | None:
    """Return the status for a built-in `alias`, or None."""
    return _STATUS_BY_ALIAS.get(normalize_label(alias))


def compute_unscheduled_row_mask(trigger_column: Column) -> BoolArray:
    """Return a mask of rows marked unscheduled."""
    pattern = re.compile(
        _UNSCHEDULED_PATTERN_BY_HEADER.get(
            normalize_label(trigger_column.name), _UNSCHEDULED_TRIGGER_PATTERN
        )
    )

    def is_unscheduled_trigger(cell: str) -> bool:
        trigger_type = cell.removesuffix(".0")
        return bool(pattern.fullmatch(normalize_label(trigger_type)))

    return map_text_to_array(trigger_column, is_unscheduled_trigger, bool)


def parse_most_severe_statuses(
    columns: list[Column], has_ended: BoolArray, layout: CsvLayout
) -> pd.Categorical[str]:
    """Return the status of each row: the most severe that any of `columns` gives.

    A column that cannot be parsed is skipped if another column reports failed runs.
    """
    max_ranks = np.zeros(len(has_ended), np.int8)
    errors = []
    for column in columns:
        try:
            max_ranks = np.maximum(max_ranks, _compute_status_ranks(column, has_ended, layout))
        except InputError as error:
            errors.append(error)
    if errors and max_ranks.max() < STATUSES.index("cancelled"):
        raise errors[0]
    return pd.Categorical.from_codes(max_ranks, pd.Index(STATUSES))


def _compute_status_ranks(column: Column, has_ended: BoolArray, layout: CsvLayout) -> IntArray:
    """Return each cell's index in `STATUSES`.

    An unknown value that occurs only in rows without an end means "running".
    """
    configured_statuses: dict[str, str] = {
        normalize_label(alias): status for alias, status in layout.statuses.items()
    }
    numbers = set(filter(str.isdigit, map(_normalize_status_cell, column.unique())))
    status_by_alias = (
        _map_numeric_statuses(str(column.name), numbers, configured_statuses)
        | _STATUS_BY_ALIAS
        | configured_statuses
    )

    for line_number, cell in column[has_ended].drop_duplicates().items():
        if _normalize_status_cell(cell) not in status_by_alias:
            raise InputError(
                f"line {line_number}: unknown status {cell[:30]!r}. "
                "Say what it means under [csv.statuses] in the config."
            )
    return map_text_to_array(
        column,
        lambda cell: STATUSES.index(status_by_alias.get(_normalize_status_cell(cell), "running")),
        np.int8,
    )


def _normalize_status_cell(cell: str) -> str:
    integer_match = _INTEGER_PATTERN.fullmatch(cell)
    return integer_match[1] if integer_match else normalize_label(cell)


def _map_numeric_statuses(
    header: str, numbers: set[str], configured_statuses: dict[str, str]
) -> dict[str, str]:
    """Map `numbers` to statuses as exit codes, unless the header or config makes 1 a success."""
    error_statuses = dict.fromkeys(numbers, "error")
    normalized_header = normalize_label(header)
    is_configured_as_boolean = (
        configured_statuses.get("1") == "ok" or configured_statuses.get("0") == "error"
    )
    if is_configured_as_boolean or normalized_header in ("success", "succeeded", "ok"):
        return error_statuses | {"1": "ok"}
    is_unambiguous = configured_statuses.keys() & {"0", "1"} or re.search(
        "exit|code|^rc$", normalized_header
    )
    if numbers - {"0"} == {"1"} and not is_unambiguous:
        raise InputError(
            f"column {header!r} is ambiguous: is 1 a success, or an exit code? "
            'Set `statuses` under [csv] in the config, to { 1 = "ok" } or { 1 = "error" }.'
        )
    return error_statuses | {"0": "ok"}

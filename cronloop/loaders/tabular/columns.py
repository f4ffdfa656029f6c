"""Assignment of a table's columns to roles.

Headers select the candidate columns, and cell values decide between several candidates.
"""

import re
from collections.abc import Hashable
from functools import cached_property

import numpy as np
import pandas as pd

from cronloop.loaders.tabular.adapters import ADAPTERS
from cronloop.loaders.tabular.cells import (
    Column,
    build_text_column,
    map_text_to_array,
    parse_text_column,
)
from cronloop.loaders.tabular.headers import (
    DURATION_HEADERS,
    HEADERS_BY_ROLE,
    list_role_headers,
    normalize_label,
)
from cronloop.loaders.tabular.statuses import compute_unscheduled_row_mask, get_status_for_alias
from cronloop.model import SECONDS_PER_UNIT, BoolArray, CsvLayout, InputError

CATEGORY_BY_ALIAS = {
    **dict.fromkeys(["exec", "shell", "script", "command", "bash"], "exec"),
    **dict.fromkeys(["agentturn", "agent", "llm", "model"], "agentTurn"),
    **dict.fromkeys(["other", "query", "systemevent"], "other"),
}
_NON_JOB_HEADER_PATTERN = re.compile(
    r"host|server|user|owner|account|message|note|comment|level|log|output|trigger|event"
    r"|state|status|result|outcome|reason|qos|priority|partition|queue|region|version|branch"
)
_DATE_ONLY_PATTERN = r"[^:T]*[-/. ][^:T]*[-/. ][^:T]*"
_TIME_ONLY_PATTERN = (
    r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?\s*(?:[AaPp][Mm])?\s*(?:Z|UTC|[+-]\d\d:?\d\d)?"
)
_MIN_UNIQUENESS_ROW_COUNT = 10
_SAMPLE_ROW_COUNT = 200
SINGLE_JOB_HINT = ' If it is all one job, name it under [csv], such as job = "backup".'


class ColumnResolver:
    """The columns of a table, looked up by role.

    A role without a column resolves to `empty_column`, whose name and cells are empty.
    """

    def __init__(self, table: pd.DataFrame, layout: CsvLayout) -> None:
        self.layout = layout
        self.empty_column = pd.Series(np.nan, table.index, name="")
        self._empty_text_column = build_text_column(
            [""], np.zeros(len(table), np.int8), self.empty_column
        )
        # Of two columns with the same header, the first takes precedence.
        self._columns_by_header = {
            normalize_label(header): column for header, column in reversed(list(table.items()))
        }
        for header in layout.columns.values():
            if normalize_label(header) not in self._columns_by_header:
                raise InputError(f"has no column {header!r}. Fix [csv.columns] in the config.")
        self.adapter = next(
            (
                adapter
                for adapter in ADAPTERS.values()
                if adapter.required_headers <= self._columns_by_header.keys()
            ),
            None,
        )
        derived_columns = (
            self.adapter.derive_columns(
                lambda header: self._columns_by_header.get(header, self.empty_column)
            )
            if self.adapter
            else {}
        )
        # The config takes precedence, and so does a column that is named job.
        explicit_roles = {*layout.columns, *self._columns_by_header.keys() & {"job"}}
        self._derived_columns = {
            role: column if role == "duration" else column.rename(role)
            for role, column in derived_columns.items()
            if role not in explicit_roles
        }
        self.has_durations = bool(self.find_columns("duration") or self.find_columns("end"))

    def find_columns(self, role: str) -> list[Column]:
        """Return the columns whose headers match `role`, nonempty columns first."""
        if role in self._derived_columns:
            return [self._derived_columns[role]]
        headers = list_role_headers(role, self.layout)
        matching_columns = [
            self._columns_by_header[header]
            for header in headers
            if header in self._columns_by_header
        ]
        return sorted(matching_columns, key=lambda column: _sample_nonempty_cells(column).empty)

    def get_column(self, role: str) -> Column:
        """Return the best match for `role`, or `empty_column`."""
        return next(iter(self.find_columns(role)), self.empty_column)

    def get_text_column(self, role: str) -> Column:
        """Return the best match for `role` as categorical text."""
        return (
            parse_text_column(self.get_column(role))
            if self.find_columns(role)
            else self._empty_text_column
        )

    def validate_required_columns(self) -> None:
        """Raise an `InputError` that names every missing required column."""
        missing_roles = []
        hint = ""
        if not (
            self.find_columns("start")
            or (self.find_columns("end") and self.find_columns("duration"))
        ):
            missing_roles.append("start")
        if not (self.has_durations or self._has_separate_run_start_rows()):
            missing_roles.append("duration or end")
        if job_ambiguity := self._describe_job_ambiguity():
            missing_roles.append(job_ambiguity)
            hint = SINGLE_JOB_HINT
        if missing_roles:
            raise InputError(
                f"found no column for {'; nor for '.join(missing_roles)}. "
                "Name the columns job, start and duration_s, or map your own under "
                f"[csv.columns] in the config.{hint}"
            )

    def _has_separate_run_start_rows(self) -> bool:
        """Return whether enough rows are `running` to imply a separate row for each start."""
        is_running = map_text_to_array(
            self.get_text_column("status"),
            lambda status: get_status_for_alias(status) == "running",
            bool,
        )
        return bool(is_running.sum() > 0.2 * len(is_running))

    @cached_property
    def job_column(self) -> Column | None:
        """The job column, or None for a single job's log. An id unique to each row is a run id."""
        if self.layout.job:
            return None
        is_mapped = "job" in {*self.layout.columns, *self._derived_columns}
        candidates = self.find_columns("job")
        for column in candidates:
            is_last_candidate = column is candidates[-1] and not _has_id_header_and_min_rows(
                column, _MIN_UNIQUENESS_ROW_COUNT
            )
            # NFC preserves the characters of the user's job names.
            jobs = parse_text_column(column, "NFC")
            if is_mapped or is_last_candidate or not _has_enough_rows_and_unique_values(jobs):
                return jobs
        return None

    @property
    def job_header(self) -> Hashable:
        return "" if self.job_column is None else self.job_column.name

    def _describe_job_ambiguity(self) -> str:
        """Return why a table without a job column may hold several jobs, or an empty string."""
        if self.layout.job or self.job_column is not None:
            return ""
        if candidates := self.find_columns("job") or list(
            filter(_is_possible_job_column, self._list_candidate_job_columns())
        ):
            return f"job, unless it is {candidates[0].name!r}"
        schedule = _drop_empty_cells(self.get_text_column("schedule"))
        change_count = (schedule != schedule.shift()).sum()
        if change_count > 2 * schedule.nunique():
            return "job, though its schedules alternate as those of several jobs would"
        return ""

    def _list_candidate_job_columns(self) -> list[Column]:
        """Return the columns whose headers do not exclude them as the job column."""
        known_headers = set()
        for role in HEADERS_BY_ROLE.keys() - {"instance", "run"}:
            known_headers.update(list_role_headers(role, self.layout))
        return [
            column
            for header, column in self._columns_by_header.items()
            if header not in known_headers and not _NON_JOB_HEADER_PATTERN.search(header)
        ]

    def get_job_name_column(self, job_column: Column) -> Column:
        """Return the name column that accompanies a job id column, or else `job_column`."""
        has_name_column = (
            normalize_label(job_column.name) == "jobid" and "jobname" in self._columns_by_header
        )
        return (
            parse_text_column(self._columns_by_header["jobname"], "NFC")
            if has_name_column
            else job_column
        )

    def get_start_and_end_columns(self) -> tuple[Column, Column]:
        """Return the start and end columns. Separate date and time-of-day columns are joined."""
        start, start_date = self._resolve_time_column("start", self.empty_column)
        end, _ = self._resolve_time_column("end", start_date)
        return start, end

    def _resolve_time_column(self, role: str, default_date_column: Column) -> tuple[Column, Column]:
        """Return the timestamps for `role`, and the date column joined into them, if any."""
        candidates = self.find_columns(role)
        time_columns = []
        date_columns = []
        datetime_columns = []
        for column in candidates:
            if _has_majority_match(column, _TIME_ONLY_PATTERN):
                time_columns.append(column)
            elif _has_majority_match(column, _DATE_ONLY_PATTERN):
                date_columns.append(column)
            elif normalize_label(column.name) != "time":
                datetime_columns.append(column)
        date_column = date_columns[0] if date_columns else default_date_column
        prefers_datetime = datetime_columns and datetime_columns[0] is candidates[0]
        if time_columns and date_column.name and not prefers_datetime:
            time_column = parse_text_column(time_columns[0]).astype(str)
            joined = (parse_text_column(date_column).astype(str) + " " + time_column).where(
                time_column != "", ""
            )
            return joined.rename(str(time_column.name)), date_column
        return next(iter(datetime_columns or candidates), self.empty_column), self.empty_column

    def has_time_only_ends(self) -> bool:
        """Return whether end times lack a date, so that an end before its start is the next day."""
        return all(
            _has_majority_match(column, _TIME_ONLY_PATTERN) for column in self.find_columns("end")
        )

    def find_category_column(self) -> Column:
        """Return the category column.

        A candidate with no known category is skipped: it holds other data, such as the trigger.
        """
        for column in map(parse_text_column, self.find_columns("category")):
            values = set(map(normalize_label, column.unique()))
            if "category" in self.layout.columns or values & CATEGORY_BY_ALIAS.keys():
                return column
        return self._empty_text_column

    def get_seconds_per_duration_unit(self) -> float | None:
        """Return the duration column's unit in seconds, if the config or the header gives it."""
        header = str(self.get_column("duration").name)
        prefix_pattern = "|".join(sorted(DURATION_HEADERS.split(), key=len, reverse=True))
        suffix = re.sub(f"^({prefix_pattern})", "", normalize_label(header))
        parts = re.findall(r"[a-z]+", header.lower()) or [""]
        return SECONDS_PER_UNIT.get(self.layout.duration_unit or suffix) or SECONDS_PER_UNIT.get(
            parts[-1]
        )

    def compute_scheduled_row_mask(self) -> BoolArray:
        """Return a mask that is True unless a trigger column marks the row as unscheduled."""
        is_scheduled = np.ones(len(self.empty_column), bool)
        for column in self.find_columns("trigger"):
            is_scheduled &= ~compute_unscheduled_row_mask(parse_text_column(column))
        return is_scheduled


def _drop_empty_cells(column: Column) -> Column:
    return column[column != ""]


def _sample_nonempty_cells(column: Column) -> Column:
    """Return the first nonempty cells of `column` as text."""
    sample = _drop_empty_cells(parse_text_column(column.head(_SAMPLE_ROW_COUNT)))
    if len(sample) < _SAMPLE_ROW_COUNT < len(column):
        sample = _drop_empty_cells(
            parse_text_column(_drop_empty_cells(column.dropna()).head(_SAMPLE_ROW_COUNT))
        )
    return sample.astype(str)


def _has_majority_match(column: Column, pattern: str) -> bool:
    sample = _sample_nonempty_cells(column)
    return bool(len(sample) and sample.str.fullmatch(pattern).mean() > 0.5)


def _has_enough_rows_and_unique_values(column: Column) -> bool:
    nonempty_cells = _drop_empty_cells(column)
    has_enough_rows = len(
        nonempty_cells
    ) >= _MIN_UNIQUENESS_ROW_COUNT or _has_id_header_and_min_rows(column, 2)
    return has_enough_rows and nonempty_cells.nunique() > 0.9 * len(nonempty_cells)


def _has_id_header_and_min_rows(column: Column, min_row_count: int) -> bool:
    return normalize_label(column.name).endswith("id") and len(column) >= min_row_count


def _is_possible_job_column(column: Column) -> bool:
    """Return whether `column` repeats a few names. A constant column names at most one job."""
    if not _has_majority_match(column, r"[^\W\d].{0,80}"):
        return False
    nonempty_cells = _drop_empty_cells(parse_text_column(column))
    if all(map(get_status_for_alias, nonempty_cells.unique())):  # the values are run statuses
        return False
    return 1 < nonempty_cells.nunique() <= max(2, len(nonempty_cells) / 2) or len(column) == 1

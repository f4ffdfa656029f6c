"""Run records, of one job or of a whole mesh, in one structured NumPy array."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cronloop.model.measure import Measure
from cronloop.model.policy import Policy

type FloatArray = NDArray[np.float64]
type BoolArray = NDArray[np.bool_]
type IntArray = NDArray[np.integer[Any]]


class Outcome(IntEnum):
    """The result of a record. Only the first four outcomes are executed runs."""

    OK = 0
    ERROR = 1
    TIMEOUT = 2
    CANCELLED = 3  # used time, but neither succeeded nor failed
    SKIPPED = 4
    WITHHELD = 5
    INTERRUPTED = 6
    EMPTY = 7  # one of a burst of records that did no work
    IDLE = 8  # a scheduled run that was skipped on purpose


class TokenBasis(IntEnum):
    """What a record's token count covers. Counts on different bases cannot be compared."""

    UNCACHED = 0  # fresh input and output
    # The prompt of the run's last model call or, if more, its fresh input; and the output.
    LAST_CALL = 1
    WHOLE = 2


FAILURE_REASONS = (
    "timeout",
    "delivery",
    "auth",
    "quota",
    "provider",
    "model",
    "definition",
    "tool",
    "scheduler",
    "other",
    "reply",
)
MISSING_CODE = -1  # the code for an absent model, provider, reason, message or row
RECORD_DTYPE = np.dtype(
    [
        ("start", "f8"),  # Unix seconds
        ("seconds", "f8"),  # as logged; NaN if the duration is unknown
        ("counted", "f8"),  # the seconds that a load uses; NaN for an excluded run
        ("tokens", "f8"),
        ("cost", "f8"),  # as logged; prices are applied on reading
        ("fresh_tokens", "f4"),  # the input that was not read from the prompt cache
        ("cache_write_tokens", "f4"),  # a part of `fresh_tokens`; NaN if no cache split is logged
        ("output_tokens", "f4"),  # including reasoning
        ("late", "f4"),  # the start delay in seconds, if logged
        ("job", "i4"),
        ("model", "i4"),
        ("message", "i4"),  # the error text or an ok run's reply, which may contain secrets
        ("row", "i4"),  # the row index in the mesh's extra columns
        ("host", "u2"),  # 0 if not known
        ("provider", "i2"),
        ("outcome", "i1"),
        ("reason", "i1"),
        ("token_basis", "i1"),
        ("scheduled", "?"),  # False for a backfill, or a run triggered manually or by a push
        ("quiet", "?"),  # an ok run whose reply is the scheduler's no-output marker
    ],
    align=True,
)


def allocate_records(count: int) -> NDArray[np.void]:
    """Return `count` scheduled ok records whose other fields are unset."""
    return _build_blank_record().repeat(count)


@cache
def _build_blank_record() -> NDArray[np.void]:
    blank = np.zeros(1, RECORD_DTYPE)
    blank[[name for name in RECORD_DTYPE.names or () if blank[name].dtype.kind == "f"]] = np.nan
    blank[["model", "provider", "message", "row", "reason"]] = MISSING_CODE
    blank["outcome"] = Outcome.OK
    blank["token_basis"] = TokenBasis.WHOLE
    blank["scheduled"] = True
    return blank


@dataclass(frozen=True, eq=False)
class RunArray:
    """Run records that can be sliced and masked like an array. One job's are oldest first.

    A selection may be a view of the original rows, so copy them before modifying any.
    """

    rows: NDArray[np.void]

    def __repr__(self) -> str:
        return f"<RunArray of {len(self):,} records>"

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selector: slice | BoolArray) -> RunArray:
        if isinstance(selector, slice):
            return RunArray(self.rows[selector])
        keeps_all = np.count_nonzero(selector) == len(self)  # the common case needs no copy
        return self if keeps_all else RunArray(self.rows.compress(selector))

    @property
    def start(self) -> FloatArray:
        return self.rows["start"]

    @property
    def seconds(self) -> FloatArray:
        return self.rows["seconds"]

    @property
    def counted(self) -> FloatArray:
        return self.rows["counted"]

    @property
    def tokens(self) -> FloatArray:
        return self.rows["tokens"]

    @property
    def has_logged_cost(self) -> BoolArray:
        """A mask of the records whose cost is logged. A cost of 0 is usually a placeholder."""
        return np.asarray(abs(self.rows["cost"]) > 0)

    @property
    def has_partial_token_count(self) -> bool:
        """Whether any count covers only a part of its run, so that a sum is a lower bound."""
        return bool((self.rows["token_basis"][self.tokens > 0] != TokenBasis.WHOLE).any())

    def compute_estimate_mask(self, measure: str) -> BoolArray:
        """Return a mask of the values of `measure` that are priced without a cache split."""
        lacks_split = (self.tokens > 0) & np.isnan(self.rows["cache_write_tokens"])
        return np.asarray(lacks_split & ~self.has_logged_cost & (measure == Measure.COST))

    def get_accuracy_prefix(self, measure: str, is_lower_bound: bool = False) -> str:
        """Return the qualifiers that precede an amount of `measure` from these runs, if any."""
        is_partial = is_lower_bound or (measure != Measure.SECONDS and self.has_partial_token_count)
        is_estimate = bool(self.compute_estimate_mask(measure).any())
        return "at least " * is_partial + "an estimated " * is_estimate

    @property
    def outcome(self) -> IntArray:
        """The outcome codes. Comparing with an `Outcome`'s `.value` is three times as fast."""
        return self.rows["outcome"]

    @property
    def is_run(self) -> BoolArray:
        return np.asarray(self.outcome <= Outcome.CANCELLED.value)

    @property
    def is_timed(self) -> BoolArray:
        return np.asarray(np.isfinite(self.counted))

    @property
    def is_failed(self) -> BoolArray:
        return np.asarray(
            (self.outcome == Outcome.ERROR.value) | (self.outcome == Outcome.TIMEOUT.value)
        )

    @property
    def is_skipped(self) -> BoolArray:
        return np.asarray(
            (self.outcome == Outcome.SKIPPED.value) | (self.outcome == Outcome.WITHHELD.value)
        )

    @property
    def is_undelivered(self) -> BoolArray:
        """A mask of the records that completed their work but not its delivery, in any outcome."""
        return np.asarray(self.rows["reason"] == FAILURE_REASONS.index("delivery"))

    @property
    def runs(self) -> RunArray:
        """The records that executed, including failures and timeouts."""
        return self[self.is_run]

    @property
    def ok_or_failed_runs(self) -> RunArray:
        """The runs that succeeded or failed, which excludes cancelled runs."""
        return self[self.outcome < Outcome.CANCELLED.value]

    @property
    def timed_runs(self) -> RunArray:
        """The runs that have a counted duration, and so contribute to a load."""
        return self[self.is_timed]

    @property
    def ok_runs(self) -> RunArray:
        return self[(self.outcome == Outcome.OK.value) & self.is_timed]

    @property
    def timed_out_runs(self) -> RunArray:
        return self[self.outcome == Outcome.TIMEOUT.value]

    @property
    def most_common_reason(self) -> str | None:
        codes = self.rows["reason"][self.rows["reason"] != MISSING_CODE]
        return FAILURE_REASONS[np.bincount(codes).argmax()] if len(codes) else None

    @cached_property
    def start_range(self) -> tuple[float, float]:
        """The earliest and the latest start, in Unix seconds."""
        return float(self.start.min()), float(self.start.max())

    def select_job(self, job_index: int) -> RunArray:
        """Return the records of the job at `job_index`. The array must be sorted by job."""
        boundaries = self._job_boundaries
        return (
            self[boundaries[job_index] : boundaries[job_index + 1]]
            if job_index + 1 < len(boundaries)
            else self[:0]
        )

    @cached_property
    def _job_boundaries(self) -> list[int]:
        return [0, *np.bincount(self.rows["job"]).cumsum().tolist()]

    def split_by_job(self) -> list[RunArray]:
        """Split a mesh's records into views of each job's scheduled and unscheduled records."""
        # Typed variables, since mypy is slow on nested NumPy calls of unknown dtype.
        job_codes: IntArray = self.rows["job"]
        is_scheduled: BoolArray = self.rows["scheduled"]
        is_boundary: BoolArray = np.diff(job_codes).astype(bool) | np.diff(is_scheduled)
        boundaries = np.flatnonzero(is_boundary) + 1
        parts = np.split(self.rows, boundaries)
        return [RunArray(rows) for rows in parts if len(rows)]

    def select_between(self, after: float, until: float = np.inf) -> RunArray:
        """Return the records that start in `(after, until]`, in Unix seconds."""
        return self[(self.start > after) & (self.start <= until)]

    def select_window_or_last_min_runs(self, end: float, policy: Policy) -> RunArray:
        """Return the records in the window that ends at `end`, or the last `min_runs` if more."""
        window_count = int(np.sum(self.start > end - policy.window_seconds))
        return self[-max(window_count, policy.min_runs) :]

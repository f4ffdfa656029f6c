"""Conversion of a mesh's jobs and runs to DataFrames, and of runs from a DataFrame."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cronloop.model.errors import InputError, validate_argument_type
from cronloop.model.job import Job
from cronloop.model.run_array import (
    FAILURE_REASONS,
    MISSING_CODE,
    IntArray,
    Outcome,
    RunArray,
    TokenBasis,
    allocate_records,
)
from cronloop.model.table_spec import UTC_DTYPE, Column, TableSpec
from cronloop.model.units import MIN_TIMESTAMP

FAILED_STATUSES = ("error", "timeout")
RUN_STATUSES = [outcome.name.lower() for outcome in Outcome if outcome <= Outcome.CANCELLED]
_TOKEN_BASES = [basis.name.lower() for basis in TokenBasis]


JOBS_SPEC = TableSpec[Job](
    Column("job_id", "str", "The job's id.", "id"),
    Column("name", "str", "The job's name in the scheduler."),
    Column("category", "str", "exec, agentTurn or other."),
    Column("enabled", "bool", "Whether the job is enabled."),
    Column("schedule", "str", 'As text, such as "every 15m" or a cron expression.'),
    Column("time_limit", "float64", "The timeout in seconds, if known.", "timeouts.effective"),
    Column("last_run", UTC_DTYPE, "From the scheduler's state.", "last_run.start"),
)

RUNS_SPEC = TableSpec(
    Column("job_id", "category", "The id of the run's job."),
    Column("start", "datetime64[ms, UTC]", "The start time."),
    Column("seconds", "float64", "The logged duration."),
    Column("status", "category", "ok, error, timeout or cancelled."),
    Column("model", "category", "The model that the run used."),
    Column("tokens", "float64", "The run's token count."),
    Column("reason", "category", "Why the run failed, such as auth or quota."),
    Column("fresh_tokens", "float64", "The input that was not read from the prompt cache."),
    Column("token_basis", "category", "What `tokens` covers: uncached, last_call or whole."),
    Column("scheduled", "bool", "False for a backfill, or a run triggered manually or by a push."),
    Column("counted", "float64", "The seconds that a load uses. NaN for an excluded run."),
)


def build_runs_frame(runs: RunArray, job_ids: list[str], models: Sequence[str]) -> pd.DataFrame:
    """Build the DataFrame that `Mesh.runs` returns."""
    rows = runs.rows
    milliseconds = (runs.start * 1000).round().astype(np.int64)
    token_bases = np.where(np.isnan(runs.tokens), MISSING_CODE, rows["token_basis"])
    return RUNS_SPEC.assemble_frame(
        rows,
        job_id=decode_categories(rows["job"], job_ids),
        start=pd.to_datetime(milliseconds, unit="ms", utc=True),
        status=decode_categories(runs.outcome, RUN_STATUSES),
        model=decode_categories(rows["model"], models),
        reason=decode_categories(rows["reason"], FAILURE_REASONS),
        token_basis=decode_categories(token_bases, _TOKEN_BASES),
    )


def parse_runs_frame(frame: pd.DataFrame, job_ids: list[str]) -> tuple[RunArray, tuple[str, ...]]:
    """Return the records and the model names in `frame`: the inverse of `build_runs_frame`.

    Only `job_id`, `start`, `seconds` and `status` are required. `counted` is ignored, since it is
    derived from the other columns.
    """
    frame = _normalize_run_columns(frame)
    rows = allocate_records(len(frame))
    try:
        since_epoch = pd.to_datetime(frame["start"], utc=True) - pd.Timestamp(0, tz="UTC")
        rows["start"] = since_epoch.dt.total_seconds().round(3)
        for name in ("seconds", "tokens", "fresh_tokens"):
            rows[name] = frame[name].astype(float)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"with_runs: start must hold times, and seconds and tokens numbers ({error})."
        ) from None

    has_valid_starts = (
        frame["start"].dtype.kind not in "iuf" and (rows["start"] > MIN_TIMESTAMP).all()
    )
    if len(frame) and not has_valid_starts:
        raise InputError(
            "with_runs: every start must be a time. "
            "For numbers, use pd.to_datetime(start, unit=...)."
        )
    if (rows["seconds"] < 0).any() or np.isinf(rows["seconds"]).any():
        raise InputError("with_runs: seconds must be finite, and not under 0.")

    models = tuple(frame["model"].dropna().unique())
    rows["job"] = _encode_categories(frame["job_id"], job_ids, required=True)
    rows["outcome"] = _encode_categories(frame["status"], RUN_STATUSES, required=True)
    rows["model"] = _encode_categories(frame["model"], models)
    rows["reason"] = _encode_categories(frame["reason"], FAILURE_REASONS)
    token_bases = _encode_categories(frame["token_basis"], _TOKEN_BASES)
    rows["token_basis"] = np.where(token_bases == MISSING_CODE, TokenBasis.WHOLE, token_bases)
    rows["scheduled"] = frame["scheduled"].ne(False)
    return RunArray(rows), models


def _normalize_run_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with the columns of `Mesh.runs`. `job_id` and `start` may be in its index."""
    validate_argument_type("frame", frame, pd.DataFrame, "a DataFrame like mesh.runs")
    missing_keys = {"job_id", "start"} - set(frame.columns)
    frame = frame.reset_index(drop=missing_keys.isdisjoint(frame.index.names))
    for name in ("job_id", "start", "seconds", "status"):
        if name not in frame:
            raise InputError(f"with_runs: the frame has no column {name}. Start from mesh.runs.")
    return frame.reindex(columns=[column.name for column in RUNS_SPEC.columns])


def decode_categories(codes: IntArray, names: Sequence[str]) -> object:
    return pd.Categorical.from_codes(codes, pd.Index(names, dtype=str))


def _encode_categories(column: pd.Series, names: Sequence[str], required: bool = False) -> IntArray:
    """Return each cell's index in `names`.

    An empty cell is `MISSING_CODE`, or an error if `required`.
    """
    codes = pd.Index(names).get_indexer(pd.Index(column.astype(object)))
    unknown_values = column[(codes == MISSING_CODE) & (required | column.notna())]
    if len(unknown_values):
        raise InputError(
            f"with_runs: {unknown_values.iloc[0]!r} is not a {column.name} of this mesh."
        )
    return codes

"""Tables of drift verdicts, segments, forecasts and period comparisons."""

from collections.abc import Mapping
from dataclasses import asdict
from types import SimpleNamespace
from typing import NamedTuple

import pandas as pd

from cronloop.analysis.health.finding import Finding
from cronloop.drift import Drift
from cronloop.drift.comparison import COMPONENT_LABELS
from cronloop.drift.forecast import Forecast
from cronloop.drift.segments import SEGMENT_COLUMNS, build_segment_rows
from cronloop.model import UTC_DTYPE, Column, TableSpec, to_datetime
from cronloop.tables.columns import Row, define_list_column, list_job_identity_columns


class _DriftItem(NamedTuple):
    drift: Drift
    failure_finding: Finding | None


def _list_mean_and_interval_columns(name: str, description: str) -> list[Column[_DriftItem]]:
    """Return the columns of a mean and its confidence interval, which are one JSON object."""
    path = f"drift.change_point.{name}_estimate"
    return [
        Column(name, "float64", description, f"{path}.mean", json_getter=path),
        *(
            Column[_DriftItem](
                f"{name}_{bound}",
                "float64",
                f"The {bound} end of the 95% confidence interval of `{name}`.",
                f"{path}.{bound}",
                in_json=False,
            )
            for bound in ("low", "high")
        ),
    ]


def _serialize_failure_rise(item: _DriftItem) -> Row | None:
    rise = item.failure_finding.failure_rise if item.failure_finding else None
    return asdict(rise) | {"onset": to_datetime(rise.onset)} if rise else None


DRIFT_SPEC = TableSpec[_DriftItem](
    *list_job_identity_columns("drift.job"),
    Column("state", "str", "enabled, disabled or deleted.", "drift.job.state"),
    Column("verdict", "str", "slower, faster, steady or too-little-data.", "drift.verdict"),
    Column("change_pct", "float64", "The change from `before` to `after`.", "drift.change_pct"),
    Column("onset", UTC_DTYPE, "The change point.", "drift.change_point.onset"),
    Column("shape", "str", "step or ramp.", "drift.change_point.shape"),
    Column("moving_average", "bool", "Whether this test detected it.", "drift.moving_average"),
    Column("cusum", "bool", "Whether this test detected it.", "drift.cusum"),
    *_list_mean_and_interval_columns("before", "The mean of the earlier segment."),
    *_list_mean_and_interval_columns(
        "after", "The current mean: `level`, or the last week's if 25% away."
    ),
    Column(
        "level",
        "float64",
        "The mean of the current segment.",
        "drift.change_point.current_samples.mean",
    ),
    Column("added", "float64", "After minus before, times the current rate.", "drift.added"),
    Column(
        "window_change_pct",
        "float64",
        "The last 7 days relative to the preceding 30.",
        "drift.window_change_pct",
    ),
    define_list_column(
        "causes",
        "The changes that coincide with the onset.",
        lambda item: [cause.text for cause in item.drift.causes],
    ),
    Column("ok_runs", "int64", "The count in the look-back.", lambda item: len(item.drift.samples)),
    Column(
        "failed_runs",
        "int64",
        "The count in the look-back.",
        lambda item: len(item.drift.failed_runs),
    ),
    Column(
        "timeouts",
        "int64",
        "The count in the look-back.",
        lambda item: len(item.drift.failed_runs.timed_out_runs),
    ),
    Column(
        "failures",
        "str",
        "failing or timing-out, if the rate of either has risen.",
        "failure_finding.failure_rise.kind",
        json_getter=_serialize_failure_rise,
    ),
    Column(
        "incident",
        UTC_DTYPE,
        "The start of a single anomalous day that is not drift.",
        "drift.outlier_day_start",
    ),
    Column("judged_from", UTC_DTYPE, "The first run that the verdict uses.", "drift.judged_from"),
    Column(
        "judged_to",
        UTC_DTYPE,
        "The last run that the verdict uses.",
        lambda item: item.drift.samples.times[-1] if item.drift.samples else None,
    ),
    index="job_id",
)


def build_drift_table(
    drifts: list[Drift], failure_findings: Mapping[str, Finding], for_json: bool = False
) -> pd.DataFrame:
    items = (_DriftItem(drift, failure_findings.get(drift.job.id)) for drift in drifts)
    return DRIFT_SPEC.build_frame(items, for_json)


SEGMENTS_SPEC = TableSpec(
    Column("job_id", "str", "The job's id.", "drift.job.id"),
    Column("measure", "str", "seconds, tokens or cost.", "drift.measure"),
    *SEGMENT_COLUMNS,
)


def build_segments_table(drifts: list[Drift]) -> pd.DataFrame:
    return SEGMENTS_SPEC.build_frame(
        SimpleNamespace(row, drift=drift)
        for drift in drifts
        for row in build_segment_rows(drift.segments)
    )


FORECASTS_SPEC = TableSpec[Forecast](
    Column("subject", "str", "A job's id or a budget."),
    Column("reaches", "str", "time-out, amber or red."),
    Column("limit", "float64", "The threshold."),
    Column("expected", UTC_DTYPE, "The predicted time."),
    Column("earliest", UTC_DTYPE, "The start of the predicted time's 95% interval."),
    Column("latest", UTC_DTYPE, "The end of the predicted time's 95% interval."),
)

COMPARISON_SPEC = TableSpec(
    *list_job_identity_columns("job"),
    Column("before", "float64", "The measured load in the earlier period."),
    Column("after", "float64", "The measured load in the later period."),
    Column("change", "float64", "The difference, which is the sum of the remaining columns."),
    *(
        Column(name, "float64", f"The part of the change that is due to {label}.")
        for name, label in COMPONENT_LABELS.items()
    ),
    index="job_id",
)

"""JSON export, for `audit.json` and `--json`. docs/commands.md lists the keys."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

import msgspec
import pandas as pd

from cronloop.analysis.admission import Admission
from cronloop.audit import Audit
from cronloop.drift import ranked
from cronloop.messages.plan import describe_plan_summary, describe_stopped_scheduler
from cronloop.model import BUDGET_MEASURES, Measure, join_sentences, to_datetime
from cronloop.tables import drift, health, plan, retirement, tuning
from cronloop.tables.columns import Row, convert_to_json_rows

MEASURE_BY_DRIFT_KEY = dict(
    zip(("drift", "token_drift", "cost_drift"), BUDGET_MEASURES, strict=True)
)


def build_json_document(audit: Audit, *keys: str) -> Row:
    """Return the `source` section and the sections in `keys`, or all if `keys` is empty."""
    document = {}
    for key in ("source", *(keys or _SECTION_EXPORTERS)):
        section = _SECTION_EXPORTERS[key](audit)
        document[key] = (
            convert_to_json_rows(section) if isinstance(section, pd.DataFrame) else section
        )
    return document


def _export_source(audit: Audit) -> Row:
    mesh = audit.mesh
    return {
        "scheduler": mesh.scheduler.name,
        "path": audit.paths.source_argument,
        "as_of": mesh.as_of,
        "first_record": to_datetime(mesh.start) if len(mesh.records) else None,
        "jobs": len(mesh.current_jobs),
        "disabled": sum(not job.enabled for job in mesh.current_jobs),
        "records": len(mesh.records),
        "notes": mesh.notes,
    }


def _index_rows_by_budget(table: pd.DataFrame) -> dict[str, Row]:
    return {row.pop("budget"): row for row in convert_to_json_rows(table)}


def export_drift(audit: Audit, measure: Measure, rank: str = "change") -> pd.DataFrame:
    drifts = ranked(audit.drifts.get_drifts(measure), rank)
    return drift.build_drift_table(drifts, audit.health.failure_findings, for_json=True)


def _export_peaks(audit: Audit) -> Row:
    peaks = audit.peaks
    return {
        "share_over": peaks.share_over,
        "busiest_hour": peaks.hourly.max().to_dict(),
        "collisions": peaks.collisions,
    }


def _export_tuning(audit: Audit) -> Row:
    plans = _index_rows_by_budget(tuning.build_budget_plans_table(audit.tuning, for_json=True))
    changes = convert_to_json_rows(tuning.build_changes_table(audit.tuning, for_json=True))
    for budget_name, row in plans.items():
        row["changes"] = [change for change in changes if change["budget"] == budget_name]
        row["cooling"] = [load.job.id for load in audit.cycle.plans[budget_name].cooling]
        row["path"] = [cycle.plans[budget_name].predicted for cycle in audit.path]
    return plans


def _export_staggering(audit: Audit) -> Row:
    staggering = audit.tuning.stagger_plan
    return vars(staggering) | {
        "advised": staggering.advised,
        "moves": convert_to_json_rows(tuning.build_moves_table(audit.tuning, for_json=True)),
    }


def _export_expired_one_shot_jobs(audit: Audit) -> list[Row]:
    return [
        {"job_id": job.id, "name": job.name} for job in audit.agenda.retirement.expired_one_shots
    ]


def _export_policy(audit: Audit) -> object:
    ceilings = {budget_name: status.ceiling for budget_name, status in audit.status.items()}
    return audit.policy.replace(ceilings=ceilings)


def export_comparison_summary(audit: Audit, table: pd.DataFrame) -> object:
    return table.attrs | {"text": audit.explain(table)}


# A section that is a DataFrame becomes a list of rows.
_SECTION_EXPORTERS: dict[str, Callable[[Audit], object]] = {
    "source": _export_source,
    "status": lambda audit: _index_rows_by_budget(audit.tables.status),
    "jobs": lambda audit: audit.tables.jobs,
    "findings": lambda audit: audit.tables.findings,
    **{
        key: partial(export_drift, measure=measure) for key, measure in MEASURE_BY_DRIFT_KEY.items()
    },
    "levels": lambda audit: audit.tables.levels,
    "incidents": lambda audit: health.build_incidents_table(audit.health.incidents, for_json=True),
    "forecasts": lambda audit: audit.tables.forecasts,
    "retirement": lambda audit: retirement.build_retirement_table(
        audit.agenda.retirement, for_json=True
    ),
    "actions": lambda audit: plan.build_actions_table(
        audit.agenda.actions, audit.status, for_json=True
    ),
    "summary": lambda audit: join_sentences(
        describe_plan_summary(audit.agenda), describe_stopped_scheduler(audit.agenda)
    ),
    "peaks": _export_peaks,
    "tuning": _export_tuning,
    "destination": lambda audit: tuning.build_destination_table(audit.tuning, for_json=True),
    "repairs": lambda audit: plan.build_actions_table(
        audit.agenda.repairs, audit.status, for_json=True
    ),
    "spread": _export_staggering,
    "clutter": _export_expired_one_shot_jobs,
    "policy": _export_policy,
    "comparison": lambda audit: audit.tables.comparison,
    "compared": lambda audit: export_comparison_summary(audit, audit.compare()),
}


def export_admission(admission: Admission) -> Row:
    return {
        "allowed": admission.allowed,
        "lowers_load": admission.lowers_load,
        "occupancy": admission.proposed.occupancy,
        "budgets": admission.effects,
        "shortest_interval_s": admission.shortest_interval and admission.shortest_interval.period,
        "must_free": admission.must_free,
        "text": admission.text,
        "estimated": admission.proposed.is_estimated,
        "caveats": admission.caveats,
        "lands_on": admission.lands_on,
        "findings": convert_to_json_rows(health.FINDINGS_SPEC.build_frame(admission.findings)),
    }


def encode_json(document: Row) -> bytes:
    """Encode `document` as indented JSON, with NaN as null and NumPy scalars as plain values."""
    builtin_values = msgspec.to_builtins(
        document, builtin_types=[datetime], enc_hook=_convert_scalar_to_builtin
    )
    return msgspec.json.format(msgspec.json.encode(_format_datetimes(builtin_values))) + b"\n"


def _convert_scalar_to_builtin(scalar: Any) -> Any:
    return scalar.to_pydatetime() if isinstance(scalar, pd.Timestamp) else scalar.item()


def _format_datetimes(value: Any) -> Any:
    """Recursively format datetimes with a +00:00 offset, which every ISO 8601 parser accepts."""
    match value:
        case datetime():
            return value.isoformat(timespec="milliseconds" if value.microsecond else "seconds")
        case dict():
            return {key: _format_datetimes(item) for key, item in value.items()}
        case list() | tuple():
            return [_format_datetimes(item) for item in value]
    return value

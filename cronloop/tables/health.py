"""Tables of findings and incidents."""

import pandas as pd

from cronloop.analysis.health.finding import Finding
from cronloop.drift.incidents import Incident
from cronloop.model import UTC_DTYPE, Column, TableSpec
from cronloop.tables.columns import define_list_column

FINDINGS_SPEC = TableSpec[Finding](
    Column("job_id", "str", "The job's id; empty for a finding on the whole mesh."),
    Column("kind", "str", "The finding's type."),
    Column("load", "float64", "The affected load, in s/hr."),
    Column("text", "str", "The finding's description."),
    Column("reason", "str", "Why the latest runs failed."),
    Column("consecutive_errors", "Int64", "How many of the latest runs failed consecutively."),
)

INCIDENTS_SPEC = TableSpec[Incident](
    Column("start", UTC_DTYPE, "The first failure."),
    Column("end", UTC_DTYPE, "The last failure; empty for an ongoing incident."),
    Column("jobs", "int64", "How many jobs failed.", lambda incident: len(incident.job_ids)),
    Column("runs", "int64", "The period's run count.", "run_count"),
    Column("failed", "int64", "The period's failure count.", "failure_count"),
    Column("reason", "str", "The most common failure reason."),
    define_list_column("job_ids", "The jobs that failed.", lambda incident: incident.job_ids),
)


def build_incidents_table(incidents: list[Incident], for_json: bool = False) -> pd.DataFrame:
    return INCIDENTS_SPEC.build_frame(incidents, for_json)

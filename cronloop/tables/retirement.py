"""The table of retirement decisions."""

from typing import NamedTuple

import pandas as pd

from cronloop.analysis.admission import Admission
from cronloop.analysis.retirement.decisions import RetirementDecision
from cronloop.analysis.retirement.review import RetirementReview, describe_retirement_rationale
from cronloop.model import Column, TableSpec
from cronloop.tables.columns import define_list_column, list_job_identity_columns


class _DecisionItem(NamedTuple):
    decision: RetirementDecision
    review: RetirementReview
    removal_command: str | None
    admission: Admission | None


def _get_revival_candidate_drift_verdict(item: _DecisionItem) -> str | None:
    if item.admission is None:
        return None
    return item.review.context.drift[item.decision.job.id].verdict


RETIREMENT_SPEC = TableSpec[_DecisionItem](
    *list_job_identity_columns("decision.job"),
    Column("outcome", "str", "The outcome in the retirement matrix.", "decision.outcome"),
    Column("deferred", "bool", "Whether the outcome is deferred.", "decision.is_deferred"),
    Column("contribution", "float64", "The job's load if revived.", "decision.contribution"),
    Column("noise_floor", "float64", "The threshold for negligible load.", "decision.noise_floor"),
    Column(
        "measure",
        "str",
        "The unit of both: the measure in which the job is highest relative to noise.",
        "decision.measure",
    ),
    Column("consumed", "boolean", "Whether anything uses the job.", "decision.consumed"),
    define_list_column("evidence", "What uses the job.", lambda item: item.decision.evidence),
    Column(
        "rationale",
        "str",
        "The reasons for the outcome.",
        lambda item: describe_retirement_rationale(item.decision, item.review),
    ),
    Column("idle_days", "float64", "The days since the last run.", "decision.idle_days"),
    Column("command", "str", "The removal command.", "removal_command"),
    Column(
        "note",
        "str",
        "How to make the removal persist.",
        lambda item: item.review.context.mesh.scheduler.get_command_caveat(item.decision.job),
    ),
    Column(
        "drift", "str", "A revive candidate's drift verdict.", _get_revival_candidate_drift_verdict
    ),
    Column("admitted", "boolean", "A revive candidate's admission result.", "admission.allowed"),
    index="job_id",
)


def build_retirement_table(review: RetirementReview, for_json: bool = False) -> pd.DataFrame:
    scheduler = review.context.mesh.scheduler
    commands = {job.id: scheduler.format_job_command("remove", job) for job in review.retiring_jobs}
    admissions = review.revival_admissions
    items = (
        _DecisionItem(
            decision, review, commands.get(decision.job.id), admissions.get(decision.job.id)
        )
        for decision in review.decisions
    )
    return RETIREMENT_SPEC.build_frame(items, for_json)

"""Builders of small audits, and accessors of their results."""

import re
from dataclasses import replace

from cronloop import Audit, Policy
from cronloop.loaders.assembly import assemble_mesh
from cronloop.loaders.builder import MeshBuilder
from cronloop.messages.plan_items import build_plan_items
from cronloop.model import Outcome, Scheduler
from tests.helpers.times import END_TIME, format_iso_time

DROPPED_ROWS_PATTERN = r"([\d,]+) (?:unreadable lines?|rows?|records? dated|runs? still open)"


def build_test_audit(*series, policy=None):
    """Build an in-memory audit. Each of `series` is `(job, start_times, seconds[, outcomes])`."""
    builder = MeshBuilder(Scheduler())
    for job, start_times, seconds, *outcomes in series:
        builder.add_job(job)
        builder.add_columns(job.id, start_times, seconds, outcomes[0] if outcomes else Outcome.OK)
    mesh = assemble_mesh(builder, None, policy or Policy())
    return Audit(replace(mesh, read_at=mesh.end), policy or Policy())


def open_test_audit(source, **options):
    """Open `source` as of `END_TIME`, at which the generated logs are not stale."""
    return Audit.open(source, as_of=format_iso_time(END_TIME), **options)


def list_plan_items(audit):
    return list(build_plan_items(audit.agenda))


def get_finding_kinds(audit, job_id=None):
    return {finding.kind for finding in audit.findings if job_id in (None, finding.job_id)}


def count_dropped_rows(audit):
    return sum(
        int(match[1].replace(",", ""))
        for note in audit.mesh.notes
        if (match := re.match(DROPPED_ROWS_PATTERN, note))
    )

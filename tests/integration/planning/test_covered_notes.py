"""The plan omits each data note that one of its actions covers."""

from dataclasses import replace

import pytest

from cronloop import Audit
from tests.helpers.sources import build_constant_runs, build_job_entry, create_openclaw_database


@pytest.fixture
def audit(tmp_path):
    jobs = [build_job_entry("a", kind="agentTurn")]
    create_openclaw_database(tmp_path, jobs, {"a": build_constant_runs(30)}).close()
    return Audit.open(tmp_path)


def test_collect_action_covers_retention_note(audit):
    (note,) = [note for note in audit.mesh.notes if "cronloop collect" in note]
    assert "collect" in [action.kind for action in audit.agenda.actions]
    assert note not in audit.agenda.unreported_data_quality_notes


@pytest.mark.parametrize(
    ("read_errors", "expected_notes"),
    [(("Error 1.", "Error 2."), ["Hint.", "Other."]), ((), ["Other."])],
)
def test_data_action_covers_only_notes_in_its_advice(audit, read_errors, expected_notes):
    scheduler = replace(audit.mesh.scheduler, read_errors=read_errors, missing_data_hint="Hint.")
    mesh = replace(audit.mesh, scheduler=scheduler, notes=(*read_errors, "Hint.", "Other."))
    assert Audit(mesh).agenda.unreported_data_quality_notes == expected_notes

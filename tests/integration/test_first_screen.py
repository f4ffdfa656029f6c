"""The report's first screen and the plan's first item agree with the numbers."""

import tomllib

import pandas as pd
import pytest

from cronloop import Audit, InputError, Mesh
from tests.helpers.audits import open_test_audit
from tests.helpers.sources import build_constant_runs, build_job_entry, create_home23_source


def test_table_over_default_ceiling_starts_with_line_that_makes_it_green():
    starts = pd.date_range("2026-07-01", periods=240, freq="h")
    runs = pd.concat(
        pd.DataFrame({"job": job, "start": starts, "seconds": 2500, "status": status})
        for job, status in {"a": "ok", "b": "ok", "c": "error"}.items()
    )
    audit = Audit(Mesh.from_frame(runs))
    first_action = audit.tables.actions.iloc[0]
    settings = tomllib.loads(first_action.reason.rpartition(": ")[2])
    assert (first_action.kind, settings) == ("ceiling", {"ceilings": {"exec": 3 * 3600}})
    assert audit.with_policy(**settings).status["exec"].zone == "green"


def test_only_category_measures_deleted_jobs_too(tmp_path):
    runs_by_job = {"kept": build_constant_runs(1, 9), "deleted": build_constant_runs(5, 9)}
    audit = open_test_audit(create_home23_source(tmp_path, [build_job_entry("kept")], runs_by_job))
    assert audit.budgets == ["exec"]
    assert audit.status["exec"].measured == pytest.approx(6, rel=0.01)


@pytest.mark.parametrize(
    ("settings", "expected_text"),
    [
        ({"kp": "fast"}, "`kp` must be a number, got 'fast'"),
        ({"ceilings": {"exec": "high"}}, "`ceilings.exec` must be a number, got 'high'"),
    ],
)
def test_setting_error_names_key_and_value(settings, expected_text):
    with pytest.raises(InputError, match=expected_text):
        Audit.open("aug2").with_policy(**settings)

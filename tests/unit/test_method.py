import doctest

import pandas as pd
import pytest

from cronloop import Audit, InputError, Mesh, Policy, method

JOBS = pd.DataFrame(
    {"category": "exec", "fires_per_hour": [6, 2], "run_time": [30, 60]}, index=["sync", "mail"]
)


def test_method_docstrings_have_passing_doctests():
    assert all(">>>" in getattr(method, name).__doc__ for name in method.__all__)
    assert doctest.testmod(method, extraglobs={"jobs": JOBS, "pd": pd}).failed == 0


def test_method_functions_match_audit_results():
    audit = Audit.open("aug2")
    jobs = audit.tables.jobs
    assert list(method.zones(jobs).occupancy) == pytest.approx(list(audit.tables.status.occupancy))
    changes = audit.tables.changes.set_index("job_id")
    assert method.stretches(jobs, "exec").share.to_dict() == pytest.approx(changes.share.to_dict())
    decisions = audit.tables.retirement
    disabled_jobs = jobs.loc[decisions.index].assign(
        consumed=[decision.consumed for decision in audit.retirement]
    )
    assert method.retirement_matrix(disabled_jobs).to_dict() == decisions.outcome.to_dict()


def test_zones_excludes_disabled_job_and_propagates_unknown_load():
    assert method.zones(JOBS.assign(enabled=[True, False])).occupancy["exec"] == 180
    assert method.zones(JOBS.assign(run_time=[30, None])).zone["exec"] == "unknown"


def test_stretches_advances_cron_expression_one_step():
    changes = method.stretches(JOBS.assign(schedule=["*/10 * * * *", "every 30m"]), "exec")
    assert changes.new["sync"] == "*/12 * * * *"


def test_simulate_category_ignores_mesh_controller():
    simulation = method.simulate(
        JOBS.assign(run_time=[150, 300]), "exec", Policy().replace(ceilings={"exec": 5000})
    )
    assert set(simulation.load) == {1500}


@pytest.mark.parametrize(
    ("jobs", "expected_error"),
    [
        (JOBS.drop(columns="run_time"), "no column run_time"),
        (JOBS.assign(category="shell"), "category of sync"),
        (JOBS.assign(run_time=[-1, 2]), "from 0 up"),
        (JOBS.assign(enabled="no"), "True or False"),
        (JOBS.set_axis(["a", "a"]), "two rows"),
    ],
)
def test_zones_rejects_invalid_frame(jobs, expected_error):
    with pytest.raises(InputError, match=expected_error):
        method.zones(jobs)


def test_retirement_matrix_skips_enabled_job_and_keeps_estimated_job():
    jobs = JOBS.assign(run_time=0.1, consumed=False, enabled=[True, False], estimated=True)
    assert method.retirement_matrix(jobs).to_dict() == {"mail": "keep-disabled-investigate"}


@pytest.mark.parametrize("timezone", [None, "Asia/Tokyo"])
def test_moving_average_aligns_with_series_index(timezone):
    series = pd.Series(10.0, pd.date_range("2026-07-01", periods=37, tz=timezone))
    assert list(series - method.moving_average(series)["mean"]) == [0] * 37


def test_method_rejects_unknown_load_and_invalid_schedule():
    with pytest.raises(InputError, match="load of exec is unknown"):
        method.simulate(JOBS.assign(run_time=[30, None]), "exec")
    with pytest.raises(InputError, match="schedule of sync"):
        method.stretches(JOBS.assign(schedule="*/10 * * *"), "exec")


def test_zones_uses_server_ceilings_for_server_table():
    runs = pd.DataFrame(
        {
            "job": "sync",
            "start": pd.date_range("2026-07-01", periods=960, freq="15min"),
            "seconds": 100,
        }
    )
    assert method.zones(Audit(Mesh.from_frame(runs)).tables.jobs).zone["exec"] == "green"

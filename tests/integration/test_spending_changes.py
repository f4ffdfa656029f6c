"""A budget tracks a recent change in a job's spending."""

import pandas as pd
import pytest

from cronloop import Audit, Mesh

PRICES = {"small": {"input": 0.5, "output": 2}, "large": {"input": 3, "output": 15}}
START_TIMES = pd.date_range("2026-07-01", periods=20 * 24, freq="h")


def build_audit(**recent_values):
    """Audit a steady job, and an hourly job whose last two days have `recent_values`."""
    default_values = {
        "model": "small",
        "input_tokens": 100_000.0,
        "output_tokens": 1000.0,
        "status": "ok",
    }
    runs = pd.DataFrame(
        {"job": "a", "start": START_TIMES, "duration_s": 5, "schedule": "1h"} | default_values
    )
    steady_runs = runs.assign(job="b")
    for column, value in recent_values.items():
        runs.loc[len(runs) - 48 :, column] = value
    frame = pd.concat([runs, steady_runs]).assign(category="agentTurn")
    return Audit(Mesh.from_frame(frame)).with_policy(prices=PRICES, ceilings={"cost": 5})


@pytest.mark.parametrize(
    ("recent_values", "expected_run_cost"),
    [({"input_tokens": 620_000}, 0.312), ({"model": "large"}, 0.315)],
)
def test_token_step_or_model_switch_resets_mean_cost(recent_values, expected_run_cost):
    assert build_audit(**recent_values).tables.jobs.cost_per_day["a"] == pytest.approx(
        24 * expected_run_cost
    )


def test_rejection_reports_spending_of_failing_jobs_once_fixed():
    failing_audit = build_audit(status="error", input_tokens=1.0, output_tokens=0.0)
    result = failing_audit.check(category="agentTurn", every="1h", run_time="5s", cost=0.01)
    assert "a day in cost." in " ".join(result.caveats).partition("after a repair")[2]


def test_failed_job_without_token_counts_has_unknown_spending():
    runs = build_audit().mesh.runs
    runs.loc[runs.job_id == "a", ["status", "tokens", "fresh_tokens"]] = "timeout", None, None
    failing_audit = Audit(build_audit().mesh.with_runs(runs)).with_policy(ceilings={"tokens": 9e6})
    assert "with --tokens" in failing_audit.check(job="a", every="10m", run_time="5s").text


@pytest.mark.parametrize(("ceiling", "is_half_enough"), [(90_000, True), (40_000, False)])
def test_cut_reports_when_halving_pinned_job_is_insufficient(ceiling, is_half_enough):
    start_times = pd.date_range("2026-07-01 06:00", periods=20)
    runs = {
        "job": "brief",
        "start": start_times,
        "seconds": 9,
        "schedule": "0 6 * * *",
        "tokens": 1e5,
    }
    audit = Audit(Mesh.from_frame(pd.DataFrame(runs))).with_policy(ceilings={"tokens": ceiling})
    (reason,) = audit.with_policy(pinned=["brief"]).tables.actions.query("kind == 'cut'").reason
    assert "brief (50,000)" in reason
    assert ("halving is not enough" in reason) != is_half_enough

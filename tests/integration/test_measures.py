"""Each measure gets the same analysis, and each share names its measure."""

import numpy as np
import pandas as pd
import pytest

from cronloop import Audit, Mesh, Policy
from cronloop.messages.bill import describe_quarter_spending, render_usage_by_job_and_model
from cronloop.planning.alert_keys import AlertKind
from cronloop.planning.alerts import collect_alerts
from tests.helpers.times import generate_start_times

PRICES = {"large": {"input": 3, "output": 15}, "small": {"input": 0.1, "output": 0.5}}
COLUMN_BY_MEASURE = {"seconds": "duration_s", "tokens": "tokens", "cost": "cost"}


def build_hourly_runs(job, days=40, **columns):
    starts = pd.to_datetime(generate_start_times(days), unit="s", utc=True)
    defaults = {"job": job, "start": starts, "duration_s": 1.0, "category": "agentTurn"}
    return pd.DataFrame(defaults | {"schedule": "1h"} | columns)


def build_audit(*frames, **settings):
    return Audit(Mesh.from_frame(pd.concat(frames, ignore_index=True)), Policy(**settings))


def list_drift_alerts(audit):
    alerts = collect_alerts(audit.health, audit.drifts, {})
    return {key: message for key, message in alerts.items() if key.kind == AlertKind.DRIFT}


@pytest.mark.parametrize("seed", range(6))
def test_same_numbers_give_same_verdicts_plan_and_alerts_in_each_measure(seed):
    rng = np.random.default_rng(seed)
    values_by_job = {}
    for job, factor in {"up": rng.uniform(2, 4), "flat": 1, "down": 0.6}.items():
        values_by_job[job] = rng.lognormal(rng.uniform(3, 4), 0.2, 960).round(1)
        values_by_job[job][-24 * rng.integers(6, 15) :] *= factor

    results = []
    for measure, column in COLUMN_BY_MEASURE.items():
        frames = [
            build_hourly_runs(job, **{column: values}) for job, values in values_by_job.items()
        ]
        load_period_hours = 1 if measure == "seconds" else 24
        ceilings = {} if measure == "seconds" else {measure: 600 * 24}
        audit = build_audit(*frames, ceilings=ceilings)
        drifts = sorted(audit.drifts.get_drifts(measure), key=lambda drift: drift.job.id)
        results.append(
            {
                "changes": [round(drift.change_pct or 0, 2) for drift in drifts],
                "onsets": [drift.onset for drift in drifts],
                "added": [round((drift.added or 0) / load_period_hours, 3) for drift in drifts],
                "plan": [action.job.id for action in audit.agenda.actions if action.job],
                "alerts": [key.subject for key in list_drift_alerts(audit)],
            }
        )
    assert results[0] == results[1] == results[2]
    assert results[0]["plan"] == results[0]["alerts"] == ["up"]


@pytest.mark.parametrize("ceilings", [{}, {"cost": 3}, {"cost": 1e5}])
def test_model_change_that_raises_cost_is_drift_action_and_alert(ceilings):
    usage = {"input_tokens": 50_000, "output_tokens": 1000, "cached_tokens": 0}
    audit = build_audit(
        build_hourly_runs("scan", model=["small"] * 720 + ["large"] * 240, **usage),
        build_hourly_runs("other", model="small", **usage),
        prices=PRICES,
        ceilings=ceilings,
    )
    drift = audit.tables.cost_drift.loc["scan"]
    assert (drift.before, drift.after, drift.added) == pytest.approx((0.0055, 0.165, 3.828))
    action = audit.agenda.actions[0]
    assert (action.kind, action.job.id) == ("cost", "scan")
    (alert,) = list_drift_alerts(audit).values()
    for message in (drift.causes, action.reason, alert):
        assert "model small to large" in message
    assert audit.what_if(repair="scan").tables.jobs.cost_per_day["scan"] == pytest.approx(0.132)


def test_cost_that_follows_tokens_is_reported_once():
    input_tokens = [10_000] * 720 + [30_000] * 240
    runs = build_hourly_runs("a", model="large", input_tokens=input_tokens, output_tokens=10)
    audit = build_audit(runs, prices=PRICES)
    assert audit.tables.cost_drift.verdict["a"] == "more"
    assert [key.detail for key in list_drift_alerts(audit)] == ["tokens"]
    assert [len(action.job_messages) for action in audit.agenda.actions] == [1]


def test_failed_share_is_given_for_each_measure():
    audit = build_audit(
        build_hourly_runs("a", days=2, status="ok", tokens=100, cost=0.9),
        build_hourly_runs("b", days=2, status="error", tokens=100, cost=0.1),
    )
    assert "50% of the tokens and 10% of the cost" in describe_quarter_spending(audit.context)
    table = next(render_usage_by_job_and_model(audit.context)).frame
    assert table.loc["b", ["share of tokens", "share of cost"]].tolist() == ["50%", "10%"]


def test_failed_share_is_omitted_if_few_ok_runs_have_counts():
    audit = build_audit(
        build_hourly_runs("a", days=2, status="ok", tokens=[100, None, None, None] * 12),
        build_hourly_runs("b", days=2, status="error", tokens=25),
    )
    summary = describe_quarter_spending(audit.context)
    assert "Failed runs took 1,200 tokens" in summary
    assert "%" not in summary


def test_repair_that_multiplies_tokens_states_both_loads():
    runs = build_hourly_runs(
        "a", status=["ok"] * 720 + ["error"] * 240, tokens=[50_000] * 720 + [100] * 240
    )
    audit = build_audit(runs)
    assert "tokens from 2,400 to 1.2 million a day" in audit.agenda.actions[0].reason

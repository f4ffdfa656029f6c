from dataclasses import replace

import numpy as np
import pytest

from cronloop.analysis import repair_job
from cronloop.model import Outcome
from tests.helpers.audits import build_test_audit, list_plan_items
from tests.helpers.jobs import build_hourly_job
from tests.helpers.times import DAY, END_TIME, generate_start_times

START_TIMES = generate_start_times(30)


@pytest.mark.parametrize("seed", range(12))
def test_apply_edits_matches_what_if_at_every_step(seed):
    rng = np.random.default_rng(seed)
    series = []
    for name in "abcd":
        seconds = np.where(START_TIMES > END_TIME - 5 * DAY, *rng.uniform(5, 90, 2))
        series.append(
            (build_hourly_job(name, rng.choice(["exec", "agentTurn"])), START_TIMES, seconds)
        )
    # Jobs whose run times are estimated from the other jobs in their category, if any
    series += [(build_hourly_job("e"), [], 0), (build_hourly_job("f", "agentTurn"), [], 0)]
    audit = build_test_audit(*series)
    prediction = audit.context.prediction
    edits = {"repair": [], "disable": []}
    for name in rng.permutation(list("abcdef")).tolist():
        kind = str(rng.choice(list(edits)))
        edits[kind].append(name)
        job = audit.mesh.find(name)
        edited = (
            repair_job(job, audit.context) if kind == "repair" else replace(job, state="disabled")
        )
        prediction = prediction.apply_edits([edited])
        jobs = audit.what_if(**edits).tables.jobs.query("enabled")
        expected = jobs.groupby("category").occupancy.sum()
        for budget in ("exec", "agentTurn"):
            assert prediction.get_known_load(budget) == pytest.approx(expected.get(budget, 0))
        status = audit.what_if(**edits).status
        assert prediction.occupancies == {budget: status[budget].occupancy for budget in status}


def test_editing_one_job_keeps_estimate_for_another():
    measured_series = [
        (build_hourly_job(name), START_TIMES, seconds)
        for name, seconds in (("a", 10), ("b", 20), ("c", 60))
    ]
    audit = build_test_audit(*measured_series, (build_hourly_job("new"), [], 0))
    before = audit.context.prediction
    after = before.apply_edits([replace(audit.mesh.find("a"), state="disabled")])
    assert before.get_occupancy("exec") == 10 + 20 + 60 + 20
    assert after.get_occupancy("exec") == 20 + 60 + 20
    assert audit.what_if(disable="a").status["exec"].occupancy == 20 + 60 + 20
    assert audit.what_if(disable=["a", "new"]).status["exec"].occupancy == 20 + 60


@pytest.mark.parametrize("seconds", [700.1, 1944.7, 2000 / 3])
def test_disabling_only_job_predicts_exact_zero(seconds):
    action, *_ = list_plan_items(
        build_test_audit((build_hourly_job(), START_TIMES, seconds, Outcome.ERROR))
    )
    assert " to 0 " in action.text

"""Token drift, and the causes that are reported with a change."""

import numpy as np
import pytest

from tests.helpers.audits import build_test_audit
from tests.helpers.jobs import build_hourly_job
from tests.helpers.times import DAY, END_TIME, HOUR, generate_start_times
from tests.helpers.token_runs import (
    AGENT_TURN_START_TIMES,
    build_usage_fields,
    open_agent_turn_audit,
    open_audit_with_change,
)


def test_token_drift_is_detected_when_run_time_is_steady(tmp_path):
    audit = open_audit_with_change(
        tmp_path, (30, build_usage_fields(9900)), (30, build_usage_fields(29_900))
    )
    row = audit.tables.token_drift.loc["a"]
    assert (audit.drift[0].verdict, row.verdict, row.change_pct, row.added) == (
        "steady",
        "more",
        200,
        4 * 20_000,
    )
    assert audit.agenda.actions[0].kind == "tokens"


def test_causes_include_model_switch_and_token_change(tmp_path):
    audit = open_audit_with_change(
        tmp_path, (30, build_usage_fields(900)), (90, build_usage_fields(8900, model="large"))
    )
    assert [(cause.kind, cause.text) for cause in audit.drift[0].causes] == [
        ("model", "moved from the model small to large on July 18"),
        ("tokens", "went from at least 1,000 to at least 9,000 tokens a run on July 18"),
    ]


def test_cache_loss_is_not_token_drift(tmp_path):
    audit = open_audit_with_change(
        tmp_path,
        (30, build_usage_fields(20_000, fresh_tokens=200)),
        (60, build_usage_fields(20_000)),
    )
    assert ([cause.kind for cause in audit.drift[0].causes], audit.token_drift[0].verdict) == (
        ["cache lost"],
        "steady",
    )


def test_token_basis_change_is_not_drift(tmp_path):
    token_counts = {
        "input_tokens": 200,
        "output_tokens": 100,
        "cache_read_tokens": 19_800,
        "total_tokens": 20_100,
    }
    audit = open_audit_with_change(
        tmp_path, (30, build_usage_fields(20_000, fresh_tokens=200)), (30, {"usage": token_counts})
    )
    assert (set(audit.mesh.runs.tokens), audit.token_drift[0].verdict) == ({20_100}, "steady")


def test_periodically_compacted_context_is_sawtooth_growth(tmp_path):
    audit = open_agent_turn_audit(
        tmp_path,
        [
            (start, 30, build_usage_fields(10_000 + 2000 * (index % 50)))
            for index, start in enumerate(AGENT_TURN_START_TIMES)
        ],
    )
    assert (audit.token_drift[0].verdict, audit.token_drift[0].change_point.shape) == (
        "more",
        "sawtooth",
    )


def test_added_uses_current_rate_when_run_rate_drops():
    start_times = np.concatenate(
        [generate_start_times(40, 2 * HOUR, END_TIME - 20 * DAY), generate_start_times(20, DAY)]
    )
    audit = build_test_audit(
        (build_hourly_job(), start_times, np.where(start_times > END_TIME - 20 * DAY, 48, 24))
    ).what_if(schedule={"job": "1d"})
    (drift,) = audit.drift
    assert (drift.verdict, drift.causes[0].kind, drift.added) == (
        "slower",
        "rate",
        pytest.approx((48 - 24) / 24),
    )
    assert not drift.has_load_increase

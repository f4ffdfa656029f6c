"""Token accounting per run, and the detection of model switches."""

import pytest

from cronloop.analysis.describe_drift import describe_drift_change
from cronloop.analysis.health.finding import BROKEN_KINDS
from cronloop.drift.job_drift import detect_spending_drift
from cronloop.loaders.builder import MeshBuilder, RunRecord
from cronloop.loaders.openclaw.jobs import OpenClawTokenUsage
from cronloop.messages.budgets import describe_unbudgeted_spending
from cronloop.messages.health import summarize_findings
from cronloop.model import Measure, Outcome, Scheduler, TokenBasis
from tests.helpers.audits import open_test_audit
from tests.helpers.sources import build_job_entry, create_openclaw_source
from tests.helpers.times import DATE_FORMATTER, HOUR
from tests.helpers.token_runs import (
    AGENT_TURN_START_TIMES,
    build_usage_fields,
    open_agent_turn_audit,
    open_audit_with_change,
)


@pytest.mark.parametrize(
    ("logged_usage", "expected_counts"),
    [
        (OpenClawTokenUsage(120_000, 100, 40_000), (120_100, 120_000, 100, TokenBasis.LAST_CALL)),
        (OpenClawTokenUsage(200, 100, 40_000), (40_100, 200, 100, TokenBasis.LAST_CALL)),
        (OpenClawTokenUsage(200, 100, 300), (300, 200, 100, TokenBasis.WHOLE)),
        (OpenClawTokenUsage(200, 100, 250, 1000, 50), (1350, 250, 100, TokenBasis.WHOLE)),
    ],
)
def test_token_count_is_at_least_sum_of_parts(logged_usage, expected_counts):
    record = RunRecord("a", 0, 1, Outcome.OK, usage=logged_usage.to_logged_usage())
    records = MeshBuilder(Scheduler()).encode_records([record])
    assert (
        records[["tokens", "fresh_tokens", "output_tokens", "token_basis"]].item()
        == expected_counts
    )


@pytest.mark.parametrize(
    ("cache_fields", "prefix"),
    [({"input_tokens": 10}, "at least "), ({"cache_read_tokens": 0}, "")],
)
def test_only_lower_bound_is_labeled_at_least(tmp_path, cache_fields, prefix):
    audit = open_audit_with_change(
        tmp_path,
        *(
            (
                30,
                {
                    "usage": {
                        "input_tokens": token_count,
                        "total_tokens": token_count,
                        **cache_fields,
                    }
                },
            )
            for token_count in (1000, 3000)
        ),
    )
    assert f"use {prefix}12,000 tokens a day" in describe_unbudgeted_spending(audit.context)
    assert f"from {prefix}1,000 to {prefix}3,000 tokens" in describe_drift_change(
        audit.token_drift[0], DATE_FORMATTER
    )


def test_lost_cache_appears_in_table_and_plot(tmp_path):
    audit = open_audit_with_change(
        tmp_path,
        (30, build_usage_fields(20_000, fresh_tokens=200)),
        (60, build_usage_fields(20_000)),
    )
    assert list(audit.tables.daily.fresh_tokens.iloc[[1, -2]]) == [4 * 200, 4 * 20_000]
    lines = audit.plot(audit.drift[0].job.id, measure="tokens").axes[0].lines
    (uncached_line,) = [line for line in lines if line.get_label() == "uncached input"]
    assert set(uncached_line.get_ydata()) == {200, 20_000}


@pytest.mark.parametrize("full_token_count", [1000, 20_000])
def test_uncached_counts_do_not_count_toward_steady_verdict(tmp_path, full_token_count):
    audit = open_agent_turn_audit(
        tmp_path,
        [
            (start_time, 30, build_usage_fields(full_token_count))
            for start_time in AGENT_TURN_START_TIMES
        ],
    )
    runs = audit.mesh.runs
    runs.loc[runs.index[:-8], ["tokens", "token_basis"]] = [1100, "uncached"]
    assert (
        detect_spending_drift(
            Measure.TOKENS, audit.mesh.with_runs(runs), audit.loads, audit.policy
        )[0].verdict
        == "too-little-data"
    )


def build_runs_with_models(models):
    return [
        (start_time, 30, build_usage_fields(900, model=model))
        for start_time, model in zip(
            AGENT_TURN_START_TIMES, models[-len(AGENT_TURN_START_TIMES) :], strict=True
        )
    ]


@pytest.mark.parametrize(
    ("models", "switch_index"),
    [
        ("a" * 240 + "b" * 20, -20),
        ("a" * 240 + "b" * 10 + "a" + "b" * 9, -20),
        ("a" * 240 + "b", None),
        ("a" * 240 + "b" * 20 + "a" * 3, None),
        ("ab" * 120, None),
        (("a" * 20 + "b" * 8) * 9, None),
        ("a" * 240 + "b" * 160, None),
    ],
)
def test_model_switch_produces_finding(tmp_path, models, switch_index):
    messages = [
        finding.message
        for finding in open_agent_turn_audit(tmp_path, build_runs_with_models(models)).findings
        if finding.kind == "model-changed"
    ]
    assert messages == (
        [
            "moved from the model a to b on "
            f"{DATE_FORMATTER.format_date(AGENT_TURN_START_TIMES[switch_index])}."
        ]
        if switch_index
        else []
    )
    assert "model-changed" not in BROKEN_KINDS


def test_identical_model_switches_share_one_message(tmp_path):
    runs = {f"j{index}": build_runs_with_models("a" * 240 + "b" * 10) for index in range(4)}
    audit = open_test_audit(
        create_openclaw_source(
            tmp_path, [build_job_entry(name, 6 * HOUR, "agentTurn") for name in runs], runs
        )
    )
    (message,) = summarize_findings(
        [finding for finding in audit.findings if finding.kind == "model-changed"]
    )
    assert message.startswith("4 jobs") and "Each moved from the model a to b on" in message

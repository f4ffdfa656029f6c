"""The control loop on token and cost budgets, and the bill."""

import re
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from cronloop import Audit, InputError, Mesh, Policy, method
from cronloop.messages.quarter import render_quarter_summary
from cronloop.messages.terminal import render_plain_text
from tests.helpers.audits import get_finding_kinds, list_plan_items, open_test_audit
from tests.helpers.cli import run_cli
from tests.helpers.files import write_file, write_json_lines
from tests.helpers.sources import (
    build_constant_runs,
    build_job_entry,
    create_hermes_source,
    create_openclaw_source,
)
from tests.helpers.times import DAY, END_TIME, HOUR, format_iso_time, generate_start_times

PRICES = {"large": {"input": 3, "output": 15, "cached": 0.3}, "small": {"input": 0.5, "output": 2}}
INTERVAL_SECONDS = {"poll": 600, "inbox": HOUR, "crunch": HOUR}
FAILURE_FIELDS = {"status": "error", "error": "failed"}


def build_usage_fields(input_tokens, output_tokens, model="large", cached_tokens=0):
    usage = {
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "cache_read_tokens": cached_tokens,
    }
    return {"model": model, "usage": usage}


def write_installation(root_directory, intervals=INTERVAL_SECONDS, end=END_TIME, **extra_runs):
    """Write an OpenClaw installation with three jobs.

    They use 1.44 million, 864,000 and 96,000 tokens per day, which cost 0.828, 2.88 and 0.084.
    """
    runs = {
        "poll": build_constant_runs(
            2, 9, intervals["poll"], end, **build_usage_fields(9_500, 500, "small")
        ),
        "inbox": build_constant_runs(
            20, 9, intervals["inbox"], end, **build_usage_fields(35_000, 1_000)
        ),
        "crunch": build_constant_runs(
            300, 9, intervals["crunch"], end, **build_usage_fields(3_000, 1_000, "small")
        ),
    } | extra_runs
    return create_openclaw_source(
        root_directory,
        [build_job_entry(name, intervals.get(name, HOUR), "agentTurn") for name in runs],
        runs,
    )


def write_config_options(root_directory, text):
    """Write `text` to a config file, and return the CLI options that select the file."""
    return "--config", write_file(root_directory / "cronloop.toml", text)


def compute_daily_spending(tmp_path, runs, measure="tokens"):
    audit = open_test_audit(write_installation(tmp_path, a=runs)).with_policy(prices=PRICES)
    return audit.tables.jobs[f"{measure}_per_day"]["a"]


def test_token_load_has_no_zone_without_ceiling(tmp_path):
    source = write_installation(tmp_path)
    assert list(open_test_audit(source).status) == ["exec", "agentTurn", "mesh"]
    assert "use 2.4 million tokens a day. To hold them" in run_cli("status", source).stdout


def test_token_and_cost_budgets_have_zones(tmp_path):
    ceilings = {"tokens": 2.5e6, "cost": 3.5}
    status = (
        open_test_audit(write_installation(tmp_path))
        .with_policy(ceilings=ceilings, prices=PRICES)
        .tables.status
    )
    assert status.zone[["tokens", "cost"]].tolist() == ["amber", "red"]
    assert status.occupancy[["tokens", "cost"]].tolist() == pytest.approx([2.4e6, 3.792])
    options = write_config_options(tmp_path, "ceilings.tokens = 2_500_000")
    assert run_cli("status", tmp_path, "--fail-on=amber", *options).exit_code == 1


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        (
            build_constant_runs(9, 8, end=END_TIME - DAY)
            + build_constant_runs(9, 1, **build_usage_fields(900, 100)),
            24_000,
        ),
        (
            build_constant_runs(9, 1, end=END_TIME - 8 * DAY, **build_usage_fields(900, 100))
            + build_constant_runs(9, 8),
            24_000,
        ),
        (
            [
                (start, 9, build_usage_fields(900, 100) if index % 2 else FAILURE_FIELDS)
                for index, start in enumerate(generate_start_times(7))
            ],
            12_000,
        ),
        (build_constant_runs(9, 9), np.nan),
        ([], 24 * 10_000),
    ],
    ids=["counted of late", "counted earlier", "failures add nothing", "never counted", "no runs"],
)
def test_missing_token_counts_are_not_zero(tmp_path, runs, expected):
    assert compute_daily_spending(tmp_path, runs) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("fields", "expected_run_cost"),
    [
        (build_usage_fields(1000, 100, cached_tokens=10_000), 0.003 + 0.0015 + 0.003),
        (build_usage_fields(1000, 100, "acme/small", cached_tokens=10_000), 0.0055 + 0.0002),
        (build_usage_fields(1000, 100, "unlisted"), np.nan),
    ],
)
def test_run_cost_follows_model_prices(tmp_path, fields, expected_run_cost):
    assert compute_daily_spending(
        tmp_path, build_constant_runs(9, **fields), "cost"
    ) == pytest.approx(24 * expected_run_cost, nan_ok=True)


def test_frame_columns_determine_tokens_and_cost():
    frame = pd.DataFrame(
        {"job": "a", "start": generate_start_times(2), "seconds": 5, "model": "large"}
    )
    policy = Policy(prices=PRICES)

    def get_run_tokens_and_cost(**columns):
        audit = Audit(Mesh.from_frame(frame.assign(**columns)), policy)
        return audit.runs()[["tokens", "cost"]].iloc[0].tolist()

    token_columns = {"input_tokens": 11_000, "output_tokens": 100}
    assert get_run_tokens_and_cost(**token_columns, cached_tokens=10_000) == pytest.approx(
        [11_100, 0.0075]
    )
    assert get_run_tokens_and_cost(**token_columns, cache_read_tokens=10_000) == pytest.approx(
        [21_100, 0.0375]
    )
    assert get_run_tokens_and_cost(**token_columns, cost_usd="$0.25") == [11_100, 0.25]
    assert get_run_tokens_and_cost(tokens=500) == pytest.approx([500, np.nan], nan_ok=True)


def test_hermes_usage_log_provides_token_counts(tmp_path):
    entry = {"id": "a", "prompt": "p", "schedule": {"kind": "interval", "minutes": 60}}
    rows = [
        (
            "a",
            "completed",
            format_iso_time(start),
            format_iso_time(start),
            format_iso_time(start + 9),
        )
        for start in (END_TIME - HOUR, END_TIME)
    ]
    usage = [
        {"total_tokens": 700},
        {"prompt_tokens": 900, "completion_tokens": 100, "response_silent": True},
    ]
    lines = [
        {"ts": row[-1], "job_id": "a", "model": "large"} | usage_fields
        for row, usage_fields in zip(rows, usage, strict=True)
    ]
    write_json_lines(tmp_path / "cron" / "usage_audit.jsonl", lines)
    runs = (
        open_test_audit(create_hermes_source(tmp_path, [entry], rows))
        .with_policy(prices=PRICES)
        .runs()
    )
    assert (runs.tokens.tolist(), runs.quiet.tolist()) == ([700, 1000], [False, True])
    assert runs.cost.tolist() == pytest.approx([np.nan, 0.0042], nan_ok=True)


def test_history_stores_pricing_fields_and_old_schema_has_no_cost(tmp_path):
    def write_runs(runs):
        return create_openclaw_source(
            tmp_path, [build_job_entry("a", kind="agentTurn")], {"a": runs}
        )

    def read_oldest_run():
        run = open_test_audit(tmp_path).with_policy(prices=PRICES).runs().iloc[0]
        return [run.tokens, run.cost, run.quiet]

    run_cli(
        "collect",
        write_runs(
            build_constant_runs(
                9, end=END_TIME - 9 * DAY, summary="no_reply", **build_usage_fields(900, 100)
            )
        ),
    )
    write_runs(build_constant_runs(9))
    assert read_oldest_run() == [1000, pytest.approx(0.0042), True]

    with closing(sqlite3.connect(next(tmp_path.rglob("*.sqlite")))) as database:
        for column in (
            "output_tokens",
            "cost",
            "quiet",
            "late",
            "cache_write_tokens",
            "provider",
            "failed_if",
        ):
            database.execute(f"ALTER TABLE runs DROP COLUMN {column}")
        database.execute("PRAGMA user_version = 4")
    assert read_oldest_run() == [1000, pytest.approx(np.nan, nan_ok=True), False]
    assert run_cli("collect", tmp_path, "--json").json["collect"]["records"] == 96


@pytest.mark.parametrize("seed", range(12))
def test_simulation_in_tokens_matches_simulation_in_seconds(seed):
    rng = np.random.default_rng(seed)
    rates = 60 / rng.choice([5, 10, 15, 30, 60, 120], rng.integers(3, 20))
    loads = rng.lognormal(0, 1, len(rates))
    loads *= 255 * rng.uniform(1.02, 3) / loads.sum()
    jobs = pd.DataFrame({"category": "exec", "fires_per_hour": rates, "run_time": loads / rates})
    token_jobs = jobs.assign(run_time=0.001, tokens=jobs.run_time / 24)
    seconds_result = method.simulate(jobs, "exec", cycles=20, factors=[1] * 12 + [0.5])
    policy = Policy(ceilings={"tokens": 300})
    tokens_result = method.simulate(
        token_jobs, "tokens", policy, cycles=20, factors=[1] * 12 + [0.5]
    )
    assert tokens_result.load.tolist() == pytest.approx(seconds_result.load.tolist())
    assert method.stretches(token_jobs, "tokens", policy).new.equals(
        method.stretches(jobs, "exec").new
    )


def test_two_budgets_change_job_once_and_second_corrects_remainder(tmp_path):
    audit = open_test_audit(write_installation(tmp_path)).with_policy(
        ceilings={"tokens": 2e6, "agentTurn": 300}, top_jobs=1
    )
    changes = audit.tables.changes
    assert changes.job_id.is_unique and set(changes.budget) == {"agentTurn", "tokens"}
    first_budget_schedules = (
        changes.query("budget == 'agentTurn'").set_index("job_id").new.to_dict()
    )
    remaining_occupancy = audit.what_if(schedule=first_budget_schedules).status["tokens"].occupancy
    assert audit.cycle.plans["tokens"].remaining == pytest.approx(remaining_occupancy - 1.7e6)


def get_intervals_after_changes(rows):
    return INTERVAL_SECONDS | {row["job_id"]: row["new"]["everyMs"] / 1000 for row in rows}


@pytest.mark.parametrize("record_command", [("tune", "--record"), ("audit",)])
def test_destination_is_green_and_restored_when_ceiling_rises(tmp_path, record_command):
    half_ceiling_options = write_config_options(
        tmp_path, "ceilings.tokens = 1_200_000\ntop_jobs = 1"
    )
    source = write_installation(tmp_path / "in")
    destination_intervals = get_intervals_after_changes(
        run_cli(*record_command, source, *half_ceiling_options, "--json").json["destination"]
    )
    write_installation(source, destination_intervals, END_TIME + 5 * DAY)
    status = run_cli("status", source, *half_ceiling_options, "--json").json["status"]["tokens"]
    assert 0.9 * 1_020_000 < status["occupancy"] < 1_020_000
    plan = run_cli("tune", source, *half_ceiling_options, "--json").json["tuning"]["tokens"]
    assert (plan["alarms"], plan["changes"]) == ([], [])

    high_ceiling_options = write_config_options(tmp_path, "ceilings.tokens = 9_000_000\nkp = 1")
    plans = run_cli("tune", source, *high_ceiling_options, "--json").json["tuning"].values()
    restore_changes = [change for plan in plans for change in plan["changes"]]
    assert (
        get_intervals_after_changes(restore_changes) == INTERVAL_SECONDS
        and len(restore_changes)
        == sum(destination_intervals[name] != INTERVAL_SECONDS[name] for name in INTERVAL_SECONDS)
        > 1
    )


def test_intervals_are_not_restored_without_token_headroom(tmp_path):
    half_ceiling_options = write_config_options(tmp_path, "ceilings.tokens = 1_200_000")
    source = write_installation(tmp_path / "in")
    destination_intervals = get_intervals_after_changes(
        run_cli("tune", source, *half_ceiling_options, "--record", "--json").json["destination"]
    )
    write_installation(source, destination_intervals, END_TIME + 20 * DAY)
    assert Audit.open(source, config=half_ceiling_options[1]).tables.changes.empty


def test_cut_multiplies_daily_intervals_heaviest_first(tmp_path):
    tokens_per_run = {"essay": 3e6, "memo": 1e6, "note": 1e5}
    runs = {
        name: build_constant_runs(9, 12, DAY, **build_usage_fields(token_count, 0))
        for name, token_count in tokens_per_run.items()
    }
    source = create_openclaw_source(
        tmp_path, [build_job_entry(name, DAY, "agentTurn") for name in runs], runs
    )
    (item,) = [
        candidate_item
        for candidate_item in list_plan_items(
            open_test_audit(source).with_policy(ceilings={"tokens": 1e6})
        )
        if "Cut" in candidate_item.title
    ]
    (action,) = item.actions
    assert [command.split(" edit ")[1] for command in action.commands] == [
        "memo --every 3d",
        "essay --every 8d",
    ]
    assert action.occupancies_after["tokens"] == pytest.approx(3e6 / 8 + 1e6 / 3 + 1e5)


@pytest.mark.parametrize(
    ("job_request", "expected_allowed"),
    [
        ({"category": "agentTurn", "tokens": 5_000}, True),
        ({"category": "agentTurn", "tokens": 20_000}, False),
        ({"category": "agentTurn"}, False),
        ({"category": "exec"}, True),
    ],
)
def test_admission_check_enforces_token_ceiling(tmp_path, job_request, expected_allowed):
    audit = open_test_audit(write_installation(tmp_path)).with_policy(ceilings={"tokens": 3e6})
    assert audit.check(every="1h", run_time="5s", **job_request).allowed is expected_allowed


def test_admission_check_suggests_interval_and_checks_every_budget(tmp_path):
    audit = open_test_audit(write_installation(tmp_path)).with_policy(ceilings={"tokens": 3e6})
    result = audit.check(category="agentTurn", every="1h", run_time="5s", tokens=20_000)
    assert str(result.shortest_interval) == "every 193m"  # 20,000 x 1,440 / 150,000 is 192
    assert not audit.check(job="inbox", run_time="1s", tokens=90_000).allowed


def test_token_heavy_job_is_above_noise_floor():
    jobs = pd.DataFrame(
        {
            "category": "agentTurn",
            "fires_per_hour": 1,
            "run_time": 1,
            "consumed": False,
            "tokens": [10, 1e5, None],
        }
    )
    outcomes = method.retirement_matrix(jobs, Policy(ceilings={"tokens": 1e6}))
    assert [outcome == "retire" for outcome in outcomes] == [True, False, False]


def test_token_ramp_is_forecast(tmp_path):
    start_times = generate_start_times(60, 6 * HOUR)
    token_counts = (
        10_000
        + 1000 * np.maximum(start_times - END_TIME + 30 * DAY, 0) / DAY
        + 300 * np.sin(start_times)
    )
    runs = {
        "a": [
            (start, 9, build_usage_fields(token_count, 0))
            for start, token_count in zip(start_times, token_counts, strict=True)
        ]
    }
    audit = open_test_audit(
        create_openclaw_source(tmp_path, [build_job_entry("a", 6 * HOUR, "agentTurn")], runs)
    )
    red_forecast = audit.with_policy(ceilings={"tokens": 240_000}).tables.forecasts.iloc[-1]
    assert (red_forecast.subject, red_forecast.expected.timestamp()) == (
        "tokens",
        pytest.approx(END_TIME + 20 * DAY, abs=DAY),
    )


def test_bill_totals_failed_and_quiet_runs(tmp_path):
    outcome_fields = [
        FAILURE_FIELDS,
        {"summary": "HEARTBEAT_OK"},
        {"summary": "NO_REPLY"},
        {"summary": "Two orders."},
    ]
    runs = [
        (start, 30, build_usage_fields(9_000, 1_000) | outcome_fields[index % 4])
        for index, start in enumerate(generate_start_times(5))
    ]
    entries = [build_job_entry("a", kind="agentTurn"), build_job_entry("b", kind="command")]
    audit = open_test_audit(
        create_openclaw_source(tmp_path, entries, {"a": runs, "b": build_constant_runs(1)})
    )
    bill = audit.bill(measure="tokens")
    assert bill.to_numpy().tolist() == [
        ["a", 120, 120, 1.2e6, 1, 3e5, 6e5, 1e4, 1e4, 1e4, 0.25],
        ["b", 48, 48, 0, 0, 0, 0, 0, 0, 0, 0],
    ]
    for group_key in ("model", "month", "week", "day", "hour", ["job_id", "status"]):
        assert audit.bill(by=group_key, measure="tokens").total.sum() == 1.2e6
    summary = render_plain_text(render_quarter_summary(audit.agenda))
    assert re.search(
        r"took 1.2 million tokens.*Failed.* 25% of the tokens.* 50% of the tokens", summary
    )
    with pytest.raises(InputError, match="no column"):
        audit.bill(by="colour")


@pytest.mark.parametrize(
    ("sample_name", "expected_total", "expected_failed"),
    [
        ("drifting", 45_068_961, 3_685_624),
        ("failing", 13_365_347, 6_508_649),
        ("migrated", 135_651_498, 3_032_838),
        ("overloaded", 42_594_271, 37_819_874),
    ],
)
def test_sample_bills_match_reference(samples, sample_name, expected_total, expected_failed):
    bill = Audit.open(samples / f"openclaw-{sample_name}").bill("2026", measure="tokens")
    assert (bill.total.sum(), bill.failed.sum()) == (expected_total, expected_failed)


@pytest.mark.parametrize(
    ("config_text", "expected_exit_code", "expected_message"),
    [
        ("prices.large = { input = -1, output = 2 }", 2, "A price is from 0 up"),
        ("ceilings.cost = 5", 0, "no price for large and small"),
        ("prices.huge = { input = 1, output = 2 }", 0, "No run used huge"),
    ],
)
def test_invalid_missing_or_unused_prices_are_reported(
    tmp_path, config_text, expected_exit_code, expected_message
):
    result = run_cli(
        "status", write_installation(tmp_path), *write_config_options(tmp_path, config_text)
    )
    assert (result.exit_code, expected_message in result.stdout + result.stderr) == (
        expected_exit_code,
        True,
    )


def test_token_zone_is_unknown_without_token_logs():
    audit = Audit.open().with_policy(ceilings={"tokens": 1e6})
    assert audit.status["tokens"].zone == "unknown"
    assert "no run logs tokens" in list_plan_items(audit)[0].text


def test_agents_example_has_generated_anomalies():
    audit = Audit.open("agents").with_policy(prices=PRICES)
    assert get_finding_kinds(audit) == {"failing", "cache-lost", "incident"}
    assert audit.tables.token_drift.verdict["repo-review"] == "more"
    inbox_watch_bill = audit.bill(measure="tokens").loc["inbox-watch"]
    assert inbox_watch_bill.quiet / inbox_watch_bill.total == pytest.approx(0.88, abs=0.02)
    # Each of 12 daily runs pays 3 instead of 0.3 per million for 85% of its 36,860 tokens.
    repaired_costs = audit.what_if(repair="news-digest").tables.jobs.cost_per_day
    assert (audit.tables.jobs.cost_per_day - repaired_costs)["news-digest"] == pytest.approx(
        1.015, rel=0.03
    )
    assert "(costing 1.0" in list_plan_items(audit)[-1].text + " ".join(audit.tables.findings.text)

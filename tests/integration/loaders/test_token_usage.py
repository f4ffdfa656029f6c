"""Token counts and costs, as each loader reads them."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from cronloop import Audit, InputError
from tests.helpers.audits import get_finding_kinds, open_test_audit
from tests.helpers.cli import run_cli
from tests.helpers.csv_tables import build_hourly_csv, open_csv_audit
from tests.helpers.files import write_file, write_json_lines
from tests.helpers.sources import (
    build_constant_runs,
    build_job_entry,
    create_hermes_source,
    create_openclaw_source,
)
from tests.helpers.times import DAY, END_TIME, HOUR, format_iso_time, generate_start_times

PRICES = {"large": {"input": 3, "output": 15, "cached": 0.3}}
PRICES_TOML = "[prices]\nlarge = { input = 3, output = 15, cached = 0.3 }\n"
HERMES_JOB = {"id": "a_b", "prompt": "p", "schedule": {"kind": "interval", "minutes": 60}}


def open_usage_table(tmp_path, header, cells, config=PRICES_TOML):
    text = build_hourly_csv(
        f"job,start,duration_s,category,model,{header}", f"a,{{start}},5,agentTurn,large,{cells}"
    )
    return open_csv_audit(tmp_path, text, config)


def write_openclaw_runs(root, runs):
    return create_openclaw_source(root, [build_job_entry("a", kind="agentTurn")], {"a": runs})


def write_hermes_run(root, usage_line=None, session_counts=None):
    start, end = format_iso_time(END_TIME - 60), format_iso_time(END_TIME - 30)
    root.mkdir(exist_ok=True)
    create_hermes_source(root, [HERMES_JOB], [("a_b", "completed", start, start, end)])
    if usage_line:
        line = {"ts": end, "job_id": "a_b", "model": "large"} | usage_line
        write_json_lines(root / "cron" / "usage_audit.jsonl", [line])
    if session_counts:
        with closing(sqlite3.connect(root / "state.db")) as database, database:
            database.execute(
                "CREATE TABLE sessions (id, started_at, model, system_prompt, input_tokens,"
                " output_tokens, cache_read_tokens, cache_write_tokens)"
            )
            database.executemany(
                "INSERT INTO sessions VALUES (?, ?, 'large', 'secret', ?, ?, ?, ?)",
                [
                    ("chat_a_b_20260802_115900", END_TIME - 59, 7, 7, 7, 7),
                    ("cron_a_b_20260802_115900", END_TIME - 58, *session_counts),
                ],
            )
    return root


def get_last_tokens_and_cost(audit):
    return audit.with_policy(prices=PRICES).runs()[["tokens", "cost"]].iloc[-1].tolist()


@pytest.mark.parametrize("seed", range(8))
def test_run_has_same_tokens_and_cost_in_every_spelling(tmp_path, seed):
    rng = np.random.default_rng(seed)
    uncached, read, write, visible, reasoning = map(int, 10 ** rng.uniform(0, 5, 5))
    prompt, output = uncached + read + write, visible + reasoning
    total = prompt + output
    cost = (3 * uncached + 0.3 * read + 3.75 * write + 15 * output) / 1e6
    cache = {"cache_read_tokens": read, "cache_write_tokens": write}
    separate = {"input_tokens": uncached, "output_tokens": output} | cache
    inclusive = {"prompt_tokens": prompt, "completion_tokens": output}
    table_rows = [
        separate,
        separate | {"total_tokens": total},
        separate | {"total_tokens": total, "input_tokens": prompt},
        separate | {"total_tokens": total, "reasoning_tokens": reasoning},
        separate | {"total_tokens": total, "reasoning_tokens": reasoning, "output_tokens": visible},
        inclusive | cache,
        inclusive | cache | {"total_tokens": total, "prompt_tokens": uncached},
        inclusive | cache | {"total_tokens": total, "completion_tokens": visible},
    ]
    audits = [
        open_usage_table(tmp_path, ",".join(row), ",".join(map(str, row.values())))
        for row in table_rows
    ]
    runs = build_constant_runs(9, model="large", usage=separate | {"total_tokens": total})
    session_counts = (uncached, output, read, write)
    sources = [
        write_openclaw_runs(tmp_path / "openclaw", runs),
        write_hermes_run(tmp_path / "hermes", inclusive | {"total_tokens": total}, session_counts),
        write_hermes_run(tmp_path / "hermes-0.19", None, session_counts),
    ]
    for audit in [*audits, *map(open_test_audit, sources)]:
        assert get_last_tokens_and_cost(audit) == pytest.approx([total, cost])
        assert "estimated-cost" not in get_finding_kinds(audit.with_policy(prices=PRICES))


def test_prompt_without_cache_split_is_priced_as_input_and_marked(tmp_path):
    usage = {"input_tokens": 5, "output_tokens": 200, "total_tokens": 10_000}
    sources = [
        write_openclaw_runs(tmp_path / "o", build_constant_runs(9, model="large", usage=usage)),
        write_hermes_run(tmp_path / "h", {"prompt_tokens": 10_000, "completion_tokens": 200}),
    ]
    for audit in map(open_test_audit, sources):
        assert get_last_tokens_and_cost(audit) == pytest.approx([10_200, 0.033])
        assert "estimated-cost" in get_finding_kinds(audit.with_policy(prices=PRICES))


def test_damaged_hermes_sessions_database_leaves_usage_lines_readable(tmp_path):
    write_hermes_run(tmp_path, {"prompt_tokens": 900, "completion_tokens": 100})
    write_file(tmp_path / "state.db", "not a database" * 20)
    mesh = open_test_audit(tmp_path).mesh
    assert mesh.runs.tokens.tolist() == [1000]
    assert any("state.db" in note for note in mesh.notes)


@pytest.mark.parametrize(
    ("provider", "model", "expected_input_price"),
    [
        ("direct", "Large", 1),
        ("Reseller", "LARGE", 2),
        (None, "reseller/large", 2),
        (None, "small", 4),
        ("other", "small", np.nan),
        (None, "medium", np.nan),
    ],
)
def test_price_matches_provider_in_any_letter_case(tmp_path, provider, model, expected_input_price):
    input_prices = {"large": 1, "reseller/large": 2, "one/small": 4, "a/medium": 5, "b/medium": 6}
    prices = {name: {"input": price, "output": 0} for name, price in input_prices.items()}
    usage = {"input_tokens": 1e6, "output_tokens": 0, "total_tokens": 1e6}
    runs = build_constant_runs(9, model=model, provider=provider, usage=usage)
    audit = open_test_audit(write_openclaw_runs(tmp_path, runs)).with_policy(prices=prices)
    assert audit.runs().cost.iloc[0] == pytest.approx(expected_input_price, nan_ok=True)


def test_total_below_its_parts_is_rejected_with_column_names(tmp_path):
    with pytest.raises(InputError, match=r"line 2: .*'total_tokens'.*'input_tokens'"):
        open_usage_table(tmp_path, "input_tokens,output_tokens,total_tokens", "900,100,950")


@pytest.mark.parametrize(
    ("cell", "expected_tokens"),
    [("1500.000", 1500), ('"1,500"', 1500), ("1.500", 1500), ("1.5e3", 1500), ("150.000", 150)],
)
def test_token_count_formats_are_parsed(tmp_path, cell, expected_tokens):
    assert open_usage_table(tmp_path, "tokens", cell).runs().tokens.iloc[0] == expected_tokens


@pytest.mark.parametrize(("header", "cell"), [("tokens", "12.5k"), ("cost", "<$0.01")])
def test_unparsable_usage_cell_is_rejected_with_column_and_line(tmp_path, header, cell):
    text = build_hourly_csv(f"job,start,duration_s,{header}", "a,{start},5,7")
    with pytest.raises(InputError, match=f"column '{header}', line 74"):
        open_csv_audit(tmp_path, f"{text}\nb,{format_iso_time(END_TIME)},5,{cell}")


@pytest.mark.parametrize("cell", ["-$5.00", "($5.00)", "-5"])
def test_credit_reduces_bill_but_not_load(tmp_path, cell):
    text = build_hourly_csv("job,start,duration_s,schedule,cost", "a,{start},5,1h,$0.50")
    credit_row = f"a,{format_iso_time(END_TIME - HOUR / 2)},5,1h,{cell}"
    audit = open_csv_audit(tmp_path, f"{text}\n{credit_row}")
    assert audit.bill(measure="cost").total["a"] == pytest.approx(72 * 0.5 - 5)
    assert audit.tables.jobs.cost_per_day["a"] == pytest.approx(12)


@pytest.mark.parametrize(
    ("cells", "config", "expected_cost"),
    [("1000,0,0", PRICES_TOML, 0.003), ("1000,0,0", "", 0), (",,0", "", np.nan)],
)
def test_zero_cost_counts_only_beside_unpriced_tokens(tmp_path, cells, config, expected_cost):
    audit = open_usage_table(tmp_path, "input_tokens,output_tokens,cost", cells, config)
    assert audit.runs().cost.iloc[0] == pytest.approx(expected_cost, nan_ok=True)


@pytest.mark.parametrize(
    "recent_fields",
    [
        {"usage": {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}},
        {"status": "error", "error": "cron: job execution timed out"},
    ],
)
def test_recent_runs_without_counts_take_size_of_earlier_ok_runs(tmp_path, recent_fields):
    usage = {"input_tokens": 99_000, "output_tokens": 1000, "total_tokens": 100_000}
    runs = build_constant_runs(9, days=14, end=END_TIME - 14 * DAY, usage=usage)
    runs += build_constant_runs(9, days=14, **recent_fields)
    audit = open_test_audit(write_openclaw_runs(tmp_path, runs))
    audit = audit.with_policy(ceilings={"tokens": 1e6})
    assert audit.status["tokens"].occupancy == pytest.approx(2.4e6)
    assert not audit.check(category="agentTurn", every="1h", run_time="1s", tokens=1000).allowed


@pytest.mark.parametrize("scheduled_status", [None, "skipped", "ok"])
def test_job_takes_size_from_manual_runs(tmp_path, scheduled_status):
    text = build_hourly_csv(
        "job,start,duration_s,category,schedule,trigger,status,tokens",
        "a,{start},5,agentTurn,1d,manual,ok,50000\nb,{start},5,agentTurn,1h,schedule,ok,10",
    )
    if scheduled_status:
        start = format_iso_time(END_TIME - 100)
        text += f"\na,{start},5,agentTurn,1d,schedule,{scheduled_status},"
    assert open_csv_audit(tmp_path, text).tables.jobs.tokens_per_day["a"] == pytest.approx(50_000)


@pytest.mark.parametrize(
    ("reason", "is_quiet"),
    [("silent", True), ("heartbeat", True), ("empty", True), ("channel_transform", False)],
)
def test_suppressed_delivery_marks_quiet_run(tmp_path, reason, is_quiet):
    source = write_openclaw_runs(tmp_path, build_constant_runs(9, deliverySuppressionReason=reason))
    assert set(open_test_audit(source).runs().quiet) == {is_quiet}


def test_history_keeps_usage_and_failed_if_matches_but_no_reply(tmp_path):
    usage = {"input_tokens": 10, "output_tokens": 0, "cache_write_tokens": 1000}
    fields = {"model": "large", "provider": "direct", "usage": usage}
    old_runs = build_constant_runs(9, end=END_TIME - 9 * DAY, summary="secret: No File", **fields)
    config = write_file(tmp_path / "c.toml", f'failed_if = ["no file"]\n{PRICES_TOML}')
    run_cli("collect", write_openclaw_runs(tmp_path, old_runs), "--config", config)
    run_cli("collect", write_openclaw_runs(tmp_path, build_constant_runs(9)))

    runs = open_test_audit(tmp_path, config=config).runs()
    assert runs.status.value_counts()[["error", "ok"]].tolist() == [48, 48]
    assert (runs.cost[0], runs.provider[0]) == (pytest.approx(0.00378), "direct")
    assert set(open_test_audit(tmp_path).runs().status) == {"ok"}
    assert b"secret" not in next(tmp_path.rglob("*.sqlite")).read_bytes()


def test_format_5_history_keeps_cache_reads_and_drops_zero_counts(tmp_path):
    source = write_openclaw_runs(tmp_path, build_constant_runs(9))
    run_cli("collect", source)
    with closing(sqlite3.connect(next(tmp_path.rglob("*.sqlite")))) as database, database:
        for column in ("cache_write_tokens", "provider", "failed_if"):
            database.execute(f"ALTER TABLE runs DROP COLUMN {column}")
        database.execute("PRAGMA user_version = 5")
        database.executemany(
            "INSERT INTO runs (job_id, start_ms, seconds, outcome, model, scheduled, quiet, tokens,"
            " fresh_tokens, output_tokens, token_basis)"
            " VALUES ('a', ?, 9, 'ok', 'large', 1, 0, ?, ?, ?, ?)",
            [
                ((END_TIME - 9 * DAY) * 1000, 10_000, 1000, 0, "whole"),
                ((END_TIME - 8 * DAY) * 1000, 10_000, 1000, 0, "last_call"),
                ((END_TIME - 7 * DAY) * 1000, 0, None, 0, "whole"),
                ((END_TIME - 6 * DAY) * 1000, 500, 2000, 0, "last_call"),
            ],
        )
    for _ in ("before collect", "after collect"):
        runs = Audit.open(source).with_policy(prices=PRICES).runs().head(4)
        assert runs.tokens.tolist() == pytest.approx([10_000, 10_000, np.nan, 2000], nan_ok=True)
        assert runs.cost.tolist() == pytest.approx([0.0057, 0.03, np.nan, 0.006], nan_ok=True)
        assert run_cli("collect", source, "--json").json["collect"]["records"] == 52


def test_zero_cost_is_missing_for_model_that_was_charged(tmp_path):
    rows = [
        f"a,{format_iso_time(start)},5,1h,1000,{0.2 if index < 240 else 0}"
        for index, start in enumerate(generate_start_times(20))
    ]
    audit = open_csv_audit(
        tmp_path, "\n".join(["job,start,duration_s,schedule,tokens,cost", *rows])
    )
    assert audit.tables.jobs.cost_per_day["a"] == pytest.approx(4.8)


def test_new_model_without_counts_prices_earlier_tokens_at_its_price(tmp_path):
    usage = {"input_tokens": 10_000, "output_tokens": 0, "total_tokens": 10_000}
    runs = build_constant_runs(9, days=10, end=END_TIME - 10 * DAY, model="small", usage=usage)
    runs += build_constant_runs(9, days=10, model="large")
    audit = open_test_audit(write_openclaw_runs(tmp_path, runs))
    audit = audit.with_policy(prices=PRICES | {"small": {"input": 0.1, "output": 1}})
    assert audit.tables.jobs.cost_per_day["a"] == pytest.approx(24 * 0.03)


def test_hermes_run_has_provider_of_its_job(tmp_path):
    write_hermes_run(tmp_path, {"prompt_tokens": 900})
    entry = HERMES_JOB | {"model": "large", "provider": "reseller"}
    write_file(tmp_path / "cron" / "jobs.json", {"jobs": [entry]})
    assert open_test_audit(tmp_path).runs().provider.tolist() == ["reseller"]


def test_bill_merges_model_spellings_and_bounds_shares(tmp_path):
    start = format_iso_time(END_TIME)
    rows = [f"a,{start},5,large,3", f"b,{start},5,Large,1", f"c,{start},5,small,-3"]
    audit = open_csv_audit(tmp_path, "\n".join(["job,start,duration_s,model,cost", *rows]))
    assert audit.bill(by="model", measure="cost").share.to_dict() == {"large": 1, "small": -0.75}


def test_mixed_currencies_are_rejected(tmp_path):
    text = build_hourly_csv("job,start,duration_s,cost", "a,{start},5,$1")
    with pytest.raises(InputError, match=r"\$ and €"):
        open_csv_audit(tmp_path, f"{text}\nb,{format_iso_time(END_TIME)},5,€1")

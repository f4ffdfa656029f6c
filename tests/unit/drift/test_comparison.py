from datetime import date

import numpy as np
import pandas as pd
import pytest

from cronloop import Audit, InputError
from cronloop.model import Outcome
from tests.helpers.audits import build_test_audit
from tests.helpers.cli import run_cli
from tests.helpers.jobs import build_hourly_job
from tests.helpers.times import DAY, END_TIME, HOUR, generate_start_times

COMPONENTS = ["started", "stopped", "rate", "size", "failures"]
START_TIMES = generate_start_times(28)
IS_SECOND_HALF = START_TIMES > END_TIME - 14 * DAY


def test_each_change_kind_has_separate_column():
    is_failed = IS_SECOND_HALF & (np.arange(len(START_TIMES)) % 2 == 0)
    table = build_test_audit(
        (build_hourly_job("slower"), START_TIMES, np.where(IS_SECOND_HALF, 50, 20)),
        (
            build_hourly_job("oftener"),
            np.append(START_TIMES[~IS_SECOND_HALF], generate_start_times(14, HOUR / 2)),
            20,
        ),
        (build_hourly_job("new"), START_TIMES[IS_SECOND_HALF], 15),
        (build_hourly_job("off", state="disabled"), START_TIMES[~IS_SECOND_HALF], 25),
        (
            build_hourly_job("flaky"),
            START_TIMES,
            np.where(is_failed, 100, 20),
            np.where(is_failed, Outcome.ERROR, Outcome.OK),
        ),
    ).compare()
    components = table.loc[["new", "off", "oftener", "slower", "flaky"], COMPONENTS].to_numpy()
    assert components == pytest.approx(np.diag([15, -25, 20, 30, 40]))


@pytest.mark.parametrize("seed", range(10))
def test_components_sum_to_raw_difference(seed):
    rng, series = np.random.default_rng(seed), [(build_hourly_job("clock"), START_TIMES, 1)]
    for name in "abcdef":
        start_times = np.sort(
            rng.uniform(*np.sort(rng.uniform(START_TIMES[0], END_TIME, 2)), rng.integers(1, 200))
        ).round()
        series.append(
            (
                build_hourly_job(name),
                start_times,
                rng.uniform(1, 60, len(start_times)),
                rng.integers(0, 2, len(start_times)),
            )
        )
    audit = build_test_audit(*series)
    table, runs = (
        audit.compare(["2026-07-08", "2026-07-17"], (date(2026, 7, 25), date(2026, 7, 29))),
        audit.mesh.runs,
    )
    for column, first_date, day_count in (("before", "2026-07-08", 10), ("after", "2026-07-25", 5)):
        elapsed_days = (runs.start - pd.Timestamp(first_date, tz="UTC")).dt.days
        total_seconds = (
            runs[elapsed_days.between(0, day_count - 1)]
            .groupby("job_id", observed=False)
            .seconds.sum()
        )
        assert list(table[column]) == pytest.approx(list(total_seconds / day_count / 24))
    assert list(table[COMPONENTS].sum(axis=1)) == pytest.approx(list(table.after - table.before))


def test_job_older_than_its_log_is_unknown_not_started():
    audit = build_test_audit(
        (build_hourly_job("whole"), START_TIMES, 10),
        (
            build_hourly_job("pruned", created_at=END_TIME - 99 * DAY),
            START_TIMES[IS_SECOND_HALF],
            99,
        ),
    )
    assert audit.compare().loc["pruned"].dropna().to_dict() == {"name": "pruned", "after": 99}
    assert "to 10 (July 26 to August 2), excluding 1 job" in audit.explain(audit.compare())


def test_fully_pruned_budget_uses_first_logged_week():
    start_times = generate_start_times(20)
    pruned_job = build_hourly_job("pruned", "agentTurn", created_at=END_TIME - 99 * DAY)
    audit = build_test_audit(
        (build_hourly_job("whole"), START_TIMES, 10),
        (pruned_job, start_times, np.where(start_times > END_TIME - 9 * DAY, 99, 9)),
    )
    table = audit.compare(budget="agentTurn")
    assert table.attrs["before"][0] == "2026-07-13"
    assert list(table.loc["pruned", ["before", "after"]]) == pytest.approx([9, 99])


def test_explanation_groups_several_small_components():
    audit = build_test_audit(
        (build_hourly_job("grew"), START_TIMES, np.where(IS_SECOND_HALF, 110, 10)),
        (build_hourly_job("new"), START_TIMES[START_TIMES > END_TIME - 8 * DAY], 4),
        (build_hourly_job("old", state="disabled"), START_TIMES[~IS_SECOND_HALF], 1),
    )
    assert "(+100) and other changes (+3)," in audit.explain(audit.compare())


def test_explanation_names_single_remaining_component():
    audit = build_test_audit(
        (build_hourly_job("grew"), START_TIMES, np.where(IS_SECOND_HALF, 60, 10)),
        (build_hourly_job("new"), START_TIMES[START_TIMES > END_TIME - 8 * DAY], 30),
        (build_hourly_job("old", state="disabled"), START_TIMES[~IS_SECOND_HALF], 20),
    )
    explanation = audit.explain(audit.compare())
    assert "(+50), jobs that started (+30) and jobs that stopped (-20)" in explanation


def test_comparison_is_unavailable_with_one_week_of_logs():
    audit = build_test_audit((build_hourly_job(), generate_start_times(8), 10))
    assert audit.explain(audit.compare()) == "There is no earlier week in the logs to compare with."


@pytest.mark.parametrize("period", ["soon", "2020Q1", ["2026-07-20"]])
def test_compare_rejects_invalid_period(period):
    with pytest.raises(InputError, match=r"not a period|outside the logs"):
        build_test_audit((build_hourly_job(), START_TIMES, 10)).compare(period)


def test_json_rows_match_comparison_table():
    rows = run_cli("drift", "--json").json["comparison"]
    assert [row["change"] for row in rows] == pytest.approx(
        list(Audit.open().tables.comparison.change)
    )


@pytest.mark.parametrize("overrides", [{"token_basis": "last_call"}, {"tokens": np.nan}])
def test_tokens_are_not_compared_when_basis_differs_or_counts_are_missing(overrides):
    mesh = build_test_audit((build_hourly_job(), START_TIMES, 10)).mesh
    runs = mesh.runs.assign(tokens=1000.0, token_basis="whole")
    runs.loc[IS_SECOND_HALF & (np.arange(len(START_TIMES)) % 3 > 0), list(overrides)] = list(
        overrides.values()
    )
    audit = Audit(mesh.with_runs(runs))
    assert audit.compare(measure="tokens").change.isna().all()
    assert audit.compare(measure="fresh_tokens").change.isna().all()


def test_compare_accepts_weekly_pandas_period():
    table = build_test_audit((build_hourly_job(), START_TIMES, 10)).compare(
        pd.Period("2026-07-15", "W")
    )
    assert table.attrs["before"] == ["2026-07-13", "2026-07-19"]


def test_job_started_between_periods_uses_first_segment():
    start_times = generate_start_times(50)
    new_job_starts = start_times[start_times > END_TIME - 28 * DAY]
    audit = build_test_audit(
        (build_hourly_job("old"), start_times, 5),
        (
            build_hourly_job("new"),
            new_job_starts,
            np.where(new_job_starts > END_TIME - 14 * DAY, 40, 10),
        ),
    )
    assert list(audit.compare().loc["new", COMPONENTS]) == pytest.approx([10, 0, 0, 30, 0])


def test_budget_load_can_rise_while_mesh_load_falls():
    script_job, agent_job = build_hourly_job("script"), build_hourly_job("agent", "agentTurn")
    audit = build_test_audit(
        (script_job, START_TIMES, np.where(IS_SECOND_HALF, 50, 20)),
        (agent_job, START_TIMES, np.where(IS_SECOND_HALF, 10, 90)),
    )
    assert [
        audit.compare(budget=budget_name).change.sum() for budget_name in ("mesh", "exec")
    ] == pytest.approx([-50, 30])
    assert audit.explain(audit.compare(budget="exec")).startswith(
        "The measured load in exec went from 20 s/hr"
    )
    with pytest.raises(InputError, match="budget"):
        audit.compare(budget="scripts")


def test_explanation_components_sum_to_total_change():
    jobs = (
        (build_hourly_job("slower"), START_TIMES, np.where(IS_SECOND_HALF, 120, 20)),
        (build_hourly_job("new"), START_TIMES[IS_SECOND_HALF], 3),
    )
    audit = build_test_audit(*jobs)
    assert "from the size of each run (+100) and jobs that started (+3)," in audit.explain(
        audit.compare()
    )

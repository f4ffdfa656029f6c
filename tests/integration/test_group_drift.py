"""Drift in the tail, in a group of runs, and in other columns; and the API around it."""

import jedi
import numpy as np
import pandas as pd
import pytest

from cronloop import Audit, InputError, Mesh
from cronloop.drift import detect
from cronloop.notebook import by_message, explore
from cronloop.plots.drift import detail
from tests.helpers.cli import run_cli

STARTS = pd.date_range("2026-06-01", periods=60 * 24, freq="h", tz="UTC")
ONSET = pd.Timestamp("2026-07-11", tz="UTC")
IS_AFTER_ONSET = STARTS >= ONSET
HOSTS = np.resize(["a", "b", "c", "d"], len(STARTS))


def build_runs(job, factors=1, seed=0, **columns):
    noise = np.random.default_rng(seed).lognormal(0, 0.1, len(STARTS))
    fields = {"job": job, "start": STARTS, "seconds": 10 * noise * factors, "host": HOSTS}
    return pd.DataFrame({"status": "ok"} | fields | columns)


@pytest.fixture(scope="module")
def runs():
    is_every_twelfth = np.arange(len(STARTS)) % 12 == 0
    delays = pd.to_timedelta(np.where(IS_AFTER_ONSET, 600, 0), unit="s")
    frames = [
        build_runs("steady", seed=1),
        build_runs("tail", np.where(IS_AFTER_ONSET & is_every_twelfth, 5, 1), seed=2),
        build_runs("one-host", np.where(IS_AFTER_ONSET & (HOSTS == "c"), 3, 1), seed=3),
        build_runs("queued", seed=4, due=STARTS, start=STARTS + delays),
        build_runs("flaky", status=np.where(IS_AFTER_ONSET & (HOSTS == "a"), "error", "ok")),
    ]
    return pd.concat(frames, ignore_index=True)


@pytest.fixture(scope="module")
def audit(runs):
    return Audit(Mesh.from_frame(runs))


def list_drifting_rows(table):
    return table.dropna(subset="onset").index.tolist()


@pytest.fixture(scope="module")
def source(runs, tmp_path_factory):
    path = tmp_path_factory.mktemp("runs") / "runs.csv"
    runs.to_csv(path, index=False)
    return path


def test_heavier_tail_is_slower_and_raises_load(audit, source):
    row = audit.tables.drift.loc["tail"]
    assert (row.verdict, row.onset.date()) == ("slower", ONSET.date())
    assert audit.tables.jobs.occupancy["tail"] == pytest.approx(10 * (11 + 5) / 12, rel=0.03)
    assert "in the tail" in " ".join(run_cli("drift", source, "--job", "tail").stdout.split())


def test_group_test_names_the_slow_host_and_its_added_load(audit):
    table = audit.detect_drift(by="host")
    assert list(table.columns) == list(audit.tables.drift.columns)
    assert list_drifting_rows(table.loc[["one-host", "steady"]]) == [("one-host", "c")]
    row = table.loc["one-host", "c"]
    assert [row.change_pct, row.added] == pytest.approx([200, 20 / 4], rel=0.05)


@pytest.mark.parametrize(
    ("options", "expected_job_ids"),
    [
        ({"statistic": "p95"}, {"tail", "one-host"}),
        ({"measure": "late"}, {"queued"}),
        ({"measure": "failure_rate"}, {"flaky"}),
    ],
)
def test_measure_and_statistic_select_what_drifts(audit, options, expected_job_ids):
    assert set(list_drifting_rows(audit.detect_drift(**options))) == expected_job_ids


@pytest.mark.parametrize("name", ["measure", "statistic", "by"])
def test_unknown_option_value_is_named(audit, name):
    with pytest.raises(InputError, match=f"{name}.*nonsense"):
        audit.detect_drift(**{name: "nonsense"})


def test_missing_group_and_clashing_column_name_get_rows():
    runs = build_runs("a", np.where(IS_AFTER_ONSET & (HOSTS == "c"), 3, 1))
    audit = Audit(Mesh.from_frame(runs.assign(verdict=np.where(HOSTS == "c", np.nan, 7))))
    table = audit.detect_drift(by="verdict").reset_index()
    assert table.verdict.tolist() == ["slower", "steady"]
    assert table.verdict_own.astype("str").fillna("none").tolist() == ["none", "7"]


def test_stopped_group_adds_no_load():
    is_old_host = ONSET + pd.Timedelta(days=8) > STARTS
    runs = build_runs("a", np.where(IS_AFTER_ONSET & is_old_host, 3, 1), host=is_old_host)
    assert Audit(Mesh.from_frame(runs)).detect_drift(by="host").added.isna().all()


def test_job_that_only_fails_has_no_verdict_on_its_ok_runs():
    runs = build_runs("a", status=np.where(IS_AFTER_ONSET, "error", "ok"))
    audit = Audit(Mesh.from_frame(runs))
    assert set(audit.detect_drift(statistic="p95", by="host").verdict) == {"too-little-data"}
    row = audit.detect_drift("failure_rate").loc["a"]
    assert (row.verdict, row.ok_runs, row.failed_runs) == ("more", 40 * 24, 20 * 24)


def test_negative_column_is_refused():
    audit = Audit(Mesh.from_frame(build_runs("a", delta=np.where(IS_AFTER_ONSET, -50, 5))))
    with pytest.raises(InputError, match=r"delta.*-50"):
        audit.detect_drift("delta")


@pytest.mark.parametrize(
    ("before", "after", "expected_pct"), [([100], 0, -100), ([1, 0, 0, 0], 1, 300)]
)
def test_change_pct_agrees_with_means_beside_zeros(before, after, expected_pct):
    values = np.where(IS_AFTER_ONSET, after, np.resize(before, len(STARTS)))
    assert detect(pd.Series(values, STARTS)).change_pct == pytest.approx(expected_pct, rel=0.01)


def test_command_gives_group_rows_and_compared_periods(source):
    periods = ["--before", "2026-06", "--after", "7D"]
    document = run_cli(
        "drift", source, "--by", "host", "--job", "one-host", "--json", *periods
    ).json
    verdicts = {row["host"]: row["verdict"] for row in document["drift"]}
    assert verdicts == {"a": "steady", "b": "steady", "c": "slower", "d": "steady"}
    assert document["comparison"][0]["change"] == pytest.approx(5, rel=0.1)


def test_explorer_color_groups_have_verdicts(audit):
    explorer = explore(audit)
    explorer.job_dropdown.value = "one-host"
    explorer.color_dropdown.value = "host"
    table = explorer.view.build_summary_table()
    assert table.query("verdict == 'slower'").runs.to_dict() == {"c": len(STARTS) / 4}
    explorer.color_dropdown.value = ""
    explorer.period_input.value = "2020-01"
    assert explorer.view.build_summary_table().empty


def test_detect_accepts_zeros_and_band_is_not_negative():
    found = detect(pd.Series(np.where(IS_AFTER_ONSET, 4, 0), STARTS))
    assert (found.verdict, found.onset) == ("more", ONSET)
    assert detect(pd.Series(0, STARTS)).verdict == "steady"
    assert detect(pd.Series(np.resize([1, 1, 1, 90], len(STARTS)), STARTS)).band.low == 0


def test_plot_shows_band_of_alarm_that_its_title_names():
    audit = Audit.open("aug2")
    for drift in filter(lambda drift: drift.moving_average, audit.drift):
        windows = drift.alarm_windows
        low, high = windows.compute_band(audit.policy.sigmas)
        assert not low <= windows.recent.mean <= high
        assert "Neither" not in detail(drift, audit.policy).axes[-1].get_title("left")


def test_runs_takes_list_of_jobs_and_relative_period(audit):
    selected_runs = audit.runs(["tail", "steady"], "7D")
    assert selected_runs.groupby("job_id").size().to_dict() == {"steady": 168, "tail": 168}
    assert selected_runs.start.is_monotonic_increasing


def test_drift_list_refers_name_lookup_to_table(audit):
    with pytest.raises(InputError, match=r"tables\.drift"):
        audit.drift["tail"]


def test_completion_offers_only_documented_names(audit, request):
    docs = " ".join(page.read_text() for page in (request.config.rootpath / "docs").glob("*.md"))
    completions = jedi.Interpreter("audit.", [{"audit": audit}]).complete()
    names = {completion.name for completion in completions if completion.name[0] != "_"}
    assert "detect_drift" in names
    assert [name for name in names if f"`{name}" not in docs and f".{name}" not in docs] == []


def test_repeated_replies_that_differ_in_a_number_stay_apart():
    runs = pd.DataFrame({"start": STARTS[:6], "status": "ok", "reason": None, "job_id": "a"})
    groups = by_message(runs.assign(message=["0 new orders"] * 4 + ["3 new orders"] * 2))
    assert groups.set_index("message").runs.to_dict() == {"0 new orders": 4, "3 new orders": 2}

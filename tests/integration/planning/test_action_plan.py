"""The order, predicted loads and commands of the action plan."""

import shlex

import numpy as np
import pytest

from cronloop.messages.plan import describe_plan_summary
from cronloop.model import Outcome
from tests.helpers.audits import build_test_audit, list_plan_items, open_test_audit
from tests.helpers.cli import run_cli
from tests.helpers.files import write_file
from tests.helpers.jobs import build_hourly_job
from tests.helpers.mock_schedulers import apply_home23_commands
from tests.helpers.sources import (
    build_constant_runs,
    build_job_entry,
    create_home23_source,
    create_openclaw_source,
)
from tests.helpers.times import DAY, END_TIME, HOUR, generate_start_times

START_TIMES = generate_start_times(40)


def test_sufficient_repairs_rank_first_and_need_no_stretch():
    is_timing_out = START_TIMES > END_TIME - 10 * DAY
    audit = build_test_audit(
        (build_hourly_job("steady"), START_TIMES, 150),
        (
            build_hourly_job("drifted"),
            START_TIMES,
            np.where(START_TIMES > END_TIME - 15 * DAY, 90, 10),
        ),
        (
            build_hourly_job("slow", timeout=60),
            START_TIMES,
            np.where(is_timing_out, 60, 5),
            is_timing_out * Outcome.TIMEOUT,
        ),
        (
            build_hourly_job("tiny"),
            START_TIMES,
            np.where(START_TIMES > END_TIME - 15 * DAY, 1, 0.5),
        ),
    )
    assert [
        (action.title, action.load, action.occupancies_after["exec"])
        for action in audit.agenda.actions
    ] == [
        ("Find out why drifted slowed", 80, 221),
        ("Disable slow until it is repaired", 60, 161),
    ]
    assert describe_plan_summary(audit.agenda).endswith("Repairing drifted is enough for green.")


def test_plan_offers_fallback_stretch_until_repair_is_made():
    audit = build_test_audit(
        (build_hourly_job("steady"), START_TIMES, 200),
        (
            build_hourly_job("drifted"),
            START_TIMES,
            np.where(START_TIMES > END_TIME - 15 * DAY, 95, 10),
        ),
    )
    repair, stretch = audit.agenda.actions
    assert (repair.kind, repair.occupancies_after["exec"], stretch.title) == (
        "repair",
        210,
        "Until then, lengthen the interval of 2 jobs for exec",
    )
    assert stretch.occupancies_after["exec"] == pytest.approx(295 * 60 / 65) == 295 - stretch.load


def test_repair_adds_load_when_job_fails_fast():
    is_failed = START_TIMES > END_TIME - 10 * DAY
    (item,) = list_plan_items(
        build_test_audit(
            (build_hourly_job(), START_TIMES, np.where(is_failed, 1, 50), is_failed * Outcome.ERROR)
        )
    )
    assert (item.actions[0].kind, item.actions[0].load, "s/hr" in item.text) == (
        "repair",
        -49,
        False,
    )


def test_plan_is_empty_when_mesh_is_healthy():
    assert build_test_audit((build_hourly_job(), START_TIMES, 10)).agenda.actions == []


def test_plan_commands_give_predicted_load_and_can_be_undone(tmp_path):
    jobs = [
        build_job_entry("broken"),
        build_job_entry("heavy"),
        *(build_job_entry(name, cron="0 3 * * *") for name in "ab"),
    ]
    runs = {
        "broken": build_constant_runs(200, 9, status="error"),
        "heavy": build_constant_runs(300, 9),
    }
    source = create_home23_source(
        tmp_path,
        jobs,
        runs | dict.fromkeys("ab", build_constant_runs(360, 9, DAY, END_TIME - 9 * HOUR)),
    )
    actions = [action for action in open_test_audit(source).agenda.actions if action.undo_commands]
    assert [action.kind for action in actions] == ["disable", "stretch", "spread"]
    for action in actions[:2]:
        apply_home23_commands(source, action.commands)
        assert open_test_audit(source).status["exec"].occupancy == pytest.approx(
            action.occupancies_after["exec"]
        )
    apply_home23_commands(source, actions[2].commands)
    assert open_test_audit(source).agenda.spread.overlap_before == 0
    apply_home23_commands(
        source, [command for action in actions for command in action.undo_commands]
    )
    assert (
        open_test_audit(source).status["exec"].occupancy,
        open_test_audit(source).agenda.spread.overlap_before,
    ) == (530, 360)


def test_data_action_ranks_first_when_logs_lag_job_states(tmp_path):
    jobs = [build_job_entry("a", kind="command", state={"lastRunAtMs": END_TIME * 1000})]
    plan = run_cli(
        "plan",
        create_openclaw_source(
            tmp_path, jobs, {"a": build_constant_runs(5, end=END_TIME - 9 * DAY)}
        ),
        "--json",
    ).json
    assert "lag" in plan["actions"][0]["title"]


def test_plan_names_blocking_jobs_when_green_is_unreachable(tmp_path):
    jobs = [build_job_entry("nightly", cron="0 3 * * *"), build_job_entry("poll")]
    output = run_cli(
        "plan",
        create_home23_source(
            tmp_path,
            jobs,
            {"nightly": build_constant_runs(7200, 9, DAY), "poll": build_constant_runs(20)},
        ),
    ).stdout
    assert "Longer intervals cannot bring exec to green" in output
    assert any(
        "nightly" in line and "pinned to a time of day" in line for line in output.splitlines()
    )


def test_printed_commands_work_from_any_directory(aug2, tmp_path, monkeypatch):
    write_file(tmp_path / "my config.toml", "ceilings.exec = 280")
    actions = run_cli("plan", aug2.name, "--config", "my config.toml", "--json").json["actions"]
    commands = [
        shlex.split(line) for action in actions for line in action["commands"] if "--config" in line
    ]
    monkeypatch.chdir("/")
    assert {arguments[1] for arguments in commands} == {"drift", "retire"}
    assert [
        run_cli(*arguments[1:], "--json").json["source"]["path"] for arguments in commands[-2:]
    ] == [str(aug2)] * 2


@pytest.mark.parametrize(
    ("failures_in_12", "expected_kind"), [(6, "repair"), (10, "repair"), (11, "disable")]
)
def test_heavy_job_is_disabled_only_at_90_percent_failure_rate(
    tmp_path, failures_in_12, expected_kind
):
    statuses = (["ok"] * (12 - failures_in_12) + ["error"] * failures_in_12) * 18
    runs = [
        (start_time, 400, {"status": status})
        for start_time, status in zip(generate_start_times(9), statuses, strict=True)
    ]
    audit = open_test_audit(
        create_home23_source(tmp_path, [build_job_entry("flaky")], {"flaky": runs})
    )
    assert [action.kind for action in audit.agenda.actions if action.job] == [expected_kind]


def test_stretched_job_is_not_also_staggered(tmp_path):
    jobs = [
        build_job_entry(name, cron="0 * * * *", payload={"timeoutSeconds": 600}) for name in "ab"
    ]
    source = create_home23_source(tmp_path, jobs, dict.fromkeys("ab", build_constant_runs(400, 9)))
    action_plan = open_test_audit(source).agenda
    (stretch,) = [action for action in action_plan.actions if action.kind == "stretch"]
    assert (len(stretch.commands), action_plan.spread.overlap_before, action_plan.spread.moves) == (
        2,
        24 * 400,
        (),
    )
    high_ceiling_config = write_file(
        tmp_path / "roomy.toml", "ceilings = { exec = 2000, mesh = 2000 }"
    )
    assert len(open_test_audit(source, config=high_ceiling_config).agenda.spread.moves) == 1

"""The plan's edits and predictions, on meshes whose expected values are derived analytically."""

from datetime import date, timedelta

import numpy as np
import pytest

from cronloop import Policy
from cronloop.control.controller import run_cycle
from cronloop.control.state import ControllerState, JobState, StoredSchedule
from cronloop.loaders.home23 import Home23
from cronloop.loaders.openclaw.scheduler import OpenClaw
from cronloop.messages.plan import describe_plan_summary
from cronloop.messages.quarter import render_quarter_summary
from cronloop.messages.terminal import render_plain_text
from cronloop.model import Load, Outcome
from cronloop.model.cron import CLASSIC_DIALECT, parse_cron
from cronloop.model.cron_subsets import list_sparser_schedules
from tests.helpers.audits import (
    build_test_audit,
    get_finding_kinds,
    list_plan_items,
    open_test_audit,
)
from tests.helpers.jobs import build_cron_job, build_hourly_job
from tests.helpers.sources import build_constant_runs, build_job_entry, create_openclaw_source
from tests.helpers.times import DAY, END_TIME, HOUR, generate_start_times

START_TIMES = generate_start_times(40)
DAILY_CRON = "0 12 * * *"


def open_token_mesh(root, tokens_by_job, daily_job_names=(), **settings):
    """Audit jobs that run hourly, or on DAILY_CRON if they are in `daily_job_names`.

    A value of None in `tokens_by_job` gives a job with no token counts.
    """
    jobs, runs = [], {}
    for name, tokens in tokens_by_job.items():
        usage = {} if tokens is None else {"usage": {"input_tokens": tokens, "output_tokens": 0}}
        jobs.append(
            build_job_entry(
                name, kind="agentTurn", cron=DAILY_CRON if name in daily_job_names else None
            )
        )
        runs[name] = build_constant_runs(
            5, 12, DAY if name in daily_job_names else HOUR, model=name, **usage
        )
    return open_test_audit(create_openclaw_source(root, jobs, runs)).with_policy(**settings)


def get_cut_action(audit):
    (action,) = [action for action in audit.agenda.actions if action.kind == "cut"]
    return action


def test_headline_names_timing_out_job_when_its_repair_is_needed():
    is_timing_out = START_TIMES > END_TIME - 2 * DAY
    audit = build_test_audit(
        (build_hourly_job("steady"), START_TIMES, 230),
        (build_hourly_job("disk"), START_TIMES, np.where(START_TIMES > END_TIME - 15 * DAY, 48, 4)),
        (
            build_hourly_job("mirror", timeout=30),
            START_TIMES,
            np.where(is_timing_out, 30, 9),
            is_timing_out * Outcome.TIMEOUT,
        ),
    )
    assert audit.what_if(repair="disk").status["exec"].occupancy == 230 + 4 + 30
    assert describe_plan_summary(audit.agenda).endswith(
        "Repairing disk and mirror is enough for green."
    )


def test_saving_is_credited_to_slowdown_when_job_also_fails():
    is_failed = (START_TIMES > END_TIME - 5 * DAY) & (np.arange(len(START_TIMES)) % 2 == 1)
    seconds = np.where(START_TIMES > END_TIME - 15 * DAY, 100, 20)
    audit = build_test_audit(
        (build_hourly_job("steady"), START_TIMES, 200),
        (build_hourly_job("both"), START_TIMES, seconds, is_failed * Outcome.ERROR),
    )
    item = list_plan_items(audit)[0]
    assert item.title == "Fix the failures of both, and undo its slowdown"
    assert item.text.endswith("; undoing the slowdown takes exec from 300 to 220 s/hr.")


def test_destination_excludes_low_load_job(tmp_path):
    tokens_by_job = dict.fromkeys("abcde", 60_000) | {"light": 5_000}
    audit = open_token_mesh(tmp_path, tokens_by_job, ceilings={"tokens": 2e6})
    assert sorted(audit.tables.destination.index) == list("abcde")


def test_cut_drops_weekdays_and_is_optional(tmp_path):
    audit = open_token_mesh(
        tmp_path, {"essay": 3_000_000, "memo": 1000}, ["essay", "memo"], ceilings={"tokens": 2e6}
    )
    cut = get_cut_action(audit)
    assert [str(edited_job.schedule) for edited_job in cut.related_jobs] == ["0 12 * * 1,3,5"]
    assert cut.occupancies_after["tokens"] == pytest.approx(3e6 * 3 / 7 + 1000)
    assert audit.tables.actions.query("optional").kind.tolist() == ["cut"]
    assert not audit.cycle.changes


def test_cut_disables_job_only_when_no_schedule_suffices(tmp_path):
    tokens_by_job = {"huge": 90_000_000, "memo": 100_000}
    audit = open_token_mesh(tmp_path, tokens_by_job, list(tokens_by_job), ceilings={"tokens": 1e6})
    cut = get_cut_action(audit)
    assert [line.split(" cron ")[1] for line in cut.commands + cut.undo_commands] == [
        "disable huge",
        "enable huge",
    ]
    assert cut.occupancies_after["tokens"] == 100_000


@pytest.mark.parametrize("setting", ["pinned", "muted"])
def test_cut_skips_protected_job(tmp_path, setting):
    tokens_by_job = {"essay": 1_000_000, "memo": 900_000}
    settings = {"ceilings": {"tokens": 2e6}, setting: ["essay"]}
    audit = open_token_mesh(tmp_path, tokens_by_job, list(tokens_by_job), **settings)
    assert [edited_job.id for edited_job in get_cut_action(audit).related_jobs] == ["memo"]


@pytest.mark.parametrize(
    ("expr", "dialect", "expected_sparsest"),
    [
        ("0,30 9,21 * * *", CLASSIC_DIALECT, "0 9 1 * *"),
        ("30 6 * * 2", CLASSIC_DIALECT, None),
        ("30 6 * * 2", Home23.dialect, "30 6 1-7 * 2"),
        ("30 6 * * 1-5", OpenClaw.dialect, "30 6 * * 1#1"),
        ("0 8 5,20 * *", CLASSIC_DIALECT, "0 8 5 * *"),
    ],
)
def test_sparser_schedules_end_at_monthly_when_dialect_allows(expr, dialect, expected_sparsest):
    schedules = list_sparser_schedules(expr, dialect)
    periods = [parse_cron(expr, dialect).period, *(schedule.period for schedule in schedules)]
    assert periods == sorted(set(periods))
    assert (schedules[-1].expr if schedules else None) == expected_sparsest


@pytest.mark.parametrize(("ceiling", "expected_zone"), [(295_000, "green"), (290_000, "unknown")])
def test_job_without_counts_makes_zone_unknown_only_if_it_could_change_zone(
    tmp_path, ceiling, expected_zone
):
    # 240,000 tokens/day are known, and the daily job could add 10,000. The setpoints are 250,750
    # and 246,500.
    audit = open_token_mesh(
        tmp_path, {"poll": 10_000, "digest": None}, ["digest"], ceilings={"tokens": ceiling}
    )
    (action,) = [action for action in audit.agenda.actions if action.kind == "ceiling"]
    assert audit.status["tokens"].zone == expected_zone
    assert (action.title, action.priority.is_data_issue) == (
        "Log the token counts of digest",
        expected_zone == "unknown",
    )
    assert (
        "poll" not in render_plain_text(render_quarter_summary(audit.agenda)).partition("To do:")[2]
    )


def test_job_without_counts_makes_cost_zone_unknown_if_model_has_no_price(tmp_path):
    price = {"input": 1, "output": 1}
    audit = open_token_mesh(
        tmp_path, {"poll": 10_000, "digest": None}, ["digest"], ceilings={"cost": 100}
    )
    assert audit.with_policy(prices={"poll": price}).status["cost"].zone == "unknown"
    assert audit.with_policy(prices={"poll": price, "digest": price}).status["cost"].zone == "green"


def test_destination_reserves_headroom_for_job_without_counts(tmp_path):
    audit = open_token_mesh(
        tmp_path, {"poll": 10_000, "digest": None}, ["digest"], ceilings={"tokens": 100_000}
    )
    status = audit.what_if(schedule=audit.tables.destination.new.to_dict()).status["tokens"]
    assert status.zone == "green"
    assert 0.9 * 75_000 < status.occupancy < 85_000 - 10_000


def test_added_load_is_positive_when_slower_job_runs_less_often():
    start_times = np.append(
        generate_start_times(30, HOUR, END_TIME - 30 * DAY), generate_start_times(30, 12 * HOUR)
    )
    seconds = np.where(start_times > END_TIME - 30 * DAY, 60, 10)
    audit = build_test_audit((build_cron_job("digest", "0 0,12 * * *"), start_times, seconds))
    assert audit.tables.drift.added["digest"] == pytest.approx((60 - 10) / 12)
    assert audit.agenda.actions == []


def test_job_awaits_next_run_when_timeout_was_raised():
    is_timing_out = START_TIMES > END_TIME - 6 * HOUR
    raised_timeout_job = build_hourly_job("mirror", timeout=120, edited_at=END_TIME - 60)
    seconds = np.where(is_timing_out, 30, 25)
    audit = build_test_audit(
        (raised_timeout_job, START_TIMES - 600, seconds, is_timing_out * Outcome.TIMEOUT),
        (build_hourly_job("steady"), START_TIMES, 1),
    )
    assert get_finding_kinds(audit) == {"awaiting-run"}
    assert audit.tables.drift.verdict["mirror"] == "too-little-data"
    assert audit.agenda.actions == []


def test_failures_in_ended_incident_need_no_repair_after_ok_run():
    start_times = generate_start_times(30, DAY)
    is_in_incident = (start_times > END_TIME - 6 * DAY) & (start_times < END_TIME - DAY)
    series = [
        (build_cron_job(name, DAILY_CRON), start_times, 5, is_in_incident * Outcome.ERROR)
        for name in "abc"
    ]
    is_failed_again = is_in_incident | (start_times == END_TIME)
    audit = build_test_audit(
        *series, (build_cron_job("d", DAILY_CRON), start_times, 5, is_failed_again * Outcome.ERROR)
    )
    assert [action.job.id for action in audit.agenda.actions if action.job] == ["d"]
    assert [finding.job_id for finding in audit.health.broken_findings] == ["d"]


@pytest.mark.parametrize(("run_time", "expected_schedules"), [(200, ["0 * * * *"]), (252, [])])
def test_original_schedule_is_restored_in_one_coarse_step_if_it_fits(run_time, expected_schedules):
    stretched_job = build_cron_job("sync", "0 */2 * * *")
    original_schedule = StoredSchedule.from_schedule(parse_cron("0 * * * *", CLASSIC_DIALECT))
    job_state = JobState(
        StoredSchedule.from_schedule(stretched_job.schedule), earlier=(original_schedule,)
    )
    state = ControllerState(date(2026, 8, 1), jobs={"sync": job_state})
    day = state.day + timedelta(1)
    cycle = run_cycle(
        [Load(stretched_job, run_time)], state, day, Policy(), days_below_margin={"exec": 3}
    )
    assert [str(change.new) for change in cycle.changes] == expected_schedules


def test_failures_are_credited_when_too_few_for_finding():
    is_recent = START_TIMES > END_TIME - 15 * DAY
    is_failed = is_recent & (np.arange(len(START_TIMES)) % 8 == 0)
    seconds = np.where(is_failed, 840, np.where(is_recent, 40, 20))
    audit = build_test_audit(
        (build_hourly_job("steady"), START_TIMES, 220),
        (build_hourly_job("both"), START_TIMES, seconds, is_failed * Outcome.ERROR),
    )
    assert list_plan_items(audit)[0].text.endswith(
        "Fixing the failures takes exec from 360 to 260 s/hr, "
        "and undoing the slowdown takes exec from 260 to 240 s/hr."
    )
    assert "both (its failures and its slowdown) is enough" in describe_plan_summary(audit.agenda)


def test_one_cut_names_both_budgets_when_tokens_and_cost_are_over(tmp_path):
    settings = {
        "ceilings": {"tokens": 2e6, "cost": 1},
        "prices": {"essay": {"input": 1, "output": 1}},
    }
    cut = get_cut_action(open_token_mesh(tmp_path, {"essay": 3_000_000}, ["essay"], **settings))
    assert cut.title == "Cut 1 job for tokens and cost, or raise their ceilings"
    assert cut.occupancies_after["cost"] == pytest.approx(3 / 7)


def test_cut_names_protected_jobs_when_they_alone_exceed_setpoint(tmp_path):
    tokens_by_job = {"pinned": 300_000, "free": 200_000, "muted": 100_000}
    settings = {"ceilings": {"tokens": 4e5}, "pinned": ["pinned"], "muted": ["muted"]}
    cut = get_cut_action(open_token_mesh(tmp_path, tokens_by_job, list(tokens_by_job), **settings))
    assert ([blocking_job.id for blocking_job in cut.related_jobs], cut.commands) == (
        ["pinned", "muted"],
        (),
    )


def test_incident_past_midnight_needs_no_repair_after_ok_run():
    start_times = generate_start_times(20, 4 * HOUR, END_TIME - 4 * HOUR)
    is_failed = (start_times > END_TIME - 3.5 * DAY) & (start_times < END_TIME - 4 * HOUR)
    series = [
        (build_cron_job(name, "0 */4 * * *"), start_times, 5, is_failed * Outcome.ERROR)
        for name in "ab"
    ]
    has_recovered = start_times > END_TIME - 13 * HOUR
    outcomes = (is_failed & ~has_recovered) * Outcome.ERROR
    series += [(build_cron_job(name, "0 */4 * * *"), start_times, 5, outcomes) for name in "cde"]
    assert [action for action in build_test_audit(*series).agenda.actions if action.job] == []

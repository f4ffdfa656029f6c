"""Plan items are few, describe the current state, and report one value per quantity."""

import re
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cronloop.analysis.describe_drift import describe_drift_result
from cronloop.messages.plan import describe_plan_summary
from cronloop.messages.tuning import render_tuning_cycle
from cronloop.model import IntervalSchedule, Outcome, Policy
from cronloop.model.job import LastRun
from tests.helpers.audits import build_test_audit, list_plan_items, open_test_audit
from tests.helpers.cli import run_cli
from tests.helpers.files import write_file
from tests.helpers.jobs import build_cron_job, build_hourly_job
from tests.helpers.sources import (
    build_constant_runs,
    build_job_entry,
    create_home23_source,
    create_openclaw_source,
)
from tests.helpers.times import DAY, END_TIME, HOUR, format_iso_time, generate_start_times

START_TIMES = generate_start_times(40, 2 * HOUR)
DAYS_AGO = (END_TIME - START_TIMES) / DAY
FAILED_RUN_FIELDS = {"status": "error", "error": "x"}


def build_two_hourly_job(name, **fields):
    return build_hourly_job(name, schedule=IntervalSchedule(2 * HOUR), **fields)


def test_simultaneous_slowdowns_form_one_item_with_shared_cause(tmp_path):
    def build_run(start_time, index):
        usage = {
            "input_tokens": 30_000 if start_time > END_TIME - 12 * DAY else 300,
            "output_tokens": 50,
            "total_tokens": 30_000,
        }
        return (
            start_time,
            (20 + index) * (3 if start_time > END_TIME - 12 * DAY else 1),
            {"usage": usage},
        )

    runs = {
        name: [build_run(start_time, index) for start_time in START_TIMES]
        for index, name in enumerate("abc")
    }
    (item,) = list_plan_items(
        open_test_audit(
            create_openclaw_source(
                tmp_path, [build_job_entry(name, 2 * HOUR, "agentTurn") for name in "abc"], runs
            )
        )
    )
    assert (item.title, sum(len(line.jobs) for line in item.lines)) == (
        "Find out why 3 jobs slowed together",
        3,
    )
    assert "on July 21" in item.text
    assert all("its prompt cache was lost" in line.text for line in item.lines)


def test_shared_failure_reason_is_reported_once_for_thirty_jobs(tmp_path):
    names = [f"job-{index}" for index in range(30)]
    auth_failures = build_constant_runs(1, status="error", error="401 invalid x-api-key")
    source = create_openclaw_source(
        tmp_path,
        [build_job_entry(name, kind="agentTurn") for name in names],
        dict.fromkeys(names, auth_failures),
    )
    assert [
        run_cli(command, source).stdout.lower().count("renew") for command in ("plan", "status")
    ] == [
        1,
        1,
    ]
    rows = run_cli("plan", source, "--json").json["actions"]
    assert [row["group"] for row in rows if row["job_id"]] == [1] * 30


JOB_CONDITIONS = st.sampled_from(["well", "slower", "failing", "silent", "timing out"])


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(JOB_CONDITIONS, st.integers(1, 60), st.integers(5, 30)), min_size=1, max_size=14
    )
)
def test_random_plan_is_short_and_has_consistent_loads(job_specs):
    series = []
    for index, (condition, seconds, days) in enumerate(job_specs):
        is_recent = days > DAYS_AGO
        outcome = {"failing": Outcome.ERROR, "timing out": Outcome.TIMEOUT}.get(
            condition, Outcome.OK
        ) * is_recent
        durations = np.where(is_recent & (condition != "well"), 4 * seconds, seconds)
        is_logged = ~is_recent | (condition != "silent")
        series.append(
            (
                build_two_hourly_job(f"j{index}"),
                START_TIMES[is_logged],
                durations[is_logged],
                outcome[is_logged],
            )
        )
    audit = build_test_audit(*series)
    rows, status = audit.tables.actions, audit.tables.status
    assert (
        list(rows.group.drop_duplicates()) == list(range(1, len(list_plan_items(audit)) + 1))
        and not rows.group.gt(7).any()
    )
    repair_rows = rows[rows.kind.isin(["repair", "shorten", "disable"])]
    loads = [status.occupancy["exec"], *repair_rows.after_exec]
    assert [before - after for before, after in pairwise(loads)] == pytest.approx(
        list(repair_rows.load), abs=1e-6
    )
    assert loads[-1] == pytest.approx(status.if_repaired["exec"])
    slowdown_rows = (
        repair_rows.set_index("job_id")
        .join(audit.tables.drift[["verdict", "added"]])
        .query("verdict == 'slower' and kind == 'repair'")
    )
    assert list(slowdown_rows.load) == pytest.approx(list(slowdown_rows.added))
    first_stretch_index = rows.index[rows.kind == "stretch"].min()
    later_failures = rows[rows.failure_reason.notna() & (rows.index > first_stretch_index)]
    assert (later_failures.load < rows.load[rows.kind == "stretch"].max()).all()


def test_slowdown_saving_matches_drift_and_occupancy_includes_failures():
    is_failed = np.arange(len(START_TIMES)) % 20 == 0
    audit = build_test_audit(
        (
            build_two_hourly_job("a"),
            START_TIMES,
            np.where(is_failed, 1, np.where(DAYS_AGO < 15, 100, 10)),
            is_failed * Outcome.ERROR,
        )
    )
    (action,) = audit.agenda.actions
    assert [audit.drift[0].added, action.load] == pytest.approx([45, 45])
    # Of the week's 84 runs, 4 failed: (80 x 100 + 4) / 84 s every two hours, versus 10 s.
    assert [audit.status["exec"].occupancy, action.occupancies_after["exec"]] == pytest.approx(
        [8004 / 168, 5]
    )


def test_repair_saving_includes_slowdown_and_timeouts():
    is_timed_out = (DAYS_AGO < 10) & (np.arange(len(START_TIMES)) % 2 == 0)
    seconds = np.where(is_timed_out, 300, np.where(DAYS_AGO < 15, 100, 10))
    audit = build_test_audit(
        (build_two_hourly_job("a"), START_TIMES, seconds, is_timed_out * Outcome.TIMEOUT)
    )
    (action,) = audit.agenda.actions
    assert [audit.drift[0].added, action.load] == pytest.approx([45, 95])


@pytest.mark.parametrize("seed", range(10))
def test_load_and_drift_use_same_ok_run_time(seed):
    rng = np.random.default_rng(seed)
    start_times = generate_start_times(40, interval=1800)
    is_failed = rng.random(len(start_times)) < 0.02
    seconds = np.where(start_times > END_TIME - 3.9 * DAY, 24, 2) * rng.lognormal(
        0, 0.2, len(start_times)
    )
    audit = build_test_audit(
        (
            build_hourly_job(),
            start_times,
            np.where(is_failed, 0.1, seconds),
            is_failed * Outcome.ERROR,
        )
    )
    (load,) = audit.context.loads
    assert load.ok_run_time == pytest.approx(audit.tables.drift.after["job"])


@pytest.mark.parametrize(
    ("onset_days_ago", "outcome"), [(7, Outcome.OK), (6, Outcome.TIMEOUT), (25, Outcome.OK)]
)
def test_recovered_job_leaves_plan(onset_days_ago, outcome):
    is_unhealthy = (onset_days_ago > DAYS_AGO) & (DAYS_AGO > 3.5)
    audit = build_test_audit(
        (
            build_two_hourly_job("a", timeout=30),
            START_TIMES,
            np.where(is_unhealthy, 24 + 3 * outcome, 2),
            is_unhealthy * outcome,
        )
    )
    assert audit.agenda.actions == []


def test_restored_cache_is_not_reported_as_cause(tmp_path):
    def build_run(start_time):
        fresh_tokens = 30_000 if END_TIME - 15 * DAY < start_time < END_TIME - DAY else 300
        return (
            start_time,
            60 if start_time > END_TIME - 15 * DAY else 20,
            {"usage": {"input_tokens": fresh_tokens, "output_tokens": 50, "total_tokens": 30_000}},
        )

    (drift,) = open_test_audit(
        create_openclaw_source(
            tmp_path,
            [build_job_entry("a", 2 * HOUR, "agentTurn")],
            {"a": list(map(build_run, START_TIMES))},
        )
    ).drift
    assert (drift.verdict, drift.causes) == ("slower", ())


def test_plan_reports_backoff_of_failing_job():
    (item,) = list_plan_items(
        build_test_audit(
            (
                build_hourly_job(schedule=IntervalSchedule(300)),
                generate_start_times(9),
                2,
                Outcome.ERROR,
            )
        )
    )
    assert ("runs only every" in item.text, "frees" in item.text, "other" in item.text) == (
        True,
        False,
        False,
    )


def test_drift_output_reports_timeouts_with_verdict(tmp_path):
    timeout_fields = {"status": "error", "error": "cron: job execution timed out"}
    runs = [
        (start_time, 60, timeout_fields)
        if index % 2
        else (start_time, 14 if start_time > END_TIME - 15 * DAY else 10, {})
        for index, start_time in enumerate(START_TIMES)
    ]
    source = create_openclaw_source(
        tmp_path, [build_job_entry("a", 2 * HOUR, "agentTurn")], {"a": runs}
    )
    assert "excludes 240 timeouts" in run_cli("drift", source, "--job=a").stdout
    assert re.search(r"slower +\+40%.* 240\b", run_cli("drift", source).stdout)


def test_no_edit_is_advised_when_logs_are_unreliable():
    heavy_series = [
        (
            build_cron_job(name, "0 * * * *", last_run=LastRun(END_TIME + 9 * DAY)),
            generate_start_times(9),
            400,
        )
        for name in "ab"
    ]
    audit = build_test_audit(
        *heavy_series, (build_hourly_job("broken"), generate_start_times(9), 300, Outcome.ERROR)
    )
    assert [action.kind for action in audit.agenda.actions] == ["data", "repair"]
    assert (audit.cycle.changes, audit.agenda.spread.moves) == ([], ())


def test_first_cycle_raises_no_windup_alarm():
    assert (
        build_test_audit((build_hourly_job(), generate_start_times(9), 3000))
        .cycle.plans["exec"]
        .alarms
        == []
    )


def test_muted_job_is_excluded_and_configured_name_is_used(tmp_path):
    source = create_home23_source(
        tmp_path,
        [build_job_entry("probe"), build_job_entry("sync")],
        {"probe": build_constant_runs(280, **FAILED_RUN_FIELDS), "sync": build_constant_runs(20)},
    )
    config = write_file(tmp_path / "c.toml", 'muted = ["probe"]\n[names]\nsync = "Photo sync"\n')
    audit = open_test_audit(source, config=config)
    assert (audit.status["exec"].occupancy, [action.job for action in audit.agenda.repairs]) == (
        300,
        [],
    )
    assert list(audit.tables.changes.name) == ["Photo sync"]
    assert (
        run_cli(
            "status",
            source,
            "--as-of",
            format_iso_time(END_TIME),
            "--config",
            config,
            "--fail-on",
            "broken",
        ).exit_code
        == 0
    )
    assert list(
        open_test_audit(source).with_policy(names={"sync": "Photo sync"}).tables.jobs.name
    ) == [
        "probe",
        "Photo sync",
    ]


def test_repairs_are_insufficient_when_another_repair_adds_load():
    slowed_series = build_two_hourly_job("slowed"), START_TIMES, np.where(DAYS_AGO < 15, 560, 300)
    fast_failing_series = (
        build_two_hourly_job("broken"),
        START_TIMES,
        np.where(DAYS_AGO < 10, 1, 400),
        (DAYS_AGO < 10) * Outcome.ERROR,
    )
    assert [
        "enough" in describe_plan_summary(build_test_audit(*jobs).agenda)
        for jobs in ([slowed_series], [slowed_series, fast_failing_series])
    ] == [True, False]


def test_recovered_job_immediately_counts_at_ok_run_time():
    is_failed = (DAYS_AGO < 5) & (DAYS_AGO > 0.5)
    assert (
        build_test_audit(
            (
                build_two_hourly_job("a"),
                START_TIMES,
                np.where(is_failed, 2, 300),
                is_failed * Outcome.ERROR,
            )
        )
        .status["exec"]
        .occupancy
        == 150
    )


def test_nightly_job_is_failing_after_two_failures():
    is_failed = np.arange(30) >= 28
    audit = build_test_audit(
        (
            build_hourly_job(schedule=IntervalSchedule(DAY)),
            generate_start_times(30, DAY),
            60,
            is_failed * Outcome.ERROR,
        )
    )
    assert [finding.kind for finding in audit.health.broken_findings] == ["failing"]


def test_jobs_failing_from_same_day_form_one_item():
    audit = build_test_audit(
        *(
            (build_two_hourly_job(name), START_TIMES, 5, (DAYS_AGO < 3) * Outcome.ERROR)
            for name in "abcde"
        )
    )
    assert [item.title for item in list_plan_items(audit)] == [
        "Repair 5 jobs that began to fail together"
    ]


@pytest.mark.parametrize(
    ("machine", "expected_first_kind"), [("agent", "stretch"), ("server", "repair")]
)
def test_load_reduction_ranks_first_except_on_server(machine, expected_first_kind):
    failing_series = (build_hourly_job("small"), generate_start_times(9), 1, Outcome.ERROR)
    policy = Policy(machine=machine, ceilings={"exec": 300})
    audit = build_test_audit(
        (build_hourly_job("big"), generate_start_times(9), 400), failing_series, policy=policy
    )
    assert audit.agenda.actions[0].kind == expected_first_kind


@pytest.mark.parametrize(("other_job_seconds", "is_load_shown"), [(10, False), (230, True)])
def test_repair_load_is_shown_only_when_budget_is_over(other_job_seconds, is_load_shown):
    slowed_series = (
        build_hourly_job("slowed"),
        generate_start_times(40),
        np.where(generate_start_times(40) > END_TIME - 10 * DAY, 40, 10),
    )
    audit = build_test_audit(
        slowed_series, (build_hourly_job("other"), generate_start_times(40), other_job_seconds)
    )
    assert ("s/hr" in list_plan_items(audit)[0].text) is is_load_shown


def test_summary_counts_only_jobs_in_plan():
    seconds = np.where(generate_start_times(40) > END_TIME - 10 * DAY, 0.4, 0.1)
    audit = build_test_audit(
        (build_hourly_job("tiny"), generate_start_times(40), seconds),
        (build_hourly_job("bad"), generate_start_times(40), 1, Outcome.ERROR),
    )
    assert (
        [action.job.id for action in audit.agenda.actions],
        describe_plan_summary(audit.agenda).endswith("check 1 job."),
    ) == (
        ["bad"],
        True,
    )


def test_stretch_starts_from_load_after_disabling():
    broken_series = (build_hourly_job("broken"), generate_start_times(9), 150, Outcome.ERROR)
    audit = build_test_audit(
        broken_series, (build_hourly_job("heavy"), generate_start_times(9), 295)
    )
    output = " ".join(
        getattr(block, "text", "") for block in render_tuning_cycle(audit.agenda.tuning)
    )
    assert "With broken disabled, this cycle changes 1 job, and takes exec from 295 to" in output
    assert "alone" not in output
    assert list_plan_items(audit)[0].text.endswith("; disabling takes exec from 445 to 295 s/hr.")


def test_stretch_commands_start_with_record_command(tmp_path):
    (item,) = list_plan_items(
        open_test_audit(
            create_home23_source(tmp_path, [build_job_entry("a")], {"a": build_constant_runs(295)})
        )
    )
    assert " tune " in item.commands[0] and "--record" in item.commands[0]
    assert item.commands[1].startswith("cron_update")


def test_drift_description_cites_failures_when_all_recent_runs_fail():
    start_times = generate_start_times(40)
    audit = build_test_audit(
        (build_hourly_job(), start_times, 10, (start_times > END_TIME - 9 * DAY) * Outcome.ERROR)
    )
    assert "too many now fail" in describe_drift_result(audit.drift[0], audit.context)


@pytest.mark.parametrize(
    ("first_step_seconds", "second_step_seconds", "expected_text"),
    [
        (20, 80, "from 10 to 80 seconds a run in 2 steps, the largest on July 13."),
        (80, 30, "from 10 to 30 seconds a run, by way of 80 seconds from June 18."),
    ],
)
def test_multi_step_drift_is_not_described_as_single_step(
    first_step_seconds, second_step_seconds, expected_text
):
    start_times = generate_start_times(80)
    seconds = np.select(
        [start_times > END_TIME - 20 * DAY, start_times > END_TIME - 45 * DAY],
        [second_step_seconds, first_step_seconds],
        10,
    )
    audit = build_test_audit((build_hourly_job(), start_times, seconds))
    assert list_plan_items(audit)[0].text.startswith(f"It went {expected_text}")
    assert describe_drift_result(audit.drift[0], audit.context).startswith(
        f"It went {expected_text}"
    )


def test_jobs_sharing_only_small_first_step_are_not_grouped():
    start_times = generate_start_times(80)
    series = [
        (
            build_hourly_job(name),
            start_times,
            np.select(
                [start_times > END_TIME - days * DAY, start_times > END_TIME - 45 * DAY],
                [60, 12],
                10,
            ),
        )
        for name, days in zip("abc", (10, 20, 30), strict=True)
    ]
    titles = {item.title for item in list_plan_items(build_test_audit(*series))}
    assert titles == {f"Find out why {name} slowed" for name in "abc"}


def test_raised_timeout_is_not_backdated(tmp_path):
    timeout_fields = {"status": "error", "error": "Command timed out"}
    runs = build_constant_runs(9, 20, end=END_TIME - 9 * DAY)
    runs += build_constant_runs(
        60, 7, end=END_TIME - 2 * DAY, **timeout_fields
    ) + build_constant_runs(120, 2, **timeout_fields)
    source = create_home23_source(
        tmp_path, [build_job_entry("a", payload={"timeoutSeconds": 120})], {"a": runs}
    )
    expected_text = (
        "timed out in every run since July 24 at 13:00, and now reaches its 2-minute timeout."
    )
    assert expected_text in list_plan_items(open_test_audit(source))[0].text


def test_timeouts_followed_by_errors_form_one_failure_period():
    start_times = generate_start_times(30)
    outcomes = np.select(
        [start_times > END_TIME - DAY, start_times > END_TIME - 10 * DAY],
        [Outcome.ERROR, Outcome.TIMEOUT],
        0,
    )
    audit = build_test_audit(
        (build_hourly_job(), start_times, np.where(outcomes == Outcome.TIMEOUT, 60, 9), outcomes)
    )
    assert "failed in every run since July 23 at 13:00." in list_plan_items(audit)[0].text


def test_message_shared_by_several_jobs_appears_once(tmp_path):
    runs = build_constant_runs(9, 9, end=END_TIME - 2 * DAY) + build_constant_runs(
        9, 2, status="error", error="401 Unauthorized"
    )
    source = create_openclaw_source(
        tmp_path,
        [build_job_entry(name, kind="agentTurn") for name in "abc"],
        dict.fromkeys("abc", runs),
    )
    plan = run_cli("plan", source).stdout
    assert (
        "- a, b and c: Each has failed in every run since July 31 at 13:00, "
        "most recently with auth errors." in plan
    )
    assert plan.count("auth") == 1


def test_jobs_beyond_item_line_limit_share_last_line(tmp_path):
    runs = {
        f"j{failure_days}": build_constant_runs(9, 9, end=END_TIME - failure_days * DAY)
        + build_constant_runs(9, failure_days, status="error", error="HTTP 401")
        for failure_days in range(1, 8)
    }
    source = create_openclaw_source(
        tmp_path, [build_job_entry(name, kind="agentTurn") for name in runs], runs
    )
    (item,) = list_plan_items(open_test_audit(source))
    assert [len(line.jobs) for line in item.lines] == [1, 1, 1, 1, 1, 2]
    assert item.lines[-1].text == "Check these too."


def test_shared_schedule_is_described_once():
    (item,) = list_plan_items(
        build_test_audit(*((build_hourly_job(name), START_TIMES, 190) for name in "abc"))
    )[:1]
    assert item.text.count("every") == 1


def test_slowdown_is_grouped_when_few_of_many_jobs_slow():
    slowed_series = [
        (
            build_hourly_job(f"s{index}", schedule=IntervalSchedule(2 * HOUR)),
            START_TIMES,
            np.where(DAYS_AGO < 9, 3, 1),
        )
        for index in range(5)
    ]
    steady_series = [
        (build_hourly_job(f"o{index}", schedule=IntervalSchedule(2 * HOUR)), START_TIMES, 1)
        for index in range(40)
    ]
    assert (
        list_plan_items(build_test_audit(*slowed_series, *steady_series))[0].title
        == "Find out why 5 jobs slowed together"
    )


@pytest.mark.parametrize("is_hitting_timeout", [False, True])
def test_timeout_is_not_forecast_when_job_already_hits_it(is_hitting_timeout):
    seconds = np.interp(DAYS_AGO, [0, 25], [105, 40])
    is_timed_out = is_hitting_timeout & (DAYS_AGO < 3) & (np.arange(len(START_TIMES)) % 2 == 0)
    series = np.where(is_timed_out, 120, seconds), is_timed_out * Outcome.TIMEOUT
    audit = build_test_audit((build_two_hourly_job("a", timeout=120), START_TIMES, *series))
    assert ("will hit" in list_plan_items(audit)[0].text) != is_hitting_timeout

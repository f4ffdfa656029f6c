"""The plan's predictions match what an audit measures after the plan is applied."""

import numpy as np
import pytest

from cronloop.messages.plan import describe_plan_summary
from tests.helpers.audits import open_test_audit
from tests.helpers.cli import run_cli
from tests.helpers.files import write_file
from tests.helpers.mock_schedulers import apply_openclaw_commands
from tests.helpers.sources import build_job_entry, create_openclaw_source
from tests.helpers.times import DAY, END_TIME, HOUR, format_iso_time, generate_start_times

HISTORY_DAYS = 24
# Each schedule with its interval in seconds, and the offset of its last run from END
SCHEDULES = [
    (None, HOUR, 0),
    (None, 3 * HOUR, 0),
    ("0 * * * *", HOUR, 0),
    ("0 */6 * * *", 6 * HOUR, 0),
    ("0 6 * * *", DAY, 6 * HOUR),
    ("0 9,21 * * *", DAY / 2, 3 * HOUR),
]


def build_usage(tokens):
    return {"usage": {"input_tokens": tokens, "output_tokens": 0, "total_tokens": tokens}}


def write_random_mesh(root, seed, repaired_ids=()):
    """Write jobs that are steady, slowed, failing or both. `repaired_ids` are written healthy."""
    rng = np.random.default_rng(seed)
    jobs, runs = [], {}
    for index in range(rng.integers(4, 9)):
        job_id = f"job-{index}"
        expr, interval, offset = SCHEDULES[rng.integers(len(SCHEDULES))]
        weight = rng.lognormal(0, 0.8) * interval / HOUR
        has_slowed, is_failing = rng.random(2) < (0.3, 0.25)
        failure_ratio = rng.choice([0.1, 1, 3])
        jobs.append(build_job_entry(job_id, interval, "agentTurn", cron=expr))
        jobs[-1]["schedule"] |= {"tz": "UTC"} if expr else {}
        runs[job_id] = []
        for start in generate_start_times(HISTORY_DAYS, interval, END_TIME - offset):
            ratio, fields = 1, {}
            if job_id not in repaired_ids and is_failing and start > END_TIME - 4 * DAY:
                ratio, fields = failure_ratio, {"status": "error", "error": "exit 1"}
            elif job_id not in repaired_ids and has_slowed and start > END_TIME - 10 * DAY:
                ratio = 3
            usage = build_usage(round(1000 * weight) * ratio)
            runs[job_id].append((start, round(10 * weight) * ratio, fields | usage))
    return create_openclaw_source(root, jobs, runs)


def write_ceilings(directory, source, seed):
    """Write a config whose ceilings are random multiples of the current loads."""
    jobs = open_test_audit(source).tables.jobs
    seconds_ratio, tokens_ratio = np.random.default_rng(seed).uniform((0.8, 0.3), (1.6, 1.3))
    ceilings = {
        "agentTurn": jobs.occupancy.sum() * seconds_ratio,
        "tokens": jobs.tokens_per_day.sum() * tokens_ratio,
    }
    lines = [f"ceilings.{name} = {ceiling:.0f}" for name, ceiling in ceilings.items()]
    return write_file(directory / "cronloop.toml", "\n".join(lines))


def get_occupancies(audit):
    return {name: budget.occupancy for name, budget in audit.status.items()}


def list_commands(audit, *kinds):
    actions = [action for action in audit.agenda.actions if action.kind in kinds]
    return [command for action in actions for command in action.commands]


@pytest.fixture(params=range(30))
def random_mesh(request, tmp_path):
    seed = request.param
    source = write_random_mesh(tmp_path / "install", seed)
    return seed, source, write_ceilings(tmp_path, source, seed)


def test_step_gives_predicted_load_when_applied(random_mesh):
    _, source, config = random_mesh
    audit = open_test_audit(source, config=config)
    apply_openclaw_commands(source, list_commands(audit, "disable"))
    for action in audit.agenda.actions:
        if action.kind == "stretch":
            apply_openclaw_commands(source, action.commands)
            assert get_occupancies(open_test_audit(source, config=config)) == pytest.approx(
                action.occupancies_after
            )
    predicted = {name: plan.predicted for name, plan in audit.cycle.plans.items()}
    assert get_occupancies(open_test_audit(source, config=config)) == pytest.approx(predicted)


def test_destination_and_cuts_reach_green_and_can_be_undone(random_mesh):
    _, source, config = random_mesh
    audit = open_test_audit(source, config=config)
    destination = audit.tables.destination
    commands = [*list_commands(audit, "disable"), *destination.command]
    commands += list_commands(audit, "cut", "spread")
    edited_ids = [command.split(" cron ")[1].split()[1] for command in commands]
    assert len(edited_ids) == len(set(edited_ids))

    apply_openclaw_commands(source, commands)
    audit_after = open_test_audit(source, config=config)
    cuts = [action for action in audit.agenda.actions if action.kind == "cut" and action.commands]
    predicted = (
        cuts[-1].occupancies_after if cuts else audit.tuning.destination_prediction.occupancies
    )
    assert get_occupancies(audit_after) == pytest.approx(predicted)
    assert audit_after.status["tokens"].zone == "green"
    assert (
        audit_after.status["agentTurn"].zone == "green"
        or audit.cycle.plans["agentTurn"].out_of_reach
    )

    undo_commands = [line for action in audit.agenda.actions for line in action.undo_commands]
    apply_openclaw_commands(source, [*undo_commands, *destination.undo])
    assert get_occupancies(open_test_audit(source, config=config)) == pytest.approx(
        get_occupancies(audit)
    )


def test_destination_has_no_redundant_edit(random_mesh):
    _, source, config = random_mesh
    audit = open_test_audit(source, config=config)
    cuts = audit.tuning.destination.cuts
    disabled_ids = [*audit.disablings, *(job.id for job in cuts if not job.enabled)]
    schedules = {job.id: str(job.schedule) for job in cuts if job.enabled}
    schedules |= audit.tables.destination.new.to_dict()
    for job_id in schedules:
        other_schedules = {
            other_id: schedule for other_id, schedule in schedules.items() if other_id != job_id
        }
        status = audit.what_if(disable=disabled_ids, schedule=other_schedules).status
        assert any(budget.zone != "green" for budget in status.values())


def test_headline_edits_reach_green_when_applied(random_mesh, tmp_path):
    seed, source, config = random_mesh
    audit = open_test_audit(source, config=config)
    headline = describe_plan_summary(audit.agenda).rpartition(". ")[2]
    assert headline.endswith("enough for green.") == bool(audit.agenda.actions_sufficient_for_green)
    if audit.agenda.actions_sufficient_for_green:
        named_ids = [job_id for job_id in audit.mesh.jobs_by_id if job_id in headline]
        disabled_ids = [job_id for job_id in named_ids if job_id in audit.disablings]
        repaired_ids = [job_id for job_id in named_ids if job_id not in disabled_ids]
        predicted = audit.what_if(repair=repaired_ids, disable=disabled_ids)
        repaired_source = write_random_mesh(tmp_path / "fixed", seed, repaired_ids)
        apply_openclaw_commands(
            repaired_source, [f"cron disable {job_id}" for job_id in disabled_ids]
        )
        audit_after = open_test_audit(repaired_source, config=config)
        assert get_occupancies(audit_after) == pytest.approx(get_occupancies(predicted))
        assert {budget.zone for budget in audit_after.status.values()} == {"green"}


def test_plan_prints_no_command_twice(random_mesh):
    _, source, config = random_mesh
    output = run_cli(
        "plan", source, "--config", config, "--as-of", format_iso_time(END_TIME)
    ).stdout
    commands = [line for line in output.splitlines() if " openclaw cron " in line]
    assert len(commands) == len(set(commands))

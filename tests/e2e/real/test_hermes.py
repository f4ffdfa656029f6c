"""Applies and undoes an action plan on a real Hermes installation."""

import pytest

from cronloop import Audit
from tests.helpers.files import write_file
from tests.helpers.real_schedulers import apply_and_undo_plan, require_program, run_shell

pytestmark = require_program("hermes")
JOBS = {
    "poll": ("every 5m", 0),
    "broken": ("every 5m", 1),
    "first": ("0 3,9 * * *", 0),
    "second": ("0 3,9 * * *", 0),
}


@pytest.mark.parametrize(("profile", "active_profile"), [("default", "work"), ("work", "default")])
def test_plan_targets_source_profile_when_another_is_active(home, profile, active_profile):
    run_shell("hermes profile create work --no-alias")
    source = home / (".hermes" if profile == "default" else ".hermes/profiles/work")
    for name, (schedule, exit_code) in JOBS.items():
        write_file(source / "scripts" / f"{name}.sh", f"sleep 2; exit {exit_code}\n")
        run_shell(
            f"hermes -p {profile} cron create '{schedule}' "
            f"--name {name} --script {name}.sh --no-agent"
        )
    for job in Audit.open(source).mesh.current_jobs:
        for _ in range(3 if job.name == "broken" else 1):
            run_shell(f"hermes -p {profile} cron run {job.id}; hermes -p {profile} cron tick")
    run_shell(f"hermes profile use {active_profile}")
    assert apply_and_undo_plan(source, ceilings={"exec": 15}) == ["disable", "stretch", "spread"]

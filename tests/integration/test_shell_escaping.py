"""Job names round-trip through the escaping in printed commands."""

import json
import subprocess

import pytest

from cronloop.model.escaping import escape_control_characters, join_shell_arguments
from cronloop.model.scheduler import format_shell_safe_json
from tests.helpers.cli import run_cli
from tests.helpers.sources import build_constant_runs, build_job_entry, create_openclaw_source
from tests.helpers.times import HOUR

SPECIAL_CHARACTER_NAMES = [
    "a\tb",
    "a\nb",
    "it's\t$(x) `y` \\t %s",
    "\x1b[2J\x7f1\u2028é",
    "=plain one",
]


@pytest.mark.parametrize("name", SPECIAL_CHARACTER_NAMES)
def test_escaped_name_round_trips_through_shell_and_json(name):
    line = escape_control_characters(join_shell_arguments("printf", "%s", name))
    assert subprocess.check_output(["sh", "-c", line]).decode() == name
    assert json.loads(escape_control_characters(format_shell_safe_json(name))) == name


def test_plan_command_finds_job_when_name_contains_tab(tmp_path):
    runs = {"a\tb": build_constant_runs(5, status="error", error="no")}
    plan_output = run_cli(
        "plan", create_openclaw_source(tmp_path, [build_job_entry("a\tb", HOUR, "command")], runs)
    ).stdout
    (command,) = [line for line in plan_output.splitlines() if " drift " in line]
    assert b"Its last error" in subprocess.check_output(["sh", "-c", command])

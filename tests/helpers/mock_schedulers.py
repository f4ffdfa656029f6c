"""Mock schedulers that apply a plan's printed commands to a jobs file."""

import json
import shlex

from cronloop.model.units import parse_duration
from tests.helpers.files import write_file


def apply_home23_commands(root, commands):
    """Edit the jobs file as Home23 would for the printed tool calls in `commands`."""
    path = root / "conversations" / "cron-jobs.json"
    jobs = {entry["id"]: entry for entry in json.loads(path.read_text())}
    for command in commands:
        tool, _, arguments_json = command.partition(" ")
        call = json.loads(arguments_json)
        if tool == "cron_delete":
            del jobs[call["job_id"]]
        elif tool in ("cron_disable", "cron_enable"):
            jobs[call["job_id"]]["enabled"] = tool == "cron_enable"
        else:
            schedule_update = (
                {"everyMs": call["every_ms"]} if "every_ms" in call else {"expr": call["cron_expr"]}
            )
            jobs[call["job_id"]]["schedule"] |= schedule_update
    write_file(path, list(jobs.values()))


def apply_openclaw_commands(root, commands):
    """Edit the jobs file as OpenClaw would for the printed `commands`."""
    path = root / "cron" / "jobs.json"
    jobs = {entry["id"]: entry for entry in json.loads(path.read_text())["jobs"]}
    for command in commands:
        arguments = shlex.split(command)
        verb, job_id, *options = arguments[arguments.index("cron") + 1 :]
        if verb != "edit":
            jobs[job_id]["enabled"] = verb == "enable"
        elif options[0] == "--every":
            jobs[job_id]["schedule"]["everyMs"] = round(parse_duration(options[1]) * 1000)
        else:
            jobs[job_id]["schedule"]["expr"] = options[1]
    write_file(path, {"version": 1, "jobs": list(jobs.values())})

from pathlib import Path
from typing import Any, NamedTuple

import pytest

from tests.helpers.cli import run_cli
from tests.helpers.files import write_file
from tests.helpers.jobs import SPECIAL_JOB_NAMES
from tests.helpers.sources import build_constant_runs, build_job_entry, create_openclaw_source
from tests.helpers.times import DAY, END_TIME, HOUR, generate_start_times

SECRET_RUN_FIELDS = {
    "summary": "SECRET output",
    "error": "SECRET error",
    "sessionKey": "SECRET-chat",
}


class AuditReport(NamedTuple):
    source: Path
    directory: Path
    cli_result: Any


@pytest.fixture(scope="session")
def special_names_report(tmp_path_factory):
    """An audited source in the red zone whose job names contain special characters.

    Each name has a job that drifts and is stretched, and a disabled job that is retired.
    """
    root = tmp_path_factory.mktemp("special_names") / "it's <b>$here$"
    secret_job_fields = {
        "payload": {"message": "SECRET prompt"},
        "delivery": {"mode": "announce", "to": "SECRET-chat"},
    }
    jobs, runs = [], {}
    for index, name in enumerate(SPECIAL_JOB_NAMES):
        jobs += [
            build_job_entry(name, kind="agentTurn", **secret_job_fields),
            build_job_entry(f"{name} old", kind="agentTurn", enabled=False, **secret_job_fields),
        ]
        runs[name] = [
            (start, 100 + index if start > END_TIME - 12 * DAY else 40, SECRET_RUN_FIELDS)
            for start in generate_start_times(45)
        ]
        runs[f"{name} old"] = build_constant_runs(1, end=END_TIME - (40 * DAY + index * HOUR))
    write_file(create_openclaw_source(root, jobs, runs) / "workspace" / "notes.md", "SECRET notes")
    output_directory = root.parent / "report"
    result = run_cli("audit", root, "--out", output_directory, "--record", "--fail-on", "red")
    assert result.exit_code == 1, result.stderr
    return AuditReport(root, output_directory, result)

"""Tests that an explicitly named file is either read or rejected."""

import pytest

from cronloop import Audit, InputError
from cronloop.messages.plan import describe_plan_summary
from tests.helpers.cli import run_cli
from tests.helpers.cron_logs import generate_debian_events, write_cron_log, write_cron_source
from tests.helpers.files import write_file
from tests.helpers.sources import build_constant_runs, build_job_entry, create_openclaw_source
from tests.helpers.times import format_iso_time, generate_start_times


@pytest.fixture
def openclaw_directory(tmp_path):
    return create_openclaw_source(
        tmp_path / ".openclaw",
        [build_job_entry("a", kind="agentTurn")],
        {"a": build_constant_runs(5)},
    )


@pytest.mark.parametrize(
    "name", ["workspace/runs.parquet", "cron/jobs.json.bak", "workspace/runs.jsonl", "old.json"]
)
def test_unrelated_file_does_not_resolve_to_enclosing_installation(openclaw_directory, name):
    with pytest.raises(InputError, match=r"not from a supported|no runs|as Parquet"):
        Audit.open(write_file(openclaw_directory / name, "{}"))


@pytest.mark.parametrize("name", ["cron/jobs.json", "cron/runs/log-0.jsonl", "cron/runs"])
def test_scheduler_file_resolves_to_its_installation(openclaw_directory, name):
    assert len(Audit.open(openclaw_directory / name).mesh.records) == 48


def test_explicit_log_with_nonstandard_name_is_read(tmp_path):
    write_cron_source(tmp_path, list(generate_debian_events(generate_start_times(1), 5)))
    write_cron_log(
        tmp_path / "var/log/cron-export.log", generate_debian_events(generate_start_times(3), 5)
    )
    assert len(Audit.open(tmp_path / "var/log/cron-export.log").mesh.records) == 72


@pytest.mark.parametrize(
    "content", ["[]", '{"jobs": []}', '{"total_count": 0, "workflow_runs": []}']
)
@pytest.mark.parametrize("name", ["runs.json", "jobs.json"])
def test_empty_json_list_is_rejected(tmp_path, content, name):
    assert run_cli("status", write_file(tmp_path / name, content)).exit_code == 2


def test_empty_installation_is_not_reported_green(tmp_path):
    assert "nothing to evaluate" in describe_plan_summary(
        Audit.open(create_openclaw_source(tmp_path, [], {})).agenda
    )


def test_missing_column_error_lists_all_and_suggests_no_unrelated_column(tmp_path):
    rows = [
        f"{format_iso_time(start_time)},"
        f"{['fetch', 'load'][index % 2]},{['normal', 'long'][index % 2]},ok\n"
        for index, start_time in enumerate(generate_start_times(1))
    ]
    with pytest.raises(
        InputError, match="start; nor for duration or end; nor for job, unless it is 'step'"
    ):
        Audit.open(write_file(tmp_path / "runs.csv", "submit,step,qos,state\n" + "".join(rows)))
    with pytest.raises(InputError, match=r"for start; nor for duration or end\. "):
        Audit.open(write_file(tmp_path / "runs.csv", "submit,priority,qos,state\n" + "".join(rows)))


def test_prefect_columns_and_states_are_recognized(tmp_path):
    rows = [
        f"load,Completed,{format_iso_time(start_time)},{format_iso_time(start_time + 60)}\n"
        for start_time in generate_start_times(9)
    ] + ["load,Late,,\n"]
    audit = Audit.open(
        write_file(
            tmp_path / "runs.csv", "flow_name,state_name,start_time,end_time\n" + "".join(rows)
        )
    )
    assert audit.tables.jobs.occupancy.to_dict() == {"load": 60}

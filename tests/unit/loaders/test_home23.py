import codecs
import json

import pytest

from cronloop import Audit, InputError
from cronloop.loaders import files
from tests.helpers.files import write_file
from tests.helpers.sources import build_constant_runs, build_job_entry, create_home23_source
from tests.helpers.times import END_TIME, HOUR


@pytest.fixture
def instance_directory(tmp_path):
    return create_home23_source(
        tmp_path / "instances" / "ada",
        [build_job_entry("poll", 1800)],
        {"poll": build_constant_runs(10, interval=1800)},
    )


def get_run_log_path(instance_directory):
    return instance_directory / "conversations" / "cron-runs" / "poll.jsonl"


@pytest.mark.parametrize(
    "relative_path",
    [
        "",
        "conversations",
        "conversations/cron-jobs.json",
        "conversations/cron-runs",
        "conversations/cron-runs/poll.jsonl",
        "../..",
    ],
)
def test_instance_is_found_from_any_related_path(instance_directory, relative_path):
    audit = Audit.open(instance_directory / relative_path)
    assert audit.status["exec"].occupancy == 20
    assert audit.paths.state_directory.path == instance_directory / "workspace" / "cron"


def test_missing_scheduler_error_lists_supported_sources(tmp_path):
    with pytest.raises(
        InputError, match=r"cron-jobs\.json.*Hermes.*openclaw\.sqlite.*crontab.*CSV"
    ):
        Audit.open(tmp_path)


def test_directory_with_two_instances_is_rejected(instance_directory):
    create_home23_source(instance_directory.parent / "bob", [build_job_entry("other")], {})
    with pytest.raises(InputError, match=r"several sources.*ada.*bob"):
        Audit.open(instance_directory.parent.parent)


def test_withheld_records_are_not_runs_or_run_time_samples(tmp_path):
    runs = build_constant_runs(100, interval=2 * HOUR) + build_constant_runs(
        0, interval=2 * HOUR, end=END_TIME - HOUR, withheld=True
    )
    audit = Audit.open(
        create_home23_source(tmp_path, [build_job_entry("triage")], {"triage": runs})
    )
    assert (len(audit.mesh.records), len(audit.mesh.runs), audit.loads[0].run_time) == (48, 24, 100)


def test_keywords_ignore_case_and_whitespace(tmp_path):
    audit = Audit.open(
        create_home23_source(
            tmp_path,
            [build_job_entry("turn", kind=" AgentTurn")],
            {"turn": build_constant_runs(9, status="OK ")},
        )
    )
    assert (audit.status["agentTurn"].occupancy, set(audit.mesh.runs.status)) == (9, {"ok"})


def test_deleted_job_counts_in_measured_load_but_not_occupancy(tmp_path):
    deleted_job_runs = build_constant_runs(
        30, days=8, decision={"payloadKind": "exec", "jobName": "Old export"}
    )
    audit = Audit.open(
        create_home23_source(
            tmp_path,
            [build_job_entry("kept")],
            {"kept": build_constant_runs(10, days=8), "gone": deleted_job_runs},
        )
    )
    assert (audit.status["exec"].occupancy, audit.status["exec"].measured) == (10, 40)
    assert list(audit.mesh.jobs.job_id) == ["kept"]
    assert "Old export" in " ".join(audit.mesh.notes)


def test_timed_out_run_is_capped_at_timeout(tmp_path):
    timeout_fields = {"status": "error", "error": "Command timed out after 30s"}
    runs = (
        build_constant_runs(30, end=END_TIME - HOUR, **timeout_fields)
        + build_constant_runs(5000, **timeout_fields)[-1:]
    )
    audit = Audit.open(
        create_home23_source(
            tmp_path, [build_job_entry("slow", payload={"timeoutSeconds": 30})], {"slow": runs}
        )
    )
    assert audit.loads[0].run_time == 30


def test_malformed_and_unrecognized_lines_are_reported_and_skipped(instance_directory):
    lines = get_run_log_path(instance_directory).read_text().splitlines()
    get_run_log_path(instance_directory).write_text(
        "\n".join([*lines[:2], '{"hello": 1}', *lines[2:], lines[0][:20]])
    )
    mesh = Audit.open(instance_directory).mesh
    assert len(mesh.records) == 96
    assert "cron-runs/poll.jsonl lines 3 and 98" in " ".join(mesh.notes)


@pytest.mark.parametrize(
    "transform",
    [
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\n\n"),
        lambda data: data.rstrip(),
        lambda data: b"\n".join(reversed(data.splitlines())),
        lambda data: data + data,
    ],
)
def test_reformatted_log_gives_same_status(instance_directory, transform):
    original_audit = Audit.open(instance_directory)
    get_run_log_path(instance_directory).write_bytes(
        transform(get_run_log_path(instance_directory).read_bytes())
    )
    reformatted_audit = Audit.open(instance_directory)
    assert (reformatted_audit.status, len(reformatted_audit.mesh.records)) == (
        original_audit.status,
        96,
    )
    assert all("96 rows treated as duplicates" in note for note in reformatted_audit.mesh.notes)


def test_input_limit_errors_name_exceeded_limit(instance_directory, monkeypatch):
    monkeypatch.setattr(files, "MAX_LINE_BYTES", 2**20)
    write_file(get_run_log_path(instance_directory), json.dumps({"response": "x" * 2**21}))
    with pytest.raises(InputError, match="line 1 is over the limit"):
        Audit.open(instance_directory)
    write_file(instance_directory / "conversations" / "cron-jobs.json", "[" * 5000 + "]" * 5000)
    with pytest.raises(InputError, match="nested past the limit"):
        Audit.open(instance_directory)
    create_home23_source(instance_directory, [build_job_entry("spin", interval=1e-6)], {})
    with pytest.raises(InputError, match="limit of 1,000 runs a second"):
        Audit.open(instance_directory)


def test_as_of_ends_windows_at_newest_preceding_record(tmp_path):
    runs = build_constant_runs(10, days=9, end=END_TIME - 24 * HOUR) + build_constant_runs(
        500, days=0.25
    )
    audit = Audit.open(
        create_home23_source(tmp_path, [build_job_entry("poll")], {"poll": runs}),
        as_of="2026-08-01",
    )
    assert (
        audit.status["exec"].occupancy,
        audit.status["exec"].measured,
        str(audit.context.day),
    ) == (
        10,
        10,
        "2026-08-01",
    )


@pytest.mark.parametrize(("interval", "fires_per_hour"), [(10, 120), (61, 40), (90, 40)])
def test_interval_rounds_up_to_scheduler_tick(tmp_path, interval, fires_per_hour):
    runs = {"poll": build_constant_runs(1, days=0.2, interval=HOUR / fires_per_hour)}
    assert (
        Audit.open(create_home23_source(tmp_path, [build_job_entry("poll", interval)], runs))
        .loads[0]
        .fires_per_hour
        == fires_per_hour
    )


def test_edit_reverted_by_restart_names_config_file(tmp_path):
    jobs = [build_job_entry("listed"), build_job_entry("own")]
    write_file(tmp_path / "config" / "cron-jobs.json", jobs[:1])
    audit = Audit.open(
        create_home23_source(
            tmp_path / "instances" / "ada",
            jobs,
            {"listed": build_constant_runs(200), "own": build_constant_runs(200)},
        )
    )
    notes = audit.tables.changes.set_index("job_id").note
    assert ("config/cron-jobs.json" in notes["listed"], notes.isna()["own"]) == (True, True)
    assert sum("config/cron-jobs.json" in line for line in audit.agenda.actions[0].commands) == 1

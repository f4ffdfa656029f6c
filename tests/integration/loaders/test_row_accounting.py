"""Every row of a source becomes a record, or is counted in a note."""

import json
import re
import zipfile
from compression import bz2, gzip, lzma, zstd

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from cronloop import Audit, InputError
from cronloop.loaders import files
from cronloop.loaders.parse_stats import ParseStats
from tests.helpers.audits import count_dropped_rows
from tests.helpers.cli import run_cli
from tests.helpers.cron_logs import (
    generate_cronie_events,
    generate_debian_events,
    write_cron_source,
)
from tests.helpers.files import write_file
from tests.helpers.sources import (
    build_constant_runs,
    build_job_entry,
    build_openclaw_record,
    create_hermes_source,
    create_home23_source,
    create_openclaw_source,
)
from tests.helpers.times import END_TIME, HOUR, format_iso_time, generate_start_times

START_TIMES = generate_start_times(2)


@st.composite
def corrupt_lines(draw, lines):
    """Draw a copy of `lines` with some truncated, some duplicated, and both ends trimmed."""
    lines = lines[draw(st.integers(0, 5)) : len(lines) - draw(st.integers(0, 5))]
    index_lists = st.lists(st.integers(0, len(lines) - 1), max_size=3, unique=True)
    duplicate_lines = [lines[index] for index in draw(index_lists)]
    for index in draw(index_lists):
        lines[index] = lines[index][: -draw(st.integers(2, 4))]
    return lines + duplicate_lines


def write_home23_source(root, lines):
    create_home23_source(root, [build_job_entry("a")], {})
    write_file(root / "conversations/cron-runs/a.jsonl", "\n".join(lines) + "\n")
    return root


def write_openclaw_source(root, lines):
    create_openclaw_source(root, [build_job_entry("a", kind="command")], {})
    write_file(root / "cron/runs/a.jsonl.migrated", "\n".join(lines[:30]) + "\n")
    write_file(root / "cron/runs/a.jsonl", "\n".join(lines[30:]) + "\n")
    return root


def write_csv_source(root, lines):
    return write_file(
        root / "runs.csv", "job,start,seconds,status,error\n" + "\n".join(lines) + "\n"
    )


LINES_BY_SOURCE_WRITER = {
    write_home23_source: [
        json.dumps({"timestamp": format_iso_time(start_time), "status": "ok", "durationMs": 5000})
        for start_time in START_TIMES
    ],
    write_openclaw_source: [
        json.dumps(build_openclaw_record("a", start_time, 5, {})) for start_time in START_TIMES
    ],
    write_csv_source: [
        f'a,{format_iso_time(start_time)},5,error,"no, not now"' for start_time in START_TIMES
    ],
}


@pytest.mark.parametrize("write_source", LINES_BY_SOURCE_WRITER)
@settings(max_examples=25)
@given(data=st.data())
def test_every_row_is_parsed_or_counted_in_note(tmp_path_factory, write_source, data):
    lines = data.draw(corrupt_lines(LINES_BY_SOURCE_WRITER[write_source]))
    audit = Audit.open(write_source(tmp_path_factory.mktemp("source"), lines))
    assert len(audit.mesh.records) == len(set(lines) & set(LINES_BY_SOURCE_WRITER[write_source]))
    assert len(audit.mesh.records) + count_dropped_rows(audit) == len(lines)
    assert "cannot name" not in " ".join(audit.mesh.notes)


@pytest.mark.parametrize("daemon", [generate_debian_events, generate_cronie_events])
@pytest.mark.parametrize("seconds", [20, 75, 200])
@settings(max_examples=15)
@given(data=st.data())
def test_every_cron_log_line_is_paired_or_counted_in_note(tmp_path_factory, daemon, seconds, data):
    root = write_cron_source(
        tmp_path_factory.mktemp("source"), list(daemon(generate_start_times(0.05, 60), seconds))
    )
    original_lines = (root / "cron.log").read_text().splitlines()
    lines = data.draw(corrupt_lines(original_lines))
    # cronie's two lines share no pid, so losing a start and the next run's end is ambiguous.
    lost_text = "\n".join(set(original_lines) - set(lines))
    lost_start_pids = re.findall(r"CROND\[(\d+)\]: \S+ CMD ", lost_text)
    assume(not any(f"CROND[{int(pid) + 3}]" in lost_text for pid in lost_start_pids))
    write_file(root / "cron.log.1", "\n".join(lines[:40]) + "\n")
    write_file(root / "cron.log", "\n".join(lines[40:]) + "\n")
    audit = Audit.open(root)
    durations = audit.mesh.runs.seconds
    assert set(durations.dropna()) == {seconds}
    assert 2 * durations.count() + durations.isna().sum() + count_dropped_rows(audit) == len(lines)
    assert "cannot name" not in " ".join(audit.mesh.notes)


def test_hermes_rows_are_parsed_or_counted_in_note(tmp_path):
    rows = [
        (
            "a",
            "completed",
            format_iso_time(start_time),
            format_iso_time(start_time),
            format_iso_time(start_time + 5),
        )
        for start_time in START_TIMES
    ]
    rows += [
        rows[0],
        ("gone", "running", format_iso_time(END_TIME), format_iso_time(END_TIME), None),
        ("a", "completed", "soon", None, None),
    ]
    audit = Audit.open(
        create_hermes_source(
            tmp_path, [{"id": "a", "schedule": {"kind": "interval", "minutes": 60}}], rows
        )
    )
    assert (len(audit.mesh.records), count_dropped_rows(audit)) == (48, 3)


def test_parse_stats_report_unaccounted_rows():
    assert ParseStats(read_count=5, used_count=3).list_notes() == [
        "2 rows left out for an unknown reason."
    ]


def test_runs_are_paired_when_process_ids_wrap_around(tmp_path):
    events = []
    for index, start in enumerate(generate_start_times(1, 60)):
        parent_pid, child_pid = (300 + (997 * index + pid_offset) % 32_000 for pid_offset in (0, 2))
        events.append((start, f"CROND[{child_pid}]: (root) CMD (/opt/a.sh)"))
        events.append((start + 75, f"CROND[{parent_pid}]: (root) CMDEND (/opt/a.sh)"))
    runs = Audit.open(write_cron_source(tmp_path, events[1:], "* * * * * /opt/a.sh\n")).mesh.runs
    assert (len(runs), set(runs.seconds)) == (1439, {75})


def test_quoted_cell_may_span_several_lines(tmp_path):
    lines = [
        f'a,{format_iso_time(start_time)},5,error,"Traceback, at 09:00:\n  line 3, in ""main"""'
        for start_time in START_TIMES
    ]
    audit = Audit.open(write_csv_source(tmp_path, lines))
    assert (len(audit.mesh.records), count_dropped_rows(audit)) == (48, 0)


def test_truncated_last_row_is_dropped_and_reported(tmp_path):
    source = write_file(
        tmp_path / "runs.csv",
        f"job,start,seconds,status\na,{format_iso_time(START_TIMES[0])},200,ok\na,{format_iso_time(START_TIMES[1])},2",
    )
    audit = Audit.open(source)
    assert (audit.mesh.runs.seconds.tolist(), "runs.csv line 3" in audit.mesh.notes[0]) == (
        [200],
        True,
    )


def test_rows_from_different_hosts_are_not_duplicates(tmp_path):
    rows = [
        f"a,{format_iso_time(start_time)},60,w{host_index}\n"
        for start_time in generate_start_times(9)
        for host_index in range(4)
    ]
    audit = Audit.open(
        write_file(tmp_path / "runs.csv", "job,start,seconds,host\n" + "".join(rows + rows[:8]))
    )
    assert (audit.status["exec"].measured, count_dropped_rows(audit)) == (
        pytest.approx(240, rel=0.01),
        8,
    )


def open_events_table(path, durations, header="timestamp,job,status,run_id", skipped_row_count=0):
    """Audit a table with a STARTED row and an end row for each run. One run starts per minute."""
    start_times = END_TIME - HOUR + 60 * np.arange(len(durations))
    rows = [(start, "STARTED", index) for index, start in enumerate(start_times)]
    rows += [
        (start + seconds, "SUCCESS", index)
        for index, (start, seconds) in enumerate(zip(start_times, durations, strict=True))
    ]
    lines = [
        f"{format_iso_time(timestamp)},a,{status},r{index}\n"
        for timestamp, status, index in sorted(rows)[skipped_row_count:]
    ]
    return Audit.open(write_file(path, header + "\n" + "".join(lines)))


def test_event_rows_are_paired_by_run_id(tmp_path):
    audit = open_events_table(tmp_path / "runs.csv", [200, 10, 130, 75, 5], skipped_row_count=1)
    assert (audit.mesh.runs.seconds.tolist(), count_dropped_rows(audit)) == ([10, 130, 75, 5], 1)


def test_event_rows_are_paired_in_fifo_order_without_run_id(tmp_path):
    audit = open_events_table(tmp_path / "runs.csv", [75, 80, 85, 5], "timestamp,job,status,note")
    assert audit.mesh.runs.seconds.sum() == 245
    assert audit.mesh.runs.seconds.tolist()[:2] == [75, 80]


def test_end_row_with_duration_needs_no_start_row(tmp_path):
    rows = [
        f"{format_iso_time(start_time)},a,STARTED,\n"
        f"{format_iso_time(start_time + 600)},a,SUCCESS,600\n"
        for start_time in START_TIMES
    ]
    text = "timestamp,job,status,seconds\n" + "".join(rows).partition("\n")[2]
    assert (
        Audit.open(write_file(tmp_path / "runs.csv", text)).mesh.records.start.tolist()
        == START_TIMES.tolist()
    )


def compress_zip(content, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("runs.csv", content)
    return path.read_bytes()


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zst", ".zip"])
def test_compressed_table_is_read_and_truncated_archive_is_rejected(tmp_path, suffix):
    path = tmp_path / f"backup.csv{suffix}"
    compressors = {
        ".gz": gzip.compress,
        ".bz2": bz2.compress,
        ".xz": lzma.compress,
        ".zst": zstd.compress,
        ".zip": lambda data: compress_zip(data, path),
    }
    compressed_bytes = compressors[suffix](
        (
            "start,seconds\n"
            + "".join(f"{format_iso_time(start_time)},5\n" for start_time in START_TIMES)
        ).encode()
    )
    path.write_bytes(compressed_bytes)
    assert Audit.open(path).tables.jobs.run_time.to_dict() == {"backup": 5}
    path.write_bytes(compressed_bytes[:-30])
    with pytest.raises(InputError, match="cannot be read"):
        Audit.open(path)


@pytest.mark.parametrize(
    "relative_path", ["runs.csv", "cron.log", "conversations/cron-runs/a.jsonl"]
)
def test_line_over_size_limit_is_rejected(tmp_path, monkeypatch, relative_path):
    monkeypatch.setattr(files, "MAX_LINE_BYTES", 2**20)
    source_writers = {
        "runs.csv": lambda: write_csv_source(tmp_path, []),
        "cron.log": lambda: write_cron_source(
            tmp_path, list(generate_debian_events(START_TIMES, 5))
        ),
    }
    source = source_writers.get(
        relative_path,
        lambda: create_home23_source(
            tmp_path, [build_job_entry("a")], {"a": build_constant_runs(5)}
        ),
    )()
    write_file(
        tmp_path / relative_path, (tmp_path / relative_path).read_text() + "x" * 2**21 + "\n"
    )
    with pytest.raises(InputError, match="over the limit of 1 MB"):
        Audit.open(source)


def test_renamed_host_is_one_machine_despite_clock_skew(tmp_path):
    root = write_cron_source(
        tmp_path,
        list(generate_cronie_events(generate_start_times(9, end=END_TIME - 48 * HOUR + 1800), 5)),
    )
    write_file(root / "cron.log.1", (root / "cron.log").read_text().replace(" host ", " template "))
    runs = Audit.open(
        write_cron_source(tmp_path, list(generate_cronie_events(generate_start_times(3), 5)))
    ).mesh.runs
    assert (len(runs), set(runs.seconds)) == (12 * 24, {5})


@pytest.mark.parametrize("fault", ["cut in its last word", "run into the next"])
def test_malformed_row_does_not_affect_other_rows(tmp_path, fault):
    rows = [f"a,{format_iso_time(start_time)},20,success\n" for start_time in START_TIMES]
    if fault == "run into the next":
        rows[9:11] = [rows[9][:18] + rows[10]]
    else:
        rows[-1] = rows[-1][:-4]
    audit = Audit.open(
        write_file(tmp_path / "runs.csv", "job,start,seconds,status\n" + "".join(rows))
    )
    assert (len(audit.mesh.runs), count_dropped_rows(audit)) == (len(rows) - 1, 1)


def test_unquoted_message_with_comma_is_rejected(tmp_path):
    rows = [f"a,{format_iso_time(start_time)},20,ok,\n" for start_time in START_TIMES] + [
        f"a,{format_iso_time(END_TIME)},20,error,no, never\n"
    ]
    with pytest.raises(InputError, match="line 50 has more cells than the header"):
        Audit.open(
            write_file(tmp_path / "runs.csv", "job,start,seconds,status,error\n" + "".join(rows))
        )


def test_simultaneous_shard_loads_are_summed(tmp_path):
    rows = [
        f"a,{format_iso_time(start_time)},{20 + shard_index},h{shard_index}\n"
        for start_time in generate_start_times(3, 600)
        for shard_index in range(3)
    ]
    audit = Audit.open(
        write_file(tmp_path / "runs.csv", "job,start,seconds,host\n" + "".join(rows))
    )
    assert audit.status["mesh"].occupancy == pytest.approx(6 * 63, rel=0.01)


@pytest.mark.parametrize("suffix", [".gz", ".zst"])
def test_table_with_invalid_compression_header_is_rejected(tmp_path, suffix):
    path = write_file(tmp_path / f"runs.csv{suffix}", "job,start,seconds\n")
    with pytest.raises(InputError, match="cannot be read"):
        Audit.open(path)


@pytest.mark.parametrize(
    ("file_name", "is_file_source"),
    [("syslog.2.zst", False), ("export.log.1.zst", False), ("export.log.zst", True)],
)
def test_zstd_log_is_read(tmp_path, file_name, is_file_source):
    source = write_cron_source(
        tmp_path, generate_debian_events(START_TIMES, 40, "/opt/a.sh"), "0 * * * * /opt/a.sh\n"
    )
    log_path = (source / "cron.log").rename(source / file_name)
    log_path.write_bytes(zstd.compress(log_path.read_bytes()))
    mesh = Audit.open(log_path if is_file_source else source).mesh
    assert mesh.records.seconds.tolist() == [40] * len(START_TIMES)


@pytest.mark.parametrize("byte_range", [slice(-20), slice(4, None)], ids=["truncated", "no-header"])
@pytest.mark.parametrize(("suffix", "compress"), [(".gz", gzip.compress), (".zst", zstd.compress)])
def test_corrupt_log_is_not_reported_as_permission_error(tmp_path, suffix, compress, byte_range):
    source = write_cron_source(
        tmp_path, generate_debian_events(START_TIMES, 40, "/opt/a.sh"), "0 * * * * /opt/a.sh\n"
    )
    compressed_bytes = compress((source / "cron.log").read_bytes())
    (source / f"cron.log.2{suffix}").write_bytes(compressed_bytes[byte_range])
    notes = " ".join(Audit.open(source).mesh.notes)
    assert (f"cron.log.2{suffix}: truncated" in notes, "takes root" in notes) == (True, False)


def test_unknown_file_in_openclaw_directory_is_rejected(tmp_path):
    write_openclaw_source(tmp_path, [])
    with pytest.raises(InputError, match="not from a supported scheduler"):
        Audit.open(write_file(tmp_path / "cron/runs/a.jsonl.1", ""))


def test_truncated_and_rewritten_row_counts_as_one_run(tmp_path):
    rows = [f"a,2026-08-01T{hour:02d}:00:00Z,10,ok," for hour in range(9)]
    rows.insert(4, rows[4].removesuffix("0,ok,"))
    text = "\n".join(["job,start,seconds,status,error", *rows, ""])
    mesh = Audit.open(write_file(tmp_path / "runs.csv", text)).mesh
    assert list(mesh.runs.seconds) == [10] * 9
    assert any("runs.csv" in note and "6" in note for note in mesh.notes)


@pytest.mark.parametrize(
    ("flag_bits", "compression_method", "expected_exit_code"), [(0, 0, 0), (1, 0, 2), (0, 9, 2)]
)
def test_zip_with_any_member_name_is_read_or_rejected_with_one_line_error(
    tmp_path, flag_bits, compression_method, expected_exit_code
):
    with zipfile.ZipFile(tmp_path / "runs.zip", "w") as archive:
        archive.writestr("export.csv", f"job,start,seconds\na,{format_iso_time(END_TIME)},5\n")
        archive.filelist[0].flag_bits |= flag_bits
        archive.filelist[0].compress_type = compression_method
    result = run_cli("status", tmp_path / "runs.zip")
    assert (result.exit_code, result.stderr.count("\n")) == (
        expected_exit_code,
        bool(expected_exit_code),
    )

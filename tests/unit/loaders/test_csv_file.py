"""Valid CSV is parsed losslessly, and a typed DataFrame gives the same runs as its CSV file."""

import csv

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cronloop import Audit, Mesh, Policy
from cronloop.loaders.tabular import csv_file as csv_module
from cronloop.model.policy import CsvLayout
from tests.helpers.audits import count_dropped_rows
from tests.helpers.files import write_file
from tests.helpers.times import END_TIME, HOUR, format_iso_time, generate_start_times

HEADER = ["job", "start", "seconds", "status", "error"]
MESSAGE_FRAGMENTS = [
    *'",;\t| \n\ré',
    "\r\n",
    f"b,{format_iso_time(END_TIME)},5,ok,",
    "job;start;end;status;error;model",
]
MESSAGES = st.lists(st.sampled_from(MESSAGE_FRAGMENTS), max_size=8).map("".join)


@settings(max_examples=150)
@given(
    messages=st.lists(MESSAGES, min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    rotation=st.integers(0, 4),
)
def test_csv_writer_output_round_trips(tmp_path_factory, messages, delimiter, quoting, rotation):
    rows = [
        ["a", format_iso_time(END_TIME + index), 5, "error", message]
        for index, message in enumerate(messages)
    ]
    path = tmp_path_factory.mktemp("table") / "runs.csv"
    with path.open("w", newline="", encoding="utf-8") as output_file:
        rotated_rows = [row[rotation:] + row[:rotation] for row in [HEADER, *rows]]
        csv.writer(output_file, delimiter=delimiter, quoting=quoting).writerows(rotated_rows)
    with path.open("rb") as input_file:
        raw_table = csv_module.read_csv_table(input_file, CsvLayout())
    assert (raw_table.malformed_lines, set(raw_table.table.job)) == ((), {"a"})
    assert [cell.strip() for cell in raw_table.table.error] == [text.strip() for text in messages]


def test_multiline_message_creates_no_job_and_preserves_line_numbers(tmp_path, monkeypatch):
    """The first message is complete. The second is truncated in its second line."""
    monkeypatch.setattr(csv_module, "_BATCH_ROW_COUNT", 2)
    detail = f"DETAIL: (SECRET, null, x, y, {format_iso_time(END_TIME)})"
    rows = [f"a,{format_iso_time(start)},5,ok," for start in generate_start_times(0.25)]
    rows[1] = f'a,{format_iso_time(END_TIME - HOUR / 2)},5,failed,"ERROR\n{detail}\nCONTEXT"'
    rows[3] = f'a,{format_iso_time(END_TIME - HOUR / 3)},5,failed,"ERROR\n{detail}'
    mesh = Audit.open(
        write_file(tmp_path / "runs.csv", "\n".join([",".join(HEADER), *rows, ""]))
    ).mesh
    assert (list(mesh.jobs_by_id), mesh.runs.status.tolist().count("error")) == (["a"], 1)
    assert (len(mesh.runs), "runs.csv line 7" in mesh.notes[0]) == (5, True)


def test_space_after_closing_quote_drops_no_row(tmp_path):
    rows = "".join(f'"a" ,{format_iso_time(start)},5\n' for start in generate_start_times(1))
    assert (
        len(Audit.open(write_file(tmp_path / "runs.csv", "job,start,seconds\n" + rows)).runs())
        == 24
    )


@pytest.mark.parametrize("timezone", [None, "America/New_York"])
@pytest.mark.parametrize(
    "dtypes",
    [
        {},
        {"job": "category", "tokens": "Int64", "seconds": "Float64", "status": "string"},
        {"start": object, "seconds": object, "tokens": object},
        {"start": "datetime64[s]", "seconds": "float32"},
    ],
)
def test_typed_frame_matches_csv_file(tmp_path, timezone, dtypes):
    frame = pd.DataFrame(
        {
            "job": [7, 8, 7],
            "start": pd.to_datetime(["2026-03-07 12:00", "2026-03-08 12:00", "2026-03-09 00:00"]),
            "seconds": [1.5, None, 1200.25],
            "status": ["ok", "failed", "ok"],
            "tokens": [900, None, 1100],
        }
    ).astype(dtypes)
    frame.to_csv(tmp_path / "runs.csv", index=False)
    config = write_file(tmp_path / "c.toml", f"timezone = '{timezone or 'UTC'}'")
    frame_runs = Mesh.from_frame(frame, policy=Policy(timezone=timezone)).runs
    pd.testing.assert_frame_equal(
        frame_runs, Audit.open(tmp_path / "runs.csv", config=config).mesh.runs
    )
    assert frame_runs.start.dt.hour.tolist() == ([17, 4, 16] if timezone else [12, 0, 12])


@pytest.mark.parametrize(
    "datetime_format",
    ["%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%b %d, %Y %H:%M", "%Y/%m/%d %H:%M"],
)
def test_long_timestamp_column_parses_with_one_different_format(datetime_format):
    start_times = pd.date_range("2026-01-01", periods=1500, freq="17min")
    cells = list(start_times.strftime(datetime_format))
    cells[700] = start_times[700].isoformat()
    mesh = Mesh.from_frame(pd.DataFrame({"job": "a", "start": cells, "seconds": 1}))
    assert list(mesh.runs.start) == list(start_times.tz_localize("UTC"))


def load_paired_durations(tmp_path, format_ids):
    """Return the durations of five overlapping runs. Only ids show that the second ends first."""
    end_offsets = [150, 100, 210, 270, 330]
    events = [(60 * index, "STARTED", index) for index in range(5)] + [
        (offset_seconds, "ok", index) for index, offset_seconds in enumerate(end_offsets)
    ]
    rows = [
        f"a,{format_iso_time(END_TIME + offset_seconds)},{status},"
        f"{format_ids(run_index, row_index)}\n"
        for row_index, (offset_seconds, status, run_index) in enumerate(sorted(events))
    ]
    audit = Audit.open(
        write_file(tmp_path / "runs.csv", "job,timestamp,status,run_id,pid\n" + "".join(rows))
    )
    assert count_dropped_rows(audit) == 0
    return audit.mesh.runs.seconds.tolist()


DURATIONS_PAIRED_BY_ID = [150, 40, 90, 90, 90]
DURATIONS_PAIRED_BY_ORDER = [100, 90, 90, 90, 90]


@pytest.mark.parametrize(
    ("format_ids", "expected_durations"),
    [
        (lambda run_index, row: f"r{run_index},", DURATIONS_PAIRED_BY_ID),
        (lambda run_index, row: f"{row},{run_index}", DURATIONS_PAIRED_BY_ID),
        (lambda run_index, row: f"r{run_index}," if run_index < 2 else ",", DURATIONS_PAIRED_BY_ID),
        (lambda run_index, row: f"r{run_index}," if row > 6 else ",", DURATIONS_PAIRED_BY_ORDER),
        (lambda run_index, row: f"{row},", DURATIONS_PAIRED_BY_ORDER),
        (lambda run_index, row: f"{row % 9},", DURATIONS_PAIRED_BY_ORDER),
    ],
    ids=["ids", "the true one of two", "ids end", "ids begin", "row numbers", "one id by chance"],
)
def test_rows_pair_by_run_id_or_else_by_order(tmp_path, format_ids, expected_durations):
    assert load_paired_durations(tmp_path, format_ids) == expected_durations


def test_unmatched_start_does_not_pair_with_other_run_end(tmp_path):
    events = [("STARTED", 1), ("ok", 1), ("STARTED", 2), ("ok", 3), ("STARTED", 4), ("ok", 4)]
    rows = [
        f"a,{format_iso_time(END_TIME + 60 * index)},{status},r{run_index}\n"
        for index, (status, run_index) in enumerate(events)
    ]
    audit = Audit.open(
        write_file(tmp_path / "runs.csv", "job,timestamp,status,run_id\n" + "".join(rows))
    )
    assert (len(audit.mesh.runs), count_dropped_rows(audit)) == (2, 2)

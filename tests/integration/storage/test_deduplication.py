"""The history stores each run once, across edits, deletions, log rotations and collects."""

import os
import sqlite3
from contextlib import closing

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from cronloop import Audit
from tests.helpers.cli import run_cli
from tests.helpers.cron_logs import write_cron_log
from tests.helpers.files import write_file
from tests.helpers.times import DAY, END_TIME, HOUR, format_iso_time, generate_start_times

START_TIME = END_TIME - 9 * DAY
NO_SHRINKING = [Phase.generate]  # shrinking would take minutes
EDITS = ["nothing", "delete", "disable", "restore", "move", "comment", "swap", "rename the host"]
EDIT_STEPS = st.lists(
    st.tuples(st.sampled_from(EDITS), st.integers(0, 2), st.booleans()), min_size=2, max_size=6
)


def run_collect(source):
    return run_cli("collect", source, "--json").json["collect"]


class SimulatedCronHost:
    """A host with three crontab entries. The last runs 50 minutes, so is open at each collect."""

    def __init__(self, root, is_cronie):
        self.root = root
        self.is_cronie = is_cronie
        self.host_rename_times = []
        self.crontab_entries = [
            {"n": index, "minute": 10 * index, "state": "on", "comment": ""} for index in range(3)
        ]
        self.runs, self.events, self.hour, self.export_start = [], [], 0, 0

    def apply_edit(self, edit_name, entry):
        changes = {
            "delete": {"state": "gone"},
            "disable": {"state": "off"},
            "restore": {"state": "on"},
        }
        changes |= {
            "move": {"minute": entry["minute"] + 1},
            "comment": {"comment": f" # {self.hour}"},
        }
        entry.update(changes.get(edit_name, {}))
        self.crontab_entries = (
            self.crontab_entries[::-1] if edit_name == "swap" else self.crontab_entries
        )
        self.host_rename_times += [self.now] * (edit_name == "rename the host")

    def simulate_hours(self, hours):
        for hour in range(self.hour, self.hour + hours):
            for entry in sorted(
                (entry for entry in self.crontab_entries if entry["state"] == "on"),
                key=lambda entry: entry["minute"],
            ):
                start = START_TIME + hour * HOUR + 60 * entry["minute"]
                seconds = [5, 20, 3000][entry["n"]]
                self.runs.append((start, seconds))
                pid = 100 + 4 * len(self.runs)
                command = f"/opt/j{entry['n']}.sh{entry['comment']}"
                child_pid, end_keyword = (pid + 1, "CMDEND") if self.is_cronie else (pid, "END")
                self.events.append((start, f"CRON[{child_pid}]: (alice) CMD ({command})"))
                self.events.append(
                    (start + seconds, f"CRON[{pid}]: (alice) {end_keyword} ({command})")
                )
        self.hour += hours

    @property
    def now(self):
        return START_TIME + self.hour * HOUR

    def export_runs(self, should_rotate):
        line_prefixes = {"on": "", "off": "#"}
        crontab_lines = [
            f"{line_prefixes[entry['state']]}{entry['minute']} * * * * "
            f"/opt/j{entry['n']}.sh{entry['comment']}\n"
            for entry in self.crontab_entries
            if entry["state"] in line_prefixes
        ]
        os.utime(write_file(self.root / "crontab", "".join(crontab_lines)), (START_TIME,) * 2)
        events = sorted(event for event in self.events if self.export_start <= event[0] < self.now)
        lines = [
            f"{format_iso_time(timestamp)} "
            f"box{sum(timestamp >= rename_time for rename_time in self.host_rename_times)} "
            f"{message}\n"
            for timestamp, message in events
        ]
        write_file(self.root / "cron.log", "".join(lines))
        self.export_start = self.now if should_rotate else self.export_start


@pytest.mark.parametrize("is_cronie", [False, True])
@settings(max_examples=30, phases=NO_SHRINKING)
@given(EDIT_STEPS)
def test_cron_runs_are_stored_once_across_edits(tmp_path_factory, is_cronie, steps):
    machine = SimulatedCronHost(tmp_path_factory.mktemp("box"), is_cronie)
    for edit_name, entry_index, should_rotate in steps:
        machine.simulate_hours(4)
        machine.apply_edit(edit_name, machine.crontab_entries[entry_index])
        machine.export_runs(should_rotate)
        run_collect(machine.root)
        assert run_collect(machine.root)["added"] == 0
    write_cron_log(machine.root / "cron.log", [(END_TIME, "CRON[7]: (bob) CMD (/opt/other.sh)")])
    stored_runs = Audit.open(machine.root).mesh.records.timed_runs
    expected_runs = sorted(
        (start, seconds) for start, seconds in machine.runs if start + seconds < machine.now
    )
    assert (
        sorted(zip(stored_runs.start.tolist(), stored_runs.seconds.tolist(), strict=True))
        == expected_runs
    )


@settings(max_examples=15, phases=NO_SHRINKING)
@given(st.lists(st.tuples(st.integers(1, 50), st.integers(0, 30)), min_size=2, max_size=5))
def test_event_table_runs_are_stored_once_across_exports(tmp_path_factory, exports):
    """Each export is some hours after the previous one, and adjoins or overlaps it."""
    runs = [("backup", timestamp, 5 * HOUR) for timestamp in generate_start_times(12, 6 * HOUR)] + [
        ("ping", timestamp, 60) for timestamp in generate_start_times(12)
    ]
    rows = [(timestamp, job, "STARTED") for job, timestamp, _ in runs] + [
        (timestamp + seconds, job, "ok") for job, timestamp, seconds in runs
    ]
    source = tmp_path_factory.mktemp("table") / "runs.csv"
    now = END_TIME - 12 * DAY + 1800
    for hours, overlap_hours in exports:
        export_start = now - overlap_hours * HOUR
        now += (hours + 1) * HOUR
        lines = [
            f"{format_iso_time(timestamp)},{job},{status}\n"
            for timestamp, job, status in sorted(rows)
            if export_start < timestamp <= now
        ]
        run_collect(write_file(source, "timestamp,job,status\n" + "".join(lines)))
    stored_runs = Audit.open(source).mesh.runs
    expected_runs = sorted(
        (job, timestamp, seconds) for job, timestamp, seconds in runs if timestamp + seconds <= now
    )
    assert (
        sorted(
            zip(
                stored_runs.job_id,
                stored_runs.start.map(lambda timestamp: timestamp.timestamp()),
                stored_runs.seconds,
                strict=True,
            )
        )
        == expected_runs
    )


def test_end_event_after_export_gap_does_not_close_older_run(tmp_path):
    def export_runs(*rows):
        lines = [
            f"{format_iso_time(END_TIME + hours * HOUR)},a,{status}\n" for hours, status in rows
        ]
        return run_collect(
            write_file(tmp_path / "runs.csv", "timestamp,job,status\n" + "".join(lines))
        )["records"]

    assert export_runs((-72, "STARTED"), (-71, "ok"), (-48, "STARTED")) == 1
    assert export_runs((-23, "ok"), (0, "STARTED"), (1, "ok")) == 2


@pytest.mark.parametrize("schedule", ["0 3 1 * *", ""])
def test_infrequent_job_is_retained_after_short_export(tmp_path, schedule):
    rows = [
        ("monthly", timestamp, 7300, schedule)
        for timestamp in generate_start_times(120, 30 * DAY, END_TIME - 20 * DAY)
    ]
    rows += [
        (job, timestamp, 10, "1h")
        for job in ("ping", "dropped")
        for timestamp in generate_start_times(30)
        if job == "ping" or timestamp < END_TIME - 9 * DAY
    ]
    for export_start in (0, END_TIME - 7 * DAY):
        lines = [
            f"{job},{format_iso_time(timestamp)},{seconds},{schedule_text}\n"
            for job, timestamp, seconds, schedule_text in rows
            if timestamp > export_start
        ]
        run_collect(
            write_file(tmp_path / "runs.csv", "job,start,seconds,schedule\n" + "".join(lines))
        )
    occupancy = Audit.open(tmp_path / "runs.csv").tables.jobs.occupancy.to_dict()
    assert occupancy == {"ping": 10, "monthly": pytest.approx(10, rel=0.02)}


def collect_exports(source, header, *exports):
    for rows in exports:
        run_collect(write_file(source, "\n".join([header, *rows, ""])))
    assert run_collect(source)["added"] == 0
    return Audit.open(source).mesh.runs


def build_sharded_rows(column, durations):
    """Return the CSV header, and two rows for each of 72 start times."""

    def format_shard_label(timestamp, shard_index):
        return f"h{shard_index}" if column == "host" else f"r{timestamp:.0f}-{shard_index}"

    rows = [
        f"s,{format_iso_time(timestamp)},{durations[shard_index]},"
        f"{format_shard_label(timestamp, shard_index)}"
        for timestamp in generate_start_times(3)
        for shard_index in (0, 1)
    ]
    return f"job,start,duration_s,{column}", rows


@pytest.mark.parametrize("column", ["host", "run_id"])
@pytest.mark.parametrize(("durations", "split_index"), [((20, 25), 51), ((20, 20), 50)])
def test_runs_with_equal_starts_are_all_stored(tmp_path, column, durations, split_index):
    header, rows = build_sharded_rows(column, durations)
    assert (
        len(
            collect_exports(
                tmp_path / "runs.csv", header, rows[:split_index], rows[split_index:], rows[100:]
            )
        )
        == 144
    )


@pytest.mark.parametrize(("durations", "expected_run_count"), [((20, 25), 144), ((20, 20), 72)])
def test_per_host_exports_are_deduplicated_by_start_and_duration(
    tmp_path, durations, expected_run_count
):
    """Runs with equal start and duration are one run, even if the host names differ."""
    header, rows = build_sharded_rows("host", durations)
    assert (
        len(collect_exports(tmp_path / "runs.csv", header, rows[::2], rows[1::2]))
        == expected_run_count
    )


EXTRA_COLUMN_GENERATORS = {
    "id": lambda run, row: row,
    "run_id": lambda run, row: f"r{run}",
    "pid": lambda run, row: 5000 + 7 * run,
    "execution_id": lambda run, row: f"{run:08x}",
    "host": lambda run, row: f"w{run % 3}",
    "node": lambda run, row: f"w{run % 3}.example.org",
    "pod": lambda run, row: f"pod-{run}",
    "status": lambda run, row: "failed" if run % 9 == 0 else "ok",
    "event": lambda run, row: "manual" if run % 5 == 0 else "schedule",
    "model": lambda run, row: "small",
    "note": lambda run, row: "",
}
COLUMN_SUBSETS = st.lists(st.sampled_from(list(EXTRA_COLUMN_GENERATORS)), unique=True, max_size=4)


@settings(max_examples=25, phases=NO_SHRINKING)
@given(st.lists(COLUMN_SUBSETS, min_size=2, max_size=3), st.randoms(use_true_random=False))
def test_changing_extra_columns_adds_no_runs(tmp_path_factory, exports, random):
    """Each run has a duplicate that differs only in the `shard` column."""
    runs = [
        f"{job},{format_iso_time(timestamp)},{20 + timestamp % 7}"
        for timestamp in generate_start_times(0.5)
        for job in "ab"
        for _ in "12"
    ]
    source = tmp_path_factory.mktemp("table") / "runs.csv"
    record_counts = []
    for columns in exports:
        order = random.sample(range(len(runs)), len(runs))
        lines = [",".join(["job,start,seconds,shard", *columns])]
        for row_number, run_index in enumerate(order, 1):
            cells = [EXTRA_COLUMN_GENERATORS[name](run_index, row_number) for name in columns]
            lines.append(",".join(map(str, [runs[run_index], run_index % 2, *cells])))
        record_counts.append(run_collect(write_file(source, "\n".join(lines) + "\n"))["records"])
    assert record_counts == [48] * len(exports)


def test_rolling_export_with_row_number_ids_is_deduplicated(tmp_path):
    runs = [f"s,{format_iso_time(timestamp)},50" for timestamp in generate_start_times(4)]
    exports = [
        [f"{run},{index}" for index, run in enumerate(exported_runs)]
        for exported_runs in (runs[:72], runs[24:])
    ]
    assert len(collect_exports(tmp_path / "runs.csv", "job,start,duration_s,id", *exports)) == 96


def test_run_with_revised_duration_is_stored_once(tmp_path):
    original_rows = [f"s,{format_iso_time(timestamp)},50" for timestamp in generate_start_times(1)]
    revised_rows = [
        *original_rows[:9],
        original_rows[9].replace(",50", ",900"),
        *original_rows[10:],
    ]
    stored_runs = collect_exports(
        tmp_path / "runs.csv", "job,start,duration_s", original_rows, revised_rows
    )
    assert (len(stored_runs), stored_runs.seconds.max()) == (24, 900)


@pytest.mark.parametrize(
    ("column", "expected_run_count", "expected_note_count"), [("run_id", 72, 0), ("host", 144, 1)]
)
def test_history_with_duplicates_loads_with_note(
    tmp_path, column, expected_run_count, expected_note_count
):
    """Release 0.4.0 stored each run again under its new id or host."""
    source = tmp_path / "runs.csv"
    collect_exports(
        source,
        "job,start,duration_s,host",
        [f"s,{format_iso_time(timestamp)},50,w1" for timestamp in generate_start_times(3)],
    )
    with closing(sqlite3.connect(next(tmp_path.rglob("*.sqlite")))) as connection, connection:
        connection.execute("CREATE TEMP TABLE again AS SELECT * FROM runs")
        connection.execute(f"UPDATE again SET {column} = 77")
        connection.execute("INSERT INTO runs SELECT * FROM again")

    def count_duplicate_notes():
        return sum("holds 72 runs twice" in note for note in Audit.open(source).mesh.notes)

    assert (len(Audit.open(source).mesh.runs), count_duplicate_notes()) == (expected_run_count, 1)
    assert (run_collect(source)["records"], count_duplicate_notes()) == (
        expected_run_count,
        expected_note_count,
    )


def test_whole_second_export_matches_millisecond_export(tmp_path):
    exports = [
        [f"s,{timestamp + fraction:.3f},200" for timestamp in generate_start_times(3)]
        for fraction in (0.734, 0, 0.734)
    ]
    assert len(collect_exports(tmp_path / "runs.csv", "job,start,duration_s", *exports)) == 72


def test_runs_overlapping_at_collect_end_in_fifo_order(tmp_path):
    runs = [
        (timestamp, 5400 if 20 <= index <= 24 else 2000)
        for index, timestamp in enumerate(generate_start_times(3))
    ]
    events = sorted(
        [(timestamp, "STARTED") for timestamp, _ in runs]
        + [(timestamp + seconds, "ok") for timestamp, seconds in runs]
    )
    rows = [f"s,{format_iso_time(timestamp)},{status}" for timestamp, status in events]
    for split_index in range(40, 50):
        stored_runs = collect_exports(
            tmp_path / f"{split_index}.csv",
            "job,timestamp,status",
            rows[:split_index],
            rows[split_index:],
        )
        assert list(stored_runs.seconds) == [seconds for _, seconds in runs]

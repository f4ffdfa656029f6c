"""Benchmark of loading, `check` and `audit`, each against a baseline.

python -m benchmarks.speed [INSTANCE [LARGE_INSTANCE]]

It requires Linux, and writes up to 6 GB of synthetic logs to the temporary directory. `check` and
`audit` are timed on a Home23 instance, on a copy with ten times its records, and on an instance of
1,000 jobs. Synthetic instances replace any that are not given.
"""

import compileall
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from datetime import datetime, timedelta
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
import numpy as np

from benchmarks.drift import generate_drift_case
from tests.helpers.files import PROJECT_ROOT, write_file
from tests.helpers.sources import (
    build_constant_runs,
    build_job_entry,
    create_home23_source,
    create_openclaw_source,
)
from tests.helpers.times import DAY, END_TIME, format_iso_time, generate_start_times

RECORD_COUNTS = (19_000, 190_000, 1_900_000)
JOB_COUNT = 19
HISTORY_DAYS = 45
DUCKDB_QUERY = """SELECT * FROM read_ndjson(?, columns = {
    jobId: 'TEXT', timestamp: 'TIMESTAMP', status: 'TEXT',
    durationMs: 'DOUBLE', error: 'TEXT', withheld: 'BOOLEAN'})"""
LOADERS = {
    "cronloop": ("from cronloop import Audit", "len(Audit.open(root).mesh.records)"),
    "DuckDB": (
        "import duckdb, pandas",
        f"len(duckdb.sql({DUCKDB_QUERY!r}, params=[root + '/*/*/*.jsonl']).df())",
    ),
    "pandas": (
        "import pandas, pathlib",
        "sum(len(pandas.read_json(path, lines=True))"
        " for path in pathlib.Path(root).glob('*/*/*.jsonl'))",
    ),
}
TIMER_SCRIPT_TEMPLATE = """
import re, sys, time
{}
root = sys.argv[1]
started_at = time.perf_counter()
records = {}
seconds = time.perf_counter() - started_at
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(seconds, int(peak) / 1024, records)
"""


def write_verbose_source(root, record_count):
    """Write 3 kB records of mostly small nested fields, like Home23's `decision` and `outcome`."""
    layer = {
        "status": "success",
        "reason": "the job finished and its output was checked",
        "evidence": {"ok": True, "n": 3},
    }
    padding = json.dumps(
        {
            "response": "line of output " * 20,
            "decision": {f"layer{index}": layer for index in range(22)},
        }
    )[1:]
    records_per_job = record_count // JOB_COUNT
    rng = np.random.default_rng(0)
    write_file(
        root / "conversations" / "cron-jobs.json",
        [
            build_job_entry(f"job-{index}", HISTORY_DAYS * DAY // records_per_job)
            for index in range(JOB_COUNT)
        ],
    )
    (root / "conversations" / "cron-runs").mkdir()
    for index in range(JOB_COUNT):
        with (root / "conversations" / "cron-runs" / f"job-{index}.jsonl").open("w") as log:
            start_times = np.linspace(
                END_TIME - HISTORY_DAYS * DAY, END_TIME, records_per_job
            ).round()
            durations_ms = rng.lognormal(0, 0.3, records_per_job) * 3e8 / record_count
            for timestamp, duration_ms in zip(start_times, durations_ms, strict=True):
                log.write(
                    f'{{"jobId":"job-{index}","timestamp":"{format_iso_time(timestamp)}",'
                    f'"status":"ok","durationMs":{duration_ms:.0f},{padding}\n'
                )
    return root


def copy_with_tenfold_records(source, destination):
    """Copy `source` to `destination`, repeating each record ten times, one second apart."""
    for log_path in shutil.copytree(source, destination).glob("conversations/cron-runs/*.jsonl"):
        records = [json.loads(line) for line in log_path.read_text().splitlines()]
        with log_path.open("w") as file:
            for record, index in product(records, range(10)):
                timestamp = datetime.fromisoformat(record["timestamp"]) + timedelta(seconds=index)
                file.write(json.dumps(record | {"timestamp": timestamp.isoformat()}) + "\n")
    return destination


def write_thousand_job_source(root):
    """Write 1,000 of the drift benchmark's cases, half of which have a change."""
    rng = np.random.default_rng(0)
    cases = [generate_drift_case(index, rng) for index in range(1000)]
    jobs = [
        build_job_entry(drift_case["id"], np.diff(drift_case["start_times"]).min())
        for drift_case in cases
    ]
    runs_by_job = {
        drift_case["id"]: [
            (timestamp, seconds, {})
            for timestamp, seconds in zip(
                drift_case["start_times"], drift_case["seconds"], strict=True
            )
        ]
        for drift_case in cases
    }
    return create_home23_source(root, jobs, runs_by_job)


def write_noisy_syslog_source(root, gigabytes):
    """Write four weeks of ten every-minute jobs, in a syslog padded to `gigabytes`."""
    write_file(root / "crontab", "".join(f"* * * * * /opt/job-{index}.sh\n" for index in range(10)))
    minutes = END_TIME - 60 * np.arange(28 * 24 * 60)[::-1]
    with (root / "syslog").open("w") as log:
        for minute_index, timestamp in enumerate(minutes):
            unrelated_line = (
                f"{format_iso_time(timestamp)} host sshd[77]: "
                "Connection closed by 192.0.2.1 port 50000 [preauth]\n"
            )
            for kind, timestamp_text in (
                ("CMD", format_iso_time(timestamp)),
                ("END", format_iso_time(timestamp + 2)),
            ):
                log.writelines(
                    f"{timestamp_text} host CRON[{10 * minute_index + index}]: "
                    f"(root) {kind} (/opt/job-{index}.sh)\n"
                    for index in range(10)
                )
            log.write(unrelated_line * round(gigabytes * 1e9 / len(minutes) / len(unrelated_line)))
    return root


def benchmark_loaders(root, record_count):
    """Report each loader's best of five trials, reading from the page cache.

    pandas is skipped on the largest logs, where it would take minutes.
    """
    os.sync()
    results = {
        loader: [] for loader in LOADERS if loader != "pandas" or record_count < RECORD_COUNTS[-1]
    }
    for loader in [*results] * 5:
        output = subprocess.check_output(
            [sys.executable, "-c", TIMER_SCRIPT_TEMPLATE.format(*LOADERS[loader]), root]
        )
        seconds, megabytes, loaded_count = map(float, output.split()[-3:])
        assert loaded_count == record_count
        results[loader].append((seconds, megabytes))
    return "; ".join(
        "{} {:.2f} s, {:.0f} MB".format(loader, *min(trials)) for loader, trials in results.items()
    )


def time_commands(repeat_count, *commands):
    """Return each command's median seconds, interleaved so that system noise affects all alike."""
    seconds = [[] for _ in commands]
    for _ in range(repeat_count):
        for series, command in zip(seconds, commands, strict=True):
            started_at = time.perf_counter()
            process = subprocess.run([sys.executable, *command], capture_output=True)
            assert process.returncode in (0, 1)
            series.append(time.perf_counter() - started_at)
    return [statistics.median(series) for series in seconds]


def benchmark_cli_commands(work_directory, small_source, large_source):
    check_arguments = [
        "-m",
        "cronloop",
        "check",
        small_source,
        "--category=exec",
        "--every=15m",
        "--run-time=20s",
    ]
    cronloop_seconds, baseline_seconds = time_commands(15, check_arguments, ["-c", "import pandas"])
    print(
        f"check {cronloop_seconds:.2f} s; import pandas "
        f"{baseline_seconds:.2f} s; {cronloop_seconds / baseline_seconds:.2f}x"
    )
    cell = nbformat.v4.new_code_cell("import pandas, scipy, matplotlib.pyplot")
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=[cell], metadata=kernel), work_directory / "baseline.ipynb"
    )
    baseline_script = (
        "import papermill\n"
        f"for _ in range(5): "
        f"papermill.execute_notebook({str(work_directory / 'baseline.ipynb')!r}, None)"
    )
    audit_commands = [
        ["-m", "cronloop", "audit", root, "--out", work_directory / "out"]
        for root in (
            small_source,
            copy_with_tenfold_records(small_source, work_directory / "x10"),
            large_source,
        )
    ]
    baseline_seconds, cronloop_seconds, tenfold_seconds, large_seconds = time_commands(
        7, ["-c", baseline_script], *audit_commands
    )
    print(
        f"audit {cronloop_seconds:.1f} s; five bare notebooks "
        f"in one papermill process {baseline_seconds:.1f} s; "
        f"{cronloop_seconds / baseline_seconds:.2f}x"
    )
    print(
        f"audit of ten times the records {tenfold_seconds:.1f} "
        f"s; {tenfold_seconds / cronloop_seconds:.2f}x"
    )
    print(
        f"audit of 1,000 jobs {large_seconds:.1f} s; "
        f"{large_seconds / baseline_seconds:.2f}x the bare notebooks"
    )


def measure_plan_memory(root):
    """Return the peak memory of `cronloop plan`, in MB."""
    process = subprocess.Popen(
        [sys.executable, "-m", "cronloop", "plan", root], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1024


def benchmark_dense_schedules(work_directory):
    commands = [f"php /srv/{index}/artisan schedule:run" for index in range(200)]
    events = [
        (timestamp + 0.4 * is_end, index, is_end)
        for timestamp in generate_start_times(0.02, 60)
        for index in range(200)
        for is_end in (0, 1)
    ]
    log_lines = [
        f"{format_iso_time(timestamp)} host CRON[{index + 9}]: (root) "
        f"{['CMD', 'END'][is_end]} ({commands[index]})\n"
        for timestamp, index, is_end in events
    ]
    write_file(
        work_directory / "server/crontab", "".join(f"* * * * * {command}\n" for command in commands)
    )
    write_file(work_directory / "server/cron.log", "".join(log_lines))
    print(
        f"plan for 200 every-minute lines: {measure_plan_memory(work_directory / 'server'):.0f} MB"
    )
    jobs = [build_job_entry(name, kind="command", cron="* * * * * *") for name in "abcdef"]
    source = create_openclaw_source(
        work_directory / "openclaw",
        jobs,
        dict.fromkeys("abcdef", build_constant_runs(0.1, 0.02, 1)),
    )
    print(f"plan for six every-second jobs: {measure_plan_memory(source):.0f} MB")


if __name__ == "__main__":
    compileall.compile_dir(PROJECT_ROOT / "cronloop", quiet=1)  # as a package installation does
    with TemporaryDirectory() as directory:
        benchmark_dense_schedules(Path(directory))
    with TemporaryDirectory() as directory:
        small_source = (
            Path(sys.argv[1])
            if sys.argv[1:]
            else write_verbose_source(Path(directory, "small"), RECORD_COUNTS[0])
        )
        large_source = (
            Path(sys.argv[2])
            if sys.argv[2:]
            else write_thousand_job_source(Path(directory, "large"))
        )
        benchmark_cli_commands(Path(directory), small_source, large_source)
    for gigabytes in (0.3, 3):
        with TemporaryDirectory() as directory:
            timer_script = TIMER_SCRIPT_TEMPLATE.format(*LOADERS["cronloop"])
            root = write_noisy_syslog_source(Path(directory), gigabytes)
            output = subprocess.check_output([sys.executable, "-c", timer_script, root])
            seconds, peak_megabytes, run_count = map(float, output.split())
            print(
                f"a syslog of {gigabytes} GB: {seconds:.1f} s, "
                f"{peak_megabytes:.0f} MB, {run_count:,.0f} runs"
            )
    for record_count in RECORD_COUNTS:
        with TemporaryDirectory() as directory:
            print(
                f"{record_count:,} records:",
                benchmark_loaders(
                    write_verbose_source(Path(directory), record_count), record_count
                ),
                flush=True,
            )

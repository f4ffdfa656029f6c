"""Benchmark of each input path on a million rows, against pandas reading and parsing dates.

python -m benchmarks.tables
"""

import compileall
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from cronloop import Audit, Mesh
from tests.helpers.files import PROJECT_ROOT, write_file
from tests.helpers.times import END_TIME, format_iso_time

ROW_COUNT = 1_000_000
JOB_COUNT = 20
BASELINE_SCRIPT = "import sys, pandas; pandas.to_datetime(pandas.read_csv(sys.argv[1]).start)"
TRIAL_COUNT = 5


def generate_narrow_table():
    """Generate the runs of twenty jobs over 81 days, of which 2% fail."""
    rng = np.random.default_rng(0)
    starts = END_TIME - 7 * np.arange(ROW_COUNT)[::-1] - rng.integers(0, 3, ROW_COUNT)
    columns = {
        "job": [f"job-{index % JOB_COUNT}" for index in range(ROW_COUNT)],
        "start": pd.to_datetime(starts, unit="s", utc=True),
        "duration_s": rng.lognormal(1, 0.4, ROW_COUNT).round(3),
        "status": np.where(rng.random(ROW_COUNT) < 0.02, "failed", "success"),
    }
    return pd.DataFrame(columns)


def build_wide_table(runs):
    """Return `runs` with an id, an end instead of the duration, a host, and two-line errors."""
    return runs.drop(columns="duration_s").assign(
        id=np.arange(ROW_COUNT),
        end=runs.start + pd.to_timedelta(runs.duration_s, unit="s"),
        host=[f"w{index % 3}" for index in range(ROW_COUNT)],
        error=np.where(runs.status == "failed", 'no, "not"\nnow', ""),
    )


def write_syslog_source(root, run_count):
    write_file(
        root / "crontab", "".join(f"* * * * * /opt/job-{index}.sh\n" for index in range(JOB_COUNT))
    )
    with (root / "syslog").open("w") as log:
        for minute in range(run_count // JOB_COUNT):
            timestamp = END_TIME - 60 * (run_count // JOB_COUNT - minute)
            for kind, timestamp_text in (
                ("CMD", format_iso_time(timestamp)),
                ("END", format_iso_time(timestamp + 2)),
            ):
                for index in range(JOB_COUNT):
                    pid = JOB_COUNT * minute + index
                    log.write(
                        f"{timestamp_text} host CRON[{pid}]: (root) {kind} (/opt/job-{index}.sh)\n"
                    )
    return root


def measure_python_process(*arguments):
    """Return the seconds and the peak megabytes of a Python process run with `arguments`.

    A small intermediate process starts it, since a child's peak memory starts at its parent's.
    """
    script = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    script += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    started_at = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-S", "-c", script, sys.executable, *arguments]
    )
    return time.perf_counter() - started_at, int(output.split()[-1]) / 1024


def print_trial_summary(label, trials, baseline_seconds):
    seconds = median(seconds for seconds, _ in trials)
    peak_megabytes = max(peak_megabytes for _, peak_megabytes in trials)
    print(
        f"{label}: {seconds:.2f} s, {seconds / baseline_seconds:.1f}x, {peak_megabytes:.0f} MB",
        flush=True,
    )


def benchmark_table(name, runs, path):
    runs.assign(start=runs.start.dt.strftime("%Y-%m-%dT%H:%M:%SZ")).to_csv(path, index=False)
    baseline_trials, cli_trials, from_frame_seconds = [], [], []
    for _ in range(TRIAL_COUNT):
        baseline_trials.append(measure_python_process("-c", BASELINE_SCRIPT, path))
        cli_trials.append(measure_python_process("-m", "cronloop", "status", path))
        started_at = time.perf_counter()
        assert len(Mesh.from_frame(runs).records) == ROW_COUNT
        from_frame_seconds.append(time.perf_counter() - started_at)
    baseline_seconds = median(seconds for seconds, _ in baseline_trials)
    print_trial_summary(f"{name}, pandas", baseline_trials, baseline_seconds)
    print_trial_summary(f"{name}, status", cli_trials, baseline_seconds)
    print(
        f"{name}, from_frame: {median(from_frame_seconds):.2f} "
        f"s, {median(from_frame_seconds) / baseline_seconds:.1f}x"
    )
    return baseline_seconds


def benchmark_job_counts(runs, path):
    """Time the reading of tables with 30 runs for each job, which should be linear in jobs."""
    for job_count in (800, 8000):
        job_runs = runs.tail(30 * job_count)
        job_runs.assign(job=job_runs.index % job_count).to_csv(path, index=False)
        started_at = time.perf_counter()
        assert len(Audit.open(path, state=path.with_suffix("")).mesh.jobs) == job_count
        print(f"{job_count:,} jobs, Audit.open: {time.perf_counter() - started_at:.2f} s")


if __name__ == "__main__":
    compileall.compile_dir(PROJECT_ROOT / "cronloop", quiet=1)  # as a package installation does
    with TemporaryDirectory() as directory:
        runs = generate_narrow_table()
        path = Path(directory, "plain.csv")
        baseline_seconds = benchmark_table("4 columns", runs, path)
        for label, subcommand in [
            ("empty history", "collect"),
            ("full history", "collect"),
            ("full history", "status"),
        ]:
            print_trial_summary(
                f"{subcommand}, {label}",
                [measure_python_process("-m", "cronloop", subcommand, path)],
                baseline_seconds,
            )
        runs.to_parquet(parquet_path := Path(directory, "plain.parquet"))
        print_trial_summary(
            "Parquet, status",
            [
                measure_python_process("-m", "cronloop", "status", parquet_path)
                for _ in range(TRIAL_COUNT)
            ],
            baseline_seconds,
        )
        benchmark_job_counts(runs, Path(directory, "jobs.csv"))
        benchmark_table("7 columns", build_wide_table(runs), Path(directory, "wide.csv"))
        root = write_syslog_source(Path(directory, "machine"), ROW_COUNT)
        print_trial_summary(
            "syslog, status",
            [measure_python_process("-m", "cronloop", "status", root)],
            baseline_seconds,
        )

"""`cronloop check` starts quickly enough to be a hook."""

import subprocess
import sys

from tests.helpers.sources import build_constant_runs, build_job_entry, create_home23_source


def test_check_imports_no_heavy_modules(tmp_path):
    jobs = [build_job_entry("poll"), build_job_entry("small", enabled=False)]
    runs = {"poll": build_constant_runs(200, 9), "small": build_constant_runs(1, 9)}
    source_directory = create_home23_source(tmp_path, jobs, runs)
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "cronloop",
        "check",
        source_directory,
        "--job=small",
    ]
    timings = subprocess.run(command, capture_output=True, text=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in timings.splitlines()}
    assert imported & {"pandas", "scipy.stats", "scipy.special", "matplotlib"} == {"pandas"}

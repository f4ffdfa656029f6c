import json
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest

from cronloop import Audit
from cronloop.drift import job_drift as job_drift_module
from tests.helpers.cli import run_cli
from tests.helpers.sources import build_constant_runs, build_job_entry, create_home23_source
from tests.helpers.times import DAY, END_TIME, generate_start_times

SLOWER_JOB_IDS = {f"job-{index}" for index in range(210) if index % 3}


@pytest.fixture(scope="module")
def large_mesh(tmp_path_factory):
    rng = np.random.default_rng(0)
    start_times = generate_start_times(30, interval=DAY)
    runs = {}
    for index in range(210):
        seconds = np.where(start_times > END_TIME - 10 * DAY, 1 + index % 3, 1) * rng.lognormal(
            0, 0.05, len(start_times)
        )
        runs[f"job-{index}"] = [
            (start, duration, {}) for start, duration in zip(start_times, seconds, strict=True)
        ]
    return create_home23_source(
        tmp_path_factory.mktemp("large"), [build_job_entry(name, DAY) for name in runs], runs
    )


def test_audit_and_drift_commands_agree_on_large_mesh(large_mesh):
    command = [sys.executable, "-m", "cronloop", "audit", large_mesh, "--json"]
    drift_rows = json.loads(subprocess.check_output(command))["drift"]
    assert drift_rows == run_cli("drift", large_mesh, "--json").json["drift"]
    assert {row["job_id"] for row in drift_rows if row["verdict"] == "slower"} == SLOWER_JOB_IDS


def test_what_if_and_record_reuse_cached_detection(tmp_path):
    audit = Audit.open(
        create_home23_source(tmp_path, [build_job_entry("a")], {"a": build_constant_runs(280, 9)})
    )
    with patch.object(
        job_drift_module, "detect_drift_in_samples", wraps=job_drift_module.detect_drift_in_samples
    ) as detector:
        for derived_audit in (audit.what_if(disable="a"), audit, audit.record()):
            assert derived_audit.drift[0].verdict == audit.drift[0].verdict
    assert detector.call_count == 1

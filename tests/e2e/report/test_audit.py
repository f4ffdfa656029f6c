import errno
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import nbformat
import pytest

from cronloop import Audit
from cronloop.report import write as report_writer
from cronloop.report.kernels import KernelPool
from cronloop.resources import NOTEBOOKS_DIRECTORY
from tests.helpers.cli import run_cli
from tests.helpers.files import PROJECT_ROOT, write_file
from tests.helpers.mock_schedulers import apply_home23_commands
from tests.helpers.sources import build_constant_runs, build_job_entry, create_home23_source


@pytest.fixture
def stub_kernels(monkeypatch):
    """Stub out kernels and notebook execution, for tests of the rest of the report."""

    def start_stub_notebooks(audit, notebook_paths, kernel_pool):
        return nullcontext(
            lambda: {path.name: nbformat.v4.new_notebook() for path in notebook_paths}
        )

    monkeypatch.setattr(report_writer, "start_notebooks", start_stub_notebooks)
    monkeypatch.setattr(KernelPool, "_start_kernel", lambda _: None)


def read_directory_contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_audit_writes_report_and_records_cycle(special_names_report):
    source, output_directory, _ = special_names_report
    assert sorted(path.name[:2] for path in output_directory.glob("*.ipynb")) == [
        "01",
        "02",
        "03",
        "04",
        "05",
        "06",
    ]
    assert "widget" not in "".join(
        kind
        for path in output_directory.glob("*.ipynb")
        for cell in nbformat.read(path, 4).cells
        for output in cell.get("outputs", [])
        for kind in output.get("data", [])
    )
    assert {"source", "status", "jobs", "findings", "tuning", "drift", "retirement"} <= set(
        json.loads((output_directory / "audit.json").read_text())
    )
    assert Audit.open(source).tuning.state.cycles == 1


def test_report_omits_lessons_for_user_source(special_names_report):
    cells = [
        cell
        for path in special_names_report.directory.glob("*.ipynb")
        for cell in nbformat.read(path, 4).cells
    ]
    assert not any("lesson" in cell.metadata.get("tags", []) for cell in cells)
    assert not re.search(
        "lesson|agrees|synthetic", (special_names_report.directory / "index.html").read_text()
    )


def test_failed_notebook_is_named_and_leaves_report_and_state_unchanged(
    special_names_report, tmp_path
):
    output_directory, notebook_directory = (
        shutil.copytree(special_names_report.directory, tmp_path / "out"),
        shutil.copytree(NOTEBOOKS_DIRECTORY, tmp_path / "notebooks"),
    )
    broken_notebook = nbformat.read(notebook_directory / "04_drift.ipynb", 4)
    broken_notebook.cells[3].source = "1 / 0"
    nbformat.write(broken_notebook, notebook_directory / "04_drift.ipynb")
    options = (
        "--out",
        output_directory,
        "--record",
        "--state",
        tmp_path / "state",
        "--notebooks",
        notebook_directory,
    )
    result = run_cli("audit", special_names_report.source, *options)
    assert (
        result.exit_code,
        "04_drift.ipynb" in result.stderr,
        "ZeroDivisionError" in result.stderr,
    ) == (
        3,
        True,
        True,
    )
    assert (read_directory_contents(output_directory), (tmp_path / "state").exists()) == (
        read_directory_contents(special_names_report.directory),
        False,
    )


def test_wheel_audits_example_despite_user_kernel(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=PROJECT_ROOT,
        check=True,
    )
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    write_file(
        tmp_path / "jupyter" / "kernels" / "python3" / "kernel.json",
        {"argv": ["false"], "language": "python"},
    )
    environment = os.environ | {
        "PYTHONPATH": str(tmp_path / "site"),
        "JUPYTER_PATH": str(tmp_path / "jupyter"),
    }
    run_options = {"env": environment, "check": True, "capture_output": True, "text": True}
    code = "import cronloop.resources as r; print(r.NOTEBOOKS_DIRECTORY)"
    notebooks_path = subprocess.run([sys.executable, "-c", code], **run_options).stdout
    assert notebooks_path.startswith(str(tmp_path / "site"))
    subprocess.run([sys.executable, "-m", "cronloop", "audit"], **run_options)
    page = (tmp_path / "reports" / "2026-Q3" / "index.html").read_text()
    assert all(
        expected_text in page
        for expected_text in (
            "synthetic",
            "amber at 299",
            "the adjustment is 21.85",
            "+3,664%",
            "300 − 255 is 45",
        )
    )
    assert (page.count("✓") > 10, "✗" in page) == (True, False)


@pytest.mark.usefixtures("stub_kernels")
def test_audit_diff_reports_applied_recommendations(aug2):
    first_audit = run_cli("audit", aug2, "--json").json
    changes, retired = first_audit["tuning"]["exec"]["changes"], first_audit["retirement"][0]
    apply_home23_commands(aug2, [changes[0]["command"], changes[1]["command"], retired["command"]])
    # The second report replaces the first, but keeps the same comparison baseline.
    for _ in range(2):
        audit_diff = run_cli("audit", aug2, "--json", "--as-of", "2026-08-03").json["since"]
        stretches = [item for item in audit_diff["advice"] if item["kind"] == "stretch"]
        assert [(item["applied"], item["worked"]) for item in stretches] == [
            ("applied", None)
        ] * 2 + [("not applied", None)] * 3
        assert audit_diff["zones"][0]["now"] == pytest.approx(
            298.7 - changes[0]["saving"] - changes[1]["saving"], abs=0.001
        )
        assert (audit_diff["retirement"][0]["job_id"], audit_diff["retirement"][0]["now"]) == (
            retired["job_id"],
            "removed",
        )


@pytest.mark.usefixtures("stub_kernels")
def test_audit_diff_reports_new_drift_since_given_audit(aug2, tmp_path):
    run_cli("audit", aug2, "--as-of", "2026-07-25", "--out", tmp_path / "july" / "report")
    audit_diff = run_cli(
        "audit", aug2, "--json", "--previous", tmp_path / "july" / "report" / "audit.json"
    ).json["since"]
    assert (
        audit_diff["drift"][0]["name"],
        audit_diff["drift"][0]["was"],
        audit_diff["drift"][0]["now"],
    ) == (
        "hum-drift-watch",
        "steady",
        "slower",
    )


@pytest.mark.usefixtures("stub_kernels")
def test_other_source_gets_separate_report_without_diff(aug2, tmp_path):
    run_cli("audit", aug2)
    other_source = create_home23_source(
        tmp_path / "other", [build_job_entry("a")], {"a": build_constant_runs(1)}
    )
    assert run_cli("audit", other_source, "--json").json["since"] is None
    assert len(list(tmp_path.glob("reports/2026-Q3*/index.html"))) == 2


@pytest.mark.usefixtures("stub_kernels")
def test_audit_refuses_to_overwrite_unrelated_files(tmp_path):
    write_file(tmp_path / "site" / "index.html", "mine")
    assert (
        run_cli("audit", "--out", tmp_path / "site").exit_code,
        read_directory_contents(tmp_path / "site"),
    ) == (
        2,
        {"index.html": b"mine"},
    )


@pytest.mark.usefixtures("stub_kernels")
@pytest.mark.parametrize(("zone", "exit_code"), [("amber", 1), ("red", 0)])
def test_fail_on_sets_exit_code(zone, exit_code):
    assert run_cli("audit", "--fail-on", zone).exit_code == exit_code


@pytest.mark.usefixtures("stub_kernels")
def test_audit_preserves_reports_of_other_data(aug2, tmp_path):
    days = ["2026-08-01", "2026-08-02", "2026-07-20", "2026-08-02"]
    for output_options in ([], ["--out", "named/one"]):
        for day in days:
            assert run_cli("audit", aug2, "--as-of", day, *output_options).exit_code == 0
    for directory in ("reports", "named"):
        report_dates = [
            json.loads(path.read_text())["source"]["as_of"][:10]
            for path in tmp_path.glob(f"{directory}/**/audit.json")
        ]
        assert set(report_dates) == set(days)


@pytest.mark.usefixtures("stub_kernels")
def test_audit_compares_with_format_1_file(aug2, tmp_path):
    change = {"job_id": "sensor-poll", "saving": 9, "old": {"kind": "every", "everyMs": 60_000}}
    change["new"] = {"kind": "every", "everyMs": 3_600_000}
    previous_audit = {
        "source": {"scheduler": "home23", "as_of": "2026-07-01T00:00:00+00:00"},
        "status": {"exec": {"occupancy": 310, "zone": "red"}},
        "jobs": [
            {"job_id": "sensor-poll", "name": "sensor-poll", "enabled": True, "occupancy": 90}
        ],
        "tuning": {"exec": {"predicted": 301, "changes": [change]}},
        "drift": [],
        "retirement": [],
        "actions": [{"title": "Stretch 1 job for exec", "job_id": None}],
    }
    audit_diff = run_cli(
        "audit", aug2, "--json", "--previous", write_file(tmp_path / "old.json", previous_audit)
    ).json["since"]
    assert (audit_diff["zones"][0]["zone_was"], audit_diff["advice"][0]["applied"]) == (
        "red",
        "applied",
    )


def write_notebook(path, *cell_sources):
    path.parent.mkdir(exist_ok=True)
    parameters = nbformat.v4.new_code_cell(
        "source = as_of = config = state = None", metadata={"tags": ["parameters"]}
    )
    all_cells = [
        nbformat.v4.new_markdown_cell("# Mine"),
        parameters,
        *map(nbformat.v4.new_code_cell, cell_sources),
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=all_cells), path)


def test_report_includes_custom_notebook_output(special_names_report, tmp_path):
    write_notebook(
        tmp_path / "mine" / "mine.ipynb",
        "from cronloop import Audit\njobs = Audit.open(source).tables.jobs\njobs",
        "jobs.occupancy.plot.bar(title='My own figure');",
        "print('printed', *jobs.name)",
        "from IPython.display import Markdown\nMarkdown('**bold** ' + ' '.join(jobs.name))",
        "jobs.style.highlight_max(['occupancy'])",
    )
    assert (
        run_cli(
            "audit", special_names_report.source, "--notebooks", "mine", "--out", "out"
        ).exit_code
        == 0
    )
    page = (tmp_path / "out" / "index.html").read_text()
    for expected_text in (
        "<th>fires_per_hour",
        'alt="My own figure',
        "printed &lt;script",
        "<strong>bold",
        "yellow",
    ):
        assert expected_text in page
    assert page.count("<script") == 1


def test_saved_notebook_parameters_do_not_affect_audit(special_names_report, tmp_path):
    (tmp_path / "mine").mkdir()
    for name in ("02_proportional_tuning.ipynb", "04_drift.ipynb"):
        text = (NOTEBOOKS_DIRECTORY / name).read_text()
        write_file(
            tmp_path / "mine" / name,
            text.replace("kp = None", "kp = 1.5").replace("job = None", "job = 'gone'"),
        )
    assert (
        run_cli(
            "audit", special_names_report.source, "--notebooks", "mine", "--out", "out"
        ).exit_code
        == 0
    )
    assert "takes agentTurn from 615 to 5" in (tmp_path / "out" / "index.html").read_text()


def test_killed_audit_leaves_no_prompts_on_disk(special_names_report, tmp_path):
    write_notebook(
        tmp_path / "mine" / "slow.ipynb",
        "import os, time\nopen('pid', 'w').write(str(os.getpid()))",
        "time.sleep(99)",
    )
    (tmp_path / "tmp").mkdir()
    command = [
        sys.executable,
        "-m",
        "cronloop",
        "audit",
        special_names_report.source,
        "--notebooks",
        "mine",
    ]
    process, pid_path = (
        subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path / "tmp")}),
        tmp_path / "mine" / "pid",
    )
    while process.poll() is None and not (pid_path.exists() and pid_path.read_text()):
        time.sleep(0.1)
    process.kill()
    os.kill(int(pid_path.read_text()), signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL
    assert [
        path for path in tmp_path.rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()
    ] == []


def test_kernels_use_ipc_when_temp_directory_path_is_long(tmp_path, monkeypatch):
    monkeypatch.setattr(
        tempfile, "tempdir", str(write_file(tmp_path / ("long" * 20) / "file", "").parent)
    )
    cell = nbformat.v4.new_code_cell("print('over', get_ipython().kernel.parent.transport)")
    write_file(
        tmp_path / "custom" / "a.ipynb", nbformat.writes(nbformat.v4.new_notebook(cells=[cell]))
    )
    assert (
        run_cli("audit", "--notebooks", tmp_path / "custom", "--out", tmp_path / "out").exit_code
        == 0
    )
    assert "over ipc" in (tmp_path / "out" / "index.html").read_text()


def test_ipython_is_imported_before_kernel_thread_starts():
    code = "import sys, cronloop.report.notebooks; print(sys.modules['IPython'].version_info[0])"
    assert int(subprocess.check_output([sys.executable, "-c", code])) >= 7


def test_single_sigint_stops_audit_and_kernels(tmp_path):
    """The notebooks block forever, and some are still queued when the signal arrives."""
    for index in range(os.cpu_count() + 1):
        write_pid_code = (
            f"import os, signal, threading\nopen('{index}.pid', 'w').write(str(os.getpid()))"
        )
        hang_code = "signal.signal(signal.SIGINT, signal.SIG_IGN)\nthreading.Event().wait()"
        write_notebook(tmp_path / "mine" / f"{index}.ipynb", write_pid_code, hang_code)
    command = [sys.executable, "-m", "cronloop", "audit", "--notebooks", "mine", "--out", "out"]

    def restore_default_sigint():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        command, stderr=subprocess.PIPE, preexec_fn=restore_default_sigint
    ) as process:
        pids = []
        while process.poll() is None and not any(pids):
            time.sleep(0.1)
            pids = [path.read_text() for path in tmp_path.glob("mine/*.pid")]
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate(timeout=60)
    assert (process.returncode, b"Traceback" in stderr, (tmp_path / "out").exists()) == (
        130,
        False,
        False,
    )
    for pid in filter(None, pids):
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


@pytest.mark.usefixtures("stub_kernels")
def test_disk_full_error_names_file(monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    stderr = run_cli("audit", "--out", "out").stderr
    assert stderr == "cronloop: out/audit.json: No space left on device. Free disk space.\n"

"""Runs the commands and Python examples in the README and the docs verbatim."""

import os
import re
import shlex
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from cronloop.loaders import assembly
from tests.helpers.cli import run_cli
from tests.helpers.files import PROJECT_ROOT
from tests.helpers.sources import build_constant_runs, build_job_entry, create_openclaw_source
from tests.helpers.times import END_TIME, HOUR

DOC_PAGES = [
    PROJECT_ROOT / "README.md",
    PROJECT_ROOT / "CONTRIBUTING.md",
    *sorted((PROJECT_ROOT / "docs").glob("*.md")),
]


def list_code_blocks(language):
    return [
        block
        for page in DOC_PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
    ]


def list_documented_commands(program):
    lines = [
        shlex.split(line, comments=True)
        for block in list_code_blocks("sh")
        for line in block.splitlines()
    ]
    return [argv for argv in lines if argv[0] == program]


@pytest.fixture
def home(tmp_path, monkeypatch):
    create_openclaw_source(
        tmp_path / ".openclaw",
        [build_job_entry("digest", kind="agentTurn")],
        {"digest": build_constant_runs(30)},
    )
    # Freeze the clock, so that the logs are not stale.
    monkeypatch.setattr(assembly, "time", SimpleNamespace(time=lambda: END_TIME + HOUR))
    for name in ("data", "notebooks"):
        (tmp_path / name).symlink_to(PROJECT_ROOT / name)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("code", list_code_blocks("python"))
def test_python_example_output_matches_comments(code, capsys):
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", code)


@pytest.mark.usefixtures("home")
@pytest.mark.parametrize("argv", list_documented_commands("cronloop"), ids=" ".join)
def test_documented_cronloop_command_succeeds(argv, monkeypatch):
    monkeypatch.setattr("jupyterlab.labapp.LabApp.launch_instance", lambda _: None)
    with patch.dict(os.environ):
        result = run_cli(*argv[1:])
    assert (result.exit_code, result.stderr.count("cronloop:"), bool(result.stdout)) == (0, 0, True)


@pytest.mark.parametrize("argv", list_documented_commands("papermill"), ids=" ".join)
def test_documented_papermill_command_succeeds(argv, home):
    subprocess.run(
        [sys.executable, "-m", *argv],
        env=os.environ | {"JUPYTER_PREFER_ENV_PATH": "1"},
        check=True,
    )
    assert "hum-drift-watch: slower" in (home / "out.ipynb").read_text()


@pytest.mark.parametrize(
    "argv", [argv for argv in list_documented_commands("make") if argv[1] == "audit"], ids=" ".join
)
def test_documented_make_command_writes_report(argv, home):
    if not (PROJECT_ROOT / ".venv" / ".installed").exists():
        pytest.skip("it would install .venv; run the tests with make test")
    subprocess.run(
        [*argv, f"OUT={home / 'out'}", "--old-file=.venv/.installed"], cwd=PROJECT_ROOT, check=True
    )
    assert ("digest" if argv[2:] else "amber at 299") in (home / "out" / "index.html").read_text()


@pytest.mark.parametrize("page", DOC_PAGES, ids=lambda page: page.name)
def test_doc_links_resolve_to_files(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []

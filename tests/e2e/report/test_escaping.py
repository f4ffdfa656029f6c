"""User-supplied text is escaped, and private data is excluded from the output."""

import base64
import csv
import json
import re
import subprocess
from xml.etree import ElementTree

import mistune

from cronloop.loaders.home23 import Home23
from tests.helpers.cli import run_cli
from tests.helpers.jobs import SPECIAL_JOB_NAMES, build_hourly_job

PRINTABLE_NAMES = SPECIAL_JOB_NAMES[:-1]  # the last name has a control character, which is escaped


def test_report_excludes_prompts_output_and_chat_ids(special_names_report):
    root, output_directory, result = special_names_report
    files = [*output_directory.iterdir(), *(root / "workspace" / "cron").iterdir()]
    # This file stores the definitions of retired jobs, and only its owner can read it.
    assert [path.name for path in files if b"SECRET" in path.read_bytes()] == [
        "cronloop-retired.json"
    ]
    assert "Glyph" not in result.stderr + "".join(
        path.read_text() for path in output_directory.glob("*.ipynb")
    )


def test_figures_contain_names_as_text(special_names_report):
    encoded_svgs = re.findall(
        r"data:image/svg\+xml;base64,([^\"]+)",
        (special_names_report.directory / "index.html").read_text(),
    )
    texts = {
        node.text
        for encoded_svg in encoded_svgs
        for node in ElementTree.fromstring(base64.b64decode(encoded_svg)).iter()
    }
    assert all(
        any(name in (text or "") for text in texts)
        for name in [*PRINTABLE_NAMES[1:], "[red]*天气* 🌦"]
    )


def test_csv_escapes_formula_cells(special_names_report):
    for name in ("jobs", "drift", "tuning"):
        with (special_names_report.directory / f"{name}.csv").open(
            encoding="utf-8-sig", newline=""
        ) as file:
            assert {"'=1+1", "a|b", "'; rm -rf ~"} <= {row["name"] for row in csv.DictReader(file)}


def test_retirement_log_escapes_names(special_names_report):
    page = mistune.html(
        (special_names_report.source / "workspace" / "cron" / "retirement-log.md").read_text()
    )
    headings = " ".join(node.text for node in ElementTree.fromstring(f"<p>{page}</p>").iter("h2"))
    assert all(f"{name} old" in headings for name in PRINTABLE_NAMES)


def test_printed_commands_quote_job_ids(special_names_report):
    commands = [
        line
        for line in run_cli("tune", special_names_report.source).stdout.splitlines()
        if " openclaw cron " in line
    ]
    script = 'openclaw() { printf "%s\\n" "$3"; }; rm() { echo ran rm; }\n' + "\n".join(commands)
    job_ids = subprocess.run(
        ["sh", "-c", script], capture_output=True, text=True, check=True
    ).stdout.splitlines()
    assert set(job_ids) == {*PRINTABLE_NAMES, "[red]*天气* 🌦\x1b[2J"}


def test_terminal_output_escapes_markup_and_control_codes(special_names_report):
    assert "[red]*天气* 🌦\\x1b[2J" in run_cli("status", special_names_report.source).stdout


def test_tool_call_is_json_without_shell_expansions():
    call = Home23().format_job_command("remove", build_hourly_job('$(id) `id` "x"'))
    assert json.loads(call.removeprefix("cron_delete")) == {"job_id": '$(id) `id` "x"'}
    assert not set(call) & set("$`")

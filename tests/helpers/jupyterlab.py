"""Helpers that drive `cronloop lab` in a real browser."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlparse

from playwright.sync_api import expect

from tests.helpers.files import write_file

JUPYTER_CONFIG = {
    "ServerApp": {"open_browser": False, "port": 0},
    "LabApp": {
        "expose_app_in_browser": True,
        "news_url": None,
        "extension_manager": "readonly",
        "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
    },
}
expect.set_options(timeout=60_000)


@contextmanager
def open_jupyterlab(browser, home_directory, *arguments):
    """Start `cronloop lab` and yield its page. Assert that the page requests only 127.0.0.1."""
    write_file(home_directory / ".jupyter" / "jupyter_lab_config.json", JUPYTER_CONFIG)
    command = [sys.executable, "-m", "cronloop", "lab", *arguments]
    popen_options = {"cwd": home_directory, "env": os.environ | {"HOME": str(home_directory)}}
    requested_hosts = set()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **popen_options) as server:
        try:
            url_matches = (re.search(r"http://127\S+\?token=\w+", line) for line in server.stderr)
            page = browser.new_page(viewport={"width": 1400, "height": 1500})
            page.on("request", lambda request: requested_hosts.add(urlparse(request.url).hostname))
            url = next(filter(None, url_matches))[0]
            wait_for_port(urlparse(url).port)
            page.goto(url)
            expect(page.get_by_text("| Idle")).to_be_visible()
            yield page
            page.close()
        finally:
            server.send_signal(signal.SIGTERM)
            server.communicate()
    assert requested_hosts - {None} == {"127.0.0.1"}


def wait_for_port(port):
    """Wait until `port` accepts connections: Jupyter prints its URL just before it listens."""
    for _ in range(300):
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)


def run_all_cells(page):
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")


@contextmanager
def run_temporary_cell(page, code):
    """Run `code` in a new last cell, yield its output area, and then delete the cell."""
    page.evaluate(
        """async source => {
            const notebook = jupyterapp.shell.currentWidget.content;
            notebook.model.sharedModel.addCell({cell_type: 'code', source});
            notebook.deselectAll();
            notebook.activeCellIndex = notebook.widgets.length - 1;
            await jupyterapp.commands.execute('notebook:run-cell');
            await notebook.scrollToItem(notebook.activeCellIndex);
        }""",
        code,
    )
    yield page.locator(".jp-NotebookPanel:visible .jp-mod-active .jp-Cell-outputArea")
    page.evaluate("jupyterapp.commands.execute('notebook:delete-cell')")

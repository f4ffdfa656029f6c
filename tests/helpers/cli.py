"""An in-process CLI runner."""

import contextlib
import io
import json
from dataclasses import dataclass
from unittest.mock import patch

from cronloop import cli


@dataclass
class CliResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def run_cli(*arguments):
    """Run the CLI with `arguments` in this process."""
    stdout, stderr = (
        io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True),
        io.StringIO(),
    )
    exit_code = 0
    with (
        patch("sys.argv", ["cronloop", *map(str, arguments)]),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        try:
            cli.main()
        except SystemExit as exit_error:
            exit_code = exit_error.code
    return CliResult(exit_code, stdout.buffer.getvalue().decode(), stderr.getvalue())

"""Locations of this installation's notebooks, example data and executable."""

import os
import shutil
import sys
from functools import cache
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).resolve().parent
_BUNDLED_DIRECTORY = _PACKAGE_DIRECTORY / "bundled"  # exists in an installation, not a checkout
_RESOURCE_ROOT = _BUNDLED_DIRECTORY if _BUNDLED_DIRECTORY.is_dir() else _PACKAGE_DIRECTORY.parent

NOTEBOOKS_DIRECTORY = _RESOURCE_ROOT / "notebooks"
EXAMPLE_NOTEBOOK = "00_aug2_worked_example.ipynb"
EXPLORER_NOTEBOOK = "07_explore.ipynb"
BUDGET_NOTEBOOK = "08_budget.ipynb"  # a report includes the bill without this notebook
DEFAULT_EXAMPLE_DIRECTORY = _RESOURCE_ROOT / "data" / "aug2"
EXAMPLE_DIRECTORIES = {
    "aug2": DEFAULT_EXAMPLE_DIRECTORY,
    "agents": _RESOURCE_ROOT / "data" / "agents",
}

# Set in a kernel whose standard input is the pickled audit.
PICKLED_AUDIT_ENV_VAR = "CRONLOOP_PICKLED_AUDIT"


def is_report_kernel() -> bool:
    """Return whether this process is executing a notebook for `cronloop audit`."""
    return PICKLED_AUDIT_ENV_VAR in os.environ


@cache
def get_cronloop_argv(for_crontab: bool) -> list[str]:
    """Return the argv prefix that runs this installation of cronloop.

    The command is not on the PATH after `make`, nor in a crontab.
    """
    script_path = Path(sys.executable).with_name("cronloop")
    path_executable = shutil.which("cronloop")
    if for_crontab or not script_path.exists():
        return [sys.executable, "-m", "cronloop"]
    return (
        ["cronloop"]
        if path_executable and script_path.samefile(path_executable)
        else [str(script_path)]
    )


def find_example_directory(source: object, working_directory: str = "") -> Path | None:
    """Return the directory of the example that `source` names, or None.

    "agents" names an example only if `working_directory` has no entry of that name.
    """
    if source is None or source in ("", "aug2"):
        return DEFAULT_EXAMPLE_DIRECTORY
    return (
        EXAMPLE_DIRECTORIES["agents"]
        if source == "agents" and not Path(working_directory, "agents").exists()
        else None
    )

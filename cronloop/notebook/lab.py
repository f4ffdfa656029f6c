"""Opens copies of the notebooks in JupyterLab, so that exploring never changes an audit."""

import hashlib
import json
import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

# Lazy, because the import reads environment variables that `run_jupyter_lab` must set first.
lazy from jupyterlab.labapp import LabApp

from cronloop.model import attach_path_to_os_error
from cronloop.notebook.session import LAB_ENV_PREFIX
from cronloop.report.sockets import HAS_UNIX_SOCKETS, get_socket_parent_directory
from cronloop.resources import EXPLORER_NOTEBOOK, NOTEBOOKS_DIRECTORY
from cronloop.storage.audit_paths import AuditPaths

WORKING_COPY_DIRECTORY = Path("cronloop-notebooks")
_DIGESTS_FILENAME = ".originals"  # stores each notebook's digest at the time of copying


def run_jupyter_lab(paths: AuditPaths, directory: Path) -> None:
    """Run JupyterLab in this process, passing the source to its kernels in the environment."""
    settings = {
        "source": paths.source_argument or "",
        "directory": str(Path.cwd()),
        **paths.open_options,
    }
    os.environ.update({LAB_ENV_PREFIX + name.upper(): value for name, value in settings.items()})
    # Otherwise the user's python3 kernel, which lacks cronloop, may take precedence.
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"
    arguments = [str(directory.resolve()), f"--LabApp.default_url=/lab/tree/{EXPLORER_NOTEBOOK}"]
    with TemporaryDirectory(prefix="lab-", dir=get_socket_parent_directory()) as socket_directory:
        if HAS_UNIX_SOCKETS:
            os.environ["JUPYTER_RUNTIME_DIR"] = socket_directory
            arguments.append("--KernelManager.transport=ipc")
            arguments.append("--allow-root")  # reading cron's system log requires root
        sys.stdout.flush()
        LabApp.launch_instance(arguments)


def refresh_notebook_copies(directory: Path) -> list[str]:
    """Copy the bundled notebooks to `directory`, except edited copies; return their names."""
    directory.mkdir(exist_ok=True)
    digests_path = directory / _DIGESTS_FILENAME
    edited_names = []
    original_digests = set(digests_path.read_text().split() if digests_path.exists() else [])
    for notebook_path in sorted(NOTEBOOKS_DIRECTORY.glob("*.ipynb")):
        copy_path = directory / notebook_path.name
        original_digests.add(_hash_notebook_cell_sources(notebook_path))
        if copy_path.exists() and _hash_notebook_cell_sources(copy_path) not in original_digests:
            edited_names.append(copy_path.name)
        else:  # recopy, because its saved output may be from another source
            with attach_path_to_os_error(copy_path):
                shutil.copyfile(notebook_path, copy_path)
    digests_path.write_text("\n".join(sorted(original_digests)))
    return edited_names


def _hash_notebook_cell_sources(notebook_path: Path) -> str:
    """Hash only the cell sources, so that saving a notebook's output does not count as an edit."""
    try:
        sources = [
            "".join(cell["source"]) for cell in json.loads(notebook_path.read_bytes())["cells"]
        ]
    except ValueError, LookupError, TypeError:
        return "not a notebook"
    serialized = json.dumps([cell for cell in sources if cell.strip()])
    return hashlib.sha256(serialized.encode()).hexdigest()[:12]

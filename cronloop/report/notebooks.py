"""Executes the notebooks on one audit, concurrently with page rendering.

The bundled notebooks share a kernel, because starting one costs more than running them all. Each
custom notebook gets a new kernel.
"""

import logging
import os
import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from tempfile import gettempdir
from typing import Any

# Starting a kernel imports IPython in another thread. Matplotlib, which renders the page
# concurrently, fails if IPython is only partially imported.
import IPython  # noqa: F401
import nbformat
import papermill
from jupyter_core.utils import ensure_event_loop
from nbformat import NotebookNode
from papermill.iorw import load_notebook_node
from papermill.parameterize import parameterize_notebook

from cronloop.audit import Audit
from cronloop.model import InputError, NotebookError, attach_path_to_os_error
from cronloop.report.kernels import NO_NOTEBOOKS_MESSAGE, KernelPool
from cronloop.report.sections import has_tag
from cronloop.resources import (
    BUDGET_NOTEBOOK,
    EXAMPLE_NOTEBOOK,
    EXPLORER_NOTEBOOK,
    NOTEBOOKS_DIRECTORY,
)
from cronloop.storage.audit_paths import AuditPaths

type ExecutedNotebooks = dict[str, NotebookNode]  # by file name
_KERNEL_OPTIONS: dict[str, Any] = {"kernel_name": "python3", "language": "python"}
# Exceptions raised by a dead kernel or a malformed notebook.
_EXECUTION_ERRORS = (RuntimeError, ValueError, LookupError, TypeError, AttributeError)


def list_report_notebooks(directory: Path, paths: AuditPaths) -> list[Path]:
    """List the notebooks to run in `directory`. The worked example runs only in its own report."""
    excluded_names = [EXPLORER_NOTEBOOK, BUDGET_NOTEBOOK]
    if paths.example_name != "aug2":
        excluded_names.append(EXAMPLE_NOTEBOOK)
    notebook_paths = [
        path for path in sorted(directory.glob("[!.]*.ipynb")) if path.name not in excluded_names
    ]
    if not notebook_paths:
        raise InputError(f"{directory}: {NO_NOTEBOOKS_MESSAGE}")
    return notebook_paths


@contextmanager
def start_notebooks(
    audit: Audit, notebook_paths: list[Path], kernel_pool: KernelPool
) -> Iterator[Callable[[], ExecutedNotebooks]]:
    """Start the notebooks in worker threads, and yield a function that waits for the results."""
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    batches = (
        [notebook_paths]
        if kernel_pool.notebook_directory == NOTEBOOKS_DIRECTORY
        else [[path] for path in notebook_paths]
    )
    with attach_path_to_os_error(Path(gettempdir())):
        pickle.dump(audit, kernel_pool.audit_file, pickle.HIGHEST_PROTOCOL)
        kernel_pool.audit_file.flush()
    with ThreadPoolExecutor(os.cpu_count()) as executor:
        futures = [
            executor.submit(_run_notebook_batch, batch, audit.paths, kernel_pool)
            for batch in batches
        ]

        def wait_for_notebooks() -> ExecutedNotebooks:
            executed: ExecutedNotebooks = {}
            for future in futures:
                executed |= future.result()
            return executed

        try:
            yield wait_for_notebooks
        finally:
            kernel_pool.close()  # else the executor waits for notebooks after Ctrl-C or a failure


def _run_notebook_batch(
    notebook_paths: list[Path], paths: AuditPaths, kernel_pool: KernelPool
) -> ExecutedNotebooks:
    """Execute `notebook_paths` as one merged notebook, then split the cells back by notebook."""
    filenames: list[str] = []  # the notebook filename of each cell
    try:
        notebooks = {path.name: _prepare_notebook(path, paths) for path in notebook_paths}
        merged = deepcopy(notebooks[notebook_paths[0].name])
        merged.cells = []
        for filename, notebook in notebooks.items():
            filenames += [filename] * len(notebook.cells)
            merged.cells += notebook.cells
            notebook.cells = []
        for index, cell in enumerate(merged.cells):
            cell.id = f"cell-{index}"
        merged = _execute_notebook(merged, kernel_pool)
    except papermill.PapermillExecutionError as error:
        filename = filenames[error.cell_index]
        cause = f"failed in cell {error.cell_index - filenames.index(filename) + 1}"
        raise _build_notebook_error(f"{filename} {cause}: {error.ename}: {error.evalue}") from None
    except _EXECUTION_ERRORS as error:
        names = ", ".join(path.name for path in notebook_paths)
        raise _build_notebook_error(f"{names} could not be run: {error}") from None

    for filename, cell in zip(filenames, merged.cells, strict=True):
        notebooks[filename].cells.append(cell)
    return notebooks


def _build_notebook_error(cause: str) -> NotebookError:
    return NotebookError(f"{cause}. No report was written.")


def _prepare_notebook(path: Path, paths: AuditPaths) -> NotebookNode:
    """Load a notebook with the audit's parameters. Drop its lesson unless the source is aug2."""
    notebook = load_notebook_node(nbformat.read(path, as_version=4))
    if paths.example_name != "aug2":
        notebook.cells = [cell for cell in notebook.cells if not has_tag(cell, "lesson")]
    reset_names = ["as_of", "config", "state"]
    if (NOTEBOOKS_DIRECTORY / path.name).exists():
        reset_names += ["job", "before", "after"]  # values saved while exploring may not apply
    parameters = {
        "source": paths.source_argument,
        **dict.fromkeys(reset_names),
        **paths.open_options,
    }
    prepared: NotebookNode = parameterize_notebook(notebook, parameters, **_KERNEL_OPTIONS)
    return prepared


def _execute_notebook(notebook: NotebookNode, kernel_pool: KernelPool) -> NotebookNode:
    loop = ensure_event_loop()  # replaces any loop that this thread has closed
    try:
        with kernel_pool.acquire_kernel() as kernel:
            executed: NotebookNode = papermill.execute_notebook(
                notebook,
                None,
                km=kernel,
                progress_bar=False,
                request_save_on_cell_execute=False,
                **_KERNEL_OPTIONS,
            )
    finally:
        loop.close()
    return executed

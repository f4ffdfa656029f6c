"""Jupyter kernels for an audit. The first starts before the logs are read; none outlives it."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile, mkdtemp
from threading import Lock
from typing import IO

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from cronloop.model import InputError
from cronloop.report.sockets import HAS_UNIX_SOCKETS, get_socket_parent_directory
from cronloop.resources import NOTEBOOKS_DIRECTORY, PICKLED_AUDIT_ENV_VAR

NO_NOTEBOOKS_MESSAGE = "holds no notebooks. Give --notebooks a directory of them."
_STARTUP_ARGUMENT = (
    "--IPKernelApp.exec_lines=__import__('cronloop.notebook').notebook.display.configure_display()"
)


class KernelPool:
    """Kernels that use this interpreter, ignore the user's kernels and profiles, and open no port.

    Each runs in `notebook_directory`, with `audit_file` as its standard input.
    """

    def __init__(
        self, notebook_directory: Path, audit_file: IO[bytes], work_directory: str
    ) -> None:
        self.notebook_directory = notebook_directory
        self.audit_file = audit_file
        self._work_directory = work_directory
        self._lock = Lock()
        self._is_closed = False
        self._running_kernels: list[KernelManager] = []
        self._idle_kernels = [self._start_kernel()]

    @contextmanager
    def acquire_kernel(self) -> Iterator[KernelManager]:
        """Yield a kernel that has executed nothing yet, and stop it on exit."""
        with self._lock:
            if self._is_closed:
                raise RuntimeError("the audit has ended")
            kernel = self._idle_kernels.pop() if self._idle_kernels else self._start_kernel()
        try:
            yield kernel
        finally:
            self._stop_kernel(kernel)

    def close(self) -> None:
        """Kill every kernel, including busy ones."""
        with self._lock:
            self._is_closed = True
        for kernel in list(self._running_kernels):
            self._stop_kernel(kernel)

    def _start_kernel(self) -> KernelManager:
        kernel_directory = Path(mkdtemp(dir=self._work_directory))
        kernel = KernelManager(
            kernel_name="python3",
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
            client_class="jupyter_client.asynchronous.AsyncKernelClient",
            connection_file=str(kernel_directory / "kernel.json"),
        )
        if HAS_UNIX_SOCKETS:
            kernel.transport = "ipc"
            kernel.ip = str(kernel_directory / "kernel")
        environment = os.environ | {
            PICKLED_AUDIT_ENV_VAR: "1",
            "IPYTHONDIR": str(kernel_directory),
            "PYDEVD_DISABLE_FILE_VALIDATION": "1",
            "MPLBACKEND": "module://matplotlib_inline.backend_inline",
            "OPENBLAS_NUM_THREADS": "1",  # the other cores are busy
        }
        kernel.start_kernel(
            extra_arguments=[_STARTUP_ARGUMENT, "--HistoryManager.enabled=False"],
            env=environment,
            cwd=str(self.notebook_directory),
            stdin=self.audit_file,
            stderr=subprocess.DEVNULL,
        )
        self._running_kernels.append(kernel)
        return kernel

    def _stop_kernel(self, kernel: KernelManager) -> None:
        with self._lock:
            if kernel in self._running_kernels:
                self._running_kernels.remove(kernel)
                kernel.shutdown_kernel(now=True)


@contextmanager
def start_kernel_pool(custom_directory: Path | None) -> Iterator[KernelPool]:
    """Yield a pool for the notebooks in `custom_directory`, or the bundled ones if it is None."""
    notebook_directory = (
        custom_directory.expanduser().resolve() if custom_directory else NOTEBOOKS_DIRECTORY
    )
    if not notebook_directory.is_dir():
        raise InputError(f"{notebook_directory}: {NO_NOTEBOOKS_MESSAGE}")
    # The pickled audit contains prompts, so its file is anonymous and cannot be left on disk.
    with (
        TemporaryFile() as audit_file,
        TemporaryDirectory(dir=get_socket_parent_directory()) as work_directory,
    ):
        kernel_pool = KernelPool(notebook_directory, audit_file, work_directory)
        try:
            yield kernel_pool
        finally:
            kernel_pool.close()

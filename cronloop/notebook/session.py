"""Opens a notebook's audit from its parameters, from `cronloop lab` or from `cronloop audit`."""

import mmap
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from functools import cache
from pathlib import Path

from IPython.core.getipython import get_ipython

from cronloop.audit import Audit
from cronloop.messages.budgets import describe_source_counts_and_age, render_data_notes
from cronloop.model import DEFAULT_AGENT_CEILINGS, SPENDING_MEASURES
from cronloop.notebook.display import configure_display, display_blocks, say
from cronloop.resources import EXAMPLE_DIRECTORIES, find_example_directory, is_report_kernel
from cronloop.storage.audit_paths import OptionalPath

LAB_ENV_PREFIX = "CRONLOOP_LAB_"
_EXAMPLE_LABELS = {"aug2": "the synthetic Aug 2 example", "agents": "the synthetic agents example"}
_initial_variable_names: set[str] = set()  # defined before the first audit was opened
_stashed_variables: dict[str, object] = {}


def open_audit(
    source: OptionalPath = None,
    as_of: str | date | None = None,
    config: OptionalPath = None,
    state: OptionalPath = None,
    **knobs: object,
) -> Audit:
    """Open a notebook's audit.

    Parameters
    ----------
    source, as_of, config, state
        As for `Audit.open`. None uses the value given to `cronloop lab`.
    **knobs
        Config keys that override the config file.

    Returns
    -------
    Audit
        In a report, the audit being reported, regardless of the arguments.
    """
    configure_display()
    if is_report_kernel():
        return _unpickle_audit_from_stdin()
    if source is None:  # the `as_of` and `state` given to `lab` apply only to its source
        source = _get_lab_environment_variable("source")
        as_of = as_of or _get_lab_environment_variable("as_of")
        state = state or _get_lab_environment_variable("state")
    if config is None:
        config = _get_lab_environment_variable("config")
    with _stash_notebook_variables():
        audit = Audit.open(
            _resolve_lab_path(source), as_of, _resolve_lab_path(config), _resolve_lab_path(state)
        )
        return audit.with_policy(**knobs)


@contextmanager
def _stash_notebook_variables() -> Iterator[None]:
    """Hide notebook variables until the block succeeds, so no later cell uses an earlier source."""
    shell = get_ipython()
    namespace = shell.user_ns if shell else {}
    if not _initial_variable_names:
        _initial_variable_names.update(namespace)
    for name in namespace.keys() - _initial_variable_names:
        if not name.startswith("_"):
            _stashed_variables[name] = namespace.pop(name)
    yield
    namespace.update(_stashed_variables | namespace)
    _stashed_variables.clear()


def for_lesson(audit: Audit, is_enough: object, needs: str, example: str = "aug2") -> Audit:
    """Select the audit for a lesson, and display which one was selected.

    Parameters
    ----------
    audit : Audit
        The user's audit.
    is_enough : object
        Truthy if `audit` has the data that the lesson requires.
    needs : str
        A description of that requirement, for the message.
    example : {"aug2", "agents"}
        The fallback example.

    Returns
    -------
    Audit
        `audit` if `is_enough`, otherwise the example. It has no ceiling on tokens or cost.
    """
    audit = audit.with_policy(ceilings=dict.fromkeys(SPENDING_MEASURES))
    if is_enough:
        source_name = audit.paths.example_name
        say(f"This lesson uses {_EXAMPLE_LABELS[source_name] if source_name else 'your own jobs'}.")
        return audit
    say(
        f"This lesson needs {needs}, so it uses {_EXAMPLE_LABELS[example]},",
        "under the doctrine's ceilings.",
    )
    example_audit = Audit.open(EXAMPLE_DIRECTORIES[example])
    return Audit(
        example_audit.mesh,
        audit.policy.replace(machine="agent", ceilings=DEFAULT_AGENT_CEILINGS),
        example_audit.paths,
    )


def header(audit: Audit) -> None:
    """Display an audit's source, config file, log freshness and data notes.

    Parameters
    ----------
    audit : Audit
        The audit to describe.
    """
    paths = audit.paths
    config_text = f"the config {paths.config_path}" if paths.config_path else "no config file"
    say(
        paths.example_note,
        f"The source is {paths.source_argument}, with {config_text}.",
        describe_source_counts_and_age(audit.mesh),
    )
    lab_source = _get_lab_environment_variable("source")
    if lab_source and lab_source != paths.source_argument:
        say(f"That is this notebook's own. For {lab_source}, set source to None.")
    display_blocks(render_data_notes(list(audit.mesh.notes)))


@cache
def _unpickle_audit_from_stdin() -> Audit:
    """Unpickle the audit that `cronloop audit` passes on the kernel's standard input."""
    stdin_descriptor = os.dup(0)  # on Windows, mmap treats descriptor 0 as no file
    with mmap.mmap(stdin_descriptor, 0, access=mmap.ACCESS_READ) as buffer:
        audit: Audit = pickle.loads(buffer)
    os.close(stdin_descriptor)
    return audit


def _get_lab_environment_variable(name: str) -> str | None:
    return os.environ.get(LAB_ENV_PREFIX + name.upper())


def _resolve_lab_path(path: OptionalPath) -> OptionalPath:
    """Resolve `path` against the directory where `lab` started; kernels start in the notebook's."""
    lab_directory = _get_lab_environment_variable("directory") or ""
    if not path or find_example_directory(path, lab_directory):
        return path
    return Path(lab_directory, Path(str(path)).expanduser())

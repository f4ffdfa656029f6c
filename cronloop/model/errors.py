"""The errors that cronloop shows to its users."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import UnionType


class InputError(Exception):
    """Invalid user input.

    The message names the file, the cause and the fix. An argument is written as `run_time=`.
    """

    def _render_traceback_(self) -> list[str]:
        """Return the lines that Jupyter shows instead of a traceback."""
        return [str(self)]


class NotebookError(Exception):
    """A failure in an audit notebook. The message names the notebook and the cause."""


def validate_argument_type(
    name: str, value: object, expected_type: type | UnionType, expected_description: str
) -> None:
    """Raise `InputError` unless `value`, the argument `name`, is an `expected_type`."""
    if not isinstance(value, expected_type):
        has_short_repr = isinstance(value, float | int | None)
        actual_description = repr(value) if has_short_repr else f"a {type(value).__name__}"
        raise InputError(f"`{name}=` must be {expected_description}, not {actual_description}.")


def validate_argument_choice(name: str, value: str, choices: Collection[str]) -> None:
    """Raise `InputError` unless `value`, the argument `name`, is in `choices`."""
    if value not in choices:
        raise InputError(f"`{name}=`: {value!r} is not one of {', '.join(choices)}.")


@contextmanager
def attach_path_to_os_error(path: Path) -> Iterator[None]:
    """Re-raise any `OSError` with `path` as its filename, since a disk-full error has none."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None

"""Path predicates that raise PermissionError for an inaccessible directory.

pathlib's `is_file`, `is_dir` and `exists` return False in that case, so the directory would appear
to be empty.
"""

import stat
from pathlib import Path


def _get_file_mode(path: Path) -> int:
    try:
        return path.stat().st_mode
    except PermissionError:
        raise
    except OSError, ValueError:  # a missing or invalid path
        return 0


def exists(path: Path) -> bool:
    return _get_file_mode(path) != 0


def is_file(path: Path) -> bool:
    return stat.S_ISREG(_get_file_mode(path))


def is_dir(path: Path) -> bool:
    return stat.S_ISDIR(_get_file_mode(path))

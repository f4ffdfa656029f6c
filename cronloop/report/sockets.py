"""Location of kernel sockets. A Unix socket in a private directory opens no port to other users."""

import os
from pathlib import Path
from tempfile import gettempdir

HAS_UNIX_SOCKETS = os.name == "posix"
_MAX_DIRECTORY_BYTES = 30  # a socket's full path must fit in 104 bytes on macOS


def get_socket_parent_directory() -> Path:
    """Return the parent for a private socket directory. The macOS default path is too long."""
    temp_directory = gettempdir()
    is_short = len(os.fsencode(temp_directory)) <= _MAX_DIRECTORY_BYTES
    return Path(temp_directory if is_short or not HAS_UNIX_SOCKETS else "/tmp")

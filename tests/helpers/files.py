"""The project's root directory, and writers of text and JSON files."""

import json
from pathlib import Path

PROJECT_ROOT = Path(__file__).resolve().parents[2]


def write_file(path, content):
    """Write `content` to `path`, as JSON unless it is a string, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def write_json_lines(path, records):
    return write_file(path, "".join(json.dumps(record) + "\n" for record in records))

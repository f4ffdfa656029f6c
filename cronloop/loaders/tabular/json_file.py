"""Reading of the runs in a JSON or JSON Lines file, wherever the document nests them."""

import json
import re
from collections.abc import Callable
from functools import cache
from itertools import zip_longest
from typing import IO, Any

import pandas as pd

from cronloop.loaders.fields import coerce_dict
from cronloop.loaders.tabular.headers import list_role_headers, normalize_label
from cronloop.loaders.tabular.raw_table import RawTable
from cronloop.model import CsvLayout, InputError

type KeyedRun = tuple[tuple[str, ...], dict[str, Any]]  # the keys that lead to a run, and the run

MAX_JSON_BYTES = 2**30
_MAX_MALFORMED_LINE_COUNT = 100
_VALUE_START_PATTERN = re.compile(r"[^\s\0\ufeff,]")


def read_json_table(
    file: IO[bytes], layout: CsvLayout, is_line_delimited: bool = False
) -> RawTable:
    """Return a row for each run. A nested field gets a column such as `usage.input_tokens`."""
    data = file.read(MAX_JSON_BYTES + 1)
    if len(data) > MAX_JSON_BYTES:
        raise InputError(f"it is over the limit of {MAX_JSON_BYTES >> 30} GB. Use CSV or Parquet.")
    text = data.decode(layout.encoding or json.detect_encoding(data))
    documents, malformed_lines = _decode_documents(text, is_line_delimited)

    # A Kubernetes object has its times under `status`, and is recognized by its `spec`.
    run_keys = {"spec", *list_role_headers("start", layout), *list_role_headers("end", layout)}

    @cache
    def is_run(keys: tuple[str, ...]) -> bool:
        return not run_keys.isdisjoint(map(normalize_label, keys))

    # A sole document may be a wrapper with a timestamp of its own, so its children come first.
    keyed_runs = _find_runs(documents[0], is_run) if len(documents) == 1 else []
    keyed_runs = keyed_runs or _find_runs(documents, is_run)
    if not keyed_runs:
        raise InputError(
            "it has no runs: no object has a start time. Export it again, name that field start, "
            "or map your own under [csv.columns] in the config."
        )
    key_paths, runs = zip(*keyed_runs, strict=True)
    if len(runs) == 1 and all(isinstance(value, dict | list) for value in runs[0].values()):
        return RawTable(pd.DataFrame(runs[0]))  # by column, as pandas writes by default
    table = pd.json_normalize(list(runs), max_level=1)
    # Repeated keys name the jobs, and unique keys identify the runs.
    for keys in zip_longest(*key_paths):
        header = "id" if len(set(keys)) == len(keys) else "name"
        if len(set(keys)) > 1 and header not in table:
            table[header] = keys
    first_keys = tuple(coerce_dict(documents[0]))
    if not is_run(first_keys) and any(
        set(first_keys).isdisjoint(coerce_dict(page)) for page in documents if first_keys
    ):
        raise InputError(
            "one of its pages has no field of the first page. Is it an error? Export it again."
        )
    record_numbers = pd.RangeIndex(1, len(runs) + len(malformed_lines) + 1).difference(
        malformed_lines
    )
    return RawTable(
        table.set_axis(record_numbers[: len(runs)]), malformed_lines=tuple(malformed_lines)
    )


def _decode_documents(text: str, is_line_delimited: bool) -> tuple[list[Any], list[int]]:
    """Return the consecutive JSON values in `text`, and the numbers of its malformed lines."""
    decoder = json.JSONDecoder(strict=False)
    documents = []
    malformed_lines: list[int] = []
    position = 0
    while match := _VALUE_START_PATTERN.search(text, position):
        try:
            document, position = decoder.raw_decode(text, match.start())
            documents.append(document)
        except json.JSONDecodeError:
            if not is_line_delimited or len(malformed_lines) == _MAX_MALFORMED_LINE_COUNT:
                raise
            malformed_lines.append(text.count("\n", 0, match.start()) + 1)
            position = text.find("\n", match.start()) + 1 or len(text)
    return documents, malformed_lines


def _find_runs(
    value: Any, is_run: Callable[[tuple[str, ...]], bool], key_path: tuple[str, ...] = ()
) -> list[KeyedRun]:
    """Return the children of `value` if they are runs, or the runs below it if those are more.

    `is_run` tests the keys of an object. The siblings of a run count as runs, so that none is lost.
    """
    if isinstance(value, list):  # a container of runs in a list may have its job's name
        children = [(str(coerce_dict(child).get("name", "")), child) for child in value]
    else:
        children = list(coerce_dict(value).items())
    containers = [(key, child) for key, child in children if not is_run(tuple(coerce_dict(child)))]
    nested_runs = [
        run for key, child in containers for run in _find_runs(child, is_run, (*key_path, key))
    ]
    if len(containers) == len(children):
        return nested_runs
    child_runs = [((*key_path, key), child) for key, child in children if isinstance(child, dict)]
    return max(child_runs, nested_runs, key=len)

"""Writes a report: the executed notebooks, the HTML page, the JSON and the CSV tables."""

from pathlib import Path

import msgspec
import nbformat
import pandas as pd

from cronloop import __version__
from cronloop.audit import Audit
from cronloop.export import build_json_document, encode_json
from cronloop.model import InputError, escape_csv_cell
from cronloop.planning.follow_up import compute_audit_diff
from cronloop.report.directory import (
    AUDIT_FILENAME,
    PAGE_FILENAME,
    PREVIOUS_FILENAME,
    find_previous_audit,
    publish_report,
    select_report_directory,
    validate_no_unrelated_overwrite,
)
from cronloop.report.kernels import KernelPool
from cronloop.report.notebooks import list_report_notebooks, start_notebooks
from cronloop.report.page import render_report_page
from cronloop.storage.previous_audit import AUDIT_FORMAT_VERSION, PreviousAudit, read_previous_audit
from cronloop.tables.audit_tables import TABLE_NAMES
from cronloop.tables.columns import Row

TABLE_BY_CSV_FILENAME = {
    f"{name}.csv": name for name in TABLE_NAMES if name not in ("changes", "timetable")
}
TABLE_BY_CSV_FILENAME["tuning.csv"] = "changes"


def write_report(
    audit: Audit, output_directory: Path | None, previous_path: Path | None, kernel_pool: KernelPool
) -> tuple[Path, Row, Audit]:
    """Write the report, and return the page's path, the fields of audit.json and the audit.

    The returned audit includes the previous audit's recommendations. `output_directory` is not
    modified until every notebook has run, so a failure leaves an earlier report intact.
    """
    output_directory = (
        output_directory.expanduser()
        if output_directory
        else select_report_directory(audit.context)
    )
    notebook_paths = list_report_notebooks(kernel_pool.notebook_directory, audit.paths)
    if output_directory.resolve() == notebook_paths[0].parent:
        reason = "holds the notebooks to run, which the report would replace"
        raise InputError(f"{output_directory}: {reason}. Choose another --out.")

    contents = {}
    audit_diff = None
    if previous_path := previous_path or find_previous_audit(audit.context, output_directory):
        previous_audit, contents[PREVIOUS_FILENAME] = _load_previous_audit_and_bytes(
            previous_path.expanduser(), audit
        )
        audit = audit.with_previous_audit(previous_audit)
        audit_diff = compute_audit_diff(audit.previous_audit or previous_audit, audit.agenda)
    filenames = [
        PAGE_FILENAME,
        AUDIT_FILENAME,
        *contents,
        *TABLE_BY_CSV_FILENAME,
        *(path.name for path in notebook_paths),
    ]
    validate_no_unrelated_overwrite(output_directory, filenames)

    fields: Row = {
        "cronloop": __version__,
        "format": AUDIT_FORMAT_VERSION,
        **build_json_document(audit),
        "since": audit_diff,
        "files": filenames,
    }
    with start_notebooks(audit, notebook_paths, kernel_pool) as wait_for_notebooks:
        contents[AUDIT_FILENAME] = encode_json(fields)
        contents |= {
            filename: _encode_csv_with_bom(getattr(audit.tables, name))
            for filename, name in TABLE_BY_CSV_FILENAME.items()
        }
        contents[PAGE_FILENAME] = render_report_page(
            audit, audit_diff, wait_for_notebooks, list(TABLE_BY_CSV_FILENAME)
        ).encode()
        contents |= {
            name: nbformat.writes(notebook).encode()
            for name, notebook in wait_for_notebooks().items()
        }
    publish_report(output_directory, contents, audit.context)
    return output_directory / PAGE_FILENAME, fields, audit


def _load_previous_audit_and_bytes(path: Path, audit: Audit) -> tuple[PreviousAudit, bytes]:
    """Return the previous audit at `path`, and the bytes of the copy that the report stores."""
    if path.is_dir():
        path /= AUDIT_FILENAME
    stored_audit = read_previous_audit(path)
    previous_audit = stored_audit.with_normalized_job_ids(audit.mesh.scheduler)
    source = previous_audit.source
    if not previous_audit.has_same_source(audit.mesh, audit.paths.source_argument):
        mismatch = f"it is the report of another source, {source.path or source.scheduler}"
        raise InputError(f"{path}: {mismatch}. Give one of this source.")
    if source.as_of > audit.mesh.as_of:
        too_recent = f"it is as of {source.as_of:%Y-%m-%d %H:%M}, after this audit"
        raise InputError(f"{path}: {too_recent}. Give an earlier one.")
    return (
        previous_audit,
        path.read_bytes()
        if previous_audit == stored_audit
        else msgspec.json.encode(previous_audit),
    )


def _encode_csv_with_bom(table: pd.DataFrame) -> bytes:
    """Encode `table` with a byte-order mark, without which Excel garbles non-ASCII names."""
    table = table.reset_index(drop=table.index.name is None).rename(columns={"budget": "category"})
    for column in table.select_dtypes(["object", "string", "datetimetz"]):
        table[column] = table[column].map(
            {cell: _format_csv_cell(cell) for cell in table[column].dropna().unique()}
        )
    for column in table.select_dtypes("float"):  # three times as fast as `float_format`
        table[column] = table[column].map("{:.10g}".format, na_action="ignore")
    return table.to_csv(index=False).encode("utf-8-sig")


def _format_csv_cell(cell: str | pd.Timestamp) -> str:
    if isinstance(cell, str):
        return "\n".join(map(escape_csv_cell, cell.split("\n")))
    return cell.isoformat()

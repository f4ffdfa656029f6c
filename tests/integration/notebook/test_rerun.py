"""Running a cell again after Run All gives the output that it gave the first time."""

import re

import pytest
from IPython.utils.capture import capture_output

from tests.helpers.notebooks import NOTEBOOK_PATHS, read_code_cells
from tests.helpers.sources import build_constant_runs, build_job_entry, create_home23_source


def run_cell_for_text(shell, cell):
    with capture_output() as captured:
        execution = shell.run_cell(cell.source)
    execution.raise_error()
    texts = [output.data.get("text/html", "") for output in captured.outputs]
    return re.sub(r"0x\w+|<svg.*</svg>", "", f"{texts} {execution.result!r}", flags=re.DOTALL)


@pytest.mark.parametrize("path", NOTEBOOK_PATHS, ids=lambda path: path.stem)
def test_each_cell_repeats_its_output_after_run_all(shell, tmp_path, path):
    """The source is too small for most lessons, so the notebooks also hold an example's audit."""
    job_ids = ["a", "b", "c", "d"]
    source = create_home23_source(
        tmp_path,
        [build_job_entry(job_id) for job_id in job_ids],
        {job_id: build_constant_runs(10, days=20) for job_id in job_ids},
    )
    parameters_cell, *cells = read_code_cells(path)
    shell.reset()
    shell.run_cell(parameters_cell.source)
    if path.stem != "00_aug2_worked_example":
        shell.push({"source": str(source)})
    expected_texts = [run_cell_for_text(shell, cell) for cell in cells]
    final_namespace = dict(shell.user_ns)
    for cell, expected_text in zip(cells, expected_texts, strict=True):
        shell.user_ns.update(final_namespace)
        assert run_cell_for_text(shell, cell) == expected_text, cell.source

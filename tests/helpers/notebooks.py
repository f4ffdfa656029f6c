"""In-process execution of notebook cells, which is much faster than a kernel per notebook."""

import nbformat
import pandas as pd
from IPython.display import display
from IPython.utils.capture import capture_output

from cronloop.resources import NOTEBOOKS_DIRECTORY

NOTEBOOK_PATHS = sorted(NOTEBOOKS_DIRECTORY.glob("*.ipynb"))


def read_code_cells(path):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


def run_notebook_cells(shell, path, include_lessons=True, **parameters):
    """Run the notebook at `path` in `shell`, and return all its HTML output as one string."""
    shell.reset()
    with capture_output() as captured:
        for cell in read_code_cells(path):
            tags = cell.metadata.get("tags", [])
            if include_lessons or "lesson" not in tags:
                execution = shell.run_cell(cell.source)
                execution.raise_error()
                if isinstance(execution.result, pd.DataFrame):
                    display(execution.result)
            shell.push(parameters if "parameters" in tags else {})
    return " ".join(output.data.get("text/html", "") for output in captured.outputs)

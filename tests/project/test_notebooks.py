"""Every notebook runs, with its own assertions, and is stored with its outputs."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_cleanly(path):
    stored = nbformat.read(path, 4)
    assert any("image/png" in output.get("data", ()) for output in outputs(stored))
    fresh = NotebookClient(stored, timeout=600).execute()
    assert not [output.text for output in outputs(fresh) if "Warning" in output.get("text", "")]


def test_a_redefined_function_or_helper_gives_the_new_answer():
    cells = [
        "import numpy as np, nbx\nx = np.ones(2)\ndef helper(v): return v + 1",
        "@nbx.jit\ndef f(v): return helper(v) * 2\nassert f(x)[0] == 4",
        "def helper(v): return v + 2\nassert f(x)[0] == 6",
        "@nbx.jit\ndef f(v): return helper(v) * 3\nassert f(x)[0] == 9",
        "print(f.explain(x))",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    (report,) = outputs(NotebookClient(notebook).execute())
    assert "line 2  def f(v): return helper(v) * 3" in report.text

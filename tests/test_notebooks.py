"""Every tutorial runs from top to bottom, in a folder of its own."""

import shutil
from pathlib import Path

import nbformat
import pytest
from ggml import lookalike
from nbclient import NotebookClient

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_runs(path, tmp_path, monkeypatch):
    monkeypatch.setenv("VKKIT_GGML", str(lookalike.make(tmp_path / "ggml")))
    for module in path.parent.glob("*.py"):
        shutil.copy(module, tmp_path)
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("data" in output for output in outputs)
    assert not [output for output in outputs if "Traceback" in output.get("text", "")]

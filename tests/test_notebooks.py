"""Every tutorial runs from top to bottom, in a folder of its own."""

import shutil
import subprocess
from pathlib import Path

import nbformat
import pytest
from ggml import lookalike
from nbclient import NotebookClient
from recording import programs

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))


def use_a_tiny_model(folder, monkeypatch):
    """On lavapipe, SmolLM2 takes minutes. Its stand-in has random weights, also of the type Q8_0."""
    llama, model = programs.prepare_llama(folder), folder / "tiny-q8_0.gguf"
    convert = [llama.programs / "llama-quantize", "--allow-requantize", "--pure", llama.model, model, "q8_0"]
    subprocess.run(convert, check=True, capture_output=True)
    monkeypatch.setenv("VKKIT_LLAMA", str(llama.programs))
    monkeypatch.setenv("VKKIT_MODEL", str(model))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_runs(path, tmp_path, monkeypatch):
    monkeypatch.setenv("VKKIT_GGML", str(lookalike.make(tmp_path / "ggml")))
    if "recording" in path.stem:
        use_a_tiny_model(tmp_path, monkeypatch)
    for module in path.parent.glob("*.py"):
        shutil.copy(module, tmp_path)
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("data" in output for output in outputs)
    assert not [output for output in outputs if "Traceback" in output.get("text", "")]

"""benchmarks/library_tune.py, which writes the stored settings."""

import importlib
import json
from pathlib import Path

import pytest

from vkkit.ops.tuned.settings import STORED


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("library_tune")


def test_the_search_can_reach_every_stored_result(script):
    stored, options = json.loads(STORED.read_bytes()), script.parse([])
    results = stored["devices"][0]["results"]
    assert len(script.problems(stored, options)) == len(results)
    for result in results:
        space = script.settings_space(result["shader"], result["dtype"], options.multiprocessors)
        assert space.keys() == result["settings"].keys()
        assert all(value in space[name] for name, value in result["settings"].items()), result
    assert script.text_of(stored) == STORED.read_text(encoding="utf-8")


def test_a_search_adds_its_winner_and_keeps_the_other_results(script, tmp_path, vulkan):
    out = tmp_path / "stored.json"
    assert (
        script.main(["--shaders", "rms_norm", "--elements", "4096", "--budget", "0.01", "--out", str(out)])
        == 0
    )
    devices = json.loads(out.read_bytes())["devices"]
    (ours,) = (entry for entry in devices if any(name in vulkan.name for name in entry["names"]))
    (winner,) = (result for result in ours["results"] if result["shader"] == "rms_norm")
    assert winner["settings"]["ITEMS"] in script.ITEMS
    assert len(devices[0]["results"]) == len(json.loads(STORED.read_bytes())["devices"][0]["results"])

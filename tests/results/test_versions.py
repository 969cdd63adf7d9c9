"""Files that a release has written must open in every later one. Never write version_1/ again."""

import json
from pathlib import Path

import numpy as np
import pytest
from samples import SCALES, kinds, passes

import vkkit

FOLDER = Path(__file__).parent / "version_1"


def opened(kind):
    return vkkit.read(FOLDER / f"{kind}.json")


def holds(new, old):
    """Later releases may add fields."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items() if key != "version")
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_each_kind_has_a_file_that_opens_whole(result):
    kind = type(result).__name__.lower()
    old = opened(kind)
    assert type(old) is type(result) and old.device.name.startswith("llvmpipe") and old.plot().axes
    assert holds(json.loads(old.json()), json.loads((FOLDER / f"{kind}.json").read_bytes()))


def test_report():
    report = opened("report")
    assert [(case.sizes, case.ok) for case in report.cases] == [({"n": 8}, False), ({"n": 1}, True)]
    output = report.outputs["dst"]
    assert (output.wrong, output.max_abs, output.worst[0].at) == (1, np.inf, (2,))
    assert np.isnan(output.worst[0].actual)
    assert kinds(report) == kinds(vkkit.check(report.kernel, SCALES.at(n=8))) == {"mismatch"}


def test_hunt():
    hunt = opened("hunt")
    assert not hunt.ok and hunt.sizes == {"n": 3} and "def test_wrong" in hunt.test


def test_timing():
    timing = opened("timing")
    assert timing.median_us == pytest.approx(84.43, abs=0.005) and list(timing.steps_us) == [
        "first",
        "second",
    ]
    assert timing.against(timing).rows[0]["speedup"] == pytest.approx(1)


def test_comparison():
    new, wrong = opened("comparison").rows
    assert new["low"] < new["speedup"] == pytest.approx(0.992, abs=0.0005) and wrong["verdict"] == "wrong"


def test_tuning():
    tuning = opened("tuning")
    assert tuning.flags == "-DWG=64" and [row["status"] for row in tuning.rows] == ["ok", "ok", "compile"]
    passes(vkkit.check(tuning.best, SCALES.at()))


def test_roofline():
    roofline = opened("roofline")
    assert roofline.gb_per_s == pytest.approx(2.3, abs=0.05) and roofline.rows[0]["bound"] == "memory"

"""The schema alone decides what a file looks like."""

import dataclasses
import json
import math
from pathlib import Path
from typing import NamedTuple

import pytest
from samples import SCALES, scale

import vkkit
from vkkit.model.case import with_placements
from vkkit.model.kernel import state_of, with_state, with_tuned_values
from vkkit.model.placement import PUSH, Address, Placement
from vkkit.reading import CLASSES
from vkkit.storage import schema
from vkkit.storage.kernels import decode_kernel, encode_kernel
from vkkit.storage.results import converter_for


@pytest.mark.parametrize("name", schema.RESULTS)
def test_every_field_of_a_result_has_a_key(name):
    assert converter_for(CLASSES[name], schema.RESULTS[name]) and CLASSES[name]._format == name


def test_a_field_with_no_key_is_refused():
    @dataclasses.dataclass(frozen=True)
    class Grown(vkkit.Finding):
        advice: str = ""

    with pytest.raises(TypeError, match="differ in advice"):
        converter_for(Grown, schema.FINDING)


def test_renamed_classes_and_fields_read_and_write_the_same_json():
    class Ratio(NamedTuple):
        least: float
        most: float
        middle: float

    @dataclasses.dataclass
    class Attempt:
        chosen: dict[str, int]
        status: str
        median_us: float | None
        reason: str
        statistics: dict[str, float]
        resumed: bool
        ratio: Ratio | None
        warnings: tuple[str, ...] = ()

    ratio = dataclasses.replace(schema.SPEEDUP, renamed={"value": "middle", "low": "least", "high": "most"})
    attempt = dataclasses.replace(
        schema.TRIAL, nested={"against_best": ratio}, renamed={"settings": "chosen", "against_best": "ratio"}
    )
    trials = json.loads((Path(__file__).parent / "version_1" / "tuning.json").read_bytes())["trials"]
    stored = trials[0] | {"against_best": [2.0, 1.0, 3.0], "warnings": ["w"]}
    converter = converter_for(Attempt, attempt)
    read = converter.structure(stored, Attempt)
    assert (read.chosen, read.ratio) == (stored["settings"], Ratio(least=1.0, most=3.0, middle=2.0))
    assert json.loads(json.dumps(converter.unstructure(read))) == stored


def test_every_field_of_a_finding_is_read_back(tmp_path):
    report = vkkit.check(scale("i < n", "i + 1 < n"), SCALES.at(n=3), device="sim")
    figures = {"index": (2,), "error": math.inf}
    finding = dataclasses.replace(report.findings[0], step="s", only_at=(4, 8), writer="w", figures=figures)
    assert finding.summary and finding.tensor and finding.seed == 0
    case = dataclasses.replace(report.cases[0], findings=(finding,))
    dataclasses.replace(report, cases=(case,)).save(tmp_path / "r.json")
    assert vkkit.read(tmp_path / "r.json").findings == [finding]


def test_every_field_of_a_kernel_is_read_back(tmp_path):
    (tmp_path / "a.comp").write_text("#include <vkkit/grid.glsl>")
    (tmp_path / "a.spv").write_bytes(b"bytes")
    settings = {"compiler": "glslc", "target": "vulkan1.3", "subgroup_size": 8, "float_controls": "rte16"}
    settings |= dict.fromkeys(["optimize", "debug", "full_subgroups", "robust"], True)
    text = vkkit.Kernel(
        tmp_path / "a.comp", defines={"A": 1}, include_dirs=tmp_path, threads=(1, 2), **settings
    )
    binary = vkkit.Kernel(tmp_path / "a.spv", name="b", entry_point="e", constants={0: -math.inf}, groups=3)

    binary = with_state(binary, named=b"names", optional_constants=(0,), scalar_decoders=True)

    def fields(kernel):
        return {f.name: getattr(kernel, f.name) for f in dataclasses.fields(kernel)} | vars(state_of(kernel))

    untried = fields(vkkit.Kernel(source=""))
    for kernel in (text.snapshot(), with_tuned_values(binary.bind({(1, 2): "x"}), {"t": 4}).snapshot()):
        assert fields(decode_kernel(json.loads(json.dumps(encode_kernel(kernel))))) == fields(kernel)
        untried = {name: value for name, value in untried.items() if fields(kernel)[name] == value}
    # Only a fleet's workers get these. A stored kernel reads the lists that lie beside its files then.
    assert list(untried) == ["acceptances"]


def test_every_field_of_a_case_is_read_back(tmp_path):
    case = SCALES.at(n=2).within(ulp=1, output="dst").given(tiles=[1, (2, 3)]).work(bytes=1, flops=2)
    placement = Placement(
        (("binding0", "src"),), ((PUSH, b"\xff"),), (Address(PUSH, 0, "src", 4),), (1, 2, 3), (4, 5, 6)
    )
    case = with_placements(case, {"": placement})
    vkkit.testing.save_case(case, tmp_path / "case")
    # A judge is a function, which no file holds.
    assert all(value is not None and value != {} for name, value in vars(case).items() if name != "_judges")
    assert repr(vars(vkkit.testing.load_case(tmp_path / "case"))) == repr(vars(case))


def test_a_key_from_a_later_release_is_skipped(tmp_path):
    path = Path(__file__).parent / "version_1" / "timing.json"
    (tmp_path / "r.json").write_text(json.dumps(json.loads(path.read_bytes()) | {"later": 1}))
    assert vkkit.read(tmp_path / "r.json") == vkkit.read(path)

"""Each fault is found from its family alone, and no sound kernel is blamed.

A hunt ends at its first failure, so the ample budget costs nothing and spares a busy machine a miss.
benchmarks/hunts.py holds the same kernels to the default budget.
"""

import re
from collections import Counter

import numpy as np
import pytest
from hunting.faults import PAIRS, TWINS, device_warnings
from hunting.library import LIBRARY
from samples import buffers, kinds, passes, shader

import vkkit

# Their kinds have quicker examples.
SLOW = {
    "too_many_workgroups",
    "more_rows_than_the_fold",
    "partial_sums_overflow_halves",
    "product_accumulated_in_halves",
}


@pytest.mark.parametrize("name", sorted(PAIRS.keys() - SLOW))
def test_a_fault_is_found_shrunk_and_reproduced(cpu, name):
    pair = PAIRS[name]
    kernel, hangs = pair.kernel(faulty=True), pair.kinds == "timeout"
    time = {"budget": 10, "timeout": 1} if hangs else {"budget": 60}
    found = vkkit.hunt(kernel, pair.family, device=cpu, limits=pair.limits, **time)
    assert kinds(found) & set(pair.kinds.split()), found
    assert pair.lines <= {line for one in found.findings for line in (one.line, one.other_line)}, found
    assert pair.says in repr(found)
    if not hangs:
        assert pair.smallest.items() <= found.sizes.items()
        line = found.reproduction.replace("device='vulkan'", "device=cpu")
        assert kinds(
            eval(line, {"vkkit": vkkit, "kernel": kernel, "family": pair.family, "cpu": cpu})
        ) & kinds(found)


@pytest.mark.parametrize(
    "name", ["tanh_overflows_inside", "halves_packed_with_no_rounding_mode", "mediump_square"]
)
def test_without_limits_the_worst_device_gives_a_warning(name):
    pair = PAIRS[name]
    found = vkkit.hunt(pair.kernel(faulty=True), pair.family.at(n=200), device="sim", budget=60)
    (warning,), (line,) = passes(found).warnings, pair.lines
    assert warning.startswith(f"line {line}: ") and pair.says in warning


def test_each_line_that_fails_on_the_worst_device_gets_its_own_warning():
    body = """float t = tanh(src[i]);
    float harmless = exp(src[i] / 99);
    dst[i] = t + harmless + asinh(-99 * src[i]);"""
    x = np.linspace(1, 99, 64, dtype="f4").astype("f8")
    case = vkkit.Case(src=x).expect(dst=np.tanh(x) + np.exp(x / 99) + np.arcsinh(-99 * x))
    kernel = shader(buffers(src="float", dst="float"), "\n#line 100\n" + body, threads=64)
    warnings = passes(vkkit.hunt(kernel, case, device="sim", budget=60)).warnings
    assert sorted(text.partition("(")[0] for text in warnings) == ["line 100: tanh", "line 102: asinh"]


@pytest.mark.parametrize("x", [0.25, 0.5])
def test_a_round_that_met_no_tie_is_listed_as_not_tried(x):
    kernel = shader(buffers(src="float", dst="float"), "\n#line 100\ndst[i] = round(src[i]);", threads=64)
    case = vkkit.Case(src=np.full(64, x)).expect(dst=np.full(64, x)).within(atol=0.5)
    not_tried = passes(vkkit.hunt(kernel, case, device="sim", budget=60)).not_tried
    assert any("a tie at line 100" in text for text in not_tried) == (x != 0.5)


@pytest.mark.parametrize("function", ["round", "roundEven"])
@pytest.mark.parametrize("pair", [(2.5, 3.5), (2.5, -2.5)])
def test_ties_are_found_though_taking_both_to_odd_leaves_their_sum(function, pair):
    body = f"\n#line 100\nvec2 whole = {function}(src[i]);\ndst[i] = whole.x + whole.y;"
    kernel, x = shader(buffers(src="vec2", dst="float"), body, threads=64), np.tile(pair, (64, 1))
    found = vkkit.hunt(kernel, vkkit.Case(src=x).expect(dst=np.rint(x).sum(axis=1)), device="sim", budget=60)
    assert [(one.figures["rule"], one.line) for one in found.findings] == [("tie", 100)] * (
        function == "round"
    )


@pytest.mark.parametrize("scale", [128, 1000])
def test_a_tie_is_found_that_only_scaling_makes(scale):
    def make(draw):
        x = draw(64, "f32", -1, 1)
        return vkkit.Case(src=x).expect(dst=np.rint(x * np.float32(scale)))

    kernel = shader(buffers(src="float", dst="float"), f"dst[i] = round(src[i] * {scale});", threads=64)
    (finding,) = vkkit.hunt(kernel, vkkit.Family(make), device="sim", budget=60).findings
    assert finding.figures["rule"] == "tie"


@pytest.mark.parametrize(("largest", "warns"), [(1e-4, True), (1.0, False)])
def test_flushed_results_are_warned_of_only_if_the_output_has_no_larger_ones(largest, warns):
    kernel = shader(buffers(src="float", dst="float16_t"), "dst[i] = float16_t(src[i]);", threads=64)
    x = np.geomspace(1e-6, largest, 64).astype("f2")
    case = vkkit.Case(src=x.astype("f4")).expect(dst=x)
    assert bool(device_warnings(passes(vkkit.hunt(kernel, case, device="sim", budget=60)))) == warns


def test_a_harmless_underflow_is_not_blamed_for_another_fault():
    body = "\n#line 100\nfloat tail = exp(-200 * src[i]);\ndst[i] = 3 / (2 + tail);"
    case = vkkit.Case(src=np.ones(64)).expect(dst=np.ones(64))
    kernel = shader(buffers(src="float", dst="float"), body, threads=64)
    assert [finding.line for finding in vkkit.hunt(kernel, case, device="sim").findings] == [101]


def test_an_undefined_nan_is_excused_where_awkward_values_make_the_reference_one_too():
    def make(draw, n):
        x = draw((n, 2), "f32", -1, 1).astype("f8")
        return vkkit.Case(src=x, n=n).expect(dst=x / np.linalg.norm(x, axis=1, keepdims=True))

    body = "if (i < src.length()) dst[i] = normalize(src[i]);"
    kernel = shader(buffers(src="vec2", dst="vec2"), body, threads=lambda a: a.n)
    family = vkkit.Family(make, n=[64])
    passes(vkkit.hunt(kernel, family, device="sim", budget=2))
    with np.errstate(invalid="ignore"):
        assert kinds(vkkit.check(kernel, family.at(edge="zeros"), device="sim")) >= {"undefined"}


def runs_by_place(hunt):
    """Read from the line that the user sees, such as "runs: 2 on the simulator ...; 3 on the driver"."""
    counts = re.findall(r"([\d,]+) on the (simulator|driver|validation layer)", hunt.tried[0])
    return Counter({place: int(count.replace(",", "")) for count, place in counts})


def assert_clean_after_trying(hunt):
    """However slow the machine, a hunt runs its first cases on the simulator and on the driver."""
    vkkit.testing.assert_ok(hunt)
    assert not device_warnings(hunt), hunt
    runs = runs_by_place(hunt)
    assert hunt.runs == runs.total() >= 2, hunt
    assert runs["driver"] and runs["simulator"], hunt
    assert hunt.outputs and all(output.size for output in hunt.outputs.values()), hunt


@pytest.mark.parametrize("name", TWINS)
def test_a_sound_kernel_is_not_blamed(cpu, name):
    pair = TWINS[name]
    assert_clean_after_trying(vkkit.hunt(pair.kernel(faulty=False), pair.family, device=cpu, budget=0.4))


@pytest.mark.parametrize("name", LIBRARY)
def test_the_library_hunts_clean(cpu, name):
    assert_clean_after_trying(vkkit.hunt(LIBRARY[name], device=cpu, budget=0.3))

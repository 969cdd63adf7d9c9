"""Arrays of descriptors: a list in the case."""

import numpy as np
import pytest
from image_shaders import kernel, noise

import vkkit

NONUNIFORM = ["EXT_nonuniform_qualifier"]
A, B, C = (noise(6, seed=seed) for seed in range(3))


def passes(shader, case):
    report = vkkit.check(shader, case, validate=True)
    assert report.ok, report
    return report


def picking(length):
    """Neighbouring invocations of one workgroup read different buffers."""
    return kernel(
        f"layout(local_size_x = 6) in; layout(binding = 0) buffer P {{ float x[]; }} parts[{length}];"
        "layout(binding = 1) buffer D { float dst[]; }; layout(push_constant) uniform N { int n; };",
        "dst[p.x] = parts[nonuniformEXT(p.x % n)].x[p.x];",
        NONUNIFORM,
    ).bind(n=lambda a: len(a.parts))


def scattering(body="parts[p.y].x[p.x] = src[p.x] * (p.y + 1);"):
    return kernel(
        "layout(binding = 0) buffer S { float src[]; };layout(binding = 1) buffer P { float x[]; } parts[2];",
        f"if (p.x < parts[p.y].x.length()) {body}",
        threads=(6, 2),
    )


@pytest.mark.parametrize("length", ["3", ""])
@pytest.mark.parametrize(
    "parts", [[A, B, C], np.stack([A, B, C]), (A.tolist(), vkkit.view(B), C.astype(float))]
)
def test_buffers_with_a_nonuniform_index(length, parts):
    passes(picking(length), vkkit.Case(parts=parts).expect(dst=np.choose(np.arange(6) % 3, [A, B, C])))


def test_an_array_of_one_goes_to_a_back_end_that_has_arrays():
    assert vkkit.check(picking("1"), vkkit.Case(parts=[A]).expect(dst=A)).ok


@pytest.mark.parametrize("second", [6, 4])
def test_each_output_of_an_array_is_checked_under_its_own_name(second):
    case = vkkit.Case(src=A).expect(parts=[A, 2 * A[:second]])
    assert list(passes(scattering(), case).outputs) == ["parts[0]", "parts[1]"]
    assert np.array_equal(vkkit.run(scattering(), case)["parts[1]"], 2 * A[:second])
    lazy = scattering("if (p.xy != ivec2(3, 1)) parts[p.y].x[p.x] = src[p.x] * (p.y + 1);")
    (finding,) = vkkit.check(lazy, case).findings
    assert (finding.kind, finding.tensor, finding.figures["index"]) == ("unwritten", "parts[1]", (3,))


@pytest.mark.parametrize("second", [6, 4])
def test_a_tolerance_applies_to_the_whole_array_or_to_one_element(second):
    case = vkkit.Case(src=A).expect(parts=[A, 2 * A[:second] + 0.01])
    verdicts = {
        name: vkkit.check(scattering(), case.within(atol=0.02, output=name)).ok
        for name in ("parts", "parts[0]", "parts[1]")
    }
    assert verdicts == {"parts": True, "parts[0]": False, "parts[1]": True}


def test_a_write_to_an_input_of_an_array_is_found():
    shader = picking("3").replace(
        source=picking("3").source.replace("dst[p.x] =", "parts[2].x[5] = 9; dst[p.x] =")
    )
    report = vkkit.check(shader, vkkit.Case(parts=[A, B, C]).expect(dst=np.zeros(6)))
    assert ("input-changed", "parts[2]") in [(one.kind, one.tensor) for one in report.findings]


def test_images_of_several_formats_samplers_and_uniform_blocks():
    shader = kernel(
        "layout(local_size_x = 2) in; layout(binding = 0) uniform texture2D layers[];"
        "layout(binding = 1) uniform sampler how[2]; layout(binding = 2) uniform W { float k; } weights[2];"
        "layout(binding = 3, r32f) uniform image1D dst[2];",
        "vec2 at = vec2(1.25, 0);"
        "vec4 read = textureLod(nonuniformEXT(sampler2D(layers[nonuniformEXT(p.x)], how[p.y])), at, 0);"
        "imageStore(dst[p.y], p.x, read * weights[p.y].k);",
        NONUNIFORM,
        threads=(2, 2),
    )
    case = vkkit.Case(
        layers=[np.float16([[1, 2]]), np.uint8([[51, 0, 0, 255]] * 3).repeat(2, axis=1)[:, 1:7]],
        how=[vkkit.sampler(address="clamp"), vkkit.sampler(address="repeat")],
        weights=[{"k": 10}, {"k": 100}],
    )
    passes(shader, case.expect(dst=[np.array([20.0, 10.0]), np.array([100.0, 0.0])]))


def test_a_chain_binds_its_scratch_as_an_array():
    steps = {"scatter": scattering().bind(parts=["a", "b"]), "pick": picking("").bind(parts=["b", "a"], n=2)}
    chain = vkkit.Chain(steps, scratch={"a": vkkit.empty(6), "b": vkkit.empty(6)})
    passes(chain, vkkit.Case(src=A).expect(dst=A * [2, 1, 2, 1, 2, 1]))


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        ([A, B], "array of 3 descriptors, but got 2"),
        (A, "takes a list"),
        ([], "takes a list"),
        ([A, B, "x"], "takes an array"),
    ],
)
def test_a_wrong_list_is_named(parts, said):
    with pytest.raises(vkkit.UsageError, match=said):
        vkkit.check(picking("3"), vkkit.Case(parts=parts).expect(dst=A))

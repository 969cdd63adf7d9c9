"""An output as a picture, on real results with one planted fault."""

import json
import math

import numpy as np
import pytest
from messages import ask, study

import vkkit
from vkkit.checking.report import Grid
from vkkit.plot.draw import chart_figure
from vkkit.plot.pictures import WRONG, pixels_of
from vkkit.workbench.channel import jsonable
from vkkit.workbench.tabs.output_view import OutputView, is_picture

COPY = """#version 450
layout(local_size_x = 256) in;
layout(binding = 0) readonly buffer Src { float src[]; };
layout(binding = 1) writeonly buffer Dst { float dst[]; };
layout(push_constant) uniform Push { uint n; uint fault; float value; };
void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < n) dst[i] = i == fault ? value : src[i];
}
"""


def levels(shape):
    return np.random.default_rng(0).integers(0, 256, shape)


def picture(device, values, at, value=-1.0):
    fault = int(np.ravel_multi_index(at, values.shape))
    case = vkkit.Case(src=values, n=values.size, fault=fault, value=value).expect(dst=values)
    return OutputView(
        vkkit.check(vkkit.Kernel(source=COPY), case, device=device).outputs["dst"], picture=True
    )


@pytest.mark.parametrize("value", [-1.0, math.nan])
@pytest.mark.parametrize(
    ("shape", "at", "texel"),
    [
        ((1, 1), (0, 0), [0, 0]),
        ((1, 5000, 1), (0, 4999, 0), [0, 4999]),
        ((997, 1, 2), (500, 0, 1), [500, 0]),
        ((1001, 1203, 4), (1000, 1202, 3), [1000, 1202]),
        ((3, 1, 9, 5, 3), (2, 0, 8, 1, 2), [8, 1]),
        ((2, 6, 9, 5), (1, 4, 8, 1), [8, 1]),
    ],
)
def test_one_wrong_channel_is_never_lost(vulkan, shape, at, texel, value):
    view = picture(vulkan, levels(shape) / 255, at, value).view()
    assert (view["at"], list(view["focus"]), view["wrong"]) == (list(at), texel, True)
    error = view["charts"][2]
    assert error.marks.tolist() == [texel]
    wrong = np.argwhere((pixels_of(error) == WRONG).all(axis=2))
    assert wrong.tolist() == [(np.array(texel) // error.block).tolist()]
    assert [near["index"] for near in view["neighbours"] if near["bad"]] == [", ".join(map(str, at))]
    assert len(json.dumps(jsonable(view), allow_nan=False)) < 1_500_000
    assert len(chart_figure("", "", view["charts"]).axes) == 3


@pytest.mark.parametrize("white", [1, 255])
def test_colours_channels_slices_and_windows(vulkan, white):
    codes = levels((2, 20, 30, 4))
    found = picture(vulkan, codes / 255 * white, (1, 6, 7, 3))
    output, reference, _ = found.view()["charts"]
    for shown in (output, reference):  # the fault is in alpha
        np.testing.assert_array_equal(pixels_of(shown), codes[1, :, :, :3])

    view = found.view(plane=[0], channel=2, window=[(4, 8), (5, 15)], focus=[(5, 6), (9, 10)])
    np.testing.assert_array_equal(
        pixels_of(view["charts"][0]), codes[0, 4:8, 5:15, [2, 2, 2]].transpose(1, 2, 0)
    )
    assert view["at"] == [0, 5, 9, 2]
    assert [near["index"] for near in view["neighbours"]] == [f"0, 5, {x}, 2" for x in range(6, 13)]

    assert [found.view(plane=[1], channel=c)["any_wrong"] for c in (0, 3, None, 9)] == [
        False,
        True,
        True,
        True,
    ]
    assert found.view(plane=[1], focus=[(6, 7), (7, 8), (1, 2)])["at"] == [1, 6, 7, 1]


def test_workgroups_write_texels(vulkan):
    found = picture(vulkan, levels((20, 30, 4)) / 255, (9, 17, 2))
    (by_group, by_lane), _ = found.by_invocation(Grid("", (4, 3, 1), (8, 8, 1)))
    assert (by_group.x[by_group.bad].tolist(), by_lane.x[by_lane.bad].tolist()) == ([6], [9])


FILL = """#version 450
layout(local_size_x = 1) in;
layout(binding = 0, {format}) writeonly uniform {type} dst;
void main() {{ imageStore(dst, {place}(gl_GlobalInvocationID), vec4(1.0)); }}
"""


@pytest.mark.parametrize(
    ("declared", "shape", "packed", "seen_as"),
    [
        ("r32f image2D ivec2", (5, 3), None, ((), (5, 3), 1)),
        ("rgba8 image2D ivec2", (5, 3, 3), None, ((), (5, 3), 3)),
        ("r32f image3D ivec3", (2, 5, 3), None, ((2,), (5, 3), 1)),
        ("rg16f image2DArray ivec3", (6, 5, 3, 2), None, ((6,), (5, 3), 2)),
        ("rgba32f image3D ivec3", (2, 6, 5, 3), 1, ((2, 6), (5, 3), 1)),
        ("rgba32f image1D int", (5, 4), None, None),
    ],
)
def test_an_image_is_a_picture_unasked(vulkan, declared, shape, packed, seen_as):
    source = FILL.format(**dict(zip(("format", "type", "place"), declared.split(), strict=True)))
    expected = np.ones(shape)
    expected.flat[-1] = 0.25
    case = vkkit.Case().expect(dst=vkkit.image(expected, packed=packed))
    report = vkkit.check(vkkit.Kernel(source=source), case, device=vulkan)
    assert is_picture(report.outputs["dst"], None) == bool(seen_as)
    assert len([axes for axes in report.plot().axes if axes.images]) == (3 if seen_as else 0)
    if seen_as:
        view = OutputView(report.outputs["dst"], picture=True).view()
        assert (view["leading"], view["extent"], view["channels"]) == seen_as
        assert view["at"] == [length - 1 for length in shape]
        assert report.plot().axes[2].lines[0].get_xydata().tolist() == [[2, 4]]


SCALE = """#version 450
layout(local_size_x = 1) in;
layout(binding = 0) uniform sampler3D src;
layout(binding = 1, rgba32f) writeonly uniform image3D dst;
void main() {
    ivec3 at = ivec3(gl_GlobalInvocationID);
    imageStore(dst, at, 2.0 * texelFetch(src, at, 0));
}
"""


def test_a_packed_element_is_traced_back_to_an_image_of_scratch(edit):
    scale, x = vkkit.Kernel(source=SCALE), vkkit.image(levels((2, 5, 3, 4)) / 1.0, "rgba32f", packed=1)
    steps = {"first": scale.bind(dst="between"), "second": scale.bind(src="between")}
    chain = vkkit.Chain(steps, scratch={"between": vkkit.image(vkkit.empty(x.shape), packed=1)})
    workbench = edit(chain, vkkit.Case(src=x).expect(dst=vkkit.image(4 * x.numpy(), packed=1)))
    assert workbench.report.ok
    (source,) = study(workbench, "trace", output="dst", at=[1, 4, 2, 3])["sources"]
    assert (source["output"], source["at"], source["step"]) == ("between", [1, 4, 2, 3], "first")
    study(workbench, "steps")
    shown = ask(workbench, "show", tab="output", name="between", at=source["at"])
    assert ([chart["kind"] for chart in shown["charts"]], shown["plane"]) == (["picture"], [1, 4])
    assert float(shown["neighbours"][3]["output"]) == 2 * x.numpy()[1, 4, 2, 3]


def test_a_photograph_stands_for_a_drawn_image(edit):
    def make(draw, height, width):
        x = draw((1, height, width, 4), "f32")
        return vkkit.Case(src=x).expect(dst=2.0 * x)

    photo, family = levels((5, 7, 4)), vkkit.Family(make, height=(1, 9), width=(1, 9))
    workbench = edit(vkkit.Kernel(source=SCALE), family, tensors={"photo": photo})
    workbench.set(tensor="photo", height=3, width=9)
    assert workbench.report.ok
    np.testing.assert_array_equal(workbench.case.arguments["src"][0], np.tile(photo, (1, 2, 1))[:3, :9])

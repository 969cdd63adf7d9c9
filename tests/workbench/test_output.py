"""The pictures of an output, on real results with one planted fault."""

import json
import math

import numpy as np
import pytest

import vkkit
from vkkit.checking.report import Grid
from vkkit.plot.draw import chart_figure
from vkkit.workbench.channel import jsonable
from vkkit.workbench.tabs.output_view import OutputView

FAULTY = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer Dst { float dst[]; };
layout(push_constant) uniform Push { uint n; uint fault; float value; };
void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < n) dst[i] = i == fault ? value : float(i);
}
"""


def output(device, shape, at, value=-1e9):
    size = math.prod(shape)
    case = vkkit.Case(n=size, fault=int(np.ravel_multi_index(at, shape)) if shape else 0, value=value)
    expected = np.arange(size, dtype=np.float64).reshape(shape)
    report = vkkit.check(vkkit.Kernel(source=FAULTY), case.expect(dst=expected), device=device)
    return OutputView(report.outputs["dst"])


@pytest.mark.parametrize("value", [-1e9, math.nan, math.inf])
@pytest.mark.parametrize(
    ("shape", "at"),
    [
        ((), ()),
        ((1,), (0,)),
        ((1_000_003,), (1_000_002,)),
        ((997, 1), (500, 0)),
        ((997, 1003), (996, 1002)),
        ((3, 1, 4, 50, 7), (2, 0, 1, 49, 3)),
    ],
)
def test_one_wrong_element_is_never_lost(vulkan, shape, at, value):
    view = output(vulkan, shape, at, value).view()
    assert view["at"] == list(at)
    error = view["charts"][2]
    assert np.count_nonzero((error.values if error.kind == "cells" else error.y) > 1) == 1
    assert [near["index"] for near in view["neighbours"] if near["bad"]] == [", ".join(map(str, at))]
    assert len(json.dumps(jsonable(view), allow_nan=False)) < 300_000
    assert len(chart_figure("", "", view["charts"]).axes) >= 3


def test_windows_and_slices(vulkan):
    found = output(vulkan, (2, 100, 200), (1, 60, 70))
    view = found.view(plane=[0], window=[(10, 12), (20, 23)], focus=[(11, 12), (21, 22)])
    assert view["charts"][0].values.tolist() == [[2020, 2021, 2022], [2220, 2221, 2222]]
    assert view["at"] == [0, 11, 21]
    # Choices that were made for a larger size.
    assert found.view(plane=[9], window=[(500, 600), (50, 999)])["at"] == [1, 60, 70]


@pytest.mark.parametrize(
    ("shape", "at", "grid", "group", "lane"),
    [
        ((1000,), (200,), Grid("", (16, 1, 1), (64, 1, 1)), 3, 8),
        ((1008,), (200,), Grid("", (16, 1, 1), (64, 1, 1)), 3, 8),  # 16 divides it, by chance
        ((10, 300), (7, 130), Grid("", (10, 1, 1), (64, 1, 1)), 7, 2),
        ((20, 30), (9, 17), Grid("", (4, 3, 1), (8, 8, 1)), 6, 9),
    ],
)
def test_errors_by_workgroup_and_lane(vulkan, shape, at, grid, group, lane):
    (by_group, by_lane), _ = output(vulkan, shape, at).by_invocation(grid)
    assert (by_group.x[by_group.bad].tolist(), by_lane.x[by_lane.bad].tolist()) == ([group], [lane])


def test_the_mark_is_on_the_element_that_the_finding_names(vulkan):
    expected = np.full((8, 8), 1e9)
    expected[5, 3] += 60  # a lead that float32 cannot hold
    case = vkkit.Case(n=64, fault=64, value=0.0).expect(dst=expected).within(atol=0.9)
    found = vkkit.check(vkkit.Kernel(source=FAULTY), case, device=vulkan).outputs["dst"]
    assert OutputView(found).view()["focus"] == found.worst[0].at == (5, 3)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import buffers, kinds, passes, shader

import vkkit
from vkkit import Case

ADD_ONE = shader(
    buffers(src="float", dst="float")
    + "layout(push_constant) uniform P { uvec2 shape; uvec2 from; uvec2 to;"
    + "uint src_start; uint dst_start; };",
    """if (i >= shape.x * shape.y) return;
    uvec2 at = uvec2(i / shape.y, i % shape.y);
    dst[dst_start + at.x * to.x + at.y * to.y] = src[src_start + at.x * from.x + at.y * from.y] + 1;""",
).bind(
    {"from": lambda a: a.src.strides},
    shape=lambda a: a.src.shape,
    to=lambda a: a.dst.strides,
    src_start=lambda a: a.src.misalignment,
    dst_start=lambda a: a.dst.misalignment,
)
IN_PLACE = ADD_ONE.bind(src="x", dst="x")
BASE = np.arange(40 * 30, dtype=np.float32).reshape(40, 30)
slices = st.builds(slice, st.integers(0, 9), st.integers(10, 30), st.integers(1, 4))


@pytest.mark.parametrize("backend", ["wgpu", "vulkan"])
@given(rows=slices, columns=slices, transposed=st.booleans())
def test_any_view_is_read_written_and_updated_in_place(backend, rows, columns, transposed):
    part = BASE[rows, columns].T if transposed else BASE[rows, columns]
    view = vkkit.view(part)
    passes(
        vkkit.check(ADD_ONE, Case(src=view, dst=vkkit.empty(like=view)).expect(dst=part + 1), device=backend)
    )
    passes(vkkit.check(IN_PLACE, Case(x=view).expect(x=part + 1), device=backend))


def test_views_of_one_base_share_a_buffer(device):
    left, right = vkkit.view(BASE[:, :15]), vkkit.view(BASE[:, 15:])
    passes(vkkit.check(ADD_ONE, Case(src=left, dst=right).expect(dst=BASE[:, :15] + 1), device=device))


def test_a_broadcast_view_is_an_input_but_no_output(device):
    wide = np.broadcast_to(BASE[3], (5, 30))
    passes(vkkit.check(ADD_ONE, Case(src=vkkit.view(wide)).expect(dst=wide + 1), device=device))
    with pytest.raises(vkkit.Error, match="share memory"):
        vkkit.check(IN_PLACE, Case(x=vkkit.view(wide)).expect(x=wide + 1), device=device)


def test_a_write_into_the_gaps_is_found(device):
    part = BASE[:, :20]
    case = Case(src=part, dst=vkkit.empty(like=part)).expect(dst=part + 1)
    report = vkkit.check(ADD_ONE.bind(to=(20, 1)), case, device=device)
    assert "in its gaps" in next(f.message for f in report.findings if f.kind == "out-of-bounds-write")


def test_a_kernel_that_ignores_misalignment_is_told_so(device):
    part = BASE[:, 1:]
    report = vkkit.check(
        ADD_ONE.bind(src_start=0), Case(src=vkkit.view(part)).expect(dst=part + 1), device=device
    )
    assert "mismatch" in kinds(report) and "a.src.misalignment" in report.findings[0].message


def test_misalignment_counts_whole_blocks_of_a_quantized_view(vulkan):
    weights = vkkit.quantize(np.linspace(-1, 1, 8 * 32).reshape(8, 32), "q8_0")[3:]
    kernel = shader(
        "struct Q { float16_t d; int8_t q[32]; };"
        + buffers(w="Q", dst="float")
        + "layout(push_constant) uniform P { uint start; };",
        "uint at = start + i; dst[i] = float(w[at / 32].d) * float(w[at / 32].q[at % 32]);",
        "local_size_x = 32",
    ).bind(start=lambda a: a.w.misalignment)
    passes(vkkit.check(kernel, Case(w=weights).expect(dst=weights.numpy()), device=vulkan))

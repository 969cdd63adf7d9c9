"""Convolutions, recurrent layers and the smaller ops, on shaders of our own that have ggml's interfaces."""

import numpy as np
import pytest
from ggml.lookalike import make

import vkkit
from vkkit.ggml import Checkout
from vkkit.ggml.quantizing import as_blocks
from vkkit.tensor.types import tensor_type

# Each op, with an edit of its shader that only some of its cases show.
FAULTS = {
    "cpy_transpose_02_32": ("gl_WorkGroupID.z / ne11", "0"),
    "tri_f32": ("part % 2 == 0", "part == 0"),
    "diag_f32": ("uvec4(at.x, 0, at.zw)", "uvec4(at.x, 0, at.z, 0)"),
    "roll_f32": ("at + first - shifts", "at + first - shifts * uvec4(1, 1, 1, 0)"),
    "repeat_f32": ("at % first", "at * first / second"),
    "cpy_f32_i32": ("D_TYPE(value(place(index, second)))", "D_TYPE(floor(value(place(index, second))))"),
    "repeat_back_f32": ("ne02 * ne03 / ne", "ne02 * ne13 / ne"),
    "get_rows_back_f32": ("== at.y) sum +=", "== at.y) sum ="),
    "out_prod_f32": ("at.zw * first.zw / second.zw", "at.zw % first.zw"),
    "cpy_f32_q2_0": ("+ 1.5)", "+ 1.49)"),
    "set_rows_f32_q2_0_i32": ("at.z % ne11", "0"),
    "pool1d_f32": ("sum / (high - low)", "sum / k0"),
    "col2im_1d_f32": ("id.x + p0 - tap", "id.x - tap"),
    "snake_f32": ("data_c[id.y]", "data_c[0]"),
    "fwht_shmem_f32": ("src_offset + row", "row"),
    "dequant_q1_0": ("bit / 8 % 16", "bit / 8 % 8"),
    "dequant_q2_0_transpose": ("batch * K + row % K", "row % K"),
    "conv2d_f32": ("uvec3(d0, d1, d2)", "uvec3(d1, d0, d2)"),
    "conv_transpose_2d_f32": ("from * stride + tap == to", "true"),
    "conv3d_f32": ("uvec3(p0, p1, p2)", "uvec3(p0, p1, p1)"),
    "im2col_f32": ("* d1 - p1", "* d0 - p1"),
    "ssm_scan_f32": ("back * n_seq + seq", "seq * K + back"),
    "gated_linear_attn_f32": ("* g[at + i]", "* g[at + column]"),
    "gated_delta_net_f32_shmem": ("head % neq1", "head * neq1 / H"),
    "topk_moe_f32": ("ids[row * count + k] = best", "ids[row * count + k] = best % 64"),
    "rope_multi_f32": ("at = pc.n_offs + pair", "at = pair"),
    "rope_vision_f32": ("steps = place", "steps = pair"),
}


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    return Checkout(make(tmp_path_factory.mktemp("others") / "ggml", "others"))


@pytest.mark.parametrize("name", FAULTS)
def test_a_sound_shader_passes_and_a_faulty_one_fails(others, name):
    op, (old, new) = others.op(name), FAULTS[name]
    cases = [op.family.at(**sizes) for sizes in op.suite()]
    report = vkkit.check(op, cases, device=others.device)
    assert report.ok, report

    path = others.variants[name].source
    sound = path.read_text()
    assert sound.count(old) == 1
    path.write_text(sound.replace(old, new))
    try:
        assert not all(vkkit.check(others.op(name), case, device=others.device).ok for case in cases)
    finally:
        path.write_text(sound)


@pytest.mark.parametrize("dtype", ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0"])
def test_the_reference_for_storing_blocks_agrees_with_the_gguf_package(dtype):
    x = np.random.default_rng(0).normal(size=(50, 64)).astype(np.float32)
    reference = as_blocks(x.astype(np.float64), tensor_type(dtype))
    assert (abs(vkkit.quantize(x, dtype).numpy() - reference.values) <= reference.atol).all()
    assert np.median(reference.atol) < 0.01  # well under a step of q8_0, which is 0.02


def test_a_convolution_is_called_with_arrays(others):
    w, x = np.array([[[[1.0, 10.0]]]]), np.array([[[[1.0, 2.0, 3.0]]]])
    assert others.op("conv2d_f32")(w, x).tolist() == [[[[21, 32]]]]
    assert others.op("conv_transpose_2d_f32")(w, x).tolist() == [[[[1, 12, 23, 30]]]]
    with pytest.raises(vkkit.UsageError, match="does not fit"):
        others.op("conv2d_f32")(x, w)


@pytest.mark.parametrize(
    ("dtype", "first"), [("q1_0", [-2, -2, 2, -2, -2, 2, 2, 2]), ("q2_0", [-2, 0, 2, 4, -2, -2, -2, -2])]
)
def test_blocks_that_the_gguf_package_cannot_read(dtype, first):
    block = np.float16(2).tobytes() + bytes([0b11100100]) + bytes(15)
    values = vkkit.Tensor.from_bytes(block, dtype, tensor_type(dtype).block_size).numpy()
    assert values[:8].tolist() == first
    with pytest.raises(vkkit.UnsupportedError, match="cannot quantize"):
        vkkit.quantize(values, dtype)

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import vkkit
from vkkit.ggml import InterfaceError
from vkkit.ggml.host import Host
from vkkit.ggml.hosts.mat_vec import _rows_per_group

LISTED = (Path(__file__).parent / "shaders/today/variants.txt").read_text().splitlines()
OPS = [line.split()[0] for line in LISTED if not line.startswith(("quantize", "reverse"))]


@pytest.mark.parametrize("name", OPS)
def test_each_op_passes_its_suite(pristine, name):
    op = pristine.op(name)
    report = vkkit.check(op, [op.family.at(**sizes) for sizes in op.suite()], device=pristine.device)
    assert report.ok, report


@pytest.mark.parametrize(
    ("name", "file", "old", "new"),
    [
        ("mul_mat_vec_q4_k_f32_f32", "weights.glsl", "byte & 63", "byte & 62"),
        ("mul_mat_vec_q8_0_q8_1_f32", "quantize.comp", "top / 127.0", "top / 124.0"),
        ("mul_mat_vec_q8_0_q8_1_f32", "quantize.comp", "int8_t(round(", "int8_t(floor("),
        ("mul_mat_vec_q8_0_q8_1_f32", "quantize.comp", "int8_t(round(", "int8_t(trunc("),
        ("mul_mat_vec_id_q8_0_f32_f32", "mul_mat_vec.comp", "slot % ne11", "0"),
        ("matmul_f16", "mul_mm.comp", "i < K", "i < K / 2 * 2"),
        ("add1_f32_f32", "three_tensors.glsl", "(misalign_offsets >> 16) + ", ""),
        ("relu_f32", "common.glsl", "id.z * 512 + ", ""),
        ("soft_max_f32", "soft_max.comp", "row % ne01", "0"),
    ],
)
def test_a_fault_in_the_shader_is_found(checkout, edit, name, file, old, new):
    edit(file, old, new)
    op = checkout.op(name)
    cases = (op.family.at(**sizes) for sizes in op.suite())
    assert not all(vkkit.check(op, case, device=checkout.device).ok for case in cases)


def test_vector_decoders_are_left_out_for_a_driver_without_them(checkout):
    define = "GGML_VULKAN_COOPMAT2_DECODE_VECTOR"
    checkout.generator.write_text(
        checkout.generator.read_text().replace("mul_mm.comp", f"mul_mm.comp -D{define}=1")
    )
    present = "cooperativeMatrixDecodeVector" in checkout.device.info.features
    assert checkout.kernel("matmul_f16").defines[define] == "1"
    assert checkout.op("matmul_f16").kernel.defines[define] == ("1" if present else None)


def test_an_op_is_called_with_arrays(pristine):
    rng = np.random.default_rng(0)
    w, x = vkkit.quantize(rng.normal(size=(5, 512)), "q4_k"), rng.normal(size=512)
    np.testing.assert_allclose(pristine.op("mul_mat_vec_q4_k_f32_f32")(w, x), w.numpy() @ x, atol=1e-4)


def test_a_misaligned_view_goes_through_a_sub_buffer(pristine):
    view = vkkit.view(np.arange(100, dtype="f4")[7:12])
    assert pristine.op("add1_f32_f32")(view, 0.5).tolist() == [7.5, 8.5, 9.5, 10.5, 11.5]


def test_tensors_that_the_shader_would_misread_are_refused(pristine):
    op, rng = pristine.op("mul_mat_vec_q4_k_f32_f32"), np.random.default_rng(0)
    w = rng.normal(size=(2, 256))
    with pytest.raises(vkkit.Error, match="takes w as q4_k, not as q4_0"):  # both have 144 bytes for 256
        op(vkkit.quantize(w, "q4_0"), np.ones(256))
    with pytest.raises(vkkit.Error, match="needs x contiguous"):
        op(vkkit.quantize(w, "q4_k"), vkkit.view(np.ones(512, "f4")[::2]))
    with pytest.raises(vkkit.Error, match="aligned offset"):
        op(vkkit.quantize(w, "q4_k"), vkkit.view(np.ones(257, "f4")[1:]))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("uint KX;", "uint KX, novelty;", "push constant `.*novelty`"),
        ("void main", "layout(binding = 1) buffer N { float novelty[]; };\nvoid main", "buffer .*novelty"),
    ],
)
def test_an_upstream_change_is_an_error(checkout, edit, old, new, message):
    edit("ramp.comp", old, new)
    with pytest.raises(InterfaceError, match=message):
        checkout.op("arange_f32")


def test_a_variant_is_an_op_that_lists_what_its_host_asked_for(pristine):
    op = pristine.op("mul_mat_vec_q4_k_f32_f32_subgroup")
    assert isinstance(op, vkkit.Op)
    assert isinstance(op, vkkit.ggml.GgmlOp)
    assert not isinstance(vkkit.ops.relu, vkkit.ggml.GgmlOp)
    assert op.requires.subgroup_size == op.kernel.subgroup_size
    assert op.missing(pristine.device) == []
    assert "shaderRoundingModeRTEFloat16" in op.missing("wgpu")
    assert op.typical(n=2).sizes["n"] == 2


@pytest.mark.parametrize(
    ("name", "sizes", "gcn"),
    [
        ("AMD Radeon RX 580 Series (RADV POLARIS10)", (), True),
        ("AMD Radeon RX Vega", (64,), True),
        ("AMD Radeon RX 6800 (RADV NAVI21)", (32, 64), False),
        ("Adreno (TM) 740", (), False),
    ],
)
def test_gcn_gets_more_rows_whether_or_not_its_driver_lists_a_size_to_require(name, sizes, gcn):
    info = replace(vkkit.device("vulkan").info, name=name, subgroup_size=64, subgroup_sizes=sizes)
    assert _rows_per_group(Host("", None, info, None), "q4_0", False, 1) == (4 if gcn else 2)


def test_an_option_is_known_by_a_whole_word(pristine):
    host = Host("", pristine.kernel("relu_f32"), None, None)
    assert (host.mentions("misalign_offsets"), host.mentions("n_offs")) == (True, False)

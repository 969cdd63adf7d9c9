"""Every op against its own reference, and the references' power to catch a fault."""

from pathlib import Path

import pytest

import vkkit
from vkkit import ops
from vkkit.glsl.source import SHADERS
from vkkit.ops import gallery


def beyond_wgpu(name, sizes):
    types = {value for size, value in sizes.items() if size.endswith("dtype")}
    return name == "im2col" or not types <= {"f32", "f16", "same"}


@pytest.mark.parametrize("name", ops.names())
def test_each_op_passes_its_suite(name, device):
    op = getattr(ops, name)
    # lavapipe takes seconds to compile each type's cooperative matrices in tiles of the usual size.
    kernel = op.kernel.replace(constants={"TILE": 8}) if name == "mul_mat" else op.kernel
    for sizes in op.suite():
        case = op.family.at(**sizes)
        if device.backend == "wgpu" and beyond_wgpu(name, case.sizes):
            with pytest.raises(vkkit.UnsupportedError):
                vkkit.check(kernel, case, device=device)
        else:
            report = vkkit.check(kernel, case, device=device)
            assert report.ok, report


@pytest.mark.parametrize("name", ops.names())
def test_each_op_is_right_when_optimised_at_an_odd_local_size(name, vulkan):
    op = getattr(ops, name)
    kernel = op.kernel.replace(optimize=True, constants={0: 37})
    assert vkkit.check(kernel, op.family.at(dtype=op.types[0], layout="strided"), device=vulkan)


def test_every_shader_is_declared_and_compiles_with_no_case():
    assert sorted(path.stem for path in SHADERS.glob("*.comp")) == ops.names()
    for name in ops.names():
        interface = getattr(ops, name).kernel.compile().interface
        assert interface.push_bytes <= 128  # the least that a device may offer
        assert interface.shared_bytes <= 16384


FAULTS = [
    ("round", "abs(x - whole) >= 0.5 ? whole + sign(x) : whole", "roundEven(x)"),
    ("round", "abs(x - whole) >= 0.5 ? whole + sign(x) : whole", "sign(x) * floor(abs(x) + 0.5)"),
    ("step", "x > 0.0", "x >= 0.0"),
    ("gelu", "x * sigmoid(2.0 * u)", "x * sigmoid(1.702 * x)"),
    ("silu", "x * sigmoid(x)", "x * exp(x) / (1.0 + exp(x))"),
    ("softplus", "max(x, 0.0) + log_1_plus(exp(-abs(x)))", "log(1.0 + exp(x))"),
    ("cpy", "(bits + just_under_half + odd)", "(bits + just_under_half + 1u)"),
    ("add", "at % y_shape", "min(at, y_shape - 1)"),
    ("exp", "return view.offset + ", "return "),
    ("rms_norm", "/ float(columns)", "/ float(columns + 1)"),
    ("norm", "workgroup_sum(squares) / float(count)", "workgroup_sum(squares) / float(count + 1)"),
    ("group_norm", "(x_shape.z + groups - 1) / groups", "max(1, x_shape.z / groups)"),
    ("sum_rows", "column < x_shape.x", "column + 1 < x_shape.x"),
    ("argmax", "at.x < x_shape.x", "at.x < min(x_shape.x, gl_WorkGroupSize.x)"),
    ("soft_max", "sum == 0.0 ? 0.0 : ", ""),
    ("rope", "/ float(dims)", "/ float(x_shape.x)"),
    ("dequantize", "(float(code) - 8.0)", "(float(code) - 7.999)"),
    ("mul_mat_vec", "k < w_shape.x", "k + 1 < w_shape.x"),
    ("mul_mat_vec", "batch / (dst_shape.zw / w_shape.zw)", "batch % w_shape.zw"),
    ("mul_mat_vec", "weight * LOAD", "round_to_f16(weight) * LOAD"),
    ("mul_mat_vec_id", "slot % x_shape.y", "0"),
    ("mul_mat", "first_k < w_shape.x", "first_k + TILE <= w_shape.x"),
    ("flash_attention", "value_sum *= shrinkage;", ""),
    ("flash_attention", "SINKS ? 1.0 : 0.0", "0.0"),
    ("flash_attention", "float(head - series) + 0.5", "float(head - series) + 1.0"),
    ("flash_attention", "weight_sum == 0.0 ? 0.0 : ", ""),
    ("flash_attention", "at.zw / (dst_shape.zw / k_shape.zw)", "at.zw % k_shape.zw"),
    ("flash_attention", "product * scale", "round_to_f16(product) * scale"),
    ("geglu_erf", "0.2316419", "0.2316"),
    ("swiglu_oai", "min(x, limit)", "clamp(x, -limit, limit)"),
    ("set_rows", "at.yzw % ids_shape.xyz", "min(at.yzw, ids_shape.xyz - 1)"),
    ("mul_mat_id", "while (next <", "for (bool once = true; once; once = false) if (next <"),
    ("rms_norm_mul", "at % y_shape", "min(at, y_shape - 1)"),
    ("top_k", "a > b", "abs(a) > abs(b)"),
    ("argsort", " || (other == mine && column < at.x)", ""),
    ("im2col", "tap.xy * dilation", "tap.xy"),
]


@pytest.mark.parametrize(("name", "right", "wrong"), FAULTS)
def test_the_family_catches_a_fault(name, right, wrong, vulkan):
    op = getattr(ops, name)
    files = {path: text.replace(right, wrong) for path, text in op.kernel.files.items() if right in text}
    assert files
    broken = op.kernel.replace(files=files)
    reports = (vkkit.check(broken, op.family.at(**sizes), device=vulkan) for sizes in op.suite())
    assert not all(reports)


@pytest.mark.parametrize("name", ["argsort", "top_k"])
def test_ties_may_be_broken_the_other_way(name, vulkan):
    op = getattr(ops, name)
    files = {path: text.replace("column < at.x", "column > at.x") for path, text in op.kernel.files.items()}
    case, other = op.family.at(values="integers", columns=99), op.kernel.replace(files=files)
    assert (vkkit.run(other, case, device=vulkan)["dst"] != case.expected["dst"]).any()
    assert vkkit.check(other, case, device=vulkan).ok


@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [
        ("gelu", "x * sigmoid(2.0 * u)", "0.5 * x * (2.0 - 2.0 / (exp(min(2.0 * u, 80.0)) + 1.0))"),
        ("softplus", "max(x, 0.0) + log_1_plus(exp(-abs(x)))", "x > 20.0 ? x : log(1.0 + exp(x))"),
        ("rms_norm", "inversesqrt(mean_square + eps)", "1.0 / sqrt(mean_square + eps)"),
    ],
)
def test_another_sound_formula_passes(name, ours, theirs, vulkan):
    op = getattr(ops, name)
    assert ours in op.kernel.source
    report = vkkit.check(
        op.kernel.replace(source=op.kernel.source.replace(ours, theirs)), op.family, device=vulkan
    )
    assert report.ok, report


@pytest.mark.parametrize("name", ["sum_rows", "rms_norm", "soft_max", "mul_mat_vec"])
def test_summing_in_one_long_loop_passes(name, vulkan):
    op = getattr(ops, name)
    report = vkkit.check(op.kernel.replace(constants={0: 1}), op.family, device=vulkan)
    assert report.ok, report


def test_the_gallery_is_current():
    page = (Path(__file__).parents[2] / "docs" / "ops.md").read_text(encoding="utf-8")
    assert "shaders/rms_norm.comp" in page
    assert gallery.updated(page) == page, "run: python -m vkkit.ops.gallery docs/ops.md"

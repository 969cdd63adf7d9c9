"""The tuned shaders, and the choice between them and the plain ones."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import vkkit
from vkkit import ops
from vkkit.ops.tuned.pieces import PIECES
from vkkit.ops.tuned.settings import STORED, settings_for

TUNED = [name for name in ops.names() if getattr(ops, name).tuned]
ONES = np.ones((3, 64), np.float32)
HALVES = np.ones((1, 3, 64), np.float16)
Q4 = vkkit.quantize(ONES, "q4_0")


@pytest.mark.parametrize("name", TUNED)
def test_each_passes_its_suite_and_is_what_a_call_runs(name, vulkan):
    op = getattr(ops, name)
    for sizes in op.tuned.suite():
        case = op.tuned.family.at(**sizes)
        assert op.kernel_for(case, vulkan) is op.tuned.kernel
        report = vkkit.check(op.tuned, case, device=vulkan)
        assert report.ok, report


@pytest.mark.parametrize(
    ("dtype", "piece"), [(d, piece) for d, (sizes, _) in PIECES.items() for piece in sizes]
)
def test_every_piece_with_rows_that_start_in_the_middle_of_a_word(dtype, piece, vulkan):
    kernel = ops.mul_mat_vec.tuned.kernel.replace(
        defines={"PIECE": piece, "SUBNORMALS": 1}, constants={0: 32, "PREFETCH": True}
    )
    case = ops.mul_mat_vec.family.at(dtype=dtype, m=6, n=2, k=768 if dtype.endswith("k") else 736)
    report = vkkit.check(kernel, case, device=vulkan)
    assert report.ok, report


@pytest.mark.parametrize("sizes", [{"m": 32, "n": 16}, {"m": 21, "n": 5, "batch": "broadcast"}])
def test_mul_mat_with_teams_and_deep_fetches(sizes, vulkan):
    settings = {"teams": 2, "depth": 3, "held": 2, "workgroups": 4}
    case = ops.mul_mat.tuned.family.at(dtype="f16", k=2048, **sizes).given(**settings)
    local_size = ops.mul_mat.tuned.kernel.compile(case, vulkan)["multiply"].interface.local_size
    assert local_size[0] == 8 * vulkan.info.subgroup_size
    report = vkkit.check(ops.mul_mat.tuned, case, device=vulkan)
    assert report.ok, report


@pytest.mark.parametrize(
    ("name", "arguments", "reason"),
    [
        ("relu", [vkkit.view(ONES.ravel()[1:])], "contiguous and aligned"),
        ("add", [ONES, ONES[:, :1]], "repeat as a whole"),
        ("add", [ONES, ONES[:1, :2]], "in fours"),
        ("rms_norm", [ONES[:, :63]], "whole fours"),
        ("soft_max", [vkkit.view(ONES[:, 1:61])], "aligned"),
        ("mul_mat_vec", [vkkit.quantize(ONES, "q5_1"), ONES], "w to be one of"),
        ("mul_mat_vec", [Q4, ONES.astype(np.float16)], "x to be f32"),
        ("mul_mat_vec", [vkkit.quantize(ONES[:, :32], "q4_0"), ONES[:, :32]], "whole word"),
        ("mul_mat_vec_q8", [vkkit.quantize(ONES, "q5_1"), ONES], "w to be one of"),
        ("mul_mat", [Q4, ONES, True], "rounded to f16"),
        ("flash_attention", [ONES[None]] * 3, "to be f16"),
        ("flash_attention", [ONES[None, :, :4], *[HALVES[..., :4]] * 2], "one size"),
        ("flash_attention", [ONES[None], *[HALVES[:, :0]] * 2], "not to be empty"),
        ("flash_attention", [np.full((1, 9, 64), 1e5), HALVES, HALVES], "8 queries"),
    ],
)
def test_what_does_not_suit_is_refused_and_goes_to_the_plain_shader(name, arguments, reason, vulkan):
    op = getattr(ops, name)
    case = op.case(*arguments)
    with pytest.raises(vkkit.UnsupportedError, match=reason):
        vkkit.check(op.tuned, case, device=vulkan)
    assert op.kernel_for(case, vulkan) is op.kernel
    assert_allclose(op(*arguments, device=vulkan), case.expected["dst"], rtol=1e-5)


def test_wgpu_gets_the_plain_shader():
    assert ops.relu.kernel_for(ops.relu.case(ONES), "wgpu") is ops.relu.kernel


def test_q8_rounds_each_32_by_their_largest():
    x = np.zeros(64, np.float32)
    x[[0, 1, 2, 32, 33]] = 127, 0.4, 2.6, -254, 2.9
    assert_allclose(ops.mul_mat_vec_q8(Q4, x), [127 + 0 + 3 - 254 + 2] * 3, rtol=1e-6)
    with pytest.raises(vkkit.Error, match="must be quantized"):
        ops.mul_mat_vec_q8(ONES, x)


def test_q8_allows_q4_k_only_for_its_minimums(vulkan):
    kernel = ops.mul_mat_vec_q8.tuned.kernel.steps["multiply"]
    case = ops.mul_mat_vec_q8.tuned.family.at(dtype="q4_k", m=8, k=1024, n=1, layout="dense")
    (path,) = (name for name in kernel.files if name.endswith("band_q8.glsl"))
    wrong = kernel.replace(files={path: kernel.files[path].replace("-factors.y", "-1.01 * factors.y")})
    chain = ops.mul_mat_vec_q8.tuned.kernel
    assert not vkkit.check(
        vkkit.Chain({**chain.steps, "multiply": wrong}, chain.scratch), case, device=vulkan
    )


def test_q8_has_no_room_for_another_rounding(vulkan):
    kernel = ops.mul_mat_vec_q8.kernel
    wrong = kernel.replace(source=kernel.source.replace("roundEven(", "("))
    assert not vkkit.check(wrong, ops.mul_mat_vec_q8.family.at(), device=vulkan)


def test_settings_come_from_the_nearest_stored_shape_of_that_device():
    (hopper, *_) = json.loads(STORED.read_bytes())["devices"]
    for result in hopper["results"]:
        nearby = {name: size + size // 50 for name, size in result["sizes"].items()}
        asked = result["shader"], result["dtype"], nearby, {"OTHER": 1}
        assert settings_for("NVIDIA H100 PCIe", *asked) == {"OTHER": 1, **result["settings"]}
        assert settings_for("another card", *asked) == {"OTHER": 1}

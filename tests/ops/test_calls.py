"""Views, updates in place, limits and bad input."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import vkkit
from vkkit import ops

ONES = np.ones((4, 32), np.float32)
Q4 = vkkit.quantize(ONES, "q4_0")


def test_in_place_on_a_view_changes_neither_the_gaps_nor_the_callers_array(device):
    base = np.arange(2001, dtype=np.float32)
    x = vkkit.view(base[1::2])
    assert vkkit.check(ops.add1, ops.add1.case(x, 1, dst=x), device=device)
    assert_array_equal(ops.add1(x, 1, dst=x, device=device), np.arange(2, 2002, 2))
    assert_array_equal(base, np.arange(2001))


def test_dst_sets_the_type_and_an_ndarray_may_be_updated_in_place():
    assert ops.mul_mat_vec(Q4, ONES, dst=vkkit.empty((4, 4), "f16")).dtype == np.float16
    case = ops.mul.case(ONES * 3, ONES, dst=ONES)
    assert case.arguments["dst"] is case.arguments["y"]
    assert vkkit.check(ops.mul, case)


def test_a_case_states_its_work():
    experts = vkkit.quantize(np.ones((8, 4, 32)), "q8_0")
    case = ops.mul_mat_vec_id.case(experts, np.ones((1, 1, 32)), [[5, 2]])
    (measured,) = vkkit.bench(ops.mul_mat_vec_id, case, budget=0.01).measurements
    assert measured.bytes == 2 * 4 * 34 + 32 * 4 + 2 * 4 + 8 * 4
    assert measured.flops == 2 * 8 * 32


def test_the_grid_folds(device):
    found = ops.fill(33_685_504, 1.5, "f16", device=device)
    assert found.size == 33_685_504
    assert (found.view(np.uint16) == np.float16(1.5).view(np.uint16)).all()


def test_im2col_passes_the_binding_limit(vulkan):
    sizes = ops.im2col.suite(large=True, device=vulkan)[len(ops.im2col.suite())]
    case = ops.im2col.family.at(**sizes)
    assert case.arguments["dst"].nbytes > 128 << 20
    assert vkkit.check(ops.im2col, case, device=vulkan)


def test_other_ops_say_that_a_tensor_is_past_the_limit(vulkan):
    with pytest.raises(vkkit.ShaderError, match=r"bytes at binding 0.*allows"):
        ops.fill(vulkan.info.limits.storage_range // 4 + 1, 0, device=vulkan)


def test_a_shader_of_ones_own_can_use_the_includes():
    source = """#version 450
    layout(local_size_x = 48) in;
    #include <vkkit/blocks.glsl>
    #include <vkkit/reduce.glsl>
    layout(binding = 0) readonly buffer W { W_TYPE w[]; };
    layout(binding = 1) writeonly buffer Peaks { float peaks[]; };
    #include <vkkit/dequantize.glsl>
    void main() {
        float peak = 0.0;
        for (uint i = gl_LocalInvocationID.x; i < BLOCK_SIZE; i += 48) {
            peak = max(peak, dequantize(gl_WorkGroupID.x, i));
        }
        peak = workgroup_max(peak);
        if (gl_LocalInvocationID.x == 0) peaks[gl_WorkGroupID.x] = peak;
    }"""
    w = vkkit.quantize(np.random.default_rng(0).normal(size=(5, 256)), "q6_k")
    kernel = vkkit.Kernel(source=source, defines={"W_FORMAT": "Q6_K"}, groups=5)
    assert vkkit.check(kernel, vkkit.Case(w=w).expect(peaks=w.numpy().max(axis=1)).within(atol=0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.add(ONES), r"add\(x, y\): missing"),
        (lambda: ops.relu("text"), "real numbers"),
        (lambda: ops.relu(np.ones((1,) * 5)), "0 to 4 axes"),
        (lambda: ops.relu(Q4), "relu: x is q4_0"),
        (lambda: ops.relu([1e300]), "does not fit"),
        (lambda: ops.add(ONES, np.ones(5)), "do not broadcast"),
        (lambda: ops.add1(ONES, [1, 2]), "one number"),
        (lambda: ops.swiglu(np.ones(5)), "even length"),
        (lambda: ops.arange(0, 1, 0), "must not be 0"),
        (lambda: ops.arange(0, 1e30), "4,294,967,295"),
        (lambda: ops.fill(3, 1, "i32"), "dtype must be"),
        (lambda: ops.argmax(np.ones((2, 0))), "empty"),
        (lambda: ops.group_norm(np.ones((2, 2, 2)), 0), "at least 1"),
        (lambda: ops.soft_max(ONES, ONES[:2]), "does not fit"),
        (lambda: ops.rope(np.ones((2, 1, 4)), [0]), "2 tokens"),
        (lambda: ops.rope(np.ones((1, 1, 4)), [0], mode="yarn"), "normal, neox"),
        (lambda: ops.rope(np.ones((1, 1, 4)), [0], dims=6), "no larger"),
        (lambda: ops.get_rows(Q4, [4]), "holds 4"),
        (lambda: ops.get_rows(Q4, [-1]), "holds -1"),
        (lambda: ops.get_rows(Q4, [0.5]), "integers"),
        (lambda: ops.mul_mat_vec(Q4, np.ones(31)), "same length"),
        (lambda: ops.mul_mat_vec(Q4, np.ones((9, 32))), "use mul_mat"),
        (lambda: ops.mul_mat(np.ones((2, 4, 4)), np.ones((3, 4, 4))), "must divide"),
        (lambda: ops.mul_mat(vkkit.quantize(np.ones((1, 256)), "tq2_0"), np.ones(256)), "w is tq2_0"),
        (lambda: ops.mul_mat_vec_id(Q4[None], np.ones((1, 1, 32)), [[1]]), "less than 1"),
        (lambda: ops.im2col(np.ones((1, 1, 2, 2)), 3), "must fit"),
        (lambda: ops.relu(ONES, dst=vkkit.empty((4,))), "dst must be"),
        (lambda: ops.relu(ONES, dst=ONES.copy()), "vkkit.empty"),
        (lambda: ops.sum_rows(ONES[:, :1], dst=ONES[:, :1]), "cannot run in place"),
        (lambda: ops.add(vkkit.view(ONES[:3]), vkkit.view(ONES[1:]), dst=ONES[:3]), "overlaps"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(vkkit.Error, match=message):
        call()


def test_an_unknown_op_lists_the_known_ones():
    with pytest.raises(AttributeError, match="soft_max"):
        _ = ops.softmax

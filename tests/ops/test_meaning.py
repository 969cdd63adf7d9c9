"""What the ops compute, against values that owe nothing to the library's references."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import vkkit
from vkkit import ops


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def test_rounding_and_steps(device):
    x = np.array([0.49999997, -0.49999997, 0.5, -0.5, 1.5, 2.5, -2.5, 8388609, 0, np.inf], np.float32)
    assert_array_equal(ops.round(x, device=device), [0, 0, 1, -1, 2, 3, -3, 8388609, 0, np.inf])
    assert_array_equal(ops.step([-1, 0, -0.0, 1e-30], device=device), [0, 0, 0, 1])


def test_activations_do_not_overflow(device):
    x = [20.6, 1e30, -20.6, -1e30, 1.0]
    assert_allclose(ops.gelu(x, device=device), [20.6, 1e30, 0, 0, 0.84119199], rtol=1e-6, atol=1e-30)
    assert_allclose(ops.silu([-200, 200, 1], device=device), [0, 200, 0.73105858], rtol=1e-6, atol=1e-30)
    assert_allclose(ops.softplus([200, 0, -20], device=device), [200, math.log(2), 2.0611536e-9], rtol=1e-5)


def test_generators_and_scalars():
    assert_array_equal(ops.arange(0, 513, 1), np.arange(513))
    assert_array_equal(ops.arange(5, -1, -1.5), [5, 3.5, 2, 0.5])
    assert ops.arange(0, 1, 0.1).shape == (10,)
    assert ops.arange(3, 0).shape == (0,)
    assert_array_equal(ops.fill((2, 3), 0.1, "f16"), np.full((2, 3), 0.1, np.float16), strict=True)
    assert_array_equal(ops.add1([[1, 2]], np.float32(0.5)), [[1.5, 2.5]])
    assert ops.scale(3.0, 2, bias=1) == 7


def test_broadcasting_repeats_either_tensor():
    assert_array_equal(ops.add(np.zeros((2, 4)), [1, 2]), [[1, 2, 1, 2]] * 2)
    assert_array_equal(ops.sub([[10], [20]], [1, 2, 3]), [[9, 8, 7], [19, 18, 17]])
    assert_array_equal(ops.div([1, 2], 4), [0.25, 0.5])
    x = normal(3, 10)
    assert_allclose(ops.swiglu(x), x[:, :5] / (1 + np.exp(-x[:, :5])) * x[:, 5:], rtol=1e-5)


@pytest.mark.parametrize(
    ("backend", "kind"), [("wgpu", np.float16), ("vulkan", np.float16), ("vulkan", ml_dtypes.bfloat16)]
)
def test_cpy_rounds_to_nearest_even_between_every_two_values(backend, kind):
    finite = np.arange(int(np.array(ml_dtypes.finfo(kind).max).view(np.uint16)) + 1, dtype=np.uint16)
    values = finite.view(kind).astype(np.float64)
    beyond = 2 * values[-1] - values[-2]
    ties = ((values + np.append(values[1:], beyond)) / 2).astype(np.float32)
    x = np.concatenate(
        [ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [np.inf, np.nan]], dtype="f4"
    )
    x = np.concatenate([x, -x])
    with np.errstate(over="ignore", invalid="ignore"):
        expected = x.astype(kind).astype(np.float32)
    assert_array_equal(ops.cpy(x, kind, device=backend), expected)


def test_rows():
    x = np.array([[1, 2, 3, 6], [-4, -4, -9, -5]], np.float32)
    assert_array_equal(ops.sum_rows(x), [[12], [-22]])
    assert_array_equal(ops.argmax(x), np.array([3, 1], np.int32), strict=True)
    assert ops.argmax(np.full(300, -np.inf)) == 299
    assert_allclose(ops.rms_norm([3, 4], eps=3.5), [0.75, 1], rtol=1e-6)
    assert_allclose(ops.norm([10_001, 10_003], eps=3), [-0.5, 0.5], rtol=1e-6)


def test_group_norm_leaves_the_last_group_short():
    x = normal(2, 5, 3, 4)
    found = ops.group_norm(x, 2, eps=0)
    for image, channels in itertools.product(range(2), (slice(0, 3), slice(3, 5))):
        group = x[image, channels]
        assert_allclose(found[image, channels], (group - group.mean()) / group.std(), atol=1e-5)


def test_soft_max_with_a_row_that_is_masked_whole(device):
    mask = np.array([[0, 0, -np.inf], [-np.inf] * 3], np.float16)
    x = np.array([[2000, 2000 + 2 * math.log(3), 9000], [1, 2, 3]])
    assert_allclose(ops.soft_max(x, mask, 0.5, device=device), [[0.25, 0.75, 0], [0, 0, 0]], atol=1e-4)


def test_a_finite_mask_does_not_widen_the_tolerance():
    x = normal(4, 50)
    case = ops.soft_max.case(x, np.triu(np.full((4, 50), np.finfo(np.float32).min), 9))
    assert vkkit.check(ops.soft_max, case)
    wrong = ops.soft_max.kernel.source.replace("/ sum;", "/ sum * 1.0001;")
    assert not vkkit.check(ops.soft_max.kernel.replace(source=wrong), case)


@pytest.mark.parametrize(("mode", "pairs"), [("normal", [(0, 1), (2, 3)]), ("neox", [(0, 2), (1, 3)])])
def test_rope(mode, pairs):
    x, positions = normal(2, 3, 6), [7, 1000]
    expected = x.copy()
    for token, (i, (a, b)) in itertools.product(range(2), enumerate(pairs)):
        angle = positions[token] * 0.5 / 10**i
        expected[token, :, a] = x[token, :, a] * math.cos(angle) - x[token, :, b] * math.sin(angle)
        expected[token, :, b] = x[token, :, a] * math.sin(angle) + x[token, :, b] * math.cos(angle)
    assert_allclose(ops.rope(x, positions, 4, mode, freq_base=100, freq_scale=0.5), expected, atol=1e-3)


def test_get_rows_of_a_view_that_starts_one_element_in():
    table = normal(1 + 7 * 5)[1:].reshape(7, 5)
    assert_array_equal(ops.get_rows(vkkit.view(table), [[6, 0], [3, 3]]), table[[[6, 0], [3, 3]]])
    quantized = vkkit.quantize(normal(9, 64), "q5_1")
    assert_array_equal(ops.get_rows(quantized[2:, 32:], 4), quantized.numpy()[6, 32:])


@pytest.mark.parametrize("op", [ops.mul_mat_vec, ops.mul_mat])
def test_neighbouring_batches_share_a_matrix(op):
    w, x = normal(2, 2, 5, 9), normal(4, 6, 3, 9)
    found = op(w, x)
    for i, j in np.ndindex(4, 6):
        assert_allclose(found[i, j], x[i, j] @ w[i // 2, j // 3].T, atol=1e-5)
    assert_allclose(op(w[0, 0], x[0, 0, 0]), w[0, 0] @ x[0, 0, 0], atol=1e-5, strict=True)


def test_mul_mat_vec_id_picks_experts():
    w, x, ids = normal(4, 5, 9), normal(2, 1, 9), np.array([[3, 0, 3], [1, 2, 0]])
    assert_allclose(ops.mul_mat_vec_id(w, x, ids), np.einsum("tsmk,tk->tsm", w[ids], x[:, 0]), atol=1e-5)


def test_mul_mat_follows_the_device_and_the_precision_asked_for():
    w, x = normal(40, 70).astype(np.float16), normal(35, 70)

    def cooperative(case, backend):
        return "CooperativeMatrixKHR" in ops.mul_mat.kernel.compile(case, backend).interface.capabilities

    assert cooperative(ops.mul_mat.case(w, x), "vulkan")
    assert not cooperative(ops.mul_mat.case(w, x), "wgpu")
    assert not cooperative(ops.mul_mat.case(w, x, precise=True), "vulkan")
    exact = x.astype(np.float64) @ w.T
    assert_allclose(ops.mul_mat(w, x), exact, atol=0.02)
    for factor in (1e6, 1e-9):  # outside f16's range
        assert_allclose(ops.mul_mat(w, x * factor), exact * factor, atol=2e-5 * factor)


def test_im2col_makes_a_convolution():
    x, filters = normal(2, 3, 9, 8), normal(4, 3, 2, 3)
    found = ops.im2col(x, (2, 3), stride=(2, 1), padding=(1, 2), dilation=(3, 2)) @ filters.reshape(4, -1).T
    framed = np.pad(x, [(0, 0), (0, 0), (1, 1), (2, 2)])
    assert found.shape == (2, 4, 8, 4)
    for down, across in np.ndindex(4, 8):
        patch = framed[:, :, 2 * down : 2 * down + 4 : 3, across : across + 5 : 2]
        assert_allclose(found[:, down, across], np.einsum("nchw,fchw->nf", patch, filters), atol=1e-5)
    assert_array_equal(ops.im2col([[[1, 2, 3]]], 2, padding=1), [[[0, 1], [1, 2], [2, 3], [3, 0]]])

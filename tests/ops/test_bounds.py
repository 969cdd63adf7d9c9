"""The library's tolerances pass every sound way to sum, and little else."""

import numpy as np
import pytest

import vkkit
from vkkit import ops
from vkkit.ops.precision import repeated
from vkkit.ops.sums import products, row_sums

TERMS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "uniform": lambda rng, n: rng.random(n),
    "equal": lambda rng, n: np.full(n, rng.random()),
    "sorted": lambda rng, n: np.sort(rng.normal(size=n)),
    "alternating": lambda rng, n: np.resize([1.1, -0.7], n) * rng.random(),
    "large first": lambda rng, n: np.append(1, rng.random(n - 1) * 1e-7),
    "large last": lambda rng, n: np.append(rng.random(n - 1) * 1e-7, 1),
    "magnitudes": lambda rng, n: np.exp(rng.normal(size=n) * 5) * rng.choice([-1, 1], n),
}


def rows_of_every_kind(count, each):
    rng = np.random.default_rng(count)
    return np.array([make(rng, count) for make in TERMS.values() for _ in range(each)], np.float32)


def towards_zero(exact):
    return (exact.view(np.int64) >> 29 << 29).view(np.float64)


def summed(rows, lanes, rounded):
    """As `lanes` invocations that take the terms in turn, and then a tree."""
    padded = np.pad(rows, [(0, 0), (0, -rows.shape[1] % lanes)]).reshape(len(rows), -1, lanes)
    sums = np.zeros((len(rows), lanes))
    for terms in padded.swapaxes(0, 1):
        sums = rounded(sums + terms)
    while sums.shape[1] > 1:
        sums = rounded(sums[:, ::2] + sums[:, 1::2])
    return sums


@pytest.mark.parametrize("count", [2, 33, 1000, 8192])
@pytest.mark.parametrize("rounded", [towards_zero, lambda exact: exact.astype("f4").astype("f8")])
def test_any_order_with_either_rounding_is_within_the_bound(count, rounded):
    rows = rows_of_every_kind(count, 8).astype(np.float64)
    for bound in (row_sums(rows), products(np.ones((1, count)), rows)):
        for order, lanes in [(1, 1), (-1, 1), (1, 2), (1, 32), (1, 1024)]:
            assert (np.abs(summed(rows[:, ::order], lanes, rounded) - bound.values) <= bound.atol).all()


def test_a_long_loop_that_rounds_to_the_nearest_is_within_the_bound():
    rows = rows_of_every_kind(300_000, 1)
    bound = row_sums(rows.astype(np.float64))
    for lanes in (1, 2, 3, 4, 6, 8, 32):
        sums = np.cumsum(rows.reshape(len(rows), -1, lanes), axis=1)[:, -1].sum(axis=1, keepdims=True)
        assert (np.abs(sums - bound.values) <= bound.atol).all()


@pytest.mark.parametrize(
    ("terms", "right", "wrong"),
    [
        ("normal", "total);", "0.0);"),
        ("normal", "column < x_shape.x", "column < x_shape.x - 1000"),
        ("uniform", "total);", "total * 1.001);"),
    ],
)
def test_a_wrong_sum_of_a_million_fails(terms, right, wrong, vulkan):
    case = ops.sum_rows.case(TERMS[terms](np.random.default_rng(0), (4, 1_000_000)))
    kernel = ops.sum_rows.kernel
    assert vkkit.check(kernel, case, device=vulkan)
    assert not vkkit.check(kernel.replace(source=kernel.source.replace(right, wrong)), case, device=vulkan)


def test_one_loop_over_equal_terms_passes(vulkan):
    serial = ops.sum_rows.kernel.replace(constants={0: 1})
    case = ops.sum_rows.case(np.full((3, 60_000), [[0.1], [1 / 3], [-1234.5]]))
    assert vkkit.check(serial, case, device=vulkan)


def test_a_large_row_does_not_hide_a_small_one(vulkan):
    case = ops.sum_rows.case([[1e9, 0.3], [0.1, 0.2]])
    assert not vkkit.check(ops.sum_rows, case.expect(dst=np.array([[1e9], [0.301]])), device=vulkan)


def test_a_short_tensor_is_repeated_in_linear_time():
    assert repeated(np.ones(1), (10**12,)).shape == (10**12,)
    assert repeated(np.arange(2.0), (3_000_000,))[-3:].tolist() == [
        1,
        0,
        1,
    ]  # quadratic work would take hours


@pytest.mark.parametrize("name", ops.names())
def test_a_family_varies_every_number_that_its_op_takes(name):
    op = getattr(ops, name)
    cases = [op.family.at(**sizes) for sizes in op.suite() if "values" in sizes][8:29]
    for argument, value in cases[0].arguments.items():
        if isinstance(value, int | float | tuple) and argument != "groups":
            assert len({case.arguments[argument] for case in cases}) > 2 - (argument == "dims"), argument


def test_a_family_s_function_needs_no_size_that_has_a_default():
    family = vkkit.Family(ops.rms_norm.family.make, columns=[5], rows=[2], dtype=["f32"], layout=["dense"])
    assert family.at().arguments["eps"] == pytest.approx(1e-6)

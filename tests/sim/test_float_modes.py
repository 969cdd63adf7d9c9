"""Rounding toward zero and flushing of subnormals, against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
from samples import buffers, shader

import vkkit
from vkkit import Case

TYPES = {16: ("float16_t", np.float16), 32: ("float", np.float32)}
FORMULAS = {
    "x + y": lambda x, y: x + y,
    "x - y": lambda x, y: x - y,
    "x * y": lambda x, y: x * y,
    "x / y": lambda x, y: x / y,
    "fma(x, x, y)": lambda x, y: x * x + y,
}


def run(formulas, bits, control, xs, ys):
    name, dtype = TYPES[bits]
    body = f"{name} x = xs[i], y = ys[i];"
    body += "".join(f"dst[{row} * 64 + i] = {formula};" for row, formula in enumerate(formulas))
    kernel = shader(buffers(xs=name, ys=name, dst=name), body, groups=1, float_controls=control)
    xs, ys = (np.resize(values, 64).astype(dtype) for values in (xs, ys))
    case = Case(xs=xs, ys=ys, dst=vkkit.empty((len(formulas), 64), f"f{bits}"))
    return vkkit.run(kernel, case, device="sim")["dst"]


def toward_zero(exact, dtype):
    largest = float(np.finfo(dtype).max)
    near = dtype(min(max(float(exact), -largest), largest))
    return np.nextafter(near, dtype(0)) if abs(Fraction(float(near))) > abs(exact) else near


@pytest.mark.parametrize("bits", TYPES)
def test_arithmetic_rounds_toward_zero(bits):
    dtype, rng = TYPES[bits][1], np.random.default_rng(0)
    reach = np.finfo(dtype).maxexp - 2
    xs, ys = (rng.choice([-1, 1], (2, 64)) * 2 ** rng.uniform(-reach, reach, (2, 64))).astype(dtype)
    pairs = [(Fraction(float(x)), Fraction(float(y))) for x, y in zip(xs, ys, strict=True)]
    expected = [[toward_zero(exact(*pair), dtype) for pair in pairs] for exact in FORMULAS.values()]
    np.testing.assert_array_equal(run(FORMULAS, bits, f"rtz{bits}", xs, ys), expected)


@pytest.mark.parametrize("bits", TYPES)
def test_subnormals_are_flushed_by_arithmetic_and_kept_by_copies(bits):
    normal = float(np.finfo(TYPES[bits][1]).smallest_normal)
    formulas, xs, ys = ["x * y", "x"], [normal, -normal, normal / 2, normal], [0.5, 0.5, 4, 1]
    product, copy = run(formulas, bits, f"denorm_flush{bits}", xs, ys)[:, :4]
    assert product.tolist() == [0, 0, 0, normal] and np.signbit(product[1]) and copy.tolist() == xs
    product, _ = run(formulas, bits, f"denorm_flush{48 - bits}", xs, ys)[:, :4]
    assert product.tolist() == [normal / 2, -normal / 2, 2 * normal, normal]


def test_unpacked_halves_are_flushed():
    (found,) = run(["unpackHalf2x16(uint(x) << 16).y"], 32, "denorm_flush16", [0x3FF, 0x400], [0])
    assert found[:2].tolist() == [0, 2.0**-14]

"""The built-in functions, and division, at the least precision that Vulkan promises.

The errors and formulas are those of "Precision of Individual Operations" in its SPIR-V environment.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vkkit.runtime.sim.float_modes import flushed
from vkkit.runtime.sim.lanes import Scalar, signed, unsigned

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # the top bit of a product with it depends on every bit


def _wide(x: Scalar) -> Scalar:
    return x.astype(np.float64)


def _ulp(exact: Scalar, like: Scalar) -> Scalar:
    """As Vulkan defines it, but 0 for 0, which no device misses."""
    size = np.abs(exact).astype(like.dtype)
    return _wide(size - np.nextafter(size, like.dtype.type(0)))


@dataclass(frozen=True)
class Coarse:
    """Functions of f16 or f32. With a `sign` of 0 they follow their formulas, but add no error.

    Otherwise each result is as far off as it may be. Its operand's bits decide to which side, so that equal
    operands give equal results, and a `sign` of -1 takes the other side.
    """

    sign: int

    def _off(self, exact: Scalar, allowed: Scalar, x: Scalar) -> Scalar:
        """The float of the type of `x` that is furthest from `exact` within `allowed`."""
        nearest = exact.astype(x.dtype)
        if not self.sign:
            return nearest
        side = np.where(np.multiply(unsigned(x), _GOLDEN) >> 63, self.sign, -self.sign)
        off = (exact + side * allowed).astype(x.dtype)
        off = np.where(np.abs(off - exact) > allowed, np.nextafter(off, nearest), off)
        return np.where(np.isfinite(off) & np.isfinite(nearest), off, nearest)

    def by_ulps(self, exact: Scalar, count: Scalar, x: Scalar) -> Scalar:
        return self._off(exact, count * _ulp(exact, x), x)

    def divide(self, x: Scalar, y: Scalar) -> Scalar:
        """The error has a bound only for divisors whose reciprocal is normal too.

        A device multiplies by that reciprocal, which is exact for a power of two.
        """
        normal = float(np.finfo(y.dtype).smallest_normal)
        bounded = (np.abs(_wide(y)) >= normal) & (np.abs(_wide(y)) <= 1 / normal)
        quotient = self.by_ulps(_wide(x) / _wide(y), 2.5 * (np.abs(np.frexp(y)[0]) != 0.5), x)
        return np.where(bounded, quotient, x * flushed(1 / y))

    def _exponential(self, function: np.ufunc, x: Scalar) -> Scalar:
        return self.by_ulps(function(_wide(x)), (3 if x.itemsize == 4 else 1) + 2 * np.abs(_wide(x)), x)

    def exp(self, x: Scalar) -> Scalar:
        return self._exponential(np.exp, x)

    def exp2(self, x: Scalar) -> Scalar:
        return self._exponential(np.exp2, x)

    def _logarithm(self, function: np.ufunc, x: Scalar) -> Scalar:
        exact, near_one = function(_wide(x)), 2.0**-21 if x.itemsize == 4 else 2.0**-7
        return self._off(exact, np.where((x >= 0.5) & (x <= 2), near_one, 3 * _ulp(exact, x)), x)

    def log(self, x: Scalar) -> Scalar:
        return self._logarithm(np.log, x)

    def log2(self, x: Scalar) -> Scalar:
        return self._logarithm(np.log2, x)

    def inverse_sqrt(self, x: Scalar) -> Scalar:
        return self.by_ulps(1 / np.sqrt(_wide(x)), 2, x)

    def sqrt(self, x: Scalar) -> Scalar:
        """It inherits the errors of 1 / inversesqrt(x). Those of a formula alone are left to `sign`."""
        return self.divide(np.ones_like(x), self.inverse_sqrt(x)) if self.sign else np.sqrt(x)

    def _wave(self, function: np.ufunc, x: Scalar) -> Scalar:
        """Nothing is promised outside -pi to pi. There we add what rounding x / (2 pi) would lose."""
        size, allowed = np.abs(_wide(x)), 2.0**-11 if x.itemsize == 4 else 2.0**-7
        lost = np.where(size > math.pi, size * float(np.finfo(x.dtype).eps), 0)
        return self._off(function(_wide(x)), np.minimum(allowed + lost, 1), x)

    def sin(self, x: Scalar) -> Scalar:
        return self._wave(np.sin, x)

    def cos(self, x: Scalar) -> Scalar:
        return self._wave(np.cos, x)

    def atan2(self, y: Scalar, x: Scalar) -> Scalar:
        return self.by_ulps(np.arctan2(_wide(y), _wide(x)), 4096 if y.itemsize == 4 else 5, y)

    def sinh(self, x: Scalar) -> Scalar:
        return (self.exp(x) - self.exp(-x)) * 0.5

    def cosh(self, x: Scalar) -> Scalar:
        return (self.exp(x) + self.exp(-x)) * 0.5

    def smooth_step(self, low: Scalar, high: Scalar, x: Scalar) -> Scalar:
        share = np.clip(self.divide(x - low, high - low), 0, 1)
        return share * share * (3 - 2 * share)


def _ldexp(x: Scalar, exponent: Scalar) -> Scalar:
    """The power of two may be flushed before it is multiplied."""
    return np.where(
        signed(exponent) < np.int64(np.finfo(x.dtype).minexp), x * 0, np.ldexp(x, signed(exponent))
    )


ByComponent = dict[str, Callable[..., Scalar]]  # each takes a Coarse, and one component of each operand
# These may be computed by a formula that overflows or cancels where the function does not.
INHERITED: ByComponent = {
    "FDiv": Coarse.divide,
    "FMod": lambda c, x, y: x - y * np.floor(c.divide(x, y)),
    "FRem": lambda c, x, y: x - y * np.trunc(c.divide(x, y)),
    "Pow": lambda c, x, y: c.exp2(y * c.log2(x)),
    "Tan": lambda c, x: c.divide(c.sin(x), c.cos(x)),
    "Asin": lambda c, x: c.atan2(x, c.sqrt(1 - x * x)),
    "Acos": lambda c, x: c.atan2(c.sqrt(1 - x * x), x),
    "Sinh": Coarse.sinh,
    "Cosh": Coarse.cosh,
    "Tanh": lambda c, x: c.divide(c.sinh(x), c.cosh(x)),
    "Asinh": lambda c, x: c.log(x + c.sqrt(x * x + 1)),
    "Acosh": lambda c, x: c.log(x + c.sqrt(x * x - 1)),
    "Atanh": lambda c, x: c.log(c.divide(1 + x, 1 - x)) * 0.5,
    "SmoothStep": Coarse.smooth_step,
    "FMix": lambda c, x, y, share: x + (y - x) * share,  # the stated formula, with its terms gathered
    "Ldexp": lambda c, x, exponent: _ldexp(x, exponent),
}
# These have an error of their own, or inherit one.
INEXACT: ByComponent = {
    **{name: formula for name, formula in INHERITED.items() if name not in ("FMix", "Ldexp")},
    "Exp": Coarse.exp,
    "Exp2": Coarse.exp2,
    "Log": Coarse.log,
    "Log2": Coarse.log2,
    "Sqrt": Coarse.sqrt,
    "InverseSqrt": Coarse.inverse_sqrt,
    "Sin": Coarse.sin,
    "Cos": Coarse.cos,
    "Atan": lambda c, x: c.atan2(x, np.ones_like(x)),
    "Atan2": Coarse.atan2,
}
# The ULP that functions of whole vectors inherit from their last step: a root, or a division.
LAST_STEP = {"Length": 4.5, "Distance": 4.5, "Normalize": 2.0, "MatrixInverse": 2.5}

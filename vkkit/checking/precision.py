"""The errors that Vulkan allows the built-in functions of GLSL.std.450, in 32 bits.

They follow from the appendix "Vulkan Environment for SPIR-V", under "Precision of Individual Operations".
"""

from __future__ import annotations

from typing import NamedTuple


class Allowed(NamedTuple):
    """An error of `absolute + relative * |y| + square * y * y`, for the result y."""

    text: str
    absolute: float
    relative: float = 0.0
    square: float = 0.0
    usual: float = 0.0  # an absolute error that is too common on real devices to be worth a warning


_SINE = Allowed("an absolute error of 2^-11", 2.0**-11, usual=5e-5)
_ARC = Allowed("an error of 4,096 ULP", 0.0, 2.0**-11, usual=2.0**-17)
# These inherit the errors of a difference of two exp(), each of 3 ULP, or those of log().
_HYPERBOLIC = Allowed("an absolute error of about 2^-20", 2.0**-20, usual=2.0**-20)

ALLOWED = {
    "sin": _SINE,
    "cos": _SINE,
    "tan": Allowed("the errors of sin() / cos()", 2.0**-11 + 2.0**-21, 2.0**-10, 2.0**-11, usual=5e-5),
    **dict.fromkeys(("asin", "acos", "atan"), _ARC),
    "log": Allowed("an absolute error of 2^-21 near 1", 2.0**-21),
    **dict.fromkeys(("sinh", "asinh", "acosh", "atanh"), _HYPERBOLIC),
    "tanh": _HYPERBOLIC._replace(usual=2.0**-17),  # some devices have an instruction that is this coarse
}
# These have a relative error of 3 + 2|x| ULP or inherit it, which the default tolerance covers.
EXPONENTIAL = ("exp", "pow", "cosh")

"""The execution modes RoundingModeRTZ and DenormFlushToZero, applied to any instruction that computes."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from vkkit.runtime.sim.code import SpirvOp
from vkkit.runtime.sim.lanes import Scalar, Value, data_of, propagating
from vkkit.runtime.sim.scalars import to_float_toward_zero
from vkkit.runtime.sim.types import refuse

Function = Callable[..., Value]  # from an instruction's operands to its result
# These need no rounding, or honour the rounding mode themselves.
_EXACT = (
    "FNegate",
    "FConvert",
    "ConvertSToF",
    "ConvertUToF",
    "QuantizeToF16",
    "FAbs",
    "FMin",
    "FMax",
    "FClamp",
)
# The two terms of each instruction that ends in an addition. A double may not hold their sum.
_TERMS: dict[str, Callable[..., tuple[Scalar, Scalar]]] = {
    "FAdd": lambda a, b: (a, b),
    "FSub": lambda a, b: (a, -b),
    "Fma": lambda a, b, c: (a * b, c),
    "FmaKHR": lambda a, b, c: (a * b, c),
}


def widths_with(op: SpirvOp, mode: str) -> set[int]:
    """The widths, in bits, for which the module declares an execution mode."""
    return {width for declared, width in op.context.float_controls if declared == mode}


def widened(value: Value) -> Value:
    """The value, with its floats as doubles."""
    return tuple(map(propagating(lambda x: x.astype(np.float64) if x.dtype.kind == "f" else x), value))


def flushed(scalar: Scalar) -> Scalar:
    """Zero of the same sign in place of a subnormal. A scalar that has none is returned itself."""
    small = (np.abs(scalar) < np.finfo(scalar.dtype).smallest_normal) & (scalar != 0)
    return np.where(small, scalar * 0, scalar) if small.any() else scalar


def _flushed(value: Value, widths: Collection[int], packs_halves: bool) -> Value:
    def flush(x: Scalar) -> Scalar:
        if packs_halves and 16 in widths:
            for exponent, fraction in ((0x7C00, 0x3FF), (0x7C00 << 16, 0x3FF << 16)):
                x = np.where(x & exponent, x, x & ~np.uint32(fraction))
        return flushed(x) if x.dtype.kind == "f" and 8 * x.itemsize in widths else x

    return tuple(map(propagating(flush), value))


def flushing_operands(op: SpirvOp, widths: Collection[int], function: Function, *given: Value) -> Value:
    return function(*(_flushed(value, widths, op.name == "UnpackHalf2x16") for value in given))


def flushing_result(op: SpirvOp, widths: Collection[int], function: Function, *given: Value) -> Value:
    return _flushed(function(*given), widths, op.name == "PackHalf2x16")


def _sum_toward_zero(a: Scalar, b: Scalar) -> Scalar:
    """The exact error of the sum (Knuth's two-sum) tells whether it was rounded away from zero."""
    total = a + b
    part = total - a
    error = (a - (total - part)) + (b - part)
    return np.where(np.sign(error) * np.sign(total) < 0, np.nextafter(total, 0), total)


def _toward_zero(op: SpirvOp, function: Function, *given: Value) -> Value:
    """Compute in doubles, and round once."""
    wide = list(map(widened, given))
    if op.name in _TERMS:
        total = propagating(lambda *operands: _sum_toward_zero(*_TERMS[op.name](*operands)))
        exact = tuple(map(total, *wide))
    else:
        exact = function(*wide)
    narrowed = propagating(partial(to_float_toward_zero, dtype=op.dtype))
    return tuple(narrowed(x) if data_of(x).dtype == np.float64 else x for x in exact)


def in_declared_modes(op: SpirvOp, function: Function) -> Function:
    """The function of an instruction, as the module's execution modes change it."""
    if not op.context.float_controls:
        return function
    if op.toward_zero and op.name not in _EXACT:
        if op.dtype == np.float64:
            raise refuse(f"{op.name} of doubles that rounds toward zero")
        function = partial(_toward_zero, op, function)
    if widths := widths_with(op, "DenormFlushToZero"):
        function = partial(flushing_result, op, widths, partial(flushing_operands, op, widths, function))
    return function

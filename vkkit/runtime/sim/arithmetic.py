"""Instructions that compute: arithmetic, logic, comparisons, conversions and products."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import TYPE_CHECKING

import numpy as np

from vkkit.runtime.sim import scalars
from vkkit.runtime.sim.code import Op, Step, Translator
from vkkit.runtime.sim.composites import recast
from vkkit.runtime.sim.lanes import (
    Leaf,
    Tainted,
    Value,
    data_of,
    lifted,
    origin_of,
    signed,
    tainted,
    unsigned,
)
from vkkit.runtime.sim.scalars import Function, as_signed, shift
from vkkit.runtime.sim.types import refuse

if TYPE_CHECKING:
    from vkkit.runtime.sim.machine import Machine

_ROUNDING_MODES = ("RTE", "RTZ", "RTP", "RTN")
_EXACT = ("FNegate", "FConvert", "FAbs", "FMin", "FMax", "FClamp")
add, multiply, subtract = map(lifted, (np.add, np.multiply, np.subtract))


def computed(op: Op, function: Callable[..., Value], count: int | None = None) -> Step:
    """A step that applies `function` to the first `count` operands, and notes a new NaN or infinity."""
    operands, is_float = op.operands[:count], op.dtype.kind not in "ub"
    toward_zero = ("RoundingModeRTZ", 8 * op.dtype.itemsize) in op.known.float_controls
    if is_float and toward_zero and op.name not in _EXACT and not op.name.startswith("Convert"):
        raise refuse(f"{op.name} that rounds toward zero")

    def step(m: Machine) -> Value:
        m.float_exception = False
        given = [m.values[operand] for operand in operands]
        result = function(*given)
        if m.float_exception and is_float:
            m.recorder.non_finite(op.site, m.mask, op.name, given, result)
        return result

    return step


def by_component(function: Function) -> Callable[..., Value]:
    """A scalar operand beside vectors serves for each component."""

    def apply(first: Value, *others: Value) -> Value:
        if len(first) == 1:
            return (function(first[0], *[other[0] for other in others]),)
        return tuple(map(function, first, *[other * (len(first) // len(other)) for other in others]))

    return apply


def each(function: Function) -> Translator:
    return lambda op: computed(op, by_component(lifted(function)))


def partly_defined(function: Function, undefined: Function, deed: str) -> Translator:
    """An operation whose result is undefined where `undefined` holds of its operands."""

    def translate(op: Op) -> Step:
        plain, test = each(function)(op), by_component(lambda *leaves: undefined(*map(data_of, leaves)))

        def step(m: Machine) -> Value:
            result, flags = plain(m), test(*[m.values[operand] for operand in op.operands])
            if not any(flag.any() for flag in flags):
                return tuple(result)
            origin = m.recorder.origin(op.site, f"{deed}, which gives an undefined value")
            pairs = zip(result, flags, strict=True)
            return tuple(
                Tainted(data_of(leaf), np.maximum(origin_of(leaf), origin * flag)) for leaf, flag in pairs
            )

        return step

    return translate


def _division(function: Function) -> Translator:
    return partly_defined(function, lambda _, divisor: divisor == 0, "an integer is divided by zero")


def _absorbing(function: Function, absorbs: int) -> Translator:
    """Where one operand is defined and equals `absorbs`, the other does not matter."""
    plain = lifted(function)

    def apply(a: Leaf, b: Leaf) -> Leaf:
        result = plain(a, b)
        if type(result) is not Tainted:
            return result
        settled = [(origin_of(leaf) == 0) & (data_of(leaf) == absorbs) for leaf in (a, b)]
        return tainted(result.data, result.origin * ~(settled[0] | settled[1]))

    return lambda op: computed(op, by_component(apply))


def _bit_field_insert(op: Op) -> Step:
    """Words are built up field by field, so the base need not be defined."""
    insert = lifted(scalars.bit_field_insert)
    return computed(op, by_component(lambda base, *rest: insert(data_of(base), *rest)))


def _conversion(convert: Function) -> Translator:
    """`convert` takes a leaf and the `dtype` of the result."""
    return lambda op: each(partial(convert, dtype=op.dtype))(op)


def _to_float(read: Function) -> Translator:
    def translate(op: Op) -> Step:
        stated = op.known.module.decorations(op.result).get("FPRoundingMode")
        toward_zero = ("RoundingModeRTZ", 8 * op.dtype.itemsize) in op.known.float_controls
        mode, dtype = _ROUNDING_MODES[stated[0] if stated else toward_zero], op.dtype
        if dtype.itemsize == 1:
            raise refuse("conversion to an 8-bit float")
        if mode == "RTZ":
            return each(lambda leaf: scalars.to_float_toward_zero(read(leaf), dtype))(op)
        if mode != "RTE":
            raise refuse(f"the rounding mode {mode}")
        nearest = each(lambda leaf: read(leaf).astype(dtype))(op)
        if dtype != np.float16 or stated or ("RoundingModeRTE", 16) in op.known.float_controls:
            return nearest
        return _either_way(
            op, nearest, each(lambda leaf: scalars.to_float_toward_zero(read(leaf), dtype))(op)
        )

    return translate


def _either_way(op: Op, nearest: Step, toward_zero: Step) -> Step:
    """With no rounding mode stated, the device chooses."""

    def step(m: Machine) -> Value:
        if not m.recorder.watch.truncates:
            return tuple(nearest(m))
        value = toward_zero(m)
        differs = (
            m.mask.first(data_of(a) != data_of(b)) is not None for a, b in zip(value, nearest(m), strict=True)
        )
        if any(differs) and m.recorder.is_new("truncated", op.site):
            m.recorder.observed.truncated.append(op.site)
        return tuple(value)

    return step


def _to_integer(read: Function) -> Translator:
    """Where there are buffer addresses, what is widened to 64 bits may well be an offset."""

    def translate(op: Op) -> Step:
        convert = _conversion(lambda leaf, dtype: read(leaf).astype(dtype))(op)
        widens = (op.operand_type(0).dtypes[0].itemsize, op.dtype.itemsize) == (4, 8)
        if not widens or "PhysicalStorageBufferAddresses" not in op.known.module.capabilities:
            return convert
        span = 2.0**31 if read is signed else 2.0**32

        def widen(m: Machine) -> Value:
            largest = max(int(m.mask.pack(read(data_of(leaf))).max()) for leaf in m.values[op.operands[0]])
            widened = m.recorder.observed.widened
            widened[op.site] = max(largest / span, widened.get(op.site, 0))
            return tuple(convert(m))

        return widen

    return translate


def whole(function: Callable[..., Value]) -> Translator:
    """`function` takes whole values, and handles undefined ones itself."""
    return lambda op: computed(op, function)


def pair(first: Function, second: Function) -> Translator:
    """An operation that gives a struct of two results."""
    halves = by_component(lifted(first)), by_component(lifted(second))
    return whole(lambda *given: halves[0](*given) + halves[1](*given))


def dot(a: Value, b: Value) -> Leaf:
    return reduce(add, map(multiply, a, b))


def _matrix_product(op: Op) -> Step:
    """Matrices lie column by column. A vector is a row on the left, and a column on the right."""
    inner = op.operand_type(0).count

    def product(left: Value, right: Value) -> Value:
        rows = len(left) // inner
        columns = (right[at : at + inner] for at in range(0, len(right), inner))
        return tuple(dot(left[row::rows], column) for column in columns for row in range(rows))

    return computed(op, product)


def _integer_dot(first: Function, second: Function, saturates: bool = False) -> Translator:
    """`first` and `second` say how each vector's components are read."""

    def translate(op: Op) -> Step:
        dtype, packed = op.dtype, op.operand_type(0).width == 1
        if saturates and dtype.itemsize == 8:
            raise refuse(f"Op{op.name} with a 64-bit result")
        ends = np.iinfo(f"{'i' if first is signed else 'u'}{dtype.itemsize}")
        term = lifted(lambda a, b: np.multiply(first(a), second(b), dtype=np.int64, casting="unsafe"))
        wrapped = lifted(lambda total: total.astype(dtype))
        clamped = lifted(lambda total, start: np.clip(total + first(start), ends.min, ends.max).astype(dtype))

        def product(a: Value, b: Value, *start: Value) -> Value:
            if packed:
                a, b = (recast(value, np.dtype(np.uint32), np.dtype(np.uint8)) for value in (a, b))
            total = reduce(add, map(term, a, b))
            return (clamped(total, *start[0]) if saturates else wrapped(total),)

        return computed(op, product, 2 + saturates)

    return translate


def _mixed_dot(op: Op) -> Step:
    """Narrow floats are multiplied and summed in 32 bits, and added to an accumulator."""
    term = lifted(lambda a, b: a.astype(np.float32) * b.astype(np.float32))
    narrowed = lifted(lambda total: total.astype(op.dtype))
    return computed(op, lambda a, b, start: (narrowed(reduce(add, map(term, a, b), start[0])),))


def _comparisons() -> dict[str, Translator]:
    found = {}
    for name, compare, opposite in (
        ("LessThan", np.less, np.greater_equal),
        ("GreaterThan", np.greater, np.less_equal),
        ("LessThanEqual", np.less_equal, np.greater),
        ("GreaterThanEqual", np.greater_equal, np.less),
    ):
        found["U" + name] = found["FOrd" + name] = each(compare)
        found["S" + name] = each(as_signed(compare))
        found["FUnord" + name] = each(partial(_negated, opposite))
    return found


def _negated(function: Function, *leaves: Leaf) -> Leaf:
    return ~function(*leaves)


def _differ(a: Leaf, b: Leaf) -> Leaf:
    return (a < b) | (a > b)


TRANSLATORS: dict[str, Translator] = {
    **_comparisons(),
    **dict.fromkeys(("IEqual", "FOrdEqual", "LogicalEqual"), each(np.equal)),
    **dict.fromkeys(("INotEqual", "FUnordNotEqual", "LogicalNotEqual"), each(np.not_equal)),
    "FOrdNotEqual": each(_differ),
    "FUnordEqual": each(partial(_negated, _differ)),
    "IsNan": each(np.isnan),
    "IsInf": each(np.isinf),
    **dict.fromkeys(("IAdd", "FAdd"), each(np.add)),
    **dict.fromkeys(("ISub", "FSub"), each(np.subtract)),
    **dict.fromkeys(("SNegate", "FNegate"), each(np.negative)),
    **dict.fromkeys(("FMul", "VectorTimesScalar", "MatrixTimesScalar"), each(np.multiply)),
    "IMul": _absorbing(np.multiply, 0),
    "FDiv": each(np.divide),
    "FRem": each(np.fmod),
    "FMod": each(scalars.float_modulo),
    "FmaKHR": each(scalars.fused_multiply_add),
    "UDiv": _division(np.floor_divide),
    "UMod": _division(np.remainder),
    "SDiv": _division(as_signed(scalars.truncated_quotient)),
    "SRem": _division(as_signed(np.fmod)),
    "SMod": _division(as_signed(np.remainder)),
    "IAddCarry": pair(np.add, lambda a, b: (np.add(a, b) < a).astype(a.dtype)),
    "ISubBorrow": pair(np.subtract, lambda a, b: (a < b).astype(a.dtype)),
    "UMulExtended": pair(np.multiply, scalars.high_product),
    "SMulExtended": pair(np.multiply, as_signed(scalars.high_product)),
    **dict.fromkeys(("Not", "LogicalNot"), each(np.invert)),
    **dict.fromkeys(("BitwiseAnd", "LogicalAnd"), _absorbing(np.bitwise_and, 0)),
    "LogicalOr": _absorbing(np.bitwise_or, 1),
    "BitwiseOr": each(np.bitwise_or),
    "BitwiseXor": each(np.bitwise_xor),
    "Any": whole(lambda value: (reduce(lifted(np.logical_or), value),)),
    "All": whole(lambda value: (reduce(lifted(np.logical_and), value),)),
    "ShiftLeftLogical": each(shift(np.left_shift)),
    "ShiftRightLogical": each(shift(np.right_shift)),
    "ShiftRightArithmetic": each(shift(as_signed(np.right_shift))),
    "BitFieldInsert": _bit_field_insert,
    "BitFieldUExtract": each(scalars.bit_field_extract),
    "BitFieldSExtract": each(scalars.signed_bit_field_extract),
    "BitReverse": each(scalars.bit_reverse),
    "BitCount": _conversion(lambda leaf, dtype: np.bitwise_count(leaf).astype(dtype)),
    **dict.fromkeys(("UConvert", "ConvertUToPtr", "ConvertPtrToU"), _to_integer(unsigned)),
    "SConvert": _to_integer(signed),
    "ConvertFToU": _conversion(scalars.to_integer),
    "ConvertFToS": _conversion(lambda leaf, dtype: scalars.to_integer(leaf, np.dtype(f"i{dtype.itemsize}"))),
    "ConvertUToF": _to_float(unsigned),
    "ConvertSToF": _to_float(signed),
    "FConvert": _to_float(data_of),
    "QuantizeToF16": each(scalars.quantize_to_half),
    "Dot": whole(lambda a, b: (dot(a, b),)),
    **dict.fromkeys(("MatrixTimesVector", "VectorTimesMatrix", "MatrixTimesMatrix"), _matrix_product),
    "OuterProduct": whole(lambda column, row: tuple(multiply(a, b) for b in row for a in column)),
    **dict.fromkeys(("FDot2MixAcc32VALVE", "FDot2MixAcc16VALVE", "FDot4MixAcc32VALVE"), _mixed_dot),
    "UDot": _integer_dot(unsigned, unsigned),
    "SDot": _integer_dot(signed, signed),
    "SUDot": _integer_dot(signed, unsigned),
    "UDotAccSat": _integer_dot(unsigned, unsigned, saturates=True),
    "SDotAccSat": _integer_dot(signed, signed, saturates=True),
    "SUDotAccSat": _integer_dot(signed, unsigned, saturates=True),
}

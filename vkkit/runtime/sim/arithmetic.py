"""Instructions that compute: arithmetic, logic, comparisons, conversions and products."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from vkkit.runtime.sim import ranges, scalars
from vkkit.runtime.sim.code import Action, SpirvOp, Translator
from vkkit.runtime.sim.float_modes import in_declared_modes
from vkkit.runtime.sim.lanes import (
    Scalar,
    Undefined,
    Value,
    data_of,
    origin_of,
    propagating,
    signed,
    unsigned,
    with_origin,
)
from vkkit.runtime.sim.liberties import ROUNDS_TIES, Liberties
from vkkit.runtime.sim.machine import Machine
from vkkit.runtime.sim.origins import Rank, cleared, rank_of
from vkkit.runtime.sim.scalars import Formula, as_signed, shift
from vkkit.runtime.sim.types import refuse

_ROUNDING_MODES = ("RTE", "RTZ", "RTP", "RTN")
add, multiply, subtract = map(propagating, (np.add, np.multiply, np.subtract))


def computed(op: SpirvOp, function: Callable[..., Value], count: int | None = None) -> Action:
    """An action that applies `function` to the first `count` operands, and notes a new NaN or infinity."""
    operands, is_float = op.operands[:count], op.dtype.kind not in "ub"
    function, liberties = in_declared_modes(op, function), Liberties(op)
    rounds_ties = op.name in ROUNDS_TIES

    def action(m: Machine) -> Value:
        m.float_exception = False
        given = [m.values[operand] for operand in operands]
        result, watch = function(*given), m.recorder.watch
        if rounds_ties:
            m.recorder.observed.rounds_ties.add(op.site)
        if watch.liberties.kinds:
            result = liberties.taken(m, function, given, result)
        elif watch.follows_range:
            result = ranges.followed(m, op, function, given, result)
        if m.float_exception and is_float:
            m.recorder.non_finite(op.site, m.mask, op.name, given, result)
        return tuple(map(_settled_by_nan, result)) if is_float and Undefined in map(type, result) else result

    return action


def _settled_by_nan(scalar: Scalar) -> Scalar:
    """A result that is NaN where min() or max() gave a number would be NaN too if they had given NaN."""
    if type(scalar) is not Undefined:
        return scalar
    return cleared(scalar, np.isnan(scalar.data) & (rank_of(scalar.origin) == Rank.EITHER_OPERAND))


def by_component(function: Formula) -> Callable[..., Value]:
    """Turn a function of scalars into one of values. A scalar operand is repeated to match a vector."""

    def apply(first: Value, *others: Value) -> Value:
        if len(first) == 1:
            return (function(first[0], *[other[0] for other in others]),)
        return tuple(map(function, first, *[other * (len(first) // len(other)) for other in others]))

    return apply


def each(function: Formula) -> Translator:
    """A translator that applies a formula to each component."""
    return lambda op: computed(op, by_component(propagating(function)))


def _absorbing(function: Formula, absorbs: Formula) -> Formula:
    """Like `propagating`, but an operand that `absorbs` lets the other be undefined, as in 0 * x."""
    plain = propagating(function)

    def apply(a: Scalar, b: Scalar) -> Scalar:
        result = plain(a, b)
        if type(result) is not Undefined:
            return result
        decisive = [(origin_of(scalar) == 0) & absorbs(data_of(scalar)) for scalar in (a, b)]
        return with_origin(result.data, result.origin * ~(decisive[0] | decisive[1]))

    return apply


_product = _absorbing(np.multiply, lambda x: x == 0)
_and = _absorbing(np.bitwise_and, lambda x: x == 0)
_or = _absorbing(np.bitwise_or, lambda x: ~x == 0)


def _bit_field_insert(op: SpirvOp) -> Action:
    """Words are built up field by field, so the base need not have been written."""
    insert = propagating(scalars.bit_field_insert)

    def inserted(base: Scalar, *rest: Scalar) -> Scalar:
        if type(base) is Undefined:
            base = cleared(base, rank_of(base.origin) == Rank.UNWRITTEN)
        return insert(base, *rest)

    return computed(op, by_component(inserted))


def _conversion(convert: Formula) -> Translator:
    """`convert` takes a scalar and the `dtype` of the result."""
    return lambda op: each(partial(convert, dtype=op.dtype))(op)


def _to_float(read: Formula) -> Translator:
    def translate(op: SpirvOp) -> Action:
        stated = op.context.module.decorations(op.result).get("FPRoundingMode")
        mode, dtype = _ROUNDING_MODES[stated[0] if stated else op.toward_zero], op.dtype
        if dtype.itemsize == 1:
            raise refuse("conversion to an 8-bit float")
        if mode == "RTZ":
            return each(lambda scalar: scalars.to_float_toward_zero(read(scalar), dtype))(op)
        if mode != "RTE":
            raise refuse(f"the rounding mode {mode}")
        return each(lambda scalar: read(scalar).astype(dtype))(op)

    return translate


def _to_integer(read: Formula) -> Translator:
    """A conversion between integers. `read` is `signed` or `unsigned`.

    In a module with buffer addresses, a value that is widened to 64 bits may be an offset, so its largest
    value is recorded in `Observed.widened`.
    """

    def translate(op: SpirvOp) -> Action:
        convert = _conversion(lambda scalar, dtype: read(scalar).astype(dtype))(op)
        widens = (op.operand_type(0).dtypes[0].itemsize, op.dtype.itemsize) == (4, 8)
        if not widens or "PhysicalStorageBufferAddresses" not in op.context.module.capabilities:
            return convert
        span = 2.0**31 if read is signed else 2.0**32

        def widen(m: Machine) -> Value:
            largest = max(int(m.mask.pack(read(data_of(x))).max()) for x in m.values[op.operands[0]])
            widened = m.recorder.observed.widened
            widened[op.site] = max(largest / span, widened.get(op.site, 0))
            return tuple(convert(m))

        return widen

    return translate


def on_values(function: Callable[..., Value]) -> Translator:
    """A translator for a function of whole values, which must propagate undefined scalars itself."""
    return lambda op: computed(op, function)


def pair(first: Formula, second: Formula) -> Translator:
    """An operation that gives a struct of two results."""
    halves = by_component(propagating(first)), by_component(propagating(second))
    return on_values(lambda *given: halves[0](*given) + halves[1](*given))


def dot(a: Value, b: Value) -> Scalar:
    return reduce(add, map(multiply, a, b))


def _matrix_product(op: SpirvOp) -> Action:
    """Matrices lie column by column. A vector is a row on the left, and a column on the right."""
    inner = op.operand_type(0).count

    def product(left: Value, right: Value) -> Value:
        rows = len(left) // inner
        columns = (right[at : at + inner] for at in range(0, len(right), inner))
        return tuple(dot(left[row::rows], column) for column in columns for row in range(rows))

    return computed(op, product)


def _integer_dot(first: str, second: str, saturates: bool = False) -> Translator:
    """`first` and `second` are "i" or "u", for the components of each vector."""

    def translate(op: SpirvOp) -> Action:
        dtype, width = op.dtype, op.operand_type(0).width
        if saturates and dtype.itemsize == 8:
            raise refuse(f"Op{op.name} with a 64-bit result")
        ends = np.iinfo(f"{first}{dtype.itemsize}")

        @propagating
        def product(*given: Scalar) -> Scalar:
            terms = scalars.integer_products(given[:width], given[width : 2 * width], first, second)
            total = reduce(np.add, terms)
            if saturates:
                total = np.clip(total + given[-1].view(ends.dtype), ends.min, ends.max)
            return total.astype(dtype)

        return computed(op, lambda *given: (product(*sum(given, ())),), 2 + saturates)

    return translate


def _mixed_dot(op: SpirvOp) -> Action:
    """Narrow floats are multiplied and summed in 32 bits, and added to an accumulator."""
    term = propagating(lambda a, b: a.astype(np.float32) * b.astype(np.float32))
    narrowed = propagating(lambda total: total.astype(op.dtype))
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


def _negated(function: Formula, *args: Scalar) -> Scalar:
    return ~function(*args)


def _differ(a: Scalar, b: Scalar) -> Scalar:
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
    "IMul": on_values(by_component(_product)),
    "FDiv": each(np.divide),
    "FRem": each(np.fmod),
    "FMod": each(scalars.float_modulo),
    "FmaKHR": each(scalars.fused_multiply_add),
    "UDiv": each(np.floor_divide),
    "UMod": each(np.remainder),
    "SDiv": each(as_signed(scalars.truncated_quotient)),
    "SRem": each(as_signed(np.fmod)),
    "SMod": each(as_signed(np.remainder)),
    "IAddCarry": pair(np.add, lambda a, b: (np.add(a, b) < a).astype(a.dtype)),
    "ISubBorrow": pair(np.subtract, lambda a, b: (a < b).astype(a.dtype)),
    "UMulExtended": pair(np.multiply, scalars.high_product),
    "SMulExtended": pair(np.multiply, as_signed(scalars.high_product)),
    **dict.fromkeys(("Not", "LogicalNot"), each(np.invert)),
    **dict.fromkeys(("BitwiseAnd", "LogicalAnd"), on_values(by_component(_and))),
    **dict.fromkeys(("BitwiseOr", "LogicalOr"), on_values(by_component(_or))),
    "BitwiseXor": each(np.bitwise_xor),
    "Any": on_values(lambda value: (reduce(_or, value),)),
    "All": on_values(lambda value: (reduce(_and, value),)),
    "ShiftLeftLogical": each(shift(np.left_shift)),
    "ShiftRightLogical": each(shift(np.right_shift)),
    "ShiftRightArithmetic": each(shift(as_signed(np.right_shift))),
    "BitFieldInsert": _bit_field_insert,
    "BitFieldUExtract": each(scalars.bit_field_extract),
    "BitFieldSExtract": each(scalars.signed_bit_field_extract),
    "BitReverse": each(scalars.bit_reverse),
    "BitCount": _conversion(lambda scalar, dtype: np.bitwise_count(scalar).astype(dtype)),
    **dict.fromkeys(("UConvert", "ConvertUToPtr", "ConvertPtrToU"), _to_integer(unsigned)),
    "SConvert": _to_integer(signed),
    "ConvertFToU": _conversion(scalars.to_integer),
    "ConvertFToS": _conversion(lambda x, dtype: scalars.to_integer(x, np.dtype(f"i{dtype.itemsize}"))),
    "ConvertUToF": _to_float(unsigned),
    "ConvertSToF": _to_float(signed),
    "FConvert": _to_float(data_of),
    "QuantizeToF16": each(scalars.quantize_to_half),
    "Dot": on_values(lambda a, b: (dot(a, b),)),
    **dict.fromkeys(("MatrixTimesVector", "VectorTimesMatrix", "MatrixTimesMatrix"), _matrix_product),
    "OuterProduct": on_values(lambda column, row: tuple(multiply(a, b) for b in row for a in column)),
    **dict.fromkeys(("FDot2MixAcc32VALVE", "FDot2MixAcc16VALVE", "FDot4MixAcc32VALVE"), _mixed_dot),
    "UDot": _integer_dot("u", "u"),
    "SDot": _integer_dot("i", "i"),
    "SUDot": _integer_dot("i", "u"),
    "UDotAccSat": _integer_dot("u", "u", saturates=True),
    "SDotAccSat": _integer_dot("i", "i", saturates=True),
    "SUDotAccSat": _integer_dot("i", "u", saturates=True),
}

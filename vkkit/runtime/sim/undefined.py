"""The operands for which SPIR-V, GLSL.std.450 or Vulkan leaves an instruction's result undefined.

`RULES` follows SPIR-V 1.6, revision 16 of GLSL.std.450, and "Precision and Operation of SPIR-V Instructions"
in Vulkan 1.4.360. It has what an instruction computes. A value that comes from nowhere (unwritten memory,
OpUndef, an inactive invocation) gets its origin where it is fetched, and an access is checked by its region.
What a device may choose among defined answers is in `liberties`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from vkkit.runtime.sim.code import Action, SpirvOp
from vkkit.runtime.sim.lanes import Array, Scalar, Undefined, Value, data_of, merged_origin, origin_of, signed
from vkkit.runtime.sim.machine import Machine
from vkkit.runtime.sim.notation import notation, shown_operands, value_operands
from vkkit.runtime.sim.origins import Rank
from vkkit.runtime.sim.scalars import integer_products


class Rule(NamedTuple):
    """`holds` takes the instruction and one component of each operand, and says where the rule applies."""

    why: str
    holds: Callable[..., Scalar]
    decided_by: int = 0  # operands before this one play no part, so constants may settle the rule in advance
    traps: bool = False  # it is a fault even if the result is never used
    rank: Rank = Rank.UNDEFINED
    whole: bool = False  # `holds` takes the machine first and whole values, and speaks for the whole result
    decoration: str = ""  # the rule applies only to an instruction that has this


def _bits(op: SpirvOp) -> int:
    return int(8 * op.dtype.itemsize)


def _field_too_wide(op: SpirvOp, *operands: Scalar) -> Scalar:
    offset, count = (scalar.astype(np.float64) for scalar in operands[-2:])
    return offset + count > _bits(op)


def _quotient_overflows(op: SpirvOp, a: Scalar, b: Scalar) -> Scalar:
    return (a == 1 << _bits(op) - 1) & (signed(b) == -1)


def _does_not_fit(kind: str) -> Rule:
    def holds(op: SpirvOp, x: Scalar) -> Scalar:
        ends, whole = np.iinfo(f"{kind}{op.dtype.itemsize}"), np.trunc(x.astype(np.float64))
        return ~((whole >= float(ends.min)) & (whole < float(ends.max + 1)))

    return Rule("the integer type cannot hold it", holds)


def _wraps(exact: Callable[..., Any]) -> tuple[Rule, ...]:
    """For an operation whose module promises that it does not wrap. `exact` takes Python's integers."""

    def rule(decoration: str, kind: str) -> Rule:
        def holds(op: SpirvOp, *operands: Scalar) -> Scalar:
            ends = np.iinfo(f"{kind}{op.dtype.itemsize}")
            result = exact(*(np.asarray(x.view(f"{kind}{x.itemsize}")).astype(object) for x in operands))
            return np.asarray((result < ends.min) | (result > ends.max), bool)

        return Rule(f"it wraps, and is decorated {decoration}", holds, decoration=decoration)

    return rule("NoSignedWrap", "i"), rule("NoUnsignedWrap", "u")


def _dot_overflows(first: str, second: str) -> Rule:
    def holds(m: Machine, op: SpirvOp, a: Value, b: Value, start: Value) -> Scalar:
        ends, terms = np.iinfo(f"{first}{op.dtype.itemsize}"), integer_products(a, b, first, second)
        return reduce(operator.or_, ((x < ends.min) | (x > ends.max) for x in (*terms, sum(terms))))

    return Rule("the sum overflows before the saturating addition", holds, whole=True)


def _scaling_overflows(op: SpirvOp, x: Scalar, exponent: Scalar) -> Scalar:
    too_large = np.isinf(np.ldexp(x, signed(exponent))) & np.isfinite(x)
    return too_large | (signed(exponent) > np.int64(np.finfo(x.dtype).maxexp))


def _singular(m: Machine, op: SpirvOp, matrix: Value) -> Scalar:
    """Nearly singular means here that rounding the entries could make it singular, whatever their scales."""
    side = math.isqrt(len(matrix))
    wide = np.nan_to_num(np.stack(np.broadcast_arrays(*matrix), -1).astype(np.float64))
    wide = wide.reshape(*wide.shape[:-1], side, side)
    scale = np.minimum(*(np.linalg.norm(wide, axis=axis).prod(axis=-1) for axis in (-1, -2)))
    return np.abs(np.linalg.det(wide)) <= np.finfo(op.dtype).eps * scale


def _subgroups(m: Machine, scalar: Scalar, idle: Any) -> Array:
    return np.asarray(np.where(m.mask.bits, scalar, idle).reshape(-1, m.batch.grid.subgroup_size))


def _last_varies(m: Machine, op: SpirvOp, *values: Value) -> Scalar:
    varies = (_subgroups(m, x, np.iinfo(x.dtype).max).min(1) < _subgroups(m, x, 0).max(1) for x in values[-1])
    return reduce(operator.or_, varies).repeat(m.batch.grid.subgroup_size)


def _ballot_is_empty(m: Machine, op: SpirvOp, ballot: Value) -> Scalar:
    counted = (1 << m.batch.grid.subgroup_size) - 1
    return (
        reduce(operator.or_, (word & (counted >> 32 * i & 0xFFFFFFFF) for i, word in enumerate(ballot))) == 0
    )


def _only_nans(m: Machine, op: SpirvOp, value: Value, *cluster: Value) -> Scalar:
    """Of a reduction. The first invocations of a scan are not looked at."""
    size = m.batch.grid.subgroup_size
    width = min(int(cluster[0][0]), size) if cluster else size
    found = (_subgroups(m, np.isnan(x), True).reshape(-1, width).all(axis=1) for x in value)
    return reduce(operator.or_, found).repeat(width)


def _some_nan(op: SpirvOp, *operands: Scalar) -> Scalar:
    nans = [np.isnan(x) for x in operands if x.ndim or np.isnan(x)]  # a constant number would only be slow
    if len(nans) < len(operands):
        return reduce(operator.or_, nans) if nans else np.False_
    return reduce(operator.or_, nans) & ~reduce(operator.and_, nans)


def _past_the_vector(m: Machine, op: SpirvOp, vector: Value, *rest: Value) -> Scalar:
    return rest[-1][0] >= len(vector)


_BY_ZERO = Rule("an integer is divided by zero, which may trap", lambda op, a, b: b == 0, 1, traps=True)
_OVERFLOWS = Rule("the quotient overflows", _quotient_overflows)
_NEGATIVE = Rule(
    "Vulkan takes no remainder with a negative operand, unless maintenance8 is enabled",
    lambda op, a, b: (signed(a) < 0) | (signed(b) < 0),
)
_LONG_SHIFT = Rule("the shift is negative, or not less than the width", lambda op, x, n: n >= _bits(op), 1)
_FIELD = Rule("the field does not lie within the integer", _field_too_wide, 1)
_BELOW_ZERO = Rule("the operand is negative", lambda op, x: x < 0)
_BEYOND_ONE = Rule("the operand is outside -1 to 1", lambda op, x: np.abs(x) > 1)
_CROSSED = Rule("the lower bound is above the upper", lambda op, x, low, high: low > high, 1)
_EITHER = Rule("with a NaN, a device may return either operand", _some_nan, rank=Rank.EITHER_OPERAND)
_NOT_FINITE = Rule("the operand is not finite", lambda op, x: ~np.isfinite(x))
_PACKS_NAN = Rule(
    "a component is NaN", lambda m, op, value: reduce(operator.or_, map(np.isnan, value)), whole=True
)
_OUTSIDE_VECTOR = Rule("the index is outside the vector", _past_the_vector, whole=True)
_VARIES = Rule("the last operand differs within the subgroup", _last_varies, whole=True)
_EMPTY_BALLOT = Rule("no bit of the subgroup is set", _ballot_is_empty, whole=True)
_ALL_NAN = Rule("every invocation has a NaN", _only_nans, rank=Rank.EITHER_OPERAND, whole=True)

RULES: dict[str, tuple[Rule, ...]] = {
    # SPIR-V: conversions
    "ConvertFToU": (_does_not_fit("u"),),
    "ConvertFToS": (_does_not_fit("i"),),
    # SPIR-V: composites
    **dict.fromkeys(("VectorExtractDynamic", "VectorInsertDynamic"), (_OUTSIDE_VECTOR,)),
    # SPIR-V: arithmetic
    "SNegate": _wraps(operator.neg),
    "IAdd": _wraps(operator.add),
    "ISub": _wraps(operator.sub),
    "IMul": _wraps(operator.mul),
    **dict.fromkeys(("UDiv", "UMod"), (_BY_ZERO,)),
    "SDiv": (_BY_ZERO, _OVERFLOWS),
    **dict.fromkeys(("SRem", "SMod"), (_BY_ZERO, _OVERFLOWS, _NEGATIVE)),
    **dict.fromkeys(("FRem", "FMod"), (Rule("the divisor is zero", lambda op, a, b: b == 0, 1),)),
    "SDotAccSat": (_dot_overflows("i", "i"),),
    "UDotAccSat": (_dot_overflows("u", "u"),),
    "SUDotAccSat": (_dot_overflows("i", "u"),),
    # SPIR-V: bits
    **dict.fromkeys(("ShiftRightLogical", "ShiftRightArithmetic"), (_LONG_SHIFT,)),
    "ShiftLeftLogical": (_LONG_SHIFT, *_wraps(lambda x, count: x << count % 64)),
    **dict.fromkeys(("BitFieldSExtract", "BitFieldUExtract"), (_FIELD,)),
    "BitFieldInsert": (_FIELD._replace(decided_by=2),),
    # SPIR-V: subgroups
    **dict.fromkeys(("GroupNonUniformBroadcast", "GroupNonUniformInverseBallot"), (_VARIES,)),
    "GroupNonUniformRotateKHR": (
        Rule("the distance varies", lambda m, op, x, delta, *_: _last_varies(m, op, delta), whole=True),
    ),
    "GroupNonUniformQuadBroadcast": (Rule("the index is above 3", lambda op, x, index: index > 3, 1),),
    "GroupNonUniformBallotBitExtract": (
        Rule(
            "the index is outside the subgroup",
            lambda m, op, ballot, index: index[0] >= m.batch.grid.subgroup_size,
            whole=True,
        ),
    ),
    **dict.fromkeys(("GroupNonUniformBallotFindLSB", "GroupNonUniformBallotFindMSB"), (_EMPTY_BALLOT,)),
    **dict.fromkeys(("GroupNonUniformFMin", "GroupNonUniformFMax"), (_ALL_NAN,)),
    # GLSL.std.450: undefined there
    "SAbs": _wraps(abs),
    "FSign": (Rule("the operand is NaN", lambda op, x: np.isnan(x)),),
    "Atan2": (Rule("both operands are zero", lambda op, y, x: (y == 0) & (x == 0)),),
    "Pow": (
        Rule("the base is negative", lambda op, x, y: x < 0),
        Rule("the base is zero and the exponent is not positive", lambda op, x, y: (x == 0) & (y <= 0)),
    ),
    "MatrixInverse": (Rule("the matrix is singular, or nearly so", _singular, whole=True),),
    **dict.fromkeys(("FMin", "FMax"), (_EITHER,)),
    "FClamp": (_CROSSED, _EITHER),
    **dict.fromkeys(("UClamp", "NClamp"), (_CROSSED,)),
    "SClamp": (_CROSSED._replace(holds=lambda op, x, low, high: signed(low) > signed(high)),),
    "SmoothStep": (Rule("the first edge is not below the second", lambda op, low, high, x: low >= high),),
    **dict.fromkeys(("Frexp", "FrexpStruct"), (_NOT_FINITE,)),
    "Ldexp": (Rule("the exponent or the result is too large for the type", _scaling_overflows),),
    **{f"Pack{kind}norm{shape}": (_PACKS_NAN,) for kind in "SU" for shape in ("4x8", "2x16")},
    "PackDouble2x32": (
        Rule("the bits are not finite", lambda m, op, words: ~words[1] & 0x7FF00000 == 0, whole=True),
    ),
    # GLSL.std.450: NaN there, but Vulkan allows any result where the mathematical one does not exist
    **dict.fromkeys(("Asin", "Acos"), (_BEYOND_ONE,)),
    "Acosh": (Rule("the operand is below 1", lambda op, x: x < 1),),
    "Atanh": (Rule("the operand is not between -1 and 1", lambda op, x: np.abs(x) >= 1),),
    **dict.fromkeys(("Log", "Log2", "Sqrt", "InverseSqrt"), (_BELOW_ZERO,)),
    "Normalize": (
        Rule("the vector is zero", lambda m, op, v: reduce(operator.and_, (x == 0 for x in v)), whole=True),
    ),
}


def _may_apply(rule: Rule, op: SpirvOp, operands: Sequence[int]) -> bool:
    """False if the module alone shows that the rule never holds, as for a shift by a constant."""
    if rule.decoration and rule.decoration not in op.context.module.decorations(op.result):
        return False
    constants = [op.context.literals.get(operand) for operand in operands[rule.decided_by :]]
    if not rule.decided_by or None in constants:
        return True
    components = np.broadcast_arrays(*(np.array(value) for value in constants))
    return bool(rule.holds(op, *[None] * rule.decided_by, *components).any())


def _holds_somewhere(rule: Rule, op: SpirvOp, *operands: Scalar) -> bool:
    """A quick test of one component, in any lane. It is nearly always false."""
    where = rule.holds(op, *map(data_of, operands))
    return bool(np.count_nonzero(where) if where.ndim else where)


def _without_new_nan(scalar: Scalar, where: Array) -> Scalar:
    """The data of a value whose rank is EITHER_OPERAND must be a number: see `arithmetic.computed`."""
    return np.where(where & np.isnan(scalar), scalar.dtype.type(0), scalar)


def _marked(m: Machine, op: SpirvOp, rule: Rule, given: Sequence[Value], result: Value) -> Value:
    """The result, undefined in the active lanes where the rule holds of operands that are defined."""
    if rule.whole:
        everywhere = rule.holds(m, op, *(tuple(map(data_of, value)) for value in given))
    marked = list(result)
    for i, scalar in enumerate(result):
        operands = given if rule.whole else [(value[i % len(value)],) for value in given]
        where = everywhere if rule.whole else rule.holds(op, *[data_of(x) for (x,) in operands])
        deciding = sum(operands[rule.decided_by :], ())
        where = where & m.mask.bits & (merged_origin(deciding) == 0)
        if not where.any():
            continue
        is_constant = op.result in op.context.module.globals
        text = f"{'the constant ' * is_constant}{notation(op, operands)} is undefined: {rule.why}"
        origin = m.recorder.origins.computed(op.site, text, rule.rank, where, shown_operands(op, operands))
        data = (
            _without_new_nan(data_of(scalar), where) if rule.rank == Rank.EITHER_OPERAND else data_of(scalar)
        )
        if rule.traps and not is_constant:  # a constant is folded, and never runs
            m.recorder.trap(m.mask, origin)
        marked[i] = Undefined(data, np.maximum(origin, origin_of(scalar)))
    return tuple(marked)


def checked(op: SpirvOp, action: Action) -> Action:
    """The action, with its result marked as undefined wherever a rule says so."""
    operands = value_operands(op) if op.name in RULES else ()
    applying = (rule for rule in RULES.get(op.name, ()) if _may_apply(rule, op, operands))
    rules = [(rule, partial(_holds_somewhere, rule, op)) for rule in applying]
    if not rules:
        return action

    def check(m: Machine) -> Value:
        result: Value = action(m)
        given = [m.values[operand] for operand in operands]
        count = len(result)
        components = [value * (count // len(value)) for value in given]
        for rule, holds in rules:
            if rule.whole or any(map(holds, *components)):
                result = _marked(m, op, rule, given, result)
        return result

    return check

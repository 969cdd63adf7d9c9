"""Following what overflows or underflows, under `Watch.follows_range`, to see if it reaches an element.

Such a result gets an origin, which travels as that of an undefined value does. Most underflows do no harm, so
theirs is dropped once a larger value has swamped them, unless something has been divided by them before.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from vkkit.runtime.sim.code import SpirvOp
from vkkit.runtime.sim.float_modes import Function, widened
from vkkit.runtime.sim.lanes import Scalar, Value, data_of, origin_of, signed, with_origin
from vkkit.runtime.sim.machine import Machine
from vkkit.runtime.sim.notation import notation, operands_of, shown_operands
from vkkit.runtime.sim.origins import Rank, rank_of, ranked

_SWAMPS = 256  # times the smallest normal number
_LOSS = 2.0**-11  # a subnormal that is off by less than this share of itself has lost nothing to speak of
# The error of an underflow passes through these in proportion.
_SCALING = ("FMul", "FDiv", "VectorTimesScalar", "MatrixTimesScalar", "FNegate", "FAbs", "FConvert")
# These make a small operand, or its error, large. Each has the position of that operand.
_MAGNIFYING = {
    **dict.fromkeys(("FDiv", "FMod", "FRem"), 1),
    **dict.fromkeys(("InverseSqrt", "Sqrt", "Log", "Log2", "Pow", "Normalize"), 0),
}


def _size(scalar: Scalar) -> Scalar:
    return np.abs(data_of(scalar).astype(np.float64))


def _underflow(origin: Scalar) -> Scalar:
    """The size beside which the origin's underflow is nothing, or NaN if it stands for no underflow."""
    rank = rank_of(origin)
    normal = np.select([rank == Rank.HALF_UNDERFLOW, rank == Rank.UNDERFLOW], [2.0**-14, 2.0**-126], np.nan)
    return _SWAMPS * normal


def _inherited(op: SpirvOp, operands: Sequence[Value], result: Scalar) -> Scalar:
    """The origin that a result has from its operands, once each underflow is weighed."""
    origin = origin_of(result)
    if op.name in _MAGNIFYING:
        for scalar in operands[_MAGNIFYING[op.name]]:
            own = origin_of(scalar)
            origin = np.maximum(origin, ranked(own, Rank.OUT_OF_RANGE) * (_size(scalar) <= _underflow(own)))
    if data_of(result).dtype == bool:
        floats = [_size(x) for x in sum(operands, ()) if data_of(x).dtype.kind == "f"]
        return origin * ~(reduce(np.maximum, floats, 0) > _underflow(origin))
    if data_of(result).dtype.kind == "f" and op.name not in (*_SCALING, "UnpackHalf2x16"):
        return origin * ~(_size(result) > _underflow(origin))
    return origin


def _roundings(op: SpirvOp, operands: Sequence[Value], result: Scalar, wide: Scalar) -> list[Value]:
    """What was rounded to make one scalar of a result: pairs of a double and what became of it."""
    if op.name in ("PackHalf2x16", "QuantizeToF16"):
        return [(x.astype(np.float64), x.astype(np.float16)) for x in operands[0]]
    if result.dtype.kind != "f":
        return []
    if "Convert" in op.name:
        (x,) = operands[0]
        return [((signed(x) if op.name == "ConvertSToF" else x).astype(np.float64), result)]
    return [(wide, result)]


def _losses(
    op: SpirvOp, operands: Sequence[Value], exact: Scalar, rounded: Scalar
) -> Iterator[tuple[Scalar, Rank, str]]:
    """For each way to leave the range: the lanes that do, a rank, and a verb."""
    given, info, name = sum(operands, ()), np.finfo(rounded.dtype), f"f{8 * rounded.itemsize}"
    infinite = np.isinf(rounded) & reduce(np.logical_and, map(np.isfinite, given))
    yield infinite & np.isfinite(exact), Rank.OUT_OF_RANGE, f"overflows {name}"
    yield infinite & ~np.isfinite(exact), Rank.OUT_OF_RANGE, "is infinite"
    yield np.isnan(rounded) & ~reduce(np.logical_or, map(np.isnan, given)), Rank.OUT_OF_RANGE, "is NaN"
    if op.name == "Round":
        yield (
            np.abs(rounded - given[0]) == 0.5,
            Rank.OUT_OF_RANGE,
            "is a tie, which a device may take either way",
        )
    lost = (np.abs(exact) < info.smallest_normal) & (np.abs(rounded - exact) > _LOSS * np.abs(exact))
    rank = Rank.HALF_UNDERFLOW if rounded.itemsize == 2 else Rank.UNDERFLOW
    yield lost & (rounded == 0), rank, f"underflows {name} to zero"
    yield lost & (rounded != 0), rank, f"underflows {name} to a subnormal, which has few digits"


def followed(m: Machine, op: SpirvOp, function: Function, given: Sequence[Value], result: Value) -> Value:
    """The result, with an origin in the lanes where it left its range or comes from what did."""
    plain = [tuple(map(data_of, value)) for value in given]
    rounds = op.dtype.kind == "f" and "Convert" not in op.name
    wide = function(*map(widened, plain)) if rounds else result
    marked = []
    for i, scalar in enumerate(result):
        origin, operands = _inherited(op, operands_of(op, given, i), scalar), operands_of(op, plain, i)
        for exact, rounded in _roundings(op, operands, data_of(scalar), data_of(wide[i])):
            for lanes, rank, verb in _losses(op, operands, exact, rounded):
                if (new := lanes & m.mask.bits & (origin == 0)).any():
                    text, shown = f"{notation(op, operands)} {verb}", shown_operands(op, operands)
                    origin = origin | m.recorder.origins.computed(op.site, text, rank, new, shown)
        marked.append(with_origin(data_of(scalar), origin))
    return tuple(marked)

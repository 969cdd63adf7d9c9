"""Subgroup operations. They reshape the lanes of a batch into rows, with one subgroup in each row."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from vkkit.runtime.sim.code import Action, SpirvOp, Translator
from vkkit.runtime.sim.grid import ballot_words
from vkkit.runtime.sim.lanes import (
    Array,
    Scalar,
    Undefined,
    Value,
    data_of,
    merged_origin,
    origin_of,
    propagating,
    rearranged,
    signed,
    with_origin,
)
from vkkit.runtime.sim.machine import Machine
from vkkit.runtime.sim.types import DType, refuse
from vkkit.spirv.matrices import SUBGROUP_SCOPE

_REDUCE, _INCLUSIVE, _EXCLUSIVE, _CLUSTERED = range(4)
SubgroupFunction = Callable[..., Value]  # takes the machine, the instruction, and its operands' values


def _size(m: Machine) -> int:
    return m.batch.grid.subgroup_size


def _rows(m: Machine, scalar: Scalar, idle: Any, width: int = 0) -> Array:
    """A row for each subgroup, or each cluster of `width`, with `idle` in the inactive lanes."""
    rows: Array = np.where(m.mask.bits, scalar, idle).reshape(-1, width or _size(m))
    return rows


def _combined(
    m: Machine, function: np.ufunc, scalar: Scalar, identity: Any, how: int, width: int = 0
) -> Array:
    """Reduce or scan each row, as the group operation `how` says, and return the result by lane."""
    rows = _rows(m, scalar, identity, width)
    if how in (_REDUCE, _CLUSTERED):
        totals: Array = function.reduce(rows, axis=1, dtype=rows.dtype)
        return totals.repeat(rows.shape[1])
    if how == _EXCLUSIVE:
        rows = np.roll(rows, 1, axis=1)
        rows[:, 0] = identity
    return function.accumulate(rows, axis=1, dtype=rows.dtype).reshape(-1)


def _combined_origin(m: Machine, scalar: Scalar, how: int = _REDUCE, width: int = 0) -> Scalar:
    """The origin of a reduction or scan, which is undefined wherever one of its inputs is."""
    if type(scalar) is not Undefined:
        return origin_of(scalar)
    return _combined(m, np.maximum, scalar.origin, 0, how, width)


def _identity(function: np.ufunc, dtype: DType) -> Any:
    if function not in (np.fmin, np.fmax):
        return np.array(function.identity).astype(dtype)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)
    return dtype.type(high if function is np.fmin else low)


def _arithmetic(function: np.ufunc, read: Callable[[Scalar], Scalar] = data_of) -> Translator:
    def translate(op: SpirvOp) -> Action:
        _, how, source = op.operands[:3]
        if how > _CLUSTERED:
            raise refuse("partitioned subgroup operations")
        cluster = op.constant(3) if how == _CLUSTERED else 0

        def combine(m: Machine, scalar: Scalar) -> Scalar:
            if cluster > _size(m):
                text = f"a cluster of {cluster} is larger than the subgroup, which gives an undefined value"
                return Undefined(data_of(scalar), m.recorder.origin(op.site, text))
            given = read(data_of(scalar))
            found = _combined(m, function, given, _identity(function, given.dtype), how, cluster)
            return with_origin(found.view(op.dtype), _combined_origin(m, scalar, how, cluster))

        return lambda m: tuple(combine(m, scalar) for scalar in m.values[source])

    return translate


def _on_values(operation: SubgroupFunction, literals: int = 0) -> Translator:
    """A translator that calls `operation` on the operands after the scope and after `literals` literals."""

    def translate(op: SpirvOp) -> Action:
        if op.constant(0) != SUBGROUP_SCOPE:
            raise refuse(f"Op{op.name} across a workgroup")
        return lambda m: operation(m, op, *(m.values[operand] for operand in op.operands[1 + literals :]))

    return translate


def _first_active(m: Machine) -> Array:
    first: Array = _rows(m, True, False).argmax(axis=1)
    return first.repeat(_size(m))


def _from_lane(m: Machine, op: SpirvOp, value: Value, source: Scalar, origin: Scalar = 0) -> Value:
    """Each lane takes the value of the lane numbered `source` in its subgroup."""
    inside = (source >= 0) & (source < _size(m))
    lanes = np.arange(m.batch.size) + np.where(inside, source - m.batch.in_subgroup, 0)
    absent = ~(inside & m.mask.bits[lanes]) & m.mask.bits
    if absent.any():
        text = "a value is taken from invocation {} of the subgroup, which is not active or does not exist"
        origin = np.maximum(origin, m.recorder.origin(op.site, text, source) * absent)
    taken = (rearranged(lambda scalar: scalar[lanes] if scalar.ndim else scalar, scalar) for scalar in value)
    return tuple(with_origin(data_of(scalar), np.maximum(origin_of(scalar), origin)) for scalar in taken)


def _shuffle(source: Callable[[Array, Scalar], Scalar]) -> Translator:
    """`source` takes each lane's own number and the instruction's last operand."""

    def shuffle(m: Machine, op: SpirvOp, value: Value, argument: Value) -> Value:
        own, given = m.batch.in_subgroup.astype(int), data_of(argument[0]).astype(int)
        return _from_lane(m, op, value, source(own, given), origin_of(argument[0]))

    return _on_values(shuffle)


def _rotate(m: Machine, op: SpirvOp, value: Value, delta: Value, *cluster: Value) -> Value:
    own, width = m.batch.in_subgroup.astype(int), op.constant(3) if cluster else _size(m)
    source = own // width * width + (own + data_of(delta[0]).astype(int)) % width
    return _from_lane(m, op, value, source, origin_of(delta[0]))


def _vote(function: np.ufunc) -> SubgroupFunction:
    def vote(m: Machine, op: SpirvOp, value: Value) -> Value:
        """One defined vote can settle it, whatever the others are."""
        (votes,), neutral = value, bool(function.identity)
        found = _combined(m, function, data_of(votes), neutral, _REDUCE)
        if type(votes) is not Undefined:
            return (found,)
        settled = _combined(m, np.logical_or, (votes.origin == 0) & (votes.data != neutral), False, _REDUCE)
        return (with_origin(found, _combined_origin(m, votes) * ~settled),)

    return vote


def _all_equal(m: Machine, op: SpirvOp, value: Value) -> Value:
    same = map(propagating(np.equal), value, _from_lane(m, op, value, _first_active(m)))
    return _vote(np.logical_and)(m, op, (reduce(propagating(np.logical_and), same),))


def _ballot(m: Machine, op: SpirvOp, value: Value) -> Value:
    words, origin = ballot_words(_rows(m, data_of(value[0]), False)), _combined_origin(m, value[0])
    return tuple(with_origin(word.repeat(_size(m)), origin) for word in words)


def _of_ballot(function: Callable[..., Array], literals: int = 0) -> Translator:
    """`function` takes the machine, the instruction, each lane's ballot as flags, and any other operands."""

    def operation(m: Machine, op: SpirvOp, ballot: Value, *rest: Value) -> Value:
        words = np.stack([np.broadcast_to(data_of(word), m.batch.size) for word in ballot], axis=1)
        flags = np.unpackbits(words.view(np.uint8), axis=1, count=_size(m), bitorder="little")
        found = function(m, op, flags, *(data_of(value[0]) for value in rest))
        return (with_origin(found.astype(op.dtype), merged_origin(sum(rest, ballot))),)

    return _on_values(operation, literals)


def _bit(m: Machine, op: SpirvOp, flags: Array, index: Scalar = None) -> Array:
    chosen = m.batch.in_subgroup if index is None else index
    return np.asarray((flags & (np.arange(_size(m)) == np.reshape(chosen, (-1, 1)))).any(axis=1))


def _bit_count(m: Machine, op: SpirvOp, flags: Array) -> Array:
    how, own = op.operands[1], m.batch.in_subgroup[:, None]
    counted = True if how == _REDUCE else np.arange(_size(m)) < own + (how == _INCLUSIVE)
    return np.asarray((flags & counted).sum(axis=1))


_TRANSLATORS: dict[str, Translator] = {
    **dict.fromkeys(("IAdd", "FAdd"), _arithmetic(np.add)),
    **dict.fromkeys(("IMul", "FMul"), _arithmetic(np.multiply)),
    **dict.fromkeys(("UMin", "FMin"), _arithmetic(np.fmin)),
    **dict.fromkeys(("UMax", "FMax"), _arithmetic(np.fmax)),
    "SMin": _arithmetic(np.fmin, signed),
    "SMax": _arithmetic(np.fmax, signed),
    **dict.fromkeys(("BitwiseAnd", "LogicalAnd"), _arithmetic(np.bitwise_and)),
    **dict.fromkeys(("BitwiseOr", "LogicalOr"), _arithmetic(np.bitwise_or)),
    **dict.fromkeys(("BitwiseXor", "LogicalXor"), _arithmetic(np.bitwise_xor)),
    "Elect": _on_values(lambda m, op: (m.batch.in_subgroup == _first_active(m),)),
    "All": _on_values(_vote(np.logical_and)),
    "Any": _on_values(_vote(np.logical_or)),
    "AllEqual": _on_values(_all_equal),
    "BroadcastFirst": _on_values(lambda m, op, value: _from_lane(m, op, value, _first_active(m))),
    **dict.fromkeys(("Broadcast", "Shuffle"), _shuffle(lambda own, lane: lane)),
    "ShuffleXor": _shuffle(np.bitwise_xor),
    "ShuffleUp": _shuffle(np.subtract),
    "ShuffleDown": _shuffle(np.add),
    "QuadBroadcast": _shuffle(lambda own, lane: own & ~3 | lane),
    "QuadSwap": _shuffle(lambda own, direction: own ^ direction + 1),
    "RotateKHR": _on_values(_rotate),
    "Ballot": _on_values(_ballot),
    "InverseBallot": _of_ballot(_bit),
    "BallotBitExtract": _of_ballot(_bit),
    "BallotBitCount": _of_ballot(_bit_count, literals=1),
    "BallotFindLSB": _of_ballot(lambda m, op, flags: flags.argmax(axis=1)),
    "BallotFindMSB": _of_ballot(lambda m, op, flags: _size(m) - 1 - flags[:, ::-1].argmax(axis=1)),
}
TRANSLATORS = {"GroupNonUniform" + name: translator for name, translator in _TRANSLATORS.items()}

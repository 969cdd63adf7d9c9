"""Subgroup operations. Seen as rows, the lanes of a batch have one subgroup in each."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from vkkit.runtime.sim.barriers import SUBGROUP_SCOPE
from vkkit.runtime.sim.code import Op, Step, Translator
from vkkit.runtime.sim.grid import ballot_words
from vkkit.runtime.sim.lanes import (
    Array,
    Leaf,
    Tainted,
    Value,
    data_of,
    lifted,
    moved,
    origin_among,
    origin_of,
    signed,
    tainted,
)
from vkkit.runtime.sim.types import DType, refuse

if TYPE_CHECKING:
    from vkkit.runtime.sim.machine import Machine

_REDUCE, _INCLUSIVE, _EXCLUSIVE, _CLUSTERED = range(4)
Operation = Callable[..., Value]  # takes the machine, the instruction, and its operands' values


def _size(m: Machine) -> int:
    return m.batch.grid.subgroup_size


def _rows(m: Machine, leaf: Leaf, idle: Any, width: int = 0) -> Array:
    """With `idle` in the lanes that are not active."""
    rows: Array = np.where(m.mask.bits, leaf, idle).reshape(-1, width or _size(m))
    return rows


def _combined(m: Machine, function: np.ufunc, leaf: Leaf, identity: Any, how: int, width: int = 0) -> Array:
    rows = _rows(m, leaf, identity, width)
    if how in (_REDUCE, _CLUSTERED):
        totals: Array = function.reduce(rows, axis=1, dtype=rows.dtype)
        return totals.repeat(rows.shape[1])
    if how == _EXCLUSIVE:
        rows = np.roll(rows, 1, axis=1)
        rows[:, 0] = identity
    return function.accumulate(rows, axis=1, dtype=rows.dtype).reshape(-1)


def _spread_origin(m: Machine, leaf: Leaf, how: int = _REDUCE, width: int = 0) -> Leaf:
    return _combined(m, np.maximum, leaf.origin, 0, how, width) if type(leaf) is Tainted else origin_of(leaf)


def _identity(function: np.ufunc, dtype: DType) -> Any:
    if function not in (np.fmin, np.fmax):
        return np.array(function.identity).astype(dtype)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)
    return dtype.type(high if function is np.fmin else low)


def _arithmetic(function: np.ufunc, read: Callable[[Leaf], Leaf] = data_of) -> Translator:
    def translate(op: Op) -> Step:
        _, how, source = op.operands[:3]
        if how > _CLUSTERED:
            raise refuse("partitioned subgroup operations")
        cluster = op.constant(3) if how == _CLUSTERED else 0

        def combine(m: Machine, leaf: Leaf) -> Leaf:
            if cluster > _size(m):
                deed = f"a cluster of {cluster} is larger than the subgroup, which gives an undefined value"
                return Tainted(data_of(leaf), m.recorder.origin(op.site, deed))
            given = read(data_of(leaf))
            found = _combined(m, function, given, _identity(function, given.dtype), how, cluster)
            return tainted(found.view(op.dtype), _spread_origin(m, leaf, how, cluster))

        return lambda m: tuple(combine(m, leaf) for leaf in m.values[source])

    return translate


def _taking(operation: Operation, literals: int = 0) -> Translator:
    """The operands after the scope, and after any literals, are values."""

    def translate(op: Op) -> Step:
        if op.constant(0) != SUBGROUP_SCOPE:
            raise refuse(f"Op{op.name} across a workgroup")
        return lambda m: operation(m, op, *(m.values[operand] for operand in op.operands[1 + literals :]))

    return translate


def _first_active(m: Machine) -> Array:
    first: Array = _rows(m, True, False).argmax(axis=1)
    return first.repeat(_size(m))


def _fetched(m: Machine, op: Op, value: Value, source: Leaf, origin: Leaf = 0) -> Value:
    """Each lane takes the value of the lane numbered `source` in its subgroup."""
    inside = (source >= 0) & (source < _size(m))
    lanes = np.arange(m.batch.size) + np.where(inside, source - m.batch.in_subgroup, 0)
    absent = ~(inside & m.mask.bits[lanes]) & m.mask.bits
    if absent.any():
        deed = "a value is taken from invocation {} of the subgroup, which is not active or does not exist"
        origin = np.maximum(origin, m.recorder.origin(op.site, deed, source) * absent)
    taken = (moved(lambda leaf: leaf[lanes] if leaf.ndim else leaf, leaf) for leaf in value)
    return tuple(tainted(data_of(leaf), np.maximum(origin_of(leaf), origin)) for leaf in taken)


def _shuffle(source: Callable[[Array, Leaf], Leaf]) -> Translator:
    """`source` takes each lane's own number and the instruction's last operand."""

    def shuffle(m: Machine, op: Op, value: Value, argument: Value) -> Value:
        own, given = m.batch.in_subgroup.astype(int), data_of(argument[0]).astype(int)
        return _fetched(m, op, value, source(own, given), origin_of(argument[0]))

    return _taking(shuffle)


def _rotate(m: Machine, op: Op, value: Value, delta: Value, *cluster: Value) -> Value:
    own, width = m.batch.in_subgroup.astype(int), op.constant(3) if cluster else _size(m)
    source = own // width * width + (own + data_of(delta[0]).astype(int)) % width
    return _fetched(m, op, value, source, origin_of(delta[0]))


def _vote(function: np.ufunc) -> Operation:
    def vote(m: Machine, op: Op, value: Value) -> Value:
        found = _combined(m, function, data_of(value[0]), bool(function.identity), _REDUCE)
        return (tainted(found, _spread_origin(m, value[0])),)

    return vote


def _all_equal(m: Machine, op: Op, value: Value) -> Value:
    same = map(lifted(np.equal), value, _fetched(m, op, value, _first_active(m)))
    return _vote(np.logical_and)(m, op, (reduce(lifted(np.logical_and), same),))


def _ballot(m: Machine, op: Op, value: Value) -> Value:
    words, origin = ballot_words(_rows(m, data_of(value[0]), False)), _spread_origin(m, value[0])
    return tuple(tainted(word.repeat(_size(m)), origin) for word in words)


def _of_ballot(function: Callable[..., Array]) -> Operation:
    """`function` takes the machine, the instruction, each lane's ballot as a row of flags, and the rest."""

    def operation(m: Machine, op: Op, ballot: Value, *rest: Value) -> Value:
        words = np.stack([np.broadcast_to(data_of(word), m.batch.size) for word in ballot], axis=1)
        flags = np.unpackbits(words.view(np.uint8), axis=1, count=_size(m), bitorder="little")
        found = function(m, op, flags, *(data_of(value[0]) for value in rest))
        return (tainted(found.astype(op.dtype), origin_among(sum(rest, ballot))),)

    return operation


def _bit(m: Machine, op: Op, flags: Array, index: Leaf = None) -> Array:
    chosen = m.batch.in_subgroup if index is None else index
    return np.asarray((flags & (np.arange(_size(m)) == np.reshape(chosen, (-1, 1)))).any(axis=1))


def _bit_count(m: Machine, op: Op, flags: Array) -> Array:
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
    "Elect": _taking(lambda m, op: (m.batch.in_subgroup == _first_active(m),)),
    "All": _taking(_vote(np.logical_and)),
    "Any": _taking(_vote(np.logical_or)),
    "AllEqual": _taking(_all_equal),
    "BroadcastFirst": _taking(lambda m, op, value: _fetched(m, op, value, _first_active(m))),
    **dict.fromkeys(("Broadcast", "Shuffle"), _shuffle(lambda own, lane: lane)),
    "ShuffleXor": _shuffle(np.bitwise_xor),
    "ShuffleUp": _shuffle(np.subtract),
    "ShuffleDown": _shuffle(np.add),
    "QuadBroadcast": _shuffle(lambda own, lane: own & ~3 | lane),
    "QuadSwap": _shuffle(lambda own, direction: own ^ direction + 1),
    "RotateKHR": _taking(_rotate),
    "Ballot": _taking(_ballot),
    "InverseBallot": _taking(_of_ballot(_bit)),
    "BallotBitExtract": _taking(_of_ballot(_bit)),
    "BallotBitCount": _taking(_of_ballot(_bit_count), literals=1),
    "BallotFindLSB": _taking(_of_ballot(lambda m, op, flags: flags.argmax(axis=1))),
    "BallotFindMSB": _taking(_of_ballot(lambda m, op, flags: _size(m) - 1 - flags[:, ::-1].argmax(axis=1))),
}
TRANSLATORS = {"GroupNonUniform" + name: translator for name, translator in _TRANSLATORS.items()}

"""Instructions that rearrange scalars and bits without computing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from vkkit.runtime.sim.code import Action, SpirvOp, Translator
from vkkit.runtime.sim.lanes import Scalar, Undefined, Value, propagating, select, unsigned
from vkkit.runtime.sim.machine import Machine
from vkkit.runtime.sim.types import DType, Type, refuse

_NO_COMPONENT = 0xFFFFFFFF


def _span(composite: Type, indices: Sequence[int]) -> slice:
    """Where the part at `indices` lies among a composite's flattened scalars."""
    first = 0
    for index in indices:
        composite, before = composite.part(index)
        first += before
    return slice(first, first + composite.width)


def _construct(op: SpirvOp) -> Action:
    return lambda m: tuple([scalar for part in op.operands for scalar in m.values[part]])


def _replicate(op: SpirvOp) -> Action:
    return lambda m: m.values[op.operands[0]] * (op.type.count or len(op.type.members))


def _extract(op: SpirvOp) -> Action:
    source, span = op.operands[0], _span(op.operand_type(0), op.operands[1:])
    return lambda m: m.values[source][span]


def _insert(op: SpirvOp) -> Action:
    (part, whole), span = op.operands[:2], _span(op.type, op.operands[2:])
    return lambda m: m.values[whole][: span.start] + m.values[part] + m.values[whole][span.stop :]


def _shuffle(op: SpirvOp) -> Action:
    first, second, *components = op.operands
    if _NO_COMPONENT not in components:
        return lambda m: tuple(map((m.values[first] + m.values[second]).__getitem__, components))

    def shuffle(m: Machine) -> Value:
        nothing = Undefined(op.dtype.type(0), m.recorder.origin(op.site, "a component has no source"))
        sources = m.values[first] + m.values[second]
        return tuple(nothing if at == _NO_COMPONENT else sources[at] for at in components)

    return shuffle


def _copy(op: SpirvOp) -> Action:
    if op.name == "CopyObject" and op.operands[0] in op.context.pointees:
        op.context.pointees[op.result] = op.context.pointees[op.operands[0]]
    return lambda m: m.values[op.operands[0]]


def _undefined(op: SpirvOp) -> Action:
    def undefined(m: Machine) -> Value:
        origin = m.recorder.origin(op.site, "a variable is read before it is written")
        return tuple(Undefined(scalar, origin) for scalar in op.type.zeros)

    return undefined


def _select(op: SpirvOp) -> Action:
    condition, chosen, other = op.operands
    repeats = op.type.width // op.operand_type(0).width
    return lambda m: tuple(map(select, m.values[condition] * repeats, m.values[chosen], m.values[other]))


_equal = propagating(np.equal)


def _extract_dynamic(op: SpirvOp) -> Action:
    def extract(m: Machine) -> Value:
        vector, (index,) = (m.values[operand] for operand in op.operands)
        found = op.dtype.type(0)
        for i, scalar in enumerate(vector):
            found = select(_equal(index, i), scalar, found)
        return (found,)

    return extract


def _insert_dynamic(op: SpirvOp) -> Action:
    def insert(m: Machine) -> Value:
        vector, (part,), (index,) = (m.values[operand] for operand in op.operands)
        return tuple(select(_equal(index, i), part, scalar) for i, scalar in enumerate(vector))

    return insert


def _transpose(op: SpirvOp) -> Action:
    columns = op.type.count
    return lambda m: tuple(x for row in range(columns) for x in m.values[op.operands[0]][row::columns])


def recast(value: Value, old: DType, new: DType) -> Value:
    """The same bits as scalars of another type. Earlier components hold the lower bits."""
    bits = np.dtype(f"u{new.itemsize}")

    @propagating
    def split(scalar: Scalar, shift: int) -> Scalar:
        return (unsigned(scalar) >> shift if shift else unsigned(scalar)).astype(bits, copy=False).view(new)

    @propagating
    def join(*args: Scalar) -> Scalar:
        parts = (unsigned(scalar).astype(bits) << 8 * old.itemsize * i for i, scalar in enumerate(args))
        return reduce(np.bitwise_or, parts).view(new)

    if new.itemsize <= old.itemsize:
        return tuple([split(x, 8 * at) for x in value for at in range(0, old.itemsize, new.itemsize)])
    ratio = new.itemsize // old.itemsize
    return tuple([join(*value[at : at + ratio]) for at in range(0, len(value), ratio)])


def bitcast(op: SpirvOp) -> Action:
    source, old, new = op.operands[0], op.operand_type(0).dtypes[0], op.dtype
    if old == new:
        return lambda m: m.values[source]
    if _bits(old) == 4:
        raise refuse("a bitcast from 4-bit floats")
    if _bits(new) == 4:
        field, octet = _field(new), np.dtype(np.uint8)
        return lambda m: tuple(
            field(scalar, np.uint8(at)) for scalar in recast(m.values[source], old, octet) for at in (0, 4)
        )
    return lambda m: recast(m.values[source], old, new)


def _bits(dtype: DType) -> int:
    """The width of a type. A 4-bit float has 4, though it is held in a byte of its own."""
    return 4 if dtype.name.startswith("float4") else 8 * dtype.itemsize


def _field(dtype: DType) -> Callable[[Scalar, Scalar], Scalar]:
    """A function that extracts a `dtype` from an integer at a bit offset."""
    ones, holder = (1 << _bits(dtype)) - 1, f"u{dtype.itemsize}"
    return propagating(
        lambda base, at: (unsigned(base) >> at.astype(f"u{base.itemsize}") & ones).astype(holder).view(dtype)
    )


def _bitcast_extract(op: SpirvOp) -> Action:
    (base, offset), field = op.operands, _field(op.dtype)
    return lambda m: tuple(field(scalar, *m.values[offset]) for scalar in m.values[base])


TRANSLATORS: dict[str, Translator] = {
    **dict.fromkeys(("CompositeConstruct", "ConstantComposite", "SpecConstantComposite"), _construct),
    **dict.fromkeys(("CopyObject", "CopyLogical", "ExpectKHR"), _copy),
    **dict.fromkeys(("CompositeConstructReplicateEXT", "ConstantCompositeReplicateEXT"), _replicate),
    "SpecConstantCompositeReplicateEXT": _replicate,
    "CompositeExtract": _extract,
    "CompositeInsert": _insert,
    "VectorShuffle": _shuffle,
    "VectorExtractDynamic": _extract_dynamic,
    "VectorInsertDynamic": _insert_dynamic,
    "Transpose": _transpose,
    "Undef": _undefined,
    "Select": _select,
    "Bitcast": bitcast,
    "BitcastExtractEXT": _bitcast_extract,
}

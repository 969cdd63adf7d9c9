"""Instructions that move scalars and bits about without computing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from vkkit.runtime.sim.code import Op, Step, Translator
from vkkit.runtime.sim.lanes import Leaf, Tainted, Value, lifted, select, unsigned
from vkkit.runtime.sim.types import DType, Type, refuse
from vkkit.runtime.sim.variables import zeros

if TYPE_CHECKING:
    from vkkit.runtime.sim.machine import Machine

_NO_COMPONENT = 0xFFFFFFFF


def _span(composite: Type, indices: Sequence[int]) -> slice:
    first = 0
    for index in indices:
        composite, before = composite.part(index)
        first += before
    return slice(first, first + composite.width)


def _construct(op: Op) -> Step:
    return lambda m: tuple([leaf for part in op.operands for leaf in m.values[part]])


def _extract(op: Op) -> Step:
    source, span = op.operands[0], _span(op.operand_type(0), op.operands[1:])
    return lambda m: m.values[source][span]


def _insert(op: Op) -> Step:
    (part, whole), span = op.operands[:2], _span(op.type, op.operands[2:])
    return lambda m: m.values[whole][: span.start] + m.values[part] + m.values[whole][span.stop :]


def _shuffle(op: Op) -> Step:
    first, second, *components = op.operands
    picks = [0 if component == _NO_COMPONENT else component for component in components]
    return lambda m: tuple(map((m.values[first] + m.values[second]).__getitem__, picks))


def _copy(op: Op) -> Step:
    if op.name == "CopyObject" and op.operands[0] in op.known.places:
        op.known.places[op.result] = op.known.places[op.operands[0]]
    return lambda m: m.values[op.operands[0]]


def _undefined(op: Op) -> Step:
    def undefined(m: Machine) -> Value:
        origin = m.recorder.origin(op.site, "a variable is read before it is written")
        return tuple(Tainted(leaf, origin) for leaf in zeros(op.type))

    return undefined


def _select(op: Op) -> Step:
    condition, chosen, other = op.operands
    repeats = op.type.width // op.operand_type(0).width
    return lambda m: tuple(map(select, m.values[condition] * repeats, m.values[chosen], m.values[other]))


_equal = lifted(np.equal)


def _extract_dynamic(op: Op) -> Step:
    def extract(m: Machine) -> Value:
        vector, (index,) = (m.values[operand] for operand in op.operands)
        origin = m.recorder.origin(op.site, f"a vector of {len(vector)} is indexed past its end")
        found = Tainted(op.dtype.type(0), origin)
        for i, leaf in enumerate(vector):
            found = select(_equal(index, i), leaf, found)
        return (found,)

    return extract


def _insert_dynamic(op: Op) -> Step:
    def insert(m: Machine) -> Value:
        vector, (part,), (index,) = (m.values[operand] for operand in op.operands)
        return tuple(select(_equal(index, i), part, leaf) for i, leaf in enumerate(vector))

    return insert


def _transpose(op: Op) -> Step:
    columns = op.type.count
    return lambda m: tuple(leaf for row in range(columns) for leaf in m.values[op.operands[0]][row::columns])


def recast(value: Value, old: DType, new: DType) -> Value:
    """The same bits as scalars of another type. Earlier components hold the lower bits."""
    bits = np.dtype(f"u{new.itemsize}")

    @lifted
    def split(leaf: Leaf, shift: int) -> Leaf:
        return (unsigned(leaf) >> shift if shift else unsigned(leaf)).astype(bits, copy=False).view(new)

    @lifted
    def join(*leaves: Leaf) -> Leaf:
        parts = (unsigned(leaf).astype(bits) << 8 * old.itemsize * i for i, leaf in enumerate(leaves))
        return reduce(np.bitwise_or, parts).view(new)

    if new.itemsize <= old.itemsize:
        return tuple([split(leaf, 8 * at) for leaf in value for at in range(0, old.itemsize, new.itemsize)])
    ratio = new.itemsize // old.itemsize
    return tuple([join(*value[at : at + ratio]) for at in range(0, len(value), ratio)])


def bitcast(op: Op) -> Step:
    source, old, new = op.operands[0], op.operand_type(0).dtypes[0], op.dtype
    if old == new:
        return lambda m: m.values[source]
    if _bits(old) == 4:
        raise refuse("a bitcast from 4-bit floats")
    if _bits(new) == 4:
        field, octet = _field(new), np.dtype(np.uint8)
        return lambda m: tuple(
            field(leaf, np.uint8(at)) for leaf in recast(m.values[source], old, octet) for at in (0, 4)
        )
    return lambda m: recast(m.values[source], old, new)


def _bits(dtype: DType) -> int:
    """A 4-bit float is held in a byte of its own."""
    return 4 if dtype.name.startswith("float4") else 8 * dtype.itemsize


def _field(dtype: DType) -> Callable[[Leaf, Leaf], Leaf]:
    """From a base and a bit offset, to the scalar that lies there."""
    ones, holder = (1 << _bits(dtype)) - 1, f"u{dtype.itemsize}"
    return lifted(
        lambda base, at: (unsigned(base) >> at.astype(f"u{base.itemsize}") & ones).astype(holder).view(dtype)
    )


def _bitcast_extract(op: Op) -> Step:
    (base, offset), field = op.operands, _field(op.dtype)
    return lambda m: tuple(field(leaf, *m.values[offset]) for leaf in m.values[base])


TRANSLATORS: dict[str, Translator] = {
    **dict.fromkeys(("CompositeConstruct", "ConstantComposite", "SpecConstantComposite"), _construct),
    **dict.fromkeys(("CopyObject", "CopyLogical", "ExpectKHR"), _copy),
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

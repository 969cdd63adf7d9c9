"""Variable pointers: pointers into buffers or shared memory that are chosen, stored or passed as values.

Such a pointer is a number, as a buffer address is, and so needs nothing more to be selected or stored. An
ordinary pointer becomes one where it is made, if any instruction uses it as a value.
"""

from __future__ import annotations

import numpy as np

from vkkit.runtime.sim.access import PointerAccess
from vkkit.runtime.sim.arithmetic import each
from vkkit.runtime.sim.code import Action, SpirvOp, Translator
from vkkit.runtime.sim.descriptor_arrays import RegionArray
from vkkit.runtime.sim.lanes import Scalar, Value, propagating, signed, unsigned
from vkkit.runtime.sim.machine import Machine
from vkkit.runtime.sim.pointee import Pointee
from vkkit.runtime.sim.pointers import VARIABLE_STORAGE, chain_by_address
from vkkit.runtime.sim.types import refuse
from vkkit.spirv.module import Module

# For each instruction that takes pointers as values, its words that may be such.
_VALUES = {
    **dict.fromkeys(("PtrEqual", "PtrNotEqual", "PtrDiff", "CompositeConstruct"), slice(2, None)),
    **dict.fromkeys(("Select", "FunctionCall"), slice(3, None)),
    "Phi": slice(2, None, 2),
    "Store": slice(1, 2),
    "ReturnValue": slice(1),
    "PtrAccessChain": slice(2, 3),
    "CompositeInsert": slice(2, 3),
    "Variable": slice(3, 4),
}


def used_as_values(module: Module) -> set[int]:
    """A set that holds the id of every pointer which is used as a value, among others."""
    return {word for name, part in _VALUES.items() for _, words in module.all(name) for word in words[part]}


def as_number(op: SpirvOp, action: Action) -> Action:
    """The action, made to give a number if it gives an ordinary pointer that can be a variable one."""
    pointee = op.context.pointees.get(op.result)
    if not pointee or pointee.addressed or pointee.storage not in VARIABLE_STORAGE:
        return action
    path = pointee.path.replace("{}", "...")
    op.context.pointees[op.result] = Pointee(
        pointee.type, pointee.storage, path, reach=pointee.reach, addressed=True
    )
    # A pointer may be out of bounds as long as nothing is accessed through it.
    unbounded = pointee._replace(axes=tuple(axis._replace(length=0) for axis in pointee.axes))

    def number(m: Machine) -> Value:
        region, *indices = action(m)
        if isinstance(region, RegionArray):
            raise refuse("a variable pointer into an array of descriptors")
        offset = PointerAccess(m, op.site, unbounded, tuple(indices), writes=False).offset(in_bytes=True)
        return (unsigned(np.add(offset, m.pointed.start_of(region), dtype=np.int64)),)

    return number


def _stride(op: SpirvOp) -> int:
    """Bytes between the elements of the array that the first operand points into."""
    module = op.context.module
    stated = module.decorations(module.value_types[op.operands[0]]).get("ArrayStride")
    return stated[0] if stated else op.context.pointees[op.operands[0]].type.padded_size


def _pointer_chain(op: SpirvOp) -> Action:
    """An access chain whose first index moves the pointer itself. This serves buffer addresses too."""
    (_, element, *rest), stride = op.operands, np.int64(_stride(op))
    within, moved = chain_by_address(op, rest), propagating(lambda at, by: at + unsigned(signed(by) * stride))
    return lambda m: (moved(*within(m), *m.values[element]),)


def _difference(op: SpirvOp) -> Action:
    stride = _stride(op)

    def elements(first: Scalar, second: Scalar) -> Scalar:
        return (signed(np.subtract(first, second)) // stride).astype(op.dtype)

    return each(elements)(op)


TRANSLATORS: dict[str, Translator] = {
    "PtrAccessChain": _pointer_chain,
    "PtrEqual": each(np.equal),
    "PtrNotEqual": each(np.not_equal),
    "PtrDiff": _difference,
}

"""Instructions that declare variables, point into them, and load or store through the pointers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vkkit.runtime.sim import handles
from vkkit.runtime.sim.access import PointerAccess
from vkkit.runtime.sim.code import Action, SpirvOp, Translator
from vkkit.runtime.sim.descriptor_arrays import RegionArray, require_uniform
from vkkit.runtime.sim.grid import BUILT_INS
from vkkit.runtime.sim.lanes import Scalar, Value, data_of, propagating, signed, unsigned
from vkkit.runtime.sim.machine import Machine
from vkkit.runtime.sim.memory import Update
from vkkit.runtime.sim.pointee import DynamicAxis, Pointee
from vkkit.runtime.sim.regions import MemoryRegion
from vkkit.runtime.sim.semantics import DEVICE, fence_of, memory_operands
from vkkit.runtime.sim.types import is_coherent, refuse
from vkkit.runtime.sim.variables import Variable, never_written
from vkkit.spirv.module import BUILT_IN

BY_ADDRESS = "PhysicalStorageBuffer"
VARIABLE_STORAGE = ("StorageBuffer", "Workgroup")  # into which a variable pointer can point
_COMPILER_TEMPORARIES = ("param", "indexable")  # glslang's names; a trace leaves them out


def declare(op: SpirvOp) -> None:
    """If the instruction's result is a pointer with no Pointee yet, give it one for its whole type."""
    storage, target = op.context.types.pointer(op.type_id) or ("", 0)
    if storage:
        name = op.context.name(op.result)
        if storage == BY_ADDRESS:
            name = f"{op.context.name(target) or 'an address'}(...)"
        variable = op.context.variable_pointers and storage in VARIABLE_STORAGE and op.name != "Variable"
        path = name or "a variable pointer" * variable
        pointee = Pointee(
            op.context.types[target], storage, path, addressed=variable or storage == BY_ADDRESS
        )
        # Which buffer a variable pointer reaches is not known yet, so it is taken for a coherent one.
        if variable or is_coherent(op.context.module.decorations(op.result)):
            pointee = pointee._replace(reach=DEVICE)
        is_bound = storage == handles.STORAGE or "Binding" in op.context.module.decorations(op.result)
        if is_bound and op.context.module.globals[target].op.endswith("Array"):
            pointee = pointee._replace(descriptors=True)
        op.context.pointees.setdefault(op.result, pointee)


def accessed(op: SpirvOp, words: Sequence[int]) -> tuple[Pointee, Sequence[int]]:
    """The Pointee of a load or store whose memory operands begin `words`, and the other words."""
    pointee = op.context.pointees[op.operands[0]]
    alignment, reach, rest = memory_operands(words, op.context.constants.scalar)
    if not op.context.explicit_model:  # decorations say it, of the variable or of a member
        reach = DEVICE if any(pointee.type.coherent) else pointee.reach
    return pointee._replace(reach=reach, alignment=alignment), rest


def shared_key(op: SpirvOp) -> int | None:
    """The key of a workgroup variable's memory: its id, or None for blocks, which all alias each other."""
    target = op.context.module.globals[op.type_id].words[2]
    return None if "Block" in op.context.module.decorations(target) else op.result


def _variable(op: SpirvOp) -> Action:
    declare(op)
    pointee, module = op.context.pointees[op.result], op.context.module
    match pointee.storage:
        case "Function" | "Private" if op.operands[1:]:
            return lambda m: (Variable(m.values[op.operands[1]], constant=True),)
        case "Function" | "Private":
            blank = never_written(pointee.type)
            return lambda m: (Variable(blank),)
        case "Input":
            name = BUILT_IN.name(module.decorations(op.result)["BuiltIn"][0])
            if name not in BUILT_INS:
                raise refuse(f"the built-in {name}")
            return lambda m: (Variable(BUILT_INS[name](m.batch)),)
        case "Workgroup":
            key = shared_key(op)
            aliases = op.context.shared_types[key]
            aliases += [pointee.type, *op.context.matrix_components]
            return lambda m: (m.shared_region(key, aliases, zeroed=bool(op.operands[1:])),)
        case "PushConstant":
            return lambda m: (m.push,)
        case "StorageBuffer" | "Uniform":
            slot = module.place(op.result)
            return lambda m: (RegionArray(m.bindings[slot]) if pointee.descriptors else m.bindings[slot][0],)
        case handles.STORAGE:
            return handles.variable(op)
    raise refuse(f"variables of the storage class {pointee.storage}")


def _chain(op: SpirvOp, indices: Sequence[int]) -> tuple[Pointee, list[int]]:
    """The Pointee of an access chain, and the ids of the indices that are left for run time."""
    pointee, dynamic, in_array = op.context.pointees[op.operands[0]], [], False
    for position, index in enumerate(indices, 1):
        inside, axes, literal = pointee.type, pointee.axes, op.context.literals.get(index)
        number = int(literal[0]) if literal else 0
        part, scalars = inside.part(number)
        # A cooperative matrix runs on along the last array, and through the next rows of an array of arrays.
        of_matrix = position == len(indices) and op.result in op.context.matrix_pointers
        if pointee.descriptors:  # this index chooses the memory, and moves nothing within it
            path, offset, scalars, axes = pointee.path + "[{}]", 0, 0, (DynamicAxis(0, 0, 0),)
            dynamic.append(index)
        elif inside.members:
            path, offset = f"{pointee.path}.{inside.names[number]}".removeprefix("."), inside.offsets[number]
        elif literal and number < inside.count and not of_matrix:
            path, offset = f"{pointee.path}[{number}]", number * inside.stride
        else:
            path, offset, scalars = pointee.path + "[{}]", 0, 0
            axes += (DynamicAxis(0 if of_matrix and in_array else inside.count, part.width, inside.stride),)
            dynamic.append(index)
        pointee = pointee._replace(
            type=part,
            path=path,
            first_scalar=pointee.first_scalar + scalars,
            first_byte=pointee.first_byte + offset,
            axes=axes,
            descriptors=False,
            reach=DEVICE if inside.members and inside.coherent[number] else pointee.reach,
        )
        in_array = not inside.members
    return pointee, dynamic


def _access_chain(op: SpirvOp) -> Action:
    base, *indices = op.operands
    whole = op.context.pointees[base]
    if whole.addressed:
        return chain_by_address(op, indices)
    op.context.pointees[op.result], dynamic = _chain(op, indices)

    def into_memory(m: Machine) -> Any:
        return sum([m.values[index] for index in dynamic], m.values[base])

    chain = handles.element(op, dynamic) if whole.storage == handles.STORAGE else into_memory
    if not (whole.descriptors and indices) or op.context.non_uniform & {op.result, indices[0]}:
        return chain

    def checked(m: Machine) -> Any:
        require_uniform(m, op.site, whole.variable, *m.values[indices[0]])
        return chain(m)

    return checked


def chain_by_address(op: SpirvOp, indices: Sequence[int]) -> Action:
    """An access chain from a pointer that is a number."""
    (pointee, dynamic), base = _chain(op, indices), op.operands[0]
    path = pointee.path.replace("{}", "...")
    op.context.pointees[op.result] = pointee._replace(path=path, first_scalar=0, first_byte=0, axes=())

    @propagating
    def advanced(address: Scalar, *indices: Scalar) -> Scalar:
        pairs = zip(indices, pointee.axes, strict=True)
        offsets = (signed(index) * np.int64(axis.stride) for index, axis in pairs)
        return np.add(address, unsigned(sum(offsets, np.int64(pointee.first_byte))))

    return lambda m: (advanced(*m.values[base], *(m.values[index][0] for index in dynamic)),)


def target_of(
    op: SpirvOp, pointer: int
) -> Callable[[Machine], tuple[Variable | MemoryRegion | RegionArray, Value]]:
    """A function that gives what a pointer points into, and its indices, at run time."""
    pointee = op.context.pointees[pointer]
    if pointee.addressed:
        return lambda m: (m.addresses if pointee.storage == BY_ADDRESS else m.pointed, m.values[pointer])
    return lambda m: (m.values[pointer][0], m.values[pointer][1:])


def _load(op: SpirvOp) -> Action:
    if op.context.pointees[op.operands[0]].storage == handles.STORAGE:
        return handles.load(op)
    pointee, site, target = accessed(op, op.operands[1:])[0], op.site, target_of(op, op.operands[0])

    def load(m: Machine) -> Any:
        root, indices = target(m)
        return root.load(m, site, pointee, indices)

    return load


def _store(op: SpirvOp) -> Action:
    pointer, source = op.operands[:2]
    pointee, site, target = accessed(op, op.operands[2:])[0], op.site, target_of(op, pointer)
    # A constant that is stored over a whole variable may be a look-up table: see `Variable.fill`.
    whole = pointee.storage in ("Function", "Private") and not set(pointee.path) & set("[.")
    table = whole and source in op.context.literals and pointee.type.width > 4
    shown = pointee.path and pointee.path not in _COMPILER_TEMPORARIES

    def store(m: Machine) -> None:
        (root, indices), value = target(m), m.values[source]
        if not (table and isinstance(root, Variable) and root.fill(value)):
            root.store(m, site, pointee, indices, value)
        if shown and m.recorder.followed is not None:
            m.recorder.assigned(site, m.mask, pointee, indices, value)

    return store


def _array_length(op: SpirvOp) -> Action:
    pointer, member = op.operands
    if op.context.pointees[pointer].addressed:
        raise refuse("the length of an array behind a variable pointer")
    block = op.context.pointees[pointer].type
    start, stride = block.offsets[member], block.members[member].stride

    def length(m: Machine) -> Value:
        root, *chosen = m.values[pointer]
        regions = root.regions if chosen else [root]
        lengths = np.array([max(0, region.size - start) // stride for region in regions], np.uint32)
        return (lengths.take(data_of(chosen[0]), mode="clip") if chosen else lengths[0],)

    return length


def _atomic(update: Update | None, first_value: int = 3, defines: bool = False) -> Translator:
    """The operands from `first_value` on go to `update`. See `MemoryRegion.atomic` for `defines`."""

    def translate(op: SpirvOp) -> Action:
        fence, target = fence_of(op.constant(1), op.constant(2)), target_of(op, op.operands[0])
        pointee = op.context.pointees[op.operands[0]]._replace(reach=fence.scope)

        def atomic(m: Machine) -> Any:
            root, indices = target(m)
            operands = tuple(m.values[operand][0] for operand in op.operands[first_value:])
            access = PointerAccess(m, op.site, pointee, indices, writes=update is not None)
            if isinstance(root, Variable):
                raise refuse(f"an atomic on a variable of the storage class {pointee.storage}")
            m.order.release(m.mask, fence)
            found = root.atomic(access, update, operands, bool(op.result), defines)
            m.order.acquire(m.mask, fence)
            return found

        return atomic

    return translate


def _signed_choice(choose: Callable[..., Any]) -> Update:
    return lambda old, value: choose(old, value, key=signed)


TRANSLATORS: dict[str, Translator] = {
    "Variable": _variable,
    "AccessChain": _access_chain,
    "InBoundsAccessChain": _access_chain,
    "Load": _load,
    "Store": _store,
    "ArrayLength": _array_length,
    "AtomicLoad": _atomic(None),
    "AtomicStore": _atomic(lambda old, value: value, defines=True),
    "AtomicExchange": _atomic(lambda old, value: value, defines=True),
    "AtomicCompareExchange": _atomic(lambda old, new, wanted: new if old == wanted else old, first_value=4),
    "AtomicIAdd": _atomic(np.add),
    "AtomicISub": _atomic(np.subtract),
    "AtomicUMin": _atomic(min),
    "AtomicUMax": _atomic(max),
    "AtomicSMin": _atomic(_signed_choice(min)),
    "AtomicSMax": _atomic(_signed_choice(max)),
    # Shaders write part of a word by clearing it with `and`, and then setting it with `or`.
    "AtomicAnd": _atomic(np.bitwise_and, defines=True),
    "AtomicOr": _atomic(np.bitwise_or),
    "AtomicXor": _atomic(np.bitwise_xor),
    "AtomicFAddEXT": _atomic(np.add),
    "AtomicFMinEXT": _atomic(np.fmin),
    "AtomicFMaxEXT": _atomic(np.fmax),
}

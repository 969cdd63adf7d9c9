"""Instructions that declare variables, point into them, and load or store through the pointers."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from vkkit.runtime.sim.access import Access
from vkkit.runtime.sim.barriers import BUFFER_MEMORY
from vkkit.runtime.sim.code import Level, Op, Place, Step, Translator
from vkkit.runtime.sim.grid import BUILT_INS
from vkkit.runtime.sim.lanes import Leaf, Value, lifted, signed, unsigned
from vkkit.runtime.sim.memory import Update
from vkkit.runtime.sim.types import refuse
from vkkit.runtime.sim.variables import Variable, never_written
from vkkit.spirv.module import BUILT_IN

if TYPE_CHECKING:
    from vkkit.runtime.sim.machine import Machine

BY_ADDRESS = "PhysicalStorageBuffer"
_COMPILER_TEMPORARIES = ("param", "indexable")  # glslang's


def declare(op: Op) -> None:
    """Give a variable, a parameter or a buffer address its Place."""
    storage, pointee = op.known.types.pointer(op.type_id) or ("", 0)
    if storage:
        name = (
            f"{op.known.name(pointee) or 'an address'}(...)"
            if storage == BY_ADDRESS
            else op.known.name(op.result)
        )
        op.known.places.setdefault(op.result, Place(op.known.types[pointee], storage, name))


def shared_key(op: Op) -> int | None:
    """Workgroup variables that are declared as blocks alias each other, under None."""
    pointee = op.known.module.globals[op.type_id].words[2]
    return None if "Block" in op.known.module.decorations(pointee) else op.result


def _variable(op: Op) -> Step:
    declare(op)
    place, decorations = op.known.places[op.result], op.known.module.decorations(op.result)
    match place.storage:
        case "Function" | "Private" if op.operands[1:]:
            return lambda m: (_initialised(m.values[op.operands[1]]),)
        case "Function" | "Private":
            blank = never_written(place.type)
            return lambda m: (Variable(blank),)
        case "Input":
            name = BUILT_IN.name(decorations["BuiltIn"][0])
            if name not in BUILT_INS:
                raise refuse(f"the built-in {name}")
            return lambda m: (Variable(BUILT_INS[name](m.batch)),)
        case "Workgroup":
            key = shared_key(op)
            return lambda m: (m.shared(key, zeroed=bool(op.operands[1:])),)
        case "PushConstant":
            return lambda m: (m.push,)
        case "StorageBuffer" | "Uniform":
            slot = decorations.get("DescriptorSet", (0,))[0], decorations["Binding"][0]
            return lambda m: (m.bindings[slot],)
    raise refuse(f"variables of the storage class {place.storage}")


def _initialised(value: Value) -> Variable:
    variable = Variable(())
    variable.fill(value)
    return variable


def _chain(op: Op) -> tuple[Place, list[int]]:
    """The place that an access chain leads to, and the ids of its indices that are not literal."""
    place, dynamic = op.known.places[op.operands[0]], []
    for index in op.operands[1:]:
        inside, literal = place.type, op.known.literals.get(index)
        number = int(literal[0]) if literal else 0
        part, scalars = inside.part(number)
        if inside.members:
            path = f"{place.path}.{inside.names[number]}".removeprefix(".")
            place = Place(
                part,
                place.storage,
                path,
                place.scalar + scalars,
                place.byte + inside.offsets[number],
                place.levels,
            )
        elif literal and number < inside.count:
            path, byte = f"{place.path}[{number}]", place.byte + number * inside.stride
            place = Place(part, place.storage, path, place.scalar + scalars, byte, place.levels)
        else:
            level = Level(inside.count, part.width, inside.stride)
            place = place._replace(type=part, path=place.path + "[{}]", levels=(*place.levels, level))
            dynamic.append(index)
    return place, dynamic


def _access_chain(op: Op) -> Step:
    place, dynamic = _chain(op)
    base = op.operands[0]
    if place.storage != BY_ADDRESS:
        op.known.places[op.result] = place
        return lambda m: sum([m.values[index] for index in dynamic], m.values[base])
    op.known.places[op.result] = Place(place.type, BY_ADDRESS, place.path.replace("{}", "..."))

    @lifted
    def moved_on(address: Leaf, *indices: Leaf) -> Leaf:
        steps = (
            signed(index) * np.int64(level.stride) for index, level in zip(indices, place.levels, strict=True)
        )
        return np.add(address, unsigned(sum(steps, np.int64(place.byte))))

    return lambda m: (moved_on(*m.values[base], *(m.values[index][0] for index in dynamic)),)


def _target(op: Op, pointer: int) -> Callable[[Machine], tuple[Any, Value]]:
    """What a pointer points into, and its indices."""
    if op.known.places[pointer].storage == BY_ADDRESS:
        return lambda m: (m.addresses, m.values[pointer])
    return lambda m: (m.values[pointer][0], m.values[pointer][1:])


def _load(op: Op) -> Step:
    place, site, target = op.known.places[op.operands[0]], op.site, _target(op, op.operands[0])

    def load(m: Machine) -> Any:
        root, indices = target(m)
        return root.load(m, site, place, indices)

    return load


def _store(op: Op) -> Step:
    pointer, source = op.operands[:2]
    place, site, target = op.known.places[pointer], op.site, _target(op, pointer)
    whole = place.storage in ("Function", "Private") and not place.levels
    table = whole and source in op.known.literals and place.type.width > 4 and not set(place.path) & set("[.")
    shown = place.path and place.path not in _COMPILER_TEMPORARIES

    def store(m: Machine) -> None:
        (root, indices), value = target(m), m.values[source]
        if not (table and root.fill(value)):
            root.store(m, site, place, indices, value)
        if shown and m.recorder.followed is not None:
            m.recorder.assigned(site, m.mask, place, indices, value)

    return store


def _array_length(op: Op) -> Step:
    pointer, member = op.operands
    block = op.known.places[pointer].type
    start, stride = block.offsets[member], block.members[member].stride
    return lambda m: (np.uint32(max(0, m.values[pointer][0].size - start) // stride),)


def _atomic(update: Update | None, first_value: int = 3, defines: bool = False) -> Translator:
    def translate(op: Op) -> Step:
        place, target = op.known.places[op.operands[0]], _target(op, op.operands[0])
        in_buffer, fences = place.storage != "Workgroup", op.constant(2) & BUFFER_MEMORY

        def atomic(m: Machine) -> Any:
            root, indices = target(m)
            operands = tuple(m.values[operand][0] for operand in op.operands[first_value:])
            access = Access(m, op.site, place, indices, writes=update is not None)
            found = root.atomic(access, update, operands, defines)
            if fences:
                m.order.fence(m.mask)
            if in_buffer:
                m.order.atomic(m.mask)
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
    "AtomicCompareExchange": _atomic(
        lambda old, value, wanted: value if old == wanted else old, first_value=4
    ),
    "AtomicIAdd": _atomic(np.add),
    "AtomicISub": _atomic(np.subtract),
    "AtomicUMin": _atomic(min),
    "AtomicUMax": _atomic(max),
    "AtomicSMin": _atomic(_signed_choice(min)),
    "AtomicSMax": _atomic(_signed_choice(max)),
    "AtomicAnd": _atomic(np.bitwise_and, defines=True),  # it clears the part that an `or` then sets
    "AtomicOr": _atomic(np.bitwise_or),
    "AtomicXor": _atomic(np.bitwise_xor),
    "AtomicFAddEXT": _atomic(np.add),
    "AtomicFMinEXT": _atomic(np.fmin),
    "AtomicFMaxEXT": _atomic(np.fmax),
}

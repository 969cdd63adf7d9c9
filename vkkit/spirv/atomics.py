"""The device features that a module's atomic instructions need."""

from __future__ import annotations

from collections.abc import Iterator

from vkkit.spirv.module import STORAGE_CLASS, Module

# The part of a feature's name that stands for each storage class, and for each operation on floats.
_MEMORY = {
    "StorageBuffer": "Buffer",
    "Uniform": "Buffer",
    "PhysicalStorageBuffer": "Buffer",
    "Workgroup": "Shared",
    "Image": "Image",
}
_FLOAT_OPERATIONS = {
    "AtomicFAddEXT": "AtomicAdd",
    "AtomicFMinEXT": "AtomicMinMax",
    "AtomicFMaxEXT": "AtomicMinMax",
}


def atomic_features(module: Module) -> Iterator[tuple[str, str]]:
    """Yield a description of each atomic on floats or 64-bit integers, and the one feature that allows it.

    Capabilities do not tell: one capability stands for both buffers and shared memory, and an atomic load,
    store or exchange of a float has none.
    """
    for op, words in module.code:
        if not op.startswith("Atomic") or op.startswith("AtomicFlag"):
            continue
        pointer, value = (words[0], words[3]) if op == "AtomicStore" else (words[2], words[1])
        if pointer not in module.value_types or value not in module.value_types:
            continue  # it comes from an instruction that is newer than our tables
        storage = STORAGE_CLASS.name(module.globals[module.value_types[pointer]].words[1])
        kind, (_, bits, *_) = module.globals[module.value_types[value]]
        if memory := _MEMORY.get(storage):
            where = f"in {storage} memory"
            if kind == "TypeFloat":
                operation = _FLOAT_OPERATIONS.get(op, "Atomics")
                yield f"Op{op} on a {bits}-bit float {where}", f"shader{memory}Float{bits}{operation}"
            elif kind == "TypeInt" and bits == 64:
                yield f"Op{op} on a 64-bit integer {where}", f"shader{memory}Int64Atomics"

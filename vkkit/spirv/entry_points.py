"""Choosing a module's compute entry point, and removing the others."""

from __future__ import annotations

from functools import lru_cache

from vkkit.errors import UnsupportedError, UsageError
from vkkit.spirv.access import pointer_operands
from vkkit.spirv.constants import ConstantValues
from vkkit.spirv.module import EXECUTION_MODE, Instruction, Module, string_words, well_formed

_GL_COMPUTE = 5  # the execution model
# Instructions that describe the id in their first operand.
_ANNOTATIONS = {"Name", "Decorate", "DecorateId", "DecorateString"}
# Instructions that can name a function. NV_cooperative_matrix2 takes functions as callbacks.
_CALLS = {
    "FunctionCall": slice(2, 3),
    "CooperativeMatrixPerElementOpNV": slice(3, 4),
    "CooperativeMatrixReduceNV": slice(4, 5),
    "CooperativeMatrixLoadTensorNV": slice(6, None),
}


def entry_point(module: Module, name: str | None = None) -> Instruction:
    """The OpEntryPoint of the compute shader called `name`, or of the only one if `name` is None."""
    found = {entry.text(2): entry for entry in _compute_entry_points(module)}
    names = ", ".join(map(repr, found))
    if not found:
        raise UnsupportedError("the module is no compute shader")
    if name is None and len(found) > 1:
        raise UnsupportedError(
            f"the module has {len(found)} compute entry points: {names}. Pass one of them as entry_point=."
        )
    if name is not None and name not in found:
        raise UsageError(
            f"the module has no compute entry point {name!r}. Pass entry_point= one of: {names}."
        )
    return next(iter(found.values())) if name is None else found[name]


def _compute_entry_points(module: Module) -> list[Instruction]:
    return [entry for entry in module.all("EntryPoint") if entry.words[0] == _GL_COMPUTE]


@lru_cache(maxsize=16)
@well_formed()
def only_entry_point(spirv: bytes, name: str | None) -> bytes:
    """The module with only the entry point `name`, and the functions and variables that it uses.

    A module with one compute entry point comes back unchanged. Types, constants and capabilities all stay.
    """
    module = Module.parse(spirv)
    entry = entry_point(module, name)
    if len(_compute_entry_points(module)) == 1:
        return spirv
    called = _called_functions(module, entry.words[1])
    code = [found for function, body in module.functions.items() if function in called for found in body]
    used = {word for found in code for word in pointer_operands(found)}
    used.update(entry.words[2 + len(string_words(entry.text(2))) :])  # its list of interface variables
    removed = {found.result for found in module.code} - {found.result for found in code}
    removed |= {result for result, found in module.globals.items() if found.op == "Variable"} - used
    foreign_sizes = _foreign_workgroup_sizes(module, entry)

    def is_kept(instruction: Instruction) -> bool:
        op, words = instruction
        if op == "EntryPoint":
            return instruction == entry
        if op in ("ExecutionMode", "ExecutionModeId"):
            return words[0] == entry.words[1]
        if op in _ANNOTATIONS:
            return words[0] not in removed and words[0] not in foreign_sizes
        if op == "ExtInst":  # debug information
            return removed.isdisjoint(words[4:])
        return instruction.result is None or instruction.result not in removed

    return bytes(Module(module.header, [*filter(is_kept, module.declarations), *code]))


def _called_functions(module: Module, first: int) -> set[int]:
    """The id `first`, and those of all the functions that it calls, directly or not."""
    called, waiting = set(), {first}
    while waiting:
        called.add(function := waiting.pop())
        for op, words in module.functions[function]:
            if op in _CALLS:
                waiting |= (module.functions.keys() & words[_CALLS[op]]) - called
    return called


def _foreign_workgroup_sizes(module: Module, entry: Instruction) -> set[int]:
    """The WorkgroupSize constants that belong to other entry points.

    One such constant applies to the whole module. Linking GLSL shaders gives one for each, and then the
    entry point's own is the one whose default equals its LocalSize.
    """
    sizes = module.workgroup_sizes
    if len(sizes) < 2:
        return set()
    defaults = ConstantValues(module, {})
    mode = entry.words[1], EXECUTION_MODE.number("LocalSize")
    declared = [words[2:] for _, words in module.all("ExecutionMode") if words[:2] == mode]
    own = {size for size in sizes if defaults[size] in declared}
    if len({tuple(map(module.spec_id, module.globals[size].words[2:])) for size in own}) > 1:
        raise UnsupportedError(
            f"the module has {len(sizes)} WorkgroupSize constants, and does not say which is that of "
            f"{entry.text(2)!r}. Compile for Vulkan 1.3, which gives each entry point its own local size."
        )
    return set(sizes) - own

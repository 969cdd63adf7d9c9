"""What a shader's code uses: the variables that it reads, writes or asks the length of, and subgroups."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache

from vkkit.spirv.module import Instruction, Module

_SUBGROUP_SCOPE = 3
# Instructions that make a pointer from another, that only read through one, and that only write.
_DERIVES = {"AccessChain", "InBoundsAccessChain", "PtrAccessChain", "CopyObject"}
_READS = {"Load", "AtomicLoad", "CooperativeMatrixLoadKHR", "CooperativeMatrixLoadTensorNV"}
_WRITES = {"Store", "AtomicStore", "CooperativeMatrixStoreKHR", "CooperativeMatrixStoreTensorNV"}
# Instructions that take no pointers, and have literal operands that could be mistaken for ids.
_WITHOUT_POINTERS = {
    *("Line", "CompositeExtract", "CompositeInsert", "VectorShuffle", "Switch", "LoopMerge"),
    *("SelectionMerge", "BranchConditional", "Function", "Variable"),
}


@dataclass
class VariableAccess:
    """The ids of module-level variables, by what the code does with them."""

    used: set[int] = field(default_factory=set)  # in any way
    read: set[int] = field(default_factory=set)
    written: set[int] = field(default_factory=set)
    length_asked: set[int] = field(default_factory=set)  # by .length()


def pointer_operands(instruction: Instruction) -> tuple[int, ...]:
    """The operands of an instruction inside a function that may be pointers."""
    op, words = instruction
    if op in _WITHOUT_POINTERS or op.startswith("GroupNonUniform"):
        return ()
    if op in _DERIVES or op in _READS or op == "ArrayLength":
        return words[2:3]
    return words[:2] if op == "Store" else words[4:] if op == "ExtInst" else words


@lru_cache(maxsize=4)  # a module is reflected with its constants and without
def find_access(module: Module) -> VariableAccess:
    """Follow each pointer back to its variable. A use of an unknown kind is both a read and a write."""
    roots = {result: result for result, found in module.globals.items() if found.op == "Variable"}
    access = VariableAccess()
    for instruction in module.code:
        op, words = instruction
        for variable in (roots[word] for word in pointer_operands(instruction) if word in roots):
            if op in _DERIVES:
                roots[words[1]] = variable
                continue
            access.used.add(variable)
            if op == "ArrayLength":
                access.length_asked.add(variable)
                continue
            if op not in _READS:
                access.written.add(variable)
            if op not in _WRITES:
                access.read.add(variable)
    return access


def uses_subgroups(module: Module) -> bool:
    """Whether the module has a subgroup operation, a cooperative matrix, or a subgroup barrier."""
    scopes = (module.globals[words[0]].words[2] for _, words in module.all("ControlBarrier"))
    declared = any(name.startswith(("GroupNonUniform", "CooperativeMatrix")) for name in module.capabilities)
    return declared or _SUBGROUP_SCOPE in scopes

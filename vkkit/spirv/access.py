"""Which module-level variables a shader's code touches, and how."""

from __future__ import annotations

from dataclasses import dataclass, field

from vkkit.spirv.module import Module

_DERIVES = {"AccessChain", "InBoundsAccessChain", "PtrAccessChain", "CopyObject"}
_READS = {"Load", "AtomicLoad", "CooperativeMatrixLoadKHR", "CooperativeMatrixLoadTensorNV"}
# These take no pointers, and their literals could be mistaken for ids.
_LITERALS = {
    *("Line", "CompositeExtract", "CompositeInsert", "VectorShuffle", "Switch", "LoopMerge"),
    *("SelectionMerge", "Function", "Variable"),
}


@dataclass
class Access:
    used: set[int] = field(default_factory=set)
    written: set[int] = field(default_factory=set)
    measured: set[int] = field(default_factory=set)  # by .length()


def trace(module: Module) -> Access:
    """A pointer that reaches any instruction not known to be a read counts as written through."""
    roots = {result: result for result, found in module.globals.items() if found.op == "Variable"}
    access = Access()
    for op, words in module.code:
        if op in _DERIVES:
            if words[2] in roots:
                roots[words[1]] = roots[words[2]]
        elif op in _READS or op == "ArrayLength":
            if words[2] in roots:
                (access.measured if op == "ArrayLength" else access.used).add(roots[words[2]])
        elif op not in _LITERALS:
            operands = words[:2] if op == "Store" else words[4:] if op == "ExtInst" else words
            access.written.update(roots[word] for word in operands if word in roots)
    access.used |= access.written | access.measured
    return access

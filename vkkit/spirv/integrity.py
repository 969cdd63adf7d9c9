"""Detecting a module that is cut short or damaged, before it can crash a driver.

This is not full validation, on purpose: spirv-val refuses some binaries that engines ship and drivers run.
"""

from __future__ import annotations

from functools import lru_cache

from vkkit.errors import FileError
from vkkit.spirv.module import Module, well_formed

# Operands that name a function, a block, a variable or a pointer.
_REFERENCES = {
    "EntryPoint": slice(1, 2),
    "FunctionCall": slice(2, None),
    "Branch": slice(1),
    "BranchConditional": slice(3),
    "LoopMerge": slice(2),
    "SelectionMerge": slice(1),
    "Load": slice(2, 3),
    "Store": slice(2),
    "AccessChain": slice(2, None),
    "Decorate": slice(1),
    "MemberDecorate": slice(1),
}
_MAX_BOUND = 4_194_303  # a universal limit of the specification


@lru_cache(maxsize=16)
def require_whole(spirv: bytes) -> None:
    """Raise FileError if the module's structure or ids are broken."""
    with well_formed():
        if problem := _problem(Module.parse(spirv)):
            raise FileError(f"the SPIR-V is cut short or damaged: {problem}")


def _problem(module: Module) -> str | None:
    bound = module.header[3]
    results = [result for found in module.instructions if (result := found.result) is not None]
    defined = set(results)
    if module.version[0] != 1:
        return f"it claims to be version {module.version[0]}.{module.version[1]}"
    if len(module.all("MemoryModel")) != 1:
        return "it has no memory model"
    if not 0 < len(module.all("Function")) == len(module.all("FunctionEnd")):
        return "a function does not end"
    if not 0 < min(results) <= max(results) < bound <= _MAX_BOUND:
        return f"its ids run from {min(results):,} to {max(results):,}, and its header says below {bound:,}"
    if len(defined) < len(results):
        return "an id is defined twice"
    if any(op.isdigit() for op in module.ops):
        return None  # an instruction that is newer than our tables may define any id
    used = {
        word for op, part in _REFERENCES.items() for found in module.all(op) for word in found.words[part]
    }
    missing = used.union(module.value_types.values()) - defined
    return f"%{min(missing)} is used and never defined" if missing else None

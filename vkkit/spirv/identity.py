"""Recognising a module after an engine has patched it, and reading what it says of its own source."""

from __future__ import annotations

import hashlib
from typing import Any, NamedTuple

from vkkit.errors import FileError
from vkkit.spirv.float_controls import MODES
from vkkit.spirv.module import EXECUTION_MODE, Instruction, Module, string_words, well_formed

HEADER_BYTES = 20
_DEBUG = [
    "Source",
    "SourceContinued",
    "SourceExtension",
    "String",
    "Name",
    "MemberName",
    "ModuleProcessed",
    "Line",
    "NoLine",
]
_TARGETS = {(1, 0): "vulkan1.0", (1, 3): "vulkan1.1", (1, 5): "vulkan1.2", (1, 6): "vulkan1.3"}  # by SPIR-V


def _is_float_control(instruction: Instruction) -> bool:
    return instruction.op == "ExecutionMode" and EXECUTION_MODE.name(instruction.words[1]) in MODES.values()


@well_formed()
def _unpatched(spirv: bytes) -> tuple[Instruction, ...]:
    """The instructions, less all that engines are known to change for a device as they load a module.

    That is capabilities, extensions, float controls, hints to unroll, and the optional decode function of a
    tensor load. None of these changes adds an id, so the header also stays as it was.
    """
    operands_kept = {"LoopMerge": 2, "CooperativeMatrixLoadTensorNV": 5}
    return tuple(
        Instruction(one.op, one.words[: operands_kept[one.op]]) if one.op in operands_kept else one
        for one in Module.parse(spirv).instructions
        if one.op not in ("Capability", "Extension") and not _is_float_control(one)
    )


def is_patched(original: bytes, spirv: bytes) -> bool:
    """Whether an engine could have made `spirv` of `original`. A damaged module is like no other."""
    try:
        return original[:HEADER_BYTES] == spirv[:HEADER_BYTES] and _unpatched(original) == _unpatched(spirv)
    except FileError:
        return False


@well_formed()
def code_digest(spirv: bytes) -> str:
    """Equal for modules that differ at most in debug information, float controls and what they enable."""
    module = Module.parse(spirv)
    ignored = {"Capability", "Extension", *_DEBUG}
    code = (one for one in module.instructions if one.op not in ignored and not _is_float_control(one))
    return hashlib.sha256(bytes(Module(module.header[:2], code))).hexdigest()


@well_formed()
def build_settings(spirv: bytes) -> dict[str, Any]:
    """The settings of a `Kernel` with which the module seems to have been compiled."""
    module = Module.parse(spirv)
    return {
        "target": _TARGETS.get(module.version, "vulkan1.2"),
        "optimize": "Name" not in module.ops,
        "debug": "String" in module.ops and "Line" in module.ops,
    }


@well_formed()
def without_source(spirv: bytes) -> bytes:
    """The module less the text and the paths that ``-g`` puts in it. Names and printed formats stay."""
    module = Module.parse(spirv)
    if "String" not in module.ops:
        return spirv
    printers = {
        one.words[0] for one in module.all("ExtInstImport") if one.text(1) == "NonSemantic.DebugPrintf"
    }
    formats = {one.words[4] for one in module.all("ExtInst") if one.words[2] in printers}

    def emptied(one: Instruction) -> Instruction:
        if one.op == "String" and one.words[0] not in formats:  # other instructions may refer to its id
            return Instruction(one.op, (one.words[0], *string_words("")))
        return Instruction(one.op, one.words[:2]) if one.op == "Source" else one

    dropped = ("SourceContinued", "ModuleProcessed", "Line", "NoLine")
    return bytes(
        Module(module.header, (emptied(one) for one in module.instructions if one.op not in dropped))
    )


class CarriedSource(NamedTuple):
    file: str  # as the compiler was given it
    text: str  # empty if the module has only the name


@well_formed()
def carried_sources(spirv: bytes) -> list[CarriedSource]:
    """The files that a module compiled with ``-g`` names, the main one first."""
    module = Module.parse(spirv)
    strings = {one.words[0]: one.text(1) for one in module.all("String")}
    found: list[CarriedSource] = []
    for one in module.declarations:
        if one.op == "Source" and len(one.words) > 2:
            found.append(CarriedSource(strings[one.words[2]], one.text(3)))
        elif one.op == "SourceContinued" and found:
            found[-1] = found[-1]._replace(text=found[-1].text + one.text(0))
    return found

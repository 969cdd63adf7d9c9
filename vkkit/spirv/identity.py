"""Recognising a module after an engine has patched it, and reading what it says of its own source."""

from __future__ import annotations

from typing import NamedTuple

from vkkit.spirv.float_controls import MODES
from vkkit.spirv.module import EXECUTION_MODE, Instruction, Module, well_formed

HEADER_BYTES = 20


def _is_float_control(instruction: Instruction) -> bool:
    return instruction.op == "ExecutionMode" and EXECUTION_MODE.name(instruction.words[1]) in MODES.values()


@well_formed()
def unpatched(spirv: bytes) -> tuple[Instruction, ...]:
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

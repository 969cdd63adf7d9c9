"""SPIR-V as text, with the source line of each instruction."""

from __future__ import annotations

import re
import subprocess
from typing import NamedTuple

from vkkit.errors import FileError, SetupError
from vkkit.native import find_program, how_to_install
from vkkit.spirv.module import Module, well_formed

_HIDDEN = {"Source", "SourceContinued", "ModuleProcessed", "Line", "NoLine"}
# A location lasts to the end of its block, by the specification of OpLine.
_ENDS_LOCATION = {"NoLine", "Label", "FunctionEnd"}
_INSTRUCTION = re.compile(r'(?:[^"\n]|"(?:[^"\\]|\\.)*")+', re.DOTALL)  # a string may hold newlines


class Line(NamedTuple):
    """One instruction of a disassembly.

    Attributes
    ----------
    text : str
        The instruction as spirv-dis writes it.
    file, line : str or None, int or None
        The source that it was compiled from, if the module has debug information.

    Examples
    --------
    >>> lines = kernel.replace(debug=True).compile().disassembly()
    >>> [line.line for line in lines if "OpFMul" in line.text]
    [6]
    """

    text: str
    file: str | None
    line: int | None


@well_formed()
def disassemble(spirv: bytes) -> list[Line]:
    """The module's instructions, less those that only hold source text and line numbers."""
    program = find_program("spirv-dis")
    if program is None:
        raise SetupError(f"found no spirv-dis. To get it, {how_to_install('spirv-tools')}.")
    module = Module.parse(spirv)
    files = {found.words[0]: found.text(1) for found in module.all("String")}
    shown, places = [], []
    place: tuple[str | None, int | None] = None, None
    for instruction in module.instructions:
        if instruction.op == "Line":
            place = files.get(instruction.words[0]), instruction.words[1] or None
        elif instruction.op in _ENDS_LOCATION:
            place = None, None
        if instruction.op not in _HIDDEN:
            shown.append(instruction)
            places.append(place)
    command = [program, "--no-header", "--no-color", "-"]
    done = subprocess.run(command, input=bytes(Module(module.header, shown)), capture_output=True)
    if done.returncode:
        raise FileError(f"spirv-dis cannot read the module: {done.stderr.decode(errors='replace')}")
    texts = _INSTRUCTION.findall(done.stdout.decode(errors="replace"))
    return [Line(text.rstrip(), *place) for text, place in zip(texts, places, strict=True)]

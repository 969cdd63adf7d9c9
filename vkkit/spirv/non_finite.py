"""Making infinite and NaN constants from their bits at run time. naga refuses them as literals."""

from __future__ import annotations

import itertools
import math
import struct

from vkkit.errors import UnsupportedError
from vkkit.spirv.module import Instruction, Module

_FORMATS = {16: "<e", 32: "<f", 64: "<d"}
_NONE = slice(0)
# Of the operations that naga_support allows, those with literal operands, and where their floats can stand.
_VALUES = {
    **dict.fromkeys(("Load", "ArrayLength", "Function", "GroupNonUniformIAdd"), _NONE),
    **dict.fromkeys(("Switch", "LoopMerge", "SelectionMerge", "BranchConditional"), _NONE),
    **dict.fromkeys(("GroupNonUniformFAdd", "GroupNonUniformFMin", "GroupNonUniformFMax"), slice(4, 5)),
    **dict.fromkeys(("CompositeInsert", "VectorShuffle"), slice(2, 4)),
    "CompositeExtract": slice(2, 3),
    "ExtInst": slice(4, None),
    "Store": slice(2),
    "Variable": slice(3, 4),
}


def without_non_finite(module: Module) -> Module:
    """For a module whose specialization constants are frozen."""
    lowering = _Lowering(module)
    return lowering.lowered() if lowering.constants else module


class _Lowering:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._ids = itertools.count(module.header[3])
        self._added: dict[tuple[str, tuple[int, ...]], int] = {}
        self.constants: dict[int, Instruction] = {}  # those that must go
        for result, found in module.globals.items():
            holds = found.op == "ConstantComposite" and self.constants.keys() & found.words[2:]
            if holds or (found.op == "Constant" and not math.isfinite(self._value(found))):
                self.constants[result] = found
            elif found.op == "Variable" and self.constants.keys() & found.words[3:]:
                raise UnsupportedError("wgpu cannot run a global variable that starts as infinity or NaN")

    def _value(self, constant: Instruction) -> float:
        op, (_, width, *_) = self._module.globals[constant.words[0]]
        data = struct.pack(f"<{len(constant.words) - 2}I", *constant.words[2:])
        return float(struct.unpack_from(_FORMATS[width], data)[0]) if op == "TypeFloat" else 0.0

    def lowered(self) -> Module:
        module = self._module
        code = module.code
        starts = [i for i, found in enumerate(code) if found.op == "Function"]
        functions = [self._function(code[start:end]) for start, end in itertools.pairwise([*starts, None])]
        kept = [
            found
            for found in module.instructions[: -len(code)]
            if (found.words[0] if found.op in ("Name", "Decorate") else found.result) not in self.constants
        ]
        for (op, operands), result in self._added.items():
            words = (operands[0], result, *operands[1:]) if op == "Constant" else (result, *operands)
            kept.append(Instruction(op, words))
        return Module((*module.header[:3], next(self._ids), 0), itertools.chain(kept, *functions))

    def _declared(self, op: str, *operands: int) -> int:
        """The id of a type or constant. A scalar type may be declared only once."""
        if op != "Constant":
            for found in self._module.all(op):
                if found.words[1:] == operands:
                    return found.words[0]
        return self._added.setdefault((op, operands), next(self._ids))

    def _function(self, code: list[Instruction]) -> list[Instruction]:
        prologue: list[Instruction] = []
        made: dict[int, int] = {}

        def emit(op: str, type_id: int, *operands: int) -> int:
            prologue.append(Instruction(op, (type_id, result := next(self._ids), *operands)))
            return result

        def scalar(constant: Instruction) -> int:
            single = self._declared("TypeFloat", 32)
            converted = int.from_bytes(struct.pack("<f", self._value(constant)), "little")
            bits = constant.words[2] if constant.words[0] == single else converted
            value = emit(
                "Bitcast", single, self._declared("Constant", self._declared("TypeInt", 32, 0), bits)
            )
            return value if constant.words[0] == single else emit("FConvert", constant.words[0], value)

        def local(value: int) -> int:
            if value in self.constants and value not in made:
                op, words = found = self.constants[value]
                made[value] = (
                    scalar(found)
                    if op == "Constant"
                    else emit("CompositeConstruct", words[0], *map(local, words[2:]))
                )
            return made.get(value, value)

        body = []
        for op, given in code:
            words, values = list(given), _VALUES.get(op, slice(None))
            words[values] = map(local, words[values])
            if op == "Variable" and words != list(given):  # its initializer is no constant any more
                prologue.append(Instruction("Store", (words[1], words.pop())))
            body.append(Instruction(op, tuple(words)))
        start = [found.op for found in body].index("Label") + 1
        while body[start].op == "Variable":
            start += 1
        return [*body[:start], *prologue, *body[start:]]

"""Making infinite and NaN constants from their bits at run time. naga refuses them as literals."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator

from vkkit.errors import UnsupportedError
from vkkit.spirv.module import Instruction, Module

_FORMATS = {16: "<e", 32: "<f", 64: "<d"}
_NONE = slice(0)
# The operands that can be float values, for those operations in naga_support that also have literals.
_FLOAT_OPERANDS = {
    **dict.fromkeys(("Load", "ArrayLength", "Function", "GroupNonUniformIAdd"), _NONE),
    **dict.fromkeys(("Switch", "LoopMerge", "SelectionMerge", "BranchConditional"), _NONE),
    **dict.fromkeys(("GroupNonUniformFAdd", "GroupNonUniformFMin", "GroupNonUniformFMax"), slice(4, 5)),
    **dict.fromkeys(("CompositeInsert", "VectorShuffle"), slice(2, 4)),
    "CompositeExtract": slice(2, 3),
    "ExtInst": slice(4, None),
    "Store": slice(2),
    "Variable": slice(3, 4),
}


def without_non_finite(module: Module, new_ids: Iterator[int]) -> list[Instruction]:
    """The instructions of a module with no specialization constants, with each infinity and NaN computed."""
    lowering = _NonFiniteLowering(module, new_ids)
    return lowering.lowered() if lowering.constants else module.instructions


class _NonFiniteLowering:
    def __init__(self, module: Module, new_ids: Iterator[int]) -> None:
        self._module = module
        self._ids = new_ids
        self._added: dict[tuple[str, tuple[int, ...]], int] = {}  # the ids of new types and constants
        self.constants: dict[int, Instruction] = {}  # those that are or hold an infinity or NaN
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

    def lowered(self) -> list[Instruction]:
        code = [found for body in self._module.functions.values() for found in self._function(body)]
        kept = [
            found
            for found in self._module.declarations
            if (found.words[0] if found.op in ("Name", "Decorate") else found.result) not in self.constants
        ]
        for (op, operands), result in self._added.items():
            words = (operands[0], result, *operands[1:]) if op == "Constant" else (result, *operands)
            kept.append(Instruction(op, words))
        return kept + code

    def _declared(self, op: str, *operands: int) -> int:
        """The id of a type or constant, declared now if need be. SPIR-V forbids declaring a type twice."""
        if op != "Constant":
            for found in self._module.all(op):
                if found.words[1:] == operands:
                    return found.words[0]
        return self._added.setdefault((op, operands), next(self._ids))

    def _function(self, code: list[Instruction]) -> list[Instruction]:
        """The function with a prologue that computes the non-finite constants that it uses."""
        prologue: list[Instruction] = []
        made: dict[int, int] = {}  # the id of the computed value, by that of the constant

        def emit(op: str, type_id: int, *operands: int) -> int:
            prologue.append(Instruction(op, (type_id, result := next(self._ids), *operands)))
            return result

        def from_bits(constant: Instruction) -> int:
            single = self._declared("TypeFloat", 32)
            converted = int.from_bytes(struct.pack("<f", self._value(constant)), "little")
            bits = constant.words[2] if constant.words[0] == single else converted
            value = emit(
                "Bitcast", single, self._declared("Constant", self._declared("TypeInt", 32, 0), bits)
            )
            return value if constant.words[0] == single else emit("FConvert", constant.words[0], value)

        def computed(value: int) -> int:
            if value in self.constants and value not in made:
                op, words = found = self.constants[value]
                made[value] = (
                    from_bits(found)
                    if op == "Constant"
                    else emit("CompositeConstruct", words[0], *map(computed, words[2:]))
                )
            return made.get(value, value)

        body = []
        for op, given in code:
            words, values = list(given), _FLOAT_OPERANDS.get(op, slice(None))
            words[values] = map(computed, words[values])
            if op == "Variable" and words != list(given):  # its initializer is no constant any more
                prologue.append(Instruction("Store", (words[1], words.pop())))
            body.append(Instruction(op, tuple(words)))
        start = [found.op for found in body].index("Label") + 1
        while body[start].op == "Variable":
            start += 1
        return [*body[:start], *prologue, *body[start:]]

"""The variables that a shader can still reach once its specialization constants are set."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping

from vkkit.errors import UnsupportedError
from vkkit.spirv.access import pointer_operands
from vkkit.spirv.constants import ConstantValues
from vkkit.spirv.module import Instruction, Module


def reachable_variables(module: Module, constants: Mapping[int, int]) -> set[int]:
    """It errs towards too many: only a two-way branch on a constant rules code out.

    `constants` has the bits of each specialization constant that is set, by its id.
    """
    blocks, entries = _blocks(module)
    values = ConstantValues(module, constants)
    waiting = [entries[words[1]] for _, words in module.all("EntryPoint")]
    seen, operands = set[int](), set[int]()
    while waiting:
        if (label := waiting.pop()) not in seen:
            seen.add(label)
            for instruction in blocks[label]:
                operands.update(pointer_operands(instruction))
                if instruction.op == "FunctionCall":
                    waiting.append(entries[instruction.words[2]])
                waiting += (one for one in _targets(module, values, instruction) if one in blocks)
    return {one for one in operands if one in module.globals and module.globals[one].op == "Variable"}


def _blocks(module: Module) -> tuple[dict[int, list[Instruction]], dict[int, int]]:
    """The instructions after each label, and the first label of each function."""
    blocks: dict[int, list[Instruction]] = {}
    entries: dict[int, int] = {}
    for function, code in module.functions.items():
        block: list[Instruction] = []
        for instruction in code:
            if instruction.op == "Label":
                block = blocks[instruction.words[0]] = []
                entries.setdefault(function, instruction.words[0])
            block.append(instruction)
    return blocks, entries


def _targets(module: Module, values: ConstantValues, instruction: Instruction) -> Iterable[int]:
    """The labels that an instruction may branch to. Those of a switch come with its literals."""
    op, words = instruction
    if op == "BranchConditional" and words[0] in module.globals:
        with contextlib.suppress(UnsupportedError):
            return [words[1] if values.scalar(words[0]) else words[2]]
    return {"Branch": words, "BranchConditional": words[1:3], "Switch": words[1:]}.get(op, ())

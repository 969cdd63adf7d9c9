"""Translating a module into actions, once for each pipeline. What cannot be translated is refused by name."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from vkkit.runtime.job import Program
from vkkit.runtime.observation import Site
from vkkit.runtime.sim import (
    arithmetic,
    barriers,
    composites,
    extended,
    handles,
    images,
    matrices,
    matrix_memory,
    pointers,
    printing,
    subgroups,
    tensor_layouts,
    undefined,
    variable_pointers,
)
from vkkit.runtime.sim.code import Action, SpirvOp, TranslationContext, Translator
from vkkit.runtime.sim.flow import FunctionTranslator, function_call
from vkkit.runtime.sim.liberties import relaxed_load
from vkkit.runtime.sim.reach import LineTable
from vkkit.runtime.sim.types import refuse
from vkkit.spirv.access import find_access, uses_subgroups
from vkkit.spirv.entry_points import entry_point, only_entry_point
from vkkit.spirv.module import OP, Module

_TRANSLATORS: dict[str, Translator] = {
    **arithmetic.TRANSLATORS,
    **barriers.TRANSLATORS,
    **composites.TRANSLATORS,
    **images.TRANSLATORS,
    **matrices.TRANSLATORS,
    **matrix_memory.TRANSLATORS,
    **pointers.TRANSLATORS,
    **subgroups.TRANSLATORS,
    **tensor_layouts.TRANSLATORS,
    **variable_pointers.TRANSLATORS,
    "DebugPrintf": printing.translate,
    "FunctionCall": function_call,
}
_WITHOUT_EFFECT = ("Nop", "AssumeTrueKHR", "LifetimeStart", "LifetimeStop")
_SCALAR_CONSTANTS = ("Constant", "ConstantTrue", "ConstantFalse")


class TranslatedShader:
    """A module that is ready to run: each batch runs `prologue`, and then the function `entry`."""

    def __init__(self, program: Program, subgroup_size: int) -> None:
        """It serves every subgroup size, unless it `has_matrices`."""
        self.program = program
        self._module = module = Module.parse(only_entry_point(program.spirv, program.entry_point))
        self.uses_subgroups = uses_subgroups(module)
        specialization = {number: int.from_bytes(value, "little") for number, value in program.constants}
        self.context = TranslationContext(
            module, specialization, subgroup_size, math.prod(program.local_size)
        )
        matrix_types = [self.context.types[words[0]] for _, words in module.all("TypeCooperativeMatrixKHR")]
        self.has_matrices = bool(matrix_types)
        self.has_subgroup_matrices = any(one.matrix and not one.matrix.workgroup for one in matrix_types)
        self._widest_cell = min((one.size for one in self.context.matrix_components), default=8)
        self._values = variable_pointers.used_as_values(module) if self.context.variable_pointers else set()
        self._sets = {found.words[0]: found.text(1) for found in module.all("ExtInstImport")}
        self._used = find_access(module).used

        self.prologue: list[tuple[int, Action]] = []  # makes the module's variables and derived constants
        # The size of the smallest scalar that is accessed at each set and binding, and by address (0: none).
        self.cell_sizes: dict[tuple[int, int], int] = {}
        self.address_cell_size = 0
        self.writes_by_address = False

        ops = list(self._decoded())
        starts = [i for i, op in enumerate(ops) if op.name == "Function"]
        for op in ops[: starts[0]]:
            self._declare(op)
        for start, stop in zip(starts, [*starts[1:], len(ops)], strict=True):
            body = [op for op in ops[start + 1 : stop] if op.name != "FunctionEnd"]
            translator = FunctionTranslator(ops[start], body, self._action)
            self.context.functions[ops[start].result] = translator.function()
        self.entry = self.context.functions[entry_point(module).words[1]]
        self.lines = LineTable(self.context.functions.values())

    def _decoded(self) -> Iterator[SpirvOp]:
        files = {found.words[0]: found.text(1) for found in self._module.all("String")}
        site = Site()
        for instruction in self._module.instructions:
            name, words = instruction
            if name in ("Line", "NoLine"):
                site = Site(files[words[0]], words[1]) if words else Site()
            elif name == "ExtInst" and self._sets[words[2]] == printing.INSTRUCTION_SET:
                yield SpirvOp("DebugPrintf", 0, 0, words[2:], site, self.context)
            elif name == "ExtInst" and self._sets[words[2]].startswith("NonSemantic."):
                continue
            elif instruction.result is None:
                yield SpirvOp(name, 0, 0, words, site, self.context)
            elif name.startswith("Type") or name in ("Label", "String", "ExtInstImport", "DecorationGroup"):
                yield SpirvOp(name, 0, words[0], words[1:], site, self.context)
            else:
                type_id, result, *operands = words
                if name == "SpecConstantOp":
                    name = OP.name(operands.pop(0))
                self.context.type_of[result] = self.context.types[type_id]
                yield SpirvOp(name, type_id, result, tuple(operands), site, self.context)

    def _declare(self, op: SpirvOp) -> None:
        """Evaluate a constant now, or add a global variable or derived constant to the prologue."""
        literals = self.context.literals
        if not op.type_id:
            return
        if op.name.removeprefix("Spec") in _SCALAR_CONSTANTS:
            bits = np.array(self.context.constants.scalar(op.result), f"u{op.dtype.itemsize}")
            literals[op.result] = (bits.view(op.dtype)[()],)
        elif op.name == "ConstantNull":
            literals[op.result] = op.type.zeros
        elif op.name.endswith("ConstantComposite") and all(part in literals for part in op.operands):
            parts = tuple(scalar for part in op.operands for scalar in literals[part])
            literals[op.result] = parts * op.type.count if op.type.matrix else parts
        elif action := self._action(op):
            self.prologue.append((op.result, action))
            if op.result in self._used and "Binding" in self._module.decorations(op.result):
                slot = self._module.place(op.result)
                smallest = self.context.pointees[op.result].type.smallest_scalar
                self.cell_sizes[slot] = min(self.cell_sizes.get(slot, self._widest_cell), smallest)

    def _action(self, op: SpirvOp) -> Action | None:
        if op.name in _WITHOUT_EFFECT:
            return None
        if op.name == "ExtInst":
            op, translator = extended.resolve(op, self._sets[op.operands[0]])
            return undefined.checked(op, translator(op))
        if op.name not in _TRANSLATORS:
            raise refuse(f"Op{op.name}")
        action = undefined.checked(op, _TRANSLATORS[op.name](op))
        if op.name == "Load" and self.context.pointees[op.operands[0]].storage != handles.STORAGE:
            action = relaxed_load(op, action)
        if op.type_id:
            pointers.declare(op)
        if self.has_matrices:
            action = matrices.on_matrices(op, action)
        if op.result in self._values:
            action = variable_pointers.as_number(op, action)
        if op.name in ("Load", "Store", *matrix_memory.TRANSLATORS) or op.name.startswith("Atomic"):
            pointee = self.context.pointees[op.operands[0]]
            if pointee.storage == pointers.BY_ADDRESS:
                smallest = min(self._widest_cell, pointee.type.smallest_scalar)
                self.address_cell_size = min(self.address_cell_size or 8, smallest)
                self.writes_by_address |= not op.result or op.name.startswith("Atomic")
        return action

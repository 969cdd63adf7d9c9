"""Translating a module into steps, once for each pipeline. What cannot be translated is refused by name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from vkkit.runtime.job import Program
from vkkit.runtime.observation import Site
from vkkit.runtime.sim import arithmetic, barriers, composites, extended, pointers, subgroups
from vkkit.runtime.sim.code import Declarations, Op, Step, Translator
from vkkit.runtime.sim.flow import FunctionTranslator, function_call
from vkkit.runtime.sim.types import Type, refuse
from vkkit.runtime.sim.variables import zeros
from vkkit.spirv.access import find_access
from vkkit.spirv.entry_points import entry_point, only_entry_point
from vkkit.spirv.module import OP, Instruction, Module

_TRANSLATORS: dict[str, Translator] = {
    **arithmetic.TRANSLATORS,
    **barriers.TRANSLATORS,
    **composites.TRANSLATORS,
    **pointers.TRANSLATORS,
    **subgroups.TRANSLATORS,
    "FunctionCall": function_call,
}
_WITHOUT_EFFECT = ("Nop", "AssumeTrueKHR", "LifetimeStart", "LifetimeStop")
_REFUSED_CAPABILITIES = ("Cooperative", "VariablePointers", "DenormFlushToZero", "Tensor")
_LITERALS = (
    "Constant",
    "ConstantTrue",
    "ConstantFalse",
    "SpecConstant",
    "SpecConstantTrue",
    "SpecConstantFalse",
)


class Shader:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._module = module = Module.parse(only_entry_point(program.spirv, program.entry_point))
        for capability in module.capabilities:
            if capability.startswith(_REFUSED_CAPABILITIES):
                raise refuse(f"the capability {capability}")
        self.uses_subgroups = barriers.uses_subgroups(module)
        specialization = {number: int.from_bytes(value, "little") for number, value in program.constants}
        self.known = Declarations(module, specialization)
        self._sets = {found.words[0]: found.text(1) for found in module.all("ExtInstImport")}
        self._used = find_access(module).used

        self.prologue: list[tuple[int, Step]] = []  # makes the module's variables and derived constants
        self.shared_types: dict[int | None, list[Type]] = defaultdict(list)
        # Bytes in the smallest scalar that is reached at each set and binding, and by address.
        self.granules: dict[tuple[int, ...], int] = {}
        self.address_granule = 0
        self.writes_by_address = False

        ops = list(self._decoded())
        starts = [i for i, op in enumerate(ops) if op.name == "Function"]
        for op in ops[: starts[0]]:
            self._declare(op)
        for start, stop in zip(starts, [*starts[1:], len(ops)], strict=True):
            body = [op for op in ops[start + 1 : stop] if op.name != "FunctionEnd"]
            self.known.functions[ops[start].result] = FunctionTranslator(
                ops[start], body, self._step
            ).function()
        self.entry = self.known.functions[entry_point(module).words[1]]

    def _decoded(self) -> Iterator[Op]:
        files = {found.words[0]: found.text(1) for found in self._module.all("String")}
        site = Site()
        for instruction in self._module.instructions:
            name, words = instruction
            if name in ("Line", "NoLine"):
                site = Site(files[words[0]], words[1]) if words else Site()
            elif name == "ExtInst" and self._sets[words[2]].startswith("NonSemantic."):
                continue
            elif instruction.result is None:
                yield Op(name, 0, 0, words, site, self.known)
            elif name.startswith("Type") or name in ("Label", "String", "ExtInstImport", "DecorationGroup"):
                yield Op(name, 0, words[0], words[1:], site, self.known)
            else:
                yield self._typed(instruction, site)

    def _typed(self, instruction: Instruction, site: Site) -> Op:
        name, (type_id, result, *operands) = instruction
        if name == "SpecConstantOp":
            name = OP.name(operands.pop(0))
        self.known.type_of[result] = self.known.types[type_id]
        return Op(name, type_id, result, tuple(operands), site, self.known)

    def _declare(self, op: Op) -> None:
        literals = self.known.literals
        if not op.type_id:
            return
        if op.name in _LITERALS:
            bits = np.array(self.known.constants.scalar(op.result), f"u{op.dtype.itemsize}")
            literals[op.result] = (bits.view(op.dtype)[()],)
        elif op.name == "ConstantNull":
            literals[op.result] = zeros(op.type)
        elif op.name.endswith("ConstantComposite") and all(part in literals for part in op.operands):
            literals[op.result] = tuple(leaf for part in op.operands for leaf in literals[part])
        elif step := self._step(op):
            self.prologue.append((op.result, step))
            if op.name == "Variable":
                self._note_variable(op)

    def _note_variable(self, op: Op) -> None:
        place, decorations = self.known.places[op.result], self._module.decorations(op.result)
        if place.storage == "Workgroup":
            self.shared_types[pointers.shared_key(op)].append(place.type)
        elif "Binding" in decorations and op.result in self._used:
            slot = decorations.get("DescriptorSet", (0,))[0], decorations["Binding"][0]
            self.granules[slot] = min(self.granules.get(slot, 8), place.type.granule)

    def _step(self, op: Op) -> Step | None:
        if op.name in _WITHOUT_EFFECT:
            return None
        if op.name == "ExtInst":
            return extended.translate(op, self._sets[op.operands[0]])
        if op.name not in _TRANSLATORS:
            raise refuse(f"Op{op.name}")
        step = _TRANSLATORS[op.name](op)
        if op.type_id:
            pointers.declare(op)
        if op.name in ("Load", "Store") or op.name.startswith("Atomic"):
            place = self.known.places[op.operands[0]]
            if place.storage == pointers.BY_ADDRESS:
                self.address_granule = min(self.address_granule or 8, place.type.granule)
                self.writes_by_address |= op.name != "Load"
        return step

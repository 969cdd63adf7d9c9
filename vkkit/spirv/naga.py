"""Lowering a module to the SPIR-V that naga, wgpu's translator, reads correctly."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from vkkit.errors import UnsupportedError
from vkkit.spirv.constants import Bits, ConstantValues
from vkkit.spirv.entry_points import entry_point
from vkkit.spirv.module import BUILT_IN, DECORATION, EXECUTION_MODE, Instruction, Module, well_formed
from vkkit.spirv.naga_support import DEBUG, decoration_of, obstacles
from vkkit.spirv.non_finite import without_non_finite

_BIT_SCANS = (73, 74, 75)  # FindILsb, FindSMsb and FindUMsb in GLSL.std.450
_MAX_COPIED = 4096  # array elements in an OpCopyLogical, since each takes an instruction
Place = tuple[int, int]  # a set and a binding


class Lowered(NamedTuple):
    spirv: bytes
    places: dict[Place, Place]  # the original set and binding of each new one


@well_formed()
def lower_for_naga(
    spirv: bytes,
    constants: Mapping[int, int],
    local_size: tuple[int, int, int],
    writable: Collection[Place],
) -> Lowered:
    """Rewrite a module for naga, or raise UnsupportedError if that cannot be done.

    Specialization constants become plain ones. Bindings in `writable` become read-write, and the
    rest read-only. naga allows only one block on a binding, so each block gets a binding of its own.
    """
    module = Module.parse(spirv)
    for obstacle in obstacles(module):
        raise UnsupportedError(f"wgpu cannot run {obstacle} faithfully")
    new_ids = itertools.count(module.header[3])
    rewriter = _Rewriter(module, constants, new_ids)
    workgroup_size = (DECORATION.number("BuiltIn"), BUILT_IN.number("WorkgroupSize"))
    lowered = []
    places: dict[Place, Place] = {}
    for instruction in module.instructions:
        op, words = instruction
        decoration = decoration_of(instruction)
        if op in DEBUG or decoration in ("SpecId", "NonReadable", "NonWritable", "RelaxedPrecision"):
            continue
        if op == "Decorate" and words[1:] == workgroup_size:
            continue
        if op in ("ExecutionMode", "ExecutionModeId"):
            # naga reads only this literal, which glslang leaves at 1 for a size given by id.
            mode = (entry_point(module).words[1], EXECUTION_MODE.number("LocalSize"), *local_size)
            lowered.append(Instruction("ExecutionMode", mode))
        elif op.startswith("SpecConstant"):
            lowered += rewriter.frozen(instruction)
        elif op == "Decorate" and decoration == "Binding":
            place = module.place(words[0])
            lowered.append(Instruction(op, (*words[:2], len(places))))
            places[place[0], len(places)] = place
            if place not in writable:
                lowered.append(Instruction("Decorate", (words[0], DECORATION.number("NonWritable"))))
        else:
            lowered += rewriter.corrected(instruction)
    finite = without_non_finite(Module(module.header, lowered), new_ids)
    return Lowered(bytes(Module((*module.header[:3], next(new_ids), 0), finite)), places)


class _Rewriter:
    """Replaces one instruction by several, with new ids."""

    def __init__(self, module: Module, constants: Mapping[int, int], new_ids: Iterator[int]) -> None:
        self.module = module
        self.values = ConstantValues(module, constants)
        self.new_ids = new_ids

    def corrected(self, instruction: Instruction) -> list[Instruction]:
        """Replace an operation that naga gets wrong by equivalent ones that it gets right."""
        op, words = instruction
        made: list[Instruction] = []
        last: tuple[str, *tuple[int, ...]]

        def emit(op: str, *operands: int, type_id: int | None = None) -> int:
            made.append(Instruction(op, (type_id or words[0], result := next(self.new_ids), *operands)))
            return result

        if op == "FUnordNotEqual":  # naga's is false for NaN, so `x != x` would never hold
            last = "LogicalNot", emit("FOrdEqual", *words[2:])
        elif op == "SNegate":  # naga refuses it for unsigned integers
            last = "ISub", emit("ISub", words[2], words[2]), words[2]
        elif op == "BitCount" or (op == "ExtInst" and words[3] in _BIT_SCANS):
            # naga gives the result its operand's type, so findMSB(0u) would be 2^32 - 1.
            last = "Bitcast", emit(op, *words[2:], type_id=self.module.value_types[words[-1]])
        elif op == "SMod":  # naga goes through float32; Vulkan defines it only where the two agree
            last = "SRem", *words[2:]
        elif op == "InBoundsAccessChain":  # Slang emits it, and naga does not know it
            last = "AccessChain", *words[2:]
        elif (
            op == "CopyLogical"
        ):  # between types that differ only in layout, as when a struct is taken out of a block
            parts = self._converted_parts(words[2], self.module.value_types[words[2]], words[0], emit)
            last = "CompositeConstruct", *parts
        else:
            return [instruction]
        return [*made, Instruction(last[0], (*words[:2], *last[1:]))]

    def _part_types(self, type_id: int) -> Sequence[int]:
        op, words = self.module.globals[type_id]
        if op == "TypeStruct":
            return words[1:]
        if (count := self.values.scalar(words[2])) > _MAX_COPIED:
            raise UnsupportedError(f"wgpu cannot run a copy of a whole array of {count:,} elements")
        return [words[1]] * count

    def _converted_parts(self, value: int, source: int, target: int, emit: Callable[..., int]) -> list[int]:
        """Extract each part of `value`, and convert it to the type that it has in `target`."""
        parts = []
        for i, (old, new) in enumerate(zip(self._part_types(source), self._part_types(target), strict=True)):
            part = emit("CompositeExtract", value, i, type_id=old)
            if old != new:
                part = emit("CompositeConstruct", *self._converted_parts(part, old, new, emit), type_id=new)
            parts.append(part)
        return parts

    def frozen(self, instruction: Instruction) -> list[Instruction]:
        """A specialization constant as a plain one."""
        if instruction.op == "SpecConstantComposite":
            return [Instruction("ConstantComposite", instruction.words)]
        type_id, result = instruction.words[:2]
        return self._constant(type_id, result, self.values[result])

    def _constant(self, type_id: int, result: int, bits: Bits) -> list[Instruction]:
        op, declared = self.module.globals[type_id]
        if isinstance(bits, tuple):
            if op != "TypeVector":
                raise UnsupportedError("wgpu cannot run an array or struct computed from constants")
            ids = [next(self.new_ids) for _ in bits]
            parts = [self._constant(declared[1], *part)[0] for part in zip(ids, bits, strict=True)]
            return [*parts, Instruction("ConstantComposite", (type_id, result, *ids))]
        if op == "TypeBool":
            return [Instruction("ConstantTrue" if bits else "ConstantFalse", (type_id, result))]
        literal = (bits & 0xFFFFFFFF, bits >> 32) if declared[1] == 64 else (bits,)
        return [Instruction("Constant", (type_id, result, *literal))]

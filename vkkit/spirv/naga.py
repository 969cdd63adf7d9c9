"""Lowering a module to the SPIR-V that naga, wgpu's translator, reads without changing its meaning.

naga ignores what it does not know, so everything here is a list of what is allowed.
tests/runtime/test_faithful.py runs the listed operations on both back ends against NumPy.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from vkkit.errors import UnsupportedError
from vkkit.spirv.constants import Bits, ConstantValues
from vkkit.spirv.module import BUILT_IN, DECORATION, EXECUTION_MODE, Instruction, Module
from vkkit.spirv.reflect import entry_point

_CAPABILITIES = """
    Shader Float16 Float64 Int64 StorageBuffer16BitAccess UniformAndStorageBuffer16BitAccess
    GroupNonUniform GroupNonUniformArithmetic GroupNonUniformVote GroupNonUniformShuffle
"""
_OPS = """
    Capability Extension ExtInstImport MemoryModel EntryPoint ExecutionMode ExecutionModeId Name MemberName
    Decorate MemberDecorate TypeVoid TypeBool TypeInt TypeFloat TypeVector TypeMatrix TypeArray
    TypeRuntimeArray TypeStruct TypePointer TypeFunction ConstantTrue ConstantFalse Constant ConstantComposite
    ConstantNull SpecConstantTrue SpecConstantFalse SpecConstant SpecConstantComposite SpecConstantOp Undef
    Function FunctionParameter FunctionEnd FunctionCall Variable Load Store AccessChain ArrayLength
    VectorExtractDynamic VectorShuffle CompositeConstruct CompositeExtract CompositeInsert Transpose
    ConvertFToU ConvertFToS ConvertSToF ConvertUToF UConvert SConvert FConvert Bitcast SNegate FNegate
    IAdd FAdd ISub FSub IMul FMul UDiv SDiv FDiv UMod FMod VectorTimesScalar MatrixTimesScalar
    VectorTimesMatrix MatrixTimesVector MatrixTimesMatrix Dot Any All IsNan IsInf LogicalEqual LogicalNotEqual
    LogicalOr LogicalAnd LogicalNot Select IEqual INotEqual UGreaterThan SGreaterThan UGreaterThanEqual
    SGreaterThanEqual ULessThan SLessThan ULessThanEqual SLessThanEqual FOrdEqual FUnordNotEqual FOrdLessThan
    FOrdGreaterThan FOrdLessThanEqual FOrdGreaterThanEqual ShiftRightLogical ShiftRightArithmetic
    ShiftLeftLogical BitwiseOr BitwiseXor BitwiseAnd Not BitFieldInsert BitFieldSExtract BitFieldUExtract
    BitReverse BitCount ControlBarrier MemoryBarrier AtomicIAdd AtomicUMin AtomicUMax AtomicSMin AtomicSMax
    AtomicAnd AtomicOr AtomicXor AtomicExchange Phi LoopMerge SelectionMerge Label Branch BranchConditional
    Switch Return ReturnValue Unreachable ExtInst GroupNonUniformAll GroupNonUniformAny GroupNonUniformIAdd
    GroupNonUniformFAdd GroupNonUniformFMin GroupNonUniformFMax GroupNonUniformShuffle
    GroupNonUniformShuffleXor SMod
"""
# GLSL.std.450 by number: round to inversesqrt, min to smoothstep, fma, packing, geometry, bit scans.
_FUNCTIONS = {*range(1, 33), *range(37, 47), 48, 49, 50, 58, 62, *range(66, 70), 73, 74, 75}
_DECORATIONS = """
    Block BufferBlock ArrayStride MatrixStride ColMajor BuiltIn Binding DescriptorSet Offset NonWritable
    NonReadable Restrict SpecId
"""
_DEBUG = {"Source", "SourceContinued", "SourceExtension", "String", "Line", "NoLine", "ModuleProcessed"}


def _decoration(instruction: Instruction) -> str | None:
    position = {"Decorate": 1, "MemberDecorate": 2}.get(instruction.op)
    return None if position is None else DECORATION.name(instruction.words[position])


def _obstacles(module: Module) -> Iterator[str]:
    yield from (f"the capability {name}" for name in module.capabilities if name not in _CAPABILITIES.split())
    yield from (f"Op{op}" for op in sorted(module.ops - set(_OPS.split()) - _DEBUG))
    for found in module.all("ExtInstImport"):
        if found.text(1) != "GLSL.std.450":
            yield found.text(1)
    for _, words in module.all("ExtInst"):
        if words[3] not in _FUNCTIONS:
            yield f"GLSL.std.450 instruction {words[3]}"
    decorations = {_decoration(found) for found in module.all("Decorate") + module.all("MemberDecorate")}
    yield from (f"the decoration {name}" for name in decorations - set(_DECORATIONS.split()))
    for _, words in module.all("ExecutionMode") + module.all("ExecutionModeId"):
        if (mode := EXECUTION_MODE.name(words[1])) not in ("LocalSize", "LocalSizeId"):
            yield f"the execution mode {mode}"


def lower_for_naga(
    spirv: bytes,
    constants: Mapping[int, int],
    local_size: tuple[int, int, int],
    writable: Collection[tuple[int, int]],
) -> bytes:
    """Freeze the constants, and make the storage bindings in `writable` read-write and the rest read-only."""
    module = Module.parse(spirv)
    for obstacle in _obstacles(module):
        raise UnsupportedError(f"wgpu cannot run {obstacle} faithfully")
    folder = _Folder(module, constants)
    workgroup_size = (DECORATION.number("BuiltIn"), BUILT_IN.number("WorkgroupSize"))
    lowered = []
    for instruction in module.instructions:
        op, words = instruction
        decoration = _decoration(instruction)
        if op in _DEBUG or decoration in ("SpecId", "NonReadable", "NonWritable"):
            continue
        if op == "Decorate" and words[1:] == workgroup_size:
            continue
        if op in ("ExecutionMode", "ExecutionModeId"):
            # naga reads only this literal, which glslang leaves at 1 for a size given by id.
            mode = (entry_point(module).words[1], EXECUTION_MODE.number("LocalSize"), *local_size)
            lowered.append(Instruction("ExecutionMode", mode))
        elif op.startswith("SpecConstant"):
            lowered += folder.frozen(instruction)
        else:
            lowered.append(instruction)
        if op == "Decorate" and decoration == "Binding":
            place = module.decorations(words[0]).get("DescriptorSet", (0,))[0], words[2]
            if place not in writable:
                lowered.append(Instruction("Decorate", (words[0], DECORATION.number("NonWritable"))))
    return bytes(Module((*module.header[:3], folder.bound, 0), lowered))


class _Folder:
    """Turns specialization constants into plain ones."""

    def __init__(self, module: Module, constants: Mapping[int, int]) -> None:
        self.module = module
        self.values = ConstantValues(module, constants)
        self.bound = module.header[3]

    def frozen(self, instruction: Instruction) -> list[Instruction]:
        if instruction.op == "SpecConstantComposite":
            return [Instruction("ConstantComposite", instruction.words)]
        type_id, result = instruction.words[:2]
        return self._constant(type_id, result, self.values[result])

    def _constant(self, type_id: int, result: int, bits: Bits) -> list[Instruction]:
        op, declared = self.module.globals[type_id]
        if isinstance(bits, tuple):
            if op != "TypeVector":
                raise UnsupportedError("wgpu cannot run an array or struct computed from constants")
            ids = range(self.bound, self.bound + len(bits))
            self.bound = ids.stop
            parts = [self._constant(declared[1], *part)[0] for part in zip(ids, bits, strict=True)]
            return [*parts, Instruction("ConstantComposite", (type_id, result, *ids))]
        if op == "TypeBool":
            return [Instruction("ConstantTrue" if bits else "ConstantFalse", (type_id, result))]
        literal = (bits & 0xFFFFFFFF, bits >> 32) if declared[1] == 64 else (bits,)
        return [Instruction("Constant", (type_id, result, *literal))]

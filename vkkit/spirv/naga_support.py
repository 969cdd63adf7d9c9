"""What naga, wgpu's translator, reads without changing its meaning.

naga ignores what it does not know, so everything here is a list of what is allowed.
tests/runtime/test_faithful.py and tests/images/test_kinds.py run the listed operations against NumPy.
"""

from __future__ import annotations

from collections.abc import Iterator

from vkkit.spirv.image_uses import image_uses
from vkkit.spirv.module import DECORATION, Instruction, Module

_CAPABILITIES = """
    Shader Float16 Float64 Int64 StorageBuffer16BitAccess UniformAndStorageBuffer16BitAccess
    GroupNonUniform GroupNonUniformArithmetic GroupNonUniformVote GroupNonUniformShuffle
    Image1D Sampled1D ImageQuery StorageImageExtendedFormats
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
    GroupNonUniformShuffleXor SMod CopyLogical InBoundsAccessChain
    TypeImage TypeSampler TypeSampledImage SampledImage Image ImageRead ImageWrite ImageFetch
    ImageSampleExplicitLod ImageQuerySize ImageQuerySizeLod
"""
# GLSL.std.450 by number: round to inversesqrt, min to smoothstep, fma, packing, geometry, bit scans.
_FUNCTIONS = {*range(1, 33), *range(37, 47), 48, 49, 50, 58, 62, *range(66, 70), 73, 74, 75}
_DECORATIONS = """
    Block BufferBlock ArrayStride MatrixStride ColMajor BuiltIn Binding DescriptorSet Offset NonWritable
    NonReadable Restrict SpecId RelaxedPrecision
"""
# Where each instruction has its image operands, and those that naga keeps: Lod, SignExtend and ZeroExtend.
_IMAGE_OPERANDS = {"ImageRead": 4, "ImageWrite": 3, "ImageFetch": 4, "ImageSampleExplicitLod": 4}
_KEPT_OPERANDS = 0x2 | 0x1000 | 0x2000
DEBUG = {"Source", "SourceContinued", "SourceExtension", "String", "Line", "NoLine", "ModuleProcessed"}

# naga takes the sign from an operand's type, where SPIR-V takes it from the operation. Optimisers mix them.
# These tables say whether each operation is signed: in its operands, in its result, or as a GLSL function.
_COMPARISONS = ("GreaterThan", "GreaterThanEqual", "LessThan", "LessThanEqual")
_SIGNED_OPS = {
    **{sign + name: sign == "S" for sign in "SU" for name in ("Div", "Mod", "Convert", *_COMPARISONS)},
    **{name.format(sign): sign == "S" for sign in "SU" for name in ("Convert{}ToF", "BitField{}Extract")},
    "ShiftRightArithmetic": True,
    "ShiftRightLogical": False,
}
_SIGNED_RESULTS = {
    name.format(sign): sign == "S" for sign in "SU" for name in ("ConvertFTo{}", "Atomic{}Min", "Atomic{}Max")
}
# abs, sign, min, max, clamp and findMSB
_SIGNED_FUNCTIONS = {**dict.fromkeys((5, 7, 39, 42, 45, 74), True), **dict.fromkeys((38, 41, 44, 75), False)}


def decoration_of(instruction: Instruction) -> str | None:
    """The name of the decoration that an instruction applies, or None if it applies none."""
    position = {"Decorate": 1, "MemberDecorate": 2}.get(instruction.op)
    return None if position is None else DECORATION.name(instruction.words[position])


def obstacles(module: Module) -> Iterator[str]:
    """Name each thing in the module that naga is not known to translate correctly."""
    yield from (f"the capability {name}" for name in module.capabilities if name not in _CAPABILITIES.split())
    yield from (f"Op{op}" for op in sorted(module.ops - set(_OPS.split()) - DEBUG))
    for found in module.all("ExtInstImport"):
        if found.text(1) != "GLSL.std.450":
            yield found.text(1)
    for _, words in module.all("ExtInst"):
        if words[3] not in _FUNCTIONS:
            yield f"GLSL.std.450 instruction {words[3]}"
    decorations = {decoration_of(found) for found in module.all("Decorate") + module.all("MemberDecorate")}
    yield from (f"the decoration {name}" for name in decorations - set(_DECORATIONS.split()))
    for mode, _ in module.execution_modes:
        if mode not in ("LocalSize", "LocalSizeId"):
            yield f"the execution mode {mode}"
    yield from _descriptor_obstacles(module)
    yield from _type_obstacles(module)


def _descriptor_obstacles(module: Module) -> Iterator[str]:
    for result, (op, words) in module.globals.items():
        if op == "Variable" and "Binding" in module.decorations(result):
            pointee = module.globals[words[0]].words[2]
            if "Array" in module.globals[pointee].op:
                yield "an array of descriptors"
    for op, position in _IMAGE_OPERANDS.items():
        if any(mask & ~_KEPT_OPERANDS for _, words in module.all(op) for mask in words[position:][:1]):
            yield f"Op{op} with an offset or a gradient"
    images = image_uses(module).variables
    if any(images.get(words[1]) for _, words in module.all("FunctionParameter")):
        yield "an image or a sampler as the parameter of a function"


def _type_obstacles(module: Module) -> Iterator[str]:
    """The obstacles that depend on the types of values: mixed signs and relaxed precision."""

    def innermost(type_id: int) -> Instruction:
        op, words = declared = module.globals[type_id]
        holds = op in ("TypeVector", "TypeMatrix", "TypeArray", "TypePointer")
        return innermost(words[2 if op == "TypePointer" else 1]) if holds else declared

    def scalar(value: int) -> Instruction:
        return innermost(module.value_types[value])

    for op, words in module.code:
        if op in _SIGNED_OPS:
            signed, values = _SIGNED_OPS[op], words[2 : 3 if op.startswith(("Shift", "BitField")) else 4]
        elif op in _SIGNED_RESULTS:
            signed, values = _SIGNED_RESULTS[op], words[1:2]
        elif op == "ExtInst" and words[3] in _SIGNED_FUNCTIONS:
            signed, values = _SIGNED_FUNCTIONS[words[3]], words[4:]
        else:
            continue
        if any(scalar(value).words[2] != signed for value in values):
            yield f"Op{op} on an integer of the other sign"
    for found in module.all("Decorate"):
        # Built-in integers are declared mediump, which changes nothing.
        if decoration_of(found) == "RelaxedPrecision" and scalar(found.words[0]).op != "TypeInt":
            yield "mediump floats"

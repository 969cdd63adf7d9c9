"""Writing an instruction and its operands as a message shows them: as GLSL, where that is plain."""

from __future__ import annotations

from collections.abc import Sequence

from vkkit.runtime.sim.code import SpirvOp
from vkkit.runtime.sim.lanes import Scalar, Value, data_of, signed

_OPERATORS = {
    **dict.fromkeys(("IAdd", "FAdd"), "+"),
    **dict.fromkeys(("ISub", "FSub"), "-"),
    **dict.fromkeys(("IMul", "FMul", "VectorTimesScalar", "MatrixTimesScalar"), "*"),
    **dict.fromkeys(("UDiv", "SDiv", "FDiv"), "/"),
    **dict.fromkeys(("UMod", "SMod", "SRem"), "%"),
    **dict.fromkeys(("ShiftRightLogical", "ShiftRightArithmetic"), ">>"),
    "ShiftLeftLogical": "<<",
    "FUnordNotEqual": "!=",
    "FOrdEqual": "==",
}
_FUNCTIONS = {
    **{kind + name: name.lower() for kind in "FUSN" for name in ("Min", "Max", "Clamp", "Abs", "Sign")},
    **dict.fromkeys(("BitFieldSExtract", "BitFieldUExtract"), "bitfieldExtract"),
    **{name: name.lower() for name in ("InverseSqrt", "SmoothStep", "IsNan", "IsInf")},
    **dict.fromkeys(("FNegate", "SNegate"), "-"),
    "BitFieldInsert": "bitfieldInsert",
    "Atan2": "atan",
    "FMod": "mod",
    "FMix": "mix",
    "FrexpStruct": "frexp",
    "MatrixInverse": "inverse",
}
_TYPES = {"float32": "float", "float64": "double", "uint32": "uint", "int32": "int"}
_MIXING = ("Normalize", "Cross", "Reflect", "Refract", "FaceForward", "MatrixInverse", "MatrixTimesMatrix")
_SUBGROUP = "GroupNonUniform"


def value_operands(op: SpirvOp) -> Sequence[int]:
    """The ids of the operands that are values, without a scope, a pointer or a literal."""
    if op.name.startswith(_SUBGROUP):
        return op.operands[2 if op.name.endswith(("FMin", "FMax", "FAdd")) else 1 :]
    return op.operands[: 1 if op.name in ("Frexp", "Modf", "Load") else 3 if "Dot" in op.name else None]


def operands_of(op: SpirvOp, given: Sequence[Value], at: int) -> Sequence[Value]:
    """What the result's scalar `at` is computed from: one component of each operand, or all of them."""
    count = op.type.width
    mixes = op.name in _MIXING or any(len(value) not in (1, count) for value in given)
    return given if mixes else [(value[at % len(value)],) for value in given]


def _function(op: SpirvOp) -> str:
    if "Convert" in op.name:
        name = op.dtype.name.removeprefix("u" * op.type.scalar_types[0].signed)
        return _TYPES.get(name, f"{name}_t")
    if op.name.startswith(_SUBGROUP):
        return "subgroup" + op.name.removeprefix(_SUBGROUP).replace("FM", "M").removesuffix("KHR")
    return _FUNCTIONS.get(op.name, op.name[0].lower() + op.name[1:])


def notation(op: SpirvOp, operands: Sequence[Value]) -> str:
    """Such as "{} >> {}" or "dot(({}, {}), ({}, {}))", with {} for each of `shown_operands`."""
    texts = ["{}" if len(value) == 1 else f"({', '.join(['{}'] * len(value))})" for value in operands]
    if op.name in _OPERATORS:
        return f" {_OPERATORS[op.name]} ".join(texts)
    return f"{_function(op)}({', '.join(texts)})"


def shown_operands(op: SpirvOp, operands: Sequence[Value]) -> list[Scalar]:
    """The plain scalars of the operands, with the signs that their types give them."""
    types = (op.context.type_of[operand].scalar_types[0] for operand in value_operands(op))
    pairs = zip(types, operands, strict=False)
    return [signed(data_of(x)) if declared.signed else data_of(x) for declared, value in pairs for x in value]

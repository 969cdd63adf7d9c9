"""The GLSL.std.450 instructions."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import reduce

import numpy as np

from vkkit.runtime.sim import scalars, undefined
from vkkit.runtime.sim.arithmetic import (
    add,
    by_component,
    computed,
    dot,
    each,
    multiply,
    on_values,
    pair,
    subtract,
)
from vkkit.runtime.sim.code import Action, SpirvOp, Translator
from vkkit.runtime.sim.composites import bitcast, recast
from vkkit.runtime.sim.lanes import Scalar, Value, propagating, signed, unsigned
from vkkit.runtime.sim.machine import Machine
from vkkit.runtime.sim.scalars import Formula, as_signed
from vkkit.runtime.sim.types import refuse

_WORD, _HALF = np.dtype(np.uint32), np.dtype(np.float16)
_sqrt, _divide = propagating(np.sqrt), propagating(np.divide)


def _clamp(x: Scalar, low: Scalar, high: Scalar) -> Scalar:
    return np.fmin(np.fmax(x, low), high)


def _smooth_step(low: Scalar, high: Scalar, x: Scalar) -> Scalar:
    share = _clamp((x - low) / (high - low), 0, 1)
    return share * share * (3 - 2 * share)


def _fraction(x: Scalar) -> Scalar:
    return np.modf(x)[0]


def _significand(x: Scalar) -> Scalar:
    return np.frexp(x)[0]


def _exponent(x: Scalar) -> Scalar:
    return unsigned(np.frexp(x)[1].astype(np.int32))


def _with_out_parameter(returned: Formula, stored: Formula) -> Translator:
    """An instruction that returns one result, and stores another through its pointer operand."""

    def translate(op: SpirvOp) -> Action:
        source, pointer = op.operands
        action = computed(op, by_component(propagating(returned)), 1)
        second = undefined.checked(op, lambda m: by_component(propagating(stored))(m.values[source]))

        def both(m: Machine) -> Value:
            root, *indices = m.values[pointer]
            root.store(m, op.site, op.context.pointees[pointer], tuple(indices), second(m))
            return tuple(action(m))

        return both

    return translate


def _length(value: Value) -> Scalar:
    return _sqrt(dot(value, value))


def _normalize(value: Value) -> Value:
    length = _length(value)
    return tuple(_divide(scalar, length) for scalar in value)


def _cross(a: Value, b: Value) -> Value:
    return tuple(subtract(multiply(a[i], b[j]), multiply(a[j], b[i])) for i, j in ((1, 2), (2, 0), (0, 1)))


def _cofactor(matrix: Value, column: int, row: int) -> Scalar:
    side = math.isqrt(len(matrix))
    minor = _determinant(tuple(x for at, x in enumerate(matrix) if at // side != column and at % side != row))
    return propagating(np.negative)(minor) if (column + row) % 2 else minor


def _determinant(matrix: Value) -> Scalar:
    if len(matrix) == 1:
        return matrix[0]
    rows = range(math.isqrt(len(matrix)))
    return reduce(add, (multiply(matrix[row], _cofactor(matrix, 0, row)) for row in rows))


def _inverse(matrix: Value) -> Value:
    determinant, axis = _determinant(matrix), range(math.isqrt(len(matrix)))
    return tuple(_divide(_cofactor(matrix, row, column), determinant) for column in axis for row in axis)


def _face_forward(normal: Value, incident: Value, reference: Value) -> Value:
    turned, side = propagating(lambda x, side: np.where(side < 0, x, -x)), dot(reference, incident)
    return tuple(turned(scalar, side) for scalar in normal)


def _reflect(incident: Value, normal: Value) -> Value:
    component = propagating(lambda i, n, cosine: i - 2 * cosine * n)
    return by_component(component)(incident, normal, (dot(normal, incident),))


def _refract(incident: Value, normal: Value, eta: Value) -> Value:
    def component(i: Scalar, n: Scalar, cosine: Scalar, eta: Scalar) -> Scalar:
        k = 1 - eta * eta * (1 - cosine * cosine)
        return np.where(k < 0, 0, eta * i - (eta * cosine + np.sqrt(np.abs(k))) * n).astype(i.dtype)

    return by_component(propagating(component))(incident, normal, (dot(normal, incident),), eta)


def _pack_normalised(op: SpirvOp) -> Action:
    word = propagating(lambda *value: scalars.pack_normalised(op.name, value, np.rint))
    return computed(op, lambda value: (word(*value),))


def _pack_halves(value: Value) -> Value:
    return recast(tuple(map(propagating(lambda x: x.astype(_HALF)), value)), _HALF, _WORD)


def _unpack(part: str) -> Translator:
    dtype = np.dtype(part)

    @propagating
    def widen(x: Scalar) -> Scalar:
        wide = x.astype(np.float32)
        return wide if dtype == _HALF else np.maximum(wide / np.iinfo(dtype).max, -1)

    return on_values(lambda value: tuple(map(widen, recast(value, _WORD, dtype))))


# By number, as in the GLSL.std.450 specification.
_INSTRUCTIONS: dict[int, tuple[str, Translator]] = {
    1: ("Round", each(np.rint)),
    2: ("RoundEven", each(np.rint)),
    3: ("Trunc", each(np.trunc)),
    4: ("FAbs", each(np.abs)),
    5: ("SAbs", each(as_signed(np.abs))),
    6: ("FSign", each(np.sign)),
    7: ("SSign", each(as_signed(np.sign))),
    8: ("Floor", each(np.floor)),
    9: ("Ceil", each(np.ceil)),
    10: ("Fract", each(lambda x: x - np.floor(x))),
    11: ("Radians", each(np.radians)),
    12: ("Degrees", each(np.degrees)),
    13: ("Sin", each(np.sin)),
    14: ("Cos", each(np.cos)),
    15: ("Tan", each(np.tan)),
    16: ("Asin", each(np.arcsin)),
    17: ("Acos", each(np.arccos)),
    18: ("Atan", each(np.arctan)),
    19: ("Sinh", each(np.sinh)),
    20: ("Cosh", each(np.cosh)),
    21: ("Tanh", each(np.tanh)),
    22: ("Asinh", each(np.arcsinh)),
    23: ("Acosh", each(np.arccosh)),
    24: ("Atanh", each(np.arctanh)),
    25: ("Atan2", each(np.arctan2)),
    26: ("Pow", each(np.power)),
    27: ("Exp", each(np.exp)),
    28: ("Log", each(np.log)),
    29: ("Exp2", each(np.exp2)),
    30: ("Log2", each(np.log2)),
    31: ("Sqrt", each(np.sqrt)),
    32: ("InverseSqrt", each(lambda x: 1 / np.sqrt(x))),
    33: ("Determinant", on_values(lambda matrix: (_determinant(matrix),))),
    34: ("MatrixInverse", on_values(_inverse)),
    35: ("Modf", _with_out_parameter(_fraction, np.trunc)),
    36: ("ModfStruct", pair(_fraction, np.trunc)),
    37: ("FMin", each(np.fmin)),
    38: ("UMin", each(np.minimum)),
    39: ("SMin", each(as_signed(np.minimum))),
    40: ("FMax", each(np.fmax)),
    41: ("UMax", each(np.maximum)),
    42: ("SMax", each(as_signed(np.maximum))),
    43: ("FClamp", each(_clamp)),
    44: ("UClamp", each(_clamp)),
    45: ("SClamp", each(as_signed(_clamp))),
    46: ("FMix", each(lambda x, y, share: x * (1 - share) + y * share)),
    48: ("Step", each(lambda edge, x: (~(x < edge)).astype(x.dtype))),
    49: ("SmoothStep", each(_smooth_step)),
    50: ("Fma", each(scalars.fused_multiply_add)),
    51: ("Frexp", _with_out_parameter(_significand, _exponent)),
    52: ("FrexpStruct", pair(_significand, _exponent)),
    53: ("Ldexp", each(lambda x, exponent: np.ldexp(x, signed(exponent)))),
    54: ("PackSnorm4x8", _pack_normalised),
    55: ("PackUnorm4x8", _pack_normalised),
    56: ("PackSnorm2x16", _pack_normalised),
    57: ("PackUnorm2x16", _pack_normalised),
    58: ("PackHalf2x16", on_values(_pack_halves)),
    59: ("PackDouble2x32", bitcast),
    60: ("UnpackSnorm2x16", _unpack("i2")),
    61: ("UnpackUnorm2x16", _unpack("u2")),
    62: ("UnpackHalf2x16", _unpack("f2")),
    63: ("UnpackSnorm4x8", _unpack("i1")),
    64: ("UnpackUnorm4x8", _unpack("u1")),
    65: ("UnpackDouble2x32", bitcast),
    66: ("Length", on_values(lambda value: (_length(value),))),
    67: ("Distance", on_values(lambda a, b: (_length(tuple(map(subtract, a, b))),))),
    68: ("Cross", on_values(_cross)),
    69: ("Normalize", on_values(_normalize)),
    70: ("FaceForward", on_values(_face_forward)),
    71: ("Reflect", on_values(_reflect)),
    72: ("Refract", on_values(_refract)),
    73: ("FindILsb", each(scalars.lowest_bit)),
    74: ("FindSMsb", each(lambda x: scalars.highest_bit(np.where(signed(x) < 0, ~x, x)))),
    75: ("FindUMsb", each(scalars.highest_bit)),
    79: ("NMin", each(np.fmin)),
    80: ("NMax", each(np.fmax)),
    81: ("NClamp", each(_clamp)),
}


def resolve(op: SpirvOp, instruction_set: str) -> tuple[SpirvOp, Translator]:
    """An OpExtInst under its own name and with its own operands, and its translator."""
    if instruction_set != "GLSL.std.450":
        raise refuse(f"the instruction set {instruction_set}")
    if op.operands[1] not in _INSTRUCTIONS:
        raise refuse(f"the GLSL.std.450 instruction number {op.operands[1]}")
    name, translator = _INSTRUCTIONS[op.operands[1]]
    return replace(op, name=name, operands=op.operands[2:]), translator

"""The values of a module's constants once it is specialised."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping

from vkkit.errors import UnsupportedError, UsageError
from vkkit.spirv.module import OP, Module

# A scalar is its bit pattern, a composite is a tuple.
Bits = int | tuple["Bits", ...]


def _quotient(a: int, b: int) -> int:
    """Division that rounds towards zero."""
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# The operations of OpSpecConstantOp, by whether they take their operands as unsigned or as signed.
_UNSIGNED: dict[str, Callable[..., int]] = {
    "IAdd": operator.add,
    "ISub": operator.sub,
    "IMul": operator.mul,
    "UDiv": operator.floordiv,
    "UMod": operator.mod,
    "UConvert": operator.pos,
    "Not": operator.invert,
    "ShiftLeftLogical": lambda a, b: a << min(b, 64),
    "ShiftRightLogical": operator.rshift,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "BitwiseAnd": operator.and_,
    "LogicalOr": operator.or_,
    "LogicalAnd": operator.and_,
    "LogicalNot": operator.not_,
    "LogicalEqual": operator.eq,
    "LogicalNotEqual": operator.ne,
    "IEqual": operator.eq,
    "INotEqual": operator.ne,
    "ULessThan": operator.lt,
    "UGreaterThan": operator.gt,
    "ULessThanEqual": operator.le,
    "UGreaterThanEqual": operator.ge,
    "Select": lambda condition, a, b: a if condition else b,
}
_SIGNED: dict[str, Callable[..., int]] = {
    "SNegate": operator.neg,
    "SConvert": operator.pos,
    "SDiv": _quotient,
    "SRem": lambda a, b: a - b * _quotient(a, b),
    "SMod": operator.mod,
    "ShiftRightArithmetic": operator.rshift,
    "SLessThan": operator.lt,
    "SGreaterThan": operator.gt,
    "SLessThanEqual": operator.le,
    "SGreaterThanEqual": operator.ge,
}


class ConstantValues:
    """Evaluates constants on demand, given the bits of the specialization constants that are set."""

    def __init__(self, module: Module, given: Mapping[int, int]) -> None:
        self._module = module
        self._given = given
        self._known: dict[int, Bits] = {}

    def __getitem__(self, constant: int) -> Bits:
        if constant not in self._known:
            self._known[constant] = self._evaluate(constant)
        return self._known[constant]

    def scalar(self, constant: int) -> int:
        bits = self[constant]
        if isinstance(bits, tuple):
            raise TypeError(f"%{constant} is not a scalar")
        return bits

    def _parts(self, constant: int) -> tuple[Bits, ...]:
        bits = self[constant]
        return bits if isinstance(bits, tuple) else (bits,)

    def _width(self, constant: int) -> int:
        """Bits in the constant, or in each of its components."""
        declared = self._module.globals[self._module.globals[constant].words[0]]
        if declared.op == "TypeVector":
            declared = self._module.globals[declared.words[1]]
        return 1 if declared.op == "TypeBool" else min(declared.words[1], 64)

    def _evaluate(self, constant: int) -> Bits:
        op, (_, _, *operands) = self._module.globals[constant]
        if (number := self._module.spec_id(constant)) is not None and number in self._given:
            return self._given[number]
        match op.removeprefix("Spec"):
            case "ConstantTrue":
                return 1
            case "ConstantFalse":
                return 0
            case "Constant":
                bits = sum(word << 32 * i for i, word in enumerate(operands))
                return bits % (1 << self._width(constant))
            case "ConstantComposite":
                return tuple(self[part] for part in operands)
            case "ConstantOp":
                return self._apply(constant, OP.name(operands[0]), operands[1:])
        raise UnsupportedError(f"vkkit cannot evaluate a constant made by Op{op}")

    def _apply(self, constant: int, op: str, operands: list[int]) -> Bits:
        if op == "CompositeExtract":
            part = self[operands[0]]
            for index in operands[1:]:
                part = part[index] if isinstance(part, tuple) else part
            return part
        if op == "VectorShuffle":
            both = self._parts(operands[0]) + self._parts(operands[1])
            return tuple(both[index] for index in operands[2:])
        if op == "Select" and not isinstance(chosen := self[operands[0]], tuple):
            return self[
                operands[1 if chosen else 2]
            ]  # the other may divide by zero, as in n == 0 ? 0 : m / n
        function = _UNSIGNED.get(op) or _SIGNED.get(op)
        if function is None:
            raise UnsupportedError(f"vkkit cannot evaluate Op{op} on specialization constants")
        widths = [self._width(operand) for operand in operands]

        def componentwise(*values: Bits) -> Bits:
            counts = [len(value) for value in values if isinstance(value, tuple)]
            if counts:
                columns = (value if isinstance(value, tuple) else (value,) * counts[0] for value in values)
                return tuple(map(componentwise, *columns))
            scalars = [value for value in values if isinstance(value, int)]
            if op in _SIGNED:  # read the bits as two's complement
                scalars = [v - (v >> (w - 1) << w) for v, w in zip(scalars, widths, strict=True)]
            return int(function(*scalars)) % (1 << self._width(constant))

        try:
            return componentwise(*(self[operand] for operand in operands))
        except ZeroDivisionError:
            name = self._module.name(constant) or "an expression of specialization constants"
            raise UsageError(f"with these constants, {name} divides by zero") from None

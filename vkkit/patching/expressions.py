"""Arithmetic on what a dispatch is given, in a form that a file can hold.

An expression is a number, or a tuple of a name and its operands. The names in `VARIABLES` read the dispatch:
("push", offset, type, bytes), ("groups", axis), ("size", place) for a binding's bytes, ("subgroup",), and for
an image ("extent", place, axis) and ("format", place), which is its VkFormat.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from vkkit.model.placement import unpack
from vkkit.recording.views import RecordedView
from vkkit.spirv.interface import Scalar

Expression = Any
VARIABLES = {"push": (int, str, int), "groups": (int,), "size": (str,), "subgroup": ()}
VARIABLES |= {"extent": (str, int), "format": (str,)}
MAX_PARTS = 20_000  # of one expression
MAX_DEPTH = 100
_PYTHONS_OWN = "add sub mul floordiv truediv mod and or xor rshift lt le gt ge eq ne neg abs invert"
_MAX_BITS = 256  # of any whole number on the way, so that no file can make one of gigabytes


def _power(base: Any, exponent: Any) -> Any:
    if abs(exponent) > _MAX_BITS:
        raise OverflowError("the exponent is too large")
    return float(base) ** exponent if isinstance(exponent, float) and base >= 0 else base ** int(exponent)


OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, f"__{name}__") for name in _PYTHONS_OWN.split()},
    "pow": _power,
    "lshift": lambda value, count: value << min(count, _MAX_BITS + 1),
    "ceil": math.ceil,
    "floor": math.floor,
    "trunc": math.trunc,
    "not": operator.not_,
}
_UNARY = {"neg", "abs", "invert", "ceil", "floor", "trunc", "not"}


class Given(NamedTuple):
    """What a program gives one dispatch."""

    push: bytes
    groups: tuple[int, ...] | None  # None if the grid is indirect
    sizes: Mapping[str, int]  # by `place_name`
    subgroup_size: int
    views: Mapping[str, RecordedView] = {}  # like `sizes`


class Unknown(ArithmeticError):
    """The expression has no value for this dispatch."""


def evaluate(expression: Expression, given: Given) -> Any:
    """Raises an ArithmeticError where Python would have raised anything."""
    match expression:
        case ("push", offset, kind, size):
            return unpack(given.push, offset, Scalar(kind, size))
        case ("groups", axis) if given.groups is not None:
            return given.groups[axis]
        case ("size", place) if place in given.sizes:
            return given.sizes[place]
        case ("extent", place, axis) if place in given.views:
            return given.views[place].size[axis]
        case ("format", place) if place in given.views:
            return given.views[place].vulkan_format
        case ("subgroup",):
            return given.subgroup_size
        case (name, *operands):
            if name in VARIABLES:
                raise Unknown(name)
            values = [evaluate(operand, given) for operand in operands]
            try:
                value = OPERATIONS[name](*values)
            except (TypeError, ValueError) as error:
                raise Unknown(error) from None
            if isinstance(value, int) and value.bit_length() > _MAX_BITS:
                raise OverflowError("the number is too large")
            return value
    return expression


def all_hold(conditions: Iterable[Expression], given: Given) -> bool:
    """Whether each condition is true. One that cannot be evaluated is not."""
    try:
        return all(evaluate(condition, given) for condition in conditions)
    except ArithmeticError:
        return False


def count_parts(expression: Expression, depth: int = 0) -> int:
    """The size of an expression. Raises ValueError if it is malformed, or past MAX_PARTS or MAX_DEPTH."""
    if isinstance(expression, int | float):
        return 1
    name, *operands = expression
    if name in VARIABLES:
        has_axis = name in ("groups", "extent")
        if tuple(map(type, operands)) != VARIABLES[name] or (has_axis and not 0 <= operands[-1] < 3):
            raise ValueError(f"{expression!r} is no variable")
        return 1
    if name not in OPERATIONS or len(operands) != 2 - (name in _UNARY):
        raise ValueError(f"{name!r} with {len(operands)} operands is no operation")
    if depth >= MAX_DEPTH:
        raise ValueError(f"an expression is nested more than {MAX_DEPTH} deep")
    total = 1
    for operand in operands:
        if (total := total + count_parts(operand, depth + 1)) > MAX_PARTS:
            raise ValueError(f"an expression has more than {MAX_PARTS:,} parts")
    return total


_SIGNS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "floordiv": "//",
    "truediv": "/",
    "mod": "%",
    "pow": "**",
    "and": "&",
    "or": "|",
    "xor": "^",
    "lshift": "<<",
    "rshift": ">>",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
    "neg": "-",
    "invert": "~",
    "not": "not ",
}


def written(expression: Expression, names: Mapping[int, str], nested: bool = False) -> str:
    """The expression as Python would write it. `names` has those of push constants, by offset."""
    match expression:
        case ("push", offset, *_):
            return names.get(offset, f"push[{offset}]")
        case ("groups", axis):
            return f"groups[{axis}]"
        case ("size", place):
            return f"{place}.nbytes"
        case ("extent", place, axis):
            return f"{place}.extent[{axis}]"
        case ("format", place):
            return f"the VkFormat of {place}"
        case ("subgroup",):
            return "subgroup_size"
        case (name, operand) if name not in _SIGNS:
            return f"{name}({written(operand, names)})"
        case (name, *operands):
            *left, right = (written(operand, names, True) for operand in operands)
            text = f"{left[0]} {_SIGNS[name]} {right}" if left else _SIGNS[name] + right
            return f"({text})" if nested else text
    return repr(expression)

"""Turning a Python function into expressions, by running it on stand-ins that note what is done to them.

Where the function branches on a stand-in, it is run again for the other branch. Where it needs a real number,
as `range(n)` does, it gets each of those in the recording, and the result holds only for those numbers.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from vkkit.patching.expressions import OPERATIONS, Expression, Given, all_hold, count_parts, evaluate

T = TypeVar("T")
MAX_PATHS = 1000  # that are tried. Dispatches that would take others keep the program's shader.
MAX_OTHERS = 256  # of the program's other dispatches, whose real numbers are tried too
_MAX_BRANCHES = 200  # on one path, since a loop may go on for as long as it is told to


class _EndlessPath(BaseException):
    """Not an Exception, so that the function being traced cannot catch it."""


class SymbolicRun:
    """One run of the function. It takes the branches in `script`, and then the recorded dispatch's."""

    def __init__(self, recorded: Given, script: tuple[bool, ...]) -> None:
        self._recorded, self._script = recorded, script
        self.taken: list[bool] = []
        self.conditions: list[Expression] = []
        self.has_pinned = False
        self._known: dict[Expression, bool] = {}

    def symbol(self, *variable: Any) -> Any:
        return Symbol(self, variable)

    def decide(self, condition: Expression) -> bool:
        count_parts(condition)
        if condition not in self._known:
            if (step := len(self.taken)) >= _MAX_BRANCHES:
                raise _EndlessPath
            way = self._script[step] if step < len(self._script) else self._as_recorded(condition)
            self.taken.append(way)
            self.conditions.append(condition if way else ("not", condition))
            self._known[condition] = way
        return self._known[condition]

    def _as_recorded(self, condition: Expression) -> bool:
        try:
            return bool(evaluate(condition, self._recorded))
        except ArithmeticError:
            if not self._script:
                raise
            return False

    def other_branches(self) -> list[SymbolicRun]:
        """A run for each branch that this one did not take, after the end of its script."""
        steps = range(len(self._script), len(self.taken))
        return [SymbolicRun(self._recorded, (*self.taken[:step], not self.taken[step])) for step in steps]

    def pin(self, expression: Expression) -> Any:
        self.has_pinned = True
        count_parts(expression)
        self.require(expression, value := evaluate(expression, self._recorded))
        return value

    def require(self, expression: Expression, value: float) -> None:
        if (condition := ("eq", expression, value)) not in self._known:
            self._known[condition] = True
            self.conditions.append(condition)


class PlainRun(SymbolicRun):
    """A run on the recorded dispatch's own numbers, as in a check."""

    def symbol(self, *variable: Any) -> Any:
        return evaluate(variable, self._recorded)


class Symbol:
    """A number that a dispatch will give."""

    __array_priority__ = 1000  # so that a NumPy scalar on the left leaves the operation to this class

    def __init__(self, trace: SymbolicRun, expression: Expression) -> None:
        self._trace, self._expression = trace, expression

    def __bool__(self) -> bool:
        return self._trace.decide(self._expression)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return _apply("floordiv", self, other), _apply("mod", self, other)

    def __pos__(self) -> Symbol:
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(pinned(self), name)


def _apply(name: str, *operands: Any) -> Any:
    if name == "pow" and len(operands) == 3:
        return pow(*map(pinned, operands))
    if not all(isinstance(operand, numbers.Real | np.bool_) for operand in operands):
        return OPERATIONS[name](*map(pinned, operands))
    trace = next(operand._trace for operand in operands if isinstance(operand, Symbol))
    return Symbol(trace, (name, *map(expression_of, operands)))


def _add_methods() -> None:
    def method(name: str, reflected: bool = False) -> Callable[..., Any]:
        return lambda *operands: _apply(name, *operands[:: -1 if reflected else 1])

    def on_pinned(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda symbol, *more, **named: function(pinned(symbol), *more, **named)

    for name in OPERATIONS.keys() - {"not"}:
        setattr(Symbol, f"__{name}__", method(name))
        if hasattr(int, f"__r{name}__"):
            setattr(Symbol, f"__r{name}__", method(name, reflected=True))
    needing_numbers: dict[str, Callable[..., Any]] = {
        "index": lambda value: value.__index__(),
        "int": int,
        "float": float,
        "round": round,
        "hash": hash,
        "str": str,
        "repr": repr,
        "format": format,
        "array": np.array,
    }
    for name, function in needing_numbers.items():
        setattr(Symbol, f"__{name}__", on_pinned(function))
    numbers.Real.register(Symbol)


_add_methods()


def pinned(value: Any) -> Any:
    """A real number for a stand-in. Any other value stays as it is."""
    return value._trace.pin(value._expression) if isinstance(value, Symbol) else value


def expression_of(value: Any) -> Expression:
    """The expression of a stand-in or of a number. Raises TypeError for anything else."""
    if isinstance(value, Symbol):
        return value._expression
    if isinstance(value, numbers.Integral | np.bool_):
        return int(value)
    if isinstance(value, numbers.Real) and not math.isnan(value):
        return float(value)
    raise TypeError(f"{value!r} is not a number")


def paths(
    function: Callable[[SymbolicRun], T], recorded: Given, others: Iterable[Given]
) -> list[tuple[tuple[Expression, ...], T]]:
    """Each way through the function: the conditions on which it is taken, and the result.

    If it needs a real number, it is also run on each of `others` that takes no way found so far. An error on
    the recorded dispatch's way, which is the first, is raised. Any other way that fails is left out.
    """
    found: list[tuple[tuple[Expression, ...], T]] = []
    waiting = [SymbolicRun(recorded, ())]
    tried: list[SymbolicRun] = []
    while waiting and len(tried) < MAX_PATHS:
        tried.append(trace := waiting.pop(0))
        try:
            result = function(trace)
        except _EndlessPath:
            if not found:
                raise ValueError(f"it branches more than {_MAX_BRANCHES} times") from None
        except Exception:
            if not found:
                raise
        else:
            found.append((tuple(trace.conditions), result))
        waiting += trace.other_branches()
    if not any(trace.has_pinned for trace in tried):
        return found
    for given in itertools.islice(others, MAX_OTHERS):
        with contextlib.suppress(Exception, _EndlessPath):
            if not any(all_hold(conditions, given) for conditions, _ in found):
                result = function(trace := SymbolicRun(given, ()))
                if all_hold(trace.conditions, given):
                    found.append((tuple(trace.conditions), result))
    return found

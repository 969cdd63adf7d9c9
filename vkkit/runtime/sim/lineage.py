"""Which operation made a scalar, as a compiler would know it after it has done away with variables."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from vkkit.runtime.sim.lanes import Scalar


class Lineage:
    """Scalars are never changed in place, and a variable hands back the object that it was given.

    So a scalar's identity stands for its SSA value. Only each instruction's latest result is kept.
    """

    def __init__(self) -> None:
        self._latest: dict[Hashable, Scalar] = {}  # this keeps alive the scalars whose ids are keys
        self._made: dict[int, tuple[Any, ...]] = {}

    def add(self, instruction: Hashable, result: Scalar, name: str, *operands: Scalar) -> None:
        self._made.pop(id(self._latest.get(instruction)), None)
        self._latest[instruction], self._made[id(result)] = result, (name, *operands)

    def of(self, scalar: Scalar) -> tuple[Any, ...]:
        """The name of the operation, or "" if it is not known, and then its operands."""
        return self._made.get(id(scalar), ("",))

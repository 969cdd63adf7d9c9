"""How far one output is from its reference."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vkkit.checking.tolerance import NMSE_DEVIATIONS
from vkkit.errors import UsageError
from vkkit.model.case import Tolerance
from vkkit.results.tables import rounded_up
from vkkit.tensor.types import Array


class Element(NamedTuple):
    at: tuple[int, ...]
    actual: float
    expected: float
    excess: (
        float  # its error over what is allowed: above 1 fails; infinite if unwritten, or wrongly not finite
    )


@dataclass(frozen=True)
class ErrorMap:
    """The largest excess in each cell of the output, seen as rows along its last axis or as one line."""

    extent: tuple[int, int]
    cell: tuple[int, int]  # elements down and across
    excess: tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Accuracy:
    """One output against its reference. Errors are taken over the elements that were written."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    tolerance: Tolerance
    wrong: int
    unwritten: int
    max_abs: float
    max_rel: float
    max_ulp: float
    nmse: float
    reference_rms: float = field(repr=False)
    worst: tuple[Element, ...] = field(repr=False)
    sample: tuple[Element, ...] = field(repr=False)  # evenly spread, for plots
    error_map: ErrorMap = field(repr=False)
    _arrays: Any = field(default=None, repr=False, compare=False, metadata={"transient": True})

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nmse_holds(self) -> bool:
        return self.tolerance.nmse is None or self.nmse <= self.tolerance.nmse

    @property
    def ok(self) -> bool:
        return not self.wrong and not self.unwritten and self.nmse_holds

    @property
    def excess(self) -> float:
        return self.worst[0].excess if self.worst else 0.0

    def arrays(self) -> tuple[Array, Array, Array]:
        """The whole output, its reference, and each element's excess."""
        if self._arrays is None:
            raise UsageError("only the worst case of a report that was not read from a file keeps its arrays")
        arrays: tuple[Array, Array, Array] = self._arrays()
        return arrays

    def passing_limits(self) -> list[str]:
        """Arguments of `within` that would each have let the written elements pass."""
        if not math.isfinite(self.max_abs):
            return []
        limits = [f"atol={rounded_up(self.max_abs)}"]
        if self.max_rel < 1:
            limits += [f"rtol={rounded_up(self.max_rel)}", f"ulp={self.max_ulp:.0f}"]
        if self.reference_rms and math.isfinite(self.nmse):
            share = self.max_abs / (NMSE_DEVIATIONS * self.reference_rms)
            if (nmse := max(self.nmse, share * share)) < 1:
                limits.append(f"nmse={rounded_up(nmse)}")
        return limits

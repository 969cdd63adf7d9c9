"""Forecasting a case's element count and time from its sizes, before it is made."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from vkkit import host
from vkkit.hunting.cases import CaseKey, CaseSource, Sizes
from vkkit.model.case import Case, argument_values

_FACTORS = (2, 4, 8, 16, 32, 64)  # times a size's lowest value
_STOP_AFTER_FIRST, _STOP_AFTER_LATER = 1 << 18, 1 << 14  # elements in a case that end the doubling
_BYTES_FOR_EACH_ELEMENT = 128  # leaves room for references in float64 and the temporaries that make them
_MOST_MEMORY = 256 << 30


def as_length(value: Any) -> int:
    """A choice that is no integer, such as a type, counts as 1."""
    return max(1, int(value)) if isinstance(value, int | np.integer) else 1


def element_count(case: Case) -> int:
    return sum(getattr(value, "size", 0) for value in (*argument_values(case), *case.expected.values()))


def max_elements() -> int:
    """The most elements that a hunt puts in one case, so that it cannot exhaust memory."""
    return min(host.memory_bytes(), _MOST_MEMORY) // _BYTES_FOR_EACH_ELEMENT


class Cost(NamedTuple):
    elements: float
    make_seconds: float
    total_seconds: float  # to make the case, run it on the driver and compare; infinite if unknown


def _doubling_costs(source: CaseSource, name: str) -> Iterator[tuple[Sizes, Cost]]:
    """Make small cases in which one size keeps doubling, and yield what each cost."""
    domain = source.domains[name]
    for factor in _FACTORS if isinstance(domain, tuple) else ():
        sizes, started = {**source.smallest, name: as_length(domain[0]) * factor}, time.monotonic()
        if sizes[name] > domain[1]:
            return
        elements = max(1, element_count(source.case(CaseKey(sizes, 0))))
        yield sizes, Cost(elements, time.monotonic() - started, math.inf)
        if elements > (_STOP_AFTER_FIRST if factor == _FACTORS[0] else _STOP_AFTER_LATER):
            return


def _power(costs: Sequence[Cost]) -> int:
    """The exponent with which elements grow as a size doubles: 1 for a length, 2 for a square's side."""
    return max(1, round(math.log2(costs[-1].elements / costs[-2].elements))) if len(costs) > 1 else 1


class CostModel:
    """Assumes that cost grows with a power of each size, and extrapolates from the cases recorded so far."""

    def __init__(self, source: CaseSource) -> None:
        samples = {name: list(_doubling_costs(source, name)) for name in source.domains}
        self.powers = {name: _power([cost for _, cost in pairs]) for name, pairs in samples.items()}
        self._log_sizes = np.empty((0, len(self.powers)))  # a row for each recorded case
        self._costs = np.empty((0, len(Cost._fields)))
        for sizes, cost in itertools.chain(*samples.values()):
            self.record(sizes, cost)

    def volume(self, sizes: Sizes) -> int:
        """The product of the sizes, each raised to its power."""
        return int(math.prod(as_length(sizes[name]) ** power for name, power in self.powers.items()))

    def growth(self, old: Sizes, new: Sizes) -> float:
        """An upper bound on the cost of `new` over that of `old`. Sizes that shrink are ignored."""
        return float(np.exp(np.maximum(self._log(new) - self._log(old), 0).sum()))

    def _log(self, sizes: Sizes) -> Any:
        return np.array([power * math.log(as_length(sizes[name])) for name, power in self.powers.items()])

    def record(self, sizes: Sizes, cost: Cost) -> None:
        self._log_sizes = np.vstack([self._log_sizes, self._log(sizes)])
        self._costs = np.vstack([self._costs, cost])

    def forecast(self, sizes: Sizes, power: int = 1) -> Cost:
        """The lowest upper bound that any recorded case gives. `power=2` assumes a quadratic cost."""
        exponents = power * np.maximum(self._log(sizes) - self._log_sizes, 0).sum(axis=1, keepdims=True)
        return Cost(*(self._costs * np.exp(np.minimum(exponents, 100))).min(axis=0, initial=np.inf).tolist())

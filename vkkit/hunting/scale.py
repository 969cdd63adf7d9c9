"""How large a case will be and how long it will take, known before it is made."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from vkkit import host
from vkkit.hunting.probe import CaseSource, Probe, Sizes
from vkkit.model.case import Case

_LADDER = (2, 4, 8, 16, 32, 64)  # times a size's lowest value
_LADDER_ELEMENTS = (1 << 18, 1 << 14)  # past which it ends at its first rung, and at a later one
_BYTES_FOR_EACH_ELEMENT = 128  # leaves room for references in float64 and the temporaries that make them
_MOST_MEMORY = 256 << 30


def count(value: Any) -> int:
    """A choice that is no integer, such as a type, counts as 1."""
    return max(1, int(value)) if isinstance(value, int | np.integer) else 1


def elements(case: Case) -> int:
    return sum(getattr(value, "size", 0) for value in (*case.arguments.values(), *case.expected.values()))


def most_elements() -> int:
    """That a hunt puts in one case, so that it cannot exhaust the machine."""
    return min(host.memory_bytes(), _MOST_MEMORY) // _BYTES_FOR_EACH_ELEMENT


class Cost(NamedTuple):
    elements: float
    making: float  # seconds
    total: float  # seconds to make it, run it on the driver and compare


def _ladder(source: CaseSource, name: str) -> Iterator[tuple[Sizes, Cost]]:
    """Small cases in which one size doubles."""
    domain = source.domains[name]
    for rung, factor in enumerate(_LADDER if isinstance(domain, tuple) else ()):
        sizes, started = {**source.smallest, name: count(domain[0]) * factor}, time.monotonic()
        if sizes[name] > domain[1]:
            return
        size = max(1, elements(source.case(Probe(sizes, 0))))
        yield sizes, Cost(size, time.monotonic() - started, math.inf)
        if size > _LADDER_ELEMENTS[rung > 0]:
            return


def _power(costs: Sequence[Cost]) -> int:
    """1 for a length, 2 for the side of a square, and more for an exponent."""
    return max(1, round(math.log2(costs[-1].elements / costs[-2].elements))) if len(costs) > 1 else 1


class Scale:
    """A case is taken to grow with a power of each size, from any case that has been seen."""

    def __init__(self, powers: Mapping[str, int]) -> None:
        self.powers = powers
        self._logs = np.empty((0, len(powers)))
        self._costs = np.empty((0, len(Cost._fields)))

    @classmethod
    def of(cls, source: CaseSource) -> Scale:
        """Found by making a few small cases."""
        ladders = {name: list(_ladder(source, name)) for name in source.domains}
        scale = cls({name: _power([cost for _, cost in rungs]) for name, rungs in ladders.items()})
        for sizes, cost in itertools.chain(*ladders.values()):
            scale.note(sizes, cost)
        return scale

    def volume(self, sizes: Sizes) -> int:
        return int(math.prod(count(sizes[name]) ** power for name, power in self.powers.items()))

    def growth(self, old: Sizes, new: Sizes) -> float:
        """At most how many times larger `new` is."""
        return float(np.exp(np.maximum(self._log(new) - self._log(old), 0).sum()))

    def _log(self, sizes: Sizes) -> Any:
        return np.array([power * math.log(count(sizes[name])) for name, power in self.powers.items()])

    def note(self, sizes: Sizes, cost: Cost) -> None:
        self._logs = np.vstack([self._logs, self._log(sizes)])
        self._costs = np.vstack([self._costs, cost])

    def forecast(self, sizes: Sizes, power: int = 1) -> Cost:
        """At the most. With a `power` of 2, for an op whose time grows with the square of its tensors."""
        exponents = power * np.maximum(self._log(sizes) - self._logs, 0).sum(axis=1, keepdims=True)
        return Cost(*(self._costs * np.exp(np.minimum(exponents, 100))).min(axis=0, initial=np.inf).tolist())

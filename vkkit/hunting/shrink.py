"""From a failing case to the smallest that fails in the same way."""

from __future__ import annotations

import bisect
from dataclasses import replace
from functools import partial
from typing import Any

from vkkit.hunting.probe import Probe, ascending
from vkkit.hunting.runner import Attempt, Runner
from vkkit.hunting.scale import elements
from vkkit.hunting.search import Search
from vkkit.model.edges import EDGES

_EACH_VALUE_BELOW = 600  # faults at sizes this small often come and go, so bisection would miss the first
_CHEAP_ELEMENTS = 1 << 15
_FEW = 16  # above a size's lowest: enough elements for awkward values to show a fault of the formula
_SEEN_BY_LUCK = {"race", "uninitialised", "divergent-barrier", "out-of-bounds-read"}  # on a driver


class _OutOfTime(Exception):
    pass


class Shrinker:
    def __init__(self, runner: Runner, search: Search, failure: Attempt, deadline: float) -> None:
        self._runner, self._space, self._deadline = runner, search.space, deadline
        self._simulator = search.simulators[0]
        self._kinds = failure.kinds
        self._passed: set[str] = set()
        self.best = failure

    def shrink(self, seed: int) -> bool:
        """Whether it came to an end in time."""
        try:
            self._vary_values({name: min(self._size(name), low + _FEW) for name, low in self._lows.items()})
            before = None
            while before is not self.best:
                before = self.best
                self._prefer_simulator()
                self._fails(replace(self.best.probe, seed=seed, edge=None))
                self._fails(replace(self.best.probe, sizes=self._space.smallest))
                for name in self._space.domains:
                    self._lower(name)
                for name, low in self._lows.items() if before is self.best else ():
                    self._vary_values({name: max(low, self._size(name) - 1)})
        except _OutOfTime:
            return False
        return True

    @property
    def _lows(self) -> dict[str, int]:
        return {name: self._space.smallest[name] for name in self._space.ranged}

    def _size(self, name: str) -> Any:
        return self.best.probe.sizes[name]

    def _prefer_simulator(self) -> None:
        """If it knows the cause, it shows that at sizes too small for the result to be wrong."""
        if (
            self.best.device.backend == "sim"
            or self._runner.hung
            or elements(self.best.case) > _CHEAP_ELEMENTS
        ):
            return
        attempt = self._runner.attempt(self.best.probe, self._simulator)
        if attempt and attempt.kinds & _SEEN_BY_LUCK:
            self.best, self._kinds, self._passed = attempt, attempt.kinds, set()

    def _vary_values(self, smaller: dict[str, int]) -> None:
        """Where these values pass, others may fail still."""
        probe = replace(self.best.probe, sizes={**self.best.probe.sizes, **smaller})
        cheap = self._runner.scale.forecast(probe.sizes).elements <= _CHEAP_ELEMENTS
        if "mismatch" in self._kinds and cheap and probe != self.best.probe:
            any(self._fails(replace(probe, edge=edge)) for edge in (probe.edge, *EDGES))

    def _fails(self, probe: Probe) -> bool:
        key = probe.arguments()
        if key == self.best.probe.arguments() or key in self._passed:
            return key not in self._passed
        if self._runner.elapsed > self._deadline:
            raise _OutOfTime
        attempt = self._runner.attempt(probe, self.best.device)
        if attempt and self._kinds & attempt.kinds:
            self.best = attempt
            return True
        self._passed.add(key)
        return False

    def _fails_at(self, name: str, value: Any) -> bool:
        return self._fails(replace(self.best.probe, sizes={**self.best.probe.sizes, name: value}))

    def _lower(self, name: str) -> None:
        """Find the first of the promising values that fails, then bisect the gap below it."""
        values = ascending(self._space.values[name])
        if name not in self._space.ranged:
            any(self._fails_at(name, value) for value in values)
            return
        lower = [value for value in values if value < self._size(name)]
        small = bisect.bisect(lower, _EACH_VALUE_BELOW)
        first = next((i for i in range(small) if self._fails_at(name, lower[i])), None)
        if first is None:
            first = bisect.bisect_left(lower, True, small, key=partial(self._fails_at, name))
        passing = lower[first - 1] if first else values[0] - 1
        while (failing := self._size(name)) - passing > 1:
            one_by_one = failing < _EACH_VALUE_BELOW and failing - passing <= 32
            middle = passing + 1 if one_by_one else (passing + failing) // 2
            if not self._fails_at(name, middle):
                passing = middle

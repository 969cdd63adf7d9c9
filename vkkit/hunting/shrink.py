"""From a failing case to the smallest that fails in the same way."""

from __future__ import annotations

import bisect
import math
from dataclasses import replace
from functools import partial
from typing import Any

from vkkit.hunting.cases import CaseKey, Sizes, ascending
from vkkit.hunting.cost import as_length, element_count
from vkkit.hunting.runner import Attempt, CaseRunner
from vkkit.hunting.search import Search
from vkkit.model.edges import EDGES

_NEAR = 16  # every value this close below a failing size is tried
_CHEAP_ELEMENTS = 1 << 15
_CAPS = (16, 256, 4096)  # how far above its lowest value each size may be, in the first tries
_HIDDEN_ON_DRIVERS = {
    *("race", "uninitialised", "undefined", "divergent-barrier", "out-of-bounds-read"),
    *("misaligned", "divergent-matrix"),
}


class _OutOfTime(Exception):
    pass


def _finite(attempt: Attempt) -> bool:
    return all(math.isfinite(output.max_abs) for output in attempt.report.outputs.values())


class Shrinker:
    def __init__(self, runner: CaseRunner, search: Search, failure: Attempt, deadline: float) -> None:
        self._runner, self._space, self._deadline = runner, search.space, deadline
        self._simulator = search.simulators[0]
        self._kinds = failure.kinds
        self._passed: set[str] = set()
        self.best = failure

    def shrink(self, seed: int) -> Attempt:
        """Simplify the failing case until nothing more helps or the time is up, and return it."""
        try:
            for cap in _CAPS:  # with edge values, a faulty formula shows in few elements
                if self._vary_values(self._capped(cap)):
                    break
            before = None
            while before is not self.best:
                before = self.best
                self._prefer_simulator()
                self._fails(replace(self.best.key, seed=seed, edge=None))
                self._fails(replace(self.best.key, sizes=self._space.smallest))
                for name in self._space.ranges if self._runner.timeouts.hang_found else ():
                    self._scan(name)  # from below, since each run that hangs is costly
                for name in sorted(self._space.domains, key=lambda name: as_length(self._size(name))):
                    self._bisect(name)
                for name in self._space.ranges if before is self.best else ():
                    self._scan(name)
                    self._vary_values({name: max(self._space.smallest[name], self._size(name) - 1)})
        except _OutOfTime:
            self._runner.log.warnings.append("the time was up before the case was as small as it may get")
        return self.best

    def _capped(self, most: int) -> dict[str, int]:
        return {name: min(self._size(name), self._space.smallest[name] + most) for name in self._space.ranges}

    def _size(self, name: str) -> Any:
        return self.best.key.sizes[name]

    def _prefer_simulator(self) -> None:
        """Move to the simulator if it sees the cause, which shows in smaller cases than a wrong result."""
        large = element_count(self.best.case) > _CHEAP_ELEMENTS
        if large or self.best.place.simulated or self._runner.timeouts.hang_found:
            return
        attempt = self._runner.attempt(self.best.key, self._simulator)
        if attempt and attempt.kinds & _HIDDEN_ON_DRIVERS:
            self.best, self._kinds, self._passed = attempt, attempt.kinds, set()

    def _cheap(self, changed: Sizes) -> bool:
        return self._runner.costs.forecast({**self.best.key.sizes, **changed}).elements <= _CHEAP_ELEMENTS

    def _vary_values(self, smaller: Sizes) -> bool:
        """Try a mismatch at smaller sizes with each kind of edge value. Return whether one failed."""
        key = replace(self.best.key, sizes={**self.best.key.sizes, **smaller})
        worthwhile = "mismatch" in self._kinds and key != self.best.key and self._cheap(smaller)
        varied = (replace(key, edge=edge) for edge in (key.edge, *EDGES))
        return worthwhile and any(self._fails(one, same_finiteness=True) for one in varied)

    def _fails(self, key: CaseKey, same_finiteness: bool = False) -> bool:
        """Whether the case shows the same kind of fault. If so it becomes `best`.

        With `same_finiteness`, a NaN and a wrong finite number count as different faults.
        """
        if str(key) in self._passed:
            return False
        if str(key) == str(self.best.key):
            return True
        if self._runner.elapsed > self._deadline:
            raise _OutOfTime
        attempt = self._runner.attempt(key, self.best.place)
        other_fault = attempt and same_finiteness and _finite(attempt) != _finite(self.best)
        if attempt and self._kinds & attempt.kinds and not other_fault:
            self.best = attempt
            return True
        self._passed.add(str(key))
        return False

    def _fails_at(self, name: str, value: Any) -> bool:
        return self._fails(replace(self.best.key, sizes={**self.best.key.sizes, name: value}))

    def _bisect(self, name: str) -> None:
        """Lower one size: bisect its candidate values, then the integers below the first that fails."""
        values = ascending(self._space.values[name])
        for value in values[:1] if name in self._space.ranges else values:
            if self._fails_at(name, value):
                return
        if name not in self._space.ranges:
            return
        lower = [value for value in values if value < self._size(name)]
        first = bisect.bisect_left(lower, True, key=partial(self._fails_at, name))
        gap = range(lower[first - 1] + 1, self._size(name))
        bisect.bisect_left(gap, True, key=partial(self._fails_at, name))  # each failure updates `best`

    def _scan(self, name: str) -> None:
        """Try one size's values in ascending order. Faults come and go, so bisection can miss the first."""
        size = self._size(name)
        values = {*self._space.values[name], *range(max(self._space.smallest[name], size - _NEAR), size)}
        for value in sorted(value for value in values if value < size):
            if not self._cheap({name: value}) or self._fails_at(name, value):
                return

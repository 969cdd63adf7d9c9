"""From a failing case to the smallest that fails in the same way."""

from __future__ import annotations

import bisect
import math
from dataclasses import replace
from functools import partial
from typing import Any

from vkkit.hunting.probe import Probe, Sizes, ascending
from vkkit.hunting.prober import Attempt, Prober
from vkkit.hunting.scale import count, elements
from vkkit.hunting.search import Search
from vkkit.model.edges import EDGES

_NEAR = 16  # below a failing size, each value is tried
_CHEAP_ELEMENTS = 1 << 15
_CAPS = (16, 256, 4096)  # above a size's lowest: awkward values show a fault of the formula in few elements
_SEEN_BY_LUCK = {"race", "uninitialised", "divergent-barrier", "out-of-bounds-read"}  # on a driver


class _OutOfTime(Exception):
    pass


def _finite(attempt: Attempt) -> bool:
    return all(math.isfinite(output.max_abs) for output in attempt.report.outputs.values())


class Shrinker:
    def __init__(self, prober: Prober, search: Search, failure: Attempt, deadline: float) -> None:
        self._prober, self._space, self._deadline = prober, search.space, deadline
        self._simulator = search.simulators[0]
        self._kinds = failure.kinds
        self._passed: set[str] = set()
        self.best = failure

    def shrink(self, seed: int) -> bool:
        """Whether it came to an end in time."""
        try:
            any(self._vary_values(self._capped(most)) for most in _CAPS)
            before = None
            while before is not self.best:
                before = self.best
                self._prefer_simulator()
                self._fails(replace(self.best.probe, seed=seed, edge=None))
                self._fails(replace(self.best.probe, sizes=self._space.smallest))
                for name in self._space.ranged if self._prober.hangs.found else ():
                    self._scan(name)  # from below, since each run that hangs is costly
                for name in sorted(self._space.domains, key=lambda name: count(self._size(name))):
                    self._bisect(name)
                for name in self._space.ranged if before is self.best else ():
                    self._scan(name)
                    self._vary_values({name: max(self._space.smallest[name], self._size(name) - 1)})
        except _OutOfTime:
            return False
        return True

    def _capped(self, most: int) -> dict[str, int]:
        return {name: min(self._size(name), self._space.smallest[name] + most) for name in self._space.ranged}

    def _size(self, name: str) -> Any:
        return self.best.probe.sizes[name]

    def _prefer_simulator(self) -> None:
        """If it knows the cause, it shows that at sizes too small for the result to be wrong."""
        if (
            self.best.place.simulated
            or self._prober.hangs.found
            or elements(self.best.case) > _CHEAP_ELEMENTS
        ):
            return
        attempt = self._prober.attempt(self.best.probe, self._simulator)
        if attempt and attempt.kinds & _SEEN_BY_LUCK:
            self.best, self._kinds, self._passed = attempt, attempt.kinds, set()

    def _cheap(self, changed: Sizes) -> bool:
        return self._prober.scale.forecast({**self.best.probe.sizes, **changed}).elements <= _CHEAP_ELEMENTS

    def _vary_values(self, smaller: Sizes) -> bool:
        """Where these values pass, others may fail still."""
        probe = replace(self.best.probe, sizes={**self.best.probe.sizes, **smaller})
        worthwhile = "mismatch" in self._kinds and probe != self.best.probe and self._cheap(smaller)
        varied = (replace(probe, edge=edge) for edge in (probe.edge, *EDGES))
        return worthwhile and any(self._fails(one, alike=True) for one in varied)

    def _fails(self, probe: Probe, alike: bool = False) -> bool:
        """With `alike`, a NaN does not stand for a wrong number or the reverse: that is another fault."""
        key = probe.arguments()
        if key == self.best.probe.arguments() or key in self._passed:
            return key not in self._passed
        if self._prober.elapsed > self._deadline:
            raise _OutOfTime
        attempt = self._prober.attempt(probe, self.best.place)
        if attempt and self._kinds & attempt.kinds and not (alike and _finite(attempt) != _finite(self.best)):
            self.best = attempt
            return True
        self._passed.add(key)
        return False

    def _fails_at(self, name: str, value: Any) -> bool:
        return self._fails(replace(self.best.probe, sizes={**self.best.probe.sizes, name: value}))

    def _bisect(self, name: str) -> None:
        """Among the promising values, and then in the gap below the first of them that fails."""
        values = ascending(self._space.values[name])
        if self._fails_at(name, values[0]) or name not in self._space.ranged:
            any(self._fails_at(name, value) for value in values)
            return
        lower = [value for value in values if value < self._size(name)]
        first = bisect.bisect_left(lower, True, key=partial(self._fails_at, name))
        gap = range(lower[first - 1] + 1, self._size(name))
        bisect.bisect_left(gap, True, key=partial(self._fails_at, name))

    def _scan(self, name: str) -> None:
        """Faults come and go with the size, so bisection may have passed over the first."""
        size = self._size(name)
        values = {*self._space.values[name], *range(max(self._space.smallest[name], size - _NEAR), size)}
        for value in sorted(value for value in values if value < size):
            if not self._cheap({name: value}) or self._fails_at(name, value):
                return

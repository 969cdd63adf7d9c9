"""From a failing case to the smallest that fails in the same way."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from vkkit.hunting.probe import Probe
from vkkit.hunting.runner import Attempt, Runner
from vkkit.hunting.sizes import Space

_EACH_VALUE_BELOW = 600  # faults at sizes this small often come and go, so bisection would miss the first


class _OutOfTime(Exception):
    pass


class Shrinker:
    def __init__(self, runner: Runner, space: Space, failure: Attempt, deadline: float) -> None:
        self._runner, self._space, self._deadline = runner, space, deadline
        self._kind = failure.report.findings[0].kind
        self._passed: set[str] = set()
        self.best = failure

    def shrink(self, seed: int) -> bool:
        """Whether it came to an end in time."""
        try:
            before = None
            while before is not self.best:
                before = self.best
                self._fails(replace(self.best.probe, seed=seed, edge=None))
                self._fails(replace(self.best.probe, sizes=self._space.smallest))
                for name in self._space.domains:
                    self._lower(name)
        except _OutOfTime:
            return False
        return True

    def _fails(self, probe: Probe) -> bool:
        key = probe.arguments()
        if key == self.best.probe.arguments() or key in self._passed:
            return key not in self._passed
        if self._runner.elapsed > self._deadline:
            raise _OutOfTime
        attempt = self._runner.attempt(probe, self.best.device)
        if attempt and self._kind in attempt.kinds:
            self.best = attempt
            return True
        self._passed.add(key)
        return False

    def _fails_at(self, name: str, value: Any) -> bool:
        return self._fails(replace(self.best.probe, sizes={**self.best.probe.sizes, name: value}))

    def _lower(self, name: str) -> None:
        """Find the first of the promising values that fails, then bisect the gap below it."""
        values, current = self._space.ascending(name), self.best.probe.sizes[name]
        if name not in self._space.ranged:
            any(self._fails_at(name, value) for value in values)
            return
        passing = values[0] - 1
        for value in values:
            if value >= current or self._fails_at(name, value):
                break
            passing = value
        while (failing := self.best.probe.sizes[name]) - passing > 1:
            middle = (
                passing + 1
                if failing < _EACH_VALUE_BELOW and failing - passing <= 32
                else (passing + failing) // 2
            )
            if not self._fails_at(name, middle):
                passing = middle

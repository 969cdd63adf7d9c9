"""Finding the points that constraints allow, however few they are and however large the space.

The scan is a depth-first search that gives a key a value only when a constraint reads it. The answer then
holds for all values of the keys that were not read. So `s.A == s.B == s.C == s.D` over 40 values each takes
under 5,000 calls, and not 40^4. Random points are tried as well, since the scan may start in an empty corner.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import Any

from vkkit.errors import UsageError
from vkkit.tuning.space import Point, Space

Constraint = Callable[[Any], bool]
_Choices = dict[str, int]  # the index of the value of each key that has one so far, by the key's short name
_SCANNED, _SAMPLED = 2_000, 100  # calls of each kind in one step of the scan
_STRIDE = 2**61 - 1  # a prime above any key's number of values, so that steps of it reach each point once


class AllowedPoints:
    """The points of a space that pass all the rules, as far as they have been found."""

    def __init__(self, space: Space, rules: Iterable[Constraint], seed: int) -> None:
        self._lengths, self._rules = [len(values) for values in space.values()], list(rules)
        # A rule knows the key "step.NAME" as NAME.
        self._axes = {key.rpartition(".")[2]: axis for axis, key in enumerate(space)}
        self._values = {key.rpartition(".")[2]: values for key, values in space.items()}
        self._random = random.Random(seed)
        self._scanned = 0  # allowed points that the depth-first search has found
        self._sampled: set[Point] = set()  # and those that were found at random, which may be the same
        self._untaken: list[Iterator[Point]] = []
        self._answers = self._depth_first()
        self.calls = 0  # of the rules, by the depth-first search
        self.complete = False  # whether all allowed points have been found

    @property
    def count(self) -> int:
        """How many points are known to be allowed. It is exact once the scan is complete."""
        return max(self._scanned, len(self._sampled))

    def __contains__(self, point: Point) -> bool:
        values = {name: self._values[name][point[axis]] for name, axis in self._axes.items()}
        return self._passes(SimpleNamespace(**values), values)

    def scan(self) -> None:
        """Look for more points, for a few milliseconds."""
        for _ in range(_SCANNED):
            if next(self._answers, None) is None:
                self.complete = True
                return
        self.calls += _SCANNED
        for _ in range(_SAMPLED):
            if (point := tuple(map(self._random.randrange, self._lengths))) in self:
                self._sampled.add(point)
                self._untaken.append(iter([point]))

    def take(self) -> Point | None:
        """One of the points found so far, at random; None if all are taken. A point may come twice."""
        while self._untaken:
            index = self._random.randrange(len(self._untaken))
            if point := next(self._untaken[index], None):
                return point
            self._untaken[index] = self._untaken[-1]
            self._untaken.pop()
        return None

    def _passes(self, settings: SimpleNamespace, values: dict[str, Any]) -> bool:
        try:
            for rule in self._rules:
                if not rule(settings):
                    return False
        except Exception as error:
            raise UsageError(f"a constraint raised {error!r} on {values}") from error
        return True

    def _depth_first(self) -> Iterator[bool]:
        """Call the rules once for each way in which they can read the keys, and yield each answer."""
        lists = self._values
        chosen: _Choices = {}  # in the order in which the keys were read
        values: dict[str, Any] = {}

        class Lazy(SimpleNamespace):
            """The values so far. Reading another key gives that key its first value."""

            def __getattr__(self, name: str) -> Any:
                if name not in lists:
                    raise AttributeError(f"the space has no key {name!r}")
                chosen.setdefault(name, 0)
                return values.setdefault(name, lists[name][0])

            @property
            def __dict__(self) -> dict[str, Any]:  # type: ignore[override]  # for `vars(settings)`
                return {name: getattr(self, name) for name in lists}

        while True:
            if allowed := self._passes(Lazy(**values), values):
                self._add(chosen)
            yield allowed
            while chosen:  # go on to the next value of the last key that has one
                name, index = chosen.popitem()
                if index + 1 < len(lists[name]):
                    chosen[name], values[name] = index + 1, lists[name][index + 1]
                    break
                del values[name]
            else:
                return

    def _add(self, chosen: _Choices) -> None:
        """Record all points that have these choices, whatever their other keys hold."""
        fixed = {self._axes[name]: index for name, index in chosen.items()}
        size = math.prod(length for axis, length in enumerate(self._lengths) if axis not in fixed)
        self._scanned += size
        self._untaken.append(self._points(fixed, size))

    def _points(self, fixed: dict[int, int], size: int) -> Iterator[Point]:
        """The `size` points with these indices on these axes, in a scattered order."""
        start = self._random.randrange(size)
        for step in range(size):
            number, point = (start + step * _STRIDE) % size, []
            for axis, length in enumerate(self._lengths):
                number, index = (number, fixed[axis]) if axis in fixed else divmod(number, length)
                point.append(index)
            yield tuple(point)

"""The order in which a space's points are tried."""

from __future__ import annotations

import itertools
import math
import numbers
import random
from collections.abc import Iterable
from typing import Any, Protocol

from vkkit.arguments import WHOLE, Share
from vkkit.errors import UsageError
from vkkit.tuning.budget import Budget
from vkkit.tuning.constraints import AllowedPoints, Constraint
from vkkit.tuning.space import Point, Space

_ENUMERATED = 512  # with up to this many allowed points, all are tried
_COUNTED = 200_000  # a space of up to this many points is scanned whole, whatever the budget
_WALK = 1_000  # steps in search of an allowed point near the one that Optuna asks for


class Strategy(Protocol):
    method: str
    size: int

    def ask(self, count: int) -> list[Point]:
        """Up to `count` points that have not been given before; none when all have."""

    def tell(self, point: Point, microseconds: float | None) -> None: ...


def plan_search(
    space: Space, rules: Iterable[Constraint], budget: Budget, seed: int, share: Share = WHOLE
) -> Strategy:
    """Choose a strategy that suits the number of allowed points. It gives only those in `share`."""
    allowed = AllowedPoints(space, rules, seed)
    while not allowed.complete and (
        allowed.calls < _COUNTED
        or (not allowed.count and budget.share < 1)
        or (allowed.count <= _ENUMERATED and budget.share < 0.5)  # the other half is for the candidates
    ):
        allowed.scan()
    size = math.prod(map(len, space.values()))
    if allowed.complete and not allowed.count:
        raise UsageError("the constraints allow no point of the space")
    if not allowed.count:
        raise UsageError(
            f"the budget of {budget.seconds:g} s ran out before any of the space's {size:,} points was found "
            "that the constraints allow. Give more budget, or fewer values"
        )
    if allowed.complete and allowed.count <= _ENUMERATED:
        return _Exhaustive(sorted(set(iter(allowed.take, None))), seed, share)
    started = budget.spent
    guided = _Guided(space, allowed, allowed.count if allowed.complete else size, budget, seed, share)
    budget.refund(budget.spent - started)  # importing Optuna can take a second
    return guided


class _Exhaustive:
    method = "enumeration"

    def __init__(self, points: list[Point], seed: int, share: Share) -> None:
        self.size = len(points)
        # Shuffled, so that a search that the budget cuts short has seen all parts of the space.
        self._left = iter(random.Random(seed).sample(points, len(points))[share.index :: share.count])

    def ask(self, count: int) -> list[Point]:
        return list(itertools.islice(self._left, count))

    def tell(self, point: Point, microseconds: float | None) -> None:
        pass


class _Guided:
    method = "Optuna"

    def __init__(
        self, space: Space, allowed: AllowedPoints, size: int, budget: Budget, seed: int, share: Share
    ) -> None:
        import optuna
        from optuna.distributions import CategoricalDistribution, IntDistribution

        self.size, self._space, self._allowed, self._budget = size, space, allowed, budget
        self._random, self._share = random.Random(seed), share
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
        optuna.logging.set_verbosity(verbosity)
        # Neighbouring numbers tend to give similar times, so the sampler may treat them as ordered.
        self._distributions: dict[str, Any] = {
            key: IntDistribution(0, len(values) - 1)
            if all(isinstance(value, numbers.Real) for value in values)
            else CategoricalDistribution(range(len(values)))
            for key, values in space.items()
        }
        self._discarded = optuna.trial.TrialState.FAIL
        self._trials: dict[Point, Any] = {}
        self._told = 0

    def ask(self, count: int) -> list[Point]:
        return list(itertools.takewhile(bool, (self._next() for _ in range(count))))

    def _next(self) -> Point:
        """The sampler's next point, or another if that is not new and allowed; () if none is left."""
        trial = self._study.ask(self._distributions)
        point = tuple(trial.params[key] for key in self._space)
        if not self._is_new(point):
            self._study.tell(trial, state=self._discarded)
            point = self._near(point) or self._anywhere()
            if not point:
                return ()
            self._study.enqueue_trial(dict(zip(self._space, point, strict=True)))
            trial = self._study.ask(self._distributions)
        self._trials[point] = trial
        return point

    def _is_new(self, point: Point) -> bool:
        return point not in self._trials and self._share.has(point) and point in self._allowed

    def _near(self, start: Point) -> Point:
        """The first new point of a random walk that changes one key at a time."""
        point, lengths = list(start), [len(values) for values in self._space.values()]
        for _ in range(_WALK):
            axis = self._random.randrange(len(point))
            point[axis] = self._random.randrange(lengths[axis])
            if self._is_new(tuple(point)):
                return tuple(point)
        return ()

    def _anywhere(self) -> Point:
        """Any new point that is allowed; () if there is none, or if the budget ends before one is found."""
        while True:
            for point in iter(self._allowed.take, None):
                if point not in self._trials and self._share.has(point):
                    return point
            waiting = len(self._trials) > self._told  # then those get their turn before the scan goes on
            if waiting or self._allowed.complete or self._budget.share >= 1:
                return ()
            self._allowed.scan()

    def tell(self, point: Point, microseconds: float | None) -> None:
        self._told += 1
        self._study.tell(self._trials[point], math.inf if microseconds is None else microseconds)

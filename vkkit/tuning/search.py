"""The order in which a space's points are tried."""

from __future__ import annotations

import itertools
import math
import numbers
import random
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from vkkit.errors import UsageError
from vkkit.tuning.knobs import Settings

MAX_KEYS, MAX_VALUES = 32, 10_000
_ENUMERATED = 512  # with up to this many allowed points, all are tried
_FILTERED = 200_000  # with up to this many points, the constraints are applied to all in advance
_PATIENCE = 10_000  # random points, before a space is taken to be used up
Space = dict[str, list[Any]]
Point = tuple[int, ...]  # an index into each key's values


def as_space(given: Mapping[Any, Iterable[Any]] | None) -> Space:
    if not isinstance(given, Mapping) or not 1 <= len(given) <= MAX_KEYS:
        raise UsageError(f'a space is a dict of 1 to {MAX_KEYS} lists, as in {{"WG": [64, 128, 256]}}')
    space = {}
    for key, values in given.items():
        listed = isinstance(values, Iterable) and not isinstance(values, str)
        taken = list(itertools.islice(values, MAX_VALUES + 1)) if listed else []
        if not 1 <= len(taken) <= MAX_VALUES:
            raise UsageError(f"{key} needs a list of 1 to {MAX_VALUES:,} values")
        plain = (value.item() if hasattr(value, "item") else value for value in taken)
        space[str(key)] = list({repr(value): value for value in plain}.values())
    return space


def settings_at(space: Space, point: Point) -> Settings:
    return {key: values[i] for (key, values), i in zip(space.items(), point, strict=True)}


class Strategy(Protocol):
    method: str
    size: int

    def ask(self, count: int) -> list[Point]:
        """Up to `count` points that have not been given before; none when all have."""

    def tell(self, point: Point, microseconds: float | None) -> None: ...


def plan_search(space: Space, allowed: Callable[[Point], bool], seed: int) -> Strategy:
    size = math.prod(map(len, space.values()))
    if size <= _FILTERED:
        points = list(filter(allowed, itertools.product(*(range(len(values)) for values in space.values()))))
        if len(points) <= _ENUMERATED:
            return _Exhaustive(points, seed)
        size = len(points)
    return _Guided(space, allowed, size, seed)


class _Exhaustive:
    method = "enumeration"

    def __init__(self, points: list[Point], seed: int) -> None:
        self.size = len(points)
        # Shuffled, so that a search that the budget cuts short has seen all parts of the space.
        self._left = iter(random.Random(seed).sample(points, len(points)))

    def ask(self, count: int) -> list[Point]:
        return list(itertools.islice(self._left, count))

    def tell(self, point: Point, microseconds: float | None) -> None:
        pass


class _Guided:
    method = "Optuna"

    def __init__(self, space: Space, allowed: Callable[[Point], bool], size: int, seed: int) -> None:
        import optuna
        from optuna.distributions import CategoricalDistribution, IntDistribution

        self.size, self._space, self._allowed = size, space, allowed
        self._random = random.Random(seed)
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

    def ask(self, count: int) -> list[Point]:
        return list(itertools.takewhile(bool, (self._next() for _ in range(count))))

    def _next(self) -> Point:
        """The sampler's next point, or a nearby one if that is not new and allowed; () if none is left."""
        trial = self._study.ask(self._distributions)
        point = tuple(trial.params[key] for key in self._space)
        if not self._is_new(point):
            self._study.tell(trial, state=self._discarded)
            point = self._near(point)
            if not point:
                return ()
            self._study.enqueue_trial(dict(zip(self._space, point, strict=True)))
            trial = self._study.ask(self._distributions)
        self._trials[point] = trial
        return point

    def _is_new(self, point: Point) -> bool:
        return point not in self._trials and self._allowed(point)

    def _near(self, start: Point) -> Point:
        """The first new point of a random walk that changes one key at a time."""
        point, lengths = list(start), [len(values) for values in self._space.values()]
        for _ in range(_PATIENCE):
            axis = self._random.randrange(len(point))
            point[axis] = self._random.randrange(lengths[axis])
            if self._is_new(tuple(point)):
                return tuple(point)
        return ()

    def tell(self, point: Point, microseconds: float | None) -> None:
        self._study.tell(self._trials[point], math.inf if microseconds is None else microseconds)

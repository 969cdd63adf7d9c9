"""The sizes at which a kernel is likely to go wrong."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from vkkit.hunting.probe import Sizes
from vkkit.runtime.job import Job
from vkkit.runtime.seam import Limits
from vkkit.spirv.module import Module

Domains = Mapping[str, tuple[int, int] | list[Any]]

_PRIMES = (11, 13, 37, 67, 79, 101, 193, 257, 509, 1009, 2053, 4099, 10_007, 65_537)
_POWERS = tuple(1 << bits for bits in range(1, 41))
_MOST_LITERALS = 24
_LARGEST_FACTOR = 16  # of elements for each invocation


def _literals(spirv: bytes) -> set[int]:
    """32-bit integers that the code names. Large ones count only if round: the others are masks and hashes."""
    module = Module.parse(spirv)
    integers = {words[0] for _, words in module.all("TypeInt")}
    found = {
        words[2] for _, words in module.all("Constant") + module.all("SpecConstant") if words[0] in integers
    }
    return {value for value in found if 1 < value <= 4096 or (value < 1 << 30 and value and value % 100 == 0)}


def multiples_of(job: Job, limits: Limits) -> list[int]:
    """The numbers of elements at which this kernel's work divides, the surest first."""
    found: list[int] = []
    for dispatch in job.dispatches:
        program = dispatch.program
        workgroup = math.prod(program.local_size)
        constants = [int.from_bytes(value, "little") for _, value in program.constants]
        own = [*constants, *sorted(_literals(program.spirv), reverse=True)[:_MOST_LITERALS]]
        factors = [value for value in (2, 4, *own) if 1 < value <= _LARGEST_FACTOR]
        found += [workgroup, *program.local_size, *(workgroup * factor for factor in factors), *own]
        found += [limits.workgroup_count[0] * factor for factor in (1, workgroup)]
    return [value for value in dict.fromkeys(found) if 1 < value < 1 << 40]


def _count(value: Any) -> int:
    """What a size contributes to the volume. A choice that is no integer, such as a type, contributes 1."""
    return max(1, int(value)) if isinstance(value, numbers.Integral) else 1


def volume(sizes: Sizes) -> int:
    return math.prod(map(_count, sizes.values()))


def growth(old: Sizes, new: Sizes) -> float:
    """At most how many times more work `new` is, if work is linear in each size."""
    return math.prod(max(1.0, _count(new[name]) / _count(old[name])) for name in new)


def _distinct(values: Iterable[Any]) -> list[Any]:
    """By their text, since a choice need not be hashable."""
    return list({repr(value): value for value in values}.values())


class Space:
    """Each size's values worth trying, in order of promise, and seeded ways to combine them."""

    def __init__(self, domains: Domains, multiples: list[int], seed: int) -> None:
        self.domains, self._multiples = domains, multiples
        self._rng = np.random.default_rng(seed)
        self.values = {name: self._values(domain) for name, domain in domains.items()}
        self.smallest = {name: self.ascending(name)[0] for name in domains}
        self.ranged = [name for name, domain in domains.items() if isinstance(domain, tuple)]

    def _values(self, domain: tuple[int, int] | list[Any]) -> list[Any]:
        if isinstance(domain, list):
            return domain
        low, high = domain
        own, every = self._multiples, [*self._multiples, *_POWERS]
        tiers: list[Iterable[int]] = [
            (low, low + 1),
            (step + 1 for step in own[:4]),
            (2 * step + 3 for step in own[:2]),
            range(1, 10),
            sorted(step + offset for step in every for offset in (1, -1, 0)),
            (*_PRIMES, high - 1, high, *range(low + 2, low + 9)),
            sorted(
                step * halves // 2 + offset for step in own for halves in (3, 4, 6) for offset in (1, -1, 0)
            ),
            range(10, 41),
        ]
        return [value for value in dict.fromkeys(itertools.chain(*tiers)) if low <= value <= high]

    def ascending(self, name: str) -> list[Any]:
        values = self.values[name]
        return sorted(values) if all(isinstance(value, numbers.Integral) for value in values) else values

    def around(self, fixed: Sizes, room: int) -> dict[str, Any]:
        """The other sizes are picked at random, among those that keep the volume within `room`."""
        sizes = {**self.smallest, **fixed}
        free = [name for name in self.domains if name not in fixed]
        for i in self._rng.permutation(len(free)):
            name = free[i]
            most = max(room // volume({**sizes, name: 1}), _count(sizes[name]))
            options = [value for value in self.values[name] if _count(value) <= most]
            sizes[name] = options[self._rng.integers(len(options))]
        return sizes

    def awkward(self, room: int) -> Iterator[dict[str, Any]]:
        """For each size in turn, a few workgroups and a bit, with the others odd and as large as fits."""
        workgroup = self._multiples[0] if self._multiples else 32
        for target in (2 * workgroup + 3, 9 * workgroup + 5):
            for name in self.ranged:
                sizes = {**self.smallest, name: self._clipped(name, target)}
                for count, other in enumerate(others := [other for other in self.ranged if other != name]):
                    share = (room / volume({**sizes, other: 1})) ** (1 / (len(others) - count))
                    sizes[other] = self._clipped(other, min(int(share), workgroup + 2) - 1 | 1)
                yield sizes

    def _clipped(self, name: str, value: int) -> int:
        low, high = self.domains[name]
        return int(min(max(value, low), high))

    def sweep(self, room: int, least: int = 0) -> Iterator[dict[str, Any]]:
        """Every value of every size whose volume, with the others at their smallest, is in that range."""
        columns = [[{name: value} for value in values] for name, values in self.values.items()]
        for fixed in filter(None, itertools.chain(*itertools.zip_longest(*columns))):
            if least < volume({**self.smallest, **fixed}) <= max(room, volume(self.smallest)):
                yield self.around(fixed, room)

    def scattered(self, room: int) -> dict[str, Any]:
        """Anywhere, on a logarithmic scale, for the faults that no multiple foretells."""
        if not self.ranged:
            return self.around({}, room)
        name = self.ranged[self._rng.integers(len(self.ranged))]
        low, high = self.domains[name]
        top = min(high, max(low, room // volume({**self.smallest, name: 1})))
        value = math.exp(self._rng.uniform(math.log(max(low, 1)), math.log(top + 1)))
        return self.around({name: self._clipped(name, int(value))}, room)

    def large(self, least: int) -> list[dict[str, Any]]:
        """Just past each multiple, and the ends, in ascending volume. The other sizes are small, or all large."""
        found = []
        for name in self.domains:
            values = self.ascending(name)
            steps = [step + 1 for step in (*self._multiples, *_POWERS[1::2])]
            for value in [v for v in values if name not in self.ranged or v in (*steps, values[-1])]:
                sizes = {**self.smallest, name: value}
                found += (
                    [sizes, self.around({name: value}, 4 * volume(sizes))] if volume(sizes) > least else []
                )
        for power in _POWERS[4:]:
            sizes = {name: self._clipped(name, power + 1) for name in self.ranged}
            found.append(self.around(sizes, 1 << 60))
        return sorted(_distinct(sizes for sizes in found if volume(sizes) > least), key=volume)

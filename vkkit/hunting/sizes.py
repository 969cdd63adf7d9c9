"""The sizes at which a kernel is likely to go wrong."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterable, Iterator
from typing import Any

from vkkit.hunting.probe import CaseSource, Sizes, ascending
from vkkit.hunting.scale import Scale, count
from vkkit.runtime.description import Limits
from vkkit.runtime.job import Job
from vkkit.spirv.module import Module

_PRIMES = (11, 13, 37, 67, 79, 101, 193, 257, 509, 1009, 2053, 4099, 10_007, 65_537)
_POWERS = tuple(1 << bits for bits in range(1, 41))
_MOST_LITERALS = 24
_LARGEST_FACTOR = 16  # of elements for each invocation


def _literals(spirv: bytes) -> set[int]:
    """The integers that the code names. Large ones count only if round: others are masks and hashes."""
    module = Module.parse(spirv)
    integers = {words[0] for _, words in module.all("TypeInt")}
    constants = [*module.all("Constant"), *module.all("SpecConstant")]
    found = {words[2] for _, words in constants if words[0] in integers}
    return {value for value in found if 1 < value <= 4096 or (1 < value < 1 << 30 and value % 100 == 0)}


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


def distinct(values: Iterable[Any]) -> list[Any]:
    """By their text, since a choice need not be hashable."""
    return list({repr(value): value for value in values}.values())


class Space:
    """Each size's values worth trying, in order of promise, and ways to combine them.

    A `room` bounds the volume, which is the product of the sizes. Each answer depends on the seed and the
    question alone, and not on what was asked before.
    """

    def __init__(self, source: CaseSource, scale: Scale, multiples: list[int], seed: int) -> None:
        self.domains, self.smallest = source.domains, source.smallest
        self.volume, self._powers = scale.volume, scale.powers
        self._multiples, self._seed = multiples, seed
        self.values = {name: self._values(domain) for name, domain in self.domains.items()}
        self.ranged = [name for name, domain in self.domains.items() if isinstance(domain, tuple)]

    def _values(self, domain: tuple[int, int] | list[Any]) -> list[Any]:
        if isinstance(domain, list):
            return domain
        low, high = domain
        own, every, sides = self._multiples, [*self._multiples, *_POWERS], (1, -1, 0)
        tiers: list[Iterable[int]] = [
            (low, low + 1),
            (step + 1 for step in own[:4]),
            (2 * step + 3 for step in own[:2]),
            range(1, 10),
            (high, *own[:4], *(step - 1 for step in own[:4])),
            sorted(step + side for step in every for side in sides),
            (*_PRIMES, high - 1, *range(low + 2, low + 9)),
            sorted(step * halves // 2 + side for step in own for halves in (3, 4, 6) for side in sides),
            range(10, 41),
        ]
        return [value for value in dict.fromkeys(itertools.chain(*tiers)) if low <= value <= high]

    def _most(self, sizes: Sizes, name: str, room: float, shared_by: int = 1) -> int:
        """The largest value of one size that keeps the volume within `room`."""
        return int((room / self.volume({**sizes, name: 1})) ** (1 / shared_by / self._powers[name]))

    def _clipped(self, name: str, value: int) -> int:
        low, high = self.domains[name]
        return int(min(max(value, low), high))

    def around(self, fixed: Sizes, room: int, turn: int = 0) -> dict[str, Any]:
        """The other sizes are picked at random, among those that fit."""
        rng = random.Random(repr((self._seed, turn, [v for v in fixed.values() if isinstance(v, int | str)])))
        sizes = {**self.smallest, **fixed}
        free = [name for name in self.domains if name not in fixed]
        for name in rng.sample(free, len(free)):
            most = max(self._most(sizes, name, room), count(sizes[name]))
            sizes[name] = rng.choice([value for value in self.values[name] if count(value) <= most])
        return sizes

    def telling(self, room: int) -> list[dict[str, Any]]:
        """A few cases that between them cross most of the kernel's boundaries.

        Each size in turn is a few workgroups and a bit, and the others are odd and as large as fits.
        """
        workgroup, found = self._multiples[0] if self._multiples else 32, []
        for target, name in itertools.product((2 * workgroup + 3, 9 * workgroup + 5), self.ranged):
            most = self._most(self.smallest, name, 4 * room) | 1
            sizes = {**self.smallest, name: self._clipped(name, min(target, most))}
            others = [other for other in self.ranged if other != name]
            for done, other in enumerate(others):
                share = self._most(sizes, other, room, len(others) - done)
                sizes[other] = self._clipped(other, min(share, workgroup + 2) - 1 | 1)
            found.append(sizes)
        return distinct(found or [self.around({}, room, turn) for turn in range(2)])

    def longest(self, room: int) -> list[dict[str, Any]]:
        """Each size in turn as large as fits, where sums and counts are at their largest."""
        least = self.smallest
        return [{**least, name: self._clipped(name, self._most(least, name, room))} for name in self.ranged]

    def sweep(self, room: int, least: int = 0) -> Iterator[dict[str, Any]]:
        """Every value of every size whose volume, with the others at their smallest, is in that range."""
        columns = [[{name: value} for value in values] for name, values in self.values.items()]
        for turn, fixed in enumerate(filter(None, itertools.chain(*itertools.zip_longest(*columns)))):
            if least < self.volume({**self.smallest, **fixed}) <= max(room, self.volume(self.smallest)):
                yield self.around(fixed, room, turn + room)

    def together(self, room: int) -> Iterator[dict[str, Any]]:
        """All sizes on one side of a multiple at once: the aligned path, and the corner of two tails."""
        steps = sorted({*self._multiples[:4], *_POWERS[2:12]}, reverse=True)
        cubes = distinct({name: self._clipped(name, step) for name in self.ranged} for step in steps)
        fitting = [cube for cube in cubes if self.volume({**self.smallest, **cube}) <= room][:4]
        for turn, (side, cube) in enumerate(
            itertools.product((0, 2, -1, 1, 3), fitting * (len(self.ranged) > 1))
        ):
            longer = self.ranged[turn % len(self.ranged)]
            sizes = {
                name: self._clipped(name, step * (1 + (name == longer)) + side) for name, step in cube.items()
            }
            yield self.around(sizes, room, turn)

    def scattered(self, room: int, turn: int) -> dict[str, Any]:
        """Anywhere, on a logarithmic scale, for the faults that no multiple foretells."""
        if not self.ranged:
            return self.around({}, room, turn)
        rng = random.Random(repr((self._seed, turn)))
        name = rng.choice(self.ranged)
        low, top = self.domains[name][0], self._clipped(name, self._most(self.smallest, name, room))
        value = math.exp(rng.uniform(math.log(max(low, 1)), math.log(top + 1)))
        return self.around({name: self._clipped(name, int(value))}, room, turn)

    def large(self, least: int) -> list[dict[str, Any]]:
        """Just past each multiple, and the ends, in ascending volume. Other sizes are small, or all large."""
        steps = {step + 1 for step in (*self._multiples, *_POWERS[1::2])}
        found = []
        for name in self.domains:
            values = ascending(self.values[name])
            for value in [v for v in values if name not in self.ranged or v in steps or v == values[-1]]:
                sizes = {**self.smallest, name: value}
                if self.volume(sizes) > least:
                    found += [sizes, self.around({name: value}, 4 * self.volume(sizes))]
        for turn, power in enumerate(_POWERS[4:]):
            sizes = {name: self._clipped(name, power + 1) for name in self.ranged}
            found.append(self.around(sizes, 1 << 60, turn))
            if all(sizes[name] == self.domains[name][1] for name in self.ranged):
                break
        return sorted(distinct(sizes for sizes in found if self.volume(sizes) > least), key=self.volume)

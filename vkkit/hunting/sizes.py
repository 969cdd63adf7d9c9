"""The sizes at which a kernel is likely to go wrong."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterable, Iterator
from typing import Any

from vkkit.hunting.cases import CaseSource, Sizes, ascending
from vkkit.hunting.cost import CostModel, as_length
from vkkit.runtime.description import Limits
from vkkit.runtime.job import Job
from vkkit.spirv.module import Module

_PRIMES = (11, 13, 37, 67, 79, 101, 193, 257, 509, 1009, 2053, 4099, 10_007, 65_537)
_POWERS = tuple(1 << bits for bits in range(1, 41))
_MOST_LITERALS = 24
_LARGEST_FACTOR = 16  # of elements for each invocation


def _literals(spirv: bytes) -> set[int]:
    """The module's integer constants. Large ones count only if round: others are masks and hashes."""
    module = Module.parse(spirv)
    integers = {words[0] for _, words in module.all("TypeInt")}
    constants = [*module.all("Constant"), *module.all("SpecConstant")]
    found = {words[2] for _, words in constants if words[0] in integers}
    return {value for value in found if 1 < value <= 4096 or (1 < value < 1 << 30 and value % 100 == 0)}


def multiples_of(job: Job, limits: Limits) -> list[int]:
    """Element counts at which this kernel is likely to divide its work, the likeliest first."""
    found: list[int] = []
    for program in dict.fromkeys(dispatch.program for dispatch in job.dispatches):
        workgroup = math.prod(program.local_size)
        constants = [int.from_bytes(value, "little") for _, value in program.constants]
        own = [*constants, *sorted(_literals(program.spirv), reverse=True)[:_MOST_LITERALS]]
        factors = [value for value in (2, 4, *own) if 1 < value <= _LARGEST_FACTOR]
        found += [workgroup, *program.local_size, *(workgroup * factor for factor in factors), *own]
        found += [limits.workgroup_count[0] * factor for factor in (1, workgroup)]
    return [value for value in dict.fromkeys(found) if 1 < value < 1 << 40]


def interleaved(*sequences: Iterable[Any]) -> Iterator[Any]:
    """One item from each sequence in turn, until all have ended."""
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*sequences)))


def distinct(values: Iterable[Any]) -> list[Any]:
    """Drop duplicates. They are compared by repr, since a choice need not be hashable."""
    return list({repr(value): value for value in values}.values())


class SizeSpace:
    """Candidate values for each size, the most promising first, and ways to combine them into cases.

    `max_volume` bounds `CostModel.volume`. Each method's result depends only on the seed and its arguments.
    """

    def __init__(self, source: CaseSource, costs: CostModel, multiples: list[int], seed: int) -> None:
        self.domains, self.smallest = source.domains, source.smallest
        self.volume, self._powers = costs.volume, costs.powers
        self._multiples, self._seed = multiples, seed
        self.values = {name: self._values(domain) for name, domain in self.domains.items()}
        self.ranges = [name for name, domain in self.domains.items() if isinstance(domain, tuple)]
        # The ranges, and the lists of integers. Any other list holds kinds of thing, such as types.
        self._lengths = [
            name for name, values in self.values.items() if all(type(value) is int for value in values)
        ]

    def _values(self, domain: tuple[int, int] | list[Any]) -> list[Any]:
        if isinstance(domain, list):
            return domain
        low, high = domain
        own, every, offsets = self._multiples, [*self._multiples, *_POWERS], (1, -1, 0)
        tiers: list[Iterable[int]] = [
            (low, low + 1),
            (step + 1 for step in own[:4]),
            (2 * step + 3 for step in own[:2]),
            range(1, 10),
            (high, *own[:4], *(step - 1 for step in own[:4])),
            sorted(step + offset for step in every for offset in offsets),
            (*_PRIMES, high - 1, *range(low + 2, low + 9)),
            sorted(step * halves // 2 + offset for step in own for halves in (3, 4, 6) for offset in offsets),
            range(10, 41),
        ]
        return [value for value in dict.fromkeys(itertools.chain(*tiers)) if low <= value <= high]

    def _largest(self, sizes: Sizes, name: str, max_volume: float, shared_by: int = 1) -> int:
        """The largest value of one size within `max_volume`, if `shared_by` sizes are to grow alike."""
        return int((max_volume / self.volume({**sizes, name: 1})) ** (1 / shared_by / self._powers[name]))

    def _clipped(self, name: str, value: int) -> int:
        """The largest value that the size may take up to `value`, or else its lowest."""
        domain = self.domains[name]
        if isinstance(domain, list):
            return int(max((choice for choice in domain if choice <= value), default=min(domain)))
        return int(min(max(value, domain[0]), domain[1]))

    def complete(self, fixed: Sizes, max_volume: int, turn: int = 0) -> dict[str, Any]:
        """Add the sizes that `fixed` lacks, at random among those that fit. `turn` varies the choice."""
        rng = random.Random(repr((self._seed, turn, [v for v in fixed.values() if isinstance(v, int | str)])))
        sizes = {**self.smallest, **fixed}
        free = [name for name in self.domains if name not in fixed]
        for name in rng.sample(free, len(free)):
            most = max(self._largest(sizes, name, max_volume), as_length(sizes[name]))
            sizes[name] = rng.choice([value for value in self.values[name] if as_length(value) <= most])
        return sizes

    def across_boundaries(self, max_volume: int) -> list[dict[str, Any]]:
        """A few cases that between them cross most of the kernel's boundaries.

        Each size in turn is a few workgroups and a bit, and the others are odd and as large as fits.
        """
        workgroup, found = self._multiples[0] if self._multiples else 32, []
        for target, name in itertools.product((2 * workgroup + 3, 9 * workgroup + 5), self.ranges):
            most = self._largest(self.smallest, name, 4 * max_volume) | 1
            sizes = {**self.smallest, name: self._clipped(name, min(target, most))}
            others = [other for other in self.ranges if other != name]
            for done, other in enumerate(others):
                share = self._largest(sizes, other, max_volume, len(others) - done)
                sizes[other] = self._clipped(other, (min(share, workgroup + 2) - 1) | 1)
            found.append(sizes)
        return distinct(found or [self.complete({}, max_volume, turn) for turn in range(2)])

    def longest(self, max_volume: int) -> list[dict[str, Any]]:
        """Each size in turn as large as fits, where sums and counts are at their largest."""
        tops = {name: self._largest(self.smallest, name, max_volume) for name in self.ranges}
        return [{**self.smallest, name: self._clipped(name, top)} for name, top in tops.items()]

    def growing_together(self) -> list[list[str]]:
        """Sets of sizes that may multiply to the length of a sum: each alone, all but one, and all."""
        names = self._lengths
        but_one = ([other for other in names if other != name] for name in names)
        return distinct(group for group in (*([name] for name in names), *but_one, names) if group)

    def corners(self, max_volume: int) -> list[dict[str, Any]]:
        """Each of those sets as large as fits, with the other sizes at their smallest."""
        found = []
        for names in self.growing_together():
            sizes = dict(self.smallest)
            for done, name in enumerate(sorted(names, key=lambda name: max(self.values[name]))):
                sizes[name] = self._clipped(name, self._largest(sizes, name, max_volume, len(names) - done))
            found.append(sizes)
        return sorted(distinct(found), key=self.volume)

    def grown(self, sizes: Sizes, names: Iterable[str], factor: int) -> dict[str, Any]:
        """These sizes multiplied by `factor`, as far as they go. A list moves to its next choice at least."""
        grown = dict(sizes)
        for name in names:
            following = min((value for value in self.values[name] if value > sizes[name]), default=0)
            grown[name] = self._clipped(name, max(factor * sizes[name], following))
        return grown

    def choices(self) -> list[tuple[str, Any]]:
        """Each value of each size that is no length."""
        return [
            (name, v) for name, values in self.values.items() if name not in self._lengths for v in values
        ]

    def with_choices(self, sizes: Sizes, turn: int) -> dict[str, Any]:
        """The same lengths, with the other sizes chosen in turn."""
        return {
            name: sizes[name] if name in self._lengths else values[turn % len(values)]
            for name, values in self.values.items()
        }

    def sweep(self, max_volume: int, min_volume: int = 0) -> Iterator[dict[str, Any]]:
        """Each candidate of each size whose volume, with the others at their smallest, is in the range."""
        columns = [[{name: value} for value in values] for name, values in self.values.items()]
        top = max(max_volume, self.volume(self.smallest))
        for turn, fixed in enumerate(interleaved(*columns)):
            if min_volume < self.volume({**self.smallest, **fixed}) <= top:
                yield self.complete(fixed, max_volume, turn + max_volume)

    def all_near_multiples(self, max_volume: int) -> Iterator[dict[str, Any]]:
        """All sizes at or near one multiple, to reach the aligned path and the corner of two tails."""
        if len(self.ranges) < 2:
            return
        steps = sorted({*self._multiples[:4], *_POWERS[2:12]}, reverse=True)
        cubes = distinct({name: self._clipped(name, step) for name in self.ranges} for step in steps)
        fitting = [cube for cube in cubes if self.volume({**self.smallest, **cube}) <= max_volume][:4]
        for turn, (offset, cube) in enumerate(itertools.product((0, 2, -1, 1, 3), fitting)):
            doubled = self.ranges[turn % len(self.ranges)]
            box = {**cube, doubled: 2 * cube[doubled]}
            sizes = {name: self._clipped(name, side + offset) for name, side in box.items()}
            yield self.complete(sizes, max_volume, turn)

    def random_sizes(self, max_volume: int, turn: int) -> dict[str, Any]:
        """One size is log-uniform, for faults that have nothing to do with a multiple."""
        if not self.ranges:
            return self.complete({}, max_volume, turn)
        rng = random.Random(repr((self._seed, turn)))
        name = rng.choice(self.ranges)
        low, top = self.domains[name][0], self._clipped(name, self._largest(self.smallest, name, max_volume))
        value = math.exp(rng.uniform(math.log(max(low, 1)), math.log(top + 1)))
        return self.complete({name: self._clipped(name, int(value))}, max_volume, turn)

    def large(self, min_volume: int) -> list[dict[str, Any]]:
        """Each size just past a multiple or at its highest, then all sizes large; by ascending volume."""
        steps = {step + 1 for step in (*self._multiples, *_POWERS[1::2])}
        found = []
        for name in self.domains:
            values = ascending(self.values[name])
            for value in [v for v in values if name not in self.ranges or v in steps or v == values[-1]]:
                sizes = {**self.smallest, name: value}
                if self.volume(sizes) > min_volume:
                    found += [sizes, self.complete({name: value}, 4 * self.volume(sizes))]
        for turn, power in enumerate(_POWERS[4:]):
            sizes = {name: self._clipped(name, power + 1) for name in self.ranges}
            found.append(self.complete(sizes, 1 << 60, turn))
            if all(sizes[name] == self.domains[name][1] for name in self.ranges):
                break
        return sorted(distinct(sizes for sizes in found if self.volume(sizes) > min_volume), key=self.volume)

"""Looking for errors that grow with size and values together, such as that of a sum which is kept in f16.

Uniform values cancel, and awkward ones are otherwise tried only at small sizes. So this tries values that
pile up at large sizes, which finds an overflow. And it climbs: from the passing cases that came closest to
their tolerance, it takes each step that brings the error closer still.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator
from dataclasses import replace

from vkkit.hunting.cases import CaseKey
from vkkit.hunting.runner import Attempt, Attempts
from vkkit.hunting.sizes import SizeSpace
from vkkit.model.edges import EDGES
from vkkit.spirv.module import Module

# A volume (see CostModel.volume), and values whose sums, or sums of squares or of products, do not cancel.
_ROUNDS = (
    (1 << 19, ("highest", "constant")),
    (1 << 17, ("lowest", "ends", "ties", "low-part", "constant-rows")),
    (1 << 21, ("highest", "constant", "ends")),
)
_PACK_HALF = 58  # in GLSL.std.450
_CLIMBS = 4  # after each round
_GROWTH = 4  # of a size, in one step
_GAIN = 1.25  # the least that a step must multiply the excess by; the worst of more elements gains by chance
_NEAR, _SEEDS = 0.5, 8  # with more excess than this, that many other seeds are tried

Run = Callable[[CaseKey], Attempt | None]


def narrows_floats(module: Module) -> bool:
    """Whether the module converts between widths of float. A driver may skip a conversion and its inverse."""
    packs = any(words[3] == _PACK_HALF for _, words in module.all("ExtInst"))
    return packs or any(module.all("FConvert")) or any(module.all("QuantizeToF16"))


class Steering:
    """`note` must be told of every passing attempt of the hunt, and `attempts` gives the cases to follow."""

    def __init__(self) -> None:
        self._excess: dict[str, float] = {}  # the largest of each case, in any place
        self._closest: dict[str | None, CaseKey] = {}  # for each kind of values, of the cases not yet climbed

    def note(self, attempt: Attempt) -> None:
        key = attempt.key
        if str(key) not in self._excess:
            self._excess[str(key)] = attempt.excess
            self._closest[key.edge] = max(self._closest.get(key.edge, key), key, key=self._promise)

    def _promise(self, key: CaseKey) -> float:
        """A run that passed with an excess far above 1 is a sum that cancelled, which leads nowhere."""
        excess = self._excess[str(key)]
        return excess if excess <= _GROWTH else 0.0

    def attempts(self, space: SizeSpace, run: Run, simulate: Run | None, seed: int) -> Attempts:
        """`simulate` is given if the simulator should repeat the first round; see `narrows_floats`."""
        for number, (volume, edges) in enumerate(_ROUNDS):
            for edge, (turn, corner) in itertools.product(edges, enumerate(space.corners(volume))):
                key = CaseKey(space.with_choices(corner, turn + EDGES.index(edge)), seed, edge)
                yield run(key)
                if simulate and number == 0:
                    yield simulate(key)
            for start in sorted(self._closest.values(), key=self._promise, reverse=True)[:_CLIMBS]:
                if self._promise(start):
                    yield from self._climb(start, space, run)
                    del self._closest[start.edge]

    def _climb(self, here: CaseKey, space: SizeSpace, run: Run) -> Attempts:
        def step(there: CaseKey) -> Generator[Attempt | None, None, bool]:
            """Try a case, and move there if it is closer to the tolerance."""
            nonlocal here
            if str(there) not in self._excess:
                yield run(there)
            closer = self._excess.get(str(there), 0) > _GAIN * self._excess[str(here)]
            here = there if closer else here
            return closer

        start, before = here, None
        while before is not here:
            before = here
            for names in space.growing_together():
                while (yield from step(replace(here, sizes=space.grown(here.sizes, names, _GROWTH)))):
                    pass
            for name, value in space.choices():
                yield from step(replace(here, sizes={**here.sizes, name: value}))
            for edge in EDGES if here.sizes != before.sizes else ():
                yield from step(replace(here, edge=edge))
        for more in range(_SEEDS if self._excess[str(here)] > _NEAR else 0):
            yield run(replace(here, seed=start.seed + 1 + more))

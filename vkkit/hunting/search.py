"""The order in which a hunt tries things, and how it shares its effort among them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from vkkit.checking.finding import place_text
from vkkit.errors import SetupError, UnsupportedError
from vkkit.hunting.places import DRIVER, LAYER, SIMULATOR, Place
from vkkit.hunting.probe import Probe, Sizes, ascending
from vkkit.hunting.prober import Attempt, Prober
from vkkit.hunting.sizes import Space, distinct, multiples_of
from vkkit.model.edges import EDGES
from vkkit.runtime.device import Device, simulated_subgroup_size, simulator_beside
from vkkit.runtime.job import Job
from vkkit.runtime.loading import under_layer
from vkkit.runtime.seam import ACCESSES, CALLS
from vkkit.runtime.sim.barriers import uses_subgroups
from vkkit.spirv.module import Module

SUBGROUP_SIZES = (32, 8, 64, 128)
_SIMULATED, _SMALL, _MEDIUM = 1 << 13, 1 << 15, 1 << 19  # volumes
_SCATTERED_EACH_SECOND = 15  # of the budget
_REPEATS = 4
_LAYER_START_SECONDS = 1.5
T = TypeVar("T")
Attempts = Iterator[Attempt | None]


@dataclass
class _Phase:
    name: str
    share: float
    attempts: Attempts
    due: float = 0.0  # the stage that is due first goes next


def _interleaved(*sequences: Iterable[T]) -> Iterator[T]:
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*sequences)))


class Search:
    """Stages take turns by the work that they have done, not by the clock, so the seed decides the order."""

    def __init__(self, prober: Prober, driver: Place | None, owner: Device, seed: int) -> None:
        self._prober, self._source, self._log, self._seed = prober, prober.source, prober.log, seed
        self.driver, self._log.drives = driver, driver is not None
        sizes = dict.fromkeys([simulated_subgroup_size(owner), *SUBGROUP_SIZES])
        self.simulators = [Place(simulator_beside(owner, size)) for size in sizes]
        self._turns = itertools.cycle(self.simulators)
        self.space = Space(self._source, prober.scale, [], seed)
        self.subgroups_matter = False

    def telling_sizes(self) -> list[dict[str, object]]:
        return self.space.telling(_SIMULATED)

    def _simulate(self, probe: Probe) -> Attempt | None:
        return self._prober.attempt(probe, next(self._turns))

    def _anywhere(self, probe: Probe) -> Attempt | None:
        """On the driver, or on the simulator what the driver cannot run."""
        attempt = self._prober.attempt(probe, self.driver) if self.driver else None
        return self._simulate(probe) if not attempt and not self._log.drives else attempt

    def _probe(self, sizes: Sizes, edge: str | None = None) -> Probe:
        return Probe(sizes, self._seed, edge)

    def first_failure(self) -> Attempt | None:
        prober = self._prober
        for attempt in self._first_look():
            if attempt and not attempt.report.ok:
                return attempt
        stages = [
            _Phase("small cases on the simulator", 0.3, self._on_simulator()),
            _Phase("awkward values", 0.15, self._values()),
            _Phase("small sizes", 0.15, self._small_sizes()),
            _Phase("large sizes", 0.3, self._large_sizes()),
            _Phase("large cases on the simulator", 0.06, self._large_on_simulator(), due=1.0),
            _Phase("repeats", 0.02, self._repeats(), due=1.0),
            _Phase("random cases", 0.04, self._scattered(), due=1.0),
            _Phase(LAYER, 0.2, self._validated(), due=2.5),  # late, as it is slow to start
        ]
        while stages and prober.left > 0:
            stage, before = min(stages, key=lambda stage: stage.due), prober.effort
            prober.stage = stage.name
            outcome = next(stage.attempts, False)
            if outcome is False:
                stages.remove(stage)
            elif isinstance(outcome, Attempt) and not outcome.report.ok:
                return outcome
            stage.due += (prober.effort - before) / stage.share
        if stages:
            self._log.skip(f"for lack of time, the rest of: {', '.join(stage.name for stage in stages)}")
        largest = {name: ascending(list(domain))[-1] for name, domain in self._source.domains.items()}
        for text in prober.offsets.warnings(prober.scale.forecast(largest).elements):
            self._log.warn(text)
        return None

    def _first_look(self) -> Attempts:
        """What no hunt goes without, however short. The simulator goes first: it cannot hang a GPU."""
        prober, places = self._prober, [self.simulators[0], *filter(None, [self.driver])]
        prober.stage = "the first cases"
        for sizes in distinct([self.space.smallest, *sorted(self._source.sample(), key=self.space.volume)]):
            for place in places:
                if (attempt := prober.attempt(self._probe(sizes), place, always=True)) and attempt.plan:
                    self._learn(attempt.plan, attempt)
                yield attempt
            if self._log.runs or prober.left < 0:
                break
        if not self._log.runs:
            raise UnsupportedError("\nnot tried: ".join(["no case could be run", *self._log.not_tried({})]))
        for place in places:
            yield prober.attempt(self._probe(self.telling_sizes()[0]), place)

    def _learn(self, job: Job, attempt: Attempt) -> None:
        """How the kernel divides its work."""
        multiples = multiples_of(job, attempt.report.device.limits)
        self.space = Space(self._source, self._prober.scale, multiples, self._seed)
        programs = [dispatch.program for dispatch in job.dispatches if not dispatch.program.subgroup_size]
        self.subgroups_matter = any(uses_subgroups(Module.parse(program.spirv)) for program in programs)

    def _on_simulator(self) -> Attempts:
        telling = self.telling_sizes()
        for sizes in [*telling, self.space.smallest] if self._source.family else self._source.sample():
            for simulator in self.simulators[::-1] if self.subgroups_matter else [next(self._turns)]:
                yield self._prober.attempt(self._probe(sizes), simulator)
        self._try_other_rounding(telling[0])
        if self._source.family:
            by_size = [self._probe(sizes) for sizes in self.space.sweep(_SIMULATED)]
            by_value = [self._probe(sizes, edge) for edge, sizes in zip(EDGES, itertools.cycle(telling))]
            yield from map(self._simulate, _interleaved(by_size[::2], by_size[1::2], by_value))

    def _try_other_rounding(self, sizes: Sizes) -> None:
        for site in self._prober.truncations(self._probe(sizes), self.simulators[0])[:1]:
            self._log.warn(
                f"{place_text(*site)} converts to f16 with no rounding mode, and fails on a device that "
                'rounds toward zero, as Vulkan allows. State one: float_controls=["rte16"]'
            )

    def _large_on_simulator(self) -> Attempts:
        for sizes in self.space.large(_SIMULATED):
            if self.space.volume(sizes) <= _MEDIUM:
                yield self._simulate(self._probe(sizes))

    def _values(self) -> Attempts:
        if not self._source.family:
            self._log.skip("other sizes and values, which only a Family can make")
            return
        first, *rest = self.telling_sizes()[:2]
        mixed = [self.space.around({}, _SIMULATED, turn) for turn in range(4)]
        rows = distinct([first, *self.space.longest(_SMALL), self.space.smallest, *rest, *mixed])
        # By diagonals, so that the first values meet every size before the last values meet the first.
        pairs = sorted(
            itertools.product(enumerate(rows), enumerate(EDGES)), key=lambda p: 3 * p[0][0] + p[1][0]
        )
        for (_, sizes), (_, edge) in pairs:
            yield self._anywhere(self._probe(sizes, edge))

    def _small_sizes(self) -> Attempts:
        """What `check` would try comes first, so that no hunt misses it."""
        sample = [sizes for sizes in self._source.sample() if self.space.volume(sizes) <= _MEDIUM]
        sweep = self.space.sweep(_SMALL) if self._source.family else iter(())
        for sizes in itertools.chain(sample, _interleaved(sweep, sweep, self.space.together(4 * _SMALL))):
            yield self._anywhere(self._probe(sizes))

    def _large_sizes(self) -> Attempts:
        """In ascending order, so that each case's time foretells the next one's."""
        space = self.space
        sample = [sizes for sizes in self._source.sample() if space.volume(sizes) > _MEDIUM]
        ladder = sorted(distinct([*space.large(_SMALL), *space.telling(_MEDIUM), *sample]), key=space.volume)
        for sizes in itertools.chain(ladder, space.sweep(_MEDIUM, least=_SMALL)):
            yield self._anywhere(self._probe(sizes))

    def _repeats(self) -> Attempts:
        probe, digests = self._probe(self.space.telling(_SMALL)[-1]), set()
        for _ in range(_REPEATS * self._log.drives):
            assert self.driver
            attempt = self._prober.attempt(probe, self.driver, again=True)
            yield attempt
            digests |= {attempt.digest} if attempt else set()
        if len(digests) > 1:
            self._log.warn(f"results vary from run to run, within the tolerance ({probe.arguments()})")

    def _validated(self) -> Attempts:
        if not self.driver or not self._log.runs[DRIVER]:
            return
        if self._prober.left < _LAYER_START_SECONDS:
            self._log.skip(f"{LAYER}, for lack of time")
            return
        try:
            layer = Place(under_layer(self.driver.device), ACCESSES)
        except (UnsupportedError, SetupError):
            self._log.skip(f"{LAYER}, which is not installed")
            return
        # Its checks of each access crash lavapipe in many loops, and the simulator has made the same.
        if self.driver.device.info.kind == "cpu" and SIMULATOR not in self._log.refusals:
            layer = replace(layer, validation=CALLS)
        for sizes in (*self.space.telling(_SMALL)[:3], self.space.smallest):
            attempt = self._prober.attempt(self._probe(sizes), layer)
            yield attempt
            layer = layer if attempt else replace(layer, validation=CALLS)

    def _scattered(self) -> Attempts:
        count = round(_SCATTERED_EACH_SECOND * self._prober.budget) if self._source.family else 0
        for turn, edge in zip(range(count), itertools.cycle([None, "mixed", None, *EDGES[:2]])):
            probe = Probe(self.space.scattered(_SMALL, turn), self._seed + 1 + turn, edge)
            simulated = turn % 8 == 7 and self.space.volume(probe.sizes) <= _SIMULATED
            yield self._simulate(probe) if simulated else self._anywhere(probe)

"""The order in which a hunt tries things, and how it shares its effort among them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from vkkit.checking.simulation import place_text
from vkkit.checking.validation import without_access_checks
from vkkit.errors import SetupError, UnsupportedError
from vkkit.hunting.log import DRIVER, LAYER, SIMULATOR
from vkkit.hunting.probe import Probe, Sizes, ascending
from vkkit.hunting.runner import Attempt, Runner
from vkkit.hunting.sizes import Space, distinct, multiples_of
from vkkit.model.edges import EDGES
from vkkit.runtime.device import Device
from vkkit.runtime.job import Job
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
class _Stage:
    name: str
    share: float
    attempts: Attempts
    due: float = 0.0  # the stage that is due first goes next


def _interleaved(*sequences: Iterable[T]) -> Iterator[T]:
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*sequences)))


class Search:
    """Stages take turns by the work that they have done, not by the clock, so the seed decides the order."""

    def __init__(self, runner: Runner, driver: Device | None, owner: Device, seed: int) -> None:
        self._runner, self._subject, self._log, self._seed = runner, runner.subject, runner.log, seed
        self.driver, self._log.drives = driver, driver is not None
        sizes = dict.fromkeys([owner._subgroup_size, *SUBGROUP_SIZES])
        self.simulators = [owner._simulator(size) for size in sizes]
        self._turns = itertools.cycle(self.simulators)
        self.space = Space(self._subject, runner.scale, [], seed)
        self.subgroups_matter = False

    def telling_sizes(self) -> list[dict[str, object]]:
        return self.space.telling(_SIMULATED)

    def _simulate(self, probe: Probe) -> Attempt | None:
        return self._runner.attempt(probe, next(self._turns))

    def _anywhere(self, probe: Probe) -> Attempt | None:
        """On the driver, or on the simulator what the driver cannot run."""
        attempt = self._runner.attempt(probe, self.driver) if self.driver else None
        return self._simulate(probe) if not attempt and not self._log.drives else attempt

    def _probe(self, sizes: Sizes, edge: str | None = None) -> Probe:
        return Probe(sizes, self._seed, edge)

    def first_failure(self) -> Attempt | None:
        runner = self._runner
        for attempt in self._first_look():
            if attempt and not attempt.report.ok:
                return attempt
        stages = [
            _Stage("small cases on the simulator", 0.3, self._on_simulator()),
            _Stage("awkward values", 0.15, self._values()),
            _Stage("small sizes", 0.15, self._small_sizes()),
            _Stage("large sizes", 0.3, self._large_sizes()),
            _Stage("large cases on the simulator", 0.06, self._large_on_simulator(), due=1.0),
            _Stage("repeats", 0.02, self._repeats(), due=1.0),
            _Stage("random cases", 0.04, self._scattered(), due=1.0),
            _Stage(LAYER, 0.2, self._validated(), due=2.5),  # late, as it is slow to start
        ]
        while stages and runner.left > 0:
            stage, before = min(stages, key=lambda stage: stage.due), runner.effort
            runner.stage = stage.name
            outcome = next(stage.attempts, False)
            if outcome is False:
                stages.remove(stage)
            elif isinstance(outcome, Attempt) and not outcome.report.ok:
                return outcome
            stage.due += (runner.effort - before) / stage.share
        if stages:
            self._log.skip(f"for lack of time, the rest of: {', '.join(stage.name for stage in stages)}")
        largest = {name: ascending(list(domain))[-1] for name, domain in self._subject.domains.items()}
        for text in runner.offsets.warnings(runner.scale.forecast(largest).elements):
            self._log.warn(text)
        return None

    def _first_look(self) -> Attempts:
        """What no hunt goes without, however short. The simulator goes first: it cannot hang a GPU."""
        runner, places = self._runner, [self.simulators[0], *filter(None, [self.driver])]
        runner.stage = "the first cases"
        for sizes in distinct([self.space.smallest, *sorted(self._subject.sample(), key=self.space.volume)]):
            for device in places:
                if (attempt := runner.attempt(self._probe(sizes), device, always=True)) and attempt.job:
                    self._learn(attempt.job, attempt)
                yield attempt
            if self._log.runs or runner.left < 0:
                break
        if not self._log.runs:
            raise UnsupportedError("\nnot tried: ".join(["no case could be run", *self._log.not_tried({})]))
        for device in places:
            yield runner.attempt(self._probe(self.telling_sizes()[0]), device)

    def _learn(self, job: Job, attempt: Attempt) -> None:
        """How the kernel divides its work."""
        multiples = multiples_of(job, attempt.report.device.limits)
        self.space = Space(self._subject, self._runner.scale, multiples, self._seed)
        programs = [dispatch.program for dispatch in job.dispatches if not dispatch.program.subgroup_size]
        self.subgroups_matter = any(uses_subgroups(Module.parse(program.spirv)) for program in programs)

    def _on_simulator(self) -> Attempts:
        telling = self.telling_sizes()
        for sizes in [*telling, self.space.smallest] if self._subject.family else self._subject.sample():
            for simulator in self.simulators[::-1] if self.subgroups_matter else [next(self._turns)]:
                yield self._runner.attempt(self._probe(sizes), simulator)
        self._try_other_rounding(telling[0])
        if self._subject.family:
            by_size = [self._probe(sizes) for sizes in self.space.sweep(_SIMULATED)]
            by_value = [self._probe(sizes, edge) for edge, sizes in zip(EDGES, itertools.cycle(telling))]
            yield from map(self._simulate, _interleaved(by_size[::2], by_size[1::2], by_value))

    def _try_other_rounding(self, sizes: Sizes) -> None:
        for site in self._runner.truncations(self._probe(sizes), self.simulators[0])[:1]:
            self._log.warn(
                f"{place_text(site)} converts to f16 with no rounding mode, and fails on a device that "
                'rounds toward zero, as Vulkan allows. State one: float_controls=["rte16"]'
            )

    def _large_on_simulator(self) -> Attempts:
        for sizes in self.space.large(_SIMULATED):
            if self.space.volume(sizes) <= _MEDIUM:
                yield self._simulate(self._probe(sizes))

    def _values(self) -> Attempts:
        if not self._subject.family:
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
        sample = [sizes for sizes in self._subject.sample() if self.space.volume(sizes) <= _MEDIUM]
        sweep = self.space.sweep(_SMALL) if self._subject.family else iter(())
        for sizes in itertools.chain(sample, _interleaved(sweep, sweep, self.space.together(4 * _SMALL))):
            yield self._anywhere(self._probe(sizes))

    def _large_sizes(self) -> Attempts:
        """In ascending order, so that each case's time foretells the next one's."""
        space = self.space
        sample = [sizes for sizes in self._subject.sample() if space.volume(sizes) > _MEDIUM]
        ladder = sorted(distinct([*space.large(_SMALL), *space.telling(_MEDIUM), *sample]), key=space.volume)
        for sizes in itertools.chain(ladder, space.sweep(_MEDIUM, least=_SMALL)):
            yield self._anywhere(self._probe(sizes))

    def _repeats(self) -> Attempts:
        probe, digests = self._probe(self.space.telling(_SMALL)[-1]), set()
        for _ in range(_REPEATS * self._log.drives):
            assert self.driver
            attempt = self._runner.attempt(probe, self.driver, again=True)
            yield attempt
            digests |= {attempt.digest} if attempt else set()
        if len(digests) > 1:
            self._log.warn(f"results vary from run to run, within the tolerance ({probe.arguments()})")

    def _validated(self) -> Attempts:
        if not self.driver or not self._log.runs[DRIVER]:
            return
        if self._runner.left < _LAYER_START_SECONDS:
            self._log.skip(f"{LAYER}, for lack of time")
            return
        try:
            layer = self.driver._validating()
        except (UnsupportedError, SetupError):
            self._log.skip(f"{LAYER}, which is not installed")
            return
        # Its checks of each access crash lavapipe in many loops, and the simulator has made the same.
        if self.driver.info.kind == "cpu" and SIMULATOR not in self._log.refusals:
            layer = without_access_checks(layer)
        for sizes in (*self.space.telling(_SMALL)[:3], self.space.smallest):
            attempt = self._runner.attempt(self._probe(sizes), layer)
            yield attempt
            layer = layer if attempt else without_access_checks(layer)

    def _scattered(self) -> Attempts:
        count = round(_SCATTERED_EACH_SECOND * self._runner.budget) if self._subject.family else 0
        for turn, edge in zip(range(count), itertools.cycle([None, "mixed", None, *EDGES[:2]])):
            probe = Probe(self.space.scattered(_SMALL, turn), self._seed + 1 + turn, edge)
            simulated = turn % 8 == 7 and self.space.volume(probe.sizes) <= _SIMULATED
            yield self._simulate(probe) if simulated else self._anywhere(probe)

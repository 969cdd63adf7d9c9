"""The order in which a hunt tries cases, and how it shares its effort among the stages."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

from vkkit.arguments import WHOLE, Share
from vkkit.errors import SetupError, UnsupportedError
from vkkit.hunting.cases import DRIVER, LAYER, SIMULATOR, CaseKey, RunPlace, Sizes, ascending
from vkkit.hunting.runner import Attempt, Attempts, CaseRunner
from vkkit.hunting.sizes import SizeSpace, distinct, interleaved, multiples_of
from vkkit.hunting.steering import Steering, narrows_floats
from vkkit.model.edges import EDGES
from vkkit.results.tables import listed
from vkkit.runtime.device import Device, simulated_subgroup_size, simulator_beside
from vkkit.runtime.job import Job
from vkkit.runtime.loading import under_layer
from vkkit.runtime.observation import SUBGROUP_SIZES
from vkkit.runtime.seam import ACCESSES, CALLS
from vkkit.spirv.access import uses_subgroups
from vkkit.spirv.module import Module

_SUBGROUP_SIZES = (32, 8, 64, 128)
_TINY, _SMALL, _MEDIUM = 1 << 13, 1 << 15, 1 << 19  # volumes; see CostModel.volume
_RANDOM_CASES_PER_SECOND = 15  # of the budget
_REPEATS = 4
_LAYER_START_SECONDS = 1.5
OTHER_SHARES = "the cases of the other shares"
_INSTEAD = "The simulator has checked the accesses of its own cases"


@dataclass
class _SearchStage:
    name: str
    share: float  # of the effort
    attempts: Attempts
    due: float = 0.0  # its effort so far over its share; the stage with the lowest goes next
    divisible: bool = True  # no case of it depends on how another came out


class Search:
    """Stages take turns by the work that they have done, not by the clock, so the seed decides the order."""

    def __init__(self, runner: CaseRunner, driver: RunPlace | None, owner: Device, seed: int) -> None:
        self._runner, self._source, self._log, self._seed = runner, runner.source, runner.log, seed
        self.driver, self._log.has_driver = driver, driver is not None
        sizes = dict.fromkeys([simulated_subgroup_size(owner), *(() if runner.vendor else _SUBGROUP_SIZES)])
        self.simulators = [RunPlace(simulator_beside(owner, size)) for size in sizes]
        self._simulator_cycle = itertools.cycle(self.simulators)
        self.space = SizeSpace(self._source, runner.costs, [], seed)
        self.uses_subgroups = self._narrows = False
        self._steering = Steering()

    def boundary_sizes(self) -> list[dict[str, object]]:
        return self.space.across_boundaries(_TINY)

    @cached_property
    def _draws(self) -> bool:
        """Whether cases can have awkward values. Some small ones may need no values at all."""
        smallest = self.space.smallest
        by_choice = ({**smallest, name: value} for name, value in self.space.choices())
        return any(map(self._source.draws, [smallest, *self.boundary_sizes(), *by_choice]))

    def _simulate(self, key: CaseKey) -> Attempt | None:
        return self._runner.attempt(key, next(self._simulator_cycle))

    def _run(self, key: CaseKey) -> Attempt | None:
        """Run on the driver, or on the simulator if there is no driver or it has refused a case."""
        attempt = self._runner.attempt(key, self.driver) if self.driver else None
        return self._simulate(key) if not attempt and not self._log.has_driver else attempt

    def _key(self, sizes: Sizes, edge: str | None = None) -> CaseKey:
        return CaseKey(sizes, self._seed, edge)

    def first_failure(self, share: Share) -> Attempt | None:
        runner = self._runner
        for attempt in self._first_cases():
            if attempt and not attempt.report.ok:
                return attempt
        stages = [
            _SearchStage("small cases on the simulator", 0.3, self._on_simulator()),
            _SearchStage("awkward values", 0.15, self._edge_values()),
            _SearchStage("the worst conforming device", 0.15, self._on_worst_device()),
            _SearchStage("small sizes", 0.15, self._small_sizes()),
            _SearchStage("large sizes", 0.3, self._large_sizes()),
            _SearchStage(
                "errors that grow with size and values", 0.25, self._growing_errors(), 0.5, divisible=False
            ),
            _SearchStage("large cases on the simulator", 0.06, self._large_on_simulator(), due=1.0),
            _SearchStage("repeats", 0.02, self._repeats(), due=1.0, divisible=False),
            _SearchStage("random cases", 0.04, self._random_cases(), due=1.0),
            _SearchStage(
                LAYER, 0.2, self._validated(), due=2.5, divisible=False
            ),  # late, as it is slow to start
        ]
        while stages and runner.seconds_left > 0:
            stage, before = min(stages, key=lambda stage: stage.due), runner.effort
            runner.stage, runner.share = stage.name, share if stage.divisible else WHOLE
            outcome = next(stage.attempts, False)
            runner.share = WHOLE
            if outcome is False:
                stages.remove(stage)
            elif isinstance(outcome, Attempt) and not outcome.report.ok:
                return outcome
            elif isinstance(outcome, Attempt):
                self._steering.note(outcome)
            stage.due += (runner.effort - before) / stage.share
        if share != WHOLE:
            self._log.skip(OTHER_SHARES)
        if stages:
            self._log.skip(f"for lack of time, the rest of: {', '.join(stage.name for stage in stages)}")
        if (
            self.uses_subgroups
            and not runner.vendor
            and (others := sorted({*SUBGROUP_SIZES} - self._log.subgroup_sizes))
        ):
            self._log.skip(f"subgroup size {listed(others)}")
        largest = {name: ascending(list(domain))[-1] for name, domain in self._source.domains.items()}
        self._log.warnings += runner.offsets.warnings(runner.costs.forecast(largest).elements)
        return None

    def _first_cases(self) -> Attempts:
        """These run whatever the budget. The simulator goes first, since it cannot hang a GPU."""
        runner, drivers = self._runner, [*filter(None, [self.driver])]
        runner.stage = "the first cases"
        for sizes in distinct([self.space.smallest, *sorted(self._source.sample(), key=self.space.volume)]):
            for place in (self.simulators[0], *drivers):
                if (attempt := self._first_attempt(self._key(sizes), place)) and attempt.plan:
                    self._inspect_job(attempt.plan, attempt)
                yield attempt
            if self._log.runs or runner.seconds_left < 0:
                break
        if not self._log.runs and not self._log.timed_out:
            raise UnsupportedError("\nnot tried: ".join(["no case could be run", *self._log.not_tried({})]))
        for place in (self.simulators[0], *drivers):
            yield runner.attempt(self._key(self.boundary_sizes()[0]), place)

    def _first_attempt(self, key: CaseKey, place: RunPlace) -> Attempt | None:
        """A small workgroup may be whole subgroups only at the smallest size, which then takes the lead."""
        attempt = self._runner.attempt(key, place, any_size=True)
        if not attempt and place.simulated and SIMULATOR in self._log.refusals:
            smallest = min(self.simulators, key=lambda one: simulated_subgroup_size(one.device))
            if attempt := self._runner.attempt(key, smallest, any_size=True):
                self.simulators.sort(key=lambda one: one is not smallest)
        return attempt

    def _inspect_job(self, job: Job, attempt: Attempt) -> None:
        """Learn the multiples at which the kernel divides its work, and what it does that needs care."""
        multiples = multiples_of(job, attempt.report.device.limits)
        self.space = SizeSpace(self._source, self._runner.costs, multiples, self._seed)
        self._narrows = any(narrows_floats(Module.parse(one.program.spirv)) for one in job.dispatches)
        programs = {dispatch.program for dispatch in job.dispatches if not dispatch.program.subgroup_size}
        self.uses_subgroups = any(uses_subgroups(Module.parse(program.spirv)) for program in programs)

    def _on_simulator(self) -> Attempts:
        boundary = self.boundary_sizes()
        for sizes in [*boundary, self.space.smallest] if self._source.family else self._source.sample():
            for simulator in self.simulators[::-1] if self.uses_subgroups else [next(self._simulator_cycle)]:
                yield self._runner.attempt(self._key(sizes), simulator)
        if self._source.family:
            by_size = [self._key(sizes) for sizes in self.space.sweep(_TINY)]
            edges = EDGES if self._draws else ()
            by_value = [self._key(sizes, edge) for edge, sizes in zip(edges, itertools.cycle(boundary))]
            yield from map(self._simulate, interleaved(by_size[::2], by_size[1::2], by_value))

    def _on_worst_device(self) -> Attempts:
        """Awkward values strain its arithmetic, and large sizes its 16-bit integers."""
        place = replace(self.simulators[0], worst=True)
        keys = list(map(self._key, self.boundary_sizes() if self._source.family else self._source.sample()))
        if self._source.family:
            edges = dict.fromkeys(
                ["halves", "ends", "magnitudes", "fractions", *EDGES] if self._draws else []
            )
            by_value = [replace(key, edge=edge) for edge, key in zip(edges, itertools.cycle(keys))]
            large = map(self._key, distinct([*self.space.longest(_SMALL), *self.space.longest(4 * _SMALL)]))
            by_choice = [self._key({**keys[0].sizes, name: value}) for name, value in self.space.choices()]
            first = [keys[0], *by_value[:3], self._key(self.space.smallest)]
            keys = [*first, *interleaved(by_choice, by_value[3:], keys[1:], large)]
        for key in keys:
            yield self._runner.attempt(key, place)

    def _large_on_simulator(self) -> Attempts:
        for sizes in self.space.large(_TINY):
            if self.space.volume(sizes) <= _MEDIUM:
                yield self._simulate(self._key(sizes))

    def _edge_values(self) -> Attempts:
        if not self._source.family:
            self._log.skip("other sizes and values, which only a Family can make")
            return
        if not self._draws:
            self._log.skip("awkward values, since the family takes none of its values from `draw`")
            return
        first, *rest = self.boundary_sizes()[:2]
        mixed = [self.space.complete({}, _TINY, turn) for turn in range(4)]
        rows = distinct([first, *self.space.longest(_SMALL), self.space.smallest, *rest, *mixed])
        # Go through the table of sizes and edge values by diagonals, so that a short hunt varies both.
        cells = itertools.product(range(len(rows)), range(len(EDGES)))
        for row, column in sorted(cells, key=lambda cell: 3 * cell[0] + cell[1]):
            yield self._run(self._key(rows[row], EDGES[column]))

    def _small_sizes(self) -> Attempts:
        """What `check` would try comes first, so that no hunt misses it."""
        sample = [sizes for sizes in self._source.sample() if self.space.volume(sizes) <= _MEDIUM]
        sweep = self.space.sweep(_SMALL) if self._source.family else iter(())
        # `sweep` is given twice, so that it supplies two of every three cases.
        small = interleaved(sweep, sweep, self.space.all_near_multiples(4 * _SMALL))
        for sizes in itertools.chain(sample, small):
            yield self._run(self._key(sizes))

    def _large_sizes(self) -> Attempts:
        """In ascending order, so that each case's time helps to forecast the next one's."""
        space = self.space
        sample = [sizes for sizes in self._source.sample() if space.volume(sizes) > _MEDIUM]
        large = distinct([*space.large(_SMALL), *space.across_boundaries(_MEDIUM), *sample])
        for sizes in itertools.chain(sorted(large, key=space.volume), space.sweep(_MEDIUM, _SMALL)):
            yield self._run(self._key(sizes))

    def _growing_errors(self) -> Attempts:
        if self._draws:
            simulate = self._simulate if self._narrows else None
            yield from self._steering.attempts(self.space, self._run, simulate, self._seed)

    def _repeats(self) -> Attempts:
        """Run one case several times on the driver, and warn if its outputs differ."""
        if not self.driver or not self._log.has_driver:
            return
        key, digests = self._key(self.space.across_boundaries(_SMALL)[-1]), set()
        for _ in range(_REPEATS):
            yield (attempt := self._runner.attempt(key, self.driver, again=True))
            if attempt:
                digests.add(attempt.digest)
        if len(digests) > 1:
            self._log.warnings.append(f"results vary from run to run, within the tolerance ({key})")

    def _validated(self) -> Attempts:
        if not self.driver or not self._log.runs[DRIVER]:
            return
        if self._runner.seconds_left < _LAYER_START_SECONDS:
            self._log.skip(f"{LAYER}, for lack of time")
            return
        try:
            layer = RunPlace(under_layer(self.driver.device), ACCESSES)
        except (UnsupportedError, SetupError):
            self._log.skip(f"{LAYER}, which is not installed")
            return
        # The layer's access checks crash lavapipe in many loops, and the simulator makes the same checks.
        if self.driver.device.info.kind == "cpu" and SIMULATOR not in self._log.refusals:
            layer = replace(layer, validation=CALLS)
            self._log.skip(f"{LAYER}'s checks of each access, which can crash a CPU driver. {_INSTEAD}")
        for sizes in distinct([*self.space.across_boundaries(_SMALL)[:3], self.space.smallest]):
            yield (attempt := self._runner.attempt(self._key(sizes), layer))
            if not attempt and layer.validation == ACCESSES:  # those checks may have crashed the driver
                layer = replace(layer, validation=CALLS)
                self._log.skip(f"{LAYER}'s checks of each access, after a case did not finish under them")

    def _random_cases(self) -> Attempts:
        count = round(_RANDOM_CASES_PER_SECOND * self._runner.budget) if self._source.family else 0
        edges = [None, "mixed", None, *EDGES[:2]] if self._draws else [None]
        for turn, edge in zip(range(count), itertools.cycle(edges)):
            key = CaseKey(self.space.random_sizes(_SMALL, turn), self._seed + 1 + turn, edge)
            simulated = turn % 8 == 7 and self.space.volume(key.sizes) <= _TINY
            yield self._simulate(key) if simulated else self._run(key)

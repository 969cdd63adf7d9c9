"""The order in which a hunt tries things, and how it shares its time among them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from vkkit.errors import SetupError, UnsupportedError
from vkkit.hunting.probe import Probe, Sizes
from vkkit.hunting.runner import Attempt, Runner
from vkkit.hunting.sizes import Space, multiples_of, volume
from vkkit.model.edges import EDGES
from vkkit.runtime.device import Device
from vkkit.runtime.job import Job
from vkkit.spirv.module import Module

SUBGROUP_SIZES = (32, 8, 64, 128)
# Volumes, which are products of sizes.
_SIMULATED, _SMALL, _MEDIUM = 1 << 13, 1 << 15, 1 << 19
_SCATTERED_EACH_SECOND = 15  # of the budget
_REPEATS = 4
_LAYER_START_SECONDS = 1.5
Attempts = Iterator[Attempt | None]


def uses_subgroups(job: Job) -> bool:
    modules = (Module.parse(dispatch.program.spirv) for dispatch in job.dispatches)
    return any("GroupNonUniform" in name for module in modules for name in module.capabilities)


class Search:
    """The sequence depends on the seed alone. The clock decides only how far each stage gets."""

    def __init__(self, runner: Runner, driver: Device | None, owner: Device, seed: int) -> None:
        self._runner, self._subject, self._log, self._seed = runner, runner.subject, runner.log, seed
        self.driver = driver
        sizes = dict.fromkeys([owner._subgroup_size, *SUBGROUP_SIZES])
        self.simulators = [owner._simulator(size) for size in sizes]
        self._turns = itertools.cycle(self.simulators)
        self.space = Space(self._subject.domains, [], seed)
        self.subgroups_matter = True

    def _simulate(self, probe: Probe) -> Attempt | None:
        return self._runner.attempt(probe, next(self._turns))

    def _anywhere(self, probe: Probe) -> Attempt | None:
        """On the driver, or on the simulator what the driver cannot run."""
        attempt = self.driver and self._runner.attempt(probe, self.driver)
        if attempt is None and (not self.driver or "the driver" in self._log.refusals):
            return (
                self._simulate(probe)
                if volume(probe.sizes) <= max(_MEDIUM, volume(self.space.smallest))
                else None
            )
        return attempt

    def _probe(self, sizes: Sizes, edge: str | None = None) -> Probe:
        return Probe(sizes, self._seed, edge)

    def first_failure(self) -> Attempt | None:
        runner = self._runner
        if failure := self._first_look():
            return failure
        stages = [
            ("the simulator", 0.25, self._on_simulator()),
            ("awkward values", 0.15, self._values()),
            ("small sizes", 0.17, self._small_sizes()),
            ("large sizes", 0.25, self._large_sizes()),
            ("repeats", 0.02, self._repeats()),
            ("the validation layer", 0.06, self._validated()),
            ("random cases", 0.0, self._scattered()),
        ]
        # Each stage has its share first. Those that want more then divide what the others left.
        for spare in (False, True):
            unfinished = []
            for i, (runner.stage, share, attempts) in enumerate(stages):
                seconds = runner.left / (len(stages) - i) if spare else share * runner.budget
                deadline = min(runner.budget, runner.elapsed + seconds)
                while runner.elapsed < deadline:
                    attempt = next(attempts, False)
                    if attempt is False:
                        break
                    if isinstance(attempt, Attempt) and not attempt.report.ok:
                        return attempt
                else:
                    unfinished.append((runner.stage, share, attempts))
            stages = unfinished
        if stages:
            self._log.skip(f"for lack of time, some or all of: {', '.join(name for name, _, _ in stages)}")
        return None

    def _first_look(self) -> Attempt | None:
        """Run the smallest case that can be run, and learn from it how the kernel divides its work."""
        self._runner.stage = "the smallest case"
        for sizes in [self.space.smallest, *sorted(self._subject.sample(), key=volume)]:
            if attempt := self._anywhere(self._probe(sizes)):
                if attempt.job:
                    self._learn(attempt)
                return None if attempt.report.ok else attempt
            if self._runner.left < 0:
                break
        reasons = self._log.not_tried({})
        raise UnsupportedError("no case could be run:\n" + "\n".join(reasons))

    def _learn(self, attempt: Attempt) -> None:
        assert attempt.job
        multiples = multiples_of(attempt.job, attempt.report.device.limits)
        self.space = Space(self._subject.domains, multiples, self._seed)
        required = all(dispatch.program.subgroup_size for dispatch in attempt.job.dispatches)
        self.subgroups_matter = uses_subgroups(attempt.job) and not required

    def telling_sizes(self, room: int = _SIMULATED) -> list[Sizes]:
        """A few cases that between them cross most of the kernel's boundaries."""
        found = [*self.space.awkward(room)] or [self.space.around({}, room) for _ in range(2)]
        return list({repr(sizes): sizes for sizes in found}.values())

    def _on_simulator(self) -> Attempts:
        telling = self.telling_sizes()
        for sizes in [self.space.smallest, *telling]:
            for simulator in self.simulators if self.subgroups_matter else [next(self._turns)]:
                yield self._runner.attempt(self._probe(sizes), simulator)
        # What `check` would try comes early, so that no hunt misses it.
        for sizes in self._subject.sample():
            yield self._anywhere(self._probe(sizes)) if volume(sizes) <= _MEDIUM else None
        by_size = [self._probe(sizes) for sizes in self.space.sweep(_SIMULATED)]
        edges = EDGES if self._subject.family else ()
        by_value = [self._probe(sizes, edge) for edge, sizes in zip(edges, itertools.cycle(telling))]
        for probe in filter(
            None, itertools.chain(*itertools.zip_longest(by_size[::2], by_size[1::2], by_value))
        ):
            yield self._simulate(probe)
        if not self._subject.family:
            for sizes, simulator in itertools.product(self._subject.sample(), self.simulators):
                yield self._runner.attempt(self._probe(sizes), simulator)
        for sizes in self.space.large(_SIMULATED):
            yield self._simulate(self._probe(sizes)) if volume(sizes) <= _MEDIUM else None

    def _values(self) -> Attempts:
        if not self._subject.family:
            self._log.skip("other sizes and values, which only a Family can make")
            return
        telling = self.telling_sizes()[:2]
        for sizes in (*telling, *(self.space.around({}, _SIMULATED) for _ in range(4)), self.space.smallest):
            for edge in EDGES:
                yield self._anywhere(self._probe(sizes, edge))

    def _small_sizes(self) -> Attempts:
        for sizes in itertools.chain(self.telling_sizes(_MEDIUM), self.space.sweep(_SMALL)):
            yield self._anywhere(self._probe(sizes))

    def _large_sizes(self) -> Attempts:
        """In ascending order, so that each case's time foretells the next one's."""
        sample = [sizes for sizes in self._subject.sample() if volume(sizes) > _MEDIUM]
        for sizes in sorted([*self.space.large(_SMALL), *sample], key=volume):
            probe = self._probe(sizes)
            if volume(sizes) <= _MEDIUM or self._log.forecast(probe) < self._runner.left * 0.7:
                yield self._anywhere(probe)
            else:
                self._log.skip("sizes too large for the budget", probe.arguments())
        for sizes in self.space.sweep(_MEDIUM, least=_SMALL):
            yield self._anywhere(self._probe(sizes))

    def _repeats(self) -> Attempts:
        if not self.driver:
            return
        probe, digests = self._probe(self.telling_sizes(_SMALL)[-1]), set()
        for _ in range(_REPEATS):
            attempt = self._runner.attempt(probe, self.driver)
            yield attempt
            digests |= {attempt.digest} if attempt else set()
        if len(digests) > 1:
            self._log.warnings.append(
                f"results vary from run to run, within the tolerance ({probe.arguments()})"
            )

    def _validated(self) -> Attempts:
        if not self.driver or not self._log.on_driver:
            return
        if self._runner.left < _LAYER_START_SECONDS:
            self._log.skip("the validation layer, for lack of time")
            return
        try:
            layer = self.driver._validating()
        except (UnsupportedError, SetupError):
            self._log.skip("the validation layer, which is not installed")
            return
        for sizes in (*self.telling_sizes(_SMALL), self.space.smallest):
            yield self._runner.attempt(self._probe(sizes), layer)

    def _scattered(self) -> Attempts:
        count = round(_SCATTERED_EACH_SECOND * self._runner.budget) if self._subject.family else 0
        for i, edge in zip(range(count), itertools.cycle([None, "mixed", None, *EDGES[:2]])):
            probe = replace(self._probe(self.space.scattered(_SMALL), edge), seed=self._seed + 1 + i)
            yield (
                self._simulate(probe)
                if i % 8 == 7 and volume(probe.sizes) <= _SIMULATED
                else self._anywhere(probe)
            )

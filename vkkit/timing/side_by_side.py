"""Timing kernels and Python functions in turns, so that nothing but their code tells them apart.

Sampling goes in blocks. A block loads every kernel anew and samples them all, each time in a random order.
So whatever favours one of two equal kernels in a block is as likely to favour the other in the next, and an
interval over blocks covers it. Only the batch lasts through all blocks, so it must favour neither.
"""

from __future__ import annotations

import itertools
import random
import time
from collections.abc import Callable, Sequence

import numpy as np

from vkkit.timing.clock import at_full_clock
from vkkit.timing.peers import Peer
from vkkit.timing.sampler import MAX_ROUND_SAMPLES, ROUND_SECONDS, JobSampler, wanted_batch
from vkkit.timing.statistics import FEWEST_BLOCKS, Blocks, settled

Contender = JobSampler | Peer
Samples = list[list[float]]  # the microseconds of one run, for each contender and each turn
_FAR_APART = 2  # a ratio of times that no difference in batch can undo
_TRIAL_TURNS = 12  # two equal kernels keep one order in all of these turns 1 time in 2,048


class SideBySide:
    """In one turn, each contender gives one sample."""

    def __init__(self, contenders: Sequence[Contender], mode: str) -> None:
        """The samplers must be those of all the jobs of one stopwatch."""
        self._contenders = contenders
        self._samplers = [found for found in contenders if isinstance(found, JobSampler)]
        self._peers = [found for found in contenders if isinstance(found, Peer)]
        self._random = random.Random()
        self._turn_seconds = 0.0  # on the host's clock, in the latest round
        # If contenders evict each other's data from the cache, a warm sample needs an untimed run first.
        shared = all(sampler.stopwatch.share_buffers for sampler in self._samplers) and not self._peers
        self._lead_in = int(mode == "warm" and not shared)

    def run(self, budget: float) -> tuple[Sequence[Blocks], str]:
        """Each contender's blocks, and what ended the sampling. The first contender is the baseline."""
        if not self._samplers:
            return self._run(budget)
        return at_full_clock(self._samplers[0].stopwatch, lambda: self._run(budget))

    def _run(self, budget: float) -> tuple[Sequence[Blocks], str]:
        deadline = time.perf_counter() + budget
        self._set_batches()
        longest = budget / FEWEST_BLOCKS / 4  # leaves time for loading, and for more blocks than the fewest
        return take_blocks(lambda: self._block(longest), lambda: time.perf_counter() < deadline)

    def _set_batches(self) -> None:
        for contender in self._contenders:
            contender.batch = 1
        turns: list[dict[Contender, float]] = []
        while True:
            turns.append({one: taken for one, (taken,) in zip(self._contenders, self._round(1), strict=True)})
            batches: dict[Contender, int] = {}
            kinds: tuple[Sequence[Contender], ...] = self._samplers, self._peers  # each has its own clock
            for kind in kinds:
                times = [[turn[one] for turn in turns] for one in kind]
                batches |= zip(kind, fair_batches(times, [one.most_runs for one in kind]), strict=True)
            # Slow kernels need no batches, and more turns of them would be dear.
            if len(turns) == _TRIAL_TURNS or (len(turns) > 1 and set(batches.values()) == {1}):
                break
        for contender, batch in batches.items():
            contender.batch = batch
        self._turn_seconds *= max(batches.values())

    def _block(self, longest: float) -> Samples:
        """Load the kernels anew, and sample for a round, or for as long as the loading took."""
        started = time.perf_counter()
        if self._samplers and len(self._contenders) > 1:
            jobs = range(len(self._samplers))
            self._samplers[0].stopwatch.reload(self._random.sample(jobs, len(jobs)))
        seconds = min(longest, max(ROUND_SECONDS, time.perf_counter() - started))
        most = MAX_ROUND_SAMPLES // len(self._contenders)
        fewest = 2 if self._turn_seconds < ROUND_SECONDS else 1  # a short kernel's first sample runs slow
        return self._round(max(fewest, min(most, int(seconds / self._turn_seconds))))

    def _round(self, turns: int) -> Samples:
        for sampler in self._samplers:  # so that copying buffers does not count towards a turn's time
            sampler.stopwatch.record(sampler.sample._replace(lead_in=self._lead_in))
        started = time.perf_counter()
        taken: dict[Contender, list[float]] = {}
        parties: list[Peer | None] = [None, *self._peers]  # None stands for all kernels, in one submission
        for peer in self._random.sample(parties, len(parties)):
            taken |= {peer: peer.take(turns)} if peer else self._submit(turns)
        self._turn_seconds = (time.perf_counter() - started) / turns
        return [taken[contender] for contender in self._contenders]

    def _submit(self, turns: int) -> dict[Contender, list[float]]:
        samplers = self._samplers
        order = [sampler for _ in range(turns) for sampler in self._random.sample(samplers, len(samplers))]
        samples = [sampler.sample._replace(lead_in=self._lead_in) for sampler in order]
        taken: dict[Contender, list[float]] = {sampler: [] for sampler in samplers}
        for sampler, time_us in zip(order, samplers[0].stopwatch.time(samples) if order else [], strict=True):
            taken[sampler].append(time_us)
        return taken


def fair_batches(times: Samples, most_runs: Sequence[int]) -> list[int]:
    """A batch for each contender, from the times of single runs that they took in turns.

    The batch changes the time of a run: it divides the cost of the timestamps, and on a busy machine a
    longer sample is interrupted more often. So contenders get the same batch, unless they were far apart in
    every turn.
    """
    fastest_first = sorted(range(len(times)), key=lambda i: np.median(times[i]))
    groups = [fastest_first[:1]] if times else []
    for faster, slower in itertools.pairwise(fastest_first):
        if np.all(np.divide(times[slower], _FAR_APART) > times[faster]):
            groups.append([])
        groups[-1].append(slower)
    batches = [1] * len(times)
    for group in groups:
        common = min(wanted_batch(min(times[i]), most_runs[i]) for i in group)
        for i in group:
            batches[i] = common
    return batches


def take_blocks(block: Callable[[], Samples], time_left: Callable[[], bool]) -> tuple[Sequence[Blocks], str]:
    """Take blocks until more would add little, or time is up. Returns each contender's, and which it was."""
    taken: list[Samples] = []
    next_look = FEWEST_BLOCKS
    while len(taken) < FEWEST_BLOCKS or time_left():
        taken.append(block())
        if len(taken) == next_look:
            next_look = next_look * 3 // 2  # look rarely, since each look may give a false verdict
            baseline, *others = zip(*taken, strict=True)
            if all(settled(baseline, other) for other in others):
                return [baseline, *others], "precision"
    return list(zip(*taken, strict=True)), "budget"

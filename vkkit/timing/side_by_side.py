"""Timing kernels and Python functions in turns, so that drift affects them all alike."""

from __future__ import annotations

import random
import time
from collections.abc import Sequence

from vkkit.timing.clock import at_full_clock
from vkkit.timing.peers import Peer
from vkkit.timing.sampler import MAX_ROUND_SAMPLES, ROUND_SECONDS, WARM_UP_SECONDS, Sampler
from vkkit.timing.statistics import settled

Contender = Sampler | Peer
_FEWEST_SAMPLES = 12  # whatever the budget: with fewer than 8, no 99% interval exists
_MIN_ROUNDS = 4


class SideBySide:
    """Sample i of each contender is taken at about the same time, in a new random order."""

    def __init__(self, contenders: Sequence[Contender], mode: str) -> None:
        """All samplers must use the same stopwatch."""
        self._contenders = contenders
        self._samplers = [found for found in contenders if isinstance(found, Sampler)]
        self._peers = [found for found in contenders if isinstance(found, Peer)]
        self._random = random.Random()
        # If contenders evict each other's data from the cache, a warm sample needs an untimed run first.
        shared = all(sampler.stopwatch.share_buffers for sampler in self._samplers) and not self._peers
        self._lead_in = int(mode == "warm" and not shared)

    def run(self, budget: float) -> tuple[list[list[float]], str]:
        """Each contender's samples, and what ended the sampling. The first contender is the baseline."""
        if not self._samplers:
            return self._run(budget)
        return at_full_clock(self._samplers[0].stopwatch, lambda: self._run(budget))

    def _calibrate(self) -> None:
        for contender in self._contenders:
            contender.calibrate()
        # Kernels of similar speed get one batch size, so that the timestamps' cost is the same for each.
        common = min((sampler.wanted_batch for sampler in self._samplers), default=1)
        for sampler in self._samplers:
            sampler.set_batch(common if sampler.wanted_batch <= 2 * common else sampler.wanted_batch)

    def _run(self, budget: float) -> tuple[list[list[float]], str]:
        self._calibrate()
        started = time.perf_counter()
        while time.perf_counter() + self._seconds < started + min(WARM_UP_SECONDS, budget / 5):
            self._round()
        samples: list[list[float]] = [[] for _ in self._contenders]
        rounds, next_test = 0, _FEWEST_SAMPLES
        while len(samples[0]) < _FEWEST_SAMPLES or time.perf_counter() < started + budget:
            for kept, taken in zip(samples, self._round(), strict=True):
                kept += taken
            rounds += 1
            if rounds >= _MIN_ROUNDS and len(samples[0]) >= next_test:
                next_test = len(samples[0]) * 3 // 2  # test rarely, since each test may give a false verdict
                if all(settled(samples[0], other) for other in samples[1:]):
                    return samples, "precision"
        return samples, "budget"

    @property
    def _seconds(self) -> float:
        return sum(contender.seconds for contender in self._contenders)

    def _round(self) -> list[list[float]]:
        count = max(1, min(MAX_ROUND_SAMPLES // len(self._contenders), int(ROUND_SECONDS / self._seconds)))
        taken: dict[Contender, list[float]] = {}
        turns: list[Peer | None] = [None, *self._peers]  # None stands for all kernels, in one submission
        for peer in self._random.sample(turns, len(turns)):
            taken |= {peer: peer.take(count)} if peer else self._submit(count)
        return [taken[contender] for contender in self._contenders]

    def _submit(self, count: int) -> dict[Contender, list[float]]:
        samplers = self._samplers
        order = [sampler for _ in range(count) for sampler in self._random.sample(samplers, len(samplers))]
        samples = [sampler.sample._replace(lead_in=self._lead_in) for sampler in order]
        taken: dict[Contender, list[float]] = {sampler: [] for sampler in samplers}
        for sampler, time_us in zip(order, samplers[0].stopwatch.time(samples) if order else [], strict=True):
            taken[sampler].append(time_us)
        return taken

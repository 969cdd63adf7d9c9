"""The commands that make up one timed sample of a kernel."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.chain import Chain, Runnable
from vkkit.model.launch import Ready, load
from vkkit.runtime.device import Device, DeviceLike, as_device
from vkkit.runtime.job import Buffer, Job
from vkkit.runtime.seam import Command, Pass
from vkkit.runtime.session import Session

MODES = ("warm", "cold")
# A pair of timestamps costs 2 to 5 us on a GPU, so a sample should last about a hundred times that.
SAMPLE_MICROSECONDS = 250.0
MAX_BATCH = 256
_MAX_REPLICAS = 32
# Copies must all fit the cache to be warm; cold ones must merely fit the device.
_REPLICA_BYTES = {"warm": 8 << 20, "cold": 512 << 20}
FLUSH_BYTES = {"discrete": 256 << 20, "other": 96 << 20}  # twice the largest caches
WARM_UP_SECONDS = 0.03
ROUND_SECONDS = 0.008
MAX_PASSES = 512  # in one submission


def require_mode(mode: str) -> None:
    if mode not in MODES:
        raise UsageError(f"mode is {' or '.join(map(repr, MODES))}, not {mode!r}")


def timing_device(given: DeviceLike, runnables: Iterable[Runnable]) -> Device:
    """Left to choose, take the direct back end: wgpu adds checks that can triple a loop's time."""
    device = as_device(given)
    if device.backend == "sim":
        raise UsageError("the simulator checks shaders and cannot time them; use a real device")
    if device.backend != "auto":
        return device
    kernels = [k for r in runnables for k in (r.steps.values() if isinstance(r, Chain) else [r])]
    return device._pinned("wgpu" if any(k.compiler == "naga" for k in kernels) else device.info.backend)


def flush_commands(session: Session) -> list[Command]:
    """Writing a large buffer pushes everything else out of the device's caches."""
    size = FLUSH_BYTES.get(session.info.kind, FLUSH_BYTES["other"])
    return session.load(Job((Buffer(size, (), 0x01010101, 0, True),), ())).reset


class Sampler:
    """A sample is `batch` runs between two timestamps, each on inputs that no earlier run has changed."""

    def __init__(self, ready: Ready, mode: str, timeout: float) -> None:
        self.ready, self._mode, self._timeout = ready, mode, timeout
        buffers = ready.plan.job.buffers
        self._restored = [
            i for i, b in enumerate(buffers) if b.written and any(s.data is not None for s in b.segments)
        ]
        self._flush = flush_commands(ready.session) if mode == "cold" else []
        self._copies = [ready.loaded]
        self.batch = 1
        self.commands = self._commands()
        # Some drivers compile at the first dispatch.
        self.submit([*ready.loaded.reset, Pass(ready.loaded.launches)])
        self.seconds = 0.0  # on the host's clock, for one sample
        self.estimate = 0.0  # microseconds for one run

    def submit(self, commands: list[Command]) -> list[float]:
        return self.ready.session.submit(commands, self._timeout)

    def take(self, count: int) -> list[float]:
        """Microseconds for one run, from each of `count` samples."""
        started = time.perf_counter()
        samples = self.ready.session.submit(self.commands * count, self._timeout * count)
        self.seconds = (time.perf_counter() - started) / count
        return [sample / self.batch for sample in samples]

    def take_round(self) -> list[float]:
        return self.take(min(MAX_PASSES, max(1, int(ROUND_SECONDS / self.seconds))))

    def calibrate(self) -> None:
        self.estimate = self.take(1)[0]
        if self.seconds < ROUND_SECONDS:
            self.estimate = float(np.median(self.take(3)))

    @property
    def wanted_batch(self) -> int:
        most = MAX_BATCH
        if apart := self._apart():
            size = sum(self.ready.plan.job.buffers[i].size for i in apart)
            most = max(1, min(_MAX_REPLICAS, _REPLICA_BYTES[self._mode] // size))
        return min(most, math.ceil(SAMPLE_MICROSECONDS / max(self.estimate, 0.1)))

    def _apart(self) -> list[int]:
        """The buffers of which each run in a batch needs a copy of its own."""
        return list(range(len(self.ready.plan.job.buffers))) if self._mode == "cold" else self._restored

    def set_batch(self, batch: int) -> None:
        if batch == self.batch:
            return
        self.batch = batch
        if apart := self._apart():
            replicas = [
                load(self.ready.session, self.ready.plan, replica, apart).loaded
                for replica in range(1, batch)
            ]
            self._copies = [self.ready.loaded, *replicas]
            self.submit([command for copy in replicas for command in copy.reset])
        self.commands = self._commands()
        self.calibrate()

    def preparation(self) -> list[Command]:
        """What goes before a sample, untimed."""
        return [
            *(command for copy in self._copies for i in self._restored for command in copy.resets[i]),
            *self._flush,
        ]

    def _commands(self) -> list[Command]:
        runs = (self._copies[i % len(self._copies)] for i in range(self.batch))
        return [
            *self.preparation(),
            Pass(tuple(launch for run in runs for launch in run.launches), timed=True),
        ]

    def steps(self, count: int) -> dict[str, float]:
        """The median of each step of a chain, between timestamps of its own."""
        launches = self.ready.loaded.launches
        commands = [*self.preparation(), *(Pass((launch,), timed=True) for launch in launches)]
        count = max(1, min(count, MAX_PASSES // len(launches)))
        samples = np.reshape(self.ready.session.submit(commands * count, self._timeout * count), (count, -1))
        labels = [dispatch.label for dispatch in self.ready.plan.job.dispatches]
        return dict(zip(labels, np.median(samples, axis=0).tolist(), strict=True))

"""Sizing the samples of one job: how many runs in each, and how many in one submission."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.chain import Runnable
from vkkit.model.plan import Plan, one_backend
from vkkit.runtime.device import Device, DeviceLike, as_device
from vkkit.runtime.session import Loaded
from vkkit.runtime.stopwatch import Sample, Stopwatch

MODES = ("warm", "cold")
# A pair of timestamps costs 2 to 5 us on a GPU, so a sample should last about a hundred times that.
SAMPLE_MICROSECONDS = 250.0
WARM_UP_SECONDS = 0.03
ROUND_SECONDS = 0.008  # a round is the samples of one submission
MAX_ROUND_SAMPLES = 512


def require_mode(mode: str) -> None:
    if mode not in MODES:
        raise UsageError(f"mode is {' or '.join(map(repr, MODES))}, not {mode!r}")


def timing_device(given: DeviceLike, runnables: Iterable[Runnable]) -> Device:
    """The device, with the one back end on which all of a call's samples are taken."""
    device = as_device(given)
    if not device.abilities.driver:
        raise UsageError("the simulator checks shaders and cannot time them; use a real device")
    return one_backend(device, runnables)


def wanted_batch(microseconds: float, most: int) -> int:
    """How many runs of this length make a sample last SAMPLE_MICROSECONDS, up to `most`."""
    return min(most, math.ceil(SAMPLE_MICROSECONDS / max(microseconds, 0.1)))


class JobSampler:
    """Takes samples of one of a stopwatch's jobs. A sample is `batch` runs between two timestamps."""

    def __init__(self, stopwatch: Stopwatch[Plan], job: int, mode: str) -> None:
        self.stopwatch = stopwatch
        self.sample = Sample(job, cold=mode == "cold")
        self.seconds = 0.0  # that one sample takes on the host's clock

    @property
    def loaded(self) -> Loaded[Plan]:
        return self.stopwatch.loaded[self.sample.job]

    @property
    def batch(self) -> int:
        return self.sample.runs

    @batch.setter
    def batch(self, runs: int) -> None:
        self.sample = self.sample._replace(runs=runs)

    @property
    def most_runs(self) -> int:
        """The largest batch that memory allows."""
        return self.stopwatch.most_runs(self.sample.job, self.sample.cold)

    def take(self, count: int) -> list[float]:
        """The microseconds of one run, from each of `count` samples."""
        self.stopwatch.record(self.sample)  # so that uploads do not count towards `seconds`
        started = time.perf_counter()
        samples = self.stopwatch.time([self.sample] * count)
        self.seconds = (time.perf_counter() - started) / count
        return samples

    def take_round(self) -> list[float]:
        return self.take(min(MAX_ROUND_SAMPLES, max(1, int(ROUND_SECONDS / self.seconds))))

    def calibrate(self) -> float:
        """Learn roughly how long a sample takes. Returns the least microseconds that a run took."""
        first = self.take(1)
        return min(first + self.take(3) if self.seconds < ROUND_SECONDS else first)

    def steps(self, count: int) -> dict[str, float]:
        """The median of up to `count` samples of each step of a chain, between timestamps of its own."""
        labels = [dispatch.label for dispatch in self.loaded.job.dispatches]
        count = max(1, min(count, MAX_ROUND_SAMPLES // len(labels)))
        samples = [self.sample._replace(runs=1, command=step) for step in range(len(labels))]
        times = np.reshape(self.stopwatch.time(samples * count), (count, -1))
        return dict(zip(labels, np.median(times, axis=0).tolist(), strict=True))

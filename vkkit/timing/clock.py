"""Bringing a GPU to its full clock before anything is timed.

A card that has idled for a few seconds may run at a fifth of its speed, and takes about a second of steady
load to come back, in steps. Vulkan cannot read the clock, so we time a shader of fixed work: the probe.
"""

from __future__ import annotations

import hashlib
import math
import time
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

from vkkit import cache
from vkkit.arguments import DEFAULT_TIMEOUT
from vkkit.errors import SetupError
from vkkit.model.case import Case
from vkkit.model.kernel import Kernel
from vkkit.model.plan import Plan
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.loading import target_of
from vkkit.runtime.stopwatch import Sample, Stopwatch
from vkkit.tensor.tensor import empty
from vkkit.tracing import span

T = TypeVar("T")
_PROBE = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) writeonly buffer Target { float dst[]; };
layout(push_constant) uniform Parameters { uint steps; };
void main() {
    float x = gl_LocalInvocationID.x;
    for (uint i = 0; i < steps; i++) x = x * 0.5 + 1;
    dst[gl_LocalInvocationID.x] = x;
}
"""
_STEPS = 30_000  # about 0.1 ms at 2 GHz
_BURST_MICROSECONDS = 10_000
_PATIENCE_SECONDS = 0.5  # an H100 takes a step up every quarter of a second
_NOISE = 1.03  # two of the probe's times within this ratio count as equal
_FALLEN = 1.15  # a probe this much slower means a lower clock; a heavy kernel's power draw costs less


def at_full_clock(stopwatch: Stopwatch[Plan], measure: Callable[[], T]) -> T:
    """Call `measure` once the clock is up, and once more if the clock fell meanwhile."""
    plan = None if stopwatch.device.kind == "cpu" else probe_plan(stopwatch.device)
    if plan is None:
        return measure()
    probe = ClockProbe(stopwatch, plan)
    probe.wake()
    result = measure()
    if probe.take(0) > probe.fastest * _FALLEN:
        probe.wake()
        result = measure()
    return result


@lru_cache
def probe_plan(device: DeviceInfo) -> Plan | None:
    case = Case(dst=empty(64, "f32"), steps=_STEPS)
    try:
        return Plan(Kernel(source=_PROBE, name="clock probe"), case, target_of(device))
    except SetupError:  # a .spv file can be timed with no compiler
        return None


class ClockProbe:
    """A shader of fixed work, whose time tells the clock. Its best time on each device is kept on disk."""

    def __init__(self, stopwatch: Stopwatch[Plan], plan: Plan) -> None:
        self._stopwatch, info = stopwatch.beside(plan, DEFAULT_TIMEOUT), stopwatch.device
        self._key = hashlib.sha256(repr((info.backend, info.name, info.driver, _STEPS)).encode()).hexdigest()
        self.fastest = float(cache.load("clock", self._key) or 0)

    def take(self, burst: int) -> float:
        """The probe's microseconds, after `burst` runs that only keep the device busy."""
        return max(1.0, min(self._stopwatch.time([Sample(0, lead_in=burst + 1), Sample(0)])))

    def wake(self) -> None:
        """Bring the clock up. Store the probe's time if it differs from the stored one."""
        with span("warm-up"):
            reached = climb(self.take, self.fastest, time.perf_counter)
        if not self.fastest / _NOISE <= reached <= self.fastest * _NOISE:
            self.fastest = reached
            cache.store("clock", self._key, repr(reached).encode())


def climb(take: Callable[[int], float], fastest: float, now: Callable[[], float]) -> float:
    """Keep the device busy until the probe is as fast as it has been, or has stopped getting faster."""
    reached, since = take(0), now()
    while reached > fastest * _NOISE and now() < since + _PATIENCE_SECONDS:
        latest = take(min(256, math.ceil(_BURST_MICROSECONDS / reached)))
        if latest * _NOISE < reached:
            since = now()
        reached = min(reached, latest)
    return reached

"""A first verdict from an unoptimised compile, for a shader that is slow to compile. The true one follows.

There are two ways, and the times of earlier edits choose between them. The simulator needs no driver's
compiler, so it is quickest for a small case. For a large one, the device runs the unoptimised module.
"""

from __future__ import annotations

import collections
import contextlib
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import vkkit
from vkkit.model.chain import Runnable, kernels_of
from vkkit.runtime.device import simulator_beside
from vkkit.runtime.observation import SUBGROUP_SIZES
from vkkit.workbench.device_thread import Task
from vkkit.workbench.inputs import compiled_steps

ON_SIMULATOR, ON_DEVICE = "unoptimised, on the simulator", "unoptimised"
_SLOW_SECONDS = 0.15  # a quicker check is not worth a simulator's worker
_SIMULATOR_SHARE = 0.5  # of the true check's time, at most
# At least. On the device, a first verdict saves the optimiser's time, but the true one then waits for the
# driver to compile twice. Below this share, that delay is longer than the saving.
_OPTIMISER_SHARE = 0.4
_MOST_SIMULATED_ELEMENTS = 1 << 21
_POLL_SECONDS = 0.005


class FirstVerdict:
    """Its methods run on the device thread."""

    def __init__(self, may_simulate: bool) -> None:
        self._may_simulate = may_simulate
        self._optimiser = ThreadPoolExecutor(1, thread_name_prefix="vkkit-optimiser")
        # Seconds for the last drafts with new code: the true check with its optimising, and that alone.
        self._checking: collections.deque[float] = collections.deque(maxlen=3)
        self._optimising = 0.0
        self._simulating: dict[int, float] = {}  # by the number of elements in the cases
        self._simulator_started = False

    def way(self, cases: Sequence[vkkit.Case]) -> str:
        """How to get a first verdict on new code, or "" if the true one will be about as quick."""
        checking = self._checking_seconds
        if self._simulator_started and self._worth_simulating(cases):
            return ON_SIMULATOR
        return ON_DEVICE if self._optimising > _OPTIMISER_SHARE * checking > 0 else ""

    @staticmethod
    def settings(way: str) -> dict[str, Any]:
        """What `kernel.replace` takes to give the first compile. The simulator's has line numbers."""
        return {"optimize": False} | ({"debug": True} if way == ON_SIMULATOR else {})

    @property
    def _checking_seconds(self) -> float:
        """The median, since code that is in a cache, as after an undo, says nothing of the next edit."""
        return sorted(self._checking)[len(self._checking) // 2] if self._checking else 0.0

    def _worth_simulating(self, cases: Sequence[vkkit.Case]) -> bool:
        checking, elements = self._checking_seconds, _elements(cases)
        quick = self._simulating.get(elements, 0) < _SIMULATOR_SHARE * checking
        return (
            self._may_simulate and checking > _SLOW_SECONDS and elements <= _MOST_SIMULATED_ELEMENTS and quick
        )

    def prepare(self, cases: Sequence[vkkit.Case], device: vkkit.Device) -> None:
        """Start the simulator's worker, if the next edit would use it."""
        self._simulator_started = device.abilities.driver and self._worth_simulating(cases)
        if self._simulator_started:
            _ = simulator_beside(device).info

    def check(
        self, way: str, kernel: Runnable, cases: Sequence[vkkit.Case], device: vkkit.Device, timeout: float
    ) -> vkkit.Report | None:
        """The first verdict, or None if this way gives none that is worth showing."""
        kernel, started, report = kernel.replace(**self.settings(way)), time.monotonic(), None
        if way == ON_SIMULATOR:
            size = device.info.subgroup_size
            device = simulator_beside(device, size if size in SUBGROUP_SIZES else None)
            timeout = _SIMULATOR_SHARE * self._checking_seconds
        with contextlib.suppress(vkkit.UnsupportedError, vkkit.UsageError):
            report = vkkit.check(kernel, cases, device=device, timeout=timeout)
        if way != ON_SIMULATOR:
            return report
        finished = report is not None and all(case.outputs for case in report.cases)
        # One slow run, as on a busy machine or with a worker that had ended, does not rule the simulator out.
        seconds = time.monotonic() - started if finished else self._checking_seconds
        self._simulating[_elements(cases)] = (self._simulating.get(_elements(cases), 0) * 2 + seconds) / 3
        return report if finished else None

    def optimise(self, kernel: Runnable, case: vkkit.Case, device: vkkit.Device, task: Task) -> Future[float]:
        """Put the optimised module in the cache, on another thread. Its result is the seconds taken."""

        def compile_it() -> float:
            started = time.monotonic()
            task.raise_if_cancelled()
            compiled_steps(kernel, case, device)
            return time.monotonic() - started

        if any(step.optimize for step in kernels_of(kernel)):
            return self._optimiser.submit(compile_it)
        nothing: Future[float] = Future()
        nothing.set_result(0.0)
        return nothing

    @contextlib.contextmanager
    def true_check(self, optimised: Future[float], task: Task, telling: bool) -> Iterator[None]:
        """Wait for the optimiser. If the block's time is `telling` of the next edit's, remember it."""
        while not optimised.done():
            task.raise_if_cancelled(within=_POLL_SECONDS)
        optimising, started = optimised.result(), time.monotonic()
        yield
        if telling:
            self._checking.append(optimising + time.monotonic() - started)
            self._optimising = optimising


def _elements(cases: Sequence[vkkit.Case]) -> int:
    values = (value for case in cases for value in (*case.arguments.values(), *case.expected.values()))
    return sum(getattr(value, "size", 0) for value in values)

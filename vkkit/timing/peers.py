"""Peers: Python functions that `compare` checks and times beside kernels, such as NumPy's or PyTorch's."""

from __future__ import annotations

import inspect
import sys
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from vkkit.checking.finding import Finding
from vkkit.checking.judging import verdict_on
from vkkit.errors import UsageError
from vkkit.model.case import Case, host_values
from vkkit.runtime.stopwatch import FLUSH_BYTES, MAX_RUNS
from vkkit.tensor.tensor import Empty, Tensor
from vkkit.tensor.types import as_array

_CYCLES_PER_SECOND = 3e9  # no GPU's clock is faster


def _own_copy(value: Any) -> Any:
    if isinstance(value, Empty):
        return np.empty(value.shape, value.dtype.storage)
    return np.array(value) if isinstance(value, Tensor | np.ndarray) else value


class Peer:
    """A function that takes a case's arguments by name. If it returns a function, that one is timed."""

    def __init__(self, name: str, function: Callable[..., Any], case: Case, mode: str) -> None:
        self._name, self._case, self._mode = name, case, mode
        values = {**case.sizes, **host_values(case), **case.arguments}
        parameters = inspect.signature(function).parameters.values()
        for parameter in parameters:
            optional = parameter.default is not parameter.empty or parameter.kind == parameter.VAR_KEYWORD
            if parameter.name not in values and not optional:
                raise UsageError(
                    f"the peer {name} takes {parameter.name}, but the case has {', '.join(values)}"
                )
        takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters)
        self.used = set(values) if takes_all else {parameter.name for parameter in parameters} & values.keys()
        arguments = {key: _own_copy(values[key]) for key in self.used}
        first = function(**arguments)
        self._call: Callable[[], Any] = first if callable(first) else lambda: function(**arguments)
        outputs = self._outputs(first() if callable(first) else first)
        on_cuda = any(getattr(output, "is_cuda", False) for output in outputs.values())
        self._torch: Any = sys.modules["torch"] if on_cuda else None
        self.clock = "CUDA events" if on_cuda else "host"
        remarks = [remark for key, output in outputs.items() for remark in self._checked(key, output)]
        self.problems = [remark.message for remark in remarks if isinstance(remark, Finding)]
        self.warnings = tuple(remark for remark in remarks if isinstance(remark, str))
        self.batch = 1
        self.most_runs = 1 if mode == "cold" else MAX_RUNS  # a second call would find the caches warm

    def _outputs(self, returned: Any) -> dict[str, Any]:
        names = list(self._case.expected)
        if isinstance(returned, tuple) and len(returned) == len(names):
            return dict(zip(names, returned, strict=True))
        if isinstance(returned, Mapping) and returned.keys() >= set(names):
            return {name: returned[name] for name in names}
        if len(names) > 1 or returned is None or isinstance(returned, tuple | Mapping):
            raise UsageError(
                f"the peer {self._name} must return {', '.join(names)}, so that it can be checked"
            )
        return {names[0]: returned}

    def _checked(self, name: str, output: Any) -> list[Finding | str]:
        values = as_array(output.cpu() if hasattr(output, "cpu") else output, f"what {self._name} returns")
        return list(verdict_on(self._case, name, values))

    def take(self, count: int) -> list[float]:
        """The microseconds of one call, from each of `count` samples."""
        return [self._sample() / self.batch for _ in range(count)]

    @cached_property
    def _flush(self) -> Any:
        """An array so large that writing it empties the caches."""
        if self._torch:
            return self._torch.empty(FLUSH_BYTES["discrete"], dtype=self._torch.uint8, device="cuda")
        return np.empty(FLUSH_BYTES["other"], np.uint8)

    def _sample(self) -> float:
        started = time.perf_counter()
        self._call()
        launching = time.perf_counter() - started
        if self._mode == "cold":
            self._flush[:] = 0
        return self._on_cuda(launching) if self._torch else self._on_host()

    def _on_host(self) -> float:
        started = time.perf_counter()
        for _ in range(self.batch):
            self._call()
        return (time.perf_counter() - started) * 1e6

    def _on_cuda(self, launching: float) -> float:
        cuda = self._torch.cuda
        start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
        # The GPU waits until Python has queued the batch, or the events would time Python.
        cuda._sleep(int(min(launching * self.batch + 5e-5, 0.01) * _CYCLES_PER_SECOND))
        start.record()
        for _ in range(self.batch):
            self._call()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3

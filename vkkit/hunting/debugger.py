"""The verb `debug`: asking the simulator who did what."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np

from vkkit.arguments import DEFAULT_TIMEOUT, positive
from vkkit.checking.simulation import place_text, simulate, with_lines
from vkkit.errors import ShaderError, UsageError
from vkkit.model.case import Case
from vkkit.model.chain import Chain, Runnable, as_runnable
from vkkit.model.launch import Ready, ready
from vkkit.results import tables
from vkkit.runtime.device import Device, DeviceLike, as_device
from vkkit.runtime.observation import Assignment, Invocation, LineCounts, Observed, Site, Triple, Write
from vkkit.runtime.seam import Range
from vkkit.tensor.tensor import byte_count

Index = int | Sequence[int]
_SHOWN = 40


@dataclass(frozen=True, repr=False)
class Trace:
    """One invocation's assignments in order. For an element, `writes` has every store to it, in order."""

    invocation: Invocation | None  # None if nothing wrote the element
    assignments: tuple[Assignment, ...] = ()
    writes: tuple[Write, ...] = ()
    store: int | None = None  # the index of the assignment that stored the element, unless an atomic did

    def __repr__(self) -> str:
        if self.invocation is None:
            return "No invocation wrote this element."
        lines = [
            f"{place_text(Site(one.file, one.line))}: {one.name} = {one.value}" for one in self.assignments
        ]
        if len(lines) > _SHOWN:
            lines[_SHOWN // 2 : -_SHOWN // 2] = [f"... {len(lines) - _SHOWN:,} more in .assignments"]
        others = len({write.invocation for write in self.writes}) - 1
        rivals = f", the last of {others + 1:,} that wrote the element" if others > 0 else ""
        return "\n".join([f"{self.invocation}{rivals}", *lines])


class Debugger:
    """One case on the simulator. Each question runs it again, which always goes the same way."""

    def __init__(self, kernel: Runnable, case: Case, device: Device, timeout: float) -> None:
        self._kernel, self._case = with_lines(kernel, device), case
        self._device, self._timeout = device, timeout
        with ready([self._kernel], case, device) as (found,):
            self._plan = found.plan

    def _observe(self, element: tuple[str, Index] | None = None, **wanted: Any) -> Observed:
        with ready([self._kernel], self._case, self._device) as (found,):
            watched = _element_bytes(found, *element) if element else None
            _, observed = simulate(found, self._device, self._timeout, element=watched, **wanted)
        if any(fault.kind == "timeout" for fault in observed.faults):
            problem = f"the simulator did not finish within {self._timeout:g} s; debug a smaller case"
            raise ShaderError(problem, "timeout", self._device.info)
        return observed

    @cached_property
    def lines(self) -> list[LineCounts]:
        """Executions, divergence and bytes moved for each source line that ran."""
        counts = self._observe(profile=True).lines
        return [counts[site] for site in sorted(counts, key=lambda site: (site.file or "", site.line or 0))]

    def writes(self, tensor: str, index: Index) -> tuple[Write, ...]:
        """Every store to one element, given by its index on each axis or by its flat index."""
        return tuple(self._observe((tensor, index)).writes)

    def trace(self, tensor: str, index: Index) -> Trace:
        """Follow the invocation that wrote an element last."""
        writes = self.writes(tensor, index)
        if not writes:
            return Trace(None)
        last = writes[-1]
        observed = self._observe((tensor, index), follow=last.invocation)
        steps, at = tuple(observed.assignments), observed.store
        listed = (
            at is not None and at < len(steps) and (steps[at].file, steps[at].line) == (last.file, last.line)
        )
        return Trace(last.invocation, steps, writes, at if listed else None)

    def follow(self, workgroup: Index = 0, local: Index = 0, step: str | None = None) -> Trace:
        """Follow an invocation by its ids, in a chain's first step unless `step` names another."""
        labels = [dispatch.label for dispatch in self._plan.job.dispatches]
        if step is not None and step not in labels:
            raise UsageError(f"there is no step {step!r}. There is: {', '.join(labels)}")
        number = labels.index(step) if step else 0
        dispatch = self._plan.job.dispatches[number]
        ids = _id("workgroup", workgroup, dispatch.groups), _id("local", local, dispatch.program.local_size)
        invocation = Invocation(*ids, number)
        return Trace(invocation, tuple(self._observe(follow=invocation).assignments))

    def __repr__(self) -> str:
        kernels = self._kernel.steps.values() if isinstance(self._kernel, Chain) else [self._kernel]
        texts = {name: text.split("\n") for kernel in kernels for name, text in kernel.files.items()}
        several = len({line.file for line in self.lines}) > 1
        rows = [
            {
                "file": PurePath(line.file or "").name if several else None,
                "line": line.line,
                "executions": line.executions,
                "divergent": f"{line.divergence:.0%}" if line.divergence else None,
                "bytes read": line.bytes_read or None,
                "written": line.bytes_written or None,
                "shared": line.shared_bytes or None,
                "source": "".join(texts.get(line.file or "", [])[(line.line or 0) - 1 : line.line])[:80],
            }
            for line in self.lines
        ]
        return f"{tables.plain(rows)}\n{self._device.info}"


def _integers(what: str, given: Index) -> list[int]:
    try:
        return [operator.index(part) for part in (given if isinstance(given, Sequence) else [given])]
    except TypeError:
        raise UsageError(f"{what} must be an integer or a tuple of them, not {given!r}") from None


def _id(what: str, given: Index, extent: Triple) -> Triple:
    ids = _integers(what, given)
    x, y, z = [*ids, 0, 0, 0][:3]
    if len(ids) > 3 or not all(0 <= at < count for at, count in zip((x, y, z), extent, strict=True)):
        raise UsageError(f"{what}={given!r} lies outside {extent}")
    return x, y, z


def _element_bytes(found: Ready, name: str, index: Index) -> Range:
    if name not in found.plan.placed:
        raise UsageError(f"there is no tensor {name!r}. There is: {', '.join(found.plan.placed)}")
    placed, at = found.plan.placed[name], _integers("the index", index)
    layout = placed.operand.layout
    if not isinstance(index, Sequence) and 0 <= at[0] < layout.size:
        at = list(map(int, np.unravel_index(at[0], layout.shape)))
    if len(at) != layout.ndim or not all(0 <= i < count for i, count in zip(at, layout.shape, strict=True)):
        raise UsageError(f"{name} has the shape {layout.shape}, so it has no element {index!r}")
    start = placed.start + byte_count(layout, sum(map(operator.mul, at, layout.strides)))
    return Range(found.loaded.handles[placed.buffer], start, layout.dtype.block_bytes)


def debug(
    kernel: Any,
    case: Case,
    *,
    subgroup_size: int | None = None,
    device: DeviceLike = "sim",
    timeout: float = DEFAULT_TIMEOUT,
) -> Debugger:
    """Look into one case on the simulator. Closing `device`, whichever it is, stops a question."""
    owner = as_device(device)
    simulator = owner._simulator(owner._subgroup_size if subgroup_size is None else subgroup_size)
    return Debugger(as_runnable(kernel), case, simulator, positive("timeout", timeout))

"""The verb `debug`: asking the simulator which invocation wrote an element, and what it computed."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np

from vkkit.arguments import DEFAULT_TIMEOUT, positive
from vkkit.checking.check import one_case
from vkkit.checking.contents import element_bytes
from vkkit.checking.finding import place_text
from vkkit.checking.locating import with_lines
from vkkit.errors import ShaderError, UsageError
from vkkit.hunting.reads import Read, reads_of
from vkkit.model.case import Case
from vkkit.model.chain import Chain, Runnable, as_runnable, kernels_of
from vkkit.model.plan import Plan, planner
from vkkit.results import tables
from vkkit.runtime.backends import SIMULATOR
from vkkit.runtime.device import Device, DeviceLike, as_device, simulator_beside
from vkkit.runtime.execute import RunOptions, execute
from vkkit.runtime.job import Range, Triple
from vkkit.runtime.observation import Assignment, Invocation, LineCounts, Observed, Watch, Write

Index = int | Sequence[int]
_SHOWN = 40


@dataclass(frozen=True, repr=False)
class Trace:
    """What one invocation did.

    Attributes
    ----------
    invocation : Invocation or None
        None if nothing wrote the element that was asked about.
    assignments : tuple of Assignment
        Its assignments, in order.
    writes : tuple of Write
        Every store to the element, by any invocation, in order.
    store : int or None
        The index of the assignment that stored the element. It is None if an atomic did.
    step : str or None
        The invocation's step, in a chain.
    reads : tuple of Read
        The elements from earlier steps that it read before that store. Each can be traced in turn.

    Examples
    --------
    >>> len(vkkit.debug(kernel, case).trace("dst", 7).writes)
    1
    """

    invocation: Invocation | None
    assignments: tuple[Assignment, ...] = ()
    writes: tuple[Write, ...] = ()
    store: int | None = None
    step: str | None = None
    reads: tuple[Read, ...] = ()

    def __repr__(self) -> str:
        if self.invocation is None:
            return "No invocation wrote this element."
        lines = [f"{place_text(one.file, one.line)}: {one.name} = {one.value}" for one in self.assignments]
        if len(lines) > _SHOWN:
            lines[_SHOWN // 2 : -_SHOWN // 2] = [f"... {len(lines) - _SHOWN:,} more in .assignments"]
        others = len({write.invocation for write in self.writes}) - 1
        among = f", the last of {others + 1:,} that wrote the element" if others > 0 else ""
        step = "" if self.step is None else f"step {self.step}: "
        return "\n".join([f"{step}{self.invocation}{among}", *lines, *self._reads_text()])

    def _reads_text(self) -> Iterator[str]:
        """For each tensor from an earlier step, the last read that is not finite, or else the last."""
        for tensor in dict.fromkeys(read.tensor for read in self.reads):
            reads = [read for read in self.reads if read.tensor == tensor]
            read = max(reversed(reads), key=lambda read: not math.isfinite(read.value or 0))
            value = "" if read.value is None else f" = {read.value}"
            more = f", and {len(reads) - 1:,} more in .reads" if reads[1:] else ""
            yield f"from step {read.step} it read {tensor}{list(read.index)}{value}{more}"


class Debugger:
    """One case on the simulator, as `vkkit.debug` gives it. Each question runs the case again.

    Every run goes the same way. Printing the debugger shows a table of its `lines`.

    Examples
    --------
    >>> vkkit.debug(kernel, case).trace("dst", 7).invocation.local
    (7, 0, 0)
    """

    def __init__(self, kernel: Runnable, case: Case, device: Device, timeout: float) -> None:
        self._kernel, self._device, self._timeout = with_lines(kernel, device), device, timeout
        self._planner = planner(self._kernel, case)
        self._steps = tuple(kernel.steps) if isinstance(kernel, Chain) else ()
        # A run of no work, so that a refusal is raised at once.
        self._plan = execute(self._planner, device, RunOptions(watch=Watch(work=0), download=False)).job

    def _observe(self, watch: Watch) -> Observed:
        options = RunOptions(self._timeout, watch=replace(watch, steps=self._steps), download=False)
        observed = execute(self._planner, self._device, options).observed
        if any(fault.kind == "timeout" for fault in observed.faults):
            problem = f"the simulator did not finish within {self._timeout:g} s; debug a smaller case"
            raise ShaderError(problem, "timeout", self._device.info)
        return observed

    @cached_property
    def lines(self) -> list[LineCounts]:
        """Executions, divergence and bytes moved for each source line that ran, step by step in a chain."""
        counts = self._observe(Watch(profile=True)).lines
        return [
            counts[key]
            for key in sorted(counts, key=lambda key: (key[0], key[1].file or "", key[1].line or 0))
        ]

    def writes(self, tensor: str, index: Index) -> tuple[Write, ...]:
        """List every store to one element.

        Parameters
        ----------
        tensor : str
            The name of an output or a scratch tensor.
        index : int or tuple of int
            The element's index on each axis, or its flat index.

        Returns
        -------
        tuple of Write
            In the order in which they were made.

        Raises
        ------
        UsageError
            If there is no such tensor or element.

        Examples
        --------
        >>> len(vkkit.debug(kernel, case).writes("dst", 7))
        1
        """
        return tuple(self._observe(Watch(element=_checked_element(self._plan, tensor, index))).writes)

    def trace(self, tensor: str, index: Index, step: str | None = None) -> Trace:
        """Follow the invocation that wrote an element last.

        Parameters
        ----------
        tensor : str
            The name of an output or a scratch tensor.
        index : int or tuple of int
            The element's index on each axis, or its flat index.
        step : str, optional
            In a chain, take the element as this step left it, and ignore the stores of later steps.

        Returns
        -------
        Trace

        Raises
        ------
        UsageError
            If there is no such tensor, element or step.

        Examples
        --------
        >>> vkkit.debug(kernel, case).trace("dst", 7).assignments[0].value  # i
        7
        """
        until = math.inf if step is None else self._step_number(step)
        writes = tuple(write for write in self.writes(tensor, index) if write.invocation.step <= until)
        if not writes:
            return Trace(None)
        last = writes[-1]
        element = _checked_element(self._plan, tensor, index)
        observed = self._observe(Watch(element=element, follow=last.invocation))
        steps, at = tuple(observed.assignments), observed.store
        if at is None or at >= len(steps) or (steps[at].file, steps[at].line) != (last.file, last.line):
            at = None  # an atomic made the store, and it is not among the assignments
        reads = reads_of(self._plan, last.invocation.step, observed.loads[: observed.loads_before_store])
        return Trace(last.invocation, steps, writes, at, last.step, reads)

    def follow(self, workgroup: Index = 0, local: Index = 0, step: str | None = None) -> Trace:
        """Follow one invocation.

        Parameters
        ----------
        workgroup, local : int or tuple of int
            Its `gl_WorkGroupID` and `gl_LocalInvocationID`.
        step : str, optional
            The step of a chain. The default is the first.

        Returns
        -------
        Trace

        Raises
        ------
        UsageError
            If there is no such step or invocation.

        Examples
        --------
        >>> vkkit.debug(kernel, case).follow(local=3).assignments[0].value  # i
        3
        """
        number = 0 if step is None else self._step_number(step)
        dispatch = self._plan.dispatches[number]
        ids = _id("workgroup", workgroup, dispatch.groups), _id("local", local, dispatch.program.local_size)
        invocation = Invocation(*ids, number)
        observed = self._observe(Watch(follow=invocation))
        name, reads = (
            self._steps[number] if self._steps else None,
            reads_of(self._plan, number, observed.loads),
        )
        return Trace(invocation, tuple(observed.assignments), step=name, reads=reads)

    def _step_number(self, step: str) -> int:
        labels = [dispatch.label for dispatch in self._plan.dispatches]
        if step not in labels:
            raise UsageError(f"there is no step {step!r}. There is: {', '.join(labels)}")
        return labels.index(step)

    def __repr__(self) -> str:
        kernels = zip(self._steps or [None], kernels_of(self._kernel), strict=True)
        texts = {(step, name): text.split("\n") for step, one in kernels for name, text in one.files.items()}
        several = len({line.file for line in self.lines}) > 1
        rows = [
            {
                "step": line.step,
                "file": PurePath(line.file or "").name if several else None,
                "line": line.line,
                "executions": line.executions,
                "divergent": f"{line.divergence:.0%}" if line.divergence else None,
                "bytes read": line.bytes_read or None,
                "written": line.bytes_written or None,
                "shared": line.shared_bytes or None,
                "source": "".join(
                    texts.get((line.step, line.file or ""), [])[(line.line or 0) - 1 : line.line]
                )[:80],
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


def _checked_element(plan: Plan, name: str, index: Index) -> Range:
    if plan.placed.owner(name) is None:
        raise UsageError(f"there is no tensor {name!r}. There is: {', '.join(plan.placed)}")
    layout, at = plan.placed[name].operand.logical, _integers("the index", index)
    if not isinstance(index, Sequence) and 0 <= at[0] < layout.size:
        at = list(map(int, np.unravel_index(at[0], layout.shape)))
    if len(at) != layout.ndim or not all(0 <= i < count for i, count in zip(at, layout.shape, strict=True)):
        raise UsageError(f"{name} has the shape {layout.shape}, so it has no element {index!r}")
    return element_bytes(plan, name, at)


def debug(
    kernel: Any,
    cases: Case | None = None,
    *,
    subgroup_size: int | None = None,
    device: DeviceLike = SIMULATOR,
    timeout: float = DEFAULT_TIMEOUT,
    case: Case | None = None,
) -> Debugger:
    """Open one case on the simulator, to ask who wrote an element and what each line did.

    Parameters
    ----------
    kernel : Kernel, Chain, Op or Workbench
        Anything with a `.kernel` will do.
    cases : Case
        One case. It needs no reference.
    subgroup_size : int, optional
        A power of two from 4 to 128. The default is that of a simulator given as `device`, or else 32.
    device : Device, DeviceInfo or str
        The run is on the simulator whichever this is. Closing it from another thread stops a question.
    timeout : float
        Seconds that one question may take.
    case : Case
        Another name for `cases`.

    Returns
    -------
    Debugger

    Raises
    ------
    CompileError, UnsupportedError, UsageError
        If the source does not compile, no back end can run it, or the case does not fit the shader.

    Examples
    --------
    >>> max(line.bytes_written for line in vkkit.debug(kernel, case).lines)
    400
    """
    simulator = simulator_beside(as_device(device), subgroup_size)
    chosen = one_case("debug", kernel, cases, case)
    return Debugger(as_runnable(kernel), chosen, simulator, positive("timeout", timeout))

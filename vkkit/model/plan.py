"""Binding a kernel or chain and a case into a job."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from vkkit.errors import UsageError
from vkkit.model.case import Case, brief, output_names
from vkkit.model.chain import Chain, Runnable, stages_of
from vkkit.model.context import Scope
from vkkit.model.memory import POISON, Arrangement, Placed, buffer_range
from vkkit.model.operands import Operands
from vkkit.model.stage import Stage
from vkkit.model.wiring import Wiring
from vkkit.runtime.description import DeviceInfo, Limits
from vkkit.runtime.job import Dispatch, Job
from vkkit.runtime.seam import Range, Slot
from vkkit.spirv.interface import Array, Scalar


class Plan:
    """A job, and where in its buffers each of the case's tensors lies."""

    def __init__(
        self,
        runnable: Runnable,
        case: Case,
        limits: Limits,
        describe: Callable[[], DeviceInfo],
        poison: int = POISON,
        addresses: Mapping[str, int] | None = None,
    ) -> None:
        self._again = partial(Plan, runnable, case, limits, describe, poison)
        self.case, self._limits = case, limits
        self._scope = scope = Scope(case, describe, lambda: limits.offset_alignment)
        scope.addresses = addresses or {}
        self.stages = stages_of(runnable, scope)
        scratch = list(runnable.scratch) if isinstance(runnable, Chain) else []
        operands = Operands(case, scope, scratch)
        for stage in self.stages:
            stage.require_local_size()
        self._wirings = [Wiring(stage, case, scratch, operands) for stage in self.stages]
        for stage, wiring in zip(self.stages, self._wirings, strict=True):
            # A dry run, to learn which tensors are reached by address.
            wiring.push()
            for binding in stage.interface.bindings:
                if binding.kind == "uniform":
                    wiring.uniform(binding)
            wiring.require_binds_used()
        doubles = any("Float64" in stage.interface.capabilities for stage in self.stages)
        for name in [name for name in scope.addressed if name not in operands.found]:
            narrow = scope.layout(name).dtype == "f64" and not doubles
            operands.declare(name, [Array(Scalar("f32", 4), None, 4)] if narrow else [])
        for name in output_names(case):
            if name not in operands.found:
                raise self._wirings[-1].error(f"the output {name} is not bound to any buffer.")
        wires = [wire for wiring in self._wirings for wire in wiring.wires]
        self.written = {name for wire in wires if wire.binding.written for name in wire.names} | {
            *scope.addressed
        }
        self._memory = Arrangement(operands.found.values(), self.written, limits, poison)
        self.placed: dict[str, Placed] = self._memory.placed
        dispatches = tuple(map(self._dispatch, self.stages, self._wirings))
        self.job = Job(tuple(self._memory.buffers), dispatches)

    @property
    def used(self) -> set[str]:
        return self._scope.used

    @property
    def needs_addresses(self) -> bool:
        return bool(self._scope.addressed)

    def at(self, addresses: Sequence[int]) -> Plan:
        """The plan for buffers at these device addresses, which may go into any block, table or constant."""
        return self._again({name: addresses[at.buffer] + at.start for name, at in self.placed.items()})

    def unused_error(self, name: str) -> UsageError:
        return self._wirings[-1].error(
            f"no kernel uses the argument {name}. "
            f"If only the host needs it, pass it with case.given({name}=...)."
        )

    def unheeded_misalignments(self) -> dict[str, int]:
        """Bytes by which a tensor is off the start of its binding, where the kernel never asked."""
        bound = {name for wiring in self._wirings for wire in wiring.wires for name in wire.names}
        alignment = self._limits.offset_alignment
        skipped = {
            name: buffer_range(self.placed[name].operand.layout, alignment).misalignment for name in bound
        }
        return {
            name: count
            for name, count in sorted(skipped.items())
            if count and name not in self._scope.realigned
        }

    def _dispatch(self, stage: Stage, wiring: Wiring) -> Dispatch:
        wires = {wire.binding: wire for wire in wiring.wires}
        ranges: list[Range] = []
        extents = []
        for binding in stage.interface.bindings:
            if binding.kind == "uniform":
                ranges.append(self._memory.add_uniform(wiring.uniform(binding)))
                extents.append(ranges[-1].size)
                continue
            name = wires[binding].names[-1]
            unused = name not in self._scope.used and not self.placed[name].operand.layout.size
            exact = (binding.asks_length or stage.kernel.robust) and not (unused and not binding.asks_length)
            ranges.append(self._memory.bound(name, exact))
            extents.append(self._memory.extent(name))
        pairs = list(zip(stage.interface.bindings, ranges, strict=True))
        changing = {bound.buffer for binding, bound in pairs if binding.written}
        slots = tuple(Slot(b.set, b.binding, b.kind, bound.buffer in changing) for b, bound in pairs)
        return Dispatch(
            stage.label,
            stage.program(slots),
            tuple(ranges),
            wiring.push(),
            self._groups(stage, wiring),
            tuple(extents),
        )

    def _groups(self, stage: Stage, wiring: Wiring) -> tuple[int, int, int]:
        kernel = stage.kernel
        if kernel.groups is not None:
            return _extent(stage.resolver.evaluate(kernel.groups, "groups"), "groups")
        wanted = self._first_output(wiring) if kernel.threads is None else kernel.threads
        threads = _extent(stage.resolver.evaluate(wanted, "threads"), "threads")
        x, y, z = (-(-count // size) for count, size in zip(threads, stage.interface.local_size, strict=True))
        return x, y, z

    def _first_output(self, wiring: Wiring) -> int:
        """Elements in the first output that this step writes; or else in whatever comes closest to one."""
        written = [name for wire in wiring.wires if wire.binding.written for name in wire.names]
        outputs = output_names(self.case)
        written.sort(
            key=lambda name: (self.placed[name].operand.role == "input", name not in self._scope.used)
        )
        candidates = [*(name for name in outputs if name in written), *written, *outputs]
        if not candidates:
            raise wiring.error("there is no output to size the grid by; give threads= or groups=.")
        first = candidates[0]
        if outputs and self.placed[first].operand.role == "input":
            first = outputs[0]
        return self.placed[first].operand.layout.size


def _extent(value: Any, what: str) -> tuple[int, int, int]:
    try:
        counts = [operator.index(count) for count in (value if isinstance(value, tuple | list) else [value])]
    except TypeError:
        counts = []
    if not 1 <= len(counts) <= 3 or min(counts) < 0:
        raise UsageError(f"{what} must be an integer or up to three, none negative; it is {brief(value)}")
    x, y, z = [*counts, 1, 1][:3]
    return x, y, z

"""Binding a kernel or chain and a case into a job."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from vkkit.errors import UnsupportedError, UsageError
from vkkit.model.case import Case, brief, output_names
from vkkit.model.chain import Chain, Runnable, kernels_of, stages_of
from vkkit.model.context import Scope
from vkkit.model.memory import POISON, Arrangement, buffer_range
from vkkit.model.operands import Operands
from vkkit.model.relocation import adopt_recorded
from vkkit.model.stage import Stage
from vkkit.model.wiring import Wiring
from vkkit.runtime.backends import Abilities
from vkkit.runtime.device import Device, choose
from vkkit.runtime.job import BufferDescriptor, Descriptor, Dispatch, Job, Program, Slot
from vkkit.runtime.loading import JobTarget
from vkkit.spirv.interface import Array, Binding, Scalar
from vkkit.tensor.tensor import byte_span


class StepAccess(NamedTuple):
    """The names of the tensors that one step can reach, and of those among them that it can write."""

    bound: tuple[str, ...]
    written: tuple[str, ...]


class Plan(Job):
    """The job for a kernel or chain and a case, which also knows where each of the case's tensors lies."""

    read_ahead: Callable[[Program], object] | None = None  # fills a cache with what is read from a program

    def __init__(
        self,
        runnable: Runnable,
        case: Case,
        target: JobTarget,
        poison: int = POISON,
        addresses: Mapping[str, int] | None = None,
    ) -> None:
        self._with_addresses = partial(Plan, runnable, case, target, poison)
        limits, describe = target
        self._limits = limits
        self._scope = scope = Scope(case, describe, lambda: limits.offset_alignment)
        scope.addresses = addresses or {}
        self.stages = stages_of(runnable, scope)
        if any(stage.placement for stage in self.stages):
            adopt_recorded(case, scope)
        scratch = runnable.scratch if isinstance(runnable, Chain) else {}
        operands = Operands(scope, scratch)
        for stage in self.stages:
            stage.require_local_size()
        self._wirings = [Wiring(stage, scratch, operands) for stage in self.stages]
        for stage, wiring in zip(self.stages, self._wirings, strict=True):
            # A dry run, to learn which tensors are reached by address.
            wiring.push()
            for binding in stage.interface.bindings:
                if binding.kind == "uniform":
                    wiring.uniforms(binding)
                elif binding.kind == "sampler":
                    wiring.samplers(binding)
            wiring.require_binds_used()
        self.case = case = scope.case  # with a name for each tensor of an array of descriptors
        for name in scope.addressed.keys() & scope.texels.keys():
            raise UsageError(f"{name} is bound as an image, which has no address")
        doubles = any("Float64" in stage.interface.capabilities for stage in self.stages)
        for name in [name for name in scope.addressed if name not in operands.found]:
            # No binding gives this tensor a type. Float64 data becomes f32 unless a shader has doubles.
            narrow = scope.layout(name).dtype == "f64" and not doubles
            operands.declare(name, [Array(Scalar("f32", 4), None, 4)] if narrow else [])
        for name in output_names(case):
            if name not in operands.found:
                raise self._wirings[-1].error(f"the output {name} is not bound to any buffer.")
        wires = [wire for wiring in self._wirings for wire in wiring.wires]
        self.written = set(scope.addressed).union(*(wire.names for wire in wires if wire.binding.written))
        self._memory = Arrangement(operands.found.values(), self.written, limits, poison)
        self.placed = self._memory.placed
        dispatches = tuple(map(self._dispatch, self.stages, self._wirings))
        super().__init__(tuple(self._memory.buffers), dispatches)

    @property
    def used(self) -> set[str]:
        """The names that some binding, block or function of the kernel has asked for."""
        return self._scope.used

    @cached_property
    def accesses(self) -> list[StepAccess]:
        """For each step. One that uses buffer addresses may write any tensor whose address was taken."""
        found = []
        for stage, wiring in zip(self.stages, self._wirings, strict=True):
            by_address = "PhysicalStorageBufferAddresses" in stage.interface.capabilities
            addressed = sorted(self._scope.addressed) if by_address else []
            bound = [name for wire in wiring.wires for name in wire.names]
            written = [name for wire in wiring.wires if wire.binding.written for name in wire.names]
            found.append(StepAccess(*(tuple(dict.fromkeys(names + addressed)) for names in (bound, written))))
        return found

    def while_compiling(self, program: Program) -> None:
        if self.read_ahead:
            self.read_ahead(program)

    @property
    def unmet_subgroup_sizes(self) -> set[int]:
        """The sizes at which a recorded program ran some steps, and at which the device cannot."""
        free = (stage.placement for stage in self.stages if stage.placement and not stage.subgroup_size)
        sizes = {placement.subgroup_size for placement in free} - {0}
        return sizes and sizes - {self._scope.describe().subgroup_size}

    def buffers_written_by(self, step: int) -> set[int]:
        return {self.placed[name].buffer for name in self.accesses[step].written}

    def at(self, addresses: Sequence[int]) -> Plan:
        """The plan made again with addresses, which a kernel's functions may put in any block or table."""
        if not self._scope.addressed:
            return self
        if not addresses[0]:
            raise UnsupportedError("the back end has no buffer addresses (bufferDeviceAddress)")
        placed = self.placed.items()
        return self._with_addresses({name: addresses[at.buffer] + at.start for name, at in placed})

    def unused_error(self, name: str) -> UsageError:
        return self._wirings[-1].error(
            f"no kernel uses the argument {name}. "
            f"If only the host needs it, pass it with case.given({name}=...)."
        )

    def ignored_misalignments(self) -> dict[str, int]:
        """For each misaligned tensor whose offset the kernel never asked for, that offset in bytes."""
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
        bound = {binding: self._descriptors(stage, wiring, binding) for binding in stage.interface.bindings}
        buffers = {wire.binding: {self.placed[name].buffer for name in wire.names} for wire in wiring.wires}
        written = {index for binding, indices in buffers.items() if binding.written for index in indices}
        slots = tuple(
            Slot.of(binding, not written.isdisjoint(buffers.get(binding, ())), len(descriptors))
            for binding, descriptors in bound.items()
        )
        program, bindings = stage.program(slots), tuple(map(tuple, bound.values()))
        return Dispatch(stage.label, program, bindings, wiring.push(), self._groups(stage, wiring))

    def _descriptors(self, stage: Stage, wiring: Wiring, binding: Binding) -> Sequence[Descriptor]:
        if binding.kind == "uniform":
            return [self._memory.add_uniform(data) for data in wiring.uniforms(binding)]
        if binding.kind == "sampler":
            return wiring.samplers(binding)
        names = next(wire.names for wire in wiring.wires if wire.binding is binding)
        if binding.image:
            return [self._memory.image(name, binding.kind == "combined_image") for name in names]
        return [self._buffer(stage, binding, name) for name in (names if binding.is_array else names[-1:])]

    def _buffer(self, stage: Stage, binding: Binding, name: str) -> BufferDescriptor:
        layout = self.placed[name].operand.layout
        unused = name not in self._scope.used and not layout.size
        found = self._memory.descriptor(name, binding.asks_length or (stage.kernel.robust and not unused))
        if stage.placement and found.lead and name in dict(stage.placement.buffers).values():
            raise UnsupportedError(
                f"the program bound {name} at {byte_span(layout)[0]:,} bytes into memory that it shares, "
                f"and the device binds only at multiples of {self._limits.offset_alignment}"
            )
        return found

    def _groups(self, stage: Stage, wiring: Wiring) -> tuple[int, int, int]:
        kernel = stage.kernel
        if stage.placement and stage.placement.stands_for(kernel.groups):
            return stage.placement.groups
        if kernel.groups is not None:
            return _extent(stage.resolver.evaluate(kernel.groups, "groups"), "groups")
        wanted = kernel.threads
        if wanted is None:
            wanted = stage.placement.threads if stage.placement else self._first_output(wiring)
        threads = _extent(stage.resolver.evaluate(wanted, "threads"), "threads")
        x, y, z = (-(-count // size) for count, size in zip(threads, stage.interface.local_size, strict=True))
        return x, y, z

    def _first_output(self, wiring: Wiring) -> int | tuple[int, int, int]:
        """The default number of invocations: the size or extent of the first output that this step writes.

        Failing that, it is of a scratch tensor that it writes, the case's first output, or a written input.
        """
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
        operand = self.placed[first].operand
        as_buffer = any(first in wire.names and not wire.binding.image for wire in wiring.wires)
        return operand.texels.size if operand.texels and not as_buffer else operand.layout.size


def planner(
    runnable: Runnable, case: Case, used_elsewhere: Collection[str] = (), poison: int = POISON
) -> Callable[[JobTarget], Plan]:
    """What the runtime calls to make the job for a back end. Each of the case's arguments must be used."""
    if not isinstance(case, Case):
        raise UsageError(f"expected a Case, but got {type(case).__name__}")

    def plan(target: JobTarget) -> Plan:
        made = Plan(runnable, case, target, poison)
        require_used([made], used_elsewhere)
        return made

    return plan


def require_used(plans: Sequence[Plan], used_elsewhere: Collection[str]) -> None:
    """Refuse an argument that none of the plans uses, since its name is most likely misspelled."""
    for first in plans[:1]:
        for name in first.case.arguments:
            if name not in used_elsewhere and not any(name in plan.used for plan in plans):
                raise first.unused_error(name)


def one_backend(device: Device, runnables: Iterable[Runnable]) -> Device:
    """Fix one back end for all cases. With "auto", prefer the one that runs the SPIR-V as it is."""
    glsl = any(kernel.compiler == "naga" for runnable in runnables for kernel in kernels_of(runnable))
    return next(choose(device, Abilities(glsl=glsl, exact=not glsl)))


def _extent(value: Any, what: str) -> tuple[int, int, int]:
    try:
        counts = [operator.index(count) for count in (value if isinstance(value, tuple | list) else [value])]
    except TypeError:
        counts = []
    if not 1 <= len(counts) <= 3 or min(counts) < 0:
        raise UsageError(f"{what} must be an integer or up to three, none negative; it is {brief(value)}")
    x, y, z = [*counts, 1, 1][:3]
    return x, y, z

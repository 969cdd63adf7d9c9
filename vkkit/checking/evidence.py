"""What a run tells of the rounding errors to expect in one output: its computation, and the inputs."""

from __future__ import annotations

import math
import numbers
import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vkkit.checking import computation as c
from vkkit.checking.computation import ANYTHING, Computation, Term
from vkkit.checking.dataflow import stored_by
from vkkit.checking.sampling import sample_of
from vkkit.model.memory import Operand, Placed
from vkkit.model.plan import Plan
from vkkit.runtime.image_support import is_filtered, samplers_of
from vkkit.runtime.job import Dispatch, ImageDescriptor, Program, bound_memory
from vkkit.spirv.samplers import Sampler
from vkkit.tensor.tensor import Empty, Layout, Tensor, blocks_of, dense
from vkkit.tensor.texels import Texels
from vkkit.tensor.types import Array, is_float

_SUBGROUP = 32  # a sum that invocations share counts as split into at most this many parts


class Filtered(NamedTuple):
    """An image that is sampled with a linear filter."""

    binding: str  # its name in the computation
    texels: Texels
    grid: Array | None  # its values before the run, if it has any
    samplers: list[Sampler]


@dataclass(frozen=True)
class Evidence:
    """With no arguments it stands for an output of unknown origin, such as that of a peer."""

    computation: Computation = ANYTHING
    tensors: dict[str, Layout] = field(default_factory=dict)  # by the binding's name in the computation
    inputs: tuple[Tensor, ...] = ()
    push: bytes = b""
    invocations: int = 1  # of a workgroup
    loop_limit: int = 0  # the largest integer that may end a loop
    filtered: tuple[Filtered, ...] = ()
    formats: frozenset[str | None] = frozenset()  # of all that is read; None for floats that are no image

    def does(self, *traits: str) -> bool:
        """Whether the computation has one of these traits."""
        return not self.computation.traits.isdisjoint(traits)

    def values(self, binding: str) -> Array | None:
        """The floats that a binding held before the run, or None if they are not known."""
        tensor = self.tensors.get(binding)
        if isinstance(tensor, Empty):
            return np.zeros(1)
        if (
            not isinstance(tensor, Tensor)
            or tensor.dtype.quantized
            or tensor.dtype.integer
            or tensor.dtype.struct
            or not tensor.size
        ):
            return None
        return blocks_of(tensor)

    def pushed(self, name: str) -> float:
        form, _, offset = name.partition(":")
        return float(struct.unpack_from(f"<{form}", self.push + bytes(8), int(offset))[0])

    @cached_property
    def cancels(self) -> bool:
        """Whether terms of opposite signs can meet, with these inputs."""
        return any(map(self._has_negative, self.computation.cancels))

    def _has_negative(self, name: str) -> bool:
        if ":" in name:
            return self.pushed(name) < 0
        values = self.values(name)
        return values is None or bool((sample_of(values) < 0).any() or not values.min() >= 0)

    def _samples(self) -> Iterator[Array]:
        """Some values of each input that holds floats."""
        for tensor in self.inputs:
            if not tensor.dtype.quantized and is_float(blocks_of(tensor)):
                yield sample_of(blocks_of(tensor))

    @property
    def whole_inputs(self) -> bool:
        return all(np.array_equal(sample, np.rint(sample)) for sample in self._samples())

    @property
    def equal_terms(self) -> bool:
        """Whether a sum adds the same value again and again, so that it rounds the same way each time."""
        varies = [
            term.summed_bindings or term.has(c.CALL, c.UNKNOWN, c.HIDDEN)
            for term in self.computation.terms
            if term.summed
        ]
        if not self.inputs or (varies and not any(varies)):
            return True
        largest = max(self.inputs, key=lambda tensor: tensor.size)
        if largest.dtype.quantized:
            return False
        first = blocks_of(largest).flat[:4096]
        return bool(np.count_nonzero((first[1:] == first[:-1]) & (first[1:] != 0)) > 0.9 * (first.size - 1))

    def count_of(self, term: Term, shape: tuple[int, ...], peak: float) -> float:
        """How many of a summed term go into one element of an output of this shape, judged by the shapes."""
        names = term.summed_bindings
        tensors = sorted((self.tensors[name] for name in names & self.tensors.keys()), key=lambda t: -t.size)
        size = max(1, math.prod(shape))
        if not tensors:
            return max((max(t.size / size, t.shape[-1] if t.ndim > 1 else 1) for t in self.inputs), default=1)
        first = tensors[0]
        share = first.size / size
        if len(tensors) > 1:
            reduces = (
                share > 1 and first.shape == tensors[1].shape and (first.ndim == 1 or first.ndim > len(shape))
            )
            return share if reduces else max(1, math.sqrt(share * tensors[1].size))  # as in a matrix product
        if share > 1:
            return share
        # A scan, a norm or a stencil. Many terms would give results far larger than one of them.
        values = self.values(min(names))
        spread = 0 if values is None else float(np.abs(sample_of(values)).mean())
        return max(1, min(first.shape[-1] if first.ndim else 1, (peak / spread) ** 2 if spread else 1))

    def sum_length(self, shape: tuple[int, ...], peak: float) -> float:
        """The number of terms in the longest sum behind an element, as the shapes suggest it."""
        if not self.does(c.SUMS):
            return 1
        terms = [term for term in self.computation.terms if term.summed_bindings] or ANYTHING.terms
        return max(self.count_of(term, shape, peak) for term in terms)

    def in_a_row(self, length: float) -> float:
        """How many of a sum's additions follow one another, where invocations may share them."""
        if not self.does(c.SPLIT):
            return length
        return min(length, length / min(self.invocations, _SUBGROUP) + self.invocations)


def evidence_for(plan: Plan, name: str) -> Evidence:
    """The evidence for the output `name` of a plan. A field has that of all the stores to its struct."""
    name = plan.placed.owner(name) or name
    fields = {key: field.operand for placed in plan.placed.values() for key, field in placed.fields.items()}
    layouts = {key: _as_read(operand) for key, operand in fields.items()}
    inputs = tuple(layout for layout in layouts.values() if isinstance(layout, Tensor))
    integers = (int(value) for value in plan.case.arguments.values() if isinstance(value, numbers.Integral))
    programs = {dispatch.program for dispatch in plan.dispatches}
    limit = max([*integers, *(computations_of(program)[1] for program in programs)], default=0)
    read = (one for one in fields.values() if isinstance(one.layout, Tensor) or one.role == "scratch")
    formats = frozenset(
        one.texels.format.name if one.texels else None
        for one in read
        if one.texels or not one.layout.dtype.integer
    )
    common = Evidence(inputs=inputs, loop_limit=limit, filtered=tuple(_filtered(plan)), formats=formats)
    if len(plan.dispatches) != 1:
        writers = (_written(plan, dispatch, name) for dispatch in reversed(plan.dispatches))
        last = next(filter(None, writers), ANYTHING)
        return replace(common, computation=_of_chain(programs).having(*last.traits & {c.GATED}))
    (dispatch,) = plan.dispatches
    bound = [(key, placed.operand) for key, placed in _bound_tensors(plan, dispatch)]
    counts = Counter(key for key, _ in bound)  # a binding that is an array has no one tensor
    return replace(
        common,
        computation=_written(plan, dispatch, name) or ANYTHING,
        tensors={key: layouts.get(one.name, one.layout) for key, one in bound if counts[key] == 1},
        push=dispatch.push,
        invocations=math.prod(dispatch.program.local_size),
    )


def _as_read(operand: Operand) -> Layout:
    """A tensor in its own shape, with the values that a shader reads from it."""
    if operand.texels is None or not isinstance(operand.layout, Tensor):
        return operand.logical
    return dense(operand.texels.from_grid(operand.texels.format.decode(blocks_of(operand.layout))))


def _filtered(plan: Plan) -> Iterator[Filtered]:
    operands = {(placed.buffer, placed.start): placed.operand for placed in plan.placed.values()}
    for dispatch in plan.dispatches:
        for slot, image in bound_memory(dispatch.program.slots, dispatch.bindings):
            if isinstance(image, ImageDescriptor) and is_filtered(dispatch, slot, image):
                operand = operands[image.buffer, image.offset]
                texels, layout = operand.texels, operand.layout
                assert texels is not None
                grid = None
                if isinstance(layout, Tensor) and operand.role != "scratch":
                    grid = texels.format.decode(blocks_of(layout))
                yield Filtered(f"{slot.set}.{slot.binding}", texels, grid, samplers_of(dispatch, slot, image))


def _written(plan: Plan, dispatch: Dispatch, name: str) -> Computation | None:
    """What a dispatch is known to store in the tensor `name`."""
    stored = computations_of(dispatch.program)[0]
    keys = (key for key, placed in _bound_tensors(plan, dispatch) if placed.operand.name == name)
    if not (found := [stored[key] for key in keys if key in stored]):
        return None
    value = c.either(*found)
    with_tanh = {term for term in value.terms if c.Factor(c.CALL, "tanh") in term.factors}
    return value.having(c.GATED) if with_tanh and value.terms - with_tanh - ANYTHING.terms else value


def computations_of(program: Program) -> tuple[dict[str, Computation], int]:
    """What the program stores in each binding, and the largest integer that may end a loop. It is cached."""
    return stored_by(program.spirv, program.entry_point, program.constants)


def _of_chain(programs: set[Program]) -> Computation:
    """Values are not followed from one step to the next, so all that any step does may apply."""
    found = [value for program in programs for value in computations_of(program)[0].values() or [ANYTHING]]
    whole = c.either(c.constant(0), *found)
    cancels = c.ALWAYS if whole.cancels else c.NEVER
    return ANYTHING._replace(cancels=cancels, traits=whole.traits - {c.SPLIT} | {c.OPAQUE})


def _bound_tensors(plan: Plan, dispatch: Dispatch) -> Iterator[tuple[str, Placed]]:
    """Each descriptor that holds the start of one tensor alone: its binding, and that tensor."""
    for slot, descriptor in bound_memory(dispatch.program.slots, dispatch.bindings):
        inside = [
            placed
            for placed in plan.placed.values()
            if placed.buffer == descriptor.buffer
            and 0 <= placed.start - descriptor.offset < descriptor.extent
        ]
        if len(inside) == 1:
            yield f"{slot.set}.{slot.binding}", inside[0]

"""Running a chain's case again: whole or one step at a time, and with numbers in place of scratch's poison.

Poison is a NaN that arithmetic passes on, so it cannot tell which step left an element unwritten. In these
runs each scratch tensor starts as an ordinary number of its own, and an element that changes was stored.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vkkit.checking.contents import element_bytes, stored_blocks
from vkkit.checking.locating import with_lines
from vkkit.model.case import Case
from vkkit.model.chain import Runnable
from vkkit.model.plan import Plan, planner
from vkkit.runtime.device import Device
from vkkit.runtime.execute import Outcome, RunOptions, execute, execute_steps
from vkkit.runtime.job import Fill, Range, whole_words
from vkkit.runtime.loading import JobTarget
from vkkit.runtime.observation import Watch, Write
from vkkit.tensor.tensor import Empty, blocks_in, byte_span
from vkkit.tensor.types import Array

# Repeated, each byte is a number from 2 to 13,000 as f16, bf16 and f32. A step that copies unwritten elements
# changes its target, since neighbouring tensors get different bytes.
_FILL_BYTES = range(0x41, 0x47)


def scratch_names(plan: Plan) -> list[str]:
    """The scratch tensors that start as poison."""
    operands = (placed.operand for placed in plan.placed.values())
    return [one.name for one in operands if one.role == "scratch" and isinstance(one.layout, Empty)]


def scratch_fills(plan: Plan, except_for: Collection[str] = ()) -> tuple[Fill, ...]:
    """Commands that put numbers in place of the poison in scratch tensors, and leave the guard zones."""
    fills = []
    for number, name in enumerate(scratch_names(plan)):
        if name in except_for:
            continue
        placed, byte = plan.placed[name], _FILL_BYTES[number % len(_FILL_BYTES)]
        first, end = byte_span(placed.operand.layout)
        low, high = placed.start, placed.start + end - first
        cuts = sorted({low // 4 * 4, whole_words(low), high // 4 * 4, whole_words(high)})
        for start, stop in itertools.pairwise(cuts):  # a word at either end may lie partly outside
            word = plan.buffers[placed.buffer].initial(start, start + 4)
            word[max(low - start, 0) : high - start] = byte
            fills.append(Fill(Range(placed.buffer, start, stop - start), int(word.view("<u4")[0])))
    return tuple(fills)


@dataclass(frozen=True)
class StepRun:
    """What one step did to the tensors that it can write."""

    outcome: Outcome[Plan]  # with only those tensors' buffers
    changed: dict[str, Array]  # for each of them, a mask of the blocks that the step changed


class Reruns:
    """Further runs of one case. Each costs one dispatch for each step."""

    def __init__(
        self,
        kernel: Runnable,
        case: Case,
        device: Device,
        options: RunOptions,
        used_elsewhere: Collection[str] = (),
    ) -> None:
        self.kernel, self.case, self._device, self._options = kernel, case, device, options
        self._used_elsewhere = used_elsewhere

    @cached_property
    def _planner(self) -> Callable[[JobTarget], Plan]:
        kernel = with_lines(self.kernel, self._device, self._options.validation)
        return planner(kernel, self.case, self._used_elsewhere)

    @cached_property
    def as_checked(self) -> Outcome[Plan]:
        """The whole chain, with poison in all its scratch."""
        return execute(self._planner, self._device, self._options)

    def filled(self, except_for: Collection[str] = ()) -> Outcome[Plan]:
        """The whole chain, with poison only in the scratch tensors that are named."""
        fills = scratch_fills(self.as_checked.job, except_for)
        return execute(self._planner, self._device, replace(self._options, fills=fills))

    def steps_as_checked(self) -> Iterator[Outcome[Plan]]:
        """One step at a time, with poison in all the scratch."""
        return execute_steps(self._planner, self._device, self._options)

    def steps_filled(self) -> Iterator[StepRun]:
        """One step at a time, with no poison in the scratch."""
        plan = self.as_checked.job
        fills = scratch_fills(plan)
        initial = {index: one.initial(0, one.size) for index, one in enumerate(plan.buffers) if one.written}
        for (index, offset, size), word in fills:
            initial[index][offset : offset + size].view("<u4")[:] = word
        before = {
            name: blocks_in(placed.operand.layout, initial[placed.buffer], placed.start)
            for name, placed in plan.placed.items()
            if placed.buffer in initial
        }
        outcomes = execute_steps(self._planner, self._device, replace(self._options, fills=fills))
        for outcome, access in zip(outcomes, plan.accesses, strict=True):
            after = {name: stored_blocks(outcome, name) for name in access.written}
            yield StepRun(outcome, {name: differing(before[name], after[name]) for name in after})
            before |= after

    def writes(self, tensor: str, index: tuple[int, ...]) -> list[Write]:
        """Every store to one element. Only the simulator sees any."""
        if not self.as_checked.device.abilities.observes:
            return []
        watch = Watch(element=element_bytes(self.as_checked.job, tensor, index))
        options = replace(self._options, watch=watch, download=False)
        return execute(self._planner, self._device, options).observed.writes


def differing(one: Array, other: Array) -> Array:
    """A mask of the elements, or the blocks of a quantized tensor, whose bits differ."""
    bits = f"u{one.itemsize}" if one.itemsize in (1, 2, 4, 8) else f"V{one.itemsize}"
    return np.asarray(one.view(bits) != other.view(bits))


def by_element(plan: Plan, name: str, blocks: Array) -> Array:
    """An array with an entry for each block of a tensor, as one with an entry for each element."""
    if texels := plan.placed[name].operand.texels:
        return texels.from_grid(blocks)
    kind = plan.placed[name].operand.layout.dtype
    return blocks.repeat(kind.block_size, axis=-1) if kind.quantized else blocks

"""Reading from the buffers what a run wrote, what it left unwritten, and what it should not have changed."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from vkkit.checking.finding import Finding, index_text, new_finding
from vkkit.model.case import placements_of
from vkkit.model.memory import Placed
from vkkit.model.placement import PARTIAL_POISON
from vkkit.model.plan import Plan
from vkkit.runtime.execute import Outcome
from vkkit.runtime.job import Buffer, Bytes, Range
from vkkit.tensor.tensor import Empty, Tensor, base_of, blocks_in, byte_count, byte_span
from vkkit.tensor.types import Array, is_float

_CHUNK = 1 << 22  # bytes that are compared at once


def stored_blocks(outcome: Outcome[Plan], name: str) -> Array:
    """A tensor as the run left it: its elements, its blocks if it is quantized, or an image's texels."""
    placed = outcome.job.placed[name]
    return blocks_in(placed.operand.layout, outcome.buffers[placed.buffer], placed.start)


def stored_values(outcome: Outcome[Plan], name: str) -> Array:
    """A tensor's values in its own type, or in float32 if that is quantized."""
    blocks, operand = stored_blocks(outcome, name), outcome.job.placed[name].operand
    if operand.texels:
        return operand.texels.values(blocks)
    layout = operand.layout
    return Tensor.from_bytes(blocks, layout.dtype, layout.shape).numpy() if layout.dtype.quantized else blocks


def restore_addresses(outcome: Outcome[Plan]) -> None:
    """Put the recorded addresses back in outputs that still hold this run's, so that they can be compared."""
    plan = outcome.job
    for placement in placements_of(plan.case).values():
        for holder, offset, *_ in placement.addresses:
            if holder in plan.placed and plan.placed[holder].operand.role != "input":
                placed, recorded = plan.placed[holder], plan.case.arguments[holder]
                at = placed.start + offset
                word = outcome.buffers[placed.buffer][at : at + 8]
                if np.array_equal(word, plan.buffers[placed.buffer].initial(at, at + 8)):
                    word[:] = base_of(recorded)[byte_span(recorded)[0] + offset :][:8]


def element_bytes(plan: Plan, name: str, index: Sequence[int]) -> Range:
    """Where an element lies, or the block that holds it."""
    placed = plan.placed[name]
    layout = placed.operand.layout
    if texels := placed.operand.texels:
        x, y, z, channel = texels.texel_of(index)
        index = z, y, x, channel % texels.format.parts
    start = placed.start + byte_count(layout, sum(map(operator.mul, index, layout.strides)))
    return Range(placed.buffer, start, layout.dtype.block_bytes)


def poisoned(outcome: Outcome[Plan], name: str) -> Array | None:
    """A mask of the tensor's elements that still hold poison, or None if there are none."""
    mask, texels = _poisoned_in_memory(outcome, name), outcome.job.placed[name].operand.texels
    if mask is None or texels is None:
        return mask
    return used if (used := texels.from_grid(mask)).any() else None


def _poisoned_in_memory(outcome: Outcome[Plan], name: str) -> Array | None:
    placed = outcome.job.placed[name]
    layout, blocks = placed.operand.layout, stored_blocks(outcome, name)
    if isinstance(layout, Tensor) and placements_of(outcome.job.case) and is_float(blocks):
        word = PARTIAL_POISON * 0x100000001 % (1 << 8 * blocks.itemsize)
        mask = blocks.view(f"u{blocks.itemsize}") == word
        return np.asarray(mask) if mask.any() else None
    if not isinstance(layout, Empty) or not layout.size:
        return None
    if layout.dtype.struct:  # one counts as poisoned if any of its numbers is
        masks = (mask for field in placed.fields if (mask := poisoned(outcome, field)) is not None)
        by_struct = [mask.reshape(*layout.shape, -1).any(axis=-1) for mask in masks]
        return np.asarray(np.any(by_struct, axis=0)) if by_struct else None
    pattern = outcome.job.buffers[placed.buffer].poison.to_bytes(4, "little") * 2
    if layout.dtype.quantized or blocks.itemsize == 1:  # these may start at any byte of the pattern
        raw = blocks[..., None].view(np.uint8)
        mask = ((raw == pattern[0]) | (raw == pattern[1])).all(axis=-1)
        mask = mask.repeat(layout.dtype.block_size, axis=-1) if layout.dtype.quantized else mask
    else:
        mask = blocks.view(f"u{blocks.itemsize}") == int.from_bytes(pattern[: blocks.itemsize], "little")
    return np.asarray(mask) if mask.any() else None


def unwritten_finding(name: str, mask: Array) -> Finding:
    count, index = int(np.count_nonzero(mask)), first_index(mask)
    summary = f"{count:,} of {mask.size:,} elements were never written, from index {index_text(index)} on"
    figures = {"count": count, "size": mask.size, "index": index}
    return new_finding("unwritten", summary, tensor=name, figures=figures)


def stray_writes(outcome: Outcome[Plan], outputs: Collection[str]) -> Iterator[tuple[Finding, Range]]:
    """Each change outside `outputs` and scratch tensors, with the first byte that shows it."""
    by_buffer: dict[int, list[Placed]] = {}
    for placed in outcome.job.placed.values():
        by_buffer.setdefault(placed.buffer, []).append(placed)
    for index, data in outcome.buffers.items():
        tensors = by_buffer[index]
        writable = [p for p in tensors if p.operand.name in outputs or p.operand.role == "scratch"]
        changed = _changed_bytes(outcome.job.buffers[index], data, writable)
        if changed is None:
            continue
        for placed in tensors:
            flags = _flags_of(placed, changed)
            if flags.any():
                byte = int(np.dot(first_index(flags), flags.strides)) + placed.start
                yield _input_changed(placed, np.asarray(flags.any(axis=-1))), Range(index, byte, 1)
        for placed in tensors:
            _flags_of(placed, changed)[...] = 0
        if changed.any():
            yield _out_of_bounds(changed, writable or tensors), Range(index, int(changed.argmax()), 1)


def _flags_of(placed: Placed, flags: Bytes) -> Bytes:
    """One tensor's part of a buffer's per-byte flags, with one more axis for the bytes of each block."""
    return blocks_in(placed.operand.layout, flags, placed.start)[..., None].view(np.uint8)


def _changed_bytes(buffer: Buffer, data: Bytes, writable: list[Placed]) -> Bytes | None:
    """For each byte outside the `writable` tensors, whether it differs from before; None if none does."""
    spans = [(0, buffer.size)]
    for placed in writable:
        first, end = byte_span(placed.operand.layout)
        if end - first == placed.operand.layout.nbytes:  # it has no gaps, so cut it out of the spans
            low, high = placed.start, placed.start + end - first
            spans = [part for a, b in spans for part in ((a, min(b, low)), (max(a, high), b))]
    chunks = ((at, min(at + _CHUNK, end)) for begin, end in spans for at in range(begin, end, _CHUNK))
    changed = None
    for start, stop in chunks:
        differs = data[start:stop] != buffer.initial(start, stop)
        if differs.any():
            changed = np.zeros(buffer.size, np.uint8) if changed is None else changed
            changed[start:stop] = differs
    if changed is not None:
        for placed in writable:
            _flags_of(placed, changed)[...] = 0
    return changed


def first_index(mask: Array) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(int(mask.argmax()), mask.shape))


def _input_changed(placed: Placed, blocks: Array) -> Finding:
    if texels := placed.operand.texels:  # a change to an unused lane counts for the elements of its texel
        used = texels.from_grid(blocks)
        blocks = used if used.any() else texels.from_grid(blocks.max(axis=-1, keepdims=True))
    count, index = int(np.count_nonzero(blocks)), first_index(blocks)
    unit = "blocks" if placed.operand.layout.dtype.quantized else "elements"
    summary = (
        f"{count:,} of {blocks.size:,} {unit} of this input were changed, from index {index_text(index)} on. "
        "If it is updated in place, name it in expect(); if it is a work buffer, in scratch()"
    )
    figures = {"count": count, "size": blocks.size, "index": index}
    return new_finding("input-changed", summary, tensor=placed.operand.name, figures=figures)


def _out_of_bounds(changed: Bytes, tensors: list[Placed]) -> Finding:
    """Report the changed bytes against the nearest tensor that starts before the first of them."""
    positions = np.flatnonzero(changed)
    first = int(positions[0])
    placed = min(tensors, key=lambda tensor: (tensor.start > first, abs(tensor.start - first)))
    layout = placed.operand.layout
    unit, (low, high) = layout.dtype.block_bytes, byte_span(layout)
    count = np.unique((positions - placed.start) // unit).size * layout.dtype.block_size
    offset = (first - placed.start) // unit * layout.dtype.block_size
    past = first - placed.start >= high - low
    side = "before its start" if offset < 0 else "past its end" if past else "in its gaps"
    what = "1 element outside the tensor was" if count == 1 else f"{count:,} elements outside the tensor were"
    summary = f"{what} written, the first {side}, at offset {offset:,}; it has {layout.size:,}"
    figures = {"count": count, "size": layout.size, "offset": offset}
    return new_finding("out-of-bounds-write", summary, tensor=placed.operand.name, figures=figures)

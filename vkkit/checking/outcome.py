"""Dispatching once, and reading from the buffers what the shader did."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import numpy as np

from vkkit.checking.finding import Finding, index_text
from vkkit.checking.simulation import simulate, with_writer
from vkkit.model.launch import Ready
from vkkit.model.memory import Placed
from vkkit.runtime.device import Device
from vkkit.runtime.job import Buffer, Bytes
from vkkit.runtime.observation import Observed
from vkkit.runtime.seam import Launch, Pass, Range
from vkkit.tensor.tensor import Empty, Tensor, blocks_in, byte_span
from vkkit.tensor.types import Array

_CHUNK = 1 << 22


class Outcome:
    """The bytes that one run left in the buffers that it could write."""

    def __init__(self, ready: Ready, device: Device, timeout: float, **watched: Any) -> None:
        session, loaded = ready.session, ready.loaded
        self._handles, self._simulate = loaded.handles, partial(simulate, ready, device, timeout)
        self.plan, self.device, self.observed = ready.plan, session.info, Observed()
        if device.backend == "sim":
            self.device, self.observed = self._simulate(**watched)
        else:
            launches = _unguarded(ready) if device._settings.layer == "validate" else loaded.launches
            session.submit([*loaded.reset, Pass(launches)], timeout)
        self._data = {
            index: session.download(loaded.handles[index], buffer.size)
            for index, buffer in enumerate(self.plan.job.buffers)
            if buffer.written
        }
        self.messages = list(session.worker.messages)
        if any(kind == "validation" for kind, _ in self.messages):
            session.worker.end()  # the layer would not say again what it said of a pipeline

    def blocks(self, name: str) -> Array:
        placed = self.plan.placed[name]
        return blocks_in(placed.operand.layout, self._data[placed.buffer], placed.start)

    def values(self, name: str) -> Array:
        """In the tensor's own type; float32 if that is quantized."""
        blocks, layout = self.blocks(name), self.plan.placed[name].operand.layout
        return (
            Tensor.from_bytes(blocks, layout.dtype, layout.shape).numpy()
            if layout.dtype.quantized
            else blocks
        )

    def poisoned(self, name: str) -> Array | None:
        """A mask of the elements that hold poison, if there are any."""
        placed = self.plan.placed[name]
        layout, blocks = placed.operand.layout, self.blocks(name)
        if not isinstance(layout, Empty) or not layout.size:
            return None
        pattern = self.plan.job.buffers[placed.buffer].poison.to_bytes(4, "little") * 2
        if layout.dtype.quantized or blocks.itemsize == 1:  # these may start at any byte of the pattern
            octets = blocks[..., None].view(np.uint8)
            mask = ((octets == pattern[0]) | (octets == pattern[1])).all(axis=-1)
            mask = mask.repeat(layout.dtype.block_size, axis=-1) if layout.dtype.quantized else mask
        else:
            mask = blocks.view(f"u{blocks.itemsize}") == int.from_bytes(pattern[: blocks.itemsize], "little")
        return np.asarray(mask) if mask.any() else None

    def trespasses(self, outputs: Collection[str]) -> Iterator[Finding]:
        """Changes to anything but the elements of `outputs` and of scratch."""
        for index, data in self._data.items():
            buffer = self.plan.job.buffers[index]
            tenants = [placed for placed in self.plan.placed.values() if placed.buffer == index]
            free = [p for p in tenants if p.operand.name in outputs or p.operand.role == "scratch"]
            changed = _changed(buffer, data, free)
            if changed is None:
                continue
            for placed in tenants:
                elements = _octets(placed, changed)
                if elements.any():
                    blocks = np.asarray(elements.any(axis=-1))
                    byte = int(np.dot(first_index(elements), elements.strides)) + placed.start
                    yield self._located(_input_changed(placed, blocks), index, byte)
            for placed in tenants:
                _octets(placed, changed)[...] = 0
            if changed.any():
                yield self._located(_stray(changed, free or tenants), index, int(changed.argmax()))

    def _located(self, finding: Finding, buffer: int, byte: int) -> Finding:
        """The simulator can run again and see who writes that byte."""
        if self.device.backend != "sim":
            return finding
        _, observed = self._simulate(element=Range(self._handles[buffer], byte, 1))
        return with_writer(finding, observed.writes)


def _unguarded(ready: Ready) -> tuple[Launch, ...]:
    """The layer holds each access against the bound range, so that must end with the tensor's last word."""
    launches = []
    for launch, dispatch in zip(ready.loaded.launches, ready.plan.job.dispatches, strict=True):
        sizes = (max(1, -(-extent // 4) * 4) for extent in dispatch.extents)
        ranges = (
            bound._replace(size=min(bound.size, size))
            for bound, size in zip(launch.ranges, sizes, strict=True)
        )
        launches.append(launch._replace(ranges=tuple(ranges)))
    return tuple(launches)


def _octets(placed: Placed, flags: Bytes) -> Bytes:
    """A view of per-byte flags, with one more axis for the bytes of each block."""
    return blocks_in(placed.operand.layout, flags, placed.start)[..., None].view(np.uint8)


def _changed(buffer: Buffer, data: Bytes, free: list[Placed]) -> Bytes | None:
    """For each byte outside the `free` tensors, whether it differs from before; None if none does."""
    spans = [(0, buffer.size)]
    for placed in free:
        first, end = byte_span(placed.operand.layout)
        if end - first == placed.operand.layout.nbytes:  # no gaps, so there is nothing to look at inside
            low, high = placed.start, placed.start + end - first
            spans = [part for a, b in spans for part in ((a, min(b, low)), (max(a, high), b))]
    changed = None
    for start, stop in (
        (at, min(at + _CHUNK, end)) for begin, end in spans for at in range(begin, end, _CHUNK)
    ):
        differs = data[start:stop] != buffer.initial(start, stop)
        if differs.any():
            changed = np.zeros(buffer.size, np.uint8) if changed is None else changed
            changed[start:stop] = differs
    if changed is not None:
        for placed in free:
            _octets(placed, changed)[...] = 0
    return changed


def first_index(mask: Array) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(int(mask.argmax()), mask.shape))


def _input_changed(placed: Placed, blocks: Array) -> Finding:
    name, layout = placed.operand.name, placed.operand.layout
    unit = "blocks" if layout.dtype.quantized else "elements"
    return Finding(
        "input-changed",
        f"{name}: {np.count_nonzero(blocks):,} of {blocks.size:,} {unit} of this input were changed, "
        f"from index {index_text(first_index(blocks))} on. If it is updated in place, name it in expect()",
    )


def _stray(changed: Bytes, tenants: list[Placed]) -> Finding:
    places = np.flatnonzero(changed)
    first = int(places[0])
    placed = min(tenants, key=lambda tenant: (tenant.start > first, abs(tenant.start - first)))
    name, layout = placed.operand.name, placed.operand.layout
    unit = layout.dtype.block_bytes
    count = np.unique((places - placed.start) // unit).size * layout.dtype.block_size
    index = (first - placed.start) // unit * layout.dtype.block_size
    span = byte_span(layout)[1] - byte_span(layout)[0]
    side = (
        "before its start" if index < 0 else "past its end" if first - placed.start >= span else "in its gaps"
    )
    return Finding(
        "out-of-bounds-write",
        f"{name}: {count:,} element{'s' * (count != 1)} outside the tensor {'were' if count != 1 else 'was'} "
        f"written, the first {side}, at offset {index:,}; it has {layout.size:,}",
    )

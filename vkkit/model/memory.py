"""Placing tensors in buffers, between guard zones."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from vkkit.runtime.description import Limits
from vkkit.runtime.job import Buffer, BufferDescriptor, ImageDescriptor, Segment, UnusedLanes, whole_words
from vkkit.tensor.structs import field_layouts
from vkkit.tensor.tensor import Layout, Tensor, base_of, byte_span
from vkkit.tensor.texels import LANE_POISON, Texels

FRONT_GUARD_BYTES = 4096  # a multiple of every device's offset alignment
GUARD_BYTES = 16384

# A NaN as f16, bf16, f32 and f64, and not one that hardware makes.
POISON = 0x7FFA7FFA
# Around inputs, another NaN, so that a value read past the end spoils the result.
INPUT_GUARD = 0x7FF97FF9
# Around outputs, an ordinary number: a stray `x[i] *= 2` would leave a NaN as it was.
OUTPUT_GUARD = 0xC2F1C2F1


@dataclass(frozen=True)
class Operand:
    """A tensor with its final type. An `Empty` layout starts as poison, a `Tensor` as its bytes."""

    name: str
    layout: Layout
    role: str  # "input", "output" or "scratch"
    home: Hashable  # operands share a buffer if this is equal
    shift: int = 0  # bytes; for a member of a block, its offset
    padding: frozenset[str] = frozenset()  # of structs: the fields that the shader does not declare
    texels: Texels | None = None  # of an image, whose `layout` is then that of its texels in memory

    @property
    def logical(self) -> Layout:
        """The type and the shape that the case and the results know."""
        return self.texels.logical if self.texels else self.layout


@dataclass(frozen=True)
class BufferRange:
    """What a descriptor binds for one tensor, counted from the start of the array that it is a view of."""

    offset: int  # a multiple of the device's alignment
    size: int  # the tensor's span plus `misalignment`
    misalignment: int  # bytes from `offset` to the first element: a whole number of blocks


def buffer_range(layout: Layout, alignment: int) -> BufferRange:
    """The range to bind for a tensor, whether it is dense, strided, permuted, offset or updated in place."""
    first, end = byte_span(layout)
    unit = math.lcm(alignment, layout.dtype.block_bytes)
    offset = first // unit * unit
    return BufferRange(offset, end - offset, first - offset)


@dataclass(frozen=True)
class Placed:
    """Where an operand lies in a job's buffers."""

    operand: Operand
    buffer: int
    start: int  # the byte of its first element

    @property
    def fields(self) -> dict[str, Placed]:
        """Each field of a tensor of structs, by its name. A tensor of numbers is its own only field."""
        operand = self.operand
        if not operand.layout.dtype.struct:
            return {operand.name: self}
        origin = self.start - byte_span(operand.layout)[0]
        return {
            name: Placed(replace(operand, name=name, layout=one), self.buffer, origin + byte_span(one)[0])
            for name, one in field_layouts(operand.name, operand.layout).items()
            if name not in operand.padding
        }


class Places(dict[str, Placed]):
    """Where each tensor lies, by name. Indexing also takes the name of a field, such as "hits.score"."""

    def owner(self, name: str) -> str | None:
        """The tensor that has this name, or a field of this name."""
        return name if name in self else next((key for key, one in self.items() if name in one.fields), None)

    def __missing__(self, name: str) -> Placed:
        if (owner := self.owner(name)) is None:
            raise KeyError(name)
        return self[owner].fields[name]


class Arrangement:
    """Buffers for a set of operands. Only the part of a base array that views cover goes to the device."""

    def __init__(self, operands: Iterable[Operand], written: set[str], limits: Limits, poison: int) -> None:
        self._limits = limits
        self.buffers: list[Buffer] = []
        self.placed = Places()
        homes: dict[Hashable, list[Operand]] = {}
        for operand in operands:
            homes.setdefault(operand.home, []).append(operand)
        for members in homes.values():
            self._add(members, any(member.name in written for member in members), poison)

    def _add(self, members: list[Operand], written: bool, poison: int) -> None:
        ranges = [buffer_range(member.layout, self._limits.offset_alignment) for member in members]
        # The byte of the base array, perhaps negative, at which the buffer starts: a guard zone early.
        origin = (min(found.offset for found in ranges) // FRONT_GUARD_BYTES - 1) * FRONT_GUARD_BYTES
        spans: dict[int, list[Layout]] = {}  # views of one base have one shift, and make one segment
        for member in members:
            start = member.shift + byte_span(member.layout)[0] - origin
            self.placed[member.name] = Placed(member, len(self.buffers), start)
            spans.setdefault(member.shift, []).append(member.layout)
        segments = []
        for shift, layouts in sorted(spans.items()):
            first = min(byte_span(layout)[0] for layout in layouts)
            end = max(byte_span(layout)[1] for layout in layouts)
            data = base_of(layouts[0])[first:end] if isinstance(layouts[0], Tensor) else None
            segments.append(Segment(shift + first - origin, end - first, data))
        size = whole_words(segments[-1].offset + segments[-1].size + GUARD_BYTES)
        outputs = any(member.role != "input" for member in members)
        guard = OUTPUT_GUARD if outputs else INPUT_GUARD
        self.buffers.append(Buffer(size, tuple(segments), guard, poison, written or outputs))

    def descriptor(self, name: str, exact: bool) -> BufferDescriptor:
        """Unless `exact`, the range includes the guard zone, or drivers would drop stray writes unseen."""
        placed = self.placed[name]
        found = buffer_range(placed.operand.layout, self._limits.offset_alignment)
        offset = placed.start - found.misalignment - placed.operand.shift
        extent = placed.operand.shift + found.size
        guarded = min(extent + GUARD_BYTES, self._limits.storage_range) // 4 * 4
        # No API binds 0 bytes. One byte holds no element of the usual types, so .length() is 0.
        size = max(extent, 1 if exact else guarded)
        return BufferDescriptor(placed.buffer, offset, size, size - extent, found.misalignment)

    def image(self, name: str, combined: bool) -> ImageDescriptor:
        """`combined` says that the descriptor holds the image's sampler too."""
        placed = self.placed[name]
        texels = placed.operand.texels
        assert texels is not None
        place = placed.buffer, placed.start, placed.operand.layout.nbytes
        sampler = texels.settings.sampler if combined else None
        unused = UnusedLanes(*texels.last_texels, LANE_POISON) if texels.last_texels else None
        return ImageDescriptor(
            *place, texels.format.name, texels.size, texels.dim, texels.arrayed, sampler, unused
        )

    def add_uniform(self, data: bytes) -> BufferDescriptor:
        segment = Segment(0, len(data), np.frombuffer(data, np.uint8))
        self.buffers.append(Buffer(len(data), (segment,), 0, 0, False))
        return BufferDescriptor(len(self.buffers) - 1, 0, len(data))

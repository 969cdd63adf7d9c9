"""A job: buffers and commands as plain data, with no names left to resolve."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import numpy.typing as npt
import xxhash

from vkkit.spirv.interface import Binding, ImageType
from vkkit.spirv.samplers import Sampler

Bytes = npt.NDArray[np.uint8]
Triple = tuple[int, int, int]
_HASHED_BYTES = 16 << 20  # larger data is hashed in pieces of this size, on several threads


def whole_words(size: int) -> int:
    """Round a number of bytes up to a multiple of 4."""
    return (size + 3) // 4 * 4


def _digest(piece: memoryview) -> bytes:
    hasher = xxhash.xxh3_128()
    hasher.update(piece)  # unlike the one-call form, this releases the GIL
    return hasher.digest()


@dataclass(frozen=True, eq=False)
class Segment:
    """The part of a buffer that holds a tensor, or the views of one array."""

    offset: int
    size: int
    data: Bytes | None = field(repr=False)  # None if it starts as poison

    @cached_property
    def digest(self) -> bytes | None:
        if self.data is None:
            return None
        pieces = [self.data[at : at + _HASHED_BYTES].data for at in range(0, self.data.size, _HASHED_BYTES)]
        if len(pieces) < 2:
            return b"".join(map(_digest, pieces))
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            return b"".join(pool.map(_digest, pieces))


def repeated(word: int, start: int, stop: int) -> Bytes:
    """Bytes `start` to `stop` of a buffer that is filled with one 32-bit word."""
    words = np.full(whole_words(stop) // 4 - start // 4, word, "<u4")
    return words.view(np.uint8)[start % 4 :][: stop - start]


@dataclass(frozen=True, eq=False)
class Buffer:
    """Device memory, and what it holds before the first command."""

    size: int  # a multiple of 4
    segments: tuple[Segment, ...]  # in ascending order
    guard: int  # the 32-bit word that fills the guard zones, which are the bytes outside every segment
    poison: int  # the word that fills a segment with no data
    written: bool  # by some command, so that each run needs a fresh copy

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for buffers that start with the same bytes."""
        return self.size, self.guard, self.poison, *((s.offset, s.size, s.digest) for s in self.segments)

    @property
    def has_data(self) -> bool:
        """Whether any segment starts with data, and not with poison."""
        return any(segment.data is not None for segment in self.segments)

    def guards_intact(self, data: Bytes) -> bool:
        """Whether `data`, the buffer's bytes after a run, still has all guard zones as they were."""
        edges = [0, *(edge for s in self.segments for edge in (s.offset, s.offset + s.size)), self.size]
        zones = zip(edges[::2], edges[1::2], strict=True)
        return all(np.array_equal(data[a:b], repeated(self.guard, a, b)) for a, b in zones if a < b)

    def initial(self, start: int, stop: int, out: Bytes | None = None) -> Bytes:
        """Bytes `start` to `stop` before the first command, written into `out` if that is given."""
        out = np.empty(stop - start, np.uint8) if out is None else out
        done = start
        for segment in self.segments:
            low, high = max(segment.offset, start), min(segment.offset + segment.size, stop)
            if low < high:
                out[done - start : low - start] = repeated(self.guard, done, low)
                out[low - start : high - start] = (
                    repeated(self.poison, low, high)
                    if segment.data is None
                    else segment.data[low - segment.offset : high - segment.offset]
                )
                done = high
        out[done - start :] = repeated(self.guard, done, stop)
        return out


class Slot(NamedTuple):
    """One binding of a pipeline's layout."""

    set: int
    binding: int
    kind: str  # the descriptor type, as in `Binding.kind`
    writable: bool  # its buffer is written in this dispatch, through this slot or another
    descriptors: int = 1  # more for an array of descriptors
    image: ImageType | None = None  # as the shader declares an image or a texel buffer
    uses: frozenset[str] = frozenset()  # as in `Binding.uses`
    samples: tuple[tuple[int, int], ...] = ()  # as in `Binding.samples`

    @classmethod
    def of(cls, binding: Binding, writable: bool, descriptors: int) -> Slot:
        place = binding.set, binding.binding
        return cls(*place, binding.kind, writable, descriptors, binding.image, binding.uses, binding.samples)


@dataclass(frozen=True)
class Program:
    """Everything that a pipeline is made from."""

    spirv: bytes = field(repr=False)
    entry_point: str  # the module may have others
    constants: tuple[tuple[int, bytes], ...]  # the id and value of each specialization constant
    local_size: Triple
    shared_bytes: int
    slots: tuple[Slot, ...]
    push_bytes: int
    subgroup_size: int | None = None
    full_subgroups: bool = False
    robust: bool = False
    prints: bool = False  # it calls debugPrintfEXT
    glsl: str | None = field(default=None, repr=False)  # for naga's front end, in place of `spirv`


class Range(NamedTuple):
    """Bytes of a buffer. In a job, `buffer` is an index into its buffers; at the seam it is a handle."""

    buffer: int
    offset: int
    size: int


class BufferDescriptor(NamedTuple):
    """A range of a buffer, as a shader binds it."""

    buffer: int
    offset: int
    size: int
    guard: int = 0  # bytes at the end of the range that are guard zone, and so out of bounds
    lead: int = 0  # bytes at its start that lie before the tensor, since its offset must be aligned

    @property
    def extent(self) -> int:
        """The bytes that the shader may access."""
        return self.size - self.guard


class UnusedLanes(NamedTuple):
    """The channels of an image that hold no element of its tensor. Texels are counted as they lie in memory.

    They are the channels from `first` on, of each texel `t` with `t // stride % period == period - 1`.
    """

    stride: int
    period: int
    first: int
    poison: int  # the 32-bit word whose bytes such a channel holds if its value is not to be relied on


class ImageDescriptor(NamedTuple):
    """A range of a buffer that holds the texels of an image or of a texel buffer: x fastest, with no gaps.

    Every command sees those bytes and the image as one thing. A back end that needs a real image copies
    between the two, and does so outside a timed pass unless that pass uses the bytes in both ways.
    """

    buffer: int
    offset: int
    size: int
    format: str  # a key of IMAGE_FORMATS
    texels: Triple  # along x, y and z; the layers of an arrayed image are its last axis
    dim: str  # as in `ImageType`
    arrayed: bool = False
    sampler: Sampler | None = None  # for a slot of the kind "combined_image"
    unused_lanes: UnusedLanes | None = None

    @property
    def extent(self) -> int:
        """The bytes that the shader may access."""
        return self.size


Descriptor = BufferDescriptor | ImageDescriptor | Sampler
Bindings = tuple[tuple[Descriptor, ...], ...]  # for each slot of a program, its descriptors


def bound_memory(
    slots: Sequence[Slot], bindings: Bindings
) -> Iterator[tuple[Slot, BufferDescriptor | ImageDescriptor]]:
    """Each descriptor that names bytes of a buffer, which is each but a sampler, with its slot."""
    for slot, descriptors in zip(slots, bindings, strict=True):
        yield from ((slot, one) for one in descriptors if not isinstance(one, Sampler))


class Fill(NamedTuple):
    """Repeat a 32-bit word over a range, whose offset and size are multiples of 4."""

    target: Range
    word: int


class Copy(NamedTuple):
    """Copy between two ranges of one size that do not overlap."""

    source: Range
    target: Range


@dataclass(frozen=True)
class Dispatch:
    """One run of a program over a grid."""

    label: str  # the name of the kernel, or of the chain's step
    program: Program
    bindings: Bindings
    push: bytes
    groups: Triple
    indirect: Range | None = None  # 12 bytes from which the device reads the grid, in place of `groups`


@dataclass(frozen=True, eq=False)
class Job:
    """Commands that run in order, with a barrier after each."""

    buffers: tuple[Buffer, ...]
    commands: tuple[Dispatch | Copy | Fill, ...]

    @cached_property
    def dispatches(self) -> tuple[Dispatch, ...]:
        return tuple(command for command in self.commands if isinstance(command, Dispatch))

    def while_compiling(self, program: Program) -> None:
        """Called while a back end compiles one of the job's programs, for work that would have to follow."""

    def buffers_written_by(self, step: int) -> set[int]:
        """The buffers that one command may write. A job that knows no better names all written ones."""
        return {index for index, buffer in enumerate(self.buffers) if buffer.written}

    def at(self, addresses: Sequence[int]) -> Self:
        """The job with its buffers' device addresses filled in. A job that needs none returns itself."""
        return self

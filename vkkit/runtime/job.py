"""A job: buffers and dispatches as plain data, with no names left to resolve."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import numpy.typing as npt
import xxhash

from vkkit.runtime.seam import Program, Range

Bytes = npt.NDArray[np.uint8]
_HASHED_BYTES = 16 << 20  # by one thread at a time


def _digest(piece: memoryview) -> bytes:
    hasher = xxhash.xxh3_128()
    hasher.update(piece)  # lets other threads run
    return hasher.digest()


@dataclass(frozen=True, eq=False)
class Segment:
    offset: int
    size: int
    data: Bytes | None = field(repr=False)  # None: poison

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
    words = np.full(-(-stop // 4) - start // 4, word, "<u4")
    return words.view(np.uint8)[start % 4 :][: stop - start]


@dataclass(frozen=True, eq=False)
class Buffer:
    """Device memory and what it holds before the first dispatch: segments, and `guard` around them."""

    size: int  # a multiple of 4
    segments: tuple[Segment, ...]
    guard: int
    poison: int
    written: bool  # by some dispatch, so each run needs a fresh one

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for buffers that start with the same bytes."""
        return self.size, self.guard, self.poison, *((s.offset, s.size, s.digest) for s in self.segments)

    def initial(self, start: int, stop: int, out: Bytes | None = None) -> Bytes:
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


@dataclass(frozen=True)
class Dispatch:
    label: str  # for messages
    program: Program
    ranges: tuple[Range, ...]  # one for each of the program's slots; `buffer` indexes the job's buffers
    push: bytes
    groups: tuple[int, int, int]
    extents: tuple[int, ...] = ()  # for each range, its bytes without the guard zone


@dataclass(frozen=True, eq=False)
class Job:
    buffers: tuple[Buffer, ...]
    dispatches: tuple[Dispatch, ...]

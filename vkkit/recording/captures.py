"""Which bytes are copied around one dispatch, and how they are stored."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vkkit.recording.pipelines import Usage
from vkkit.recording.wire import COMPLETE
from vkkit.tensor.types import Array

# A region that is only read, and is at least this large, is copied after the dispatch. Copying it before
# would pull it into the device's cache, and the dispatch would look faster than it is.
_COPIED_AFTER_BYTES = 1 << 20
_ALIGNMENT = 16


class Span(NamedTuple):
    """Bytes of one allocation of device memory. Only a buffer that is reached by address has one."""

    memory: int
    offset: int
    size: int
    address: int = 0

    @property
    def end(self) -> int:
        return self.offset + self.size

    def overlaps(self, other: Span) -> bool:
        return self.memory == other.memory and self.offset < other.end and other.offset < self.end

    def holds(self, other: Span) -> bool:
        return self.memory == other.memory and self.offset <= other.offset and other.end <= self.end


class Region(NamedTuple):
    """Spans that overlap make one region. Its contents are given by their digests."""

    span: Span
    before: str | None  # None if the dispatch never ended, and this was to be copied after it
    after: str | None  # None if the shader cannot write it, or the dispatch never ended


@dataclass(frozen=True)
class Capture:
    """The kept tensors of one dispatch."""

    regions: tuple[Region, ...]
    addressed: tuple[Span, ...]


def spans_of(ranges: Array) -> list[Span]:
    return [Span(*row[:4]) for row in ranges.tolist()]


def merged_spans(spans: Iterable[Span]) -> list[Span]:
    """The same bytes in order, with spans that overlap made one."""
    listed = [span for span in spans if span.size]
    groups = ([listed[index] for index in group] for group in _overlapping(listed, range(len(listed))))
    return [
        Span(one[0].memory, one[0].offset, max(span.end for span in one) - one[0].offset) for one in groups
    ]


def addresses_in(data: bytes | memoryview, buffers: Sequence[Span]) -> Iterator[tuple[int, Span, int]]:
    """The offset of each aligned word that points into one of the buffers, that buffer, and how far in."""
    if not buffers:
        return
    ordered = sorted(buffers, key=lambda span: (span.address, span.size))
    starts = np.array([span.address for span in ordered], np.uint64)
    ends = starts + np.array([span.size for span in ordered], np.uint64)
    # Buffers may alias, so of those that start at or before a word, the one that reaches furthest is taken.
    furthest = np.maximum.accumulate(np.where(ends == np.maximum.accumulate(ends), np.arange(len(ends)), 0))
    words = np.frombuffer(data, "<u8", len(data) // 8)
    near = np.flatnonzero((words >= starts[0]) & (words <= ends.max()))
    found = furthest[np.searchsorted(starts, words[near], "right") - 1]
    for at, index in zip(near.tolist(), found.tolist(), strict=True):
        if (distance := int(words[at]) - ordered[index].address) <= ordered[index].size:
            yield 8 * at, ordered[index], distance


class _Planned(NamedTuple):
    span: Span
    before_at: int  # in the layer's memory
    after_at: int | None
    late: bool  # whether its first contents are copied after the dispatch
    bound: bool


class CopyPlan:
    """The copies for one dispatch. `ranges` are its bindings, and then every buffer that has an address."""

    def __init__(self, ranges: Array, push: bytes, usage: Usage) -> None:
        spans = spans_of(ranges)
        addressed = [span for span in spans if span.address]
        self._pushed = [target for _, target, _ in addresses_in(push, addressed)]
        self._addressed = addressed if usage.loads_addresses else list(dict.fromkeys(self._pushed))
        places = ranges[["set", "binding"]].tolist()
        wanted = {*self._addressed}
        chosen = [i for i, span in enumerate(spans) if span.size and (not span.address or span in wanted)]
        self.size = 0
        self.copies: list[tuple[int, int, int, int, bool]] = []  # as the layer's Copy
        self._regions: list[_Planned] = []
        for members in _overlapping(spans, chosen):
            first = spans[members[0]]
            whole = Span(first.memory, first.offset, max(spans[i].end for i in members) - first.offset)
            written = any(spans[i].address or places[i] in usage.written for i in members)
            late = not written and whole.size >= _COPIED_AFTER_BYTES
            before_at = self._add_copies(spans, members, whole, late)
            after_at = self._add_copies(spans, members, whole, True) if written else None
            bound = any(not spans[i].address for i in members)
            self._regions.append(_Planned(whole, before_at, after_at, late, bound))

    def _add_copies(self, spans: Sequence[Span], members: Sequence[int], whole: Span, after: bool) -> int:
        """Copy each byte of a region once, from whichever of its buffers has it. Returns where they go."""
        start, done = self.size, whole.offset
        for index in members:
            span = spans[index]
            if span.end > done:
                self.copies.append(
                    (index, done - span.offset, span.end - done, start + done - whole.offset, after)
                )
                done = span.end
        self.size += -(-whole.size // _ALIGNMENT) * _ALIGNMENT
        return start

    def captured(self, data: bytes, progress: int, store: Callable[[memoryview], str]) -> Capture:
        """Store what the layer has sent. `store` gives the digest of some bytes."""
        view, complete = memoryview(data), progress == COMPLETE

        def contents(region: _Planned, at: int) -> memoryview:
            return view[at : at + region.span.size]

        # A buffer that no address leads to is left out, unless the dispatch changed it.
        waiting = [
            one
            for one in self._regions
            if one.bound
            or any(one.span.holds(span) for span in self._pushed)
            or (
                complete
                and one.after_at is not None
                and contents(one, one.before_at) != contents(one, one.after_at)
            )
        ]
        reached = set(waiting)
        while waiting and len(reached) < len(self._regions):
            one = waiting.pop()
            targets = {span for _, span, _ in addresses_in(contents(one, one.before_at), self._addressed)}
            found = [new for new in self._regions if new not in reached and any(map(new.span.holds, targets))]
            reached.update(found)
            waiting += found
        regions = tuple(
            Region(
                one.span,
                store(contents(one, one.before_at)) if complete or not one.late else None,
                store(contents(one, one.after_at)) if complete and one.after_at is not None else None,
            )
            for one in self._regions
            if one in reached
        )
        return Capture(
            regions, tuple(span for span in self._addressed if any(r.span.holds(span) for r in regions))
        )


def _overlapping(spans: Sequence[Span], chosen: Iterable[int]) -> list[list[int]]:
    """The chosen indices in groups, each of spans that overlap, in the order of their offsets."""
    groups: list[list[int]] = []
    memory, end = -1, 0
    for index in sorted(chosen, key=lambda index: spans[index]):
        span = spans[index]
        if span.memory != memory or span.offset >= end:
            groups.append([])
            memory, end = span.memory, 0
        groups[-1].append(index)
        end = max(end, span.end)
    return groups

"""Finding dispatches that bind the same bytes, one of them to write, with no barrier between them.

A *stretch* is the rows of one queue between two barriers that flush all writes. Programs repeat themselves,
so stretches are told apart by a hash, and only the first of each kind is walked.
"""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from vkkit.recording.archive import Archive
from vkkit.recording.captures import Span
from vkkit.recording.pages import Page, joined
from vkkit.recording.pipelines import Usage, usage_of
from vkkit.recording.wire import Flag
from vkkit.tensor.types import Array

MAX_SUSPECTS = 2_000
_CARRIED_ROWS = 1024  # of a stretch that goes on in the next page
_PENDING = 64  # accesses to one allocation that a later one is held against
_ODD = np.uint64(0x9E3779B97F4A7C15)
_MAY_NOT_RUN = Flag.CONDITIONAL | Flag.LATE_BINDING | Flag.UNMEASURED
_NEVER_SEEN = (
    "the order of copies, of indirect grids and of changes of layout, and whether each wait for a semaphore, "
    "a fence or another command buffer's event is for the right one"
)


class SharedBytes(NamedTuple):
    span: Span
    # Whether the first may write them. If not, the first reads and the second may write.
    after_write: bool


@dataclass
class Suspect:
    """Two dispatches that may conflict. It stands for all pairs that bind and push the same."""

    first: int
    second: int
    shared: tuple[SharedBytes, ...]
    count: int = 1


@dataclass
class BarrierScan:
    suspects: list[Suspect] = field(default_factory=list)
    gaps: dict[str, None] = field(default_factory=dict)  # what was not looked at


_Pairs = dict[tuple[int, int], tuple[SharedBytes, ...]]  # by two positions in a stretch
_Pending = dict[int, deque[tuple[int, Span]]]  # by memory: accesses not yet ordered, each with its position


def scan_barriers(archive: Archive, deadline: float) -> BarrierScan:
    scanner = _Scanner(archive)
    for first, page in archive.pages():
        if time.monotonic() > deadline:
            scanner.scan.gaps[f"barriers from dispatch {first:,} on, for lack of time"] = None
            break
        scanner.add(first, page)
    return scanner.finished()


def _mixed(*columns: Array) -> Array:
    total = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        total = (total ^ column.astype(np.uint64)) * _ODD
        total ^= total >> np.uint64(29)
    return total


def _row_hashes(page: Page) -> Array:
    """Equal for rows of one pipeline and grid that bind the same bytes, and for equal barriers."""
    rows, ranges = page.rows, page.ranges
    by_range = _mixed(
        *(ranges[key] for key in ("memory", "offset", "size", "set", "binding", "element", "view"))
    )
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(by_range)])
    bound = sums[rows["first_range"] + rows["range_count"]] - sums[rows["first_range"]]
    flags = rows["flags"] & (Flag.BARRIER | Flag.FLUSHES_ALL | _MAY_NOT_RUN)
    return _mixed(bound, rows["pipeline"] + 1, flags, *rows["groups"].T)


class _Scanner:
    def __init__(self, archive: Archive) -> None:
        self._archive, self.scan = archive, BarrierScan()
        self._usages: dict[int, Usage] = {}
        self._carried: dict[int, tuple[Page, Array]] = {}  # by queue: an open stretch, and its rows' indices
        self._walked: dict[int, _Pairs] = {}
        self._suspects: dict[tuple[object, ...], Suspect] = {}
        self._queues: dict[int, set[int]] = defaultdict(set)  # by device

    def _usage(self, number: int) -> Usage:
        if number not in self._usages:
            one = self._archive.pipelines[number]
            usage = usage_of(self._archive.module(one.module), one.entry_point) if one.module else Usage()
            self._usages[number] = usage
        return self._usages[number]

    def add(self, first: int, page: Page) -> None:
        indices = first - 1 + np.cumsum(page.rows["flags"] & Flag.BARRIER == 0)
        for queue in np.unique(page.rows["queue"]).tolist():
            own = page.rows["queue"] == queue
            part, numbers, old = Page(page.rows[own], page.ranges, page.data), indices[own], 0
            self._note_unseen(part, queue)
            if queue in self._carried:
                carried, earlier = self._carried.pop(queue)
                part, numbers, old = joined([carried, part]), np.concatenate([earlier, numbers]), len(earlier)
            self._add_queue(queue, part, numbers, old)

    def _note_unseen(self, page: Page, queue: int) -> None:
        rows = page.rows[page.dispatch_rows]
        for number in np.unique(rows["pipeline"]).tolist():
            pipeline = self._archive.pipelines[number]
            self._queues[pipeline.device].add(queue)
            if pipeline.problem or self._usage(number).by_address:
                self.scan.gaps["barriers for what is reached by address, or through no plain descriptor"] = (
                    None
                )
        if (rows["flags"] & (_MAY_NOT_RUN | Flag.LOST_BINDING | Flag.OPEN_ARRAY)).any():
            self.scan.gaps["barriers around dispatches that were not followed"] = None

    def _add_queue(self, queue: int, page: Page, indices: Array, old: int) -> None:
        """The first `old` rows were in the last page too."""
        flags = page.rows["flags"]
        starts = np.union1d(
            [0], np.flatnonzero((flags & Flag.FLUSHES_ALL != 0) & (page.rows["groups"][:, 0] == 0))
        )
        ends = np.append(starts[1:], len(flags))
        hashes = _row_hashes(page)
        keys = np.add.reduceat(_mixed(hashes, np.arange(len(flags)) - starts.repeat(ends - starts)), starts)
        several = np.add.reduceat((flags & Flag.BARRIER == 0).astype(int), starts) > 1
        for start, end, key in zip(*(one[several].tolist() for one in (starts, ends, keys)), strict=True):
            if (pairs := self._walked.get(key)) is None:
                pairs = self._walked[key] = self._walk(page, start, end)
            for (one, other), shared in pairs.items():
                if start + other >= old:
                    self._suspect(page, hashes, indices, (start + one, start + other), shared)
        if len(self._walked) > 1 << 18:
            self._walked.clear()
        start = max(int(starts[-1]), len(flags) - _CARRIED_ROWS)
        if start > starts[-1]:
            self.scan.gaps[f"barriers between dispatches that are over {_CARRIED_ROWS // 2} apart"] = None
        self._carried[queue] = page.part(start, len(flags)), indices[start:]

    def _suspect(
        self,
        page: Page,
        hashes: Array,
        indices: Array,
        pair: tuple[int, int],
        shared: tuple[SharedBytes, ...],
    ) -> None:
        kept = page.rows["capture_size"]
        key = (shared, *((int(hashes[at]), page.bytes_of(at, "push"), bool(kept[at])) for at in pair))
        if known := self._suspects.get(key):
            known.count += 1
        elif len(self._suspects) < MAX_SUSPECTS:
            self._suspects[key] = Suspect(int(indices[pair[0]]), int(indices[pair[1]]), shared)
        else:
            self.scan.gaps[
                f"barriers past the first {MAX_SUSPECTS:,} kinds of dispatches that bind the same bytes"
            ] = None

    def _walk(self, page: Page, start: int, end: int) -> _Pairs:
        """Any barrier orders earlier reads before later writes. A write needs one that flushes its bytes."""
        found: dict[tuple[int, int], dict[SharedBytes, None]] = defaultdict(dict)
        writes: _Pending = defaultdict(deque)
        reads: _Pending = defaultdict(deque)
        rows = page.rows[start:end][["flags", "pipeline", "first_range", "range_count"]].tolist()
        passed_over, dispatches = page.rows["groups"][start:end, 0].tolist(), list[int]()
        for at, (flags, pipeline, first, count) in enumerate(rows):
            ranges = page.ranges[first : first + count].tolist()
            if flags & Flag.BARRIER:
                # It waits for the dispatches before this position. An event may have been set long ago.
                limit = next(iter(dispatches[-passed_over[at] :]), at) if passed_over[at] else at
                flushed = [Span(*one[:3]) for one in ranges]
                _order(reads, writes, limit, None if flags & Flag.FLUSHES_ALL else flushed)
                continue
            dispatches.append(at)
            if not flags & _MAY_NOT_RUN:
                written = self._usage(pipeline).written
                accesses = dict.fromkeys((Span(*one[:3]), one[4:6] in written) for one in ranges if one[2])
                for span, is_write in accesses:
                    for pending in (writes, reads) if is_write else (writes,):
                        for by, earlier in pending[span.memory]:
                            if earlier.overlaps(span):
                                found[by, at][SharedBytes(_common(earlier, span), pending is writes)] = None
                for span, is_write in accesses:
                    self._enter((writes if is_write else reads)[span.memory], (at, span))
        return {pair: tuple(shared) for pair, shared in found.items()}

    def _enter(self, pending: deque[tuple[int, Span]], access: tuple[int, Span]) -> None:
        pending.append(access)
        if len(pending) > _PENDING:
            pending.popleft()
            self.scan.gaps[f"barriers between accesses to one allocation that are over {_PENDING} apart"] = (
                None
            )

    def finished(self) -> BarrierScan:
        if self._queues:
            self.scan.gaps[_NEVER_SEEN] = None
        if any(view.dim not in ("", "buffer") for view in self._archive.views):
            self.scan.gaps["barriers between an image and another image or a buffer in the same memory"] = (
                None
            )
        if any(len(queues) > 1 for queues in self._queues.values()):
            self.scan.gaps["the order of dispatches on different queues"] = None
        self.scan.suspects = sorted(self._suspects.values(), key=lambda one: (one.second, -one.first))
        return self.scan


def _order(reads: _Pending, writes: _Pending, limit: int, flushed: Sequence[Span] | None) -> None:
    """Drop the accesses before `limit` that a barrier orders. `flushed` is None for all memory."""
    for pending in (reads, writes) if flushed is None else (reads,):
        later = {memory: deque(one for one in queue if one[0] >= limit) for memory, queue in pending.items()}
        pending.clear()
        pending.update((memory, queue) for memory, queue in later.items() if queue)
    for cut in flushed or ():
        writes[cut.memory] = deque(
            (by, rest)
            for by, span in writes[cut.memory]
            for rest in (_outside(span, cut) if by < limit else [span])
        )


def _common(one: Span, other: Span) -> Span:
    offset = max(one.offset, other.offset)
    return Span(one.memory, offset, min(one.end, other.end) - offset)


def _outside(span: Span, cut: Span) -> Iterator[Span]:
    if not span.overlaps(cut):
        yield span
        return
    if span.offset < cut.offset:
        yield Span(span.memory, span.offset, cut.offset - span.offset)
    if cut.end < span.end:
        yield Span(span.memory, cut.end, span.end - cut.end)

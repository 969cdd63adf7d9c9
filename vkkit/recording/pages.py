"""The table of a run's dispatches and barriers, which is stored and read a page at a time."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vkkit.recording.captures import Capture, Region, Span
from vkkit.recording.wire import RANGE, Flag
from vkkit.tensor.types import Array

FILE_VERSION = 2
PAGE_ROWS = 8192
# The stored form, which must not change within a version. An "at" and a "size" give bytes of the page's data.
ROW = np.dtype(
    [
        ("shape", "<u8"),  # equal for dispatches of a pipeline with equal grids and sizes of bindings
        ("time_us", "<f8"),  # NaN if it was not timed
        ("groups", "<u4", 3),  # of a barrier, the first counts the latest dispatches that it passes over
        *(
            (name, "<u4")
            for name in ("pipeline", "flags", "queue", "submission", "first_range", "range_count")
        ),
        *(
            (name, "<u4")
            for name in ("push_at", "push_size", "label_at", "label_size", "capture_at", "capture_size")
        ),
    ]
)
_RANGE_OF_VERSION_1 = np.dtype(RANGE.descr[:-2])  # which had only single buffers
_COUNTS = struct.Struct("<3Q")
_TEXTS = ("push", "label", "capture")


@dataclass(frozen=True)
class Page:
    """Rows in order of execution. A row is a dispatch, or with `Flag.BARRIER` a barrier on its queue."""

    rows: Array
    ranges: Array
    data: bytes

    @cached_property
    def dispatch_rows(self) -> Array:
        """The position of each dispatch among the rows."""
        return np.flatnonzero(self.rows["flags"] & Flag.BARRIER == 0)

    def ranges_of(self, position: int) -> Array:
        first, count = (int(self.rows[key][position]) for key in ("first_range", "range_count"))
        return self.ranges[first : first + count]

    def bytes_of(self, position: int, what: str) -> bytes:
        """A row's "push", "label" or "capture"."""
        at, size = (int(self.rows[f"{what}_{key}"][position]) for key in ("at", "size"))
        return self.data[at : at + size]

    def capture_of(self, position: int) -> Capture | None:
        if not (text := self.bytes_of(position, "capture")):
            return None
        stored = json.loads(text)
        regions = (Region(Span(*map(int, span)), before, after) for span, before, after in stored["regions"])
        return Capture(tuple(regions), tuple(Span(*map(int, span)) for span in stored["addressed"]))

    def part(self, start: int, stop: int) -> Page:
        """These rows, with only the ranges and the data that they refer to."""
        rows = self.rows[start:stop].copy()
        ranges, rows["first_range"] = _gathered(self.ranges, rows["first_range"], rows["range_count"])
        data = b""
        for what in _TEXTS:
            found, starts = _gathered(
                np.frombuffer(self.data, np.uint8), rows[f"{what}_at"], rows[f"{what}_size"]
            )
            rows[f"{what}_at"] = starts + len(data)
            data += found.tobytes()
        return Page(rows, ranges, data)

    def __bytes__(self) -> bytes:
        counts = _COUNTS.pack(len(self.rows), len(self.ranges), len(self.data))
        return counts + self.rows.tobytes() + self.ranges.tobytes() + self.data


def capture_text(capture: Capture) -> bytes:
    return json.dumps({"regions": capture.regions, "addressed": capture.addressed}).encode()


def parse_page(stored: bytes, version: int = FILE_VERSION) -> Page:
    row_count, range_count, size = _COUNTS.unpack_from(stored)
    rows = np.frombuffer(stored, ROW, row_count, _COUNTS.size)
    form = RANGE if version > 1 else _RANGE_OF_VERSION_1
    ranges = np.frombuffer(stored, form, range_count, _COUNTS.size + rows.nbytes)
    data = stored[_COUNTS.size + rows.nbytes + ranges.nbytes :]
    page = Page(rows, ranges if form is RANGE else _widened(ranges), data)
    ends = [(rows[f"{what}_at"], rows[f"{what}_size"], size) for what in _TEXTS]
    ends.append((rows["first_range"], rows["range_count"], range_count))
    if len(page.data) != size or any((at.astype(np.int64) + count > end).any() for at, count, end in ends):
        raise ValueError("a row of its table refers to bytes past the table's end")
    return page


def _widened(ranges: Array) -> Array:
    wide = np.zeros(len(ranges), RANGE)
    wide[list(ranges.dtype.names or ())] = ranges
    return wide


def joined(pages: Sequence[Page]) -> Page:
    rows = np.concatenate([page.rows for page in pages])
    counts = [len(page.rows) for page in pages]
    rows["first_range"] += np.repeat(_starts(len(page.ranges) for page in pages), counts).astype(np.uint32)
    moved = np.repeat(_starts(len(page.data) for page in pages), counts).astype(np.uint32)
    for what in _TEXTS:
        rows[f"{what}_at"] += moved
    return Page(rows, np.concatenate([page.ranges for page in pages]), b"".join(page.data for page in pages))


def _starts(sizes: Iterable[int]) -> Array:
    """Where each of several runs starts, when they are laid end to end."""
    listed = np.fromiter(sizes, np.int64) if not isinstance(sizes, np.ndarray) else sizes.astype(np.int64)
    return np.asarray(np.cumsum(listed) - listed)


def _gathered(items: Array, starts: Array, counts: Array) -> tuple[Array, Array]:
    """Runs of the items laid end to end, and where each then starts."""
    moved = _starts(counts)
    return items[np.repeat(starts - moved, counts) + np.arange(counts.sum(dtype=np.int64))], moved

"""What the layer reports of command buffers and their executions, held on disk until the program ends."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np

from vkkit.recording import wire
from vkkit.recording.pages import PAGE_ROWS, ROW, Page, joined
from vkkit.recording.wire import Flag
from vkkit.tensor.types import Array

Spooled = tuple[int, ...]  # where some parts start in the spool, and the size of each
_COPIED = (
    "shape",
    "groups",
    "flags",
    "first_range",
    "range_count",
    "push_at",
    "push_size",
    "label_at",
    "label_size",
)


@dataclass(slots=True)
class Execution:
    """One submission of one command buffer."""

    log: Spooled  # its commands, ranges and data
    first_index: int  # of its dispatches, in order of submission
    process: int
    device: int
    queue: int
    after_wait: bool  # whether a semaphore or the host has ordered it after what its queue ran before
    followed: bool  # whether its results can be trusted, if they come
    microseconds_per_tick: float
    tick_mask: int
    addresses_taken: int
    results: Spooled | None = None  # its pieces and its words
    first_tick: int | None = None
    notes: dict[int, tuple[int, bytes]] | None = None  # more flags and the capture's text, by piece
    cancelled: bool = False


class ExecutionLog:
    def __init__(self, spool: IO[bytes]) -> None:
        self._spool, self._size = spool, 0
        self.executions: list[Execution] = []

    def put(self, *parts: bytes) -> Spooled:
        start = self._size
        self._size += self._spool.write(b"".join(parts))
        return start, *map(len, parts)

    def get(self, spooled: Spooled) -> list[bytes]:
        self._spool.seek(spooled[0])
        parts = [self._spool.read(size) for size in spooled[1:]]
        self._spool.seek(self._size)
        return parts

    def words(self, execution: Execution) -> tuple[Array, Array, Array]:
        """Its 64-bit words, whether each has been written, and each piece's progress. All count from 1."""
        pieces_part, words_part = (
            self.get(execution.results) if execution.results and execution.followed else (b"", b"")
        )
        progress, _, counts = np.frombuffer(bytes(12) + pieces_part, "<u4").reshape(-1, 3).T
        written = np.concatenate([[False], np.repeat(progress == wire.COMPLETE, counts)])
        return np.frombuffer(bytes(8) + words_part, "<u8"), written, progress

    def pages(self) -> Iterator[Page]:
        """The whole run, in pages of any size. A pipeline's number is the layer's, less 1."""
        batch: list[Page] = []
        row_count = 0
        for number, execution in enumerate(_in_order(self.executions)):
            batch.append(self._page(execution, number))
            row_count += len(batch[-1].rows)
            if row_count >= PAGE_ROWS:
                yield joined(batch)
                batch, row_count = [], 0
        if batch:
            yield joined(batch)

    def _page(self, execution: Execution, number: int) -> Page:
        listed, range_part, data = self.get(execution.log)
        wait = np.zeros(int(execution.after_wait), wire.COMMAND)
        wait["flags"] = Flag.BARRIER | Flag.FLUSHES_ALL
        commands = np.frombuffer(wait.tobytes() + listed, wire.COMMAND)
        rows = np.zeros(len(commands), ROW)
        for name in _COPIED:
            rows[name] = commands[name]
        rows["pipeline"] = np.maximum(commands["pipeline"], 1) - 1
        rows["queue"], rows["submission"] = execution.queue, number
        self._add_results(execution, commands, rows)
        for piece, (flags, text) in (execution.notes or {}).items():
            if execution.followed:
                at = commands["piece"] == piece
                rows["flags"][at] |= flags
                rows["capture_at"][at], rows["capture_size"][at] = len(data), len(text)
                data += text
        ranges = np.frombuffer(range_part, wire.RANGE).copy()
        ranges["memory"] = memory_number(execution.process, ranges["memory"])
        return Page(rows, ranges, data)

    def _add_results(self, execution: Execution, commands: Array, rows: Array) -> None:
        words, written, progress = self.words(execution)
        start, end, grid = (
            np.where(commands[key] < len(words), commands[key], 0) for key in ("start", "end", "grid")
        )
        timed = written[start] & written[end]
        ticks = (words[end] - words[start]) & np.uint64(execution.tick_mask)
        rows["time_us"] = np.where(timed, ticks * execution.microseconds_per_tick, np.nan)
        is_dispatch = commands["flags"] & Flag.BARRIER == 0
        if (indirect := commands["flags"] & Flag.INDIRECT != 0).any():
            rows["flags"][indirect & ~written[grid]] |= Flag.UNKNOWN_GRID
            for position in np.flatnonzero(written[grid]):
                rows["groups"][position] = indirect_grid(words, grid[position])
        if not execution.followed:
            rows["flags"][is_dispatch] |= Flag.UNMEASURED
        elif len(progress) == 1 or (progress[1:] != wire.COMPLETE).any():
            # The copies around a kept dispatch wait for all that came before them.
            reached = progress[np.where(commands["piece"] < len(progress), commands["piece"], 0)]
            over = timed | (reached == wire.COMPLETE)
            over[:-1] |= reached[1:] == wire.INPUTS_COPIED
            unfinished = np.arange(len(rows)) > np.flatnonzero(over).max(initial=-1)
            rows["flags"][is_dispatch & unfinished] |= Flag.IN_FLIGHT


def memory_number(process: int, number: Array) -> Array:
    """The number of an allocation among those of all processes."""
    return number | np.uint64(process << 48)


def indirect_grid(words: Array, at: int) -> tuple[int, ...]:
    return tuple(words[at : at + 2].view("<u4")[:3].tolist())


def _in_order(executions: Sequence[Execution]) -> list[Execution]:
    """In order of submission, but where a device has several queues, its timestamps decide."""
    ordered = [one for one in executions if not one.cancelled]
    positions = defaultdict(list)
    for position, execution in enumerate(ordered):
        if execution.first_tick is not None:
            positions[execution.device].append(position)
    for found in positions.values():
        timed = [ordered[position] for position in found]
        if len({one.queue for one in timed}) > 1:
            for position, execution in zip(
                found, sorted(timed, key=lambda one: one.first_tick or 0), strict=True
            ):
                ordered[position] = execution
    return ordered

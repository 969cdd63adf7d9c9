"""Choosing the dispatches whose tensors are kept, within the size limit.

The layer asks twice. As a command buffer is recorded, it asks what to copy. After each execution of that
command buffer, it offers the copies, and only then is it known which dispatch of the run they belong to.
"""

from __future__ import annotations

import fnmatch
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from vkkit.errors import UsageError
from vkkit.recording.captures import CopyPlan

DEFAULT_LIMIT = 2_000_000_000
MAX_KEPT = 50_000  # dispatches in one recording
_TABLE_SHARE = 0.02  # of the limit, which is left for the tables and the shaders
# Command buffers need not be submitted in the order of their recording, so a range is widened by this much.
_RANGE_SLACK = 64
# A command buffer may never be submitted, so small tensors of one shape are copied in several.
_SMALL_BYTES, _SMALL_CLAIMS = 4 << 20, 16
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}

Keep = str | int | range | slice | Sequence[str | int | range | slice] | None


@dataclass(frozen=True)
class Selection:
    """What `keep=` asks for. A dispatch is kept if any part of this takes it."""

    each_shape: bool = False
    patterns: tuple[str, ...] = ()
    ranges: tuple[range, ...] = ()

    def __bool__(self) -> bool:
        return self.each_shape or bool(self.patterns or self.ranges)

    def names(self, name: str) -> bool:
        """Equal code under several names has them all, as in "a|b", and any of them will do."""
        pairs = product({name, *name.split("|")}, self.patterns)
        return any(one == pattern or fnmatch.fnmatchcase(one, pattern) for one, pattern in pairs)

    def counts(self, index: int) -> bool:
        return any(index in one for one in self.ranges)


def selection_of(keep: Keep) -> Selection:
    each_shape, patterns, ranges = False, [], []
    for one in keep if isinstance(keep, list | tuple) else ["first" if keep is None else keep]:
        if isinstance(one, str) and (ends := re.fullmatch(r"(\d*):(\d*)", one)):
            one = slice(int(ends[1] or 0), int(ends[2]) if ends[2] else None)
        elif not isinstance(one, bool) and re.fullmatch(r"[0-9]+", str(one)):
            one = range(index := int(str(one)), index + 1)
        match one:
            case "first" | "none":
                each_shape |= one == "first"
            case "all":
                patterns.append("*")
            case str() if one:
                patterns.append(one if {*"*?["} & set(one) else f"*{one}*")
            case range() | slice() if (one.start or 0) >= 0 and (one.stop or 0) >= 0 and (one.step or 1) > 0:
                ranges.append(range(one.start or 0, 1 << 62 if one.stop is None else one.stop, one.step or 1))
            case _:
                raise UsageError(
                    'keep is "first", "all", "none", a pattern of names such as "mul_mat*", an index, '
                    f"a range of dispatches that counts up from 0 or more, or a list of those; not {one!r}"
                )
    return Selection(each_shape, tuple(patterns), tuple(ranges))


def limit_of(limit: float | str) -> int:
    """A number of bytes, which may be written as "500MB" or "2GiB"."""
    found = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?) ?([a-z]*?)b?", str(limit).strip().lower())
    if not found or found[2] not in _UNITS or float(found[1]) > 1e18:
        raise UsageError(f'limit is a number of bytes, or a size such as "500MB", not {limit!r}')
    return int(float(found[1]) * _UNITS[found[2]])


class Candidate(NamedTuple):
    """A dispatch that is being recorded into a command buffer."""

    name: str
    shape: Hashable  # equal for dispatches of one kernel and shape
    log: Hashable  # stands for the command buffer, until it is reset
    once: bool  # whether that is submitted only once
    likely_index: int
    indirect: bool


class KeepAnswer(NamedTuple):
    number: int = 0  # of the capture, or 0 for none
    settled: bool = False  # whether the answer holds for all later dispatches of this shape
    over_limit: bool = False


class Claim(NamedTuple):
    candidate: Candidate
    plan: CopyPlan
    addresses_taken: int


class Keeper:
    """The copies that wait in the program's memory may not exceed the limit either."""

    def __init__(self, selection: Selection, limit: int) -> None:
        self.selection = selection
        self.claims: list[Claim] = []  # by number, less 1
        self.stored_bytes = self.kept_count = 0
        self._room = int(limit * (1 - _TABLE_SHARE))
        self._kept_shapes: set[Hashable] = set()
        self._by_log: dict[Hashable, list[Claim]] = defaultdict(list)
        self._claiming: dict[Hashable, Counter[Hashable]] = defaultdict(Counter)  # the logs of each shape
        self._waiting_bytes = 0

    def decline(self, candidate: Candidate) -> KeepAnswer | None:
        """The answer for a dispatch that is not wanted, or None if it is."""
        ahead = [one for one in self.selection.ranges if candidate.likely_index < one.stop + _RANGE_SLACK]
        near = any(not candidate.once or candidate.likely_index >= one.start - _RANGE_SLACK for one in ahead)
        if near or self.selection.names(candidate.name):
            return None
        # The grid of an indirect dispatch is not known yet, so its shape may turn out to be a new one.
        if not self.selection.each_shape or (candidate.shape in self._kept_shapes and not candidate.indirect):
            return KeepAnswer(settled=not ahead)
        logs = self._claiming[candidate.shape]
        first = next(
            (one for log in logs for one in self._by_log[log] if one.candidate.shape == candidate.shape), None
        )
        another = candidate.indirect or candidate.log not in logs
        spare = another and logs.total() < _SMALL_CLAIMS
        return None if first is None or (spare and first.plan.size <= _SMALL_BYTES) else KeepAnswer()

    def claim(self, claim: Claim) -> KeepAnswer:
        size, candidate = claim.plan.size, claim.candidate
        if not self.has_room(size):
            return KeepAnswer(settled=not self.selection.ranges, over_limit=True)
        if self._waiting_bytes + size > self._room:
            return KeepAnswer(over_limit=True)
        self._waiting_bytes += size
        self._by_log[candidate.log].append(claim)
        self._claiming[candidate.shape][candidate.log] += 1
        self.claims.append(claim)
        return KeepAnswer(len(self.claims))

    def release(self, log: Hashable) -> None:
        """A command buffer has been reset, and the memory for its copies freed."""
        for claim in self._by_log.pop(log, ()):
            self._waiting_bytes -= claim.plan.size
            self._claiming[claim.candidate.shape].pop(log, None)

    def wants(self, candidate: Candidate, index: int, grid: Hashable) -> bool:
        """Whether to take the copies of one execution. `grid` is None unless the dispatch is indirect."""
        new = self.selection.each_shape and _with_grid(candidate.shape, grid) not in self._kept_shapes
        return new or self.selection.names(candidate.name) or self.selection.counts(index)

    def has_room(self, size: int) -> bool:
        return self.stored_bytes + size <= self._room and self.kept_count < MAX_KEPT

    def kept(self, candidate: Candidate, grid: Hashable) -> None:
        self._kept_shapes.add(_with_grid(candidate.shape, grid))
        self.kept_count += 1


def _with_grid(shape: Hashable, grid: Hashable) -> Hashable:
    return shape if grid is None else (shape, grid)

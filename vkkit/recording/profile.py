"""Summing a run's table by kernel and shape, and saying why tensors were left out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from vkkit.recording.keeping import MAX_KEPT
from vkkit.recording.pages import Page
from vkkit.recording.pipelines import RecordedPipeline
from vkkit.recording.wire import Flag, text
from vkkit.results.tables import printable

MAX_SHAPES = 10_000  # further ones share one row for each pipeline
_UNFINISHED_NAMED = 100
_REASONS = {
    Flag.OFFSET_GRID: "its grid does not start at workgroup 0 (vkCmdDispatchBase)",
    Flag.CONDITIONAL: "it is under conditional rendering, so it may not have run",
    Flag.LATE_BINDING: "one of its descriptors may change after it is bound (update-after-bind)",
    Flag.LOST_BINDING: "one of its descriptors is null, was never written, or is of a mutable type",
    Flag.OPEN_ARRAY: "one of its bindings is partially bound, of variable length, or over 1,024 long",
    Flag.ALIASED: "one of its images shares memory with another of its images or buffers",
    Flag.WRITTEN_TWICE: "it may write the same texels of an image through two different views",
    Flag.UNMEASURED: "it is protected, runs on a device group, or ran on two queues at once",
    Flag.IN_FLIGHT: "it was not seen to finish",
    Flag.UNKNOWN_GRID: "its indirect grid could not be read",
    Flag.NEW_ADDRESSES: "buffers that it may reach by address are newer than its command buffer",
    Flag.NO_MEMORY: "the device had no memory to copy its tensors to",
    Flag.OVER_LIMIT: f"it did not fit in the size limit, or {MAX_KEPT:,} dispatches were kept already",
    Flag.MISSED: "its command buffer was recorded long before or after its turn, so the range missed it",
}


@dataclass(frozen=True)
class ProfileRow:
    """The dispatches of one kernel and shape."""

    kernel: str
    pipeline: int
    groups: tuple[int, ...] | None  # None for the row of all shapes past MAX_SHAPES
    bytes: int | None  # in the bindings of one dispatch
    count: int
    timed: int  # how many of them have a time
    total_us: float
    first: int  # the index of the first
    kept: int | None  # and of the first that is kept


@dataclass(frozen=True)
class LeftOut:
    """The dispatches of one kernel whose tensors are missing for one reason."""

    kernel: str
    reason: str
    count: int
    first: int


class Unfinished(NamedTuple):
    index: int  # type: ignore[assignment]
    kernel: str


def name_of(pipeline: RecordedPipeline, page: Page, position: int) -> str:
    """A dispatch goes by its pipeline's name, or else by the label around it."""
    return printable(pipeline.name or text(page.bytes_of(position, "label")) or pipeline.label)


def reason_not_kept(pipeline: RecordedPipeline, flags: int, refusals: Sequence[str]) -> str | None:
    """Why a dispatch that has no capture has none, or None if it was just not asked for."""
    if refusal := flags // Flag.FIRST_REFUSAL:
        return printable(refusals[refusal - 1])
    return pipeline.problem or next((reason for flag, reason in _REASONS.items() if flags & flag), None)


class Profiler:
    """Takes a run's pages in order."""

    def __init__(self, pipelines: Sequence[RecordedPipeline], refusals: Sequence[str] = ()) -> None:
        self._pipelines, self._refusals = pipelines, refusals
        self._rows: dict[tuple[int, ...], ProfileRow] = {}
        self._left_out: dict[tuple[str, str], LeftOut] = {}
        self.unfinished: list[Unfinished] = []
        self.count = self.kept_count = self.unfinished_count = 0

    def add(self, page: Page) -> None:
        positions = page.dispatch_rows
        rows = page.rows[positions]
        kept = rows["capture_size"] > 0
        # Dispatches that differ in their flags or in being kept are summed apart, and then joined.
        columns = (rows["pipeline"], rows["shape"], *rows["groups"].T, rows["flags"], kept)
        keys = np.ascontiguousarray(np.stack(columns, axis=1, dtype=np.uint64))
        _, firsts, which = np.unique(keys.view(f"V{8 * len(columns)}").ravel(), True, True)
        timed = ~np.isnan(rows["time_us"])
        sums = (np.bincount(which, weights) for weights in (None, timed, np.where(timed, rows["time_us"], 0)))
        for first, count, timed_count, total in sorted(
            zip(firsts.tolist(), *(s.tolist() for s in sums), strict=True)
        ):
            *key, flags, is_kept = keys[first].tolist()
            pipeline, index, position = self._pipelines[key[0]], self.count + first, int(positions[first])
            name, size = name_of(pipeline, page, position), int(page.ranges_of(position)["size"].sum())
            kept_at = index if is_kept else None
            self._join(
                key,
                ProfileRow(
                    name, key[0], tuple(key[2:]), size, count, int(timed_count), total, index, kept_at
                ),
            )
            if not is_kept and (reason := reason_not_kept(pipeline, flags, self._refusals)):
                name = name if len(self._left_out) < MAX_SHAPES else pipeline.label
                known = self._left_out.get((name, reason), LeftOut(name, reason, 0, index))
                self._left_out[name, reason] = replace(known, count=known.count + count)
        in_flight = np.flatnonzero(rows["flags"] & Flag.IN_FLIGHT).tolist()
        for at in in_flight[: _UNFINISHED_NAMED - len(self.unfinished)]:
            name = name_of(self._pipelines[rows["pipeline"][at]], page, int(positions[at]))
            self.unfinished.append(Unfinished(self.count + at, name))
        self.unfinished_count += len(in_flight)
        self.kept_count += int(kept.sum())
        self.count += len(rows)

    def _join(self, key: Sequence[int], new: ProfileRow) -> None:
        if tuple(key) not in self._rows and len(self._rows) >= MAX_SHAPES:
            key = key[:1]
            new = replace(new, kernel=self._pipelines[new.pipeline].label, groups=None, bytes=None)
        if old := self._rows.get(tuple(key)):
            new = replace(
                old,
                count=old.count + new.count,
                timed=old.timed + new.timed,
                total_us=old.total_us + new.total_us,
                kept=new.kept if old.kept is None else old.kept,
            )
        self._rows[tuple(key)] = new

    @property
    def profile(self) -> tuple[ProfileRow, ...]:
        return tuple(sorted(self._rows.values(), key=lambda row: (-row.total_us, row.first)))

    @property
    def left_out(self) -> tuple[LeftOut, ...]:
        return tuple(self._left_out.values())

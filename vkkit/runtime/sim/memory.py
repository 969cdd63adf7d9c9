"""Bytes that invocations share: buffers, images, push constants and workgroup memory."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vkkit.runtime.job import Range, repeated
from vkkit.runtime.sim.access import PointerAccess
from vkkit.runtime.sim.handoffs import AtomicAccess
from vkkit.runtime.sim.lanes import (
    NEVER_WRITTEN,
    Array,
    Mask,
    Scalar,
    Undefined,
    Value,
    data_of,
    origin_of,
    unsigned,
    with_origin,
)
from vkkit.runtime.sim.ordering import Moment, OrderGap, Ordering
from vkkit.runtime.sim.races import DataRace, RaceDetector
from vkkit.runtime.sim.recorder import site_text
from vkkit.runtime.sim.semantics import DEVICE
from vkkit.runtime.sim.types import DType
from vkkit.runtime.sim.waiting import Polls

Update = Callable[..., Any]  # from an atomic's old value and operands to the new value
_SERIALS = itertools.count()
_SURELY_POISON = 4  # bytes; fewer may well equal it by chance
_DECLARE = "declare the {} coherent"
_GAPS = {
    OrderGap.UNACQUIRED: "an atomic hands it over, but no barrier that acquires follows that atomic",
    OrderGap.INVISIBLE: f"they are ordered, but nothing makes the write visible to the read: {_DECLARE}",
    OrderGap.UNAVAILABLE: f"they are ordered, but nothing makes the earlier write available: {_DECLARE}",
    OrderGap.PRIVATE: f"they are ordered, but one is private to its invocation: {_DECLARE}",
    OrderGap.NARROW: "the scope of one atomic does not hold both invocations",
    OrderGap.UNFENCED: "the barrier between them does not release and acquire this memory",
}


def _gap_text(gap: OrderGap, together: bool, storage: str) -> str:
    """Why two accesses race. They are `together` if they come from one workgroup."""
    if gap == OrderGap.UNORDERED:
        return "no barrier lies between them" if together else "nothing orders workgroups"
    kind = "image" if storage == "Image" else "buffer"
    advice = f": barrier() orders a coherent {kind} only after memoryBarrier{kind.title()}()"
    return _GAPS[gap].format(kind) + advice * (gap == OrderGap.UNFENCED and storage != "Workgroup")


class TrackedMemory:
    """Bytes, with the accesses to each cell. Without `order` they are read-only, and cannot race.

    In the methods, `at` holds byte offsets. It and all scalars are packed by `mask`.
    """

    def __init__(self, data: Array, cell_size: int = 8, order: Ordering | None = None) -> None:
        self.data, self._cell_size, self._serial = data, cell_size, next(_SERIALS)
        self.races = RaceDetector(data.size // cell_size, order) if order else None
        self._polls = Polls() if order and order.widest == DEVICE else None
        self.origins: Array | None = None  # by cell; for workgroup memory, fresh images and `follows_range`
        self.poison: int | None = None  # the word that fills an output before anything writes it
        self.watched: Range | None = None  # the bytes whose writers the debugger wants
        self.buffer: int | None = None  # its index in the job, if the debugger wants the loads from it
        self._touched: Array | None = None  # by kind of access and cell, once a footprint is asked for

    def track_if_unwritten(self, offset: int, size: int) -> None:
        """Note from now on which of these bytes get written, if all of them still hold poison.

        That tells of integers and normalised values too, any one of which may be right and equal the poison.
        """
        if self.poison is None or self.origins is not None or size < _SURELY_POISON:
            return
        if np.array_equal(self.data[offset : offset + size], repeated(self.poison, offset, offset + size)):
            self.origins = np.zeros(self.data.size // self._cell_size, np.int64)
            self.origins[offset // self._cell_size : (offset + size) // self._cell_size] = NEVER_WRITTEN

    def keep_footprint(self) -> None:
        self._touched = np.zeros((3, self.data.size // self._cell_size + 1), bool)

    def footprint(self) -> tuple[Array, ...]:
        """The entry of `Observed.footprints`."""
        assert self._touched is not None
        return tuple(
            np.flatnonzero(np.diff(cells, prepend=False)) * self._cell_size for cells in self._touched
        )

    def _touch(self, kind: int, at: Array, dtype: DType) -> None:
        if self._touched is not None:
            for part in self._cells(at, dtype):
                self._touched[kind, part] = True

    def _cells(self, at: Array, dtype: DType) -> list[Array]:
        """The cells that a `dtype` covers at each offset: an array of the first, of the second and so on."""
        first = at >> (self._cell_size.bit_length() - 1)
        return [first + i if i else first for i in range(max(1, dtype.itemsize // self._cell_size))]

    def _report(self, access: PointerAccess, mask: Mask, race: DataRace | None) -> None:
        if race is None:
            return
        state, lane = access.state, int(mask.lanes[race.position])
        other = state.batch.grid.invocation(race.other)
        together = other.workgroup == state.recorder.invocation(lane).workgroup
        rival = f"{other} {race.verb} at {site_text(race.site, access.site)}"
        gap = _gap_text(race.gap, together, access.pointee.storage)
        text = f"{access.text(lane)}, which {rival}; {gap}"
        if access.pointee.collective:
            text += ". Any invocation that shares a cooperative matrix may load or store any of its elements"
        if race.gap == OrderGap.UNACQUIRED and not state.order.buffers.explicit:
            doubt = "GLSL does not ask for one, but Vulkan does, and a device may read too early"
            state.recorder.caution(access.site, lane, f"{text}. {doubt}")
            return
        figures = access.figures(lane) | {"other_workgroup": other.workgroup, "other_local": other.local}
        state.recorder.fault("race", access.site, lane, text, race.site, **figures)

    def _track(
        self, access: PointerAccess, mask: Mask, cells: Sequence[Array], check: Callable[..., Any], *more: Any
    ) -> None:
        """Give an access to `check`, a method of the race detector, and report any race that it finds."""
        assert self.races
        pointee, reads = access.pointee, check != self.races.write
        time = self.races.order.tick(access.site, pointee.reach)
        now = Moment(time, pointee.reach, reads, reads and pointee.collective)
        who = mask.lanes + access.state.batch.first
        for part in cells:
            self._report(access, mask, check(part, who, now, *more))

    def _values(self, access: PointerAccess, at: Scalar, dtype: DType) -> Scalar:
        """What lies at `at`, undefined where nothing has written it."""
        values = self.data.view(dtype)[at >> (dtype.itemsize.bit_length() - 1)]
        if self.origins is not None:
            origins = self.origins[self._cells(at, dtype)[0]]
        elif self.poison is not None and dtype.kind != "u":  # any bits may be a right integer
            pattern = (self.poison << 32 | self.poison) % (1 << 8 * dtype.itemsize)
            origins = np.where(unsigned(values) == pattern, NEVER_WRITTEN, 0)
        else:
            return values
        return Undefined(values, origins) if origins.any() else values

    def read(self, access: PointerAccess, mask: Mask, at: Array, dtype: DType) -> Scalar:
        self._touch(0, at, dtype)
        if self.races:
            self._track(access, mask, self._cells(at, dtype), self.races.read)
        if self._polls:
            self._polls.read(access.site, access.state.batch, mask, at)
        values = self._values(access, at, dtype)
        if self.buffer is not None:
            access.state.recorder.loaded(access.site, mask, self.buffer, at, data_of(values))
        return values

    def write(self, access: PointerAccess, mask: Mask, at: Array, scalar: Scalar) -> None:
        values = data_of(scalar)
        self._touch(1, at, values.dtype)
        cells, new = self._cells(at, values.dtype), unsigned(values)
        words, index = self.data.view(new.dtype), at >> (new.itemsize.bit_length() - 1)
        changes = words[index] != new
        words[index] = new
        if self._polls and changes.any():
            self._polls.changed()
        if self.origins is not None:
            for part in cells:
                changes |= self.origins[part] != 0
                self.origins[part] = origin_of(scalar)
        if self.races:
            self._track(access, mask, cells, self.races.write, changes)
            # Lanes of this one store may have written different values to one place.
            if (lost := words[index] != new).any():
                loser = int(lost.argmax())
                winner = mask.lanes[(index == index[loser]) & ~lost][0] + access.state.batch.first
                race = DataRace(loser, int(winner), access.site, "writes with another value")
                self._report(access, mask, race)
        self._note_writers(access, mask, at, new.itemsize)

    def update(
        self,
        access: PointerAccess,
        mask: Mask,
        at: Array,
        update: Update | None,
        operands: Value,
        reads: bool,
    ) -> Scalar:
        """Apply an atomic one lane after another, and return the old values. No `update` is a load."""
        dtype = access.pointee.type.dtypes[0]
        self._touch(2, at, dtype)
        words, found = self.data.view(dtype), np.empty(mask.count, dtype)
        origins = origin_of(self._values(access, at, dtype))
        for i, (index, *given) in enumerate(zip((at // dtype.itemsize).tolist(), *operands, strict=True)):
            found[i] = old = words[index]
            if update:
                words[index] = update(old, *given)
        if self._polls and (words[at // dtype.itemsize] != found).any():
            self._polls.changed()
        elif self._polls:
            self._polls.read(access.site, access.state.batch, mask, at)
        if self.races:
            tolerant = len(operands) != 1  # a load has no operand, and a compare-and-swap has two
            self._track(access, mask, self._cells(at, dtype), self.races.atomic, tolerant, bool(update))
            flags = (at + (self._serial << 32)).tolist()
            atomic = AtomicAccess(mask, flags, access.pointee.reach, reads, update is not None)
            access.state.order.atomic(atomic, self.races.order)
        if update:
            self._note_writers(access, mask, at, dtype.itemsize)
        return with_origin(found, origins)

    def mark_defined(self, at: Array, dtype: DType) -> None:
        if self.origins is not None:
            self.origins[self._cells(at, dtype)] = 0

    def _note_writers(self, access: PointerAccess, mask: Mask, at: Array, size: int) -> None:
        if self.watched:
            hits = (at < self.watched.offset + self.watched.size) & (at + size > self.watched.offset)
            origin = 0 if self.origins is None else self.origins[self.watched.offset // self._cell_size]
            access.state.recorder.wrote_element(access.site, mask.lanes[hits].tolist(), origin)

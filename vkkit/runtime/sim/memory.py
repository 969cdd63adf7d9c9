"""Bytes that invocations share: buffers, push constants and workgroup memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vkkit.runtime.job import Range
from vkkit.runtime.sim.access import PointerAccess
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
from vkkit.runtime.sim.races import DataRace, HappensBefore, RaceDetector
from vkkit.runtime.sim.recorder import site_text
from vkkit.runtime.sim.types import DType

Update = Callable[..., Any]  # from an atomic's old value and operands to the new value


class TrackedMemory:
    """Bytes, with the accesses to each cell. Without `order` they are read-only, and cannot race.

    In the methods, `at` holds byte offsets. It and all scalars are packed by `mask`.
    """

    def __init__(self, data: Array, cell_size: int = 8, order: HappensBefore | None = None) -> None:
        self.data, self._cell_size = data, cell_size
        self.races = RaceDetector(data.size // cell_size, order) if order else None
        self.origins: Array | None = None  # by cell; only workgroup memory may hold undefined values
        self.poison: int | None = None  # the word that fills an output before anything writes it
        self.watched: Range | None = None  # the bytes whose writers the debugger wants
        self.buffer: int | None = None  # its index in the job, if the debugger wants the loads from it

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
        gap = "no barrier lies between them" if together else "nothing orders workgroups"
        text = f"{access.text(lane)}, which {rival}; {gap}"
        figures = access.figures(lane) | {"other_workgroup": other.workgroup, "other_local": other.local}
        state.recorder.fault("race", access.site, lane, text, race.site, **figures)

    def _track(
        self, access: PointerAccess, mask: Mask, cells: Sequence[Array], check: Callable[..., Any], *more: Any
    ) -> None:
        """Give an access to `check`, a method of the race detector, and report any race that it finds."""
        state = access.state
        who, time = mask.lanes + state.batch.first, state.order.tick(access.site)
        for part in cells:
            self._report(access, mask, check(part, who, time, *more))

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
        if self.races:
            self._track(access, mask, self._cells(at, dtype), self.races.read)
        values = self._values(access, at, dtype)
        if self.buffer is not None:
            access.state.recorder.loaded(access.site, mask, self.buffer, at, data_of(values))
        return values

    def write(self, access: PointerAccess, mask: Mask, at: Array, scalar: Scalar) -> None:
        values = data_of(scalar)
        cells, new = self._cells(at, values.dtype), unsigned(values)
        words, index = self.data.view(new.dtype), at >> (new.itemsize.bit_length() - 1)
        changes = words[index] != new
        words[index] = new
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
        self, access: PointerAccess, mask: Mask, at: Array, update: Update | None, operands: Value
    ) -> Scalar:
        """Apply an atomic one lane after another, and return the old values. No `update` is a load."""
        dtype = access.pointee.type.dtypes[0]
        words, found = self.data.view(dtype), np.empty(mask.count, dtype)
        origins = origin_of(self._values(access, at, dtype))
        for i, (index, *given) in enumerate(zip((at // dtype.itemsize).tolist(), *operands, strict=True)):
            found[i] = old = words[index]
            if update:
                words[index] = update(old, *given)
        if self.races:
            tolerant = len(operands) != 1  # a load has no operand, and a compare-and-swap has two
            self._track(access, mask, self._cells(at, dtype), self.races.atomic, tolerant)
        if update:
            self._note_writers(access, mask, at, dtype.itemsize)
        return with_origin(found, origins)

    def mark_defined(self, at: Array, dtype: DType) -> None:
        if self.origins is not None:
            self.origins[self._cells(at, dtype)] = 0

    def _note_writers(self, access: PointerAccess, mask: Mask, at: Array, size: int) -> None:
        if self.watched:
            hits = (at < self.watched.offset + self.watched.size) & (at + size > self.watched.offset)
            access.state.recorder.wrote_element(access.site, mask.lanes[hits].tolist())

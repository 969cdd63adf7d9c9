"""Bytes that invocations share: buffers, push constants and workgroup memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vkkit.runtime.sim.access import Access
from vkkit.runtime.sim.lanes import (
    NEVER_WRITTEN,
    Array,
    Leaf,
    Mask,
    Tainted,
    Value,
    data_of,
    origin_of,
    tainted,
    unsigned,
)
from vkkit.runtime.sim.races import Race, Races
from vkkit.runtime.sim.recorder import site_text
from vkkit.runtime.sim.types import DType

Update = Callable[..., Any]  # from an atomic's old value and operands to the new value


class Memory:
    """Bytes, and for each cell of `granule` bytes what is known about it. Leaves here are packed."""

    def __init__(self, data: Array, granule: int = 8, races: Races | None = None) -> None:
        self.data, self.races, self._granule = data, races, granule
        self.origins: Array | None = None  # only workgroup memory may hold undefined values
        self.poison: int | None = None
        self.watched: tuple[int, int] | None = None  # bytes

    def _cells(self, at: Array, dtype: DType) -> list[Array]:
        first = at >> (self._granule.bit_length() - 1)
        return [first + i if i else first for i in range(max(1, dtype.itemsize // self._granule))]

    def _report(self, access: Access, mask: Mask, race: Race | None) -> None:
        if race is None:
            return
        machine, lane = access.machine, int(mask.lanes[race.position])
        other = machine.batch.grid.invocation(race.other)
        together = other.workgroup == machine.recorder.invocation(lane).workgroup
        rival = f"{other} {race.verb} at {site_text(race.site, access.site)}"
        gap = "no barrier lies between them" if together else "nothing orders workgroups"
        machine.recorder.fault(
            "race", access.site, lane, f"{access.text(lane)}, which {rival}; {gap}", race.site
        )

    def _track(
        self, access: Access, mask: Mask, cells: Sequence[Array], enter: Callable[..., Any], *more: Any
    ) -> None:
        machine = access.machine
        who, time = mask.lanes + machine.batch.first, machine.order.tick(access.site)
        for part in cells:
            self._report(access, mask, enter(part, who, time, *more))

    def _values(self, access: Access, at: Leaf, dtype: DType) -> Leaf:
        values = self.data.view(dtype)[at >> (dtype.itemsize.bit_length() - 1)]
        if self.origins is not None:
            origins = self.origins[self._cells(at, dtype)[0]]
        elif self.poison is not None and dtype.kind != "u":  # any bits may be a right integer
            pattern = (self.poison << 32 | self.poison) % (1 << 8 * dtype.itemsize)
            origins = np.where(unsigned(values) == pattern, NEVER_WRITTEN, 0)
        else:
            return values
        return Tainted(values, origins) if origins.any() else values

    def read(self, access: Access, mask: Mask, at: Array, dtype: DType) -> Leaf:
        if self.races:
            self._track(access, mask, self._cells(at, dtype), self.races.read)
        return self._values(access, at, dtype)

    def write(self, access: Access, mask: Mask, at: Array, leaf: Leaf) -> None:
        values = data_of(leaf)
        cells, new = self._cells(at, values.dtype), unsigned(values)
        words, index = self.data.view(new.dtype), at >> (new.itemsize.bit_length() - 1)
        changes = words[index] != new
        words[index] = new
        if self.origins is not None:
            for part in cells:
                changes |= self.origins[part] != 0
                self.origins[part] = origin_of(leaf)
        if self.races:
            self._track(access, mask, cells, self.races.write, changes)
            if (lost := words[index] != new).any():
                loser = int(lost.argmax())
                winner = mask.lanes[(index == index[loser]) & ~lost][0] + access.machine.batch.first
                self._report(access, mask, Race(loser, int(winner), access.site, "writes with another value"))
        self._watch(access, mask, at, new.itemsize)

    def update(self, access: Access, mask: Mask, at: Array, update: Update | None, operands: Value) -> Leaf:
        """An atomic, lane after lane. With no `update` it is a load. Returns the values that it found."""
        dtype = access.place.type.dtypes[0]
        words, found = self.data.view(dtype), np.empty(mask.count, dtype)
        origins = origin_of(self._values(access, at, dtype))
        for i, (index, *given) in enumerate(zip((at // dtype.itemsize).tolist(), *operands, strict=True)):
            found[i] = old = words[index]
            if update:
                words[index] = update(old, *given)
        if self.races:
            tolerant = len(operands) != 1  # a load has none, and a compare-and-swap two
            self._track(access, mask, self._cells(at, dtype), self.races.atomic, tolerant)
        if update:
            self._watch(access, mask, at, dtype.itemsize)
        return tainted(found, origins)

    def define(self, at: Array, dtype: DType) -> None:
        if self.origins is not None:
            self.origins[self._cells(at, dtype)] = 0

    def _watch(self, access: Access, mask: Mask, at: Array, size: int) -> None:
        if self.watched:
            hits = (at < self.watched[1]) & (at + size > self.watched[0])
            access.machine.recorder.wrote_element(access.site, mask.lanes[hits].tolist())

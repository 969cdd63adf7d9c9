"""Which invocation holds which element of a cooperative matrix, and the rules for executing on one together.

An invocation's share of a matrix is an ordinary value of several scalars, one for each *slot*. So whatever
works component by component works on a matrix. An *instance* is one subgroup or workgroup that shares one.

Devices differ in who holds what, and none says. Here it is a shuffle, which differs with the matrix's shape,
use and width and with the subgroup size, so a shader that counts on any arrangement goes wrong at once.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from vkkit.runtime.sim.code import SpirvOp
from vkkit.runtime.sim.lanes import (
    Array,
    Scalar,
    Undefined,
    Value,
    data_of,
    origin_of,
    rearranged,
    unsigned,
    with_origin,
)
from vkkit.runtime.sim.machine import Machine
from vkkit.runtime.sim.types import Type


class Fragments:
    """The arrangement of one type of matrix. Elements are numbered row by row."""

    def __init__(self, op: SpirvOp, declared: Type) -> None:
        assert declared.matrix
        self.rows, self.columns, use, self._workgroup, self.holders = declared.matrix
        self.slots, self._site, count = declared.count, op.site, self.rows * self.columns
        seed = [self.rows, self.columns, use, declared.smallest_scalar, op.context.subgroup_size]
        shuffled = np.random.default_rng(seed).permutation(count)
        # A *place* is slot * holders + holder. With more places than elements, some are held twice.
        self._elements = np.resize(shuffled, self.slots * self.holders)  # by place
        self._places = shuffled.argsort()  # by element: its first place

    def _width(self, m: Machine) -> int:
        """Lanes in an instance. A workgroup may end in some that never run."""
        return m.batch.grid.stride if self._workgroup else self.holders

    def _by_lane(self, m: Machine, by_holder: Array) -> Array:
        """From an array by holder, or by instance and holder, to one by lane."""
        lanes = np.zeros((m.batch.size // self._width(m), self._width(m)), by_holder.dtype)
        lanes[:, : self.holders] = by_holder
        return lanes.reshape(-1)

    def positions(self, m: Machine, slot: int) -> tuple[Array, Array]:
        """The row and the column of the element that each lane holds in a slot."""
        elements = self._by_lane(m, self._elements[slot * self.holders :][: self.holders])
        return np.divmod(elements.astype(np.uint32), np.uint32(self.columns))

    def stores(self, m: Machine, slot: int) -> Array:
        """Whether each lane is the first to hold the element in its slot, and so the one that stores it."""
        return self._by_lane(m, np.arange(self.holders) + slot * self.holders < self._places.size)

    def collected(self, m: Machine, value: Value) -> Scalar:
        """A value's scalars as one array, by instance and place."""

        def collect(scalars: list[Scalar]) -> Array:
            by_slot = np.empty((len(scalars), m.batch.size), scalars[0].dtype)
            for slot, scalar in enumerate(scalars):
                by_slot[slot] = scalar
            by_slot = by_slot.reshape(len(scalars), -1, self._width(m))[:, :, : self.holders]
            return by_slot.swapaxes(0, 1).reshape(-1, len(scalars) * self.holders)

        data = collect(list(map(data_of, value)))
        return (
            with_origin(data, collect(list(map(origin_of, value)))) if Undefined in map(type, value) else data
        )

    def dealt(self, m: Machine, by_place: Scalar) -> Value:
        """The inverse of `collected`."""

        def slot(start: int) -> Scalar:
            return rearranged(lambda all_: self._by_lane(m, all_[:, start : start + self.holders]), by_place)

        return tuple(map(slot, range(0, data_of(by_place).shape[1], self.holders)))

    def whole(self, m: Machine, value: Value) -> Scalar:
        """The matrices, as an array by instance, row and column."""
        shape = -1, self.rows, self.columns
        return rearranged(lambda by_place: by_place[:, self._places].reshape(shape), self.collected(m, value))

    def shares(self, m: Machine, whole: Scalar) -> Value:
        """The inverse of `whole`."""
        return self.dealt(m, rearranged(lambda all_: all_.reshape(len(all_), -1)[:, self._elements], whole))

    def in_any_lane(self, m: Machine, by_instance: Array) -> Array:
        """An array by instance, repeated for each of its lanes."""
        return by_instance.repeat(self._width(m))

    def require_together(self, m: Machine, operands: Iterable[Scalar] = (), what: str = "") -> None:
        """Report an instance in which only some lanes are active, or in which the `operands` differ."""
        scope, width = "workgroup" if self._workgroup else "subgroup", self._width(m)
        if m.mask is not m.batch.everyone:
            active = m.mask.bits.reshape(-1, width).sum(axis=1).repeat(width)
            if (lane := m.batch.everyone.first(~m.mask.bits & (active > 0))) is not None:
                count = int(active[lane])
                others = f"{count} of the {scope}'s {self.holders} invocations execute"
                text = f"does not reach this operation on a cooperative matrix, which {others}"
                m.recorder.fault("divergent-matrix", self._site, lane, text, count=count, size=self.holders)
                return
        for scalar in map(data_of, operands):
            if scalar.ndim:
                bits = unsigned(scalar).reshape(-1, width)
                if (lane := m.mask.first((bits != bits[:, :1]).reshape(-1))) is not None:
                    values = f"{scalar[lane]}, and the first of its {scope} {scalar[lane - lane % width]}"
                    text = f"gives a cooperative matrix {what} of its own: it has {values}. All must agree"
                    m.recorder.fault("divergent-matrix", self._site, lane, text)

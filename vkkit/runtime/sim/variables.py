"""Variables that each invocation has to itself: Function, Private and Input storage."""

from __future__ import annotations

import numpy as np

from vkkit.runtime.observation import Site
from vkkit.runtime.sim.access import PointerAccess
from vkkit.runtime.sim.lanes import NEVER_WRITTEN, Mask, Scalar, Undefined, Value, select
from vkkit.runtime.sim.pointee import Pointee
from vkkit.runtime.sim.state import RunState
from vkkit.runtime.sim.types import Type


class _PartialStore:
    """The lanes of `mask` hold `new`, and the others `old`.

    The two are merged only when another lane reads. Until then a loop counter stays one number for all lanes.
    """

    __slots__ = ("mask", "new", "old")

    def __init__(self, new: Scalar, mask: Mask, old: Scalar) -> None:
        self.new, self.mask, self.old = new, mask, old

    def merged(self) -> Scalar:
        return select(self.mask.bits, self.new, self.old)


def never_written(declared: Type) -> Value:
    blank = {dtype: Undefined(dtype.type(0), NEVER_WRITTEN) for dtype in set(declared.dtypes)}
    return tuple(map(blank.__getitem__, declared.dtypes))


class Variable:
    """A flat list of scalars, which are stored under a mask."""

    def __init__(self, initial: Value, constant: bool = False) -> None:
        """In `initial`, None stands for a scalar that no lane reads before it has stored it."""
        self._scalars = list(initial)
        self._table = initial if constant else None  # the constant that all lanes still hold
        self._fresh = not constant  # nothing has been stored yet

    def get(self, at: int, mask: Mask) -> Scalar:
        held = self._scalars[at]
        if type(held) is not _PartialStore:
            return held
        if mask is held.mask or mask.within(held.mask):
            return held.new
        merged = self._scalars[at] = held.merged()
        return merged

    def whole(self, mask: Mask) -> Value:
        return tuple([self.get(at, mask) for at in range(len(self._scalars))])

    def put(self, at: int, mask: Mask, scalar: Scalar) -> None:
        old = self._scalars[at]
        if not mask.depth or old is None or old is scalar:
            self._scalars[at] = scalar
            return
        if type(old) is _PartialStore:
            old = old.old if mask is old.mask or old.mask.within(mask) else old.merged()
        self._scalars[at] = _PartialStore(scalar, mask, old)

    def fill(self, table: Value) -> bool:
        """Store a constant in all lanes at once, or return False if something else has been stored.

        glslang copies a whole table into a variable each time that one element is looked up.
        """
        if self._fresh:
            self._scalars, self._table, self._fresh = list(table), table, False
        return self._table is table

    def _read(self, state: RunState, site: Site, pointee: Pointee, at: int, mask: Mask) -> Scalar:
        """The scalar at `at`. This load becomes the origin in the lanes that never wrote it."""
        scalar = self.get(at, mask)
        if type(scalar) is not Undefined:
            return scalar
        if mask.first(scalar.origin != 0) is None:
            return scalar.data
        name = pointee.variable
        what = f"scalar {{}} of {name}" if "[" in pointee.path or not pointee.type.dtype else name
        return state.recorder.name_unwritten(scalar, site, f"{what} is read before it is written", at)

    def _targets(self, access: PointerAccess) -> list[tuple[int, Mask]]:
        """Group the lanes by the offset that they point to, which is counted in scalars."""
        offset, rest = access.offset(in_bytes=False), access.mask
        if isinstance(offset, int):
            return [(offset, rest)] if rest else []
        found = []
        while rest:
            at = int(offset[rest.lanes[0]])
            same, rest = rest.split(offset == at)
            assert same
            found.append((at, same))
        return found

    def load(self, state: RunState, site: Site, pointee: Pointee, indices: Value) -> Value:
        width = pointee.type.width
        if not indices:
            span = range(pointee.first_scalar, pointee.first_scalar + width)
            return tuple([self._read(state, site, pointee, at, state.mask) for at in span])
        access = PointerAccess(state, site, pointee, indices, writes=False)
        if self._table is not None and access.mask:
            return self._look_up(access.mask, np.asarray(access.offset(in_bytes=False)), width)
        value = None
        for first, mask in self._targets(access):
            part = [self._read(state, site, pointee, at, mask) for at in range(first, first + width)]
            value = part if value is None else list(map(select, [mask.bits] * width, part, value))
        return pointee.type.zeros if value is None else tuple(value)

    def _look_up(self, mask: Mask, offset: Scalar, width: int) -> Value:
        """Gather `width` scalars from each lane's offset in the constant table."""
        if not offset.ndim:
            return tuple(self._scalars[offset : offset + width])
        firsts, inverse = np.unique(mask.pack(offset), return_inverse=True)
        columns = (np.array([self._scalars[first + i] for first in firsts.tolist()]) for i in range(width))
        return tuple(mask.unpack(column[inverse]) for column in columns)

    def store(self, state: RunState, site: Site, pointee: Pointee, indices: Value, value: Value) -> None:
        self._table, self._fresh = None, False
        targets = [(pointee.first_scalar, state.mask)]
        if indices:
            targets = self._targets(PointerAccess(state, site, pointee, indices, writes=True))
        for first, mask in targets:
            for at, scalar in enumerate(value, first):
                self.put(at, mask, scalar)

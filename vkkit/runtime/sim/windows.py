"""What a pointer into memory may reach: a binding, a workgroup's variable, or a buffer address."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from vkkit.runtime.job import Range
from vkkit.runtime.observation import Site
from vkkit.runtime.sim.access import Access
from vkkit.runtime.sim.code import Place
from vkkit.runtime.sim.lanes import NEVER_WRITTEN, Array, Leaf, Mask, Tainted, Value, in_lane, moved, select
from vkkit.runtime.sim.memory import Memory, Update
from vkkit.runtime.sim.variables import zeros

if TYPE_CHECKING:
    from vkkit.runtime.sim.machine import Machine

ADDRESS_BITS = 40  # a buffer's address is its handle, shifted left by this much
Reached = tuple[Memory, Mask, Leaf]  # with a byte offset for each lane


def _whole_words(end: int, place: Place) -> int:
    """A 32-bit view of 8- or 16-bit elements has to reach the word in which the last of them lies."""
    return -(-end // 4) * 4 if place.type.granule >= 4 else end


class Window(abc.ABC):
    @abc.abstractmethod
    def _reach(self, access: Access) -> Iterator[Reached]:
        """The lanes that are in bounds, by the memory that they point into."""

    def _counted(self, access: Access) -> Iterator[Reached]:
        recorder, storage = access.machine.recorder, access.place.storage
        for memory, mask, offset in self._reach(access):
            if recorder.watch.profile and storage != "PushConstant":
                line = recorder.line(access.site)
                size = mask.count * sum(dtype.itemsize for dtype in access.place.type.dtypes)
                line.shared_bytes += size * (storage == "Workgroup")
                line.bytes_written += size * (storage != "Workgroup" and access.writes)
                line.bytes_read += size * (storage != "Workgroup" and not access.writes)
            yield memory, mask, np.asarray(offset)

    def load(self, machine: Machine, site: Site, place: Place, indices: Value) -> Value:
        access = Access(machine, site, place, indices, writes=False)
        scalars = list(zip(place.type.places, place.type.dtypes, strict=True))
        value = None
        for memory, mask, offset in self._counted(access):
            if offset.ndim or memory.races:
                at = mask.pack(offset)
                part = [moved(mask.unpack, memory.read(access, mask, at + i, dtype)) for i, dtype in scalars]
            else:
                part = [memory.read(access, mask, offset + i, dtype) for i, dtype in scalars]
            value = part if value is None else list(map(select, [mask.bits] * len(part), part, value))
        return zeros(place.type) if value is None else tuple([_named(access, leaf) for leaf in value])

    def store(self, machine: Machine, site: Site, place: Place, indices: Value, value: Value) -> None:
        access = Access(machine, site, place, indices, writes=True)
        for memory, mask, offset in self._counted(access):
            at = mask.pack(offset)
            for i, leaf in zip(place.type.places, value, strict=True):
                if memory.origins is None:
                    leaf = machine.recorder.use(site, mask, leaf, "stores it in a buffer")
                memory.write(access, mask, at + i, moved(mask.pack, leaf))

    def atomic(self, access: Access, update: Update | None, operands: Value, defines: bool) -> Value:
        """One that `defines` leaves a value that does not depend on all of the old one."""
        (result,) = zeros(access.place.type)
        for memory, mask, offset in self._counted(access):
            at = mask.pack(offset)
            given = (
                access.machine.recorder.use(access.site, mask, leaf, "uses it in an atomic")
                for leaf in operands
            )
            found = memory.update(access, mask, at, update, tuple(map(mask.pack, given)))
            result = select(mask.bits, moved(mask.unpack, found), result)
            if defines:
                memory.define(at, access.place.type.dtypes[0])
        return (_named(access, result),)


def _named(access: Access, leaf: Leaf) -> Leaf:
    """Name this load as the origin of what was never written."""
    if type(leaf) is not Tainted:
        return leaf
    head, index, tail = access.place.path.rpartition("{}")
    # A tag has room for one number, which goes to the last index.
    path = head.replace("{}", "...") + index + tail
    deed = f"{path} is read, but nothing has written it"
    here = access.machine.recorder.origin(access.site, deed, access.indices[-1] if index else 0)
    return Tainted(leaf.data, np.where(leaf.origin == NEVER_WRITTEN, here, leaf.origin))


class Binding(Window):
    """`size` bytes of a buffer. With robust access, the lanes outside them read zeros and write nothing."""

    def __init__(self, memory: Memory, start: int, size: int, robust: bool = False) -> None:
        self._memory, self._start, self.size, self._robust = memory, start, size, robust

    def _reach(self, access: Access) -> Iterator[Reached]:
        offset, place = access.offset(in_bytes=True), access.place
        last = _whole_words(self.size, place) - place.type.size
        lane = access.exclude((offset < 0) | (offset > last))
        if lane is not None and not self._robust:
            access.out_of_bounds(lane, self._room(place))
        if access.mask:
            yield self._memory, access.mask, offset + self._start

    def load(self, machine: Machine, site: Site, place: Place, indices: Value) -> Value:
        if not self._robust:
            return super().load(machine, site, place, indices)
        # Each scalar is checked by itself, so that a vector across the end keeps its first components.
        parts = zip(place.type.scalars, place.type.places, strict=True)
        access = Access(machine, site, place, indices, writes=False)
        offset = access.offset(in_bytes=True)
        value = []
        for scalar, at in parts:
            (leaf,) = super().load(machine, site, place._replace(type=scalar, byte=place.byte + at), indices)
            inside = np.asarray((offset + at >= 0) & (offset + at + scalar.size <= self.size))
            value.append(select(inside, leaf, *zeros(scalar)))
        return tuple(value)

    def _room(self, place: Place) -> str:
        if not place.levels or place.levels[0].length or not place.path.partition("{}")[0].endswith("["):
            return f"the buffer has {self.size:,} bytes"
        stride = place.levels[0].stride
        count, rest = divmod(self.size, stride)
        whole = "" if rest else f"{count:,} element{'s' * (count != 1)}, or "
        return f"the buffer has {whole}{self.size:,} bytes"


class Shared(Window):
    """A workgroup variable: `size` bytes for each workgroup of the batch."""

    def __init__(self, memory: Memory, size: int) -> None:
        self._memory, self._size = memory, size

    def _reach(self, access: Access) -> Iterator[Reached]:
        if access.mask:
            yield (
                self._memory,
                access.mask,
                access.machine.batch.group * self._size + access.offset(in_bytes=True),
            )


class Addresses(Window):
    """Every buffer, by address. The only index of a pointer into this is the address itself."""

    def __init__(self, memories: Mapping[int, Memory], tensors: Sequence[Range]) -> None:
        self._memories, self._tensors = memories, tensors

    def _reach(self, access: Access) -> Iterator[Reached]:
        address: Array = access.indices[0].astype(np.int64)
        place = access.place
        if (
            lane := access.exclude(address % max(dtype.itemsize for dtype in place.type.dtypes) != 0)
        ) is not None:
            access.out_of_bounds(lane, "its address is not a multiple of its scalars' size")
        rest = access.mask
        for tensor in self._tensors:
            offset = address - (tensor.buffer << ADDRESS_BITS)
            last = _whole_words(tensor.offset + tensor.size, place) - place.type.size
            if rest:
                inside, rest = rest.split((offset >= tensor.offset) & (offset <= last))
                if inside:
                    yield self._memories[tensor.buffer], inside, offset
        if rest:
            lane = int(rest.lanes[0])
            access.out_of_bounds(lane, self._nearest(int(in_lane(address, lane))))

    def _nearest(self, address: int) -> str:
        for tensor in self._tensors:
            if (
                abs(offset := address - (tensor.buffer << ADDRESS_BITS) - tensor.offset)
                < 1 << ADDRESS_BITS - 1
            ):
                return f"that is byte {offset:,} of a tensor that has {tensor.size:,}"
        return f"no tensor lies at {address:#x}"

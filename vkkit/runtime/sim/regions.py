"""The memory that a pointer may reach: a bound range of a buffer, a workgroup variable, or any tensor."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from vkkit.runtime.job import BufferDescriptor, Range
from vkkit.runtime.observation import Site
from vkkit.runtime.sim.access import PointerAccess
from vkkit.runtime.sim.lanes import Array, Mask, Scalar, Undefined, Value, in_lane, rearranged, select
from vkkit.runtime.sim.memory import TrackedMemory, Update
from vkkit.runtime.sim.pointee import Pointee
from vkkit.runtime.sim.state import RunState

ADDRESS_BITS = 40  # a buffer's address is its handle, shifted left by this much
Resolved = tuple[TrackedMemory, Mask, Scalar]  # a memory, the lanes that point into it, and their offsets


def _whole_words(end: int, pointee: Pointee) -> int:
    """Round `end` up to a word for 32-bit accesses, which may be a view of 8- or 16-bit elements."""
    return -(-end // 4) * 4 if pointee.type.smallest_scalar >= 4 else end


class MemoryRegion(abc.ABC):
    """Loads, stores and atomics. A subclass maps a pointer to bytes, and checks its bounds."""

    @abc.abstractmethod
    def _resolve(self, access: PointerAccess) -> Iterator[Resolved]:
        """Yield the lanes that are in bounds, grouped by their memory, and report the others."""

    def _resolve_and_count(self, access: PointerAccess) -> Iterator[Resolved]:
        """`_resolve`, which also adds the bytes to the line's counts when profiling."""
        recorder, storage = access.state.recorder, access.pointee.storage
        for memory, mask, offset in self._resolve(access):
            if recorder.watch.profile and storage != "PushConstant":
                line = recorder.line(access.site)
                size = mask.count * sum(dtype.itemsize for dtype in access.pointee.type.dtypes)
                line.shared_bytes += size * (storage == "Workgroup")
                line.bytes_written += size * (storage != "Workgroup" and access.writes)
                line.bytes_read += size * (storage != "Workgroup" and not access.writes)
            yield memory, mask, np.asarray(offset)

    def load(self, state: RunState, site: Site, pointee: Pointee, indices: Value) -> Value:
        access = PointerAccess(state, site, pointee, indices, writes=False)
        scalars = list(zip(pointee.type.scalar_offsets, pointee.type.dtypes, strict=True))
        value = None
        for memory, mask, offset in self._resolve_and_count(access):
            if offset.ndim or memory.races:
                at = mask.pack(offset)
                packed = (memory.read(access, mask, at + i, dtype) for i, dtype in scalars)
                part = [rearranged(mask.unpack, scalar) for scalar in packed]
            else:  # every lane reads the same read-only bytes, so one read serves them all
                part = [memory.read(access, mask, offset + i, dtype) for i, dtype in scalars]
            value = part if value is None else list(map(select, [mask.bits] * len(part), part, value))
        return tuple([self._name_unwritten(access, scalar) for scalar in value or pointee.type.zeros])

    def store(self, state: RunState, site: Site, pointee: Pointee, indices: Value, value: Value) -> None:
        access = PointerAccess(state, site, pointee, indices, writes=True)
        for memory, mask, offset in self._resolve_and_count(access):
            at = mask.pack(offset)
            for i, scalar in zip(pointee.type.scalar_offsets, value, strict=True):
                if memory.origins is None:
                    scalar = state.recorder.use(site, mask, scalar, "stores it in a buffer", stores=True)
                memory.write(access, mask, at + i, rearranged(mask.pack, scalar))

    def atomic(
        self, access: PointerAccess, update: Update | None, operands: Value, reads: bool, defines: bool
    ) -> Value:
        """Return the old value, if it `reads`. With `defines`, the memory counts as written afterwards."""
        (result,) = access.pointee.type.zeros
        for memory, mask, offset in self._resolve_and_count(access):
            at = mask.pack(offset)
            use = access.state.recorder.use
            given = (
                use(access.site, mask, scalar, "uses it in an atomic", stores=True) for scalar in operands
            )
            found = memory.update(access, mask, at, update, tuple(map(mask.pack, given)), reads)
            result = select(mask.bits, rearranged(mask.unpack, found), result)
            if defines:
                memory.mark_defined(at, access.pointee.type.dtypes[0])
        return (self._name_unwritten(access, result),)

    def _name_unwritten(self, access: PointerAccess, scalar: Scalar) -> Scalar:
        """Make this load the origin in the lanes that read what was never written."""
        if type(scalar) is not Undefined:
            return scalar
        head, index, tail = access.pointee.path.rpartition("{}")
        # An origin has room for one number, which goes to the last index.
        path = head.replace("{}", "...") + index + tail
        text, number = f"{path} is read, but nothing has written it", access.indices[-1] if index else 0
        return access.state.recorder.name_unwritten(scalar, access.site, text, number)


class BufferRegion(MemoryRegion):
    """What a descriptor binds. With robust access, the lanes outside it read zeros and write nothing."""

    def __init__(self, memory: TrackedMemory, bound: BufferDescriptor, robust: bool = False) -> None:
        self._memory, self._robust = memory, robust
        self._start, self.size, self._lead = bound.offset, bound.extent, bound.lead
        self.address = (bound.buffer << ADDRESS_BITS) + bound.offset

    def placed(self, state: RunState) -> tuple[TrackedMemory, Scalar]:
        return self._memory, self._start

    def _is_robust(self, pointee: Pointee) -> bool:
        """Robust access covers cooperative matrices only with a feature that many devices lack."""
        return self._robust and not pointee.collective

    def _resolve(self, access: PointerAccess) -> Iterator[Resolved]:
        offset, pointee = access.offset(in_bytes=True), access.pointee
        last = _whole_words(self.size, pointee) - pointee.type.size
        lane = access.exclude((offset < 0) | (offset > last))
        if lane is not None and not self._is_robust(pointee):
            access.out_of_bounds(lane, self._size_text(pointee))
        if access.mask and self._lead and not access.writes and not self._is_robust(pointee):
            # These bytes are bound only because offsets are aligned. Another device would leave them out.
            lane = access.mask.first(offset + pointee.type.size <= self._lead)
            if lane is not None:
                access.out_of_bounds(lane, f"the tensor starts {self._lead:,} bytes into the buffer")
        if access.mask:
            yield self._memory, access.mask, offset + self._start

    def load(self, state: RunState, site: Site, pointee: Pointee, indices: Value) -> Value:
        if not self._is_robust(pointee):
            return super().load(state, site, pointee, indices)
        # Each scalar is checked by itself, so that a vector across the end keeps its first components.
        parts = zip(pointee.type.scalar_types, pointee.type.scalar_offsets, strict=True)
        access = PointerAccess(state, site, pointee, indices, writes=False)
        offset = access.offset(in_bytes=True)
        value = []
        for part, at in parts:
            alone = pointee._replace(type=part, first_byte=pointee.first_byte + at)
            (scalar,) = super().load(state, site, alone, indices)
            inside = np.asarray((offset + at >= 0) & (offset + at + part.size <= self.size))
            value.append(select(inside, scalar, *part.zeros))
        return tuple(value)

    def _size_text(self, pointee: Pointee) -> str:
        if not pointee.axes or pointee.axes[0].length or not pointee.path.partition("{}")[0].endswith("["):
            return f"the buffer has {self.size:,} bytes"
        stride = pointee.axes[0].stride
        count, rest = divmod(self.size, stride)
        whole = "" if rest else f"{count:,} element{'s' * (count != 1)}, or "
        return f"the buffer has {whole}{self.size:,} bytes"


class SharedRegion(MemoryRegion):
    """A workgroup variable: `size` bytes for each workgroup of the batch."""

    def __init__(self, memory: TrackedMemory, size: int) -> None:
        self._memory, self.size = memory, size

    def placed(self, state: RunState) -> tuple[TrackedMemory, Scalar]:
        """The memory, and the offset in it at which each lane's variable starts."""
        return self._memory, state.batch.group * self.size

    def _resolve(self, access: PointerAccess) -> Iterator[Resolved]:
        offset = access.offset(in_bytes=True)
        if access.pointee.collective:  # for any other access, the check of its indices is enough
            lane = access.exclude((offset < 0) | (offset + access.pointee.type.size > self.size))
            if lane is not None:
                access.out_of_bounds(lane, "that is outside the variable")
        if access.mask:
            yield self._memory, access.mask, self.placed(access.state)[1] + offset


class PointedRegion(MemoryRegion):
    """Whatever variable pointers reach. Each variable gets a range of numbers, as a buffer gets addresses."""

    def __init__(self) -> None:
        self._starts: dict[BufferRegion | SharedRegion, int] = {}

    def start_of(self, region: BufferRegion | SharedRegion) -> int:
        return self._starts.setdefault(region, len(self._starts) + 1 << ADDRESS_BITS)

    def _resolve(self, access: PointerAccess) -> Iterator[Resolved]:
        number, rest = access.indices[0].astype(np.int64), access.mask
        for region, start in self._starts.items():
            offset = number - start
            if rest:
                inside, rest = rest.split((offset >= 0) & (offset + access.pointee.type.size <= region.size))
                if inside:
                    memory, first = region.placed(access.state)
                    yield memory, inside, offset + first
        if rest:
            access.out_of_bounds(int(rest.lanes[0]), "it is null, or points outside its variable")


class AddressRegion(MemoryRegion):
    """Every buffer, by address. The only index of a pointer into this is the address itself."""

    def __init__(self, memories: Mapping[int, TrackedMemory], tensors: Sequence[Range]) -> None:
        self._memories, self._tensors = memories, tensors

    def _resolve(self, access: PointerAccess) -> Iterator[Resolved]:
        address: Array = access.indices[0].astype(np.int64)
        pointee = access.pointee
        natural = pointee.type.largest_scalar
        needed = max(pointee.alignment, natural)
        if access.mask and (lane := access.mask.first(address % needed != 0)) is not None:
            why = "it is declared to be" if needed > natural else "its scalars must be"
            access.misaligned(lane, int(in_lane(address, lane)) % needed, needed, f"{why} aligned to")
            access.exclude(address % natural != 0)
        rest = access.mask
        for tensor in self._tensors:
            offset = address - (tensor.buffer << ADDRESS_BITS)
            last = _whole_words(tensor.offset + tensor.size, pointee) - pointee.type.size
            if rest:
                inside, rest = rest.split((offset >= tensor.offset) & (offset <= last))
                if inside:
                    yield self._memories[tensor.buffer], inside, offset
        if rest:
            lane = int(rest.lanes[0])
            access.out_of_bounds(lane, self._address_text(int(in_lane(address, lane))))

    def _address_text(self, address: int) -> str:
        for tensor in self._tensors:
            offset = address - (tensor.buffer << ADDRESS_BITS) - tensor.offset
            if abs(offset) < 1 << (ADDRESS_BITS - 1):
                return f"that is byte {offset:,} of a tensor that has {tensor.size:,}"
        return f"no tensor lies at {address:#x}"

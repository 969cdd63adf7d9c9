"""The memory of an image or a texel buffer: coordinates to bytes, and stored texels to values and back.

Vulkan discards a store outside an image. A read there is forbidden in 1.4.360, but gave an undefined value
in 1.3, on which engines still rely. So it is a fault if the value is used, and a caution if not. A texel
buffer has the stricter rules of a buffer.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

import numpy as np

from vkkit.runtime.job import ImageDescriptor
from vkkit.runtime.sim.access import PointerAccess
from vkkit.runtime.sim.lanes import (
    NEVER_WRITTEN,
    Mask,
    Scalar,
    Undefined,
    Value,
    data_of,
    merged_origin,
    origin_of,
    select,
    signed,
    unsigned,
    with_origin,
)
from vkkit.runtime.sim.memory import TrackedMemory, Update
from vkkit.runtime.sim.origins import Rank
from vkkit.runtime.sim.pointee import DynamicAxis, Pointee
from vkkit.runtime.sim.regions import MemoryRegion, Resolved
from vkkit.runtime.sim.types import DType, Type
from vkkit.spirv.image_formats import IMAGE_FORMATS

_COMPONENTS = "xyzw"
_LARGE = 65504  # what `Watch.unused_lanes` scales, unless the format holds less
_DROPPED = (
    "Nothing uses the value, and the devices of Vulkan 1.3 can make it zero, but Vulkan forbids the read "
    "unless robust access is on: test the coordinate, or give the kernel robust=True"
)


def _listed(names: str) -> str:
    *others, last = list(names)
    return f"{', '.join(others)} and {last}" if others else last


class ImageRegion(MemoryRegion):
    """What an image descriptor binds. The indices of a pointer into it are a texel's coordinates."""

    def __init__(self, memory: TrackedMemory, bound: ImageDescriptor, robust: bool) -> None:
        self._memory, self._robust, self.bound = memory, robust, bound
        self.format = IMAGE_FORMATS[bound.format]
        self.sizes = bound.texels[: {"2d": 2, "3d": 3}.get(bound.dim, 1) + bound.arrayed]
        storage = self.format.storage
        part = Type(storage if storage.kind == "f" else np.dtype(f"u{storage.itemsize}"))
        self._texel = Type(element=part, count=self.format.parts, stride=part.size)
        word = bound.unused_lanes.poison if bound.unused_lanes else 0
        self._poison = np.full(2, word, "<u4").view(part.dtypes[0])[0]
        strides = np.cumprod([self.format.texel_bytes, *self.sizes[:-1]]).tolist()
        self._axes = tuple(DynamicAxis(0, 0, stride) for stride in strides)

    def pointee(self, name: str, reach: int) -> Pointee:
        """A texel as it is stored, in the image that the shader calls `name`."""
        path = f"{name}({', '.join(['{}'] * len(self.sizes))})"
        return Pointee(self._texel, "Image", path, axes=self._axes, reach=reach, name=name)

    def _resolve(self, access: PointerAccess) -> Iterator[Resolved]:
        """The caller has left out the lanes that are outside."""
        if access.mask:
            yield self._memory, access.mask, access.offset(in_bytes=True) + self.bound.offset

    def _origin(
        self, access: PointerAccess, text: str, rank: Rank, where: Scalar, **figures: object
    ) -> Scalar:
        """An origin that names the texel. `text` follows its name."""
        pointee, lanes = access.pointee, where & access.state.mask.bits
        coordinates, figures = list(map(signed, access.indices)), {"variable": pointee.variable, **figures}
        origins = access.state.recorder.origins
        return origins.computed(access.site, f"{pointee.path} {text}", rank, lanes, coordinates, figures)

    def _name_unwritten(self, access: PointerAccess, scalar: Scalar) -> Scalar:
        if type(scalar) is not Undefined:
            return scalar
        fresh = scalar.origin == NEVER_WRITTEN
        here = self._origin(access, "is read, but nothing has written it", Rank.UNWRITTEN, fresh)
        return Undefined(scalar.data, np.where(fresh, here, scalar.origin))

    @property
    def _extent_text(self) -> str:
        if self.bound.dim == "buffer":
            return f"the buffer has {self.sizes[0]:,} texel{'s' * (self.sizes[0] != 1)}"
        *flat, layers = self.sizes if self.bound.arrayed else (*self.sizes, 0)
        in_layers = f", in {layers:,} layer{'s' * (layers != 1)}" * bool(layers)
        return f"the image has {' x '.join(map(str, flat))} texels{in_layers}"

    def _split(self, access: PointerAccess) -> tuple[Mask | None, Mask | None]:
        """The lanes whose texel lies outside, and the others. Report those outside a texel buffer."""
        pairs = zip(map(signed, access.indices), self.sizes, strict=True)
        outside = reduce(np.logical_or, ((at < 0) | (at >= np.int64(size)) for at, size in pairs))
        stray, inside = access.state.mask.split(np.asarray(outside))
        if stray and self.bound.dim == "buffer" and not self._robust:
            access.out_of_bounds(int(stray.lanes[0]), self._extent_text)
        return stray, inside

    def _with_strays(self, access: PointerAccess, stray: Mask | None, why: str, value: Value) -> Value:
        """The value, with what Vulkan gives the lanes that read outside. `why` follows the word "read"."""
        if not stray:
            return value
        origin = np.int64(0)
        if not self._robust and self.bound.dim != "buffer":
            lane = int(stray.lanes[0])
            text = f"reads {access.pointee.text(access.indices, lane)}{why}. {_DROPPED}"
            access.state.recorder.caution(access.site, lane, text)
            origin = self._origin(access, f"is read{why}", Rank.STRAY, stray.bits)
        return tuple(select(stray.bits, with_origin(data_of(x).dtype.type(0), origin), x) for x in value)

    def _unused(self, access: PointerAccess) -> list[Scalar]:
        """For each channel, whether it holds no element of the tensor in each lane's texel."""
        if (unused := self.bound.unused_lanes) is None:
            return [np.False_] * self.format.channels
        texel = np.asarray(access.offset(in_bytes=True)) // self.format.texel_bytes
        last = texel // unused.stride % unused.period == unused.period - 1
        return [last if channel >= unused.first else np.False_ for channel in range(self.format.channels)]

    def _with_unused_lanes(self, access: PointerAccess, stored: Value) -> Value:
        """Give the unused lanes that hold poison an origin, and what the watch wants in place of it."""
        if self.bound.unused_lanes is None or self.format.bit_fields:
            return stored
        pairs = zip(stored, self._unused(access), strict=True)
        poisoned = [unused & (unsigned(data_of(x)) == unsigned(self._poison)) for x, unused in pairs]
        if access.state.mask.first(somewhere := reduce(np.logical_or, poisoned)) is None:
            return stored
        lanes = _COMPONENTS[self.bound.unused_lanes.first :]
        text = (
            f"is read, whose lane{'s' * (len(lanes) > 1)} {_listed(lanes)} lie{'s' * (len(lanes) == 1)} past "
            "the end of the packed axis and may hold anything"
        )
        origin = self._origin(access, text, Rank.UNUSED_LANE, somewhere, lanes=tuple(lanes))
        filling, share = self._poison, access.state.recorder.watch.unused_lanes
        if share is not None:
            filling = self.format.storage.type(np.clip(share * _LARGE, *self._range(0))).view(filling.dtype)
        marked = Undefined(filling, origin)
        return tuple(select(where, marked, x) for x, where in zip(stored, poisoned, strict=True))

    def _range(self, channel: int) -> tuple[float, float]:
        """The lowest and the highest that a channel can store."""
        if self.format.kind == "float":
            return -np.inf, np.inf
        highest = int(self.format.largest_codes[channel])
        return (-highest - 1) * (self.format.storage.kind == "i"), highest

    def _decoded(self, stored: Value, dtype: DType) -> Value:
        """From a texel's parts to its channels, as the type that the shader reads."""
        parts = [data_of(part).view(self.format.storage) for part in stored]
        if self.format.normalised or self.format.bit_fields:
            parts = list(np.moveaxis(self.format.decode(np.stack(np.broadcast_arrays(*parts), -1)), -1, 0))
        origins = [origin_of(stored[channel % len(stored)]) for channel in range(len(parts))]
        return tuple(
            with_origin(part.astype(dtype), origin) for part, origin in zip(parts, origins, strict=True)
        )

    def completed(self, channels: Value, dtype: DType) -> Value:
        """The format's channels of a colour, and then 0 for a missing green or blue and 1 for alpha."""
        count = self.format.channels
        return (*channels[:count], *map(dtype.type, (0, 0, 0, 1)[count:]))

    def read(self, access: PointerAccess, dtype: DType, level: Scalar | None = None) -> Value:
        """The four components of each lane's texel. `level` is the mip level that a fetch asks for."""
        state, (stray, inside), other_level = access.state, self._split(access), None
        if inside and level is not None:
            other_level, inside = inside.split(np.asarray(level != 0))
        stored: Value = self._texel.zeros
        if inside:
            with state.only(inside):
                stored = self.load(state, access.site, access.pointee, access.indices)
                stored = self._with_unused_lanes(access, stored)
        value = self._with_strays(access, stray, f", but {self._extent_text}", self._decoded(stored, dtype))
        value = self._with_strays(access, other_level, " from a mip level that the image lacks", value)
        return self.completed(value, dtype)

    def _checked(self, access: PointerAccess, channel: int, scalar: Scalar) -> Scalar:
        """A channel's value with its sign, and undefined where it is an integer that does not fit."""
        if self.format.numeric == "float":
            return scalar
        data = signed(data_of(scalar)) if self.format.numeric == "int" else data_of(scalar)
        (lowest, highest), origin = self._range(channel), origin_of(scalar)
        where = ((data < lowest) | (data > highest)) & (origin == 0) & access.state.mask.bits
        if where.any():
            text = f"{{}} is undefined in the format {self.format.name}, which cannot hold it"
            origin = origin | access.state.recorder.origins.computed(
                access.site, text, Rank.UNDEFINED, where, [data]
            )
        return with_origin(data, origin)

    def write(self, access: PointerAccess, value: Value) -> None:
        """Store the first components of `value`. What goes into an unused lane need not be defined."""
        state, (stray, inside) = access.state, self._split(access)
        if stray and self.bound.dim != "buffer":
            lane = int(stray.lanes[0])
            text = f"{access.text(lane)}, but {self._extent_text}"
            state.recorder.discarded(self.bound.buffer, access.site, lane, text)
        if not inside:
            return
        with state.only(inside):
            channels = [self._checked(access, i, x) for i, x in enumerate(value[: self.format.channels])]
            pairs = list(zip(channels, self._unused(access), strict=True))
            needed = [with_origin(data_of(x), origin_of(x) * ~idle) for x, idle in pairs]
            how = f"stores it in {access.pointee.variable}"
            data = [state.recorder.use(access.site, inside, x, how, stores=True) for x in needed]
            encoded = self.format.encode(np.stack(np.broadcast_arrays(*data), -1)).view(self._texel.dtypes[0])
            stored = list(np.moveaxis(encoded, -1, 0))
            if self.format.kind == "float" and np.isinf(encoded).any():
                state.recorder.non_finite(access.site, inside, "imageStore", [tuple(needed)], tuple(stored))
            for i, (scalar, idle) in enumerate(pairs if len(stored) > 1 else ()):
                stored[i] = select(idle & (origin_of(scalar) != 0), self._poison, stored[i])
            if state.recorder.watch.follows_range:  # the origins stay in memory
                sources = [[x] for x in needed] if len(stored) > 1 else [needed]
                stored = list(map(with_origin, stored, map(merged_origin, sources)))
            self.store(state, access.site, access.pointee, access.indices, tuple(stored))

    def atomic(
        self, access: PointerAccess, update: Update | None, operands: Value, reads: bool, defines: bool
    ) -> Value:
        stray, access.mask = self._split(access)
        found = super().atomic(access, update, operands, reads, defines)
        return self._with_strays(access, stray, f", but {self._extent_text}", found)

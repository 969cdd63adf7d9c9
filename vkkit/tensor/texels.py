"""How a tensor's elements lie in the texels of an image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vkkit.errors import UsageError
from vkkit.spirv.image_formats import ImageFormat
from vkkit.tensor.tensor import Empty, ImageSettings, Shape, empty
from vkkit.tensor.types import Array, TensorType, is_float, tensor_type

LANES = 4  # elements in a texel of a packed tensor
# In the unused lanes of a packed input, if it asks for poison. It is a NaN as f16 and f32, and no other's.
LANE_POISON = 0x7FF87FF8
_LARGEST_UFLOAT = 65024.0  # of 11 bits


def host_type(chosen: ImageFormat, given: TensorType) -> TensorType:
    """The type in which the host sees an image. Integers stay the codes of a normalised format."""
    decoded = chosen.kind == "ufloat" or (chosen.normalised and not given.integer)
    return tensor_type("f32" if decoded else chosen.storage)


def _by_channel(chosen: ImageFormat, values: Array, what: str) -> Array:
    """The values with a last axis of the format's channels, so that each meets its own number of bits."""
    if not chosen.bit_fields:
        return values[..., None]
    if values.shape[-1:] != (chosen.channels,):
        raise UsageError(
            f"{what} has the shape {values.shape}, but {chosen.name} has {chosen.channels} channels"
        )
    return values


def rounded_to(chosen: ImageFormat, values: Array, what: str) -> Array:
    """The values as the format holds them, in `host_type`. One that is out of its range is an error."""
    if values.dtype.names:
        raise UsageError(f"{what} holds structs, which no image can")
    values = values.astype(np.uint8) if values.dtype == bool else values
    kind = host_type(chosen, tensor_type(values.dtype))
    if values.dtype == chosen.storage == kind.storage and not chosen.bit_fields:
        return values
    one = chosen if chosen.bit_fields else ImageFormat("", 0, 0, chosen.kind, chosen.bits[:1])
    given = _by_channel(chosen, values.astype(np.float32) if values.dtype.kind == "V" else values, what)
    with np.errstate(all="ignore"):
        if kind.integer:
            largest = one.largest_codes
            fits = (given <= largest) & (given >= (-largest - 1 if kind[0] == "i" else 0))
            fits &= given == np.floor(given) if is_float(given) else True
            result = given.astype(kind.storage)
        else:
            result = one.decode(one.encode(given))
            fits = np.isfinite(result) | ~np.isfinite(given)
            if chosen.kind != "float":
                low, high = -(chosen.kind == "snorm"), 1 if chosen.normalised else _LARGEST_UFLOAT
                fits = ((given >= low) & (given <= high)) | (~np.isfinite(result) & ~np.isfinite(given))
    if not fits.all():
        raise UsageError(f"{what} holds {given[~fits].flat[0]}, which does not fit the format {chosen.name}")
    return result.reshape(values.shape)


@dataclass(frozen=True)
class Texels:
    """A tensor as an image. A *grid* is an array of shape (depth, height, width, channels)."""

    format: ImageFormat
    dim: str  # "1d", "2d", "3d" or "buffer"
    arrayed: bool
    size: tuple[int, int, int]  # texels along x, y and z; the layers of an arrayed image are its last axis
    shape: Shape  # of the tensor, as the case has it
    dtype: TensorType  # of the tensor, as the host sees it
    settings: ImageSettings

    @property
    def logical(self) -> Empty:
        """The tensor's layout as the case has it."""
        return empty(self.shape, self.dtype)

    @property
    def physical(self) -> Empty:
        """The layout of the texels in memory: (depth, height, width, the format's parts)."""
        return empty((*self.size[::-1], self.format.parts), self.format.storage)

    @property
    def _padded(self) -> tuple[int, Shape]:
        """The axis whose end may leave lanes unused, and the tensor's shape with those lanes."""
        axis, shape = self.settings.packed, list(self.shape)
        if axis is not None:
            shape[axis] += -shape[axis] % LANES
        elif math.prod(shape) != math.prod(self.size) * self.format.channels:
            shape[-1] = self.format.channels  # RGB in a format with alpha
        return len(shape) - 1 if axis is None else axis, tuple(shape)

    def to_grid(self, array: Array, fill: object = 0) -> Array:
        """An array of the tensor's shape as a grid, with `fill` in the unused lanes."""
        axis, shape = self._padded
        if shape != self.shape:
            whole = np.full(shape, fill, array.dtype)
            whole[tuple(map(slice, self.shape))] = array
            array = whole
        if self.settings.packed is not None:
            array = np.moveaxis(array.reshape(*shape[:axis], -1, LANES, *shape[axis + 1 :]), axis + 1, -1)
        return array.reshape(*self.size[::-1], self.format.channels)

    def from_grid(self, grid: Array) -> Array:
        """The inverse of `to_grid`. A grid with one channel, such as a mask by texel, serves all four."""
        axis, shape = self._padded
        array = np.broadcast_to(grid, (*self.size[::-1], self.format.channels))
        if self.settings.packed is not None:
            array = np.moveaxis(array.reshape(*shape[:axis], -1, *shape[axis + 1 :], LANES), -1, axis + 1)
        return array.reshape(shape)[tuple(map(slice, self.shape))]

    @property
    def unused_lanes(self) -> Array:
        """A grid that is true where a channel holds no element of the tensor."""
        return self.to_grid(np.zeros(self.shape, bool), True)

    @property
    def last_texels(self) -> tuple[int, int, int] | None:
        """Where the texels with unused lanes are, if there are any.

        That is how many texels apart in memory the neighbours along the padded axis are, how many that axis
        has, and the lanes that the last of them uses.
        """
        (axis, shape), packed = self._padded, self.settings.packed is not None
        if shape == self.shape:
            return None
        return math.prod(shape[axis + 1 :]), shape[axis] // LANES if packed else 1, self.shape[axis] % LANES

    def stored(self, values: Array) -> Array:
        """The tensor's values, which `rounded_to` has passed, as they lie in memory."""
        chosen, unused = self.format, self.settings.unused or 0
        are_codes = not is_float(values)
        if self.settings.packed is None:  # a missing alpha is opaque
            unused = int(chosen.largest_codes[-1]) if chosen.normalised and are_codes else 1
        grid = self.to_grid(values, 0 if math.isnan(unused) else unused)
        stored = chosen.from_codes(grid) if are_codes else chosen.encode(grid)
        if math.isnan(unused) and self._padded[1] != self.shape:
            poison = np.full(2, LANE_POISON, "<u4").view(chosen.storage)[0]
            stored = np.where(self.unused_lanes, poison, stored)
        return stored

    def values(self, stored: Array) -> Array:
        """The inverse of `stored`."""
        return self.from_grid(self.format.codes(stored) if self.dtype.integer else self.format.decode(stored))

    def texel_of(self, index: Sequence[int]) -> tuple[int, int, int, int]:
        """The x, y, z and channel of an element."""
        (axis, shape), at = self._padded, list(index)
        if self.settings.packed is not None:
            at[axis], lane = divmod(at[axis], LANES)
            at, shape = [*at, lane], (*shape[:axis], shape[axis] // LANES, *shape[axis + 1 :], LANES)
        flat = np.ravel_multi_index(at, shape)
        z, y, x, channel = map(int, np.unravel_index(flat, (*self.size[::-1], self.format.channels)))
        return x, y, z, channel

    def index_of(self, x: int, y: int, z: int, channel: int) -> tuple[int, ...] | None:
        """The element in a channel of a texel, or None if that lane is unused."""
        axis, shape = self._padded
        flat = np.ravel_multi_index((z, y, x, channel), (*self.size[::-1], self.format.channels))
        if self.settings.packed is None:
            at = list(map(int, np.unravel_index(flat, shape)))
        else:
            by_texel = (*shape[:axis], shape[axis] // LANES, *shape[axis + 1 :])
            at = list(map(int, np.unravel_index(flat // LANES, by_texel)))
            at[axis] = at[axis] * LANES + channel
        return tuple(at) if at[axis] < self.shape[axis] else None

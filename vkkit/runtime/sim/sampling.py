"""Which texels a sampler takes for a coordinate, and with what weights, as Vulkan's chapter on sampling says.

A *position* is a coordinate in texels, so that texel 0 reaches from 0 to 1. Everything is by lane.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from vkkit.runtime.sim.lanes import Scalar, Value

_FARTHEST = 2.0**40  # a position is cut off here, so that its texel is an integer
_STEPS = 256  # between two texels, on a device whose subTexelPrecisionBits is 8
# The corners of the 2 x 2 texels around a position, in the order of a gather's components.
GATHERED = ((0, 1), (1, 1), (1, 0), (0, 0))


class Tap(NamedTuple):
    """One texel of a sample."""

    texel: Value  # its integer coordinates
    border: Scalar  # whether it lies outside the image, where the sampler's border colour stands for it
    weight: Scalar


def _mirrored(texel: Scalar) -> Scalar:
    return np.where(texel >= 0, texel, -1 - texel)


_WRAPS: dict[str, Callable[[Scalar, int], Scalar]] = {
    "repeat": np.mod,
    "mirror": lambda texel, size: size - 1 - _mirrored(texel % (2 * size) - size),
    "clamp": lambda texel, size: np.clip(texel, 0, size - 1),
    "border": lambda texel, size: np.clip(texel, -1, size),
}


def position(coordinate: Scalar, scale: int, offset: Scalar) -> Scalar:
    """`scale` is the image's size along the axis, or 1 if the sampler's coordinates are in texels."""
    scaled = (coordinate * np.float32(scale)).astype(np.float64)  # rounded to a float, as on a device
    return np.clip(np.nan_to_num(scaled), -_FARTHEST, _FARTHEST) + offset


def coarsened(position: Scalar) -> Scalar:
    """The position as a device has it that keeps 8 bits of its fraction."""
    return np.rint(position * _STEPS) / _STEPS


def layer(coordinate: Scalar, layers: int) -> Scalar:
    """Layers are neither filtered nor wrapped."""
    return np.clip(np.rint(np.nan_to_num(coordinate.astype(np.float64))), 0, layers - 1).astype(np.int64)


def _tap(texel: Sequence[Scalar], sizes: Sequence[int], address: Sequence[str], weight: Scalar) -> Tap:
    axes = zip(texel, sizes, address, strict=False)
    wrapped = [_WRAPS[mode](at.astype(np.int64), size) for at, size, mode in axes]
    outside = ((at < 0) | (at >= size) for at, size in zip(wrapped, sizes, strict=True))
    return Tap(tuple(wrapped), reduce(np.logical_or, outside), weight)


def nearest(positions: Value, sizes: Sequence[int], address: Sequence[str]) -> Iterator[Tap]:
    yield _tap([np.floor(at) for at in positions], sizes, address, np.float64(1))


def linear(positions: Value, sizes: Sequence[int], address: Sequence[str]) -> Iterator[Tap]:
    """The 2, 4 or 8 texels whose centres lie around the position."""
    axes = [np.divmod(at - 0.5, 1) for at in positions]
    for corner in itertools.product((0, 1), repeat=len(axes)):
        sides = list(zip(axes, corner, strict=True))
        weight = math.prod(fraction if far else 1 - fraction for (_, fraction), far in sides)
        yield _tap([first + far for (first, _), far in sides], sizes, address, weight)


def gathered(
    positions: Value, sizes: Sequence[int], address: Sequence[str], corners: Sequence[Sequence[Scalar]]
) -> Iterator[Tap]:
    """The texel at each of `corners`, counted from the first that a linear filter would take."""
    for corner in corners:
        texel = [np.floor(at - 0.5) + step for at, step in zip(positions, corner, strict=True)]
        yield _tap(texel, sizes, address, np.float64(1))

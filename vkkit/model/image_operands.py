"""Settling the format and the extent that a tensor has as an image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vkkit.errors import UsageError
from vkkit.spirv.image_formats import IMAGE_FORMATS, ImageFormat
from vkkit.spirv.interface import ImageType
from vkkit.tensor.tensor import Empty, ImageSettings, Layout, Shape, Tensor, dense, dense_strides
from vkkit.tensor.texels import LANES, Texels, host_type, rounded_to
from vkkit.tensor.types import Array, TensorType

# The end of a format's name, by what the shader reads and by the array's type. "" stands for any other type.
_SUFFIXES = {
    "float": {"f16": "16f", "u8": "8", "u16": "16", "i8": "8_snorm", "i16": "16_snorm", "": "32f"},
    "int": {"i8": "8i", "i16": "16i", "": "32i"},
    "uint": {"u8": "8ui", "u16": "16ui", "": "32ui"},
}
_SHAPES = {1: "W", 2: "H, W", 3: "D, H, W"}


def texels_for(
    name: str, layout: Layout, seen_as: TensorType, settings: ImageSettings, declared: Sequence[ImageType]
) -> Texels:
    """How a tensor lies in the image that one or more steps declare. `seen_as` is its reference's type."""
    first = declared[0]
    if layout.dtype.struct or not layout.size:
        raise UsageError(f"{name} is an image, which cannot be empty or hold structs")
    if settings.packed is not None and settings.packed >= layout.ndim:
        raise UsageError(f"{name} is packed along axis {settings.packed}, but has the shape {layout.shape}")
    if len({(one.dim, one.arrayed, one.numeric) for one in declared}) > 1:
        raise UsageError(f"{name} is bound as images of several types: {' and '.join(map(str, declared))}")
    named = dict.fromkeys(filter(None, [settings.format, *(one.format for one in declared)]))
    if len(named) > 1:
        raise UsageError(f"{name} can have only one format, but is given {' and '.join(named)}")
    stated = next((IMAGE_FORMATS[one] for one in named), None)
    if settings.packed is None:
        extent, channels = _plain_extent(name, layout.shape, first, stated)
    else:
        extent, channels = _packed_extent(layout.shape, settings.packed, first.axes), LANES
    chosen = stated or _format_for(layout.dtype, channels, first)
    if chosen.numeric != first.numeric or (chosen.bits[0] == 64) != (first.bits == 64):
        raise UsageError(f"{name} has the format {chosen.name}, which a shader cannot read as {first}")
    if settings.packed is not None and chosen.channels != LANES:
        raise UsageError(
            f"{name} is packed four to a texel, but {chosen.name} has {chosen.channels} channels"
        )
    if chosen.channels != channels and (channels, chosen.channels) != (3, 4):
        raise UsageError(
            f"{name} has the shape {layout.shape}, with {channels} in each texel, but {chosen.name} has "
            f"{chosen.channels} channels. They go last; or pack four to a texel with vkkit.image(packed=)."
        )
    if settings.packed is not None and settings.unused and not math.isnan(settings.unused):
        rounded_to(chosen, np.full(LANES, settings.unused), f"each unused lane of {name}")
    x, y, z = [*extent[::-1], 1, 1][:3]
    settings = replace(settings, format=chosen.name)
    return Texels(
        chosen, first.dim, first.arrayed, (x, y, z), layout.shape, host_type(chosen, seen_as), settings
    )


def _plain_extent(name: str, shape: Shape, image: ImageType, stated: ImageFormat | None) -> tuple[Shape, int]:
    """The texels along each axis, in NumPy's order, and the channels that the tensor has for each."""
    if image.dim == "buffer" and stated and math.prod(shape) % stated.channels == 0 and shape[1:] != (3,):
        return (math.prod(shape) // stated.channels,), stated.channels
    if len(shape) == image.axes:
        return shape, 1
    if len(shape) == image.axes + 1 and shape[-1] <= LANES:
        return shape[:-1], shape[-1]
    axes = _SHAPES[image.axes]
    raise UsageError(
        f"{name} has the shape {shape}, but {image} takes ({axes}), or ({axes}, C) with up to 4 channels. "
        "For a tensor of any shape, use vkkit.image(packed=)."
    )


def _packed_extent(shape: Shape, axis: int, axes: int) -> Shape:
    """The tensor's last axes are the image's. Any others are folded into the first of those."""
    by_texel = [1] * axes + [-(-count // LANES) if i == axis else count for i, count in enumerate(shape)]
    split = len(by_texel) - axes + 1
    return math.prod(by_texel[:split]), *by_texel[split:]


def _format_for(kind: TensorType, channels: int, image: ImageType) -> ImageFormat:
    suffixes = _SUFFIXES[image.numeric]
    if image.bits == 64:
        return IMAGE_FORMATS["r" + suffixes[""].replace("32", "64")]
    return IMAGE_FORMATS[{1: "r", 2: "rg"}.get(channels, "rgba") + suffixes.get(kind, suffixes[""])]


def is_stored(value: object, texels: Texels) -> bool:
    """Whether a value is a tensor whose bytes are the image's texels as they stand."""
    return (
        isinstance(value, Tensor)
        and (value.dtype, value.size) == (texels.physical.dtype, texels.physical.size)
        and value.strides == dense_strides(value.shape)
        and texels.settings.packed is None
    )


def in_memory(name: str, texels: Texels, values: Layout | Array) -> Layout:
    """The image's texels as a tensor for a buffer. An `Empty` stays one."""
    if isinstance(values, Empty):
        return texels.physical
    return dense(texels.stored(rounded_to(texels.format, np.asarray(values), name)))

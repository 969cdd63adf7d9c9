"""`vkkit.image`: a tensor that also says which format, sampler and packing it has as an image."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.spirv.image_formats import image_format
from vkkit.spirv.samplers import sampler
from vkkit.tensor.tensor import Empty, ImageSettings, Tensor, dense, empty, image_settings, with_image
from vkkit.tensor.texels import LANES, host_type, rounded_to
from vkkit.tensor.types import as_array


def image(
    pixels: Any,
    format: str | None = None,
    *,
    filter: str = "nearest",
    address: str | Sequence[str] = "clamp",
    border: str = "transparent",
    normalized: bool = True,
    packed: int | None = None,
    unused: float | None = None,
) -> Tensor | Empty:
    """Give an array the format, the sampler or the packing that it is to have as an image.

    A bare array binds to an image too, with the defaults here.

    Parameters
    ----------
    pixels : array, Tensor or Empty
        Of shape (W,), (H, W) or (D, H, W), as the shader declares, and then an axis of channels if there are
        several. The layers of an arrayed image come first. For a normalised format, integers are the stored
        codes, so 255 is 1.0 in "rgba8". A `vkkit.empty` makes an output or a chain's scratch.
        A value that is an image already keeps its `format`, `packed` and `unused`, unless you give others.
    format : str, optional
        As GLSL names it, such as "rgba16f", "r32ui" or "rgba8". By default it is the one that the shader
        declares, or else the one that holds the array's type and channels.
    filter, address, border, normalized
        How the image is sampled. See `vkkit.sampler`.
    packed : int, optional
        Makes `pixels` a tensor of any shape, with four elements along this axis in each texel. Its last axis
        runs along x, the one before along y, and all others along z.
    unused : float, optional
        What the host promises to put in the lanes of a packed texel that lie past the end of the axis. NaN
        stands for poison, in any format. Without a promise they hold zero, and in a hunt poison.

    Returns
    -------
    Tensor or Empty
        A value for a `Case`, or a reference for `expect`. If `format` is given, its `numpy()` has the values
        after rounding, from which to compute a reference.

    Raises
    ------
    UsageError
        If a setting is unknown, `packed` is no axis, or the values do not fit the format.

    Examples
    --------
    >>> vkkit.image(np.full((1, 2), 0.1), "r16f", filter="linear").numpy()
    array([[0.1, 0.1]], dtype=float16)
    """
    sampled = sampler(filter=filter, address=address, border=border, normalized=normalized)
    if earlier := image_settings(pixels):
        format = earlier.format if format is None else format
        packed = earlier.packed if packed is None else packed
        unused = earlier.unused if unused is None else unused
    chosen = None if format is None else image_format(format)
    values = pixels if isinstance(pixels, Empty) else as_array(pixels, "the argument of image()")
    if packed is not None:
        is_number = isinstance(packed, numbers.Integral) and not isinstance(packed, bool)
        if not is_number or not -values.ndim <= packed < values.ndim:
            raise UsageError(f"packed={packed!r} is no axis of the shape {values.shape}")
        packed = int(packed) % values.ndim
    if not isinstance(unused, numbers.Real | None):
        raise UsageError(f"unused is a number, not {unused!r}")
    settings = ImageSettings(
        chosen.name if chosen else None, sampled, packed, None if unused is None else float(unused)
    )
    if isinstance(values, Empty):
        kind = host_type(chosen, values.dtype) if chosen else values.dtype
        return with_image(empty(values.shape, kind), settings)
    values = values.astype(np.uint8) if values.dtype == bool else values
    return with_image(dense(rounded_to(chosen, values, "the image") if chosen else values), settings)


def with_poisoned_lanes(value: Any) -> Any:
    """A case's value with poison in the unused lanes of which nothing is promised; itself if it has none."""
    if isinstance(value, list | tuple):
        parts = list(map(with_poisoned_lanes, value))
        return value if all(map(operator.is_, parts, value)) else parts
    settings = image_settings(value) if isinstance(value, Tensor) else None
    if not settings or settings.packed is None or settings.unused is not None:
        return value
    return (
        with_image(value, replace(settings, unused=np.nan)) if value.shape[settings.packed] % LANES else value
    )

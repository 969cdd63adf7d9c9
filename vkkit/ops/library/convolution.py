"""im2col."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.ops.families import Sizes, library_family
from vkkit.ops.layouts import LAYOUTS, PORTABLE_FLOATS, arranged, arranged_case
from vkkit.ops.op import library_op
from vkkit.ops.operands import FLOATS, MAX_AXES, float_type, floats, whole
from vkkit.ops.precision import Reference
from vkkit.ops.problem import Problem
from vkkit.ops.shader import library_kernel, rows_of, shape_of, view_of
from vkkit.ops.values import LARGEST, of_kind
from vkkit.runtime.description import DeviceInfo
from vkkit.tensor.tensor import empty

_LARGEST_SIDE = 2**31 - 1  # of a padded image, so that the shader's wrapped coordinates stay outside it


def _pair(name: str, value: Any, axes: int, least: int) -> tuple[int, int]:
    """A setting as (down, across). With one spatial axis, down is `least`, which has no effect."""
    values = list(value) if isinstance(value, Sequence) else [value] * axes
    if len(values) != axes:
        raise UsageError(f"{name} must be an integer, or one for each of the {axes} spatial axes of x")
    down, across = (whole(name, item, least) for item in [least, *values][-2:])
    return down, across


def _im2col(
    x: Any, window: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1, dtype: Any = None
) -> Problem:
    """Patches as rows: from (images, channels, [height,] width) to (images, [down,] across, patch).

    A patch runs through channels, then the window's rows, then its columns. Each setting is one integer or
    (down, across).

    Parameters
    ----------
    x : array_like or Tensor
        Of shape (images, channels, [height,] width).
    window : int or pair of int
        The size of the convolution's kernel.
    stride : int or pair of int
        The distance between neighbouring patches.
    padding : int or pair of int
        How many zeros are added on each side of the image.
    dilation : int or pair of int
        The distance between neighbouring elements of a patch.

    Examples
    --------
    >>> vkkit.ops.im2col([[[1, 2, 3]]], window=2).tolist()
    [[[1.0, 2.0], [2.0, 3.0]]]
    """
    x = floats("x", x, (3, MAX_AXES))
    axes = x.ndim - 2
    settings = {
        "window": _pair("window", window, axes, 1),
        "stride": _pair("stride", stride, axes, 1),
        "padding": _pair("padding", padding, axes, 0),
        "dilation": _pair("dilation", dilation, axes, 1),
    }
    taps, steps, margins, spacing = settings.values()
    (images, channels), sides = x.shape[:2], [1, *x.shape[2:]][-2:]
    padded = [side + 2 * margin for side, margin in zip(sides, margins, strict=True)]
    reach = [(count - 1) * gap + 1 for count, gap in zip(taps, spacing, strict=True)]
    if any(not need <= side <= _LARGEST_SIDE for need, side in zip(reach, padded, strict=True)):
        raise UsageError(
            f"a window that spans {reach} must fit the padded image {padded}, of sides below 2^31"
        )
    places = [(side - need) // step + 1 for side, need, step in zip(padded, reach, steps, strict=True)]
    shape = (images, *places[-axes:], channels * taps[0] * taps[1])
    result = empty(shape, x.dtype if dtype is None else float_type(dtype))

    def reference() -> Reference:
        framed = np.pad(
            x.numpy().reshape(images, channels, *sides), [(0, 0), (0, 0), *((m, m) for m in margins)]
        )
        windows = np.lib.stride_tricks.sliding_window_view(framed, tuple(reach), axis=(2, 3))
        patches = windows[:, :, :: steps[0], :: steps[1], :: spacing[0], :: spacing[1]]
        return Reference(patches.transpose(0, 2, 3, 1, 4, 5).reshape(shape))

    return Problem({"x": x, **settings}, result, reference)


def _im2col_case(draw: Draw, images: int, channels: int, height: int, width: int, **settings: Any) -> Case:
    """`dtype` is the result's. An image that is too small for the window grows to fit."""
    layout, values, x_dtype, window = map(settings.pop, ("layout", "values", "x_dtype", "window"))
    for name in ("stride", "padding", "dilation"):
        settings[name] = np.broadcast_to(settings[name], 2)[-len(window) :].tolist()
    spans = zip(window, settings["dilation"], settings["padding"], strict=True)
    smallest = [(taps - 1) * gap + 1 - 2 * margin for taps, gap, margin in spans]
    sides = map(max, (height, width)[-len(window) :], smallest)
    x = arranged(of_kind(values, draw, draw((images, channels, *sides), x_dtype), LARGEST), layout)
    return arranged_case(_im2col(x, window, **settings), layout)


def _as_image(tensor: Any, axis: int) -> Any:
    """The shape and strides of a tensor, with a height of 1 inserted at `axis` if it has only three axes."""
    if tensor.ndim == MAX_AXES:
        return tensor
    shape, strides = list(tensor.shape), list(tensor.strides)
    shape.insert(axis, 1)
    strides.insert(axis, 0)
    return SimpleNamespace(
        shape=shape, strides=strides, ndim=MAX_AXES, dtype=tensor.dtype, misalignment=tensor.misalignment
    )


def _across_first(name: str, a: Any) -> Any:
    return getattr(a, name)[::-1]


def _past_the_limits(device: DeviceInfo) -> list[Sizes]:
    """Sizes whose output is too large for one binding: over 128 MiB, and over 4 GiB if there is room."""
    plain = {"images": 1, "window": (3, 3), "stride": 1, "padding": 1, "dilation": 1, "dtype": "f32"}
    over_128_mib = {**plain, "channels": 64, "height": 257, "width": 256}
    over_4_gib = {**plain, "channels": 128, "height": 1024, "width": 1000}
    roomy = min(device.limits.buffer_bytes, device.memory_bytes // 4) > 5 << 30
    return [over_128_mib, *([over_4_gib] if roomy else [])]


im2col = library_op(
    library_kernel(
        "im2col",
        views="x",
        shapes="",
        types="x dst",
        workgroups=lambda a: rows_of(a.dst) if a.dst.size else 0,
    ).bind(
        x_shape=lambda a: shape_of(_as_image(a.x, 2)),
        x_view=lambda a: view_of(_as_image(a.x, 2)),
        dst_shape=lambda a: shape_of(_as_image(a.dst, 1)),
        dst_strides=lambda a: _as_image(a.dst, 1).strides[::-1],
        dst_address=lambda a: a.dst.address,
        **{name: partial(_across_first, name) for name in ("window", "stride", "padding", "dilation")},
    ),
    _im2col,
    library_family(
        _im2col_case,
        width=(1, 48),
        height=(1, 24),
        channels=(1, 16),
        images=(1, 2),
        window=[(3, 3), (1, 1), (2, 5), (4,)],
        stride=[1, 2, 3, (3, 2)],
        padding=[1, 0, 3, (2, 1)],
        dilation=[1, 2, (2, 3)],
        dtype=PORTABLE_FLOATS,
        layout=LAYOUTS,
        x_dtype=PORTABLE_FLOATS,
    ),
    FLOATS,
    probe={"width": 11, "height": 7, "channels": 3, "images": 2, "x_dtype": "f32"},
    edges=[
        {"images": 0},
        {"channels": 0},
        *({"window": window, "stride": 2, "dilation": 2, "layout": "strided"} for window in [(2, 5), (4,)]),
    ],
    large=_past_the_limits,
    exact=True,
    features=("bufferDeviceAddress", "shaderInt64"),
)

"""Ops along a signal: pool1d, col2im_1d, the fused snake activation, and the Walsh-Hadamard transform."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.ggml import push
from vkkit.ggml.host import ROW, Host, Needs
from vkkit.ggml.op import GgmlOp, Recipe, adapted, ggml_op
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.ops.layouts import arranged, arranged_case
from vkkit.ops.operands import MAX_AXES, choice, floats, whole
from vkkit.ops.precision import DIVISION, SINE, ULP, Reference, wide
from vkkit.ops.problem import Problem
from vkkit.ops.shader import rows_of
from vkkit.tensor.tensor import empty
from vkkit.tensor.types import Array

_POOLINGS = {"max": 0, "mean": 1}  # ggml's numbers
_TRANSFORM_LENGTHS = [128, 64, 256, 512]
_TRANSFORM_ROWS = 4  # for each workgroup


def _by_channel(a: Any) -> list[int]:
    return [math.ceil(a.dst.shape[1] / 256), a.dst.shape[0]]


def _pooled(x: Any, window: int, stride: int = 1, padding: int = 0, pooling: str = "max") -> Problem:
    """The largest or the mean of each window along the last axis. The padding is left out of both.

    Parameters
    ----------
    window : int
        Its length.
    stride : int
        The distance between neighbouring windows.
    padding : int
        How far a window may hang over each end. It must be less than `window`.
    pooling : str
        "max" or "mean".
    """
    x, number = floats("x", x, (1, MAX_AXES)), choice("pooling", pooling, _POOLINGS)
    window, stride, padding = (
        whole("window", window, 1),
        whole("stride", stride, 1),
        whole("padding", padding, 0),
    )
    places = (x.shape[-1] + 2 * padding - window) // stride + 1
    if padding >= window or places < 1 or not x.size:
        raise UsageError(f"a window of {window} with padding {padding} does not fit x {x.shape}")

    def reference() -> Reference:
        framed = np.pad(wide(x), [*[(0, 0)] * (x.ndim - 1), (padding, padding)], constant_values=np.nan)
        windows = np.lib.stride_tricks.sliding_window_view(framed, window, -1)[..., ::stride, :]
        if pooling == "max":
            return Reference(np.nanmax(windows, -1))
        return Reference(
            np.nanmean(windows, -1), atol=(window * ULP + DIVISION) * np.nanmean(abs(windows), -1)
        )

    arguments = {"x": x, "window": window, "stride": stride, "padding": padding, "pooling_number": number}
    return Problem(arguments, empty((*x.shape[:-1], places)), reference)


def _pool(host: Host) -> GgmlOp:
    kernel = host.dispatch(
        buffers={"data_a": "x", "data_d": "dst"},
        push={
            **push.extents("x", "IL"),
            **push.extents("dst", "OL OC"),
            "pelements": lambda a: a.dst.size,
            "op": "pooling_number",
            "k0": "window",
            "s0": "stride",
            "p0": "padding",
        },
        tensors=dict.fromkeys(("x", "dst"), Needs("f32")),
        groups=lambda a: [math.ceil(a.dst.size / ROW)],
    )

    def make(draw: Draw, length: int, channels: int, window: int, padded: bool, **settings: Any) -> Case:
        return _pooled(
            draw((channels, max(length, window))), window, padding=padded * window // 2, **settings
        ).case()

    sizes = {"length": (1, 1024), "channels": (1, 16), "window": (1, 9), "stride": (1, 4)}
    family = Family(make, **sizes, padded=[True, False], pooling=list(_POOLINGS))
    return ggml_op(
        host, kernel, _pooled, family, {"length": 3000, "channels": 1280, "window": 2, "stride": 2}
    )


def _overlapped(x: Any, stride: int = 1, padding: int = 0) -> Problem:
    """From (places, channels, window) to (channels, length): each place's window is added into the signal.

    Parameters
    ----------
    stride : int
        The distance between neighbouring places.
    padding : int
        How much is cut from each end of the result.
    """
    x, stride, padding = floats("x", x, (3, 3)), whole("stride", stride, 1), whole("padding", padding, 0)
    places, channels, window = x.shape
    uncut = (places - 1) * stride + window
    if uncut <= 2 * padding or not x.size:
        raise UsageError(f"padding {padding} leaves nothing of x {x.shape}")

    def reference() -> Reference:
        sums = np.zeros((2, channels, uncut))
        for tap, values in enumerate(wide(x).T):
            sums[..., tap::stride][..., :places] += values, abs(values)
        total, magnitudes = sums[..., padding : uncut - padding]
        return Reference(total, atol=math.ceil(window / stride) * ULP * magnitudes)

    result = empty((channels, uncut - 2 * padding), x.dtype)
    return Problem({"x": x, "stride": stride, "padding": padding}, result, reference, x.size)


def _col2im(host: Host, dtype: str) -> GgmlOp:
    problem_of = adapted(_overlapped, dtype)
    kernel = host.dispatch(
        buffers={"data_a": "x", "data_d": "dst"},
        push={
            **push.extents("x", "K OC T_in"),
            **push.extents("dst", "T_out"),
            "K_OC": lambda a: math.prod(a.x.shape[1:]),
            "stride": "stride",
            "p0": "padding",
        },
        tensors=dict.fromkeys(("x", "dst"), Needs(dtype)),
        groups=_by_channel,
        robust=False,
    )

    def make(draw: Draw, places: int, channels: int, window: int, stride: int, padded: bool) -> Case:
        return problem_of(draw((places, channels, window), dtype), stride, padded * (window - 1) // 2).case()

    family = Family(
        make, places=(1, 300), channels=(1, 16), window=(1, 16), stride=(1, 8), padded=[True, False]
    )
    return ggml_op(
        host, kernel, problem_of, family, {"places": 2048, "channels": 384, "window": 16, "stride": 8}
    )


def _snaked(x: Any, frequency: Any, gain: Any) -> Problem:
    """`x + gain * sin(frequency * x) ** 2`, for `x` of shape (channels, length).

    Parameters
    ----------
    frequency : array_like
        One for each channel.
    gain : array_like
        One for each channel.
    """
    x = floats("x", x, (2, 2))
    frequency, gain = floats("frequency", frequency, (1, 1)), floats("gain", gain, (1, 1))
    if not x.shape[0] == frequency.size == gain.size:
        raise UsageError(f"x {x.shape} needs a frequency and a gain for each row")

    def reference() -> Reference:
        angles, gains = wide(x) * wide(frequency)[:, None], wide(gain)[:, None]
        sines, error = np.sin(angles), SINE + 2 * ULP * abs(angles)
        return Reference(wide(x) + gains * sines**2, ULP, abs(gains) * error * (2 * abs(sines) + 2 * error))

    return Problem({"x": x, "frequency": frequency, "gain": gain}, empty(x.shape, x.dtype), reference)


def _snake(host: Host, dtype: str) -> GgmlOp:
    problem_of = adapted(_snaked, dtype)
    kernel = host.dispatch(
        buffers={"data_a": "x", "data_b": "frequency", "data_c": "gain", "data_d": "dst"},
        push=push.extents("x", "ne0 ne1"),
        tensors={"x": Needs(dtype), "frequency": Needs("f32"), "gain": Needs("f32"), "dst": Needs(dtype)},
        groups=_by_channel,
    )

    def make(draw: Draw, length: int, channels: int) -> Case:
        """The angles stay within pi, beyond which Vulkan promises nothing of a sine."""
        x = draw((channels, length), dtype, -2, 2)
        return problem_of(x, draw(channels, "f32", -1.5, 1.5), draw(channels, "f32", -4, 4)).case()

    family = Family(make, length=(1, 2048), channels=(1, 32))
    return ggml_op(host, kernel, problem_of, family, {"length": 16_384, "channels": 384})


def _transformed(x: Any) -> Problem:
    """Each row times Sylvester's Hadamard matrix, scaled to keep its norm. Rows are 64 to 512 long."""
    x = floats("x", x, (1, MAX_AXES))
    length = x.shape[-1]
    if length not in _TRANSFORM_LENGTHS:
        raise UsageError(f"the rows of x {x.shape} must be 64, 128, 256 or 512 long")

    def reference() -> Reference:
        matrix: Array = np.ones((1, 1)) / math.sqrt(length)
        while len(matrix) < length:
            matrix = np.kron([[1, 1], [1, -1]], matrix)
        return Reference(wide(x) @ matrix, atol=(math.log2(length) + 2) * ULP * (abs(wide(x)) @ abs(matrix)))

    return Problem({"x": x}, empty(x.shape), reference, x.size * math.log2(length))


def _fwht(host: Host, shared: str | None) -> GgmlOp:
    width = host.device.subgroup_size
    kernel = host.dispatch(
        buffers={"data_a": "x", "data_d": "dst"},
        push={
            "n_rows": lambda a: rows_of(a.x),
            "src_offset": lambda a: a.x.misalignment,
            "dst_offset": lambda a: a.dst.misalignment,
            "scale": lambda a: a.x.shape[-1] ** -0.5,
        },
        tensors=dict.fromkeys(("x", "dst"), Needs("f32", aligned=False)),
        groups=lambda a: [min(math.ceil(rows_of(a.x) / _TRANSFORM_ROWS), a.device.limits.workgroup_count[0])],
        constants={
            **host.declared(dict.fromkeys(("BLOCK_SIZE", "WARP_SIZE"), lambda a: min(width, a.x.shape[-1]))),
            "N": lambda a: a.x.shape[-1],
        },
        robust=bool(shared),
        **({} if shared else host.whole_subgroups),
    )

    def make(draw: Draw, rows: int, length: int, layout: str) -> Case:
        return arranged_case(_transformed(arranged(draw((rows, length)), layout)), layout)

    lengths = [length for length in _TRANSFORM_LENGTHS if shared or length >= width]
    family = Family(make, rows=(1, 64), length=lengths, layout=["dense", "misaligned"])
    return ggml_op(host, kernel, _transformed, family, {"rows": 16_384})


RECIPES: dict[str, Recipe] = {
    "pool1d_f32": _pool,
    r"col2im_1d_(?P<dtype>f32|f16|bf16)": _col2im,
    r"snake_(?P<dtype>f32|f16|bf16)": _snake,
    r"fwht(?P<shared>_shmem)?_f32": _fwht,
}

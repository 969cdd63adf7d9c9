"""Element-wise ops on contiguous tensors: <vkkit/flat.glsl>."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from vkkit.model.family import Family
from vkkit.ops.layouts import OVERWRITTEN
from vkkit.ops.shader import LOCAL_SIZE, library_kernel
from vkkit.ops.tuned.settings import settings_for
from vkkit.ops.tuned.variant import Tuned, guarded, narrowed, need, need_features
from vkkit.tensor.tensor import dense_strides

_DEFAULTS = {"LOCAL_SIZE": LOCAL_SIZE, "ITEMS": 2}
_LARGEST_COUNT = 2**32 - 1


def _require(tensors: list[str], a: Any) -> None:
    need_features(a)
    need(0 < a.dst.size <= _LARGEST_COUNT, "dst not to be empty, and its size to fit 32 bits")
    for name in tensors:
        tensor = getattr(a, name)
        steps = zip(tensor.strides, dense_strides(tensor.shape), tensor.shape, strict=True)
        contiguous = all(ours == dense for ours, dense, count in steps if count > 1)
        need(contiguous and not tensor.misalignment, f"{name} to be contiguous and aligned")
        if tensor.size != a.dst.size:
            long_axes = tensor.shape[next((i for i, count in enumerate(tensor.shape) if count > 1), 0) :]
            repeats_whole = long_axes[1:] == a.dst.shape[a.dst.ndim - len(long_axes) + 1 :]
            need(
                name == "y" and repeats_whole and tensor.size % 4 == 0,
                "x to have the shape of dst, and y to have it too or to repeat as a whole, in fours",
            )


def _setting(inputs: int, name: str, a: Any) -> int:
    sizes = {"size": a.dst.size}
    return settings_for(a.device.name, f"flat{inputs}", a.dst.dtype, sizes, _DEFAULTS)[name]


def flat(tensors: list[str], name: str, family: Family) -> Tuned:
    setting = partial(_setting, len(tensors) - 1)
    kernel = library_kernel(
        name,
        views="",
        shapes="",
        types=" ".join(tensors),
        workgroups=lambda a: math.ceil(a.dst.size / (4 * a.ITEMS * a.local_size[0])),
        constants={0: partial(setting, "LOCAL_SIZE"), "ITEMS": partial(setting, "ITEMS")},
    ).bind(count=lambda a: a.dst.size)
    domains: dict[str, Any] = {"layout": ["dense", OVERWRITTEN]}
    if "y" in tensors:
        kernel = kernel.replace(constants={"Y_REPEATS": lambda a: a.y.size < a.dst.size})
        kernel = kernel.bind(y_count=lambda a: a.y.size)
        domains["broadcast"] = ["none"]
    edges: list[dict[str, Any]] = [{"n": 2048}, {"n": 2051, "dtype": "bf16"}]
    if "repeated" in family.sizes.get("broadcast", ()):
        edges.append({"n": 8 * 513, "broadcast": "repeated"})
    return Tuned(
        f"{name}.tuned",
        guarded(kernel, partial(_require, tensors)),
        narrowed(family, {}, **domains),
        edges,
        [{"n": 33_685_504, "dtype": "f16"}],
    )

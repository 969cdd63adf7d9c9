"""Element-wise ops on contiguous tensors: <vkkit/flat.glsl>."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from vkkit.ops.layouts import OVERWRITTEN
from vkkit.ops.op import Op
from vkkit.ops.requirements import DeviceRequirements
from vkkit.ops.shader import LOCAL_SIZE, gaps, library_kernel
from vkkit.ops.tuned.form import guarded, narrowed, need, tuned_op
from vkkit.ops.tuned.settings import settings_for

HUGE = [{"n": 33_685_504, "dtype": "f16"}]  # more than 65,535 workgroups of 512
_PROBE = {"n": 4003}  # whole workgroups, a part of one, and three elements after the last quad
_REQUIRES = DeviceRequirements(exact=True)
_DEFAULTS = {"LOCAL_SIZE": LOCAL_SIZE, "ITEMS": 2}
_LARGEST_COUNT = 2**32 - 1


def _check_case(tensors: list[str], a: Any) -> None:
    need(0 < a.dst.size <= _LARGEST_COUNT, "dst not to be empty, and its size to fit 32 bits")
    for name in tensors:
        tensor = getattr(a, name)
        need(not any(gaps(tensor)) and not tensor.misalignment, f"{name} to be contiguous and aligned")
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


def flat(tensors: list[str], plain: Op) -> Op:
    setting = partial(_setting, len(tensors) - 1)
    kernel = library_kernel(
        plain.name,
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
        domains |= {"broadcast": ["none"], "repeats": ["y"]}
    edges: list[dict[str, Any]] = [{"n": 2048}, {"n": 2051, "dtype": "bf16", "values": "landmarks"}]
    if "repeated" in plain.family.sizes.get("broadcast", ()):
        edges.append({"n": 8 * 513, "broadcast": "repeated"})
    kernel = guarded(kernel, _REQUIRES, partial(_check_case, tensors))
    return tuned_op(plain, kernel, _REQUIRES, narrowed(plain.family, {}, **domains), _PROBE, edges, HUGE)

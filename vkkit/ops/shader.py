"""Kernels for the library's shaders: the grids, defines and push constants that their includes expect.

Here and throughout the ops, `a` is the context that a kernel's functions get, with the tensors by name.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from vkkit.glsl.source import SHADERS
from vkkit.model.kernel import Kernel
from vkkit.ops.operands import MAX_AXES
from vkkit.runtime.description import DeviceInfo
from vkkit.tensor.tensor import dense_strides

GROUPS_PER_AXIS = 65_535  # every device allows this many
LOCAL_SIZE = 128  # and this many invocations


def fold(workgroups: int, always: bool = False) -> tuple[int, int]:
    """A grid of at least that many workgroups, as <vkkit/grid.glsl> numbers them.

    `always` folds a short line too, with workgroups to spare, so that a small case runs as a huge one does.
    """
    lines = max(1, math.ceil(workgroups / GROUPS_PER_AXIS))
    if always and workgroups:
        lines = next(count for count in itertools.count(lines + 1) if workgroups % count)
    return math.ceil(workgroups / lines), lines


def shape_of(tensor: Any) -> list[int]:
    """The shape as the uvec4 of <vkkit/view.glsl>: the fastest axis first, padded with ones."""
    return [*tensor.shape[::-1], *[1] * (MAX_AXES - tensor.ndim)]


def view_of(tensor: Any) -> list[int]:
    """The View of <vkkit/view.glsl>. An axis of size 1 gets the stride 0, so that it broadcasts."""
    block = tensor.dtype.block_size
    strides = [
        math.ceil(stride / block) if count > 1 else 0
        for count, stride in zip(tensor.shape, tensor.strides, strict=True)
    ]
    return [tensor.misalignment // block, *strides[::-1], *[0] * (MAX_AXES - tensor.ndim)]


def gaps(tensor: Any) -> list[bool]:
    """For each axis, whether its stride differs from that of a contiguous tensor."""
    axes = zip(tensor.shape, tensor.strides, dense_strides(tensor.shape), strict=True)
    return [count > 1 and stride != contiguous for count, stride, contiguous in axes]


def rows_of(tensor: Any) -> int:
    return math.prod(shape_of(tensor)[1:])


def per_element(a: Any) -> int:
    """Workgroups for a shader with one invocation for each element of the result."""
    return math.ceil(int(a.dst.size) / int(a.local_size[0]))


def _type_of(name: str, a: Any) -> str | None:
    """A tensor's type as a define. None leaves the shader's f32, for a float64 array or for no case."""
    tensor = getattr(a, name, None)
    return None if tensor is None or tensor.dtype == "f64" else str(tensor.dtype)


def format_of(name: str, a: Any) -> str | None:
    """A tensor's type as one of the formats of <vkkit/blocks.glsl>."""
    dtype = _type_of(name, a)
    return dtype and dtype.upper()


def _member(describe: Callable[[Any], list[int]], name: str, a: Any) -> list[int] | None:
    tensor = getattr(a, name, None)
    return None if tensor is None else describe(tensor)


def library_kernel(
    name: str,
    *,
    views: str,
    shapes: str,
    workgroups: Callable[[Any], int] = per_element,
    types: str | None = None,
    local_size: int = LOCAL_SIZE,
    constants: Mapping[Any, Any] | None = None,
) -> Kernel:
    """shaders/NAME.comp, by the library's conventions.

    Each tensor `t` in `views` gives the push constant `t_view`, and each in `shapes` gives `t_shape`. Each in
    `types`, which are those of `views` by default, gives the define `T_TYPE`, or `W_FORMAT` for the weights
    `w`. Constant 0 is the local size.
    """
    defines = dict(
        ("W_FORMAT", partial(format_of, "w"))
        if tensor == "w"
        else (f"{tensor.upper()}_TYPE", partial(_type_of, tensor))
        for tensor in (types or views).split()
    )
    kernel = Kernel(
        SHADERS / f"{name}.comp",
        defines=defines,
        constants={0: local_size, **(constants or {})},
        groups=lambda a: fold(workgroups(a), getattr(a, "folded", False)),
    )
    return kernel.bind(
        **{f"{tensor}_view": partial(_member, view_of, tensor) for tensor in views.split()},
        **{f"{tensor}_shape": partial(_member, shape_of, tensor) for tensor in shapes.split()},
    )


def optional(name: str) -> Callable[[Any], Any]:
    """For `Kernel.bind`: the case's tensor of that name, if it has one."""
    return lambda a: getattr(a, name, None)


def _has(name: str, a: Any) -> bool:
    return hasattr(a, name)


def with_optional(kernel: Kernel, **constants: str) -> Kernel:
    """The kernel with each named buffer bound, and its constant true, only if the case has that tensor."""
    told = kernel.replace(constants={constant: partial(_has, name) for name, constant in constants.items()})
    return told.bind(**{name: optional(name) for name in constants})


def with_optional_mask(kernel: Kernel) -> Kernel:
    return with_optional(kernel, mask="MASKED")


def subgroup_size(a: Any) -> int:
    return int(a.device.subgroup_size)


def pinned_subgroup_size(device: DeviceInfo) -> int | None:
    """The device's default subgroup size, if a kernel can require it."""
    return device.subgroup_size if device.subgroup_size in device.subgroup_sizes else None


def in_whole_subgroups(kernel: Kernel) -> Kernel:
    """The kernel with full subgroups of the default size. Some drivers would otherwise choose a size."""
    return kernel.replace(subgroup_size=lambda a: pinned_subgroup_size(a.device), full_subgroups=True)

"""Convolutions in two and three dimensions, which are tiled as a matrix product, and im2col.

The tables of tile sizes are ggml's, from ggml-vulkan.cpp: copyright The ggml authors, under the MIT licence.
See NOTICE.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from vkkit import ops
from vkkit.errors import UnsupportedError, UsageError
from vkkit.ggml import push
from vkkit.ggml.host import ROW, Host, Needs
from vkkit.ggml.op import GgmlOp, Recipe, adapted, ggml_op, rounding_of
from vkkit.ggml.products import F16_ROUNDING, rounded
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.ops.op import problem_maker
from vkkit.ops.operands import floats, whole
from vkkit.ops.precision import Reference, wide
from vkkit.ops.problem import Problem, ProblemMaker
from vkkit.ops.sums import products
from vkkit.tensor.tensor import dense, empty
from vkkit.tensor.types import Array

_UNKNOWN_CORES = 32  # what ggml takes for a device that does not tell
# Filters, places and taps; then a subgroup's share of a _cm1 tile, for subgroups of 32 and of 64.
_LARGE, _SMALL = (128, 128, 16, None), (64, 32, 32, ((16, 16), (32, 16)))
_FLAT, _MEDIUM = (32, 256, 16, ((32, 32), (16, 128))), (64, 128, 16, ((32, 32), (32, 64)))
_IM2COL_SIZES = "width", "height", "channels", "images", "window", "stride", "padding", "dilation"
_SETTINGS = {"s": "stride", "p": "padding", "d": "dilation"}
# The window, stride, padding and dilation, each with the fastest axis last. Each is a pipeline of its own.
_GEOMETRIES = {
    "same": ((3, 3, 3), (1, 1, 1), (1, 1, 1), (1, 1, 1)),
    "pointwise": ((1, 1, 1), (1, 1, 1), (0, 0, 0), (1, 1, 1)),
    "uneven": ((1, 2, 3), (1, 3, 2), (0, 1, 2), (3, 2, 1)),
}


def _every(*steps: int) -> Any:
    """The index that takes these steps along the last axes."""
    return ..., *(slice(None, None, step) for step in steps)


def _patches(x: Array, window: Any, stride: Any, padding: Any, dilation: Any) -> Array:
    """From (images, channels, *sides) to (images, *places, channels * taps)."""
    axes = tuple(range(2, x.ndim))
    framed = np.pad(x, [(0, 0), (0, 0), *((margin, margin) for margin in padding)])
    spans = tuple((np.subtract(window, 1) * dilation + 1).tolist())
    windows = np.lib.stride_tricks.sliding_window_view(framed, spans, axes)
    chosen: Array = windows[_every(*stride, *dilation)]
    return np.moveaxis(chosen, 1, x.ndim - 1).reshape(x.shape[0], *chosen.shape[2 : x.ndim], -1)


def _per_axis(name: str, value: Any, axes: int, least: int) -> tuple[int, ...]:
    values = [value] * axes if np.ndim(value) == 0 else list(value)
    if len(values) != axes:
        raise UsageError(f"{name} must be an integer, or one for each of the {axes} spatial axes")
    return tuple(whole(name, one, least) for one in values)


def _convolution(axes: int, transposed: bool, half: bool) -> ProblemMaker:
    def problem_of(w: Any, x: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1) -> Problem:
        """From (images, channels, *sides) to (images, filters, *places), as in PyTorch.

        Parameters
        ----------
        w : array_like or Tensor
            Of shape (filters, channels, *window). A transposed convolution has the channels first.
        stride : int or sequence of int
            The distance between neighbouring windows.
        padding : int or sequence of int
            How many zeros are added on each side. A transposed convolution takes none.
        dilation : int or sequence of int
            The distance between neighbouring taps. A transposed convolution takes only 1.
        """
        w, x = floats("w", w, (axes + 2, axes + 2)), floats("x", x, (axes + 2, axes + 2))
        stride, dilation = _per_axis("stride", stride, axes, 1), _per_axis("dilation", dilation, axes, 1)
        padding, window, sides = _per_axis("padding", padding, axes, 0), w.shape[2:], np.array(x.shape[2:])
        filters, channels = w.shape[1::-1] if transposed else w.shape[:2]
        spare = sides + np.multiply(2, padding) - np.subtract(window, 1) * dilation - 1
        places = (sides - 1) * stride + window if transposed else spare // stride + 1
        if channels != x.shape[1] or places.min() < 1 or not w.size * x.size:
            raise UsageError(f"w {w.shape} does not fit x {x.shape}")
        if transposed and (max(padding) or max(dilation) > 1):
            raise UsageError("ggml's transposed convolution has no padding and no dilation")

        def reference() -> Reference:
            if transposed:  # the mirrored window, over the input with zeros between its elements
                weights = np.flip(wide(w).swapaxes(0, 1), tuple(range(2, w.ndim)))
                spaced = np.zeros((*x.shape[:2], *((sides - 1) * stride + 1)))
                spaced[_every(*stride)] = wide(x)
                patches = _patches(spaced, window, dilation, np.subtract(window, 1), dilation)
            else:
                weights, patches = wide(w), _patches(wide(x), window, stride, padding, dilation)
            weights = weights.reshape(filters, -1)
            found = products(weights, patches)
            if half:
                flat = replace(problem, arguments={"w": dense(weights), "x": x})
                found = rounded(F16_ROUNDING, F16_ROUNDING)(found, flat)
            return Reference(
                np.moveaxis(found.values, -1, 1), atol=np.moveaxis(np.asarray(found.atol), -1, 1)
            )

        result = empty((x.shape[0], filters, *places.tolist()))
        arguments = {"w": w, "x": x, "stride": stride, "padding": padding, "dilation": dilation}
        problem = Problem(arguments, result, reference, 2 * result.size * w.size / filters)
        return problem

    return problem_of


def _places(a: Any) -> int:
    return int(a.dst.size // a.dst.shape[1])


def _tile(host: Host, path: str | None, a: Any) -> dict[str, int]:
    """The largest tile that gives each core two workgroups."""
    filters, width = a.dst.shape[1], host.device.subgroup_size
    larger = [_FLAT] * (filters <= 32) + [_LARGE if filters > 64 and path != "_cm1" else _MEDIUM]
    wanted = 2 * getattr(a, "cores", _UNKNOWN_CORES)
    enough = (one for one in larger if math.ceil(filters / one[0]) * math.ceil(_places(a) / one[1]) >= wanted)
    chosen = height, across, depth, shares = next(enough, _SMALL)
    aligned = not (filters % height or _places(a) % across or a.w.size // filters % depth)
    shuffles = host.is_gcn or not host.made_by("NVIDIA", "Intel", "AMD", "RADV")
    tile = {
        "BS_K": height,
        "BS_NPQ": across,
        "BS_CRS": min(depth, width) if shuffles else depth,
        "TS_K": 4 if chosen is _SMALL else 8,
        "use_collectives": int(shuffles),
        "SHMEM_PAD": 0 if host.made_by("Intel") else 1 if host.is_gcn else 8 if path == "_cm2" else 4,
        "aligned": int(aligned),
        "csh_store": int(path in ("_cm1", "_cm2") and chosen is not _LARGE),
        "invocations": 128 if chosen is _SMALL else 256,
    }
    if path == "_cm1" and shares:
        rows, columns = shares[width == 64]
        tile |= {"WM": rows, "WN": columns, "SHMEM_PAD": 8}
        tile["invocations"] = height // rows * (across // columns) * width
    return tile


def _setting(name: str, axis: int, a: Any) -> int:
    return int(getattr(a, name)[-1 - axis])


def _side(name: str, axis: int, a: Any) -> int:
    return int(getattr(a, name).shape[axis])


def _step(name: str, axis: int, a: Any) -> int:
    return int(getattr(a, name).strides[-1 - axis])


def _conv(host: Host, kind: str, weights: str | None, path: str | None) -> GgmlOp:
    axes, transposed, weights = 3 if kind == "3d" else 2, kind.startswith("_transpose"), weights or "f32"
    fits = any(shape[:3] == (16, 16, 16) for shape in host.device.matrix_shapes)
    if path == "_cm1" and not (fits and host.device.subgroup_size in (32, 64)):
        raise UnsupportedError(
            f"{host.name} needs matrices of 16 x 16 x 16 and subgroups of 32 or 64, "
            f"which {host.device.name} lacks"
        )
    tile, letters = partial(_tile, host, path), "WHD"[:axes]

    def groups(a: Any) -> list[int]:
        blocks = math.ceil(_places(a) / tile(a)["BS_NPQ"])
        return [math.ceil(a.dst.shape[1] / tile(a)["BS_K"]), min(blocks, ROW), math.ceil(blocks / ROW)]

    def from_tile(name: str) -> Any:
        return lambda a: tile(a).get(name, 16)

    def inner_places(count: int) -> Any:
        return lambda a: math.prod(a.dst.shape[-count:])

    members: dict[str, Any] = {"N": partial(_side, "x", 0)}
    for names, tensor in (("Cout", "OC"), "dst"), (("Cin", "IC"), "x"):
        members |= dict.fromkeys(names, partial(_side, tensor, 1))
    tiling = "BS_K BS_NPQ BS_CRS TS_K use_collectives SHMEM_PAD aligned csh_store WM WN"
    constants = {name: from_tile(name) for name in tiling.split()}
    for axis, letter in enumerate(letters):
        members |= dict.fromkeys((letter, f"I{letter}"), partial(_side, "x", -1 - axis))
        members[f"O{letter}"] = partial(_side, "dst", -1 - axis)
        members |= push.division("".join(f"O{one}" for one in letters[: axis + 1]), inner_places(axis + 1))
        constants[f"K{letter}"] = partial(_side, "w", -1 - axis)
        constants |= {f"{stem}{axis}": partial(_setting, name, axis) for stem, name in _SETTINGS.items()}
    for stem, tensor in ("nb0", "w"), ("nb1", "x"), ("nb", "dst"):
        members |= {f"{stem}{axis}": partial(_step, tensor, axis) for axis in (1, 2, 3)}
    kernel = host.dispatch(
        buffers={"knl_data": "w", "src_data": "x", "dst_data": "dst"},
        push=members,
        tensors={"w": Needs(weights), "x": Needs("f32"), "dst": Needs("f32")},
        groups=groups,
        constants={0: from_tile("invocations"), **host.declared(constants)},
        robust=False,
        **(host.whole_subgroups if path == "_cm1" or not host.made_by("NVIDIA", "Intel") else {}),
    )
    problem_of = _convolution(axes, transposed, half=path in ("_cm1", "_cm2"))

    def make(draw: Draw, channels: int, filters: int, images: int, geometry: str, **sizes: Any) -> Case:
        window, stride, padding, dilation = (one[-axes:] for one in _GEOMETRIES[geometry])
        sides = [sizes[name] for name in ("depth", "height", "width")[-axes:]]
        if transposed:
            w = draw((channels, filters, *window), weights)
            return problem_of(w, draw((images, channels, *sides)), stride).case()
        least = np.subtract(window, 1) * dilation + 1 - np.multiply(2, padding)
        x = draw((images, channels, *np.maximum(sides, least).tolist()))
        return problem_of(draw((filters, channels, *window), weights), x, stride, padding, dilation).case()

    sides = dict([("width", (1, 24)), ("height", (1, 12)), ("depth", (1, 4))][:axes])
    family = Family(
        make,
        **sides,
        channels=(1, 16),
        filters=(1, 80),
        images=(1, 2),
        geometry=list(_GEOMETRIES),
        cores=[_UNKNOWN_CORES, 1],  # of the device; with one, small cases get the large tiles
    )
    whole_tiles = {**dict.fromkeys(sides, 1), "width": 16, "height": 8, "images": 2, "geometry": "pointwise"}
    edges = [{**whole_tiles, "channels": 32, "filters": filters, "cores": 1} for filters in (64, 128)]
    typical = {**dict(zip(sides, (64, 64, 4), strict=False)), "channels": 256, "filters": 256, "images": 1}
    return ggml_op(host, kernel, problem_of, family, typical, edges)


def _im2col(host: Host, result: str | None, by_address: str | None) -> GgmlOp:
    result = result or "f32"
    problem_of = adapted(problem_maker(ops.im2col), result, rounding_of(host, result))

    def height(name: str) -> Any:
        """A signal is an image of one row."""
        return lambda a: getattr(a, name).shape[-2 if name == "x" else 1] if a.x.ndim == 4 else 1

    def groups(a: Any) -> list[int]:
        (images, *down, across, patch), limits = a.dst.shape, a.device.limits.workgroup_count
        wanted = max(512 if host.made_by("AMD", "RADV") else 4096, across * math.prod(a.window))
        return [
            math.ceil(min(patch, wanted) / ROW),
            *map(min, (across, images * math.prod(down)), limits[1:]),
        ]

    kernel = host.dispatch(
        buffers={"data_a": "x", "data_d": None if by_address else "dst"},
        push={
            "dst_addr": (lambda a: a.dst.address) if by_address else [0, 0],
            "batch_offset": lambda a: a.x.strides[0],
            "offset_delta": lambda a: a.x.strides[1],
            "IC": partial(_side, "x", 1),
            "IW": partial(_side, "x", -1),
            "IH": height("x"),
            "CHW": partial(_side, "dst", -1),
            "OW": partial(_side, "dst", -2),
            "OH": height("dst"),
            "KW": partial(_setting, "window", 0),
            "KH": partial(_setting, "window", 1),
            **{f"{stem}{i}": partial(_setting, name, i) for stem, name in _SETTINGS.items() for i in (0, 1)},
            "OH_batch": lambda a: math.prod(a.dst.shape[:-2]),
            "batch_IC": lambda a: math.prod(a.x.shape[:2]),
        },
        tensors={"x": Needs("f32"), "dst": Needs(result)},
        groups=groups,
        constants={"BLOCK_SIZE": host.device.subgroup_size},
        robust=False,
    )
    sizes = {name: domain for name, domain in ops.im2col.family.sizes.items() if name in _IM2COL_SIZES}

    def make(draw: Draw, **chosen: Any) -> Case:
        stated = ops.im2col.family.make(draw, **chosen).arguments
        settings = [stated[name][2 - stated["x"].ndim :] for name in ("window", *_SETTINGS.values())]
        return problem_of(stated["x"], *settings).case()

    long_patches = [{"channels": channels, "width": 2, "height": 2} for channels in (60, 480)]
    typical = {"width": 64, "height": 64, "channels": 320, "images": 1}
    return ggml_op(host, kernel, problem_of, Family(make, **sizes), typical, long_patches)


RECIPES: dict[str, Recipe] = {
    r"conv(?P<kind>2d|3d|_transpose_2d)(_(?P<weights>f16))?_f32(?P<path>_unroll|_cm1|_cm2)?": _conv,
    r"im2col_f32(_(?P<result>f16))?(_rte)?(?P<by_address>_bda)?": _im2col,
}

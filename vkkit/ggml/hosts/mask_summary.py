"""fa_mask_opt, which tells attention of each tile of its mask whether that is all -inf, or all zero."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from vkkit.ggml.host import Host, Needs
from vkkit.ggml.op import GgmlOp, Recipe, ggml_op
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.model.kernel import Kernel
from vkkit.ops.layouts import spread
from vkkit.ops.operands import MAX_AXES, typed, whole
from vkkit.ops.precision import Reference
from vkkit.ops.problem import Problem
from vkkit.ops.shader import optional, shape_of
from vkkit.tensor.tensor import Shape, empty
from vkkit.tensor.types import Array

TILES_IN_A_WORD = 16  # two bits for each


def mask_shape(a: Any) -> list[int]:
    return shape_of(a.mask) if hasattr(a, "mask") else [0] * 4


def summarising(
    host: Host, result: str, shape: Callable[[Any], Shape], side: Callable[[str, Any], int]
) -> Kernel:
    """`shape` is that of the result, with the fastest axis first. `side` gives a tile's Br and Bc."""

    def extent(axis: int, a: Any) -> int:
        return mask_shape(a)[axis]

    def inner_size(shape_from: Callable[[Any], Any], axes: int, a: Any) -> int:
        return int(math.prod(shape_from(a)[:axes]))

    return host.dispatch(
        buffers={"data_a": optional("mask"), "data_d": result},
        push={
            **{f"nem{axis}": partial(extent, axis) for axis in (0, 1, 2)},
            **{f"nbm{axis}": partial(inner_size, mask_shape, axis) for axis in (1, 2, 3)},
            **{f"nbd{axis}": partial(inner_size, shape, axis) for axis in (1, 2, 3)},
        },
        tensors={"mask": Needs("f16")},
        groups=lambda a: [*shape(a)[:2], math.prod(shape(a)[2:])],
        constants={
            "BLOCK_SIZE": 128,
            "NUM_SUBGROUPS": 128 // host.device.subgroup_size,
            **{name: partial(side, name) for name in ("Br", "Bc")},
        },
        robust=False,
        **host.whole_subgroups,
    )


def _summary(mask: Any, tile: tuple[int, int]) -> Problem:
    """Words with two bits for each of 16 tiles along a row: 1 if it is all -inf, and 2 if it is all zero.

    Parameters
    ----------
    mask : array_like or Tensor
        In f16.
    tile : pair of int
        Its rows and columns.
    """
    mask, (height, width) = typed("mask", mask, ("f16",), (2, MAX_AXES)), (whole("tile", n, 1) for n in tile)
    *batches, rows, columns = mask.shape
    shape = *batches, math.ceil(rows / height), math.ceil(columns / (TILES_IN_A_WORD * width))

    def packed(codes: Array) -> Array:
        """Tiles beyond the mask get 0."""
        padded = np.zeros((*shape[:-1], shape[-1] * TILES_IN_A_WORD), np.uint32)
        padded[..., : codes.shape[-1]] = codes
        return np.asarray(padded.reshape(*shape, -1) @ 4 ** np.arange(TILES_IN_A_WORD, dtype=np.uint32))

    def throughout(value: float) -> Array:
        by_rows = np.logical_and.reduceat(mask.numpy() == value, np.arange(0, rows, height), -2)
        return np.logical_and.reduceat(by_rows, np.arange(0, columns, width), -1)

    def reference() -> Reference:
        codes = throughout(-np.inf) + 2 * throughout(0)
        words, inside = packed(codes), packed(np.full(codes.shape, 3))
        return Reference(words, judge=lambda result: result & inside == words)

    return Problem({"mask": mask}, empty(shape, "u32"), reference, given={"tile": (height, width)})


def _mask_opt(host: Host) -> GgmlOp:
    kernel = summarising(host, "dst", lambda a: tuple(shape_of(a.dst)), lambda name, a: a.tile[name == "Bc"])

    def make(draw: Draw, across: int, down: int, batches: int, tile: tuple[int, int], ragged: bool) -> Case:
        """Most tiles are all -inf or all zero, and some are so but for a stray element."""
        kinds = draw((*spread(batches, 2), down, across), "i32", 0, 3).repeat(tile[0], -2).repeat(tile[1], -1)
        stray = (kinds > 1) & (draw(kinds.shape) > 0.99)
        mask = np.where(stray, -1.5, np.where(kinds % 2, -np.inf, 0)).astype(np.float16)
        return _summary(mask[..., int(ragged) :, 5 * ragged :].copy(), tile).case()

    tiles = [(16, 32), (4, 32), (2, 64)]  # lavapipe takes minutes to compile larger ones
    sizes = {"across": (TILES_IN_A_WORD + 1, 40), "down": (1, 4), "batches": (1, 6)}
    family = Family(make, **sizes, tile=tiles, ragged=[False, True])
    return ggml_op(host, kernel, _summary, family, {"across": 256, "down": 32, "batches": 1})


RECIPES: dict[str, Recipe] = {"fa_mask_opt": _mask_opt}

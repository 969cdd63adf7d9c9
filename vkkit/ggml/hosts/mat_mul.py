"""mul_mm: scalar, with KHR cooperative matrices (_cm1), and with NVIDIA's second kind (_cm2).

The tiles are those that ggml uses where it has no tuning for the chip, and k is never split.

The tables of tile sizes and alignments are ggml's, from ggml-vulkan.cpp: copyright The ggml authors, under
the MIT licence. See NOTICE.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from vkkit import ops
from vkkit.errors import UnsupportedError, UsageError
from vkkit.ggml.host import Host, Needs
from vkkit.ggml.hosts.weights import QUANTS
from vkkit.ggml.op import GgmlOp, Recipe, adapted, ggml_op
from vkkit.ggml.products import BATCH_MEMBERS, F16_ROUNDING, ROW_STRIDES, batches, matrix_size, rounded
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.ops.families import Sizes
from vkkit.ops.library.products import draw_operands
from vkkit.ops.op import problem_maker
from vkkit.ops.problem import Problem
from vkkit.ops.shader import shape_of
from vkkit.tensor.types import tensor_type

Tile = dict[str, int]  # specialization constants by name
_ALIGNMENTS = 32, 64, 128  # of k, for the vector loads of the small, medium and large tile
_FEWEST_ALIGNED = 9  # rows and vectors


def _subgroup_tiles(host: Host, quantized: bool, cooperative: bool, half: bool) -> list[Tile]:
    """The small, medium and large tile, if they fit in shared memory. Each subgroup takes WM x WN of one."""
    warp = max(host.device.subgroup_size, 8)
    units = [(2, 2, 1), (4, 2, 1), (4, 4, 1)]
    if cooperative:
        if not host.matrix_shapes:
            raise UnsupportedError(f"{host.name} needs cooperative matrices, which {host.device.name} lacks")
        units = [host.matrix_shapes[0][:3]] * 3
    sizes = [(max(warp, 32), 32, 8 if warp == 8 else 32, 32), (128, 64, warp, 32), (128, 128, 2 * warp, 64)]
    common = {"BK": 32 if quantized else 16, "WMITER": 2, "WARP": warp}
    names = "BLOCK_SIZE", "BM", "WM", "WN", "TM", "TN", "TK"
    tiles = [dict(zip(names, (*size, *unit), strict=True)) for size, unit in zip(sizes, units, strict=True)]
    tiles = [{**tile, "BN": tile["BM"], **common} for tile in tiles]  # every tile is square
    padded_row = (40 if cooperative else 34) * (2 if half else 4)
    return [tile for tile in tiles if 2 * tile["BM"] * padded_row < host.device.limits.shared_bytes]


def _workgroup_tiles(quantized: bool) -> list[Tile]:
    """The small, medium and large tile of a _cm2 variant."""
    small = (256, 32, 64, 128, 0) if quantized else (128, 64, 64, 64, 0)
    names = "BLOCK_SIZE", "BM", "BN", "BK", "enable_smaller_matrices"
    tiles = small, (256, 128, 128, 64, int(quantized)), (256, 128, 256, 64, 1)
    return [dict(zip(names, tile, strict=True)) for tile in tiles]


def _tile_choice(tiles: list[Tile], by_vectors: bool) -> Callable[[Any], int]:
    """The index of the smallest tile that covers the result's shorter side; for _cm2, its vectors."""

    def choose(a: Any) -> int:
        rows, vectors = a.w.shape[-2], shape_of(a.x)[1]
        side = vectors if by_vectors else min(rows, vectors)
        return next((i for i, tile in enumerate(tiles) if side <= tile["BN"]), len(tiles) - 1)

    return choose


def _product(w: Any, x: Any) -> Problem:
    """`x @ w.T` in f32. Neighbouring batches of `x` may share a matrix."""
    return problem_maker(ops.mul_mat)(w, x, precise=True)


def _mul_mm(
    host: Host, dtype: str, x_type: str | None, aligned: str | None, f16acc: str | None, path: str | None
) -> GgmlOp:
    x_type, quantized = x_type or "f16", tensor_type(dtype).quantized
    half = path != "_fp32"
    tiles = (
        _workgroup_tiles(quantized)
        if path == "_cm2"
        else _subgroup_tiles(host, quantized, path == "_cm1", half)
    )
    choose = _tile_choice(tiles, path == "_cm2")

    def is_aligned(a: Any) -> bool:
        rows, k = a.w.shape[-2:]
        return bool(k % _ALIGNMENTS[choose(a)] == 0 and min(rows, shape_of(a.x)[1]) >= _FEWEST_ALIGNED)

    def constant(name: str, a: Any) -> int:
        return is_aligned(a) if name == "ALIGNED" else tiles[choose(a)][name]

    def groups(a: Any) -> list[int]:
        if aligned and not is_aligned(a):
            raise UsageError(
                f"{host.name} needs k in multiples of {_ALIGNMENTS[choose(a)]}, and m and n over 8"
            )
        return [math.ceil(a.w.shape[-2] / a.BM), math.ceil(shape_of(a.x)[1] / a.BN), batches(a)]

    kernel = host.dispatch(
        buffers={"data_a": "w", "data_b": "x", "data_d": "dst"},
        push={
            "M": lambda a: a.w.shape[-2],
            **dict.fromkeys(("N", "padded_N"), lambda a: shape_of(a.x)[1]),
            **dict.fromkeys(("K", "k_split"), lambda a: a.w.shape[-1]),
            "batch_stride_a": lambda a: matrix_size(a.w),
            "batch_stride_b": lambda a: matrix_size(a.x),
            "batch_stride_d": lambda a: matrix_size(a.dst),
            "base_work_group_z": 0,
            "num_batches": batches,
            **ROW_STRIDES,
            **BATCH_MEMBERS,
        },
        tensors={"w": Needs(dtype), "x": Needs(x_type), "dst": Needs("f32")},
        groups=groups,
        constants={name: partial(constant, name) for name in (*tiles[0], "ALIGNED") if host.declares(name)},
        robust=path != "_cm2",
        **(host.whole_subgroups if path == "_cm1" else {}),
    )
    # Tiles hold f16, and a quantized weight is rounded again while it is decoded.
    allowance = rounded(F16_ROUNDING * (2 if quantized else 1), F16_ROUNDING if f16acc else 0)
    problem_of = adapted(_product, "f32", allowance if half else None)
    if half and not f16acc and dtype == x_type == "f16":
        problem_of = _product

    def make(draw: Draw, k: int, m: int, n: int, batch: str, k_multiple: int) -> Case:
        k = math.ceil(k / k_multiple) * k_multiple
        return problem_of(*draw_operands(draw, m, k, n, dtype, x_type, batch)).case()

    sides = (_FEWEST_ALIGNED if aligned else 1, 150)
    multiples = [_ALIGNMENTS[-1]] if aligned else [1, _ALIGNMENTS[-1]]
    family = Family(make, k=(1, 512), m=sides, n=sides, k_multiple=multiples, batch=["none", "batched"])
    edges: list[Sizes] = [{"m": 64, "n": 77, "k": 77, "batch": "12"}, {"m": 130, "n": 131, "k": 257}]
    return ggml_op(host, kernel, problem_of, family, {"m": 4096, "n": 512, "k": 14_336}, edges)


# ggml compiles an f32 _cm2 variant but never uses it, and it reads the weights as f16.
RECIPES: dict[str, Recipe] = {
    rf"matmul_(?!f32.*_cm2)(?P<dtype>f32|f16|{QUANTS})(_(?P<x_type>f32|f16))?(?P<aligned>_aligned)?"
    r"(?P<f16acc>_f16acc)?(?P<path>_fp32|_cm1|_cm2)?": _mul_mm
}

"""The drop-in for ggml's matmul on NVIDIA's matrix units. <vkkit/tile.glsl> explains its settings."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from vkkit.ggml.drop_ins.drop_in import (
    WEIGHTS,
    DropIn,
    Pipeline,
    ceiling,
    fits_device,
    readable_in_pieces,
    spans_under_2_gib,
)
from vkkit.ops.requirements import f16_matrix_shapes
from vkkit.ops.tuned.pieces import FEATURES
from vkkit.tensor.types import tensor_type

_SETTINGS = ("TILE_M", "TILE_N", "TILE_K", "PART_M", "PART_N", "TEAMS", "DEPTH", "HELD")
# What did best on an H100 with cold weights. A smaller tile is slower, but gives more multiprocessors work.
_LARGEST = {
    "q4_0": (128, 128, 64, 64, 64, 2, 1, 1),
    "q8_0": (128, 128, 64, 64, 64, 2, 1, 1),
    "q4_k": (128, 128, 64, 32, 64, 1, 1, 2),
    "q5_k": (128, 128, 64, 32, 64, 1, 1, 2),
    "q6_k": (128, 128, 64, 16, 64, 1, 1, 1),
}
_ENOUGH_TILES, _FEW_VECTORS = 96, 128


def _shares(a: Any) -> Any:
    return ceiling(a.ncols, a.k_split)


def _tiling(dtype: str, a: Any) -> tuple[int, ...]:
    """The values of _SETTINGS."""
    if a.device.kind == "cpu":  # such a driver compiles large parts very slowly
        return 16, 16, 32, 8, 8, 1, 1, 1

    def fills(tile_m: int, tile_n: int) -> bool:
        tiles = ceiling(a.rows, tile_m) * ceiling(a.vectors, tile_n)
        return bool(tiles * _shares(a) * a.groups[2] >= _ENOUGH_TILES)

    if dtype == "q6_k" and a.vectors > _FEW_VECTORS and fills(64, 256):
        return (
            64,
            256,
            64,
            64,
            32,
            1,
            1,
            1,
        )  # q6_k is slow to decode, so each weight should serve more vectors
    if a.vectors > 64:
        if fills(128, 128):
            return _LARGEST[dtype]
        if dtype != "q6_k" and fills(64, 128):
            return 64, 128, 64, 32, 64, 1, 2, 2
        return 64, 64, 64, 16, 32, 1, 1, 1
    if a.ncols % 256 != 0 or (a.vectors <= 32 and fills(64, 32)):
        return 64, 32, 64, 16, 32, 2, 1, 1
    if a.vectors > 32:
        return 32, 64, 128, 16, 32, 2, 1, 1
    return 32 if fills(32, 32) else 16, 32, 256, 16, 32, 8, 1, 1


def _setting(dtype: str, index: int, a: Any) -> int:
    return _tiling(dtype, a)[index]


def _is_ragged(a: Any) -> Any:
    return a.rows % a.TILE_M + a.vectors % a.TILE_N + a.stride_d % 4 + a.batch_stride_d % 4 > 0


def _subgroups(s: Any) -> Any:
    return s.TILE_M // s.PART_M * (s.TILE_N // s.PART_N) * s.TEAMS


def _shared_bytes(s: Any) -> Any:
    return (s.TILE_M + s.TILE_N) * (2 * s.TILE_K + 16)


def _is_sound(unit: tuple[int, ...], s: Any) -> bool:
    """Whether the settings fit each other and the matrix units."""
    m, n, k = unit
    parts = s.TILE_M // s.PART_M * (s.TILE_N // s.PART_N)
    return bool(
        s.TILE_M % s.PART_M == 0
        and s.TILE_N % s.PART_N == 0
        and s.PART_M % m == 0
        and s.PART_N % n == 0
        and s.TILE_K % s.PIECE == 0
        and s.TILE_K % (k * s.TEAMS) == 0
        and s.TILE_K // (k * s.TEAMS) >= s.HELD
        and parts * 4 * m * n <= s.TILE_M * (2 * s.TILE_K + 16)  # sums pass through the memory of w's tile
    )


def _grid(a: Any) -> tuple[Any, Any, Any]:
    return ceiling(a.vectors, a.TILE_N), ceiling(a.rows, a.TILE_M), a.groups[2] * _shares(a)


def _holds(dtype: str, unit: tuple[int, ...], a: Any) -> bool:
    batches = a.base_work_group_z + a.groups[2]
    return bool(
        all(count > 0 for count in (a.rows, a.vectors, a.ncols, a.k_split))
        and a.stride_a == a.ncols
        and a.ncols % tensor_type(dtype).block_size == 0
        and a.ncols % a.TILE_K == 0
        and a.k_split % a.TILE_K == 0
        and a.stride_b % 8 == 0
        and a.batch_stride_b % 8 == 0
        and readable_in_pieces(dtype, a.ncols * a.rows)
        and readable_in_pieces(dtype, a.batch_stride_a)
        and spans_under_2_gib(a, dtype, batches, a.ncols * a.rows)
        and (batches - 1) * a.batch_stride_b + a.vectors * a.stride_b < 2**30
        and _is_sound(unit, a)
        and fits_device(a, _grid(a), _shared_bytes(a))
    )


def _mat_mul(pipeline: Pipeline, dtype: str) -> list[DropIn]:
    device = pipeline.device
    strides = [[tensor_type(dtype).block_bytes], [2, 4, 8, 16], [4]]
    known = pipeline.pushes(["u32"] * 17) and pipeline.binds(strides, written=2)
    units = [shape[:3] for shape in f16_matrix_shapes(device) if set(shape[:3]) <= {8, 16}]
    features = (*FEATURES, "cooperativeMatrix", "shaderFloat16", "shaderRoundingModeRTEFloat16")
    if not known or not units or not pipeline.has(*features):
        return []
    unit = max(units)
    pieces = [32, 16] if dtype.endswith("_k") else [16, 32]
    constants: dict[int | str, Any] = {
        0: lambda a: _subgroups(a) * device.subgroup_size,
        **{name: partial(_setting, dtype, index) for index, name in enumerate(_SETTINGS)},
        "RAGGED": _is_ragged,
        **dict(zip("MNK", unit, strict=True)),
    }
    defines = {"PIECE": pieces[0], "SUBNORMALS": int(pipeline.keeps_subnormals)}
    kernel = pipeline.weights_kernel(
        "mul_mat", dtype, "rte16", defines=defines, constants=constants, groups=_grid
    )
    space = {
        "TILE_M": [128, 64, 256, 32],
        "TILE_N": [128, 256, 64, 32],
        "TILE_K": [64, 32, 128],
        "PART_M": [32, 64, 16],
        "PART_N": [64, 32],
        "TEAMS": [1, 2, 4],
        "DEPTH": [1, 2],
        "HELD": [2, 1],
        "PIECE": pieces,
    }

    def fits(s: Any) -> bool:
        """An invocation keeps its sums in registers, and a workgroup has 64K of those on most GPUs."""
        sums = s.TILE_M * s.TILE_N * s.TEAMS
        return bool(
            4 <= _subgroups(s) <= 16 and sums <= 2**15 and _shared_bytes(s) <= device.limits.shared_bytes
        )

    general = DropIn(kernel, partial(_holds, dtype, unit), space, (partial(_is_sound, unit), fits))
    if dtype != "q6_k":
        return [general]
    # Its tiles for few vectors have more invocations than pieces of 32, and a define cannot follow the shape.
    smaller = kernel.replace(defines={"PIECE": 16}, name="mul_mat.comp (few vectors)")
    for_few = replace(general, kernel=smaller, when=lambda a: a.vectors <= _FEW_VECTORS and general.when(a))
    return [for_few, general]


MAKERS = {rf"matmul_{WEIGHTS}_f16(?:_aligned)?(?:_f16acc)?_cm2": _mat_mul}

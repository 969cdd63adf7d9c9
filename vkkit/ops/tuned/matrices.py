"""mul_mat with cooperative matrices: round x to f16, multiply tiles, and sum the splits of k into dst."""

from __future__ import annotations

import itertools
import math
from functools import partial
from typing import Any

from vkkit.model.chain import Chain
from vkkit.model.kernel import Kernel
from vkkit.ops.layouts import PADDED
from vkkit.ops.op import Op
from vkkit.ops.requirements import DeviceRequirements
from vkkit.ops.shader import in_whole_subgroups, library_kernel, shape_of, subgroup_size
from vkkit.ops.tuned.form import guarded, narrowed, need, need_grid, tuned_op
from vkkit.ops.tuned.pieces import FEATURES, LARGEST_BYTES, PIECES, check_pieces, piece_defines
from vkkit.ops.tuned.settings import settings_for
from vkkit.runtime.description import MatrixShape
from vkkit.tensor.tensor import Empty, dense_strides, empty

# The time that a wave of workgroups takes to start and end, and to sum its partial results. The unit is the
# time to multiply one element along k.
_STARTING_COST, _SUMMING_COST = 200, 500
_MOST_SPLITS = 16
_TILING = ("TILE_M", "TILE_N", "TILE_K", "PART_M", "PART_N", "DEPTH", "HELD", "TEAMS")
_REQUIRES = DeviceRequirements(
    exact=True,
    features=(*FEATURES, "cooperativeMatrix", "shaderFloat16", "shaderRoundingModeRTEFloat16"),
    matrix_shapes=tuple(
        MatrixShape(m, n, k, "f16", "f32") for m, n, k in itertools.product((8, 16), repeat=3)
    ),
)


def _unit(a: Any) -> MatrixShape:
    """The largest cooperative-matrix product that both the shader and the device have."""
    return max(shape for shape in _REQUIRES.matrix_shapes if shape in a.device.matrix_shapes)


def _setting(name: str, a: Any) -> int:
    """A setting that all steps share. A value in the case, named in lower case, wins over a stored one."""
    if (tuned := getattr(a, name.lower(), None)) is not None:
        return int(tuned)
    # 32 sums for each invocation fit any GPU's registers. A CPU driver compiles large parts very slowly.
    part = max(_unit(a)[:2]) if a.device.kind == "cpu" else 32
    defaults = {
        **dict(zip(_TILING, (2 * part, 2 * part, 32, part, part, 1, 1, 1), strict=True)),
        "PIECE": 8 if a.w.dtype == "f16" else 32,
        "SUBNORMALS": 0,
        "WORKGROUPS": 128,
    }
    sizes = {"m": a.w.shape[-2], "k": a.w.shape[-1], "n": shape_of(a.x)[1]}
    found = settings_for(a.device.name, "mul_mat", a.w.dtype, sizes, defaults)
    return (defaults if a.w.shape[-1] % found["TILE_K"] else found)[name]


def _tiles(a: Any) -> tuple[int, int, int]:
    """The number of tiles across dst and down it, and the number of batches."""
    rows, vectors, *batches = shape_of(a.dst)
    across, down = math.ceil(vectors / _setting("TILE_N", a)), math.ceil(rows / _setting("TILE_M", a))
    return across, down, math.prod(batches)


def _splits(a: Any) -> int:
    """The number of parts to split k into, by a model of the cost.

    The GPU runs a wave of WORKGROUPS workgroups at once. Splitting can fill the last wave, but the partial
    results must then be summed.
    """
    k, waves = int(a.w.shape[-1]), math.prod(_tiles(a)) / _setting("WORKGROUPS", a)

    def cost(splits: int) -> float:
        summing = _SUMMING_COST * waves * splits if splits > 1 else 0
        return math.ceil(waves * splits) * (k / splits + _STARTING_COST) + summing

    return min(range(1, max(1, min(_MOST_SPLITS, k // _setting("TILE_K", a))) + 1), key=cost)


def _padded_shape(a: Any) -> list[int]:
    """dst's rows and vectors, rounded up to whole tiles."""
    across, down, _ = _tiles(a)
    return [down * _setting("TILE_M", a), across * _setting("TILE_N", a)]


def _writes_dst(a: Any) -> bool:
    """Whether the tiles can be stored straight to dst, so that the last step has nothing to do."""
    dst = a.dst
    plain = dst.dtype == "f32" and dst.strides == dense_strides(dst.shape) and not dst.misalignment
    return plain and _splits(a) == 1 and _padded_shape(a) == shape_of(dst)[:2]


def _grid(a: Any) -> tuple[int, int, int]:
    across, down, batches = _tiles(a)
    return across, down, batches * _splits(a)


def _partial_results(a: Any) -> Empty:
    """The scratch buffer for each split's tiles. It cannot be empty, even when it is not used."""
    return empty(4 if _writes_dst(a) else math.prod(_padded_shape(a)) * _grid(a)[2])


def _local_size(a: Any) -> int:
    parts = (_setting(f"TILE_{side}", a) // _setting(f"PART_{side}", a) for side in "MN")
    return math.prod(parts) * _setting("TEAMS", a) * subgroup_size(a)


def _check_case(a: Any) -> None:
    need(getattr(a, "f16_operands", True), "operands that may be rounded to f16")
    check_pieces(a)
    tile_k, limits = _setting("TILE_K", a), a.device.limits
    need(a.w.shape[-1] % tile_k == 0 and tile_k % _setting("PIECE", a) == 0, "TILE_K to divide k into pieces")
    held, teams = _setting("HELD", a), _setting("TEAMS", a)
    need(teams in (1, 2) and 1 <= held <= tile_k // _unit(a).k // teams, "1 or 2 TEAMS, and HELD in a step")
    need_grid(a, _grid(a))
    need(a.x.size < LARGEST_BYTES // 2, "x to be under 2 GiB as f16")
    need(_partial_results(a).nbytes <= limits.storage_range, "room for dst in whole tiles")


def _reading_pieces(kernel: Kernel) -> Kernel:
    kernel = kernel.replace(defines=piece_defines(_setting), float_controls="rte16")
    return guarded(kernel, _REQUIRES, _check_case)


def _chain() -> Chain:
    rounding = library_kernel(
        "tuned/mul_mat_round",
        views="x",
        shapes="x",
        types="w",
        workgroups=lambda a: math.ceil(a.x.size / 8 / a.local_size[0]),
        constants={"TILE_K": partial(_setting, "TILE_K")},
    )
    constants: dict[Any, Any] = {
        0: _local_size,
        **{name: partial(_setting, name) for name in _TILING},
        "SPLITS": _splits,
        **{side.upper(): lambda a, side=side: getattr(_unit(a), side) for side in "mnk"},
    }
    tiles = library_kernel("tuned/mul_mat", views="w", shapes="w x", constants=constants).replace(
        groups=_grid
    )
    summing = library_kernel(
        "tuned/mul_mat_sum",
        views="dst",
        shapes="dst",
        workgroups=lambda a: 0 if _writes_dst(a) else math.ceil(_quads(a.dst) / a.local_size[0]),
        constants={"SPLITS": _splits, "ALIGNED": lambda a: _in_quads(a.dst)},
    )
    steps = {
        "round": _reading_pieces(rounding),
        "multiply": _reading_pieces(in_whole_subgroups(tiles)).bind(
            shares=lambda a: a.dst if _writes_dst(a) else a.unsummed
        ),
        "sum": summing.bind(shares="unsummed", whole=_padded_shape),
    }
    return Chain(steps, {"rounded": lambda a: empty(a.x.size, "f16"), "unsummed": _partial_results})


def _in_quads(dst: Any) -> bool:
    """Whether dst can be stored four aligned elements at a time."""
    return dst.strides[-1] == 1 and not any(
        count % 4 for count in (dst.misalignment, dst.shape[-1], *dst.strides[:-1])
    )


def _quads(dst: Any) -> int:
    rows, *others = shape_of(dst)
    return math.ceil(rows / 4) * math.prod(others)


def mul_mat(plain: Op) -> Op:
    domains = {"dtype": list(PIECES), "x_dtype": ["f32"], "precise": [False], "layout": ["dense", PADDED]}
    family = narrowed(plain.family, {"k": 512}, **domains)
    large = [{"dtype": dtype, "m": 1024, "n": 512, "k": 4096} for dtype in PIECES]
    probe = {"k": 512, "m": 21, "n": 19, "dtype": "f16"}
    return tuned_op(plain, _chain(), _REQUIRES, family, probe, [{"m": 256, "n": 128, "k": 512}], large)

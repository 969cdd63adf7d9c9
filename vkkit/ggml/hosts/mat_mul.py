"""mul_mm: scalar, with KHR cooperative matrices (_cm1), and with NVIDIA's second kind (_cm2); and mul_mmq,
which multiplies integers. Each also has a form for experts.

The tiles are those that ggml uses where it has no tuning for the chip, and k is never split.

The tables of tile sizes and alignments are ggml's, from ggml-vulkan.cpp: copyright The ggml authors, under
the MIT licence. See NOTICE.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import numpy as np

from vkkit import ops
from vkkit.errors import UnsupportedError, UsageError
from vkkit.ggml import push
from vkkit.ggml.host import Host, Needs
from vkkit.ggml.hosts.mat_vec import after_quantizing
from vkkit.ggml.hosts.weights import WEIGHTS
from vkkit.ggml.op import GgmlOp, Recipe, adapted, ggml_op
from vkkit.ggml.products import (
    BATCH_MEMBERS,
    F16_ROUNDING,
    ROW_STRIDES,
    batches,
    matrix_size,
    rounded,
    with_q8_1,
)
from vkkit.model.case import Case
from vkkit.model.chain import Chain, Runnable
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.ops.layouts import whole_blocks
from vkkit.ops.library.products import Products, draw_operands, expert_problem, matrix_problem
from vkkit.ops.library.scatter import distinct_rows
from vkkit.ops.op import problem_maker
from vkkit.ops.operands import MAX_AXES, floats, weights
from vkkit.ops.problem import Problem, ProblemMaker
from vkkit.ops.requirements import DeviceRequirements, require_met
from vkkit.ops.shader import shape_of
from vkkit.tensor.tensor import dense, empty
from vkkit.tensor.types import tensor_type

Tile = dict[str, int]  # specialization constants by name
_ALIGNMENTS = 32, 64, 128  # of k, for the vector loads of the small, medium and large tile
_FEWEST_ALIGNED = 9  # rows and vectors


def _subgroup_tiles(
    host: Host, quantized: bool, cooperative: bool, half: bool, least_warp: int = 8
) -> list[Tile]:
    """The small, medium and large tile, if they fit in shared memory. Each subgroup takes WM x WN of one."""
    warp = max(host.device.subgroup_size, least_warp)
    units = [(2, 2, 1), (4, 2, 1), (4, 4, 1)]
    if cooperative:
        if not host.matrix_shapes:
            raise UnsupportedError(f"{host.name} needs cooperative matrices, which {host.device.name} lacks")
        units = [host.matrix_shapes[0][:3]] * 3
    sizes = [
        (max(warp, 32 if least_warp == 8 else 16), 32, 8 if warp == 8 else 32, 32),
        (128, 64, warp, 32),
        (128, 128, 2 * warp, 64),
    ]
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


def _integer_tiles(host: Host, dtype: str) -> list[Tile]:
    """Those of mul_mmq. K types take more registers, so a subgroup goes through its rows once."""
    units = zip(_subgroup_tiles(host, True, False, True), ((2, 1), (2, 2), (4, 4)), strict=False)
    return [{**tile, "TM": m, "TN": n, "WMITER": 1 if dtype.endswith("_k") else 2} for tile, (m, n) in units]


def _tiles(host: Host, dtype: str, integer: bool, path: str | None, experts: str | None) -> list[Tile]:
    quantized, by_subgroups = tensor_type(dtype).quantized, experts == "_id_subgroup"
    if integer:
        return _integer_tiles(host, dtype)
    if path != "_cm2":
        least_warp = 16 if by_subgroups and not quantized and path != "_cm1" else 8
        return _subgroup_tiles(host, quantized, path == "_cm1", path != "_fp32", least_warp)
    if not (experts and quantized):
        return _workgroup_tiles(quantized)
    shared = {"BLOCK_SIZE": 256, "BM": 128, "BK": 32, "subgroup_size": host.device.subgroup_size}
    return [{**shared, "BN": n, "enable_smaller_matrices": int(n == 128)} for n in (64, 64, 128)]


def _vectors(a: Any) -> int:
    """Those that one matrix may meet. An expert meets at most one of each token's."""
    return int(a.ids.shape[0]) if hasattr(a, "ids") else shape_of(a.x)[1]


def _tile_choice(tiles: list[Tile], by_vectors: bool) -> Callable[[Any], int]:
    """The index of the smallest tile that covers the result's shorter side; for _cm2, its vectors."""

    def choose(a: Any) -> int:
        side = _vectors(a) if by_vectors else min(a.w.shape[-2], _vectors(a))
        return next((i for i, tile in enumerate(tiles) if side <= tile["BN"]), len(tiles) - 1)

    return choose


def _product(w: Any, x: Any) -> Problem:
    """`x @ w.T` in f32. Neighbouring batches of `x` may share a matrix."""
    return problem_maker(ops.mul_mat)(w, x, precise=True)


def _product_with(w: Any, x: Any, multiply: Products) -> Problem:
    return matrix_problem(weights("w", w, (2, MAX_AXES)), floats("x", x, (1, MAX_AXES)), multiply)


def _with_distinct_experts(library: ProblemMaker) -> ProblemMaker:
    @wraps(library)
    def problem_of(*arguments: Any, **named: Any) -> Problem:
        problem = library(*arguments, **named)
        ids = problem.arguments["ids"].numpy()
        if (np.diff(np.sort(ids)) == 0).any():
            raise UsageError("ggml's grid has no room for a token that picks an expert twice")
        # The shader that counts them declares the ids as unsigned.
        return replace(problem, arguments={**problem.arguments, "unsigned_ids": dense(ids.astype(np.uint32))})

    return problem_of


def _problem(dtype: str, x_type: str, f16acc: bool, half: bool, experts: bool) -> ProblemMaker:
    problem_of = problem_maker(ops.mul_mat_id) if experts else _product
    if x_type == "q8_1":
        problem_of = with_q8_1(problem_of, expert_problem if experts else _product_with)
    # Tiles hold f16, and a quantized weight is rounded again while it is decoded.
    operands = F16_ROUNDING * (2 if tensor_type(dtype).quantized else 1)
    exact = not half or (not f16acc and dtype == x_type != "f32")
    problem_of = adapted(problem_of, "f32", None if exact else rounded(operands, F16_ROUNDING * f16acc))
    return _with_distinct_experts(problem_of) if experts else problem_of


def _after_counting(host: Host, product: Runnable) -> Chain:
    """A chain in which ggml's shader first counts each expert's tokens."""
    count = host.sibling("count_experts").dispatch(
        buffers={"data_a": "unsigned_ids", "data_d": "counts"},
        push={**push.axes(0, "ids"), "a_offset": 0},
        tensors={},
        groups=lambda a: [a.w.shape[0]],
        robust=False,
    )
    chain = product if isinstance(product, Chain) else Chain({"product": product})
    scratch = {**chain.scratch, "counts": lambda a: empty(a.w.shape[0], "i32")}
    return Chain({"count": count, **chain.steps}, scratch)


def _dispatch(
    host: Host, dtype: str, x_type: str, aligned: bool, path: str | None, experts: str | None
) -> Runnable:
    integer = x_type == "q8_1"
    tiles = _tiles(host, dtype, integer, path, experts)
    choose = _tile_choice(tiles, path == "_cm2")

    def is_aligned(a: Any) -> bool:
        rows, k = a.w.shape[-2:]
        return bool(k % _ALIGNMENTS[choose(a)] == 0 and min(rows, _vectors(a)) >= _FEWEST_ALIGNED)

    def constant(name: str, a: Any) -> int:
        return is_aligned(a) if name == "ALIGNED" else tiles[choose(a)][name]

    def groups(a: Any) -> list[int]:
        if aligned and not is_aligned(a):
            raise UsageError(
                f"{host.name} needs k in multiples of {_ALIGNMENTS[choose(a)]}, and m and n over 8"
            )
        matrices = a.w.shape[0] if experts else batches(a)
        return [math.ceil(a.w.shape[-2] / a.BM), math.ceil(_vectors(a) / a.BN), matrices]

    def padded_vectors(a: Any) -> int:
        """ggml pads x as it converts it to f16. The experts' _cm2 form takes that count for a tile's."""
        multiple = int(a.BN) if experts and path == "_cm2" else 1
        return math.ceil(shape_of(a.x)[1] / multiple) * multiple

    subgroups = host.whole_subgroups if path == "_cm1" else {}
    if experts == "_id_subgroup" and path not in ("_cm1", "_cm2"):
        subgroups = {"full_subgroups": True, "subgroup_size": tiles[0]["WARP"]}
        require_met(DeviceRequirements(subgroup_size=tiles[0]["WARP"]), host.device, host.name)
    types = {"w": dtype, "x": "f32" if integer else x_type, "ids": "i32", "dst": "f32"}
    kernel = host.dispatch(
        buffers={
            "data_a": "w",
            "data_b": "x_q8_1" if integer else "x",
            "data_d": "dst",
            "data_ids": "ids",
            "data_expert_count": "counts",
        },
        push={
            "M": lambda a: a.w.shape[-2],
            "N": lambda a: shape_of(a.dst)[1],
            "ne11": lambda a: shape_of(a.x)[1],
            "padded_N": padded_vectors,
            **dict.fromkeys(("K", "k_split"), lambda a: a.w.shape[-1]),
            "batch_stride_a": lambda a: matrix_size(a.w),
            "batch_stride_b": lambda a: matrix_size(a.x),
            "batch_stride_d": lambda a: matrix_size(a.dst),
            "base_work_group_z": 0,
            "num_batches": batches,
            **dict.fromkeys(("nei0", "nbi1"), lambda a: a.ids.shape[1]),
            "nei1": _vectors,
            **ROW_STRIDES,
            **BATCH_MEMBERS,
        },
        tensors={name: Needs(kind) for name, kind in types.items()},
        groups=groups,
        constants={name: partial(constant, name) for name in (*tiles[0], "ALIGNED") if host.declares(name)},
        robust=path != "_cm2",
        **subgroups,
    )
    product = after_quantizing(host, kernel) if integer else kernel
    return _after_counting(host, product) if experts else product


def _mul_mm(
    host: Host,
    experts: str | None,
    dtype: str,
    x_type: str | None,
    aligned: str | None,
    f16acc: str | None,
    path: str | None,
) -> GgmlOp:
    x_type = x_type or ("bf16" if dtype == "bf16" else "f16")
    kernel = _dispatch(host, dtype, x_type, bool(aligned), path, experts)
    problem_of = _problem(dtype, x_type, bool(f16acc), path != "_fp32", bool(experts))
    drawn = "f32" if x_type == "q8_1" else x_type

    def make(draw: Draw, k: int, m: int, n: int, batch: str, k_multiple: int) -> Case:
        k = math.ceil(k / k_multiple) * k_multiple
        return problem_of(*draw_operands(draw, m, k, n, dtype, drawn, batch)).case()

    def make_for_experts(draw: Draw, k: int, m: int, n: int, k_multiple: int, **sizes: Any) -> Case:
        k, slots = (
            whole_blocks(math.ceil(k / k_multiple) * k_multiple, dtype),
            min(sizes["slots"], sizes["experts"]),
        )
        w, x = draw((sizes["experts"], m, k), dtype), draw((n, 1 if sizes["shared"] else slots, k), drawn)
        return problem_of(w, x, distinct_rows(draw, (n, slots), sizes["experts"])).case()

    sides = (_FEWEST_ALIGNED if aligned else 1, 150)
    multiples = [_ALIGNMENTS[-1]] if aligned else [1, _ALIGNMENTS[-1]]
    sizes: dict[str, Any] = {"k": (1, 512), "m": sides, "n": sides, "k_multiple": multiples}
    large: dict[str, Any] = {"m": 130, "n": 131, "k": 257}
    if experts:  # n counts the tokens
        family = Family(make_for_experts, **sizes, experts=(1, 8), slots=(1, 4), shared=[True, False])
        typical = {"m": 768, "n": 512, "k": 2048, "experts": 128, "slots": 8}
        edges = [{"m": 64, "n": 77, "k": 77, "experts": 4, "slots": 2}, {**large, "experts": 2, "slots": 2}]
        return ggml_op(host, kernel, problem_of, family, typical, edges)
    family = Family(make, **sizes, batch=["none", "batched"])
    edges = [{"m": 64, "n": 77, "k": 77, "batch": "12"}, large]
    return ggml_op(host, kernel, problem_of, family, {"m": 4096, "n": 512, "k": 14_336}, edges)


# ggml compiles an f32 _cm2 variant but never uses it, and it reads the weights as f16.
RECIPES: dict[str, Recipe] = {
    rf"matmul(?P<experts>_id|_id_subgroup)?_(?!f32.*_cm2)(?P<dtype>{WEIGHTS})(_(?P<x_type>f32|f16|q8_1))?"
    r"(_ocp)?(_dot2)?(?P<aligned>_aligned)?(?P<f16acc>_f16acc)?(?P<path>_fp32|_cm1|_cm2)?": _mul_mm
}

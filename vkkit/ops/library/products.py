"""The mat-vec ops, mul_mat_id and mul_mat."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.ops.families import library_family
from vkkit.ops.layouts import LAYOUTS, WEIGHT_CHOICES, all_arranged, arranged_case, whole_blocks
from vkkit.ops.op import library_op
from vkkit.ops.operands import BLOCKS, MAX_AXES, WEIGHTS, choice, floats, indices, weights
from vkkit.ops.precision import DIVISION, ULP, Reference, peak, repeated, wide
from vkkit.ops.problem import Problem, ProblemMaker
from vkkit.ops.requirements import f16_matrix_shapes
from vkkit.ops.shader import GROUPS_PER_AXIS, library_kernel, rows_of, shape_of
from vkkit.ops.sums import products, products_of_halves, suits_f16
from vkkit.ops.tuned import matrices as tuned_matrices
from vkkit.ops.tuned import vectors as tuned_vectors
from vkkit.ops.values import LARGEST_FACTOR, of_kind
from vkkit.runtime.description import MatrixShape
from vkkit.tensor.tensor import Tensor, blocks_of, byte_count, empty
from vkkit.tensor.types import Array

MAX_COLUMNS = 8
TILE = 32
Q8_BLOCK, Q8_LARGEST, Q8_SMALLEST_PEAK = 32, 127, 2.0**-100  # as in <vkkit/q8.glsl>
# For each batch axis: how many matrices w has, and how many batches of x share each.
BATCHES = {"none": ((), ()), "batched": ((2, 3), (1, 1)), "broadcast": ((2, 2), (2, 3)), "12": ((12,), (1,))}


Products = Callable[[Array, Array], Reference]  # takes w and x in float64


def _require_same_length(w: Tensor, x: Tensor) -> None:
    if w.shape[-1] != x.shape[-1]:
        raise UsageError(f"the rows of w {w.shape} and of x {x.shape} must have the same length")


def matrix_problem(w: Tensor, x: Tensor, multiply: Products) -> Problem:
    _require_same_length(w, x)
    w_batches = (*[1] * (x.ndim - w.ndim), *w.shape[:-2])
    if w.ndim > max(x.ndim, 2) or any(
        theirs % ours if ours else theirs for ours, theirs in zip(w_batches, x.shape, strict=False)
    ):
        raise UsageError(f"each batch axis of w {w.shape} must divide that axis of x {x.shape}")

    def reference() -> Reference:
        matrices = wide(w).reshape(*w_batches, *w.shape[-2:])
        for axis, count in enumerate(w_batches):
            if count > 1:
                matrices = matrices.repeat(x.shape[axis] // count, axis)
        return multiply(matrices, wide(x))

    result = empty((*x.shape[:-1], w.shape[-2]))
    return Problem({"w": w, "x": x}, result, reference, 2 * result.size * w.shape[-1])


def _mul_mat_vec(w: Any, x: Any) -> Problem:
    """`x @ w.T` in f32, for one vector or up to 8. Neighbouring batches of `x` may share a matrix.

    Parameters
    ----------
    x : array_like or Tensor
        Of shape (k,) or (*batches, vectors, k), for `w` of shape (*batches, rows, k).

    Examples
    --------
    >>> vkkit.ops.mul_mat_vec([[1, 2], [3, 4]], [1, 10]).tolist()
    [21.0, 43.0]
    """
    return vector_problem(w, x, products)


def vector_problem(w: Any, x: Any, multiply: Products) -> Problem:
    """The problem of mul_mat_vec, with that reference for each matrix."""
    w, x = weights("w", w, (2, MAX_AXES)), floats("x", x, (1, MAX_AXES))
    if shape_of(x)[1] > MAX_COLUMNS:
        raise UsageError(f"x {x.shape} has more than {MAX_COLUMNS} vectors in a batch; use mul_mat")
    return matrix_problem(w, x, multiply)


def draw_operands(draw: Draw, m: int, k: int, n: int, dtype: str, x_dtype: str, batch: str) -> list[Any]:
    """Weights of m rows and n vectors, all of length k, in one of the BATCHES."""
    matrices, sharing = choice("batch", batch, BATCHES)
    k = whole_blocks(k, dtype)
    vectors = (*map(math.prod, zip(matrices, sharing, strict=True)), n, k)
    return [draw((*matrices, m, k), dtype), draw(vectors, x_dtype)]


def _operands_of_kind(values: str, draw: Draw, w: Any, x: Array, limit: float) -> list[Any]:
    """Sparse vectors meet ordinary weights, or hardly any term would be left."""
    return [w if values == "sparse" else of_kind(values, draw, w, limit), of_kind(values, draw, x, limit)]


def _product_case(
    problem_of: ProblemMaker,
    draw: Draw,
    layout: str,
    values: str,
    limit: float = LARGEST_FACTOR,
    **sizes: Any,
) -> Case:
    w, x = draw_operands(draw, **sizes)
    return arranged_case(
        problem_of(*all_arranged(_operands_of_kind(values, draw, w, x, limit), layout)), layout
    )


_VECTOR_SIZES = {
    "k": (1, 4096),
    "m": (1, 64),
    "n": list(range(1, MAX_COLUMNS + 1)),
    "dtype": WEIGHT_CHOICES,
    "x_dtype": ["f32", "f16"],
    "batch": ["none", "batched", "broadcast"],
    "layout": LAYOUTS,
}
mul_mat_vec = library_op(
    library_kernel(
        "mul_mat_vec",
        views="w x dst",
        shapes="w dst",
        workgroups=lambda a: math.prod([a.w.shape[-2], *shape_of(a.dst)[2:]]) if a.dst.size else 0,
        local_size=64,
        constants={"COLUMNS": lambda a: max(1, shape_of(a.x)[1])},
    ),
    _mul_mat_vec,
    library_family(partial(_product_case, _mul_mat_vec), **_VECTOR_SIZES),
    WEIGHTS,
    probe={"k": 131, "m": 6, "n": 3, "dtype": "f32", "x_dtype": "f32"},
    edges=[
        *({"dtype": "f16", "m": 1056, "k": k} for k in (67, 193)),
        *({"dtype": "f32", size: 0} for size in "mkn"),
        {"dtype": "f32", "k": 14_336, "n": 8, "x_dtype": "bf16"},
        *(
            {
                "dtype": dtype,
                "m": 5,
                "n": 3,
                "batch": "broadcast",
                "layout": "strided",
                "values": "scaled-rows",
            }
            for dtype in WEIGHTS
        ),
    ],
    large=[{"dtype": "f32", "m": GROUPS_PER_AXIS + 2, "k": 3}, {"m": 4096, "k": 14_336}],
    tuned=tuned_vectors.mul_mat_vec,
)


def _mul_mat_vec_q8(w: Any, x: Any) -> Problem:
    """`mul_mat_vec` for quantized weights, with each 32 of `x` first rounded to 8 bits, as in ggml.

    Parameters
    ----------
    w : Tensor
        Quantized weights of shape (*batches, rows, k).
    x : array_like or Tensor
        Of shape (k,) or (*batches, vectors, k), with up to 8 vectors.

    Examples
    --------
    >>> w = vkkit.quantize(np.ones((2, 32)), "q4_0")
    >>> vkkit.ops.mul_mat_vec_q8(w, np.ones(32)).round().tolist()
    [32.0, 32.0]
    """
    exact = _mul_mat_vec(w, x)
    w, x = exact.arguments["w"], exact.arguments["x"]
    if not w.dtype.quantized:
        raise UsageError(f"w is {w.dtype}, but must be quantized; use mul_mat_vec")
    return matrix_problem(w, x, partial(products_of_q8, _largest_minimum(w)))


def _largest_minimum(w: Tensor) -> float:
    """The largest minimum that a q4_k group can subtract from its weights, or 0 for another type.

    The tuned shader sums codes and minimums apart. The sums can cancel, so the tolerance grows with this.
    """
    if w.dtype != "q4_k":
        return 0.0
    halves = np.ascontiguousarray(blocks_of(w)[..., None]).view(np.float16)  # of each block
    return 63 * peak(halves[..., 1])


def q8_blocks(x: Array) -> tuple[Array, Array, Array]:
    """x in blocks of 32 rounded to 8 bits, each block's step, and which elements are very near a tie."""
    blocks = x.reshape(*x.shape[:-1], x.shape[-1] // Q8_BLOCK, Q8_BLOCK)
    peaks = np.abs(blocks).max(axis=-1, keepdims=True)
    steps = np.where(peaks < Q8_SMALLEST_PEAK, 0, peaks / Q8_LARGEST)
    counts = np.divide(blocks, steps, out=np.zeros_like(blocks), where=steps > 0)
    near_a_tie = np.abs(np.abs(counts) % 1 - 0.5) <= (2 * DIVISION + ULP) * np.abs(counts)
    return np.rint(counts) * steps, steps, near_a_tie


def products_of_q8(minimum: float, w: Array, x: Array) -> Reference:
    """The reference with x rounded to 8 bits. An element very near a tie may round either way."""
    blocks, steps, near_a_tie = q8_blocks(x)
    rounded = blocks.reshape(x.shape)
    exact = products(w, rounded)
    ties = (near_a_tie * steps).reshape(x.shape) @ np.abs(w.swapaxes(-1, -2))
    cancelled = 3 * ULP * minimum * np.abs(rounded).sum(axis=-1, keepdims=True)
    return replace(exact, atol=exact.atol + ties * (1 + 16 * ULP) + cancelled)


mul_mat_vec_q8 = library_op(
    library_kernel(
        "mul_mat_vec_q8", views="w x dst", shapes="w dst", workgroups=lambda a: a.dst.size, local_size=32
    ),
    _mul_mat_vec_q8,
    library_family(
        partial(_product_case, _mul_mat_vec_q8), **_VECTOR_SIZES | {"dtype": ["q4_0", "q8_0", "q4_k"]}
    ),
    BLOCKS,
    probe={"k": 1120, "m": 2, "n": 2, "dtype": "q4_0", "x_dtype": "f32"},
    edges=[{size: 0} for size in "mkn"],
    large=[{"m": GROUPS_PER_AXIS + 2, "k": 32}],
    tuned=tuned_vectors.mul_mat_vec_q8,
    features=("storageBuffer8BitAccess", "storageBuffer16BitAccess"),
)


def _mul_mat_vec_id(w: Any, x: Any, ids: Any) -> Problem:
    """Each token's vectors times the experts that `ids` picks, as (tokens, slots, rows).

    Parameters
    ----------
    w : array_like or Tensor
        The experts' weights, floats or quantized, of shape (experts, rows, k).
    x : array_like or Tensor
        Of shape (tokens, slots, k), or (tokens, 1, k) if a token's slots share one vector.
    ids : array_like of int
        The expert of each slot, of shape (tokens, slots).

    Examples
    --------
    >>> vkkit.ops.mul_mat_vec_id([[[1, 2]], [[3, 4]]], [[[1, 10]]], [[1, 0]]).tolist()
    [[[43.0], [21.0]]]
    """
    return expert_problem(w, x, ids, products)


def expert_problem(w: Any, x: Any, ids: Any, multiply: Products) -> Problem:
    """The problem of mul_mat_vec_id, with that reference for each expert."""
    w, x = weights("w", w, (3, 3)), floats("x", x, (3, 3))
    ids = indices("ids", ids, (2, 2), w.shape[0])
    _require_same_length(w, x)
    (tokens, slots), (_, rows, k) = ids.shape, w.shape
    if x.shape[0] != tokens or x.shape[1] not in (1, slots):
        raise UsageError(f"with ids {ids.shape}, x must be ({tokens}, {slots} or 1, {k}), not {x.shape}")
    result = empty((tokens, slots, rows))
    picks = ids.numpy()
    experts = np.unique(picks)

    def reference() -> Reference:
        vectors, values, atol = (
            repeated(wide(x), (tokens, slots, k)),
            np.empty(result.shape),
            np.empty(result.shape),
        )
        for expert in experts:
            found = multiply(wide(w[expert]), vectors[picks == expert])
            values[picks == expert], atol[picks == expert] = found.values, found.atol
        return Reference(values, atol=atol)

    read = experts.size * byte_count(w, rows * k) + x.nbytes + ids.nbytes
    return Problem({"w": w, "x": x, "ids": ids}, result, reference, 2 * result.size * k, read)


def _expert_case(draw: Draw, k: int, m: int, experts: int, slots: int, tokens: int, **sizes: Any) -> Case:
    dtype, layout = sizes["dtype"], sizes["layout"]
    k = whole_blocks(k, dtype)
    w, x = draw((experts, m, k), dtype), draw((tokens, 1 if sizes["shared"] else slots, k), sizes["x_dtype"])
    ids = draw((tokens, slots), "i32", 0, experts - 1)
    w, x = _operands_of_kind(sizes["values"], draw, w, x, LARGEST_FACTOR)
    return arranged_case(_mul_mat_vec_id(*all_arranged([w, x, ids], layout)), layout)


mul_mat_vec_id = library_op(
    library_kernel(
        "mul_mat_vec_id", views="w x ids dst", shapes="x dst", workgroups=lambda a: a.dst.size, local_size=64
    ),
    _mul_mat_vec_id,
    library_family(
        _expert_case,
        k=(1, 2048),
        m=(1, 32),
        experts=(1, 16),
        slots=(1, 8),
        tokens=(1, 4),
        shared=[True, False],
        dtype=WEIGHT_CHOICES,
        layout=LAYOUTS,
        x_dtype=["f32", "f16"],
    ),
    WEIGHTS,
    probe={"k": 131, "m": 6, "experts": 5, "slots": 4, "tokens": 3, "dtype": "f32", "x_dtype": "f32"},
    edges=[
        *({"dtype": "f32", size: 0} for size in ("tokens", "slots", "m", "k")),
        {"dtype": "f32", "k": 3, "m": 2, "experts": 512, "slots": 10},
    ],
    large=[
        {"dtype": "f32", "m": GROUPS_PER_AXIS // 8 + 2, "k": 3, "slots": 8, "tokens": 1},
        {"dtype": "q4_k", "experts": 128, "slots": 8, "tokens": 1, "m": 768, "k": 2048},
    ],
    tuned=tuned_vectors.mul_mat_vec_id,
)


def _mul_mat_id(w: Any, x: Any, ids: Any) -> Problem:
    """`mul_mat_vec_id` for many tokens: the shader decodes an expert's weights once for several of them.

    Parameters
    ----------
    w : array_like or Tensor
        The experts' weights, floats or quantized, of shape (experts, rows, k).
    x : array_like or Tensor
        Of shape (tokens, slots, k), or (tokens, 1, k) if a token's slots share one vector.
    ids : array_like of int
        The expert of each slot, of shape (tokens, slots).

    Examples
    --------
    >>> vkkit.ops.mul_mat_id([[[1, 2]], [[3, 4]]], [[[1, 10]], [[1, 0]]], [[1], [0]]).tolist()
    [[[43.0]], [[1.0]]]
    """
    return expert_problem(w, x, ids, products)


mul_mat_id = library_op(
    library_kernel(
        "mul_mat_id",
        views="w x ids dst",
        shapes="w ids",
        workgroups=lambda a: math.ceil(rows_of(a.w) / a.local_size[0]) if a.dst.size else 0,
        local_size=64,
    ),
    _mul_mat_id,
    library_family(
        _expert_case,
        k=(1, 256),
        m=(1, 70),
        experts=(1, 8),
        slots=(1, 4),
        tokens=(1, 24),
        shared=[True, False],
        dtype=["f16", "f32", "q4_0"],
        layout=LAYOUTS,
        x_dtype=["f32", "f16"],
    ),
    WEIGHTS,
    probe={"k": 35, "m": 15, "experts": 5, "slots": 3, "tokens": 11, "dtype": "f32", "x_dtype": "f32"},
    edges=[
        *({"dtype": "f32", size: 0} for size in ("tokens", "slots", "m", "k")),
        {"dtype": "f32", "k": 3, "m": 2, "experts": 512, "slots": 10},  # most experts get no token
        {"dtype": "f32", "k": 3, "m": 2, "experts": 1, "slots": 1, "tokens": 513},  # one gets all
    ],
    large=[{"dtype": "f32", "m": 8 * GROUPS_PER_AXIS + 1, "experts": 8, "k": 1, "slots": 1, "tokens": 2}],
)


def _mul_mat(w: Any, x: Any, precise: bool = False) -> Problem:
    """`x @ w.T` in f32. Neighbouring batches of `x` may share a matrix.

    With f16 or quantized weights, a device with cooperative matrices rounds both operands to f16 and sums
    in f32, unless `precise` is set or `x` is outside f16's range.

    Parameters
    ----------
    x : array_like or Tensor
        Of shape (k,) or (*batches, vectors, k), for `w` of shape (*batches, rows, k).
    precise : bool
        Never round the operands to f16.

    Examples
    --------
    >>> vkkit.ops.mul_mat([[1, 2], [3, 4]], [[1, 10], [1, 0]]).tolist()
    [[21.0, 43.0], [1.0, 3.0]]
    """
    w, x = weights("w", w, (2, MAX_AXES)), floats("x", x, (1, MAX_AXES))
    narrow = not precise and w.dtype not in ("f32", "bf16") and suits_f16(x)
    problem = matrix_problem(w, x, products_of_halves if narrow else products)
    return replace(problem, given={"f16_operands": narrow})


def _matrix_unit(a: Any) -> MatrixShape | None:
    """The largest multiplication of f16 into f32 that the device has and that fits a tile evenly."""
    fitting = (shape for shape in f16_matrix_shapes(a.device) if not any(TILE % side for side in shape[:3]))
    return max(fitting, default=None)


def _cooperative(a: Any) -> bool:
    """Whether the plain shader uses cooperative matrices for this case and device."""
    supported = "computeFullSubgroups" in a.device.features and _matrix_unit(a) is not None
    return supported and getattr(a, "f16_operands", False)


def _unit_side(side: str, a: Any) -> int:
    return getattr(_matrix_unit(a), side, TILE)


def _tile_count(a: Any) -> int:
    rows, vectors, *batches = shape_of(a.dst)
    return math.prod([math.ceil(rows / a.TILE), math.ceil(vectors / a.TILE), *batches])


def _matrix_case(draw: Draw, precise: bool, **sizes: Any) -> Case:
    limit = LARGEST_FACTOR if precise else float(np.finfo(np.float16).max)
    return _product_case(partial(_mul_mat, precise=precise), draw, limit=limit, **sizes)


mul_mat = library_op(
    library_kernel(
        "mul_mat",
        views="w x dst",
        shapes="w dst",
        workgroups=_tile_count,
        constants={"TILE": TILE, **{side.upper(): partial(_unit_side, side) for side in "mnk"}},
    ).replace(defines={"COOPERATIVE": _cooperative}, full_subgroups=lambda a: bool(a.COOPERATIVE)),
    _mul_mat,
    library_family(
        _matrix_case,
        k=(1, 1024),
        m=(1, 100),
        n=(1, 100),
        dtype=["f16", "f32"],
        x_dtype=["f32", "f16"],
        precise=[False, True],
        batch=["none", "batched", "broadcast"],
        layout=LAYOUTS,
    ),
    WEIGHTS,
    probe={"k": 35, "m": 11, "n": 9, "dtype": "f16", "x_dtype": "f32"},
    edges=[
        *({"dtype": dtype, "m": 64, "n": 77, "k": 77, "batch": "12"} for dtype in ("f16", "f32")),
        *({size: 0} for size in "mkn"),
        {"dtype": "q4_k", "precise": True, "batch": "broadcast", "layout": "strided"},
        {"dtype": "q8_0", "x_dtype": "bf16", "m": 33, "n": 65, "layout": "misaligned"},
    ],
    large=[{"m": TILE * GROUPS_PER_AXIS + 1, "n": 1, "k": 1}, {"m": 1024, "n": 512, "k": 4096}],
    tuned=tuned_matrices.mul_mat,
)

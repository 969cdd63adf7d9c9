"""The mat-vec ops and mul_mat."""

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
from vkkit.model.family import Family
from vkkit.ops.layouts import LAYOUTS, WEIGHT_CHOICES, arranged, arranged_case, whole_blocks
from vkkit.ops.op import library_op
from vkkit.ops.operands import BLOCKS, MAX_AXES, WEIGHTS, choice, floats, indices, weights
from vkkit.ops.precision import DIVISION, FLUSH, ULP, Reference, peak, repeated, sum_error, wide
from vkkit.ops.problem import Problem, ProblemMaker
from vkkit.ops.requirements import f16_matrix_shapes
from vkkit.ops.shader import GROUPS_PER_AXIS, library_kernel, shape_of
from vkkit.ops.tuned import matrices as tuned_matrices
from vkkit.ops.tuned import vectors as tuned_vectors
from vkkit.runtime.description import MatrixShape
from vkkit.tensor.tensor import Tensor, blocks_of, byte_count, empty
from vkkit.tensor.types import Array

MAX_COLUMNS = 8
TILE = 32
Q8_BLOCK, Q8_LARGEST, Q8_SMALLEST_PEAK = 32, 127, 2.0**-100  # as in <vkkit/q8.glsl>
# For each batch axis: how many matrices w has, and how many batches of x share each.
BATCHES = {"none": ((), ()), "batched": ((2, 3), (1, 1)), "broadcast": ((2, 2), (2, 3)), "12": ((12,), (1,))}


def _products(w: Array, x: Array) -> Reference:
    """The reference for x @ w.T, where NumPy can broadcast the batches."""
    terms, columns = w.shape[-1], w.swapaxes(-1, -2)
    magnitudes = np.abs(x) @ np.abs(columns)
    return Reference(x @ columns, atol=(sum_error(terms) + ULP) * peak(magnitudes) + (terms + 1) * FLUSH)


def _require_same_length(w: Tensor, x: Tensor) -> None:
    if w.shape[-1] != x.shape[-1]:
        raise UsageError(f"the rows of w {w.shape} and of x {x.shape} must have the same length")


def _matrix_problem(
    w: Tensor, x: Tensor, products: Callable[[Array, Array], Reference] = _products
) -> Problem:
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
        return products(matrices, wide(x))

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
    w, x = weights("w", w, (2, MAX_AXES)), floats("x", x, (1, MAX_AXES))
    if shape_of(x)[1] > MAX_COLUMNS:
        raise UsageError(f"x {x.shape} has more than {MAX_COLUMNS} vectors in a batch; use mul_mat")
    return _matrix_problem(w, x)


def draw_operands(draw: Draw, m: int, k: int, n: int, dtype: str, x_dtype: str, batch: str) -> list[Any]:
    """Weights of m rows and n vectors, all of length k, in one of the BATCHES."""
    matrices, sharing = choice("batch", batch, BATCHES)
    k = whole_blocks(k, dtype)
    vectors = (*map(math.prod, zip(matrices, sharing, strict=True)), n, k)
    return [draw((*matrices, m, k), dtype), draw(vectors, x_dtype)]


def _product_case(problem_of: ProblemMaker, draw: Draw, layout: str, **sizes: Any) -> Case:
    w, x = (arranged(operand, layout) for operand in draw_operands(draw, **sizes))
    return arranged_case(problem_of(w, x), layout)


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
    Family(
        partial(_product_case, _mul_mat_vec),
        k=(1, 4096),
        m=(1, 64),
        n=list(range(1, MAX_COLUMNS + 1)),
        dtype=WEIGHT_CHOICES,
        x_dtype=["f32", "f16"],
        batch=["none", "batched", "broadcast"],
        layout=LAYOUTS,
    ),
    WEIGHTS,
    edges=[
        *({"dtype": "f16", "m": 1056, "k": k} for k in (67, 193)),
        *({"dtype": "f32", size: 0} for size in "mkn"),
        {"dtype": "f32", "k": 14_336, "n": 8, "x_dtype": "bf16"},
        *({"dtype": dtype, "m": 5, "n": 3, "batch": "broadcast", "layout": "strided"} for dtype in WEIGHTS),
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
    return _matrix_problem(w, x, partial(_products_of_q8, _largest_minimum(w)))


def _largest_minimum(w: Tensor) -> float:
    """The largest minimum that a q4_k group can subtract from its weights, or 0 for another type.

    The tuned shader sums codes and minimums apart. The sums can cancel, so the tolerance grows with this.
    """
    if w.dtype != "q4_k":
        return 0.0
    offsets = np.ascontiguousarray(blocks_of(w)[..., 2:4]).view(np.float16)
    return 63 * peak(offsets)


def _products_of_q8(minimum: float, w: Array, x: Array) -> Reference:
    """The reference with x rounded to 8 bits. An element very near a tie may round either way."""
    blocks = x.reshape(*x.shape[:-1], x.shape[-1] // Q8_BLOCK, Q8_BLOCK)
    peaks = np.abs(blocks).max(axis=-1, keepdims=True)
    steps = np.where(peaks < Q8_SMALLEST_PEAK, 0, peaks / Q8_LARGEST)
    counts = np.divide(blocks, steps, out=np.zeros_like(blocks), where=steps > 0)
    near_a_tie = np.abs(np.abs(counts) % 1 - 0.5) <= (DIVISION + 3 * ULP) * np.abs(counts)
    rounded = (np.rint(counts) * steps).reshape(x.shape)
    exact = _products(w, rounded)
    ties = (near_a_tie * steps).reshape(x.shape) @ np.abs(w.swapaxes(-1, -2))
    cancelled = 3 * ULP * minimum * peak(np.abs(rounded).sum(axis=-1))
    return replace(exact, atol=exact.atol + peak(ties) + cancelled)


_Q8_SIZES = {**mul_mat_vec.family.sizes, "dtype": ["q4_0", "q8_0", "q4_k"]}
mul_mat_vec_q8 = library_op(
    library_kernel(
        "mul_mat_vec_q8", views="w x dst", shapes="w dst", workgroups=lambda a: a.dst.size, local_size=32
    ),
    _mul_mat_vec_q8,
    Family(partial(_product_case, _mul_mat_vec_q8), **_Q8_SIZES),
    BLOCKS,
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
        vectors, values, atol = repeated(wide(x), (tokens, slots, k)), np.empty(result.shape), 0.0
        for expert in experts:
            found = _products(wide(w[expert]), vectors[picks == expert])
            values[picks == expert], atol = found.values, max(atol, found.atol)
        return Reference(values, atol=atol)

    read = experts.size * byte_count(w, rows * k) + x.nbytes + ids.nbytes
    return Problem({"w": w, "x": x, "ids": ids}, result, reference, 2 * result.size * k, read)


def _expert_case(
    draw: Draw, k: int, m: int, experts: int, slots: int, tokens: int, shared: bool, dtype: str, layout: str
) -> Case:
    k = whole_blocks(k, dtype)
    w, x = draw((experts, m, k), dtype), draw((tokens, 1 if shared else slots, k))
    ids = draw((tokens, slots), "i32", 0, experts - 1)
    return arranged_case(_mul_mat_vec_id(*(arranged(tensor, layout) for tensor in (w, x, ids))), layout)


mul_mat_vec_id = library_op(
    library_kernel(
        "mul_mat_vec_id", views="w x ids dst", shapes="x dst", workgroups=lambda a: a.dst.size, local_size=64
    ),
    _mul_mat_vec_id,
    Family(
        _expert_case,
        k=(1, 2048),
        m=(1, 32),
        experts=(1, 16),
        slots=(1, 8),
        tokens=(1, 4),
        shared=[True, False],
        dtype=WEIGHT_CHOICES,
        layout=LAYOUTS,
    ),
    WEIGHTS,
    edges=[{"dtype": "f32", size: 0} for size in ("tokens", "slots", "m", "k")],
    large=[
        {"dtype": "f32", "m": GROUPS_PER_AXIS // 8 + 2, "k": 3, "slots": 8, "tokens": 1},
        {"dtype": "q4_k", "experts": 128, "slots": 8, "tokens": 1, "m": 768, "k": 2048},
    ],
    tuned=tuned_vectors.mul_mat_vec_id,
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
    narrow = not precise and w.dtype not in ("f32", "bf16") and _suits_f16(x)
    problem = _matrix_problem(w, x, _products_of_halves if narrow else _products)
    return replace(problem, given={"f16_operands": narrow})


def _suits_f16(x: Tensor) -> bool:
    """Whether the largest magnitude is a normal f16, so that rounding x to f16 loses only f16's precision."""
    info = np.finfo(np.float16)
    return float(info.smallest_normal) <= peak(x.numpy()) <= float(info.max)


def _products_of_halves(w: Array, x: Array) -> Reference:
    """The reference, with a tolerance that also covers rounding w, x or both to f16."""
    exact = _products(w, x)
    w_lost, x_lost = (operand.astype(np.float16) - operand for operand in (w, x))
    pairs = (w_lost, x), (w, x_lost), (w_lost, x_lost)
    effect = sum(np.abs(vectors @ matrix.swapaxes(-1, -2)) for matrix, vectors in pairs)
    return replace(exact, atol=exact.atol + peak(effect))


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
    return _product_case(partial(_mul_mat, precise=precise), draw, **sizes)


mul_mat = library_op(
    library_kernel(
        "mul_mat",
        views="w x dst",
        shapes="w dst",
        workgroups=_tile_count,
        constants={"TILE": TILE, **{side.upper(): partial(_unit_side, side) for side in "mnk"}},
    ).replace(defines={"COOPERATIVE": _cooperative}, full_subgroups=lambda a: bool(a.COOPERATIVE)),
    _mul_mat,
    Family(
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
    edges=[
        *({"dtype": dtype, "m": 64, "n": 77, "k": 77, "batch": "12"} for dtype in ("f16", "f32")),
        *({size: 0} for size in "mkn"),
        {"dtype": "q4_k", "precise": True, "batch": "broadcast", "layout": "strided"},
        {"dtype": "q8_0", "x_dtype": "bf16", "m": 33, "n": 65, "layout": "misaligned"},
    ],
    large=[{"m": TILE * GROUPS_PER_AXIS + 1, "n": 1, "k": 1}, {"m": 1024, "n": 512, "k": 4096}],
    tuned=tuned_matrices.mul_mat,
)

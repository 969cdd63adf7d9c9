"""dequantize and get_rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.ops.families import library_family
from vkkit.ops.layouts import (
    LAYOUTS,
    WEIGHT_CHOICES,
    all_arranged,
    arranged,
    arranged_case,
    spread,
    whole_blocks,
)
from vkkit.ops.op import library_op
from vkkit.ops.operands import MAX_AXES, WEIGHTS, choice, indices, weights
from vkkit.ops.precision import Reference
from vkkit.ops.problem import Problem
from vkkit.ops.shader import library_kernel
from vkkit.ops.values import LARGEST, of_kind
from vkkit.tensor.tensor import Shape, byte_count, empty

# The batch axes of w, and those of ids.
_BATCHES: dict[str, tuple[Shape, Shape]] = {
    "none": ((), ()),
    "batched": ((2, 3), (2, 3)),
    "shared": ((), (3,)),
}


def _dequantize(w: Any) -> Problem:
    """Weights of any type as f32, equal to what the gguf package gives.

    Examples
    --------
    >>> vkkit.ops.dequantize(vkkit.quantize(np.full(32, 127.0), "q8_0"))[:2].tolist()
    [127.0, 127.0]
    """
    w = weights("w", w)
    return Problem({"w": w}, empty(w.shape), lambda: Reference(w.numpy()))


def _dequantize_case(draw: Draw, k: int, rows: int, dtype: str, layout: str, values: str) -> Case:
    w = of_kind(values, draw, draw((*spread(rows, 3), whole_blocks(k, dtype)), dtype), LARGEST)
    return arranged_case(_dequantize(arranged(w, layout)), layout)


dequantize = library_op(
    library_kernel("dequantize", views="w dst", shapes="dst"),
    _dequantize,
    library_family(_dequantize_case, k=(1, 4096), rows=(1, 64), dtype=WEIGHT_CHOICES, layout=LAYOUTS),
    WEIGHTS,
    probe={"k": 67, "rows": 30, "dtype": "f32"},
    edges=[
        {"rows": 0},
        *(
            {"dtype": dtype, "k": 512, "rows": 30, "layout": "strided", "values": "magnitudes"}
            for dtype in WEIGHTS
        ),
    ],
    large=[{"k": 4096, "rows": 2049}],
)


def _get_rows(w: Any, ids: Any) -> Problem:
    """`w[ids]` as f32. If `w` has batch axes, `ids` has the same ones, and picks within each batch.

    Parameters
    ----------
    ids : array_like of int
        The indices of the rows to take. Each is checked against the number of rows.

    Examples
    --------
    >>> vkkit.ops.get_rows([[1, 2], [3, 4]], [1, 0]).tolist()
    [[3.0, 4.0], [1.0, 2.0]]
    """
    w = weights("w", w, (2, MAX_AXES))
    ids = indices("ids", ids, (0, MAX_AXES - 1), w.shape[-2])
    if w.ndim > 2 and (not ids.ndim or ids.shape[:-1] != w.shape[:-2]):
        raise UsageError(f"ids {ids.shape} must have the batch axes of w {w.shape}, and then one more")
    result = empty((*ids.shape, w.shape[-1]))

    def reference() -> Reference:
        # Row by row, so that a large table is not decoded whole.
        picked = [w[(*at[: w.ndim - 2], row)].numpy() for at, row in np.ndenumerate(ids.numpy())]
        return Reference(np.array(picked, np.float32).reshape(result.shape))

    return Problem(
        {"w": w, "ids": ids}, result, reference, bytes_read=byte_count(w, result.size) + ids.nbytes
    )


def _get_rows_case(
    draw: Draw, k: int, rows: int, picks: int, dtype: str, batch: str, layout: str, values: str
) -> Case:
    w_batches, id_batches = choice("batch", batch, _BATCHES)
    w = of_kind(values, draw, draw((*w_batches, rows, whole_blocks(k, dtype)), dtype), LARGEST)
    ids = draw((*id_batches, picks), "i32", 0, rows - 1)
    return arranged_case(_get_rows(*all_arranged([w, ids], layout)), layout)


get_rows = library_op(
    library_kernel("get_rows", views="w ids dst", shapes="dst"),
    _get_rows,
    library_family(
        _get_rows_case,
        k=(1, 2048),
        rows=(1, 100),
        picks=(1, 32),
        dtype=WEIGHT_CHOICES,
        batch=list(_BATCHES),
        layout=LAYOUTS,
    ),
    WEIGHTS,
    probe={"k": 67, "rows": 9, "picks": 4, "dtype": "f32"},
    edges=[
        {"picks": 0},
        {"dtype": "f32", "k": 2, "rows": 151_936},  # a vocabulary
        *(
            {"dtype": dtype, "batch": batch, "layout": "misaligned"}
            for dtype in ("f16", "q4_0")
            for batch in _BATCHES
        ),
    ],
    large=[{"dtype": "f16", "k": 4096, "picks": 2049}],
)

"""set_rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.ops.families import library_family
from vkkit.ops.layouts import LAYOUTS, PORTABLE_FLOATS, all_arranged
from vkkit.ops.op import library_op
from vkkit.ops.operands import FLOATS, MAX_AXES, choice, floats, indices
from vkkit.ops.precision import Reference, repeated, wide
from vkkit.ops.problem import Problem
from vkkit.ops.shader import library_kernel, shape_of
from vkkit.ops.values import LARGEST, of_kind
from vkkit.tensor.tensor import Shape, byte_count
from vkkit.tensor.types import Array

# The batch axes of the table and of x, and those of ids.
BATCHES: dict[str, tuple[Shape, Shape]] = {
    "none": ((), ()),
    "batched": ((2, 3), (2, 3)),
    "repeated": ((6, 4), (3, 2)),
}


def _set_rows(table: Any, x: Any, ids: Any) -> Problem:
    """`table` with `table[ids] = x`, as a token's keys and values enter the cache. It is updated in place.

    Parameters
    ----------
    table : array_like or Tensor
        Floats of shape (*batches, rows, columns). The result has its type and layout, so `dst` is not taken.
    x : array_like or Tensor
        Of shape (*batches, picks, columns).
    ids : array_like of int
        Of shape (picks,), or with batch axes that divide those of `x`. No row may be named twice.

    Examples
    --------
    >>> vkkit.ops.set_rows(np.zeros((3, 2)), [[1, 2]], [1]).tolist()
    [[0.0, 0.0], [1.0, 2.0], [0.0, 0.0]]
    """
    table, x = floats("table", table, (2, MAX_AXES)), floats("x", x, (2, MAX_AXES))
    if (*x.shape[:-2], x.shape[-1]) != (*table.shape[:-2], table.shape[-1]):
        raise UsageError(f"x {x.shape} must have the batch axes and the columns of the table {table.shape}")
    ids = indices("ids", ids, (1, x.ndim - 1), table.shape[-2])
    (picks, *batches), (_, rows, *x_batches) = shape_of(ids), shape_of(x)
    if picks != rows or any(n % m if m else n for m, n in zip(batches, x_batches, strict=False)):
        raise UsageError(f"ids {ids.shape} needs one for each row of x {x.shape}, in batches that divide x's")
    if (np.diff(np.sort(ids.numpy())) == 0).any():
        raise UsageError("ids names a row twice, so the result would depend on the order of the writes")

    def reference() -> Reference:
        values = wide(table)
        np.put_along_axis(values, repeated(ids.numpy(), x.shape[:-1]).astype(int)[..., None], wide(x), -2)
        return Reference(values)

    return Problem({"x": x, "ids": ids}, table, reference, bytes_written=byte_count(table, x.size))


def distinct_rows(draw: Draw, shape: Shape, rows: int) -> Array:
    """Ids below `rows`, of which none repeats along the last axis."""
    return np.argsort(draw((*shape[:-1], rows)))[..., : shape[-1]].astype(np.int32)


def _set_rows_case(
    draw: Draw, columns: int, picks: int, spare: int, dtype: str, layout: str, values: str, **sizes: Any
) -> Case:
    batches, id_batches = choice("batch", sizes["batch"], BATCHES)
    x = draw((*batches, picks, columns), sizes["x_dtype"])
    x = of_kind(values, draw, x, 65504 if dtype == "f16" else LARGEST)
    table = draw((*batches, picks + spare, columns), dtype, 2, 3)
    ids = distinct_rows(draw, (*id_batches, picks), picks + spare)
    return _set_rows(*all_arranged([table, x, ids], layout)).case()


set_rows = library_op(
    library_kernel(
        "set_rows",
        views="x ids dst",
        shapes="x ids",
        workgroups=lambda a: math.ceil(a.x.size / a.local_size[0]),
    ),
    _set_rows,
    library_family(
        _set_rows_case,
        columns=(1, 1024),
        picks=(1, 16),
        spare=(0, 40),  # the rows of the table that stay
        dtype=PORTABLE_FLOATS[::-1],
        x_dtype=PORTABLE_FLOATS,
        batch=list(BATCHES),
        layout=LAYOUTS,
    ),
    FLOATS,
    probe={"columns": 67, "picks": 5, "spare": 4, "x_dtype": "f32"},
    edges=[{"picks": 0}, {"columns": 2, "spare": 131_072}, {"dtype": "bf16", "values": "landmarks"}],
    large=[{"columns": 4096, "picks": 2049}],
)

"""What the ops that give each row to one workgroup have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.ops.families import Sizes, library_family
from vkkit.ops.layouts import PORTABLE_FLOATS, WITH_IN_PLACE, arranged, arranged_case, spread
from vkkit.ops.op import Op, library_op
from vkkit.ops.operands import FLOATS
from vkkit.ops.problem import ProblemMaker
from vkkit.ops.shader import GROUPS_PER_AXIS, library_kernel, rows_of
from vkkit.ops.values import WHOLE_RANGE, of_kind

ROW_SIZES = {"columns": (1, 8192), "rows": (1, 128), "dtype": PORTABLE_FLOATS, "layout": WITH_IN_PLACE}
EMPTY_ROWS = {"rows": 3, "columns": 0}
ROW_EDGES: list[Sizes] = [
    {"rows": 0, "columns": 5},
    {"rows": 513, "columns": 32},
    {"rows": 32, "columns": 513},
    {"rows": 1, "columns": 151_936, "values": "integers"},  # a vocabulary
    {"rows": 2, "columns": 70_001, "values": "sparse"},  # long, and yet each element counts
]
ROW_PROBE = {"rows": 60, "columns": 259}
FOLDED_ROWS = [{"rows": GROUPS_PER_AXIS + 6, "columns": 3}]  # more workgroups than one axis of a grid holds


def row_op(
    name: str,
    problem_of: ProblemMaker,
    limit: float,
    edges: Sequence[Sizes] = (),
    tuned: Callable[[Op], Op] | None = None,
    f16_limit: float = WHOLE_RANGE,
    **parameters: Any,
) -> Op:
    """An op of one tensor with magnitudes up to `limit`, and with the choices for each of its parameters."""

    def make(
        draw: Draw, columns: int, rows: int, dtype: str, layout: str, values: str, **chosen: Any
    ) -> Case:
        x = draw((*spread(rows, 3), columns), dtype, -3, 4)
        x = of_kind(values, draw, x, f16_limit if dtype == "f16" else limit)
        return arranged_case(problem_of(arranged(x, layout), **chosen), layout)

    kernel = library_kernel(name, views="x dst", shapes="x", workgroups=lambda a: rows_of(a.x))
    family, edges = library_family(make, **ROW_SIZES, **parameters), [*ROW_EDGES, *edges]
    return library_op(
        kernel, problem_of, family, FLOATS, probe=ROW_PROBE, edges=edges, large=FOLDED_ROWS, tuned=tuned
    )

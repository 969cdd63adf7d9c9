"""What the ops that give each row to one workgroup have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.ops.layouts import PORTABLE_FLOATS, WITH_IN_PLACE, arranged, arranged_case, spread
from vkkit.ops.op import Op, Sizes, library_op
from vkkit.ops.operands import FLOATS
from vkkit.ops.problem import ProblemMaker
from vkkit.ops.shader import GROUPS_PER_AXIS, library_kernel, rows_of

ROW_SIZES = {"columns": (1, 8192), "rows": (1, 128), "dtype": PORTABLE_FLOATS, "layout": WITH_IN_PLACE}
EMPTY_ROWS = {"rows": 3, "columns": 0}
ROW_EDGES: list[Sizes] = [
    {"rows": 0, "columns": 5},
    {"rows": 513, "columns": 32},
    {"rows": 32, "columns": 513},
    {"rows": 1, "columns": 151_936},  # a vocabulary
    *({"rows": 30, "columns": 129, "layout": layout} for layout in WITH_IN_PLACE),
]
FOLDED_ROWS = [{"rows": GROUPS_PER_AXIS + 2, "columns": 3}]  # more workgroups than one axis of a grid holds


def row_op(
    name: str, problem_of: ProblemMaker, edges: Sequence[Sizes] = (), tuned: Callable[[Op], Op] | None = None
) -> Op:
    """An op of one tensor."""

    def make(draw: Draw, columns: int, rows: int, dtype: str, layout: str) -> Case:
        x = draw((*spread(rows, 3), columns), dtype, -3, 4)
        return arranged_case(problem_of(arranged(x, layout)), layout)

    kernel = library_kernel(name, views="x dst", shapes="x", workgroups=lambda a: rows_of(a.x))
    family, edges = Family(make, **ROW_SIZES), [*ROW_EDGES, *edges]
    return library_op(kernel, problem_of, family, FLOATS, edges=edges, large=FOLDED_ROWS, tuned=tuned)

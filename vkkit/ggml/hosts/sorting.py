"""argsort and top_k, for rows that one workgroup holds. ggml gives longer ones several dispatches."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from vkkit import ops
from vkkit.errors import UsageError
from vkkit.ggml.host import Host, Needs
from vkkit.ggml.op import GgmlOp, Recipe, ggml_op
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.ops.op import problem_maker
from vkkit.ops.shader import rows_of
from vkkit.ops.values import LARGEST, ORDINARY, of_kind

_LONGEST = 1024
_NEEDS = {"x": Needs("f32"), "dst": Needs("i32")}
_VALUES = [ORDINARY, "integers", "magnitudes"]
# Each power of two is a pipeline of its own, so a family's rows keep to a few.
_SIZES = {"columns": [60, 1, 8, 129, 1024], "rows": (1, 16), "values": _VALUES}
_TYPICAL = {"rows": 512}


def _bits(count: int) -> int:
    """The exponent of the next power of two."""
    return (max(count, 1) - 1).bit_length()


def _one_group_per_row(host: Host, bits: Callable[[Any], int]) -> Callable[[Any], list[int]]:
    def groups(a: Any) -> list[int]:
        if 1 << bits(a) > _LONGEST:
            raise UsageError(
                f"{host.name} would need more than one workgroup of {_LONGEST} for x {a.x.shape}"
            )
        return [1, min(rows_of(a.x), a.device.limits.workgroup_count[1])]

    return groups


def _argsort(host: Host) -> GgmlOp:
    def bits(a: Any) -> int:
        return _bits(a.x.shape[-1])

    kernel = host.dispatch(
        buffers={"data_a": "x", "data_d": "dst"},
        push={
            "ncols": lambda a: a.x.shape[-1],
            "ncols_padded": lambda a: 1 << bits(a),
            **dict.fromkeys(("ncols_padded_log2", "outer_end"), bits),
            "nrows": lambda a: rows_of(a.x),
            "order": lambda a: int(a.descending),
            **dict.fromkeys(("outer_start", "inner_start"), 0),
            "inner_end": 100,  # stands for all
        },
        tensors=_NEEDS,
        groups=_one_group_per_row(host, bits),
        constants={"BLOCK_SIZE": lambda a: 1 << bits(a), "NCOLS_PADDED_LOG2": bits},
        robust=False,
    )

    def make(draw: Draw, columns: int, rows: int, values: str, descending: bool) -> Case:
        return ops.argsort.case(of_kind(values, draw, draw((rows, columns)), LARGEST), descending)

    family = Family(make, **_SIZES, descending=[False, True])
    return ggml_op(host, kernel, problem_maker(ops.argsort), family, _TYPICAL)


def _top_k(host: Host, method: str) -> GgmlOp:
    width = host.device.subgroup_size

    def bits(a: Any) -> int:
        return max(_bits(a.x.shape[-1]), int(a.dst.shape[-1]).bit_length(), _bits(width))

    by_subgroups = method == "nary_search"
    sizes = {"SUBGROUP_SIZE": width, "SUBGROUP_SIZE_LOG2": _bits(width)}
    kernel = host.dispatch(
        buffers={"data_a": "x", "data_d": "dst"},
        push={
            **dict.fromkeys(("orig_ncols", "ncols_input"), lambda a: a.x.shape[-1]),
            **dict.fromkeys(("k", "ncols_output"), lambda a: a.dst.shape[-1]),
            "nrows": lambda a: rows_of(a.x),
            **dict.fromkeys(("first_pass", "last_pass"), 1),
        },
        tensors=_NEEDS,
        groups=_one_group_per_row(host, bits),
        constants={
            "BLOCK_SIZE": lambda a: 1 << bits(a),
            **(sizes if by_subgroups else {"NCOLS_PADDED_LOG2": bits}),
        },
        robust=False,
        **(host.whole_subgroups if by_subgroups else {}),
    )

    def make(draw: Draw, columns: int, rows: int, values: str, share: float) -> Case:
        return ops.top_k.case(
            of_kind(values, draw, draw((rows, columns)), LARGEST), math.ceil(share * columns)
        )

    family = Family(make, **_SIZES, share=[0.1, 0.001, 0.45])  # k, as a share of a row
    return ggml_op(host, kernel, problem_maker(ops.top_k), family, _TYPICAL)


RECIPES: dict[str, Recipe] = {"argsort_f32": _argsort, "topk_(?P<method>argsort|nary_search)_f32": _top_k}

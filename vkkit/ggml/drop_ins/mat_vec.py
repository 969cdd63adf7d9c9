"""The drop-ins for mul_mat_vec and mul_mat_vec_id. <vkkit/band.glsl> explains their settings."""

from __future__ import annotations

from dataclasses import dataclass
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
from vkkit.ops.tuned.pieces import FEATURES
from vkkit.tensor.types import tensor_type

_COLUMNS = 2  # the id of ggml's constant
_MOST_COLUMNS = 8
_X_STRIDES = {"f32": (4, 8, 16), "f16": (2, 4, 8), "q8_1": (144,)}  # of the arrays that ggml's shaders see
_KNOWN_FLAGS = 16  # all that `fusion_flags` may have are below this


@dataclass(frozen=True)
class _Form:
    """One way to do one of ggml's pipelines."""

    method: str  # as in mul_mat_vec.comp
    dtype: str
    x_type: str
    columns: int
    experts: bool

    @property
    def pieces(self) -> list[int]:
        """The sizes that a piece may have, with the default first."""
        legacy = self.dtype in ("q4_0", "q8_0")
        if self.method == "FLOATS":
            return [32, 16] if self.columns == 1 else [16, 32]
        return [32] if legacy else [64]

    def rows(self, a: Any) -> Any:
        few = a.stride_d * a.groups[1] < 2048
        return 1 if few or self.method == "SPLIT" else 2 if self.columns == 1 else 4

    def row_lanes(self, a: Any) -> Any:
        return 2

    def teams(self, a: Any) -> Any:
        return 4 if self.method == "SPLIT" else 1

    def local_size(self, a: Any) -> Any:
        useful = ceiling(a.ncols // a.PIECE * a.ROW_LANES, a.SUBGROUP)
        return a.TEAMS * a.SUBGROUP * min(useful, 4)

    def shared_bytes(self, a: Any) -> Any:
        sums = 4 * (a.local_size[0] // a.SUBGROUP) * self.columns * a.ROWS * a.ROW_LANES
        scales = {"q4_k": 2, "q5_k": 2, "q6_k": 4}.get(self.dtype, 1)
        return sums + (3 * a.ncols + 4 * (1 + scales) * (a.ncols // a.PIECE)) * (self.method == "SPLIT")

    def holds(self, a: Any) -> bool:
        batches = a.groups[1] if self.experts else a.base_work_group_y + a.groups[1]
        # Where vectors start: at a whole quad, or at one of the groups in which q8_1 keeps four blocks.
        alignment = 128 if self.x_type == "q8_1" else 4
        return bool(
            a.stride_d > 0
            and a.ncols > 0
            and a.ncols % tensor_type(self.dtype).block_size == 0
            and a.fusion_flags < _KNOWN_FLAGS
            and readable_in_pieces(self.dtype, a.ncols * a.stride_d)
            and readable_in_pieces(self.dtype, a.batch_stride_a)
            and (self.columns == 1 or a.batch_stride_b == a.ncols)
            and (a.batch_stride_b % alignment == 0 or (batches * self.columns == 1 and not self.experts))
            and (
                a.stride_b % alignment == 0
                if self.experts
                else spans_under_2_gib(a, self.dtype, batches, a.ncols * a.stride_d)
                and batches * self.columns * a.batch_stride_b < 2**29
            )
            and a.SUBGROUP % a.ROW_LANES == 0
            and a.local_size[0] % (a.TEAMS * a.SUBGROUP) == 0
            and fits_device(a, _grid(a), self.shared_bytes(a))
        )


def _band(a: Any) -> Any:
    return a.TEAMS * a.ROW_LANES * a.ROWS


def _grid(a: Any) -> tuple[Any, Any, int]:
    return ceiling(a.stride_d, _band(a)), a.groups[1], 1


def _drop_in(pipeline: Pipeline, form: _Form) -> DropIn:
    subgroup = pipeline.device.subgroup_size
    defines = {
        "METHOD": form.method,
        "X_TYPE": "f16" if form.x_type == "f16" else "f32",
        "EXPERTS": int(form.experts),
        "PIECE": form.pieces[0],
        "SUBNORMALS": int(pipeline.keeps_subnormals),
    }
    constants = {
        0: form.local_size,
        "ROWS": form.rows,
        "ROW_LANES": form.row_lanes,
        "TEAMS": form.teams,
        "PREFETCH": True,
        "COLUMNS": form.columns,
        "SUBGROUP": subgroup,
        "LENGTH": lambda a: a.ncols,
        "RAGGED": lambda a: a.stride_d % _band(a) != 0,
        "ONE_STEP": lambda a: a.ncols // a.PIECE * a.ROW_LANES * a.TEAMS <= a.local_size[0],
        "BATCHED": form.experts or (lambda a: a.base_work_group_y + a.groups[1] > 1),
    }
    kernel = pipeline.weights_kernel(
        "mul_mat_vec", form.dtype, defines=defines, constants=constants, groups=_grid
    ).replace(name=f"mul_mat_vec ({form.method.lower()})")
    space = {
        "local_size_x": [subgroup * count for count in (4, 8, 2, 16, 1)],
        "ROWS": [2, 4, 1],
        "ROW_LANES": [2, 4, 1],
        "TEAMS": [4, 8, 2, 1] if form.method == "SPLIT" else [1],
        "PIECE": form.pieces,
    }
    return DropIn(kernel, form.holds, space, (lambda s: s.local_size_x % (s.TEAMS * subgroup) == 0,))


def _mat_vec(pipeline: Pipeline, dtype: str, x_type: str | None, experts: str | None) -> list[DropIn]:
    x_type, columns = x_type or "f32", pipeline.constant(_COLUMNS)
    strides = [[tensor_type(dtype).block_bytes], _X_STRIDES[x_type], *[[4]] * (4 if experts else 3)]
    known = pipeline.pushes(["u32"] * (12 if experts else 13)) and pipeline.binds(strides, written=2)
    if not known or not 1 <= columns <= (1 if experts else _MOST_COLUMNS):
        return []
    if not pipeline.has(*FEATURES, "VK_SUBGROUP_FEATURE_SHUFFLE_BIT"):
        return []
    integers = pipeline.has("shaderIntegerDotProduct")
    if x_type == "q8_1":
        methods = ["Q8_1"] * (integers and dtype != "q6_k")  # a block of x would meet two of q6_k's scales
    else:
        methods = [*["SPLIT"] * (integers and columns == 1), "FLOATS"]
    return [_drop_in(pipeline, _Form(method, dtype, x_type, columns, bool(experts))) for method in methods]


_REDUCTION = "(?:_subgroup|_subgroup_no_shmem)?"
MAKERS = {rf"mul_mat_vec(?P<experts>_id)?_{WEIGHTS}(?:_(?P<x_type>f32|f16|q8_1))?_f32{_REDUCTION}": _mat_vec}

"""The drop-ins for mul_mat_vec and mul_mat_vec_id. <vkkit/band.glsl> explains their settings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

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


class _Band(NamedTuple):
    """How a workgroup shares out its band."""

    teams: int
    subgroups: int  # in a team, if a row has work for so many
    rows: int
    row_lanes: int
    prefetch: bool


# What did best on an H100 with cold weights, by method, by whether a block has 256 weights, and by the most
# vectors that the line is for. Each has the fields of a _Band for a matrix of few, some and many rows.
_FEW_ROWS, _MANY_ROWS, _LONG_ROW = 2048, 6144, 8192
_BANDS = {
    ("SPLIT", True, 1): ((4, 2, 1, 2, True), (8, 1, 1, 2, True), (8, 1, 4, 2, True)),
    ("FLOATS", True, 2): ((1, 8, 2, 2, True), (1, 4, 2, 2, True), (1, 4, 4, 2, True)),
    ("FLOATS", True, 4): ((1, 8, 2, 2, False), (1, 4, 4, 2, False), (1, 4, 4, 2, False)),
    ("FLOATS", True, 8): ((1, 4, 4, 1, False), (1, 4, 4, 2, False), (1, 4, 4, 2, False)),
    ("FLOATS", False, 8): ((1, 8, 4, 1, True), (1, 4, 4, 2, True), (1, 4, 4, 2, True)),
    ("Q8_1", True, 1): ((1, 8, 2, 2, False), (1, 4, 2, 2, False), (1, 4, 2, 2, False)),
    ("Q8_1", True, 4): ((1, 4, 4, 2, True), (1, 4, 4, 2, True), (1, 4, 4, 2, True)),
    ("Q8_1", True, 8): ((1, 4, 4, 2, True), (2, 2, 2, 2, False), (1, 2, 4, 1, True)),
    ("Q8_1", False, 4): ((1, 4, 2, 1, True), (1, 4, 4, 1, True), (1, 4, 2, 1, True)),
    ("Q8_1", False, 8): ((1, 4, 4, 1, True), (1, 4, 4, 1, True), (1, 4, 4, 1, True)),
}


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
        large_blocks = self.dtype.endswith("_k")
        if self.method == "FLOATS":
            return [32, 16] if large_blocks else [16, 32]
        return [64] if large_blocks else [32]

    def band(self, a: Any) -> _Band:
        kind = self.method, self.dtype.endswith("_k")
        few, some, many = next(
            bands for key, bands in _BANDS.items() if key[:2] == kind and self.columns <= key[2]
        )
        rows = a.stride_d * a.groups[1]
        if rows < _FEW_ROWS:
            return _Band(*few)
        return _Band(*(many if rows >= _MANY_ROWS and a.ncols <= _LONG_ROW else some))

    def local_size(self, a: Any) -> Any:
        useful = ceiling(a.ncols // a.PIECE * a.ROW_LANES, a.SUBGROUP)
        return a.TEAMS * a.SUBGROUP * min(useful, self.band(a).subgroups)

    def shared_bytes(self, a: Any) -> Any:
        sums = 4 * (a.local_size[0] // a.SUBGROUP) * self.columns * a.ROWS * a.ROW_LANES
        # Split, x has three bytes for each element, and three floats for each piece.
        return sums + 3 * (a.ncols + 4 * (a.ncols // a.PIECE)) if self.method == "SPLIT" else sums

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


def _band_rows(a: Any) -> Any:
    return a.TEAMS * a.ROW_LANES * a.ROWS


def _grid(a: Any) -> tuple[Any, Any, int]:
    return ceiling(a.stride_d, _band_rows(a)), a.groups[1], 1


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
        "ROWS": lambda a: form.band(a).rows,
        "ROW_LANES": lambda a: form.band(a).row_lanes,
        "TEAMS": lambda a: form.band(a).teams,
        "PREFETCH": lambda a: form.band(a).prefetch,
        "COLUMNS": form.columns,
        "SUBGROUP": subgroup,
        "LENGTH": lambda a: a.ncols,
        "RAGGED": lambda a: a.stride_d % _band_rows(a) != 0,
        "ONE_STEP": lambda a: a.ncols // a.PIECE * a.ROW_LANES * a.TEAMS <= a.local_size[0],
        "BATCHED": form.experts or (lambda a: a.base_work_group_y + a.groups[1] > 1),
    }
    kernel = pipeline.weights_kernel(
        "mul_mat_vec", form.dtype, defines=defines, constants=constants, groups=_grid
    ).replace(name=f"mul_mat_vec ({form.method.lower()})")
    space: dict[str, Sequence[int]] = {
        "local_size_x": [subgroup * count for count in (4, 8, 2, 16, 1)],
        "ROWS": [4, 2, 1],
        "ROW_LANES": [2, 1, 4],
        "TEAMS": [8, 4, 2] if form.method == "SPLIT" else [1, 2],
        "PREFETCH": [True] if form.method == "SPLIT" else [True, False],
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
        # A block of x would meet two of q6_k's scales. ggml uses that variant only on Intel's GPUs.
        methods = ["Q8_1"] if integers and dtype != "q6_k" else []
    else:
        splits = integers and columns == 1 and dtype in ("q4_k", "q5_k")
        methods = ["SPLIT", "FLOATS"] if splits else ["FLOATS"]
    return [_drop_in(pipeline, _Form(method, dtype, x_type, columns, bool(experts))) for method in methods]


_REDUCTION = "(?:_subgroup|_subgroup_no_shmem)?"
MAKERS = {rf"mul_mat_vec(?P<experts>_id)?_{WEIGHTS}(?:_(?P<x_type>f32|f16|q8_1))?_f32{_REDUCTION}": _mat_vec}

"""mul_mat_vec and mul_mat_vec_id, with activations as floats or quantized to q8_1 on the way.

The tables of rows for each workgroup, subgroup widths and workgroup sizes are ggml's, from ggml-vulkan.cpp:
copyright The ggml authors, under the MIT licence. See NOTICE.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from vkkit import ops
from vkkit.errors import UsageError
from vkkit.ggml.epilogues import FUSED_BUFFERS, FUSED_TENSORS, fusion_flags, with_biases, with_expert_weights
from vkkit.ggml.host import Host, Needs
from vkkit.ggml.hosts.weights import WEIGHTS
from vkkit.ggml.op import GgmlOp, Recipe, adapted, ggml_op
from vkkit.ggml.products import BATCH_MEMBERS, ROW_STRIDES, batches, matrix_size, with_q8_1
from vkkit.model.case import Case
from vkkit.model.chain import Chain, Runnable
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.model.kernel import Kernel
from vkkit.ops.layouts import whole_blocks
from vkkit.ops.library.products import draw_operands, expert_problem, vector_problem
from vkkit.ops.op import problem_maker
from vkkit.ops.problem import ProblemMaker
from vkkit.ops.requirements import DeviceRequirements, require_met
from vkkit.ops.shader import shape_of
from vkkit.tensor.tensor import empty
from vkkit.tensor.types import tensor_type

_LEGACY = ("q1_0", "q2_0", "q4_0", "q4_1", "q5_0", "q5_1", "q8_0")
_Q8_1_X4 = 128, 144  # the elements and bytes of four blocks, which ggml stores together
_FOLD = 64  # workgroups in z, when the rows are too many for x


def _rows_per_group(host: Host, dtype: str, integer: bool, columns: int) -> int:
    """ggml's table, by type and by vendor."""
    gcn, intel = host.is_gcn, host.made_by("Intel")
    if dtype in ("f32", "f16", "bf16"):
        return 1 if dtype == "f32" else 2
    if not integer:
        if dtype in _LEGACY:
            return (1 if dtype == "q8_0" else 2) * (2 if gcn or intel else 1)
        return (2 if dtype.endswith("_k") or dtype == "tq2_0" else 4) * (2 if gcn else 1)
    if dtype.startswith("iq1"):
        return 8 if columns == 1 else 4
    if dtype.endswith("_k") or dtype == "q2_0":
        return 2 if dtype.startswith("q2") else 1
    return (2 if dtype == "mxfp4" else 1) * (4 if gcn else 2 if intel else 1)


def _subgroup_width(host: Host, dtype: str, integer: bool) -> int:
    """ggml's subgroup size. K and IQ types need 16 or more, as 16 invocations share a block."""
    sizes, width = host.device.subgroup_sizes, host.device.subgroup_size
    if host.made_by("Intel") and sizes:
        width = min(sizes) if integer else 16 if 16 in sizes else width
    narrow = integer or dtype in _LEGACY or not tensor_type(dtype).quantized
    return width if narrow else max(width, 16)


def _prefers_four_subgroups(host: Host, dtype: str, integer: bool, a: Any) -> bool:
    """With few rows, larger workgroups keep more of the GPU busy."""
    rows, k = a.w.shape[-2:]
    vendor = host.made_by("NVIDIA") or (host.made_by("Intel") and not integer)
    return bool(vendor and k >= 1024 and (rows < 4096 if dtype == "q6_k" else rows <= 8192))


def _dispatch(
    host: Host,
    dtype: str,
    x_type: str,
    reduction: str | None,
    members: Mapping[str, Any],
    *,
    height: Any,
    columns: Any,
) -> Runnable:
    """`height` gives the workgroups in y, and `columns` the vectors that each multiplies."""
    integer = x_type == "q8_1"
    width = _subgroup_width(host, dtype, integer)
    can_require = width in host.device.subgroup_sizes
    if reduction == "_subgroup_no_shmem":
        require_met(DeviceRequirements(subgroup_size=width), host.device, host.name)

    def block_size(a: Any) -> int:
        large = reduction == "_subgroup" if reduction else _prefers_four_subgroups(host, dtype, integer, a)
        return width * (4 if large else 1)

    def groups(a: Any) -> list[int]:
        rows = a.w.shape[-2]
        depth = _FOLD if rows > a.device.limits.workgroup_count[0] else 1
        return [math.ceil(math.ceil(rows / depth) / a.NUM_ROWS), height(a), depth]

    constants = {
        "BLOCK_SIZE": block_size,
        "NUM_ROWS": lambda a: _rows_per_group(host, dtype, integer, columns(a)),
        "NUM_COLS": columns,
    }
    types = {"w": dtype, "x": "f32" if integer else x_type, "ids": "i32", "dst": "f32"}
    types |= dict.fromkeys(FUSED_TENSORS, "f32")
    subgroups = {"subgroup_size": width, "full_subgroups": True} if reduction and can_require else {}
    kernel = host.dispatch(
        buffers={
            "data_a": "w",
            "data_b": "x_q8_1" if integer else "x",
            "data_d": "dst",
            "data_ids": "ids",
            **FUSED_BUFFERS,
        },
        push={"ncols": lambda a: a.w.shape[-1], "fusion_flags": fusion_flags, **ROW_STRIDES, **members},
        tensors={name: Needs(kind) for name, kind in types.items()},
        groups=groups,
        constants=constants,
        robust=not tensor_type(dtype).quantized,
        **subgroups,
    )
    return after_quantizing(host, kernel) if integer else kernel


def after_quantizing(host: Host, product: Kernel) -> Chain:
    """A chain that runs ggml's shader to quantize x to q8_1, and then the product."""
    width = host.device.subgroup_size
    clustered = "computeFullSubgroups" in host.device.features
    per_group = 4 * width

    def blocks(a: Any) -> int:
        return math.ceil(int(a.x.size) / per_group)

    quantize = host.sibling("quantize_q8_1_x4" + "_subgroup" * clustered).dispatch(
        buffers={"data_a": "x", "data_b": "x_q8_1"},
        push={"ne": lambda a: a.x.size, "num_blocks": blocks},
        tensors={},
        groups=lambda a: [min(blocks(a), a.device.limits.workgroup_count[0])],
        constants={"GROUP_SIZE": width},
        robust=not clustered,
        **(host.whole_subgroups if clustered else {}),
    )
    elements, size = _Q8_1_X4
    scratch = {"x_q8_1": lambda a: empty(math.ceil(a.x.size / elements) * size, "u8")}
    return Chain({"quantize": quantize, "product": product}, scratch)


def _with_rounding(library: ProblemMaker, problem_with: ProblemMaker, x_type: str) -> ProblemMaker:
    """The library's problem, with x rounded to 8 bits if the variant quantizes it."""
    return adapted(with_q8_1(library, problem_with) if x_type == "q8_1" else library, "f32")


def _mul_mat_vec(host: Host, dtype: str, x_type: str, reduction: str | None) -> GgmlOp:
    """Several vectors for one matrix go to one workgroup, which finds them by the batch strides."""

    def columns(a: Any) -> int:
        if shape_of(a.x)[1] > 1 and batches(a) > 1:
            raise UsageError(f"ggml's mat-vec takes several vectors or batches, but x {a.x.shape} has both")
        return shape_of(a.x)[1]

    members = {
        "batch_stride_a": lambda a: matrix_size(a.w) if columns(a) == 1 else 0,
        "batch_stride_b": ROW_STRIDES["stride_b"],
        "batch_stride_d": ROW_STRIDES["stride_d"],
        "base_work_group_y": 0,
        **BATCH_MEMBERS,
    }
    kernel = _dispatch(host, dtype, x_type, reduction, members, height=batches, columns=columns)
    problem_of = _with_rounding(problem_maker(ops.mul_mat_vec), vector_problem, x_type)
    fuses = host.declares("fusion_flags")
    problem_of = with_biases(problem_of) if fuses else problem_of
    types = (dtype, "f16" if x_type == "f16" else "f32")

    def make(draw: Draw, k: int, m: int, n: int, batch: str, biases: int) -> Case:
        """Batches apply only to n = 1."""
        w, x = draw_operands(draw, m, k, n, *types, batch if n == 1 else "none")
        return problem_of(w, x, *(draw((*x.shape[:-1], m), "f32", -8, 8) for _ in range(biases))).case()

    biases = [0, 1, 2] if fuses else [0]
    family = Family(make, k=(1, 4096), m=(1, 64), n=[1, 2, 3, 8], batch=["none", "broadcast"], biases=biases)
    edges = [{"m": 1056, "k": k, "biases": count} for k, count in ((67, 0), (193, biases[-1]))]
    return ggml_op(host, kernel, problem_of, family, {"m": 4096, "k": 14_336}, edges)


def _mul_mat_vec_id(host: Host, dtype: str, x_type: str | None, reduction: str | None) -> GgmlOp:
    x_type = x_type or "f32"

    def slots(a: Any) -> int:
        if a.ids.shape[0] != 1:
            raise UsageError(f"ggml dispatches once for each token, so ids {a.ids.shape} must have just one")
        return int(a.ids.size)

    members = {
        "batch_stride_a": lambda a: matrix_size(a.w),
        "batch_stride_b": lambda a: a.x.size,
        "batch_stride_d": lambda a: a.dst.size,
        "ne11": lambda a: a.x.shape[1],
        "nei0": slots,
        "nbi1": slots,
        "expert_i1": 0,
    }
    kernel = _dispatch(host, dtype, x_type, reduction, members, height=slots, columns=lambda a: 1)
    problem_of = _with_rounding(problem_maker(ops.mul_mat_vec_id), expert_problem, x_type)
    fuses = host.declares("fusion_flags")
    problem_of = with_expert_weights(problem_of) if fuses else problem_of

    def make(draw: Draw, k: int, m: int, experts: int, slots: int, shared: bool, fused: str) -> Case:
        k = whole_blocks(k, dtype)
        w, x = draw((experts, m, k), dtype), draw((1, 1 if shared else slots, k))
        shapes = {"bias": (experts, m), "scale": (1, slots)}
        ids = draw((1, slots), "i32", 0, experts - 1)
        more = {name: draw(shape, "f32", -8, 8) for name, shape in shapes.items() if name in fused}
        return problem_of(w, x, ids, **more).case()

    fusions = ["none", "bias", "scale", "bias-and-scale"][: 4 if fuses else 1]
    family = Family(
        make, k=(1, 2048), m=(1, 32), experts=(1, 16), slots=(1, 8), shared=[True, False], fused=fusions
    )
    typical = {"k": 2048, "m": 768, "experts": 128, "slots": 8}
    edges = [{"experts": 5, "slots": 3, "fused": fused} for fused in fusions[1:]]
    return ggml_op(host, kernel, problem_of, family, typical, edges)


_SUFFIX = "_f32(_ocp)?(?P<reduction>_subgroup|_subgroup_no_shmem)?"
RECIPES: dict[str, Recipe] = {
    rf"mul_mat_vec_(?P<dtype>{WEIGHTS})_(?P<x_type>f32|f16|q8_1){_SUFFIX}": _mul_mat_vec,
    rf"mul_mat_vec_id_(?P<dtype>{WEIGHTS})(_(?P<x_type>f32|q8_1))?{_SUFFIX}": _mul_mat_vec_id,
}

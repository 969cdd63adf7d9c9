"""get_rows, and the shaders that dequantize or quantize a whole tensor."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from vkkit import ops
from vkkit.errors import UsageError
from vkkit.ggml import push
from vkkit.ggml.host import Host, Needs, folded
from vkkit.ggml.op import GgmlOp, Recipe, adapted, ggml_op
from vkkit.ggml.quantizing import QUANTIZED_BY_SHADERS, as_blocks
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.ops.layouts import PADDED, arranged, spread, whole_blocks
from vkkit.ops.op import problem_maker
from vkkit.ops.operands import MAX_AXES, floats
from vkkit.ops.precision import ULP, Reference, peak, wide
from vkkit.ops.problem import Problem
from vkkit.ops.shader import rows_of, shape_of
from vkkit.tensor.tensor import empty
from vkkit.tensor.types import tensor_type

# The block types that vkkit can dequantize, and so that have a reference.
QUANTS = (
    "q[45]_[01]|q[128]_0|q[2-6]_k|tq[12]_0|mxfp4|nvfp4|iq1_[sm]|iq2_(?:xxs|xs|s)|iq3_(?:xxs|s)|iq4_(?:nl|xs)"
)
WEIGHTS = f"f32|f16|bf16|{QUANTS}"
_TYPICAL = {"k": 4096, "rows": 4096}
_PER_INVOCATION = {"q1_0": 8, "q2_0": 4, **dict.fromkeys(("q2_k", "q3_k", "q5_k", "q6_k", "tq2_0"), 64)}


def _decoding_error(reference: Reference, problem: Problem) -> Reference:
    """A block's scale and offset may be applied in another order than gguf's, and may cancel."""
    quantized = problem.arguments["w"].dtype.quantized
    return replace(reference, rtol=4 * ULP, atol=4 * ULP * peak(reference.values) * quantized)


def _get_rows(host: Host, dtype: str, result: str | None) -> GgmlOp:
    result = result or "f16"
    kind = tensor_type(dtype)
    exact = not kind.quantized and (result == "f32" or dtype == "f16")
    problem_of = adapted(problem_maker(ops.get_rows), result, None if exact else _decoding_error)

    def groups(a: Any) -> list[int]:
        (picks, *batches), (_, most_y, most_z) = shape_of(a.ids), a.device.limits.workgroup_count
        across = math.ceil(a.w.shape[-1] / (1024 if kind.quantized else 512))
        return [across, min(picks, most_y), min(math.prod(batches), most_z)]

    def batch_step(axis: int) -> Any:
        """A table with no batch axes serves every batch of ids."""
        return lambda a: push.strides_of(a.w)[axis] if axis < a.w.ndim else 0

    kernel = host.dispatch(
        buffers={"data_a": "w", "data_b": "ids", "data_d": "dst"},
        push={**push.binary("w", "ids"), "nb02": batch_step(2), "nb03": batch_step(3)},
        tensors={"w": Needs(dtype, "rows"), "ids": Needs("i32", "none"), "dst": Needs(result, "rows")},
        groups=groups,
    )

    def make(draw: Draw, k: int, rows: int, picks: int, batched: bool) -> Case:
        batches, k = (2, 3) * batched, whole_blocks(k, dtype)
        w = arranged(draw((*batches, rows, k + kind.block_size), dtype), "dense")
        return problem_of(w[..., :k], draw((*batches, picks), "i32", 0, rows - 1)).case()

    family = Family(make, k=(1, 2048), rows=(1, 50), picks=(1, 16), batched=[False, True])
    return ggml_op(host, kernel, problem_of, family, {**_TYPICAL, "picks": 512})


def _whole_tensor(host: Host, dtype: str, result: str, **dispatch: Any) -> GgmlOp:
    problem_of = adapted(problem_maker(ops.dequantize), result, _decoding_error)
    kernel = host.dispatch(tensors={"w": Needs(dtype), "dst": Needs(result)}, **dispatch)

    def make(draw: Draw, k: int, rows: int) -> Case:
        # The host gives these a scratch buffer with room to spare, and some write whole runs of 16.
        return problem_of(draw((rows, whole_blocks(math.ceil(k / 16) * 16, dtype)), dtype)).case()

    return ggml_op(host, kernel, problem_of, Family(make, k=(1, 4096), rows=(1, 100)), _TYPICAL)


def _dequant(host: Host, dtype: str) -> GgmlOp:
    """To f16, as the host does before a multiplication that has no shader for the type."""
    long_blocks = tensor_type(dtype).block_size == 256
    # The host's count, which for K types starts more workgroups than they need.
    per_group = 256 * _PER_INVOCATION.get(dtype, 32 if long_blocks else 16)
    members = dict.fromkeys(("K", "stride_a", "stride_b"), lambda a: a.w.shape[-1])
    return _whole_tensor(
        host,
        dtype,
        "f16",
        buffers={"data_a": "w", "data_b": "dst"},
        push={**members, "M": lambda a: rows_of(a.w), "nel": lambda a: a.w.size},
        groups=lambda a: [math.ceil(a.w.size / per_group)],
    )


def _copy(host: Host, dtype: str) -> GgmlOp:
    return _whole_tensor(
        host,
        dtype,
        "f32",
        buffers={"data_a": "w", "data_d": "dst"},
        push=push.unary("w"),
        groups=lambda a: folded(a.w.size, a.w.dtype.block_size),
    )


def _dequant_by_head(host: Host, dtype: str) -> GgmlOp:
    """To f16, as the host does to the cache before attention with many queries."""
    in_order = adapted(problem_maker(ops.dequantize), "f16", _decoding_error)

    def problem_of(w: Any) -> Problem:
        """Dequantize keys of shape (batches, keys, heads, size). The result is stored head by head."""
        stated = in_order(w)
        if stated.result.ndim != 4:
            raise UsageError(f"w must have 4 axes, but has the shape {stated.result.shape}")
        _, keys, heads, size = stated.result.shape
        return replace(
            stated, result=replace(stated.result, strides=(heads * keys * size, size, keys * size, 1))
        )

    kernel = host.dispatch(
        buffers={"data_a": "w", "data_b": "dst"},
        push={**push.extents("w", "M K stride_a"), "stride_b": 0, "nel": lambda a: a.w.size},
        tensors={"w": Needs(dtype), "dst": Needs("f16", "rows")},
        groups=lambda a: [math.ceil(a.w.size / (256 * 16))],
    )

    def make(draw: Draw, keys: int, heads: int, batches: int, size: int) -> Case:
        return problem_of(draw((batches, keys, heads, size), dtype)).case()

    family = Family(
        make,
        keys=(1, 200),
        heads=(1, 8),
        batches=(1, 3),
        size=[whole_blocks(size, dtype) for size in (128, 32, 192)],
    )
    return ggml_op(host, kernel, problem_of, family, {"keys": 8192, "heads": 8, "batches": 1})


def _quantize(host: Host, dtype: str) -> GgmlOp:
    kind = tensor_type(dtype)

    def problem_of(x: Any) -> Problem:
        """`x` in the variant's blocks. A call returns the values that they hold."""
        x = floats("x", x, (1, MAX_AXES))
        return Problem({"x": x}, empty(x.shape, kind), lambda: as_blocks(wide(x), kind))

    kernel = host.dispatch(
        buffers={"data_s": "x", "data_q": "dst"},
        push=push.unary(),
        tensors={"x": Needs("f32", "rows", False), "dst": Needs(dtype)},
        groups=lambda a: folded(a.x.size // kind.block_size, 32),
    )

    def make(draw: Draw, k: int, rows: int, layout: str) -> Case:
        return problem_of(arranged(draw((*spread(rows, 3), whole_blocks(k, dtype))), layout)).case()

    family = Family(make, k=(1, 2048), rows=(1, 50), layout=["dense", "misaligned", PADDED])
    return ggml_op(host, kernel, problem_of, family, _TYPICAL)


RECIPES: dict[str, Recipe] = {
    rf"get_rows_(?P<dtype>{WEIGHTS})(_(?P<result>f32))?": _get_rows,
    rf"dequant_(?P<dtype>f32|{QUANTS})": _dequant,
    rf"cpy_(?P<dtype>{QUANTS})_f32": _copy,
    rf"dequant_(?P<dtype>{QUANTS})_transpose": _dequant_by_head,
    rf"cpy_f32_(?P<dtype>{QUANTIZED_BY_SHADERS})(_rte)?": _quantize,
}

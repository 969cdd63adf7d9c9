"""flash_attention."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.ops.attending import F32, FEW_QUERIES, HALVES, attended
from vkkit.ops.families import library_family
from vkkit.ops.layouts import LAYOUTS, arranged, arranged_case, whole_blocks
from vkkit.ops.library.attention import require_mask_fits
from vkkit.ops.op import library_op
from vkkit.ops.operands import FLOATS, MAX_AXES, choice, floats, real, typed
from vkkit.ops.problem import Problem
from vkkit.ops.shader import GROUPS_PER_AXIS, format_of, library_kernel, rows_of, with_optional
from vkkit.ops.sums import suits_f16
from vkkit.ops.tuned import attention as tuned_attention
from vkkit.ops.values import LARGEST_FACTOR, of_kind
from vkkit.tensor.tensor import Shape, Tensor, empty
from vkkit.tensor.types import Array, as_array

CACHE_TYPES = (*FLOATS, "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "iq4_nl")
_LARGEST_QUERY = 64  # logits then pass the range of exp(), and their rounding errors stay small
# The batch axis of q, and that of k and v.
BATCHES: dict[str, tuple[Shape, Shape]] = {"none": ((), ()), "batched": ((2,), (2,)), "shared": ((4,), (2,))}
# A mask's shape before its last axis, from q's. llama.cpp pads the rows.
MASK_SHAPES: dict[str, Callable[[Shape], Shape]] = {
    "plain": lambda shape: shape[-1:],
    "padded": lambda shape: (shape[-1] + 3,),
    "batched": lambda shape: shape,
    "repeated": lambda shape: (*(n // 2 if n % 2 == 0 else 1 for n in shape[:-1]), shape[-1]),
}
# Which keys a query sees, from the number of each, the key's distance behind the query, and random numbers.
_VISIBLE: dict[str, Callable[[Array, Array, Array], Array] | None] = {
    "causal": lambda query, behind, dice: behind >= 0,
    "none": None,
    "window": lambda query, behind, dice: (behind >= 0) & (behind < 7),  # the first tiles are hidden whole
    "scattered": lambda query, behind, dice: (dice > 0) & (query % 3 != 1),  # and so are some queries
    "distant": lambda query, behind, dice: dice < 2,  # all, but so far down that exp() gives zero
}
MASKINGS = list(_VISIBLE)


def _require_shapes_fit(q: Tensor, k: Tensor, v: Tensor) -> None:
    if k.shape[:-1] != v.shape[:-1]:
        raise UsageError(f"k {k.shape} and v {v.shape} must have the same batches, heads and keys")
    if q.ndim != k.ndim or q.shape[-1] != k.shape[-1]:
        raise UsageError(f"q {q.shape} and k {k.shape} must have as many axes, and the same last one")
    if any(not ours or theirs % ours for ours, theirs in zip(k.shape[:-2], q.shape, strict=False)):
        raise UsageError(f"the batches and heads of k {k.shape} must divide those of q {q.shape}")


def _flash_attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    scale: float | None = None,
    sinks: Any = None,
    max_bias: float = 0.0,
    softcap: float = 0.0,
    precise: bool = False,
) -> Problem:
    """`softmax(q @ k.T * scale + mask) @ v` for each head, in the type of `q`.

    Neighbouring heads of `q` may share keys and values. A query that sees no key gives zeros.
    With over 8 queries and f16 keys and values, a device with cooperative matrices rounds the queries and the
    weights to f16 and sums in f32, unless `precise` is set or `q` is outside f16's range.

    Parameters
    ----------
    q : array_like or Tensor
        Of shape ([batch,] heads, queries, size). The result has this shape, with the size of `v`.
    k : array_like or Tensor
        Of shape ([batch,] key heads, keys, size): floats, or blocks of 32 other than mxfp4.
    v : array_like or Tensor
        Like `k`, but it may have another type and another size.
    mask : array_like or Tensor, optional
        Added to the logits. -inf hides a key, and so does the lowest f32. It has a column for each key, and
        one row or at least one for each query. Any axes before those repeat over the heads and the batches.
    scale : float, optional
        By default `1 / sqrt(size)`.
    sinks : array_like or Tensor, optional
        For each head, one more logit, which takes its share of the softmax and has no value.
    max_bias : float
        ALiBi: head `h` of `n` multiplies the mask by `2 ** (-max_bias * (h + 1) / n)`. If `n` is no power of
        two, the heads beyond one take the half steps between.
    softcap : float
        Unless it is 0, a logit becomes `softcap * tanh(logit / softcap)` before the mask is added.
    precise : bool
        Never round anything to f16.

    Examples
    --------
    >>> q, k, v = np.ones((1, 2, 4)), np.ones((1, 2, 4)), [[[1.0], [3.0]]]
    >>> vkkit.ops.flash_attention(q, k, v, mask=[[0, -np.inf], [0, 0]]).round(3).tolist()
    [[[1.0], [2.0]]]
    """
    q = floats("q", q, (3, MAX_AXES))
    k, v = typed("k", k, CACHE_TYPES, (3, MAX_AXES)), typed("v", v, CACHE_TYPES, (3, MAX_AXES))
    _require_shapes_fit(q, k, v)
    logits = empty((*q.shape[:-1], k.shape[-2]))
    numbers = {
        "scale": real("scale", max(q.shape[-1], 1) ** -0.5 if scale is None else scale),
        "max_bias": real("max_bias", max_bias),
        "softcap": real("softcap", softcap),
    }
    if not (0 <= numbers["max_bias"] <= 64 and 0 <= numbers["softcap"] < math.inf):
        raise UsageError(f"max_bias={max_bias} must be from 0 to 64, and softcap={softcap} finite from 0 on")
    if not math.isfinite(numbers["scale"]):
        raise UsageError(f"scale must be finite, not {scale}")
    if mask is not None and not isinstance(mask, Tensor) and as_array(mask, "mask").dtype == bool:
        raise UsageError("the mask is added to the logits. For booleans, give np.where(mask, 0, -np.inf)")
    arguments: dict[str, Any] = {"q": q, "k": k, "v": v, **numbers}
    if mask is not None:
        arguments["mask"] = floats("mask", mask, (1, MAX_AXES))
        require_mask_fits(arguments["mask"], logits, "the logits")
    if sinks is not None:
        sinks = arguments["sinks"] = floats("sinks", sinks, (1, 1))
        if sinks.size != q.shape[-3]:
            raise UsageError(f"q {q.shape} has {q.shape[-3]} heads, but there are {sinks.size} sinks")
    result = empty((*q.shape[:-1], v.shape[-1]), q.dtype)
    flops = 2 * logits.size * (k.shape[-1] + v.shape[-1])
    narrow = not precise and q.shape[-2] > FEW_QUERIES and k.dtype == v.dtype == "f16" and suits_f16(q)
    reference = partial(attended, arguments, HALVES if narrow else F32)
    return Problem(arguments, result, reference, flops, given={"f16_operands": narrow})


def draw_mask(draw: Draw, masking: str, shape: Shape, queries: int, dtype: str) -> Array | None:
    """One of the MASKINGS. The queries are the last of the keys, as they are in a model."""
    visible = choice("masking", masking, _VISIBLE)
    if visible is None:
        return None
    query, key = np.indices(shape[-2:])
    values: Array = draw(shape, dtype, *((-203, -200) if masking == "distant" else (-2, 2)))
    seen = visible(query, query + shape[-1] - queries - key, draw(shape))
    return np.where(seen, values, -np.inf).astype(values.dtype)


def _attention_case(
    draw: Draw, size: int, keys: int, queries: int, dtype: str, layout: str, values: str, **sizes: Any
) -> Case:
    v_dtype = dtype if sizes["v_dtype"] == "same" else sizes["v_dtype"]
    float_type = "f32" if dtype == "f32" else "f16"  # so that a case in f32 needs no 16-bit storage
    q_batch, k_batch = choice("batch", sizes["batch"], BATCHES)
    rows, cache = (
        (*q_batch, sizes["key_heads"] * sizes["group"], queries),
        (*k_batch, sizes["key_heads"], keys),
    )
    size, v_size = whole_blocks(size, dtype), whole_blocks(math.ceil(size * sizes["v_share"]), v_dtype)
    mask_shape = (*choice("mask_shape", sizes["mask_shape"], MASK_SHAPES)(rows), keys)
    tensors = {
        "q": of_kind(values, draw, draw((*rows, size), sizes["q_dtype"], -4, 4), _LARGEST_QUERY),
        "k": draw((*cache, size), dtype),
        "v": of_kind(values, draw, draw((*cache, v_size), v_dtype), LARGEST_FACTOR),
        "mask": draw_mask(draw, sizes["masking"], mask_shape, queries, float_type),
        "sinks": draw(rows[-2], "f32", -3, 8) if sizes["with_sinks"] else None,
    }
    if sizes["q_dtype"] == "f16" and v_dtype in ("f32", "bf16"):  # the result has the type of q
        tensors["v"] = tensors["v"].clip(-6e4, 6e4).astype(tensors["v"].dtype)
    placed: dict[str, Any] = {
        name: arranged(tensor, layout, position)
        for position, (name, tensor) in zip((0, 1, 2, 4, 5), tensors.items(), strict=True)
        if tensor is not None
    }
    scale = sizes["sharpness"] / math.sqrt(max(size, 1))
    options = {name: sizes[name] for name in ("max_bias", "softcap", "precise")}
    problem = _flash_attention(**placed, scale=scale, **options)
    return arranged_case(problem, layout)


_KERNEL = library_kernel(
    "flash_attention",
    views="q k v mask sinks dst",
    shapes="k mask dst",
    workgroups=lambda a: rows_of(a.dst) * math.ceil(a.dst.shape[-1] / a.local_size[0]),
    local_size=64,
).replace(defines={"K_FORMAT": partial(format_of, "k"), "V_FORMAT": partial(format_of, "v")})
_SMALL = {"size": 19, "keys": 70, "queries": 4, "key_heads": 2, "group": 3}

flash_attention = library_op(
    with_optional(_KERNEL, mask="MASKED", sinks="SINKS"),
    _flash_attention,
    library_family(
        _attention_case,
        size=(1, 160),
        keys=(1, 300),
        queries=(1, 8),
        key_heads=(1, 3),
        group=[1, 3, 4],  # the heads of q that share a key head
        v_share=[1.0, 0.7],  # the size of v, as a share of that of k
        dtype=["f16", "f32", "q8_0"],
        v_dtype=["same", "f16"],
        q_dtype=["f32", "f16"],
        batch=list(BATCHES),
        layout=LAYOUTS,
        masking=MASKINGS,
        mask_shape=list(MASK_SHAPES),
        with_sinks=[False, True],
        sharpness=[1.0, 0.3, -3.0],  # the scale, as a multiple of its default
        max_bias=[0.0, 8.0, 1.5],
        softcap=[0.0, 30.0, 2.0],
        precise=[True],  # the plain shader never rounds
    ),
    CACHE_TYPES,
    probe={**_SMALL, "dtype": "f32", "v_dtype": "same", "q_dtype": "f32"},
    edges=[
        *({"dtype": "f32", size: 0} for size in ("keys", "queries", "size")),
        {"size": 128, "keys": 2049, "queries": 1, "key_heads": 2, "group": 4},  # a token of a model
        {"size": 8, "keys": 40, "queries": 43, "key_heads": 1},  # a prompt whose first queries see nothing
        {**_SMALL, "dtype": "q4_0", "v_dtype": "q8_0", "size": 64, "layout": "strided", "batch": "shared"},
    ],
    large=[{"size": 2, "keys": 3, "queries": GROUPS_PER_AXIS + 2, "key_heads": 1}],
    tuned=tuned_attention.flash_attention,
)

"""How a token enters the cache: rope and set_rows, alone, fused, and after a fused rms_norm."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import numpy as np

from vkkit import ops
from vkkit.errors import UsageError
from vkkit.ggml import push
from vkkit.ggml.host import ROW, Host, Needs, folded
from vkkit.ggml.op import GgmlOp, Recipe, adapted, ggml_op, rounding_of
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.ops.layouts import PADDED, arranged
from vkkit.ops.library.attention import turned
from vkkit.ops.library.scatter import BATCHES, distinct_rows
from vkkit.ops.op import problem_maker
from vkkit.ops.operands import floats, real
from vkkit.ops.precision import LOG_NEAR_ONE, ULP, Reference, wide
from vkkit.ops.problem import Problem
from vkkit.ops.shader import optional, rows_of, shape_of
from vkkit.tensor.tensor import dense
from vkkit.tensor.types import Array

_MODES = {"normal": 0, "neox": 2}  # ggml's numbers
_LONGEST_FUSED_HEAD = 1024


def _with_id_words(problem: Problem, bits: int = 64) -> Problem:
    """The problem with its ids once more, as the unsigned words that the shaders read."""
    ids = problem.arguments["ids"].numpy()
    words = np.stack([ids, np.zeros_like(ids)][: bits // 32], axis=-1).astype(np.uint32)
    return replace(problem, arguments={**problem.arguments, "id_words": dense(words)})


def _set_rows(host: Host, source: str | None, dtype: str, bits: str) -> GgmlOp:
    source, library = source or "f32", adapted(problem_maker(ops.set_rows), dtype, rounding_of(host, dtype))

    @wraps(library)
    def problem_of(*arguments: Any, **named: Any) -> Problem:
        return _with_id_words(library(*arguments, **named), int(bits))

    kernel = host.dispatch(
        buffers={"data_s": "x", "data_i": "id_words", "data_q": "dst"},
        push=push.binary("x", "ids"),
        tensors={"x": Needs(source, "rows", False), "ids": Needs("i32"), "dst": Needs(dtype, "rows", False)},
        groups=lambda a: folded(math.ceil(a.x.size / ROW), 1),
        constants={"norepeat": True},
        robust=False,
    )

    def make(draw: Draw, columns: int, picks: int, spare: int, batch: str, layout: str) -> Case:
        batches, id_batches = BATCHES[batch]
        table = arranged(draw((*batches, picks + spare, columns), dtype, 2, 3), layout)
        x = arranged(draw((*batches, picks, columns), source), layout, 1)
        return problem_of(table, x, distinct_rows(draw, (*id_batches, picks), picks + spare)).case()

    layouts = ["dense", "misaligned", PADDED]
    family = Family(
        make, columns=(1, 1024), picks=(1, 16), spare=(0, 40), batch=list(BATCHES), layout=layouts
    )
    return ggml_op(
        host, kernel, problem_of, family, {"columns": 1024, "picks": 512}, [{"columns": 1024, "picks": 257}]
    )


def _rope(
    x: Any,
    positions: Any,
    dims: int | None = None,
    mode: str | None = None,
    freq_base: float = 10000.0,
    freq_scale: float = 1.0,
    factors: Any = None,
    ext_factor: float = 0.0,
    attn_factor: float = 1.0,
    ramp: tuple[float, float] = (0.0, 0.0),
    backward: bool = False,
    y: Any = None,
    eps: float = 1e-6,
    table: Any = None,
    ids: Any = None,
) -> Problem:
    """The library's `rope`, with frequency factors, YaRN, and the ops that ggml fuses with it.

    Parameters
    ----------
    positions : array_like of int
        The position of each token.
    dims : int, optional
        How many elements of each head are rotated.
    mode : str, optional
        "normal" or "neox". By default it is the variant's.
    freq_base : float
        Pair i is rotated by the angle `position * freq_scale * freq_base ** (-2 * i / dims)`.
    freq_scale : float
        A factor of every angle.
    factors : array_like, optional
        A divisor of the angle for each pair.
    ext_factor : float
        YaRN: how much of `freq_scale` is undone for the pairs before the ramp.
    attn_factor : float
        A factor of the rotated elements. YaRN multiplies it by `1 - 0.1 * log(freq_scale)`.
    ramp : pair of float
        The pairs between which YaRN fades out.
    backward : bool
        Turn the other way, as the gradient does.
    y : array_like, optional
        For an `rms_norm_mul_rope` variant: what is rotated is `rms_norm_mul(x, y, eps)`.
    table : array_like, optional
        A cache of shape (rows, heads * size). The result is this, with the tokens stored as by `set_rows`.
    ids : array_like of int, optional
        The table's row for each token.
    """
    shared = dims, mode, freq_base, freq_scale, factors, ext_factor, attn_factor, ramp, backward

    def rotation(source: Any) -> Problem:
        return _rotation(source, positions, *shared)

    problem = rotation(x) if y is None else _after_norm(problem_maker(ops.rms_norm_mul)(x, y, eps), rotation)
    return problem if table is None else _into_cache(problem, table, ids)


def _rotation(x: Any, positions: Any, dims: Any, mode: Any, *scaling: Any) -> Problem:
    freq_base, freq_scale, factors, ext_factor, attn_factor, ramp, backward = scaling
    plain = problem_maker(ops.rope)(x, positions, dims, mode, freq_base, freq_scale)
    x, dims, freq_scale = (plain.arguments[name] for name in ("x", "dims", "freq_scale"))
    ext_factor, attn_factor = real("ext_factor", ext_factor), real("attn_factor", attn_factor)
    arguments = {**plain.arguments, "ext_factor": ext_factor, "attn_factor": attn_factor}
    if factors is not None:
        factors = arguments["factors"] = floats("factors", factors, (1, 1))
        if factors.size < dims // 2:
            raise UsageError(f"dims={dims} needs {dims // 2} factors, not {factors.size}")
    low, high = (real("ramp", end) for end in ramp)

    def reference() -> Reference:
        undone = ext_factor * (1 - np.clip((np.arange(dims // 2) - low) / max(0.001, high - low), 0, 1))
        scales = freq_scale * (1 - undone) + undone
        scales /= (1 if factors is None else wide(factors)[: dims // 2]) * (-1 if backward else 1)
        found = turned(wide(x), wide(arguments["positions"]), arguments["freq_base"], scales, mode == "neox")
        gain = np.ones(x.shape[-1])
        gain[:dims] = attn_factor * (1 - 0.1 * math.log(freq_scale) if ext_factor else 1)
        return Reference(found.values * gain, 4 * ULP + LOG_NEAR_ONE, found.atol * np.abs(gain))

    given = {"mode": mode, "ramp": (low, high), "backward": bool(backward)}
    return replace(plain, arguments=arguments, reference=reference, given=given, in_place=False)


def _into_cache(problem: Problem, table: Any, ids: Any) -> Problem:
    """The problem with each token's heads stored as one row of a table."""
    *batch, tokens, heads, size = problem.result.shape
    if math.prod(batch) != 1:
        raise UsageError(f"x {problem.result.shape} must have no batches, to be stored in a table")
    storing = problem_maker(ops.set_rows)(table, np.zeros((tokens, heads * size), np.float32), ids)
    rows = storing.arguments["ids"].numpy()

    def reference() -> Reference:
        found, values = problem.reference(), storing.reference().values
        atol: Array = np.zeros(values.shape)
        values[rows] = found.values.reshape(tokens, -1)
        atol[rows] = np.broadcast_to(found.atol, found.values.shape).reshape(tokens, -1)
        return replace(found, values=values, atol=atol)

    arguments = {**problem.arguments, "ids": storing.arguments["ids"]}
    return _with_id_words(replace(storing, arguments=arguments, reference=reference, given=problem.given))


def _after_norm(norm: Problem, rotate: Callable[[Any], Problem]) -> Problem:
    """`rotate` makes the problem of a rope from its input, which is here the result of `norm`."""
    shaped = rotate(np.zeros(norm.result.shape, np.float32))

    def reference() -> Reference:
        normalized = norm.reference()
        found = rotate(normalized.values).reference()
        # A rotation moves an error within its pair, and rounding its input to f32 adds one.
        errors = normalized.atol + (normalized.rtol + ULP) * np.abs(normalized.values)
        gain = 2 * max(1, abs(shaped.arguments["attn_factor"]))
        return replace(found, atol=found.atol + gain * errors.max(axis=-1, keepdims=True, initial=0))

    arguments = {**shaped.arguments, **norm.arguments}
    return replace(shaped, arguments=arguments, reference=reference, flops=norm.flops + shaped.flops)


def _dense_stride(axis: int, a: Any) -> int:
    return math.prod(shape_of(a.x)[:axis])


def _rope_members(fused_norm: bool) -> dict[str, Any]:
    """The struct `rope_params`. The result of the rotation itself is always dense."""
    dense_strides = {f"nb{i}{axis}": partial(_dense_stride, axis) for i in (0, 1) for axis in (1, 2, 3)}
    return {
        **dense_strides,
        **{name: value for name, value in push.axes(0, "x").items() if not (fused_norm and name[1] == "b")},
        **{name: name for name in ("freq_scale", "freq_base", "ext_factor", "attn_factor")},
        **dict.fromkeys(("n_offs", "is_imrope", "a_offset", "d_offset"), 0),
        "rope_mode": lambda a: _MODES[a.mode],
        "nrows": lambda a: rows_of(a.x),
        "n_dims": "dims",
        "corr_dims": "ramp",
        "theta_scale": lambda a: a.freq_base ** (-2 / max(a.dims, 1)),
        "has_ff": lambda a: int(hasattr(a, "factors")),
        "sections": [0] * 4,
        "is_back": lambda a: int(a.backward),
        "set_rows_stride": lambda a: a.dst.strides[-2] if hasattr(a, "ids") else 0,
    }


_ROPE_BUFFERS = {
    "rope_data_pos": "positions",
    "rope_data_ff": optional("factors"),
    "rope_data_d": "dst",
    "rope_data_i": optional("id_words"),
}
_ROPE_NEEDS = {"positions": Needs("i32"), "factors": Needs("f32"), "ids": Needs("i32")}


def _rotating_op(host: Host, kernel: Any, modes: list[str], source: str, result: str, normed: bool) -> GgmlOp:
    alone = adapted(_rope, result)

    @wraps(_rope)
    def problem_of(
        x: Any, positions: Any, dims: Any = None, mode: Any = None, *more: Any, **named: Any
    ) -> Problem:
        if mode not in (None, *modes):
            raise UsageError(f"the mode must be {' or '.join(modes)}, not {mode!r}")
        problem = alone(x, positions, dims, mode or modes[0], *more, **named)
        if ("y" in problem.arguments) != normed:
            raise UsageError("y is needed by the variants with a fused norm, and taken by no other")
        return problem

    def make(draw: Draw, pairs: int, heads: int, tokens: int, mode: str, scaling: str, **sizes: Any) -> Case:
        cached = sizes.get("cached", False)
        shape = (1 if cached else sizes["batch"], tokens, heads, 2 * pairs)
        x = arranged(draw((*shape[:-1], 2 * pairs + sizes["padding"]), source), "dense")[..., : 2 * pairs]
        dims = 2 * math.ceil(sizes["share"] * pairs)
        options: dict[str, Any] = {
            "none": {},
            "factors": {"factors": draw(dims // 2, "f32", 1, 8), "freq_base": 500_000.0},
            "yarn": {
                "freq_scale": 0.25,
                "ext_factor": 0.75,
                "attn_factor": 1.4,
                "ramp": (dims / 8, dims / 3),
            },
            "backward": {"freq_scale": 0.9, "backward": not normed},
        }[scaling]
        if normed:
            options["y"] = draw(2 * pairs, "f32", -2, 2)
        if cached:
            options["table"] = draw((tokens + 5, heads * 2 * pairs), result, 2, 3)
            options["ids"] = distinct_rows(draw, (tokens,), tokens + 5)
        return problem_of(x, draw(tokens, "i32", 0, 4095), dims, mode, **options).case()

    family = Family(
        make,
        pairs=(1, 128),
        heads=(1, 32),
        tokens=(1, 16),
        batch=(1, 3),
        mode=modes,
        share=[1.0, 0.5],  # the part of a head that is rotated
        scaling=["none", "factors", "yarn", "backward"],
        padding=[0, 6],  # after each head
        **({"cached": [result != source, result == source]} if source == "f32" else {}),
    )
    typical = {"pairs": 64, "heads": 32, "tokens": 512, "batch": 1}
    long_heads = {"pairs": _LONGEST_FUSED_HEAD // 2, "heads": 2, "tokens": 2}
    return ggml_op(host, kernel, problem_of, family, typical, [long_heads])


def _result_needs(result: str, a: Any) -> None:
    Needs(result, "rows" if hasattr(a, "ids") else "all").require("dst", a.dst, "ggml's rope")


def _plain_rope(host: Host, mode: str, source: str, result: str | None) -> GgmlOp:
    result = result or source

    def groups(a: Any) -> list[int]:
        _result_needs(result, a)
        rows, across = rows_of(a.x), math.ceil(a.x.shape[-1] / ROW)
        fits = rows <= a.device.limits.workgroup_count[0]
        return [rows, across, 1] if fits else [32_768, across, math.ceil(rows / 32_768)]

    kernel = host.dispatch(
        buffers={"rope_data_a": "x", **_ROPE_BUFFERS},
        push={"pc": _rope_members(fused_norm=False)},
        tensors={"x": Needs(source, "rows"), **_ROPE_NEEDS},
        groups=groups,
    )
    return _rotating_op(host, kernel, ["neox" if mode == "neox" else "normal"], source, result, normed=False)


def _normed_rope(host: Host, result: str) -> GgmlOp:
    def groups(a: Any) -> list[int]:
        _result_needs(result, a)
        if a.x.shape[-1] > _LONGEST_FUSED_HEAD:
            raise UsageError(f"{host.name} takes heads of up to {_LONGEST_FUSED_HEAD}, not x {a.x.shape}")
        return shape_of(a.x)[1:]

    # The norm's result has the shape of x, and is dense.
    result_members = {f"ne2{axis}": push.axes(0, "x")[f"ne0{axis}"] for axis in range(4)}
    result_members |= {f"nb2{axis}": partial(_dense_stride, axis) for axis in range(4)}
    kernel = host.dispatch(
        buffers={"data_a": "x", "data_b": "y", **_ROPE_BUFFERS},
        push={
            **push.binary("x", "y"),
            **result_members,
            "param1": "eps",
            "rope": _rope_members(fused_norm=True),
        },
        tensors={"x": Needs("f32", "rows"), "y": Needs("f32"), **_ROPE_NEEDS},
        groups=groups,
        constants={"do_multiply": True},
        robust=False,
    )
    return _rotating_op(host, kernel, list(_MODES), "f32", result, normed=True)


RECIPES: dict[str, Recipe] = {
    r"set_rows(_(?P<source>f32|f16))?_(?P<dtype>f32|f16|bf16)_i(?P<bits>32|64)(_rte)?": _set_rows,
    r"rope_(?P<mode>norm|neox)_(?P<source>f32|f16)(_(?P<result>f16))?(_rte)?": _plain_rope,
    r"rms_norm_mul_rope_f32_(?P<result>f32|f16)(_rte)?": _normed_rope,
}

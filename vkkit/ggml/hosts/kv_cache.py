"""How a token enters the cache: rope and set_rows, alone, fused, and after a fused rms_norm."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import numpy as np

from vkkit import ops
from vkkit.errors import UsageError
from vkkit.ggml import push
from vkkit.ggml.host import ROW, Host, Needs, folded
from vkkit.ggml.op import GgmlOp, Recipe, adapted, ggml_op, rounding_of
from vkkit.ggml.quantizing import QUANTIZED_BY_SHADERS, as_blocks
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.ops.layouts import PADDED, arranged, arranged_case, whole_blocks
from vkkit.ops.library.attention import turned
from vkkit.ops.library.scatter import BATCHES, distinct_rows
from vkkit.ops.op import problem_maker
from vkkit.ops.operands import floats, integers, real, whole
from vkkit.ops.precision import LOG_NEAR_ONE, ULP, Reference, wide
from vkkit.ops.problem import Problem
from vkkit.ops.shader import optional, rows_of, shape_of
from vkkit.tensor.tensor import Tensor, dense
from vkkit.tensor.types import Array, tensor_type

_MODES = {"normal": 0, "neox": 2, "multi": 8, "interleaved": 40, "vision": 24}  # ggml's numbers
_MODES_OF = {"norm": ["normal"], "neox": ["neox"], "multi": ["multi", "interleaved"], "vision": ["vision"]}
_AXES_OF_POSITION = 4  # in the modes with sections: time, height, width and one more
_LONGEST_FUSED_HEAD = 1024
# ggml raises a ratio near 1 to the pair's number. The ratio is rounded, and pow() inherits log2()'s error.
_STEP_ERROR = ULP + LOG_NEAR_ONE * math.log(2)


def _with_id_words(problem: Problem, bits: int = 64) -> Problem:
    """The problem with its ids once more, as the unsigned words that the shaders read."""
    ids = problem.arguments["ids"].numpy()
    words = np.stack([ids, np.zeros_like(ids)][: bits // 32], axis=-1).astype(np.uint32)
    return replace(problem, arguments={**problem.arguments, "id_words": dense(words)})


def _into_blocks(table: Any, x: Any, ids: Any) -> Problem:
    """The library's `set_rows`, for a table of blocks.

    Parameters
    ----------
    table : Tensor
        Its other rows stay as they are.
    ids : array_like of int
        The table's row for each row of `x`.
    """
    if not (isinstance(table, Tensor) and table.dtype.quantized):
        raise UsageError("table must be a quantized Tensor")
    storing = partial(problem_maker(ops.set_rows), ids=ids)
    stated = storing(table.numpy(), x)

    def reference() -> Reference:
        rows = as_blocks(wide(stated.arguments["x"]), table.dtype)
        values = storing(table.numpy(), rows.values).reference().values
        return Reference(values, ULP, storing(np.zeros(table.shape), rows.atol).reference().values)

    written = stated.arguments["x"].size // table.dtype.block_size * table.dtype.block_bytes
    return replace(stated, result=table, reference=reference, bytes_written=written)


def _set_rows(host: Host, source: str | None, dtype: str, bits: str) -> GgmlOp:
    source, kind = source or "f32", tensor_type(dtype)
    library = adapted(problem_maker(ops.set_rows), dtype, rounding_of(host, dtype))
    library, per_group = (_into_blocks, 32 * kind.block_size) if kind.quantized else (library, ROW)

    @wraps(library)
    def problem_of(*arguments: Any, **named: Any) -> Problem:
        return _with_id_words(library(*arguments, **named), int(bits))

    kernel = host.dispatch(
        buffers={"data_s": "x", "data_i": "id_words", "data_q": "dst"},
        push=push.binary("x", "ids"),
        tensors={
            "x": Needs(source, "rows", False),
            "ids": Needs("i32"),
            "dst": Needs(dtype, "rows", kind.quantized),
        },
        groups=lambda a: folded(math.ceil(a.x.size / per_group), 1),
        constants={"norepeat": True},
        robust=False,
    )

    def make(draw: Draw, columns: int, picks: int, spare: int, batch: str, layout: str) -> Case:
        (batches, id_batches), columns = BATCHES[batch], whole_blocks(columns, dtype)
        table = draw((*batches, picks + spare, columns), dtype, 2, 3)
        table = arranged(table, "dense" if kind.quantized else layout)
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
    offset: int = 0,
    sections: Any = None,
) -> Problem:
    """The library's `rope`, with frequency factors, YaRN, and the ops that ggml fuses with it.

    Parameters
    ----------
    positions : array_like of int
        The position of each token. With `sections`, it has four rows of them.
    dims : int, optional
        How many elements of each head are rotated.
    mode : str, optional
        "normal" or "neox"; or with `sections`, "multi", "interleaved" or "vision". By default, the variant's.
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
    offset : int
        The element of each head at which the rotated ones start.
    sections : four ints, optional
        How many pairs take their angle from each row of `positions`.
    """
    shared = (
        dims,
        mode,
        offset,
        sections,
        freq_base,
        freq_scale,
        factors,
        ext_factor,
        attn_factor,
        ramp,
        backward,
    )

    def rotation(source: Any) -> Problem:
        return _rotation(source, positions, *shared)

    problem = rotation(x) if y is None else _after_norm(problem_maker(ops.rms_norm_mul)(x, y, eps), rotation)
    return problem if table is None else _into_cache(problem, table, ids)


def _rows_and_steps(mode: str, sections: Sequence[int], pairs: int) -> tuple[Array, Array]:
    """For each pair, the row of positions that it takes, and how often the base frequency is stepped down."""
    pair, counts = np.arange(pairs), np.array(sections[: 2 if mode == "vision" else None])
    if not counts.any():
        return 0 * pair, pair
    place = pair % counts.sum()
    if mode == "interleaved":
        return np.where(place < 3 * counts[place % 3], place % 3, 3), pair
    rows = np.searchsorted(counts.cumsum(), place, "right")
    return rows, place - rows * counts[0] if mode == "vision" else pair


def _rotation(
    x: Any, positions: Any, dims: Any, mode: Any, offset: Any, sections: Any, *scaling: Any
) -> Problem:
    freq_base, freq_scale, factors, ext_factor, attn_factor, ramp, backward = scaling
    sectioned = mode not in ("normal", "neox")
    positions = integers("positions", positions, (1 + sectioned, 1 + sectioned))
    by_axis = np.atleast_2d(positions.numpy())
    sections = [whole("a section", count, 0) for count in ([0] * 4 if sections is None else sections)]
    if any(sections[:2]) != sectioned or (sectioned and {len(sections), len(by_axis)} != {_AXES_OF_POSITION}):
        raise UsageError(
            f"the mode {mode} takes {'four' if sectioned else 'no'} sections and rows of positions"
        )
    plain = problem_maker(ops.rope)(x, by_axis[0], dims, "neox" if sectioned else mode, freq_base, freq_scale)
    x, dims, freq_scale = (plain.arguments[name] for name in ("x", "dims", "freq_scale"))
    offset = whole("offset", offset, 0)
    if offset % 2 or offset + dims > x.shape[-1] or (mode == "vision" and dims != x.shape[-1]):
        raise UsageError(f"in the mode {mode}, {dims} elements from {offset} on do not suit x {x.shape}")
    ext_factor, attn_factor = real("ext_factor", ext_factor), real("attn_factor", attn_factor)
    arguments = {
        **plain.arguments,
        "positions": positions,
        "ext_factor": ext_factor,
        "attn_factor": attn_factor,
    }
    if factors is not None:
        factors = arguments["factors"] = floats("factors", factors, (1, 1))
        if factors.size < dims // 2:
            raise UsageError(f"dims={dims} needs {dims // 2} factors, not {factors.size}")
    low, high = (real("ramp", end) for end in ramp)

    def reference() -> Reference:
        undone = ext_factor * (1 - np.clip((np.arange(dims // 2) - low) / max(0.001, high - low), 0, 1))
        scales = freq_scale * (1 - undone) + undone
        scales /= (1 if factors is None else wide(factors)[: dims // 2]) * (-1 if backward else 1)
        # In the vision mode, each half of the pairs runs through all frequencies.
        base = arguments["freq_base"] ** (2 if mode == "vision" else 1)
        rows, steps = _rows_and_steps(mode, sections, dims // 2)
        scales *= base ** ((np.arange(dims // 2) - steps) / max(dims // 2, 1))
        values, atol, part = wide(x), np.zeros(x.shape), slice(offset, offset + dims)
        turns = [
            turned(values[..., part], one.astype(float), base, scales, mode != "normal", _STEP_ERROR)
            for one in by_axis
        ]
        rows = np.tile(rows, 2)
        gain = attn_factor * (1 - 0.1 * math.log(freq_scale) if ext_factor else 1)
        values[..., part] = gain * np.choose(rows, [one.values for one in turns])
        atol[..., part] = abs(gain) * np.choose(rows, [one.atol for one in turns])
        return Reference(values, 4 * ULP + LOG_NEAR_ONE, atol)

    given = {
        "mode": mode,
        "ramp": (low, high),
        "backward": bool(backward),
        "offset": offset,
        "sections": sections,
    }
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


def _ggml_dims(a: Any) -> int:
    """In the vision mode ggml counts pairs, and elsewhere elements."""
    return int(a.dims) // (2 if a.mode == "vision" else 1)


def _rope_members(fused_norm: bool) -> dict[str, Any]:
    """The struct `rope_params`. The result of the rotation itself is always dense."""
    dense_strides = {f"nb{i}{axis}": partial(_dense_stride, axis) for i in (0, 1) for axis in (1, 2, 3)}
    return {
        **dense_strides,
        **{name: value for name, value in push.axes(0, "x").items() if not (fused_norm and name[1] == "b")},
        **{name: name for name in ("freq_scale", "freq_base", "ext_factor", "attn_factor")},
        **push.extents("x", "ncols p_delta_rows"),
        "n_offs": "offset",
        "is_imrope": lambda a: int(a.mode == "interleaved"),
        "a_offset": lambda a: 0 if fused_norm else a.x.misalignment,
        "d_offset": lambda a: a.dst.misalignment,
        "rope_mode": lambda a: _MODES[a.mode],
        "nrows": lambda a: rows_of(a.x),
        "n_dims": _ggml_dims,
        "corr_dims": "ramp",
        "theta_scale": lambda a: a.freq_base ** (-2 / max(_ggml_dims(a), 1)),
        "has_ff": lambda a: int(hasattr(a, "factors")),
        "sections": "sections",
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
    alone, shifts = adapted(_rope, result), host.mentions("n_offs")

    @wraps(_rope)
    def problem_of(
        x: Any, positions: Any, dims: Any = None, mode: Any = None, *more: Any, **named: Any
    ) -> Problem:
        if mode not in (None, *modes):
            raise UsageError(f"the mode must be {' or '.join(modes)}, not {mode!r}")
        problem = alone(x, positions, dims, mode or modes[0], *more, **named)
        if ("y" in problem.arguments) != normed:
            raise UsageError("y is needed by the variants with a fused norm, and taken by no other")
        if problem.given["offset"] and not shifts:
            raise UsageError(f"{host.name} takes no offset at this revision")
        return problem

    def make(draw: Draw, pairs: int, heads: int, tokens: int, mode: str, scaling: str, **sizes: Any) -> Case:
        cached = sizes.get("cached", False)
        shape = (1 if cached else sizes["batch"], tokens, heads, 2 * pairs)
        x = arranged(draw(shape, source), sizes["layout"])
        dims = 2 * pairs if mode == "vision" else 2 * math.ceil(sizes["share"] * pairs)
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
        options["offset"] = shifts * ((2 * pairs - dims + 2) // 4 * 2) * sizes["centred"]
        if mode not in ("normal", "neox"):
            options["sections"] = [math.ceil(dims / 4)] * 2 + [0, 0] if mode == "vision" else [4, 3, 2, 1]
        if normed:
            options["y"] = draw(2 * pairs, "f32", -2, 2)
        if cached:
            options["table"] = draw((tokens + 5, heads * 2 * pairs), result, 2, 3)
            options["ids"] = distinct_rows(draw, (tokens,), tokens + 5)
        positions = draw((_AXES_OF_POSITION,) * ("sections" in options) + (tokens,), "i32", 0, 4095)
        problem = problem_of(x, positions, dims, mode, **options)
        return (
            problem.case() if cached or sizes["layout"] == PADDED else arranged_case(problem, sizes["layout"])
        )

    family = Family(
        make,
        pairs=(1, 128),
        heads=(1, 32),
        tokens=(1, 16),
        batch=(1, 3),
        mode=modes,
        share=[1.0, 0.5],  # the part of a head that is rotated
        scaling=["none", "factors", "yarn", "backward"],
        centred=[True, False],  # whether that part lies inside the head, if the shader can take it so
        layout=["dense", PADDED, *["misaligned"] * (host.mentions("a_offset") and not normed)],
        **(
            {"cached": [result != source, result == source]}
            if source == "f32" and "vision" not in modes
            else {}
        ),
    )
    typical = {"pairs": 64, "heads": 32, "tokens": 512, "batch": 1}
    long_heads = {"pairs": _LONGEST_FUSED_HEAD // 2, "heads": 2, "tokens": 2}
    partly = [{"mode": mode, "pairs": 40, "share": 0.5, "heads": 3, "tokens": 2} for mode in modes]
    return ggml_op(host, kernel, problem_of, family, typical, [long_heads, *partly])


def _result_needs(result: str, a: Any, aligned: bool = True) -> None:
    Needs(result, "rows" if hasattr(a, "ids") else "all", aligned).require("dst", a.dst, "ggml's rope")


def _plain_rope(host: Host, mode: str, source: str, result: str | None) -> GgmlOp:
    result, aligned = result or source, not host.mentions("a_offset")

    def groups(a: Any) -> list[int]:
        _result_needs(result, a, aligned)
        rows, across = rows_of(a.x), math.ceil(a.x.shape[-1] / ROW)
        fits = rows <= a.device.limits.workgroup_count[0]
        return [rows, across, 1] if fits else [32_768, across, math.ceil(rows / 32_768)]

    kernel = host.dispatch(
        buffers={"rope_data_a": "x", **_ROPE_BUFFERS},
        push={"pc": _rope_members(fused_norm=False)},
        tensors={"x": Needs(source, "rows", aligned), **_ROPE_NEEDS},
        groups=groups,
    )
    return _rotating_op(host, kernel, _MODES_OF[mode], source, result, normed=False)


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
    return _rotating_op(host, kernel, ["normal", "neox"], "f32", result, normed=True)


RECIPES: dict[str, Recipe] = {
    rf"set_rows(_(?P<source>f32|f16))?_(?P<dtype>f32|f16|bf16|{QUANTIZED_BY_SHADERS})"
    r"_i(?P<bits>32|64)(_rte)?": _set_rows,
    r"rope_(?P<mode>norm|neox|multi|vision)_(?P<source>f32|f16)(_(?P<result>f16))?(_rte)?": _plain_rope,
    r"rms_norm_mul_rope_f32_(?P<result>f32|f16)(_rte)?": _normed_rope,
}

"""Layers that carry a state between tokens: Mamba-2's scan, gated linear attention and the gated delta net.

Each result is flat, as in ggml: the outputs of all tokens, then the states, from the last token backwards.
Each reference carries a bound on the state's error along with the state.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.ggml import push
from vkkit.ggml.host import Host, Needs
from vkkit.ggml.op import GgmlOp, Recipe, ggml_op
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.ops.layouts import arranged
from vkkit.ops.operands import floats, indices, real, whole
from vkkit.ops.precision import FLUSH, LOG_NEAR_ONE, ULP, Reference, exp_error, wide
from vkkit.ops.problem import Problem
from vkkit.tensor.tensor import Shape, Tensor, empty
from vkkit.tensor.types import Array

_SIZES = {"tokens": (1, 12), "heads": (1, 4), "sequences": (1, 3)}
_TYPICAL = {"tokens": 512, "heads": 32, "sequences": 1}
_GLA_SIZE = 64
_Step = tuple[
    Array, Array, Array, Array
]  # a token's output and the state after it, each before its error bound


def _shaped(given: Mapping[str, tuple[Any, Shape]]) -> dict[str, Tensor]:
    tensors = {name: floats(name, value) for name, (value, _) in given.items()}
    for name, (_, shape) in given.items():
        if tensors[name].shape != shape or not math.prod(shape):
            raise UsageError(
                f"{name} must have the shape {shape} and not be empty, but has {tensors[name].shape}"
            )
    return tensors


def _recurrence(arguments: Mapping[str, Any], outputs: Shape, state: Shape, steps: Any) -> Problem:
    """`outputs` starts with sequences and tokens. `steps()` gives a `_Step` for each token."""
    snapshots = whole("snapshots", arguments.get("snapshots", 1), 1)
    if snapshots > outputs[1]:
        raise UsageError(f"{outputs[1]} tokens cannot give {snapshots} snapshots")

    def reference() -> Reference:
        by_token = []
        states: list[Any] = []
        for output, output_error, *latest in steps():
            by_token.append((output, output_error))
            states = [np.broadcast_arrays(*latest), *states][:snapshots]
        values, errors = (
            np.concatenate(
                [np.stack([one[i] for one in by_token], 1), *(one[i] for one in states)], axis=None
            )
            for i in (0, 1)
        )
        return Reference(values, atol=errors)

    result = empty(math.prod(outputs) + snapshots * math.prod(state))
    return Problem(arguments, result, reference, 4 * outputs[1] * math.prod(state))


def _by_token(*tensors: Array) -> Iterator[tuple[Array, ...]]:
    return zip(*(tensor.swapaxes(0, 1) for tensor in tensors), strict=True)


def _scanned(
    state: Any, x: Any, dt: Any, rates: Any, b: Any, c: Any, ids: Any, snapshots: int = 1
) -> Problem:
    """Mamba-2's scan. With `t = softplus(dt)`, a state becomes `exp(t * rate) * state + t * x b`.

    A token's output is `state c`.

    Parameters
    ----------
    state : array_like
        Of shape (slots, heads, size, 128 or 256).
    x : array_like
        Of shape (sequences, tokens, heads, size).
    dt : array_like
        Of shape (sequences, tokens, heads).
    rates : array_like
        Of shape (heads, 1).
    b : array_like
        Of shape (sequences, tokens, groups, 128 or 256). Neighbouring heads share a group.
    c : array_like
        Shaped like `b`.
    ids : array_like of int
        The slot that each sequence starts from.
    snapshots : int
        For how many of the last tokens the state is returned.
    """
    state, x, b = floats("state", state, (4, 4)), floats("x", x, (4, 4)), floats("b", b, (4, 4))
    (sequences, tokens, heads, size), (groups, depth) = x.shape, b.shape[2:]
    shapes = {"x": (x, x.shape), "dt": (dt, x.shape[:3]), "rates": (rates, (heads, 1))}
    shapes |= {name: (value, (sequences, tokens, groups, depth)) for name, value in (("b", b), ("c", c))}
    given = _shaped({**shapes, "state": (state, (state.shape[0], heads, size, depth))})
    ids = indices("ids", ids, (1, 1), state.shape[0])
    if depth not in (128, 256) or heads % groups or ids.size != sequences:
        raise UsageError("it needs states of 128 or 256, heads in equal groups, and an id for each sequence")

    def steps() -> Iterator[_Step]:
        held, rate = wide(state)[ids.numpy()], wide(given["rates"])[..., None]
        error = np.zeros(held.shape)
        shared = (wide(given[name]).repeat(heads // groups, 2)[..., None, :] for name in "bc")
        for value, raw, into, out in _by_token(
            wide(x)[..., None], wide(given["dt"])[..., None, None], *shared
        ):
            time = np.logaddexp(0, raw)
            time_error = LOG_NEAR_ONE + 4 * ULP * time + exp_error(raw) / (1 + np.exp(-raw))
            decay, added = np.exp(time * rate), value * into
            decay_error = exp_error(time * rate) + abs(rate) * time_error + 2 * ULP
            error = decay * (error + abs(held) * decay_error) + abs(added) * (time_error + 4 * ULP * time)
            held, error = decay * held + time * added, error + FLUSH
            yield (held * out).sum(-1), ((error + depth * ULP * abs(held)) * abs(out)).sum(-1), held, error

    arguments = {**given, "ids": ids, "snapshots": snapshots}
    return _recurrence(arguments, x.shape, (sequences, *state.shape[1:]), steps)


def _ssm_scan(host: Host) -> GgmlOp:
    width, keeps_snapshots = host.device.subgroup_size, host.declares("K")

    def bytes_apart(name: str, axis: int) -> Any:
        return lambda a: 4 * push.strides_of(getattr(a, name))[axis]

    def groups(a: Any) -> list[int]:
        rows, per_group = math.prod(a.x.shape[2:]), a.b.shape[-1] // width
        if rows % per_group or (a.snapshots > 1 and not keeps_snapshots):
            raise UsageError(
                f"{host.name} needs heads * size in multiples of {per_group}, and K for snapshots"
            )
        return [rows // per_group, a.x.shape[0]]

    numbered = enumerate(("state", "x", "dt", "rates", "b", "c"))
    kernel = host.dispatch(
        buffers={
            "s0": "state",
            "x": "x",
            "dt": "dt",
            "A": "rates",
            "B": "b",
            "C": "c",
            "ids": "ids",
            "d": "dst",
        },
        push={
            **{
                f"nb{number}{axis}": bytes_apart(name, axis)
                for number, name in numbered
                for axis in (1, 2, 3)
            },
            **push.extents("x", "d_head n_head n_tok n_seq"),
            "n_group": lambda a: a.b.shape[2],
            "s_off": lambda a: 4 * a.x.size,
            "K": "snapshots",
        },
        tensors={
            **dict.fromkeys(("state", "x", "dt", "rates", "b", "c", "dst"), Needs("f32")),
            "ids": Needs("i32"),
        },
        groups=groups,
        constants={"D_STATE": lambda a: a.b.shape[-1], "SUBGROUP_SIZE": width},
        robust=False,
        **host.whole_subgroups,
    )

    def make(
        draw: Draw, tokens: int, heads: int, sequences: int, groups: int, depth: int, **sizes: int
    ) -> Case:
        size, heads = sizes["size"], math.ceil(heads / groups) * groups
        state, x = draw((sequences + 1, heads, size, depth)), draw((sequences, tokens, heads, size))
        b, c = (draw((sequences, tokens, groups, depth)) for _ in "bc")
        dt, rates = draw(x.shape[:3], "f32", -8, 24), draw((heads, 1), "f32", -0.25, 0)
        ids = draw(sequences, "i32", 0, sequences)
        return _scanned(state, x, dt, rates, b, c, ids, min(sizes["most_snapshots"], tokens)).case()

    most = [1, 3] if keeps_snapshots else [1]
    family = Family(make, **_SIZES, most_snapshots=most, groups=[1, 2], depth=[128, 256], size=[64, 32])
    return ggml_op(host, kernel, _scanned, family, _TYPICAL)


def _linearly_attended(q: Any, k: Any, v: Any, gate: Any, state: Any, scale: float = 1.0) -> Problem:
    """Gated linear attention: the state becomes `gate * state + k v`, and gives `scale * q state`.

    Parameters
    ----------
    q : array_like
        Of shape (sequences, tokens, heads, 64).
    k : array_like
        Shaped like `q`.
    v : array_like
        Shaped like `q`.
    gate : array_like
        Shaped like `q`. It has a factor for each row of the state.
    state : array_like
        Of shape (sequences, heads, 64, 64), with a row for each element of a key.
    scale : float
        A factor of the outputs.
    """
    sequences, tokens, heads, _ = floats("q", q, (4, 4)).shape
    shape, scale = (sequences, tokens, heads, _GLA_SIZE), real("scale", scale)
    inputs = {name: (value, shape) for name, value in {"q": q, "k": k, "gate": gate, "v": v}.items()}
    given = _shaped({**inputs, "state": (state, (sequences, heads, _GLA_SIZE, _GLA_SIZE))})

    def steps() -> Iterator[_Step]:
        held = wide(given["state"])
        error = np.zeros(held.shape)
        for query, key, factor, value in _by_token(*(wide(given[name])[..., None] for name in inputs)):
            kept, added = factor * held, key * value.swapaxes(-1, -2)
            held, error = kept + added, abs(factor) * error + 2 * ULP * (abs(kept) + abs(added)) + FLUSH
            bound = abs(query * scale) * (error + (_GLA_SIZE + 1) * ULP * abs(held))
            yield (query * held).sum(-2) * scale, bound.sum(-2), held, error

    return _recurrence({**given, "scale": scale}, shape, given["state"].shape, steps)


def _gated_linear_attention(host: Host) -> GgmlOp:
    kernel = host.dispatch(
        buffers={"k": "k", "v": "v", "q": "q", "g": "gate", "state_in": "state", "dst": "dst"},
        push={
            "B": lambda a: a.q.shape[0],
            "T": lambda a: math.prod(a.q.shape[:2]),
            "C": lambda a: math.prod(a.q.shape[2:]),
            "H": lambda a: a.q.shape[2],
            "scale": "scale",
        },
        tensors=dict.fromkeys(("q", "k", "v", "gate", "state", "dst"), Needs("f32")),
        groups=lambda a: [a.q.shape[0] * a.q.shape[2]],
    )

    def make(draw: Draw, tokens: int, heads: int, sequences: int) -> Case:
        q, k, v = (draw((sequences, tokens, heads, _GLA_SIZE)) for _ in "qkv")
        state = draw((sequences, heads, _GLA_SIZE, _GLA_SIZE))
        return _linearly_attended(q, k, v, draw(q.shape, "f32", 0, 1), state, 0.125).case()

    return ggml_op(host, kernel, _linearly_attended, Family(make, **_SIZES), _TYPICAL)


def _delta_rule(q: Any, k: Any, v: Any, gate: Any, beta: Any, state: Any, snapshots: int = 1) -> Problem:
    """The gated delta net: the state decays by `exp(gate)`, and then moves `state k` towards `v` by `beta`.

    Parameters
    ----------
    q : array_like
        Of shape (sequences, tokens, key heads, size). The key heads repeat in turn. The size is 16 to 128.
    k : array_like
        Shaped like `q`.
    v : array_like
        Of shape (sequences, tokens, heads, size).
    gate : array_like
        Shaped like `v`, or with a last axis of 1.
    beta : array_like
        Of shape (sequences, tokens, heads, 1).
    state : array_like
        Of shape (sequences, heads, size, size), with a row for each element of a value.
    snapshots : int
        For how many of the last tokens the state is returned.
    """
    q, v, gate = floats("q", q, (4, 4)), floats("v", v, (4, 4)), floats("gate", gate, (4, 4))
    (sequences, tokens, heads, size), key_heads = v.shape, q.shape[2]
    keys, scalars = (sequences, tokens, key_heads, size), (sequences, tokens, heads, 1)
    shapes = {"q": (q, keys), "k": (k, keys), "v": (v, v.shape), "beta": (beta, scalars)}
    shapes["gate"] = gate, scalars if gate.shape[-1] == 1 else v.shape
    given = _shaped({**shapes, "state": (state, (sequences, heads, size, size))})
    if size not in (16, 32, 64, 128) or heads % key_heads or q.strides != given["k"].strides:
        raise UsageError(
            "it needs a size of 16, 32, 64 or 128, heads in equal groups, and k laid out as q is"
        )

    def length(rows: Array) -> Array:
        return np.asarray(np.linalg.norm(rows, axis=-1, keepdims=True))

    def steps() -> Iterator[_Step]:
        """The error is that of a row's length, which a step with a unit key cannot stretch."""
        held = wide(given["state"])
        error = np.zeros((*held.shape[:-1], 1))
        repeated = (np.tile(wide(given[name]), (heads // key_heads, 1))[..., None, :] for name in "qk")
        others = wide(gate)[..., None, :], wide(given["beta"])[..., None], wide(v)[..., None]
        for query, key, exponent, share, value in _by_token(*repeated, *others):
            held, pull = held * np.exp(exponent), share * length(key) ** 2
            error = error * np.exp(exponent).max(-1, keepdims=True) + length(held * exp_error(exponent))
            rounding = (size + 4) * ULP * (length(held) * abs(pull) + abs(share * value) * length(key))
            error = error * np.maximum(1, abs(1 - pull)) + rounding + 2 * ULP * length(held) + size * FLUSH
            held = held + share * (value - (held * key).sum(-1, keepdims=True)) * key
            bound = (error + (size + 2) * ULP * length(held)) * length(query)
            yield (held * query).sum(-1) / math.sqrt(size), bound[..., 0] / math.sqrt(size), held, error

    return _recurrence({**given, "snapshots": snapshots}, v.shape, given["state"].shape, steps)


def _gated_delta_net(host: Host, form: str | None) -> GgmlOp:
    width = host.device.subgroup_size

    def lanes(a: Any) -> int:
        """The invocations that share a row of the state."""
        size = int(a.v.shape[-1])
        if form == "_nocluster" and size < width:
            raise UsageError(f"{host.name} sums over whole subgroups, so it needs a size of {width} or more")
        return min(8 if size >= 128 and not form else size, width)

    def step(name: str, axis: int) -> Any:
        return lambda a: push.strides_of(getattr(a, name))[axis]

    strided = {"q": "q", "v": "v", "b": "beta"}
    kernel = host.dispatch(
        buffers={
            "data_g": "gate",
            **{f"data_{name}": name for name in ("q", "k", "v", "beta", "state", "dst")},
        },
        push={
            **push.extents("v", "S_V H n_tokens n_seqs"),
            **{
                f"s{letter}{axis}": step(name, axis) for letter, name in strided.items() for axis in (1, 2, 3)
            },
            "s_off": lambda a: a.v.size,
            "neq1": lambda a: a.q.shape[2],
            "rq3": 1,
            "scale": lambda a: a.v.shape[-1] ** -0.5,
            "K": "snapshots",
        },
        tensors={
            **dict.fromkeys("qkv", Needs("f32", "rows")),
            **dict.fromkeys(("gate", "beta", "state", "dst"), Needs("f32")),
        },
        groups=lambda a: [a.v.shape[2], a.v.shape[0], a.v.shape[3] * lanes(a) // width],
        constants={
            "S_V": lambda a: a.v.shape[-1],
            "KDA": lambda a: int(a.gate.shape[-1] > 1),
            "SUBGROUP_SIZE": width,
            "LANES_PER_COLUMN": lanes,
        },
        robust=False,
        **host.whole_subgroups,
    )

    def make(
        draw: Draw, tokens: int, heads: int, sequences: int, size: int, group: int, **sizes: Any
    ) -> Case:
        """Keys are no longer than 1, as after a model's norm."""
        keys, values = ((sequences, tokens, count, size) for count in (heads, heads * group))
        q, k, v = draw(keys), draw(keys, "f32", -(size**-0.5), size**-0.5), draw(values)
        if sizes["padded"]:
            q, k, v = (
                arranged(np.pad(one, [(0, 0)] * 3 + [(0, 8)]), "dense")[..., :size] for one in (q, k, v)
            )
        gate = draw((*values[:3], size if sizes["gate_per_element"] else 1), "f32", -2, 0)
        beta, state = draw((*values[:3], 1), "f32", 0, 1), draw((sequences, values[2], size, size))
        return _delta_rule(q, k, v, gate, beta, state, min(sizes["most_snapshots"], tokens)).case()

    family = Family(
        make,
        **_SIZES,
        most_snapshots=[1, 3],
        size=[size for size in (128, 16, 32, 64) if form != "_nocluster" or size >= width],
        group=[1, 2],
        gate_per_element=[False, True],
        padded=[False, True],
    )
    return ggml_op(host, kernel, _delta_rule, family, _TYPICAL)


RECIPES: dict[str, Recipe] = {
    r"ssm_scan(_subgroup)?_f32": _ssm_scan,
    "gated_linear_attn_f32": _gated_linear_attention,
    r"gated_delta_net_f32(?P<form>_nocluster|_shmem)?": _gated_delta_net,
}

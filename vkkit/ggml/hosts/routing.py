"""topk_moe, the fusion that picks each token's experts and weighs them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.ggml import push
from vkkit.ggml.host import Host, Needs
from vkkit.ggml.op import GgmlOp, Recipe, ggml_op
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.ops.operands import choice, floats, real, whole
from vkkit.ops.precision import DIVISION, FLUSH, INVERSE_ROOT, LOG_NEAR_ONE, ULP, Reference, exp_error, wide
from vkkit.ops.problem import Problem
from vkkit.ops.shader import optional
from vkkit.tensor.tensor import empty
from vkkit.tensor.types import Array

_GATINGS = {"softmax": 0, "sigmoid": 1, "late-softmax": 2, "sqrt-softplus": 3}  # ggml's numbers
_MOST_EXPERTS = 512
_TOKENS_PER_GROUP = 4
_LEAST_SUM = 2.0**-14  # to which llama.cpp raises the sum that it normalizes by


@dataclass(frozen=True)
class _Routing(Problem):
    """A problem with a second output, `ids`."""

    picks: Callable[[], Reference] = field(kw_only=True)

    def case(self, dst: Any = None) -> Case:
        picks = self.picks()
        assert picks.judge is not None
        return super().case(dst).expect(ids=picks.values.astype(np.uint32)).judged(ids=picks.judge)


def _softmax(x: Array) -> tuple[Array, Array]:
    """Of each row, with a bound on each element's error."""
    shifted = x - x.max(-1, keepdims=True)
    values = np.exp(shifted) / np.exp(shifted).sum(-1, keepdims=True)
    each = exp_error(shifted) + ULP * abs(shifted)
    return values, values * (each + (each * values).sum(-1, keepdims=True) + x.shape[-1] * ULP + DIVISION)


def _gated(x: Array, gating: str) -> tuple[Array, Array]:
    """Each expert's weight before any is picked, with a bound on its error."""
    if gating == "softmax":
        return _softmax(x)
    sigmoid = 1 / (1 + np.exp(-x))
    if gating == "sigmoid":
        return sigmoid, sigmoid * (exp_error(x) * (1 - sigmoid) + DIVISION + ULP)
    if gating == "late-softmax":
        return x, np.zeros(x.shape)
    softplus = np.logaddexp(0, x)
    roots, error = np.sqrt(softplus), LOG_NEAR_ONE + 4 * ULP * softplus + exp_error(x) * sigmoid
    return roots, np.minimum(np.sqrt(error), error / roots) + (INVERSE_ROOT + DIVISION) * roots


def _routed(
    x: Any, k: int, gating: str = "softmax", bias: Any = None, normalized: bool = False, scale: float = 1.0
) -> Problem:
    """The weights of each token's `k` best experts, from the best down. A case has their `ids` too.

    Parameters
    ----------
    x : array_like
        The logits, of shape (tokens, experts).
    k : int
        How many experts a token gets.
    gating : str
        What makes weights of the logits: "softmax", "sigmoid", "sqrt-softplus", or "late-softmax", which is
        a softmax of the picked ones alone.
    bias : array_like, optional
        For each expert. It is added for the choice, and not to the weight.
    normalized : bool
        Divide the weights by their sum.
    scale : float
        A factor of the weights.
    """
    x, k, scale = floats("x", x, (2, 2)), whole("k", k, 1), real("scale", scale)
    biases = {} if bias is None else {"bias": floats("bias", bias, (1, 1))}
    tokens, experts = x.shape
    if not k <= experts <= _MOST_EXPERTS or any(one.size != experts for one in biases.values()):
        raise UsageError(f"x {x.shape} must have {k} to {_MOST_EXPERTS} experts, and a bias one for each")
    if gating == "late-softmax" and (biases or normalized):
        raise UsageError("ggml has no late softmax with a bias or a norm")

    @cache
    def ranked() -> tuple[Array, Array, Array, Array]:
        """The weights, their errors, the best experts, and for each place those that may take it."""
        weights, errors = _gated(wide(x), gating)
        scores = weights + sum(map(wide, biases.values()))
        slack = errors + ULP * abs(scores) * bool(biases) + FLUSH
        best = np.argsort(-scores, kind="stable")[:, :k]
        least, most = (-np.sort(-(scores + sign * slack))[:, :k, None] for sign in (-1, 1))
        return (
            weights,
            errors,
            best,
            ((scores + slack)[:, None] >= least) & ((scores - slack)[:, None] <= most),
        )

    def picks() -> Reference:
        *_, best, allowed = ranked()

        def judge(ids: Array) -> Array:
            once = (ids[..., None] == ids[:, None]).sum(-1) == 1
            return np.asarray(np.take_along_axis(allowed, ids[..., None].astype(int), -1)[..., 0] & once)

        return Reference(best, judge=judge)

    def reference() -> Reference:
        weights, errors, best, allowed = ranked()
        values = np.take_along_axis(weights, best, -1)
        error = ((abs(weights[:, None] - values[..., None]) + errors[:, None]) * allowed).max(-1)
        if gating == "late-softmax":
            values, error = _softmax(values)
        elif normalized:
            total, total_error = values.sum(-1, keepdims=True), error.sum(-1, keepdims=True)
            values = values / np.maximum(total, _LEAST_SUM)
            error = (error + values * total_error) / np.maximum(total - total_error, _LEAST_SUM)
        return Reference(scale * values, DIVISION + (k + 2) * ULP, abs(scale) * error)

    # ggml's ids are the start of each row of an argsort.
    ids = replace(empty((tokens, k), "u32"), strides=(experts, 1))
    options = {"gating_number": choice("gating", gating, _GATINGS), "normalized": bool(normalized)}
    arguments = {"x": x, **biases, "ids": ids, "scale": scale}
    return _Routing(arguments, empty((tokens, k)), reference, given=options, picks=picks)


def _topk_moe(host: Host) -> GgmlOp:
    def padded_experts(a: Any) -> int:
        return 1 << (int(a.x.shape[1]) - 1).bit_length()

    kernel = host.dispatch(
        buffers={"logits": "x", "bias": optional("bias"), "weights": "dst", "ids": "ids"},
        push={
            **push.extents("x", "n_experts_push n_rows"),
            **push.extents("dst", "n_expert_used"),
            "clamp_min": _LEAST_SUM,
            "clamp_max": math.inf,
            "gating_func": "gating_number",
            "has_bias": lambda a: int(hasattr(a, "bias")),
            "with_norm": lambda a: int(a.normalized),
            "output_scale": "scale",
            "output_bias": 0,
        },
        tensors=dict.fromkeys(("x", "bias", "dst"), Needs("f32")),
        groups=lambda a: [math.ceil(a.x.shape[0] / _TOKENS_PER_GROUP)],
        constants={
            "WARP_SIZE": host.device.subgroup_size,
            "n_experts_spec": padded_experts,
            "nexperts_use_push": lambda a: padded_experts(a) != a.x.shape[1],
        },
        robust=False,
        **host.whole_subgroups,
    )

    def make(draw: Draw, tokens: int, picks: int, experts: int, fusion: str) -> Case:
        gating, _, extra = fusion.partition("-with-")
        bias = draw(experts) if extra == "bias" else None
        x = draw((tokens, experts), "f32", -8, 24 if gating == "sqrt-softplus" else 8)
        return _routed(x, min(picks, experts), gating, bias, bool(extra), 2.5 if extra else 1).case()

    fusions = ["softmax-with-norm", "softmax", "late-softmax", "sigmoid-with-bias"]
    fusions += ["sqrt-softplus-with-bias"] * host.mentions("GATING_FUNC_SQRT_SOFTPLUS")
    family = Family(make, tokens=(1, 32), picks=(1, 10), experts=[128, 4, 71], fusion=fusions)
    edges = [{"fusion": fusion, "experts": 71, "picks": 6, "tokens": 5} for fusion in fusions]
    return ggml_op(host, kernel, _routed, family, {"tokens": 512, "picks": 8}, edges)


RECIPES: dict[str, Recipe] = {"topk_moe_f32": _topk_moe}

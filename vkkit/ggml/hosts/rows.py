"""The norms other than rms_norm, and soft_max, which give a row or a group to each workgroup."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from vkkit import ops
from vkkit.ggml import push
from vkkit.ggml.host import ROW, Host, Needs, folded
from vkkit.ggml.op import GgmlOp, Recipe, adapted, ggml_op
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.ops.layouts import arranged, arranged_case, spread
from vkkit.ops.op import problem_maker
from vkkit.ops.precision import DIVISION, INVERSE_ROOT, ULP, Reference, peak, wide
from vkkit.ops.problem import Problem
from vkkit.ops.shader import rows_of, shape_of
from vkkit.ops.sums import relative_sum_error

_SIZES = {"columns": (1, 8192), "rows": (1, 128)}
_TYPICAL = {"columns": 4096, "rows": 4096}
_EDGES = [
    {"rows": ROW + 1, "columns": 32},
    {"rows": 32, "columns": ROW + 1},
    {"rows": 1100, "columns": 5},
]  # a third line of the folded grid


def _l2_norm(x: Any, eps: float = 1e-6) -> Problem:
    """Each row divided by its length, or by `eps` if that is more."""
    rms = problem_maker(ops.rms_norm)(x, eps)

    def reference() -> Reference:
        values = wide(rms.arguments["x"])
        lengths = np.maximum(np.linalg.norm(values, axis=-1, keepdims=True), rms.arguments["eps"])
        error = np.minimum(relative_sum_error(values**2), 1) + INVERSE_ROOT + 2 * DIVISION + ULP
        return Reference(values / lengths, atol=error * np.abs(values / lengths))

    return replace(rms, reference=reference)


def _one_pass_variance(reference: Reference, problem: Problem) -> Reference:
    """ggml's norm takes the variance as a difference of two means, which cancel where the mean is large."""
    x = wide(problem.arguments["x"])
    ratio = (x**2).mean(axis=-1) / (x.var(axis=-1) + problem.arguments["eps"])
    lost = ratio * (relative_sum_error(x**2)[..., 0] + 2 * DIVISION)
    return replace(reference, rtol=reference.rtol + min(peak(lost), 1e-3))


def _norm(host: Host, op: str) -> GgmlOp:
    problem_of = _l2_norm if op == "l2_norm" else adapted(problem_maker(ops.norm), "f32", _one_pass_variance)
    needs = host.placement("f32", "none")
    older = {"KX": lambda a: a.x.shape[-1], "KY": lambda a: shape_of(a.x)[1]}
    kernel = host.dispatch(
        buffers={"data_a": "x", "data_d": "dst"},
        push={**push.unary(), **older, "param1": "eps"},
        tensors={"x": needs, "dst": needs},
        groups=lambda a: folded(rows_of(a.x), 1),
    )

    def make(draw: Draw, columns: int, rows: int, layout: str) -> Case:
        return arranged_case(
            problem_of(arranged(draw((*spread(rows, 3), columns), "f32", -3, 4), layout)), layout
        )

    return ggml_op(host, kernel, problem_of, Family(make, **_SIZES, layout=needs.layouts), _TYPICAL, _EDGES)


def _group_norm(host: Host) -> GgmlOp:
    def group_size(a: Any) -> int:
        width, height, channels, _ = shape_of(a.x)
        return width * height * math.ceil(channels / int(a.groups))

    kernel = host.dispatch(
        buffers={"data_a": "x", "data_d": "dst"},
        push={**push.plain(group_size), "param1": "eps"},
        tensors=dict.fromkeys(("x", "dst"), Needs("f32")),
        groups=lambda a: [a.groups * shape_of(a.x)[3]],
    )

    def make(draw: Draw, side: int, channels: int, groups: int, images: int) -> Case:
        return ops.group_norm.case(draw((images, channels, side, side), "f32", -3, 4), groups)

    family = Family(make, side=(1, 16), channels=[320, 64], groups=[32, 1], images=[1, 3])
    short_last_group = {"side": 2, "channels": 3, "groups": 2}
    return ggml_op(host, kernel, problem_maker(ops.group_norm), family, {"side": 64}, [short_last_group])


def _soft_max(host: Host, mask_type: str | None) -> GgmlOp:
    """Without ALiBi and sinks. Today's host gives rows of over 16,384 to other shaders; this takes any."""
    mask_type = mask_type or "f32"

    def mask_step(axis: int, a: Any) -> int:
        """The shader repeats a mask along the outer axes. For one row to serve all, its stride must be 0."""
        if not hasattr(a, "mask") or (axis == 1 and shape_of(a.mask)[1] < shape_of(a.x)[1]):
            return 0
        return push.strides_of(a.mask)[axis]

    def mask_extent(axis: int) -> Any:
        return lambda a: shape_of(a.mask)[axis] if hasattr(a, "mask") else 0

    kernel = host.dispatch(
        buffers={
            "data_a": "x",
            "data_b": lambda a: getattr(a, "mask", None),
            "data_c": None,
            "data_d": "dst",
        },
        push={
            **push.axes(0, "x"),
            **{f"ne1{axis}": mask_extent(axis) for axis in (2, 3)},
            **{f"nb1{axis}": partial(mask_step, axis) for axis in (1, 2, 3)},
            "KX": lambda a: a.x.shape[-1],
            "KY": lambda a: shape_of(a.x)[1] if hasattr(a, "mask") else 0,
            "nrows_x": lambda a: rows_of(a.x),
            "scale": "scale",
            "n_head_log2": lambda a: 1 << max(1, shape_of(a.x)[2]).bit_length() - 1,
            "max_bias": 0,
            "m0": 1,
            "m1": 1,
            "has_sinks": 0,
        },
        tensors={"x": Needs("f32"), "mask": Needs(mask_type, "rows"), "dst": Needs("f32")},
        constants={"BLOCK_SIZE": lambda a: 512 if a.x.shape[-1] > 1024 else host.device.subgroup_size},
        groups=lambda a: folded(rows_of(a.x), 1),
    )

    def make(draw: Draw, columns: int, rows: int, masked: bool) -> Case:
        x = draw((*spread(rows, 3), columns), "f32", -10, 10)
        mask = draw(x.shape[-2:], mask_type)
        mask[np.triu_indices_from(mask, (columns + 1) // 2)] = -np.inf  # causal, and no row is masked whole
        return ops.soft_max.case(x, mask if masked else None, 0.7)

    family = Family(make, **_SIZES, masked=[True] if mask_type == "f16" else [False, True])
    return ggml_op(host, kernel, problem_maker(ops.soft_max), family, _TYPICAL, _EDGES)


RECIPES: dict[str, Recipe] = {
    "(?P<op>norm|l2_norm)_f32": _norm,
    "group_norm_f32": _group_norm,
    "soft_max_f32(_(?P<mask_type>f16))?": _soft_max,
}

"""mul_mat_vec and mul_mat_vec_id: <vkkit/row_products.glsl>."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from vkkit.model.family import Family
from vkkit.model.kernel import Kernel
from vkkit.ops.layouts import PADDED
from vkkit.ops.shader import LOCAL_SIZE, library_kernel, shape_of
from vkkit.ops.tuned.pieces import PIECES, require_pieces
from vkkit.ops.tuned.settings import settings_for
from vkkit.ops.tuned.variant import (
    Tuned,
    guarded,
    in_whole_subgroups,
    narrowed,
    need,
    need_features,
    subgroup_size,
)

_LAYOUTS = ["dense", PADDED]


def _columns(a: Any) -> int:
    return 1 if hasattr(a, "ids") else shape_of(a.x)[1]


def _batches(a: Any) -> list[int]:
    return shape_of(a.dst)[1:3] if hasattr(a, "ids") else shape_of(a.dst)[2:]


def _setting(name: str, a: Any) -> int:
    defaults = {
        "PIECE": 8 if a.w.dtype == "f16" else 32,
        "LOCAL_SIZE": LOCAL_SIZE,
        "ROWS": 2,
        "ROW_LANES": 4,
        "PREFETCH": 0,
    }
    sizes = {"m": a.w.shape[-2] * math.prod(_batches(a)), "k": a.w.shape[-1], "n": _columns(a)}
    return settings_for(a.device.name, "row_products", a.w.dtype, sizes, defaults)[name]


def _require(a: Any) -> None:
    need_features(a, "VK_SUBGROUP_FEATURE_SHUFFLE_BIT")
    require_pieces(a)
    counts = zip(
        (math.ceil(a.w.shape[-2] / (a.ROWS * a.ROW_LANES)), *_batches(a)),
        a.device.limits.workgroup_count,
        strict=True,
    )
    need(all(count <= most for count, most in counts), "a grid that the device allows without folding")
    need(a.SUBGROUP % a.ROW_LANES == 0, "ROW_LANES to divide the subgroup size")


def _kernel(name: str, views: str, shapes: str) -> Kernel:
    constants = {
        0: partial(_setting, "LOCAL_SIZE"),
        **{setting: partial(_setting, setting) for setting in ("ROWS", "ROW_LANES")},
        "PREFETCH": lambda a: bool(_setting("PREFETCH", a)),
        "COLUMNS": _columns,
        "SUBGROUP": subgroup_size,
    }
    kernel = library_kernel(
        f"tuned/{name}", views=views, shapes=shapes, types="w dst", constants=constants
    ).replace(
        defines={"PIECE": lambda a: _setting("PIECE", a) if hasattr(a, "w") else None},
        groups=lambda a: (math.ceil(a.w.shape[-2] / (a.ROWS * a.ROW_LANES)), *_batches(a)),
    )
    return guarded(in_whole_subgroups(kernel), _require)


def mul_mat_vec(name: str, family: Family) -> Tuned:
    kernel = _kernel(name, "w x dst", "w dst").replace(constants={"BATCHED": lambda a: _batches(a) != [1, 1]})
    return Tuned(
        f"{name}.tuned",
        kernel,
        narrowed(family, {"k": 512}, k=(1, 8192), dtype=list(PIECES), x_dtype=["f32"], layout=_LAYOUTS),
        [{"dtype": dtype, "m": 37, "n": 1} for dtype in PIECES],
        [{"dtype": dtype, "m": 1024, "k": 14_336, "n": n} for dtype in PIECES for n in (1, 8)],
    )


def mul_mat_vec_id(name: str, family: Family) -> Tuned:
    return Tuned(
        f"{name}.tuned",
        _kernel(name, "w x ids dst", "w"),
        narrowed(family, {"k": 512}, dtype=list(PIECES), layout=_LAYOUTS),
        [],
        [{"dtype": "q4_k", "experts": 128, "slots": 8, "tokens": 1, "m": 768, "k": 2048}],
    )

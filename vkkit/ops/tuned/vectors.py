"""The tuned mat-vec ops. Each workgroup takes a band of neighbouring rows: see <vkkit/band.glsl>."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from vkkit.model.chain import Chain
from vkkit.model.kernel import Kernel
from vkkit.ops.layouts import PADDED
from vkkit.ops.op import Op
from vkkit.ops.requirements import DeviceRequirements
from vkkit.ops.shader import LOCAL_SIZE, in_whole_subgroups, library_kernel, rows_of, shape_of, subgroup_size
from vkkit.ops.tuned.form import guarded, narrowed, need, need_grid, tuned_op
from vkkit.ops.tuned.pieces import FEATURES, PIECES, check_pieces, piece_defines
from vkkit.ops.tuned.settings import settings_for
from vkkit.tensor.tensor import empty

Q8_PIECES = {"q4_k": 64, "q4_0": 32, "q8_0": 32}  # whole blocks of x
_REQUIRES = DeviceRequirements(exact=True, features=(*FEATURES, "VK_SUBGROUP_FEATURE_SHUFFLE_BIT"))
_Q8_REQUIRES = DeviceRequirements(exact=True, features=(*_REQUIRES.features, "shaderIntegerDotProduct"))
_F32_EXPONENT_BIAS = 127
_K_MULTIPLE = 512  # an even number of any type's blocks, so that w ends on a whole word
_LAYOUTS = ["dense", PADDED]


def _columns(a: Any) -> int:
    return 1 if hasattr(a, "ids") else shape_of(a.x)[1]


def _batches(a: Any) -> list[int]:
    return shape_of(a.dst)[1:3] if hasattr(a, "ids") else shape_of(a.dst)[2:]


def _setting(shader: str, name: str, a: Any) -> int:
    defaults = {"LOCAL_SIZE": LOCAL_SIZE, "ROWS": 2, "ROW_LANES": 2, "PREFETCH": 0, "SUBNORMALS": 0}
    defaults["PIECE"] = Q8_PIECES[a.w.dtype] if shader == "band_q8" else 8 if a.w.dtype == "f16" else 32
    sizes = {"m": a.w.shape[-2] * math.prod(_batches(a)), "k": a.w.shape[-1], "n": _columns(a)}
    return settings_for(a.device.name, shader, a.w.dtype, sizes, defaults)[name]


def _local_size(shader: str, a: Any) -> int:
    """The tuned local size, cut to the number of subgroups that a row has work for."""
    useful = math.ceil(a.w.shape[-1] / a.PIECE * a.ROW_LANES / a.SUBGROUP) * a.SUBGROUP
    return int(max(a.SUBGROUP, min(_setting(shader, "LOCAL_SIZE", a), useful)))


def _grid(a: Any) -> list[int]:
    return [math.ceil(a.w.shape[-2] / (a.ROWS * a.ROW_LANES)), *_batches(a)]


def _check_band(a: Any) -> None:
    check_pieces(a)
    need(a.SUBGROUP % a.ROW_LANES == 0, "ROW_LANES to divide the subgroup size")
    need_grid(a, _grid(a))


def _check_rounding(a: Any) -> None:
    check_pieces(a, Q8_PIECES)
    need_grid(a, [1, rows_of(a.x)])


def _band(name: str, shader: str, views: str, shapes: str) -> Kernel:
    setting = partial(_setting, shader)
    constants = {
        0: partial(_local_size, shader),
        "ROWS": partial(setting, "ROWS"),
        "ROW_LANES": partial(setting, "ROW_LANES"),
        "PREFETCH": lambda a: bool(setting("PREFETCH", a)),
        "COLUMNS": _columns,
        "SUBGROUP": subgroup_size,
    }
    if "ids" not in views:
        constants["BATCHED"] = lambda a: _batches(a) != [1, 1]
    kernel = library_kernel(f"tuned/{name}", views=views, shapes=shapes, types="w dst", constants=constants)
    return in_whole_subgroups(kernel.replace(defines=piece_defines(setting), groups=_grid))


def _band_f32(name: str, views: str, shapes: str) -> Kernel:
    kernel = _band(name, "band_f32", views, shapes).bind(hidden_bias=_F32_EXPONENT_BIAS)
    return guarded(kernel, _REQUIRES, _check_band)


def _over_vectors(plain: Op, kernel: Kernel | Chain, requires: DeviceRequirements, types: list[str]) -> Op:
    domains = {"k": (1, 8192), "dtype": types, "x_dtype": ["f32"], "layout": _LAYOUTS}
    family = narrowed(plain.family, {"k": _K_MULTIPLE}, **domains)
    probe = {"k": 512, "m": 7, "n": 2, "dtype": types[0]}
    edges = [{"dtype": dtype, "m": 37, "n": 1} for dtype in types]
    large = [{"dtype": dtype, "m": 1024, "k": 14_336, "n": n} for dtype in types for n in (1, 8)]
    return tuned_op(plain, kernel, requires, family, probe, edges, large)


def mul_mat_vec(plain: Op) -> Op:
    return _over_vectors(plain, _band_f32(plain.name, "w x dst", "w dst"), _REQUIRES, list(PIECES))


def mul_mat_vec_id(plain: Op) -> Op:
    family = narrowed(plain.family, {"k": _K_MULTIPLE}, dtype=list(PIECES), layout=_LAYOUTS, x_dtype=["f32"])
    probe = {"k": 512, "m": 7, "experts": 5, "slots": 4, "tokens": 3, "dtype": "f16"}
    large = [{"dtype": "q4_k", "experts": 128, "slots": 8, "tokens": 1, "m": 768, "k": 2048}]
    return tuned_op(plain, _band_f32(plain.name, "w x ids dst", "w"), _REQUIRES, family, probe, [], large)


def mul_mat_vec_q8(plain: Op) -> Op:
    rounding = library_kernel(f"tuned/{plain.name}_round", views="x", shapes="x").replace(
        groups=lambda a: (math.ceil(a.x.shape[-1] / 16 / a.local_size[0]), rows_of(a.x))
    )
    steps = {
        "round": guarded(in_whole_subgroups(rounding), _Q8_REQUIRES, _check_rounding),
        "multiply": guarded(_band(plain.name, "band_q8", "w dst", "w dst"), _Q8_REQUIRES, _check_band),
    }
    scratch = {
        "x_codes": lambda a: empty(a.x.size // 4, "i32"),
        "x_steps": lambda a: empty(a.x.size // 16, "i32"),
    }
    return _over_vectors(plain, Chain(steps, scratch), _Q8_REQUIRES, list(Q8_PIECES))

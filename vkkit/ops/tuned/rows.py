"""rms_norm and soft_max with a row held in registers: <vkkit/held_row.glsl>."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from vkkit.model.kernel import Kernel
from vkkit.ops.families import Sizes
from vkkit.ops.layouts import OVERWRITTEN, PADDED
from vkkit.ops.op import Op
from vkkit.ops.requirements import DeviceRequirements
from vkkit.ops.rowwise import FOLDED_ROWS
from vkkit.ops.shader import in_whole_subgroups, library_kernel, rows_of, subgroup_size, with_optional_mask
from vkkit.ops.tuned.form import guarded, narrowed, need, need_rows, tuned_op
from vkkit.ops.tuned.settings import settings_for

_REQUIRES = DeviceRequirements(
    exact=True, features=("computeFullSubgroups", "VK_SUBGROUP_FEATURE_ARITHMETIC_BIT")
)
# For both forms of soft_max. Its family makes huge logits only with no mask and an exact scale.
HUGE_LOGITS = [
    {"columns": 516, "rows": 60, "scale": 1.0, "values": kind} for kind in ("scaled-rows", "offset-rows")
]
_MOST_ITEMS = 8  # vec4s that an invocation holds, which makes 32 registers
_DEFAULTS = {"ITEMS": 4}


def _largest_workgroup(a: Any) -> int:
    limits = a.device.limits
    return int(min(limits.workgroup_invocations, limits.workgroup_size[0], 32 * subgroup_size(a)))


def _check_case(a: Any) -> None:
    longest = 4 * _MOST_ITEMS * _largest_workgroup(a)
    need(a.x.shape[-1] % 4 == 0 and a.x.shape[-1] <= longest, f"rows of whole fours, up to {longest:,} long")
    for name in ("x", "dst", *(["mask"] if hasattr(a, "mask") else [])):
        need_rows(a, name, 4 * getattr(a, name).dtype.block_bytes)


def _kernel(name: str, views: str, shapes: str) -> Kernel:
    def local_size(a: Any) -> int:
        columns, subgroup = a.x.shape[-1], subgroup_size(a)
        items = settings_for(a.device.name, name, a.x.dtype, {"columns": columns}, _DEFAULTS)["ITEMS"]
        return min(math.ceil(columns / (4 * items * subgroup)) * subgroup, _largest_workgroup(a))

    constants = {
        0: local_size,
        "ITEMS": lambda a: math.ceil(a.x.shape[-1] / (4 * a.local_size[0])),
        "SUBGROUP": subgroup_size,
    }
    kernel = library_kernel(
        f"tuned/{name}", views=views, shapes=shapes, workgroups=lambda a: rows_of(a.x), constants=constants
    )
    return guarded(in_whole_subgroups(kernel), _REQUIRES, _check_case)


def _tuned(plain: Op, kernel: Kernel, edges: Sequence[Sizes] = ()) -> Op:
    family = narrowed(plain.family, {"columns": 4}, columns=(1, 4096), layout=["dense", PADDED, OVERWRITTEN])
    edges = [{"columns": 516, "rows": 30, "dtype": "bf16", "layout": PADDED}, *edges]
    large = [{**sizes, "columns": 4} for sizes in FOLDED_ROWS]
    return tuned_op(
        plain, kernel, _REQUIRES, family, {"columns": 516, "rows": 72, "dtype": "f32"}, edges, large
    )


def rms_norm(plain: Op) -> Op:
    return _tuned(plain, _kernel(plain.name, "x dst", "x"))


def soft_max(plain: Op) -> Op:
    return _tuned(plain, with_optional_mask(_kernel(plain.name, "x mask dst", "x mask")), HUGE_LOGITS)

"""The drop-in for rms_norm, with or without its fused product."""

from __future__ import annotations

from typing import Any

from vkkit.ggml.drop_ins.drop_in import DropIn, Pipeline, ceiling, fits_device

_PUSHED = [*["u32"] * 26, "f32", "f32", "i32"]
_MULTIPLY = 1  # the id of ggml's constant
_MOST_ITEMS = 8


def _items(a: Any) -> Any:
    """As few quads for each invocation as a workgroup of 512, or of 32 subgroups, allows."""
    return ceiling(a.ne00, 4 * min(512, 32 * a.SUBGROUP))


def _local_size(a: Any) -> Any:
    return ceiling(a.ne00, 4 * a.ITEMS * a.SUBGROUP) * a.SUBGROUP


def _in_quads(*counts: Any) -> bool:
    return all(count % 4 == 0 for count in counts)


def _holds(a: Any) -> bool:
    return bool(
        a.ne00 > 0
        and a.misalign_offsets == 0
        and _in_quads(a.ne00, a.nb01, a.nb02, a.nb03)
        and (not a.MULTIPLY or (a.ne10 == a.ne00 and _in_quads(a.nb11, a.nb12, a.nb13)))
        and a.ITEMS <= _MOST_ITEMS
        and fits_device(a, _grid(a))
    )


def _grid(a: Any) -> tuple[Any, Any, Any]:
    return a.ne01, a.ne02, a.ne03


def _rms_norm(pipeline: Pipeline) -> list[DropIn]:
    known = pipeline.pushes(_PUSHED) and pipeline.binds([[4]] * 3, written=2)
    if not known or not pipeline.has("VK_SUBGROUP_FEATURE_ARITHMETIC_BIT"):
        return []
    constants = {
        0: _local_size,
        "ITEMS": _items,
        "SUBGROUP": pipeline.device.subgroup_size,
        "MULTIPLY": bool(pipeline.constant(_MULTIPLY)),
        "ONE_Y": lambda a: a.ne11 * a.ne12 * a.ne13 == 1,
    }
    kernel = pipeline.kernel("rms_norm", constants=constants, groups=_grid)
    return [DropIn(kernel, _holds, {"ITEMS": [2, 1, 4, 8]})]


MAKERS = {"rms_norm_f32": _rms_norm}

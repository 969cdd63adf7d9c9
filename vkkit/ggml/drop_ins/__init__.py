"""Our own shaders to ggml's interfaces. Each can run in place of one of a ggml program's pipelines."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

from vkkit.ggml.drop_ins import mat_mul, mat_vec, rms_norm
from vkkit.ggml.drop_ins.drop_in import DropIn, Pipeline
from vkkit.runtime.description import DeviceInfo
from vkkit.spirv.interface import Interface

__all__ = ["DropIn", "drop_ins"]

_MAKERS: dict[str, Callable[..., list[DropIn]]] = {**mat_vec.MAKERS, **mat_mul.MAKERS, **rms_norm.MAKERS}


def drop_ins(
    name: str, interface: Interface, constants: Mapping[int, int | float], device: DeviceInfo
) -> list[DropIn]:
    """The shaders that can replace a pipeline, with the likeliest to be fastest first.

    `name` is ggml's for the variant, `interface` is the original's, with or without names, and `constants`
    has the pipeline's specialization constants by id. The list is empty if the variant or its interface is
    not known, or the device lacks what the shaders need.
    """
    for pattern, make in _MAKERS.items():
        if match := re.fullmatch(pattern, name):
            return make(Pipeline(interface, constants, device), **match.groupdict())
    return []

"""Naming what a program needs and the device lacks. A driver given such a module may do anything."""

from __future__ import annotations

import math
from collections.abc import Iterator

from vkkit.errors import UnsupportedError
from vkkit.runtime.job import Program
from vkkit.runtime.vulkan.api import REGISTRY
from vkkit.runtime.vulkan.gpu import Gpu
from vkkit.spirv.float_controls import declared_controls
from vkkit.spirv.module import CAPABILITY, Module

_VULKAN_FOR_SPIRV_1_6 = "VK_VERSION_1_3"


def _alternatives(program: Program) -> Iterator[tuple[str, list[str]]]:
    """For each thing that the program uses, the features of which one is enough."""
    module = Module.parse(program.spirv)
    ways = REGISTRY["enabled_by"]
    for mode, width in declared_controls(module):
        yield f"the float control {mode} for {width} bits", [f"shader{mode}Float{width}"]
    for capability in module.capabilities:
        listed = [way for alias in CAPABILITY.aliases(capability) for way in ways.get(alias, ())]
        yield f"the capability {capability}", listed
    for extension in module.extensions:
        yield extension, ways.get(extension, [])
    if module.version >= (1, 6):
        yield "SPIR-V 1.6", [_VULKAN_FOR_SPIRV_1_6]
    if program.full_subgroups:
        yield "full_subgroups", ["computeFullSubgroups"]


def require_support(program: Program, gpu: Gpu) -> None:
    info = gpu.info
    for what, features in _alternatives(program):
        if not info.features.intersection(features):
            lacking = " or ".join(features) or "a Vulkan feature for it"
            raise UnsupportedError(f"the shader uses {what}, but {info.name} lacks {lacking}")
    size = program.subgroup_size
    if size is not None:
        if size not in info.subgroup_sizes:
            offered = ", ".join(map(str, info.subgroup_sizes)) or "none (no subgroupSizeControl)"
            raise UnsupportedError(f"the kernel requires subgroup size {size}; {info.name} offers {offered}")
        if math.prod(program.local_size) > size * gpu.max_subgroups:
            raise UnsupportedError(
                f"the kernel needs {-(-math.prod(program.local_size) // size)} subgroups of {size} "
                f"in a workgroup; {info.name} allows {gpu.max_subgroups}"
            )
    if program.full_subgroups and program.local_size[0] % (size or info.subgroup_size):
        raise UnsupportedError(
            f"full_subgroups needs a local size in x that is a multiple of the subgroup size, "
            f"{size or info.subgroup_size}; it is {program.local_size[0]}"
        )

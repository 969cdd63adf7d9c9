"""Naming what a program needs and the device lacks. A driver given such a module may do anything."""

from __future__ import annotations

import math
from collections.abc import Iterator

from vkkit.errors import UnsupportedError
from vkkit.runtime.job import Program
from vkkit.runtime.vulkan.api import REGISTRY
from vkkit.runtime.vulkan.gpu import Gpu
from vkkit.runtime.vulkan.matrices import unoffered_matrices
from vkkit.spirv.atomics import atomic_features
from vkkit.spirv.float_controls import declared_controls
from vkkit.spirv.matrices import WORKGROUP_SCOPE
from vkkit.spirv.module import CAPABILITY, Module, well_formed

_VULKAN_MINOR_FOR_SPIRV = (0, 1, 1, 1, 2, 2, 3)  # by SPIR-V's minor version


def feature_needs(module: Module, full_subgroups: bool) -> Iterator[tuple[str, list[str]]]:
    """For each thing that a pipeline uses, the features of which one is enough."""
    ways = REGISTRY["enabled_by"]
    for mode, width in declared_controls(module):
        yield f"the float control {mode} for {width} bits", [f"shader{mode}Float{width}"]
    for atomic, feature in atomic_features(module):
        yield atomic, [feature]
    for capability in module.capabilities:
        listed = [way for alias in CAPABILITY.aliases(capability) for way in ways.get(alias, ())]
        yield f"the capability {capability}", listed
    for extension in module.extensions:
        yield extension, ways.get(extension, [])
    minor = module.version[1]
    yield f"SPIR-V 1.{minor}", [f"VK_VERSION_1_{_VULKAN_MINOR_FOR_SPIRV[min(minor, 6)]}"]
    if full_subgroups:
        yield "full_subgroups", ["computeFullSubgroups"]


def require_support(program: Program, gpu: Gpu) -> None:
    """Raise UnsupportedError if Vulkan does not allow the program on this device."""
    with well_formed():
        module = Module.parse(program.spirv)
        _require_features(program, module, gpu)
        _require_matrices(program, module, gpu)
    _require_subgroups(program, gpu)


def _require_features(program: Program, module: Module, gpu: Gpu) -> None:
    for what, features in feature_needs(module, program.full_subgroups):
        if not gpu.info.features.intersection(features):
            lacking = " or ".join(features) or "a Vulkan feature for it"
            raise UnsupportedError(f"the shader uses {what}, but {gpu.info.name} lacks {lacking}")


def _require_matrices(program: Program, module: Module, gpu: Gpu) -> None:
    constants = {number: int.from_bytes(value, "little") for number, value in program.constants}
    invocations = math.prod(program.local_size)
    for what, scope in unoffered_matrices(module, constants, invocations, gpu.matrix_products):
        where = f"a workgroup of {invocations}" if scope == WORKGROUP_SCOPE else "a subgroup"
        offers = dict.fromkeys(f"\n  {offer}" for offer in gpu.matrix_products if offer.scope == scope)
        listed = (
            f"At that scope it offers, as MxNxK:{''.join(offers)}" if offers else "It has none at that scope."
        )
        raise UnsupportedError(f"the shader uses {what} in {where}, which {gpu.info.name} lacks. {listed}")


def _require_subgroups(program: Program, gpu: Gpu) -> None:
    info = gpu.info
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

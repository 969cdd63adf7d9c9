"""What this machine has of what vkkit needs, and how to get the rest."""

from __future__ import annotations

from typing import Any

import numpy as np

from vkkit.checking.check import check
from vkkit.errors import Error, SetupError
from vkkit.glsl.compile import find_compiler
from vkkit.model.case import Case
from vkkit.model.kernel import Kernel
from vkkit.native import find_program, how_to_install
from vkkit.runtime.device import Device, device, devices

# The name that users know, and the features of which one is enough: Vulkan's, then wgpu's.
_FEATURES = {
    "f16": ("shaderFloat16", "shader-f16"),
    "f64": ("shaderFloat64", "shader-f64"),
    "bf16": ("shaderBFloat16Type",),
    "int64": ("shaderInt64", "shader-int64"),
    "8-bit storage": ("storageBuffer8BitAccess",),
    "16-bit storage": ("storageBuffer16BitAccess", "shader-f16"),
    "subgroup arithmetic": ("VK_SUBGROUP_FEATURE_ARITHMETIC_BIT", "subgroup"),
    "subgroup size control": ("subgroupSizeControl",),
    "integer dot product": ("shaderIntegerDotProduct",),
    "cooperative matrix": ("cooperativeMatrix",),
    "cooperative matrix 2": ("VK_NV_cooperative_matrix2",),
    "buffer addresses": ("bufferDeviceAddress",),
    "driver statistics": ("pipelineExecutableInfo",),
}
_SMOKE_TEST = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer Target { uint dst[]; };
void main() { dst[gl_GlobalInvocationID.x] = 3 * gl_GlobalInvocationID.x; }
"""


def doctor() -> dict[str, Any]:
    """Devices, compilers and tools. `ok` says whether a shader ran; `advice`, what is missing."""
    advice: list[str] = []
    compilers = {}
    for name in ("shaderc", "glslc"):
        try:
            compilers[name] = find_compiler(name).location
        except SetupError as error:
            missing = str(error)
    if not compilers:
        advice.append(missing)
    try:
        found = [one for one in devices() if one.backend != "sim"]
    except SetupError as error:
        found = []
        advice.append(str(error))
    described = [_described(one, bool(compilers)) for one in found]
    layer = any("VK_LAYER_KHRONOS_validation" in one.info.features for one in found)
    if found and all(one.info.kind == "cpu" for one in found):
        advice.append("found no GPU, so shaders run on the CPU. If there is one, install its Vulkan driver.")
    if found and not layer:
        advice.append(
            "found no validation layer, which debugPrintfEXT and validate=True need: "
            f"{how_to_install('layer')}."
        )
    if not (disassembler := find_program("spirv-dis")):
        advice.append(f"found no spirv-dis, which shows SPIR-V as text: {how_to_install('spirv-tools')}.")
    return {
        "ok": any(one["test"] == "passed" for one in described),
        "default": device().name if found else None,
        "devices": described,
        "compilers": compilers,
        "tools": {"validation layer": "installed" if layer else None, "spirv-dis": disassembler},
        "advice": advice,
    }


def _described(one: Device, can_compile: bool) -> dict[str, Any]:
    info = one.info
    test = "not run"
    if can_compile:
        try:
            report = check(Kernel(source=_SMOKE_TEST), Case().expect(dst=3 * np.arange(64)), device=one)
            test = "passed" if report.ok else str(report.findings[0])
        except Error as error:
            test = str(error)
    return {
        **{name: getattr(info, name) for name in ("name", "backend", "kind", "driver", "subgroup_size")},
        "features": {name: bool(info.features.intersection(ways)) for name, ways in _FEATURES.items()},
        "limits": vars(info.limits),
        "test": test,
    }

"""What this machine has of what vkkit needs, and how to get the rest."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from vkkit.checking.check import check
from vkkit.errors import Error, SetupError
from vkkit.glsl.compile import find_compiler
from vkkit.model.case import Case
from vkkit.model.kernel import Kernel
from vkkit.native import conda_registry_advice, find_program, how_to_install
from vkkit.recording import launch
from vkkit.runtime.device import Device, device, devices, unusable_devices
from vkkit.runtime.features import common_features

_SMOKE_TEST = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer Target { uint dst[]; };
void main() { dst[gl_GlobalInvocationID.x] = 3 * gl_GlobalInvocationID.x; }
"""


def doctor() -> dict[str, Any]:
    """Find the devices, compilers and tools, run a small shader on each device, and say what is missing.

    Returns
    -------
    dict
        Plain data, as `vkkit doctor --json` prints it:

        - "ok": whether the shader gave the right result on at least one device.
        - "default": the name of the device that verbs use by default, or None.
        - "devices": a dict for each device and back end, with its "name", "backend", "kind", "driver",
          "subgroup_size", "features" and "limits". Its "test" is "passed", "not run" or what went wrong.
        - "compilers": the location of each compiler that was found.
        - "tools": the validation layer, spirv-dis and the recording layer, each None if it is missing.
        - "advice": a sentence for each missing part, on how to install it, and for each device left out.

    Examples
    --------
    >>> found = vkkit.doctor()
    >>> found["ok"], found["devices"][0]["test"]
    (True, 'passed')
    """
    advice: list[str] = []
    compilers = {}
    for name in ("shaderc", "glslc"):
        with contextlib.suppress(SetupError):
            compilers[name] = find_compiler(name).location
    try:
        find_compiler("auto")
    except SetupError as error:
        advice.append(str(error))
    try:
        found = [one for one in devices() if one.info.abilities.driver]
        advice += unusable_devices()
    except SetupError as error:
        found = []
        advice.append(str(error))
    described = [_test_and_describe(one, bool(compilers)) for one in found]
    layer = any("VK_LAYER_KHRONOS_validation" in one.info.features for one in found)
    if found and not unusable_devices() and all(one.info.kind == "cpu" for one in found):
        advice.append("found no GPU, so shaders run on the CPU. If there is one, install its Vulkan driver.")
    if any(one.info.abilities.layers for one in found) and not layer:
        advice.append(
            "found no validation layer, which debugPrintfEXT and validate=True need: "
            f"{how_to_install('layer')}."
        )
    if not (disassembler := find_program("spirv-dis")):
        advice.append(f"found no spirv-dis, which shows SPIR-V as text: {how_to_install('spirv-tools')}.")
    advice += filter(None, [conda_registry_advice(), launch.layer_obstacle()])
    return {
        "ok": any(one["test"] == "passed" for one in described),
        "default": device().name if found else None,
        "devices": described,
        "compilers": compilers,
        "tools": {
            "validation layer": "installed" if layer else None,
            "spirv-dis": disassembler,
            "recording layer": str(launch.LIBRARY) if launch.LIBRARY.exists() else None,
        },
        "advice": advice,
    }


def _test_and_describe(one: Device, can_compile: bool) -> dict[str, Any]:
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
        "features": common_features(info),
        "limits": vars(info.limits),
        "test": test,
    }

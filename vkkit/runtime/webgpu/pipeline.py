"""A wgpu compute pipeline, from lowered SPIR-V or from GLSL."""

from __future__ import annotations

import re
from typing import Any

import wgpu

from vkkit.errors import CompileError, Diagnostic, UnsupportedError
from vkkit.runtime.seam import Program, Slot
from vkkit.spirv.naga import lower_for_naga


def _buffer_type(slot: Slot) -> str:
    return "uniform" if slot.kind == "uniform" else "storage" if slot.writable else "read-only-storage"


def _reason(error: Exception) -> str:
    lines = (line.strip() for line in str(error).splitlines())
    return " ".join(
        line for line in lines if line and not re.match("Validation Error|Caused by|In wgpu", line)
    )


class Pipeline:
    def __init__(self, device: Any, program: Program) -> None:
        if program.subgroup_size or program.full_subgroups:
            raise UnsupportedError("wgpu cannot require a subgroup size or full subgroups")
        self.slots = program.slots
        module = _module(device, program)
        try:
            self.set_layouts = [
                device.create_bind_group_layout(
                    entries=[
                        {
                            "binding": slot.binding,
                            "visibility": "COMPUTE",
                            "buffer": {"type": _buffer_type(slot)},
                        }
                        for slot in program.slots
                        if slot.set == number
                    ]
                )
                for number in range(max((slot.set + 1 for slot in program.slots), default=0))
            ]
            layout = device.create_pipeline_layout(
                bind_group_layouts=self.set_layouts, immediate_size=program.push_bytes
            )
            stage = {"module": module, "entry_point": program.entry_point}
            self.handle = device.create_compute_pipeline(layout=layout, compute=stage)
        except wgpu.GPUError as error:
            raise UnsupportedError(f"wgpu refused the shader: {_reason(error)}") from None


def _module(device: Any, program: Program) -> Any:
    code: str | bytes | None = program.glsl
    if code is None:
        constants = {number: int.from_bytes(value, "little") for number, value in program.constants}
        writable = {
            (slot.set, slot.binding) for slot in program.slots if slot.writable or slot.kind == "uniform"
        }
        code = lower_for_naga(program.spirv, constants, program.local_size, writable)
    try:
        return device.create_shader_module(label="comp", code=code)  # the label tells the stage of GLSL
    except wgpu.GPUError as error:
        if program.glsl is not None:
            raise CompileError((Diagnostic("naga", None, _reason(error)),)) from None
        raise UnsupportedError(f"wgpu refused the shader: {_reason(error)}") from None

"""A wgpu compute pipeline, from lowered SPIR-V or from GLSL."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import wgpu

from vkkit.errors import CompileError, Diagnostic, UnsupportedError
from vkkit.runtime.job import Program, Slot
from vkkit.runtime.webgpu.textures import layout_of
from vkkit.spirv.entry_points import only_entry_point
from vkkit.spirv.naga import Place, lower_for_naga


def _layout_entry(binding: int, slot: Slot) -> dict[str, Any]:
    kind = "uniform" if slot.kind == "uniform" else "storage" if slot.writable else "read-only-storage"
    holds = {"buffer": {"type": kind}} if slot.kind in ("storage", "uniform") else layout_of(slot)
    return {"binding": binding, "visibility": "COMPUTE", **holds}


def _reason(error: Exception) -> str:
    lines = (line.strip() for line in str(error).splitlines())
    return " ".join(
        line for line in lines if line and not re.match("Validation Error|Caused by|In wgpu", line)
    )


def _code(program: Program) -> tuple[str | bytes, Mapping[Place, Place]]:
    if program.glsl is not None:
        return program.glsl, {slot[:2]: slot[:2] for slot in program.slots}
    constants = {number: int.from_bytes(value, "little") for number, value in program.constants}
    writable = {slot[:2] for slot in program.slots if slot.writable or "storage" not in slot.kind}
    return lower_for_naga(
        only_entry_point(program.spirv, program.entry_point), constants, program.local_size, writable
    )


class WgpuPipeline:
    def __init__(self, device: Any, program: Program) -> None:
        if program.subgroup_size or program.full_subgroups:
            raise UnsupportedError("wgpu cannot require a subgroup size or full subgroups")
        self._device, self.slots = device, program.slots
        code, places = _code(program)
        indices = {slot[:2]: index for index, slot in enumerate(program.slots)}
        # For each set, its bindings and the index of the slot that each takes its resource from.
        self._sets = [
            {
                binding: indices[origin]
                for (home, binding), origin in places.items()
                if home == number and origin in indices
            }
            for number in range(max((slot.set + 1 for slot in program.slots), default=0))
        ]
        try:
            module = device.create_shader_module(label="comp", code=code)  # the label tells GLSL's stage
            self._layouts = [
                device.create_bind_group_layout(
                    entries=[_layout_entry(binding, program.slots[i]) for binding, i in bindings.items()]
                )
                for bindings in self._sets
            ]
            layout = device.create_pipeline_layout(
                bind_group_layouts=self._layouts, immediate_size=program.push_bytes
            )
            stage = {"module": module, "entry_point": program.entry_point}
            self.handle = device.create_compute_pipeline(layout=layout, compute=stage)
        except wgpu.GPUError as error:
            if program.glsl is not None:
                raise CompileError((Diagnostic("naga", None, _reason(error)),)) from None
            raise UnsupportedError(f"wgpu refused the shader: {_reason(error)}") from None

    def bind_groups(self, resources: Sequence[Any]) -> list[Any]:
        """From one resource for each of the program's slots."""
        return [
            self._device.create_bind_group(
                layout=layout,
                entries=[{"binding": binding, "resource": resources[i]} for binding, i in bindings.items()],
            )
            for layout, bindings in zip(self._layouts, self._sets, strict=True)
        ]

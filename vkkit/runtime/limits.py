"""Refusing a job that the device's limits do not allow."""

from __future__ import annotations

import math
from collections.abc import Iterator

from vkkit import host
from vkkit.errors import ShaderError, UnsupportedError
from vkkit.runtime.description import DeviceInfo, Limits
from vkkit.runtime.job import Dispatch, Job

_FOLD = " Fold the grid: see docs/kernels.md"


def needs(dispatch: Dispatch, job: Job, limits: Limits) -> Iterator[tuple[int, int, str, str]]:
    """Need, limit, unit and advice."""
    program = dispatch.program
    for i, axis in enumerate("xyz"):
        yield program.local_size[i], limits.workgroup_size[i], f"as its local size in {axis}", ""
        yield dispatch.groups[i], limits.workgroup_count[i], f"workgroups in {axis}", _FOLD
    yield math.prod(program.local_size), limits.workgroup_invocations, "invocations in a workgroup", ""
    yield program.shared_bytes, limits.shared_bytes, "bytes of shared memory", ""
    yield program.push_bytes, limits.push_bytes, "bytes of push constants", " Use a uniform buffer."
    kinds = [slot.kind for slot in program.slots]
    yield kinds.count("storage"), limits.storage_buffers, "storage buffers", ""
    yield kinds.count("uniform"), limits.uniform_buffers, "uniform buffers", ""
    for slot, bound in zip(program.slots, dispatch.ranges, strict=True):
        yield slot.set + 1, limits.descriptor_sets, "descriptor sets", ""
        most = limits.storage_range if slot.kind == "storage" else limits.uniform_range
        yield bound.size, most, f"bytes at binding {slot.binding}", " Split the tensor, or use its address."
    for buffer in job.buffers:
        yield buffer.size, limits.buffer_bytes, "bytes in one buffer", ""


def enforce_limits(job: Job, device: DeviceInfo) -> None:
    for dispatch in job.dispatches:
        for need, limit, unit, advice in needs(dispatch, job, device.limits):
            if need > limit:
                message = f"{dispatch.label} needs {need:,} {unit}; {device} allows {limit:,}.{advice}"
                raise ShaderError(message, "limit", device)
        for slot, bound in zip(dispatch.program.slots, dispatch.ranges, strict=True):
            if bound.size % device.limits.range_multiple:
                raise UnsupportedError(
                    f"{dispatch.label} needs exactly {bound.size:,} bytes at binding {slot.binding}; "
                    f"{device} binds only multiples of {device.limits.range_multiple}"
                )
    _require_memory(job, device)


def _require_memory(job: Job, device: DeviceInfo) -> None:
    """The host takes a copy of what is written, and holds everything for a device with no memory."""
    total = sum(buffer.size for buffer in job.buffers)
    written = sum(buffer.size for buffer in job.buffers if buffer.written)
    own = device.kind not in ("cpu", "integrated")
    places: tuple[tuple[object, int, int], ...] = (
        (device, total, device.memory_bytes if own else 0),
        ("this machine", written + (0 if own else total), host.memory_bytes()),
    )
    for place, need, limit in places:
        if need > limit > 0:
            message = f"{place} has no room for this call: it needs {need:,} bytes of memory, of {limit:,}"
            raise ShaderError(message, "limit", device)

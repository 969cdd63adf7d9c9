"""Refusing a job that the device's limits do not allow."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from vkkit import host
from vkkit.errors import ShaderError, UnsupportedError
from vkkit.runtime.description import DeviceInfo, Limits
from vkkit.runtime.image_support import beyond_webgpu, require_image_support
from vkkit.runtime.job import BufferDescriptor, Copy, Dispatch, ImageDescriptor, Job, bound_memory

# By the field of Limits: what it counts, and what to do about it.
_UNITS = {
    "workgroup_size": ("as its local size in {}", ""),
    "workgroup_count": ("workgroups in {}", " Fold the grid: see docs/kernels.md"),
    "workgroup_invocations": ("invocations in a workgroup", ""),
    "shared_bytes": ("bytes of shared memory", ""),
    "push_bytes": ("bytes of push constants", " Use a uniform buffer."),
    "storage_buffers": ("storage buffers", ""),
    "uniform_buffers": ("uniform buffers", ""),
    "descriptor_sets": ("descriptor sets", ""),
    "storage_range": ("bytes at binding {}", " Split the tensor, or use its address."),
    "uniform_range": ("bytes at binding {}", " Split the tensor, or use its address."),
    "buffer_bytes": ("bytes in one buffer", ""),
    "image_size_1d": ("texels in the 1D image at binding {}", ""),
    "image_size_2d": ("texels along an axis of the 2D image at binding {}", ""),
    "image_size_3d": ("texels along an axis of the 3D image at binding {}", ""),
    "image_layers": ("layers in the image at binding {}", ""),
    "buffer_texels": ("texels in the texel buffer at binding {}", ""),
    "sampled_images": ("sampled images", ""),
    "storage_images": ("storage images", ""),
    "samplers": ("samplers", ""),
}
# The kinds of descriptor that count towards each limit, as Vulkan counts them.
_COUNTED = {
    "storage_buffers": ("storage",),
    "uniform_buffers": ("uniform",),
    "sampled_images": ("sampled_image", "combined_image", "uniform_texel_buffer"),
    "storage_images": ("storage_image", "storage_texel_buffer"),
    "samplers": ("sampler", "combined_image"),
}
_IMAGE_SPACE = ("image_size_1d", "image_size_2d", "image_size_3d", "image_layers", "buffer_texels")
_UNKNOWN_IF_ZERO = (*_IMAGE_SPACE, "sampled_images", "storage_images", "samplers")
# The resources of which a call needs more only because its tensors are large.
TENSOR_SPACE = ("storage_range", "uniform_range", "buffer_bytes", "memory", *_IMAGE_SPACE)


class Need(NamedTuple):
    """How much of a limited resource one dispatch takes."""

    step: str
    resource: str  # a field of Limits
    amount: int
    limit: int
    where: object = None  # the axis or the binding

    @property
    def unit(self) -> str:
        return _UNITS[self.resource][0].format(self.where)


def exceeded(job: Job, limits: Limits) -> Iterator[Need]:
    """Each need of the job that is over its limit. An indirect dispatch's grid is not known here."""
    largest = max((buffer.size for buffer in job.buffers), default=0)
    for dispatch in job.dispatches:
        for resource, amount, where in (*_amounts(dispatch), ("buffer_bytes", largest, None)):
            limit = getattr(limits, resource)
            limit = limit["xyz".index(str(where))] if isinstance(limit, tuple) else limit
            if amount > limit and (limit or resource not in _UNKNOWN_IF_ZERO):
                yield Need(dispatch.label, resource, amount, limit, where)


def _amounts(dispatch: Dispatch) -> Iterator[tuple[str, int, object]]:
    program = dispatch.program
    for axis, size, count in zip("xyz", program.local_size, dispatch.groups, strict=True):
        yield "workgroup_size", size, axis
        yield "workgroup_count", count, axis
    yield "workgroup_invocations", math.prod(program.local_size), None
    yield "shared_bytes", program.shared_bytes, None
    yield "push_bytes", program.push_bytes, None
    for resource, kinds in _COUNTED.items():
        yield resource, sum(slot.descriptors for slot in program.slots if slot.kind in kinds), None
    yield "descriptor_sets", max((slot.set + 1 for slot in program.slots), default=0), None
    for slot, found in bound_memory(program.slots, dispatch.bindings):
        if isinstance(found, BufferDescriptor):
            yield f"{slot.kind}_range", found.extent, slot.binding
        elif found.dim == "buffer":
            yield "buffer_texels", found.texels[0], slot.binding
        else:
            axes = int(found.dim[0])
            yield f"image_size_{found.dim}", max(found.texels[:axes]), slot.binding
            yield "image_layers", math.prod(found.texels[axes:]), slot.binding


def out_of_memory(problem: str, device: DeviceInfo, need: int, limit: int) -> ShaderError:
    return ShaderError(problem, "limit", device, figures={"resource": "memory", "need": need, "limit": limit})


def enforce_limits(job: Job, device: DeviceInfo) -> None:
    """Raise a ShaderError of kind "limit" for a job that is too much for the device.

    Raise UnsupportedError for one that only this back end cannot express.
    """
    _require_abilities(job, device)
    for dispatch in job.dispatches:
        require_image_support(dispatch, device)
    for need in exceeded(job, device.limits):
        problem = f"{need.step} needs {need.amount:,} {need.unit}; {device} allows {need.limit:,}."
        figures = {"resource": need.resource, "need": need.amount, "limit": need.limit}
        raise ShaderError(problem + _UNITS[need.resource][1], "limit", device, need.step, figures)
    for dispatch in job.dispatches:
        for slot, found in bound_memory(dispatch.program.slots, dispatch.bindings):
            if isinstance(found, BufferDescriptor) and (size := found.size) % device.limits.range_multiple:
                raise UnsupportedError(
                    f"{dispatch.label} needs exactly {size:,} bytes at binding {slot.binding}; "
                    f"{device} binds only multiples of {device.limits.range_multiple}"
                )
    _require_memory(job, device)


class WrongBackend(UnsupportedError):
    """The job needs an ability that this back end lacks on every device."""


def _require_abilities(job: Job, device: DeviceInfo) -> None:
    for source, target in (command for command in job.commands if isinstance(command, Copy)):
        unaligned = source.offset % 4 or target.offset % 4 or target.size % 4
        if not device.abilities.exact and (source.buffer == target.buffer or unaligned):
            raise WrongBackend(f"{device} copies only whole 32-bit words, and only between two buffers")
    for dispatch in () if device.abilities.exact else job.dispatches:
        for slot, what in beyond_webgpu(dispatch, device):
            raise WrongBackend(f"{device} cannot bind {what} (binding {slot.binding})")
    for program in (dispatch.program for dispatch in job.dispatches):
        if program.glsl is not None and not device.abilities.glsl:
            raise WrongBackend('compiler="naga" gives no SPIR-V, so only the wgpu back end runs it')
        for slot in program.slots:
            if slot.descriptors > 1 and not device.abilities.descriptor_arrays:
                raise WrongBackend(f"{device} cannot bind an array of descriptors (binding {slot.binding})")


def _require_memory(job: Job, device: DeviceInfo) -> None:
    """The host holds a copy of each written buffer, and every buffer if the device shares its memory."""
    bound = (found for one in job.dispatches for _, found in bound_memory(one.program.slots, one.bindings))
    images = {one[:3] for one in bound if isinstance(one, ImageDescriptor) and one.dim != "buffer"}
    total = sum(buffer.size for buffer in job.buffers) + sum(size for *_, size in images)
    written = sum(buffer.size for buffer in job.buffers if buffer.written)
    dedicated = device.kind not in ("cpu", "integrated")
    places: tuple[tuple[object, int, int], ...] = (
        (device, total, device.memory_bytes if dedicated else 0),
        ("this machine", written + (0 if dedicated else total), host.memory_bytes()),
    )
    for place, need, limit in places:
        if need > limit > 0:
            message = f"{place} has no room for this call: it needs {need:,} bytes of memory, of {limit:,}"
            raise out_of_memory(message, device, need, limit)

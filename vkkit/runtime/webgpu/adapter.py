"""Opening a wgpu device and describing it."""

from __future__ import annotations

from typing import Any

import wgpu
from wgpu.backends.wgpu_native.extras import set_instance_extras

from vkkit.runtime.adapters import Adapter, pick_adapter
from vkkit.runtime.description import DeviceInfo, Limits
from vkkit.runtime.seam import WorkerSettings
from vkkit.runtime.webgpu.textures import FILTERABLE, READ_WRITE, offered_formats

_KINDS = {"DiscreteGPU": "discrete", "IntegratedGPU": "integrated", "CPU": "cpu"}
_FEATURES = {
    *("immediates", "timestamp-query", "subgroup", "subgroup-barrier"),
    *("shader-f16", "shader-f64", "shader-int64"),
    *(READ_WRITE, FILTERABLE),
}
MAPPABLE = "mappable-primary-buffers"
_SUBGROUP_PROBE = """
@group(0) @binding(0) var<storage, read_write> found: u32;
@compute @workgroup_size(128) fn main(@builtin(subgroup_size) size: u32) { found = size; }
"""


def open_device(settings: WorkerSettings) -> tuple[Any, DeviceInfo, list[str]]:
    set_instance_extras(backends=["Primary"], flags=["Empty"])
    everything: list[Any] = wgpu.gpu.enumerate_adapters_sync()
    adapters = [found for found in everything if found.info["backend_type"] == "Vulkan"] or everything
    described = [
        Adapter(
            info["device"],
            _KINDS.get(info["adapter_type"], "other"),
            f"{info['vendor']} {info['description']}",
        )
        for info in (found.info for found in adapters)
    ]
    index, names = pick_adapter(described, settings.name)
    _, kind, driver = described[index]
    unified = kind in ("integrated", "cpu") and not settings.staged
    features = adapters[index].features & (_FEATURES | ({MAPPABLE} if unified else set()))
    device = adapters[index].request_device_sync(required_features=list(features))
    subgroup_size = _subgroup_size(device) if "subgroup" in features else 0
    info = DeviceInfo(
        "wgpu",
        names[index],
        kind,
        driver,
        subgroup_size,
        _limits(device.limits),
        0,
        frozenset(features),
        image_formats=offered_formats(features),
    )
    return device, info, names


def _limits(limits: dict[str, int]) -> Limits:
    return Limits(
        workgroup_count=(limits["max-compute-workgroups-per-dimension"],) * 3,
        workgroup_size=tuple(limits[f"max-compute-workgroup-size-{axis}"] for axis in "xyz"),
        workgroup_invocations=limits["max-compute-invocations-per-workgroup"],
        shared_bytes=limits["max-compute-workgroup-storage-size"],
        push_bytes=limits["max-immediate-size"],
        storage_range=limits["max-storage-buffer-binding-size"],
        uniform_range=limits["max-uniform-buffer-binding-size"],
        storage_buffers=limits["max-storage-buffers-per-shader-stage"],
        uniform_buffers=limits["max-uniform-buffers-per-shader-stage"],
        descriptor_sets=limits["max-bind-groups"],
        offset_alignment=limits["min-storage-buffer-offset-alignment"],
        buffer_bytes=limits["max-buffer-size"],
        range_multiple=4,
        image_size_1d=limits["max-texture-dimension-1d"],
        image_size_2d=limits["max-texture-dimension-2d"],
        image_size_3d=limits["max-texture-dimension-3d"],
        sampled_images=limits["max-sampled-textures-per-shader-stage"],
        storage_images=limits["max-storage-textures-per-shader-stage"],
        samplers=limits["max-samplers-per-shader-stage"],
    )


def _subgroup_size(device: Any) -> int:
    """wgpu tells only a range, so ask a shader."""
    module = device.create_shader_module(code=_SUBGROUP_PROBE)
    pipeline = device.create_compute_pipeline(layout="auto", compute={"module": module})
    buffer = device.create_buffer(size=4, usage="STORAGE|COPY_SRC")
    entries = [{"binding": 0, "resource": {"buffer": buffer}}]
    encoder = device.create_command_encoder()
    compute = encoder.begin_compute_pass()
    compute.set_pipeline(pipeline)
    compute.set_bind_group(
        0, device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
    )
    compute.dispatch_workgroups(1)
    compute.end()
    device.queue.submit([encoder.finish()])
    return int.from_bytes(device.queue.read_buffer(buffer), "little")

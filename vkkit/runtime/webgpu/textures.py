"""wgpu's textures and samplers, and the copies between a texture and its range of a buffer."""

from __future__ import annotations

import struct
from collections.abc import Collection
from functools import cache
from typing import Any

import wgpu

from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.image_support import LINEAR, SAMPLED, STORAGE, padded_row
from vkkit.runtime.job import ImageDescriptor, Slot, whole_words
from vkkit.runtime.seam import OutOfMemory
from vkkit.spirv.image_formats import IMAGE_FORMATS, ImageFormat
from vkkit.spirv.samplers import Sampler

READ_WRITE, FILTERABLE = "texture-adapter-specific-format-features", "float32-filterable"
_ODD_NAMES = {"r11f_g11f_b10f": "rg11b10ufloat", "rgb10_a2": "rgb10a2unorm", "rgb10_a2ui": "rgb10a2uint"}
_ADDRESS_MODES = {"repeat": "repeat", "mirror": "mirror-repeat", "clamp": "clamp-to-edge"}
_USAGES = {SAMPLED: "TEXTURE_BINDING", STORAGE: "STORAGE_BINDING"}
_GROUP, _MOST_GROUPS = 64, 32768
# Moves rows from one pitch to another. Each invocation makes whole words of the target, byte by byte.
_REPITCH = f"""
struct Rows {{ bytes: u32, count: u32, source_pitch: u32, target_pitch: u32 }}
@group(0) @binding(0) var<uniform> rows: Rows;
@group(0) @binding(1) var<storage, read> source: array<u32>;
@group(0) @binding(2) var<storage, read_write> moved: array<u32>;
@compute @workgroup_size({_GROUP})
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {{
    for (var word = id.x; word < arrayLength(&moved); word += groups.x * {_GROUP}) {{
        var value = moved[word];
        for (var byte = 0u; byte < 4; byte++) {{
            let row = (4 * word + byte) / rows.target_pitch;
            let column = (4 * word + byte) % rows.target_pitch;
            if (row < rows.count && column < rows.bytes) {{
                let at = row * rows.source_pitch + column;
                value = insertBits(value, source[at / 4] >> (at % 4 * 8), 8 * byte, 8);
            }}
        }}
        moved[word] = value;
    }}
}}
"""


def _name(chosen: ImageFormat) -> str:
    return _ODD_NAMES.get(chosen.name) or f"{'rgba'[: chosen.channels]}{chosen.bits[0]}{chosen.kind}"


def offered_formats(features: Collection[str]) -> dict[str, frozenset[str]]:
    """What WebGPU promises of every device with these features. wgpu does not tell what more one has."""
    offered = {}
    for one in IMAGE_FORMATS.values():
        bits, is_float = one.bits[0], one.numeric == "float"
        if bits == 64 or (bits == 16 and one.normalised):
            continue
        uses = [SAMPLED, *[LINEAR] * is_float] if bits != 32 or not is_float or FILTERABLE in features else []
        if READ_WRITE in features and not one.bit_fields and (bits == 32 or one.channels == 4):
            uses.append(STORAGE)
        offered[one.name] = frozenset(uses)
    return offered


def layout_of(slot: Slot) -> dict[str, Any]:
    """The part of a bind group layout's entry that says what an image's or a sampler's slot holds."""
    if (image := slot.image) is None:
        return {"sampler": {"type": "filtering"}}
    view = {"view_dimension": image.dim}
    if slot.kind == "sampled_image":
        return {"texture": {"sample_type": "sint" if image.numeric == "int" else image.numeric, **view}}
    access = "read-write" if slot.writable else "read-only"
    return {"storage_texture": {"access": access, "format": _name(IMAGE_FORMATS[image.format or ""]), **view}}


def create_sampler(device: Any, sampler: Sampler) -> Any:
    modes = zip("uvw", sampler.address, strict=True)
    addresses = {f"address_mode_{axis}": _ADDRESS_MODES[mode] for axis, mode in modes}
    return device.create_sampler(mag_filter=sampler.filter, min_filter=sampler.filter, **addresses)


@cache
def _repitch_pipeline(device: Any) -> Any:
    module = device.create_shader_module(code=_REPITCH)
    return device.create_compute_pipeline(layout="auto", compute={"module": module})


class WgpuImage:
    """A texture and its view. WebGPU copies only padded rows, so other rows go through a buffer of those."""

    def __init__(self, device: Any, info: DeviceInfo, described: ImageDescriptor) -> None:
        self._device, self._described = device, described
        _, height, depth = described.texels
        self._rows, self._row_bytes = height * depth, described.size // (height * depth)
        self._pitch = padded_row(described)
        usages = [
            usage for use, usage in _USAGES.items() if use in (info.image_formats or {})[described.format]
        ]
        try:
            self._texture = device.create_texture(
                size=described.texels,
                dimension=described.dim,
                format=_name(IMAGE_FORMATS[described.format]),
                usage="|".join(["COPY_SRC", "COPY_DST", *usages]),
            )
            self._padded = None
            if self._pitch != self._row_bytes:
                usage = "STORAGE|COPY_SRC|COPY_DST"
                self._padded = device.create_buffer(size=self._pitch * self._rows, usage=usage)
        except wgpu.GPUError as error:
            raise OutOfMemory(str(error)) from None
        self.view = self._texture.create_view()

    def record_copy(self, encoder: Any, buffer: Any, to_image: bool) -> None:
        """Record a copy from the image's range of `buffer`, or to it."""
        offset, texels = self._described.offset, self._described.texels
        tight = {"buffer": buffer, "offset": offset, "size": whole_words(self._described.size)}
        rows = {"buffer": self._padded, "offset": 0} if self._padded else {"buffer": buffer, "offset": offset}
        layout = {**rows, "bytes_per_row": self._pitch, "rows_per_image": texels[1]}
        if to_image:
            if self._padded:
                self._repitch(encoder, tight, rows, self._row_bytes, self._pitch)
            encoder.copy_buffer_to_texture(layout, {"texture": self._texture}, texels)
        else:
            encoder.copy_texture_to_buffer({"texture": self._texture}, layout, texels)
            if self._padded:
                self._repitch(encoder, rows, tight, self._pitch, self._row_bytes)

    def _repitch(self, encoder: Any, source: Any, target: Any, source_pitch: int, target_pitch: int) -> None:
        device, pipeline = self._device, _repitch_pipeline(self._device)
        figures = struct.pack("<4I", self._row_bytes, self._rows, source_pitch, target_pitch)
        resources = [
            {"buffer": device.create_buffer_with_data(data=figures, usage="UNIFORM")},
            source,
            target,
        ]
        entries = [{"binding": i, "resource": resource} for i, resource in enumerate(resources)]
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        compute.set_bind_group(
            0, device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
        )
        compute.dispatch_workgroups(min(_MOST_GROUPS, self._rows * target_pitch // (4 * _GROUP) + 1))
        compute.end()

    def destroy(self) -> None:
        self._texture.destroy()
        if self._padded:
            self._padded.destroy()

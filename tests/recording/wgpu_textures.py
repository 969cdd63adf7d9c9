"""Run three dispatches on textures through wgpu-py, and print the red of the last one's 8 x 8 texels.

The first doubles a ramp of bytes into halves, the second averages each texel with its right neighbour through
a sampler that repeats, and the third adds the two results.
"""

import numpy as np
import wgpu

HEAD = "@compute @workgroup_size(4, 4) fn main(@builtin(global_invocation_id) id: vec3<u32>)"
SHADERS = {
    "double": f"""
    @group(0) @binding(0) var src: texture_2d<u32>;
    @group(0) @binding(1) var dst: texture_storage_2d<rgba16float, write>;
    {HEAD} {{ textureStore(dst, id.xy, vec4<f32>(textureLoad(src, id.xy, 0)) * 2); }}""",
    "blur": f"""
    @group(0) @binding(0) var src: texture_2d<f32>;
    @group(0) @binding(1) var how: sampler;
    @group(0) @binding(2) var dst: texture_storage_2d<rgba16float, write>;
    {HEAD} {{
        let between = (vec2f(id.xy) + vec2(1, 0.5)) / 8;
        textureStore(dst, id.xy, textureSampleLevel(src, how, between, 0));
    }}""",
    "add": f"""
    @group(0) @binding(0) var a: texture_2d<f32>;
    @group(0) @binding(1) var b: texture_2d<f32>;
    @group(0) @binding(2) var dst: texture_storage_2d<r32float, write>;
    {HEAD} {{ textureStore(dst, id.xy, textureLoad(a, id.xy, 0) + textureLoad(b, id.xy, 0)); }}""",
}

adapter = next(one for one in wgpu.gpu.enumerate_adapters_sync() if one.info["backend_type"] == "Vulkan")
device = adapter.request_device_sync(required_features=["float32-filterable"])


def texture(format, usage="STORAGE_BINDING"):
    return device.create_texture(size=(8, 8, 1), format=format, usage=f"TEXTURE_BINDING|{usage}")


ramp, doubled, blurred = texture("rgba8uint", "COPY_DST"), texture("rgba16float"), texture("rgba16float")
total = texture("r32float", "STORAGE_BINDING|COPY_SRC")
rows = {"bytes_per_row": 32}
device.queue.write_texture({"texture": ramp}, np.arange(256, dtype=np.uint8), rows, (8, 8, 1))
linear = device.create_sampler(mag_filter="linear", min_filter="linear", address_mode_u="repeat")
bound = {"double": [ramp, doubled], "blur": [doubled, linear, blurred], "add": [doubled, blurred, total]}
encoder = device.create_command_encoder()
compute = encoder.begin_compute_pass()
for name, code in SHADERS.items():
    stage = {"module": device.create_shader_module(code=code), "entry_point": "main"}
    pipeline = device.create_compute_pipeline(label=name, layout="auto", compute=stage)
    resources = [one if one is linear else one.create_view() for one in bound[name]]
    entries = [{"binding": index, "resource": one} for index, one in enumerate(resources)]
    compute.set_pipeline(pipeline)
    compute.set_bind_group(
        0, device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
    )
    compute.dispatch_workgroups(2, 2)
compute.end()
device.queue.submit([encoder.finish()])
print(*np.frombuffer(device.queue.read_texture({"texture": total}, rows, (8, 8, 1)), np.float32))

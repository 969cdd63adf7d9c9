"""Run dst = src * k + 1 through wgpu-py on a ramp of 64 floats, with k = 2 then 3, and print the result."""

import numpy as np
import wgpu

SHADER = """
@group(0) @binding(0) var<storage, read> src: array<f32>;
@group(0) @binding(1) var<storage, read_write> dst: array<f32>;
override k: f32;

@compute @workgroup_size(32)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    dst[id.x] = src[id.x] * k + 1;
}
"""

adapter = next(one for one in wgpu.gpu.enumerate_adapters_sync() if one.info["backend_type"] == "Vulkan")
device = adapter.request_device_sync()
module = device.create_shader_module(code=SHADER)
src = device.create_buffer_with_data(data=np.arange(64, dtype=np.float32), usage="STORAGE")
encoder = device.create_command_encoder()
compute = encoder.begin_compute_pass()
for k in (2, 3):
    dst = device.create_buffer(size=src.size, usage="STORAGE|COPY_SRC")
    stage = {"module": module, "entry_point": "main", "constants": {"k": k}}
    pipeline = device.create_compute_pipeline(label=f"scale_{k}", layout="auto", compute=stage)
    entries = [{"binding": index, "resource": {"buffer": one}} for index, one in enumerate([src, dst])]
    group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
    compute.set_pipeline(pipeline)
    compute.set_bind_group(0, group)
    compute.dispatch_workgroups(2)
    src = dst
compute.end()
device.queue.submit([encoder.finish()])
print(*np.frombuffer(device.queue.read_buffer(dst), np.float32))

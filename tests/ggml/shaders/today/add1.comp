#version 450
#include "common.glsl"
#include "three_tensors.glsl"
#include "weights.glsl"
layout(local_size_x = 512) in;

void main() {
    const uint i = unfold(gl_GlobalInvocationID);
    const uvec4 at = coordinates(i, uvec3(ne00, ne01, ne02));
    if (i < ne) store(at, weight(a_index(at)) + data_b[0]);
}

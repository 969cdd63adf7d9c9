#version 450
#include "common.glsl"
#include "three_tensors.glsl"
#include "weights.glsl"
layout(local_size_x = 1024) in;

void main() {
    const uvec4 at = uvec4(gl_GlobalInvocationID.xy, gl_WorkGroupID.z % ne11, gl_WorkGroupID.z / ne11);
    const uint first_block = a_index(uvec4(0, b(uvec4(at.yzw, 0)), at.zw));
    if (at.x < ne00) store(at, weight(first_block * BLOCK + at.x));
}

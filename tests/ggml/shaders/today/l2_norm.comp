#version 450
#include "common.glsl"
#include "two_tensors.glsl"
layout(local_size_x = 1) in;

void main() {
    const uint first = unfold(gl_WorkGroupID) * ne00;
    if (first >= ne) return;
    const uvec3 row = place(first).yzw;
    float sum = 0.0;
    for (uint i = 0; i < ne00; i++) sum += load(uvec4(i, row)) * load(uvec4(i, row));
    for (uint i = 0; i < ne00; i++) store(uvec4(i, row), load(uvec4(i, row)) / max(sqrt(sum), param1));
}

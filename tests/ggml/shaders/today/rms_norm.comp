#version 450
#include "common.glsl"
#include "three_tensors.glsl"
#include "weights.glsl"
layout(local_size_x = 1) in;

float x(uint i) { return weight(a_index(uvec4(i, gl_WorkGroupID))); }

void main() {
    float sum = 0.0;
    for (uint i = 0; i < ne00; i++) sum += x(i) * x(i);
    for (uint i = 0; i < ne00; i++) store(uvec4(i, gl_WorkGroupID), x(i) * inversesqrt(sum / ne00 + param1));
}

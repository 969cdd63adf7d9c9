#version 450
#include "common.glsl"
#include "two_tensors.glsl"
layout(local_size_x = 512) in;

float same(float x) { return x; }
float relu(float x) { return max(x, 0.0); }
float leaky(float x) { return x > 0.0 ? x : param1 * x; }

void main() {
    const uint i = unfold(gl_GlobalInvocationID);
    if (i < ne) store(place(i), FUNCTION(load(place(i))));
}

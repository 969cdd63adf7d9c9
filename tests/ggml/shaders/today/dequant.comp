#version 450
#include "common.glsl"
#include "weights.glsl"
layout(local_size_x = 256) in;
layout(push_constant) uniform P { uint nel; };
layout(binding = 1) writeonly buffer D { float16_t data_b[]; };

void main() {
    const uint first = gl_GlobalInvocationID.x * 16;
    for (uint i = first; i < min(first + 16, nel); i++) data_b[i] = float16_t(weight(i));
}

#version 450
// dst = src * k + bias + offset, each from a set of its own.
#include "push.glsl"
layout(local_size_x = 32) in;
layout(set = 0, binding = 0) readonly buffer Source { float src[]; };
layout(set = 1, binding = 0) readonly buffer Bias { float bias[]; };
layout(set = 2, binding = 0) writeonly buffer Target { float dst[]; };

void main() {
    uint i = first + gl_GlobalInvocationID.x;
    if (i < n) dst[i] = src[i] * k + bias[i] + offset;
}

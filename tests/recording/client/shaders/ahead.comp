#version 450
// Reads 16 elements ahead, and so past the end of src.
#include "push.glsl"
layout(local_size_x = 32) in;
layout(binding = 0) readonly buffer Source { float src[]; };
layout(binding = 1) writeonly buffer Target { float dst[]; };

void main() {
    uint i = first + gl_GlobalInvocationID.x;
    if (i < n) dst[i] = src[i + 16] * k + offset;
}

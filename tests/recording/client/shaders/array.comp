#version 450
// Combines an array of three buffers.
#include "push.glsl"
layout(local_size_x = 32) in;
layout(binding = 0) readonly buffer Source { float x[]; } src[3];
layout(binding = 1) writeonly buffer Target { float dst[]; };

void main() {
    uint i = first + gl_GlobalInvocationID.x;
    if (i < n) dst[i] = src[0].x[i] * k + src[2].x[i] - src[1].x[i] + offset;
}

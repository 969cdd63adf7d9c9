#version 450
// Reverses each workgroup through shared memory, and lacks the barrier between the write and the read.
#include "push.glsl"
layout(local_size_x = 32) in;
layout(binding = 0) readonly buffer Source { float src[]; };
layout(binding = 1) writeonly buffer Target { float dst[]; };
shared float tile[32];

void main() {
    uint i = first + gl_GlobalInvocationID.x;
    tile[gl_LocalInvocationID.x] = src[i];
    dst[i] = tile[31 - gl_LocalInvocationID.x] * k + offset;
}

#version 450
// Takes the root of a negative number wherever src is under 100.
#include "push.glsl"
layout(local_size_x = 32) in;
layout(binding = 0) readonly buffer Source { float src[]; };
layout(binding = 1) writeonly buffer Target { float dst[]; };

void main() {
    uint i = first + gl_GlobalInvocationID.x;
    if (i < n) dst[i] = sqrt(src[i] - 99.5) * k + offset;
}

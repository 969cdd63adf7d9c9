#version 450
// Scales as much as is bound, and adds that length.
#include "push.glsl"
layout(local_size_x = 32) in;
layout(binding = 0) readonly buffer Source { float src[]; };
layout(binding = 1) writeonly buffer Target { float dst[]; };

void main() {
    uint i = first + gl_GlobalInvocationID.x;
    if (i < dst.length()) dst[i] = src[i] * k + src.length();
}

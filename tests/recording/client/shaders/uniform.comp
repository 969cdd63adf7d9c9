#version 450
// Scales by a factor from a uniform buffer.
#include "push.glsl"
layout(local_size_x = 32) in;
layout(binding = 0) readonly buffer Source { float src[]; };
layout(binding = 1) writeonly buffer Target { float dst[]; };
layout(binding = 2) uniform Settings { float factor; };

void main() {
    uint i = first + gl_GlobalInvocationID.x;
    if (i < n) dst[i] = src[i] * factor + offset;
}

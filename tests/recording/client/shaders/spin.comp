#version 450
// Waits for a negative input that never comes.
#include "push.glsl"
layout(local_size_x = 32) in;
layout(binding = 0) volatile buffer Source { float src[]; };
layout(binding = 1) writeonly buffer Target { float dst[]; };

void main() {
    uint i = first + gl_GlobalInvocationID.x;
    float turns = 0;
    while (src[i % n] >= 0) turns += k;
    dst[i % n] = turns;
}

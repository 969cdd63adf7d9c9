#version 450
// Scales into the first row of an image.
#include "push.glsl"
layout(local_size_x = 32) in;
layout(binding = 0) readonly buffer Source { float src[]; };
layout(binding = 1, r32f) writeonly uniform image2D dst;

void main() {
    uint i = first + gl_GlobalInvocationID.x;
    if (i < n) imageStore(dst, ivec2(i, 0), vec4(src[i] * k + offset));
}

#version 450
// Scales two layers of 8 x 4 into two others.
#include "texels.glsl"
layout(binding = 0, r32f) readonly uniform image2DArray src;
layout(binding = 1, r32f) writeonly uniform image2DArray dst;

void main() {
    ivec3 at = ivec3(I % 8, I / 8 % 4, I / 32);
    imageStore(dst, at, vec4((imageLoad(src, at).x + I) * k + offset));
}

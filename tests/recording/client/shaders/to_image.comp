#version 450
// Scales a buffer into an image.
#include "texels.glsl"
layout(binding = 0) readonly buffer Source { float src[]; };
layout(binding = 1, r32f) writeonly uniform image2D dst;

void main() { imageStore(dst, AT, vec4(src[I] * k + offset)); }

#version 450
// Scales one image into another, past the sampler.
#include "texels.glsl"
layout(binding = 0) uniform sampler2D src;
layout(binding = 1, r32f) writeonly uniform image2D dst;

void main() { imageStore(dst, AT, texelFetch(src, AT, 0) * k + offset); }

#version 450
// Scales one texel buffer into another.
#include "texels.glsl"
layout(binding = 0) uniform samplerBuffer src;
layout(binding = 1, r32f) writeonly uniform imageBuffer dst;

void main() { imageStore(dst, int(I), vec4(texelFetch(src, int(I / 4))[I % 4] * k + offset)); }

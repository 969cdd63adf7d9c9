#version 450
// Scales two layers of 8 x 4 into a buffer.
#include "texels.glsl"
layout(binding = 0) uniform sampler2DArray src;
layout(binding = 1) writeonly buffer Target { float dst[]; };

void main() { dst[I] = texelFetch(src, ivec3(I % 8, I / 8 % 4, I / 32), 0).x * k + offset; }

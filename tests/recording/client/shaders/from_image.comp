#version 450
// Scales an image into a buffer.
#include "texels.glsl"
layout(binding = 0, r32f) readonly uniform image2D src;
layout(binding = 1) writeonly buffer Target { float dst[]; };

void main() { dst[I] = imageLoad(src, AT).x * k + offset; }

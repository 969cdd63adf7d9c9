#version 450
// Samples a quarter of a texel right of each centre, and one image further on.
#include "texels.glsl"
layout(binding = 0) uniform sampler2D src;
layout(binding = 1) writeonly buffer Target { float dst[]; };

void main() { dst[I] = textureLod(src, (AT + vec2(8.75, 0.5)) / 8, 0).x * k + offset; }

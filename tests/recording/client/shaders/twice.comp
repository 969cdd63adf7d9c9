#version 450
// Writes the first layer of each of two images.
#include "texels.glsl"
layout(binding = 0, r32f) writeonly uniform image2DArray one;
layout(binding = 1, r32f) writeonly uniform image2DArray other;

void main() {
    imageStore(one, ivec3(AT, 0), vec4(k));
    imageStore(other, ivec3(AT, 0), vec4(offset));
}

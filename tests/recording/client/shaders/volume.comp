#version 450
// Writes a volume of 4 x 4 x 4 halves, and bytes whose red counts up.
#include "texels.glsl"
layout(binding = 0, rgba16f) writeonly uniform image3D halves;
layout(binding = 1, rgba8) writeonly uniform image2D bytes;

void main() {
    imageStore(halves, ivec3(I % 4, I / 4 % 4, I / 16), vec4(I * k, 1, 2, 3));
    imageStore(bytes, AT, vec4(I / 255.0, 0, 0, 0));
}

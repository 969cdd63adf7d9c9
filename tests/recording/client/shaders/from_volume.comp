#version 450
// Adds what volume.comp wrote, with the four bytes of a texel read as one word.
#include "texels.glsl"
layout(binding = 0) uniform sampler3D halves;
layout(binding = 1, r32ui) readonly uniform uimage2D words;
layout(binding = 2) writeonly buffer Target { float dst[]; };

void main() {
    vec4 texel = texelFetch(halves, ivec3(I % 4, I / 4 % 4, I / 16), 0);
    dst[I] = (texel.x + imageLoad(words, AT).x) * k + texel.y;
}

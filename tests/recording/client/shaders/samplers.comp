#version 450
// Takes one sample of each of two images, each with its own sampler. The index is not constant.
#include "texels.glsl"
layout(binding = 0) uniform texture2D src[2];
layout(binding = 1) uniform sampler how[2];
layout(binding = 2) writeonly buffer Target { float dst[]; };

void main() {
    float sum = 0;
    for (uint j = 0; j < n / 32; j++) sum += textureLod(sampler2D(src[j], how[j]), (AT + vec2(8.5, 0.5)) / 8, 0).x;
    dst[I] = sum * k + offset;
}

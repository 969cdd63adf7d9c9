#version 450
// Scales an image in place.
#include "texels.glsl"
layout(binding = 0, r32f) uniform image2D both;

void main() { imageStore(both, AT, imageLoad(both, AT) * k + offset); }

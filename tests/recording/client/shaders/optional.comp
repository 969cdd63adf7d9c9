#version 450
// Scales a buffer, or an image if a constant says so. Engines bind any image in place of one that is off.
#include "texels.glsl"
layout(constant_id = 0) const int FROM_IMAGE = 0;
layout(binding = 0) readonly buffer Source { float src[]; };
layout(binding = 1) writeonly buffer Target { float dst[]; };
layout(binding = 2, rgba16f) readonly uniform image3D other;

void main() {
    if (FROM_IMAGE == 1) dst[I] = imageLoad(other, ivec3(AT, 0)).x * k + offset;
    else dst[I] = src[I] * k + offset;
}

#version 450
// Scales through two addresses in a buffer.
#extension GL_EXT_buffer_reference : require
layout(local_size_x = 32) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float x[]; };
#include "push.glsl"
layout(binding = 0) readonly buffer Table { Floats src; Floats dst; };

void main() {
    uint i = first + gl_GlobalInvocationID.x;
    if (i < n) dst.x[i] = src.x[i] * k + offset;
}

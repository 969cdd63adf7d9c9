#version 450
// Scales by specialization constants of each kind.
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#include "push.glsl"
layout(local_size_x_id = 0) in;
layout(constant_id = 1) const float K = 1;
layout(constant_id = 2) const bool NEGATE = false;
layout(constant_id = 3) const uint64_t WIDE = 0;
layout(binding = 0) readonly buffer Source { float src[]; };
layout(binding = 1) writeonly buffer Target { float dst[]; };

void main() {
    uint i = first + gl_GlobalInvocationID.x;
    if (i < n) dst[i] = src[i] * (NEGATE ? -K : K) + float(WIDE >> 32);
}

#version 450
#include "common.glsl"
layout(constant_id = 0) const uint BLOCK_SIZE = 32;
layout(local_size_x_id = 0) in;
layout(push_constant) uniform P { uint KX, KY, nrows_x, ne01, nb11; float scale; };
layout(binding = 0) readonly buffer A { float data_a[]; };
layout(binding = 1) readonly buffer B { float data_b[]; };
layout(binding = 2) readonly buffer C { float data_c[]; };
layout(binding = 3) writeonly buffer D { float data_d[]; };

float score(uint row, uint i) { return scale * data_a[row * KX + i] + (KY > 0 ? data_b[row % ne01 * nb11 + i] : 0.0); }

void main() {
    const uint row = unfold(gl_WorkGroupID);
    if (row >= nrows_x || gl_LocalInvocationIndex > 0) return;
    float top = -3e38, sum = 0.0;
    for (uint i = 0; i < KX; i++) top = max(top, score(row, i));
    for (uint i = 0; i < KX; i++) sum += exp(score(row, i) - top);
    for (uint i = 0; i < KX; i++) data_d[row * KX + i] = exp(score(row, i) - top) / sum;
}

#version 450
#include "common.glsl"
#include "weights.glsl"
layout(constant_id = 0) const uint BLOCK_SIZE = 64;
layout(constant_id = 1) const uint BM = 1;
layout(constant_id = 2) const uint BN = 1;
layout(local_size_x_id = 0) in;
layout(push_constant) uniform P {
    uint M, N, K, batch_stride_a, batch_stride_b, batch_stride_d, ne02, ne12, broadcast2, broadcast3;
};
layout(binding = 1) readonly buffer B { float16_t data_b[]; };
layout(binding = 2) writeonly buffer D { float data_d[]; };
#include "batches.glsl"

void main() {
    const uint batch = gl_WorkGroupID.z;
    for (uint cell = gl_LocalInvocationID.x; cell < BM * BN; cell += BLOCK_SIZE) {
        const uvec2 at = gl_WorkGroupID.xy * uvec2(BM, BN) + uvec2(cell % BM, cell / BM);
        if (at.x >= M || at.y >= N) continue;
        const uint w = matrix_of(batch) * batch_stride_a + at.x * K, x = batch * batch_stride_b + at.y * K;
        float sum = 0.0;
        for (uint i = 0; i < K; i++) sum += weight(w + i) * float(data_b[x + i]);
        data_d[batch * batch_stride_d + at.y * M + at.x] = sum;
    }
}

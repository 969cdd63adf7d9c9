#version 450
#include "common.glsl"
#include "weights.glsl"
layout(constant_id = 0) const uint BLOCK_SIZE = 32;
layout(constant_id = 1) const uint NUM_ROWS = 1;
layout(constant_id = 2) const uint NUM_COLS = 1;
layout(local_size_x_id = 0) in;
layout(push_constant) uniform P {
    uint ncols, stride_b, stride_d, batch_stride_a, batch_stride_b, batch_stride_d;
#ifdef EXPERTS
    uint ne11;
#else
    uint ne02, ne12, broadcast2, broadcast3;
#endif
};
layout(binding = 2) writeonly buffer D { float data_d[]; };

#ifdef Q8_1
struct Run { f16vec2 scale; int8_t values[32]; };
layout(binding = 1) readonly buffer B { Run data_b[]; };
float x(uint i) { return float(data_b[i / 32].scale.x) * float(data_b[i / 32].values[i % 32]); }
#else
layout(binding = 1) readonly buffer B { float data_b[]; };
float x(uint i) { return data_b[i]; }
#endif

#ifdef EXPERTS
layout(binding = 3) readonly buffer I { int data_ids[]; };
uvec3 starts(uint slot) { return uvec3(data_ids[slot] * batch_stride_a, slot % ne11 * stride_b, slot * stride_d); }
#else
#include "batches.glsl"
uvec3 starts(uint batch) { return uvec3(matrix_of(batch) * batch_stride_a, batch * batch_stride_b, batch * batch_stride_d); }
#endif

// Each invocation takes whole dot products.
void main() {
    const uvec3 start = starts(gl_WorkGroupID.y);
    for (uint task = gl_LocalInvocationID.x; task < NUM_ROWS * NUM_COLS; task += BLOCK_SIZE) {
        const uint row = gl_WorkGroupID.x * NUM_ROWS + task % NUM_ROWS, column = task / NUM_ROWS;
        if (row >= stride_d) continue;
        float sum = 0.0;
        for (uint i = 0; i < ncols; i++) sum += weight(start.x + row * ncols + i) * x(start.y + column * batch_stride_b + i);
        data_d[start.z + column * batch_stride_d + row] = sum;
    }
}

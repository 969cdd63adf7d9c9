// mul_mat_vec: a matrix of weights times 1 to 8 vectors, dst[c, row] = sum over k of w[row, k] * x[c, k].
// One workgroup takes one row of w. Its invocations take the weights in turn, and use each for every vector.
#version 450

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint COLUMNS = 1;  // the number of vectors

#include <vkkit/blocks.glsl>
#include <vkkit/grid.glsl>
#include <vkkit/reduce.glsl>

layout(binding = 0) readonly buffer W { W_TYPE w[]; };
layout(binding = 1) readonly buffer X { X_TYPE x[]; };
layout(binding = 2) writeonly buffer Dst { DST_TYPE dst[]; };

#include <vkkit/dequantize.glsl>

layout(push_constant) uniform Parameters {
    uvec4 w_shape;
    uvec4 dst_shape;
    View w_view;
    View x_view;
    View dst_view;
};

void main() {
    uvec4 work = uvec4(w_shape.xy, dst_shape.zw);  // each row of w, for each batch
    if (workgroup_index() >= row_count(work)) return;
    uvec4 start = row_start(work, workgroup_index());
    uint row = start.y;
    uvec2 batch = start.zw;
    uvec2 w_batch = batch / (dst_shape.zw / w_shape.zw);  // neighbouring batches may share one matrix

    float sums[COLUMNS];
    for (uint c = 0; c < COLUMNS; c++) sums[c] = 0.0;

    for (uint k = gl_LocalInvocationID.x; k < w_shape.x; k += gl_WorkGroupSize.x) {
        float weight = weight_at(w_view, uvec4(k, row, w_batch));
        for (uint c = 0; c < COLUMNS; c++) {
            sums[c] += weight * LOAD(X_TYPE, x[locate(x_view, uvec4(k, c, batch))]);
        }
    }

    for (uint c = 0; c < COLUMNS; c++) {
        float total = workgroup_sum(sums[c]);
        if (gl_LocalInvocationID.x == 0) STORE(DST_TYPE, dst[locate(dst_view, uvec4(row, c, batch))], total);
    }
}

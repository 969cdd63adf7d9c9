// mul_mat_vec_q8: mul_mat_vec with x first rounded to 8 bits, which lets a tuned shader multiply integers.
// One workgroup takes one row of w, for one vector. Its invocations take the blocks of 32 in turn.
#version 450

layout(local_size_x_id = 0) in;

#include <vkkit/blocks.glsl>
#include <vkkit/grid.glsl>
#include <vkkit/q8.glsl>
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
    if (workgroup_index() >= element_count(dst_shape)) return;
    uvec4 at = position(dst_shape, workgroup_index());
    uvec2 w_batch = at.zw / (dst_shape.zw / w_shape.zw);  // neighbouring batches may share one matrix

    float sum = 0.0;
    for (uint first = Q8_BLOCK * gl_LocalInvocationID.x; first < w_shape.x; first += Q8_BLOCK * gl_WorkGroupSize.x) {
        float peak = 0.0;
        for (uint k = first; k < first + Q8_BLOCK; k++) {
            peak = max(peak, abs(LOAD(X_TYPE, x[locate(x_view, uvec4(k, at.yzw))])));
        }
        vec2 step = q8_step(peak);
        float steps = 0.0;
        for (uint k = first; k < first + Q8_BLOCK; k++) {
            float code = roundEven(LOAD(X_TYPE, x[locate(x_view, uvec4(k, at.yzw))]) * step.y);
            steps += weight_at(w_view, uvec4(k, at.x, w_batch)) * code;
        }
        sum += steps * step.x;
    }
    float total = workgroup_sum(sum);
    if (gl_LocalInvocationID.x == 0) STORE(DST_TYPE, dst[locate(dst_view, at)], total);
}

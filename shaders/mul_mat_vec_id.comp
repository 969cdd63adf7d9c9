// mul_mat_vec_id: for a mixture of experts, dst[token, slot] = w[ids[token, slot]] times x[token, slot].
// One workgroup takes one element of dst, and its invocations take the weights of that row in turn.
#version 450

layout(local_size_x_id = 0) in;

#include <vkkit/blocks.glsl>
#include <vkkit/grid.glsl>
#include <vkkit/reduce.glsl>

layout(binding = 0) readonly buffer W { W_TYPE w[]; };
layout(binding = 1) readonly buffer X { X_TYPE x[]; };
layout(binding = 2) readonly buffer Ids { int ids[]; };
layout(binding = 3) writeonly buffer Dst { DST_TYPE dst[]; };

#include <vkkit/dequantize.glsl>

layout(push_constant) uniform Parameters {
    uvec4 x_shape;
    uvec4 dst_shape;
    View w_view;
    View x_view;
    View ids_view;
    View dst_view;
};

void main() {
    if (workgroup_index() >= element_count(dst_shape)) return;
    uvec4 at = position(dst_shape, workgroup_index());
    uint row = at.x, slot = at.y, token = at.z;
    uint expert = uint(ids[locate(ids_view, uvec4(slot, token, 0, 0))]);
    uint vector = slot % x_shape.y;  // a token's experts may share one vector

    float sum = 0.0;
    for (uint k = gl_LocalInvocationID.x; k < x_shape.x; k += gl_WorkGroupSize.x) {
        float weight = weight_at(w_view, uvec4(k, row, expert, 0));
        sum += weight * LOAD(X_TYPE, x[locate(x_view, uvec4(k, vector, token, 0))]);
    }
    float total = workgroup_sum(sum);
    if (gl_LocalInvocationID.x == 0) STORE(DST_TYPE, dst[locate(dst_view, at)], total);
}

// mul_mat_id: for a mixture of experts and many tokens, dst[token, slot] = w[ids[token, slot]] times x[token, slot].
// Decoding weights is the dear part, so the work is sorted by expert. One invocation takes one row of one
// expert. It looks through the ids for a few picks of that expert, and decodes the row once for all of them.
#version 450

layout(local_size_x_id = 0) in;

#include <vkkit/blocks.glsl>
#include <vkkit/grid.glsl>

layout(binding = 0) readonly buffer W { W_TYPE w[]; };
layout(binding = 1) readonly buffer X { X_TYPE x[]; };
layout(binding = 2) readonly buffer Ids { int ids[]; };
layout(binding = 3) writeonly buffer Dst { DST_TYPE dst[]; };

#include <vkkit/dequantize.glsl>

layout(push_constant) uniform Parameters {
    uvec4 w_shape;
    uvec4 ids_shape;
    View w_view;
    View x_view;  // if a token's slots share one vector, the stride between them is 0
    View ids_view;
    View dst_view;
};

const uint AT_ONCE = 4;

void main() {
    if (invocation_index() >= row_count(w_shape)) return;
    uvec4 row = row_start(w_shape, invocation_index());  // row.x is the column, and row.z the expert

    uint next = 0;
    while (next < element_count(ids_shape)) {
        uvec2 picks[AT_ONCE];  // each a slot and a token
        uint count = 0;
        for (; next < element_count(ids_shape) && count < AT_ONCE; next++) {
            uvec4 at = position(ids_shape, next);
            if (uint(ids[locate(ids_view, at)]) == row.z) picks[count++] = at.xy;
        }
        if (count == 0) break;

        vec4 sums = vec4(0.0);
        for (row.x = 0; row.x < w_shape.x; row.x++) {
            float weight = weight_at(w_view, row);
            for (uint i = 0; i < count; i++) {
                sums[i] += weight * LOAD(X_TYPE, x[locate(x_view, uvec4(row.x, picks[i], 0))]);
            }
        }
        for (uint i = 0; i < count; i++) {
            STORE(DST_TYPE, dst[locate(dst_view, uvec4(row.y, picks[i], 0))], sums[i]);
        }
    }
}

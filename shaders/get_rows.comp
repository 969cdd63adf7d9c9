// get_rows: the rows of w that ids names, as floats; dst[batch, i] = w[batch, ids[batch, i]].
// One invocation takes one element of dst. Each id must be a row of w.
#version 450

layout(local_size_x_id = 0) in;

#include <vkkit/blocks.glsl>
#include <vkkit/grid.glsl>

layout(binding = 0) readonly buffer W { W_TYPE w[]; };
layout(binding = 1) readonly buffer Ids { int ids[]; };
layout(binding = 2) writeonly buffer Dst { DST_TYPE dst[]; };

#include <vkkit/dequantize.glsl>

layout(push_constant) uniform Parameters {
    uvec4 dst_shape;
    View w_view;
    View ids_view;
    View dst_view;
};

void main() {
    if (invocation_index() >= element_count(dst_shape)) return;
    uvec4 at = position(dst_shape, invocation_index());
    uint row = uint(ids[locate(ids_view, uvec4(at.yzw, 0))]);
    STORE(DST_TYPE, dst[locate(dst_view, at)], weight_at(w_view, uvec4(at.x, row, at.zw)));
}

// dequantize: weights of any type as floats. One invocation takes one element.
#version 450

layout(local_size_x_id = 0) in;

#include <vkkit/blocks.glsl>
#include <vkkit/grid.glsl>

layout(binding = 0) readonly buffer W { W_TYPE w[]; };
layout(binding = 1) writeonly buffer Dst { DST_TYPE dst[]; };

#include <vkkit/dequantize.glsl>

layout(push_constant) uniform Parameters {
    uvec4 dst_shape;
    View w_view;
    View dst_view;
};

void main() {
    if (invocation_index() >= element_count(dst_shape)) return;
    uvec4 at = position(dst_shape, invocation_index());
    STORE(DST_TYPE, dst[locate(dst_view, at)], weight_at(w_view, at));
}

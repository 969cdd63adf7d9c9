// set_rows: writes the rows of x over those of dst that ids names; dst[batch, ids[batch, i]] = x[batch, i].
// One invocation takes one element of x. The ids of a batch must differ, or two invocations would race.
#version 450

layout(local_size_x_id = 0) in;

#include <vkkit/types.glsl>
#include <vkkit/view.glsl>
#include <vkkit/grid.glsl>

layout(binding = 0) readonly buffer X { X_TYPE x[]; };
layout(binding = 1) readonly buffer Ids { int ids[]; };
layout(binding = 2) writeonly buffer Dst { DST_TYPE dst[]; };

layout(push_constant) uniform Parameters {
    uvec4 x_shape;
    uvec4 ids_shape;
    View x_view;
    View ids_view;
    View dst_view;
};

void main() {
    if (invocation_index() >= element_count(x_shape)) return;
    uvec4 at = position(x_shape, invocation_index());
    uint row = uint(ids[locate(ids_view, uvec4(at.yzw % ids_shape.xyz, 0))]);  // batches may share their ids
    float value = LOAD(X_TYPE, x[locate(x_view, at)]);
    STORE(DST_TYPE, dst[locate(dst_view, uvec4(at.x, row, at.zw))], value);
}

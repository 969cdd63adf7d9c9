// sum_rows: the sum of each row.
// One workgroup takes one row, and its invocations take the row's elements in turn.
#version 450

layout(local_size_x_id = 0) in;

#include <vkkit/types.glsl>
#include <vkkit/view.glsl>
#include <vkkit/grid.glsl>
#include <vkkit/reduce.glsl>

layout(binding = 0) readonly buffer X { X_TYPE x[]; };
layout(binding = 1) writeonly buffer Dst { DST_TYPE dst[]; };

layout(push_constant) uniform Parameters {
    uvec4 x_shape;
    View x_view;
    View dst_view;
};

void main() {
    uint row = workgroup_index();
    if (row >= row_count(x_shape)) return;
    uvec4 start = row_start(x_shape, row);

    float sum = 0.0;
    for (uint column = gl_LocalInvocationID.x; column < x_shape.x; column += gl_WorkGroupSize.x) {
        sum += LOAD(X_TYPE, x[locate(x_view, uvec4(column, start.yzw))]);
    }
    float total = workgroup_sum(sum);
    if (gl_LocalInvocationID.x == 0) STORE(DST_TYPE, dst[locate(dst_view, start)], total);
}

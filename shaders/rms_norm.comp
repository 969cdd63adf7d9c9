// rms_norm: each row divided by its root mean square, x / sqrt(mean(x * x) + eps).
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
    float eps;
};

void main() {
    uint row = workgroup_index();
    if (row >= row_count(x_shape)) return;
    uint columns = x_shape.x;
    uvec4 at = row_start(x_shape, row);  // at.x is the column

    float squares = 0.0;
    for (at.x = gl_LocalInvocationID.x; at.x < columns; at.x += gl_WorkGroupSize.x) {
        float value = LOAD(X_TYPE, x[locate(x_view, at)]);
        squares += value * value;
    }
    float mean_square = workgroup_sum(squares) / float(columns);
    float scale = inversesqrt(mean_square + eps);

    for (at.x = gl_LocalInvocationID.x; at.x < columns; at.x += gl_WorkGroupSize.x) {
        float value = LOAD(X_TYPE, x[locate(x_view, at)]);
        STORE(DST_TYPE, dst[locate(dst_view, at)], value * scale);
    }
}

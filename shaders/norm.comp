// norm: each row as (x - mean) / sqrt(variance + eps).
// One workgroup takes one row, and its invocations take the row's elements in turn.
#version 450

layout(local_size_x_id = 0) in;

#include <vkkit/types.glsl>
#include <vkkit/view.glsl>
#include <vkkit/grid.glsl>

layout(binding = 0) readonly buffer X { X_TYPE x[]; };
layout(binding = 1) writeonly buffer Dst { DST_TYPE dst[]; };

layout(push_constant) uniform Parameters {
    uvec4 x_shape;
    View x_view;
    View dst_view;
    float eps;
};

#include <vkkit/standardize.glsl>

void main() {
    uint row = workgroup_index();
    if (row >= row_count(x_shape)) return;
    standardize(row_start(x_shape, row), uvec4(x_shape.x, 1, 1, 1));
}

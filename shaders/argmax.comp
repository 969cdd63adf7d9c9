// argmax: the index of each row's largest element; of the last one, if several are equal.
// One workgroup takes one row, and its invocations take the row's elements in turn.
#version 450

layout(local_size_x_id = 0) in;

#include <vkkit/types.glsl>
#include <vkkit/view.glsl>
#include <vkkit/grid.glsl>
#include <vkkit/reduce.glsl>

layout(binding = 0) readonly buffer X { X_TYPE x[]; };
layout(binding = 1) writeonly buffer Dst { int dst[]; };

layout(push_constant) uniform Parameters {
    uvec4 x_shape;
    View x_view;
    View dst_view;
};

shared uint winner;

void main() {
    uint row = workgroup_index();
    if (row >= row_count(x_shape)) return;
    uvec4 at = row_start(x_shape, row);
    if (gl_LocalInvocationID.x == 0) winner = 0;

    // All start from the first element, since a row may be shorter than the workgroup.
    float best = LOAD(X_TYPE, x[locate(x_view, at)]);
    uint best_column = 0;
    for (at.x = gl_LocalInvocationID.x; at.x < x_shape.x; at.x += gl_WorkGroupSize.x) {
        float value = LOAD(X_TYPE, x[locate(x_view, at)]);
        if (value >= best) {
            best = value;
            best_column = at.x;
        }
    }

    float largest = workgroup_max(best);
    if (best == largest) atomicMax(winner, best_column);
    barrier();
    if (gl_LocalInvocationID.x == 0) dst[locate(dst_view, uvec4(at.yzw, 0))] = int(winner);
}

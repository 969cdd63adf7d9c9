// rms_norm_mul: rms_norm(x) * y in one pass, as every layer of a llama model begins. y repeats.
// One workgroup takes one row, and its invocations take the row's elements in turn.
#version 450

layout(local_size_x_id = 0) in;

#include <vkkit/types.glsl>
#include <vkkit/view.glsl>
#include <vkkit/grid.glsl>
#include <vkkit/reduce.glsl>

layout(binding = 0) readonly buffer X { X_TYPE x[]; };
layout(binding = 1) readonly buffer Y { Y_TYPE y[]; };
layout(binding = 2) writeonly buffer Dst { DST_TYPE dst[]; };

layout(push_constant) uniform Parameters {
    uvec4 x_shape;
    uvec4 y_shape;
    View x_view;
    View y_view;
    View dst_view;
    float eps;
};

void main() {
    if (workgroup_index() >= row_count(x_shape)) return;
    uvec4 at = row_start(x_shape, workgroup_index());

    float squares = 0.0;
    for (at.x = gl_LocalInvocationID.x; at.x < x_shape.x; at.x += gl_WorkGroupSize.x) {
        float value = LOAD(X_TYPE, x[locate(x_view, at)]);
        squares += value * value;
    }
    float scale = inversesqrt(workgroup_sum(squares) / float(x_shape.x) + eps);

    // What the fusion saves: the normalized row is never stored, nor loaded again.
    for (at.x = gl_LocalInvocationID.x; at.x < x_shape.x; at.x += gl_WorkGroupSize.x) {
        float normalized = LOAD(X_TYPE, x[locate(x_view, at)]) * scale;
        float weight = LOAD(Y_TYPE, y[locate(y_view, at % y_shape)]);
        STORE(DST_TYPE, dst[locate(dst_view, at)], normalized * weight);
    }
}

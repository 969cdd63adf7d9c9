// rms_norm, tuned: each row divided by its root mean square, for rows of whole, aligned quads.
// One workgroup takes one row and holds it in registers between the sum and the scaling.
#version 450

layout(local_size_x_id = 0) in;

#include <vkkit/held_row.glsl>
#include <vkkit/view.glsl>
#include <vkkit/grid.glsl>

layout(binding = 0) readonly buffer X { QUAD(X_TYPE) x[]; };
layout(binding = 1) writeonly buffer Dst { QUAD(DST_TYPE) dst[]; };

layout(push_constant) uniform Parameters {
    uvec4 x_shape;
    View x_view;
    View dst_view;
    float eps;
};

void main() {
    if (workgroup_index() >= row_count(x_shape)) return;
    uvec4 row = row_start(x_shape, workgroup_index());
    uint source = locate(x_view, row) / 4, target = locate(dst_view, row) / 4, quads = x_shape.x / 4;

    vec4 held[ITEMS];
    [[unroll]] for (uint i = 0; i < ITEMS; i++) {
        held[i] = vec4(0.0);
        if (quad_of(i) < quads) held[i] = LOAD_QUAD(X_TYPE, x[source + quad_of(i)]);
    }

    float scale = inverse_rms(held, x_shape.x, eps);
    [[unroll]] for (uint i = 0; i < ITEMS; i++) {
        held[i] *= scale;
        if (quad_of(i) < quads) STORE_QUAD(DST_TYPE, dst[target + quad_of(i)], held[i]);
    }
}

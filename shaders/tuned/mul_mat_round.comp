// The first step of the tuned mul_mat: x rounded to f16, once, as every tile of w will read it again.
// A sum does not care for the order of its terms. So each vector is stored in the order in which the pieces
// of w give up their weights, and mul_mat.comp has nothing to shuffle. One invocation takes eight elements.
#version 450

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint TILE_K = 32;

#include <vkkit/halves.glsl>
#include <vkkit/view.glsl>
#include <vkkit/grid.glsl>

layout(binding = 1) readonly buffer X { vec4 x[]; };
layout(binding = 2) writeonly buffer Rounded { uvec4 rounded[]; };  // [batch][step][vector][k]

layout(push_constant) uniform Parameters {
    uvec4 x_shape;
    View x_view;
};

void main() {
    uvec4 shape = uvec4(x_shape.x / 8, x_shape.yzw);
    if (invocation_index() >= element_count(shape)) return;
    uvec4 at = position(shape, invocation_index());
    uint start = locate(x_view, uvec4(0, at.yzw)) / 4;

    uvec2 halves[2];
    [[unroll]] for (uint i = 0; i < 2; i++) {
        uint quad = 2 * at.x + i;
        halves[i] = pack_quad(x[start + quad_in_row(quad / (RUNS * QUADS), quad / QUADS % RUNS, quad % QUADS)]);
    }
    const uint EIGHTS = TILE_K / 8;
    uint step = (at.w * shape.z + at.z) * (shape.x / EIGHTS) + at.x / EIGHTS;
    rounded[(step * shape.y + at.y) * EIGHTS + at.x % EIGHTS] = uvec4(halves[0], halves[1]);
}

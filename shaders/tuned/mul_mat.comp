// mul_mat, tuned: f16 operands and f32 sums on the matrix units. mul_mat_round.comp runs first.
// One workgroup takes a tile of dst, and one of SPLITS shares of k; <vkkit/tile.glsl> shows how.
#version 450

layout(local_size_x_id = 0) in;
layout(constant_id = 6) const uint SPLITS = 1;  // more gives a small product enough workgroups

#include <vkkit/tile.glsl>
#include <vkkit/view.glsl>

layout(binding = 1) readonly buffer Rounded { uvec4 rounded[]; };  // [batch][step][vector][k]
// [batch][split][vector][row], in whole tiles. That is dst itself if it has this shape.
layout(binding = 2) writeonly buffer Shares { float shares[]; };

layout(push_constant) uniform Parameters {
    uvec4 w_shape;
    uvec4 x_shape;
    View w_view;
};

uvec2 tile, w_batch;
uint plane;

// Where a tile hangs over the edge it repeats the last row, and mul_mat_sum.comp drops those sums.
uint w_row_start(uint row) {
    return locate(w_view, uvec4(0, min(tile.x + row, w_shape.y - 1), w_batch)) * BLOCK_BYTES;
}
uint x_eight_start(uint vector, uint eight) {
    return 2 * (plane * x_shape.y * x_shape.x + min(tile.y + vector, x_shape.y - 1) * TILE_K) + eight * 16;
}
uvec4 x_eight(uint start, uint step) {
    return rounded[element(start + step * x_shape.y * TILE_K * 2, 16)];
}

void main() {
    // Workgroups that start together share their rows of w, so those come from memory once.
    tile = gl_WorkGroupID.yx * uvec2(TILE_M, TILE_N);
    plane = gl_WorkGroupID.z / SPLITS;
    w_batch = uvec2(plane % x_shape.z, plane / x_shape.z) / (x_shape.zw / w_shape.zw);

    uint steps = x_shape.x / TILE_K, split = gl_WorkGroupID.z % SPLITS;
    multiply_tile(steps * split / SPLITS, steps * (split + 1) / SPLITS - 1);
    if (team() != 0) return;

    uvec2 whole = gl_NumWorkGroups.yx * uvec2(TILE_M, TILE_N);
    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        [[unroll]] for (uint j = 0; j < ACROSS; j++) {
            uvec2 at = tile + part() + uvec2(i * M, j * N);
            coopMatStore(sums[i][j], shares, (gl_WorkGroupID.z * whole.y + at.y) * whole.x + at.x, whole.x, BY_COLUMNS);
        }
    }
}

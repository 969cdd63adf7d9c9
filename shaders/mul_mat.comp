// mul_mat: dst[c, row] = sum over k of w[row, k] * x[c, k], for any number of vectors c.
// One workgroup takes one square tile of dst. It walks along k, copies a tile of w and a tile of x to shared
// memory, and adds their product to its sums. So each element that it reads is used TILE times.
// With COOPERATIVE, the tiles hold f16 and the device's matrix units multiply them.
#version 450

// A compiler that knows an extension defines its name.
#if COOPERATIVE && defined(GL_KHR_cooperative_matrix)
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define MATRIX_UNITS
#define OPERAND f16
#else
#define OPERAND f32
#endif

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint TILE = 32;
// The matrix units multiply M x K by K x N. Each must divide TILE.
layout(constant_id = 2) const uint M = 16;
layout(constant_id = 3) const uint N = 16;
layout(constant_id = 4) const uint K = 16;

#include <vkkit/blocks.glsl>
#include <vkkit/grid.glsl>

layout(binding = 0) readonly buffer W { W_TYPE w[]; };
layout(binding = 1) readonly buffer X { X_TYPE x[]; };
layout(binding = 2) writeonly buffer Dst { DST_TYPE dst[]; };

#include <vkkit/dequantize.glsl>

layout(push_constant) uniform Parameters {
    uvec4 w_shape;
    uvec4 dst_shape;
    View w_view;
    View x_view;
    View dst_view;
};

shared OPERAND w_tile[TILE * TILE];  // [row][k]
shared OPERAND x_tile[TILE * TILE];  // [c][k]
shared float sums[TILE * TILE];      // [c][row]

#ifdef MATRIX_UNITS
// The subgroups, however many there are, take the M x N parts of the sums in turn.
void add_product_of_tiles() {
    const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor, BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;
    coopmat<f16, gl_ScopeSubgroup, M, K, gl_MatrixUseA> x_part;
    coopmat<f16, gl_ScopeSubgroup, K, N, gl_MatrixUseB> w_part;
    coopmat<f32, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator> sum;

    for (uint part = gl_SubgroupID; part < (TILE / M) * (TILE / N); part += gl_NumSubgroups) {
        uint c = part / (TILE / N) * M, row = part % (TILE / N) * N;
        coopMatLoad(sum, sums, c * TILE + row, TILE, BY_ROWS);
        for (uint k = 0; k < TILE; k += K) {
            coopMatLoad(x_part, x_tile, c * TILE + k, TILE, BY_ROWS);
            coopMatLoad(w_part, w_tile, row * TILE + k, TILE, BY_COLUMNS);  // which transposes it
            sum = coopMatMulAdd(x_part, w_part, sum);
        }
        coopMatStore(sum, sums, c * TILE + row, TILE, BY_ROWS);
    }
}
#else
// The invocations take the sums in turn.
void add_product_of_tiles() {
    for (uint i = gl_LocalInvocationID.x; i < TILE * TILE; i += gl_WorkGroupSize.x) {
        uint c = i / TILE, row = i % TILE;
        float sum = 0.0;
        for (uint k = 0; k < TILE; k++) sum += w_tile[row * TILE + k] * x_tile[c * TILE + k];
        sums[i] += sum;
    }
}
#endif

void main() {
    uvec4 tiles = uvec4((dst_shape.xy + TILE - 1) / TILE, dst_shape.zw);
    if (workgroup_index() >= element_count(tiles)) return;
    uvec4 tile = position(tiles, workgroup_index());
    uint first_row = tile.x * TILE, first_c = tile.y * TILE;
    uvec2 batch = tile.zw;
    uvec2 w_batch = batch / (dst_shape.zw / w_shape.zw);  // neighbouring batches may share one matrix

    for (uint i = gl_LocalInvocationID.x; i < TILE * TILE; i += gl_WorkGroupSize.x) sums[i] = 0.0;

    for (uint first_k = 0; first_k < w_shape.x; first_k += TILE) {
        for (uint i = gl_LocalInvocationID.x; i < TILE * TILE; i += gl_WorkGroupSize.x) {
            uint k = first_k + i % TILE, row = first_row + i / TILE, c = first_c + i / TILE;
            // Where a tile hangs over the edge it gets zeros, and nothing is read.
            float weight = 0.0, value = 0.0;
            if (k < w_shape.x && row < dst_shape.x) weight = weight_at(w_view, uvec4(k, row, w_batch));
            if (k < w_shape.x && c < dst_shape.y) value = LOAD(X_TYPE, x[locate(x_view, uvec4(k, c, batch))]);
            STORE(OPERAND, w_tile[i], weight);
            STORE(OPERAND, x_tile[i], value);
        }
        barrier();
        add_product_of_tiles();
        barrier();  // before the next tiles overwrite these
    }

    for (uint i = gl_LocalInvocationID.x; i < TILE * TILE; i += gl_WorkGroupSize.x) {
        uvec4 at = uvec4(first_row + i % TILE, first_c + i / TILE, batch);
        if (at.x < dst_shape.x && at.y < dst_shape.y) STORE(DST_TYPE, dst[locate(dst_view, at)], sums[i]);
    }
}

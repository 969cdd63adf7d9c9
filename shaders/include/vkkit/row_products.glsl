// A band of a matrix's rows times a few vectors, in f32: the body of the tuned mul_mat_vec and mul_mat_vec_id.
//
// A workgroup takes BAND = ROW_LANES * ROWS rows. Its invocations form a grid, ROW_LANES down by K_LANES along
// the rows. Each takes every K_LANES-th piece of ROWS rows, so what it loads of x serves ROWS weights, and
// what it decodes of w serves COLUMNS vectors. Neighbouring lanes load the same x, which costs one access.
// Include this after <vkkit/pieces.glsl>, and after declaring `vec4 x[]`, dst and dst_view.
#ifndef VKKIT_ROW_PRODUCTS
#define VKKIT_ROW_PRODUCTS

#extension GL_KHR_shader_subgroup_shuffle : require

layout(constant_id = 1) const uint COLUMNS = 1;    // the number of vectors
layout(constant_id = 2) const uint ROWS = 4;       // for each invocation
layout(constant_id = 3) const uint ROW_LANES = 1;  // a power of two, at most SUBGROUP
layout(constant_id = 4) const uint SUBGROUP = 32;  // the subgroup size, which must divide the local size
layout(constant_id = 5) const bool PREFETCH = false;

const uint BAND = ROW_LANES * ROWS;
const uint K_LANES = gl_WorkGroupSize.x / ROW_LANES;
const uint SUBGROUPS = gl_WorkGroupSize.x / SUBGROUP;

shared float subgroup_sums[SUBGROUPS][COLUMNS * BAND];

struct Operands {
    uint w_start, w_stride;  // bytes: the matrix's first row, and from one row to the next
    uint x_start, x_stride;  // quads, likewise
    uint rows, pieces;       // of the whole matrix, and in each row
};

float sums[ROWS][COLUMNS];

float add_dot(float sum, vec4 a, vec4 b) {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

void add_pieces(Piece pieces[ROWS], uint p, Operands operands) {
    // With one vector, it is cheaper to scale a run's sum than each of its weights.
#if LATE
    const bool SCALE_LAST = COLUMNS == 1;
#else
    const bool SCALE_LAST = COLUMNS == 1 && !HAS_MINIMUM;
#endif

    [[unroll]] for (uint run = 0; run < RUNS; run++) {
        float unscaled[ROWS];
        float xs = 0.0;
        [[unroll]] for (uint r = 0; r < ROWS; r++) unscaled[r] = 0.0;

        [[unroll]] for (uint quad = 0; quad < QUADS; quad++) {
            vec4 decoded[ROWS];
            [[unroll]] for (uint r = 0; r < ROWS; r++) {
                decoded[r] = SCALE_LAST ? codes(pieces[r], run, quad) : weights(pieces[r], p, run, quad);
            }
            [[unroll]] for (uint c = 0; c < COLUMNS; c++) {
                vec4 values = x[operands.x_start + c * operands.x_stride + quad_in_row(p, run, quad)];
                xs += values.x + values.y + values.z + values.w;
                [[unroll]] for (uint r = 0; r < ROWS; r++) {
                    if (SCALE_LAST) unscaled[r] = add_dot(unscaled[r], decoded[r], values);
                    else sums[r][c] = add_dot(sums[r][c], decoded[r], values);
                }
            }
        }
        [[unroll]] for (uint r = 0; r < ROWS; r++) {
            if (SCALE_LAST) sums[r][0] = fma(unscaled[r], scale_and_minimum(pieces[r], p, run).x, sums[r][0]);
            if (SCALE_LAST && HAS_MINIMUM) sums[r][0] -= xs * scale_and_minimum(pieces[r], p, run).y;
        }
    }
}

// `corner` is the position in dst of the band's first row and first vector.
void multiply_band(Operands operands, uvec4 corner) {
    uint me = gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;
    uint row_lane = me % ROW_LANES;

    uint starts[ROWS];
    [[unroll]] for (uint r = 0; r < ROWS; r++) {
        // Past the last row, repeat it and drop the result. That keeps branches out of the loop.
        starts[r] = operands.w_start + min(corner.x + r * ROW_LANES + row_lane, operands.rows - 1) * operands.w_stride;
        [[unroll]] for (uint c = 0; c < COLUMNS; c++) sums[r][c] = 0.0;
    }

    Piece pieces[ROWS], next[ROWS];
    uint p = me / ROW_LANES;
    if (PREFETCH && p < operands.pieces) {
        [[unroll]] for (uint r = 0; r < ROWS; r++) next[r] = load_piece(starts[r], p);
    }
    [[dont_unroll]] for (; p < operands.pieces; p += K_LANES) {
        [[unroll]] for (uint r = 0; r < ROWS; r++) pieces[r] = PREFETCH ? next[r] : load_piece(starts[r], p);
        if (PREFETCH && p + K_LANES < operands.pieces) {
            [[unroll]] for (uint r = 0; r < ROWS; r++) next[r] = load_piece(starts[r], p + K_LANES);
        }
        add_pieces(pieces, p, operands);
    }

    // Add up the lanes that share a row: by shuffles within a subgroup, and then through shared memory.
    [[unroll]] for (uint r = 0; r < ROWS; r++) {
        [[unroll]] for (uint c = 0; c < COLUMNS; c++) {
            float sum = sums[r][c];
            [[unroll]] for (uint apart = ROW_LANES; apart < SUBGROUP; apart *= 2) sum += subgroupShuffleXor(sum, apart);
            if (gl_SubgroupInvocationID < ROW_LANES) subgroup_sums[gl_SubgroupID][c * BAND + r * ROW_LANES + row_lane] = sum;
        }
    }
    barrier();
    for (uint i = me; i < COLUMNS * BAND; i += gl_WorkGroupSize.x) {
        float total = 0.0;
        [[unroll]] for (uint s = 0; s < SUBGROUPS; s++) total += subgroup_sums[s][i];
        uvec4 at = corner + uvec4(i % BAND, i / BAND, 0, 0);
        if (at.x < operands.rows) STORE(DST_TYPE, dst[locate(dst_view, at)], total);
    }
}

#endif

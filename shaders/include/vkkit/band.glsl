// A band of a matrix's rows times a few vectors: the frame of the tuned mat-vec shaders.
//
// A workgroup takes BAND = ROW_LANES * ROWS rows. Its invocations form a grid, ROW_LANES down by K_LANES along
// the rows. Each takes every K_LANES-th piece of ROWS rows, so what it loads of x serves ROWS weights, and
// what it decodes of w serves COLUMNS vectors. Neighbouring lanes load the same x, which costs one access.
// Weights go straight to registers: staging them in shared memory with 16-byte loads is 4 to 29% slower on
// Hopper. For 8 vectors, a tile of cooperative matrices is no faster than this.
// Include this after <vkkit/pieces.glsl> and after declaring dst and dst_view. Then write add_pieces().
#ifndef VKKIT_BAND
#define VKKIT_BAND

#extension GL_KHR_shader_subgroup_shuffle : require

layout(constant_id = 1) const uint COLUMNS = 1;       // the number of vectors
layout(constant_id = 2) const uint ROWS = 4;          // for each invocation
layout(constant_id = 3) const uint ROW_LANES = 1;     // a power of two, at most SUBGROUP
layout(constant_id = 4) const uint SUBGROUP = 32;     // the subgroup size, which must divide the local size
layout(constant_id = 5) const bool PREFETCH = false;  // hides latency, and costs registers

const uint BAND = ROW_LANES * ROWS;
const uint K_LANES = gl_WorkGroupSize.x / ROW_LANES;
const uint SUBGROUPS = gl_WorkGroupSize.x / SUBGROUP;

struct Operands {
    uint w_start, w_stride;  // bytes: to the matrix's first row, and from one row to the next
    uint x_start, x_stride;  // likewise
    uint rows, pieces;       // of the whole matrix, and in each row
};

float sums[ROWS][COLUMNS];
shared float subgroup_sums[SUBGROUPS][COLUMNS * BAND];

// Adds to `sums` what piece p of each of the invocation's rows gives.
void add_pieces(Piece pieces[ROWS], uint p, Operands operands);

// `corner` is the position in dst of the band's first row and first vector.
void multiply_band(Operands operands, uvec4 corner) {
    uint me = gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;
    uint row_lane = me % ROW_LANES, p = me / ROW_LANES, last = operands.pieces - 1;

    uint starts[ROWS];
    Piece pieces[ROWS];
    [[unroll]] for (uint r = 0; r < ROWS; r++) {
        // Past the last row, repeat it and drop the result. That keeps branches out of the loop.
        uint row = min(corner.x + r * ROW_LANES + row_lane, operands.rows - 1);
        starts[r] = operands.w_start + row * operands.w_stride;
        if (PREFETCH) pieces[r] = load_piece(starts[r], min(p, last));
        [[unroll]] for (uint c = 0; c < COLUMNS; c++) sums[r][c] = 0.0;
    }

    [[dont_unroll]] for (; p <= last; p += K_LANES) {
        [[unroll]] for (uint r = 0; r < ROWS; r++) {
            if (!PREFETCH) pieces[r] = load_piece(starts[r], p);
        }
        add_pieces(pieces, p, operands);
        // The compiler moves each of these loads up to where its registers fall free.
        [[unroll]] for (uint r = 0; r < ROWS; r++) {
            if (PREFETCH) pieces[r] = load_piece(starts[r], min(p + K_LANES, last));
        }
    }

    // Add up the lanes that share a row: by shuffles within a subgroup, and then through shared memory.
    [[unroll]] for (uint r = 0; r < ROWS; r++) {
        [[unroll]] for (uint c = 0; c < COLUMNS; c++) {
            [[unroll]] for (uint apart = ROW_LANES; apart < SUBGROUP; apart *= 2) {
                sums[r][c] += subgroupShuffleXor(sums[r][c], apart);
            }
        }
    }
    if (gl_SubgroupInvocationID < ROW_LANES) {
        [[unroll]] for (uint r = 0; r < ROWS; r++) {
            [[unroll]] for (uint c = 0; c < COLUMNS; c++) {
                subgroup_sums[gl_SubgroupID][c * BAND + r * ROW_LANES + row_lane] = sums[r][c];
            }
        }
    }
    barrier();
    [[dont_unroll]] for (uint i = me; i < COLUMNS * BAND; i += gl_WorkGroupSize.x) {
        float total = 0.0;
        [[unroll]] for (uint s = 0; s < SUBGROUPS; s++) total += subgroup_sums[s][i];
        uvec4 at = corner + uvec4(i % BAND, i / BAND, 0, 0);
        if (at.x < operands.rows) STORE(DST_TYPE, dst[locate(dst_view, at)], total);
    }
}

#endif

// A band of a matrix's rows times a few vectors: the frame of the tuned mat-vec shaders.
//
// A workgroup takes BAND rows, and shares them out among TEAMS teams of subgroups. A team's invocations form a
// grid, ROW_LANES down by K_LANES along the rows. Each takes every K_LANES-th piece of ROWS rows, so what it
// loads of x serves ROWS weights, and what it decodes of w serves COLUMNS vectors. Neighbouring lanes load the
// same x, which costs one access.
// Weights go straight to registers: staging them in shared memory with 16-byte loads is 4 to 29% slower on
// Hopper. For 8 vectors, a tile of cooperative matrices is no faster than this.
//
// Include this after <vkkit/pieces.glsl>, and write add_pieces(). Call open_band() and sum_band(), and store each
// band_total(). If <vkkit/view.glsl>, dst and dst_view come before this file, multiply_band() does all three.
#ifndef VKKIT_BAND
#define VKKIT_BAND

#extension GL_KHR_shader_subgroup_shuffle : require

layout(constant_id = 1) const uint COLUMNS = 1;        // the number of vectors
layout(constant_id = 2) const uint ROWS = 4;           // for each invocation
layout(constant_id = 3) const uint ROW_LANES = 1;      // a power of two, at most SUBGROUP
layout(constant_id = 4) const uint SUBGROUP = 32;      // the subgroup size
layout(constant_id = 5) const bool PREFETCH = false;   // hides latency, and costs registers
layout(constant_id = 7) const uint TEAMS = 1;          // TEAMS * SUBGROUP must divide the local size
layout(constant_id = 8) const bool RAGGED = true;      // whether BAND may fail to divide the number of rows
layout(constant_id = 9) const bool ONE_STEP = false;   // whether a row is known to have at most K_LANES pieces

const uint BAND = TEAMS * ROW_LANES * ROWS;
const uint TEAM_SIZE = gl_WorkGroupSize.x / TEAMS, TEAM_SUBGROUPS = TEAM_SIZE / SUBGROUP;
const uint K_LANES = TEAM_SIZE / ROW_LANES;

struct Operands {
    uint w_start, w_stride;  // bytes: to the matrix's first row, and from one row to the next
    uint x_start, x_stride;  // likewise
    uint rows, pieces;       // of the whole matrix, and in each row
};

uint row_starts[ROWS];
Piece loaded[ROWS];
float sums[ROWS][COLUMNS];
shared float subgroup_sums[TEAM_SUBGROUPS][COLUMNS * BAND];

// Adds to `sums` what piece p of each of the invocation's rows gives.
void add_pieces(Piece pieces[ROWS], uint p, Operands operands);

// The invocation's number in the workgroup, such that neighbours are in one subgroup.
uint lane() {
    return gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;
}
uint first_piece() {
    return (TEAMS == 1 ? lane() : lane() % TEAM_SIZE) / ROW_LANES;
}
uint row_in_band(uint r) {
    uint team = TEAMS == 1 ? 0 : gl_SubgroupID / TEAM_SUBGROUPS;
    return (team * ROWS + r) * ROW_LANES + lane() % ROW_LANES;
}

void load_pieces(uint p) {
    [[unroll]] for (uint r = 0; r < ROWS; r++) loaded[r] = load_piece(row_starts[r], p);
}

// Finds the invocation's rows. With PREFETCH it starts their first loads, and other work can then hide the wait.
void open_band(Operands operands, uint first_row) {
    [[unroll]] for (uint r = 0; r < ROWS; r++) {
        // Past the last row, repeat it and drop the result. That keeps branches out of the loop.
        uint row = first_row + row_in_band(r);
        row_starts[r] = operands.w_start + (RAGGED ? min(row, operands.rows - 1) : row) * operands.w_stride;
        [[unroll]] for (uint c = 0; c < COLUMNS; c++) sums[r][c] = 0.0;
    }
    if (PREFETCH) load_pieces(min(first_piece(), operands.pieces - 1));
}

// Adding up the lanes that share a row, a level for each power of two by which they are apart. While a lane
// holds an even number of sums, it hands half of them to its partner and takes on the partner's other half.
// That needs about one shuffle for each sum, in place of one for each sum and level.
const uint SUMS = ROWS * COLUMNS, ROW_SHARERS = SUBGROUP / ROW_LANES;
const uint EVEN_PART = SUMS & ~(SUMS - 1);  // the largest power of two that divides SUMS
const uint HOLDERS = EVEN_PART < ROW_SHARERS ? EVEN_PART : ROW_SHARERS;  // lanes that end with different sums
#define SUM(i) sums[(i) / COLUMNS % ROWS][(i) % COLUMNS]

// Returns by how much the level has moved the lane's first sum.
uint add_level(uint apart) {
    if (apart >= ROW_SHARERS) return 0;
    bool upper = (gl_SubgroupInvocationID & (apart * ROW_LANES)) != 0;
    uint kept = SUMS / min(2 * apart, HOLDERS), moved = apart < HOLDERS ? kept : 0;
    [[unroll]] for (uint i = 0; i < SUMS; i++) {
        if (i >= kept) continue;
        float low = SUM(i), high = SUM(i + moved);
        SUM(i) = (upper ? high : low) + subgroupShuffleXor(upper ? low : high, apart * ROW_LANES);
    }
    return upper ? moved : 0;
}

// Leaves the subgroup's sums in shared memory. The levels are written out, because a compiler that fails to
// unroll them moves all the sums out of registers.
void share_sums() {
    uint first = add_level(1) + add_level(2) + add_level(4) + add_level(8);
    first += add_level(16) + add_level(32) + add_level(64);
    if (gl_SubgroupInvocationID >= HOLDERS * ROW_LANES) return;
    [[unroll]] for (uint i = 0; i < SUMS / HOLDERS; i++) {
        uint r = (first + i) / COLUMNS, c = (first + i) % COLUMNS;
        subgroup_sums[gl_SubgroupID % TEAM_SUBGROUPS][c * BAND + row_in_band(r)] = SUM(i);
    }
}

// Multiplies the band's rows. It ends in a barrier.
void sum_band(Operands operands) {
    uint last = operands.pieces - 1;
    [[dont_unroll]] for (uint p = first_piece(); p <= last; p += K_LANES) {
        if (!PREFETCH) load_pieces(p);
        add_pieces(loaded, p, operands);
        if (ONE_STEP) break;
        // The compiler moves each of these loads up to where its registers fall free.
        if (PREFETCH) load_pieces(min(p + K_LANES, last));
    }
    share_sums();
    barrier();
}

// The product of the band's row i % BAND and the vector i / BAND.
float band_total(uint i) {
    float total = subgroup_sums[0][i];
    [[unroll]] for (uint s = 1; s < TEAM_SUBGROUPS; s++) total += subgroup_sums[s][i];
    return total;
}

#ifdef VKKIT_VIEW
// `corner` is the position in dst of the band's first row and first vector.
void multiply_band(Operands operands, uvec4 corner) {
    open_band(operands, corner.x);
    sum_band(operands);
    [[dont_unroll]] for (uint i = lane(); i < COLUMNS * BAND; i += gl_WorkGroupSize.x) {
        uvec4 at = corner + uvec4(i % BAND, i / BAND, 0, 0);
        if (at.x < operands.rows) STORE(DST_TYPE, dst[locate(dst_view, at)], band_total(i));
    }
}
#endif

#endif

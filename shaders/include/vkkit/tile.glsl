// A tile of a matrix product on the matrix units, with f16 operands and f32 sums: the frame of the tuned mat-muls.
//
// One workgroup takes a tile of TILE_M rows of w by TILE_N vectors, for some steps along k. Each of its
// subgroups keeps the sums of a PART_M x PART_N part of the tile in registers to the end. A step goes
//     memory --fetch--> registers --stash, decoding w--> shared memory --take--> registers --multiply--> sums
// Fetches run DEPTH steps ahead, and some multiplying is held back to fill the waits at the barriers.
//
// Shared memory has one stage: two fit only with half the step along k, which costs more than a barrier. It uses
// KHR subgroup matrices: with f16 weights, NVIDIA's workgroup matrices are about 30% slower on Hopper.
//
// Include this after the local size is declared, which is TEAMS subgroups for each part. Write the three
// functions that are declared below, call multiply_tile(), and let team 0 store its `sums`.
#ifndef VKKIT_TILE
#define VKKIT_TILE

#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

layout(constant_id = 1) const uint TILE_M = 128;
layout(constant_id = 2) const uint TILE_N = 128;
layout(constant_id = 3) const uint TILE_K = 32;  // a multiple of PIECE that divides k
layout(constant_id = 4) const uint PART_M = 64;
layout(constant_id = 5) const uint PART_N = 64;
layout(constant_id = 7) const uint DEPTH = 1;   // steps whose fetches are in flight
layout(constant_id = 8) const uint HELD = 1;    // slices of a step that wait in registers, to multiply during the stash
// With several teams, as many subgroups share a part, and each takes some of every step. Parts can then be
// larger, and a large part reads less shared memory for each product.
layout(constant_id = 9) const uint TEAMS = 1;
// The matrix units multiply M x K by K x N.
layout(constant_id = 10) const uint M = 16;
layout(constant_id = 11) const uint N = 16;
layout(constant_id = 12) const uint K = 16;

#include <vkkit/halves.glsl>

const uint THREADS = gl_WorkGroupSize.x;
const uint PIECES = TILE_K / PIECE, EIGHTS = TILE_K / 8;  // in one row of a step
const uint W_LOADS = (TILE_M * PIECES + THREADS - 1) / THREADS, X_LOADS = (TILE_N * EIGHTS + THREADS - 1) / THREADS;
const uint DOWN = PART_M / M, ACROSS = PART_N / N, SLICES = TILE_K / K / TEAMS;
const uint PARTS_IN_TILE = TILE_M / PART_M * (TILE_N / PART_N);
const uint PITCH = EIGHTS + 1;  // odd, so that eight rows in a column lie in different banks

shared uvec4 w_tile[TILE_M * PITCH];
shared uvec4 x_tile[TILE_N * PITCH];

#define Sum coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor, BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

uint w_starts[W_LOADS], x_starts[X_LOADS];
Piece w_fetched[DEPTH][W_LOADS];
uvec4 x_fetched[DEPTH][X_LOADS];
coopmat<f16, gl_ScopeSubgroup, M, K, gl_MatrixUseA> left[SLICES][DOWN];
coopmat<f16, gl_ScopeSubgroup, K, N, gl_MatrixUseB> right[SLICES][ACROSS];
Sum sums[DOWN][ACROSS];

// The byte at which one of the tile's rows of w starts. Where the tile hangs over the edge, any row will do.
uint w_row_start(uint row);
// An eight is the 8 elements of a vector that meet one result of eight_halves(). The first function gives some
// number for one of a step's eights in one of the tile's vectors. From that, the second loads it in any step.
uint x_eight_start(uint vector, uint eight);
uvec4 x_eight(uint start, uint step);

uint team() {
    return TEAMS == 1 ? 0 : gl_SubgroupID / PARTS_IN_TILE;
}
uint place() {
    return gl_SubgroupID - team() * PARTS_IN_TILE;
}
// The row and the vector, within the tile, at which the subgroup's part starts.
uvec2 part() {
    return uvec2(place() % (TILE_M / PART_M) * PART_M, place() / (TILE_M / PART_M) * PART_N);
}

// The invocations take a step's pieces of w, and its eights of x, in turn.
uint turn(uint i) {
    return i * THREADS + gl_LocalInvocationID.x;
}

void fetch(uint step, uint slot) {
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) {
        w_fetched[slot][i] = load_piece(w_starts[i], step * PIECES + turn(i) % PIECES);
    }
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) x_fetched[slot][i] = x_eight(x_starts[i], step);
}

void stash(uint step, uint slot) {
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) {
        uint row = turn(i) / PIECES, p = turn(i) % PIECES;
        if (TILE_M * PIECES % THREADS != 0 && row >= TILE_M) break;
        [[unroll]] for (uint j = 0; j < PIECE / 8; j++) {
            w_tile[row * PITCH + p * (PIECE / 8) + j] = eight_halves(w_fetched[slot][i], step * PIECES + p, j);
        }
    }
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
        uint vector = turn(i) / EIGHTS;
        if (TILE_N * EIGHTS % THREADS != 0 && vector >= TILE_N) break;
        x_tile[vector * PITCH + turn(i) % EIGHTS] = x_fetched[slot][i];
    }
}

void take(uint slice) {
    uint k = (team() * SLICES + slice) * (K / 8);
    [[unroll]] for (uint j = 0; j < ACROSS; j++) {
        coopMatLoad(right[slice][j], x_tile, (part().y + j * N) * PITCH + k, PITCH, BY_COLUMNS);
    }
    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        coopMatLoad(left[slice][i], w_tile, (part().x + i * M) * PITCH + k, PITCH, BY_ROWS);
    }
}

void multiply(uint slice) {
    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        [[unroll]] for (uint j = 0; j < ACROSS; j++) sums[i][j] = coopMatMulAdd(left[slice][i], right[slice][j], sums[i][j]);
    }
}

// A team hands its sums to the first, through the memory of the tile.
void hand_over(uint giver) {
    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        [[unroll]] for (uint j = 0; j < ACROSS; j++) {
            Sum theirs;
            if (team() == giver) coopMatStore(sums[i][j], w_tile, place() * (M * N / 4), N / 4, BY_ROWS);
            barrier();
            coopMatLoad(theirs, w_tile, place() * (M * N / 4), N / 4, BY_ROWS);
            if (team() == 0) sums[i][j] += theirs;
            barrier();
        }
    }
}

// Sums the steps from `first` to `last`. Afterwards the shared arrays are free for other uses.
void multiply_tile(uint first, uint last) {
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) w_starts[i] = w_row_start(turn(i) / PIECES);
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) x_starts[i] = x_eight_start(turn(i) / EIGHTS, turn(i) % EIGHTS);
    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        [[unroll]] for (uint j = 0; j < ACROSS; j++) sums[i][j] = Sum(0.0);
    }

    // Past its last step, a workgroup fetches and stashes that one again, and never uses it.
    [[unroll]] for (uint slot = 0; slot < DEPTH; slot++) fetch(min(first + slot, last), slot);
    stash(first, 0);
    fetch(min(first + DEPTH, last), 0);
    barrier();

    [[dont_unroll]] for (uint lap = first; lap <= last; lap += DEPTH) {
        [[unroll]] for (uint i = 0; i < DEPTH; i++) {  // unrolled, as registers cannot be indexed
            uint next = lap + i + 1, slot = (i + 1) % DEPTH;
            if (i > 0 && lap + i > last) break;
            [[unroll]] for (uint slice = 0; slice < SLICES; slice++) {
                take(slice);
                if (slice + HELD < SLICES) multiply(slice);
            }
            barrier();  // all have taken this step
            stash(next, slot);
            fetch(min(next + DEPTH, last), slot);
            [[unroll]] for (uint slice = SLICES - HELD; slice < SLICES - 1; slice++) multiply(slice);
            barrier();  // all have stashed the next
            multiply(SLICES - 1);
        }
    }

    [[unroll]] for (uint giver = 1; giver < TEAMS; giver++) hand_over(giver);
}

#endif

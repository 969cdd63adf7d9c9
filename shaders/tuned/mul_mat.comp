// mul_mat, tuned: f16 operands and f32 sums on the matrix units. mul_mat_round.comp runs first.
//
// One workgroup takes a tile of TILE_M rows of w by TILE_N vectors, and one of SPLITS shares of k. Each of its
// subgroups keeps the sums of a PART_M x PART_N part of the tile in registers to the end. A step along k goes
//     memory --fetch--> registers --stash, decoding w--> shared memory --take--> registers --multiply--> sums
// Fetches run DEPTH steps ahead, and some multiplying is held back to fill the waits at the barriers.
//
// Shared memory has one stage: two fit only with half the step along k, which costs more than a barrier. It uses
// KHR subgroup matrices: with f16 weights, NVIDIA's workgroup matrices are about 30% slower on Hopper.
#version 450

#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

layout(local_size_x_id = 0) in;  // TEAMS subgroups for each part
layout(constant_id = 1) const uint TILE_M = 128;
layout(constant_id = 2) const uint TILE_N = 128;
layout(constant_id = 3) const uint TILE_K = 32;  // a multiple of PIECE that divides k
layout(constant_id = 4) const uint PART_M = 64;
layout(constant_id = 5) const uint PART_N = 64;
layout(constant_id = 6) const uint SPLITS = 1;  // more gives a small product enough workgroups
layout(constant_id = 7) const uint DEPTH = 1;   // steps whose fetches are in flight
layout(constant_id = 8) const uint HELD = 1;    // slices of a step that wait in registers, to multiply during the stash
// With two teams, two subgroups share a part and each takes half of every step. Parts can then be twice as
// large, and a large part reads less shared memory for each product.
layout(constant_id = 9) const uint TEAMS = 1;
// The matrix units multiply M x K by K x N.
layout(constant_id = 10) const uint M = 16;
layout(constant_id = 11) const uint N = 16;
layout(constant_id = 12) const uint K = 16;

#include <vkkit/halves.glsl>
#include <vkkit/view.glsl>

layout(binding = 1) readonly buffer Rounded { uvec4 rounded[]; };  // [batch][step][vector][k]
// [batch][split][vector][row], in whole tiles. That is dst itself if it has this shape.
layout(binding = 2) writeonly buffer Shares { float shares[]; };

layout(push_constant) uniform Parameters {
    uvec4 w_shape;
    uvec4 x_shape;
    View w_view;
};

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

// The invocations take a step's pieces of w, and its eights of x, in turn.
uint turn(uint i) {
    return i * THREADS + gl_LocalInvocationID.x;
}

void fetch(uint step, uint slot) {
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) {
        w_fetched[slot][i] = load_piece(w_starts[i], step * PIECES + turn(i) % PIECES);
    }
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
        x_fetched[slot][i] = rounded[element(x_starts[i] + step * x_shape.y * TILE_K * 2, 16)];
    }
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

void take(uvec2 part, uint team, uint slice) {
    uint k = (team * SLICES + slice) * (K / 8);
    [[unroll]] for (uint j = 0; j < ACROSS; j++) {
        coopMatLoad(right[slice][j], x_tile, (part.y + j * N) * PITCH + k, PITCH, BY_COLUMNS);
    }
    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        coopMatLoad(left[slice][i], w_tile, (part.x + i * M) * PITCH + k, PITCH, BY_ROWS);
    }
}

void multiply(uint slice) {
    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        [[unroll]] for (uint j = 0; j < ACROSS; j++) sums[i][j] = coopMatMulAdd(left[slice][i], right[slice][j], sums[i][j]);
    }
}

// The second team hands its sums to the first, through the memory of the tile.
void join_teams(uint team, uint place) {
    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        [[unroll]] for (uint j = 0; j < ACROSS; j++) {
            Sum theirs;
            if (team == 1) coopMatStore(sums[i][j], w_tile, place * (M * N / 4), N / 4, BY_ROWS);
            barrier();
            coopMatLoad(theirs, w_tile, place * (M * N / 4), N / 4, BY_ROWS);
            sums[i][j] += theirs;
            barrier();
        }
    }
}

void main() {
    // Workgroups that start together share their rows of w, so those come from memory once.
    uvec2 tile = gl_WorkGroupID.yx * uvec2(TILE_M, TILE_N);
    uint team = TEAMS == 1 ? 0 : gl_SubgroupID / PARTS_IN_TILE, place = gl_SubgroupID - team * PARTS_IN_TILE;
    uvec2 part = uvec2(place % (TILE_M / PART_M) * PART_M, place / (TILE_M / PART_M) * PART_N);
    uint split = gl_WorkGroupID.z % SPLITS, plane = gl_WorkGroupID.z / SPLITS;
    uvec2 w_batch = uvec2(plane % x_shape.z, plane / x_shape.z) / (x_shape.zw / w_shape.zw);

    // Where a tile hangs over the edge it repeats the last row, and mul_mat_sum.comp drops those sums.
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) {
        uint row = min(tile.x + turn(i) / PIECES, w_shape.y - 1);
        w_starts[i] = locate(w_view, uvec4(0, row, w_batch)) * BLOCK_BYTES;
    }
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
        uint vector = min(tile.y + turn(i) / EIGHTS, x_shape.y - 1);
        x_starts[i] = 2 * (plane * x_shape.y * x_shape.x + vector * TILE_K) + turn(i) % EIGHTS * 16;
    }
    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        [[unroll]] for (uint j = 0; j < ACROSS; j++) sums[i][j] = Sum(0.0);
    }

    // Past its last step, a workgroup fetches and stashes that one again, and never uses it.
    uint steps = x_shape.x / TILE_K;
    uint first = steps * split / SPLITS, last = steps * (split + 1) / SPLITS - 1;
    [[unroll]] for (uint slot = 0; slot < DEPTH; slot++) fetch(min(first + slot, last), slot);
    stash(first, 0);
    fetch(min(first + DEPTH, last), 0);
    barrier();

    [[dont_unroll]] for (uint lap = first; lap <= last; lap += DEPTH) {
        [[unroll]] for (uint i = 0; i < DEPTH; i++) {  // unrolled, as registers cannot be indexed
            uint next = lap + i + 1, slot = (i + 1) % DEPTH;
            if (i > 0 && lap + i > last) break;
            [[unroll]] for (uint slice = 0; slice < SLICES; slice++) {
                take(part, team, slice);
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

    if (TEAMS == 2) join_teams(team, place);
    if (team != 0) return;

    uvec2 whole = gl_NumWorkGroups.yx * uvec2(TILE_M, TILE_N);
    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        [[unroll]] for (uint j = 0; j < ACROSS; j++) {
            uvec2 at = tile + part + uvec2(i * M, j * N);
            coopMatStore(sums[i][j], shares, (gl_WorkGroupID.z * whole.y + at.y) * whole.x + at.x, whole.x, BY_COLUMNS);
        }
    }
}

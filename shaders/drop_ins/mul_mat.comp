// A quantized matrix times many f16 vectors, with the interface of ggml's matmul. The sums are f32, also in place
// of a variant that sums in f16. One workgroup takes a tile of dst for one share of k; <vkkit/tile.glsl> shows how.
#version 450

layout(local_size_x_id = 0) in;
layout(constant_id = 6) const bool RAGGED = true;  // whether a tile may hang over the edge of dst, or be misaligned

#include <vkkit/tile.glsl>

layout(binding = 1) readonly buffer X { uvec4 x[]; };
layout(binding = 1) readonly buffer XQuads { uvec2 x_quads[]; };
// [share][batch][vector][row]. If there are several shares, a later dispatch adds them up.
layout(binding = 2) writeonly buffer Dst { float dst[]; };

// But for the first three, the members have ggml's names, in which a is w, b is x, and d is dst.
layout(push_constant) uniform Parameters {
    uint rows, vectors, ncols;
    uint stride_a, stride_b, stride_d;  // in elements, as are the next
    uint batch_stride_a, batch_stride_b, batch_stride_d;
    uint base_work_group_z, num_batches;  // the first batch of this dispatch, and the batches of all dispatches
    uint k_split;                         // the elements of a row that make one share
    uint ne02, ne12;                      // the size of the inner batch axis, in w and in x
    uint broadcast2, broadcast3;          // how many batches share a matrix, along the inner and the outer axis
};

uvec2 tile;
uint batch, matrix;

uint w_row_start(uint row) {
    const uint BLOCK = PARTS * PIECE;
    return (matrix * (batch_stride_a / BLOCK) + min(tile.x + row, rows - 1) * (stride_a / BLOCK)) * BLOCK_BYTES;
}

// x is in its natural order, so it is fetched in the order in which the pieces of w give up their weights.
uint x_eight_start(uint vector, uint eight) {
    uint quad = 2 * eight, start = batch * batch_stride_b + min(tile.y + vector, vectors - 1) * stride_b;
    return 2 * start + 8 * quad_in_row(quad / (RUNS * QUADS), quad / QUADS % RUNS, quad % QUADS);
}
uvec4 x_eight(uint start, uint step) {
    uint byte = start + 8 * quad_in_row(step * PIECES, 0, 0);
    if (QUADS > 1) return x[element(byte, 16)];
    return uvec4(x_quads[element(byte, 8)], x_quads[element(byte, 8) + quad_in_row(0, 1, 0)]);
}

void store_whole_part(uint start) {
    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        [[unroll]] for (uint j = 0; j < ACROSS; j++) {
            uvec2 at = tile + part() + uvec2(i * M, j * N);
            coopMatStore(sums[i][j], dst, start + at.y * stride_d + at.x, stride_d, BY_COLUMNS);
        }
    }
}

// Vulkan does not say which elements of a matrix an invocation holds. This matrix does: it has row * N + column.
Sum positions() {
    for (uint i = gl_LocalInvocationID.x; i < M * N / 4; i += THREADS) {
        w_tile[i] = floatBitsToUint(vec4(4 * i + uvec4(0, 1, 2, 3)));
    }
    barrier();
    Sum found;
    coopMatLoad(found, w_tile, 0, N / 4, BY_ROWS);
    return found;
}

// If a compiler leaves any of these loops rolled, all the sums move out of registers, and the shader is several
// times slower. NVIDIA's did so when each matrix went through shared memory instead.
void store_by_element(uint start, Sum where) {
    [[unroll]] for (uint e = 0; e < where.length(); e++) {
        uvec2 corner = tile + part() + uvec2(uint(where[e]) / N, uint(where[e]) % N);
        [[unroll]] for (uint i = 0; i < DOWN; i++) {
            [[unroll]] for (uint j = 0; j < ACROSS; j++) {
                uvec2 at = corner + uvec2(i * M, j * N);
                if (at.x < rows && at.y < vectors) dst[start + at.y * stride_d + at.x] = sums[i][j][e];
            }
        }
    }
}

void main() {
    // Workgroups that start together share their rows of w, so those come from memory once.
    tile = gl_WorkGroupID.yx * uvec2(TILE_M, TILE_N);
    uint shares = (ncols + k_split - 1) / k_split, share = gl_WorkGroupID.z % shares;
    batch = base_work_group_z + gl_WorkGroupID.z / shares;
    matrix = batch / ne12 / broadcast3 * ne02 + batch % ne12 / broadcast2;

    multiply_tile(share * k_split / TILE_K, min(ncols, (share + 1) * k_split) / TILE_K - 1);

    // A whole matrix can be stored only with its columns aligned to 16 bytes.
    uint start = (share * num_batches + batch) * batch_stride_d;
    if (!RAGGED || (tile.x + TILE_M <= rows && tile.y + TILE_N <= vectors && (start | stride_d) % 4 == 0)) {
        if (team() == 0) store_whole_part(start);
    } else {
        Sum where = positions();
        if (team() == 0) store_by_element(start, where);
    }
}

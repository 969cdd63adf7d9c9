// <vkkit/band.glsl> with every product and sum in f32. Declare `QUAD(X_TYPE) x[]` first.
//
// Each q4_k weight is decoded whole. Summing codes and minimums apart is about 12% faster with one vector on
// Hopper, but the two sums can cancel, so it would need a wider tolerance.
#ifndef VKKIT_BAND_F32
#define VKKIT_BAND_F32

#include <vkkit/band.glsl>
#include <vkkit/quads.glsl>

vec4 x_quad(Operands operands, uint c, uint p, uint run, uint quad) {
    const uint QUAD_BYTES = 4 * SIZE_OF(X_TYPE);
    uint piece_start = operands.x_start + c * operands.x_stride + QUAD_BYTES * quad_in_row(p, 0, 0);
    return LOAD_QUAD(X_TYPE, x[element(piece_start, QUAD_BYTES) + quad_in_row(0, run, quad)]);
}

float add_dot(float sum, vec4 a, vec4 b) {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

// With one vector, decoding is most of the work. Where there is no minimum, scale a sum and not each weight.
float add_piece(float sum, Piece piece, uint p, Operands operands) {
    [[unroll]] for (uint run = 0; run < RUNS; run++) {
#if W_FORMAT == F16 || W_FORMAT == Q4_K || W_FORMAT == Q5_K
        [[unroll]] for (uint quad = 0; quad < QUADS; quad++) {
            sum = add_dot(sum, weights(piece, p, run, quad), x_quad(operands, 0, p, run, quad));
        }
#else
        float unscaled = 0.0;
        [[unroll]] for (uint quad = 0; quad < QUADS; quad++) {
            unscaled = add_dot(unscaled, codes(piece, run, quad), x_quad(operands, 0, p, run, quad));
        }
        sum = fma(unscaled, scale_and_minimum(piece, p, run).x, sum);
#endif
    }
    return sum;
}

void add_pieces(Piece pieces[ROWS], uint p, Operands operands) {
    if (COLUMNS == 1) {
        [[unroll]] for (uint r = 0; r < ROWS; r++) sums[r][0] = add_piece(sums[r][0], pieces[r], p, operands);
        return;
    }
    [[unroll]] for (uint quad = 0; quad < QUADS; quad++) {
        [[unroll]] for (uint run = 0; run < RUNS; run++) {
            vec4 decoded[ROWS];
            [[unroll]] for (uint r = 0; r < ROWS; r++) decoded[r] = weights(pieces[r], p, run, quad);
            [[unroll]] for (uint c = 0; c < COLUMNS; c++) {
                vec4 values = x_quad(operands, c, p, run, quad);
                [[unroll]] for (uint r = 0; r < ROWS; r++) sums[r][c] = add_dot(sums[r][c], decoded[r], values);
            }
        }
    }
}

#endif

// <vkkit/band.glsl> for vectors that have been rounded to 8 bits: four products in one instruction, and the
// scales once for each block of x. A piece must be whole blocks of x, with one scale each. Write x_block().
#ifndef VKKIT_BAND_Q8
#define VKKIT_BAND_Q8

#extension GL_EXT_integer_dot_product : require
#include <vkkit/band.glsl>
#include <vkkit/q8.glsl>

struct Q8Block {
    ivec4 halves[2];  // 32 codes
    float step, sum;  // what a code of 1 stands for, and the sum of the 32 values
};

// The block `first` + b of the vector c, where `first` is the first block of a piece.
Q8Block x_block(Operands operands, uint c, uint first, uint b);

void add_pieces(Piece pieces[ROWS], uint p, Operands operands) {
    const uint BLOCKS = PIECE / Q8_BLOCK;

    [[unroll]] for (uint b = 0; b < BLOCKS; b++) {
        [[unroll]] for (uint c = 0; c < COLUMNS; c++) {
            Q8Block block = x_block(operands, c, p * BLOCKS, b);
            [[unroll]] for (uint r = 0; r < ROWS; r++) {
                int total = 0;
                [[unroll]] for (uint q = 0; q < 8; q++) {
                    total += dotPacked4x8EXT(packed_codes(pieces[r], 8 * b + q), block.halves[q / 4][q % 4]);
                }
                // The bias and the minimum are the same for the whole block, so they multiply x's sum.
                vec2 factors = scale_and_minimum(pieces[r], p, b);
                float unscaled = block.step * float(total);
                if (BIAS_LEFT > 0) unscaled -= float(BIAS_LEFT) * block.sum;
                sums[r][c] = fma(factors.x, unscaled, sums[r][c]);
                if (BIAS == 0) sums[r][c] = fma(-factors.y, block.sum, sums[r][c]);
            }
        }
    }
}

#endif

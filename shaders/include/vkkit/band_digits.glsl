// <vkkit/band.glsl> for q4_k or q5_k times one vector of floats, multiplied as integers of 24 bits.
//
// Turning each weight into a float and multiplying it takes 4 to 5 instructions, and that is slower than
// Hopper's memory. Here the workgroup first writes x to shared memory in fixed point, as three signed digits of
// a byte each. Three packed products then serve four weights, and their sums are exact.
// The elements that meet one piece of w share a step, which is 2^-23 of the largest of them. So each is off by
// about as much as rounding to f32 costs that largest one. For the types that have no minimum, this gains little.
//
// Declare `QUAD(X_TYPE) x[]` and LENGTH, the number of its elements, first. Call split_x() before sum_band().
#ifndef VKKIT_BAND_DIGITS
#define VKKIT_BAND_DIGITS

#extension GL_EXT_integer_dot_product : require
#include <vkkit/band.glsl>
#include <vkkit/quads.glsl>

#if PIECE != 64 || (W_FORMAT != Q4_K && W_FORMAT != Q5_K)
#error a piece must be two whole groups of q4_k or q5_k
#endif

// A slice is 16 elements, which is half a run.
const uint DIGITS = 3, SLICES = PIECE / 16, ROW_PIECES = LENGTH / PIECE;

// Pieces come last, so that neighbouring lanes read neighbouring banks.
shared ivec4 x_digits[DIGITS * SLICES][ROW_PIECES];
shared float x_sums[RUNS][ROW_PIECES];  // in steps
shared float x_steps[ROW_PIECES];

// The step and its inverse, given the largest magnitude. Elements too small to have both become zeros.
vec2 step_for(float peak) {
    const float LARGEST = 8355000.0;                // a little under 127 * 0x010101, which is three digits of 127
    const float SMALLEST = 7.888609052210118e-31;  // 2^-100
    float step = peak * (1.0 / LARGEST);
    return peak < SMALLEST ? vec2(0.0) : vec2(step, 1.0 / step);
}

// The three digits of four integers: one word for each place, from the lowest.
ivec3 digits_of(ivec4 values) {
    // Adding 128 to the two lower places makes them unsigned bytes, and flipping their top bits takes it off again.
    uvec4 bytes = uvec4(values + 0x8080);
    uvec4 outer = bytes & 0x00FF00FFu, middle = bytes & 0xFF00u;
    uint front = outer.x | outer.y << 8, back = outer.z | outer.w << 8;  // two lowest places, and then two highest
    return ivec3(((front & 0xFFFFu) | back << 16) ^ 0x80808080u,
                 (middle.x >> 8 | middle.y | middle.z << 8 | middle.w << 16) ^ 0x80808080u,
                 front >> 16 | (back & 0xFFFF0000u));
}

// Fills the shared arrays, with one invocation for each slice. It ends in a barrier.
void split_x(Operands operands) {
    const uint QUAD_BYTES = 4 * SIZE_OF(X_TYPE), ALL = ROW_PIECES * SLICES;
    const uint TURNS = (ALL + gl_WorkGroupSize.x - 1) / gl_WorkGroupSize.x;

    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
        uint mine = turn * gl_WorkGroupSize.x + lane();
        uint p = min(mine / SLICES, ROW_PIECES - 1), slice = mine % SLICES;

        // Magnitudes are compared as bits, so that a NaN is the largest, and reaches the result through the step.
        vec4 values[4];
        uvec4 peaks = uvec4(0);
        uint start = element(operands.x_start + 4 * QUAD_BYTES * (p * SLICES + slice), QUAD_BYTES);
        [[unroll]] for (uint i = 0; i < 4; i++) {
            values[i] = LOAD_QUAD(X_TYPE, x[start + i]);
            peaks = max(peaks, floatBitsToUint(values[i]) & ~SIGN_BIT);
        }
        uint peak = max(max(peaks.x, peaks.y), max(peaks.z, peaks.w));
        [[unroll]] for (uint apart = 1; apart < SLICES; apart *= 2) peak = max(peak, subgroupShuffleXor(peak, apart));
        vec2 step = step_for(uintBitsToFloat(peak));

        ivec4 digits[DIGITS];
        int sum = 0;
        [[unroll]] for (uint i = 0; i < 4; i++) {
            ivec4 whole = ivec4(roundEven(values[i] * step.y));
            ivec3 places = digits_of(whole);
            [[unroll]] for (uint d = 0; d < DIGITS; d++) digits[d][i] = places[d];
            sum += whole.x + whole.y + whole.z + whole.w;
        }
        sum += subgroupShuffleXor(sum, 1);

        if (mine < ALL) {
            [[unroll]] for (uint d = 0; d < DIGITS; d++) x_digits[d * SLICES + slice][p] = digits[d];
            if (slice % 2 == 0) x_sums[slice / 2][p] = float(sum);
            if (slice == 0) x_steps[p] = step.x;
        }
    }
    barrier();
}

void add_pieces(Piece pieces[ROWS], uint p, Operands operands) {
    [[unroll]] for (uint r = 0; r < ROWS; r++) {
        float steps = 0.0;
        [[unroll]] for (uint run = 0; run < RUNS; run++) {
            ivec3 places = ivec3(0);
            [[unroll]] for (uint quad = 0; quad < QUADS; quad++) {
                uint q = run * QUADS + quad;
                int four = packed_codes(pieces[r], q);
                [[unroll]] for (uint d = 0; d < DIGITS; d++) {
                    places[d] += dotPacked4x8EXT(four, x_digits[d * SLICES + q / 4][p][q % 4]);
                }
            }
            vec2 factors = scale_and_minimum(pieces[r], p, run);
            float unscaled = fma(float(places.z), 65536.0, float(places.y * 256 + places.x));
            steps = fma(-factors.y, x_sums[run][p], fma(factors.x, unscaled, steps));
        }
        sums[r][0] = fma(steps, x_steps[p], sums[r][0]);
    }
}

#endif

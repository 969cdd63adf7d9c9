// Rounding activations to 8 bits, in blocks of 32 that share a step: the block's largest magnitude over 127.
#ifndef VKKIT_Q8
#define VKKIT_Q8

const uint Q8_BLOCK = 32;

// The step and its inverse. A block too small to have both becomes zeros.
vec2 q8_step(float peak) {
    const float SMALLEST = 7.888609052210118e-31;  // 2^-100
    return peak < SMALLEST ? vec2(0.0) : vec2(peak * (1.0 / 127.0), 1.0 / (peak * (1.0 / 127.0)));
}

#endif

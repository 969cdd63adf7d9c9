// 1 / (1 + exp(-x)), for every x.
#ifndef VKKIT_SIGMOID
#define VKKIT_SIGMOID

float sigmoid(float x) {
    float small = exp(-abs(x));  // at most 1, so nothing overflows
    return (x < 0.0 ? small : 1.0) / (1.0 + small);
}

#endif

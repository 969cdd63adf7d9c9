// softplus: log(1 + exp(x)).
// One invocation takes one element; main() is in the include.
#version 450

#include <vkkit/unary.glsl>

// For t from 0 to 1. Adding 1 would round a small t away, so there the first terms of the series serve.
float log_1_plus(float t) {
    const float SMALL = 1.0 / 16.0;
    float series = t * (1.0 - t * (1.0 / 2.0 - t * (1.0 / 3.0 - t * (1.0 / 4.0 - t / 5.0))));
    return t < SMALL ? series : log(1.0 + t);
}

float apply(float x) {
    return max(x, 0.0) + log_1_plus(exp(-abs(x)));  // this exp cannot overflow
}

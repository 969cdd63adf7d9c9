// geglu_erf: x * y times the chance that a standard normal value is below x.
// One invocation takes one element; main() is in the include.
#version 450

#include <vkkit/binary.glsl>

// The chance that a standard normal value is above `distance`, which is not negative. GLSL has no erf, so
// this is formula 26.2.17 of Abramowitz and Stegun, which is off by less than 7.5e-8.
float upper_tail(float distance) {
    const float DENSITY_AT_0 = 0.3989422804;
    float t = 1.0 / (1.0 + 0.2316419 * distance);
    float series = t * (0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))));
    return DENSITY_AT_0 * exp(-0.5 * distance * distance) * series;
}

float apply(float x, float y) {
    float tail = upper_tail(abs(x));
    return x * (x < 0.0 ? tail : 1.0 - tail) * y;
}

// round: the nearest integer, with halves going away from zero.
// One invocation takes one element; main() is in the include.
#version 450

#include <vkkit/unary.glsl>

float apply(float x) {
    // GLSL's round() may take a half either way, and floor(x + 0.5) is wrong where the sum rounds up, as it
    // does for 0.49999997. Taking the whole part off is exact.
    float whole = trunc(x);
    return abs(x - whole) >= 0.5 ? whole + sign(x) : whole;
}
